"""The rule for long random strings: credentials without a known key or format."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import filterfalse

from bundler.logs.spans import Span
from bundler.model.regex import LazyRegex
from bundler.redact.rules.randomness import MIN_LOG_ODDS, find_most_random_substring
from bundler.redact.rules.rule import (
    ALNUM,
    MAX_WORD_BYTES,
    Rule,
    RuleMatch,
    find_word_start,
    get_line_before,
)
from bundler.vocabulary.words import is_familiar

_MIN_RANDOM_BYTES = 20
_MIN_WORD_BYTES = 3
_MAX_INSPECTED_BYTES = 400
_TOKEN_ALPHABET = ALNUM + b"+/_-"
_TOKEN = LazyRegex(rb"[\w+/-]*(?:={1,2}(?![\w\"'{\[(<$]))?")
_ALPHANUMERIC_RUN = LazyRegex(rb"[A-Za-z0-9]+")
# Fast path: most long runs are hashes or class names, and are skipped.
_HASH_OR_CLASS_NAME = LazyRegex(
    rb"(?:[0-9a-f]{16,}|(?=\w{16})[a-z]*(?:[A-Z]{1,4}(?=[a-z]{0,2}[aeiouy])[a-z]{2,})+)(?![A-Za-z0-9])"
)
_TOKEN_PART = LazyRegex(rb"[+/_-]*([A-Za-z0-9]+)[+/_-]?")
_CAMEL_CASE_SEGMENT = LazyRegex(rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_HASH = LazyRegex(rb"[0-9a-f]{8,}|[0-9A-F]{12,}")
_SHAPE_OR_TIMESTAMP = LazyRegex(rb"(?:\d+x)+\w{0,8}|\d+T\d+Z?")  # a tensor shape or a timestamp
_NON_SECRET_FORMAT = LazyRegex(
    rb"""(?x) (?:^|[+/]) _{1,2}(?:Z[A-Z\d]|R[NI])  # a mangled name
    | ^ (?:P?K?N|St)\d{1,2}[a-z_][a-z_\d]\w*E$  # a mangled type
    | ^ (?:eyJ|TUzvUg)  # a kernel's settings as JSON or MLIR; a JWT has a rule of its own
    | ^ (?:sha\d{1,3}|md5)-
    | ^ (?:chat)?cmpl- | ^ (?:req|msg|call|toolu|resp)_  # a model server's ids"""
)
_NON_SECRET_LABEL = LazyRegex(
    rb"""(?ix) (?: (?:request|req|host|trace|span|version|upload|run|job|correlation|cf)[ _-]?id(?:-2)?
    | amz-id-2 | sha-?\d*|md5|crc\w*|h1|etag|checksum|digest|hash|fingerprint|integrity
    | backend_config|symbol|boundary ) (?:\W{1,8}b?\W{0,2}|\W{1,3}is\ )$"""
)


@lru_cache(maxsize=16384)
def _find_random_spans(token: bytes) -> tuple[Span, ...]:
    """Return the random spans of `token`, which may be a path or have a readable prefix."""
    if len(token) < _MIN_RANDOM_BYTES or _NON_SECRET_FORMAT.search(token):
        return ()
    if (
        len(token) > _MAX_INSPECTED_BYTES
        and _is_random(token[:_MAX_INSPECTED_BYTES])
        and _is_random(token[-_MAX_INSPECTED_BYTES:])
    ):
        return ((0, len(token)),)
    return tuple(
        span
        for span in _split_at_words(token)
        if _is_random(token[slice(*span)][:_MAX_INSPECTED_BYTES])
    )


def _split_at_words(token: bytes) -> Iterator[Span]:
    """Yield the spans of `token` between its dictionary words and hashes.

    The characters `/`, `-` and `_` alone are not delimiters, since a credential may contain them.
    """
    start = 0
    for part in _TOKEN_PART.finditer(token):
        is_long = len(part[1]) > _MIN_WORD_BYTES
        is_outermost = part.start() == start or part.end() == len(token)
        if _HASH.fullmatch(part[1]) or (
            (is_long or is_outermost) and _get_word_fraction(part[1]) == 1
        ):
            yield start, start + len(token[start : part.start(1)].rstrip(b"+/_-"))
            start = part.end()
    yield start, len(token)


