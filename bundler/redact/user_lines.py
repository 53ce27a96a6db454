"""Collect the lines that the job itself printed, as they remain after redaction."""

from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from bundler.logs.decoder import decode_line, iter_messages, split_messages
from bundler.logs.spans import Span
from bundler.model.members import is_job_log_member
from bundler.model.regex import LazyRegex
from bundler.redact.detections import Edit
from bundler.redact.editor import apply_edits
from bundler.redact.line_analysis import LineAnalysis
from bundler.redact.message_analysis import REPLACEMENT
from bundler.redact.origin import Origin, find_toolchain_text
from bundler.redact.redacted import _CONSTRUCTOR_TOKEN, Redacted
from bundler.redact.redactor import BlockObserver
from bundler.redact.scanner import Reading

MAX_LISTED_LINES = 10_000

_MAX_LINE_BYTES = 1000
_NUMBER = LazyRegex(rb"\d+")
_ALPHANUMERIC = LazyRegex(r"[^\W_]")


@dataclass(slots=True)
class UserLine:
    """The first of `count` redacted lines that differ only in prefix, numbers and replacements."""

    member: str
    line: str
    body: str  # `line` decoded, without its prefix
    count: int = 0


class UserLines(NamedTuple):
    """The distinct lines of origin `USER`, rarest first."""

    lines: list[UserLine]
    unlisted_count: int  # lines whose first occurrence came after `MAX_LISTED_LINES` others


class UserLineCollector:
    """Counts the templates of origin `USER` in the blocks that the redactor writes."""

    def __init__(self) -> None:
        self._groups: dict[int, UserLine] = {}
        self._groups_by_template = WeakKeyDictionary[LineAnalysis, UserLine]()
        self._empty = UserLine("", "", "")  # counts the lines without text of the job's own
        self._unlisted = UserLine("", "", "")

    def create_observer(self, member: str) -> BlockObserver | None:
        """Return the observer for the blocks of `member`, or None if it is not a job's log."""
        return partial(self._add_block, member) if is_job_log_member(member) else None

    def list_lines(self) -> Redacted[UserLines]:
        lines = sorted(self._groups.values(), key=attrgetter("count"))
        return Redacted(UserLines(lines, self._unlisted.count), _CONSTRUCTOR_TOKEN)

    def _add_block(
        self, member: str, data: bytes, span: Span, reading: Reading, edits: list[Edit]
    ) -> None:
        """Count the lines that start in `span` of the block `data`, to which `edits` apply."""
        lines = reading.lines

        def get_source_span(index: int) -> Span:
            return reading.text.map_to_source((lines.starts[index], lines.starts[index + 1] - 1))

        first, last = (
            bisect_left(range(len(lines.templates)), (offset, 0), key=get_source_span)
            for offset in span
        )
        index = first
        for template, count in Counter(lines.templates[first:last]).items():
            if template.names.origin is not Origin.USER:
                continue
            if template not in self._groups_by_template:
                index = lines.templates.index(template, index)  # a Counter keeps their order
                start, end = get_source_span(index)
                line = _redact_line(data, (start, min(end, span[1])), edits)
                is_unchanged = line == template.line
                body = template.body if is_unchanged else _decode_body(line)
                self._groups_by_template[template] = self._find_group(member, line, body.strip())
            self._groups_by_template[template].count += count

    def _find_group(self, member: str, line: bytes, body: bytes) -> UserLine:
        remainder = REPLACEMENT.sub(b"", body)
        toolchain_start, _ = find_toolchain_text(body) or (None, None)
        if toolchain_start == 0 or not _ALPHANUMERIC.search(remainder.decode(errors="replace")):
            return self._empty
        key = hash(_NUMBER.sub(b"0", remainder))  # a line may be megabytes long
        if key not in self._groups and len(self._groups) < MAX_LISTED_LINES:
            self._groups[key] = UserLine(member, _clip_text(line), _clip_text(body))
        return self._groups.get(key, self._unlisted)


def _decode_body(line: bytes) -> bytes:
    messages = iter_messages(split_messages(decode_line(line)))
    return b"\n".join(message.body for message in messages)


def _redact_line(data: bytes, span: Span, edits: list[Edit]) -> bytes:
    """Return `span` of `data` with those of the ordered, disjoint `edits` that overlap it."""
    first = bisect_right(edits, span[0], key=attrgetter("end"))
    last = bisect_left(edits, span[1], key=attrgetter("start"))
    return apply_edits(data, edits[first:last], span, Counter())


def _clip_text(text: bytes) -> str:
    suffix = "…" if len(text) > _MAX_LINE_BYTES else ""
    return text[:_MAX_LINE_BYTES].decode(errors="replace") + suffix
