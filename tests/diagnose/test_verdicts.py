"""The verdict names the action that a failure calls for, and the repository for its ticket."""

import json

import pytest

from bundler.diagnose.advice import attach_advice
from bundler.diagnose.job_context import JobContext
from bundler.diagnose.verdicts import SDK_REPOSITORY, decide_verdict, select_repository
from bundler.model.report import Failure, Problem, Report, Verdict
from tests.diagnose.support import diagnose_cause, format_runtime_line, format_traceback

CRASH_LINE = "[INTERNAL_ERROR] [NCC_ITIN902] TensorInitialization error: Access pattern\n"


@pytest.mark.parametrize(
    ("log", "expected_action"),
    [
        (format_traceback("KeyError: 'lr'"), "fix-code"),
        ("[ERROR] [NCC_EXYZ001] An unknown rejection\n", "fix-code"),
        (format_traceback("ModuleNotFoundError: No module named 'einops'"), "fix-environment"),
        (
            format_runtime_line("TDRV:exec", "DMA TX engine 0 is in an abort state"),
            "replace-hardware",
        ),
        (CRASH_LINE, "file-bug"),
        ("RuntimeError: neuronx-cc failed with 70\n", None),
        ("Segmentation fault (core dumped)\n", None),
        ("KeyboardInterrupt\n", None),
    ],
)
def test_action_follows_from_cause(log, expected_action):
    assert attach_advice(diagnose_cause(log), JobContext()).action == expected_action


@pytest.mark.parametrize(
    ("message", "component", "expected_action"),
    [
        ("KeyError: 'block_table'", "vllm-neuron", "file-bug"),
        ("ValueError: block_size must be 32", "vllm-neuron", "fix-code"),
        ("RuntimeError: it went wrong", "vllm-neuron", None),
        ("KeyError: 'block_table'", "other", "fix-code"),
        ("RuntimeError: it went wrong", "torch", None),
    ],
)
def test_library_exception_is_a_bug_only_if_unintended(message, component, expected_action):
    failure = Failure("framework", message, "0", components=(component, "user"))
    assert attach_advice(failure, JobContext()).action == expected_action


@pytest.mark.parametrize(
    ("message", "components", "expected_action"),
    [
        ("NotImplementedError: Only support even heads", ("neuronx-distributed",), "fix-code"),
        ("ValueError: the window must be positive", (), "fix-code"),
        ("RuntimeError: expected a 3D input but got 2D", ("torch", "user"), "fix-code"),
        ("RuntimeError: expected a 3D input but got 2D", ("torch", "vllm-neuron", "user"), None),
        ("RuntimeError: expected scalar type Float", ("torch", "vllm-neuron", "user"), None),
        ("TypeError: indices must be integers", ("vllm-neuron", "user"), "file-bug"),
        ("RuntimeError: INTERNAL ASSERT FAILED: rank must be 2", ("torch", "user"), None),
    ],
)
def test_stated_requirement_is_the_callers_to_meet(message, components, expected_action):
    failure = Failure("framework", message, "0", components=components)
    assert attach_advice(failure, JobContext()).action == expected_action


def test_module_in_message_selects_repository_without_traceback():
    failure = diagnose_cause("AttributeError: module 'vllm_neuron.envs' has no attribute 'A'\n")
    assert select_repository(failure) == "vllm-project/vllm-neuron"


@pytest.mark.parametrize(
    ("components", "own_code", "expected_repository"),
    [
        ((), False, SDK_REPOSITORY),
        (("user",), True, None),
        (("neuronx-cc", "vllm-neuron"), False, SDK_REPOSITORY),
        (("torch", "torch-neuronx", "optimum-neuron"), False, SDK_REPOSITORY),
        (("transformers", "optimum-neuron", "user"), False, "huggingface/optimum-neuron"),
        (("vllm", "user"), False, "vllm-project/vllm-neuron"),
        (("nki", "nki-library", "vllm-neuron"), False, "vllm-project/vllm-neuron"),
        (("nki", "nki-library", "user"), False, "aws-neuron/nki-library"),
        (("nki", "user"), True, "aws-neuron/nki-samples"),
        (
            ("neuronx-distributed-inference", "vllm-neuron"),
            False,
            "aws-neuron/neuronx-distributed-inference",
        ),
    ],
)
def test_repository_follows_from_components(components, own_code, expected_repository):
    failure = Failure("framework", "error", "0", components=components, own_code=own_code)
    assert select_repository(failure) == expected_repository


