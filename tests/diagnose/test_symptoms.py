"""Numerical failures, recompilation, --symptom and --baseline."""

import subprocess
import sys
from urllib.parse import parse_qs, urlsplit

import pytest

from bundler.diagnose.failures import diagnose_logs
from bundler.diagnose.scan.scanner import scan_text
from bundler.job.dropped_output import DroppedOutputScanner
from bundler.logs.blocks import Block
from tests.support.cli_runner import COMPILER_ERROR, write_files
from tests.support.paths import PROJECT_ROOT

# Written by a language model, following each framework's log format.
LOSS_LINES = [
    "{{'loss': {loss}, 'grad_norm': 1.2, 'learning_rate': 1e-05, 'step': {step}}}\n",
    "\r 3%|# | {step}/100 [00:03<01:00, 1.2it/s]\n{{'loss': '{loss}', 'epoch': '0.1'}}\n",
    "\rEpoch 0:  3%|# | {step}/100 [00:03<01:00, 1.2it/s, v_num=0, train_loss_step={loss}]",
    "\rEpoch 0: 1%| | 9/99 [00:03<01:00, reduced_train_loss={loss}, global_step={step}.0]",
    "LOG Tue Jan  2 10:00:00 2024 - (0, {step}) step_loss : {loss} learning_rate : 1.00e-05\n",
    " iteration {step:8}/  5000 | lm loss: {loss} | loss scale: 1.0 | number of skipped iterations:   0 | number of nan iterations:   0 |\n",
    "[rank0]:[titan] \x1b[31mstep: {step:2}  \x1b[32mloss: {loss:>7}  \x1b[33mmemory: 3GiB\n",
    '{{"step": {step}, "train/loss": {loss}}}\n',
    "step {step} loss {loss}\nbest loss 1.9\n",
    "step {step}: train loss 1.2, val loss {loss}\n",
    "Loss at step {step}: {loss}\n",
    "==== step {step} softmax_loss: {loss} ====\n",
    "Epoch [1/3], Step [{step}/100], Loss: tensor({loss}, device='xla:0')\n",
]
COMPILE_LOG = (
    "2026-01-02 10:00:00.000123:  77  INFO ||NEURON_CC_WRAPPER||: Call compiler with cmd: neuronx-cc"
    " compile --framework=XLA /tmp/w/model.MODULE_{0:019}+e30acd3a.hlo_module.pb --target=trn1\n"
    ".\nCompiler status PASS\n"
)


def diagnose_text(text, **kwargs):
    return [
        finding.failure
        for finding in diagnose_logs([scan_text("job.log", text.encode())], **kwargs)
    ]


def build_loss_log(line_format, values):
    return "".join(line_format.format(step=step, loss=loss) for step, loss in enumerate(values, 1))


def build_step_log(count, compiling_steps):
    return "".join(
        COMPILE_LOG.format(step) * (step in compiling_steps) + f"step {step} loss 1.5\n"
        for step in range(1, count + 1)
    )


@pytest.mark.parametrize("line", LOSS_LINES)
def test_persistent_nan_loss_reports_first_step(line):
    (failure,) = diagnose_text(build_loss_log(line, ["2.1", "inf", "0.05", "nan", "NaN", "nan"]))
    assert failure.kind == "numerics"
    assert "became NaN at step 4 " in failure.message
    assert not diagnose_text(build_loss_log(line, ["2.1", "nan", "inf", "1.9"]))


def test_nan_loss_filtered_to_zero_is_detected():
    line = "{{'loss': {loss}, 'epoch': 0.{step}}}\n"
    log = build_loss_log(line, ["1.9, 'grad_norm': nan", "1.8", *["0.0, 'grad_norm': nan"] * 2])
    assert "NaN at epoch 0.3" in diagnose_text(log + "{'train_loss': 0.9}\n")[0].message


