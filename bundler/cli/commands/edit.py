"""`neuron-bundle edit BUNDLE -o DIR`"""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path

import click

from bundler import pipeline
from bundler.archive.reading import Bundle
from bundler.cli import options, summary, terminal
from bundler.cli.inputs import open_log_files
from bundler.cli.redaction import (
    add_local_context,
    add_redaction_options,
    create_registry,
    redact_for_terminal,
    redact_input_names,
)
from bundler.collect.editing import (
    match_members,
    remove_script_suggestions,
)
from bundler.collect.inputs import InputReader
from bundler.collect.log_files import OpenedLogs
from bundler.collect.machine.identities import iter_identities
from bundler.collect.revisions import Revision, apply_revision, read_failing_cell
from bundler.host.machine import Machine
from bundler.model.errors import BundlerError
from bundler.model.options import ArchiveOptions
from bundler.redact.options import RedactionOptions


@click.command()
@click.argument("name", metavar="BUNDLE")
@options.output_option
@add_redaction_options
@click.option(
    "--drop",
    metavar="MEMBER",
    multiple=True,
    help="Take out a file, directory or glob; repeatable.",
)
@click.option(
    "--include", "includes", metavar="FILE", multiple=True, help="Add a file, redacted; repeatable."
)
@click.option(
    "--log", "logs", metavar="FILE", multiple=True, help="Add a log, and diagnose it; repeatable."
)
@click.option(
    "--include-cell", "notebook", metavar="NOTEBOOK", help="Add the source of its failing cell."
)
@click.option("--command", metavar="TEXT", help="The command that failed.")
@click.option("--issue", is_flag=True, help="Write an issue. The default if the bundle has one.")
@click.option("--title", help="The issue's title.")
@click.option("--description", help="What you were doing.")
@click.option("--model", help="The model's name.")
@click.option("--workload", help="Training or inference.")
@click.option("--expected", help="The values or the speed that you expected.")
@click.option("--actual", help="The values or the speed that you got.")
@options.instance_type_option
@options.repository_option
@options.template_option
@options.max_size_option
@options.max_unpacked_option
@options.json_option
def run_command(
    name: str,
    output: Path,
    redaction: RedactionOptions,
    drop: tuple[str, ...],
    includes: tuple[str, ...],
    logs: tuple[str, ...],
    notebook: str | None,
    command: str | None,
    instance_type: str | None,
    issue: bool,
    template: str | None,
    max_size: str | None,
    max_unpacked: str | None,
    as_json: bool,
    **issue_details: str | None,
) -> None:
    """Write a new bundle from an old one: with words hidden, files dropped or added, or new text.

    The old one stays as it is. One that was changed by hand becomes valid again.
    """
    source = options.load_template_source(template)
    included = [options.open_input_file(include_name) for include_name in dict.fromkeys(includes)]
    opened_logs = _open_logs(logs)
    notebooks = open_log_files(notebook).files if notebook is not None else []
    bundle = options.load_bundle(name, max_unpacked, allow_edits=True)
    dropped = match_members(drop, [file.path for file in bundle.report.files])
    has_issue = issue or template or "issue.md" in bundle.members.keys() - dropped
    archive_options = dataclasses.replace(
        _build_archive_options(bundle, dropped, output, max_size),
        template=source if has_issue else None,
    )
    keep_identities = bundle.encrypted and bool(bundle.report.kept_hosts)
    registry = create_registry(
        dataclasses.replace(redaction, keep_identities=keep_identities), bundle.report
    )
    if included or logs or notebook or command or bundle.edits:  # these may identify this machine
        add_local_context(registry, [*opened_logs.files, *notebooks])
        registry.add_identities(iter_identities(Machine()))
    reader = InputReader(registry, terminal.progress)
    if notebook is not None:
        included.append(read_failing_cell(notebook, notebooks, reader))
    revision = Revision(dropped, opened_logs, included, command, instance_type, issue_details)
    raw = apply_revision(bundle, revision, reader)
    raw = remove_script_suggestions(raw, redact_input_names(registry, included))
    published = pipeline.publish_bundle(raw, registry, archive_options, terminal.progress)
    summary.print_summary(published, registry, as_json=as_json)
    for word in published.unmatched_words:
        message = f"--redact {word!r} replaced nothing: it is misspelled, dropped or hidden."
        terminal.print_message(redact_for_terminal(message))
    if (failure := bundle.report.leading_failure) and failure.log in dropped:
        terminal.print_message(
            "The cause's message was removed with its log; its code and fingerprint remain. "
            "To keep the message, use --redact TEXT in place of --drop."
        )


def _open_logs(names: Sequence[str]) -> OpenedLogs:
    opened = [open_log_files(name) for name in dict.fromkeys(names)]
    return OpenedLogs(
        [file for logs in opened for file in logs.files],
        [omission for logs in opened for omission in logs.omitted],
    )


def _build_archive_options(
    bundle: Bundle, dropped: Collection[str], output: Path, max_size: str | None
) -> ArchiveOptions:
    """Return options that keep the format, the encryption and the private artifacts of `bundle`."""
    artifacts = [
        artifact
        for artifact in bundle.private_artifacts
        if bundle.encrypted and artifact.name not in dropped
    ]
    old_format = "7z" if bundle.encrypted or bundle.name.endswith(".7z") else "zip"
    new_format = options.get_output_format(output) or old_format
    if bundle.encrypted and new_format == "zip":
        raise BundlerError("an encrypted bundle stays encrypted, which a zip cannot be; name a .7z")
    return ArchiveOptions(
        output,
        path=options.get_output_file(output),
        format=new_format,
        passphrase=options.get_cached_passphrase() if bundle.encrypted else None,
        max_size=options.parse_size_limit(max_size or ("none" if artifacts else None)),
        private_artifacts=artifacts,
    )
