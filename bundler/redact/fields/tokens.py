"""Classify the words, identifiers and numbers of a field by what they could reveal."""

from enum import IntEnum, auto
from functools import lru_cache
from typing import NamedTuple

from bundler.logs.spans import Span
from bundler.model.regex import LazyRegex
from bundler.redact.fields.labels import mentions_quantity
from bundler.redact.names.classifier import find_private_words, is_random_id, iter_serial_numbers
from bundler.vocabulary.words import (
    is_familiar,
    is_model_family,
    is_public_package,
    is_public_word,
    is_technical_word,
    iter_words,
)

TOKEN = LazyRegex(rb"[\w\x80-\xff]+(?:(?:[.'-]|(?<=\d),(?=\d))[\w\x80-\xff]+)*")

_NUMBER = LazyRegex(rb"(?i)[\d.,_-]+(?:e-?\d*)?|0x[0-9a-f]+|([a-z])\1{3,}")  # or a ruler
_LONG_NUMBER = LazyRegex(
    rb"\d{7,}|\d+(?:-\d+){3}|(?=.*\d{5})\d+(?:-\d+){4,}|\d{3,}-\d{4,}(?:-\d+)?|(?!\d{4}-\d\d-\d\d$)\d{3,}(?:-\d{2,}){2}"
)
_RECORD_ID = LazyRegex(
    rb"""(?x) (?!MODULE|NKI|NCC|UTC|ISO|RFC|SHA|CVE|AWS|HTTP|UTF|GPT|PEP|EFA|LNC|DLAMI|I-|[IWEFVT]\d|[BDHKLMNS]\d{4}$)
    (?: (?P<prefix>[A-Z]{1,6}|[a-z]{1,4}(?=[-_]\d{5})) [-_]?\d{4,} [\w-]* | [a-z]{1,6}[-_]?\d{7,} [\w-]*
      | (?P<prefix2>[A-Z]{3,5})-\d+ | [A-Z]{1,5}(?:-\d+){2,} | \d+[A-Z]{3}\d+ )"""
)
# Capitals and digits in turn, as in a booking code. Data types and hexadecimal numbers are none.
_RANDOM_CODE = LazyRegex(
    rb"(?!F8E|W\d+A\d|[0-9A-F]+$)(?=.*[A-Z].*[A-Z])(?:[A-Z]_)?\d*"
    rb"(?:[A-Za-z]{1,3}\d{1,2}(?:\.\d+)?){2,}[A-Za-z]{1,3}\d*"
)
_PERSONAL_WORDS = frozenset(
    b"i i'm i've i'd i'll me my mine myself she her hers he him his mr mrs dr".split()
)
_CONTRACTION = LazyRegex(rb"(?:n't|'(?:s|re|ve|ll|d))$")
_IDENTIFIER = LazyRegex(rb"[\w\x80-\xff]*?(?:[_.]|[a-z][A-Z]|[A-Za-z]\d|\d[A-Za-z])|[A-Z]{3,4}s?$")
_WORD_WITH_NUMBER = LazyRegex(rb"[A-Za-z][a-z]{3,}\d{2,}[A-Za-z]*")  # as passwords are made
_SERIAL_DIGITS = LazyRegex(rb"\d{5}")
_SUFFIXES = (
    ("s", ""), ("es", ""), ("ies", "y"), ("ed", ""), ("ed", "e"), ("ied", "y"), ("ing", ""),
    ("ing", "e"), ("able", ""), ("able", "e"), ("ation", "e"), ("ion", "e"),
)  # fmt: skip
_PREFIXES = ("un", "re", "pre", "de", "non", "sub", "mis", "auto", "multi")
_MIN_STEM_LENGTH = 4


class Exposure(IntEnum):
    """What a token could reveal, from least to most."""

    NUMBER = auto()
    PUBLIC = auto()  # a generic term or a word of public APIs
    FAMILIAR = auto()  # a word of public messages and manuals, which could also be a name
    LONG_NUMBER = auto()
    UNKNOWN_IDENTIFIER = auto()
    UNKNOWN = auto()
    PERSONAL = auto()  # a word with which people speak of themselves or each other


class TokenClass(NamedTuple):
    """The exposure of a token, and the spans of the words that could be a private name."""

    exposure: Exposure
    is_technical: bool = False
    unknown_spans: tuple[Span, ...] = ()


@lru_cache(maxsize=1 << 16)
def classify_token(token: bytes) -> TokenClass:
    """Classify `token`, a match of `TOKEN`."""
    if _LONG_NUMBER.fullmatch(token):
        return TokenClass(Exposure.LONG_NUMBER)
    if _NUMBER.fullmatch(token):
        return TokenClass(Exposure.NUMBER)
    if token.lower() in _PERSONAL_WORDS and token != b"i" and not token[1:].isupper():
        return TokenClass(Exposure.PERSONAL)
    word = _CONTRACTION.sub(b"", token)
    if not word.isalnum() and is_public_package(word.decode(errors="replace")):
        return TokenClass(Exposure.PUBLIC, is_technical=True)
    private_spans = find_private_words(word)
    if (
        _is_record_id(token)
        or any(iter_serial_numbers(token))
        or _RANDOM_CODE.fullmatch(token)
        or (private_spans and _WORD_WITH_NUMBER.fullmatch(token))
    ):
        return TokenClass(Exposure.UNKNOWN)
    is_identifier = bool(_IDENTIFIER.match(word))
    if unknown := tuple(span for span in private_spans if not _is_known(word[slice(*span)])):
        exposure = Exposure.UNKNOWN_IDENTIFIER if is_identifier else Exposure.UNKNOWN
        return TokenClass(exposure, is_identifier and not word.isupper(), unknown)
    words = iter_words(word.decode(errors="replace"))
    is_technical = (
        (is_identifier and not word.isupper())
        or token.endswith(b"n't")
        or any(map(is_technical_word, words))
    )
    exposure = Exposure.FAMILIAR if private_spans else Exposure.PUBLIC
    return TokenClass(exposure, is_technical, private_spans if b"_" in word else ())


def is_compound_keyword(word: bytes) -> bool:
    """Return whether `word` is two public words without a separator, as `dbname` is."""
    text = word.decode(errors="replace")
    splits = ((text[:index], text[index:]) for index in range(2, len(text) - 2))
    return text.islower() and any(all(map(is_public_word, split)) for split in splits)


def _is_record_id(token: bytes) -> bool:
    """Return whether `token` is a serial number with a prefix, and no count like `step_1000`."""
    if not (match := _RECORD_ID.fullmatch(token)):
        return False
    prefix = match["prefix"] or match["prefix2"] or b""
    word = prefix.decode().lower()
    return not (mentions_quantity(prefix) or is_technical_word(word) or is_model_family(word))


def _is_known(word: bytes) -> bool:
    words = iter_words(word.decode(errors="replace"))
    is_id = _SERIAL_DIGITS.search(word) or is_random_id(word)
    return not is_id and all(map(_is_inflected_familiar, words))


def _is_inflected_familiar(word: str) -> bool:
    if is_familiar(word):
        return True
    stems = [
        word.removesuffix(suffix) + ending for suffix, ending in _SUFFIXES if word.endswith(suffix)
    ]
    stems += [word.removeprefix(prefix) for prefix in _PREFIXES if word.startswith(prefix)]
    return any(len(stem) >= _MIN_STEM_LENGTH and is_familiar(stem) for stem in stems)
