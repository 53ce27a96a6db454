"""Keyed digests that let `merge` redact, in all bundles, a value that any one of them redacted.

Bundles that are created with the same long key store a keyed digest of each redacted value, never
the value. A digest reveals nothing without the key.
"""

import hmac
from collections.abc import Iterable, Iterator, Sequence

from bundler.diagnose.evidence import RawBundle
from bundler.logs.escapes import strip_ansi_codes
from bundler.model.regex import LazyRegex
from bundler.model.report import RedactedValueDigest
from bundler.redact.registry import SensitiveValueRegistry
from bundler.redact.strings import encode_text, list_record_strings

_MIN_KEY_LENGTH = 16  # a shorter key could be brute-forced, and then a weak password too
_MAX_DIGEST_COUNT = 1000
_MAX_SEEN_TOKENS = 500_000
_HAS_LETTER = LazyRegex(rb"[A-Za-z]{2}|[^\d.:,TZ+-]{4}")  # most log tokens are numbers
# One pattern for each set of delimiters around a value in a token, as in `url="a:VALUE@b"`.
_TOKEN_PART_PATTERNS = tuple(
    LazyRegex(pattern)
    for pattern in (
        rb"""[^"'`,;()\[\]{}<>\\]+""",
        rb"""[^"'`,;()\[\]{}<>\\=]+""",
        rb"""[^"'`,;()\[\]{}<>\\=:/@?&]+""",
        rb"[A-Za-z0-9]+",
    )
)


def attach_digests(bundle: RawBundle, registry: SensitiveValueRegistry) -> RawBundle:
    """Return `bundle` with a digest of each value that `registry` redacted.

    A merged bundle gets no digests, and none are added if the key is shorter than
    `_MIN_KEY_LENGTH`.
    """
    if bundle.report.nodes:
        return bundle.replace_report_fields(hidden_values=())
    if not registry.options.is_key_shared or len(registry.options.key) < _MIN_KEY_LENGTH:
        return bundle
    known_values = sorted(
        registry.get_values(), key=lambda known_value: known_value.category != "secret"
    )
    digests = [
        RedactedValueDigest(category, _compute_digest(registry.options.key, value))
        for category, value, _ in known_values
    ]
    unique_digests = dict.fromkeys([*bundle.report.hidden_values, *digests])
    return bundle.replace_report_fields(hidden_values=tuple(unique_digests)[:_MAX_DIGEST_COUNT])


def add_values_from_digests(bundles: Sequence[RawBundle], registry: SensitiveValueRegistry) -> None:
    """Add to `registry` the values that one of `bundles` redacted and another still contains."""
    categories_by_digest = {
        hidden_value.digest: hidden_value.kind
        for bundle in bundles
        for hidden_value in bundle.report.hidden_values
    }
    if not categories_by_digest or not registry.options.is_key_shared:
        return
    for value in _iter_candidate_values(_iter_bundle_texts(bundles)):
        if category := categories_by_digest.get(_compute_digest(registry.options.key, value)):
            registry.add_value(category, value)


def _compute_digest(key: bytes, value: bytes) -> str:
    return hmac.digest(key, b"hidden\0" + value.lower(), "sha256")[:6].hex()


def _iter_bundle_texts(bundles: Sequence[RawBundle]) -> Iterator[bytes]:
    for bundle in bundles:
        yield encode_text("\n".join(string.text for string in list_record_strings(bundle.report)))
    for source in {text.source for bundle in bundles for text in bundle.texts}:
        yield from (strip_ansi_codes(block.data) for block in source.iter_blocks())


def _iter_candidate_values(texts: Iterable[bytes]) -> Iterator[bytes]:
    seen: set[bytes] = set()
    for text in texts:
        if len(seen) > _MAX_SEEN_TOKENS:
            seen.clear()
        tokens = set(filter(_HAS_LETTER.search, set(text.split()) - seen))
        seen |= tokens
        for token in tokens:
            parts = {token, token.partition(b"=")[2]}
            parts.update(
                part for pattern in _TOKEN_PART_PATTERNS for part in pattern.findall(token)
            )
            yield from parts | {part.rstrip(b".:!?") for part in parts}
