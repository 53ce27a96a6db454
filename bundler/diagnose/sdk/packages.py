"""Classify dpkg, rpm and pip package names by their relevance to a Neuron report."""

import re

from packaging.utils import canonicalize_name

from bundler.model.regex import LazyRegex

SDK = "neuron-sdk"  # pseudo-package for a release that an image tag or a report names
DRIVER = "aws-neuronx-dkms"
COMPILERS = ("neuronx-cc", "neuron-cc")
PIP_INDEX = "https://pip.repos.neuron.amazonaws.com"

_NEURON_PACKAGE = LazyRegex(
    # A component of the name identifies Neuron.
    r"(?:.*-)?(?:lib)?neuron(?:x|xla|perf)?(?:-.*)?"
    r"|nki(?:py|-.*)?|nrtpy|inferentia-hwm|dmlc-.*"
)
_EXCLUDED_NAMES = ("neuron", "neuron-bundle")  # the NEURON simulator, and this tool
_RELATED_PACKAGES = frozenset(
    """
    accelerate diffusers efa islpy jax jaxlib libfabric-aws libfabric1-aws ml-dtypes mxnet numpy
    optimum peft protobuf pytorch-lightning sglang tensorflow torch torch-mlir torch-xla torchao
    torchaudio torchtitan torchvision transformers trl vllm vllm-omni
    """.split()  # noqa: SIM905
)


def normalise_name(name: str) -> str:
    """Return `name` in canonical form: lower case, with dashes, without an architecture suffix."""
    bare = re.sub(r"[:.](?:amd64|arm64|x86_64|aarch64|noarch|all)$", "", name.strip().lower())
    return canonicalize_name(bare)


def is_neuron_package(name: str) -> bool:
    name = normalise_name(name)
    return name not in _EXCLUDED_NAMES and bool(_NEURON_PACKAGE.fullmatch(name))


def is_relevant_package(name: str) -> bool:
    """Return whether `name` is a Neuron package or a related one, such as a framework."""
    return is_neuron_package(name) or normalise_name(name) in _RELATED_PACKAGES
