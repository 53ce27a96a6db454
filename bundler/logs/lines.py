"""Decoded log lines, without colours, string escapes or prefixes, and access to adjacent lines."""

import re
from collections.abc import Iterator
from functools import lru_cache
from operator import eq
from typing import NamedTuple

from bundler.logs.decoded_text import DecodedText
from bundler.logs.decoder import Message, decode_line, parse_json_record, split_messages
from bundler.logs.escapes import decode_string_escapes
from bundler.logs.pattern_matcher import MultiPatternMatcher
from bundler.logs.prefixes import Level, parse_level, parse_prefix_fields, parse_time
from bundler.logs.prompts import redact_prompts
from bundler.model.regex import LazyRegex

WINDOW_RADIUS_BYTES = 24_000  # less than a block's context, so results ignore block boundaries
MAX_LINE_BYTES = 16_000
MAX_MESSAGE_LENGTH = 1_000

_JSON_START = LazyRegex(r'\{\s?"|"\w{1,40}": ?"|"[^"]{0,200}\\n",?$')
_JSON_STRING = LazyRegex(r'"((?:[^"\\]|\\.)*)(?:"|\\?$)')
_TWO_WORDS = LazyRegex(rb"[A-Za-z]{2}\W+[A-Za-z]{2}")


class Line(NamedTuple):
    """A line's message text, and the prefix that launchers and loggers added to it."""

    prefix: str
    text: str

    @property
    def rank(self) -> int | None:
        return parse_prefix_fields(self.prefix).rank

    @property
    def ranks(self) -> tuple[int, ...]:
        return () if self.rank is None else (self.rank,)

    @property
    def node(self) -> str | None:
        return parse_prefix_fields(self.prefix).node

    @property
    def level(self) -> Level:
        return parse_level(self.prefix + self.text)

    @property
    def time(self) -> str | None:
        return parse_time(self.prefix + self.text)


class LogLine(NamedTuple):
    """A cursor at one line of `data`, which can iterate over the previous and next lines."""

    data: bytes
    start: int  # of the physical line, which escapes may split into `logical_lines`
    end: int
    logical_lines: tuple[Line, ...]
    logical_index: int

    @classmethod
    def from_text(cls, text: str) -> LogLine:
        """Return a line with `text` and no adjacent lines."""
        return cls(b"", 0, 0, (Line("", text),), 0)

    @classmethod
    def from_log_start(cls, data: bytes) -> LogLine:
        """Return an empty line that precedes the first line of `data`."""
        return cls(data[:WINDOW_RADIUS_BYTES], 0, -1, (Line("", ""),), 0)

    @property
    def line(self) -> Line:
        return self.logical_lines[self.logical_index]

    @property
    def text(self) -> str:
        return self.line.text

    @property
    def visible_start(self) -> int:
        """The offset of this line in `data`, after any progress bars that it overwrote."""
        text_offset = self.data.find(self.text[:24].encode(), self.start, self.end)
        return self.data.rfind(b"\r", self.start, max(text_offset, 0)) + 1 or self.start

    def iter_previous_lines(self) -> Iterator[Line]:
        """Yield the previous lines in reverse order, excluding those of other ranks."""
        return self._filter_by_writer(self._iter_all_previous_lines())

    def iter_next_lines(self) -> Iterator[Line]:
        """Yield the next lines, excluding those of other ranks."""
        return self._filter_by_writer(self._iter_all_next_lines())

    def iter_reversed_lines(self, matcher: MultiPatternMatcher | None = None) -> Iterator[LogLine]:
        """Yield this line, then the previous lines of all ranks in reverse order.

        If `matcher` is given, yield only the previous lines that it matches.
        """
        yield from (
            self._replace(logical_index=index) for index in range(self.logical_index, -1, -1)
        )
        preceding_data = self.data[: self.start]
        if matcher:
            ends = {
                preceding_data.find(b"\n", hit) for hit, _ in matcher.find_hits(preceding_data)
            } - {-1}
        else:
            ends = {line_end.start() for line_end in re.finditer(b"\n", preceding_data)}
        for end in sorted(ends, reverse=True):
            start = preceding_data.rfind(b"\n", 0, end) + 1
            lines = _parse_physical_line(self.data[start:end])
            for index in reversed(range(len(lines))):
                yield LogLine(self.data, start, end, lines, index)

    def _filter_by_writer(self, lines: Iterator[Line]) -> Iterator[Line]:
        writer = parse_prefix_fields(self.line.prefix).writer
        if not writer:
            return lines
        # A line with fewer labels, such as a native library's, may belong to any process.
        return (
            line
            for line in lines
            if all(map(eq, writer, parse_prefix_fields(line.prefix).writer, strict=False))
        )

    def _iter_all_previous_lines(self) -> Iterator[Line]:
        yield from reversed(self.logical_lines[: self.logical_index])
        end = self.start - 1
        while end > 0:
            start = self.data.rfind(b"\n", 0, end) + 1
            yield from reversed(_parse_physical_line(self.data[start:end]))
            end = start - 1

    def _iter_all_next_lines(self) -> Iterator[Line]:
        yield from self.logical_lines[self.logical_index + 1 :]
        start = self.end + 1
        while start < len(self.data):
            end = self.data.find(b"\n", start)
            end = len(self.data) if end < 0 else end
            yield from _parse_physical_line(self.data[start:end])
            start = end + 1


