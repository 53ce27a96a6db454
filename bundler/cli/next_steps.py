"""The steps that the user takes after a bundle is written."""

import os
from contextlib import suppress
from pathlib import Path
lazy import getpass

from bundler.cli.screen import format_command
from bundler.model.report import Report
from bundler.pipeline import PublishResult
from bundler.render.filing import Filing
from bundler.render.formatting import get_repository


def list_next_steps(published: PublishResult, *, is_link_printed: bool) -> list[str]:
    """Return the lines of the numbered steps, which start with the fix if no ticket is needed."""
    report = published.report.value
    is_support_case = published.is_support_case
    steps = [*_list_copy_steps(published), _describe_review(published)]
    if published.is_encrypted:
        steps.append("Send it privately, and its passphrase by another way. GitHub takes no 7z.")
    elif published.bundle.path.suffix == ".7z":
        steps.append("Send it privately: this 7z is unencrypted. GitHub takes no 7z.")
    if is_support_case:
        steps.append("Paste the issue's text into your AWS Support case, and attach the bundle.")
    elif published.filing:
        steps.append(_describe_filing(published, published.filing, is_link_printed))
    elif published.issue:
        steps.append(_describe_comment(published.issue.path, get_repository(report)))
    elif published.bundle.path.suffix != ".7z":
        steps.append("Attach it to your issue or case. On GitHub it is public once you drop it.")
    numbered = [f"{number}. {step}" for number, step in enumerate(steps, 1)]
    if not (is_support_case or report.is_follow_up or report.request) and (
        fix := _describe_fix(report)
    ):
        numbered.insert(0, f"{fix} If it still fails:")
    elif not (has_subject(report) or report.run.exit_code is not None):
        numbered.insert(0, "No failure is known, so a ticket needs your --description. With one:")
    return "\n".join(numbered).split("\n")


def has_subject(report: Report) -> bool:
    """Return whether `report` has a failure, a request or the user's own account of a problem."""
    words = report.words.title or report.words.description
    return bool(
        report.leading_failure or report.stacks or report.request or report.is_follow_up or words
    )


def _describe_fix(report: Report) -> str | None:
    """Return the step that fixes the failure, or None if the verdict does not name a fix."""
    action = report.verdict.action if report.verdict else None
    failure = report.leading_failure
    if action == "replace-hardware":
        return "Run the job on another instance."
    if action not in ("fix-code", "fix-environment") or (not failure and report.run.exit_code == 0):
        return None
    if not failure or failure.advice:
        return "Follow the advice, and run the job again."
    return f"Fix {'your line' if failure.source else 'the cause'} above, and run the job again."


def _describe_review(published: PublishResult) -> str:
    if published.page and published.bundle.path.suffix != ".7z":
        return "Review it: open the review page in a browser."
    return "Review it:" + format_command(
        "neuron-bundle", "inspect", published.bundle.path, "--html", "review.html"
    )


def _list_copy_steps(published: PublishResult) -> list[str]:
    """Return the step that copies the files from this machine, if the user is connected by SSH."""
    path = published.bundle.path.absolute()
    for address in os.environ.get("SSH_CONNECTION", "").split()[2:3]:
        with suppress(OSError, KeyError):
            host = f"[{address}]" if ":" in address else address
            files = path.with_suffix(".*") if published.page else path
            command = format_command("scp", f"{getpass.getuser()}@{host}:{files}", ".")
            return [f"Copy the output to your own computer, from there:{command}"]
    return []


def _describe_filing(published: PublishResult, filing: Filing, is_link_printed: bool) -> str:
    source = "the long link above" if is_link_printed else "the page's button"
    sentences = [f"Open the form of {filing.repository} with {source}"]
    if published.bundle.path.suffix != ".7z":
        sentences[0] += ", and drag the bundle in; it is public at once"
    if filing.is_shortened:
        sentences.append("The link had to be shortened; the issue file has the full text")
    if filing.empty_fields:
        sentences.append(f"Still to fill in: {', '.join(filing.empty_fields)}")
    report = published.report.value
    log = report.leading_failure.log if report.leading_failure else None
    if ".ipynb" in (log or "") and not report.reproducers:
        sentences.append("To show the failing cell, run this again with --include-cell")
    return ". ".join(sentences) + "."


def _describe_comment(path: Path, repository: str) -> str:
    command = format_command("gh", "issue", "comment", "NUMBER", "-R", repository, "-F", path)
    return f"Paste the comment into your ticket and drag the bundle in, or post it alone:{command}"
