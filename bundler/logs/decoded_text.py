"""Text that is derived from source bytes, and whose spans can be mapped back to them."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from bundler.logs.spans import Span
from bundler.model.regex import LazyRegex


class Replacement(NamedTuple):
    """`text` is read in place of the bytes from `start` to `end`."""

    start: int
    end: int
    text: bytes = b""


class DecodedText:
    """`data` with the chain of slices and replacements that produced it from the source bytes."""

    __slots__ = ("_offset", "_parent", "data")

    def __init__(self, data: bytes, parent: DecodedText | None = None, offset: int = 0) -> None:
        self.data = data
        self._parent = parent
        self._offset = offset

    def slice(self, start: int, end: int) -> DecodedText:
        if end - start == len(self.data):
            return self
        return DecodedText(self.data[start:end], self, start)

    def replace(self, replacements: Iterable[Replacement]) -> DecodedText:
        """Apply `replacements`, which must be in order and must not overlap."""
        replacements = list(replacements)
        return _RewrittenText(self, replacements) if replacements else self

    def substitute(
        self, pattern: LazyRegex[bytes], decode: Callable[[re.Match[bytes]], bytes]
    ) -> DecodedText:
        """Replace each match of `pattern` with the result of `decode`."""
        return self.replace(
            Replacement(*match.span(), text)
            for match in pattern.finditer(self.data)
            if (text := decode(match)) != match[0]
        )

    def map_to_source(self, span: Span) -> Span:
        """Return the smallest span of the source bytes that decodes to all of `span`."""
        return self._parent.map_to_source(self._map_to_parent(span)) if self._parent else span

    def _map_to_parent(self, span: Span) -> Span:
        return span[0] + self._offset, span[1] + self._offset


class _RewrittenText(DecodedText):
    __slots__ = ("_replacements", "_starts")

    def __init__(self, parent: DecodedText, replacements: list[Replacement]) -> None:
        self._replacements = replacements
        self._starts: list[int] = []  # the offset of each replacement's text in `data`
        data = bytearray()
        copied_end = 0
        for start, end, text in replacements:
            data += parent.data[copied_end:start]
            self._starts.append(len(data))
            data += text
            copied_end = end
        super().__init__(bytes(data) + parent.data[copied_end:], parent)

    def _map_to_parent(self, span: Span) -> Span:
        start, end = span
        if index := bisect_right(self._starts, start):
            replacement = self._replacements[index - 1]
            distance = start - self._starts[index - 1] - len(replacement.text)
            start = replacement.start if distance < 0 else replacement.end + distance
        if index := bisect_left(self._starts, end):
            replacement = self._replacements[index - 1]
            end = replacement.end + max(end - self._starts[index - 1] - len(replacement.text), 0)
        return start, end


class JoinedText:
    """Several texts as the lines of one."""

    def __init__(self, parts: Sequence[DecodedText]) -> None:
        self.data = b"".join(part.data + b"\n" for part in parts)
        self.starts = list(accumulate((len(part.data) + 1 for part in parts), initial=0))
        self._parts = parts

    def map_to_sources(self, span: Span) -> Iterator[tuple[int, Span]]:
        """Yield the index of each part that `span` overlaps, and the span in that part's source."""
        for index in range(
            bisect_right(self.starts, span[0]) - 1, bisect_left(self.starts, span[1])
        ):
            part = self._parts[index]
            start = max(span[0] - self.starts[index], 0)
            end = min(span[1] - self.starts[index], len(part.data))
            if start < end:
                yield index, part.map_to_source((start, end))
