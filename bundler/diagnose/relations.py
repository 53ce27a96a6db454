"""Decision tables for how two findings of one job relate. The first row that applies decides."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from bundler.diagnose.findings import Finding
from bundler.diagnose.outcomes import Recovery, Termination
from bundler.diagnose.precedence import Precedence

# The frameworks never raise a runtime's error as one of these.
_CALLER_ERRORS = ("AttributeError", "KeyError", "NameError", "TypeError", "ValueError")


class _Row(NamedTuple):
    """One row of a decision table."""

    result: bool
    description: str
    applies: Callable[[Finding, Finding], bool]


def _decide(table: Sequence[_Row], first: Finding, second: Finding) -> bool:
    """Return the result of the first row of `table` that applies, or False if none does."""
    return next((row.result for row in table if row.applies(first, second)), False)


def is_explanation_of(cause: Finding, other: Finding) -> bool:
    """Return whether `other` is a less specific report of `cause`, regardless of their offsets."""
    if cause.references.has_conflict_with(other.references):
        return False
    if cause.precedence is other.precedence:
        return _decide(_EQUAL_PRECEDENCE, cause, other)
    return cause.precedence < other.precedence and _decide(_LESS_SPECIFIC, cause, other)


def is_consequence(cause: Finding, later: Finding) -> bool:
    """Return whether `later`, which follows `cause` in a log, is its duplicate or consequence."""
    return _decide(_LATER_FINDING, cause, later)


def is_same_crash(first: Finding, second: Finding) -> bool:
    """Return whether one finding is a compiler crash's code and the other is its detail."""
    return (
        first.precedence is second.precedence is Precedence.HINT
        and first.kind == second.kind == "compiler"
        and bool(first.code) != bool(second.code)
    )


def is_wrapped_check(crash: Finding, wrapper: Finding) -> bool:
    """Return whether `crash` names a failed check, and `wrapper` only the process that aborted."""
    is_wrapper = wrapper.precedence in (Precedence.HINT, Precedence.WRAPPER_ERROR)
    return _is_crash(crash) and crash.states_cause and is_wrapper and not wrapper.states_cause


def _is_on_device(finding: Finding) -> bool:
    return finding.kind in ("runtime", "driver")


def _is_known_cause(finding: Finding) -> bool:
    return finding.precedence <= Precedence.CAUSE


def _is_crash(finding: Finding) -> bool:
    return finding.precedence is Precedence.CRASH


def _is_python_exception(finding: Finding) -> bool:
    return finding.precedence is Precedence.ERROR and finding.kind in ("framework", "environment")


def _is_peer_crash(symptom: Finding, later: Finding) -> bool:
    is_killed = _is_crash(later) and later.termination is not Termination.ABORT
    return is_killed and (symptom.termination is Termination.PEER_LOSS or later.is_exit)


# fmt: off
# Does `cause` explain `other`, which has the same precedence?
_EQUAL_PRECEDENCE = (
    _Row(True, "Two wrapper errors of one component",
         lambda cause, other: cause.precedence is Precedence.WRAPPER_ERROR
         and cause.kind == other.kind),
    _Row(True, "Two crashes, waits or launcher messages",
         lambda cause, _: cause.precedence > Precedence.WRAPPER_ERROR),
    _Row(True, "A compiler crash's code and its detail", is_same_crash),
)

