"""File names and default directories that Neuron software stacks use for compile artifacts.

Only the names listed here are read: the same directories contain weights, NEFFs and tensor
snapshots, some with the same suffixes.
"""

import re
from collections.abc import Callable, Iterable
from fnmatch import translate
from pathlib import PurePath

from bundler.model.members import CACHE_LOG, COMPILER_LOG
from bundler.model.regex import LazyRegex

DEFAULT_NEFF = "file.neff"  # the compiler's output if --output is omitted
CORE_DUMP_LOG = "*nrt-*pid-*.log"
LOGS = (COMPILER_LOG, CACHE_LOG, "graph_def.neuron-cc.log", CORE_DUMP_LOG)
COMMAND_FILES = (
    "command.txt", "compile_flags*.json", "compile_flags.txt", "compiler_args.txt",
    "neuronx_cc_metadata.json",
)  # fmt: skip
EXTRA_METADATA_FILES = ("neuron_config.json", "example_inputs.txt")
# Graphs that indicate a compilation even if it wrote no log.
STANDALONE_GRAPHS = ("module.hlo.pb", "module.mlir", "file.code", "hlo_module.pb")
GRAPHS = (
    "model*.hlo_module.pb",
    "model*.hlo.pb",
    "graph.hlo",
    "model/graph.hlo",
    *STANDALONE_GRAPHS,
)
# Graphs that share a directory with many others, so each must be selected by file name.
DEBUG_GRAPHS = ("MODULE_*.hlo.pb", "MODULE_*.hlo_module.pb")
DUMPED_GRAPHS = (*DEBUG_GRAPHS, "module_*.hlo.pb")
SUCCESS_MARKERS = ("model.done", ".compilation_complete")
HARDWARE_STATE_FILES = ("*-nd*-nc*-pid-*", "*-cc-core-*")
HARDWARE_STATE_REASON = "hardware state may hold tensor data"
NEFF_REASON = "a NEFF can hold the weights"
# Files that are not evidence, and are listed as omitted if present.
EXCLUDED_PATTERNS_BY_REASON = {
    NEFF_REASON: ("*.neff", "wrapped_neff.hlo"),
    "weights and tensors never go in": (
        "model/weights", "*.safetensors", "*.npy", "*.pt", "*snapshot*", "input_dump_*",
        "graph_def.pb", "neuronxcc-*",
    ),
    HARDWARE_STATE_REASON: HARDWARE_STATE_FILES,
}  # fmt: skip

DEFAULT_SEARCH_DIRECTORIES = (
    "/tmp/*/neuroncc_compile_workdir", "/tmp/neuroncc_compile_workdir",
    "/var/tmp/neuron-compile-cache", "/tmp/nxd_model", "/tmp/nxd_models",
    "/tmp/trace_compiler_workdir", "~/.cache/vllm/neuron", "~/.cache/neuron_libtorch",
    "/tmp/vllm_neuron_wdir_*", "/tmp/neuron_backend*", "/tmp/build", "/tmp/neuron-core-dump*",
)  # fmt: skip

NATIVE_SOFTWARE_STACK = "native torch-neuronx"
_SOFTWARE_STACK_PATTERNS = {
    NATIVE_SOFTWARE_STACK: r"/neuron_backend|/torch_mlir_error/|/neuronx-cc/\w+/module\.",
    "vLLM": r"/compile_cache/[0-9a-f]{32}",
    "NxD ModelBuilder": r"/nxd_models?/|/trace_compiler_workdir/|/_tp\d+_bk\d+/",
    "libneuronxla work directory": r"/neuroncc_compile_workdir/",
    "libneuronxla cache": r"/(?:neuronxcc|USER_neuroncc)-[^/]+/MODULE_",
    "JAX dump": r"/pid\d+-program\d+/",
    "Inf1 neuron-cc": r"/graph_def\.",
}


def _build_name_matcher(*patterns: str) -> Callable[[str], object]:
    regex = LazyRegex("|".join(map(translate, patterns)))
    return lambda name: regex.match(name)


is_log = _build_name_matcher(*LOGS)
is_dumped_graph = _build_name_matcher(*DUMPED_GRAPHS)
is_graph = _build_name_matcher(*GRAPHS, *DUMPED_GRAPHS)
is_core_dump = _build_name_matcher(CORE_DUMP_LOG)
is_compile_artifact = _build_name_matcher(*LOGS, *DEBUG_GRAPHS)
is_cached_compile_artifact = _build_name_matcher(*LOGS, *DEBUG_GRAPHS, *STANDALONE_GRAPHS)
_is_excluded = _build_name_matcher(
    *(name for names in EXCLUDED_PATTERNS_BY_REASON.values() for name in names)
)
_has_graph_suffix = _build_name_matcher("*.pb", "*.hlo", "*.mlir", "*.code")


def is_not_cache_entry(name: str) -> bool:
    """Return whether `name` is not a cache key. A cache may have many thousands of such entries."""
    return not name.startswith("MODULE_")


def is_compiler_input(name: str) -> bool:
    """Return whether `name` has a graph suffix and is not an excluded file."""
    return bool(_has_graph_suffix(name)) and not _is_excluded(name) and name != "metaneff.pb"


def is_lowering_failure(path: PurePath) -> bool:
    """Return whether `path` is a module that torch-mlir rejected, for any rank."""
    return path.suffix == ".mlir" and "torch_mlir_error" in path.parts[-3:-1]


def detect_software_stack(paths: Iterable[str]) -> str | None:
    """Return the software stack that `paths` first identify. No search depends on it."""
    names = (
        name
        for path in paths
        for name, pattern in _SOFTWARE_STACK_PATTERNS.items()
        if re.search(pattern, path)
    )
    return next(names, None)
