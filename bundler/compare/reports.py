"""Compare bundles or nodes by the named facts of their reports, ignoring pseudonym digests."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from bundler.diagnose.headlines import format_headline
from bundler.diagnose.sdk.packages import normalise_name
from bundler.diagnose.stored_failures import recompute_fingerprint
from bundler.model.identities import PSEUDONYM_PATTERN
from bundler.model.regex import LazyRegex
from bundler.model.report import Change, Failure, JobSettings, Report

_PSEUDONYM = LazyRegex(PSEUDONYM_PATTERN)
_TOKEN_SEPARATOR = LazyRegex(r"[\s/:=,@'\"]+")


class FactDifference(NamedTuple):
    """A fact whose value differs between two reports."""

    fact: str
    left: str | None
    right: str | None


def strip_pseudonym_digests(text: str) -> str:
    """Remove the digest from each pseudonym in `text`, leaving its category."""
    return _PSEUDONYM.sub(lambda match: match[0].rpartition("-")[0], text)


def get_machine_facts(report: Report) -> dict[str, str]:
    """Return the system, package and variable facts of `report`, without pseudonym digests."""
    return _strip_fact_digests(_get_raw_machine_facts(report))


def _strip_fact_digests(facts: Mapping[str, str]) -> dict[str, str]:
    return {name: strip_pseudonym_digests(value) for name, value in facts.items()}


def _get_raw_machine_facts(report: Report) -> dict[str, str]:
    facts: dict[str, object] = {
        "driver": report.system.driver,
        "instance type": report.instance.type,
        "AMI": report.instance.ami,
        "region": report.instance.region,
        "OS": report.system.os,
        "kernel": report.system.kernel,
        "devices": report.system.devices,
        "Python": report.system.python,
    }
    versions: dict[str, set[str]] = {}
    for package in report.packages:
        versions.setdefault(normalise_name(package.name), set()).add(package.version)
    facts |= {
        name: ", ".join(sorted(package_versions))
        for name, package_versions in sorted(versions.items())
    }
    facts |= {f"${name}": value for name, value in report.variables.items()}
    return {name: str(value) for name, value in facts.items() if value is not None}


def _get_job_facts(report: Report) -> dict[str, str]:
    flags = report.compile.flags if report.compile else ()
    facts = {
        "SDK": report.sdk.format_label(", "),
        "command": report.run.command,
        "compiler flags": shlex.join(_normalize_flags(flags)),
        "nodes": str(len(report.nodes) or ""),
    }
    return {name: value for name, value in facts.items() if value}


def _normalize_flags(flags: tuple[str, ...]) -> list[str]:
    """Convert `flags` from `--target trn1` to `--target=trn1` form, sorted by option name."""
    options: list[str] = []
    for argument in flags:
        if argument.startswith("-") or not options:
            options.append(argument)
        elif "=" in options[-1]:
            options[-1] += f" {argument}"
        else:
            options[-1] += f"={argument}"
    return sorted(options, key=lambda option: option.partition("=")[0])


def iter_differences(left: Report, right: Report) -> Iterator[FactDifference]:
    """Yield `(fact, left value, right value)` for each fact that differs between two reports."""
    if _get_fingerprints(left.failures[:1]) != _get_fingerprints(right.failures[:1]):
        yield FactDifference(
            "failure", _format_failures(left.failures[:1]), _format_failures(right.failures[:1])
        )
    if _get_fingerprints(left.failures[1:]) != _get_fingerprints(right.failures[1:]):
        yield FactDifference(
            "other failures",
            _format_failures(left.failures[1:4]),
            _format_failures(right.failures[1:4]),
        )
    yield from _iter_unequal_facts(
        _strip_fact_digests(_get_job_facts(left)), _strip_fact_digests(_get_job_facts(right))
    )
    yield from _iter_setting_differences(left, right)
    yield from _iter_unequal_facts(get_machine_facts(left), get_machine_facts(right))


def _iter_setting_differences(left: Report, right: Report) -> Iterator[FactDifference]:
    """Yield the job settings that both reports show, with different values."""
    for name in JobSettings.__struct_fields__:
        values = [getattr(report.job_settings, name) for report in (left, right)]
        if name != "runtime" and all(values) and values[0] != values[1]:
            yield FactDifference(name.replace("_", " "), *map(str, values))


def iter_changes(baseline: Report, current: Report) -> Iterator[Change]:
    """Yield changes from `baseline` to `current`, ignoring facts that either did not collect."""
    before = _get_job_facts(baseline) | _get_raw_machine_facts(baseline)
    after = _get_job_facts(current) | _get_raw_machine_facts(current)
    if (baseline.run.exit_code is None) != (current.run.exit_code is None):
        # One is a job's, which its launcher extended, and the other is the user's shell's.
        before.pop("$PATH", None)
        after.pop("$PATH", None)
    for fact, old, new in _iter_unequal_facts(before, after):
        if old is not None and new is not None:
            has_changed = not _is_possibly_equal(old, new)
        elif old is None:
            has_changed = _is_absence_significant(baseline, fact, current)
        else:
            has_changed = _is_absence_significant(current, fact, baseline)
        if has_changed:
            yield Change(
                fact, old and strip_pseudonym_digests(old), new and strip_pseudonym_digests(new)
            )
    yield from (Change(*difference) for difference in _iter_setting_differences(baseline, current))


def _is_possibly_equal(left: str, right: str) -> bool:
    """Return whether `left` and `right` are equal if a pseudonym matches any token.

    The other bundle may have left the value unredacted, or split it.
    """
    left_tokens, right_tokens = (_TOKEN_SEPARATOR.split(text) for text in (left, right))
    return len(left_tokens) == len(right_tokens) and all(
        map(_is_possibly_same_token, left_tokens, right_tokens, strict=True)
    )


def _is_possibly_same_token(left: str, right: str) -> bool:
    if bool(_PSEUDONYM.search(left)) != bool(_PSEUDONYM.search(right)):
        return True
    return _PSEUDONYM.sub("", left) == _PSEUDONYM.sub("", right)


def _is_absence_significant(report: Report, fact: str, other_report: Report) -> bool:
    """Return whether `report` would contain `fact` if it were present on the machine.

    Only a variable or a package can be absent, and only from a report that collected them.
    """
    if fact.startswith("$"):
        return bool(report.variables) or report.run.duration is not None
    sources = {
        package.source for package in other_report.packages if normalise_name(package.name) == fact
    } - {"log"}
    return any(package.source in sources for package in report.packages)


def _get_fingerprints(failures: Sequence[Failure]) -> set[str]:
    return set(map(recompute_fingerprint, failures))


def _format_failures(failures: Sequence[Failure]) -> str | None:
    return (
        "; ".join(f"{format_headline(failure)} ({failure.fingerprint})" for failure in failures)
        or None
    )


def _iter_unequal_facts(
    left: Mapping[str, str], right: Mapping[str, str]
) -> Iterator[FactDifference]:
    for name in dict.fromkeys([*left, *right]):
        if left.get(name) != right.get(name):
            yield FactDifference(name, left.get(name), right.get(name))
