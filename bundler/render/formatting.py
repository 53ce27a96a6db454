"""Format report values as text. The templates call these functions through `formatting`."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile
from urllib.parse import urlencode

from msgspec.structs import asdict

from bundler.diagnose.compile_command import get_target_family
from bundler.diagnose.hangs import is_sampled_hang
from bundler.diagnose.headlines import (
    MAX_HEADLINE_CHARS,
    build_search_terms,
    format_code_label,
    format_headline,
)
from bundler.diagnose.precedence import Precedence
from bundler.diagnose.rules.components import NKI
from bundler.diagnose.rules.tracebacks import TracebackFrame
from bundler.diagnose.stacks import describe_group
from bundler.diagnose.verdicts import SDK_REPOSITORY
from bundler.logs.lines import truncate_at_whitespace
from bundler.model.identities import PSEUDONYM_PATTERN
from bundler.model.regex import LazyRegex
from bundler.model.report import (
    Change,
    Difference,
    Failure,
    FollowUpOutcome,
    JobSettings,
    Report,
    Run,
    Sdk,
    StackGroup,
    Verdict,
)
from bundler.redact.excerpts import GAP_MARKER
from bundler.render.excerpts import find_raising_frame as find_raising_frame
from bundler.render.excerpts import fit_excerpt as fit_excerpt
from bundler.render.excerpts import fit_outline as fit_outline

_CHIP_NAMES = {"inf1": "Inferentia", "inf2": "Inferentia2", "trn1": "Trainium"}
_CATEGORY_LABELS = {
    "secret": "credential", "word": "chosen word", "user": "user name", "host": "host name",
    "ip": "IP address", "mac": "MAC address", "email": "e-mail address", "account": "account id",
    "instance": "instance id", "network": "resource id", "serial": "serial number",
    "data": "printed value", "hex": "hexadecimal id",
}  # fmt: skip
_VERDICT_SENTENCES = {
    "fix-code": "Fix your code or its settings.",
    "fix-environment": "Fix the environment: the packages, the machine or its configuration.",
    "replace-hardware": "Replace the instance: its hardware is faulty.",
    "file-bug": "File a bug.",
    None: "The evidence does not show whether the fault is yours or Neuron's.",
}
_OUTCOME_SENTENCES = {
    "same-failure": "The same failure still occurs.",
    "different-failure": "The job now has a different failure.",
    "fixed": "It is fixed: the failure no longer occurs.",
    None: "The evidence of this run does not show whether the problem remains.",
}
_SETTING_LABELS = {"dtype": "data type", "target": "compiler target", "logical_nc_config": "LNC"}
_ENVIRONMENT_SETTINGS = ("serving_library", "virtual_environment", "runtime")
_COMPONENTS_BY_KIND = {
    "compiler": "neuronx-cc", "runtime": "neuron-runtime", "driver": "neuron-driver",
}  # fmt: skip
_MAX_LISTED_NAMES = 4
_EXCEPTION_NAME = LazyRegex(r"\w*(?:Error|Exception)\b")
_GENERIC_FUNCTION = LazyRegex(r"__\w+__|_?(?:wrapper|(?:wrapped_)?call(?:_impl)?|inner|main|run)")
_MAX_TITLE_LENGTH = 250
_MAX_EXTRA_HEADLINE_CHARS = 60  # leaves room for the component, instance type and release
_PYTHON_DIRECTORY = LazyRegex(r"/lib(?:64)?/python(3\.\d{1,2})/")
_REDACTED_VALUE = LazyRegex(rf"\[REDACTED[\w ]{{0,30}}\]|{PSEUDONYM_PATTERN}")
_TRAILING_ELLIPSIS = LazyRegex(r""": ['"(\[]*…['")\]]*$""")


def format_count(count: int, noun: str) -> str:
    """Format `count` followed by `noun`, pluralised if necessary."""
    if count != 1:
        noun += "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}"


def format_verdict(verdict: Verdict) -> str:
    """Format the action of `verdict`, and its repository if a ticket may be needed."""
    sentence = _VERDICT_SENTENCES[verdict.action]
    if verdict.repository and verdict.action in ("file-bug", None):
        return f"{sentence} A ticket belongs in {verdict.repository}."
    return sentence


def format_outcome(outcome: FollowUpOutcome | None) -> str:
    return _OUTCOME_SENTENCES[outcome]


def get_repository(report: Report) -> str:
    """Return the repository in which a ticket about `report` is filed."""
    return (report.verdict and report.verdict.repository) or SDK_REPOSITORY


