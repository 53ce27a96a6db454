"""Each row of the remedy table is well formed, and is selected for its own example."""

import re
import tomllib

import msgspec
import pytest

from bundler.diagnose import remedies
from bundler.diagnose.advice import attach_advice
from bundler.diagnose.job_context import JobContext
from bundler.diagnose.remedies import TABLE_DIRECTORY, Remedy, find_remedy, load_rows
from bundler.diagnose.verdicts import select_repository
from bundler.model.report import Failure
from bundler.redact.options import RedactionOptions
from bundler.redact.registry import SensitiveValueRegistry
from bundler.redact.standalone import scan_and_redact_text
from tests.diagnose.support import diagnose_cause, format_traceback

ROWS = [row.parse_remedy() for row in load_rows()]
EXCEPTION_NAME = re.compile(r"[\w.]+(?:Error|Exception|Unsupported|Hit|Exceeded): ")
VERSIONS_BY_SPECIFIER = {"<0.21": "0.5.3"}


def diagnose_example(row):
    """Return the failure in the example of `row`. An exception gets a traceback."""
    log = f"{row.example}\n"
    if EXCEPTION_NAME.match(row.example):
        log = format_traceback(row.example, "/opt/venv/lib/python3.12/site-packages/library/a.py")
    failure = diagnose_cause(log, exit_code=1)
    components = row.raised_by[:1] or failure.components
    return msgspec.structs.replace(failure, components=components, own_code=bool(row.own_code))


def build_context(row):
    """Return a context that meets the conditions of `row`."""
    return JobContext(
        software_stack=next(iter(row.stacks), None),
        chip=next(iter(row.chips), None),
        versions={name: VERSIONS_BY_SPECIFIER[value] for name, value in row.packages.items()},
        libraries=frozenset(row.libraries[:1]),
    )


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.match[0])
def test_example_selects_its_row(row):
    assert find_remedy(diagnose_example(row), build_context(row)) == row


def test_row_order_has_no_effect(monkeypatch):
    cases = [(Failure("runtime", row.example, "0"), build_context(row)) for row in ROWS]
    expected = [find_remedy(*case) for case in cases]
    monkeypatch.setattr(remedies, "load_rows", lambda: load_rows()[::-1])
    assert [find_remedy(*case) for case in cases] == expected


def test_lazy_loading_agrees_with_tomllib():
    tables = [tomllib.loads(path.read_text()) for path in sorted(TABLE_DIRECTORY.glob("*.toml"))]
    rows = msgspec.convert([row for table in tables for row in table["remedy"]], list[Remedy])
    assert rows == ROWS
    assert [list(row.match) for row in rows] == [row.phrases for row in load_rows()]


def test_no_phrase_is_in_two_rows_of_equal_rank():
    keys = [
        (phrase, row.tier, row.stacks, row.chips, row.libraries, row.raised_by)
        for row in ROWS
        for phrase in row.match
    ]
    assert len(keys) == len(set(keys))


def test_documentation_links_are_pinned_to_a_release():
    assert [row.source for row in ROWS if "/en/latest/" in row.source] == []


def test_no_remedy_suggests_a_deprecated_variable():
    assert [row for row in ROWS if "NEURON_RT_NUM_CORES" in row.remedy] == []


@pytest.mark.parametrize(
    "row", [row for row in ROWS if row.condition_count], ids=lambda row: row.match[0]
)
def test_row_with_conditions_needs_evidence_of_them(row):
    components = ("other",) if "unknown" in row.raised_by else ()
    failure = Failure("runtime", row.example, "0", components=components)
    assert find_remedy(failure, JobContext()) != row


@pytest.mark.parametrize(
    "row", [row for row in ROWS if row.component], ids=lambda row: row.match[0]
)
def test_row_component_selects_repository_without_traceback(row):
    failure = attach_advice(Failure("framework", row.example, "0"), build_context(row))
    assert failure.components == (row.component,)
    assert select_repository(failure).endswith(f"/{row.component}")


def test_redaction_preserves_every_remedy():
    advice = [row.format_advice() for row in ROWS]
    registry = SensitiveValueRegistry(RedactionOptions())
    redacted = [scan_and_redact_text(registry, text).value for text in advice]
    assert [text for text in redacted if text not in advice] == []


@pytest.mark.parametrize(
    "number", [4, 5, 6, 7, 9, 10, 11, 14, 101, *range(1002, 1007), *range(1200, 1207)]
)
def test_runtime_status_has_a_remedy_by_number(number):
    failure = diagnose_cause(format_traceback(f"RuntimeError: nrt_execute status={number}"))
    assert any(phrase in failure.status for phrase in find_remedy(failure, JobContext()).match)
