"""Compare this run with the run of an open ticket."""

from msgspec.structs import replace

from bundler.diagnose.evidence import RawBundle, TextItem
from bundler.diagnose.precedence import Precedence
from bundler.diagnose.stored_failures import is_same_failure
from bundler.model.regex import LazyRegex
from bundler.model.report import Baseline, Failure, FollowUpOutcome, JobSettings, Report
from bundler.redact.registry import SensitiveValueRegistry
from bundler.redact.standalone import scan_and_redact_report

_FINAL_LINE_COUNT = 10  # a job prints its metrics and closes its libraries after it completes
_COMPLETION = LazyRegex(
    rb"(?im)\b(?:train(?:ing)?|eval(?:uation)?|run|job|inference|generation|benchmark|program)"
    rb" (?:is |has )?(?:completed?|finished|done|succeeded)\b"
    rb"|(?:completed|finished) successfully|\bexit ?(?:code|status)[:= ]{1,2}0\b"
    rb"|\bstatus[=:] ?(?:ok|success)\b|\btrain_runtime\b"  # Hugging Face's final metrics
    rb"|^=* ?\d+ passed|^\W*(?:all )?(?:done|finished)\W*$"
)
_COMPILE_SUCCESS = LazyRegex(rb"Compiler status PASS|Compilation Successfully Completed")


def add_follow_up(raw: RawBundle, first: Report, registry: SensitiveValueRegistry) -> RawBundle:
    """Return `raw` with its outcome relative to `first`, and the details that it takes from it."""
    current = scan_and_redact_report(registry, raw.report).value
    outcome = _decide_outcome(first, current, raw)
    details = raw.report.words
    # A typed model ranks above a logged one, and this run above the first.
    model_source = min(
        details, first.words, key=lambda words: (not words.model, words.model_from_logs)
    )
    details = replace(
        details,
        model=model_source.model,
        model_from_logs=model_source.model_from_logs,
        description=details.description or first.words.description,
        workload=details.workload or first.words.workload,
        repository=details.repository or (first.verdict.repository if first.verdict else None),
    )
    baseline = replace(raw.report.baseline or Baseline(), is_follow_up=True, outcome=outcome)
    return raw.replace_report_fields(words=details, baseline=baseline)


def _shows_fix(raw: RawBundle, reported: Failure) -> bool:
    """Return whether `raw`, which has no failure, shows a run that got past `reported`."""
    if reported.precedence == Precedence.USER_REPORTED:  # it never appeared in the output
        return False
    if raw.report.run.exit_code is not None:
        return raw.report.run.exit_code == 0
    if any(omission.unread for omission in raw.report.omitted):
        return False
    logs = [text for text in raw.texts if text.subject == "logs"]
    return any(_shows_completed_job(log, reported) for log in logs)


def _shows_completed_job(log: TextItem, reported: Failure) -> bool:
    """Return whether `log` is that of a model's job, and its last lines report its completion."""
    if not (facts := log.facts):
        return False
    blocks = log.source.reread_blocks(log.source.block_locations[-1:])
    text = b"".join(block.data[: block.end] for block in blocks)
    ending = b"\n".join(text.rstrip().splitlines()[-_FINAL_LINE_COUNT:])
    if reported.kind == "compiler" and _COMPILE_SUCCESS.search(ending):
        return True
    is_model_job = facts.workload or facts.packages or facts.settings != JobSettings()
    return bool(is_model_job and _COMPLETION.search(ending))


def _decide_outcome(first: Report, current: Report, raw: RawBundle) -> FollowUpOutcome | None:
    """Return what became of the failure in `first`, or None if the evidence does not show it."""
    if not (reported := first.leading_failure):
        return "different-failure" if current.failures else None
    # If the ticket is about an error that the job survived, its recurrence counts too.
    candidates = current.failures if first.failures else (*current.failures, *current.recovered)
    if any(is_same_failure(reported, failure) for failure in candidates):
        return "same-failure"
    if current.failures:
        return "different-failure"
    return "fixed" if _shows_fix(raw, reported) else None
