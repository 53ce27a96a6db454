"""The variants of a compiler command that may avoid a failure."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from bundler.diagnose.compile_command import group_options
from bundler.model.regex import LazyRegex


class _Setting(NamedTuple):
    """An option from the compiler's command-line reference."""

    pattern: str  # matches each spelling of the option, up to its value
    prefix: str  # the spelling to add
    values: tuple[str, ...]
    default: str | None  # None if it differs between releases


_SETTINGS = (
    _Setting(r"-O[= ]?|--optlevel[= ]", "-O", ("1", "2", "3"), "2"),
    _Setting(
        r"--model-type[= ]",
        "--model-type=",
        ("generic", "transformer", "unet-inference"),
        "generic",
    ),
    _Setting(r"--auto-cast[= ]", "--auto-cast=", ("none", "matmult"), None),
)
# These select the hardware and the input format, or affect only logging.
_FIXED_OPTION = LazyRegex(r"(?:--target|--framework|--verbose|--logical-nc-config|--?lnc)\b")


class FlagVariant(NamedTuple):
    """A complete list of flags, and its differences from the recorded list."""

    flags: Sequence[str]
    added_flags: tuple[str, ...] = ()
    removed_flags: tuple[str, ...] = ()


def iter_flag_variants(flags: Sequence[str]) -> Iterator[FlagVariant]:
    """Yield `flags` with each other value of a documented setting, then without each other flag."""
    options = list(map(tuple, group_options(flags)))
    unusual_options = dict.fromkeys(
        option for option in options if not _FIXED_OPTION.match(option[0])
    )

    def build_variant(added: tuple[str, ...], removed: Sequence[tuple[str, ...]]) -> FlagVariant:
        kept = (option for option in options if option not in removed)
        return FlagVariant([*chain(*kept), *added], added, tuple(chain(*removed)))

    for setting in _SETTINGS:
        current_options, current_value = [], setting.default
        for option in options:
            if match := re.fullmatch(f"(?:{setting.pattern})(.*)", " ".join(option)):
                current_options.append(option)
                current_value = match[1]
                unusual_options.pop(option, None)
        for value in setting.values:
            if value != current_value:
                yield build_variant((setting.prefix + value,), current_options)
    for option in unusual_options:
        yield build_variant((), [option])
