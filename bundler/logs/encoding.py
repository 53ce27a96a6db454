"""Detection and decoding of the text encodings that editors and shells write."""

import codecs
import json
import re
from collections.abc import Iterator

lazy from charset_normalizer import from_bytes

from bundler.logs.binary import is_binary
from bundler.logs.stream import ChunkStream
from bundler.model.errors import BundlerError
from bundler.model.regex import LazyRegex

_EDITOR_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
# Excludes UTF-32 without a BOM: a log that was truncated while open also starts with NUL bytes.
_TRANSCODED_ENCODINGS = ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_NON_LATIN_RUN = LazyRegex(r"[^\x00-\xff]{8,}")
_ASCII_TEXT_BYTES = bytes([*b"\0\t\n\r\x1b", *range(32, 127)])


def decode_text(data: bytes) -> str:
    """Decode `data`, a short hand-written file, and convert its line endings to LF."""

    text = from_bytes(data, cp_isolation=_EDITOR_ENCODINGS).best()
    if text is None:
        raise BundlerError("the file is not text in UTF-8, UTF-16, UTF-32 or Windows-1252")
    return re.sub(r"\r\n?", "\n", str(text))


def transcode_to_utf8(stream: ChunkStream) -> ChunkStream:
    """Transcode `stream` to UTF-8, detecting the encoding from its first bytes.

    Statistical detection is not used: a wrong result would produce garbled text that no redaction
    rule matches.
    """
    encoding = json.detect_encoding(stream.head)
    if encoding not in _TRANSCODED_ENCODINGS:
        return stream
    if encoding.endswith(("-le", "-be")) and is_binary(stream.head):  # may be tensor data
        return stream
    return ChunkStream(_iter_transcoded_chunks(stream, encoding))


def _iter_transcoded_chunks(stream: ChunkStream, encoding: str) -> Iterator[bytes]:
    utf16_encoding = (
        "utf-16-be" if stream.head.startswith((b"\0", codecs.BOM_UTF16_BE)) else "utf-16-le"
    )
    for text in codecs.iterdecode(stream.chunks, encoding, errors="replace"):
        if encoding.startswith("utf-16"):
            text = _NON_LATIN_RUN.sub(
                lambda run: _recover_appended_ascii(run[0], utf16_encoding), text
            )
        yield text.encode()


def _recover_appended_ascii(run: str, utf16_encoding: str) -> str:
    """Return `run` as ASCII if it is ASCII text that was decoded as `utf16_encoding`.

    ASCII that was appended to a UTF-16 file decodes as ideographs, which no redaction rule matches.
    """
    raw = run.encode(utf16_encoding)
    is_ascii = len(raw.translate(None, _ASCII_TEXT_BYTES)) <= len(raw) // 16
    is_one_script = b"\0" not in raw and len({ord(character) >> 8 for character in run}) < 4
    return raw.decode(errors="replace") if is_ascii and not is_one_script else run
