"""Recording of a wrapped job's output, and handling of errors in the wrapper."""

import os
import random
import resource
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from bundler.collect.job_evidence import JobEvidence
from bundler.host.background import BackgroundTask
from bundler.host.machine import Machine
from bundler.host.stream_buffer import StreamBuffer
from bundler.job import capture
from bundler.job.dropped_output import DroppedOutputScanner
from bundler.job.observers import RunningJob
from tests.support.cli_runner import COMPILER_ERROR, FAILING_GRAPH, BundleResult, require_programs
from tests.support.fakes import generate_secret
from tests.support.system import build_tmpfs_prefix, generate_random_log, requires_root

pytestmark = pytest.mark.integration  # slow: these tests start real processes

STEP_LINES = b"".join(b"step %d loss 0.25\n" % step for step in range(50_000))
FLOOD_COMMAND = "yes 'step 1 loss 0.123456789' | head -n {}"


def record_output(*parts, limit=8_000_000):
    recording = StreamBuffer(limit, DroppedOutputScanner().scan_block)
    text = b"".join(parts)
    for start in range(0, len(text), 60_000):
        recording.write(text[start : start + 60_000])
    stream = recording.build_stream()
    with stream.open() as file:
        return file.read(), stream


def test_output_within_limit_is_recorded_completely():
    text = random.Random(0).randbytes(2_000_000)
    recorded_data, stream = record_output(text)
    assert recorded_data == text
    assert (stream.dropped_bytes, stream.error_message) == (0, None)


def test_long_output_keeps_head_tail_and_error_lines():
    errors = [f"before\nValueError: no {word}\nafter\n".encode() for word in ("cat", "dog", "owl")]
    repeated = (b"KeyError: 'again'\n" + STEP_LINES[: STEP_LINES.index(b"step 3000 ")]) * 300
    parts = [
        b"first\n",
        STEP_LINES * 4,
        errors[0],
        repeated,
        errors[1],
        repeated,
        errors[2],
        STEP_LINES * 8,
    ]
    recorded_data, stream = record_output(*parts, b"last")
    assert len(recorded_data) <= 8_000_000
    assert recorded_data.startswith(b"first\n")
    assert recorded_data.endswith(b"last")
    assert [recorded_data.count(error) for error in errors] == [1, 1, 1]
    inserted_lines = (
        set(recorded_data.splitlines()) - set(b"".join(parts).splitlines()) - {b"", b"last"}
    )
    assert all(line.startswith(b"[neuron-bundle: ") for line in inserted_lines)
    assert stream.dropped_bytes >= len(b"".join(parts)) - 8_000_000


def test_secret_detected_in_dropped_output_is_redacted_elsewhere(cli):
    secret = "plum-" + generate_secret("{a5}").lower() + "-Kettle7"
    middle = cli.write_file("middle", f"export DB_PASSWORD={secret}\n")
    head_and_tail = cli.write_file("ends", f"using {secret} now\n")
    flood = FLOOD_COMMAND.format(1_000_000)
    error = cli.write_file("error", COMPILER_ERROR)
    job = f"cat {head_and_tail}; {flood}; cat {middle}; {flood}; cat {error}; {flood}; {flood}; cat {head_and_tail}; exit 1"
    cli(
        "--keep-output",  # the field policy would hide the whole line
        "--keep-output",
        "--root",
        cli.empty_directory,
        "-o",
        cli.output_directory,
        "--",
        "sh",
        "-c",
        job,
        stdout=subprocess.DEVNULL,
        status=1,
    )
    bundle = BundleResult(next(cli.output_directory.glob("*.zip")))
    assert b"DB_PASSWORD" not in bundle.members["logs/stdout.log"]
    assert bundle.members["logs/stdout.log"].count(b"using [REDACTED] now") == 2
    assert bundle.failure["code"] == "TEN404"
    assert "MB of logs/stdout.log" in bundle.omitted


