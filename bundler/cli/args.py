"""The bundle command's options, validated against each other and combined with the profile."""

import os
from dataclasses import dataclass
from pathlib import Path

from bundler.cli import options, prompts
from bundler.collect.job_evidence import JobEvidence
from bundler.collect.profiles import Profile
from bundler.host.machine import Machine
from bundler.model.errors import BundlerError
from bundler.model.options import ISSUE_SUFFIXES, ArchiveOptions, CollectOptions
from bundler.model.report import IssueDetails, Run, Symptom
from bundler.redact.options import RedactionOptions
lazy from bundler.cluster.kubernetes.cluster import KubernetesCluster
lazy from bundler.cluster.protocol import Cluster
lazy from bundler.cluster.sagemaker.cluster import SageMakerCluster
lazy from bundler.cluster.slurm.cluster import SlurmCluster


@dataclass(frozen=True)
class CliArgs:
    """The parsed command-line options. Field names match the click parameter names."""

    issue: bool
    logs: tuple[str, ...]
    graphs: tuple[str, ...]
    no_hlo: bool
    keep_weights: bool
    includes: tuple[str, ...]
    include_cell: bool
    command: str | None
    always: bool
    symptom: Symptom | None
    baseline: str | None
    follow_up: str | None
    pid: int | None
    hang_after: float
    directory: Path | None
    python: Path | None
    root: Path | None
    title: str | None
    description: str | None
    model: str | None
    workload: str | None
    expected: str | None
    actual: str | None
    repository: str | None
    instance_type: str | None
    no_input: bool
    template: str | None
    output: Path | None
    format: str | None
    encrypt: bool
    private_artifacts: bool
    max_size: str | None
    redaction: RedactionOptions
    profile: str | None
    allow_paths: bool
    answers: tuple[str, ...]
    slurm: bool
    slurm_job: str | None
    kubernetes: str | None
    namespace: str | None
    context: str | None
    sagemaker: str | None
    node_timeout: float
    online: bool
    upload: str | None
    dry_run: bool
    as_json: bool

    def __post_init__(self) -> None:
        for is_invalid, message in (
            (self.graphs and self.no_hlo, "give --hlo or --no-hlo, not both"),
            (self.baseline and self.follow_up, "give --baseline or --follow-up, not both"),
            (
                self.output_file and self.format and self.format != self.archive_format,
                f"the suffix of --output {self.output} conflicts with --format {self.format}",
            ),
            (
                self.encrypt and self.archive_format == "zip",
                "a zip cannot be encrypted; use --format 7z",
            ),
            (
                self.slurm and not self.slurm_job_id,
                "--slurm works inside a Slurm job; from outside, give --slurm-job ID",
            ),
            (
                sum(map(bool, (self.pid, self.slurm_job_id, self.kubernetes, self.sagemaker))) > 1,
                "give only one of --pid, a Slurm job, --kubernetes and --sagemaker",
            ),
            (
                (self.namespace or self.context) and not self.kubernetes,
                "--namespace and --context go with --kubernetes",
            ),
            (self.logs.count("-") > 1, "standard input can be read only once; give --log - once"),
        ):
            if is_invalid:
                raise BundlerError(message)

    @property
    def output_file(self) -> Path | None:
        return options.get_output_file(self.output)

    @property
    def archive_format(self) -> str | None:
        return options.get_output_format(self.output) or self.format

    @property
    def has_job_selector(self) -> bool:
        return bool(self.pid or self.slurm_job_id or self.kubernetes or self.sagemaker)

    @property
    def slurm_job_id(self) -> str | None:
        return self.slurm_job or (os.environ.get("SLURM_JOB_ID") if self.slurm else None)

    def create_cluster(self) -> Cluster | None:
        """Create the cluster that the options select, or return None if they select none."""
        if self.slurm_job_id:
            return SlurmCluster(self.slurm_job_id, self.node_timeout)
        if self.kubernetes is not None:
            return KubernetesCluster(
                self.kubernetes, self.namespace, self.context, self.node_timeout
            )
        if self.sagemaker is not None:
            return SageMakerCluster(self.sagemaker, self.node_timeout)
        return None

    def build_job_evidence(self) -> JobEvidence:
        """Return the machine, interpreter and command that the options name."""
        return JobEvidence(
            Machine(self.root, self.directory), python=self.python, run=Run(self.command)
        )

    def build_collect_options(self, profile: Profile) -> CollectOptions:
        """Combine the options with `profile` into collection options."""
        subjects = frozenset(profile.collect)
        if self.no_hlo:
            subjects -= {"graphs"}
        elif self.graphs:
            subjects |= {"graphs"}
        return CollectOptions(
            subjects=subjects,
            issue_details=IssueDetails(
                self.title,
                self.description,
                self.model,
                self.workload,
                self.symptom,
                self.expected,
                self.actual,
                repository=self.repository,
            ),
            instance_type=self.instance_type,
            should_include_cell=self.include_cell,
            should_keep_run=self.always or bool(self.symptom or self.baseline),
            online=self.online and not self.dry_run,
        )

    def build_archive_options(self, profile: Profile) -> ArchiveOptions:
        """Combine the options with `profile` into archive options.

        Check that the output paths are unused, and obtain the passphrase if one is required.
        """
        encrypt = self.encrypt or (profile.encrypt and self.archive_format != "zip")
        if not encrypt and (self.redaction.keep_identities or self.private_artifacts):
            option = "--private-artifacts" if self.private_artifacts else "--keep-identities"
            archive_format = self.archive_format or profile.format or "zip"
            raise BundlerError(
                f"{option} is for private hand-off only, "
                f"and this {archive_format} would be unencrypted; add --encrypt"
            )
        # The default limit is GitHub's, which takes no 7z.
        default_size = (
            "none" if self.private_artifacts or (encrypt and profile.private_artifacts) else None
        )
        should_write_issue = self.issue or self.template is not None or bool(self.follow_up)
        if file := self.output_file:
            suffixes = ISSUE_SUFFIXES if should_write_issue else ()
            options.check_paths_unused([file, *map(file.with_suffix, suffixes)])
        passphrase = None
        if encrypt and not self.dry_run:
            passphrase = prompts.read_passphrase(is_new=True, allow_prompt=not self.no_input)
        return ArchiveOptions(
            directory=self.output or Path(),
            path=self.output_file,
            format="7z" if encrypt else self.archive_format or profile.format or "zip",
            max_size=options.parse_size_limit(self.max_size or profile.max_size or default_size),
            keep_weights=self.keep_weights,
            template=options.load_template_source(self.template) if should_write_issue else None,
            passphrase=passphrase,
        )
