"""Stack frames and the source lines that they quote, as Python and its tools print them."""

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from bundler.logs.spans import Span
from bundler.model.regex import LazyRegex

HEADING = "Traceback (most recent call last)"
MAX_SOURCE_LINES = 240  # that one frame quotes; pytest prints a whole function


class Layout(Enum):
    """Where a frame's source lines are."""

    INDENTED = auto()  # Python: below it
    NUMBERED = auto()  # IPython: below it, with line numbers
    BOXED = auto()  # rich: below it, with line numbers, in a box
    PYTEST_SHORT = auto()  # below it
    PYTEST_LONG = auto()  # above it
    WARNING = auto()  # one line below it; the line is a warning and no frame of a traceback
    NONE = auto()  # a stack dump or a reference, without source


class Frame(NamedTuple):
    """A reference to a line of a Python file. Spans and `column` are offsets in the parsed line."""

    layout: Layout
    column: int
    file: bytes
    line_number: int | None
    function: Span


_BOX_EDGE = rb"(?:\||\xe2\x94\x82)"
_FILE = rb"(?P<file>(?:(?!\xe2\x94)[^\s\"'(|]){1,400}\.py)"
_LINE = rb"(?P<line>\d{1,9})"
_FUNCTION = rb"(?P<function>[\w.<>\x80-\xff]+)"
_SIGNATURE = rb",\ in\ (?P<function>.+)"
_CELL = rb"(?P<file>(?:Cell|Input)\ In\ ?\[\d+\])"
_BOXED_FILE = _BOX_EDGE + rb"\ +(?P<file>(?:(?!\xe2\x94)[^\s|]){0,400})"
_BOXED_FUNCTION = rb"(?P<function>[\w.<>]+)"
_PYTHON = rb"""File\ +["'](?P<file>[^"'\n]{1,500})["'],\ line\ """ + _LINE
# The first form that matches applies.
_FORMS = (
    (Layout.NONE, _PYTHON + rb"\ in\ " + _FUNCTION),  # faulthandler
    (Layout.INDENTED, _PYTHON + rb"(?:,\ in\ (?P<function>\S+))?"),
    (Layout.NUMBERED, rb"File\ (?P<file>[^\s\"]{1,400}):%b(?:%b|\ *$)" % (_LINE, _SIGNATURE)),
    (Layout.NUMBERED, rb"%b(?:,\ line\ %b)?(?:%b)?" % (_CELL, _LINE, _SIGNATURE)),
    (Layout.NUMBERED, rb"^(?P<file>\S{1,400}\.py|<ipython-input\S+)\ in\ (?P<function>[\w<].*)"),
    (Layout.BOXED, rb"%b:%b\ in(?:\ %b|\ *%b)" % (_BOXED_FILE, _LINE, _BOXED_FUNCTION, _BOX_EDGE)),
    (Layout.BOXED, _BOX_EDGE + rb"\ +(?P<file>)in\ (?P<function>\S+):" + _LINE),
    (Layout.PYTEST_SHORT, rb"^%b:%b:\ in\ %b" % (_FILE, _LINE, _FUNCTION)),
    (Layout.PYTEST_LONG, rb"^%b:%b:\ ?\w*\ *$" % (_FILE, _LINE)),
    (Layout.WARNING, rb"(?<!\S)%b:%b:\ \w*Warning:" % (_FILE, _LINE)),
    (Layout.NONE, rb"(?<!\S)%b\ \(%b:%b\)" % (_FUNCTION, _FILE, _LINE)),  # py-spy
    (Layout.NONE, rb"(?<!\S)%b(?:\(\d+\):\ |:\d+\ in\ )%b" % (_FILE, _FUNCTION)),  # TorchScript
    (Layout.NONE, rb"(?<!\S)%b:\d+(?::\d+)?\ \(%b\)" % (_FILE, _FUNCTION)),  # JAX
    (Layout.NONE, rb"(?<!\S)%b::(?P<function>\S+)" % _FILE),  # a pytest node id
)
# Each starts with a literal, which `re` finds many times faster than it fails the forms.
_FRAME_MARKERS = (
    rb"File +[\"']", rb"\.py(?::\d+(?:[:,)]| in | \(| *$)|::|\(\d| in )", rb"In ?\[", rb"<ipython",
    rb":\d+(?: +(?:\||\xe2\x94)| in )",
)  # fmt: skip
_FRAME_MARKER = LazyRegex(b"|".join(_FRAME_MARKERS))

