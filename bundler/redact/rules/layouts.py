"""Values that are not adjacent to their key: in traceback annotations, tables, lists and maps."""

import re
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from bundler.logs.spans import Span
from bundler.model.regex import LazyRegex
from bundler.redact.rules.rule import BLOCK_LINES, NEARBY_LINES, QUOTE, get_line_before
from bundler.redact.rules.values import find_quoted_value, find_value

_MAX_LINE_BYTES = 4000
_MAX_CONTAINER_BYTES = 16_000
_MAX_NESTING_DEPTH = 8
_MAX_TABLE_WIDTH_BYTES = 1000
_MAX_LINE_COUNT = 200
_MAX_ASSERTION_LINES = 8

_ASSERTION_OPERAND = LazyRegex(rb"(?:assert|==|!=) b?'([^']+)'|^E +[+-] (\S+)\s*$")
_ARROW = LazyRegex(r"(?:└|->) ")
_BORDER = LazyRegex(rb"\|+|\xe2\x94[\x82\x83]|\xe2\x95\x91")
_CELL_END = LazyRegex(rb"[ ]*(?:%s)" % _BORDER.pattern)
_HORIZONTAL_RULE = LazyRegex(rb"[-=]{3}[+|]|[+|] ?:?[-=]{3}|(?:\xe2\x94[\x80\x81]|\xe2\x95\x90){3}")
_HEADING = LazyRegex(rb"[A-Za-z_ ()-]*")
_REMAINING_HEADINGS = LazyRegex(rb"(?:(?:,|\t| {2,})[A-Za-z][\w ,\t%/+()-]{0,400}| *)(?=\r?\n)")
_HEADER_ROW = LazyRegex(
    rb"""(?x) [\w-]+(?:[ ][\w-]+)* (?:,[A-Za-z][\w-]*(?:[ ][\w-]+)*)+  # CSV
    | [ ]* [A-Z][A-Z_-]+ (?:[ \t]+[A-Z%][A-Z_%/+()-]+)+ [ ]*  # in capitals
    | [ ]* [A-Za-z_]+ (?:(?:\t|[ ]{2,})[A-Za-z_]+){2,} [ ]* | [ ]{2,} [a-z_]+ [ ]{2,} [a-z_]+"""
)
_CSV_CELL = LazyRegex(rb'(?:(?<=,)|^)(?:"[^"]*"|[^,\r]*)')
_SPACED_CELL = LazyRegex(rb"\S+")
_SECTION_ENTRY = LazyRegex(rb"([\w.-]+) ?= ?(?=\S)")
_CONTAINER_START = LazyRegex(
    rf"""(?x) (?:{QUOTE}\]?)? (?: [ ]*[=:][ ]* | [ ]\.{{3,80}}[ ] | [ ]*(?:\||│)[ ]* )
    (?:{QUOTE}(?=\{{))?  # JSON inside a string
    (?=[\[{{(])""".encode()
)
_CONTAINER_TOKEN = LazyRegex(rb"""([\[{(])|([\]})])|(?:(\w+)=)?(?=b?\\*["'])""")
_STRING_SUFFIX = LazyRegex(rb"""\\*["']?(\s*:\s*)?""")
_YAML_BLOCK_START = LazyRegex(rb":[ ]*\r?\n")
_YAML_BLOCK_ENTRY = LazyRegex(
    rb"(?P<indent>[ \t]*)(?P<dash>- +)?(?:(?P<key>[\w./-]+):(?: +|\r?$))?"
)
# After a key: the start of a YAML block or an INI section, a table's border, or more headings.
_MAY_START_BLOCK = LazyRegex(
    rb"[:\]]?[ ]*$|[ ]*(?:%b)|(?:,|\t|[ ]{2})[A-Za-z ][\w ,\t%%/+()-]*$|[A-Z_ ]+$" % _BORDER.pattern
)
# After a key: only punctuation, a closing tag, or a string that pprint may continue.
_ENDS_LINE = LazyRegex(rb"(?:</\w+>)?\W{0,12}$|.{0,200}[ ]'$")


class ContainerEntry(NamedTuple):
    """The span of a value in a list or map, and its key if it has one."""

    key: bytes
    span: Span


