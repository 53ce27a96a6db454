"""The table of line templates. Logs repeat themselves, so each template is analysed once.

A line's template is the line with a zero for each digit, and one letter for all the characters of
each hash. Lines of one template have the same length, so a column found in one holds in all.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from io import BytesIO
from itertools import accumulate, compress, count, repeat
from operator import attrgetter, is_
from typing import Protocol, cast

from bundler.logs.spans import Span
from bundler.model.regex import LazyRegex

ZERO_DIGITS = bytes.maketrans(b"123456789", b"000000000")

_ZERO_DIGITS_AND_SPLIT = bytes.maketrans(b"123456789\r", b"000000000\n")
_ZERO_HEX_LETTERS = bytes.maketrans(b"abcdef", b"000000")
_ONE_LETTER = bytes.maketrans(b"0bcdef", b"aaaaaa")
# A hash, an address or a UUID, in zeros. The literal start lets `re` search many times faster.
_ZEROED_HASH = LazyRegex(
    rb"""(?x) 00000000 (?: (?<![A-Za-z0].{8}) (?:0{8,}|(?:-0000){3}-0{12}) | (?<=0x.{8}) 0* )
    (?![A-Za-z0])"""
)
_PATTERN_DIGIT = LazyRegex(rb"(\\x..|\\.|\{[\d,]+\})|\d")

_ITEM_SEPARATOR = LazyRegex(rb"[;,] ")
_MAX_LINE_BYTES = 2_000_000  # more than a block of ordinary lines
_PIECE_BYTES = 1 << 14
_MAX_TABLE_BYTES = 32_000_000
_BYTES_PER_KEY = 100  # the overhead of a dict entry and a bytes object
_BYTES_PER_ANALYSIS = 600


class Analysis(Protocol):
    """What is known of a template."""

    @property
    def length(self) -> int:
        """The length of the template's lines, with one byte for their terminator."""


class IndexedLines[T: Analysis]:
    """The lines of `data`, each with the analysis of its template. A carriage return ends one."""

    def __init__(self, data: bytes, templates: list[T]) -> None:
        self.data = data
        self.templates = templates

    @cached_property
    def starts(self) -> list[int]:
        """The offset of each line in `data`, and the offset after the last line's terminator."""
        return list(accumulate(map(attrgetter("length"), self.templates), initial=0))

    def get_line(self, index: int) -> bytes:
        return self.data[self.starts[index] : self.starts[index + 1] - 1]

    def get_index_range(self, span: Span) -> range:
        """Return the indexes of the lines that overlap `span`."""
        return range(bisect_right(self.starts, span[0]) - 1, bisect_left(self.starts, span[1]))

    def select(self, templates: set[T], indexes: range | None = None) -> list[int]:
        """Return the indexes, among `indexes` if given, of the lines with one of `templates`."""
        if not templates:
            return []
        first, last = (0, None) if indexes is None else (indexes.start, indexes.stop)
        return list(compress(count(first), map(templates.__contains__, self.templates[first:last])))

    def replace_templates(self, templates: list[T]) -> IndexedLines[T]:
        """Return the same lines with other analyses."""
        return IndexedLines(self.data, templates)


