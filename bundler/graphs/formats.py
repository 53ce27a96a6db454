"""Graph format detection, and the protocol that every format implements.

The parsers are imported lazily, so this module is cheap to import.
"""

import codecs
import re
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import NamedTuple, Protocol

from bundler.graphs import wire
from bundler.graphs.errors import CorruptGraphError, GraphError
from bundler.graphs.structure import GraphStructure
from bundler.model.regex import LazyRegex
from bundler.model.report import Instruction, Record, SourceLocation

MAX_GRAPH_BYTES = 2**31 - 1  # the limit of protobuf, and therefore of the compiler
FORMAT_PROBE_BYTES = 1 << 16  # prefix length that is sufficient to detect the format

EditFunction = Callable[[str], str]
RedactFunction = Callable[[Sequence[str]], Sequence[str]]


class PrivateName(str):
    """A user-chosen name of a scope, file, function, symbol or value."""

    __slots__ = ()


class StrippedGraph(Record, frozen=True):
    """A redacted graph, serialized in its input format."""

    data: bytes
    replaced_count: int  # constants replaced with synthetic values
    kept_count: int  # integer constants kept because they define a tensor shape
    dropped_content: tuple[str, ...]  # descriptions of removed, unredactable content


class GraphFormat(Protocol):
    """An immutable parsed graph."""

    suffix: str

    def collect_strings(self) -> Iterable[str]:
        """Return each distinct string that `strip_private_data` passes to the redactor."""

    def strip_private_data(self, redact: RedactFunction, *, keep_weights: bool) -> StrippedGraph:
        """Return a valid copy of the graph with its strings redacted.

        `redact` is called once, with all strings. Weights are replaced unless `keep_weights` is
        true.
        """

    def count_instructions(self) -> int: ...

    def find_kernel_files(self) -> Sequence[str]:
        """Return the paths of the external NKI kernel files that the compiler needs."""

    def locate_instruction(self, name: str) -> tuple[Instruction, SourceLocation | None] | None:
        """Return the instruction that a compiler error calls `name`, and its user source line."""

    def build_structure(self) -> GraphStructure:
        """Return the linked instructions, or raise `NoStructureError`."""

    def extract_subgraph(self, structure: GraphStructure, kept_nodes: set[int]) -> GraphFormat:
        """Build a valid graph in the same format from the nodes `kept_nodes` of `structure`.

        `structure` must be a result of `build_structure`, and `kept_nodes` a result of
        `NodeDependencies.compute_closure`.
        """

    def to_text(self) -> str:
        """Format the graph as text, without metadata or the values of large arrays."""

    def to_bytes(self) -> bytes:
        """Serialize the graph without redaction."""


class _FormatSpec(NamedTuple):
    name: str
    matches: Callable[[bytes], object]
    parser_module: str | None = None  # defines `parse_graph(data)`; imported lazily


def _compile_text_matcher(pattern: bytes) -> Callable[[bytes], object]:
    start_pattern = LazyRegex(_PREAMBLE + b"(?:%s)" % pattern, re.VERBOSE | re.DOTALL)
    return lambda head: start_pattern.match(head.removeprefix(codecs.BOM_UTF8))


# Allowed before a textual graph: blank lines, comments, code fences and quotation marks.
_PREAMBLE = rb"(?: \s+(?!\s) | (?://|\#|```)[^\n]*\n | /\* (?:[^*]|\*(?!/))* \*/ | [\"'>] )*?"
_MLIR_TEXT = rb"""
      [#!][\w$.-]+ \s*=\s* (?: loc\( | [#!]?[a-z_][\w.]*< )     # an alias
    | module \s* (?: @\S+ \s* \{ | (?: @\S+ \s+ )? attributes \s* \{ )
    | module \s* \{     # a config file can start the same way, so look ahead
      (?= \s*\} | .*? (?: func\.func | tensor< | dense< | loc\( | %\w+[ ]= | "\w+\.\w+"\( ) )
    | func\.func \s+ (?: \w+ \s+ )? @
    | "(?: builtin\.module | func\.func )" \(
"""
_HLO_TEXT = rb"HloModule \s+ \S | ENTRY \s+ %?[\w.-]+ \s* (?: \([^\n]* )? \{"
_PROTOBUF_TEXT = rb"""
      (?: (?:\{\s*)? "? hlo (?:_module|Module)? "? [\s:]* \{ \s* ){0,2}     # wrappers
      (?:\{\s*)? "?name"? : \s* "[^"\n]*" [\s,]*                        # also as JSON
      "? (?: entry_?[cC]omputation | computations "? [\s:\[]* \{ )
    | (?: computations | node ) \s* \{ \s* name: \s* "[^"\n]*" \s* (?: instructions | op: )
    | (?: name: \s* " | \w+ \s* \{ ) .*? \b (?:b?f|[suc])\d+s: \s* [-\d"\[]    # a literal's values
"""


