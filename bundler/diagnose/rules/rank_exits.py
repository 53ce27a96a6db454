"""Parse a launcher's reports of failed ranks and their exit statuses."""

from collections.abc import Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from bundler.diagnose.findings import Finding
from bundler.diagnose.outcomes import Termination
from bundler.diagnose.precedence import Precedence
from bundler.logs.lines import LogLine
from bundler.model.regex import LazyRegex

_SUMMARY_HEADER = "Root Cause (first observed failure)"
RANK_FAILED = "failed (exitcode: "
ANCHORS = (RANK_FAILED, _SUMMARY_HEADER)

_FIRST_EXIT = LazyRegex(r"failed \(exitcode: (-?\d{1,3})\) local_rank: (\d{1,6}) \(pid: (\d+)")
_TABLE_ENTRY = LazyRegex(
    r"rank *: (\d{1,6}) \(local_rank: \d+\)\s+exitcode *: (-?\d{1,3}) \(pid: (\d+)"
)
_NAMED_RANK = LazyRegex(
    r"process (\d{1,6}) terminated with|process rank (\d{1,6}) with"
    r"|srun: .* task (\d{1,6}): (?!Term)"
)
# Linux signal numbers, because the log may be read on another operating system.
_SIGNAL_NAMES = {
    1: "SIGHUP", 2: "SIGINT", 3: "SIGQUIT", 4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 7: "SIGBUS",
    8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV", 13: "SIGPIPE", 15: "SIGTERM",
}  # fmt: skip
_STATUS_BY_SIGNAL = {name: -number for number, name in _SIGNAL_NAMES.items()}
_STOP_REQUEST_STATUSES = (_STATUS_BY_SIGNAL["SIGTERM"], _STATUS_BY_SIGNAL["SIGINT"])
_MAX_TABLE_LINES = 400


class _RankExit(NamedTuple):
    rank: int
    status: int  # the negated signal number, if a signal terminated the rank


def parse_rank_exits(line: LogLine) -> Iterator[Finding]:
    """Yield a finding per failed rank in the launcher message or failure table at `line`.

    The table's "root cause" can be a rank that only lost its peer.
    """
    if _SUMMARY_HEADER in line.text:
        above = takewhile(lambda earlier: earlier.text != "Failures:", line.iter_previous_lines())
        others = [earlier.text for earlier in islice(above, _MAX_TABLE_LINES)]
        exits = [*_parse_following_table(line, 8).values(), *_parse_table(others[::-1]).values()]
        # After one rank fails, the launcher stops the others and kills those that exit slowly.
        stop_statuses = (
            (*_STOP_REQUEST_STATUSES, _STATUS_BY_SIGNAL["SIGKILL"])
            if _has_forced_exit(line)
            else _STOP_REQUEST_STATUSES
        )
        exits = exits[:1] + [
            rank_exit for rank_exit in exits[1:] if rank_exit.status not in stop_statuses
        ]
        yield from map(_build_finding, sorted(exits, key=lambda rank_exit: rank_exit.status == 1))
    elif first_exit := _FIRST_EXIT.search(line.text):
        status, rank, pid = first_exit.groups()
        if pid not in _parse_following_table(line):
            yield _build_finding(_RankExit(int(rank), int(status)))


def find_reported_ranks(text: str) -> tuple[int, ...]:
    """Return the rank whose exit torch.multiprocessing, mpirun or srun reports in `text`."""
    match = _NAMED_RANK.search(text)
    return (int(match[match.lastindex or 0]),) if match else ()


def _has_forced_exit(line: LogLine) -> bool:
    return b"forcefully exiting" in line.data[: line.start]


def _parse_following_table(
    line: LogLine, max_lines: int = _MAX_TABLE_LINES
) -> dict[str, _RankExit]:
    texts = [later.text for later in islice(line.iter_next_lines(), max_lines)]
    is_complete = _SUMMARY_HEADER in line.text or any(_SUMMARY_HEADER in text for text in texts)
    return _parse_table(texts) if is_complete else {}


def _parse_table(texts: list[str]) -> dict[str, _RankExit]:
    """Map each process ID in the failure table `texts` to its rank and exit status."""
    entries = _TABLE_ENTRY.findall("\n".join(texts))
    return {pid: _RankExit(int(rank), int(status)) for rank, status, pid in entries}


def _build_finding(rank_exit: _RankExit) -> Finding:
    rank, status = rank_exit
    description = "failed"
    if status < 0:
        description = f"was killed by {_SIGNAL_NAMES.get(-status, 'a signal')}"
    crashed = status < 0 and status not in _STOP_REQUEST_STATUSES
    return Finding(
        "unknown",
        Precedence.CRASH if crashed else Precedence.LAUNCHER,
        f"Rank {rank} {description} (exitcode: {status})",
        ranks=(rank,),
        termination=Termination.ABORT if status == _STATUS_BY_SIGNAL["SIGABRT"] else None,
        is_exit=True,
    )
