"""Merge the findings of a job's logs into distinct failures."""

import signal
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from bundler.diagnose.findings import CompileReferences, Finding
from bundler.diagnose.fingerprints import is_more_detailed
from bundler.diagnose.grouping import merge_findings
from bundler.diagnose.outcomes import Recovery, Termination
from bundler.diagnose.precedence import Precedence
from bundler.diagnose.relations import is_explanation_of
from bundler.diagnose.rules.kinds import classify_finding, list_components
from bundler.diagnose.rules.runtime_errors import find_status_code
from bundler.diagnose.scan.scanner import MAX_FAILURES, LogFacts
from bundler.model.report import Failure, Record

_SIGNAL_EXIT_BASE = 128  # a shell's exit status after signal N is 128+N
_SIGNAL_NAMES = {_SIGNAL_EXIT_BASE + number: number.name for number in signal.Signals}


class Diagnosis(Record, frozen=True):
    """A failure, with its byte offset in the log and the compilation that the log refers to."""

    failure: Failure
    offset: int = 0
    references: CompileReferences = CompileReferences()
    related: tuple[str, ...] = ()  # messages of its secondary errors


class _LoggedFinding(NamedTuple):
    finding: Finding
    log: LogFacts


def diagnose_logs(logs: Sequence[LogFacts], *, exit_code: int | None = None) -> list[Diagnosis]:
    """Return the distinct failures in `logs`, primary failure first.

    The job's logs must come first in `logs`. `exit_code` is the job's exit status, if known.
    """
    errors = _diagnose_errors(logs, exit_code)
    anomalies_by_kind: dict[str, Diagnosis] = {}
    error_locations = {(error.failure.log, error.offset) for error in errors}
    for log in logs:
        for finding in log.anomalies:
            if not log.from_compiler and (log.name, finding.offset) not in error_locations:
                anomalies_by_kind.setdefault(finding.kind, _build_diagnosis(finding, log.name))
    leading_errors = list(
        takewhile(lambda error: error.failure.precedence < Precedence.ANOMALY, errors)
    )
    return [*leading_errors, *anomalies_by_kind.values(), *errors[len(leading_errors) :]]


def diagnose_recovered(
    logs: Sequence[LogFacts], failures: Sequence[Diagnosis], *, exit_code: int | None = None
) -> list[Diagnosis]:
    """Return the errors in `logs` that the job survived or that are of an earlier run.

    An error that is also among `failures`, the result of `diagnose_logs`, is omitted.
    """
    fingerprints = {diagnosis.failure.fingerprint for diagnosis in failures}
    logged_findings = [
        _LoggedFinding(finding, log)
        for log in logs
        if log.origin != "system"  # it covers other jobs too
        for finding in (
            *(finding for finding in log.findings if _is_overruled(finding, exit_code)),
            *log.recovered,
        )
        if finding.fingerprint not in fingerprints
    ]
    logged_findings.sort(key=lambda entry: entry.finding.precedence)
    logged_findings.sort(key=lambda entry: entry.finding.recovery is Recovery.HANDLED)
    return [
        _build_diagnosis(finding, log.name) for finding, log in _merge_duplicates(logged_findings)
    ]


def _is_overruled(finding: Finding, exit_code: int | None) -> bool:
    """Return whether `exit_code` shows that `finding` did not end the job."""
    if exit_code == 0:
        return finding.recovery is not Recovery.IMPOSSIBLE
    return exit_code in _SIGNAL_NAMES and finding.precedence is Precedence.HEURISTIC


def _diagnose_errors(logs: Sequence[LogFacts], exit_code: int | None) -> list[Diagnosis]:
    logged_findings = [
        entry
        for log in logs
        for finding in log.findings
        if _is_eligible(entry := _LoggedFinding(finding, log))
        and not _is_overruled(finding, exit_code)
    ]
    if exit_code and exit_code < _SIGNAL_EXIT_BASE and not logged_findings:
        logged_findings = [_LoggedFinding(log.last_caught, log) for log in logs if log.last_caught]
        logged_findings = [entry for entry in logged_findings if _is_eligible(entry)]
    if exit_code and not logged_findings:
        return [_diagnose_silent_exit(exit_code, logs)]
    failures = _merge_duplicates(
        sorted(logged_findings, key=lambda entry: entry.finding.precedence)
    )
    job_keys = {
        key
        for entry, log in logged_findings
        if not log.from_compiler
        for key in entry.references.keys
    }
    failures.sort(key=lambda entry: _is_for_other_graph(entry, job_keys))
    return [_build_diagnosis(finding, log.name) for finding, log in failures]


