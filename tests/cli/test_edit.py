"""The `edit` command, and manually modified bundles."""

import json
import re
import secrets
import zipfile
from urllib.parse import unquote

import pytest

from tests.support.cli_runner import COMPILER_ERROR, FAILING_GRAPH, BundleResult
from tests.support.fakes import generate_secret
from tests.support.paths import PROJECT_ROOT
from tests.support.review import LOG, STEP_LINES, render_review_page

MLIR = b"""module @m {
  func.func @main() -> tensor<4xf32> {
    %0 = stablehlo.constant dense<[0.318, -1.207, 2.449, 0.071]> : tensor<4xf32>
    return %0 : tensor<4xf32>
  }
}
"""


def edit_bundle(cli, bundle_path, *options, **kwargs):
    cli("edit", bundle_path, "-o", "edited", *options, **kwargs)
    [path] = (cli.directory / "edited").glob("*.zip")
    cli("inspect", path)
    return BundleResult(path)


def write_modified_bundle(bundle, changes):
    path = bundle.path.with_name("by-hand.zip")
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (bundle.members | changes).items():
            if content is not None:
                archive.writestr(f"folder/{name}", content)
    return path


def test_edit_redacts_word_everywhere_and_preserves_other_content(cli):
    bundle = cli.bundle_log(LOG, "--issue", "--hlo", FAILING_GRAPH, "--description", "For Kestrel.")
    original_bytes = bundle.path.read_bytes()
    edited = edit_bundle(cli, bundle.path, "--redact", "kestrel", "--title", "A new title")
    assert b"kestrel" not in edited.read_public_bytes().lower()
    assert edited.read_text("logs/job.log").startswith(STEP_LINES)
    assert edited.issue.startswith("**A new title**\n")
    assert edited.members[bundle.graphs[0]] == bundle.members[bundle.graphs[0]]
    assert edited.failure["fingerprint"] == bundle.failure["fingerprint"]
    assert bundle.path.read_bytes() == original_bytes


def test_edit_without_options_preserves_evidence(cli):
    bundle = cli.bundle_crash_sample("--issue")
    edited = edit_bundle(cli, bundle.path)
    assert edited.members.keys() == bundle.members.keys()
    assert all(edited.members[name] == data for name, data in bundle.members.items() if "/" in name)
    assert edited.report["failures"] == bundle.report["failures"]


@pytest.mark.parametrize("pattern", ["logs/job.log", "job.log", "logs", "logs/", "*.log"])
def test_dropping_log_removes_excerpt(cli, pattern):
    bundle = cli.bundle_log(f"the kestrel run\n{COMPILER_ERROR}", "--issue", "--hlo", FAILING_GRAPH)
    edited = edit_bundle(
        cli, bundle.path, "--drop", pattern, "--include", cli.write_file("a.txt", "note\n")
    )
    assert b"kestrel" not in edited.read_public_bytes()
    assert (edited.failure["code"], edited.failure["log"]) == ("TEN404", None)
    assert edited.read_text("included/a.txt") == "note\n"
    assert "logs/job.log: the bundle's owner took it out" in edited.omitted


def test_dropping_graph_removes_script_and_instruction(cli):
    edited = edit_bundle(cli, cli.bundle_crash_sample("--issue").path, "--drop", "graphs")
    assert not edited.graphs
    assert "reproduce.sh" not in edited.members
    assert (edited.report["graphs"], edited.failure["instruction"]) == ([], None)


@pytest.mark.parametrize(
    ("member", "expected_message"),
    [("jbo.log", "it has logs/job.log"), ("report.json", "--redact")],
)
def test_drop_rejects_unknown_or_generated_member(cli, member, expected_message):
    path = cli.bundle_log(COMPILER_ERROR).path.rename(cli.directory / "old.zip")
    assert expected_message in cli.expect_error(
        "edit", path, "--drop", member, "-o", cli.output_directory
    )


def test_manually_modified_bundle_warns_and_can_be_repaired(cli):
    token = generate_secret("hf_{a34}")
    bundle = cli.bundle_log(
        f"the kestrel run\n{COMPILER_ERROR}", "--issue", "--hlo", cli.write_file("m.mlir", MLIR)
    )
    changes = {
        "logs/job.log": COMPILER_ERROR,
        "notes.txt": f"use {token}\n",
        bundle.graphs[0]: MLIR,
    }
    path = write_modified_bundle(bundle, changes | {"summary.txt": None})
    result = cli("inspect", path, status=1)
    assert "TEN404" in result.stdout_text
    assert "notes.txt was added" in result.stderr_text
    assert "summary.txt is missing" in result.stderr_text
    page = render_review_page(cli, path, status=1)
    assert "It holds 1 credential," in page
    assert token not in page
    edited = edit_bundle(cli, path)
    assert edited.read_text("notes.txt") == "use [REDACTED]\n"
    assert not re.search(rb"kestrel|2\.449", edited.read_public_bytes())


