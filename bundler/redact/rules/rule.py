"""The base class of redaction rules, and regex fragments that the rules share."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from string import ascii_letters, digits
from typing import Literal, cast

from bundler.model.identities import IdentityKind
from bundler.model.regex import LazyRegex

Category = Literal["secret", "prompt", "data", IdentityKind]
RuleMatch = tuple[int, int, Category]
Match = re.Match[bytes]

PRINTED_CATEGORIES = ("prompt", "data")  # removed where they match, and not propagated

ALNUM = (ascii_letters + digits).encode()
MAX_WORD_BYTES = 96
NEARBY_LINES = 4  # the context of a value that may be on the line after its key
BLOCK_LINES = 200  # the context of a table, a container or a private key

_ESCAPE_TAIL = LazyRegex(rb"(?<=\\)[nrt]|(?<=%)[0-9][0-9A-F]")  # in a string or a URL

# Regex fragments. None contains a bare space or `#`, so all are valid in verbose patterns.
# The start of a word, including directly after `%2F` in a URL.
WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-F]{2}))"
SHELL_QUOTE = r"""(?:'"'"'|'\\'')"""  # a single quote inside a single-quoted shell string
ENCODED_QUOTE = rf"""{SHELL_QUOTE}["'\\]{{0,40}}?(?!["'\\])"""
QUOTE = rf"""(?:{ENCODED_QUOTE}|\\{{0,7}}["'])"""
# The separator between a key and its value: `=`, `": "`, `', '` or a space.
KEY_VALUE_SEPARATOR = (
    rf"(?:{QUOTE})?(?:[ \t]{{0,40}}[=:,][ \t]{{0,40}}|[ \t]{{1,40}})(?:b?{QUOTE})?"
)
# A URL password may contain `@` and `/`: it ends at the first `@` that precedes a host name.
URL_PASSWORD = r"""(?!\d{1,5}(?:[/?,\s"']|\\/|$))[^\s"'<>]{1,2000}?"""
URL_AT = r"""(?x: @ (?= (?:[\w-]{1,63}\.\w|localhost|[\w-]{1,63}:\d|\[) (?![^\s/,"']{0,200}@)  # surely a host
                    | \w[^\s"'@]{0,400}(?:[\s"']|$) ))"""  # or else the last `@` of the word
USER = r"[\w\x80-\xff](?:[\w.@\x80-\xff-]{0,62}[\w\x80-\xff])?"
HOST = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,200}[A-Za-z0-9])?"
SLASH = r"(?:\\{0,3}/|%2F)"
HOST_ALPHABET = ALNUM + b".-"
HOST_RANGES = r"(?:-?\[[\d,-]{1,200}\])?"
ASSIGNMENT = rf"(?:{QUOTE})?[ \t]{{0,40}}[=:][ \t]{{0,8}}(?:{QUOTE})?"


def find_word_start(data: bytes, position: int, alphabet: bytes) -> int:
    """Return the start of the run of `alphabet` bytes in `data` that ends at `position`."""
    head = data[max(position - MAX_WORD_BYTES, 0) : position]
    before_word = head.rstrip(alphabet)
    start = position - len(head) + len(before_word)
    escape = _ESCAPE_TAIL.match(data, start, position)
    return escape.end() if escape else start


def get_line_before(data: bytes, position: int, max_bytes: int) -> bytes:
    """Return the part of the line before `position` in `data`, at most `max_bytes` long."""
    return data[max(position - max_bytes, 0) : position].rpartition(b"\n")[2]


class Rule:
    """A detector for one syntax of private text: anchors locate it and a pattern confirms it.

    `anchors` are Hyperscan patterns. `pattern` is matched at the start of each anchor match, moved
    back by `lookbehind`: a byte count, or an alphabet to skip. Each group that is named after a
    category (`secret`, `host2`) is redacted. Python's `re` backtracks, so bound every repetition
    that can fail.

    A rule sees one decoded line of each template, and a digit in an anchor matches any digit. A
    rule whose result depends on the values of digits sets `reads_digits`. A rule that reads other
    lines sets `context_lines`: it then also sees that many lines of the same process on each side.

    In `positive_examples`, «text» must be removed and «category:text» must become a pseudonym;
    `negative_examples` must stay unchanged. {a8}, {U8} and {x8} are placeholders for random
    alphanumeric, uppercase and hexadecimal characters.
    """

    def __init__(
        self,
        name: str,
        description: str,
        *,
        anchors: Sequence[str],
        pattern: str = "",
        lookbehind: bytes | int = 0,
        accept: Callable[[Match], object] | None = None,
        reads_digits: bool = False,
        context_lines: int = 0,
        positive_examples: Sequence[str],
        negative_examples: Sequence[str],
    ) -> None:
        self.name = name
        self.description = description
        self.anchors = [anchor.encode() for anchor in anchors]
        self.reads_digits = reads_digits
        self._context_lines = context_lines
        self.positive_examples = positive_examples
        self.negative_examples = negative_examples
        self._pattern = LazyRegex(pattern.encode(), re.MULTILINE)
        self._lookbehind = lookbehind
        self._accept = accept

    @cached_property
    def _groups(self) -> list[tuple[int, Category]]:
        named = ((index, name.rstrip(digits)) for name, index in self._pattern.groupindex.items())
        return [(index, cast(Category, name)) for index, name in named if not name.startswith("_")]

    def count_context_lines(self, line: bytes, start: int) -> int:
        """Return how many lines on each side of `line` matter to the anchor match at `start`."""
        return self._context_lines

    def find_matches(self, data: bytes, starts: Sequence[int]) -> Iterator[RuleMatch]:
        """Yield the matches in `data` at `starts`, the ascending offsets of anchor matches."""
        scanned_end = 0
        for start in starts:
            if start < scanned_end:
                continue
            if isinstance(self._lookbehind, bytes):
                match = self._pattern.match(data, find_word_start(data, start, self._lookbehind))
            else:
                match = self._pattern.match(data, start - self._lookbehind)
            if match and (self._accept is None or self._accept(match)):
                for index, category in self._groups:
                    value_start, value_end = match.span(index)
                    if value_start < value_end:
                        scanned_end = value_end
                        yield value_start, value_end, category
