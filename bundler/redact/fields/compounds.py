"""Compound identifiers that are names although each of their words is common, as `late_fee` is."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from bundler.logs.spans import Span, merge_spans
from bundler.model.regex import LazyRegex
from bundler.redact.fields.classifier import PrivateField
from bundler.vocabulary.words import (
    WORD_PATTERN,
    is_generic_word,
    is_public_package,
    is_public_pair,
    is_public_word,
)

_COMPOUND = LazyRegex(
    rb"""(?x) (?<![\w.-])
    (?<!\x01\.) (?<!::)  # a member of a public package or a C++ namespace
    (?<!calling[ ]the[ ])  # an AWS operation
    (?!_Z[A-Z\d])  # a mangled C++ name
    (?!--) (?!(?<!['"])[A-Z\d]++_[A-Z\d_]++(?![\w.-]))  # an option, a variable or an error code
    (?!(?i:pre|post|non|[a-z]+ly)-[a-z]++(?![\w-])) (?![A-Za-z]++-[a-z]+(?:ed|able)(?![\w-]))  # an adjective
    (?=[\w.-]*?(?:[A-Za-z\d][_.-]+[A-Za-z]|[a-z][A-Z])) [\w.-]++
    (?<!Error) (?<!Exception) (?<!Warning) (?![=(])  # a type, a keyword or a call"""
)
_HEXADECIMAL = LazyRegex(r"(?<![A-Za-z0-9])(?=[a-f]*\d)(?:0x)?[0-9a-f]+(?![A-Za-z0-9])")
_ALPHANUMERIC_TAIL = LazyRegex(r"[0-9a-z]*")  # it would look like part of the pseudonym
_QUOTES = (b"'", b'"')
_MIN_WORD_LENGTH = 3


def iter_compound_names(text: bytes) -> Iterator[PrivateField]:
    """Yield the words in the masked `text` that are combined as in no public identifier."""
    for match in _COMPOUND.finditer(text):
        offset = match.start()
        is_string = text.endswith(_QUOTES, 0, offset) and text.startswith(_QUOTES, match.end())
        for start, end in _find_private_pairs(match[0].decode()):
            yield PrivateField(offset + start, offset + end, "name", is_value=is_string)


@lru_cache(maxsize=1 << 14)
def _find_private_pairs(identifier: str) -> tuple[Span, ...]:
    """Return the spans of the pairs of words in `identifier` that are not public.

    A generic word stays, so that the identifier's role is readable.
    """
    if is_public_package(identifier.partition(".")[0]):
        return ()
    text = _HEXADECIMAL.sub(lambda match: "_" * len(match[0]), identifier)
    spans = []
    for pair in pairwise(WORD_PATTERN.finditer(text)):
        first, second = (word[0].lower() for word in pair)
        is_abbreviation = min(len(first), len(second)) < _MIN_WORD_LENGTH
        if not (is_abbreviation or is_public_word(first + second) or is_public_pair(first, second)):
            words = [word for word in pair if not is_generic_word(word[0].lower())]
            tail = _ALPHANUMERIC_TAIL.match(identifier, words[-1].end())
            spans.append((words[0].start(), (tail or words[-1]).end()))
    return tuple(merge_spans(spans))
