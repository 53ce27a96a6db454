"""Redact a whole raw bundle. A file that cannot be redacted is omitted, and the report lists it."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from bundler.diagnose.evidence import GraphItem, RawBundle, Selection, TextItem, reserve_unique_name
from bundler.graphs.formats import StrippedGraph
from bundler.logs.escapes import strip_ansi_codes
from bundler.logs.spans import Span
from bundler.model.errors import describe_error
from bundler.model.members import DIRECTORIES_BY_ORIGIN
from bundler.model.progress import ProgressCallback, ignore_progress
from bundler.model.report import (
    REPORT_NAME,
    Failure,
    FileRecord,
    Graph,
    KeepChoices,
    Omission,
    RedactionCount,
    Report,
)
from bundler.model.units import format_size
from bundler.redact.editor import KEPT_RULE
from bundler.redact.graphs import scan_and_redact_graph
from bundler.redact.outlines import read_outline, remove_phrases
from bundler.redact.policy import get_archive_policy
from bundler.redact.redacted import _CONSTRUCTOR_TOKEN, BundleMember, Redacted
from bundler.redact.redactor import BINARY_MASK, BlockObserver, MaskCounts
from bundler.redact.registry import SensitiveValueRegistry
from bundler.redact.standalone import (
    scan_and_redact_report,
)
from bundler.redact.user_lines import UserLineCollector

_CUT_MARKER = b"\n[neuron-bundle: %s cut here to fit the size limit]\n"
_GRAPH_CHUNK_BYTES = 1 << 22
_STDOUT_MEMBER = f"{DIRECTORIES_BY_ORIGIN['job']}stdout.log"


class _RedactedGraph(NamedTuple):
    record: Graph
    stripped: Redacted[StrippedGraph]
    counts: MaskCounts


class BundleRedactor:
    """Redacts the graphs and excerpts once, and the texts at each attempt to pack an archive."""

    def __init__(
        self,
        registry: SensitiveValueRegistry,
        raw: RawBundle,
        *,
        keep_weights: bool = False,
        is_encrypted: bool = False,
    ) -> None:
        self._registry = registry
        self._policy = get_archive_policy(registry.options)
        self._raw = raw
        self._omitted: list[Omission] = []
        registry.add_public_versions(package.version for package in raw.report.packages)
        registry.add_report(raw.report)
        self._graphs = self._redact_graphs(keep_weights)
        self._member_names = self._redact_member_names()
        # An outline is public text, so it needs the field policy and a log that may be published.
        self._has_outlines = not (is_encrypted or registry.options.keep_output)
        leading = raw.report.leading_failure
        self._leading_fingerprint = leading.fingerprint if leading else None
        self._failures = tuple(map(self._add_excerpt, raw.report.failures))
        self._recovered = tuple(map(self._add_excerpt, raw.report.recovered))
        self._last_lines = raw.report.last_lines if self._failures else self._redact_last_lines()
        # The state of the latest attempt:
        self._written_graphs: list[Graph] = []
        self._attempt_omissions: list[Omission] = []
        self._counts_by_member: dict[str, MaskCounts] = defaultdict(Counter)

    @property
    def graphs(self) -> dict[str, bytes]:
        """The bytes of each redacted graph, by its unredacted name."""
        return {graph.record.path: graph.stripped.value.data for graph in self._graphs}

    def iter_members(
        self,
        selection: Selection,
        progress: ProgressCallback = ignore_progress,
        user_lines: UserLineCollector | None = None,
    ) -> Generator[Redacted[BundleMember]]:
        """Yield the selected graphs and texts. Exhaust each member before requesting the next."""
        self._written_graphs = []
        self._attempt_omissions = list(selection.omitted)
        self._counts_by_member.clear()
        for graph in self._graphs:
            if graph.record.path in selection.graphs:
                self._written_graphs.append(graph.record)
                self._counts_by_member[graph.record.path] = graph.counts
                yield _create_graph_member(self._member_names[graph.record.path], graph.stripped)
        yield from self._iter_text_members(selection, progress, user_lines)

    def build_report(self) -> Redacted[Report]:
        """Redact the report. Call this last: it lists the redactions and cuts of all members."""
        raw = self._raw.report
        options = self._registry.options
        report = replace(
            raw,
            failures=self._failures,
            recovered=self._recovered,
            last_lines=self._last_lines,
            graphs=tuple(self._written_graphs),
            omitted=tuple(dict.fromkeys((*raw.omitted, *self._omitted, *self._attempt_omissions))),
            kept=KeepChoices(options.keep_words, options.keep_names, options.keep_output),
            files=(),
        )
        if report.request and not report.graphs:  # graphs were found, but not included
            items = (
                replace(entry, met=entry.met and entry.item != "graphs")
                for entry in report.request.items
            )
            report = replace(report, request=replace(report.request, items=tuple(items)))
        counts = self._counts_by_member[REPORT_NAME] = MaskCounts()
        self._registry.add_report(report)
        redactor = self._registry.create_redactor()
        redacted = redactor.redact_report(report, self._policy, self._member_names, counts).value
        hidden = self._count_redactions(redacted.hidden)
        return Redacted(
            replace(redacted, hidden=hidden, kept_hosts=self._list_kept_hosts()), _CONSTRUCTOR_TOKEN
        )

    def list_unmatched_words(self) -> list[str]:
        """Return the `--redact` texts that replaced nothing. Call this after `build_report`."""
        get_pseudonym = self._registry.create_redactor().get_pseudonym
        used = {mask.text for counts in self._counts_by_member.values() for mask in counts}
        words = self._registry.options.redact_words
        return [word for word in words if get_pseudonym("word", word.strip()).encode() not in used]

    @contextmanager
    def _record_errors_as_omissions(self, subject: str, reason_prefix: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._omitted.append(Omission(subject, reason_prefix + describe_error(error)))

    def _redact_graphs(self, keep_weights: bool) -> list[_RedactedGraph]:
        for item in self._raw.graphs[1:]:  # a later graph may identify a value in the first
            with self._record_errors_as_omissions(item.name, "it could not be cleaned: "):
                self._registry.add_graph(item.load())
        redacted_graphs = []
        for item in self._raw.graphs:
            with self._record_errors_as_omissions(item.name, "it could not be cleaned: "):
                redacted_graphs.append(self._redact_graph(item, keep_weights))
        return redacted_graphs

    def _redact_graph(self, item: GraphItem, keep_weights: bool) -> _RedactedGraph:
        graph = item.load()
        counts: MaskCounts = Counter()
        redacted = scan_and_redact_graph(
            self._registry, graph, counts, keep_weights=keep_weights or item.is_stripped
        )
        stripped = redacted.value
        record = replace(
            item.record,
            instructions=graph.count_instructions(),
            kernel_files=tuple(graph.find_kernel_files()),
        )
        if not item.is_stripped:
            record = replace(
                record,
                constants_replaced=stripped.replaced_count,
                small_arrays_kept=stripped.kept_count,
                weights_kept=keep_weights,
            )
        for content in stripped.dropped_content:
            self._omitted.append(Omission(f"{content} in {record.path}", "they cannot be cleaned"))
        return _RedactedGraph(record, redacted, counts)

    def _redact_member_names(self) -> dict[str, str]:
        names = [*(text.name for text in self._raw.texts), *self.graphs]
        self._registry.add_file_names(names)
        portable_names = self._registry.create_redactor().redact_file_names(names)
        used_names: set[str] = set()
        unique_names = [reserve_unique_name(name, used_names) for name in portable_names]
        return dict(zip(names, unique_names, strict=True))

    def _add_excerpt(self, failure: Failure) -> Failure:
        failure = failure if self._has_outlines else replace(failure, outlines=())
        for text in self._raw.texts:
            if text.name == failure.log and failure.fingerprint in text.excerpt_offsets:
                with self._record_errors_as_omissions(f"the excerpt of {text.name}"):
                    offset = text.excerpt_offsets[failure.fingerprint]
                    lines, cause = self._registry.create_redactor().redact_excerpt(
                        text.source,
                        offset,
                        self._policy,
                        text.kind,
                        with_frame=bool(failure.source),
                    )
                    failure = replace(failure, excerpt=lines, excerpt_cause=cause)
                    if self._has_outlines and failure.fingerprint == self._leading_fingerprint:
                        return self._add_outlines(failure)
                    return failure
        phrases = self._registry.options.redact_words
        outlines = (remove_phrases(outline, phrases) for outline in failure.outlines)
        return replace(failure, outlines=tuple(outlines))

    def _add_outlines(self, failure: Failure) -> Failure:
        """Outline the job's log that has `failure`, and its standard output if that is another."""
        logs = [text for text in self._raw.texts if text.is_job_log]
        selected = [text for text in logs if text.name in (failure.log, _STDOUT_MEMBER)]
        redactor = self._registry.create_redactor()
        outlines = []
        for text in sorted(selected or logs[:1], key=lambda text: text.name == failure.log):
            with self._record_errors_as_omissions(f"the outline of {text.name}"):
                offset = text.excerpt_offsets.get(failure.fingerprint)
                outlines.append(read_outline(redactor, text, offset, failure.excerpt))
        return replace(failure, outlines=tuple(outline for outline in outlines if outline.lines))

    def _redact_last_lines(self) -> tuple[str, ...]:
        for text in self._raw.texts:
            if text.subject == "logs" and text.facts and text.facts.last_line is not None:
                with self._record_errors_as_omissions(f"the end of {text.name}"):
                    redactor = self._registry.create_redactor()
                    return redactor.redact_excerpt(
                        text.source, text.facts.last_line, self._policy, text.kind
                    ).lines
        return self._raw.report.last_lines

    def _iter_text_members(
        self, selection: Selection, progress: ProgressCallback, user_lines: UserLineCollector | None
    ) -> Iterator[Redacted[BundleMember]]:
        total_bytes = sum(end - start for spans in selection.spans.values() for start, end in spans)
        completed_bytes = 0

        def report_progress(chunks: Iterator[bytes]) -> Iterator[bytes]:
            nonlocal completed_bytes
            for chunk in chunks:
                yield chunk
                completed_bytes += len(chunk)
                progress("Redacting", completed_bytes, total_bytes)

        for text in self._raw.texts:
            name = self._member_names[text.name]
            observer = user_lines.create_observer(name) if user_lines else None
            chunks = report_progress(self._iter_chunks(text, selection.spans[text], observer))
            if (first := next(chunks, b"")) or not text.source.size:
                member = BundleMember(name, chain([first], chunks), text.source.size)
                yield Redacted(member, _CONSTRUCTOR_TOKEN)

    def _iter_chunks(
        self, text: TextItem, spans: Sequence[Span], observer: BlockObserver | None
    ) -> Iterator[bytes]:
        """Yield the redacted `spans` of `text`. After any error, omit the rest and record that."""
        redactor = self._registry.create_redactor()
        counts = self._counts_by_member[text.name]
        span_index = 0
        omission_subject = text.name
        try:
            for index, data in redactor.redact_spans(
                text.source, spans, self._policy, counts, text.kind, observer
            ):
                if index != span_index:
                    yield _CUT_MARKER % format_size(spans[index][0] - spans[span_index][1]).encode()
                yield data
                span_index = index
                omission_subject = f"the rest of {text.name}"
        except Exception as error:
            self._attempt_omissions.append(Omission(omission_subject, describe_error(error)))
        if counts.pop(BINARY_MASK, 0):
            self._attempt_omissions.append(
                Omission(f"binary data in {text.name}", "it cannot be redacted")
            )

    def _count_redactions(
        self, previous_counts: Iterable[RedactionCount]
    ) -> tuple[RedactionCount, ...]:
        totals = Counter(
            {(entry.file, entry.rule, entry.kind): entry.count for entry in previous_counts}
        )
        for name, counts in self._counts_by_member.items():
            for mask, count in counts.items():
                if mask.rule != KEPT_RULE:
                    totals[self._member_names.get(name, name), mask.rule, mask.category] += count
        return tuple(RedactionCount(*key, count) for key, count in sorted(totals.items()))

    def _list_kept_hosts(self) -> tuple[str, ...]:
        masks = (
            mask
            for counts in self._counts_by_member.values()
            for mask in counts
            if mask.rule == KEPT_RULE
        )
        hosts = sorted({strip_ansi_codes(mask.text).decode(errors="replace") for mask in masks})
        if not hosts:
            return ()
        report = Report(kept_hosts=tuple(hosts))
        return scan_and_redact_report(self._registry, report, self._policy).value.kept_hosts


def _create_graph_member(name: str, stripped: Redacted[StrippedGraph]) -> Redacted[BundleMember]:
    data = stripped.value.data
    chunks = (
        data[start : start + _GRAPH_CHUNK_BYTES]
        for start in range(0, len(data), _GRAPH_CHUNK_BYTES)
    )
    return Redacted(BundleMember(name, chunks, len(data)), _CONSTRUCTOR_TOKEN)


def add_file_records(report: Redacted[Report], files: Sequence[FileRecord]) -> Redacted[Report]:
    """Return `report` with the records of the written `files`, whose names are redacted already."""
    return Redacted(replace(report.value, files=tuple(files)), _CONSTRUCTOR_TOKEN)


def create_report_member(report: Redacted[Report]) -> Redacted[BundleMember]:
    data = msgspec.json.format(msgspec.json.encode(report.value)) + b"\n"
    return Redacted(BundleMember(REPORT_NAME, [data], len(data)), _CONSTRUCTOR_TOKEN)
