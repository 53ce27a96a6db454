"""Extract only the system log lines about Neuron, EFA and out-of-memory events."""

import shutil
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta

from bundler.host.commands import Subprocess
from bundler.host.files import open_regular_file, read_tail
from bundler.host.machine import Machine, glob_directory
from bundler.model.regex import LazyRegex

_LOG_FILES = ("/var/log/kern.log", "/var/log/messages", "/var/log/syslog", "/var/log/dmesg")
_JOURNAL_DIRECTORIES = ("/var/log/journal", "/run/log/journal")
_MAX_JOURNAL_LINES = 20_000
_TAIL_BYTES = 4_000_000
_MAX_LINES = 400
_MAX_AGE_SECONDS = 7 * 86_400
_RELEVANT_LINE = LazyRegex(
    rb"""(?ix)
    neuron[:\ _] | walrus | neuronx-cc
    | out\ of\ memory | oom[-_]kill | oom_reaper
    | \befa\b .{0,200} (?:fail|err|time)                   # the network adapter
    | \ in\ lib(?:nrt|nccom|nds|ncfw|fabric|\w*neuron)     # a segfault or a trap
    # Some files of the driver print with no prefix:
    | [UST]DMA\ (?:ENG|BCAST): | routing\ id | ndhal | ndmabuf_ | FWIO | \bnd\d+(?:nc|:)
    | hbm\ carveout | register\ read\ failure | readless\ read | device\ index
    """
)
_RUNTIME_LINE = LazyRegex(rb" (?:NRT|nrtd)(?:\[\d+\])?: ")
_RUNTIME_TAGS = ("--identifier=NRT", "--identifier=nrtd")
_WARNING_OR_ERROR = LazyRegex(rb"ERROR|WARN|FATAL")
_KERNEL_LINE = LazyRegex(rb"^\[ *\d+\.\d+\]| kernel: ")
_UPTIME = LazyRegex(rb"\[ *(\d+\.\d+)\]")


def start_dmesg(machine: Machine) -> Subprocess | None:
    return Subprocess(["dmesg"]) if machine.is_live else None


def start_kernel_journal(machine: Machine, start_time: float | None) -> Subprocess | None:
    """Start `journalctl` for kernel messages since `start_time`.

    Where dmesg is restricted to root, members of some groups can still read the journal.
    """
    return _start_journal(machine, start_time, "_TRANSPORT=kernel")


def start_runtime_journal(machine: Machine, start_time: float | None) -> Subprocess | None:
    return _start_journal(machine, start_time, *_RUNTIME_TAGS)


def _start_journal(
    machine: Machine, start_time: float | None, *journal_filters: str
) -> Subprocess | None:
    directories = [
        directory
        for directory in map(machine.find_path, _JOURNAL_DIRECTORIES)
        if directory and any(glob_directory(directory, "*"))
    ]
    if not directories or not shutil.which("journalctl"):
        return None
    argv = ["journalctl", "--quiet", "--output=short-iso", f"--lines={_MAX_JOURNAL_LINES}"]
    if machine.is_live:
        argv.append(f"--since=@{int(start_time or time.time() - _MAX_AGE_SECONDS)}")
    else:
        argv.append(f"--directory={directories[0]}")
    return Subprocess([*argv, *journal_filters])


def read_saved_kernel_log(machine: Machine) -> bytes:
    return next(
        filter(
            None,
            (
                filter_relevant_lines(_filter_lines(_KERNEL_LINE, log))
                for log in _iter_log_tails(machine)
            ),
        ),
        b"",
    )


def read_saved_runtime_log(machine: Machine) -> bytes:
    return next(filter(None, map(filter_runtime_errors, _iter_log_tails(machine))), b"")


def _iter_log_tails(machine: Machine) -> Iterator[bytes]:
    for name in _LOG_FILES:
        with suppress(OSError), open_regular_file(machine.resolve_path(name)) as file:
            yield read_tail(file, _TAIL_BYTES)


def _filter_lines(pattern: LazyRegex[bytes], log: bytes, max_lines: int | None = None) -> bytes:
    return b"".join(deque(filter(pattern.search, log.splitlines(keepends=True)), max_lines))


def filter_runtime_errors(log: bytes) -> bytes:
    """Return the last `_MAX_LINES` warnings and errors of the Neuron runtime in `log`."""
    return _filter_lines(_WARNING_OR_ERROR, _filter_lines(_RUNTIME_LINE, log), _MAX_LINES)


def filter_by_date(log: bytes, day: date | None) -> bytes:
    """Return the lines of `log` within one day of `day`, or all lines if `day` is None.

    A saved log can span months.
    """
    if not day:
        return log
    days = [day + timedelta(offset_days) for offset_days in (-1, 0, 1)]  # time zones may differ
    date_prefixes = tuple(
        f"{nearby_day:{date_format}}".encode()
        for nearby_day in days
        for date_format in ("%F", "%b %e ", "%b %d ")
    )
    lines = log.splitlines(keepends=True)
    return b"".join(line for line in lines if line.startswith((b"[", *date_prefixes)))


def filter_relevant_lines(log: bytes) -> bytes:
    """Return the last `_MAX_LINES` lines of `log` about Neuron, EFA or out-of-memory events."""
    return _filter_lines(_RELEVANT_LINE, log, _MAX_LINES)


def filter_by_start_time(log: bytes, start_time: float | None) -> bytes:
    """Return this boot's lines of `log` since `start_time`, or from the last week if it is None."""
    max_age_seconds = time.time() - start_time + 2 if start_time else _MAX_AGE_SECONDS
    min_uptime_seconds = time.monotonic() - max_age_seconds
    timestamped_lines = ((_UPTIME.match(line), line) for line in log.splitlines(keepends=True))
    return b"".join(
        line
        for timestamp, line in timestamped_lines
        if not timestamp or float(timestamp[1]) >= min_uptime_seconds
    )