def test_inspect_page_counts_hidden_value_that_is_no_credential(cli):
    identifier = secrets.token_hex(20)
    changes = {"logs/job.log": f"loaded {identifier}\n"}
    page = render_review_page(
        cli, write_modified_bundle(cli.bundle_log(COMPILER_ERROR), changes), 1
    )
    assert "It holds 1 value that may be a key" in page
    assert identifier not in page


def test_edit_preserves_encryption(cli):
    env = {"NEURON_BUNDLE_PASSPHRASE": generate_secret("{a20}")}
    log = cli.write_file("job.log", f"kestrel\n{COMPILER_ERROR}")
    cli(
        "--root",
        cli.empty_directory,
        "--log",
        log,
        "--encrypt",
        "-o",
        cli.output_directory,
        env=env,
    )
    cli(
        "edit", next(cli.output_directory.iterdir()), "--redact", "kestrel", "-o", "edited", env=env
    )
    [edited] = (cli.directory / "edited").glob("*.7z")
    assert "passphrase" in cli("inspect", edited, status=2).stderr_text
    assert "kestrel" not in cli("inspect", edited, "--json", env=env).stdout_text


def test_released_bundle_can_be_edited(cli):
    released = BundleResult(PROJECT_ROOT / "tests/bundles/format-1.zip")
    edited = edit_bundle(cli, released.path, "--description", "It worked before.")
    assert "It worked before." in unquote(edited.issue)
    assert (edited.failure["code"], len(edited.graphs)) == (
        released.failure["code"],
        len(released.graphs),
    )


def test_added_log_and_command_complete_report(cli):
    bundle = cli.bundle_log("Segmentation fault (core dumped)\n", "--issue")
    log = cli.write_file("more/job.log", f"NeuronX Compiler version 2.24.5133.0\n{COMPILER_ERROR}")
    command = "python train.py --tp-degree 8"
    cli("edit", bundle.path, "--log", log, "--command", command, "-o", "new.zip")
    edited = BundleResult(cli.directory / "new.zip")
    assert (edited.failure["code"], edited.failure["log"]) == ("TEN404", "logs/job-2.log")
    assert "TEN404" in "".join(edited.failure["excerpt"])
    assert edited.report["sdk"]["releases"] == ["2.29.0"]
    assert edited.report["job_settings"]["tensor_parallel_degree"] == 8
    assert command in edited.issue
    assert "Segmentation fault" in edited.issue


def test_edit_names_only_text_that_replaced_nothing(cli):
    path = cli.bundle_log(COMPILER_ERROR).path
    words = ["--redact", "Tensorizer", "--redact", "zanzibar"]
    stderr = cli("edit", path, "-o", "edited", *words).stderr_text
    assert re.findall(r"--redact (\S+) replaced nothing", stderr) == ["'zanzibar'"]
    assert "removed with its log" not in stderr


def test_dropping_log_of_cause_removes_its_text_from_report(cli):
    log = f"$ python finetune.py --model Qwen/Qwen3-8B\n{COMPILER_ERROR}"
    bundle = cli.bundle_log(log, "--issue")
    stderr = cli("edit", bundle.path, "-o", "new.zip", "--drop", "job.log").stderr_text
    edited = BundleResult(cli.directory / "new.zip")
    for text in (b"finetune", b"Qwen", b"tensorizer"):
        assert text in bundle.read_public_bytes()
        assert text not in edited.read_public_bytes()
    assert "[TEN404] (removed together with its log)" in edited.issue
    assert edited.failure["fingerprint"] == bundle.failure["fingerprint"]
    assert "removed with its log" in stderr


def test_replacement_log_restores_message(cli):
    bundle = cli.bundle_log(COMPILER_ERROR, "--issue")
    log = cli.write_file("clean.log", COMPILER_ERROR)
    edited = edit_bundle(cli, bundle.path, "--drop", "job.log", "--log", log)
    assert [failure["message"] for failure in edited.report["failures"]] == [
        bundle.failure["message"]
    ]


def test_edit_adds_failing_cell(cli):
    cells = [{"source": "x = torch.ones(4099)", "outputs": [{"text": COMPILER_ERROR}]}]
    notebook = cli.write_file("a.ipynb", json.dumps({"cells": cells}))
    path = cli.create_bundle("--issue", "--log", notebook).path
    assert "torch.ones(4099)" in edit_bundle(cli, path, "--include-cell", notebook).issue
    log = cli.write_file("plain.log", COMPILER_ERROR)
    result = cli("edit", path, "-o", "b.zip", "--include-cell", log, status=2)
    assert "has no cell" in result.stderr_text
    assert not (cli.directory / "b.zip").exists()
