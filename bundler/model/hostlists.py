"""Expand Slurm hostlists such as `login,rack[1-2]-gpu[01-03,07]`.

The dedicated libraries are GPL-licensed, so a hostlist is converted to shell brace syntax.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

lazy import bracex

from bundler.model.regex import LazyRegex

MAX_HOSTS = 4096
_MAX_ENTRY_HOSTS = 100_000  # more than any cluster has; bracex may hold that many in memory

_RANGE_LIST = LazyRegex(r"\[([\d,-]+)\]")
_ENTRY = LazyRegex(rf"(?:[^,\[\]{{}}\\]|{_RANGE_LIST.pattern})+")  # up to a comma outside brackets


def expand_hosts(hostlist: str) -> list[str]:
    """Expand `hostlist` into at most `MAX_HOSTS` host names, skipping invalid entries."""
    return list(islice(_iter_hosts(hostlist), MAX_HOSTS))


def _iter_hosts(hostlist: str) -> Iterator[str]:
    for entry in _ENTRY.finditer(hostlist):
        with suppress(bracex.ExpansionLimitException, ValueError, RecursionError):
            yield from bracex.iexpand(
                _RANGE_LIST.sub(_to_brace_syntax, entry[0]), limit=_MAX_ENTRY_HOSTS
            )


def _to_brace_syntax(match: re.Match[str]) -> str:
    ranges = re.sub(r"(\d+)-(\d+)", r"{\1..\2}", match[1])
    return "{" + ranges + "}" if "," in ranges else ranges
