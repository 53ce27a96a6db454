"""Decide what the user should do about a failure, and where a ticket about it belongs."""

from bundler.diagnose.precedence import Precedence
from bundler.model.regex import LazyRegex
from bundler.model.report import Action, Failure, Report, Verdict

SDK_REPOSITORY = "aws-neuron/aws-neuron-sdk"

# The SDK's documentation sends the bugs of its compiler, runtime and frameworks to its own tracker.
_SDK_COMPONENTS = (
    "neuronx-cc", "neuron-runtime", "neuron-driver", "libneuronxla", "torch-neuronx",
    "torch-neuron", "jax-neuronx", "tensorflow-neuron",
)  # fmt: skip
_KERNEL_REPOSITORIES = {"nki": "aws-neuron/nki-samples", "nki-library": "aws-neuron/nki-library"}
_MODEL_REPOSITORIES = {
    "vllm-neuron": "vllm-project/vllm-neuron",
    "optimum-neuron": "huggingface/optimum-neuron",
    "neuronx-distributed-inference": "aws-neuron/neuronx-distributed-inference",
    "neuronx-distributed-training": "aws-neuron/neuronx-distributed-training",
    "neuronx-distributed": "aws-neuron/neuronx-distributed",
    "transformers-neuronx": "aws-neuron/transformers-neuronx",
}
_REPOSITORIES = {
    **dict.fromkeys(_SDK_COMPONENTS, SDK_REPOSITORY),
    **_KERNEL_REPOSITORIES,
    **_MODEL_REPOSITORIES,
}

_UNSUPPORTED_MESSAGE = LazyRegex(r"(?:is|are) not supported|does not support|^Unsupported ")
_ASSERTION_MESSAGE = LazyRegex(r"(?i)assert|check failed")
_EXCEPTION_NAME = LazyRegex(r"[\w.]{0,200}(?:Error|Exception)\b")
_SYSTEM_EXCEPTION = LazyRegex(r"(?:OS|BrokenPipe|Connection\w*|FileNotFound|Timeout)Error\b")
# Exceptions that no library raises on purpose, to reject a setting or an input.
_UNINTENDED_EXCEPTION = LazyRegex(
    r"(?:Attribute|Key|Index|Name|Type|UnboundLocal|ZeroDivision|Recursion)Error\b"
    r"|AssertionError(?: in |$)"
)
_STATED_REQUIREMENT = LazyRegex(
    r"""(?x) (?:\w+\.)* (?:Value|Type|Assertion|NotImplemented|Runtime|Overflow)Error:\x20
    (?is: .*?\b(?:
        must | requires? | should\ (?:be|have|not) | ha(?:s|ve)\ to\ be | needs?\ to\ be
      | expect(?:s|ed)\b.*\b(?:got|found|but) | invalid | unsupported | exceeds?
      | (?:not|n't|only)\ (?:yet\ |currently\ )?(?:support|handle|allow|accept|implement)\w*
      | only\ (?:be|available|works) | cannot\ be | please\ (?:set|use|pass|provide|specify)
      | not\ (?:a\ )?valid | (?:does\ not|doesn't|won't)\ work\ with | only\b.{1,80}\ supported
    )\b | .*[.;]\ (?:Set|Use|Pass|Call|Remove|Increase|Raise|Lower|Reduce|Choose|Provide)\ )"""
)
# The exceptions with which a library rejects a setting, unless Python raised them for a built-in.
_DELIBERATE_EXCEPTION = LazyRegex(
    r"""(?x) (?:Value|NotImplemented)Error:\x20 (?!
        (?:too\ many|not\ enough)\ values | \w+\(\)\ | \w+\.\w+\(x\) | .{1,200}\ is\ not\ in\ list
      | math\ domain | substring\ not | could\ not\ convert | negative\ shift | I/O\ operation
      | (?i:.{0,200}\b(?:error|failed)\b)  # it relays another error
    )"""
)
_KERNEL_NAME = LazyRegex(r"inst__|(?i:kernel)")  # `inst__` prefixes a kernel's instructions
_BUG_NOTICE = LazyRegex(r"(?i)internal (?:assert|error)|report (?:a|this) bug|check failed")
_GENERAL_COMPONENTS = ("python", "other", "torch", "torch-xla", "jax", "transformers", "ray")


def is_input_rejection(failure: Failure) -> bool:
    """Return whether the exception in `failure` states a requirement that the user can meet.

    That excludes a general library's check of a call that a Neuron library made.
    """
    raiser = next(iter(failure.components), None)
    if failure.kind != "framework" and raiser != "nki-library":
        return False
    if _BUG_NOTICE.search(failure.message):
        return False
    if not _STATED_REQUIREMENT.match(failure.message):
        validates_settings = raiser == "vllm" or raiser in _MODEL_REPOSITORIES
        return validates_settings and bool(_DELIBERATE_EXCEPTION.match(failure.message))
    if raiser in _GENERAL_COMPONENTS:
        callers = (name for name in failure.components if name not in _GENERAL_COMPONENTS)
        return next(callers, "user") == "user"
    return not (raiser in _REPOSITORIES and _UNINTENDED_EXCEPTION.match(failure.message))


