"""Detect a job's software stack, and find the last release that supports it."""

import re
from collections.abc import Iterable, Mapping
from enum import Enum

from bundler.diagnose.sdk.release_table import (
    Release,
    ReleaseTable,
    get_release_series,
    parse_version,
)
from bundler.model.regex import LazyRegex

# Later releases still list PyTorch/XLA, but the documentation says to pin to this series.
_LAST_PYTORCH_XLA_SERIES = (2, 31)
_FIRST_NATIVE_VERSIONS = {"torch-neuronx": (2, 10), "vllm-neuron": (0, 29)}
_INF1_PACKAGES = ("neuron-cc", "torch-neuron", "tensorflow-neuron")
_FRAMEWORK = LazyRegex(r"(?:jax|torch|tensorflow|transformers|vllm)-neuronx?|neuronx-distrib.*")


class SoftwareStack(Enum):
    """A framework's route to the compiler. Each has specific settings and a last release."""

    INF1 = "inf1"
    NATIVE = "native"
    JAX = "jax"
    VLLM_XLA = "vllm-xla"
    PYTORCH_XLA = "pytorch-xla"


_INDICATOR_PATTERNS = {
    SoftwareStack.INF1: (
        r"(?<![\w-])(?:neuron-cc(?!\.)|inf1|torch[_.]neuron|Inferentia|graph_def)\b"
    ),
    SoftwareStack.NATIVE: (
        r"\.mlir\b|neuron_(?:dynamo_)?backend|native torch-neuronx|COMPILATION FAILED"
        r"|occurred on Neuron for operation|NRT EXECUTION FAILED|Neuron operation timed out"
    ),
    SoftwareStack.JAX: r"\bjax(?:lib)?\.|JaxRuntimeError|JAX dump",
    SoftwareStack.PYTORCH_XLA: r"\b(?:neuronx_distributed|transformers_neuronx)",
}


def is_native(name: str, version: str) -> bool:
    """Return whether `version` of the package `name` belongs to native PyTorch, not XLA."""
    return name in _FIRST_NATIVE_VERSIONS and parse_version(version) >= _FIRST_NATIVE_VERSIONS[name]


def detect_software_stack(
    versions: Mapping[str, str], indicators: str = ""
) -> SoftwareStack | None:
    """Return the software stack that `indicators` or the package `versions` show, or None.

    `indicators` is text about the failure and the machine, and takes priority over `versions`.
    """
    for software_stack, pattern in _INDICATOR_PATTERNS.items():
        if re.search(pattern, indicators):
            return software_stack
    if any(is_native(name, version) for name, version in versions.items()):
        return SoftwareStack.NATIVE
    if versions.keys() & {"torch-neuronx", "neuronx-distributed", "neuronx-distributed-inference"}:
        return SoftwareStack.PYTORCH_XLA
    if "vllm-neuron" in versions:
        return SoftwareStack.VLLM_XLA
    if "jax-neuronx" in versions:
        return SoftwareStack.JAX
    if "neuronx-cc" not in versions and versions.keys() & _INF1_PACKAGES:
        return SoftwareStack.INF1
    return None


def find_last_supported_release(
    table: ReleaseTable,
    packages: Iterable[str],
    software_stack: SoftwareStack | None,
    current_release: Release,
) -> Release | None:
    """Return the newest release in `table` that supports the job's frameworks and chip."""
    if software_stack is None and _has_pytorch_xla(current_release):
        software_stack = (
            SoftwareStack.PYTORCH_XLA
        )  # the most common software stack in those releases
    listed = {name for release in table.releases for name in release.packages}
    frameworks = {name for name in packages if name in listed and _FRAMEWORK.fullmatch(name)}
    for release in reversed(table.releases):
        if software_stack is SoftwareStack.INF1 and "inf1" not in release.chips:
            continue
        if software_stack is SoftwareStack.PYTORCH_XLA and not _has_pytorch_xla(release):
            continue
        if frameworks <= release.packages.keys():
            return release
    return None


def _has_pytorch_xla(release: Release) -> bool:
    return get_release_series(release.name) <= _LAST_PYTORCH_XLA_SERIES
