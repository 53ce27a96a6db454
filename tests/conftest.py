"""Shared pytest configuration: network isolation, signal handlers and the `cli` fixture."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing

import pytest

import tests.offline.sitecustomize  # noqa: F401 - installs the audit hook here too
from tests.support.paths import MISSING_MATERIAL_REASON, OFFLINE_DIRECTORY, PROJECT_ROOT

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [os.getenv("PYTHONPATH"), str(OFFLINE_DIRECTORY)])
)

# `pytest &` ignores SIGINT, and nohup SIGHUP. Children inherit SIG_IGN, but not a handler.
for signal_number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(signal_number) == signal.SIG_IGN:
        signal.signal(signal_number, lambda *_: None)

pytest.register_assert_rewrite("tests.support.cli_runner", "tests.support.random_jobs")
pytest_plugins = ["tests.support.sagemaker"]


@pytest.fixture
def cli(tmp_path):
    """A runner for the command line, with `tmp_path` as its working directory."""
    from tests.support.cli_runner import CliRunner

    with closing(CliRunner(tmp_path)) as runner:
        yield runner


def pytest_sessionstart(session):
    """Update the precompiled files, without which each command spends seconds on compiling."""
    if not hasattr(session.config, "workerinput"):
        argv = [sys.executable, "-m", "bundler.cli.precompile"]
        subprocess.run(argv, cwd=PROJECT_ROOT, check=False)  # the tests report any error


def pytest_runtest_setup(item):
    """Skip a test if a program that its `integration` markers name is not on PATH."""
    programs = [program for marker in item.iter_markers("integration") for program in marker.args]
    if missing_programs := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"requires {', '.join(missing_programs)} on PATH")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """If CI is set, fail a skipped integration test, unless it lacks only third-party material."""
    report = yield
    is_skipped = report.skipped and not hasattr(report, "wasxfail")
    if is_skipped and os.getenv("CI") and item.get_closest_marker("integration"):
        _path, _line_number, reason = report.longrepr
        if MISSING_MATERIAL_REASON not in reason:
            report.outcome = "failed"
            report.longrepr = f"integration tests must not be skipped when CI is set. {reason}"
    return report


def pytest_make_parametrize_id(val, argname):
    """Use `argname` as the test ID of a bytes parameter.

    Bytes can contain a timestamp, as gzip data does, and xdist workers would then collect different
    test IDs.
    """
    return argname if isinstance(val, bytes) else None
