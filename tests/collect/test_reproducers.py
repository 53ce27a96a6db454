"""The user's source code in the issue, which needs their consent."""

import json
import secrets
import sys
from urllib.parse import unquote

import pytest

from tests.support.cli_runner import COMPILER_ERROR, BundleResult
from tests.support.terminal import TerminalSession, open_only_bundle

STATEMENT = 'x = torch.ones(3, 4099, device="xla").cumsum(1)'
DETAILS = ("--title", "T", "--description", "D", "--model", "M", "--workload", "Training")
NOTEBOOK = json.dumps(
    {
        "cells": [
            {"source": ["y = torch.zeros(7717)"], "outputs": [{"text": "ok\n"}]},
            {"source": ["import torch\n", STATEMENT], "outputs": [{"text": [COMPILER_ERROR]}]},
            {"source": "z = torch.zeros(8818)", "outputs": []},
            {"source": [], "outputs": [{"text": [COMPILER_ERROR]}]},
        ]
    }
)


def test_short_script_is_shown_redacted_and_long_one_is_named(cli):
    token = f"hf_{secrets.token_hex(17)}"
    short = cli.write_file("repro.py", f'login("{token}")\n{STATEMENT}\n')
    long = cli.write_file("train.py", "y = torch.zeros(7717)\n" * 500)
    bundle = cli.bundle_log(COMPILER_ERROR, "--issue", "--include", short, long)
    assert STATEMENT in bundle.issue
    assert STATEMENT in unquote(bundle.url)
    assert "`included/train.py` (500 lines)" in bundle.issue
    assert "7717" not in bundle.issue
    assert token.encode() not in bundle.read_public_bytes()


def test_dropped_script_leaves_issue_and_report(cli):
    script = cli.write_file("repro.py", STATEMENT)
    bundle = cli.bundle_log(COMPILER_ERROR, "--issue", "--include", script)
    cli("edit", bundle.path, "--drop", "repro.py", "-o", "new.zip")
    assert b"cumsum" not in BundleResult(cli.directory / "new.zip").read_public_bytes()


def test_only_failing_cell_is_included_and_only_on_request(cli):
    assert b"cumsum" not in cli.bundle_log(NOTEBOOK, "--issue", name="a.ipynb").read_public_bytes()
    bundle = cli.bundle_log(NOTEBOOK, "--issue", "--include-cell", name="a.ipynb")
    assert STATEMENT in bundle.issue
    assert b"torch.zeros" not in bundle.read_public_bytes()


def test_missing_cell_is_listed(cli):
    assert "the failing cell" in cli.bundle_log(COMPILER_ERROR, "--include-cell").omitted


@pytest.mark.integration
@pytest.mark.parametrize("answer", ["y", ""])
def test_interview_offers_job_script(cli, answer):
    cli.write_file("train.py", "raise ValueError('no data')\nsize = 4099\n")
    terminal = TerminalSession(
        cli, "--issue", *DETAILS, "-o", cli.output_directory, "--", sys.executable, "train.py"
    )
    terminal.expect_and_send("instance type?", "big\r")
    terminal.expect_and_send("such as", "trn2.3xlarge\r")
    terminal.expect_and_send("/train.py", "")
    terminal.expect_and_send("as the reproducer", f"{answer}\r")
    assert terminal.wait_for_exit() == 1
    bundle = open_only_bundle(cli)
    assert ("size = 4099" in bundle.issue) == bool(answer)
    assert bundle.report["instance"]["type"] == "trn2.3xlarge"


@pytest.mark.integration
def test_interview_offers_failing_cell(cli):
    terminal = TerminalSession(
        *(cli, "--issue", *DETAILS, "--instance-type", "trn1.2xlarge", "-o", cli.output_directory),
        *("--root", cli.empty_directory, "--log", cli.write_file("a.ipynb", NOTEBOOK)),
    )
    terminal.expect_and_send("cell 2 of a.ipynb", "")
    terminal.expect_and_send("as the reproducer", "y\r")
    assert terminal.wait_for_exit() == 0
    assert STATEMENT in open_only_bundle(cli).issue


def test_public_model_in_a_cell_is_reported_without_the_cell(cli):
    cells = [
        {"source": ['zorblatt = load("meta-llama/Llama-3.1-8B")'], "outputs": []},
        {"source": ["run()"], "outputs": [{"text": [COMPILER_ERROR]}]},
    ]
    bundle = cli.bundle_log(json.dumps({"cells": cells}), "--issue", name="a.ipynb")
    assert "meta-llama/Llama-3.1-8B" in bundle.issue
    assert b"zorblatt" not in bundle.read_public_bytes()
