"""Apply the changes of `neuron-bundle edit` to a written bundle."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bundler.archive.reading import Bundle
from bundler.collect.editing import add_logs, remove_members, set_instance_type
from bundler.collect.inputs import InputReader
from bundler.collect.log_files import OpenedLogs
from bundler.collect.reproducers import find_failing_cell
from bundler.diagnose.evidence import FileSet, RawBundle
from bundler.diagnose.scan.job_settings import collect_job_settings
from bundler.model.errors import BundlerError
from bundler.model.inputs import InputFile
from bundler.model.report import IssueDetails


class Revision(NamedTuple):
    """The changes to a bundle. None leaves a text as it is, and an empty string removes it."""

    dropped_members: Collection[str]
    logs: OpenedLogs
    included: Sequence[InputFile]
    command: str | None
    instance_type: str | None
    issue_details: Mapping[str, str | None]  # by field of `IssueDetails`


def apply_revision(bundle: Bundle, revision: Revision, reader: InputReader) -> RawBundle:
    """Reopen `bundle`, and return its content with the changes of `revision`."""
    raw = remove_members(reader.reopen_bundle(bundle), revision.dropped_members, bundle.edits)
    raw = dataclasses.replace(raw, report=set_instance_type(raw.report, revision.instance_type))
    if revision.command is not None:
        run = replace(raw.report.run, command=revision.command or None)
        raw = raw.replace_report_fields(run=run)
        raw = raw.replace_report_fields(job_settings=collect_job_settings(raw.report, ()))
    if revision.logs.files:
        skipped = FileSet(omitted=list(revision.logs.omitted))
        raw = add_logs(raw, FileSet.from_parts(reader.read_logs(revision.logs.files), skipped))
    raw = raw.add_files(FileSet.from_parts(*map(reader.read_included_file, revision.included)))
    return raw.replace_report_fields(
        words=_update_details(raw.report.words, revision.issue_details)
    )


def read_failing_cell(name: str, notebooks: Sequence[InputFile], reader: InputReader) -> InputFile:
    """Return the source of the failing cell of `notebooks`, which the user gave as `name`."""
    if cell := find_failing_cell(add_logs(RawBundle(), reader.read_logs(notebooks))):
        return cell.file
    raise BundlerError(
        f"--include-cell: {name} has no cell whose output shows a failure; "
        "give the saved .ipynb file, or add a script with --include"
    )


def _update_details(details: IssueDetails, texts: Mapping[str, str | None]) -> IssueDetails:
    changes = {field: text or None for field, text in texts.items() if text is not None}
    is_model_logged = details.model_from_logs and "model" not in changes
    return replace(details, model_from_logs=is_model_logged, **changes)
