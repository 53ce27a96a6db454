"""The components, runtime status and kernel line that a failure is attributed to."""

import pytest

from bundler.diagnose.rules.runtime_statuses import STATUSES
from bundler.model.report import SourceLocation
from tests.diagnose.support import diagnose_cause, format_runtime_line, format_traceback

SITE = "/opt/v/lib/python3.12/site-packages"
NATIVE_ERROR = (
    "RuntimeError: NRT Execution error occurred on Neuron for operation=aten::mm\n"
    'error message="NRT EXECUTION FAILED: Failed to load model, {}"\npython stack trace=\n'
)
KERNEL_LOCATION = 'Source Kernel "__main__.pool"File "{}",line 64'


def format_library_traceback(message, *files):
    frames = "".join(f'  File "{file}", line 9, in f\n    g()\n' for file in files)
    return format_traceback(frames + message)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ([f"{SITE}/vllm/a.py", f"{SITE}/vllm_neuron/vllm/b.py"], ("vllm-neuron", "vllm")),
        ([f"{SITE}/optimum/neuron/a.py", f"{SITE}/yaml/b.py"], ("other", "optimum-neuron")),
        (["/src/nxdi/neuronx_distributed_inference/a.py"], ("neuronx-distributed-inference",)),
        (["/usr/lib/python3.12/json/decoder.py"], ("python",)),
        (["/home/ana/nki/torch/model.py"], ()),
    ],
)
def test_components_follow_frames_innermost_first(files, expected):
    cause = diagnose_cause(format_library_traceback("ValueError: bad label", *files))
    assert cause.components == (*expected, "user")


def test_toolchain_precedes_framework_that_relays_its_error():
    relayed = format_library_traceback(
        "RuntimeError: neuronx-cc failed with 70", f"{SITE}/torch_neuronx/a.py"
    )
    cause = diagnose_cause(f"[NCC_ESPP004] f64 dtype is not supported\n{relayed}")
    assert cause.components == ("neuronx-cc", "torch-neuronx", "user")


def test_logger_identifies_component_without_traceback():
    assert diagnose_cause("ERROR:vllm_neuron.worker:the tile is lost\n").components == (
        "vllm-neuron",
    )


@pytest.mark.parametrize("status", STATUSES, ids=lambda status: status.name)
def test_status_is_found_by_number_name_and_wording(status):
    logs = [
        format_traceback(f"RuntimeError: nrt_execute status={status.number}"),
        format_traceback(
            f"RuntimeError: Failed to execute the model status={status.number} message=x"
        ),
        format_runtime_line("NRT:nrt_infodump", f"Failure: {status.name} in nrt_execute()"),
        format_traceback(
            NATIVE_ERROR.format(status.wording or f"Unknown status (status: {status.number})")
        ),
    ]
    kind = "driver" if status.is_memory_fault else "runtime"
    assert {(cause.status, cause.kind) for cause in map(diagnose_cause, logs)} == {
        (status.name, kind)
    }


def test_status_of_another_program_is_ignored():
    assert diagnose_cause(format_traceback("OSError: upload failed, status=4")).status is None


@pytest.mark.parametrize(
    ("log", "is_own_code"),
    [
        (f"{KERNEL_LOCATION} [INTERNAL_ERROR] [NCC_IBIR605] Bias must be an immediate value", True),
        (f"[NCC_IBIR605] Bias must be an immediate value\n{KERNEL_LOCATION}", True),
        (f"[NCC_INLA001] Unhandled exception in the allocator\n{KERNEL_LOCATION}", False),
        ("RuntimeError: Error(s) during tracing:\n{}:64:\n  y = x.foo\n  ^-- unknown attribute", True),
        (f'Traceback (most recent call last):\n  File "{{}}", line 64, in pool\n    nisa.f(x)\n  File "{SITE}/nki/isa/a.py", line 9, in f\n    g()\nAssertionError: dst must be in SBUF', True),
    ],
)  # fmt: skip
def test_error_in_user_kernel_has_its_source_line(log, is_own_code):
    cause = diagnose_cause(log.format("/app/kernel.py") + "\n")
    assert (cause.kind, cause.own_code) == ("compiler", is_own_code)
    assert cause.source == SourceLocation("/app/kernel.py", 64)


def test_error_in_library_kernel_is_not_user_code():
    location = KERNEL_LOCATION.format(f"{SITE}/nkilib/core/pool.py")
    cause = diagnose_cause(f"{location} [NCC_IBIR605] Bias must be an immediate value\n")
    assert (cause.source, cause.own_code) == (None, False)
    assert cause.components == ("neuronx-cc", "nki-library")


def test_lowering_failure_names_operation():
    cause = diagnose_cause(
        format_library_traceback(
            "torch._dynamo.exc.BackendCompilerFailed: backend='neuron' raised:\n"
            "TorchMlirCompilerError: Lowering Torch Backend IR -> StableHLO Backend IR failed with the following diagnostics:\n\n\n"
            "python exception: Failure while executing pass pipeline:\n"
            "error: unknown: failed to legalize operation 'torch.aten.sort' that was explicitly marked illegal\n",
            f"{SITE}/torch_neuronx/neuron_dynamo_backend/backend.py",
        )
    )
    assert (cause.kind, cause.operation) == ("compiler", "torch.aten.sort")
    assert "failed to legalize" in cause.message
    assert cause.components[0] == "torch-neuronx"


@pytest.mark.parametrize(
    "message",
    [
        "Rendezvous failed with nrt error code: 2",
        "Failed to initialize Neuron Runtime: status code 2",
        "nrt_load failed, ret=2",
    ],
)
def test_status_number_is_named(message):
    assert diagnose_cause(format_traceback(f"RuntimeError: {message}")).status == "NRT_INVALID"


def test_checkout_of_library_is_not_the_users_line():
    log = format_library_traceback("KeyError: 7", "/src/vllm_neuron/worker/loader.py")
    assert diagnose_cause(log).source == SourceLocation("/home/ana/train.py", 7)


@pytest.mark.parametrize(
    ("message", "expected_kind"),
    [
        ("KeyError: 'lr'", "your code;"),
        ("RuntimeError: nrt_execute status=1006", "runtime, status NRT_EXEC_OOB;"),
    ],
)
def test_summary_names_own_code_and_runtime_status(cli, message, expected_kind):
    log = cli.write_file("job.log", format_traceback(message))
    assert f"Kind        {expected_kind}" in cli("explain", log).stdout_text
