"""The pipeline: read the inputs, collect evidence, diagnose, redact, render and pack."""

import time
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import NamedTuple

from bundler import __version__, online
from bundler.archive.budget import SizeBudget
from bundler.archive.outputs import OutputFile, create_bundle_files
from bundler.archive.private import prepare_private_artifacts
from bundler.cluster.remote import RemoteNode, add_reported_facts
from bundler.collect.compiles.executed_graphs import add_executed_graphs
from bundler.collect.compiles.search import find_evidence
from bundler.collect.editing import set_instance_type
from bundler.collect.inputs import InputReader
from bundler.collect.job_context.source_files import collect_message_formats
from bundler.collect.job_context.values import collect_context_values
from bundler.collect.job_evidence import JobEvidence
from bundler.collect.kernels import add_kernel_omissions
from bundler.collect.log_files import add_recent_failing_log
from bundler.collect.machine.describe import describe_machine
from bundler.collect.machine.identities import iter_identities
from bundler.collect.machine.probes import MachineProbes
from bundler.collect.processes.running_job import add_stack_sample
from bundler.collect.profiles import ProfileRequest, apply_profile_request
from bundler.collect.reproducers import add_failing_cell, add_reproducers
from bundler.collect.subjects import filter_by_subjects, read_graphs
from bundler.compare.runs import add_baseline_comparison, add_recompile_reason
from bundler.diagnose.evidence import CompileEvidence, FileSet, MachineState, RawBundle, Selection
from bundler.diagnose.failures import Diagnosis, diagnose_logs
from bundler.diagnose.hangs import apply_hang_diagnosis
from bundler.diagnose.report_builder import (
    JobOutcome,
    add_hardware_fault,
    build_raw_bundle,
    get_logged_instance,
    select_failures,
)
from bundler.diagnose.sdk.release_table import ReleaseTable
from bundler.diagnose.symptoms import add_reported_symptom
from bundler.diagnose.verdicts import decide_verdict
from bundler.model.errors import BundlerError
from bundler.model.inputs import InputFile
from bundler.model.options import ArchiveOptions, CollectOptions
from bundler.model.progress import ProgressCallback, ignore_progress
from bundler.model.report import FORMAT_VERSION, Omission, Report
from bundler.redact.bundle import BundleRedactor, add_file_records, create_report_member
from bundler.redact.redacted import BundleMember, Redacted
from bundler.redact.registry import SensitiveValueRegistry
from bundler.redact.standalone import (
    scan_and_redact_file_name,
)
from bundler.redact.user_lines import UserLineCollector
from bundler.redact.value_digests import attach_digests
from bundler.render.documents import Documents, render_documents
from bundler.render.filing import Filing, build_filing
lazy from bundler.archive.reading import Bundle
lazy from bundler.cluster.merging import merge_nodes
lazy from bundler.cluster.protocol import Cluster, NodeRequest, NodeResult
lazy from bundler.compare.follow_ups import add_follow_up
lazy from bundler.render.page import write_issue_page


class BundlePlan(NamedTuple):
    """The options and optional steps of one run of the bundle command."""

    collect_options: CollectOptions
    archive_options: ArchiveOptions
    cluster: Cluster | None = None
    baseline: Bundle | None = None
    profile_request: ProfileRequest | None = None
    is_follow_up: bool = False  # `baseline` is the bundle of an open ticket


class CollectionResult(NamedTuple):
    """One machine's evidence, and the diagnoses from which its report was built."""

    raw: RawBundle
    diagnoses: list[Diagnosis]


class PublishResult(NamedTuple):
    """The output files, their public report, and where to file the issue."""

    report: Redacted[Report]
    bundle: OutputFile
    issue: OutputFile | None = None
    page: OutputFile | None = None
    filing: Filing | None = None
    is_support_case: bool = False
    unmatched_words: Sequence[str] = ()  # the `--redact` texts that replaced nothing
    is_encrypted: bool = False