def count_layout_lines(line: bytes, key_end: int) -> int:
    """Return the number of context lines that may hold values for the key that ends at `key_end`."""
    is_unclosed = _CONTAINER_START.match(line, key_end) and _is_unbalanced(line[key_end:])
    if is_unclosed or _MAY_START_BLOCK.match(line, key_end):
        return BLOCK_LINES
    return NEARBY_LINES if _ENDS_LINE.match(line, key_end) else 0


def _is_unbalanced(text: bytes) -> bool:
    return sum(map(text.count, b"([{")) > sum(map(text.count, b")]}"))


def _iter_following_lines(data: bytes, position: int) -> Iterator[tuple[int, bytes]]:
    start = data.find(b"\n", position, position + _MAX_LINE_BYTES) + 1
    for _ in range(_MAX_LINE_COUNT):
        if not 0 < start < len(data):
            return
        end = data.find(b"\n", start, start + _MAX_LINE_BYTES)
        yield start, data[start : end if end >= 0 else start + _MAX_LINE_BYTES]
        start = end + 1


def find_annotated_value(data: bytes, key_start: int, key_end: int) -> Span | None:
    """Return the string that loguru prints below the variable `data[key_start:key_end]`.

    loguru annotates the variables in a traceback's source line with arrows to their values.
    """
    for start, line in _iter_following_lines(data, key_end):
        if b"\xe2\x94" not in line and b"-> " not in line:
            return None
        column = len(get_line_before(data, key_end, _MAX_LINE_BYTES).decode(errors="replace"))
        column -= len(data[key_start:key_end].rpartition(b".")[2])
        text = line.decode(errors="surrogateescape")
        if arrow := _ARROW.match(text, column):
            return find_quoted_value(
                data, start + len(text[: arrow.end()].encode(errors="surrogateescape"))
            )
        if text[column : column + 1] not in ("│", "|"):
            return None
    return None


def find_assertion_operands(data: bytes, key_start: int, key_end: int) -> Iterator[Span]:
    """Yield the strings that pytest prints below an assertion on `data[key_start:key_end]`."""
    if b"assert " not in data[max(key_start - 40, 0) : key_start].rpartition(b"\n")[2]:
        return
    for start, line in islice(_iter_following_lines(data, key_end), _MAX_ASSERTION_LINES):
        if not line.startswith((b"E", b" ")):
            return
        for operand in _ASSERTION_OPERAND.finditer(line) if line.startswith(b"E ") else ():
            yield (
                start + operand.start(operand.lastindex or 0),
                start + operand.end(operand.lastindex or 0),
            )


def find_table_values(data: bytes, key_start: int, key_end: int) -> list[Span]:
    """Return the cells below the column heading `data[key_start:key_end]`.

    If it is a row heading, return the adjacent cell.
    """
    border = _CELL_END.match(data, key_end)
    if not border:
        return list(_iter_borderless_column(data, key_start, key_end))
    before = get_line_before(data, key_start, _MAX_LINE_BYTES)
    if len(before) > _MAX_TABLE_WIDTH_BYTES or not _BORDER.search(before):
        return []
    start = key_start - len(before)
    line = data[start : start + _MAX_LINE_BYTES].partition(b"\n")[0]
    cells = _find_cell_spans(line, start)
    index = len(_BORDER.findall(before)) - 1
    is_heading = all(_HEADING.fullmatch(data, *cell) for cell in cells)
    is_heading = is_heading and _is_first_row(data, start, cells)
    if is_heading and (column := list(_iter_column_cells(data, key_end, index, len(cells)))):
        return column
    return cells[index + 1 : index + 2]


def _iter_borderless_column(data: bytes, key_start: int, key_end: int) -> Iterator[Span]:
    """Yield the cells below `data[key_start:key_end]` in a CSV or whitespace-separated table."""
    remaining_headings = _REMAINING_HEADINGS.match(data, key_end)
    if not remaining_headings:
        return
    before = get_line_before(data, key_start, _MAX_LINE_BYTES)
    headings = before + data[key_start : remaining_headings.end()]
    if not _HEADER_ROW.fullmatch(headings):
        return
    cell_pattern = _CSV_CELL if b"," in headings else _SPACED_CELL
    column_count = len(cell_pattern.findall(headings))
    index_from_end = len(cell_pattern.findall(data[key_start : remaining_headings.end()]))
    for start, line in _iter_following_lines(data, key_end):
        if not line.strip(b"-= \r") and line.strip():
            continue
        cells = list(cell_pattern.finditer(line))
        if not 0 <= len(cells) - column_count <= 1:  # pandas adds an index
            return
        yield start + cells[-index_from_end].start(), start + cells[-index_from_end].end()


