"""Search for every other occurrence of a value that a rule has detected once."""

import base64
import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import compress, count
from typing import Literal, NamedTuple
from unicodedata import normalize
from urllib.parse import quote_from_bytes, unquote_to_bytes

from bundler.logs.pattern_matcher import MultiPatternMatcher
from bundler.logs.spans import Span
from bundler.logs.templates import ZERO_DIGITS
from bundler.model.identities import PSEUDONYM_PATTERN
from bundler.model.regex import LazyRegex
from bundler.redact.detections import Edit, Mask
from bundler.redact.fragments import find_fragment_spans, get_samples
from bundler.redact.rules.rule import ALNUM, PRINTED_CATEGORIES, Category
from bundler.redact.vocabulary import (
    AMBIGUOUS_GIVEN_NAMES,
    COMMON_WORDS,
    TOP_LEVEL_DOMAINS,
    is_public_term,
)
from bundler.vocabulary.words import is_public_package

_MAX_ANCHOR_BYTES = 200
_MAX_TIER_VARIANTS = 6000  # Hyperscan needs 3 kB per literal during compilation
_MAX_COMPILED_VARIANTS = 24_000  # further variants (many signed URLs) go into the index
_SAMPLE_BYTES = 8
_IS_ALNUM = [byte in ALNUM for byte in range(256)]
_ESCAPE_BEFORE = LazyRegex(rb"(?<=\\[nrt])|(?<=%[0-9A-F]{2})")
_WORD_BOUNDARY = LazyRegex(
    rb"(?<![A-Za-z])|(?![A-Za-z])|(?<=[a-z])(?=[A-Z])|(?=[A-Z][a-z])|" + _ESCAPE_BEFORE.pattern
)
_BASE64_ALPHABET = ALNUM + b"+/-_"
_BASE64_TAIL = LazyRegex(rb"[\w+/-]{0,2}={0,2}")
_DOMAIN = LazyRegex(
    rf"(?:\.[a-z0-9-]{{1,63}}){{1,8}}\.(?:(?:{TOP_LEVEL_DOMAINS})\b|[a-z]+(?=:\d))".encode()
)
_HEXADECIMAL_RUN = LazyRegex(rb"[0-9a-f]{8}")
_USER_AND_PASSWORD = LazyRegex(rb"[\w.@+-]{0,64}:([ -~]{6,})")
_REPLACEMENT = LazyRegex(rf"{PSEUDONYM_PATTERN}|\[REDACTED\]".encode())

# Where a variant matches: anywhere, as a whole word, as a word of `LynxModel` or `lynx2`,
# as a whole identifier, or as a directory.
MatchBoundary = Literal["anywhere", "base64", "word", "part", "identifier", "directory"]


class _EncodedVariant(NamedTuple):
    text: bytes
    boundary: MatchBoundary
    mask: Mask
    full_secret: bytes = b""  # set if `text` is only a sample of the secret


def get_match_boundary(category: Category, value: bytes) -> MatchBoundary | None:
    """Return the boundary at which `value` can be matched without damaging ordinary text.

    Return None if other occurrences of `value` must not be redacted.
    """
    lowered = value.lower()
    if category == "word":
        if len(value) >= 5:
            return "anywhere"
        return "part" if value.isalpha() else "word"
    if (
        category in PRINTED_CATEGORIES
        or lowered in COMMON_WORDS
        or (value.isdigit() and len(value) < 8)
    ):
        return None
    is_phrase = category == "secret" and b"_" in value and not value.isupper()
    if not is_phrase and (lowered in AMBIGUOUS_GIVEN_NAMES or is_public_term(value)):
        is_package = is_public_package(value.decode())
        return "directory" if category == "user" and not is_package else None
    if category == "secret":
        if len(value) < 6:
            return None
        return "word" if len(value) < 10 else "anywhere"
    return "identifier" if len(value) < 4 else "word"


@lru_cache(maxsize=256)
def _get_variants(value: bytes, mask: Mask) -> tuple[_EncodedVariant, ...]:
    boundary = get_match_boundary(mask.category, value)
    return tuple(dict.fromkeys(_iter_variants(value, boundary, mask))) if boundary else ()


def _iter_variants(value: bytes, boundary: MatchBoundary, mask: Mask) -> Iterator[_EncodedVariant]:
    text = value.decode(errors="replace")
    escaped = json.dumps(text)[1:-1]
    text_variants = {quote_from_bytes(value, safe) for safe in ("", "/")}
    text_variants |= {text_variant.replace("%20", "+") for text_variant in text_variants} | {
        escaped,
        escaped.replace("/", "\\/"),
    }
    text_variants |= {text.replace("'", quote) for quote in ("'\"'\"'", "'\\''")}
    if mask.category == "word":
        text_variants |= {
            separator.join(re.split(r"[ _-]+", text)) for separator in ("", " ", "_", "-")
        }
        text_variants |= {text.lower(), text.upper(), text.title()}
    text_variants |= {normalize(text_variant, text) for text_variant in ("NFC", "NFD")}
    variants = {value, *(text_variant.encode() for text_variant in text_variants)}
    if not value.isascii() and max(text) <= "\xff":
        variants.add(text.encode("latin-1"))
    yield from (_EncodedVariant(variant, boundary, mask) for variant in variants if variant)
    if mask.category == "secret" and len(value) >= 8:
        for skipped_bytes in range(3):  # one base64 encoding for each offset modulo 3
            complete_triples = value[skipped_bytes : len(value) - (len(value) - skipped_bytes) % 3]
            for encode in (base64.b64encode, base64.urlsafe_b64encode):
                yield _EncodedVariant(encode(complete_triples), "base64", mask)


