"""Parsing of quoted and unquoted values, and their classification as random, name or placeholder."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

from bundler.model.identities import PSEUDONYM_PATTERN
from bundler.model.regex import LazyRegex
from bundler.redact.rules.randomness import has_random_substring
from bundler.redact.rules.rule import ENCODED_QUOTE, NEARBY_LINES, QUOTE, SHELL_QUOTE, Match

_PSEUDONYM = LazyRegex(PSEUDONYM_PATTERN.encode())
_ALPHANUMERIC_RUN = LazyRegex(rb"[A-Za-z0-9]{6,}")
_PRONOUNCEABLE = LazyRegex(
    rb"(?i)(?!.*(?:[^aeiouy]{5}|q[^u]|[jvz][^aeiouy]))(?=.*[aeiouy])[a-z]{3,}"
)
_CAMEL_CASE_SEGMENT = LazyRegex(rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_CAMEL_CASE = LazyRegex(rb"(?=.*[A-Z][a-z]{3})(?:[A-Z]{1,4}[a-z]{2,})+")
_HEX = LazyRegex(rb"(?=.*[a-f])[0-9a-f]{10,}")
_UUID = LazyRegex(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_PLACEHOLDER = LazyRegex(
    rb"""(?ix: none | null | nil | true | false | yes | no | on | off | n/a | undefined | unset
        | (?:not[ _-]?)?(?:set|found|provided|required|configured) | empty | missing | invalid
        | expired | enabled | disabled | optional | default | auto | ok | valid | failed | unknown
        | [\[<(*_]*(?:redacted|hidden|masked|filtered)[\]>)*_]* | [\W_]* | x+ | \w{0,8}\W?[*.]{3,}
        | your[\w -]+ | %\(?\w*\)?s )
    | <[\w ./|-]+>? | <\S+\ object\b.*  # a placeholder, or an object's repr
    | \{[\w.\[\]'"!()]*\}? | \{\{.* | \$[{(].* | \$[A-Z_][A-Z0-9_]* | \$[a-z_]+  # an unexpanded variable
    | arn:aws.* | MODULE_\d.* | \[REDACTED\b.*
    | (?:~|\.{0,2})/(?:[a-z._][a-z0-9._-]*|Users)(?:/[\w./@+-]*)?  # a path
    """,
    re.VERBOSE | re.DOTALL,
)
_OPENING_QUOTE = LazyRegex(rb"""(?:[bruf]|\$)?(\\{0,7})("{3}|'{3}|["'`])""")
_VALUE_IN_ENCODED_QUOTES = LazyRegex(
    rf"[bruf]?(?:{ENCODED_QUOTE})((?:(?!{ENCODED_QUOTE})[^\r\n]){{0,8000}})".encode()
)
_NEXT_ITEM = LazyRegex(rf"{QUOTE}, ?(?={QUOTE})".encode())
_NEXT_LITERAL = LazyRegex(rb"'\r?\n[ \t]+(?='[^'\n]*'(?!:))")
# An unquoted value ends at whitespace, at the closing quote of the enclosing text, or at the next
# `name=`. Other punctuation may well be part of a password.
_UNQUOTED_VALUE = LazyRegex(
    rb"""(?: [^\s\\"'&,;<]+ | \\[ ](?=\S) | %s(?=\w)
        | (?! \\{1,16}[nrt"'] | ["'](?![A-Za-z0-9]) | [&,;]["']?[A-Za-z_][\w.-]{0,40}["']?[=:] | </ ) \S
    )+"""
    % SHELL_QUOTE.encode(),
    re.VERBOSE,
)
_MAX_UNQUOTED_BYTES = 8000
MAX_INSPECTED_BYTES = 512  # only this prefix of a long value is classified


def is_random_value(value: bytes) -> bool:
    """Return whether `value` is random text rather than words, an identifier, a number or a
    pseudonym.
    """
    runs = (
        run[:200]
        for run in _ALPHANUMERIC_RUN.findall(_PSEUDONYM.sub(b" ", value[:MAX_INSPECTED_BYTES]))
    )
    return any(map(_is_random_run, runs)) or bool(_UUID.search(value, 0, MAX_INSPECTED_BYTES))


@lru_cache(maxsize=1024)
def _is_random_run(run: bytes) -> bool:
    if _HEX.fullmatch(run):
        return True
    if _CAMEL_CASE.fullmatch(run) and not has_random_substring(run):
        return False
    segments = _CAMEL_CASE_SEGMENT.findall(run)
    size = len(run)
    pronounceable_length = sum(
        len(segment) for segment in segments if _PRONOUNCEABLE.match(segment)
    )
    has_short_segments = len(segments) >= 4 and (
        pronounceable_length < 0.65 * size or size < 3.2 * len(segments)
    )
    is_unpronounceable = size >= 12 and pronounceable_length < 0.5 * size and not run.isdigit()
    is_long = size >= 24 and (size < 4.2 * len(segments) or (len(segments) == 1 and run.isalpha()))
    return has_short_segments or is_unpronounceable or is_long or has_random_substring(run)


def is_placeholder(value: bytes) -> bool:
    """Return whether `value` is a placeholder for a secret: `None`, `$TOKEN`, `***` or a path."""
    is_unclosed = value[:1] in (b"<", b"{") and value[1:].isalnum() and is_random_value(value)
    return not is_unclosed and bool(_PLACEHOLDER.fullmatch(value[:200]))


@cache
def _compile_quoted_text_pattern(escape: bytes, quote: bytes) -> re.Pattern[bytes]:
    closing = re.escape(escape + quote)
    # At the next escaping level, the same quote has 2n + 1 backslashes.
    inner = re.escape(escape * 2 + b"\\") + rb"[^\r\n]"
    shell_quote = rf"{SHELL_QUOTE}|''(?=\w)".encode()
    return re.compile(rb"(?:%s|%s|(?!%s)[^\r\n])*" % (shell_quote, inner, closing))


def find_quoted_value(data: bytes, position: int) -> tuple[int, int] | None:
    """Return the span inside the quotes at `position`, or None if there is no opening quote.

    An unterminated value extends to the end of the line.
    """
    if encoded_match := _VALUE_IN_ENCODED_QUOTES.match(data, position):
        return encoded_match.span(1)
    opening = _OPENING_QUOTE.match(data, position)
    text = opening and _compile_quoted_text_pattern(opening[1], opening[2]).match(
        data, opening.end()
    )
    if not text:
        return None
    if data[text.end() : text.end() + 1] not in b"\r\n":
        return text.span()
    return text.start(), text.start() + len(text[0].split("│".encode())[0].rstrip())  # in a box


def iter_following_items(data: bytes, end: int) -> Iterator[tuple[int, int]]:
    """Yield the quoted list items that follow the item that ends at offset `end`."""
    return _iter_following_values(data, end, _NEXT_ITEM)


def iter_following_literals(data: bytes, end: int) -> Iterator[tuple[int, int]]:
    """Yield the remaining literals of a string that pprint split, after the one that ends at `end`."""
    return _iter_following_values(data, end, _NEXT_LITERAL)


def _iter_following_values(
    data: bytes, end: int, separator_pattern: LazyRegex[bytes]
) -> Iterator[tuple[int, int]]:
    while (separator := separator_pattern.match(data, end)) and (
        value := find_quoted_value(data, separator.end())
    ):
        yield value
        end = value[1]


def find_unquoted_value(data: bytes, position: int) -> tuple[int, int]:
    """Return the span of the unquoted value at `position`, without trailing delimiters."""
    match = _UNQUOTED_VALUE.match(data, position, position + _MAX_UNQUOTED_BYTES)
    value = match[0].rstrip(b",;\\") if match else b""
    for opening, closing in (b"()", b"[]", b"{}") * 2:
        if value and value[-1] == closing and value.count(closing) > value.count(opening):
            value = value[:-1].rstrip(b",;")
    return position, position + len(value)


def find_value(data: bytes, position: int) -> tuple[int, int]:
    """Return the span of the quoted or unquoted value at `position`."""
    return find_quoted_value(data, position) or find_unquoted_value(data, position)


def is_identity_name(match: Match) -> bool:
    """Return whether the last group of `match` is a user or host name.

    Under a generic key such as `host`, an unquoted lowercase word is prose or a variable.
    """
    value = match[match.lastgroup or 0]
    if re.fullmatch(rb"[\d.]+\w{0,3}", value):  # an amount
        return False
    if re.match(rb"(?:x86_64|aarch64|arm64|amd64)\b", value):  # a build target triple
        return False
    if re.fullmatch(rb"str|int|bool|bytes|Optional|Any|[A-Z]+(?:_[A-Z]+)+|HOST|USER", value):
        return False  # a type, or a placeholder in --help
    if re.search(
        rb"[\"']$|^[A-Z_]+=$|^-", match[0][: -len(value)]
    ):  # quoted, exported or an option
        return True
    after = match.string[match.end() : match.end() + 2]
    is_variable = re.match(
        rb"(?:self|args|cfg|config|os|socket)\.|[a-z]+_[a-z_]+$|getitem_\d", value
    )
    is_prose = value.isalpha() and re.match(rb" \w", after) and b": " in match[0]
    return not is_variable and not is_prose


def count_continuation_lines(line: bytes) -> int:
    """Return the number of context lines for a shell command, which a backslash may continue."""
    return 4 * NEARBY_LINES if line.rstrip().endswith(b"\\") else 0
