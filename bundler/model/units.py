"""Parse and format sizes, dates and ages. 1 MB is 10**6 bytes, which is safe for GitHub's limit."""

import re
from contextlib import suppress
from datetime import date

import humanize

from bundler.model.errors import BundlerError
from bundler.model.regex import LazyRegex

_SIZE = LazyRegex(
    r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:e\d+)?)\s*"
    r"(?:(?P<prefix>[kmgtpe])(?P<binary>i)?)?(?:b|bytes?)?",
    re.IGNORECASE,
)
_PREFIX_EXPONENTS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4, "p": 5, "e": 6}


def parse_date(timestamp: str | None) -> date | None:
    """Return the date of the ISO 8601 `timestamp`, or None if it is invalid."""
    with suppress(ValueError):
        return date.fromisoformat((timestamp or "")[:10])
    return None


def parse_size(text: str) -> int | None:
    """Parse a size such as `25MB` into bytes. Return None if `text` is `none`."""
    if text.strip().lower() == "none":
        return None
    if match := _SIZE.fullmatch(text.strip()):
        base = 1024 if match["binary"] else 1000
        multiplier: int = base ** _PREFIX_EXPONENTS[(match["prefix"] or "").lower()]
        with suppress(OverflowError):
            return int(float(match["number"]) * multiplier)
    raise BundlerError(f"{text!r} is not a size; write it like 25MB, 500kB, 1GiB or none")


def format_size(size_bytes: float) -> str:
    return humanize.naturalsize(size_bytes, format="%.3g")


def format_age(age_seconds: float) -> str:
    return humanize.naturaldelta(max(age_seconds, 1))
