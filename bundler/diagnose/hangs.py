"""Detect a hang from sampled stacks, and rank it among the failures from the logs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from bundler.diagnose.evidence import RawBundle, TextItem
from bundler.diagnose.fingerprints import compute_fingerprint
from bundler.diagnose.install_checks import drop_benign_problems
from bundler.diagnose.job_context import JobContext
from bundler.diagnose.precedence import Precedence
from bundler.diagnose.rerun_advice import (
    suggest_clearing_locks,
    suggest_diagnostics,
    suggest_precompilation,
)
from bundler.diagnose.stacks import describe_groups, find_user_frame
from bundler.model.processes import CPU_SAMPLE_SECONDS, HANG_AFTER_SECONDS, ProcessFacts
from bundler.model.regex import LazyRegex
from bundler.model.report import Failure, Report, SourceLocation, StackGroup

_TIMEOUT = LazyRegex(r"(?i)time[d -]{0,2}out|watchdog|deadline")


def apply_hang_diagnosis(raw: RawBundle, facts: ProcessFacts) -> RawBundle:
    """Return `raw` with the hang that its stacks show, if any, replacing an earlier diagnosis."""
    report = raw.report
    if not report.stacks:
        return raw
    other_failures = [candidate for candidate in report.failures if not is_sampled_hang(candidate)]
    raw = raw.replace_report_fields(problems=drop_benign_problems(report.problems, other_failures))
    if facts.is_running and _is_making_progress(report):
        note = f"The job is running, and printed a moment ago: {describe_groups(report.stacks)}."
        return raw.replace_report_fields(
            failures=tuple(other_failures), notes=(*report.notes, note)
        )
    later_failures = [
        candidate for candidate in other_failures if _is_after_sample(candidate, raw, facts)
    ]
    if not (facts.is_running or facts.is_interrupted or any(map(_is_timeout, later_failures))):
        return raw.replace_report_fields(stacks=())  # the job was silent, but then exited by itself

    log = _find_latest_log(raw.texts, facts)
    failures = [_build_hang_failure(report, log)]
    for failure in other_failures:
        if failure in later_failures:  # caused by the hang, or by its termination
            precedence = max(failure.precedence, Precedence.SYMPTOM.value)
            failure = structs.replace(failure, precedence=precedence)
        if not failure.stopped and failure.precedence < Precedence.SILENT:
            failures.append(failure)
    texts = [
        _attach_hang_excerpt(text, failures[0], facts) if text is log else text
        for text in raw.texts
    ]
    # Errors that outrank the hang keep their order.
    failures.sort(key=lambda failure: max(failure.precedence, Precedence.CRASH))
    return replace(raw, texts=texts).replace_report_fields(failures=tuple(failures))


def apply_cluster_hang_diagnosis(raw: RawBundle, *, is_running: bool) -> RawBundle:
    """Recompute a node's hang diagnosis in `raw` from the merged stacks of all nodes."""
    if any(map(is_sampled_hang, raw.report.failures)):
        return apply_hang_diagnosis(raw, ProcessFacts(is_running=is_running, is_interrupted=True))
    return raw


def is_sampled_hang(failure: Failure) -> bool:
    """Return whether `failure` is a hang detected from stack samples and not from a log."""
    return failure.kind == "hang" and failure.precedence == Precedence.HANG


def _is_making_progress(report: Report) -> bool:
    silent_seconds = report.run.silent
    activities = {group.activity for group in report.stacks}
    # A process that waits for a lock logs every few seconds.
    if silent_seconds is None or _has_stale_lock(report.stacks):
        return False
    is_working = activities == {"busy"} or "compiling" in activities
    return silent_seconds < (HANG_AFTER_SECONDS if is_working else CPU_SAMPLE_SECONDS)


def _is_timeout(failure: Failure) -> bool:
    return failure.stopped or bool(_TIMEOUT.search(failure.message))


def _get_sample_offset(log: TextItem, facts: ProcessFacts) -> int:
    """Return the size of `log` in bytes at the time that the stacks were sampled."""
    return log.source.size - facts.bytes_after_sample.get(log.input_name, 0)


def _is_after_sample(failure: Failure, raw: RawBundle, facts: ProcessFacts) -> bool:
    return any(
        finding.fingerprint == failure.fingerprint
        and finding.offset >= _get_sample_offset(log, facts)
        for log in raw.texts
        if log.facts and log.name == failure.log
        for finding in log.facts.findings
    )


def _find_latest_log(texts: Sequence[TextItem], facts: ProcessFacts) -> TextItem | None:
    """Return the job log in `texts` that was written last, or else the largest one."""
    logs = [text for text in texts if text.is_job_log and _get_sample_offset(text, facts) > 0]
    latest = [log for log in logs if log.input_name == facts.last_log]
    return max(latest or logs, key=lambda log: _get_sample_offset(log, facts), default=None)


def _attach_hang_excerpt(log: TextItem, hang: Failure, facts: ProcessFacts) -> TextItem:
    return log.add_excerpt_offset(hang.fingerprint, _get_sample_offset(log, facts))


def _build_hang_failure(report: Report, log: TextItem | None) -> Failure:
    smallest_group = report.stacks[0]
    message = describe_groups(report.stacks)
    frame = find_user_frame(smallest_group)
    failure = Failure(
        "hang",
        message,
        compute_fingerprint("", message),
        source=SourceLocation(frame.file, frame.line) if frame else None,
        precedence=Precedence.HANG.value,
        log=log.name if log else None,
        nodes=smallest_group.nodes,
        ranks=smallest_group.ranks,
    )
    for earlier in filter(is_sampled_hang, report.failures):  # keep the node's log excerpt
        failure = structs.replace(
            failure,
            log=failure.log or earlier.log,
            excerpt=earlier.excerpt,
            excerpt_cause=earlier.excerpt_cause,
            outlines=earlier.outlines,
        )
    context = JobContext.from_report(report)
    return structs.replace(
        failure,
        action="fix-environment" if _has_stale_lock(report.stacks) else None,
        advice=(*_iter_hang_advice(report.stacks, context), *suggest_diagnostics(failure, context)),
    )


def _has_stale_lock(groups: Sequence[StackGroup]) -> bool:
    activities = {group.activity for group in groups}
    return "locked" in activities and "compiling" not in activities


def _iter_hang_advice(groups: Sequence[StackGroup], context: JobContext) -> Iterator[str]:
    activities = {group.activity for group in groups}
    if "compiling" in activities:
        yield (
            "The compiler was still running, so the job may only be slow: a large graph can take "
            f"an hour. {suggest_precompilation(context)}"
        )
    elif _has_stale_lock(groups):
        yield (
            "No process of the job is compiling, so the lock is probably stale, left by a compile "
            f"that was killed. {suggest_clearing_locks(context)}"
        )
    elif "stopped" in activities:
        yield "A process was stopped, as by Ctrl-Z or a debugger. `kill -CONT` resumes it."
    elif "blocked" in activities:
        yield "A process cannot leave the kernel. Suspect a network file system or the driver."
    elif not any(group.frames or group.ranks for group in groups):
        yield (
            "No Python stack was read here. If the work runs elsewhere, as under srun or docker, "
            "sample it there while it hangs, with --slurm-job or --pid."
        )
    elif activities == {"busy"}:
        yield "It was using the CPU, so it is slow or in a loop, and not waiting for anything."
    elif len(groups) > 1 and groups[0].processes < groups[-1].processes:
        yield "The others probably wait for the smallest group. Look at its stack first."
    elif groups[0].processes > 1:
        yield "No rank stands out. If the job has more nodes, sample them too, as with --slurm-job."
