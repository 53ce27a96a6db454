"""Group many bundles by their bug, for triage."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bundler.diagnose.compile_command import find_failing_graph
from bundler.diagnose.headlines import format_headline
from bundler.diagnose.stored_failures import recompute_fingerprint
from bundler.diagnose.verdicts import decide_verdict
from bundler.model.inbox import BundleGroup
from bundler.model.report import Report


class InboxEntry(NamedTuple):
    """A file's name, and its report or else the reason why it is unreadable."""

    name: str
    report: Report | None
    error: str | None = None


def group_bundles(entries: Iterable[InboxEntry]) -> list[BundleGroup]:
    """Return a group for each distinct bug, the largest first, then each unreadable file."""
    fingerprints: dict[object, str] = {}
    reports_by_fingerprint: dict[str | None, dict[str, Report]] = defaultdict(dict)
    unreadable = []
    for name, report, error in entries:
        if not report:
            unreadable.append(BundleGroup(None, error or "", 1, bundles=[name], damaged=True))
        elif failure := report.leading_failure:
            # Recomputing scans the excerpt, which differs in each bundle by its timestamps.
            key = (report.tool, failure.fingerprint, failure.code, failure.message)
            if key not in fingerprints:
                fingerprints[key] = recompute_fingerprint(failure)
            reports_by_fingerprint[fingerprints[key]][name] = report
        else:
            reports_by_fingerprint[None][name] = report
    groups = [_build_group(*item) for item in reports_by_fingerprint.items()]
    return sorted(groups, key=lambda group: -group.count) + unreadable


def _build_group(fingerprint: str | None, reports_by_name: dict[str, Report]) -> BundleGroup:
    reports = list(reports_by_name.values())
    newest = max(reports, key=lambda report: report.created or "")
    failure = newest.leading_failure
    verdict = newest.verdict or decide_verdict(newest)  # older bundles have none
    dates = sorted(report.created[:10] for report in reports if report.created)
    return BundleGroup(
        fingerprint,
        format_headline(failure) if failure else "No failure",
        len(reports),
        verdict=verdict.action if verdict else None,
        kind=failure.kind if failure else None,
        releases=_count_values(
            [report.sdk.format_label(" or ") or "unknown" for report in reports]
        ),
        instance_types=_count_values([report.instance.type for report in reports]),
        first_date=dates[0] if dates else None,
        last_date=dates[-1] if dates else None,
        cases=list(_count_values([report.request.case for report in reports if report.request])),
        bundles=list(reports_by_name),
        bundles_with_graph=[
            name for name, report in reports_by_name.items() if find_failing_graph(report)
        ],
    )


def _count_values(values: Sequence[str | None]) -> dict[str, int]:
    """Count the known `values`, the most common first."""
    return dict(Counter(filter(None, values)).most_common())