class _MachineEvidence(NamedTuple):
    """The result of the steps that a bundle and `explain` share."""

    base_report: Report
    files: FileSet
    diagnoses: list[Diagnosis]
    compile_evidence: CompileEvidence
    release_table: ReleaseTable
    state: MachineState | None


def collect_bundle(
    job: JobEvidence,
    plan: BundlePlan,
    registry: SensitiveValueRegistry,
    progress: ProgressCallback = ignore_progress,
) -> RawBundle:
    """Collect and diagnose the evidence of `job`, and add what `plan` requests."""
    if plan.cluster:
        raw = _collect_cluster(plan.cluster, job, plan, registry, progress)
    else:
        raw = collect_evidence(job, plan.collect_options, registry, progress).raw
    raw = add_reported_symptom(raw)
    if plan.baseline:
        raw = add_baseline_comparison(raw, plan.baseline, registry)
    if plan.baseline and plan.is_follow_up:
        raw = add_follow_up(raw, plan.baseline.report, registry)
    reader = InputReader(registry, progress)
    if plan.collect_options.should_include_cell:
        raw = add_failing_cell(raw, reader)
    if plan.profile_request:
        raw = apply_profile_request(plan.profile_request, raw, job.machine, reader)
    if plan.collect_options.online:
        raw = online.add_duplicate_issues(raw, registry)
    return raw


def collect_evidence(
    job: JobEvidence,
    options: CollectOptions,
    registry: SensitiveValueRegistry,
    progress: ProgressCallback = ignore_progress,
    hint: Sequence[Diagnosis] | None = None,
) -> CollectionResult:
    """Collect and diagnose the evidence on one machine.

    On a cluster node, `hint` holds the diagnoses from the job's output.
    """
    reader = InputReader(registry, progress)
    skipped = _prepare_collection(job, registry)
    if options.should_search_for_log:
        job, log_search = add_recent_failing_log(job)
        skipped = FileSet.from_parts(skipped, log_search)
    found = _diagnose_machine(job, options, registry, reader, skipped, hint, is_for_bundle=True)
    graphs = read_graphs(job, options, reader, found.compile_evidence, found.diagnoses)
    included = map(reader.read_included_file, job.includes)
    raw = build_raw_bundle(
        *found._replace(files=FileSet.from_parts(found.files, graphs, *included))
    )
    raw = add_stack_sample(raw, job, reader)
    raw = apply_hang_diagnosis(raw, job.processes)
    raw = add_executed_graphs(raw, job, options, reader)
    raw = add_recompile_reason(raw, registry)
    return CollectionResult(
        add_kernel_omissions(filter_by_subjects(raw, options), job.machine), found.diagnoses
    )


def _diagnose_machine(
    job: JobEvidence,
    options: CollectOptions,
    registry: SensitiveValueRegistry,
    reader: InputReader,
    skipped: FileSet,
    hint: Sequence[Diagnosis] | None = None,
    *,
    is_for_bundle: bool,
) -> _MachineEvidence:
    """Read the logs of `job`, probe its machine and select the failures.

    Only a bundle needs the compile artifacts and listings, and tolerates unreadable logs.
    """
    registry.add_values(collect_context_values(job.machine, job.logs))
    registry.add_message_formats(collect_message_formats(job.machine))
    release_table, release_omissions = online.load_release_table(options.online)
    with closing(MachineProbes(job, options)) as probes:
        logs = reader.read_logs(job.logs)
        primary_diagnosis = next(
            iter(diagnose_logs(logs.facts, exit_code=job.status) or hint or ()), None
        )
        compile_evidence = CompileEvidence()
        if is_for_bundle:
            compile_evidence = find_evidence(
                job, options, reader, logs, primary_diagnosis, is_cluster_node=hint is not None
            )
        elif job.logs:
            _require_logs(logs, 1)
        facts = [*logs.facts, *compile_evidence.files.facts]
        base_report, listings, account_id = describe_machine(job, options, reader, facts)
        base_report = add_reported_facts(base_report, job)
        base_report = set_instance_type(base_report, options.instance_type)
        registry.add_value("account", account_id)
        probe_files, state = probes.collect_results(reader, base_report, primary_diagnosis)
    files = FileSet.from_parts(
        skipped,
        FileSet(omitted=release_omissions),
        logs,
        compile_evidence.files,
        listings if is_for_bundle else FileSet(),
        probe_files,
    )
    outcome = JobOutcome(
        job.status,
        job.cluster_report.failures if job.cluster_report else (),
        has_logs=bool(job.logs),
        has_start_time=job.start_time is not None,
    )
    diagnoses = select_failures(outcome, files, compile_evidence)
    diagnoses = add_hardware_fault(diagnoses, state, primary_diagnosis)
    return _MachineEvidence(base_report, files, diagnoses, compile_evidence, release_table, state)


