"""Suggest the settings with which another run of a job gives more evidence."""

from collections.abc import Iterator

from bundler.diagnose.job_context import JobContext
from bundler.diagnose.precedence import Precedence
from bundler.diagnose.sdk.software_stacks import SoftwareStack
from bundler.model.regex import LazyRegex
from bundler.model.report import Failure

_FIRST_RELEASE_WITHOUT_AUTO_CAST = "2.27"
_AUTO_CAST_FLAG = LazyRegex(r"--auto-cast[= ](\w+)")
_ENABLED_ROUNDING_VARIABLE = LazyRegex(
    r"\b(XLA_USE_BF16|XLA_DOWNCAST_BF16|NEURON_RT_STOCHASTIC_ROUNDING_EN"
    r"|TORCH_NEURONX_ENABLE_CONCATENATION)=1"
)
_FAULT_SIGNAL = LazyRegex(r"SIG(?:SEGV|ABRT|BUS|FPE|ILL)\b")  # those that faulthandler catches
_SYSLOG_CAVEAT = "Keep the job's output: with a log level set, the runtime stops writing to syslog."
_COMPILE_LOGGING_VARIABLES = {
    SoftwareStack.NATIVE: "TORCH_LOGS=recompiles,graph_breaks",
    SoftwareStack.JAX: "JAX_LOG_COMPILES=1 JAX_EXPLAIN_CACHE_MISSES=1",
    SoftwareStack.PYTORCH_XLA: "PT_XLA_DEBUG_LEVEL=2",
    SoftwareStack.VLLM_XLA: "VLLM_LOGGING_LEVEL=DEBUG",
}
_NAN_VARIABLES: dict[SoftwareStack | None, str] = {
    SoftwareStack.NATIVE: " NEURON_LAUNCH_BLOCKING=1",
    SoftwareStack.JAX: " JAX_DEBUG_NANS=1",
}
_PRECOMPILE_ADVICE: dict[SoftwareStack | None, str] = {
    SoftwareStack.NATIVE: "Compile ahead of the job, with TORCH_NEURONX_COMPILE_ONLY=1.",
    SoftwareStack.PYTORCH_XLA: "Compile ahead of a training job, with neuron_parallel_compile.",
}
_CLEAR_LOCKS_ADVICE: dict[SoftwareStack | None, str] = {
    SoftwareStack.NATIVE: (
        "empty the locks in TORCH_NEURONX_NEFF_LOCAL_CACHE_DIR, by default /tmp/local_cache."
    ),
    SoftwareStack.PYTORCH_XLA: "run `neuron_parallel_compile --command clear-locks`.",
    None: (
        "delete its lock files; on XLA-based PyTorch, "
        "run `neuron_parallel_compile --command clear-locks`."
    ),
}


def suggest_precompilation(context: JobContext) -> str:
    """Return a sentence on how to avoid compiling during a job on the stack of `context`."""
    return _PRECOMPILE_ADVICE.get(context.software_stack, "Keep the compile cache between runs.")


def suggest_clearing_locks(context: JobContext) -> str:
    """Return a sentence on how to remove stale compile locks on the stack of `context`."""
    command = _CLEAR_LOCKS_ADVICE.get(context.software_stack, "delete its lock files.")
    return f"If no other job shares the cache, {command}"


def suggest_diagnostics(failure: Failure, context: JobContext) -> Iterator[str]:
    """Yield advice on how to learn more about `failure`."""
    is_native = context.software_stack is SoftwareStack.NATIVE
    if failure.kind == "compiler":
        yield from _suggest_compile_diagnostics(failure, context)
    elif failure.envelope:
        yield "The log says only that something failed. Look at that step's or worker's own output."
    elif failure.kind == "hang":
        yield (
            "To see what it waits for, run again with NEURON_RT_LOG_LEVEL=INFO NCCL_DEBUG=INFO. "
            + _SYSLOG_CAVEAT
        )
    elif failure.kind == "numerics":
        yield from _suggest_numerics_diagnostics(failure, context)
    elif failure.kind == "performance":
        yield from _suggest_performance_diagnostics(failure, context.software_stack)
    elif failure.precedence == Precedence.USER_REPORTED:
        blocking = " NEURON_LAUNCH_BLOCKING=1" if is_native else ""
        yield (
            "To see where it dies, run again with "
            f"PYTHONFAULTHANDLER=1 NEURON_RT_LOG_LEVEL=INFO{blocking}. {_SYSLOG_CAVEAT}"
        )
    elif failure.kind == "runtime" and is_native:
        if "NEURON_LAUNCH_BLOCKING=1" not in context.settings:
            yield "To have it raised at the line that causes it, run with NEURON_LAUNCH_BLOCKING=1."
    elif _is_crash(failure) and "Fatal Python error" not in failure.message:
        yield "To see which Python line it dies at, run again with PYTHONFAULTHANDLER=1."


