"""Determine a finding's kind and components, where no signature or traceback has."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from bundler.diagnose.findings import Finding, deduplicate_texts
from bundler.diagnose.precedence import Precedence
from bundler.diagnose.rules import components
from bundler.diagnose.rules.tolerances import NUMERICAL_MISMATCH
from bundler.logs.lines import Line
from bundler.model.regex import LazyRegex
from bundler.model.report import FailureKind

# Exceptions that are caused by the machine or its packages, not by the running code.
_ENVIRONMENT_ERRORS = LazyRegex(
    r"^(?:[\w.]+\.)?(?:ImportError|ModuleNotFoundError|PackageNotFoundError|DistributionNotFound"
    r"|VersionConflict|MemoryError|PermissionError)\b"
    r"|cannot open shared object file|Descriptors can ?not be created"  # package conflicts
    r"|operator torchvision::nms|Numpy is not available|_ARRAY_API not found"
    r"|(?:^|[.;,] )[Pp]lease install\b"
    r"|Read-only file system|[Aa]ddress already in use"  # the machine's state
    r"|(?:insufficient|out of) shared memory|can't allocate memory|running low on memory"
)

_NOT_PROGRAMMING_ERROR = r"^(?!(?:Attribute|Key|Name|Type|Value)Error).*"  # caller errors
_DRIVER = r"(?i)\b(?:neuron|reload(?:ing)?(?: the)?) driver\b|-dkms|/dev/neuron\b"
_RUNTIME = (
    r"(?:\b(?:nrt_[a-z]|NRTD?[_ ]|nrt error)|Nrt(?:::|Error)|(?i:neuron[ -]?(?:runtime|rtd)\b)"
    r"|RESOURCE_EXHAUSTED|NEFF is invalid|schedule neff execution)"
)
_COMPILER = r"(?i:compilation (?:failed|error)|failed to compile)"
# The native stack converts a graph to StableHLO before it calls the compiler.
_LOWERING = r"TorchMlirCompilerError|_StableHLOError|lowering failed for op|failed to legalize"
_TOOLCHAIN_COMPONENTS = {
    "compiler": components.COMPILER, "runtime": components.RUNTIME, "driver": components.DRIVER,
}  # fmt: skip


class _KindOverride(NamedTuple):
    """A message pattern that changes any of the `kinds` to `new_kind`."""

    kinds: tuple[FailureKind, ...]
    pattern: str
    new_kind: FailureKind


_KIND_OVERRIDES = (
    _KindOverride(("framework", "unknown"), NUMERICAL_MISMATCH, "numerics"),
    _KindOverride(("runtime",), _DRIVER, "driver"),
    _KindOverride(
        ("runtime",), r"(?i)gloo|c10d|torch\.distributed|Rendezvous\w+Error", "framework"
    ),
    _KindOverride(("framework", "unknown"), "bad_alloc", "environment"),
    _KindOverride(("framework", "unknown"), _NOT_PROGRAMMING_ERROR + _RUNTIME, "runtime"),
    _KindOverride(("framework",), _NOT_PROGRAMMING_ERROR + _COMPILER, "compiler"),
    _KindOverride(("framework", "unknown"), _LOWERING, "compiler"),
    _KindOverride(
        ("framework", "unknown"), r"Error\(s\) during tracing|\^--|NKI kernel", "compiler"
    ),
    _KindOverride(("unknown",), r"what\(\): +\S|Check failed: |Non-OK-status: ", "framework"),
)


def is_environment_error(message: str) -> bool:
    """Return whether `message` indicates a problem with the machine or its installed packages."""
    return bool(_ENVIRONMENT_ERRORS.search(message))


def classify_finding(finding: Finding) -> FailureKind:
    """Return the kind to report for `finding`.

    Call this after `group_findings`, which treats Python exceptions as secondary errors.
    """
    if finding.precedence in (Precedence.CAUSE, Precedence.WRAPPER_ERROR):
        return finding.kind
    for kinds, pattern, kind in _KIND_OVERRIDES:
        if finding.kind in kinds and re.search(pattern, finding.message):
            return kind
    return finding.kind


def add_logger_component(finding: Finding, line: Line) -> Finding:
    """Attribute `finding` to the component whose logger wrote `line`, if its prefix names one."""
    component = components.find_logger_component(line.prefix)
    return replace(finding, components=(component,)) if component else finding


def list_components(finding: Finding, kind: FailureKind) -> tuple[str, ...]:
    """Return the components of `finding`, starting with the tool that its reported `kind` implies.

    A Python traceback shows only the framework that relayed an error of the toolchain.
    """
    raiser = _TOOLCHAIN_COMPONENTS.get(kind)
    if kind == "compiler":
        is_from_nki = finding.components[:1] in ((components.NKI,), (components.NKI_LIBRARY,))
        if is_from_nki or finding.own_code:
            raiser = None
        elif re.search(_LOWERING, finding.message) and re.search("(?i)torch", finding.message):
            raiser = components.NATIVE_PYTORCH
    if not (raiser or finding.components):
        raiser = components.find_named_component(finding.message)
    return deduplicate_texts(filter(None, (raiser, *finding.components)))