def _is_eligible(logged: _LoggedFinding) -> bool:
    """Return whether `logged` can be reported as a failure.

    System logs cover every job, so a heuristic finding in one is unreliable.
    """
    return logged.finding.recognised or logged.log.origin != "system"


def _merge_duplicates(logged_findings: list[_LoggedFinding]) -> list[_LoggedFinding]:
    failures: list[_LoggedFinding] = []
    for finding, log in logged_findings:
        for index, (cause, cause_log) in enumerate(failures):
            if _is_same_failure(cause, finding):
                merged = merge_findings(cause, finding)
                if _is_more_detailed(finding, cause):
                    merged = replace(merged, message=finding.message)
                if log.from_compiler or cause_log.from_compiler:  # one event, logged twice
                    merged = replace(merged, count=max(cause.count, finding.count))
                failures[index] = _LoggedFinding(merged, cause_log)
                break
        else:
            if len(failures) < MAX_FAILURES:
                failures.append(_LoggedFinding(finding, log))
    return failures


def _is_same_failure(cause: Finding, finding: Finding) -> bool:
    # The runtime and the kernel both report a hardware fault.
    if cause.fingerprint == finding.fingerprint or finding.precedence is Precedence.HARDWARE:
        return True
    if _is_more_detailed(cause, finding) or _is_more_detailed(finding, cause):
        return True
    return finding.precedence > Precedence.ERROR and is_explanation_of(cause, finding)


def _is_more_detailed(finding: Finding, other: Finding) -> bool:
    is_same_code = finding.code and finding.code == other.code
    if not is_same_code or finding.references.has_conflict_with(other.references):
        return False
    return is_more_detailed(finding.message, other.message)


def _is_for_other_graph(logged: _LoggedFinding, job_keys: set[str]) -> bool:
    keys = logged.finding.references.keys
    return logged.log.from_compiler and bool(job_keys and keys) and job_keys.isdisjoint(keys)


def _diagnose_silent_exit(exit_code: int, logs: Sequence[LogFacts]) -> Diagnosis:
    """Diagnose an `exit_code` with no error line. The excerpt is the end of the job's output."""
    signal_name = _SIGNAL_NAMES.get(exit_code)
    description = (
        f"was killed by {signal_name}" if signal_name else f"exited with status {exit_code}"
    )
    finding = Finding(
        "unknown",
        Precedence.SILENT,
        f"The job {description} and printed no known error",
        termination=Termination.STOP_REQUEST if signal_name == "SIGTERM" else None,
        recognised=False,
    )
    for log in logs:
        if log.last_line is not None and log.origin == "job":
            return _build_diagnosis(replace(finding, offset=log.last_line), log.name)
    return _build_diagnosis(finding, None)


def _build_diagnosis(finding: Finding, log_name: str | None) -> Diagnosis:
    kind = classify_finding(finding)
    code = finding.code
    if kind == "runtime" and not code:
        code = find_status_code(finding.message)
    is_summary = finding.precedence in (Precedence.WRAPPER_ERROR, Precedence.LAUNCHER)
    failure = Failure(
        kind,
        finding.message,
        finding.fingerprint,
        code=code,
        operation=finding.operation,
        source=finding.source,
        call_sites=finding.call_sites,
        count=finding.count,
        precedence=finding.precedence.value,
        time=finding.time,
        envelope=is_summary and not finding.states_cause,
        cached=finding.cached,
        earlier_run=finding.earlier_run,
        stopped=finding.termination is Termination.STOP_REQUEST,
        log=log_name,
        ranks=finding.ranks,
        recognised=finding.recognised,
        own_code=finding.own_code and kind in ("framework", "compiler"),
        status=finding.status,
        components=list_components(finding, kind),
    )
    return Diagnosis(failure, finding.offset, finding.references, finding.related)
