"""MLIR through the command line, and `replay` and `shrink` under resource exhaustion."""

import signal
import subprocess
import sys
import time

import pytest

from tests.repro.support import COMPILE_ARGUMENTS, run_reproduce_script
from tests.support import fake_compiler, graphs
from tests.support.cli_runner import BundleResult

INSTALL_COMMAND = "uv tool install --python 3.15 '.[mlir]'"


def bundle_failing_graph(cli, mlir_format="bytecode", *arguments, **options):
    """Bundle an MLIR graph with the log of the fake compiler's failure on it."""
    graph = graphs.build_stage()
    path = cli.write_file("module.mlir", graphs.serialize_mlir(mlir_format, graph.mlir))
    lines = fake_compiler.parse_instructions(graphs.format_with_xla(path.read_bytes()))
    tag = fake_compiler.find_faulty_instruction(lines, graph.fault).tag
    log = (
        f"Command: neuronx-cc compile {path} --framework XLA --target trn2 -O1\n"
        f"[TEN404] ({tag}) Internal tensorizer error: {fake_compiler.MESSAGE}\n"
    )
    cli.variables["FAKE_COMPILER_FAULT"] = graph.fault
    return cli.bundle_log(log, "--hlo", path, *arguments, **options)


def read_first_graph(bundle):
    return bundle.members[bundle.report["graphs"][0]["path"]]


def build_env_without_jax(cli):
    """Return variables that hide JAX, as in a default install.

    Python treats a module that is None in `sys.modules` as missing.
    """
    cli.write_file(
        "bare/sitecustomize.py", "import sys\nsys.modules.update(jax=None, jaxlib=None)\n"
    )
    return {"PYTHONPATH": f"{cli.directory / 'bare'}:{cli.variables.get('PYTHONPATH', '')}"}


def replace_compiler(cli, script):
    cli.write_file("bin/neuronx-cc", f"#!/bin/sh\n{script}\n").chmod(0o755)


@pytest.mark.parametrize("mlir_format", ["bytecode", "text"])
@pytest.mark.integration  # slow
def test_mlir_format_is_preserved_by_bundle_replay_and_shrink(cli, compiler_run_log, mlir_format):
    bundle = bundle_failing_graph(cli, mlir_format)
    assert bundle.report["failures"][0]["source"]["line"] == graphs.build_stage().line
    assert graphs.build_stage().weights[0] not in read_first_graph(bundle)
    assert graphs.USER.encode() not in read_first_graph(bundle)
    assert "the same failure" in cli("replay", bundle.path).stdout_text
    assert run_reproduce_script(cli, bundle, {}) == 0
    cli("shrink", bundle.path, "-o", "small.zip")
    shrunk = BundleResult(cli.directory / "small.zip")
    assert shrunk.report["graphs"][0]["instructions"] == 2
    assert read_first_graph(shrunk).startswith(b"ML\xefR") == (mlir_format == "bytecode")
    assert all(
        outcome != "invalid" and "/module.mlir " in arguments
        for outcome, _, arguments in compiler_run_log.read_runs()
    )


def test_without_jax_bundling_works_and_suggests_extra(cli, compiler_run_log):
    no_jax_env = build_env_without_jax(cli)
    bundle = bundle_failing_graph(cli, env=no_jax_env)
    assert "slice" in graphs.format_with_xla(read_first_graph(bundle))
    assert sum(INSTALL_COMMAND in omission["why"] for omission in bundle.report["omitted"]) == 1
    assert (
        INSTALL_COMMAND
        in cli("diff", "module.mlir", "module.mlir", env=no_jax_env, status=2).stderr_text
    )
    assert (
        INSTALL_COMMAND
        in cli("shrink", bundle.path, "-o", "small.zip", env=no_jax_env, status=2).stderr_text
    )
    texts = [cli.write_file(f"{n}.mlir", graphs.build_stage(n).mlir) for n in (40, 80)]
    result = cli("diff", *texts, env=no_jax_env, status=1)
    assert "[80:120" in result.stdout_text
    assert INSTALL_COMMAND in result.stderr_text
    assert not compiler_run_log.read_runs()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["-o", "module.mlir/small.zip"], "cannot write"),
        (["-o", "small.zip", "--max-size", "1001"], "max-size"),
        (["-o", "small.zip", "--template", "bad.j2"], "template"),
    ],
)
def test_invalid_options_are_rejected_before_first_compile(
    cli,
    compiler_run_log,
    arguments,
    expected_message,
):
    cli.write_file("bad.j2", "{{ report.failures[0].message + 1 }}")
    assert (
        expected_message
        in cli("shrink", bundle_failing_graph(cli).path, *arguments, status=2).stderr_text
    )
    assert not compiler_run_log.read_runs()


@pytest.mark.parametrize(
    ("script", "expected_message"),
    [
        ("kill -9 $$", "out of memory"),
        (f"ulimit -v 500000; {sys.executable} -c 'bytearray(10**10)'", "out of memory"),
        (f"""{sys.executable} -c 'open("/dev/full", "wb", 0).write(b"x")'""", "TMPDIR"),
    ],
)
@pytest.mark.integration  # slow
def test_resource_exhaustion_is_not_reported_as_different_failure(cli, script, expected_message):
    bundle = bundle_failing_graph(cli)
    replace_compiler(cli, script)
    assert expected_message in cli("replay", bundle.path, status=2).stderr_text
    assert expected_message in cli("shrink", bundle.path, "-o", "small.zip", status=2).stderr_text
    assert run_reproduce_script(cli, bundle, {}) == 2


def test_resource_exhaustion_during_shrink_keeps_best_result(cli):
    bundle = bundle_failing_graph(cli)
    marker_path = cli.directory / "seen"
    error = f"[TEN404] Internal tensorizer error: {fake_compiler.MESSAGE}"
    replace_compiler(
        cli, f"[ -e {marker_path} ] && kill -9 $$; touch {marker_path}; echo '{error}'; exit 70"
    )
    assert "out of memory" in cli("shrink", bundle.path, "-o", "small.zip").stdout_text
    assert read_first_graph(BundleResult(cli.directory / "small.zip"))


def test_sighup_during_shrink_keeps_best_result(cli, compiler_run_log):
    bundle_failing_graph(cli)
    command = [
        sys.executable,
        "-m",
        "bundler",
        "shrink",
        "module.mlir",
        "-o",
        "small",
        *COMPILE_ARGUMENTS,
    ]
    variables = cli.variables | {"FAKE_COMPILER_SECONDS": "1"}
    with subprocess.Popen(
        command,
        cwd=cli.directory,
        env=variables,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        while len(compiler_run_log.read_runs()) < 2 and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGHUP)
    assert process.returncode == 0
    assert "slice" in graphs.format_with_xla((cli.directory / "small").read_bytes())
