"""One run of the bundle command, from option validation to the final summary."""

import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from bundler.cli import prompts, terminal
from bundler.cli.args import CliArgs
from bundler.cli.inputs import open_log_files, read_piped_logs, warn_if_empty
from bundler.cli.options import load_bundle, open_input_file
from bundler.cli.redaction import (
    create_registry,
)
from bundler.collect.job_evidence import JobEvidence
from bundler.collect.profiles import (
    BUILT_IN_PROFILES,
    ProfileRequest,
    load_profile,
)
from bundler.host.files import raise_open_file_limit
from bundler.model.errors import BundlerError
from bundler.model.inputs import InputFile
from bundler.model.options import CollectOptions
from bundler.model.report import Omission
lazy from bundler import pipeline
lazy from bundler.archive.upload import check_url, upload_bundle
lazy from bundler.cli import summary
lazy from bundler.cli.private_artifacts import add_private_artifacts
lazy from bundler.cli.publishing import publish_with_fallback
lazy from bundler.cli.questionnaire import run_questionnaire
lazy from bundler.collect.machine.python_packages import read_explicit_environment
lazy from bundler.collect.processes.running_job import attach_process
lazy from bundler.diagnose.scan.scanner import scan_text
lazy from bundler.job.observers import CompletedJob
lazy from bundler.redact.registry import compile_rules_in_background
lazy from bundler.render.documents import compile_templates
lazy from bundler.render.page import compile_page_template

_NAMED_FILE_LABEL = "a file that you named"


