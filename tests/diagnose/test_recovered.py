"""An error that a job survived, or of an earlier run, is reported as recovered."""

import pytest

from bundler.diagnose.failures import diagnose_logs, diagnose_recovered
from tests.diagnose.support import format_traceback, scan_log

STEPS = "step 1 loss=2.0\nstep 2 loss=1.9\n"
START = "Reading the settings\n"
ERROR = "OSError: the tile is lost"
WORKER_TRACEBACK = format_traceback(ERROR).replace("<module>", "load")

SURVIVED_LOGS = {
    "progress": format_traceback(ERROR) + STEPS,
    "an earlier run": START + format_traceback(ERROR) + START + STEPS,
    "a warning": "WARNING:app:no answer\n" + WORKER_TRACEBACK,
    "a destructor": "Exception ignored while calling deallocator <function f>:\n"
    + WORKER_TRACEBACK,
    "an unknown error": "mytool: error: the tile is lost\n" + STEPS,
    "a distant unknown error": "mytool: error: the tile is lost\n" + STEPS * 5000,
}


def diagnose_messages(log, exit_code=None):
    logs = [scan_log(log)]
    failures = diagnose_logs(logs, exit_code=exit_code)
    recovered = diagnose_recovered(logs, failures, exit_code=exit_code)
    return [[diagnosis.failure.message for diagnosis in group] for group in (failures, recovered)]


@pytest.mark.parametrize("name", SURVIVED_LOGS)
def test_survived_error_is_recovered(name):
    failures, [message] = diagnose_messages(SURVIVED_LOGS[name])
    assert failures == []
    assert "the tile is lost" in message


def test_zero_exit_code_makes_last_error_recovered():
    assert diagnose_messages(format_traceback(ERROR), exit_code=0) == [[], [ERROR]]


def test_error_of_earlier_run_is_listed_with_later_failure():
    log = START + format_traceback(ERROR) + START + format_traceback("KeyError: 'lr'")
    assert diagnose_messages(log) == [["KeyError: 'lr'"], [ERROR]]


def test_error_that_finally_ends_job_is_only_a_failure():
    log = format_traceback(ERROR) + STEPS + format_traceback(ERROR)
    assert diagnose_messages(log) == [[ERROR], []]


def test_warning_without_traceback_is_not_recovered():
    assert diagnose_messages(f"WARNING:app:{ERROR}\n{STEPS}") == [[], []]


def test_summary_and_issue_lead_with_recovered_error(cli):
    result = cli.bundle_log(format_traceback("ValueError: bad label") + STEPS, "--issue")
    [recovered] = result.report["recovered"]
    assert result.report["failures"] == []
    assert recovered["excerpt"][recovered["excerpt_cause"]] == recovered["message"]
    assert result.issue.startswith("**ValueError: bad label")
    assert "the job went on" in result.issue
    summary = cli("inspect", result.path).stdout_text
    assert "Cause       ValueError: bad label" in summary
    assert "the job went on" in summary


def test_summary_and_issue_list_recovered_error_after_failure(cli):
    log = format_traceback("ValueError: bad label") + STEPS + format_traceback("KeyError: 'lr'")
    result = cli.bundle_log(log, "--issue")
    assert result.issue.startswith("**KeyError")
    assert "survived, or of an earlier run:\n\n- `ValueError: bad label`" in result.issue
    assert "Recovered   ValueError: bad label" in cli("inspect", result.path).stdout_text


def test_merge_keeps_recovered_errors_of_all_nodes(cli):
    bundles = [
        cli.bundle_log(format_traceback(message) + STEPS).path
        for message in ("ValueError: bad label", "KeyError: 'lr'")
    ]
    merged = cli.create_bundle("merge", *bundles).report["recovered"]
    assert {failure["message"] for failure in merged} == {"ValueError: bad label", "KeyError: 'lr'"}


@pytest.mark.parametrize("name", SURVIVED_LOGS)
def test_only_error_before_restart_is_of_earlier_run(name):
    [diagnosis] = diagnose_recovered([scan_log(SURVIVED_LOGS[name])], [])
    assert diagnosis.failure.earlier_run == (name == "an earlier run")


def test_summary_and_issue_lead_with_error_of_earlier_run(cli):
    result = cli.bundle_log(SURVIVED_LOGS["an earlier run"], "--issue")
    for text in (result.issue, cli("inspect", result.path).stdout_text):
        assert "earlier run" in text
        assert "went on" not in text


def test_summary_and_issue_label_error_of_earlier_run_after_failure(cli):
    log = START + format_traceback(ERROR) + START + format_traceback("KeyError: 'lr'")
    result = cli.bundle_log(log, "--issue")
    assert f"- `{ERROR}` (an earlier run)" in result.issue
    assert f"Earlier run {ERROR}" in cli("inspect", result.path).stdout_text


def format_runtime_error(second, message):
    return f"2026-Jul-30 00:48:{second}.982663 15:16 ERROR  TDRV:exec_request    {message}\n"


def test_error_dismissed_in_warm_up_is_not_the_fatal_occurrence():
    warm_up = format_runtime_error(11, "Out of bounds access on model a") + (
        "WARNING a.py:3: Received a RuntimeError during warmup of a model. This is safe to ignore.\n"
    )
    log = warm_up + format_runtime_error(40, "Out of bounds access on model a") + "EngineDeadError"
    assert scan_log(log).findings[0].offset == len(warm_up)


def test_error_in_the_second_of_a_fatal_one_is_not_recovered():
    fatal = format_runtime_error(11, "Failure: NRT_RESOURCE in nrt_tensor_allocate")
    assert not scan_log(format_runtime_error(11, "the tile is lost") + fatal + STEPS).recovered


def test_stopped_launcher_gets_no_guessed_cause():
    message = "torch.distributed.SignalException: Process 21 got signal: 15"
    log = "the flag cannot be used, error ignored\n" + format_traceback(message)
    assert diagnose_messages(log)[0] == [message]