def _is_crash(failure: Failure) -> bool:
    """Return whether `failure` is a crash.

    The shell prints the crash message, so the output of a wrapped job does not contain it.
    """
    if failure.precedence == Precedence.SILENT:
        return bool(_FAULT_SIGNAL.search(failure.message))
    return failure.precedence == Precedence.CRASH


def _suggest_compile_diagnostics(failure: Failure, context: JobContext) -> Iterator[str]:
    if failure.envelope:
        yield (
            "The log says only that a compile failed. The cause is in the compiler's own log, "
            "log-neuron-cc.txt, in its work directory or where the job ran."
        )
    if context.software_stack is SoftwareStack.NATIVE:
        if not context.has_graph:
            yield (
                "To keep the graph and the compiler's log, run again with "
                "TORCH_NEURONX_PRESERVE_COMPILATION_ARTIFACTS=1."
            )
    elif (
        context.software_stack in (None, SoftwareStack.PYTORCH_XLA, SoftwareStack.VLLM_XLA)
        and not (failure.source or failure.envelope)
        and "XLA_HLO_DEBUG=1" not in context.settings
    ):
        yield (
            "To trace it to a line of your model on XLA-based PyTorch, "
            "run again with XLA_IR_DEBUG=1 XLA_HLO_DEBUG=1."
        )


def _suggest_numerics_diagnostics(failure: Failure, context: JobContext) -> Iterator[str]:
    if failure.precedence >= Precedence.ANOMALY or "nan" in failure.message.lower():
        yield (
            "To stop at the first NaN, run again with "
            f"NEURON_FAIL_ON_NAN=1{_NAN_VARIABLES.get(context.software_stack, '')}. On Trn1 and "
            "Inf2 the hardware's flag can stay set, and blame a later operation."
        )
    if changes := [*_iter_precision_changes(context)]:
        yield f"To rule out lost precision, {' and '.join(changes)}, then compare with the CPU."
    else:
        yield "To tell rounding from a bug, run it in float32 and compare with the CPU."


def _iter_precision_changes(context: JobContext) -> Iterator[str]:
    """Yield a change for each setting of the job that costs precision, or may do so by default."""
    if context.software_stack is SoftwareStack.INF1:
        yield "compile with --fast-math=none"
        return
    if modes := _AUTO_CAST_FLAG.findall(context.settings):
        if modes[-1] != "none":
            yield f"compile without --auto-cast={modes[-1]}, with --auto-cast=none"
    elif context.release and not context.is_release_at_least(_FIRST_RELEASE_WITHOUT_AUTO_CAST):
        yield "add --auto-cast=none to NEURON_CC_FLAGS"
    elif not context.release and context.software_stack is not SoftwareStack.NATIVE:
        yield f"add --auto-cast=none if the SDK is older than {_FIRST_RELEASE_WITHOUT_AUTO_CAST}"
    for variable in _ENABLED_ROUNDING_VARIABLE.findall(context.settings):
        yield f"unset {variable}"


def _suggest_performance_diagnostics(
    failure: Failure, software_stack: SoftwareStack | None
) -> Iterator[str]:
    if failure.precedence == Precedence.ANOMALY:
        yield (
            "Each new shape or Python number in a step makes a new graph. Pad inputs to a few "
            "fixed sizes, and pass values that change, such as the learning rate, as tensors."
        )
    if software_stack is SoftwareStack.INF1:
        yield "For a profile, run again with NEURON_PROFILE set to an empty directory."
        return
    variables = _COMPILE_LOGGING_VARIABLES[software_stack or SoftwareStack.PYTORCH_XLA]
    qualifier = "" if software_stack else " on XLA-based PyTorch"
    yield f"To see what is compiled and when{qualifier}, run again with {variables}."
    if failure.precedence != Precedence.USER_REPORTED:
        return
    if software_stack is SoftwareStack.NATIVE:
        yield "torch_neuronx.get_fallback_ops() lists the operators that fall back to the CPU."
    yield (
        "For a profile, run again with NEURON_RT_INSPECT_ENABLE=1 "
        "NEURON_RT_INSPECT_DEVICE_PROFILE=1 NEURON_RT_INSPECT_OUTPUT_DIR=profile."
    )