@pytest.mark.parametrize(
    "line",
    [
        "best_loss=inf", "Best val loss: inf", "loss inf2.xlarge", "loss info", "min_loss: inf",
        "loss: inference", "loss scale: inf", "    best = loss = float('inf')", "if loss is nan:",
        "Epoch 0:   0%|  | 0/100 [00:00<?, ?it/s, loss=nan]", "no NaN loss detected",
        "step 7 loss inf: overflow, skipping step", "check_for_nan_in_loss ..... True",
        "val_loss improved from inf to 0.5", "loss nan_count: 0",
    ],
)  # fmt: skip
def test_non_loss_lines_are_ignored(line):
    assert not diagnose_text(f"starting\n{line}\nbye\n")


def test_trial_run_losses_are_ignored():
    log = "Running trial run\nstep 1 loss nan\nTotal graphs: 6\nstep 7 loss nan\n"
    assert "at step 7 " in diagnose_text(log)[0].message


def test_nan_loss_is_tracked_per_rank():
    log = "[rank1]: step 5 loss nan\n[rank0]: step 5 loss 1.2\n"
    assert diagnose_text(log)[0].ranks == (1,)


def test_nan_loss_ranks_below_error_and_above_keyboard_interrupt():
    log = "step 1 loss nan\n"
    assert [failure.kind for failure in diagnose_text(log + COMPILER_ERROR)] == [
        "compiler",
        "numerics",
    ]
    assert diagnose_text(log + "KeyboardInterrupt\n")[0].kind == "numerics"


def test_nan_loss_is_tracked_across_blocks(cli):
    bundle = cli.bundle_log(build_loss_log(LOSS_LINES[0], ["1.5", "nan"] * 4000 + ["nan"] * 9000))
    assert "at step 8000 " in bundle.failure["message"]
    assert "'step': 8000}" in bundle.failure["excerpt"][bundle.failure["excerpt_cause"]]


TOLERANCE_CHECKS = [
    "torch.testing.assert_close(torch.ones(3), torch.zeros(3))",
    "torch.testing.assert_close(1.0, 2.0)",
    "assert torch.allclose(torch.ones(3), torch.zeros(3))",
    "numpy.testing.assert_allclose([1.0], [2.0])",
    "numpy.testing.assert_array_almost_equal([1.0], [2.0])",
    "assert numpy.allclose([1.0], [2.0])",
    "assert 1.0 == pytest.approx(2.0)",
    "assert False, f'\\nActual: (neuron) {torch.tensor([[9906, 1917]])} \\nExpected (hf-cpu): 1'",
]


@pytest.mark.integration
def test_tolerance_failures_from_real_libraries_are_detected(tmp_path):
    pytest.importorskip("torch")
    tests = "".join(f"def test_{n}():\n    {check}\n" for n, check in enumerate(TOLERANCE_CHECKS))
    (tmp_path / "test_it.py").write_text(f"import numpy, pytest, torch\n{tests}")
    script = f"""
import sys, traceback, pytest, test_it
for n in range({len(TOLERANCE_CHECKS)}):
    try: getattr(test_it, f"test_{{n}}")()
    except AssertionError: traceback.print_exc(file=sys.stdout)
    print("@@@")
del sys.modules["test_it"]
for n in range({len(TOLERANCE_CHECKS)}):
    pytest.main(["-q", f"test_it.py::test_{{n}}"])
    print("@@@")
"""
    variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONUTF8": "1"}
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=variables, capture_output=True, check=True
    )
    outputs = run.stdout.decode().split("@@@\n")[:-1]
    assert len(outputs) == 2 * len(TOLERANCE_CHECKS)
    for output in outputs:
        assert diagnose_text(output)[0].kind == "numerics", output
    assert "9906" not in diagnose_text(outputs[len(TOLERANCE_CHECKS) - 1])[0].message


