"""Advice is specific to the failure, software stack and installation, and is not misleading."""

import pytest
from msgspec.structs import replace

from bundler import pipeline
from bundler.diagnose.advice import attach_advice
from bundler.diagnose.job_context import JobContext
from bundler.diagnose.rerun_advice import suggest_clearing_locks, suggest_precompilation
from bundler.diagnose.sdk.software_stacks import SoftwareStack
from bundler.logs.source import make_bytes_opener
from bundler.model.inputs import InputFile
from bundler.model.report import Failure, MismatchedPackage, Sdk
from bundler.redact.options import RedactionOptions
from bundler.redact.registry import SensitiveValueRegistry
from tests.diagnose.support import diagnose_cause, format_traceback, get_case_log

PLAIN = Failure("framework", "ValueError: bad label", "0", components=("torch",))
CRASH = Failure("compiler", "Access pattern out of bounds", "0", code="NCC_ITIN902")
CRASH_LINE = "[INTERNAL_ERROR] [NCC_ITIN902] TensorInitialization error: Access pattern\n"


def build_advice(failure, sdk, related=(), **context):
    return attach_advice(failure, JobContext(sdk, **context), related).advice


def get_advice_text(log):
    report = pipeline.explain_logs(
        [InputFile("job.log", make_bytes_opener(log.encode()))],
        SensitiveValueRegistry(RedactionOptions()),
    ).value
    return " ".join(report.failures[0].advice)


@pytest.mark.parametrize(
    ("name", "expected_text"),
    [
        ("build-global-comm-ray-train", "NEURON_RT_ROOT_COMM_ID"),
        ("cached-failed-neff", "--retry_failed_compilation"),
        ("device-oom-after-compile", "device memory"),
        ("disk-full-during-install", "disk space"),
        ("dkms-build-fails", "headers"),
        ("driver-mismatch-notebook", "Upgrade the driver"),
        ("f137-oom-logfile", "more RAM"),
        ("forked-child-kubectl", "spawn"),
        ("hardware-fault-on-one-rank-mpirun", "other hardware"),
        ("import-version-skew-pytest", "one SDK release"),
        ("killed-minus-9-after-passes", "more RAM"),
        ("neff-too-new-sagemaker", "runtime is older"),
        ("no-device-in-container", "--device"),
        ("numpy2-abi", "NumPy"),
        ("ten404-compiler-logfile", "Fixed by SDK"),
        ("vllm-missing-package", "--extra-index-url"),
        ("xtp002-notebook-ansi", "too large"),
    ],
)
def test_first_advice_matches_cause(name, expected_text):
    assert expected_text in build_advice(diagnose_cause(get_case_log(name)), Sdk())[0]


@pytest.mark.parametrize("code", ["NCC_EOOM001", "OOM001", "NCC_EDVR003", "NCC_EVRF066"])
def test_documented_code_links_to_documentation(code):
    (advice,) = build_advice(replace(CRASH, code=code), Sdk())
    assert advice.endswith(f"{code[-6:]}.html")


def test_undocumented_code_has_no_link():
    assert "http" not in " ".join(build_advice(CRASH, Sdk()))


def test_undecided_exception_without_traceback_asks_for_one():
    [advice] = build_advice(replace(PLAIN, components=()), Sdk())
    assert "no traceback" in advice


def test_exception_of_unrelated_library_points_to_the_call():
    [advice] = build_advice(replace(PLAIN, components=("ray", "user")), Sdk())
    assert advice.startswith("No Neuron code is in the traceback")


def test_unmatched_failure_has_no_advice():
    assert build_advice(PLAIN, Sdk()) == ()


def test_secondary_error_selects_remedy_for_nonspecific_failure():
    related = ["waiting for execution completion notification"]
    nonspecific = replace(PLAIN, kind="runtime", precedence=40)
    assert "NEURON_RT_EXEC_TIMEOUT" in build_advice(nonspecific, Sdk(), related)[0]
    assert build_advice(replace(nonspecific, precedence=10), Sdk(), related) == ()
    assert build_advice(PLAIN, Sdk(), ["Connection closed by peer"]) == ()


