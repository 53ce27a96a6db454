"""Reading logs from files, directories and pipes, and discovering logs when none is given."""

import gzip
import json
import os
import resource
import shlex
import signal
import subprocess
import time
from functools import partial

import pytest

from bundler.cli.options import open_input_file
from bundler.host.pipes import read_pipe
from bundler.logs.source import TextSource
from tests.support.cli_runner import COMPILER_ERROR, PROGRAM, BundleResult, write_files
from tests.support.compile_cache import CACHE_KEY, SECONDS_PER_DAY, build_cache_entry, set_file_age

KEY_ERROR = (
    "Traceback (most recent call last):\n  File \"a.py\", line 1, in <module>\nKeyError: 'lr'\n"
)
HEALTHY_LOG = "step 1 loss=2.0\n"


def list_log_names(bundle):
    return sorted(name.removeprefix("logs/") for name in bundle.members if name.startswith("logs/"))


def bundle_job_directory(cli, *arguments, **kwargs):
    return cli.create_bundle(
        "--root", cli.empty_directory, "--dir", cli.empty_directory / "job", *arguments, **kwargs
    )


def test_log_option_accepts_multiple_paths(cli):
    logs = [cli.write_file("1.log", HEALTHY_LOG), cli.write_file("2.log", COMPILER_ERROR)]
    bundle = cli.create_bundle("--log", *logs, "--include", cli.write_file("train.py", "x = 1\n"))
    assert list_log_names(bundle) == ["1.log", "2.log"]
    assert bundle.failure["code"] == "TEN404"


def test_log_directory_yields_only_log_files(cli):
    files = {
        "0/stderr.log": HEALTHY_LOG,
        "1/stderr.log": COMPILER_ERROR,
        "prompts.txt": "PRIVATE",
        "2.log": b"\x89PNG\r\n" + bytes(range(99)),
    }
    directory = write_files(cli.directory / "run", files)
    bundle = cli.create_bundle("--log", directory)
    assert list_log_names(bundle) == ["0-stderr.log", "1-stderr.log"]
    assert "not named like logs" in bundle.omitted
    assert b"PRIVATE" not in bundle.read_public_bytes()
    assert "TEN404" in cli("explain", directory).stdout_text


@pytest.mark.parametrize(
    "name", ["train.log", "outputs/run/train_log.txt", "slurm-7.out", "main.ipynb"]
)
def test_recent_failing_log_is_discovered_and_reported(cli, name):
    output = {"output_type": "stream", "name": "stderr", "text": [COMPILER_ERROR]}
    notebook = json.dumps(
        {"cells": [{"cell_type": "code", "source": [], "outputs": [output]}], "nbformat": 4}
    )
    write_files(
        cli.empty_directory / "job",
        {name: notebook if "ipynb" in name else COMPILER_ERROR, "old.log": KEY_ERROR},
    )
    set_file_age(cli.empty_directory, "old.log", 3 * SECONDS_PER_DAY)
    write_files(cli.empty_directory / "job", {"eval.log": HEALTHY_LOG})
    bundle = bundle_job_directory(cli)
    assert bundle.failure["code"] == "TEN404"
    assert len(list_log_names(bundle)) == 1
    assert name.rpartition("/")[2] in bundle.report["notes"][0]


@pytest.mark.parametrize(("older", "code"), [("train.log", "TEN404"), (CACHE_KEY, None)])
def test_newer_of_log_and_compile_is_selected_and_other_listed(cli, older, code):
    set_file_age(
        write_files(
            cli.empty_directory, build_cache_entry(CACHE_KEY) | {"job/train.log": KEY_ERROR}
        ),
        older,
        3600,
    )
    bundle = bundle_job_directory(cli)
    assert bundle.failure["code"] == code
    assert any(note.startswith("Left aside") for note in bundle.report["notes"])


def test_no_evidence_prints_suggestions(cli):
    output = cli("--issue", "--root", cli.empty_directory, "-o", cli.output_directory).stdout_text
    assert "--log train.log" in output
    assert "github.com" not in output


def test_log_is_read_from_stdin(cli):
    assert (
        cli.create_bundle(stdin_data=COMPILER_ERROR.encode()).read_text("logs/stdin.log")
        == COMPILER_ERROR
    )


@pytest.mark.parametrize("launcher", [[], ["timeout", "100"]], ids=["direct", "launcher"])
def test_slow_writer_in_same_pipeline_is_awaited(cli, launcher):
    bundle_command = shlex.join([*launcher, *PROGRAM, "-o", "out.zip"])
    script = f"(sleep 3; cat {cli.write_file('e', COMPILER_ERROR)}) | {bundle_command}"
    subprocess.run(["sh", "-c", script], cwd=cli.directory, env=cli.variables, check=True)
    assert BundleResult(cli.directory / "out.zip").failure["code"] == "TEN404"


