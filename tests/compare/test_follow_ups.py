"""The comment that answers an open ticket."""

import sys

import pytest

from tests.support.cli_runner import COMPILER_ERROR, BundleResult

OLD_BANNER = "NeuronX Compiler version 2.19.8089.0\n"
NEW_BANNER = "NeuronX Compiler version 2.24.5133.0\n"
OTHER_ERROR = "[NCC_EVRF029] Operation sort is not supported on trn2\n"


@pytest.fixture
def first(cli):
    details = ("--model", "Whisper", "--description", "Fine-tuning.", "--repo", "aws-neuron/other")
    return cli.bundle_log(f"{OLD_BANNER}tp_degree=2\n{COMPILER_ERROR}", "--issue", *details).path


@pytest.mark.parametrize(
    ("ending", "outcome", "expected_text"),
    [
        (COMPILER_ERROR, "same-failure", "The same failure"),
        (OTHER_ERROR, "different-failure", "sort is not supported"),
        ("step 1 done\nTraining complete\n", "fixed", "It is fixed"),
        ("Compiler status PASS\n", "fixed", "It is fixed"),
        ("step 1 loss=2.5\n", None, "does not show"),
    ],
)
def test_comment_has_outcome_and_changes(cli, first, ending, outcome, expected_text):
    bundle = cli.bundle_log(f"{NEW_BANNER}tp_degree=8\n{ending}", "--follow-up", first)
    assert bundle.report["baseline"]["outcome"] == outcome
    for text in (expected_text, "2.19.8089.0 -> 2.24.5133.0", "degree: 2 -> 8", "Whisper"):
        assert text in bundle.issue
    assert "###" not in bundle.issue
    assert bundle.report["words"]["description"] == "Fine-tuning."
    assert bundle.url is None
    assert "gh issue comment NUMBER -R aws-neuron/other" in bundle.stderr


def test_successful_job_is_bundled(cli, first):
    bundle = cli.create_bundle("--follow-up", first, "--", sys.executable, "-c", "pass")
    assert bundle.report["baseline"]["outcome"] == "fixed"


def test_follow_up_without_failure_has_no_verdict_line(cli, first):
    bundle = cli.create_bundle("--follow-up", first, "--", sys.executable, "-c", "pass")
    assert bundle.report["verdict"]["action"] is None
    assert "Verdict" not in bundle.read_text("summary.txt")


def test_successful_exit_is_no_fix_of_reported_symptom(cli):
    first = cli.bundle_log("step 1 loss=2.5\n", "--issue", "--symptom", "wrong-results").path
    bundle = cli.create_bundle("--follow-up", first, "--", sys.executable, "-c", "pass")
    assert bundle.report["baseline"]["outcome"] is None


@pytest.mark.parametrize("log", ["", "Copying 3 files\nDone.\n"])
def test_empty_or_unrelated_log_is_not_a_fix(cli, first, log):
    bundle = cli.bundle_log(log, "--follow-up", first)
    assert bundle.report["baseline"]["outcome"] is None
    assert "does not show" in bundle.issue


def test_edit_keeps_comment(cli, first):
    bundle = cli.bundle_log(COMPILER_ERROR, "--follow-up", first)
    cli("edit", bundle.path, "-o", "new.zip")
    assert BundleResult(cli.directory / "new.zip").issue.startswith("The same failure")


def test_baseline_conflicts_with_follow_up(cli):
    assert "not both" in cli.expect_error("--follow-up", "a.zip", "--baseline", "a.zip")


def test_typed_model_outranks_logged_one(cli, first):
    bundle = cli.bundle_log(f"vllm serve Qwen/Qwen3-8B\n{COMPILER_ERROR}", "--follow-up", first)
    assert bundle.report["words"]["model"] == "Whisper"


def test_path_of_a_job_is_not_compared_with_that_of_the_shell(cli):
    job = [sys.executable, "-c", "raise ValueError('bad shape')"]
    first = cli.create_bundle(
        "--issue", "--", *job, status=1, env={"PATH": "/opt/shims:/usr/bin"}
    ).path
    assert "$PATH" not in cli.bundle_log(OTHER_ERROR, "--follow-up", first).issue
