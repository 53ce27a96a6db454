"""Group a log's findings into distinct failures, and merge in their secondary errors."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from bundler.diagnose.findings import CompileReferences, Finding, deduplicate_texts
from bundler.diagnose.outcomes import Recovery, Termination
from bundler.diagnose.precedence import Precedence
from bundler.diagnose.relations import (
    is_consequence,
    is_explanation_of,
    is_same_crash,
    is_wrapped_check,
)
from bundler.logs.lines import truncate_at_whitespace

MAX_GROUP_GAP_BYTES = 64_000  # bytes between two lines of one group
MAX_OPEN_GROUPS = 8
MAX_CALL_SITES = 4


@dataclass(eq=False)
class _FindingGroup:
    cause: Finding  # the most specific finding so far
    last_offset: int


def group_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Return one finding per distinct failure in `findings`, in order of precedence."""
    groups: list[_FindingGroup] = []
    findings = list(_mark_peer_loss_symptoms(sorted(findings, key=lambda finding: finding.offset)))
    exits = [finding for finding in findings if finding.is_exit]
    for finding in findings:
        _add_to_group(finding, groups)
    causes = _add_failed_rank([group.cause for group in groups], exits)
    failures: dict[str, Finding] = {}
    for cause in sorted(causes, key=lambda cause: (cause.precedence, cause.offset)):
        first = failures.get(cause.fingerprint)
        failures[cause.fingerprint] = merge_findings(first, cause) if first else cause
    return list(failures.values())


def revoke_simultaneous_recoveries(findings: list[Finding]) -> list[Finding]:
    """Return `findings`, with no runtime error recovered in the second of a fatal one."""
    fatal_times = {
        finding.time
        for finding in findings
        if finding.kind == "runtime" and finding.recovery is Recovery.IMPOSSIBLE and finding.time
    }
    return [
        replace(finding, recovery=Recovery.POSSIBLE)
        if finding.kind == "runtime"
        and finding.recovery is Recovery.OBSERVED
        and finding.time in fatal_times
        else finding
        for finding in findings
    ]


def _mark_peer_loss_symptoms(findings: list[Finding]) -> Iterator[Finding]:
    """Yield `findings`, demoting runtime errors that follow a killed peer to symptoms."""
    was_killed = any(
        candidate.precedence is Precedence.CRASH and candidate.termination is not Termination.ABORT
        for candidate in findings
    )
    has_lost_peer = False
    for finding in findings:
        has_lost_peer = has_lost_peer or finding.termination is Termination.PEER_LOSS
        is_nonspecific = Precedence.ERROR <= finding.precedence <= Precedence.WRAPPER_ERROR
        if was_killed and has_lost_peer and is_nonspecific and finding.kind == "runtime":
            finding = replace(
                finding, precedence=Precedence.SYMPTOM, termination=Termination.PEER_LOSS
            )
        yield finding


def _add_failed_rank(causes: list[Finding], exits: list[Finding]) -> list[Finding]:
    """Attribute `causes` to the failed rank in `exits`.

    If ranks report only a lost peer, the cause is the rank that exited without that error.
    """
    if any(cause.precedence < Precedence.SYMPTOM for cause in causes):
        has_raised = [rank_exit.precedence for rank_exit in exits] == [Precedence.LAUNCHER]
        # The launcher reports the rank.
        if has_raised and len(causes) == 1 and not causes[0].ranks:
            return [replace(causes[0], ranks=exits[0].ranks)]
        return causes
    surviving_ranks = {
        rank
        for cause in causes
        if cause.termination is Termination.PEER_LOSS
        for rank in cause.ranks
    }
    failed_exits = [
        rank_exit
        for rank_exit in exits
        if surviving_ranks and surviving_ranks.isdisjoint(rank_exit.ranks)
    ]
    return [
        *(replace(rank_exit, precedence=Precedence.CRASH) for rank_exit in failed_exits[:1]),
        *causes,
    ]