def decode_secret_variants(secret: bytes) -> set[bytes]:
    """Return the decoded forms of a `secret` that was detected in a URL, JSON or a Basic header."""
    variants = {
        unquote_to_bytes(secret),
        re.sub(rb"""\\+(?=[ /"'])|(?<=')(?:"'"'|\\'')""", b"", secret),
    }
    with suppress(ValueError):
        if login := _USER_AND_PASSWORD.fullmatch(base64.b64decode(secret + b"==")):
            variants.add(login[1])
    return variants - {secret}


class _LargeValueIndex:
    """A case-insensitive index of many variants, keyed by one sample of each.

    It scans far more slowly than Hyperscan, but needs a tenth of the memory.
    """

    def __init__(self) -> None:
        self._values: dict[int, tuple[tuple[bytes, Mask], ...]] = {}

    def add_value(self, value: bytes, mask: Mask, texts: Iterable[bytes]) -> None:
        entry = ((value, mask),)  # one object shared by all variants
        for text in map(bytes.lower, texts):
            ends = (*range(_SAMPLE_BYTES, len(text), _SAMPLE_BYTES), len(text))
            samples = (
                int.from_bytes(text[end - _SAMPLE_BYTES : end], sys.byteorder) for end in ends
            )
            rarest = min(samples, key=lambda sample: len(self._values.get(sample, ())))
            self._values[rarest] = self._values.get(rarest, ()) + entry

    def find_variants(self, data: bytes) -> Iterator[tuple[int, _EncodedVariant]]:
        if not self._values:
            return
        data = data.lower()
        for position, sample_key in self._find_samples(data):
            sample = data[position : position + _SAMPLE_BYTES]
            for value, mask in self._values[sample_key]:
                for variant in _get_variants(value, mask):
                    text = variant.text.lower()
                    start = position - text.find(sample)
                    if sample in text and start >= 0 and data.startswith(text, start):
                        yield start, variant

    def _find_samples(self, data: bytes) -> Iterator[tuple[int, int]]:
        for shift in range(min(_SAMPLE_BYTES, len(data))):
            end = len(data) - (len(data) - shift) % _SAMPLE_BYTES
            sample_keys = memoryview(data)[shift:end].cast("Q")
            for index in compress(count(), map(self._values.__contains__, sample_keys)):
                yield shift + index * _SAMPLE_BYTES, sample_keys[index]