def list_job_settings(settings: JobSettings) -> list[str]:
    """Return the known degrees, sizes and types in `settings`, each after its label."""
    values = asdict(settings)
    values["parameter_count"] = settings.parameter_count and f"{settings.parameter_count:,}"
    return [
        *(
            f"{_SETTING_LABELS.get(name, name.replace('_', ' '))} {value}"
            for name, value in values.items()
            if value and name not in (*_ENVIRONMENT_SETTINGS, "features")
        ),
        *settings.features,
    ]


def format_names(names: Sequence[str]) -> str:
    """Join the first few `names` with commas, followed by the number of remaining ones."""
    listed = ", ".join(names[:_MAX_LISTED_NAMES])
    remaining_count = len(names) - _MAX_LISTED_NAMES
    return f"{listed} and {remaining_count} more" if remaining_count > 0 else listed


def format_title(report: Report) -> str:
    """Return the user's issue title, or build one from the failure, instance type and release."""
    if report.words.title:
        return " ".join(report.words.title.split())[:_MAX_TITLE_LENGTH]
    text = _format_subject(report)
    qualifiers = [report.instance.type]
    if report.sdk.closest and not report.sdk.mixed:
        qualifiers.append(f"SDK {_format_release_range(report.sdk.releases)}")
    if any(qualifiers):
        text += f" ({', '.join(filter(None, qualifiers))})"
    return text[:_MAX_TITLE_LENGTH]


def _format_subject(report: Report) -> str:
    """Return the headline of the first failure, or the first sentence of the description.

    The description is preferred to a user-reported symptom, and to an error that the job survived.
    """
    primary_failure = report.leading_failure
    description = (report.words.description or "").strip()
    if description and (
        not report.failures or report.failures[0].precedence == Precedence.USER_REPORTED
    ):
        return truncate_at_whitespace(
            re.split(r"\n|(?<=\S{4})\.(?:\s|$)", description)[0], MAX_HEADLINE_CHARS
        )
    if primary_failure:
        return _format_failure_title(primary_failure)
    return report.problems[0].message if report.problems else "Problem report"


def _format_failure_title(failure: Failure) -> str:
    """Return the headline of `failure`, with its component and the function that raised it."""
    text = format_headline(failure, extra_chars=_MAX_EXTRA_HEADLINE_CHARS)
    headline = _TRAILING_ELLIPSIS.sub("", _REDACTED_VALUE.sub("…", text))
    frame = find_raising_frame(failure) if _EXCEPTION_NAME.match(headline) else None
    # The runtime and the compiler report an error asynchronously, in a frame of their caller.
    is_origin = frame and failure.components[:1] in ((), (frame.component,))
    # A broken environment fails in whichever function uses it first, and a signal arrives anywhere.
    is_origin = is_origin and failure.kind != "environment" and not failure.stopped
    is_origin = is_origin and failure.components[:1] != ("python",)  # its internals say nothing
    function = frame.function.rpartition(".")[2] if frame and is_origin else ""
    is_descriptive = function.isidentifier() and not _GENERIC_FUNCTION.fullmatch(function)
    has_room = len(function) + len(headline) <= MAX_HEADLINE_CHARS
    if is_descriptive and has_room and function not in headline:
        headline = f"{function}() raises {headline}"
    component = _find_component(failure, frame)
    if not component or re.search(rf"\b{re.escape(component)}\b(?!\.)", headline):
        return headline
    code = f"[{failure.code}] " if headline.startswith(f"[{failure.code}] ") else ""
    return f"{code}{component}: {headline.removeprefix(code)}"


def _find_component(failure: Failure, frame: TracebackFrame | None) -> str | None:
    """Return the library or Neuron component that reported `failure` from `frame`, or None."""
    if failure.components and failure.components[0] not in ("user", "python", "other"):
        return failure.components[0]
    if NKI in failure.components:  # it traces the user's kernel, whose frames are innermost
        return NKI
    package = re.search(r"-packages/(\w+)/", frame.file) if frame else None
    return _COMPONENTS_BY_KIND.get(failure.kind) or (package[1] if package else None)


def group_other_failures(failures: Sequence[Failure]) -> dict[str, list[Failure]]:
    """Group all `failures` but the first by a heading that states their order relative to it.

    A wrapper error is omitted, since it adds nothing to the first.
    """
    groups: dict[str, list[Failure]] = {}
    others = (failure for failure in failures[1:] if not failure.envelope)
    for other in sorted(others, key=lambda failure: failure.log_order or 0):
        groups.setdefault(_describe_order(other, failures[0]), []).append(other)
    return groups


def _describe_order(other: Failure, cause: Failure) -> str:
    is_same_log = other.log == cause.log and other.log_order != cause.log_order
    if not is_same_log or other.log_order is None or cause.log_order is None:
        return "Other failures"
    order = "before" if other.log_order < cause.log_order else "after"
    return f"Other failures, logged {order} the one above"


