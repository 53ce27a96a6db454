"""Diagnosis of errors that match no signature, of appended runs, and of silent failures."""

import pytest

from bundler.diagnose.headlines import format_headline
from tests.diagnose.support import (
    diagnose_cause,
    diagnose_failures,
    format_runtime_line,
    format_traceback,
    scan_log,
    scan_log_in_blocks,
)

LAUNCHER = "srun: error: node1: task 0: Exited with exit code 1\n"
STEPS = "step 1 loss=2.0\nstep 2 loss=1.9\n"
LIBRARY = '  File "/opt/v/lib/python3.12/site-packages/{}/a.py", line 9, in f\n    g()\n'

FATAL = {
    "glog": "F0304 10:11:12.345678   812 plan.cc:66] the tile is lost",
    "absl": "F0000 00:00:1770000000.123456     812 plan.cc:66] the tile is lost",
    "Go": "panic: the tile is lost\n\ngoroutine 1 [running]:\n" + "main.run()\n" * 4000,
    "Go's server": "2025/03/04 10:11:12 http: panic serving 10.0.0.7:5428: the tile is lost",
    "logrus": 'time="2025-03-04T10:11:12Z" level=fatal msg="the tile is lost"',
    "LLVM": "LLVM ERROR: the tile is lost",
}
HEURISTIC_ERRORS = {
    "a logger": "2025-03-04 10:11:12,345 - app - ERROR - the tile is lost",
    "klog": "E0304 10:11:12.345678       1 main.go:66] the tile is lost",
    "a tool": "mytool: error: the tile is lost",
    "an exception after any prefix": "~~ lane 3 ~~ LookupError: the tile is lost",
    "an exception's repr": "stopping on OSError('the tile is lost')",
    "plain words": "could not go on, the tile is lost",
    "the line before": "Cannot go on: the tile is lost\nError: giving up",
}


@pytest.mark.parametrize("name", FATAL)
def test_fatal_line_is_recognised_by_format(name):
    cause = diagnose_cause(f"loading\n{FATAL[name]}\n")
    assert "the tile is lost" in cause.message
    assert cause.recognised


@pytest.mark.parametrize("suffix", ["", LAUNCHER])
@pytest.mark.parametrize("name", HEURISTIC_ERRORS)
def test_best_candidate_is_reported_as_unrecognised(name, suffix):
    cause = diagnose_cause(f"loading\n{HEURISTIC_ERRORS[name]}\n{suffix}")
    assert "the tile is lost" in cause.message
    assert not cause.recognised


@pytest.mark.parametrize("name", HEURISTIC_ERRORS)
def test_candidate_is_ignored_after_progress_or_zero_exit(name):
    assert diagnose_failures(f"{HEURISTIC_ERRORS[name]}\n{STEPS}") == []
    assert diagnose_failures(f"{HEURISTIC_ERRORS[name]}\n", exit_code=0) == []


@pytest.mark.parametrize(
    "line", ["12 checked, 0 errors", "max error: 0.002", "WARNING: could not pin memory"]
)
def test_benign_last_line_is_not_a_failure(line):
    assert diagnose_failures(f"loading\n{line}\n") == []


def test_issue_labels_heuristic_failure(cli):
    result = cli.bundle_log("loading\nmytool: error: the tile is lost\n", "--issue")
    assert "best guess" in result.issue
    assert result.report["failures"][0]["fingerprint"] in result.issue


def test_issue_quotes_log_tail_without_failure(cli):
    result = cli.bundle_log("first words\n" + "loading\n" * 50 + "last words\n", "--issue")
    assert "last words" in result.issue
    assert "first words" not in result.issue


def test_silent_failure_excerpt_is_output_tail(cli):
    result = cli.create_bundle(
        "--issue", "--", "sh", "-c", "echo reading; echo shard$((3+4)); exit 3", status=3
    )
    (failure,) = result.report["failures"]
    assert not failure["recognised"]
    assert failure["excerpt"][-1] == "shard7"
    assert "shard7" in result.issue


def test_excerpt_includes_user_frame_of_deep_traceback(cli):
    result = cli.bundle_log(
        format_traceback(LIBRARY.format("torch") * 20 + "ValueError: bad label"), "--issue"
    )
    assert "line 7, in <module>\n    main()\n...\n" in result.issue


def test_last_run_overrides_earlier_runs():
    start = "Reading the settings\n"
    old = start + format_traceback("ImportError: WRONG PACKAGE")
    assert [
        f.message for f in diagnose_failures(old + start + format_traceback("KeyError: 'x'"))
    ] == ["KeyError: 'x'"]
    assert diagnose_failures(old + start + STEPS) == []
    assert "WRONG PACKAGE" in diagnose_cause(old + start).message


def test_long_time_gap_starts_new_run():
    log = "2025-03-04T10:11:12Z [NCC_ESPP004] old\n2025-03-09T10:11:12Z ValueError: new\n"
    assert [failure.message for failure in diagnose_failures(log)] == ["ValueError: new"]


