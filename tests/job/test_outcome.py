"""Jobs whose signals or exit status do not indicate a failure."""

import os
import shlex
import signal
import subprocess
import sys

import pytest

from tests.support.cli_runner import COMPILER_ERROR
from tests.support.terminal import open_only_bundle

pytestmark = pytest.mark.integration  # slow: these tests start real processes

PYTHON_WRITER = shlex.join([sys.executable, "-c", "while True: print('step')"])


def start_script(cli, script, **kwargs):
    return cli.start_process(
        "-o", cli.output_directory, "--", "bash", "-c", script, start_new_session=True, **kwargs
    )


@pytest.mark.parametrize(
    ("cleanup", "expected_status"),
    [
        ('trap "" TERM; kill 0', 0),
        ('trap "" TERM; (kill 0; sleep 2)', 0),
        ("kill 0", -signal.SIGTERM),
    ],
)
def test_cleanup_with_kill_0_writes_no_bundle(cli, cleanup, expected_status):
    process = start_script(cli, f"trap '{cleanup}' EXIT; sleep 9 & echo ok")
    assert process.communicate(timeout=60) == (b"ok\n", b"")
    assert process.returncode == expected_status
    assert not cli.output_directory.exists()


def test_kill_0_repeated_by_orphan_writes_no_bundle(cli):
    script = 'trap "" TERM; kill 0; sleep 0.5; (sh -c "sleep 0.2; kill 0" &); sleep 1; echo ok'
    process = start_script(cli, script)
    assert process.communicate(timeout=60) == (b"ok\n", b"")
    assert not cli.output_directory.exists()


def test_group_interrupt_after_kill_0_is_bundled(cli):
    script = "trap : TERM; kill 0; sleep 1; trap 'exit 0' TERM; echo ready; while :; do :; done"
    process = start_script(cli, script)
    process.stdout.readline()
    os.killpg(process.pid, signal.SIGTERM)
    process.communicate(timeout=60)
    assert open_only_bundle(cli).report["run"]["exit_code"] == 0


@pytest.mark.parametrize("redirection", ["", "exec >job.log; sleep 1;"])
def test_failure_before_kill_0_is_bundled(cli, redirection):
    log = cli.write_file("error", COMPILER_ERROR)
    start_script(cli, f"trap 'kill 0' EXIT; {redirection} cat {log}; exit 1").communicate(
        timeout=60
    )
    assert open_only_bundle(cli).failure["code"] == "TEN404"


def test_interrupted_job_is_bundled_despite_status_0(cli):
    process = start_script(cli, "trap 'exit 0' TERM; echo ready; while :; do sleep 0.1; done")
    process.stdout.readline()
    process.terminate()
    process.communicate(timeout=60)
    assert open_only_bundle(cli).report["run"]["exit_code"] == 0


@pytest.mark.parametrize("stderr", [subprocess.DEVNULL, subprocess.STDOUT])
@pytest.mark.parametrize("script", ["yes", "yes; exit", PYTHON_WRITER])
def test_closed_pipe_writes_no_bundle(cli, script, stderr):
    process = start_script(cli, script, stderr=stderr)
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(60) != 0
    assert not cli.output_directory.exists()


def test_failure_after_closed_pipe_is_bundled(cli):
    process = start_script(cli, "yes; exit 3", stderr=subprocess.DEVNULL)
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(60) == open_only_bundle(cli).report["run"]["exit_code"] == 3
