"""Messages and advice for common first commands and usage errors."""

import signal
import sys

import pytest

from bundler.diagnose.evidence import RawBundle
from bundler.diagnose.hangs import apply_hang_diagnosis
from bundler.model.processes import ProcessFacts
from bundler.model.report import Problem, Report, StackFrame, StackGroup
from tests.support.cli_runner import COMPILER_ERROR, BundleResult


@pytest.mark.parametrize("command", ["edit", "merge"])
def test_output_option_sets_new_bundle_path(cli, command):
    bundle = cli.bundle_log(COMPILER_ERROR, "--issue")
    cli(command, bundle.path, "-o", "new.zip")
    new_bundle = BundleResult(cli.directory / "new.zip")
    assert new_bundle.failure["code"] == "TEN404"
    assert "new.zip" in new_bundle.issue
    assert "exists" in cli(command, bundle.path, "-o", "new.zip", status=2).stderr_text
    cli(command, bundle.path, "-o", "other.7z")
    assert (cli.directory / "other.7z").read_bytes().startswith(b"7z")


def test_edit_rejects_zip_output_for_encrypted_bundle(cli):
    env = {"NEURON_BUNDLE_PASSPHRASE": "x" * 20}
    log = cli.write_file("job.log", COMPILER_ERROR)
    cli("--root", cli.empty_directory, "--log", log, "--encrypt", "-o", "old.7z", env=env)
    assert "stays encrypted" in cli.expect_error("edit", "old.7z", "-o", "new.zip", env=env)
    assert not (cli.directory / "new.zip").exists()


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("--issue python train.py --lr 3", "Put a job after --"),
        ("explian job.log", "Did you mean 'explain'?"),
        ("--json explain job.log", "Put the command 'explain' first"),
        ("--log job.log --template from", "no template from; give a file, or form"),
    ],
)
def test_usage_error_suggests_correction(cli, command_line, expected_message):
    cli.write_file("job.log", COMPILER_ERROR)
    assert expected_message in cli.expect_error(*command_line.split())


def test_silent_crash_prints_advice_without_search_link(cli):
    job = [sys.executable, "-c", "import os; os.kill(os.getpid(), 11)"]
    output = cli("--root", cli.empty_directory, "--", *job, status=-signal.SIGSEGV).stderr_text
    assert "PYTHONFAULTHANDLER=1" in output
    assert "Search" not in output


def test_issue_variables_are_shell_quoted(cli):
    job = [sys.executable, "-c", "raise SystemExit(1)"]
    env = {"NEURON_CC_FLAGS": "--model-type transformer -O1"}
    bundle = cli.create_bundle("--issue", "--", *job, status=1, env=env)
    assert "`NEURON_CC_FLAGS='--model-type transformer -O1'`" in bundle.issue


def test_hung_job_is_not_reported_as_holding_cores():
    cores_held = Problem("cores-held", "Neuron cores are held by process 7", "End it.")
    mixed_install = Problem("mixed-install", "The install mixes releases", "Match them.")
    stacks = (StackGroup((0,), 1, (StackFrame("train.py", 3, "step"),)),)
    raw = RawBundle(Report(problems=(cores_held, mixed_install), stacks=stacks))
    assert apply_hang_diagnosis(raw, ProcessFacts(is_running=True)).report.problems == (
        mixed_install,
    )


def test_empty_log_is_reported_as_empty(cli):
    assert "is empty" in cli("explain", cli.write_file("job.log", "")).stderr_text
    assert "is empty" not in cli("explain", cli.write_file("other.log", "step 1\n")).stderr_text


def test_summary_counts_replaced_constants_of_all_graphs(cli):
    constant = "stablehlo.constant dense<[0.7351, 0.1942, 0.5528, 0.9913]> : tensor<4xf32>"
    module = f"module {{ func.func @main() -> tensor<4xf32> {{\n%0 = {constant}\nreturn %0 : tensor<4xf32> }} }}"
    graphs = [cli.write_file(f"{name}.mlir", module) for name in ("encoder", "decoder")]
    bundle = cli.bundle_log(COMPILER_ERROR, "--hlo", *graphs)
    assert [graph["constants_replaced"] for graph in bundle.report["graphs"]] == [1, 1]
    assert "2 constants" in bundle.read_text("summary.txt")


def test_empty_log_offers_no_ticket(cli):
    output = cli("--issue", "--log", cli.write_file("job.log", "")).stdout_text
    assert "nothing to report yet" in output
    assert "issues/new" not in output
    assert "Open the form" not in output


@pytest.mark.parametrize("text", ["\n", "step 1 loss=2.0\n"])
def test_log_without_failure_asks_for_description(cli, text):
    arguments = "--issue", "--root", cli.empty_directory, "--log", cli.write_file("job.log", text)
    assert "needs your --description" in cli(*arguments).stdout_text
    assert "needs your" not in cli(*arguments, "--description", "It is slow.").stdout_text


def test_unencrypted_7z_is_called_unencrypted(cli):
    arguments = "--root", cli.empty_directory, "--log", cli.write_file("job.log", COMPILER_ERROR)
    for option in ("--keep-identities", "--private-artifacts"):
        assert "7z would be unencrypted" in cli.expect_error(*arguments, "--format=7z", option)
    assert "7z is unencrypted" in cli(*arguments, "--format=7z").stdout_text
    env = {"NEURON_BUNDLE_PASSPHRASE": "x" * 20}
    assert "is unencrypted" not in cli(*arguments, "--encrypt", env=env).stdout_text


@pytest.mark.parametrize("command", ["redact", "replay", "--include"])
def test_directory_in_place_of_file_names_the_fix(cli, command):
    assert "name a file in it" in cli.expect_error(command, cli.empty_directory)
