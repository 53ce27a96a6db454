"""Commands that must work on macOS and Windows, and errors for those that require Linux.

Both platforms are simulated on Linux by removing the modules and functions that Windows lacks.
"""

import os
import sys

import pytest

from tests.support import cli_runner
from tests.support.cli_runner import (
    COMPILER_ERROR,
    CRASH_LOG,
    FAILING_GRAPH,
    PASSING_GRAPH,
    require_programs,
)
from tests.support.kubernetes import (
    KUBERNETES_PROGRAMS,
    build_container,
    build_pod,
    build_pod_spec,
    start_kubernetes,
)
from tests.support.paths import PROJECT_ROOT
from tests.support.sagemaker import collect_sagemaker_job

BUNDLES_DIRECTORY = PROJECT_ROOT / "tests/bundles"
# Libraries that detect the platform at import time are imported first.
WITHOUT_POSIX_SCRIPT = """
import os, select, shutil, signal, socket, subprocess, sys, sysconfig, click, psutil
sysconfig.get_config_vars()
for name in ("fcntl", "termios", "resource", "pwd", "grp", "tty", "pty", "pystack"):
    sys.modules[name] = None
for name in '''fork pread preadv memfd_create killpg fstatvfs geteuid getuid getpgrp getpgid tcgetpgrp
        sched_getaffinity mkfifo O_NONBLOCK O_NOCTTY O_NOFOLLOW'''.split():
    vars(os).pop(name, None)
for name in set(signal.Signals.__members__) - {"SIGABRT", "SIGFPE", "SIGILL", "SIGINT", "SIGSEGV", "SIGTERM"}:
    delattr(signal, name)
del signal.pthread_sigmask, select.poll, socket.AF_UNIX
os.process_cpu_count = os.cpu_count  # as on Windows
subprocess.Popen.kill = subprocess.Popen.terminate  # as on Windows
shutil._rmtree_impl = shutil._rmtree_unsafe  # as on Windows
sys.platform = "another"
from bundler.__main__ import main
main()
"""
FORCED_SHUTDOWN_LOG = """\
Unable to shutdown process 11 via 15, forcefully exiting via 9
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
train.py FAILED
Failures:
  <NO_OTHER_FAILURES>
Root Cause (first observed failure):
[0]:
  rank      : 2 (local_rank: 2)
  exitcode  : -6 (pid: 12)
"""


@pytest.fixture(autouse=True)
def non_posix_platform(monkeypatch):
    monkeypatch.setattr(cli_runner, "PROGRAM", [sys.executable, "-c", WITHOUT_POSIX_SCRIPT])


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        (["explain", CRASH_LOG], 0, "TEN404"),
        (["redact", CRASH_LOG], 0, "TEN404"),
        (["inspect", BUNDLES_DIRECTORY / "0.1.0.zip", "--html", "page.html"], 0, "TEN404"),
        (["diff", FAILING_GRAPH, PASSING_GRAPH], 1, "slice"),
        (
            ["edit", BUNDLES_DIRECTORY / "0.1.0.zip", "--redact", "tensorizer", "-o", "new.zip"],
            0,
            "new.zip",
        ),
        (
            ["merge", BUNDLES_DIRECTORY / "0.1.0.zip", BUNDLES_DIRECTORY / "format-1.zip"],
            0,
            "TEN404",
        ),
        (["--issue", "--no-input", "--log", CRASH_LOG], 0, "TEN404"),
    ],
    ids=["explain", "redact", "inspect", "diff", "edit", "merge", "log"],
)
def test_command_works_without_posix_apis(cli, arguments, status, expected):
    result = cli(*arguments, status=status)
    assert "neuron-bundle: " not in result.stderr_text
    assert expected in result.stdout_text + result.stderr_text


@pytest.mark.integration
def test_sagemaker_works_without_posix_apis(cli, aws):
    assert collect_sagemaker_job(cli, aws, "kestrel").failure["code"] == "TEN404"


@require_programs(*KUBERNETES_PROGRAMS)
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to start Kubernetes")
@pytest.mark.xdist_group("kubernetes")
def test_kubernetes_works_without_posix_apis(cli):
    with start_kubernetes() as cluster:
        cluster.apply_objects(
            build_pod(
                "train", build_pod_spec(build_container(f"printf '%s' '{COMPILER_ERROR}'; exit 70"))
            )
        )
        cluster.wait_for_output('"exitCode": 70', "pod", "train", "-o", "json")
        bundle = cli.create_bundle(
            "--kubernetes", "train", command_prefix=cluster.nsenter_prefix, env=cluster.admin_env
        )
    assert bundle.failure["code"] == "TEN404"


def test_logged_signals_use_linux_numbering(cli):
    assert "SIGABRT" in cli("explain", cli.write_file("job.log", FORCED_SHUTDOWN_LOG)).stdout_text


@pytest.mark.parametrize(
    "arguments", ["-- true", "--pid 1", "--slurm", "replay a.zip", "shrink a.zip -o b.zip"]
)
def test_linux_only_features_report_requirement(cli, arguments):
    assert "works only on Linux" in cli.expect_error(*arguments.split())
