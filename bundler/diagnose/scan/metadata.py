"""Extract a log's package versions and job metadata, and resolve conflicting values."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple
lazy import ast

from bundler.diagnose.scan import metadata_patterns, package_versions
from bundler.diagnose.scan.metadata_patterns import MetadataMatch
from bundler.logs.blocks import Block
from bundler.logs.lines import WINDOW_RADIUS_BYTES, Window
from bundler.logs.pattern_matcher import MultiPatternMatcher
from bundler.model.report import Package

MAX_FREQUENT_SCAN_BYTES = 16_000_000  # frequent fields are searched only up to this offset
MAX_MATCH_ATTEMPTS = 20
MAX_LISTINGS = 16
_LOOKBEHIND_BYTES = 300  # long enough for a path


class _LineMetadata(NamedTuple):
    matches: list[MetadataMatch]
    packages: list[Package]


@lru_cache(maxsize=1024)  # the logs of a job's ranks start alike
def _parse_line_metadata(text: str) -> _LineMetadata:
    return _LineMetadata(
        list(metadata_patterns.match_metadata_patterns(text)),
        list(package_versions.parse_version_messages(text)),
    )


@cache
def _get_frequent_field_matcher() -> MultiPatternMatcher:
    return MultiPatternMatcher(
        [
            re.escape(metadata_pattern.anchors[0]).encode()
            for metadata_pattern in metadata_patterns.FREQUENT_PATTERNS
        ],
        first_match_only=True,
    )


class LogMetadataExtractor:
    """Accumulate the package versions and metadata fields of one log."""

    def __init__(self) -> None:
        self._matches: list[MetadataMatch] = []
        self._reported_versions: dict[str, str] = {}
        self._listed_versions: dict[str, str] = {}
        self._listing_count = 0
        self._listing_end_offset = 0
        self._frequent_values: dict[str, str] = {}
        self._attempt_counts: Counter[str] = Counter()

    def read_line(self, window: Window) -> None:
        """Record the metadata fields and version messages in `window`."""
        for line in window.parse_lines():
            offset = window.offset + line.start
            matches, packages = _parse_line_metadata(line.text)
            self._matches += (match._replace(offset=offset) for match in matches)
            for package in packages:
                self._reported_versions.setdefault(package.name, package.version)

    def read_listings(self, block: Block, hits: Sequence[int]) -> None:
        """Record the package listings at the offsets `hits` of `block`."""
        origin = block.offset - block.start
        for hit in hits:
            if self._listing_count < MAX_LISTINGS and origin + hit > self._listing_end_offset:
                self._listing_count += 1
                self._listing_end_offset = origin + hit + WINDOW_RADIUS_BYTES // 2
                for line in Window.from_hit(block.data, hit, origin).parse_lines()[:1]:
                    for package in package_versions.parse_package_listing(line):
                        self._listed_versions.setdefault(package.name, package.version)

    def read_frequent_fields(self, block: Block) -> None:
        """Search `block` for the `FREQUENT_PATTERNS`, trying only the first few occurrences of
        each.
        """
        end = min(block.end, block.start + MAX_FREQUENT_SCAN_BYTES - block.offset)
        if end <= block.start:
            return
        for first_end, index in _get_frequent_field_matcher().find_hits(block.data):
            field, anchors, pattern, _ = metadata_patterns.FREQUENT_PATTERNS[index]
            anchor = anchors[0].encode()
            position = max(first_end - len(anchor), block.start)
            while (
                position < end
                and field not in self._frequent_values
                and self._attempt_counts[anchors[0]] < MAX_MATCH_ATTEMPTS
            ):
                position = block.data.find(anchor, position, end + len(anchor) - 1)
                if position < 0:
                    break
                position += 1
                self._attempt_counts[anchors[0]] += 1
                context = block.data[max(position - _LOOKBEHIND_BYTES, 0) : position + 100]
                if match := re.search(pattern, context.decode(errors="replace")):
                    self._frequent_values[field] = match[1]

    def get_packages(self) -> tuple[Package, ...]:
        """Return the log's packages, sorted by name.

        A version message overrides a listing. A cache path ranks last, because another compiler
        version may have written it.
        """
        cached = (
            {"neuronx-cc": self._frequent_values["compiler"]}
            if "compiler" in self._frequent_values
            else {}
        )
        versions = cached | self._listed_versions | self._reported_versions
        return tuple(Package(name, versions[name], "log") for name in sorted(versions))

    def get_values(self, field: str) -> list[str]:
        """Return the values of `field`, ordered by pattern priority and then by offset."""
        matches = self._get_matches(field)
        matches.sort(
            key=lambda match: (
                metadata_patterns.METADATA_PATTERNS.index(match.pattern),
                match.offset,
            )
        )
        return [match.value for match in matches]

    def _get_matches(self, field: str) -> list[MetadataMatch]:
        return [match for match in self._matches if match.pattern.field == field]

    def get_first_value(self, field: str) -> str | None:
        return next(iter(self.get_values(field)), None)

    def get_unique_value(self, field: str) -> str | None:
        """Return the value of `field`, or None if it has no value or conflicting values."""
        values = set(self.get_values(field))
        return values.pop() if len(values) == 1 else None

    def get_region(self) -> str | None:
        zone = self.get_first_value("region")
        return zone and metadata_patterns.normalise_region(zone)

    def get_model(self) -> str | None:
        """Return the model that the job was given, or else the first public one in the log."""
        public_models = map(
            self._frequent_values.get, ("hub_model", "public_model", "architecture")
        )
        return self.get_first_value("model") or next(filter(None, public_models), None)

    def get_workload(self) -> str | None:
        """Return "Training", "Inference" or None. A training job may also generate text."""
        if "training" in self._frequent_values:
            return "Training"
        fallback = "Inference" if "inference" in self._frequent_values else None
        return self.get_first_value("workload") or fallback

    def get_artifact_directories(self) -> list[str]:
        """Return the job's compile cache, work and dump directories."""
        return [
            *self.get_values("artifact_directory"),
            *filter(None, [self._frequent_values.get("cache")]),
        ]

    def find_nearest_compile_command(self, offset: int) -> str:
        """Return the compiler command logged near the error at `offset`, or an empty string."""
        commands = {
            abs(match.offset - offset): match.value for match in self._get_matches("compile")
        }
        return commands[min(commands)] if commands and min(commands) < WINDOW_RADIUS_BYTES else ""

    def find_command(self, offset: int) -> str | None:
        """Return the last command logged before `offset`, or else that of a failed subprocess."""
        if command := self.find_preceding_value("command", offset):
            return command
        with suppress(ValueError, TypeError, SyntaxError):
            return shlex.join(ast.literal_eval(self.get_first_value("failed_subprocess") or ""))
        return None

    def find_preceding_value(self, field: str, offset: int) -> str | None:
        """Return the last value of `field` logged at or before `offset`, or None."""
        values = {match.offset: match.value for match in self._get_matches(field)}
        earlier = [line_offset for line_offset in values if line_offset <= offset]
        return values[max(earlier)] if earlier else None
