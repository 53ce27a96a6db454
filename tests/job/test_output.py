"""The relay of a wrapped job's output to a pipe or a terminal."""

import json
import os
import pty
import subprocess
import sys
from collections import Counter
from contextlib import suppress

import pytest

pytestmark = pytest.mark.integration  # slow: these tests start real processes

LINE_WRITER = """
import fcntl, os, sys
fcntl.fcntl(1, fcntl.F_SETPIPE_SZ, 1 << 18)
for _ in range(20000):
    os.write(1, sys.argv[1].encode() * 99 + b"\\n")
"""


def test_lines_of_jobs_that_share_a_pipe_stay_whole(cli):
    reader, writer = os.pipe()
    jobs = [
        cli.start_process("--", sys.executable, "-c", LINE_WRITER, letter, stdout=writer)
        for letter in "abc"
    ]
    os.close(writer)
    output = bytearray()
    while data := os.read(reader, 1000):
        output += data
    os.close(reader)
    assert [job.wait(60) for job in jobs] == [0, 0, 0]
    assert Counter(output.decode().split()) == {letter * 99: 20000 for letter in "abc"}


@pytest.mark.parametrize(("line_length", "line_count"), [(99, 20000), (3000, 700), (9000, 300)])
def test_lines_of_jobs_that_share_a_terminal_stay_whole(cli, line_length, line_count):
    master, slave = pty.openpty()
    writer = f"import os, sys\nfor _ in range({line_count}): os.write(1, sys.argv[1].encode() * {line_length} + b'\\n')"
    jobs = [
        cli.start_process("--", sys.executable, "-c", writer, letter, stdout=slave)
        for letter in "abc"
    ]
    os.close(slave)
    output = bytearray()
    with suppress(OSError):  # EIO, once every job has closed the terminal
        while data := os.read(master, 1000):
            output += data
    os.close(master)
    assert [job.wait(60) for job in jobs] == [0, 0, 0]
    assert Counter(output.decode().split()) == {
        letter * line_length: line_count for letter in "abc"
    }


@pytest.mark.parametrize(
    ("redirection", "stderr"),
    [
        (">&-", subprocess.DEVNULL),
        (">&- 2>&-", subprocess.STDOUT),
        (">/dev/null 2>&1", subprocess.STDOUT),
    ],
)
def test_reader_sees_eof_when_job_closes_output(cli, redirection, stderr):
    script = f"printf ready; exec {redirection}; read -t 60 reply"
    process = cli.start_process("--", "bash", "-c", script, stdin=subprocess.PIPE, stderr=stderr)
    assert process.stdout.read() == b"ready"
    process.communicate(b"go\n", timeout=60)
    assert process.returncode == 0


def test_summary_is_printed_after_job_redirects_to_log_file(cli):
    job = ["sh", "-c", "exec >job.log 2>&1; sleep 1; exit 1"]
    result = cli("-o", cli.output_directory, "--", *job, stderr=subprocess.STDOUT, status=1)
    assert "Cause" in result.stdout_text


def test_json_is_printed_after_job_closes_output(cli):
    result = cli("--json", "--", "sh", "-c", "exec >&-; sleep 0.5")
    assert json.loads(result.stdout_text)["bundle"] is None