def test_output_file_is_read_from_job_start_offset(cli):
    log = cli.write_file("job.log", "ValueError: of an earlier run\n")
    with log.open("ab") as file:
        job = f"test -f /dev/stdout && printf '%s' '{COMPILER_ERROR}'; exit 1"
        cli("-o", cli.output_directory, "--", "sh", "-c", job, stdout=file, status=1)
    assert (
        BundleResult(next(cli.output_directory.glob("*.zip"))).read_text("logs/stdout.log")
        == COMPILER_ERROR
    )


def test_leading_assignments_and_script_without_shebang(cli):
    cli.write_file("job", 'echo "$A|$B|$1"; exit 1').chmod(0o755)
    bundle = cli.create_bundle("--", "A=1", "B=x y", "./job", "C=2", status=1)
    assert bundle.read_text("logs/stdout.log") == "1|x y|C=2\n"
    assert bundle.report["run"]["command"] == "A=1 B='x y' ./job C=2"


def test_wrapper_does_not_hold_inherited_pipe_open(cli):
    reader, writer = os.pipe()
    job = f"exec {writer}>&-; read word"
    process = cli.start_process("--", "bash", "-c", job, pass_fds=[writer], stdin=subprocess.PIPE)
    os.close(writer)
    assert os.read(reader, 1) == b""
    process.communicate(b"go\n", timeout=30)
    assert process.returncode == 0


def test_terminated_job_exits_while_output_is_blocked(cli):
    process = cli.start_process("-o", cli.output_directory, "--", "yes", stderr=subprocess.STDOUT)
    assert process.stdout.read(2) == b"y\n"
    process.terminate()
    assert process.wait(60) == -signal.SIGTERM
    assert list(cli.output_directory.glob("*.zip"))


def test_closed_stderr_does_not_redirect_messages_to_stdout(cli):
    job = ["sh", "-c", "echo ran; exit 1"]
    assert (
        cli(
            "-o", cli.output_directory, "--", *job, preexec_fn=lambda: os.close(2), status=1
        ).stdout_text
        == "ran\n"
    )


def test_exit_status_masked_by_tee_prints_one_hint(cli):
    result = cli("--", "sh", "-c", f"{sys.executable} -c '1/0' 2>&1 | tee log")
    assert result.stderr_text.count("\n") == 1
    assert "--always" in result.stderr_text
    recovering_script = "import traceback\ntry: 1/0\nexcept Exception: traceback.print_exc()\nprint('training is complete')"
    assert not cli(
        "--", sys.executable, "-c", recovering_script, stderr=subprocess.STDOUT
    ).stdout_text.count("--always")


def test_job_runs_unwrapped_when_imports_fail(cli):
    cli.write_file("psutil.py", "raise ImportError('it is broken')")
    result = cli("--", "sh", "-c", "echo ran; exit 3", status=3)
    assert result.stdout_text == "ran\n"
    assert (
        result.stderr_text
        == "neuron-bundle: running the job without monitoring or a bundle: it is broken\n"
    )


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["-o", "/dev/null/x"], "cannot write to"),
        (["--max-size", "2kB"], "no bundle fits"),
        (["--template", "wrong.j2"], "mesage"),
    ],
)
def test_invalid_options_are_rejected_before_job_starts(cli, arguments, expected_message):
    cli.write_file("wrong.j2", "{{ failure.mesage }}")
    assert expected_message in cli.expect_error(*arguments, "--", "touch", "ran")
    assert not (cli.directory / "ran").exists()


def test_template_failure_after_job_still_writes_bundle(cli):
    template = cli.write_file("late.j2", "{{ report.compile.flags }}")
    bundle = cli.create_bundle("--template", template, "--", "sh", "-c", "exit 1", status=1)
    assert "the template cannot be filled" in bundle.stderr
    assert "status 1" in bundle.issue


@requires_root
@require_programs("unshare")
def test_cause_is_printed_when_disk_is_full(cli):
    log = cli.write_file("a.log", generate_random_log(1) + COMPILER_ERROR)
    result = cli(
        "-o", "disk", "--log", log, command_prefix=build_tmpfs_prefix("size=64k", "disk"), status=2
    )
    assert "TEN404" in result.stderr_text
    assert "No space left" in result.stderr_text