def test_fixed_bug_is_reported_only_for_earlier_releases():
    failure = replace(CRASH, message="IndirectLoad/Save requires contiguous indirect access")
    assert "Fixed by SDK 2.14.1" in build_advice(failure, Sdk(closest="2.14.0"))[0]
    assert "Fixed" not in " ".join(build_advice(failure, Sdk(closest="2.20.0")))


def test_mixed_install_advice_lists_expected_versions():
    sdk = Sdk(
        mixed=True, closest="2.22.0", odd=(MismatchedPackage("libneuronxla", "2.0.1", ("2.2.1",)),)
    )
    assert build_advice(PLAIN, sdk) == (
        "The install mixes SDK releases. To match 2.22.0, install libneuronxla 2.2.1.",
    )


@pytest.mark.parametrize(
    ("closest", "months", "is_suggested"),
    [("2.22.0", 9, True), ("2.30.0", 1, False), ("2.31.0", 9, False)],
)
def test_upgrade_is_suggested_only_for_outdated_release(closest, months, is_suggested):
    sdk = Sdk(closest=closest, latest="2.34.1", latest_for_stack="2.31.1", months_behind=months)
    assert any("try 2.31.1" in text for text in build_advice(CRASH, sdk)) == is_suggested


@pytest.mark.parametrize(
    ("packages", "expected_text", "unexpected_text"),
    [
        ("neuronx-cc==2.26.6360.0\nneuronx-distributed==0.19.28492", "XLA_IR_DEBUG", "try 2."),
        ("neuronx-cc==2.19.8089.0", "try 2.31.1", "try 2.34"),
        ("neuronx-cc==2.28.7631.0\ntorch-neuronx==2.14.3.0", "PRESERVE_COMP", "XLA_IR_DEBUG"),
        ("neuronx-cc==2.21.18209.0\njax-neuronx==0.6.2.1.0.6446", "be fixed. See", "XLA_IR_DEBUG"),
        ("neuronx-cc==2.99.1.0\nlibneuronxla==3.0.10135.0", "bug to report", "install"),
        ('neuronx-cc==2.15.128.0\n  File "/v/transformers_neuronx/a.py"', "try 2.26.1", "2.31"),
        ("neuron-cc==1.20.3.0", "try 2.26.1", "XLA_IR_DEBUG"),
    ],
)
def test_advice_matches_software_stack(packages, expected_text, unexpected_text):
    advice = get_advice_text(f"{packages}\n{CRASH_LINE}")
    assert expected_text in advice
    assert unexpected_text not in advice


def test_native_runtime_error_suggests_launch_blocking():
    failure = Failure("runtime", "it failed", "0")
    assert (
        "NEURON_LAUNCH_BLOCKING"
        in build_advice(failure, Sdk(), software_stack=SoftwareStack.NATIVE)[0]
    )


@pytest.mark.parametrize(
    "error", ["KeyError: 'labels'", "TypeError: f() got an unexpected keyword argument 'x'"]
)
def test_user_code_error_is_attributed_to_user_code(error):
    advice = get_advice_text("neuronx-cc==2.19.8089.0\n" + format_traceback(error))
    assert "your own code" in advice
    assert "try 2." not in advice


def test_missing_package_is_not_attributed_to_user_code():
    advice = get_advice_text(
        format_traceback("ModuleNotFoundError: No module named 'torch_neuronx'")
    )
    assert "--extra-index-url" in advice
    assert "your own code" not in advice


@pytest.mark.parametrize(
    ("context", "is_suggested"),
    [
        ({"has_graph": True}, True),
        ({"has_graph": False}, False),
        ({"has_graph": True, "software_stack": SoftwareStack.INF1}, False),
    ],
)
def test_shrink_is_suggested_only_with_a_graph(context, is_suggested):
    advice = " ".join(build_advice(CRASH, Sdk(), **context))
    assert "bug to report" in advice
    assert ("shrink" in advice) == is_suggested


