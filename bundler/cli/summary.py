"""The final summary: the findings, the output files and the next steps."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from bundler import pipeline
from bundler.archive.outputs import OutputFile
from bundler.cli import terminal
from bundler.cli.next_steps import has_subject, list_next_steps
from bundler.cli.screen import arrange_summary, format_entry
from bundler.diagnose.evidence import RawBundle
from bundler.host.files import read_tail
from bundler.host.spool import create_scratch_file, translate_scratch_errors
from bundler.model.members import (
    is_evidence_member,
)
from bundler.model.options import ArchiveOptions
from bundler.model.report import Report
from bundler.model.units import format_size
from bundler.pipeline import PublishResult
from bundler.redact.registry import SensitiveValueRegistry
from bundler.render.documents import render_summary, render_terminal_summary
lazy from bundler.job.observers import CompletedJob

_EMPTY_REPORT_HINTS = (
    "The bundle has no failure or log text, so there is nothing to report yet. Try one of these:",
    "  neuron-bundle --issue -- python train.py   run the job again, through this tool",
    "  neuron-bundle --issue --log train.log      give the job's output",
    "  neuron-bundle --issue --dir DIR            look where the job ran",
    "  neuron-bundle --issue --pid PID            look at a job that hangs",
)


def print_summary(
    published: PublishResult,
    registry: SensitiveValueRegistry,
    real_names: Mapping[str, str] | None = None,
    job: CompletedJob | None = None,
    *,
    as_json: bool = False,
) -> None:
    """Print the diagnosis, output paths and next steps for `published`.

    `real_names` maps pseudonyms to the node names to display. The text goes to stderr if `job` or
    `as_json` uses stdout.
    """
    use_stderr = bool(job) or as_json
    descriptor = 2 if use_stderr else 1
    report = published.report.value
    bundle = published.bundle.path
    issue = published.issue.path if published.issue else None
    link = published.filing.link.value if published.filing else None
    text = render_terminal_summary(published.report, registry)
    names = real_names or {}  # show real node names on the user's terminal
    entries = [
        re.sub(r"[\w-]+", lambda match: names.get(match[0], match[0]), text).rstrip(),
        format_entry("Bundle", f"{bundle.absolute()} ({format_size(bundle.stat().st_size)})"),
    ]
    for label, output in (
        ("Comment" if report.is_follow_up else "Issue", published.issue),
        ("Review", published.page),
    ):
        if output:
            entries.append(format_entry(label, str(output.path.absolute())))
    if typed_values := registry.find_typed_private_values(report):
        warning = f"Your own text publishes {', '.join(typed_values)}, which is hidden elsewhere."
        entries.append(format_entry("Check", f"{warning} Hide it with `edit --redact`."))
    is_empty = _is_empty(report)
    is_link_printed = bool(link) and not is_empty and not os.isatty(descriptor)
    if not is_empty:
        steps = list_next_steps(published, is_link_printed=is_link_printed)
        entries.append(format_entry("Next", *steps))
    lines = [
        *([""] if job else []),
        *([f"{link}\n"] if is_link_printed else []),
        arrange_summary("\n".join(entries), descriptor),
        *(["", *_EMPTY_REPORT_HINTS] if is_empty else []),
    ]
    _print_text("\n".join(lines), use_stderr=use_stderr)
    if as_json:
        print_paths(bundle, issue, link, job)


def _is_empty(report: Report) -> bool:
    """Return whether `report` describes only the machine, with no request or issue details."""
    is_finished_job = report.run.exit_code is not None
    has_evidence = any(
        is_evidence_member(file.path) and (file.size or is_finished_job) for file in report.files
    )
    return not (has_subject(report) or has_evidence)


def _print_text(text: str, *, use_stderr: bool) -> None:
    if use_stderr:
        terminal.print_message(text)
    else:
        terminal.print_result(text)


def print_dry_run(
    raw: RawBundle,
    registry: SensitiveValueRegistry,
    options: ArchiveOptions,
    job: CompletedJob | None,
    *,
    as_json: bool,
) -> None:
    """Print the summary and size of the bundle that `raw` would produce.

    The archive is packed into an unnamed temporary file, so the listing matches a real run.
    """
    with translate_scratch_errors(), create_scratch_file() as file:
        output = OutputFile(Path(f"bundle.{options.format}"), file)
        report = pipeline.write_archive(raw, registry, options, output, terminal.progress).report
        size = format_size(output.get_size())
    text = (
        f"{render_summary(report)}\nA dry run: nothing was written. The bundle would take {size}."
    )
    _print_text(text, use_stderr=bool(job) or as_json)
    if as_json:
        print_paths(None, None, None, job)


def print_paths(
    bundle: Path | None, issue: Path | None, url: str | None, job: CompletedJob | None
) -> None:
    """Print `bundle`, `issue` and `url` as JSON on a separate line after the output of `job`."""
    paths = {
        name: path and str(path.absolute()) for name, path in (("bundle", bundle), ("issue", issue))
    }
    line = json.dumps(paths | {"url": url})
    terminal.print_result(f"\n{line}" if _has_unterminated_output(job) else line)


def _has_unterminated_output(job: CompletedJob | None) -> bool:
    if not job:
        return False
    with next(iter(job.outputs.values()))() as output:
        return read_tail(output, 1) not in (b"", b"\n")