def _find_cell_spans(line: bytes, offset: int) -> list[Span]:
    borders = list(_BORDER.finditer(line))
    cells = []
    for left, right in pairwise(borders):
        text = line[left.end() : right.start()]
        end = offset + left.end() + len(text.rstrip())
        cells.append((end - len(text.strip()), end))
    return cells


def _is_first_row(data: bytes, start: int, cells: list[Span]) -> bool:
    previous_lines = data[max(start - _MAX_LINE_BYTES, 0) : start].split(b"\n")[-3:-1]
    return all(
        _HORIZONTAL_RULE.search(line) or len(_find_cell_spans(line, 0)) != len(cells)
        for line in previous_lines
    )


def _iter_column_cells(data: bytes, position: int, index: int, column_count: int) -> Iterator[Span]:
    lines = _iter_following_lines(data, position)
    if not any(_HORIZONTAL_RULE.search(line) for _, line in islice(lines, 1)):
        return
    for start, line in lines:
        if not _HORIZONTAL_RULE.search(line):
            cells = _find_cell_spans(line, start)
            if len(cells) != column_count:
                return
            yield from cells[index : index + 1]


def find_container_entries(data: bytes, key_start: int, key_end: int) -> list[ContainerEntry]:
    """Return the entries of the list or map under the key `data[key_start:key_end]`.

    The container may be bracketed, an INI section or an indented YAML block.
    """
    if opening := _CONTAINER_START.match(data, key_end):
        return list(iter_bracketed_entries(data, opening.end()))
    if data[key_start - 1 : key_start] == b"[" and data[key_end : key_end + 2] in (b"]\n", b"]\r"):
        return list(_iter_ini_entries(data, key_end))
    if _YAML_BLOCK_START.match(data, key_end):
        return list(
            _iter_yaml_entries(
                data, key_end, len(get_line_before(data, key_start, _MAX_LINE_BYTES))
            )
        )
    return []


def iter_bracketed_entries(data: bytes, position: int) -> Iterator[ContainerEntry]:
    """Yield the strings between the bracket at `position` and its closing bracket."""
    depth = 0
    key = b""
    limit = position + _MAX_CONTAINER_BYTES
    while token := _CONTAINER_TOKEN.search(data, position, limit):
        gap = data[position : token.start()]
        if re.search(rb"\n[^\s\]})\"'\xe2]", gap):  # the container is truncated
            return
        position = token.end()
        if token[1] or token[2]:
            depth += 1 if token[1] else -1
            if depth not in range(1, _MAX_NESTING_DEPTH):
                return
            continue
        span = find_quoted_value(data, position)
        suffix = span and _STRING_SUFFIX.match(data, span[1])
        if not span or not suffix:
            return
        if suffix[1]:
            key = data[slice(*span)]
        else:
            yield ContainerEntry(token[3] or key, span)
        position = suffix.end()


def _iter_ini_entries(data: bytes, position: int) -> Iterator[ContainerEntry]:
    for start, line in _iter_following_lines(data, position):
        if not (entry := _SECTION_ENTRY.match(line)):
            return
        yield ContainerEntry(entry[1], find_value(data, start + entry.end()))


def _iter_yaml_entries(data: bytes, position: int, column: int) -> Iterator[ContainerEntry]:
    for start, line in _iter_following_lines(data, position):
        entry = _YAML_BLOCK_ENTRY.match(line)
        if not entry or len(entry["indent"]) + len(entry["dash"] or b"") <= column:
            return
        span = find_value(data, start + entry.end())
        is_last_on_line = not line[span[1] - start :].strip(b"\"' \r")
        if is_last_on_line and span[0] < span[1] and (entry["dash"] or entry["key"]):
            yield ContainerEntry(entry["key"] or b"", span)
