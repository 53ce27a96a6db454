"""The `GraphStructure` implementation for a parsed MLIR module.

Functions and regions are bodies, and the terminator of a block is its root tuple. As in HLO, a
value that a region captures becomes a parameter of the region and an operand of its owner.
"""

from collections.abc import Iterator
from functools import cached_property

from jaxlib.mlir import ir

from bundler.graphs.errors import NoStructureError
from bundler.graphs.mlir import node_attributes, parser
from bundler.graphs.mlir.parser import IrObject
from bundler.graphs.mlir.string_editor import CALLEE_KEYS, to_hlo_opcode
from bundler.graphs.mlir.text import unquote_string
from bundler.graphs.structure import GraphBody, GraphNode, GraphStructure, NodeAttributes, ValueKind
from bundler.model.regex import LazyRegex
from bundler.model.report import SourceLocation
from bundler.model.source_files import is_user_file

_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_LOCATION = LazyRegex(rf"({_STRING})(?::(\d+))?")  # a name, or a file and line; innermost first
_SYMBOL = LazyRegex(rf"@([\w$.-]+|{_STRING})")
_STATIC_TENSOR = LazyRegex(r"tensor<((?:\d+x)*)(?:complex<\w+>|[a-z]\w*)>")
_DENSE_VALUES = LazyRegex(r'dense<(?:\[[^>]*|"[^>]*)>')
_MAX_INSTRUCTION_CHARS = 1000