@pytest.mark.parametrize(
    "failure",
    [
        replace(CRASH, code="NCC_EXYZ001"),
        replace(CRASH, code="NCC_IXYZ001", message="Operator cumprod is not supported"),
        replace(CRASH, code="NCC_INKI016", message="Kernel validation exception: H must be even"),
        replace(CRASH, code="F137", message="neuronx-cc was forcibly killed"),
        replace(CRASH, code=None, message="Compiler status ERROR", envelope=True),
        replace(CRASH, code=None, message="AssertionError: bad tile", components=("nki", "user")),
        replace(CRASH, own_code=True),
        replace(CRASH, message="A window of this size is not supported"),
        replace(CRASH, code=None, message="BrokenPipeError: [Errno 32] Broken pipe"),
    ],
)
def test_rejected_input_is_not_called_a_crash(failure):
    advice = " ".join(build_advice(failure, Sdk(), has_graph=True))
    assert "bug to report" not in advice
    assert "shrink BUNDLE" not in advice


@pytest.mark.parametrize(
    ("release", "settings", "expected_text", "unexpected_text"),
    [
        ("2.26.1", "", "add --auto-cast=none", "ROUNDING"),
        ("2.26.1", "--auto-cast=none", "float32", "--auto-cast"),
        ("2.34.1", "", "float32", "--auto-cast"),
        ("2.34.1", "--auto-cast matmult", "--auto-cast=none", "ROUNDING"),
        ("2.31.0", "XLA_USE_BF16=1", "unset XLA_USE_BF16", "--auto-cast"),
        ("2.34.1", "TORCH_NEURONX_ENABLE_CONCATENATION=1", "unset TORCH_NEURONX", "XLA"),
    ],
)
def test_precision_advice_changes_no_default(release, settings, expected_text, unexpected_text):
    failure = Failure("numerics", "The results are wrong", "0", precedence=90)
    advice = " ".join(build_advice(failure, Sdk(closest=release), settings=settings))
    assert expected_text in advice
    assert unexpected_text not in advice


def test_slow_native_job_gets_device_profile_and_fallback_advice():
    failure = Failure("performance", "The job is slow", "0", precedence=90)
    advice = " ".join(build_advice(failure, Sdk(), software_stack=SoftwareStack.NATIVE))
    assert "get_fallback_ops" in advice
    assert "NEURON_RT_INSPECT_DEVICE_PROFILE=1" in advice


@pytest.mark.parametrize("software_stack", SoftwareStack)
def test_parallel_compile_is_suggested_only_for_pytorch_xla(software_stack):
    context = JobContext(software_stack=software_stack)
    for advice in (suggest_precompilation(context), suggest_clearing_locks(context)):
        assert ("neuron_parallel_compile" in advice) == (
            software_stack is SoftwareStack.PYTORCH_XLA
        )


@pytest.mark.parametrize(
    ("log", "expected_text", "unexpected_text"),
    [
        (
            "torch-neuronx==2.14.3.0\n"
            + format_traceback("ModuleNotFoundError: No module named 'torch_xla'"),
            "torch.device('neuron')",
            "--extra-index-url",
        ),
        (
            "instance type: inf2.xlarge\n"
            + format_traceback("AttributeError: module 'torch' has no attribute 'neuron'"),
            "XLA-based torch-neuronx of SDK 2.31",
            "needs the native",
        ),
        (
            format_traceback("PermissionError: [Errno 13] Permission denied: '/dev/shm/a'"),
            "owner",
            "--shm-size",
        ),
        (
            "ERROR: Cannot unload neuron module - it is currently in use.\n"
            "dpkg: error processing package aws-neuronx-dkms (--remove):\n",
            "Stop every process",
            "headers",
        ),
        (
            format_traceback("RuntimeError: Failed to execute the model status=1201"),
            "other hardware",
            "Reload",
        ),
        (
            format_traceback("RuntimeError: Failed to execute the model status=1205"),
            "Reload the driver",
            "other hardware",
        ),
    ],
)
def test_remedy_fits_the_circumstances(log, expected_text, unexpected_text):
    advice = get_advice_text(log)
    assert expected_text in advice
    assert unexpected_text not in advice
