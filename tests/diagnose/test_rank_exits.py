"""Diagnosis of a torchrun job in which one rank fails and the others lose their peer."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from bundler.diagnose.headlines import format_headline
from tests.diagnose.support import diagnose_cause, diagnose_failures, format_traceback
from tests.logs.formats import interleave_ranks

# torchrun resolves the hostname, and tests must use only the loopback interface.
TORCHRUN = """
import socket; socket.gethostname = lambda: "localhost"
from torch.distributed.run import main; main()
"""
JOB = """
import ctypes, os, signal, sys
import torch, torch.distributed as dist

dist.init_process_group("gloo")
for step in range(3):
    if step == 2 and dist.get_rank() == 2:
        {statement}
    dist.all_reduce(torch.ones(2))
"""


def format_exit_line(status, rank=1):
    return f"E0304 10:11:12.000000 9 api.py:874] failed (exitcode: {status}) local_rank: {rank} (pid: 11) of binary: python\n"


@pytest.mark.integration
@pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
@pytest.mark.parametrize(
    ("failure_statement", "expected_text"),
    [
        ("ctypes.string_at(0)", "Rank 2 was killed by SIGSEGV"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "Rank 2 was killed by SIGKILL"),
        ("raise ValueError('label 12 is out of range')", "ValueError: label 12"),
        ("print('shard 7 is gone', flush=True); os._exit(3)", "(exitcode: 3)\nshard 7 is gone"),
    ],
    ids=["segfault", "kill", "exception", "exit"],
)
def test_failed_rank_is_primary_failure(tmp_path, failure_statement, expected_text):
    (tmp_path / "job.py").write_text(JOB.format(statement=failure_statement))
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=4"]
    job = subprocess.run(
        [sys.executable, "-c", TORCHRUN, *options, tmp_path / "job.py"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        check=False,
    )
    cause, *others = diagnose_failures(job.stdout, exit_code=job.returncode)
    assert expected_text in cause.message
    assert cause.ranks == (2,)
    assert all(other.kind != "runtime" for other in others)


def test_fingerprint_depends_on_signal_not_rank():
    segfault = diagnose_cause(format_exit_line(-11))
    assert segfault.fingerprint != diagnose_cause(format_exit_line(-9)).fingerprint
    assert segfault.fingerprint == diagnose_cause(format_exit_line(-11, rank=7)).fingerprint


def test_crash_message_is_attributed_to_failed_rank():
    cause = diagnose_cause("Fatal Python error: Segmentation fault\n" + format_exit_line(-11))
    assert "Segmentation fault" in cause.message
    assert "Rank 1" in format_headline(cause)


def test_unprefixed_exception_is_attributed_to_failed_rank():
    assert diagnose_cause(
        format_traceback("ValueError: bad label") + format_exit_line(1, rank=3)
    ).ranks == (3,)


def test_all_ranks_with_error_are_listed():
    assert diagnose_cause(
        interleave_ranks(format_traceback("ValueError: bad label"))
    ).ranks == tuple(range(32))
