"""Attributes of MLIR operations and modules, excluding names and source locations."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from jaxlib.mlir import ir

from bundler.graphs.clean.arrays import ConstantArray
from bundler.graphs.clean.weights import WeightReplacer
from bundler.graphs.digests import compute_digest, compute_setting_digest, normalize_text
from bundler.graphs.errors import GraphError
from bundler.graphs.mlir import text
from bundler.graphs.mlir.constants import ConstantRewriter
from bundler.graphs.mlir.parser import IrObject
from bundler.graphs.mlir.string_editor import (
    CALLEE_KEYS,
    CONFIG_KEYS,
    NAME_KEYS,
    STRUCTURE_KEY,
    SYMBOL_KEY,
    StringEditor,
)
from bundler.graphs.structure import REPLACED_VALUE, GraphStructure, NodeAttribute, NodeAttributes
from bundler.model.regex import LazyRegex

_IDENTITY_KEYS = (SYMBOL_KEY, *CALLEE_KEYS, *NAME_KEYS)
_CHANNEL_ID = LazyRegex(r"(?<=handle = )[1-9]\d*")  # normalized like other IDs
_ARRAY = LazyRegex(r'dense<[\["]|dense_resource<|sparse<')
_SPLAT = LazyRegex(r"dense<([^>]*)>")
_MAX_SETTING_CHARS = 100


def get_module_attributes(module: IrObject) -> NodeAttributes:
    """Return the module-level attributes and the meshes of `module`."""
    attributes = _convert_attributes(get_operation_attributes(module.operation))
    for number, view in enumerate(op for op in module.body if op.name == "sdy.mesh"):
        attributes[f"mesh {number}"] = NodeAttribute(normalize_text(str(view.attributes["mesh"])))
    return attributes


def iter_node_attributes(
    graph: GraphStructure, ir_objects: list[IrObject], entry_function: IrObject
) -> Iterator[NodeAttributes]:
    """Yield the attributes of each node of `graph`. `ir_objects` is indexed by node."""
    values = _collect_constant_values(graph, ir_objects)
    inputs = _get_input_attributes(graph, entry_function)
    for index, node in enumerate(graph.nodes):
        attributes = {"opcode": NodeAttribute(node.opcode)}
        if node.opcode != "tuple":  # a tuple's shape only repeats its operands' shapes
            attributes["shape"] = NodeAttribute(graph.format_shape(index))
        if node.opcode == "parameter":
            yield attributes | _convert_attributes(inputs.get(index, {}))
            continue
        op = ir_objects[index]
        if index in values:
            attributes["value"] = values[index]
        else:
            attributes |= _convert_attributes(get_operation_attributes(op))
        if any(result_indices := [_get_result_index(value) for value in op.operands]):
            attributes["results_used"] = NodeAttribute(str(result_indices))
        yield attributes


def get_operation_attributes(op: IrObject) -> dict[str, IrObject]:
    """Return the MLIR attributes of `op` by name."""
    return _to_attribute_dict(op.attributes)


def _to_attribute_dict(attributes: IrObject) -> dict[str, IrObject]:
    pairs = (attributes[index] for index in range(len(attributes)))
    return {pair.name: pair.attr for pair in pairs}


def _get_result_index(value: IrObject) -> int:
    """Return the index of `value` among its operation's results, which share one node."""
    return 0 if isinstance(value.owner, ir.Block) else int(ir.OpResult(value).result_number)


def _convert_attributes(attributes: dict[str, IrObject]) -> NodeAttributes:
    return {
        normalize_text(key): _convert_attribute(key, value)
        for key, value in attributes.items()
        if not key.endswith(_IDENTITY_KEYS)
    }


def _convert_attribute(key: str, attribute: IrObject) -> NodeAttribute:
    assembly = str(attribute)
    if _ARRAY.search(assembly) and not STRUCTURE_KEY.search(key):
        return NodeAttribute("...", compute_digest(assembly.encode()))
    if key.endswith(CONFIG_KEYS) and assembly.startswith('"'):
        display_text = assembly if len(assembly) <= _MAX_SETTING_CHARS else "..."
        config = text.unquote_string(assembly.encode()).encode(errors="surrogateescape")
        return NodeAttribute(normalize_text(display_text), compute_setting_digest(config))
    return _convert_attribute_text(assembly)


@cache  # layers repeat
def _convert_attribute_text(assembly: str) -> NodeAttribute:
    return NodeAttribute(normalize_text(_CHANNEL_ID.sub("1", assembly)))


def _get_input_attributes(
    graph: GraphStructure, entry_function: IrObject
) -> dict[int, dict[str, IrObject]]:
    """Return the argument attributes, such as shardings and aliases, by input node."""
    attributes = entry_function.attributes
    if "arg_attrs" not in attributes:
        return {}
    attribute_dicts = [
        _to_attribute_dict(ir.DictAttr(item)) for item in ir.ArrayAttr(attributes["arg_attrs"])
    ]
    return dict(zip(graph.bodies[graph.entry].parameters, attribute_dicts, strict=True))


class _SyntheticValueRecorder(WeightReplacer):
    """Records the digests of the synthetic values that stripping generates; replaces nothing."""

    def __init__(self) -> None:
        super().__init__(keep=False)
        self.synthetic_digests: set[bytes] = set()
        self.last_digest = b""  # of the most recent array

    def get_replacement(self, array: ConstantArray, *, is_shape: bool = False) -> None:
        self.last_digest = compute_digest(array.payload)
        if (replacement := super().get_replacement(array)) is not None:
            self.synthetic_digests.add(compute_digest(replacement))


def _collect_constant_values(
    graph: GraphStructure, ir_objects: list[IrObject]
) -> dict[int, NodeAttribute]:
    """Return the value attribute of each constant, by node index.

    All synthetic values compare equal, because they depend only on the order of the constants.
    """
    recorder = _SyntheticValueRecorder()
    constant_rewriter = ConstantRewriter(recorder, set())
    string_editor = StringEditor(str, str, set())
    values = {}
    for index in (
        node_index for node_index, node in enumerate(graph.nodes) if node.opcode == "constant"
    ):
        # A detached clone prints with its resource. The bindings do not expose all value types.
        assembly = ir_objects[index].clone(ip=False).get_asm()
        if _ARRAY.search(assembly):
            recorder.last_digest = compute_digest(assembly.encode())
            with suppress(GraphError):
                text.rewrite_text(assembly.encode(), string_editor, constant_rewriter)
            values[index] = NodeAttribute("...", recorder.last_digest)
        elif splat := _SPLAT.search(assembly):
            values[index] = NodeAttribute(splat[1])
    return {
        index: REPLACED_VALUE if value.digest in recorder.synthetic_digests else value
        for index, value in values.items()
    }