def _is_hlo(head: bytes) -> bool:
    """Return whether `head` is the start of a binary HLO module.

    HLO has no magic number, but a module starts with its name and its entry computation's name.
    """
    offset = 0
    try:
        for _ in range(3):  # nesting: snapshot, HloProto, module
            if head[offset : offset + 1] != b"\n":
                break
            size, offset = wire.read_varint(head, offset + 1)
            if _is_entry_name(head, offset + size):
                return True
        return _is_entry_name(head, offset)  # a module may have no name
    except CorruptGraphError:
        return False


def _is_entry_name(head: bytes, offset: int) -> bool:
    if head[offset : offset + 1] != b"\x12":
        return False
    size, offset = wire.read_varint(head, offset + 1)
    name = head[offset : offset + size]
    return bool(re.fullmatch(rb"[^\x00-\x1f]+", name)) and offset + size < len(head)


_BINARY_HLO_FORMAT = _FormatSpec("a binary HLO graph", _is_hlo, "bundler.graphs.hlo.graph")
_FORMATS = (
    _BINARY_HLO_FORMAT,
    _FormatSpec("MLIR text", _compile_text_matcher(_MLIR_TEXT), "bundler.graphs.mlir.graph"),
    _FormatSpec("MLIR bytecode", LazyRegex(rb"ML\xefR").match, "bundler.graphs.mlir.graph"),
    _FormatSpec("an HLO text dump", _compile_text_matcher(_HLO_TEXT)),
    _FormatSpec("a protobuf in text form", _compile_text_matcher(_PROTOBUF_TEXT)),
)

# Signatures of files that users commonly pass instead of a graph.
_NON_GRAPH_SIGNATURES = {
    "a compiled NEFF": rb"NEFF|.{1024}(\x1f\x8b\x08|.{257}ustar)",
    "an archive": rb"PK\x03\x04|\x1f\x8b\x08|7z\xbc\xaf",
    "text": rb"[^\x00-\x08\x0e-\x1a]+\Z",
    "a TensorFlow graph": rb"\n.{1,300}\x12[\x04-\x0b](Placeholder|Const|NoOp)[*2\x1a\n\"]",
    "a NEFF's description (metaneff)": rb"\n.{1,2}\n.input\d",
}
_EXPECTED_INPUT_HINT = "pass the HLO or MLIR file that was the compiler's input"


def is_graph(head: bytes) -> bool:
    """Return whether `head` is the start of a graph file, including unsupported formats."""
    return _detect_format(head) is not None


def read_graph(data: bytes) -> GraphFormat:
    """Parse `data` in any supported format, or raise a `GraphError` that names its file type."""
    if not data:
        raise GraphError(f"the graph file is empty; {_EXPECTED_INPUT_HINT}")
    check_graph_size(len(data))
    graph_format = _detect_format(data) or _BINARY_HLO_FORMAT  # protobuf fields can be in any order
    if not graph_format.parser_module:
        raise GraphError(
            f"the file is {graph_format.name}, which cannot be redacted; {_EXPECTED_INPUT_HINT}"
        )
    try:
        graph: GraphFormat = import_module(graph_format.parser_module).parse_graph(data)
    except CorruptGraphError:
        raise GraphError(
            f"the file is {_describe_file_type(data[:2048])}; {_EXPECTED_INPUT_HINT}"
        ) from None
    return graph


def check_graph_size(size_bytes: int) -> None:
    """Raise `GraphError` if `size_bytes` exceeds `MAX_GRAPH_BYTES`."""
    if size_bytes > MAX_GRAPH_BYTES:
        raise GraphError("the graph exceeds 2 GiB, the maximum size that the compiler can read")


def _detect_format(data: bytes) -> _FormatSpec | None:
    head = data[:FORMAT_PROBE_BYTES]
    return next((graph_format for graph_format in _FORMATS if graph_format.matches(head)), None)


def _describe_file_type(head: bytes) -> str:
    for name, pattern in _NON_GRAPH_SIGNATURES.items():
        if re.match(pattern, head, re.DOTALL):
            return f"{name}, not a graph that the compiler reads"
    return "truncated, corrupt or not an HLO graph"
