"""Decoding of a log that was copied from a web page, an email or a Markdown document.

Each encoding requires strong evidence: it occurs, and nothing in the text contradicts it.
"""

import codecs
import re
from binascii import a2b_qp
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple
lazy import html

lazy from markdown_it.common.utils import unescapeAll

from bundler.logs.stream import ChunkStream, align_chunks, find_last_line_end
from bundler.model.regex import LazyRegex
lazy from bundler.logs.html_text import iter_html_text

_OPENING_FENCE = LazyRegex(rb"\s*+```\w*\r?\n")
_CLOSING_FENCE = LazyRegex(rb"^```\s*+\Z", re.MULTILINE)
_HTML_START = LazyRegex(
    rb"""\s*+ (?: <\?xml [^>]*+ > \s*+ | <!-- [^>]*+ > \s*+ )*+
    < (?: !doctype \s+ html | html | head | body | meta | div | pre | code | span | table | p )
      (?: > | \s [^<>]*+ > )""",
    re.VERBOSE | re.IGNORECASE,
)
_INVALID_QUOTED_PRINTABLE = LazyRegex(rb"=(?![0-9A-F]{2}|\r?\n)")
_QUOTED_PRINTABLE_EVIDENCE = LazyRegex(
    rb"""=3D [\w"'/=({\[<-] | =[C-F][0-9A-F]=[89AB] | =1B\[ | =20\r?\n
    | =(?<=[^\n]{71}) (?<![^\n]{78}) (?<![A-Za-z0-9+/]{71}=) \r?\n  # a soft break, not base64
    """,
    re.VERBOSE,
)
_INVALID_ENTITY = LazyRegex(rb"&(?!#?\w{1,32};)")
_ENTITY = LazyRegex(rb"&(?:quot|apos|lt|gt|#0?3[49]|#x2[27]);")
_INVALID_MARKDOWN_ESCAPE = LazyRegex(rb"\\(?<!\\\\)(?:\\\\)*+(?![!-/:-@\[-`{-~])")
_MARKDOWN_ESCAPE = LazyRegex(rb"\\[!-/:-@\[-`{-~]")
_MARKDOWN_EVIDENCE_BY_CHARACTER = {
    b"_": LazyRegex(rb"\\_[\w\\]"),  # `ps f` draws its tree with `\_ `
    b"[": LazyRegex(rb"\\\["),
    b"*": LazyRegex(rb"\\\*\\\*"),
}


class _Escaping(NamedTuple):
    """An encoding that replaces single characters with escape sequences."""

    escape_character: bytes
    invalid_escape: LazyRegex[bytes]
    has_evidence: Callable[[bytes], object]
    decode: Callable[[bytes], bytes]


def _has_quoted_printable_evidence(head: bytes) -> bool:
    """Return whether `head` has a typical escape, and no line that the encoding would wrap."""
    return bool(_QUOTED_PRINTABLE_EVIDENCE.search(head)) and not re.search(rb"[^\n]{79}", head)


def _has_entity_evidence(data: bytes) -> bool:
    """Return whether `data` has entities, and none of their characters occurs unescaped."""
    entities = set(_ENTITY.findall(data))
    return bool(entities) and not any(_decode_entities(entity) in data for entity in entities)


def _has_markdown_evidence(data: bytes) -> bool:
    """Return whether `data` escapes every occurrence of a Markdown metacharacter."""
    return any(
        evidence.search(data) and character not in _MARKDOWN_ESCAPE.sub(b"", data)
        for character, evidence in _MARKDOWN_EVIDENCE_BY_CHARACTER.items()
    )


def _decode_entities(data: bytes) -> bytes:
    return _transform_text(html.unescape, data)


def _decode_markdown(data: bytes) -> bytes:
    return _transform_text(unescapeAll, data)


def _transform_text(transform: Callable[[str], str], data: bytes) -> bytes:
    return transform(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


_QUOTED_PRINTABLE = _Escaping(
    b"=", _INVALID_QUOTED_PRINTABLE, _has_quoted_printable_evidence, a2b_qp
)
_ENTITIES = _Escaping(b"&", _INVALID_ENTITY, _has_entity_evidence, _decode_entities)
_MARKDOWN = _Escaping(b"\\", _INVALID_MARKDOWN_ESCAPE, _has_markdown_evidence, _decode_markdown)


def decode_paste(stream: ChunkStream) -> ChunkStream:
    """Return the plain text of `stream` if it is an encoded paste; else return it unchanged."""
    stream = _decode_escapes(stream, _QUOTED_PRINTABLE)
    if _HTML_START.match(stream.head):
        text = codecs.iterdecode(stream.chunks, "utf-8", "surrogateescape")
        return ChunkStream(part.encode(errors="surrogateescape") for part in iter_html_text(text))
    return _decode_escapes(_decode_escapes(stream, _MARKDOWN), _ENTITIES)


def strip_code_fence(stream: ChunkStream, is_document: Callable[[bytes], bool]) -> ChunkStream:
    """Remove the Markdown code fence around `stream` if `is_document` accepts its content."""
    fence = _OPENING_FENCE.match(stream.head)
    if not fence or not is_document(stream.head[fence.end() :]):
        return stream
    stream.read(fence.end())
    chunks = align_chunks(iter(partial(stream.read, len(stream.head)), b""))
    return ChunkStream(_CLOSING_FENCE.sub(b"", chunk) for chunk in chunks)


def _decode_escapes(stream: ChunkStream, escaping: _Escaping) -> ChunkStream:
    head = stream.head
    if escaping.escape_character not in head:
        return stream
    # The last line can end inside an escape sequence.
    has_invalid_escape = escaping.invalid_escape.search(
        head, 0, find_last_line_end(head) or len(head)
    )
    if has_invalid_escape or not escaping.has_evidence(head):
        return stream
    return ChunkStream(_iter_decoded_chunks(stream, escaping))


def _iter_decoded_chunks(stream: ChunkStream, escaping: _Escaping) -> Iterator[bytes]:
    """Decode `stream` up to the first line with an invalid escape, where the paste has ended."""
    chunks = align_chunks(stream.chunks)
    for chunk in chunks:
        if invalid := escaping.invalid_escape.search(chunk):
            end = chunk.rfind(b"\n", 0, invalid.start()) + 1
            yield escaping.decode(chunk[:end]) + chunk[end:]
            break
        yield escaping.decode(chunk)
    yield from chunks
