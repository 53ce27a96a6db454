"""The table of known errors, and the selection of the row that fits a failure best."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, get_args
lazy import tomllib

import msgspec

from bundler.diagnose.job_context import JobContext, has_versions
from bundler.diagnose.sdk.software_stacks import SoftwareStack
from bundler.diagnose.verdicts import infer_action_by_author, is_in_library_code
from bundler.model.regex import LazyRegex
from bundler.model.report import Action, Failure, Record

TABLE_DIRECTORY = Path(__file__).parent / "data" / "remedies"

Tier = Literal["fallback", "general", "specific"]  # a later tier outranks an earlier one

_ROW_HEADER = "\n[[remedy]]\n"
_MATCH_ARRAY = LazyRegex(r"match = (\[.*?\])\n", re.DOTALL)
_CODE_WITHOUT_PREFIX = LazyRegex(r"[A-Z]{3}\d{3}")


class Remedy(Record, frozen=True, forbid_unknown_fields=True):
    """One row of the table. docs/extending.md describes the keys."""

    match: tuple[str, ...]
    cause: str
    remedy: str
    source: str
    example: str
    action: Action | Literal["by-author"] | None = None
    component: str | None = None
    tier: Tier = "specific"
    stacks: tuple[SoftwareStack, ...] = ()
    chips: tuple[str, ...] = ()
    packages: dict[str, str] = msgspec.field(default_factory=dict)
    libraries: tuple[str, ...] = ()
    raised_by: tuple[str, ...] = ()
    own_code: bool | None = None
    edits_code: bool = False
    fixed_in: str | None = None

    def is_applicable(self, failure: Failure, context: JobContext) -> bool:
        """Return whether `failure` and `context` are known to meet every condition of this row."""
        libraries = context.libraries.union(failure.components)
        raiser = next(iter(failure.components), "unknown")
        return (
            (not self.stacks or context.software_stack in self.stacks)
            and (not self.chips or context.chip in self.chips)
            and (not self.libraries or not libraries.isdisjoint(self.libraries))
            and (not self.raised_by or raiser in self.raised_by)
            and self.own_code in (None, failure.own_code)
            and not (self.edits_code and is_in_library_code(failure))
            # After the fix, the same message is a different bug.
            and not (self.fixed_in and context.is_release_at_least(self.fixed_in))
            and has_versions(context.versions, self.packages)
        )

    @property
    def condition_count(self) -> int:
        return sum(
            map(bool, (self.stacks, self.chips, self.packages, self.libraries, self.raised_by))
        )

    def select_action(self, failure: Failure) -> Action | None:
        return infer_action_by_author(failure) if self.action == "by-author" else self.action

    def format_advice(self) -> str:
        text = f"{self.cause}. {self.remedy}."
        if self.fixed_in:
            text += f" Fixed by SDK {self.fixed_in}."
        if self.source.startswith("https://"):
            text += f" See {self.source}"
        return text


class UnparsedRow(NamedTuple):
    """The phrases of a row, and its TOML text."""

    phrases: list[str]
    text: str

    def parse_remedy(self) -> Remedy:
        return msgspec.convert(tomllib.loads(self.text), Remedy)


@cache
def load_rows() -> list[UnparsedRow]:
    """Return every row of the table, with only its `match` array decoded.

    tomllib needs about 50 ms for the whole table, so a row is parsed only if a phrase matches.
    """
    return [
        UnparsedRow(_decode_phrases(path, text), text)
        for path in sorted(TABLE_DIRECTORY.glob("*.toml"))
        for text in path.read_text(encoding="utf-8").split(_ROW_HEADER)[1:]
    ]


def _decode_phrases(path: Path, row_text: str) -> list[str]:
    if not (array := _MATCH_ARRAY.match(row_text)):
        raise ValueError(f"{path}: a row must start with `match`: {row_text[:80]!r}")
    return msgspec.json.decode(array[1], type=list[str])


def find_remedy(
    failure: Failure, context: JobContext, related: Sequence[str] = ()
) -> Remedy | None:
    """Return the best row for `failure`, or for the `related` messages of its secondary errors.

    Rows rank by tier, then by their number of conditions, then by the length of the matching
    phrase. Their order in the table has no effect.
    """

    def find_best_row(text: str) -> Remedy | None:
        ranked_rows = {
            (get_args(Tier).index(row.tier), row.condition_count, length, row.cause): row
            for row, length in _iter_matching_rows(text)
            if row.is_applicable(failure, context)
        }
        return ranked_rows[max(ranked_rows)] if ranked_rows else None

    related_rows = (row for row in map(find_best_row, related) if row and row.tier != "fallback")
    return find_best_row(_format_search_text(failure)) or next(related_rows, None)


def _format_search_text(failure: Failure) -> str:
    code = failure.code or ""
    if _CODE_WITHOUT_PREFIX.fullmatch(code):  # as older compilers print it
        code = f"NCC_E{code}"
    return " ".join((code, failure.status or "", *failure.message.split()))


def _iter_matching_rows(text: str) -> Iterator[tuple[Remedy, int]]:
    """Yield each row that has a phrase in `text`, with the length of the longest such phrase."""
    for row in load_rows():
        if lengths := [len(phrase) for phrase in row.phrases if _has_phrase(text, phrase)]:
            yield row.parse_remedy(), max(lengths)


def _has_phrase(text: str, phrase: str) -> bool:
    """Return whether `text` contains `phrase`, in which `*` matches any text."""
    for part in phrase.split("*"):
        _, separator, text = text.partition(part)
        if not separator:
            return False
    return True