class Window(NamedTuple):
    """The bytes within `WINDOW_RADIUS_BYTES` of the match that ends at `data[hit]`."""

    data: bytes
    hit: int
    offset: int  # of `data[0]` in the whole stream

    @classmethod
    def from_hit(cls, data: bytes, hit: int, data_offset: int) -> Window:
        """Return the window at `hit` in `data`, which starts at `data_offset` in the stream."""
        start = max(hit - WINDOW_RADIUS_BYTES, 0)
        end = hit + WINDOW_RADIUS_BYTES
        if start:  # a partial line could be misclassified
            start = data.find(b"\n", start, hit - 1) + 1 or start
        if end < len(data):
            end = data.rfind(b"\n", hit - 1, end) + 1 or end
        return cls(data[start:end], hit - start, data_offset + start)

    def parse_lines(self) -> list[LogLine]:
        """Return the distinct logical lines of the physical line that contains the hit."""
        start, end = find_line_span(self.data, self.hit)
        lines = _parse_physical_line(self.data[start:end])
        first_indexes = {line: index for index, line in reversed([*enumerate(lines)]) if line.text}
        return [
            LogLine(self.data, start, end, lines, index) for index in sorted(first_indexes.values())
        ]


def find_line_span(data: bytes, hit: int) -> tuple[int, int]:
    """Return the span of the line in which a match ends at `hit`, within `MAX_LINE_BYTES`."""
    min_offset = max(hit - MAX_LINE_BYTES, 0)
    max_offset = min(hit + MAX_LINE_BYTES, len(data))
    end = data.find(b"\n", hit - 1, max_offset)
    return data.rfind(b"\n", min_offset, hit - 1) + 1 or min_offset, max_offset if end < 0 else end


def truncate_at_whitespace(text: str, max_length: int = MAX_MESSAGE_LENGTH) -> str:
    """Truncate `text` to `max_length` at whitespace, since a partial secret is not detected."""
    if len(text) <= max_length:
        return text
    end = max(text.rfind(" ", 0, max_length - 1), text.rfind("\n", 0, max_length - 1), 0)
    return f"{text[:end].rstrip()} …".lstrip()


@lru_cache(maxsize=4096)  # neighbouring hits read the same lines
def _parse_physical_line(raw: bytes) -> tuple[Line, ...]:
    messages = split_messages(decode_line(collapse_doubled_line(raw).rstrip(b"\r")))
    return tuple(line for message in messages for line in _iter_lines(message))


def collapse_doubled_line(line: bytes) -> bytes:
    """Return the first half of `line` if the second repeats it, as a faulty `tee` writes it."""
    text = line.rstrip(b"\r\n")
    half = text[: len(text) // 2]
    is_doubled = text.endswith(half) and len(text) % 2 == 0 and _TWO_WORDS.search(half)
    return half if is_doubled else line


def _iter_lines(message: Message) -> Iterator[Line]:
    """Yield the lines of `message`, without the prompts that they quote."""
    if record := parse_json_record(message):
        for inner_message in record.messages:
            yield from _iter_lines(inner_message)
        message = record.envelope
    text = redact_prompts(message.body.decode(errors="replace").strip())
    if record or _JSON_START.match(text):
        strings = [
            string for string in _JSON_STRING.findall(text) if " " in string or "\\n" in string
        ]
        if not (strings or (record and record.messages)):
            yield _create_line(message, "")
        for string in strings:
            yield from _iter_escaped_lines(message, string.removesuffix("\\n"))
    elif "\\n" in text:
        yield from _iter_escaped_lines(message, text)
    else:
        yield _create_line(message, text)


def _iter_escaped_lines(message: Message, text: str) -> Iterator[Line]:
    for part in split_messages(decode_string_escapes(DecodedText(text.encode()))):
        body = part.body.decode(errors="replace").replace("\t", " ").strip()
        yield _create_line(part._replace(outer_prefix=message.prefix), body)


def _create_line(message: Message, text: str) -> Line:
    prefix = message.prefix.decode(errors="replace").lstrip()
    if prefix.startswith("|"):  # a row of CloudWatch's table
        text = text.removesuffix("|").rstrip()
    return Line(prefix + " " if message.body[:1].isspace() and prefix else prefix, text)