class BundleCommand:
    """The bundle command. The constructor validates the options, before any job starts."""

    def __init__(self, args: CliArgs) -> None:
        self._args = args
        profile = load_profile(args.profile) if args.profile else BUILT_IN_PROFILES["full"]
        self._request = None
        if args.profile:
            allowed_paths = profile.paths if args.allow_paths else ()
            self._request = ProfileRequest(args.profile, profile, allowed_paths, args.answers)
        self.initial_evidence = args.build_job_evidence()
        self._options = args.build_collect_options(profile)
        if args.upload is not None:
            check_url(args.upload)
        if args.python:
            read_explicit_environment(self.initial_evidence.machine, args.python)
        baseline_name = args.baseline if args.follow_up is None else args.follow_up
        self._baseline = load_bundle(baseline_name, None) if baseline_name is not None else None
        self.archive_options = args.build_archive_options(profile)

    def run_without_job(self) -> int:
        """Bundle the existing evidence without running a job, and return the exit status."""
        evidence = self._add_named_files(self.initial_evidence)
        for omission in evidence.omitted:
            if omission.what == _NAMED_FILE_LABEL:
                raise BundlerError(omission.why)
        warn_if_empty(evidence.logs)
        options = self._options
        if not (evidence.logs or self._args.has_job_selector):
            evidence = replace(evidence, logs=read_piped_logs())
            options = replace(options, should_search_for_log=not evidence.logs)
        if self._args.pid:
            evidence = attach_process(evidence, self._args.pid)
        self._create_bundle(evidence, options, None)
        return 0

    def run_after_job(self, job: CompletedJob, evidence: JobEvidence) -> None:
        """Bundle the finished `job`.

        A named file that the job failed to write is recorded as an omission, not raised as an
        error.
        """
        self._create_bundle(self._add_named_files(evidence), self._options, job)

    def _add_named_files(self, evidence: JobEvidence) -> JobEvidence:
        """Return `evidence` with the files from --log, --hlo and --include added."""
        raise_open_file_limit()
        omitted = list(evidence.omitted)
        logs = [*evidence.logs]
        known_paths = {log.path for log in logs if log.path}  # already found via the job
        for name in dict.fromkeys(self._args.logs):
            with _record_errors_as_omissions(omitted, is_log=True):
                files, log_omissions = open_log_files(name)
                logs += [file for file in files if file.path not in known_paths]
                known_paths.update(file.path for file in files if file.path)
                omitted += log_omissions
        directories = [name for name in self._args.graphs if Path(name).is_dir()]
        graphs = _open_input_files(
            [name for name in self._args.graphs if name not in directories], omitted
        )
        return replace(
            evidence,
            logs=logs,
            graphs=graphs,
            graph_directories=[Path(name).resolve() for name in directories],
            includes=_open_input_files(self._args.includes, omitted),
            omitted=omitted,
        )

    def _create_bundle(
        self, evidence: JobEvidence, options: CollectOptions, job: CompletedJob | None
    ) -> None:
        """Collect, write, summarise and optionally upload the bundle."""
        with compile_rules_in_background():  # meanwhile, load the other dependencies
            _import_zip_writer()
            scan_text("", b"\n")
            compile_templates(with_issue=self.archive_options.template is not None)
            if self.archive_options.template is not None:
                compile_page_template()

        args = self._args
        archive_options = self.archive_options
        registry = create_registry(args.redaction)
        registry.add_value("secret", archive_options.passphrase or "")
        if job:
            registry.add_arguments(job.original_argv)
            for output in job.captured_outputs:
                registry.add_values(output.detected_values)
        cluster = None
        try:
            cluster = args.create_cluster()
        except BundlerError as error:
            if not (args.slurm or (args.slurm_job and evidence.logs)):
                raise
            terminal.print_error(error)
            omitted = [*evidence.omitted, Omission("the other nodes", str(error), unread=True)]
            evidence = replace(evidence, omitted=omitted)
        plan = pipeline.BundlePlan(
            options, archive_options, cluster, self._baseline, self._request, bool(args.follow_up)
        )
        raw = pipeline.collect_bundle(evidence, plan, registry, terminal.progress)
        is_terminating = job and job.interrupt_signals - {signal.SIGINT}
        if args.private_artifacts or (self._request and self._request.profile.private_artifacts):
            raw, archive_options = add_private_artifacts(
                raw,
                evidence,
                archive_options,
                has_consent=args.private_artifacts,
                may_prompt=not (args.no_input or args.dry_run or is_terminating)
                and prompts.is_interactive(),
            )
        if args.dry_run:
            summary.print_dry_run(raw, registry, archive_options, job, as_json=args.as_json)
            return
        published, archive_options = publish_with_fallback(
            raw, registry, archive_options, is_only_copy=bool(job)
        )
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if not args.no_input and not is_terminating:
            published = run_questionnaire(
                published, raw, self._request, evidence, registry, archive_options
            )
        redactor = registry.create_redactor()
        nodes = cluster.nodes if cluster else ()
        real_names = {redactor.get_pseudonym("host", node): node for node in nodes}
        summary.print_summary(published, registry, real_names, job, as_json=args.as_json)
        if args.upload:
            upload_bundle(published.bundle, args.upload, terminal.progress)
            terminal.print_message("Uploaded.")


def _open_input_files(names: Sequence[str], omitted: list[Omission]) -> list[InputFile]:
    """Open each distinct file in `names`, appending failures to `omitted`."""
    files = []
    for name in dict.fromkeys(names):
        with _record_errors_as_omissions(omitted):
            files.append(open_input_file(name))
    return files


@contextmanager
def _record_errors_as_omissions(omitted: list[Omission], *, is_log: bool = False) -> Iterator[None]:
    """Suppress a BundlerError and append it to `omitted`."""
    try:
        yield
    except BundlerError as error:
        omitted.append(Omission(_NAMED_FILE_LABEL, str(error), unread=is_log))


def _import_zip_writer() -> None:
    """Import stream_zip, deferring its imports of asyncio and Crypto, which no bundle needs."""
    previous_mode = sys.get_lazy_imports()
    sys.set_lazy_imports("all")
    try:
        import stream_zip  # noqa: F401
    finally:
        sys.set_lazy_imports(previous_mode)