@pytest.mark.parametrize("sent", ["", COMPILER_ERROR])
def test_idle_pipe_does_not_block(cli, sent):
    write_files(cli.empty_directory, build_cache_entry(CACHE_KEY))
    read_end, write_end = os.pipe()
    os.write(write_end, sent.encode())
    bundle = cli.create_bundle("--root", cli.empty_directory, stdin=read_end)
    os.close(read_end), os.close(write_end)
    assert bundle.failure["code"] == "TEN404"
    assert ("pipe was idle" in bundle.omitted) == bool(sent)
    assert ("Standard input was not read" in bundle.stderr) != bool(sent)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_pipe_still_produces_bundle(cli, signal_number):
    def restore_sigint():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    process = cli.start_process(
        "--log", "-", "-o", "out.zip", stdin=subprocess.PIPE, preexec_fn=restore_sigint
    )
    process.stdin.write((COMPILER_ERROR + HEALTHY_LOG * 20_000).encode())  # exceeds the pipe buffer
    process.stdin.flush()
    time.sleep(0.2)
    process.send_signal(signal_number)
    assert process.wait(60) == 0
    process.communicate()
    bundle = BundleResult(cli.directory / "out.zip")
    assert bundle.failure["code"] == "TEN404"
    assert "interrupted" in bundle.omitted


def test_output_file_is_never_overwritten(cli):
    arguments = ["--issue", "--log", cli.write_file("a.log", COMPILER_ERROR), "-o"]
    cli(*arguments, "new/report.zip")
    assert sorted(os.listdir(cli.directory / "new")) == ["report.html", "report.md", "report.zip"]
    assert "exists" in cli.expect_error(*arguments, "new/report.zip")
    assert "conflicts with --format 7z" in cli.expect_error("--format", "7z", *arguments, "a.zip")


def test_file_reporting_zero_size_is_included(cli):
    bundle = cli.bundle_log(COMPILER_ERROR, "--include", "/proc/meminfo")
    assert "MemTotal" in bundle.read_text("included/meminfo")


def test_spool_truncation_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr("bundler.host.pipes.get_spool_capacity", lambda: 1000)
    with write_files(tmp_path, {"log": HEALTHY_LOG * 1_000_000}).joinpath("log").open() as file:
        piped = read_pipe(file.fileno())
    assert "were discarded" in piped.truncation_reason


def test_truncation_during_first_read_is_reported(tmp_path):
    log = write_files(tmp_path, {"a.log": HEALTHY_LOG * 99_000}) / "a.log"
    source = TextSource(open_input_file(str(log)).open)
    os.truncate(log, 1600)
    assert sum(len(block.data) for block in source.read()) == 1600
    assert "truncated" in source.truncation_reason


def test_profile_paths_over_limit_are_omitted(cli):
    write_files(cli.empty_directory, {f"job/{index}.txt": "x\n" for index in range(23)})
    profile = cli.write_file("p.toml", 'paths = ["*.txt"]')
    assert (
        "3 of the files *.txt"
        in bundle_job_directory(cli, "--profile", profile, "--allow-paths").omitted
    )


@pytest.mark.parametrize("is_local_job", [True, False])
def test_machine_is_described_only_if_job_ran_on_it(cli, is_local_job):
    site_packages = "/opt/venv/lib/python3.10/site-packages"
    write_files(cli.empty_directory, {"/etc/os-release": 'PRETTY_NAME="Debian 12"\n'})
    if is_local_job:
        write_files(
            cli.empty_directory,
            {
                f"{site_packages}/{name}.dist-info/RECORD": ""
                for name in ("neuronx_cc-2.15.128.0", "requests-2.32.3")
            },
        )
    bundle = cli.bundle_log(KEY_ERROR.replace("a.py", f"{site_packages}/torch_neuronx/a.py"))
    assert bundle.report["system"]["os"] == ("Debian 12" if is_local_job else None)
    assert ("another machine" in bundle.omitted) != is_local_job
    assert (
        b"\nrequests==2.32.3\n" in bundle.members.get("system/pip-packages.txt", b"")
    ) == is_local_job


@pytest.mark.integration  # slow: it reads 10,000 files twice
def test_oldest_of_10000_logs_is_read_with_1024_descriptors(cli):
    files = {f"logs/node{n // 100}/rank{n}.log": f"step {n} loss=2.0\n" for n in range(10_000)}
    write_files(cli.directory, files | {"logs/node0/rank7.log": KEY_ERROR})
    set_file_age(cli.directory, "rank7.log", 60)
    limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (1024, 1024))
    summary = cli("explain", "logs", preexec_fn=limit).stdout_text
    assert "KeyError: 'lr'" in summary
    assert "Left out" not in summary
    bundle = cli.create_bundle("--log", "logs", preexec_fn=limit)
    assert bundle.failure["log"] == "logs/node0-rank7.log"
    cli("inspect", bundle.path)


@pytest.mark.parametrize("options", [[], ["--root", "."]])
def test_explain_lists_unread_logs_and_does_not_report_success(cli, options):
    truncated = gzip.compress("".join(f"step {n}\n" for n in range(9000)).encode())[:-2000]
    write_files(cli.directory / "run", {"a.log": HEALTHY_LOG, "train.py": "", ".git/b.log": ""})
    summary = cli("explain", *options, "run").stdout_text
    assert "No failure found" in summary
    assert "1 of the files in run: not named like logs" in summary
    assert "1 of the directories in run" in summary
    write_files(cli.directory / "run", {"b.log.gz": truncated, "d/" * 40 + "c.log": KEY_ERROR})
    summary = cli("explain", *options, "run").stdout_text
    assert "No failure found" not in summary
    assert "the end of logs/b.log" in summary
    assert "levels deep" in summary


def test_search_lists_recent_logs_that_it_does_not_read(cli):
    write_files(cli.empty_directory / "job", {f"rank{n}.log": HEALTHY_LOG for n in range(15)})
    bundle = bundle_job_directory(cli)
    assert "3 of the recent logs" in bundle.omitted
    assert "No failure found" not in bundle.stderr
