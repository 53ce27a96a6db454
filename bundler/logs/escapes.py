r"""The escapes that stand between a program's text and the bytes of its log.

They are decoded in two stages. `decode_characters` is unambiguous, and applies to every line.
`decode_string_escapes` also reads `\n` as a line break, which is wrong for a password or a Windows
path that contains those two characters, so redaction reads a line both with and without it.
"""

import re
lazy import html

from bundler.logs.decoded_text import DecodedText
from bundler.model.regex import LazyRegex

_SEQUENCE = rb"\[[0-9;:?]{0,40}[A-Za-z]"
_RAW_ANSI_CODE = LazyRegex(rb"\x1b(?:%b|\(B)" % _SEQUENCE)
# Each branch starts with a literal byte, which lets `re` skip all others quickly.
_ANSI_CODE = LazyRegex(
    _RAW_ANSI_CODE.pattern
    + rb"|\\\\{0,3}(?:u001[bB]|x1[bB]|033|e)%b|#033%b|\^\[%b|\x00\x00*" % ((_SEQUENCE,) * 3)
)
# What mail programs and word processors substitute for spaces, quotes and hyphens.
TYPOGRAPHIC_CHARACTERS = {
    "\xa0": " ", "\u201c": '"', "\u201d": '"', "\u2018": "'", "\u2019": "'", "\u2013": "-",
}  # fmt: skip
_LITERALS = {
    **{key.encode(): value.encode() for key, value in TYPOGRAPHIC_CHARACTERS.items()},
    b"#011": b"\t",  # syslog
    b"#012": b"\n",
    b"#015": b"\r",
}
_CHARACTER_ESCAPE = LazyRegex(
    rb"""(?x) %b
    | \\\\{0,3} u (?!00(?:[01].|2[27]|5[cC])) (?P<code_point>[0-9a-fA-F]{4})  # no string syntax
    | &(?P<entity>quot|apos|amp|lt|gt|nbsp|\#3[49]|\#x2[27]);
    | \x00 (?P<separator>(?=[A-Za-z_]\w{0,80}=))  # between two environment variables
    | %b"""
    % (b"|".join(map(re.escape, _LITERALS)), _ANSI_CODE.pattern.replace(b"#", rb"\#"))
)
_MAY_HAVE_ESCAPE = LazyRegex(rb"[\x00\x1b#&\\^\xc2\xe2]")

_CONTROL_CHARACTERS = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b" ", b"f": b" "}
_JSON_ESCAPE = LazyRegex(rb"\\(?:u(00[0-7][0-9a-fA-F])|(.))")
# Its backslashes are no escapes. A directory may have several capitalised words or pseudonyms.
WINDOWS_PATH = LazyRegex(
    rb":(?<=\b[A-Z]:)(?:\\+[\w.~$-]+(?:(?: (?:[A-Z]|name-)[\w.-]*+)++(?=\\))?){2,}"
)
_STRING_ESCAPE = LazyRegex(
    rb"""\\\\{0,3}(?:u(00[0-7][0-9a-fA-F])|([nrt"'/]))|%b""" % WINDOWS_PATH.pattern
)
_WHITESPACE_ESCAPE = LazyRegex(rb"\\\\{0,3}(?:([nrt])|(/))|%b" % WINDOWS_PATH.pattern)
_UNSAFE_CHARACTER = LazyRegex(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def decode_characters(text: DecodedText) -> DecodedText:
    """Remove colour codes and NULs, and decode entities, code points and typographic characters."""
    if not _MAY_HAVE_ESCAPE.search(text.data):
        return text
    return text.substitute(_CHARACTER_ESCAPE, _decode_character)


def _decode_character(match: re.Match[bytes]) -> bytes:
    match match.lastgroup:
        case "code_point":
            character = chr(int(match["code_point"], 16)).encode(errors="replace")
        case "entity":
            character = html.unescape(match[0].decode()).encode()
        case "separator":
            return b"\n"
        case _:
            return _LITERALS.get(match[0], b"")
    return _LITERALS.get(character, character)


def decode_json_string(text: DecodedText) -> DecodedText:
    """Decode the content of a JSON string, by exactly one level."""
    return text.substitute(_JSON_ESCAPE, _decode_backslash_escape)


def decode_string_escapes(text: DecodedText) -> DecodedText:
    """Decode the escaped line breaks, tabs and quotes of strings at any level of nesting."""
    return text.substitute(_STRING_ESCAPE, _decode_backslash_escape)


def flatten_string_escapes(text: DecodedText) -> DecodedText:
    """Decode escaped line breaks and tabs as spaces, so that a quoted string stays on one line."""
    if b"\\" not in text.data:
        return text
    return text.substitute(
        _WHITESPACE_ESCAPE, lambda match: b" " if match[1] else match[2] or match[0]
    )


def _decode_backslash_escape(match: re.Match[bytes]) -> bytes:
    if not match.lastindex:
        return match[0]
    if match[1]:
        return bytes([int(match[1], 16)])
    return _CONTROL_CHARACTERS.get(match[2], match[2])


def strip_ansi_codes(data: bytes) -> bytes:
    """Remove NULs and terminal escape codes, raw or as JSON, Python and syslog spell them."""
    return _ANSI_CODE.sub(b"", data)


def replace_typographic_characters(text: str) -> str:
    return text.translate(str.maketrans(TYPOGRAPHIC_CHARACTERS))


def strip_controls(text: str) -> str:
    """Replace terminal control characters and bidirectional overrides with U+FFFD."""
    return _UNSAFE_CHARACTER.sub("\ufffd", text.replace("\r\n", "\n"))
