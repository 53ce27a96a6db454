"""Split a message into fields: quoted strings, items, table cells, values and runs of free text."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from bundler.model.regex import LazyRegex

# The string ends at a quote that no word follows, or else with the line.
STRING = rb"""(?<![\w\x01-\x03\x80-\xff]) [bfru]{0,2} (?P<quote>\\{0,7}(?:"{3}|'{3}|["']))
    (?P<content> (?: [^\\"']++ | (?!(?P=quote)(?![\w\x80-\xff])) (?:\\.|.) )*+ ) (?P=quote)?"""
_DELIMITER = LazyRegex(
    rb"""(?x) (?P<string>%b)
    | (?P<open>[(\[{]) | (?P<close>[)\]}])
    | (?P<assignment> [ ]*(?: (?<![=!<>])=(?![=>]) | :(?=[\s"'\[{(]|$) | (?<="): | [ ]\.{3,}[ ] ) [ ]* )
    | (?P<cell> [ ]*(?:[|\t][ ]*)+ | [ ]{2,} )
    | (?P<comma> (?:,(?!\d{3}(?![\d.]))|;) [ ]* )
    | (?P<other> [<>]+ | [=!]=+>? | [ ]-+>?[ ] )"""
    % STRING
)
_REVERSED_LAST_WORD = LazyRegex(rb"\W*+(?:\d+[ \[#]+)?([\w.-]*[A-Za-z])")
_MAX_LABEL_BYTES = 80


class Separator(Enum):
    """What precedes a field."""

    NONE = auto()  # the start of the message, a bracket, an operator, or an adjacent field
    ASSIGNMENT = auto()
    COMMA = auto()
    CELL = auto()


class Field(NamedTuple):
    """A part of a message. The span of a string is its content, without the quotes."""

    start: int
    end: int
    is_quoted: bool
    separator: Separator
    label: bytes  # the key to which the field, or its innermost container, is assigned
    depth: int  # the number of open brackets
    is_key: bool = False


_SEPARATORS = {"assignment": Separator.ASSIGNMENT, "comma": Separator.COMMA, "cell": Separator.CELL}


def split_fields(text: bytes, start: int, end: int) -> list[Field]:
    """Return the fields of `text[start:end]` in order."""
    fields: list[Field] = []
    container_labels = [b""]
    label = b""
    separator = Separator.NONE
    for field_start, field_end, kind in _iter_tokens(text, start, end):
        if kind in ("text", "string"):
            depth = len(container_labels) - 1
            fields.append(Field(field_start, field_end, kind == "string", separator, label, depth))
            separator = Separator.NONE
            continue
        separator = _SEPARATORS.get(kind, Separator.NONE)
        if kind == "open":
            container_labels.append(label)
        elif kind == "assignment" and fields:
            label = _mark_key(fields, text, is_keyword=text[field_start:field_end] == b"=")
        else:
            if kind == "close" and len(container_labels) > 1:
                container_labels.pop()
            label = container_labels[-1]
    return fields


def get_last_word(text: bytes, start: int, end: int) -> bytes:
    """Return the last identifier of `text[start:end]`, ignoring a number after it."""
    match = _REVERSED_LAST_WORD.match(text[max(start, end - _MAX_LABEL_BYTES) : end][::-1])
    return match[1][::-1] if match else b""


def _iter_tokens(text: bytes, start: int, end: int) -> Iterator[tuple[int, int, str]]:
    for match in _DELIMITER.finditer(text, start, end):
        if text[start : match.start()].strip():
            yield start, match.start(), "text"
        start = match.end()
        if match["string"] is not None:
            yield *match.span("content"), "string"
        else:
            yield *match.span(), match.lastgroup or ""
    if text[start:end].strip():
        yield start, end, "text"


def _mark_key(fields: list[Field], text: bytes, *, is_keyword: bool) -> bytes:
    """Mark the last of `fields` as a key and return its label. In `a=1 b=2`, split `1 b` first."""
    key = fields.pop()
    space = text.rfind(b" ", key.start, key.end)
    if is_keyword and not key.is_quoted and space > key.start:
        fields.append(key._replace(end=space))
        key = Field(space + 1, key.end, False, Separator.NONE, b"", key.depth)
    fields.append(key._replace(is_key=True))
    return get_last_word(text, key.start, key.end)