@requires_root
@require_programs("unshare")
@pytest.mark.parametrize("option", ["--format=7z", "--dry-run"])
def test_full_temporary_directory_is_reported(cli, option):
    log = cli.write_file("a.log", generate_random_log(3))
    result = cli(
        option,
        "-o",
        cli.output_directory,
        "--log",
        log,
        command_prefix=build_tmpfs_prefix("size=1200k", "tmp"),
        status=2,
    )
    assert "tmp is full; set TMPDIR" in result.stderr_text


@pytest.mark.parametrize("megabytes", [45, 65, 80])
def test_memory_exhaustion_is_reported(cli, megabytes):
    process = cli.start_process(
        "--root", cli.empty_directory, "-o", cli.output_directory, "--log", cli.write_file("a.log", COMPILER_ERROR),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (megabytes << 20,) * 2),
    )  # fmt: skip
    output = process.communicate(timeout=60)[1]
    assert process.returncode == 0 or b"memory" in output


def test_ctrl_c_aborts_bundling(cli):
    os.mkfifo(cli.directory / "endless")
    process = cli.start_process(
        "-o", cli.output_directory, "--log", "endless", "--", "sh", "-c", "exit 3"
    )
    with open(cli.directory / "endless", "w") as pipe:
        pipe.write("waiting\n")
        pipe.flush()
        while process.poll() is None:
            process.send_signal(signal.SIGINT)
            time.sleep(0.005)  # so that some arrive while the interpreter shuts down
    assert process.returncode == 3
    assert not list(cli.output_directory.glob(".*"))


def test_compiler_shim_preserves_parent_and_path(cli):
    cli.install_program("neuronx-cc", 'echo "$PPID $PATH"')
    result = cli("--", "bash", "-c", 'neuronx-cc compile m.pb; echo $$; echo "${PATH%%:*}"')
    compiler_output, job, shim = result.stdout_text.splitlines()
    assert compiler_output == f"{job} {cli.variables['PATH']}"
    assert not os.path.exists(shim)


def test_only_failed_compile_of_daemon_is_saved(cli):
    """The layout is that of native torch-neuronx. The fake compiler runs until its log is open."""
    cli.install_program(
        "neuronx-cc",
        f"""status=0; case $2 in */3/module.hlo.pb) status=70; printf '%s' '{COMPILER_ERROR}' | tee log-neuron-cc.txt;; esac
        echo "INFO 7 [root]: Subcommand returned with exitcode=$status" >> log-neuron-cc.txt
        until ls -l /proc/$WRAPPER/fd 2>&1 | grep -qF "$PWD/log-neuron-cc.txt"; do sleep 0.01; done""",
    )
    service = cli.write_file(
        "service.sh",
        f"""for n in 1 2 3 4 5 6 7 8 9; do
          mkdir $n; cp {FAILING_GRAPH} $n/module.hlo.pb
          (cd $n; neuronx-cc compile $PWD/module.hlo.pb --target trn2 -O$n); rm -r $n
        done""",
    )
    job = f"export WRAPPER=$PPID; (setsid sh {service} &) | cat; exit 1"
    bundle = cli.create_bundle("--", "sh", "-c", job, status=1)
    assert bundle.graphs == ["graphs/module.hlo.pb"]
    assert bundle.report["compile"]["flags"] == ["--target", "trn2", "-O3"]


def test_other_compile_is_not_saved_if_wrapper_stalls_during_failure(cli):
    """The job's last compile fails while the wrapper is stopped, as if starved of CPU."""
    cli.install_program("neuronx-cc", "true")
    job = f"""cp {FAILING_GRAPH} a.hlo.pb; neuronx-cc compile a.hlo.pb --target trn2 -O1
        kill -STOP $PPID; mv a.hlo.pb b.hlo.pb; neuronx-cc compile b.hlo.pb --target trn2 -O2
        rm b.hlo.pb; printf '%s' '{COMPILER_ERROR}'
        (sleep 0.2; kill -CONT $PPID) >&- 2>&- & exit 1"""
    bundle = cli.create_bundle("--", "sh", "-c", job, status=1)
    assert (bundle.graphs, bundle.report["compile"]["flags"]) == ([], [])