@pytest.mark.parametrize(
    ("caller", "expected_action"), [("user", "fix-code"), ("vllm-neuron", "file-bug")]
)
def test_kernel_mistake_belongs_to_its_author(caller, expected_action):
    message = "AssertionError: dma_copy dst partition dimension 256 exceeds maximum 128"
    failure = attach_advice(
        Failure("compiler", message, "0", components=("nki", caller)), JobContext()
    )
    assert failure.action == expected_action
    assert ("tiles of at most 128" in " ".join(failure.advice)) == (caller == "user")


def test_verdict_without_failure_comes_from_abnormal_problems():
    normal = Problem("no-device", "No device", "")
    abnormal = Problem("no-driver", "No driver", "", "fix-environment")
    assert decide_verdict(Report()) is None
    assert decide_verdict(Report(problems=(normal,))) is None
    assert decide_verdict(Report(problems=(normal, abnormal))) == Verdict(
        "fix-environment", SDK_REPOSITORY
    )


def test_verdict_is_in_report_summary_and_explain_output(cli):
    log = cli.write_file("job.log", CRASH_LINE)
    expected = {"action": "file-bug", "repository": SDK_REPOSITORY}
    assert cli.create_bundle("--log", log).report["verdict"] == expected
    assert json.loads(cli("explain", "--json", log).stdout_text)["verdict"] == expected
    assert f"File a bug. A ticket belongs in {SDK_REPOSITORY}." in cli("explain", log).stdout_text


@pytest.mark.parametrize(
    ("message", "component", "expected_action"),
    [
        ("ValueError: Unknown activation: swish", "neuronx-distributed", "fix-code"),
        ("NotImplementedError: LoRA needs the QKV kernel", "vllm-neuron", "fix-code"),
        ("AssertionError: No process group. Call initialize() first", "vllm-neuron", "fix-code"),
        ("ValueError: too many values to unpack (expected 2)", "vllm-neuron", None),
        ("ValueError: max() iterable argument is empty", "vllm-neuron", None),
        ("ValueError: Error initializing the tree: lost", "vllm-neuron", None),
        ("ValueError: Function 'main' not found in module", "torch-neuronx", None),
    ],
)
def test_deliberate_exception_of_model_library_rejects_setting(message, component, expected_action):
    failure = Failure("framework", message, "0", components=(component, "user"))
    assert attach_advice(failure, JobContext()).action == expected_action


@pytest.mark.parametrize(
    ("detail", "expected_action"),
    [
        ("", "file-bug"),
        (' Source Kernel "__main__.pool"File "/home/ana/pool.py",line 64', "fix-code"),
        (' Source Kernel "mlp"File "/opt/v/site-packages/nkilib/mlp.py",line 64', "file-bug"),
        (" in inst__I-3-0", None),
    ],
)
def test_violated_hardware_constraint_belongs_to_code_author(detail, expected_action):
    log = f"[INTERNAL_ERROR] [NCC_INLA001] Allocated memory out of bound{detail}\n"
    failure = attach_advice(diagnose_cause(log), JobContext())
    assert failure.action == expected_action
    assert "crashed" not in " ".join(failure.advice)


@pytest.mark.parametrize(
    ("components", "expected_action"),
    [((), None), (("user",), "fix-code"), (("transformers", "user"), "fix-environment")],
)
def test_signature_mismatch_depends_on_caller(components, expected_action):
    message = "TypeError: load() got an unexpected keyword argument 'strict'"
    failure = Failure("framework", message, "0", components=components)
    assert attach_advice(failure, JobContext()).action == expected_action


def test_request_to_install_is_an_environment_error():
    log = format_traceback("RuntimeError: ffmpeg was not found. Please install it.")
    assert attach_advice(diagnose_cause(log), JobContext()).action == "fix-environment"


@pytest.mark.parametrize(
    ("line", "expected_repository"),
    [
        ("ValueError: VLLM_NEURON_LANES is odd", "vllm-project/vllm-neuron"),
        ("ValueError: NeuronModelForCausalLM has no head", "huggingface/optimum-neuron"),
        ("ValueError: LlamaInferenceConfig is empty", "aws-neuron/neuronx-distributed-inference"),
        ("TypeError: nisa.memset has no dtype", "aws-neuron/nki-samples"),
        ("ERROR 03-04 10:11:12 [neuron_worker.py:88] KeyError: 7", "vllm-project/vllm-neuron"),
        ("(EngineCore_DP0 pid=812) KeyError: 7", "vllm-project/vllm-neuron"),
        ("KeyError: 7", SDK_REPOSITORY),
    ],
)
def test_identifier_or_logger_selects_repository_without_traceback(line, expected_repository):
    assert select_repository(diagnose_cause(f"{line}\n")) == expected_repository
