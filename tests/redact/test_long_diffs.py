"""Tests for the redaction of data rows in long diffs from real pytest and unittest runs."""

import subprocess
import sys

import pytest

SUITE = """
import os, unittest

ROWS = [f"Patient Okafor came back to the ward on foot, a week after the {n}th surgery" for n in range(int(os.environ["ROWS"]))]
OTHERS = [f"{row} again" for row in ROWS]

def test_one():
    assert ROWS[0] == OTHERS[1]

def test_map():
    assert {"text": ROWS[0]} == {"text": OTHERS[0]}

def test_text():
    assert "\\n".join(ROWS) == "\\n".join([*ROWS[:-1], "the end"])

class Rows(unittest.TestCase):
    maxDiff = None

    def test_one(self):
        self.assertEqual(ROWS[0], OTHERS[1])

    def test_list(self):
        self.assertEqual(ROWS, [row for row in ROWS if "7" not in row])
"""
PYTEST = ["pytest", "-p", "no:cacheprovider", "-p", "no:xdist", "--tb=short", "--assert=rewrite"]


@pytest.mark.parametrize(
    ("runner", "row_count"),
    [
        (PYTEST, 100),
        ([*PYTEST, "-vv"], 100),
        (["unittest"], 100),
        pytest.param(["unittest"], 15_000, marks=pytest.mark.integration),
    ],
    ids=["pytest", "verbose", "unittest", "longer than a block"],
)
def test_all_rows_in_assertion_diff_are_redacted(cli, tmp_path, monkeypatch, runner, row_count):
    monkeypatch.setenv("ROWS", str(row_count))
    (tmp_path / "test_rows.py").write_text(SUITE)
    process = subprocess.run([sys.executable, "-m", *runner], cwd=tmp_path, capture_output=True)
    log = tmp_path / "tests.log"
    log.write_bytes(process.stdout + process.stderr)
    assert log.read_text().count("Okafor") > row_count

    redacted_text = cli("redact", log).stdout_text
    assert [
        line for line in redacted_text.splitlines() if "kafor" in line or "urgery" in line
    ] == []
    assert "AssertionError" in redacted_text
    assert "First differing element 7:" in redacted_text