@pytest.mark.parametrize(
    ("log", "is_slow"),
    [
        (build_step_log(20, range(21)), True),
        (build_step_log(40, range(20, 41)), True),
        (build_step_log(20, (1, 2, 3)), False),
        (build_step_log(40, range(12)), False),  # each bucket compiles once
        (build_step_log(100, range(0, 101, 10)), False),
        ("".join(map(COMPILE_LOG.format, range(50))) + build_step_log(2, ()), False),
        (
            "".join(
                f"{COMPILE_LOG.format(n)}Warm-up of bucket {n}/12 [00:01<00:09]\n"
                for n in range(12)
            ),
            False,
        ),
    ],
    ids=range(7),
)
def test_only_continuous_recompilation_is_reported(log, is_slow):
    assert [failure.kind for failure in diagnose_text(log)] == ["performance"] * is_slow


def build_hlo(length):
    jax = pytest.importorskip("jax")
    lowered = jax.jit(lambda x: (x * 2).sum()).lower(jax.ShapeDtypeStruct((8, length), "float32"))
    return lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()


def write_compile_cache(root, lengths, flags='["--target=trn1", "-O2"]'):
    for step, length in lengths.items():
        entry = f"var/tmp/neuron-compile-cache/neuronxcc-2.21.0.0+abc/MODULE_{step:019}+e30acd3a"
        write_files(
            root,
            {
                f"{entry}/model.hlo_module.pb": build_hlo(length),
                f"{entry}/compile_flags.json": flags,
            },
        )
    return root


def test_recompilation_reports_graph_difference(cli):
    root = write_compile_cache(cli.directory / "root", {step: 100 + step for step in range(1, 11)})
    bundle = cli.create_bundle(
        "--issue", "--root", root, "--log", cli.write_file("job.log", build_step_log(10, range(11)))
    )
    assert bundle.failure["kind"] == "performance"
    assert "input 0: f32[8,107] -> f32[8,108]" in bundle.failure["message"]
    assert "-O2" in bundle.report["compile"]["flags"]
    assert len(bundle.graphs) == 4
    assert "Compiler status PASS" in bundle.issue


@pytest.mark.parametrize(
    ("symptom", "kind", "variable"),
    [
        ("crash", "unknown", "PYTHONFAULTHANDLER"),
        ("hang", "hang", "NCCL_DEBUG"),
        ("wrong-results", "numerics", "NEURON_FAIL_ON_NAN"),
        ("slow", "performance", "NEURON_RT_INSPECT_ENABLE"),
    ],
)
@pytest.mark.integration
def test_symptom_bundles_successful_job(cli, symptom, kind, variable):
    arguments = [
        "--description",
        "Answers differ from the CPU's. Since Monday.",
        "--expected",
        "0.91",
    ]
    bundle = cli.create_bundle(
        "--issue", "--symptom", symptom, *arguments, "--", "echo", "accuracy 0.1"
    )
    assert (bundle.failure["kind"], bundle.failure["excerpt"]) == (kind, ["accuracy 0.1"])
    assert variable in " ".join(bundle.failure["advice"])
    assert bundle.issue.startswith("**Answers differ from the CPU")
    assert "Monday" not in bundle.issue.partition("\n")[0]
    assert "0.91" in bundle.issue


def test_error_takes_precedence_over_symptom(cli):
    assert cli.bundle_log(COMPILER_ERROR, "--symptom", "slow").failure["code"] == "TEN404"


def test_symptom_applies_to_running_job(cli):
    script = "while :; do echo step; sleep 0.1; done"
    with open(cli.directory / "job.log", "w") as log:
        job = subprocess.Popen(
            ["sh", "-c", script], stdout=log, cwd=cli.directory, env=cli.variables
        )
    try:
        bundle = cli.create_bundle("--pid", job.pid, "--symptom", "slow")
    finally:
        job.kill()
        job.wait()
    assert bundle.failure["kind"] == "performance"
    assert "step" in bundle.failure["excerpt"]