def format_change(change: Change) -> str:
    if change.fact == "graph":
        return f"graph: {change.after}"
    return f"{change.fact}: {change.before or '(none)'} -> {change.after or '(none)'}"


def format_cause(failure: Failure) -> str:
    return format_code_label(failure) + (failure.message or "(removed together with its log)")


def find_python_version(report: Report) -> str | None:
    """Return the job's Python version, or else the minor version in its traceback's paths."""
    excerpt = report.leading_failure.excerpt if report.leading_failure else ()
    versions = set(_PYTHON_DIRECTORY.findall("\n".join(excerpt)))
    return report.system.python or (versions.pop() if len(versions) == 1 else None)


def format_hardware(report: Report) -> str | None:
    """Return the name of the Neuron chip in `report`, or None if it is unknown."""
    family = get_target_family(report)
    # The compiler is given --target=trn1 on Inferentia2 as well.
    if family and (report.instance.type or family != "trn1"):
        return _CHIP_NAMES.get(family, f"Trainium{family[-1]}")
    return report.system.device_name


def format_release(sdk: Sdk) -> str:
    """Format the release of `sdk` and its age."""
    if sdk.newer_than:
        return f"newer than {sdk.newer_than}"
    if not sdk.closest:
        return "unknown"
    if sdk.mixed:
        return f"mixed install, closest to {sdk.closest}"
    if not sdk.releases_behind:
        return f"{_format_release_range(sdk.releases)} (the latest known)"
    age = f", {format_count(sdk.months_behind, 'month')} old" if sdk.months_behind else ""
    releases_behind = format_count(sdk.releases_behind, "release")
    return f"{_format_release_range(sdk.releases)} ({releases_behind} behind{age})"


def _format_release_range(releases: Sequence[str]) -> str:
    return " or ".join(releases) if len(releases) < 4 else f"{releases[0]} to {releases[-1]}"


def format_exit_status(run: Run) -> str | None:
    """Describe how `run` ended, or return None if its exit status is unknown."""
    if run.exit_code is None:
        return None
    description = (
        f"was ended by {run.signal}" if run.signal else f"exited with status {run.exit_code}"
    )
    if run.duration and run.duration >= 1:
        description += f" after {run.duration:,.0f} s"
    return description


def format_redaction_counts(report: Report) -> str:
    """Format the number of redacted values per category in `report`."""
    return format_category_counts((entry.kind, entry.count) for entry in report.hidden)


def format_category_counts(category_counts: Iterable[tuple[str, int]]) -> str:
    """Format the total of each redaction category in plain words, largest first."""
    totals: Counter[str] = Counter()
    for category, count in category_counts:
        totals[_CATEGORY_LABELS.get(category, category)] += count
    return ", ".join(format_count(count, noun) for noun, count in totals.most_common())


def format_difference(difference: Difference) -> str:
    """Format the majority value of `difference`, then the other values and their nodes."""
    if not difference.variants:  # possible in an untrusted bundle
        return difference.fact
    majority, *others = difference.variants[:_MAX_LISTED_NAMES]
    parts = [
        f"{format_count(len(majority.nodes), 'node')}: {difference.fact} {majority.value or 'none'}"
    ]
    for variant in others:
        nodes = f"{format_count(len(variant.nodes), 'node')} ({format_names(variant.nodes)})"
        parts.append(f"{nodes}: {variant.value or 'none'}")
    return "; ".join(parts)


def format_stack_group(group: StackGroup) -> str:
    ranks = [str(rank) for rank in group.ranks]
    rank_suffix = f" (ranks {format_names(ranks)})" if len(ranks) > 2 else ""
    return describe_group(group) + rank_suffix


def format_duration(duration_seconds: float) -> str:
    return (
        f"{duration_seconds:.0f} s"
        if duration_seconds < 600
        else f"{duration_seconds / 60:,.0f} min"
    )


def get_log_tail(report: Report) -> list[str]:
    """Return the consecutive lines that end the log of `report`, which has no failure."""
    return list(takewhile(lambda line: line != GAP_MARKER, reversed(report.last_lines)))[::-1]


def get_last_output(report: Report) -> Sequence[str]:
    """Return the last lines that a hung job printed."""
    hangs = (failure for failure in report.failures if is_sampled_hang(failure))
    return next((hang.excerpt[: hang.excerpt_cause] for hang in hangs), ())


def build_search_query(failure: Failure) -> str:
    return f"is:issue {build_search_terms(failure)[:200]}"


def build_search_link(failure: Failure, repository: str) -> str:
    """Build the URL that searches the issues of `repository` for `failure`."""
    return f"https://github.com/{repository}/issues?{urlencode({'q': build_search_query(failure)})}"