def test_log_of_previous_compile_is_not_attributed_to_next(cli):
    """The first fake compile leaves a successful log, and the second crashes without any."""
    cli.install_program(
        "neuronx-cc",
        """[ $5 = -O2 ] || echo "INFO 7 [root]: Subcommand returned with exitcode=0" > log-neuron-cc.txt""",
    )
    job = f"""cp {FAILING_GRAPH} a.hlo.pb
        for level in 1 2; do neuronx-cc compile a.hlo.pb --target trn2 -O$level; done
        rm a.hlo.pb log-neuron-cc.txt; printf '%s' '{COMPILER_ERROR}'; exit 1"""
    bundle = cli.create_bundle("--", "sh", "-c", job, status=1)
    assert bundle.report["compile"]["flags"] == ["--target", "trn2", "-O2"]
    assert "logs/log-neuron-cc.txt" not in bundle.members


@requires_root
@require_programs("unshare")
def test_job_output_survives_full_temporary_directory(cli):
    log = cli.write_file("a.log", generate_random_log(1) + COMPILER_ERROR)
    bundle = cli.create_bundle(
        "--",
        "sh",
        "-c",
        f"cat {log}; exit 1",
        command_prefix=build_tmpfs_prefix("size=64k", "tmp"),
        status=1,
    )
    assert bundle.members["logs/stdout.log"] == log.read_bytes()


@pytest.mark.parametrize("is_input_named", [False, True])
def test_compile_with_unknown_result_is_saved_only_if_named(cli, is_input_named):
    """The fake compiler leaves no log, which is what a wrapper sees that is starved of CPU."""
    cli.install_program("neuronx-cc", "true")
    service = cli.write_file(
        "service.sh",
        f"""for n in 1 2 3; do
          mkdir $n; cp {FAILING_GRAPH} $n/module.hlo.pb
          neuronx-cc compile $PWD/$n/module.hlo.pb --target trn2 -O$n; rm -r $n
        done; printf '%s' '{COMPILER_ERROR}'""",
    )
    if is_input_named:
        service.write_text(service.read_text().replace("\n'", " in '$PWD/2/module.hlo.pb"))
    bundle = cli.create_bundle("--", "sh", "-c", f"sh {service}; exit 1", status=1)
    assert bundle.graphs == (["graphs/module.hlo.pb"] if is_input_named else [])
    assert bundle.report["compile"]["flags"] == (
        ["--target", "trn2", "-O2"] if is_input_named else []
    )


def test_failed_compile_is_saved_while_poller_classifies_it(monkeypatch, tmp_path):
    """The first scan of a log can outlast the wait for the poller at the end of the job."""
    is_scanning, may_finish = threading.Event(), threading.Event()

    def scan_slowly(_invocation):
        is_scanning.set()
        return may_finish.wait()

    monkeypatch.setattr(capture._CompilerInvocation, "has_failed", scan_slowly)
    compiles = capture.CompileCapture()
    argv = ["neuronx-cc", "compile", str(FAILING_GRAPH)]
    (tmp_path / "neuronx-cc").write_text("echo; read line")
    with psutil.Popen(
        ["sh", *argv], cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as compiler:
        compiler.stdout.readline()
        compiles.observe_job(RunningJob(compiler.pid, [psutil.Process(compiler.pid)], 0, {}, None))
    BackgroundTask(lambda: compiles.observe_job(RunningJob(compiler.pid, [], 0, {}, None)))
    is_scanning.wait()
    result = BackgroundTask(lambda: compiles.add_evidence(JobEvidence(Machine()), None))
    result.wait(0.2)
    may_finish.set()
    assert [entry.argv for entry in result.get_result().captured_compiles] == [tuple(argv)]
