"""Fit a failure's excerpt and outlines to the space in an issue, and read the traceback in it."""

from bundler.diagnose.rules.tracebacks import TracebackFrame, parse_frame
from bundler.logs.prefixes import split_prefix
from bundler.model.regex import LazyRegex
from bundler.model.report import Failure, Outline, OutlineLine
from bundler.redact.excerpts import GAP_MARKER

_INSTALLATION_DIRECTORY = LazyRegex(r"""[^\s"']*/(?:site|dist)-packages/""")
_FAILURE_MARKER = "--- the failure ---"
_MAX_LINES_AFTER_FRAME = 4  # a statement and its caret markers


def fit_excerpt(failure: Failure, max_length: int) -> list[str]:
    """Return the lines of the excerpt of `failure` that fit in about `max_length` characters.

    Line prefixes and installation directories go first, then the lines farthest from the cause.
    The frames of a traceback go last.
    """
    lines = list(failure.excerpt)
    if sum(map(len, lines)) <= max_length:
        return lines
    cause_index = failure.excerpt_cause or 0
    lines = [_INSTALLATION_DIRECTORY.sub("", split_prefix(line)[1] or line) for line in lines]
    frame_indices = [index for index, line in enumerate(lines) if parse_frame(line.strip())]
    last_frame_lines = [index + step for index in frame_indices[-2:] for step in (0, 1)]

    def compute_order(index: int) -> tuple[bool, bool, int]:
        return index != cause_index, index not in last_frame_lines, abs(index - cause_index)

    selected = set()
    for index in sorted(range(len(lines)), key=compute_order):
        selected.add(index)
        max_length -= len(lines[index])
        if max_length <= 0:
            break
    return [
        lines[index] if index in selected else GAP_MARKER
        for index in range(min(selected), max(selected) + 1)
        if index in selected or index - 1 in selected
    ]


def fit_outline(outline: Outline, max_length: int) -> list[str]:
    """Format the lines of `outline` that fit in `max_length` characters, chosen by priority."""
    selected = set()
    for line in sorted(outline.lines, key=lambda line: line.priority):
        if (length := len(_format_outline_line(line))) <= max_length:
            selected.add(line)
            max_length -= length
    lines = [line for line in outline.lines if line in selected]
    before = [_format_outline_line(line) for line in lines if not line.after_failure]
    after = [_format_outline_line(line) for line in lines if line.after_failure]
    return [*before, _FAILURE_MARKER, *after] if after else before


def _format_outline_line(line: OutlineLine) -> str:
    parts = (line.number and f"{line.number}:", line.time and f"[{line.time}]", line.line)
    return " ".join(str(part) for part in parts if part)


def find_raising_frame(failure: Failure) -> TracebackFrame | None:
    """Return the last frame of the traceback that ends in the cause of `failure`, or None."""
    above = failure.excerpt[: failure.excerpt_cause or 0][-_MAX_LINES_AFTER_FRAME:]
    frames = (parse_frame(split_prefix(line)[1].strip()) for line in reversed(above))
    return next(filter(None, frames), None)
