"""The rule for secret store responses, in which a generic key such as `Value` holds the secret."""

import re
from collections.abc import Iterator, Sequence

from bundler.logs.spans import Span
from bundler.model.regex import LazyRegex
from bundler.redact.rules.layouts import find_container_entries, find_table_values
from bundler.redact.rules.named_values import find_assigned_value, find_nonadjacent_values
from bundler.redact.rules.rule import BLOCK_LINES, Rule, RuleMatch
from bundler.redact.rules.values import is_placeholder

_CONTEXT_BYTES = 6000  # an SSM parameter can be 4 kB long
# The marker of each store's response, and the keys that hold its secrets.
_SECRET_KEYS_BY_MARKER = {
    r"SecureString": r"Value|--value",  # SSM
    r"vault\.azure\.net/secrets/": r"value",
    r"Plaintext|plaintext": r"(?:PrivateKey)?Plaintext(?=\W{0,8}[:=|])|plaintext(?=\\*[\"']:|=|  )|--plaintext",  # KMS
    r"lease_duration": r"data",  # Vault
    r"kind\W{2,8}Secret\b": r"data|stringData",  # Kubernetes
    r"/secrets/[\w-]{1,80}/versions/": r"data",  # Google Cloud
}
_STORE_PATTERNS = [
    (LazyRegex(marker.encode()), LazyRegex(rf"(?<![\w-])(?:{keys})(?![\w-])".encode()))
    for marker, keys in _SECRET_KEYS_BY_MARKER.items()
]
_METADATA_KEY = LazyRegex(rb"\w+_time|owner|version|username|user|host|port")
_NON_SECRET_TYPE = LazyRegex(rb"""\bString(?:List)?\b|kind\W{2,8}ConfigMap""")
# aws --output text: after the type, or after a secret's ARN, date and name
_TEXT_RESPONSE = LazyRegex(
    rb"(?:SecureString|:secret:\S+\t[\d.T:+-]+\t\S+)(?:\t|\n(?=\S+\n\d))([^\t\r\n]+)"
)
_VAULT_TABLE = LazyRegex(rb"Data =+\r?\nKey +Value\r?\n-+ +-+((?:\r?\n[\w./-]+ {4,}\S.*)+)")
_VAULT_ROW = LazyRegex(rb"\n(\S+) +(.*\S)")


class SecretStoreRule(Rule):
    """Matches the values of secret keys near the marker of a secret store response."""

    def find_matches(self, data: bytes, starts: Sequence[int]) -> Iterator[RuleMatch]:
        seen_offsets: set[int] = set()
        for start in starts:
            for value_start, value_end in (
                *_find_text_response_values(data, start),
                *_find_keyed_values(data, start, seen_offsets),
            ):
                if value_start < value_end and not is_placeholder(data[value_start:value_end]):
                    yield value_start, value_end, "secret"


def _find_text_response_values(data: bytes, start: int) -> Iterator[Span]:
    if response := _TEXT_RESPONSE.match(data, start):
        yield response.span(1)
    if table := _VAULT_TABLE.match(data, start):
        rows = _VAULT_ROW.finditer(data, *table.span(1))
        yield from (row.span(2) for row in rows if not _METADATA_KEY.fullmatch(row[1]))


def _find_keyed_values(data: bytes, start: int, seen_offsets: set[int]) -> Iterator[Span]:
    for marker, keys in _STORE_PATTERNS:
        if not marker.match(data, start):
            continue
        key_matches = keys.finditer(data, max(start - _CONTEXT_BYTES, 0), start + _CONTEXT_BYTES)
        # The keys before and after the marker: either may belong to this response.
        nearest_keys = sorted(key_matches, key=lambda key: abs(key.start() - start))[:2]
        for key in nearest_keys:
            between = data[min(key.end(), start) : max(key.start(), start)]
            is_other_response = key is not nearest_keys[0] and re.search(rb"\}|\n\S", between)
            if key.start() in seen_offsets or is_other_response or between.count(b"\n") > 20:
                continue
            seen_offsets.add(key.start())
            if not _NON_SECRET_TYPE.search(between) or find_table_values(data, *key.span()):
                yield from _find_key_values(data, *key.span())


def _find_key_values(data: bytes, key_start: int, key_end: int) -> list[Span]:
    if entries := find_container_entries(data, key_start, key_end):
        return [span for key, span in entries if not _METADATA_KEY.fullmatch(key)]
    adjacent_span = find_assigned_value(data, key_start, key_end)
    return find_nonadjacent_values(data, key_start, key_end) or (
        [adjacent_span] if adjacent_span else []
    )


RULES = (
    SecretStoreRule(
        "secret-store",
        "A secret in a reply of SSM, KMS, Vault, Kubernetes or another cloud's store.",
        anchors=[*_SECRET_KEYS_BY_MARKER, ":secret:", "Data =="],
        context_lines=BLOCK_LINES,
        positive_examples=[
            '{"Parameter": {"Name": "/p/db", "Type": "SecureString", "Value": "«swordfish»"}}',
            "aws ssm put-parameter --name db --value «swordfish» --type SecureString",
            "PARAMETER\t/p/db\tSecureString\t«swordfish»\t1",
            "{'KeyId': 'alias/db', 'Plaintext': b'«swordfish»'}",
            '{"lease_duration": 0, "data": {"data": {"pg": "«swordfish»"}, "metadata": {"version": 1}}}',
            "=== Data ===\nKey    Value\n---    -----\npg     «swordfish»",
            "apiVersion: v1\ndata:\n  pg: «c3dvcmRmaXNo»\nkind: Secret",
        ],
        negative_examples=[
            '{"Name": "/p/lr", "Type": "String", "Value": "linear"}',
            "Plaintext connections are refused",
        ],
    ),
)
