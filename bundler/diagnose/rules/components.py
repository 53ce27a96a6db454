"""Identify the components that an error passed through, from traceback frames and loggers."""

from functools import lru_cache

from bundler.model.regex import LazyRegex
from bundler.model.source_files import is_standard_library

USER = "user"
COMPILER = "neuronx-cc"
RUNTIME = "neuron-runtime"
DRIVER = "neuron-driver"
NKI = "nki"
NKI_LIBRARY = "nki-library"
NATIVE_PYTORCH = "torch-neuronx"

# The component of each package directory. The first row that matches wins.
# These names are distinctive, so they also identify a checkout outside `site-packages`.
_DISTINCTIVE_PACKAGES = {
    "vllm_neuron": "vllm-neuron",
    "optimum/neuron": "optimum-neuron",
    "optimum/exporters/neuron": "optimum-neuron",
    "optimum/commands/neuron": "optimum-neuron",
    "neuronx_distributed_inference": "neuronx-distributed-inference",
    "neuronx_distributed_training": "neuronx-distributed-training",
    "neuronx_distributed": "neuronx-distributed",
    "transformers_neuronx": "transformers-neuronx",
    "nkilib": NKI_LIBRARY,
    "neuronxcc/nki": NKI,
    "neuronxcc/starfish/penguin/targets/nki": NKI,
    "neuronxcc": COMPILER,
    "neuroncc": COMPILER,
    "torch_neuronx": NATIVE_PYTORCH,
    "torch_mlir": NATIVE_PYTORCH,  # the native stack's lowering
    "torch_neuron": "torch-neuron",
    "torch_xla": "torch-xla",
    "libneuronxla": "libneuronxla",
    "jax_neuronx": "jax-neuronx",
    "tensorflow_neuron": "tensorflow-neuron",
    "tensorflow_neuronx": "tensorflow-neuron",
    "vllm": "vllm",
}
_PACKAGES = _DISTINCTIVE_PACKAGES | {
    name: name for name in (NKI, "torch", "jax", "transformers", "ray")
}
_INSTALLATION_DIRECTORY = LazyRegex(r".*(?:site|dist)-packages/")
_MODULE_NAME = LazyRegex(r"(?<![\w/.])(?:nkilib|[a-z_.]{0,20}neuron[a-z_]{0,30})(?=\.[a-z])")
# vLLM prints the file name of a logger, and the name of each of its processes.
_VLLM_PLUGIN_LOGGER = LazyRegex(r"\[neuronx?_\w{1,60}\.py:\d{1,6}\]")
_VLLM_PROCESS = LazyRegex(r"\((?:EngineCore|APIServer|VllmWorker|Worker_[A-Z]P)[^()]{0,40} pid=")
# Identifiers that a message uses without naming their module. The first row that matches wins.
_IDENTIFIERS = {
    "vllm-neuron": LazyRegex(r"\bVLLM_NEURON_\w|\bvllm-neuron\b|\bnum_\w{4,20}_buckets\b"),
    "optimum-neuron": LazyRegex(
        r"\boptimum-(?:neuron|cli)\b|\bNeuron(?:ModelFor[A-Z]|(?:SFT)?Train(?:er|ingArguments)\b)"
    ),
    "neuronx-distributed-inference": LazyRegex(r"\bNxDI\b|InferenceConfig\b"),
    NKI: LazyRegex(r"\b(?:NKI|nki)\b|\b(?:nisa|nl)\.[a-z]"),
}
_LOGGER_NAME = LazyRegex(r"[a-z_]{3,40}(?:\.\w{1,60}){0,12}")


@lru_cache(maxsize=4096)  # ranks repeat the same frames
def find_file_component(file: str, *, is_user_code: bool) -> str:
    """Return the component that contains the source `file`; `other` for an unlisted library."""
    if is_standard_library(file):
        return "python"
    if not is_user_code:
        return _find_package_component(_INSTALLATION_DIRECTORY.sub("", file)) or "other"
    checkouts = (name for path, name in _DISTINCTIVE_PACKAGES.items() if f"/{path}/" in f"/{file}")
    return next(checkouts, USER)


def find_logger_component(prefix: str) -> str | None:
    """Return the component whose logger the line `prefix` names, or None."""
    if component := _find_module_component(_LOGGER_NAME.findall(prefix)):
        return component
    if _VLLM_PLUGIN_LOGGER.search(prefix):
        return "vllm-neuron"
    return "vllm" if _VLLM_PROCESS.search(prefix) else None


def find_named_component(message: str) -> str | None:
    """Return the Neuron component whose module or identifier `message` names, or None."""
    owners = (name for name, pattern in _IDENTIFIERS.items() if pattern.search(message))
    return _find_module_component(_MODULE_NAME.findall(message)) or next(owners, None)


def _find_module_component(module_names: list[str]) -> str | None:
    paths = (f"{name.replace('.', '/')}/" for name in module_names)
    return next(filter(None, map(_find_package_component, paths)), None)


def _find_package_component(relative_path: str) -> str | None:
    return next(
        (name for path, name in _PACKAGES.items() if relative_path.startswith(f"{path}/")), None
    )