def test_baseline_reports_changes_and_ignores_pseudonyms(cli):
    cli.install_program("neuronx-cc", "sleep 0.3; echo x > file.neff")
    cli.write_file("job.sh", "neuronx-cc compile graph.hlo --target trn1 $LEVEL; echo done")
    job = ["--", "sh", "job.sh", "/fsx/falcon_pilot/zebrafish"]
    cli.write_file("graph.hlo", build_hlo(16))
    baseline = cli.create_bundle("--always", *job, env={"LEVEL": "-O1"})
    assert (baseline.failure, baseline.graphs) == (None, ["graphs/graph.hlo"])
    assert baseline.report["compile"]["flags"] == ["--target", "trn1", "-O1"]

    cli.write_file("graph.hlo", build_hlo(32))
    options = ["--template", "form", "--symptom", "slow", "--baseline", baseline.path]
    regressed = cli.create_bundle(
        *options, *job, env={"LEVEL": "-O2", "NEURON_CC_FLAGS": "--cache_dir=/fsx/zebrafish"}
    )
    facts = [change["fact"] for change in regressed.report["baseline"]["changes"]]
    assert facts == ["compiler flags", "$NEURON_CC_FLAGS", "graph"]
    assert "- [x] Select" in regressed.issue
    description = parse_qs(urlsplit(regressed.url).query)["description"][0]
    for text in (regressed.issue, regressed.stderr, description):
        assert "f32[8,16] -> f32[8,32]" in text
    assert b"zebrafish" not in regressed.read_public_bytes()


def test_invalid_baseline_is_rejected_before_job_starts(cli):
    assert "good.zip" in cli.expect_error(
        "--baseline", cli.write_file("good.zip", "no"), "--", "touch", "ran"
    )
    assert not (cli.directory / "ran").exists()


def test_released_bundle_is_valid_baseline(cli):
    released = PROJECT_ROOT / "tests/bundles/0.2.0.zip"
    assert cli.bundle_crash_sample("--baseline", released).report["baseline"]["created"]


def test_baseline_reports_version_changes(cli):
    def format_package_list(driver, compiler):
        return f"$ pip list\nneuronx-cc {compiler}\nii  aws-neuronx-dkms  {driver}  amd64\n"

    baseline = cli.bundle_log(format_package_list("2.20.28.0", "2.17.194.0"))
    regressed = cli.bundle_log(
        format_package_list("2.22.2.0", "2.19.8089.0") + COMPILER_ERROR, "--baseline", baseline.path
    )
    changes = {
        change["fact"]: change["after"] for change in regressed.report["baseline"]["changes"]
    }
    assert (changes["aws-neuronx-dkms"], changes["neuronx-cc"]) == ("2.22.2.0", "2.19.8089.0")


@pytest.mark.integration
def test_jax_recompilation_at_every_step_is_detected(cli):
    pytest.importorskip("jax")
    script = """import jax, numpy
loss = jax.jit(lambda x: (x * 2).sum())
for step in range(1, 9): print("step", step, "loss", loss(numpy.ones((4, step))), flush=True)
"""
    cli.write_file("job.py", script)
    variables = {"JAX_LOG_COMPILES": "1", "XLA_FLAGS": "--xla_dump_to=d --xla_dump_hlo_as_proto"}
    job = ["--", "sh", "-c", f"{sys.executable} job.py 2>&1"]
    bundle = cli.create_bundle("--always", *job, env=variables)
    assert "each of the last 8 logged steps" in bundle.failure["message"]
    assert "input 0: f32[4," in bundle.failure["message"]
    assert len(bundle.graphs) == 4


def test_first_nan_loss_is_retained_in_long_output():
    log = build_loss_log(LOSS_LINES[0], ["1.5"] * 2000 + ["nan"] * 2000).encode()
    scanner = DroppedOutputScanner()
    ((start, end),) = scanner.scan_block(Block.from_bytes(log))
    assert b"'step': 2001}" in log[start:end]
    assert not scanner.scan_block(Block(log[-9000:], 0, 9000, len(log)))