@pytest.mark.parametrize(
    ("traceback_tail", "is_user_code"),
    [
        ("KeyError: 'labels'", True),
        (LIBRARY.format("torch") + "RuntimeError: mat1 and mat2 shapes cannot be multiplied", True),
        (LIBRARY.format("torch_neuronx") + "KeyError: 'labels'", False),
        ("RuntimeError: Bad StatusOr access: INTERNAL", False),
        ("AttributeError: module 'nki' has no attribute 'run'", False),
        ("ModuleNotFoundError: No module named 'timm'", False),
    ],
)
def test_user_code_error_sets_own_code(traceback_tail, is_user_code):
    assert diagnose_cause(format_traceback(traceback_tail)).own_code == is_user_code


def test_truncated_headline_keeps_message_end():
    filler = "the batch of the inputs that were given to the traced model " * 3
    assert format_headline(
        diagnose_cause(format_traceback(f"ValueError: {filler}must be 4, but is 7"))
    ).endswith("but is 7")


def test_fingerprint_ignores_quoted_name_and_file_name():
    messages = ("ValueError: no column '{}' here", "ValueError: cannot parse {}.csv")
    for message in messages:
        names = ("revenue", "name-1a2b3c4d", "name-abcdefab_x")
        assert len({diagnose_cause(message.format(name)).fingerprint for name in names}) == 1


@pytest.mark.parametrize(
    "line",
    [
        "Copy 7: both tiles must have one shape",
        format_runtime_line("NRT:nrt_close", "Unexpected state"),
    ],
)
def test_weak_keyword_counts_only_in_short_excerpt(line):
    assert not diagnose_cause(line).recognised
    assert diagnose_failures(STEPS + line) == []


def test_headline_keeps_list_and_file_name():
    assert "['A', 'B']" in format_headline(diagnose_cause("ValueError: only ['A', 'B'] will do"))
    assert (
        format_headline(diagnose_cause("OSError: no '/opt/ml/a/model.neff'"))
        == "OSError: no 'model.neff'"
    )


def test_signal_outranks_heuristic_finding():
    assert "SIGKILL" in diagnose_cause("could not pin memory\n", exit_code=137).message


def test_error_before_truncated_traceback_is_detected():
    log = "This model is not supported\n" + LIBRARY.format("torch") * 9
    assert diagnose_cause(log).message == "This model is not supported"


CLEAN_UP = "".join(f"closing worker connection {index}\n" for index in range(60_000))


@pytest.mark.parametrize("suffix", ["", LAUNCHER, "could not remove the lock\n"])
@pytest.mark.parametrize(
    "line", ["fatal: the tile is lost", FATAL["glog"], HEURISTIC_ERRORS["a logger"]]
)
def test_guess_covers_whole_log(line, suffix):
    log = f"{STEPS}{line}\n{CLEAN_UP}{suffix}"
    assert "the tile is lost" in diagnose_cause(log).message
    assert scan_log_in_blocks(log.encode(), 1 << 18) == scan_log(log)


@pytest.mark.parametrize("suffix", ["", LAUNCHER])
def test_distant_candidate_is_no_cause_after_progress(suffix):
    failures = diagnose_failures(f"fatal: the tile is lost\n{CLEAN_UP}{STEPS}{CLEAN_UP}{suffix}")
    assert not any("tile" in failure.message for failure in failures)


@pytest.mark.parametrize(
    "log",
    [
        "This backend does not support int64. Automatically casting to int32.",
        "No cached model found, compiling it now",
        "The tokenizer is not available; using the slow one",
        "unsupported primitives = ['cumsum']",
        f"could not pin memory\n{STEPS}could not pin memory",
    ],
)
def test_notice_is_not_a_failure(log):
    assert diagnose_failures(f"loading\n{log}\n") == []


ASSERTION = "tool: Plan.cpp:41: int f(): Assertion `tiles > 0' failed.\n"
BACKEND_EXIT = (
    "2026-09-02T08:11:40Z ERROR [job.WalrusDriver.0]: Backend exited with code -6 and stderr:"
)


@pytest.mark.parametrize(
    "log",
    [
        ASSERTION + BACKEND_EXIT,
        f"{BACKEND_EXIT} {ASSERTION}",
        f"{BACKEND_EXIT}\n{ASSERTION}",
        ASSERTION + "loading\n" * 10 + "RuntimeError: neuronx-cc failed with 70",
    ],
)
def test_failed_check_outranks_wrapper(log):
    cause = diagnose_cause(log)
    assert (cause.kind, cause.envelope) == ("compiler", False)
    assert "tiles > 0" in cause.message
    assert "Backend exited" not in cause.message


def test_failed_driver_removal_outranks_package_manager_summary():
    log = (
        "ERROR: Cannot unload neuron module - it is currently in use.\n"
        "dpkg: error processing package aws-neuronx-dkms (--remove):\n"
    )
    assert "Cannot unload" in diagnose_cause(log).message
