"""Stable pseudonyms for identities. Only the key links a pseudonym to its identity."""

import hmac
import re

from bundler.model.regex import LazyRegex
from bundler.redact.rules.rule import Category

REDACTED_MARKER = b"[REDACTED]"
REMOVED_CATEGORIES = ("secret", "prompt", "data")

_EC2_HOST_NAME = LazyRegex(rb"(?:ip|ec2)((?:[-_]\d+){4})")


def get_short_host_name(name: bytes) -> bytes:
    """Return the first label of `name` if it contains a digit or hyphen, else all of `name`.

    `node12` identifies `node12.corp.acme.com`, but `api` does not identify `api.acme.com`.
    """
    first_label = name.partition(b".")[0]
    return first_label if re.search(rb"[\d-]", first_label) else name


def build_replacement(key: bytes, category: Category, value: bytes) -> bytes:
    """Return the replacement for `value`: a marker or a keyed pseudonym, depending on `category`."""
    if category == "data":
        return b"[REDACTED %d bytes]" % len(value)
    if category in REMOVED_CATEGORIES:
        return REDACTED_MARKER
    value = value.lower()
    if category == "host":  # `ip-10-0-0-1` and `10.0.0.1` get the same digest
        if ec2 := _EC2_HOST_NAME.fullmatch(value):
            value = re.sub(rb"[-_]", b".", ec2[1][1:])
        else:
            value = get_short_host_name(value)
    return f"{category}-{hmac.digest(key, value, 'sha256')[:4].hex()}".encode()