def _get_word_fraction(text: bytes) -> float:
    segments = (
        segment.decode()
        for segment in _CAMEL_CASE_SEGMENT.findall(text)
        if len(segment) >= _MIN_WORD_BYTES
    )
    return sum(
        len(segment) for segment in segments if segment.isalpha() and is_familiar(segment)
    ) / len(text)


def _is_random(text: bytes) -> bool:
    if len(text) < _MIN_RANDOM_BYTES:
        return False
    runs = [
        run for run in _ALPHANUMERIC_RUN.findall(text) if not _SHAPE_OR_TIMESTAMP.fullmatch(run)
    ]
    if text.islower() or text.isupper():  # like abbreviations, so the threshold is higher
        return any(len(run) >= _MIN_RANDOM_BYTES and _is_random_in_one_case(run) for run in runs)
    mixed_case_text = b"".join(run for run in runs if not (run.islower() or run.isupper()))
    if len(mixed_case_text) < max(len(text) / 2, 14) or max(map(len, runs)) < 8:
        return False
    if max(_get_word_fraction(text), _get_word_fraction(mixed_case_text)) > 0.5:
        return False
    has_short_segments = 3 * len(_CAMEL_CASE_SEGMENT.findall(mixed_case_text)) >= len(
        mixed_case_text
    )
    return has_short_segments or find_most_random_substring(text)[0] >= MIN_LOG_ODDS * 2 / 3


def _is_random_in_one_case(run: bytes) -> bool:
    if not re.search(rb"(?i)[g-z].*[g-z].*[g-z]", run):  # a hash with a prefix
        return False
    log_odds, _, _ = find_most_random_substring(run)
    return log_odds >= (
        MIN_LOG_ODDS / 2 if len(_CAMEL_CASE_SEGMENT.findall(run)) >= 6 else 2 * MIN_LOG_ODDS
    )


def _find_token_start(data: bytes, position: int) -> int:
    while position - (start := find_word_start(data, position, _TOKEN_ALPHABET)) == MAX_WORD_BYTES:
        position = start
    return start


class RandomTextRule(Rule):
    """Classifies the entire token around each long alphanumeric run."""

    def find_matches(self, data: bytes, starts: Sequence[int]) -> Iterator[RuleMatch]:
        scanned_end = 0
        for start in filterfalse(partial(_HASH_OR_CLASS_NAME.match, data), starts):
            if start < scanned_end:
                continue
            token_start = _find_token_start(data, start)
            if not (token := _TOKEN.match(data, token_start)):
                continue
            scanned_end = token.end()
            for span_start, span_end in _find_random_spans(token[0]):
                if not _NON_SECRET_LABEL.search(get_line_before(data, token_start, 40)):
                    yield token_start + span_start, token_start + span_end, "secret"


RULES = (
    RandomTextRule(
        "random-text",
        "Twenty or more random letters and digits, unless they are a hash, an id or a symbol.",
        anchors=[
            r"[A-Za-z0-9]{16}[^A-Za-z0-9]",
            r"[a-z][A-Z0-9]{1,4}[a-z]{0,2}[A-Z0-9][A-Za-z0-9]{0,9}[+/_-]{1,2}[A-Za-z0-9]{5}",
            r"[+/_-][A-Za-z0-9]{0,9}[A-Z0-9][a-z]{1,2}[A-Z][A-Za-z0-9]{0,3}[A-Z][A-Za-z0-9]{0,5}[^A-Za-z0-9]",
        ],
        positive_examples=[
            "+ LIC=«{a32}»",
            "connect('svc', '«{a24}»', retries=3)",
            "using «{a14}/{a10}+{a14}» now",
            "GET /v2/hooks/«{a32}»/status",
        ],
        negative_examples=[
            "commit {x40} MODULE_{x20}+{x8} {x8}-{x4}-{x4}-{x4}-{x12} sha256:{x64}",
            "undefined symbol: _ZN3c104impl8GPUTrace13gpuTraceStateE _ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE",
            'backend_config="eyJ{a90}" (Request ID: {a24}) SHA256:{a43}',
            "Qwen2VLForConditionalGeneration InlineNKIKernels BIRCodeGenLoopToNKIASTv2",
        ],
    ),
)  # fmt: skip