def is_untraced_exception(failure: Failure) -> bool:
    """Return whether `failure` is a Python exception whose origin the log does not show."""
    return (
        failure.kind == "framework"
        and not (failure.components or failure.envelope)
        and bool(_EXCEPTION_NAME.match(failure.message))
    )


def is_compiler_rejection(failure: Failure) -> bool:
    """Return whether the compiler refuses its input on purpose, under any class of error code."""
    if failure.kind != "compiler":
        return False
    is_unsupported = _UNSUPPORTED_MESSAGE.search(failure.message)
    return (failure.code or "").startswith("NCC_E") or bool(
        is_unsupported and not _ASSERTION_MESSAGE.search(failure.message)
    )


def is_compiler_crash(failure: Failure) -> bool:
    """Return whether `failure` shows a fault in the compiler itself."""
    return (
        failure.kind == "compiler"
        and failure.components[:1] in ((), ("neuronx-cc",))
        and not (failure.own_code or failure.envelope or is_compiler_rejection(failure))
        and not _SYSTEM_EXCEPTION.match(failure.message)
    )


def is_in_library_code(failure: Failure) -> bool:
    """Return whether the kernel or model in which `failure` arose belongs to a library."""
    callers = (
        name for name in failure.components if name in ("user", "nki-library", *_MODEL_REPOSITORIES)
    )
    return not failure.own_code and next(callers, "user") != "user"


def infer_action_by_author(failure: Failure) -> Action | None:
    """Return the action for a violated hardware constraint, which the code's author must fix.

    The author is the user, a library or, if `failure` involves no kernel, the compiler.
    """
    if is_compiler_rejection(failure):
        return "fix-code"
    if is_in_library_code(failure):
        return "file-bug"
    if failure.source or not _KERNEL_REPOSITORIES.keys().isdisjoint(failure.components):
        return "fix-code"
    is_compiler_generated = is_compiler_crash(failure) and not _KERNEL_NAME.search(failure.message)
    return "file-bug" if failure.code and is_compiler_generated else None


def infer_action(failure: Failure) -> Action | None:
    """Return the action for a `failure` that has no known remedy, or None if it is undecided."""
    if failure.stopped:
        return None
    if failure.precedence == Precedence.HARDWARE and failure.kind == "driver":
        return "replace-hardware"
    if failure.own_code or is_compiler_rejection(failure) or is_input_rejection(failure):
        return "fix-code"
    if failure.kind in ("environment", "driver"):
        return "fix-environment"
    if is_compiler_crash(failure) or _is_library_fault(failure):
        return "file-bug"
    return "fix-code" if is_outside_neuron(failure) else None


def is_outside_neuron(failure: Failure) -> bool:
    """Return whether a library that is unrelated to Neuron refuses a call from the user's code."""
    return (
        failure.kind == "framework"
        and failure.components[:1] in (("other",), ("python",), ("ray",), ("transformers",))
        and "user" in failure.components
        and _REPOSITORIES.keys().isdisjoint(failure.components)
    )


def _is_library_fault(failure: Failure) -> bool:
    """Return whether a Neuron library broke in its own code, or in a kernel that it calls."""
    if not failure.components or failure.components[0] not in _REPOSITORIES:
        return False
    if failure.components[0] in _KERNEL_REPOSITORIES:  # NKI rejects a kernel with any exception
        return is_in_library_code(failure)
    return bool(
        failure.precedence == Precedence.CRASH
        or _UNINTENDED_EXCEPTION.match(failure.message)
        or (failure.kind in ("runtime", "compiler") and _ASSERTION_MESSAGE.search(failure.message))
    )


def select_repository(failure: Failure) -> str | None:
    """Return the repository of the innermost Neuron component of `failure`, or else the SDK's.

    Return None for an error in the user's code that involves no Neuron component.
    """
    components = [name for name in failure.components if name in _REPOSITORIES]
    if not components:
        if failure.own_code:
            return None
        is_vllm_error = "vllm" in failure.components and failure.kind == "framework"
        return _MODEL_REPOSITORIES["vllm-neuron"] if is_vllm_error else SDK_REPOSITORY
    if components[0] in _KERNEL_REPOSITORIES and not failure.own_code:
        # NKI's checks reject a call, so the fault lies with the library that made it.
        callers = [name for name in components if name in _MODEL_REPOSITORIES]
        components = callers or [name for name in components if name == "nki-library"] or components
    return _REPOSITORIES[components[0]]


def decide_verdict(report: Report) -> Verdict | None:
    """Return the verdict on the leading failure of `report`, or else on its machine's problems.

    Return None if nothing is wrong and the user named no repository.
    """
    chosen = report.words.repository
    if failure := report.leading_failure:
        return Verdict(failure.action, chosen or select_repository(failure))
    actions = (problem.action for problem in report.problems)
    action = None if report.is_follow_up else next(filter(None, actions), None)
    return Verdict(action, chosen or SDK_REPOSITORY) if action or chosen else None
