"""Merging of several nodes' evidence into one raw bundle that stores each distinct file once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from bundler.cluster.attribution import (
    JOB_LEVEL,
    AttributedFailure,
    find_node_differences,
    rank_failures,
)
from bundler.cluster.protocol import NodeResult
from bundler.cluster.remote import fill_missing_fields
from bundler.cluster.stacks import merge_node_stacks
from bundler.collect.processes.running_job import add_log_idle_time
from bundler.diagnose.evidence import (
    FAILING_GRAPH,
    FileSet,
    GraphItem,
    RawBundle,
    TextItem,
    reserve_unique_name,
)
from bundler.diagnose.hangs import apply_cluster_hang_diagnosis
from bundler.model.members import (
    NODE_DIRECTORY,
    is_node_member,
)
from bundler.model.report import Failure, NodeRecord, Omission, RedactionCount, Report
from bundler.redact.registry import SensitiveValueRegistry
from bundler.render.formatting import format_count, format_names

PathsByNode = dict[str, dict[str, str]]  # node name -> original file name -> name in the bundle

_MAX_FAILURES_WITH_GRAPHS = 4


class _StoredFiles(NamedTuple):
    """The distinct files of all nodes, and the bundle path of each node's files."""

    files: FileSet
    paths: PathsByNode


def merge_nodes(
    nodes: Mapping[str, NodeResult],
    registry: SensitiveValueRegistry,
    job: RawBundle | None = None,
    get_node_name: Callable[[str], str] = str,
) -> RawBundle:
    """Merge `nodes` and the job-level output `job` into one raw bundle.

    The failing node's files have the same paths as in a single-machine bundle. Other nodes' files
    are under `nodes/`. `get_node_name` returns a node's name in the bundle.
    """
    bundles = {JOB_LEVEL: _apply_node_names(job, get_node_name)} if job else {}
    missing = []
    for node, result in nodes.items():
        if isinstance(result, RawBundle):
            bundles[get_node_name(node)] = result
        else:
            missing.append(NodeRecord(get_node_name(node), False, str(result)))
    reports = merge_node_stacks({name: bundle.report for name, bundle in bundles.items()})
    attributed_failures = rank_failures(reports, registry)
    failing_node = _select_failing_node(attributed_failures, list(bundles))
    files, paths = _store_files(bundles, failing_node, attributed_failures)
    collected = [
        NodeRecord(name, True, files=tuple(paths[name].values()))
        for name in bundles
        if name != JOB_LEVEL
    ]
    report = structs.replace(
        _combine_reports(reports[failing_node], reports.get(JOB_LEVEL, reports[failing_node])),
        failures=_rename_logs(attributed_failures, paths),
        recovered=_rename_logs(_rank_recovered(reports, attributed_failures, registry), paths),
        nodes=(*collected, *missing),
        differences=tuple(find_node_differences(reports)),
        hidden=_merge_redaction_counts(reports, paths),
        omitted=(
            *(
                Omission(f"node {missing_node.name}", missing_node.why or "", unread=True)
                for missing_node in missing
            ),
            *_merge_omissions(bundles),
        ),
    )
    raw = RawBundle(report).add_files(files)
    if job and report.stacks:
        raw = add_log_idle_time(raw)
    return apply_cluster_hang_diagnosis(raw, is_running=job is not None)


def _rank_recovered(
    reports: Mapping[str, Report],
    failures: Sequence[AttributedFailure],
    registry: SensitiveValueRegistry,
) -> list[AttributedFailure]:
    """Merge the recovered errors in `reports`, except those that are `failures` on another node."""
    fingerprints = {attributed.failure.fingerprint for attributed in failures}
    ranked = rank_failures(
        {
            name: structs.replace(report, failures=report.recovered)
            for name, report in reports.items()
        },
        registry,
    )
    return [
        attributed for attributed in ranked if attributed.failure.fingerprint not in fingerprints
    ]


def _rename_logs(failures: Sequence[AttributedFailure], paths: PathsByNode) -> tuple[Failure, ...]:
    return tuple(_rename_failure_logs(failure, paths[node]) for failure, node in failures)


def _rename_failure_logs(failure: Failure, paths: Mapping[str, str]) -> Failure:
    outlines = tuple(
        structs.replace(outline, log=paths[outline.log])
        for outline in failure.outlines
        if outline.log in paths
    )
    return structs.replace(failure, log=paths.get(failure.log or ""), outlines=outlines)


def _apply_node_names(job: RawBundle, get_node_name: Callable[[str], str]) -> RawBundle:
    failures = (
        structs.replace(failure, nodes=tuple(map(get_node_name, failure.nodes)))
        for failure in job.report.failures
    )
    return job.replace_report_fields(failures=tuple(failures))


