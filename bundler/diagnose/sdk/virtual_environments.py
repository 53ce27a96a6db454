"""Find the SDK releases whose machine images can have a virtual environment of a given name."""

import re

from bundler.diagnose.sdk.release_table import Release, ReleaseTable
from bundler.model.regex import LazyRegex

_VERSION = r"(\d+(?:_\d+)+)"
# The part of a name that shows a package, and its version if the pattern has a group.
_PACKAGE_PATTERNS = {
    "torch-neuronx": rf"neuronx_venv_(?:pytorch|torch_neuronx)_{_VERSION}",
    "jax-neuronx": rf"_jax_{_VERSION}",
    "tensorflow-neuronx": rf"neuronx_venv_tensorflow_{_VERSION}",
    "vllm-neuron": rf"_vllm_{_VERSION}",
    "vllm-omni-neuron": rf"_vllm_omni_{_VERSION}",
    "neuronx-distributed-inference": "_nxd_inference",
    "neuronx-distributed-training": "_nxd_training",
    "transformers-neuronx": "_transformers",
}
# These vLLM versions ran on NxD Inference and PyTorch 2.9, before the SDK listed vllm-neuron.
_LEGACY_VLLM = LazyRegex(r"inference_vllm_0_1[36]$")


def find_environment_releases(table: ReleaseTable, environment_name: str) -> set[int]:
    """Return the indices of the releases in `table` that fit `environment_name`.

    Return an empty set if the name shows no package.
    """
    name = _LEGACY_VLLM.sub("2_9_nxd_inference", environment_name)
    prefixes = {
        package: "".join(f"{version.replace('_', '.')}." for version in match.groups())
        for package, pattern in _PACKAGE_PATTERNS.items()
        if (match := re.search(pattern, name))
    }
    return {
        index
        for index, release in enumerate(table.releases)
        if prefixes and all(_has_version(release, *entry) for entry in prefixes.items())
    }


def _has_version(release: Release, package: str, prefix: str) -> bool:
    return any(f"{version}.".startswith(prefix) for version in release.packages.get(package, ()))
