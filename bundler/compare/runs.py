"""Compare two graphs of one run, or this run with a successful baseline."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations, product

from msgspec.structs import replace

from bundler.collect.inputs import load_graph
from bundler.diagnose.evidence import RawBundle
from bundler.diagnose.headlines import format_headline
from bundler.graphs.formats import GraphFormat, read_graph
from bundler.model.errors import BundlerError
from bundler.model.report import Baseline, Change
from bundler.redact.graphs import scan_and_redact_graph
from bundler.redact.registry import SensitiveValueRegistry
from bundler.redact.standalone import (
    scan_and_redact_report,
)
lazy from bundler.archive.reading import Bundle
lazy from bundler.compare.reports import iter_changes
lazy from bundler.graphs.diff.comparison import summarize_difference

_MAX_COMPARED_GRAPHS = 4

GraphPair = tuple[GraphFormat, GraphFormat]


def add_recompile_reason(raw: RawBundle, registry: SensitiveValueRegistry) -> RawBundle:
    """Return `raw` with the difference between its two most similar graphs.

    Applies only if the job recompiled repeatedly or was reported as slow.
    """
    report = raw.report
    recompile_failure = next(
        (failure for failure in report.failures if failure.kind == "performance"), None
    )
    difference = None
    if raw.graphs[1:] and (recompile_failure or report.words.symptom == "slow"):
        with suppress(BundlerError):
            oldest_first = _load_redacted_graphs(raw, registry)[::-1]
            difference = _diff_most_similar_pair(list(combinations(oldest_first, 2)))
    if not difference:
        return raw
    if not recompile_failure:
        note = f"Of the last graphs that ran, the two most alike differ in {difference}"
        return raw.replace_report_fields(notes=(*report.notes, note))
    first_line = recompile_failure.message.partition("\n")[0]
    explained = replace(
        recompile_failure, message=f"{first_line}\nTwo of the graphs differ in {difference}"
    )
    failures = (
        explained if failure is recompile_failure else failure for failure in report.failures
    )
    return raw.replace_report_fields(failures=tuple(failures))


def add_baseline_comparison(
    raw: RawBundle, baseline_bundle: Bundle, registry: SensitiveValueRegistry
) -> RawBundle:
    """Return `raw` with its changes relative to `baseline_bundle`.

    Both runs are redacted with `registry` before comparison, so redaction does not appear as a
    change.
    """
    registry.add_hosts(baseline_bundle.report.kept_hosts)
    baseline_report = scan_and_redact_report(registry, baseline_bundle.report).value
    differences = list(
        iter_changes(baseline_report, scan_and_redact_report(registry, raw.report).value)
    )
    with suppress(BundlerError):  # keep the other changes if a graph is unreadable
        if difference := _diff_most_similar_pair(
            list(
                product(
                    _load_redacted_bundle_graphs(baseline_bundle, registry),
                    _load_redacted_graphs(raw, registry),
                )
            )
        ):
            differences.append(Change("graph", None, difference))
    failure = format_headline(baseline_report.failures[0]) if baseline_report.failures else None
    baseline = Baseline(
        baseline_report.sdk.format_label(" or ") or None,
        baseline_report.created,
        failure,
        tuple(differences),
    )
    return raw.replace_report_fields(baseline=baseline)


def _load_redacted_bundle_graphs(
    bundle: Bundle, registry: SensitiveValueRegistry
) -> list[GraphFormat]:
    paths = [graph.path for graph in bundle.report.graphs if graph.path in bundle.members]
    return [
        _redact_copy(load_graph(bundle.members[path].open), registry)
        for path in paths[:_MAX_COMPARED_GRAPHS]
    ]


def _load_redacted_graphs(raw: RawBundle, registry: SensitiveValueRegistry) -> list[GraphFormat]:
    return [_redact_copy(graph.load(), registry) for graph in raw.graphs[:_MAX_COMPARED_GRAPHS]]


def _redact_copy(graph: GraphFormat, registry: SensitiveValueRegistry) -> GraphFormat:
    """Return a redacted copy of `graph`, because a diff quotes constants and names."""
    copy = read_graph(graph.to_bytes())
    return read_graph(scan_and_redact_graph(registry, copy, keep_weights=False).value.data)


def _diff_most_similar_pair(pairs: Sequence[GraphPair]) -> str | None:
    """Describe the main difference of the pair in `pairs` with the closest instruction counts.

    A job has several graphs, and two variants of one graph have similar counts.
    """

    def score_similarity(pair: GraphPair) -> tuple[float, int]:
        smaller, larger = sorted(graph.count_instructions() for graph in pair)
        return smaller / max(larger, 1), larger

    return summarize_difference(*max(pairs, key=score_similarity)) if pairs else None
