"""Regular expressions that are compiled on first use, since a run uses few of them."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any


class LazyRegex[S: (str, bytes)]:
    """A replacement for `re.compile(pattern, flags)` in code that runs at import time.

    Each attribute is copied from the compiled pattern on first access, so later calls cost the same
    as those of an `re.Pattern`. Reading `pattern` compiles nothing.
    """

    match: Callable[..., re.Match[S] | None]
    fullmatch: Callable[..., re.Match[S] | None]
    search: Callable[..., re.Match[S] | None]
    finditer: Callable[..., Iterator[re.Match[S]]]
    findall: Callable[..., list[Any]]
    split: Callable[..., list[S]]
    sub: Callable[..., S]
    subn: Callable[..., tuple[S, int]]
    groupindex: Mapping[str, int]

    def __init__(self, pattern: S, flags: int = 0) -> None:
        self.pattern: S = pattern
        self._flags = flags

    if not TYPE_CHECKING:  # so that a misspelled attribute is a type error

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_"):
                raise AttributeError(name)
            value = getattr(re.compile(self.pattern, self._flags), name)
            setattr(self, name, value)
            return value
