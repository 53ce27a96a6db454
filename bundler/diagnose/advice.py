"""Build the advice for a failure, and choose the action that it calls for."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from bundler.diagnose.job_context import JobContext
from bundler.diagnose.precedence import Precedence
from bundler.diagnose.remedies import find_remedy
from bundler.diagnose.rerun_advice import suggest_diagnostics
from bundler.diagnose.sdk.release_table import get_release_series
from bundler.diagnose.sdk.software_stacks import SoftwareStack
from bundler.diagnose.verdicts import (
    infer_action,
    is_compiler_crash,
    is_compiler_rejection,
    is_input_rejection,
    is_outside_neuron,
    is_untraced_exception,
)
from bundler.model.report import Failure, Sdk

MIN_OUTDATED_MONTHS = 3
DOCS_URL = "https://awsdocs-neuron.readthedocs-hosted.com/en/v2.34.1"

_UPGRADE_PHRASE = "in which this may be fixed"
_RELEASE_NOTES_URL = (
    "https://awsdocs-neuron.readthedocs-hosted.com/en/latest/release-notes/index.html"
)
_USER_CODE_ADVICE = "This arose in your own code, not in the Neuron SDK, so look there first."
_USER_KERNEL_ADVICE = (
    "The compiler rejects an instruction of your NKI kernel. Compare the call at that line with "
    "the constraints in its API reference."
)
_CACHED_FAILURE_ADVICE = (
    "An earlier failed or interrupted compile is being replayed from the cache. Save model.log "
    "first; then add --retry_failed_compilation to NEURON_CC_FLAGS, or with NxD delete that cache "
    f"entry. See {DOCS_URL}/platforms/arch/neuron-features/neuron-caching.html"
)
_REJECTION_ADVICE = (
    "The compiler refuses what the message names. Write that step in another way, or run it on "
    "the CPU."
)
_REQUIREMENT_ADVICE = (
    "The message states a requirement. Change the setting, input or call that it names to meet "
    "it; report it only if the documentation allows what you passed."
)
_OTHER_LIBRARY_ADVICE = (
    "No Neuron code is in the traceback. Check the arguments and objects that your code passes to "
    "the library that raised this."
)
_MISSING_TRACEBACK_ADVICE = (
    "The log has no traceback for this exception, so it does not show whose code raised it. Pass "
    "the job's whole output, including stderr; if the script catches it, print "
    "traceback.format_exc()."
)
_WORKAROUND_ADVICE = (
    "Until it is fixed, try another compiler release, optimization level (-O1, -O2, -O3), input "
    "shape or parallel degree, write the failing operation in another way, or compile the model "
    "in parts."
)
_CRASH_ADVICE = "The compiler crashed, which is a bug to report."
_SHRINK_ADVICE = (
    "`neuron-bundle shrink BUNDLE -o small.zip` cuts the bundled graph down to the few operations "
    "that fail, which you may be able to avoid."
)


def attach_advice(failure: Failure, context: JobContext, related: Sequence[str] = ()) -> Failure:
    """Return `failure` with its action and its advice, most specific first.

    `related` holds the messages of its secondary errors, which count only if it is nonspecific.
    """
    is_nonspecific = failure.kind in ("runtime", "unknown") or failure.envelope
    if not (is_nonspecific and failure.precedence > Precedence.CAUSE):
        related = ()
    remedy = find_remedy(failure, context, related)
    if failure.own_code and not remedy:
        text = _USER_KERNEL_ADVICE if failure.kind == "compiler" else _USER_CODE_ADVICE
        return structs.replace(failure, action="fix-code", advice=(text,))

    if remedy and remedy.component and failure.components in ((), ("vllm",)):
        failure = structs.replace(failure, components=(remedy.component, *failure.components))
    action = remedy.select_action(failure) if remedy else infer_action(failure)
    if failure.own_code and action != "fix-environment":
        action = "fix-code"
    # A cached failure masks any other remedy, so it comes first.
    advice = [_CACHED_FAILURE_ADVICE] if failure.cached else []
    if remedy:
        advice.append(remedy.format_advice())
    elif is_compiler_rejection(failure):
        advice.append(_REJECTION_ADVICE)
    elif is_input_rejection(failure):
        advice.append(_REQUIREMENT_ADVICE)
    elif is_outside_neuron(failure) and not failure.stopped:
        advice.append(_OTHER_LIBRARY_ADVICE)
    if not action and is_untraced_exception(failure):
        advice.append(_MISSING_TRACEBACK_ADVICE)
    if context.sdk.mixed:
        advice.append(f"The install mixes SDK releases. {describe_matching_versions(context.sdk)}")
    is_known_constraint = remedy and remedy.action == "by-author"
    if action == "file-bug" and is_compiler_crash(failure) and not is_known_constraint:
        can_shrink = context.has_graph and context.software_stack is not SoftwareStack.INF1
        advice.append(f"{_CRASH_ADVICE} {_SHRINK_ADVICE}" if can_shrink else _CRASH_ADVICE)
        if not remedy and context.software_stack is not SoftwareStack.INF1:
            advice.append(_WORKAROUND_ADVICE)
    if (not remedy or action == "file-bug" or failure.kind == "numerics") and not failure.stopped:
        if action in (None, "file-bug"):
            advice += _suggest_upgrade(failure, context.sdk)
        advice += suggest_diagnostics(failure, context)
    return structs.replace(failure, action=action, advice=tuple(advice))


def describe_matching_versions(sdk: Sdk) -> str:
    """Describe the package versions that make a mixed install match `sdk.closest`."""
    changes = ", ".join(f"{package.name} {' or '.join(package.expected)}" for package in sdk.odd)
    return f"To match {sdk.closest}, install {changes}."


def _suggest_upgrade(failure: Failure, sdk: Sdk) -> Iterator[str]:
    """Suggest an upgrade if `failure` may be an SDK bug and a newer release supports the job."""
    is_possible_sdk_bug = (
        failure.kind in ("compiler", "runtime") or failure.precedence == Precedence.CRASH
    )
    target = sdk.latest_for_stack
    if not (
        is_possible_sdk_bug
        and target
        and sdk.closest
        and get_release_series(target) > get_release_series(sdk.closest)
    ):
        return
    if (sdk.months_behind or 0) >= MIN_OUTDATED_MONTHS:
        caveat = "" if target == sdk.latest else " Later releases lack this stack or chip."
        yield (
            f"SDK {sdk.closest} is {sdk.months_behind} months old; try {target}, "
            f"{_UPGRADE_PHRASE}.{caveat} See {_RELEASE_NOTES_URL}"
        )


def remove_upgrade_advice(failure: Failure) -> Failure:
    """Return `failure` without the advice to try a newer release, once that has been tried."""
    return structs.replace(
        failure, advice=tuple(text for text in failure.advice if _UPGRADE_PHRASE not in text)
    )