class MlirStructure(GraphStructure):
    """The linked operations of a module.

    `ir_objects` contains the MLIR operation of each node, or the MLIR value of a parameter.
    """

    has_compiler_names = False

    def __init__(self, data: bytes) -> None:
        super().__init__()
        self.module = parser.parse_module(data)
        self.ir_objects: list[IrObject] = []
        self.blocks: list[IrObject] = []  # by body index
        self.functions = {
            _get_symbol_name(op): op
            for op in _iter_operations(self.module.body)
            if _is_function(op)
        }
        self._function_bodies: dict[str, int] = {}
        self._captured: list[list[IrObject]] = []  # captured values, by body index
        if not self.functions:
            raise NoStructureError("the MLIR module has no function")
        try:
            self._add_function(self._get_entry_name())
        except RecursionError:
            raise NoStructureError("the MLIR module has a function that calls itself") from None

    def get_scope(self, node: int) -> str:
        for name, line in self._iter_locations(node):
            if not line and not name.endswith(":"):  # a trailing colon marks an operation type
                return name
        return ""

    def get_source(self, node: int) -> SourceLocation | None:
        lines = (
            SourceLocation(name, int(line) or None)
            for name, line in self._iter_locations(node)
            if line
        )
        return next((source for source in lines if is_user_file(source.file)), None)

    def format_shape(self, node: int) -> str:
        types = [str(value.type) for value in self.get_results(node)]
        return types[0] if len(types) == 1 else f"({', '.join(types)})"

    def format_instruction(self, node: int) -> str:
        if self.nodes[node].opcode == "parameter":
            return f"%{self.nodes[node].name} : {self.format_shape(node)}"
        text = self.ir_objects[node].get_asm(large_elements_limit=1, skip_regions=True)
        return _DENSE_VALUES.sub("dense<...>", " ".join(text.split()))[:_MAX_INSTRUCTION_CHARS]

    def get_value_kind(self, node: int) -> ValueKind:
        tensors = [_STATIC_TENSOR.fullmatch(str(value.type)) for value in self.get_results(node)]
        if not all(tensors):
            return ValueKind.OPAQUE
        has_sizes = any(tensor and tensor[1] for tensor in tensors)
        return ValueKind.ARRAY if has_sizes else ValueKind.SCALAR

    def iter_node_attributes(self) -> Iterator[NodeAttributes]:
        entry_function = self.blocks[self.entry].owner
        return node_attributes.iter_node_attributes(self, self.ir_objects, entry_function)

    def get_module_attributes(self) -> NodeAttributes:
        return node_attributes.get_module_attributes(self.module)

    def get_results(self, node: int) -> list[IrObject]:
        """Return the MLIR values that `node` defines."""
        ir_object = self.ir_objects[node]
        return [ir_object] if self.nodes[node].opcode == "parameter" else list(ir_object.results)

    @cached_property
    def producers(self) -> dict[IrObject, int]:
        """The node that defines each value. Parameters for captured values are excluded."""
        producers = {}
        for node in range(len(self.nodes)):
            captured = self._captured[self.nodes[node].body]
            if self.nodes[node].opcode != "parameter" or self.ir_objects[node] not in captured:
                producers.update(dict.fromkeys(self.get_results(node), node))
        return producers

    def _iter_locations(self, node: int) -> Iterator[tuple[str, str | None]]:
        for location in _LOCATION.finditer(str(self.ir_objects[node].location)):
            yield unquote_string(location[1].encode()), location[2]

    def _get_entry_name(self) -> str:
        if "main" in self.functions:
            return "main"
        names = [name for name, op in self.functions.items() if not _is_private(op)]
        return next(iter(names or self.functions))

    def _add_function(self, name: str) -> int:
        if name not in self._function_bodies:
            function = self.functions[name]
            body = self._add_body(function.regions[0], name, ir.AsmState(function))
            self._function_bodies[name] = body
        return self._function_bodies[name]

    def _add_body(self, region: IrObject, name: str, asm_state: IrObject) -> int:
        if len(region.blocks) != 1:
            raise NoStructureError("the MLIR module has a region with branches between its blocks")
        block = region.blocks[0]
        ops = list(_iter_operations(block))
        if not ops:
            raise NoStructureError("the MLIR module has an empty region")
        callees = [self._add_callees(op, name, asm_state) for op in ops]  # callees first
        operands = [
            [*op.operands, *(value for body in bodies for value in self._captured[body])]
            for op, bodies in zip(ops, callees, strict=True)
        ]
        local_values = {*block.arguments, *(value for op in ops for value in op.results)}
        captured = list(
            dict.fromkeys(
                operand for values in operands for operand in values if operand not in local_values
            )
        )
        start = len(self.nodes)
        node_indices = {}
        for value in (*block.arguments, *captured):
            label = value.get_name(asm_state).removeprefix("%")
            node_indices[value] = self._add_node(value, label, "parameter", (), ())
        parameters = tuple(node_indices.values())
        for op, values, bodies in zip(ops, operands, callees, strict=True):
            operand_indices = tuple(node_indices[value] for value in values)
            opcode = "tuple" if op is ops[-1] else to_hlo_opcode(op.name)
            node = self._add_node(
                op, _build_node_name(op, asm_state), opcode, operand_indices, bodies
            )
            node_indices.update(dict.fromkeys(op.results, node))
        end = len(self.nodes)
        self.bodies.append(GraphBody(name, range(start, end), parameters, end - 1))
        self.blocks.append(block)
        self._captured.append(captured)
        return len(self.bodies) - 1

    def _add_callees(self, op: IrObject, name: str, asm_state: IrObject) -> tuple[int, ...]:
        bodies = [self._add_body(region, name, asm_state) for region in op.regions]
        attributes = op.attributes
        for key in CALLEE_KEYS:
            if key in attributes:
                symbols = (
                    unquote_string(symbol.encode())
                    for symbol in _SYMBOL.findall(str(attributes[key]))
                )
                bodies += [
                    self._add_function(symbol) for symbol in symbols if symbol in self.functions
                ]
        return tuple(bodies)

    def _add_node(
        self,
        ir_object: IrObject,
        name: str,
        opcode: str,
        operands: tuple[int, ...],
        callees: tuple[int, ...],
    ) -> int:
        self.nodes.append(GraphNode(name, opcode, len(self.bodies), operands, (), callees))
        self.ir_objects.append(ir_object)
        return len(self.nodes) - 1


def _is_function(op: IrObject) -> bool:
    """Return whether `op` is a function definition. A declaration has no body."""
    return op.name == "func.func" and len(op.regions[0].blocks) > 0


def _iter_operations(block: IrObject) -> Iterator[IrObject]:
    return (view.operation for view in block)


def _get_symbol_name(function: IrObject) -> str:
    return str(ir.StringAttr(function.attributes["sym_name"]).value)


def _is_private(function: IrObject) -> bool:
    attributes = function.attributes
    return "sym_visibility" in attributes and str(attributes["sym_visibility"]) == '"private"'


def _build_node_name(op: IrObject, asm_state: IrObject) -> str:
    """Name `%12 = stablehlo.slice ...` as `slice_12`, because a number alone is uninformative."""
    operation_name = str(op.name).rpartition(".")[2]
    if not len(op.results):
        return operation_name
    value = op.results[0].get_name(asm_state)
    return f"{operation_name}_{value.removeprefix('%').partition('#')[0]}"
