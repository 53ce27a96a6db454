"""Lines that a terminal, a mail program, rich or a container runtime broke in two.

A *wrap* is a `Replacement`: the inserted line break with its margin, and what it displaced.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from io import BytesIO
from itertools import accumulate

from bundler.logs.blocks import CONTEXT_BYTES
from bundler.logs.decoded_text import Replacement
from bundler.logs.templates import ZERO_DIGITS
from bundler.model.regex import LazyRegex
from bundler.model.sequences import count_common_prefix

_WIDTHS = range(60, 251)
_COMMON_TERMINAL_WIDTHS = (80, 100, 120, 132)
_WORD_WRAP_WIDTHS = range(68, 81)
_MIN_DISTINCT_LINES = 3  # that end at the same column, to show that the text is wrapped
_MAX_MARGIN_BYTES = 120
_FORMAT_BYTES = 12  # two parts of one line rarely start or end with so many equal bytes
_SECTION_BYTES = 1 << 15

# The marker of a partial record, and a pattern for what separates two parts of one line.
_PARTIAL_RECORDS = {
    b" stdout P ": rb"(?m) stdout P .*(?=(\n\S+ stdout [PF] ))",  # containerd
    b" stderr P ": rb"(?m) stderr P .*(?=(\n\S+ stderr [PF] ))",
    b'{"log":"': rb'(?=(","stream":"\w+","time":"[^"]*"}\n{"log":"))(?<!\\n)"',  # Docker
}
_RECORD_HEAD = LazyRegex(rb'\n(?:\S{20,40} std(?:out|err) [PF] |{"log":")')
_RICH_RECORD = LazyRegex(
    rb"""(?mx) ^ (?P<columns> (?:\[[\d/ :-]{8,19}\]|\ {10,21}) \ (?=[A-Z]{4})[A-Z ]{8}\ )
    (?P<message> .* ) \ (?P<source> [\w.<>-]+:\d+ ) \ *\r?$"""
)
_RICH_CONTINUATION = b"\n" + b" " * 20
_RANK_LABEL = LazyRegex(rb"\[(?:rank|default)\d")
_NEW_RECORD = LazyRegex(
    rb"""(?x) \s*$ | Traceback\ \( | \ +File\ " | [\w.]+(?:Error|Exception|Warning):\s
    | \[?\d{4}-\w+-\d\d[T ]\d\d: | (?:INFO|WARNING|ERROR)\b"""
)
# Rulers, boxes, progress bars and JSON records fill their line without being wrapped.
_FILLED_LINE = LazyRegex(r"(?:[=*#_.~^-]{3}|-\+|%\]|/s\]|\"\}\]?|[|\u2500-\u257f])$")
_TABLE_ROW = LazyRegex(r"\S {3,}[^ ]+(?: [^ ]+)* {3,}[^ ]+(?: [^ ]+)* {3,}\S")
_IN_QUOTED_ITEM = LazyRegex(r"\[(?:'[^']*', )+'[^']*$")


def find_wraps(data: bytes) -> list[Replacement]:
    """Return the wraps in `data`, in order."""
    if _RECORD_HEAD.search(data, 0, CONTEXT_BYTES) and (
        wraps := sorted(_iter_partial_records(data))
    ):
        return wraps
    return list(_iter_rich_wraps(data)) or _find_column_wraps(data)


def unwrap_lines(data: bytes) -> bytes:
    """Join the wrapped lines of `data`. Each is padded to its old length, so that offsets hold."""
    if not (wraps := find_wraps(data)):
        return data
    chunks: list[bytes] = []
    copied_end = 0
    padding = 0
    for start, end, text in [*wraps, Replacement(len(data), len(data))]:
        line, line_end, rest = data[copied_end:start].partition(b"\n")
        if line_end:
            line += b" " * padding
            padding = 0
        chunks += line, line_end, rest, text
        padding += end - start - len(text)
        copied_end = end
    return b"".join(chunks) + b" " * padding


def _iter_partial_records(data: bytes) -> Iterator[Replacement]:
    for marker, pattern in _PARTIAL_RECORDS.items():
        if marker in data:
            yield from (Replacement(*match.span(1)) for match in re.finditer(pattern, data))


def _iter_wrapped_rich_records(data: bytes) -> Iterator[re.Match[bytes]]:
    end = -1
    while (end := data.find(_RICH_CONTINUATION, end + 1)) >= 0:
        if record := _RICH_RECORD.match(data, data.rfind(b"\n", 0, end) + 1):
            yield record


def _iter_rich_wraps(data: bytes) -> Iterator[Replacement]:
    """Yield the wraps of rich's log handler, which has a column between level and source."""
    for record in _iter_wrapped_rich_records(data):
        width = _count_columns(record["message"])
        line = record["message"].rstrip()
        end = record.start("message") + len(line)
        continuation = re.compile(rb" *\r?\n {%d}(.*\S)" % len(record["columns"]))
        position = record.end("source")
        while next_line := continuation.match(data, position):
            displaced = _get_displaced_text(line, next_line[1], width)
            yield Replacement(end, next_line.start(1), b"\n" if displaced is None else displaced)
            line = next_line[1]
            end = position = next_line.end()
        if end < position:
            yield Replacement(end, position)


def _find_column_wraps(data: bytes) -> list[Replacement]:
    """Return the wraps of a terminal, at its last column, or of a mail program, before a word."""
    if _has_overlong_line(data):  # true of most logs, which then cost little
        return []
    templates = data.translate(ZERO_DIGITS)  # no wrap depends on the value of a digit
    if len(data) <= _SECTION_BYTES:
        return list(_infer_column_wraps_cached(templates))
    return _infer_column_wraps(templates)


@lru_cache(maxsize=64)  # the logs of a job's ranks consist of the same templates
def _infer_column_wraps_cached(templates: bytes) -> tuple[Replacement, ...]:
    return tuple(_infer_column_wraps(templates))


def _infer_column_wraps(data: bytes) -> list[Replacement]:
    whole_lines = data.removesuffix(b"\n").split(b"\n")
    margin = _measure_margin(whole_lines)
    lines = [line[margin:] for line in whole_lines] if margin else whole_lines
    width = _measure_width(lines)
    if width not in _WIDTHS:
        return []
    is_usual_width = width in _WORD_WRAP_WIDTHS or width in _COMMON_TERMINAL_WIDTHS
    full_lines = {line for line in lines if len(line) >= width}
    if not is_usual_width and len(full_lines) < _MIN_DISTINCT_LINES and b"['" not in data:
        return []  # the longest lines of a log that is not wrapped
    starts = list(accumulate((len(line) + 1 for line in whole_lines), initial=margin))
    column_wraps: dict[Replacement, str] = {}
    word_wraps: dict[Replacement, str] = {}
    min_length = 0 if width in _WORD_WRAP_WIDTHS else width
    for line, next_line, start, end in zip(lines, lines[1:], starts, starts[1:], strict=False):
        if len(line) < min_length or len(line) + 1 + len(_get_first_word(next_line)) < width:
            continue
        if _have_same_format(line, next_line):
            continue
        displaced = _get_displaced_text(line.rstrip(), next_line, width)
        text = line.decode(errors="replace").rstrip("\r")
        if displaced is None or _FILLED_LINE.search(text) or _RANK_LABEL.match(next_line):
            continue
        if len(text) == width and next_line.strip():
            column_wraps[Replacement(start + len(line.rstrip(b"\r")), end)] = text
        if not (_NEW_RECORD.match(next_line) or next_line.startswith(b" ")):
            word_wraps[Replacement(start + len(line.rstrip()), end, displaced)] = text
    is_word_wrap = width in _WORD_WRAP_WIDTHS and len(word_wraps) > 2 * len(column_wraps)
    if is_word_wrap and _count_distinct_lines(word_wraps) >= _MIN_DISTINCT_LINES:
        return list(word_wraps)
    if _count_distinct_lines(column_wraps) >= _MIN_DISTINCT_LINES:
        return list(column_wraps)
    return [
        wrap
        for wrap, text in column_wraps.items()
        if (width in _COMMON_TERMINAL_WIDTHS or _IN_QUOTED_ITEM.search(text))
        and not (_NEW_RECORD.match(data, wrap.end) or data.startswith(b"    ", wrap.end))
    ]


def _have_same_format(line: bytes, next_line: bytes) -> bool:
    start, end = line[:_FORMAT_BYTES], line[-_FORMAT_BYTES:]
    is_text = len(set(start)) > 2 and len(set(end)) > 2  # and no run of zeroed digits
    return is_text and (next_line.startswith(start) or next_line.endswith(end))


def _has_overlong_line(data: bytes) -> bool:
    first_line = data[:_MAX_MARGIN_BYTES].partition(b"\n")[0].translate(ZERO_DIGITS)
    file = BytesIO(data)
    while lines := file.readlines(_SECTION_BYTES):
        line = max(lines, key=len)
        if len(line) > _WIDTHS.stop:
            margin = _measure_margin([first_line, line[:_MAX_MARGIN_BYTES].translate(ZERO_DIGITS)])
            text = line[margin:].rstrip(b"\n")
            if b" " in text and _count_columns(text) >= _WIDTHS.stop:
                return True
    return False


def _measure_margin(templates: list[bytes]) -> int:
    """Return the length of the prefix that all `templates` have, such as a reply's `> `."""
    first = min(templates)[:_MAX_MARGIN_BYTES]
    length = count_common_prefix(first, max(templates))
    return max(first[:length].rfind(end) for end in b" \t:") + 1


def _measure_width(lines: list[bytes]) -> int:
    width = 0
    for line in lines:
        if len(line) > width and b" " in line:
            width = max(width, _count_columns(line))
    return width


def _get_displaced_text(line: bytes, next_line: bytes, width: int) -> bytes | None:
    """Return what word wrap removed between two lines, or None if it had no need to break there."""
    if _count_columns(line) == width and b" " not in line:
        return b""
    joined_width = _count_columns(line) + 1 + _count_columns(_get_first_word(next_line))
    return b" " if joined_width >= width else None


def _get_first_word(line: bytes) -> bytes:
    return line.lstrip().partition(b" ")[0]


def _count_distinct_lines(wraps: dict[Replacement, str]) -> int:
    texts = set(wraps.values())
    return len({re.sub(r"[\da-f ]", "", text) for text in texts if not _TABLE_ROW.search(text)})


def _count_columns(line: bytes) -> int:
    return len(line.rstrip(b"\r").decode(errors="replace"))