def _collect_cluster(
    cluster: Cluster,
    job: JobEvidence,
    plan: BundlePlan,
    registry: SensitiveValueRegistry,
    progress: ProgressCallback,
) -> RawBundle:
    """Merge the job's output, collected locally, with the evidence from the nodes of `cluster`."""
    options = plan.collect_options
    registry.add_hosts(cluster.nodes)
    job = cluster.add_job_evidence(job, options)
    job_result = collect_evidence(job, options, registry, progress)
    request = NodeRequest.from_cluster(
        cluster, job, options, plan.archive_options, registry.options, job_result.diagnoses
    )
    progress(f"Collecting from {len(cluster.nodes)} nodes", 0, None)
    nodes: dict[str, NodeResult] = {}
    for name, node in cluster.collect_nodes(request, InputReader(registry, progress)):
        if isinstance(node, RemoteNode):
            registry.add_identities(node.identities)
            registry.add_arguments(node.arguments)
            node = node.complete_bundle(
                collect_evidence(
                    node.evidence, request.to_collect_options(), registry, progress, hint=()
                ).raw
            )
        nodes[name] = node
    return merge_nodes(
        nodes,
        registry,
        cluster.attribute_failures(job_result.raw),
        get_node_name=registry.create_redactor().get_node_name,
    )


def explain_logs(
    files: Sequence[InputFile],
    registry: SensitiveValueRegistry,
    progress: ProgressCallback = ignore_progress,
    *,
    skipped: Sequence[Omission] = (),
    require_all: bool = True,
    is_online: bool = False,
) -> Redacted[Report]:
    """Diagnose the log `files` without examining the machine. `skipped` lists unopened inputs.

    Raise BundlerError if no log is readable, or if any is unreadable and `require_all` is true.
    """
    logs = InputReader(registry, progress).read_logs(files)
    _require_logs(logs, len(files) if require_all else 1)
    release_table, omitted = online.load_release_table(is_online)
    base_report = Report(instance=get_logged_instance(logs.facts), omitted=(*skipped, *omitted))
    raw = build_raw_bundle(
        base_report, logs, diagnose_logs(logs.facts), CompileEvidence(), release_table
    )
    return _build_redacted_report(raw, registry, is_online)


def examine_machine(
    job: JobEvidence,
    options: CollectOptions,
    registry: SensitiveValueRegistry,
    progress: ProgressCallback = ignore_progress,
) -> Redacted[Report]:
    """Check a machine and its installation, and diagnose `job.logs` as that machine's logs."""
    reader = InputReader(registry, progress)
    skipped = _prepare_collection(job, registry)
    raw = build_raw_bundle(
        *_diagnose_machine(job, options, registry, reader, skipped, is_for_bundle=False)
    )
    return _build_redacted_report(raw, registry, options.online)