def _select_failing_node(
    attributed_failures: Sequence[AttributedFailure], names: Sequence[str]
) -> str:
    if attributed_failures and attributed_failures[0].reporting_node != JOB_LEVEL:
        return attributed_failures[0].reporting_node
    candidates = attributed_failures[0].failure.nodes if attributed_failures else ()
    return next(
        (name for name in (*candidates, *names) if name in names and name != JOB_LEVEL), JOB_LEVEL
    )


def _combine_reports(node_report: Report, job_report: Report) -> Report:
    """Return `node_report`, the failing node's report, completed from `job_report`."""
    sdk_report = (
        node_report if node_report.sdk.closest or not job_report.sdk.closest else job_report
    )
    return structs.replace(
        node_report,
        sdk=sdk_report.sdk,
        packages=sdk_report.packages,
        run=job_report.run if job_report.run.command else node_report.run,
        compile=node_report.compile or job_report.compile,
        words=fill_missing_fields(job_report.words, node_report.words),
        job_settings=fill_missing_fields(job_report.job_settings, node_report.job_settings),
        instance=fill_missing_fields(node_report.instance, job_report.instance),
        notes=tuple(dict.fromkeys((*job_report.notes, *node_report.notes))),
    )


def _store_files(
    bundles: Mapping[str, RawBundle],
    failing_node: str,
    attributed_failures: Sequence[AttributedFailure],
) -> _StoredFiles:
    nodes_with_graphs = {
        failing_node,
        JOB_LEVEL,
        *(
            attributed.reporting_node
            for attributed in attributed_failures[:_MAX_FAILURES_WITH_GRAPHS]
        ),
    }
    files = FileSet()
    paths: PathsByNode = {node: {} for node in bundles}
    names_by_digest: dict[str | None, str] = {}
    used_names: set[str] = set()
    for node in sorted(bundles, key=lambda node: (node != failing_node, node != JOB_LEVEL)):
        is_top_level = node in (failing_node, JOB_LEVEL)
        directory = "" if is_top_level else f"{NODE_DIRECTORY}{node}/"
        items: list[GraphItem | TextItem] = [*bundles[node].graphs, *bundles[node].texts]
        for item in items:
            if item.digest and item.digest in names_by_digest:
                paths[node][item.name] = names_by_digest[item.digest]
                continue
            if isinstance(item, GraphItem) and node not in nodes_with_graphs:
                files.add_omission("other nodes' graphs", "one graph for each failure is kept")
                continue
            name = reserve_unique_name(directory + item.name, used_names)
            paths[node][item.name] = names_by_digest[item.digest] = name
            if isinstance(item, GraphItem):
                files.graphs.append(item.copy_with_name(name))
            else:
                files.texts.append(
                    replace(item, name=name, weight=2.0 * len(bundles) if is_top_level else 1.0)
                )
    return _StoredFiles(files, paths)


def _merge_redaction_counts(
    reports: Mapping[str, Report], paths: PathsByNode
) -> tuple[RedactionCount, ...]:
    """Merge the redaction counts, aggregating all files under `nodes/` to limit report size."""
    counts: Counter[tuple[str, str, str]] = Counter()
    for node, report in reports.items():
        for entry in report.hidden:
            file = paths[node].get(entry.file, entry.file)
            if is_node_member(file):
                counts[NODE_DIRECTORY, entry.rule, entry.kind] += entry.count
            else:
                counts |= Counter({(file, entry.rule, entry.kind): entry.count})
    return tuple(RedactionCount(*key, count) for key, count in counts.items())


def _merge_omissions(bundles: Mapping[str, RawBundle]) -> list[Omission]:
    nodes_by_omission: dict[Omission, list[str]] = defaultdict(list)
    has_graph = any(bundle.graphs for bundle in bundles.values())
    for node, bundle in bundles.items():
        for omission in bundle.report.omitted:
            if not (has_graph and omission.what == FAILING_GRAPH):
                nodes_by_omission[omission].append(node)
    return [_append_node_names(omission, nodes) for omission, nodes in nodes_by_omission.items()]


def _append_node_names(omission: Omission, reporting_nodes: Sequence[str]) -> Omission:
    nodes = [node for node in reporting_nodes if node != JOB_LEVEL]
    if not nodes:
        return omission
    node_summary = format_names(nodes) if len(nodes) < 3 else format_count(len(nodes), "node")
    return structs.replace(omission, what=f"{omission.what} (on {node_summary})")
