"""Labelled logs have the expected diagnosis for every prefix, container format and block size."""

import pytest

from bundler.diagnose.failures import diagnose_logs
from bundler.diagnose.scan.scanner import scan_text
from tests.diagnose.support import (
    diagnose_failures,
    parametrize_cases,
    scan_log,
    scan_log_in_blocks,
)
from tests.logs.containers import CONTAINERS, extract_text
from tests.logs.formats import LOG_FORMATS, PREFIXES, interleave_ranks

FILLER_LINES = "2025-03-04 10:11:12 INFO loading shard 3 of 8\n" * 1500


def summarise_diagnosis(data):
    facts = scan_text("job.log", extract_text(data))
    failures = [diagnosis.failure for diagnosis in diagnose_logs([facts])]
    return [(f.kind, f.code, f.operation, f.fingerprint) for f in failures[:1]], facts.packages


@parametrize_cases
def test_primary_failure_matches_label(case):
    failures, expected = diagnose_failures(case.log), case.expected
    if expected["kind"] == "none":
        assert failures == []
        return
    first = failures[0]
    assert (first.kind, first.code) == (expected["kind"], expected["code"])
    assert (expected["message_contains"] or "") in first.message
    assert first.operation == expected["operation"]
    assert "\x1b" not in first.message
    assert "support ticket" not in first.message


@parametrize_cases
def test_compiler_version_is_extracted(case):
    versions = {package.name: package.version for package in scan_log(case.log).packages}
    assert (
        versions.get("neuronx-cc", versions.get("neuron-cc")) == case.expected["compiler_version"]
    )


@parametrize_cases
@pytest.mark.integration  # slow
def test_diagnosis_is_independent_of_log_format(case):
    forms = LOG_FORMATS
    if case.name.endswith("hard-wrapped"):  # unwrapping supports prefixes, but not records
        forms = {name: LOG_FORMATS[name] for name in PREFIXES}
    plain = summarise_diagnosis(case.log.encode())
    summaries = {name: summarise_diagnosis(form(case.log).encode()) for name, form in forms.items()}
    summaries |= {
        name: summarise_diagnosis(pack(case.log.encode())) for name, pack in CONTAINERS.items()
    }
    assert {name: summary for name, summary in summaries.items() if summary != plain} == {}


@parametrize_cases
def test_32_interleaved_ranks_match_single_rank_failures(case):
    if case.name.endswith("hard-wrapped"):
        pytest.skip("a terminal wraps lines after rank output is interleaved, not before")
    single_rank, interleaved = (
        diagnose_failures(case.log),
        diagnose_failures(interleave_ranks(case.log)),
    )
    assert [(f.kind, f.code, f.fingerprint) for f in interleaved] == [
        (f.kind, f.code, f.fingerprint) for f in single_rank
    ]
    # Where rank labels are nested, a neighbour's progress can make one error count as recovered.
    assert all(failure.count >= 31 for failure in interleaved[:1])


@parametrize_cases
@pytest.mark.integration  # slow
def test_scan_is_independent_of_block_size(case):
    log = FILLER_LINES + case.log + FILLER_LINES
    single_block_facts = scan_log(log)
    for block_size in (509, 4096, 35_000, 1 << 20):
        assert scan_log_in_blocks(log.encode(), block_size) == single_block_facts
