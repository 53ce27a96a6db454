"""Separate the last run from earlier runs in a log file that several runs appended to."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from itertools import islice

from msgspec.structs import replace

from bundler.diagnose.findings import Finding
from bundler.diagnose.precedence import Precedence
from bundler.diagnose.rules.recovery import has_recovered, is_progress
from bundler.diagnose.rules.severity import classify_severity
from bundler.logs.blocks import Block
from bundler.logs.lines import WINDOW_RADIUS_BYTES, Line, LogLine, Window
from bundler.logs.prefixes import Level
from bundler.model.regex import LazyRegex

_MAX_ERROR_GAP = timedelta(hours=12)  # between two errors of one run; timeouts are shorter
_MAX_RANKS = 64  # ranks that each log the first line, at different times
# A date or a time, and the rest of the line.
_TIMESTAMP_SUFFIX = LazyRegex(r"(?:\d{4}-\d\d-\d\d|(?:\w{3} \w{3} +\d+ )?\d\d:\d\d:\d\d).*")
_RECURRING_MESSAGE = LazyRegex(r"(?i)traceback|compil|neff")  # a job has many graphs
_FIRST_LINE_PREFIX_CHARS = 48  # short enough to exclude arguments that vary between runs


class RunBoundaryDetector:
    """Detect the start of a run from a repeat of the log's first line, or from a long time gap."""

    def __init__(self) -> None:
        self._head = b""
        self._last_run_start: Window | None = None

    @cached_property
    def _first_line(self) -> Line | None:
        return _find_first_line(self._head)  # only a log with an error needs it

    def scan_block(self, block: Block, *, after_error: bool) -> None:
        """Record the last repeat of the first line in `block`, if `after_error` is true."""
        if not block.offset:
            self._head = block.data[:WINDOW_RADIUS_BYTES]
        if not (after_error and self._first_line):
            return
        prefix = _TIMESTAMP_SUFFIX.split(self._first_line.text[:_FIRST_LINE_PREFIX_CHARS])[
            0
        ].encode()
        end = block.end + len(prefix) - 1
        for _ in range(_MAX_RANKS):
            end = block.data.rfind(prefix, block.start, end)
            if end < 0:
                return
            window = Window.from_hit(block.data, end + 1, block.offset - block.start)
            if any(_is_repeat(line.line, self._first_line) for line in window.parse_lines()):
                self._last_run_start = window
                return

    def select_last_run_findings(self, findings: Sequence[Finding]) -> list[Finding]:
        """Return the `findings` that belong to the last run.

        Earlier runs are included if the last run shows neither progress nor an error.
        """
        findings = sorted(findings, key=lambda finding: finding.offset)
        starts = list(_iter_gap_offsets(findings))
        if restart := self._find_restart(findings):
            start, line = restart
            if all(finding.offset < start for finding in findings) and has_recovered(line):
                return []
            starts.append(start)
        for start in sorted(starts, reverse=True):
            run_findings = [finding for finding in findings if finding.offset >= start]
            if any(
                candidate.precedence < Precedence.SYMPTOM and not candidate.cached
                for candidate in run_findings
            ):
                return run_findings
        return findings

    def mark_earlier_runs(self, findings: Sequence[Finding]) -> list[Finding]:
        """Set `earlier_run` in `findings`, none of which `select_last_run_findings` selected.

        The progress of the last run can make an earlier run's error appear recovered.
        """
        start = self.find_last_run_offset(findings)
        return [
            replace(finding, earlier_run=finding.offset < start or not finding.is_recovered)
            for finding in findings
        ]

    def find_last_run_offset(self, findings: Sequence[Finding]) -> int:
        """Return the offset at which the last run starts, which is 0 in the log of a single run."""
        restart = self._find_restart(findings)
        return restart[0] if restart else 0

    def _find_restart(self, findings: Sequence[Finding]) -> tuple[int, LogLine] | None:
        """Return the offset and line of the first line's last repeat, if it starts a new run."""
        if not (self._last_run_start and self._first_line):
            return None
        line = self._last_run_start.parse_lines()[0]
        start = self._last_run_start.offset + line.start
        earlier = [finding for finding in findings if finding.offset < start]
        return (start, line) if _has_ended(self._first_line, earlier) else None


def _find_first_line(data: bytes) -> Line | None:
    """Return the first line of `data` with text, unless such lines recur within one run."""
    for line in islice(LogLine.from_log_start(data).iter_next_lines(), 4):
        if re.search(r"\w", line.text):
            return None if _is_recurring(line) else line
    return None


def _is_recurring(line: Line) -> bool:
    prefix = _TIMESTAMP_SUFFIX.split(line.text)[0]
    if " " not in prefix or _RECURRING_MESSAGE.search(prefix):
        return True
    return is_progress(line.text) or classify_severity(line) is not None


def _has_ended(first_line: Line, earlier: Sequence[Finding]) -> bool:
    """Return whether the `earlier` findings show that the process behind `first_line` exited."""
    if first_line.rank is not None and not any(
        first_line.rank in candidate.ranks for candidate in earlier
    ):
        return False  # this rank may only be slower than the failed rank
    is_warning = first_line.level is Level.WARNING or "warn" in first_line.text.lower()
    # Warnings recur within a run.
    return not is_warning or any(candidate.is_exit for candidate in earlier)


def _is_repeat(line: Line, first_line: Line) -> bool:
    prefix, first_line_prefix = (
        _TIMESTAMP_SUFFIX.sub("", candidate.text[:_FIRST_LINE_PREFIX_CHARS])
        for candidate in (line, first_line)
    )
    return line.rank == first_line.rank and prefix == first_line_prefix


def _iter_gap_offsets(findings: Sequence[Finding]) -> Iterator[int]:
    latest = None  # the maximum, because the cache replays an error with its old timestamp
    for finding in findings:
        try:
            time = datetime.fromisoformat((finding.time or "")[:19])
        except ValueError:
            continue
        if latest and time - latest > _MAX_ERROR_GAP:
            yield finding.offset
        latest = max(latest or time, time)