def write_archive(
    raw: RawBundle,
    registry: SensitiveValueRegistry,
    options: ArchiveOptions,
    output: OutputFile,
    progress: ProgressCallback = ignore_progress,
) -> Documents:
    """Redact `raw` and write it to `output` within the size limit in `options`.

    Texts are redacted while they are packed, so an oversized archive is rewritten from the start.
    """
    created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    raw = raw.replace_report_fields(
        format=FORMAT_VERSION,
        tool=f"neuron-bundle {__version__}",
        created=created,
        verdict=decide_verdict(raw.report),
    )
    raw, options = prepare_private_artifacts(raw, registry, options)
    raw = attach_digests(add_reproducers(raw), registry)
    bundle_redactor = BundleRedactor(
        registry, raw, keep_weights=options.keep_weights, is_encrypted=bool(options.passphrase)
    )
    budget = SizeBudget(options, raw, bundle_redactor.graphs)
    while True:
        documents = _pack_archive(
            bundle_redactor, budget.select_content(), registry, options, output, progress
        )
        if budget.check_size(output.get_size()):
            return documents


def _pack_archive(
    bundle_redactor: BundleRedactor,
    selection: Selection,
    registry: SensitiveValueRegistry,
    options: ArchiveOptions,
    output: OutputFile,
    progress: ProgressCallback = ignore_progress,
) -> Documents:
    """Write one archive containing `selection` and the rendered documents to `output`."""
    bundle_name = scan_and_redact_file_name(registry, output.path.name)
    archive = output.start_archive(bundle_name, options)
    user_lines = UserLineCollector() if options.template else None
    documents: Documents

    def iter_members() -> Generator[Redacted[BundleMember]]:
        """Yield the evidence, then the documents and the report, which list earlier members."""
        nonlocal documents
        yield from bundle_redactor.iter_members(selection, progress, user_lines)
        report = add_file_records(bundle_redactor.build_report(), archive.files)
        documents = render_documents(report, registry, options.template, bundle_name)
        yield from documents.members
        yield create_report_member(add_file_records(report, archive.files))

    with closing(iter_members()) as ordered_members:
        archive.write_members(ordered_members)
    return documents._replace(
        user_lines=user_lines.list_lines() if user_lines else None,
        unmatched_words=bundle_redactor.list_unmatched_words(),
    )


def publish_bundle(
    raw: RawBundle,
    registry: SensitiveValueRegistry,
    options: ArchiveOptions,
    progress: ProgressCallback = ignore_progress,
) -> PublishResult:
    """Write the bundle and, if `options` has a template, the issue and the page next to it."""
    with create_bundle_files(options) as (bundle, *issue_outputs):
        documents = write_archive(raw, registry, options, bundle, progress)
        result = PublishResult(
            documents.report,
            bundle,
            unmatched_words=documents.unmatched_words,
            is_encrypted=bool(options.passphrase),
        )
        if not (options.template and documents.issue):
            return result
        issue, page = issue_outputs
        issue.write(documents.issue)
        is_support_case = options.template.is_support_case
        name = scan_and_redact_file_name(registry, bundle.path.name).value
        filing = None if is_support_case else build_filing(documents.report, registry, name)
        write_issue_page(page, bundle, documents, registry, options, filing)
    return result._replace(issue=issue, page=page, filing=filing, is_support_case=is_support_case)


def _prepare_collection(job: JobEvidence, registry: SensitiveValueRegistry) -> FileSet:
    """Add the machine's identities and the job's variables and arguments to `registry`.

    Return an omission for each file system that does not respond.
    """
    skipped = FileSet()
    for mount in job.machine.skip_hung_mounts():
        skipped.add_omission(f"everything in {mount}", "its file system does not answer")
    registry.add_identities(iter_identities(job.machine))
    registry.add_variables(job.processes.variables)
    for argv in job.processes.commands:
        registry.add_arguments(argv)
    return skipped


def _require_logs(logs: FileSet, min_count: int) -> None:
    """Raise BundlerError if `logs` contains fewer than `min_count` readable logs."""
    if len(logs.texts) < min_count:
        raise BundlerError(f"cannot explain {logs.omitted[0].what}: {logs.omitted[0].why}")


def _build_redacted_report(
    raw: RawBundle, registry: SensitiveValueRegistry, is_online: bool
) -> Redacted[Report]:
    raw = raw.replace_report_fields(verdict=decide_verdict(raw.report))
    if is_online:
        raw = online.add_duplicate_issues(raw, registry)
    return BundleRedactor(registry, raw).build_report()