_NUMBERED_SOURCE = LazyRegex(rb" *(?:-*> *)?\d+(?: |$)| *(?:\(\.\.\.\).*)?$")
_BOXED_SOURCE = LazyRegex(_BOX_EDGE + rb" +(?:(?:>|\xe2\x9d\xb1) +)?\d+ ")
_BOXED_BLANK = LazyRegex(_BOX_EDGE + rb" {3}")
_ANNOTATION = LazyRegex(rb" *(?:\xe2\x94|\||->)")  # loguru's values, below a source line
_END_OF_SOURCE = LazyRegex(
    rb" *(?:File +[\"']|[\w.]+(?:Error|Exception|Interrupt|Exit)\b(?::|$)|Traceback )"
)
_TEST_HEADING = LazyRegex(rb"(?:_ ){3}|_+ \S+ _+ *$|={3}")


def parse_frames(line: bytes) -> tuple[Frame, ...]:
    """Return the frames in `line`. It has several only if a paste lost its line breaks."""
    return _parse_frames(line) if _FRAME_MARKER.search(line) else ()


@lru_cache(maxsize=4096)  # the exceptions of a chain, and of all ranks, have the same frames
def _parse_frames(line: bytes) -> tuple[Frame, ...]:
    for layout, pattern in _FORMS:
        if matches := list(re.finditer(pattern, line, re.VERBOSE)):
            return tuple(_create_frame(layout, match) for match in matches)
    return ()


def _create_frame(layout: Layout, match: re.Match[bytes]) -> Frame:
    groups = match.groupdict()
    line_number = int(groups["line"]) if groups.get("line") else None
    function = match.span("function") if groups.get("function") else (0, 0)
    return Frame(layout, match.start(), match["file"], line_number, function)


def iter_source_lines[T](
    frame: Frame, frame_line: bytes, lines: Iterable[tuple[T, bytes]]
) -> Iterator[T]:
    """Yield the keys of the `lines` that are source code quoted by `frame`.

    `lines` are (key, text) items that lead away from `frame_line`: upwards for `PYTEST_LONG`, and
    otherwise downwards. They have no prefixes, apart from one that `frame_line` has too.
    """
    lines = islice(lines, MAX_SOURCE_LINES)
    is_indented = frame_line[: frame.column].endswith((b"  ", b"> "))
    margin = frame.column - 2 if frame.layout is Layout.INDENTED and is_indented else frame.column
    texts = ((key, text[margin:]) for key, text in lines)
    match frame.layout:
        case Layout.PYTEST_LONG:
            yield from _find_test_source(lines)
        case Layout.WARNING:
            yield from (key for key, text in islice(texts, 1) if text.startswith(b"  "))
        case Layout.INDENTED if not is_indented:  # a paste or a logger removed the indentation
            yield from (key for key, text in islice(texts, 1) if not _END_OF_SOURCE.match(text))
        case Layout.NONE:
            pass
        case _:
            for key, text in texts:
                if _is_source(frame.layout, text):
                    yield key
                elif not (frame.layout is Layout.BOXED and _BOXED_BLANK.match(text)):
                    return


def _is_source(layout: Layout, text: bytes) -> bool:
    if layout is Layout.NUMBERED:
        return bool(_NUMBERED_SOURCE.match(text))
    if layout is Layout.BOXED:
        return bool(_BOXED_SOURCE.match(text))
    return text.startswith(b"    ") and not (_END_OF_SOURCE.match(text) or _ANNOTATION.match(text))


def _find_test_source[T](lines: Iterable[tuple[T, bytes]]) -> list[T]:
    keys: list[T] = []
    for key, text in lines:
        if _TEST_HEADING.match(text):
            return [*keys, key]
        if text.startswith((b"    ", b">")):
            keys.append(key)
    return []