# Does `cause` explain `other`, which is less specific?
_LESS_SPECIFIC = (
    _Row(False, "A known cause needs no explanation",
         lambda _, other: _is_known_cause(other)),
    _Row(False, "Of a crash and a wait, either may have caused the other",
         lambda cause, other: _is_crash(cause) and other.precedence is Precedence.SYMPTOM),
    _Row(True, "The compiler or the environment failed a compile",
         lambda cause, other: other.kind == "compiler"
         and cause.kind in ("compiler", "environment")),
    _Row(True, "Native PyTorch raises an exception that quotes the compiler",
         lambda cause, other: cause.kind == "compiler"
         and "Compilation error occurred on Neuron" in other.message),
    _Row(False, "Nothing else fails a compile",
         lambda _, other: other.kind == "compiler"),
    _Row(True, "Two errors on the device",
         lambda cause, other: _is_on_device(cause) and _is_on_device(other)),
    _Row(False, "Nothing else causes an error on the device, except a wait",
         lambda _, other: _is_on_device(other) and other.precedence < Precedence.SYMPTOM),
    _Row(True, "A process terminated during a failed compile",
         lambda cause, other: cause.kind == "compiler" and other.precedence is Precedence.HINT),
    _Row(True, "Any error can end in a crash, a wait or a launcher message",
         lambda _, other: other.precedence >= Precedence.CRASH),
)

# Did `cause` lead to `later`?
_LATER_FINDING = (
    _Row(False, "They concern different graphs",
         lambda cause, later: cause.references.has_conflict_with(later.references)),
    _Row(False, "A cached failure belongs only to an error that names its graph",
         lambda cause, later: later.cached and not cause.references.keys),
    _Row(True, "A duplicate",
         lambda cause, later: cause.fingerprint == later.fingerprint),
    _Row(True, "A less specific report", is_explanation_of),
    _Row(True, "A wrapper reports the abort after a failed check", is_wrapped_check),
    _Row(True, "One fault on the device causes further ones",
         lambda cause, later: _is_known_cause(later) and cause.precedence <= later.precedence
         and _is_on_device(cause) and _is_on_device(later)),
    _Row(False, "Any other known cause is independent",
         lambda _, later: _is_known_cause(later)),
    _Row(True, "A wait for a peer has consequences of its own",
         lambda cause, later: cause.precedence is Precedence.SYMPTOM
         and _decide(_AFTER_WAIT, cause, later)),
    _Row(True, "The first line of a burst on the device is its cause",
         lambda cause, later: cause.precedence < Precedence.WRAPPER_ERROR
         and _is_on_device(cause) and _is_on_device(later)),
    _Row(True, "Python reports an earlier error as an exception",
         lambda cause, later: _is_python_exception(later)
         and _decide(_EXCEPTION_AFTER, cause, later)),
)

# Did `wait`, a timeout or a lost connection, lead to `later`?
_AFTER_WAIT: Sequence[_Row] = (
    _Row(False, "The peer's own termination, which caused the wait", _is_peer_crash),
    _Row(False, "A wait fails no compile",
         lambda _, later: later.kind == "compiler"),
    _Row(True, "The waiting process aborts, or its launcher reports it",
         lambda _, later: later.precedence >= Precedence.CRASH),
    _Row(True, "A timeout on the device is raised as a less specific error",
         lambda wait, _: wait.recovery is Recovery.IMPOSSIBLE),
)

# Did `cause` lead to the Python `exception`?
_EXCEPTION_AFTER: Sequence[_Row] = (
    _Row(True, "A parent reports its child's failed check",
         lambda cause, exception: _is_crash(cause) and cause.states_cause
         and exception.kind == "framework"),
    _Row(False, "Any other crash, wait or launcher message is less specific",
         lambda cause, _: cause.precedence > Precedence.WRAPPER_ERROR),
    _Row(True, "It was raised while the first was handled",
         lambda _, exception: exception.chained),
    _Row(False, "A native assertion aborts its process, so another process raised the exception",
         lambda cause, exception: cause.precedence is Precedence.HINT and _is_on_device(cause)
         and exception.message.startswith(_CALLER_ERRORS)),
    _Row(False, "A missing library inside a failed compile is the cause",
         lambda cause, exception: cause.precedence > Precedence.ERROR
         and exception.kind == "environment"),
    _Row(True, "A framework raises the error of the toolchain, or a known cause",
         lambda cause, _: cause.kind == "compiler" or _is_on_device(cause)
         or cause.precedence is Precedence.CAUSE),
)
# fmt: on
