"""Scan a log block by block, in one pass, for failures, package versions and job metadata."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from functools import cache
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from bundler.diagnose.findings import CompileReferences, Finding, deduplicate_texts
from bundler.diagnose.grouping import group_findings, revoke_simultaneous_recoveries
from bundler.diagnose.outcomes import Recovery
from bundler.diagnose.rules import recogniser
from bundler.diagnose.scan import heuristics, job_settings, metadata_patterns, package_versions
from bundler.diagnose.scan.candidates import CandidateCollector
from bundler.diagnose.scan.interleaving import WideBlock, WideBlockBuffer, cut_writer_window
from bundler.diagnose.scan.losses import NonFiniteLossDetector
from bundler.diagnose.scan.metadata import LogMetadataExtractor
from bundler.diagnose.scan.recompiles import RecompileDetector
from bundler.diagnose.scan.references import extract_references
from bundler.diagnose.scan.runs import RunBoundaryDetector
from bundler.diagnose.scan.sampler import LineSampler, SkippedLineGroup
from bundler.logs.blocks import Block
from bundler.logs.decoder import decode_paste
from bundler.logs.line_wrapping import unwrap_lines
from bundler.logs.lines import WINDOW_RADIUS_BYTES, Window, find_line_span
from bundler.logs.pattern_matcher import MultiPatternMatcher
from bundler.logs.prefixes import parse_prefix_fields
from bundler.model.members import (
    Origin,
    infer_member_origin,
)
from bundler.model.regex import LazyRegex
from bundler.model.report import JobSettings, Package, Record

MAX_FAILURES = 50
MAX_FINDINGS_PER_LINE = 16


class LogFacts(Record, frozen=True):
    """The failures and metadata extracted from one log."""

    name: str
    findings: tuple[Finding, ...] = ()  # distinct, in order of precedence
    recovered: tuple[Finding, ...] = ()  # survived, or of an earlier run; in the same order
    last_caught: Finding | None = None  # an apparently recovered error near the end
    last_line: int | None = None  # its byte offset; None if the log is empty
    run_offset: int = 0  # of the last run's first line, if several runs appended to the log
    offsets: tuple[int, ...] = ()
    packages: tuple[Package, ...] = ()
    ami: str | None = None
    region: str | None = None
    instance_type: str | None = None
    python_version: str | None = None
    workload: str | None = None
    model: str | None = None
    command: str | None = None
    settings: JobSettings = JobSettings()
    environments: tuple[str, ...] = ()
    compile: tuple[str, ...] | None = None
    origin: Origin = "job"
    compiler_exit: int | None = None
    core_dumps: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    artifact_directories: tuple[str, ...] = ()  # the job's caches, work directories and dumps
    anomalies: tuple[Finding, ...] = ()  # problems that produced no error message

    @property
    def from_compiler(self) -> bool:
        """Whether the compiler or its cache wrote the log."""
        return self.origin == "compiler"


class _Selection(NamedTuple):
    failures: list[Finding]
    recovered: list[Finding]
    last_caught: Finding | None


_FAILURE_ANCHORS = tuple(dict.fromkeys(recogniser.ANCHORS))
_METADATA_ANCHORS = (*package_versions.VERSION_MESSAGE_ANCHORS, *metadata_patterns.ANCHORS)
_FIRST_METADATA_INDEX = len(_FAILURE_ANCHORS)
_FIRST_LISTING_INDEX = _FIRST_METADATA_INDEX + len(_METADATA_ANCHORS)
_COMPILER_LOG = LazyRegex(r"INFO (?:\d+ ){0,2}\[(?:root|neuronx?-cc)\]:")


@cache
def _get_matcher() -> MultiPatternMatcher:
    # Literals only: one regular expression among these makes compilation ten times slower.
    anchors = (*_FAILURE_ANCHORS, *_METADATA_ANCHORS, *package_versions.LISTING_ANCHORS)
    return MultiPatternMatcher([re.escape(anchor).encode() for anchor in anchors])


class LogScanner:
    """Scan one log, whose blocks are passed in order.

    All scanners share one pattern matcher, so they must be used from a single thread.
    """

    def __init__(self, name: str, origin: Origin = "job") -> None:
        self._name = name
        self._origin = origin
        self._size = 0
        self._findings: list[Finding] = []
        self._compile_references = CompileReferences()
        self._metadata = LogMetadataExtractor()
        self._settings = job_settings.JobSettingsExtractor()
        self._has_failure_hit = False
        self._wide_blocks = WideBlockBuffer()
        self._failure_sampler = LineSampler(cut_window=cut_writer_window)
        self._metadata_sampler = LineSampler(reads_per_template=2)  # metadata needs no counts
        self._candidates = CandidateCollector()
        self._runs = RunBoundaryDetector()
        self._losses = NonFiniteLossDetector()
        self._recompiles = RecompileDetector()
        self._tail: Window | None = None
        self._unexplained_windows: dict[int, Window] = {}  # by offset of the error

    def feed(self, block: Block) -> None:
        """Scan `block`, the next block of the log."""
        block = block._replace(data=unwrap_lines(block.data))
        if not block.offset:
            block = block._replace(data=decode_paste(block.data))
            self._read_first_line(block.data)
        self._size = block.offset + block.end - block.start
        hits = _get_matcher().find_hits(block.data)
        hits = hits[bisect_left(hits, (block.start + 1, 0)) : bisect_left(hits, (block.end + 1, 0))]
        failure_hits = [hit for hit in hits if hit[1] < _FIRST_METADATA_INDEX]
        self._has_failure_hit |= bool(failure_hits)
        self._read_wide_block(self._wide_blocks.add_block(block, failure_hits))
        self._runs.scan_block(block, after_error=self._has_failure_hit)
        self._read_tail(block)
        self._candidates.scan_block(block)
        self._losses.scan_block(block)
        self._recompiles.scan_block(block)
        self._settings.scan_block(block)
        metadata_hits = [hit for hit in hits if hit[1] >= _FIRST_METADATA_INDEX]
        for window in self._metadata_sampler.select_windows(
            block, (hit for hit in metadata_hits if hit[1] < _FIRST_LISTING_INDEX)
        ):
            self._metadata.read_line(window)
        self._metadata.read_listings(
            block, [end for end, index in metadata_hits if index >= _FIRST_LISTING_INDEX]
        )
        self._metadata.read_frequent_fields(block)

    def feed_source_code(self, block: Block) -> None:
        """Scan a `block` of a notebook's cells, only for a public model and the workload."""
        self._metadata.read_frequent_fields(block)

    def _read_first_line(self, data: bytes) -> None:
        for line in Window.from_hit(data, 1, 0).parse_lines()[:1]:
            if _COMPILER_LOG.search(line.line.prefix):
                self._compile_references = extract_references(line.text)

    def _read_tail(self, block: Block) -> None:
        start = max(block.start, block.end - WINDOW_RADIUS_BYTES)
        if text := block.data[start : block.end].rstrip():
            self._tail = Window.from_hit(block.data, start + len(text), block.offset - block.start)

    def _read_wide_block(self, wide_block: WideBlock) -> None:
        for window in self._failure_sampler.select_windows(*wide_block):
            self._findings += self._read_failures(window)

    def _read_failures(self, window: Window) -> list[Finding]:
        recognised = (
            replace(finding, offset=window.offset + line.visible_start)
            for line in window.parse_lines()
            for finding in recogniser.recognise_line(line)
        )
        findings = list(islice(recognised, MAX_FINDINGS_PER_LINE))
        for finding in filter(heuristics.is_unexplained, findings):
            if len(self._unexplained_windows) < MAX_FAILURES and not finding.is_recovered:
                # A guess needs exact offsets, so drop any distant lines of an interleaved rank.
                self._unexplained_windows[finding.offset] = Window.from_hit(*window)
        return findings

    def _read_skipped_group(self, skipped_group: SkippedLineGroup) -> None:
        for finding in self._read_failures(skipped_group.window):
            ranks = set(finding.ranks)
            if ranks and not finding.is_exit:
                prefix_fields = (
                    parse_prefix_fields(prefix.decode(errors="replace"))
                    for prefix in skipped_group.prefixes
                )
                ranks.update(prefix.rank for prefix in prefix_fields if prefix.rank is not None)
            count = skipped_group.line_count * finding.count
            self._findings.append(replace(finding, count=count, ranks=tuple(sorted(ranks))))

    def _select_failures(self) -> _Selection:
        self._findings = revoke_simultaneous_recoveries(self._findings)
        unrecovered = [finding for finding in self._findings if not finding.is_recovered]
        run_findings = self._runs.select_last_run_findings(unrecovered)
        run_offsets = {finding.offset for finding in run_findings}
        recovered = [
            finding
            for finding in self._findings
            if finding.is_recovered or finding.offset not in run_offsets
        ]
        caught = [
            finding
            for finding in recovered
            if finding.recovery is Recovery.OBSERVED
            and self._size - finding.offset < WINDOW_RADIUS_BYTES
        ]
        last_caught = max(caught, key=lambda finding: finding.offset, default=None)
        recovered = self._runs.mark_earlier_runs(recovered)
        failures = group_findings(run_findings)
        if failures:
            failures[0] = self._explain_failure(failures[0], run_findings[0].offset)
        elif self._tail:
            guess = heuristics.guess_cause(self._tail, self._candidates)
            failures = [guess.cause] if guess.cause else []
            last_caught = last_caught or guess.unconfirmed
            recovered = recovered or ([guess.recovered] if guess.recovered else [])
        return _Selection(failures, group_findings(recovered), last_caught)

    def _explain_failure(self, failure: Finding, run_offset: int) -> Finding:
        """Attach a probable cause to `failure`, if it states none."""
        window = self._unexplained_windows.get(failure.offset)
        if not (window and heuristics.is_unexplained(failure)):
            return failure
        # Lines before a recovered error belong to that error.
        earlier_offsets = (
            finding.offset
            for finding in self._findings
            if finding.offset < run_offset and finding.recovery is not Recovery.HANDLED
        )
        return heuristics.attach_probable_cause(
            failure, window, self._candidates, min_offset=max(earlier_offsets, default=0)
        )

    def finish(self) -> LogFacts:
        """Complete the scan, and return its results."""
        self._read_wide_block(self._wide_blocks.flush())
        for skipped_group in self._failure_sampler.get_skipped_groups():
            self._read_skipped_group(skipped_group)
        for skipped_group in self._metadata_sampler.get_skipped_groups():
            self._metadata.read_line(skipped_group.window)
        selection = self._select_failures()
        findings = [
            self._name_subcommand(self._resolve_references(finding))
            for finding in selection.failures[:MAX_FAILURES]
        ]
        failure_offset = findings[0].offset if findings else self._size
        recovered = list(map(self._resolve_references, selection.recovered[:MAX_FAILURES]))
        environments = self._collect_environments([*findings, *self._findings])
        anomalies = (*self._losses.get_findings(), *self._recompiles.get_findings())
        metadata = self._metadata
        exits = metadata.get_values("compiler_exit")
        is_compiler_output = self._origin == "job" and self._compile_references.compile
        return LogFacts(
            self._name,
            tuple(findings),
            tuple(recovered),
            selection.last_caught,
            last_line=self._get_last_line_offset(),
            run_offset=self._runs.find_last_run_offset(self._findings),
            offsets=tuple(
                dict.fromkeys(
                    candidate.offset for candidate in (*findings, *anomalies, *recovered[:1])
                )
            ),
            packages=metadata.get_packages(),
            ami=metadata.get_first_value("ami"),
            region=metadata.get_region(),
            instance_type=metadata.get_unique_value("instance_type"),
            python_version=metadata.get_first_value("python_version"),
            workload=metadata.get_workload(),
            model=metadata.get_model(),
            command=metadata.find_command(failure_offset),
            settings=self._settings.finish(failure_offset),
            environments=environments,
            compile=self._compile_references.compile,
            origin="compiler" if is_compiler_output else self._origin,
            compiler_exit=int(exits[-1]) if exits else None,
            libraries=deduplicate_texts(
                directory.rstrip("/") for directory in metadata.get_values("library")
            ),
            core_dumps=deduplicate_texts(metadata.get_values("core_dump")),
            artifact_directories=deduplicate_texts(metadata.get_artifact_directories()),
            anomalies=anomalies,
        )

    def _resolve_references(self, finding: Finding) -> Finding:
        references = self._compile_references | finding.references
        if finding.kind == "compiler" and not references.compile:
            nearby = extract_references(self._metadata.find_nearest_compile_command(finding.offset))
            if not references.has_conflict_with(nearby):
                references |= nearby
        return replace(finding, references=references)

    def _name_subcommand(self, finding: Finding) -> Finding:
        """Add the compiler's subcommand to `finding`, if it states only an exit status."""
        if not finding.message.startswith("Subcommand returned with"):
            return finding
        subcommand = self._metadata.find_preceding_value("compiler_subcommand", finding.offset)
        message = f"{subcommand}: {finding.message}" if subcommand else finding.message
        return replace(finding, message=message)

    def _get_last_line_offset(self) -> int | None:
        if not self._tail:
            return None
        return self._tail.offset + find_line_span(self._tail.data, self._tail.hit)[0]

    def _collect_environments(self, findings: list[Finding]) -> tuple[str, ...]:
        sites = deduplicate_texts(site for finding in findings for site in finding.environments)
        commands = (
            self._compile_references.compile,
            *(finding.references.compile for finding in findings),
        )
        prefixes = [command[0].rpartition("/bin/")[0] for command in commands if command]
        prefixes += self._metadata.get_values("environment")
        unseen = (p for p in prefixes if p and not any(site.startswith(f"{p}/") for site in sites))
        return deduplicate_texts((*sites, *unseen))


def scan_blocks(
    name: str, origin: Origin, blocks: Iterable[Block], source_code: Iterable[Block] = ()
) -> LogFacts:
    """Scan `blocks`, the complete content of the log `name`, and then its `source_code`."""
    scanner = LogScanner(name, origin)
    for block in blocks:
        scanner.feed(block)
    for block in source_code:
        scanner.feed_source_code(block)
    return scanner.finish()


def scan_text(name: str, data: bytes) -> LogFacts:
    """Scan `data`, the complete content of the log `name`."""
    return scan_blocks(name, infer_member_origin(name), [Block.from_bytes(data)])