class TemplateTable[T: Analysis]:
    """Maps templates to the result of `analyse`, which is given one real line of each.

    The table is a pure cache. When it is full it is emptied, and templates are analysed again.
    """

    def __init__(self, analyse: Callable[[list[bytes]], Sequence[T]]) -> None:
        self._analyse = analyse
        self._analyses: dict[bytes, T] = {}
        self._size = 0
        self.generation = 0  # how often the table was emptied

    def index_lines(self, data: bytes) -> IndexedLines[T]:
        """Split `data` into lines and look each up."""
        keys = BytesIO(data.translate(_ZERO_DIGITS_AND_SPLIT)).readlines()  # faster than `split`
        if len(data) > _MAX_LINE_BYTES:
            keys = [piece for key in keys for piece in _cut_long_line(key)]
        if keys and not keys[-1].endswith(b"\n"):
            keys[-1] += b"\n"

        def get_lines(indexes: list[int]) -> list[bytes]:
            starts = list(accumulate(map(len, keys), initial=0))
            return [data[starts[index] : starts[index + 1] - 1] for index in indexes]

        return IndexedLines(data, self._look_up_keys(keys, get_lines))

    def look_up(self, texts: Sequence[bytes]) -> list[T]:
        """Return the analysis of each of `texts`, which may contain line breaks."""
        keys = [text.translate(ZERO_DIGITS) + b"\n" for text in texts]
        return self._look_up_keys(keys, lambda indexes: [texts[index] for index in indexes])

    def _look_up_keys(
        self, keys: list[bytes], get_lines: Callable[[list[int]], list[bytes]]
    ) -> list[T]:
        if self._size > _MAX_TABLE_BYTES:
            self._clear()
        results = list(map(self._analyses.get, keys))
        if missing := list(compress(count(), map(is_, results, repeat(None)))):
            self._add_keys({keys[index]: index for index in missing}, get_lines)
            for index in missing:
                results[index] = self._analyses[keys[index]]
        return cast(list[T], results)

    def _add_keys(
        self, indexes: dict[bytes, int], get_lines: Callable[[list[int]], list[bytes]]
    ) -> None:
        templates = {key: _normalise_hashes(key) for key in indexes}
        new = {
            template: indexes[key]
            for key, template in templates.items()
            if template not in self._analyses
        }
        if new:
            for template, analysis in zip(
                new, self._analyse(get_lines(list(new.values()))), strict=True
            ):
                self._analyses[template] = analysis
                self._size += 2 * len(template) + _BYTES_PER_ANALYSIS
        for key, template in templates.items():
            self._analyses[key] = self._analyses[template]
            self._size += len(key) + _BYTES_PER_KEY

    def _clear(self) -> None:
        self._analyses = {}
        self._size = 0
        self.generation += 1


def _cut_long_line(line: bytes) -> Iterator[bytes]:
    """Yield `line`, or pieces of it if its analysis would need too much memory.

    A piece ends between two items and outside strings, and the space there becomes its terminator.
    """
    start = end = quote_count = 0
    while len(line) > _MAX_LINE_BYTES and (cut := _ITEM_SEPARATOR.search(line, end + _PIECE_BYTES)):
        quote_count += line.count(b'"', end, cut.end()) - line.count(b'\\"', end, cut.end())
        end = cut.end()
        if quote_count % 2 == 0 and end < len(line):
            yield line[start : end - 1] + b"\n"
            start = end
    yield line[start:]


def find_hash_spans(line: bytes) -> list[Span]:
    """Return the spans of `line` in which other lines of its template may have other letters."""
    zeroed = line.translate(ZERO_DIGITS)
    spans = (run.span() for run in _ZEROED_HASH.finditer(zeroed.translate(_ZERO_HEX_LETTERS)))
    # The first character stays, since an anchor may require it. A run of digits is a number.
    return [(start + 1, end) for start, end in spans if zeroed[start:end].islower()]


def _normalise_hashes(key: bytes) -> bytes:
    if not (spans := find_hash_spans(key)):
        return key
    template = bytearray(key)
    for start, end in spans:
        template[start:end] = key[start:end].translate(_ONE_LETTER)
    return bytes(template)


def hash_layout(line: bytes) -> int:
    """Return a 64-bit key of the template of `line` that also ignores how its hashes start."""
    layout = bytearray(line.translate(ZERO_DIGITS))
    for start, end in find_hash_spans(line):
        layout[start - 1 : end] = layout[start - 1 : end].translate(_ONE_LETTER)
    return hash(bytes(layout))


def zero_pattern_digits(pattern: bytes) -> bytes:
    """Return a pattern that matches the zeroed form of every text that `pattern` matches."""
    return _PATTERN_DIGIT.sub(lambda match: match[1] or b"0", pattern)
