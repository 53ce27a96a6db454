"""Fallback rules for random text near a credential keyword, in a syntax that no other rule parses."""

import re
from collections.abc import Iterator, Sequence

from bundler.logs.blocks import find_line_end
from bundler.model.regex import LazyRegex
from bundler.redact.rules.rule import Rule, RuleMatch, get_line_before
from bundler.redact.rules.values import is_random_value

_CONTEXT_BYTES = 400
_RANDOM_TOKEN = LazyRegex(
    rb"""(?x) (?<![\w+/.%\\-])
    (?=[\w-]{0,200}?[a-z]) (?=[\w-]{0,200}?[A-Z]) (?=[\w-]{0,200}?\d)  # hashes and ids have one case
    (?!_Z|MODULE_)  # a mangled name, a module's key
    [\w-]{0,12}? [A-Za-z0-9]{16} [\w-]{0,200}
    (?![\w+/(-]|\.\w)"""  # not a path, a call or a file
)
_ID_LABEL = LazyRegex(
    rb"""(?ix) (?: (?:request|host|trace|version|upload|run|job|client|key)[ _-]?id(?:-2)?
    | sha\d*|md5|etag|checksum|digest|hash|fingerprint|backend_config|nonce ) \W{1,8}$"""
)
_VALUE_LINE = LazyRegex(rb"(?i)value\\*[\"']?\s?[:=]")


class SameLineRule(Rule):
    """Searches the whole line of each anchor."""

    def find_matches(self, data: bytes, starts: Sequence[int]) -> Iterator[RuleMatch]:
        scanned_end = 0
        for start in starts:
            if start >= scanned_end:
                scanned_end = find_line_end(data, start, _CONTEXT_BYTES)
                yield from _find_random_tokens(
                    data, start - len(get_line_before(data, start, _CONTEXT_BYTES)), scanned_end
                )


class AdjacentLineRule(Rule):
    """Searches the `value` line above or below a line that ends with a credential keyword."""

    def find_matches(self, data: bytes, starts: Sequence[int]) -> Iterator[RuleMatch]:
        for start in starts:
            previous_line_end = max(
                start - len(get_line_before(data, start, _CONTEXT_BYTES)) - 1, 0
            )
            previous_line_span = (
                previous_line_end - len(get_line_before(data, previous_line_end, _CONTEXT_BYTES)),
                previous_line_end,
            )
            end = find_line_end(data, start, _CONTEXT_BYTES)
            for line_span in (
                previous_line_span,
                (end, find_line_end(data, end + 1, _CONTEXT_BYTES)),
            ):
                if _VALUE_LINE.search(data, *line_span):
                    yield from _find_random_tokens(data, *line_span)


def _find_random_tokens(data: bytes, start: int, end: int) -> Iterator[RuleMatch]:
    for match in _RANDOM_TOKEN.finditer(data, start, end):
        is_id = _ID_LABEL.search(get_line_before(data, match.start(), 40))
        if not is_id and all(map(is_random_value, re.findall(rb"[^\W_]{16,}", match[0]))):
            yield *match.span(), "secret"


RULES = (
    SameLineRule(
        "near-secret-word",
        "Generated text on a line that speaks of credentials, in a syntax no other rule knows.",
        anchors=[
            "(?i)token[^si_]", "(?i)secret", "(?i)pass[wpc]", "(?i)api.?key", "(?i)cred", "(?i)auth",
            "login", "HEADERS", "http-basic", "alias set",
        ],
        positive_examples=[
            'smtp.login("root", "«Zq7{a16}»")',
            "poetry config http-basic.main root «Zq7{a20}»",
            "OTEL_EXPORTER_OTLP_HEADERS=x-team=«Zq7{a20}»",
        ],
        negative_examples=[
            "Unauthorized (Request ID: Zq7{a30}), token expired at commit {x40}",
            "auth failed in _ZN5torch3jit11parseSchemaERKNSt7__cxx1112basic_stringIcEE",
            "no token for Qwen2ForSequenceClassification, Gemma3ForConditionalGeneration",
        ],
    ),
    AdjacentLineRule(
        "near-secret-word",
        "The same, as the `value` beside a line that ends in such a word.",
        anchors=[r"(?i)(?:token|secret|password|_key)[^\w\n]{0,4}$"],
        context_lines=1,
        positive_examples=[
            '- value: "«Zq7{a30}»"\n  name: INFERENCE_AUTH_TOKEN',
            "cohere_api_key\n  Extra inputs are not permitted [input_value='«Zq7{a30}»']",
            "for the service's token\nthe value= is «Zq7{a30}» here",
        ],
        negative_examples=["name: PAD_TOKEN\nvalue: 128001"],
    ),
)  # fmt: skip
