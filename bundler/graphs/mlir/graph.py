"""The `GraphFormat` implementations for MLIR text and bytecode.

Stripping does not require the `mlir` extra.
"""

import codecs
import re
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.util import find_spec

from bundler.graphs.clean.names import UniqueRenamer, collect_visited_strings, compute_replacements
from bundler.graphs.clean.settings import find_kernel_files
from bundler.graphs.clean.weights import WeightReplacer
from bundler.graphs.errors import CorruptGraphError, GraphError, MissingExtraError, NoStructureError
from bundler.graphs.formats import GraphFormat, RedactFunction, StrippedGraph
from bundler.graphs.locate import locate_instruction
from bundler.graphs.mlir import text
from bundler.graphs.mlir.bytecode import strip as bytecode
from bundler.graphs.mlir.bytecode.container import MAGIC
from bundler.graphs.mlir.bytecode.module import BytecodeModule
from bundler.graphs.mlir.constants import ConstantRewriter
from bundler.graphs.mlir.string_editor import StringEditor
from bundler.graphs.structure import GraphStructure
from bundler.model.regex import LazyRegex
from bundler.model.report import Instruction, SourceLocation
lazy from bundler.graphs.mlir.extract import MlirExtractor
lazy from bundler.graphs.mlir.parser import format_module, serialize_module
lazy from bundler.graphs.mlir.structure import MlirStructure

# An operation with results. The operation that a reduction `applies` has no separate line.
_DEFINITION = LazyRegex(rb"^[ \t]*%[\w$.:, %-]+ = |\) applies ", re.MULTILINE)


def parse_graph(data: bytes) -> GraphFormat:
    """Parse `data` as MLIR bytecode or MLIR text."""
    if data.startswith(MAGIC):
        return MlirBytecode(data)
    return MlirText(data.removeprefix(codecs.BOM_UTF8))


class MlirGraph(GraphFormat):
    """Base class for MLIR text and MLIR bytecode."""

    suffix = ".mlir"

    def __init__(self, data: bytes) -> None:
        self._data = data

    @abstractmethod
    def _visit_strings(self, string_editor: StringEditor) -> None:
        """Pass every string in the graph to `string_editor`."""

    @abstractmethod
    def _rewrite_graph(
        self, string_editor: StringEditor, weights: WeightReplacer, dropped_content: set[str]
    ) -> bytes: ...

    @cached_property
    def _strings(self) -> list[str]:
        return collect_visited_strings(
            lambda edit: self._visit_strings(StringEditor(edit, edit, set()))
        )

    def collect_strings(self) -> list[str]:
        return self._strings

    def strip_private_data(self, redact: RedactFunction, *, keep_weights: bool) -> StrippedGraph:
        replacements = compute_replacements(self._strings, redact)
        renamer = UniqueRenamer(self._strings, replacements, punctuation=".")
        weights = WeightReplacer(keep=keep_weights)
        dropped_content: set[str] = set()
        string_editor = StringEditor(
            lambda text: replacements.get(text, text), renamer.rename_identifier, dropped_content
        )
        data = self._rewrite_graph(string_editor, weights, dropped_content)
        return StrippedGraph(
            data, weights.replaced_count, weights.kept_count, tuple(sorted(dropped_content))
        )

    def find_kernel_files(self) -> list[str]:
        return find_kernel_files(self._strings)

    def locate_instruction(self, name: str) -> tuple[Instruction, SourceLocation | None] | None:
        try:
            return locate_instruction(self.build_structure(), name)
        except MissingExtraError:
            raise
        except NoStructureError:  # invalid MLIR can be the reported bug
            return None

    def build_structure(self) -> GraphStructure:
        _require_extra()

        return MlirStructure(self._data)

    def extract_subgraph(self, structure: GraphStructure, kept_nodes: set[int]) -> GraphFormat:
        assert isinstance(structure, MlirStructure)
        module = MlirExtractor(structure, kept_nodes).build_module()
        return parse_graph(serialize_module(module, original_data=self._data))

    def to_text(self) -> str:
        _require_extra()

        return format_module(self._data)

    def to_bytes(self) -> bytes:
        return self._data


class MlirText(MlirGraph):
    """MLIR text. It is edited token by token, so it stays valid in any dialect."""

    def _visit_strings(self, string_editor: StringEditor) -> None:
        text.visit_and_validate(self._data, string_editor)

    def _rewrite_graph(
        self, string_editor: StringEditor, weights: WeightReplacer, dropped_content: set[str]
    ) -> bytes:
        return text.rewrite_text(
            self._data, string_editor, ConstantRewriter(weights, dropped_content, self._data)
        )

    def count_instructions(self) -> int:
        return sum(1 for _ in _DEFINITION.finditer(self._data))


class MlirBytecode(MlirGraph):
    """Plain bytecode of any version, or a portable StableHLO artifact."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        with _translate_corruption_errors():
            self._module = BytecodeModule(data)

    def _visit_strings(self, string_editor: StringEditor) -> None:
        with _translate_corruption_errors():
            bytecode.visit_strings(self._module, string_editor)

    def _rewrite_graph(
        self, string_editor: StringEditor, weights: WeightReplacer, dropped_content: set[str]
    ) -> bytes:
        with _translate_corruption_errors():
            return bytecode.strip_module(self._module, string_editor, weights, dropped_content)

    def count_instructions(self) -> int:
        return self._module.instruction_count


def _require_extra() -> None:
    if not find_spec("jax"):
        raise MissingExtraError


@contextmanager
def _translate_corruption_errors() -> Iterator[None]:
    """Convert the errors from an out-of-range or cyclic table reference to `GraphError`."""
    try:
        yield
    except IndexError, RecursionError, CorruptGraphError:
        raise GraphError(
            "the MLIR bytecode is truncated or corrupt; copy it again from its source"
        ) from None