def _add_to_group(finding: Finding, groups: list[_FindingGroup]) -> None:
    """Merge `finding` into the group that caused it, or start a group with those it explains."""
    recent_groups = reversed(groups[-MAX_OPEN_GROUPS:])
    nearby_groups = [
        group
        for group in recent_groups
        if finding.offset - group.last_offset <= MAX_GROUP_GAP_BYTES
    ]
    causal_groups = [group for group in nearby_groups if is_consequence(group.cause, finding)]
    for group in causal_groups:
        # One compile can print several errors before the line that names its graph.
        if group is causal_groups[0] or group.cause.references == CompileReferences():
            # A later replay from the cache does not make the first occurrence a replay.
            group.cause = merge_findings(group.cause, replace(finding, cached=False))
            group.last_offset = finding.offset
    if causal_groups:
        return
    for group in nearby_groups:
        if is_explanation_of(finding, group.cause):
            finding = merge_findings(finding, group.cause)
            groups.remove(group)
    groups.append(_FindingGroup(finding, finding.offset))


def merge_findings(cause: Finding, other: Finding) -> Finding:
    """Return `cause` with the counts, ranks, references and details of `other` merged in."""
    if cause.fingerprint == other.fingerprint:
        cause = replace(cause, count=cause.count + other.count, source=cause.source or other.source)
        cause = replace(cause, ranks=tuple(sorted({*cause.ranks, *other.ranks})))
        cause = replace(cause, earlier_run=cause.earlier_run and other.earlier_run)
    else:
        if other.is_exit and cause.precedence is other.precedence is Precedence.CRASH:
            cause = _attach_rank_exit(cause, other)
        elif other.is_exit and "ChildFailedError" in cause.message:
            cause = replace(cause, message=other.message, ranks=other.ranks, is_exit=True)
        elif is_wrapped_check(cause, other):
            cause = replace(cause, kind=other.kind, precedence=Precedence.ERROR)
        cause = replace(
            cause, related=(*cause.related, other.message), cached=cause.cached or other.cached
        )
        if is_same_crash(cause, other) and "\n" not in cause.message:
            coded, detail = sorted([cause, other], key=lambda finding: not finding.code)
            message = truncate_at_whitespace(f"{coded.message}\n{detail.message}")
            cause = replace(cause, code=coded.code, message=message)
    if cause.kind == other.kind:
        cause = replace(cause, operation=cause.operation or other.operation)
    if cause.kind == other.kind == "compiler":  # only a kernel's error has a source
        cause = replace(cause, source=cause.source or other.source)
    if other.precedence <= Precedence.WRAPPER_ERROR:  # a launcher's frames are another process's
        cause = replace(cause, components=deduplicate_texts(cause.components + other.components))
    # A peer's timeout also has a status code, which does not describe this failure.
    is_status_relevant = (
        other.precedence < Precedence.SYMPTOM or cause.precedence is Precedence.SYMPTOM
    )
    if is_status_relevant and cause.kind == other.kind == "runtime":
        cause = replace(cause, code=cause.code or other.code)
    if is_status_relevant and cause.kind in ("runtime", "driver"):
        cause = replace(cause, status=cause.status or other.status)
    return replace(
        cause,
        call_sites=tuple(dict.fromkeys(cause.call_sites + other.call_sites))[:MAX_CALL_SITES],
        references=cause.references | other.references,
        environments=deduplicate_texts(cause.environments + other.environments),
        related=deduplicate_texts(cause.related + other.related),
    )


def _attach_rank_exit(crash: Finding, rank_exit: Finding) -> Finding:
    """Add the rank and signal of `rank_exit` to the message of `crash`."""
    if crash.is_exit or crash.ranks not in ((), rank_exit.ranks):
        return crash
    message = f"{crash.message}\n{rank_exit.message}"
    return replace(crash, message=message, ranks=rank_exit.ranks, is_exit=True)