class KnownValues:
    """Finds each added value in all its variants: escaped, URL-encoded, or inside base64."""

    def __init__(self) -> None:
        self._seen_keys: set[bytes] = set()
        self._pending_variants: list[_EncodedVariant] = []
        self._tiers: list[tuple[list[_EncodedVariant], MultiPatternMatcher]] = []
        self._index = _LargeValueIndex()
        # The variants that contain digits, zeroed as in a template.
        self._zeroed_variants: set[bytes] = set()
        self._zeroed_matcher: MultiPatternMatcher | None = None
        self.has_hexadecimal_value = False  # lines of one template may differ in containing it

    def add_value(self, value: bytes, mask: Mask) -> None:
        """Register all variants of `value`, to be replaced with `mask`."""
        variants = _get_variants(value, mask)
        if variants and _HEXADECIMAL_RUN.search(value):
            self.has_hexadecimal_value = True
        self._add_zeroed_variants(variants)
        if len(self._seen_keys) >= _MAX_COMPILED_VARIANTS:
            self._index.add_value(
                value,
                mask,
                (candidate.text for candidate in variants if len(candidate.text) >= _SAMPLE_BYTES),
            )
            variants = tuple(
                candidate for candidate in variants if len(candidate.text) < _SAMPLE_BYTES
            )
        elif mask.category == "secret":
            variants += tuple(
                _EncodedVariant(candidate, "anywhere", mask, value)
                for candidate in get_samples(value)
            )
        for variant in variants:
            if (key := _get_variant_key(variant)) not in self._seen_keys:
                self._seen_keys.add(key)
                self._pending_variants.append(variant)
        if len(self._pending_variants) >= _MAX_TIER_VARIANTS:
            self._compile_pending_variants()

    def _add_zeroed_variants(self, variants: Iterable[_EncodedVariant]) -> None:
        for variant in variants:
            zeroed = variant.text[:_MAX_ANCHOR_BYTES].translate(ZERO_DIGITS)
            if b"0" in zeroed and len(self._zeroed_variants) <= _MAX_TIER_VARIANTS:
                self._zeroed_variants.add(zeroed)
                self._zeroed_matcher = None

    def find_digit_candidates(self, data: bytes) -> list[Span]:
        """Return the words of `data` that could contain a known value if their digits differed."""
        if not self._zeroed_variants or not re.search(rb"\d", data):
            return []
        if len(self._zeroed_variants) > _MAX_TIER_VARIANTS:  # too many to search for
            return [(0, len(data))]
        if not self._zeroed_matcher:
            self._zeroed_matcher = MultiPatternMatcher(
                list(self._zeroed_variants), with_starts=True, caseless_literals=True
            )
        spans = self._zeroed_matcher.find_spans(data.translate(ZERO_DIGITS))
        return [
            (start, len(data) if end - start == _MAX_ANCHOR_BYTES else end) for start, end in spans
        ]

    def has_fragment(self, data: bytes) -> bool:
        """Return whether `data` contains a sample of a known secret, but not all of that secret."""
        self._compile_pending_variants()
        return any(
            variants[index].full_secret and variants[index].full_secret not in data
            for variants, matcher in self._tiers
            for index in matcher.find_starts(data)
        )

    def find_edits(self, data: bytes) -> list[Edit]:
        """Return an edit for each occurrence of a known value in `data`."""
        self._compile_pending_variants()
        edits: list[Edit] = []
        for variants, matcher in self._tiers:
            for index, starts in matcher.find_starts(data).items():
                edits += _confirm_matches(data, starts, variants[index])
        for start, variant in self._index.find_variants(data):
            edits += _confirm_matches(data, [start], variant)
        return edits

    def _compile_pending_variants(self) -> None:
        """Compile the pending variants into a tier, merging tiers of similar size.

        Merging keeps the total cost at O(n log n) for a stream that keeps adding values.
        """
        variants = self._pending_variants
        self._pending_variants = []
        if variants:
            while self._tiers and len(self._tiers[-1][0]) <= min(
                4 * len(variants), _MAX_TIER_VARIANTS - len(variants)
            ):
                variants += self._tiers.pop()[0]
            anchors = [variant.text[:_MAX_ANCHOR_BYTES] for variant in variants]
            self._tiers.append(
                (variants, MultiPatternMatcher(anchors, with_starts=True, caseless_literals=True))
            )


def _get_variant_key(variant: _EncodedVariant) -> bytes:
    return (
        variant.mask.category.encode() + variant.text.lower() + variant.full_secret[-_SAMPLE_BYTES:]
    )


def _confirm_matches(data: bytes, starts: list[int], variant: _EncodedVariant) -> list[Edit]:
    text, boundary, mask, full_secret = variant
    if full_secret:
        return [
            Edit(*span, mask)
            for start in starts
            for span in find_fragment_spans(data, start, full_secret)
        ]
    size = len(text)
    if size > _MAX_ANCHOR_BYTES:
        starts = [start for start in starts if data[start : start + size].lower() == text.lower()]
    if mask.category == "word" and not _REPLACEMENT.fullmatch(text.lower()):
        starts = [start for start in starts if not _is_inside_replacement(data, start)]
    if boundary == "base64":
        return [_extend_base64_span(data, start, start + size, mask) for start in starts]
    if boundary == "directory":
        starts = [
            offset
            for offset in starts
            if data[offset - 1 : offset] == data[offset + size : offset + size + 1] == b"/"
        ]
    elif boundary == "part":
        starts = [
            offset
            for offset in starts
            if _WORD_BOUNDARY.match(data, offset) and _WORD_BOUNDARY.match(data, offset + size)
        ]
    elif boundary != "anywhere":
        last_start = len(data) - size
        starts = [
            start
            for start in starts
            if (start == last_start or not _IS_ALNUM[data[start + size]])
            and (not _IS_ALNUM[data[start - 1]] or not start or _ESCAPE_BEFORE.match(data, start))
        ]
    if boundary == "identifier":
        starts = [
            offset
            for offset in starts
            if b"_" not in (data[offset - 1 : offset], data[offset + size : offset + size + 1])
        ]
    if mask.category == "host":
        return [Edit(start, _find_domain_end(data, start + size), mask) for start in starts]
    return [Edit(start, start + size, mask) for start in starts]


def _is_inside_replacement(data: bytes, position: int) -> bool:
    replacements = _REPLACEMENT.finditer(data, max(position - 17, 0), position + 18)
    return any(match.start() <= position < match.end() for match in replacements)


def _extend_base64_span(data: bytes, start: int, end: int, mask: Mask) -> Edit:
    """Extend `start` and `end` to the adjacent base64 characters, which share bits with the secret."""
    head = data[max(start - 4, 0) : start]
    start -= len(head) - len(head.rstrip(_BASE64_ALPHABET))
    tail = _BASE64_TAIL.match(data, end + 1)
    if tail and data[end : end + 1] in _BASE64_ALPHABET:
        end = tail.end()
    return Edit(start, end, mask)


def _find_domain_end(data: bytes, end: int) -> int:
    domain = _DOMAIN.match(data, end)
    return domain.end() if domain else end
