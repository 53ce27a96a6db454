"""Format instructions in a syntax close to XLA's, without metadata or array values."""

from collections.abc import Callable, Iterable
from typing import Any

from bundler.graphs.clean.elements import ELEMENT_TYPES, OPAQUE, TOKEN, TUPLE
from bundler.graphs.hlo.literals import parse_array
from bundler.graphs.hlo.module import EncodedInstruction
from bundler.graphs.hlo.schema import Proto
from bundler.graphs.wire import Buffer
from bundler.model.regex import LazyRegex

# Fields that identify an instruction, link it to others, or contain only metadata.
IDENTITY_FIELDS = (
    "name",
    "id",
    "operand_ids",
    "control_predecessor_ids",
    "called_computation_ids",
    "metadata",
    "original_value",
    "parameter_number",
)
_NON_ATTRIBUTE_FIELDS = {*IDENTITY_FIELDS, "opcode", "shape", "frontend_attributes"}
_SHORT_SETTING = LazyRegex(rb"[\w\".,-]{1,8}")  # too short to contain encoded data
_NON_ARRAY_TYPE_NAMES = {TOKEN: "token", OPAQUE: "opaque"}
_CALLEE_ROLES = {"while": ("body", "condition"), "select-and-scatter": ("select", "scatter")}


def format_instruction(op: EncodedInstruction, operands: list[str], callees: list[str]) -> str:
    """Format `op` as one line of HLO text, given the names of its `operands` and `callees`."""
    instruction = op.to_proto()
    if instruction.opcode == "parameter":
        arguments = str(instruction.parameter_number)
    elif instruction.opcode == "constant":
        arguments = format_scalar(op.literal) or "{...}"
    else:
        arguments = ", ".join(f"%{name}" for name in operands)
    shape = format_shape(instruction.shape, layout=True)
    parts = [f"%{instruction.name} = {shape} {instruction.opcode}({arguments})"]
    parts += [f"{name}={text}" for name, text in format_attributes(instruction).items()]
    roles = _CALLEE_ROLES.get(instruction.opcode, ("to_apply",))
    if len(callees) == len(roles):
        parts += [f"{role}=%{name}" for role, name in zip(roles, callees, strict=True)]
    elif callees:
        parts.append("called_computations=" + _format_list(f"%{name}" for name in callees))
    return ", ".join(parts)


def format_scalar(literal: Buffer | None) -> str | None:
    """Format the value of `literal`, or return None if it is not a decodable scalar."""
    array = None if literal is None else parse_array(literal)
    if array is None or array.dimensions or not array.is_well_formed():
        return None
    value = array.type.decode_value(bytes(array.payload))
    if array.type.name == "pred":
        return "true" if value else "false"
    if isinstance(value, float):
        return f"{value:g}"
    return None if value is None else str(value)


def format_shape(shape: Proto, *, layout: bool = False) -> str:
    """Format `shape` as XLA does, including the dimension order if `layout` is true."""
    if shape.element_type == TUPLE:
        elements = (format_shape(element, layout=layout) for element in shape.tuple_shapes)
        return f"({', '.join(elements)})"
    element = ELEMENT_TYPES.get(shape.element_type)
    name = element.name if element else _NON_ARRAY_TYPE_NAMES.get(shape.element_type, "unknown")
    dynamic_axes = {
        axis for axis, is_dynamic in enumerate(shape.is_dynamic_dimension) if is_dynamic
    }
    sizes = (
        f"<={size}" if axis in dynamic_axes else str(size)
        for axis, size in enumerate(shape.dimensions)
    )
    text = f"{name}[{','.join(sizes)}]"
    if layout and shape.layout.minor_to_major:
        text += _format_list(shape.layout.minor_to_major)
    return text


def format_attributes(instruction: Proto) -> dict[str, str]:
    """Return the formatted attributes of `instruction` by name. Opaque settings are `...`."""
    attributes = {}
    for field, value in instruction.ListFields():
        if field.name in _FIELD_FORMATTERS:
            name, format_field = _FIELD_FORMATTERS[field.name]
            attributes[name] = format_field(value)
        elif field.name in _FLATTENED_FIELDS:
            attributes |= {
                nested_field.name: _format_value(nested_value)
                for nested_field, nested_value in value.ListFields()
            }
        elif field.name not in _NON_ATTRIBUTE_FIELDS:
            attributes[field.name] = _format_value(value)
    if instruction.opcode == "get-tuple-element":
        attributes.setdefault("index", "0")
    for name, default in _DEFAULT_VALUE_PATTERNS.items():
        if name in attributes and default.fullmatch(attributes[name]):
            del attributes[name]
    return {name: text for name, text in attributes.items() if text != "{}"}


def format_setting(setting: bytes) -> str:
    """Return `setting` as text if it is short and plain, otherwise `...`."""
    return setting.decode() if _SHORT_SETTING.fullmatch(setting) else "..."


def _format_value(value: Any) -> str:
    if isinstance(value, bytes):
        return format_setting(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.7g}"
    if isinstance(value, int | str):
        return str(value)
    if not hasattr(value, "ListFields"):
        return _format_list(value)
    if value.DESCRIPTOR.name == "Shape":
        return format_shape(value, layout=True)
    fields = [
        (field.name, field_value)
        for field, field_value in value.ListFields()
        if field.name != "metadata"
    ]
    if len(value.DESCRIPTOR.fields) == len(fields) == 1:
        return _format_value(fields[0][1])
    return (
        "{" + " ".join(f"{name}={_format_value(field_value)}" for name, field_value in fields) + "}"
    )


def _format_list(values: Iterable[Any]) -> str:
    return "{" + ",".join(map(_format_value, values)) + "}"


def _format_slice(axes: Iterable[Proto]) -> str:
    ranges = (
        f"[{axis.start}:{axis.limit}{f':{axis.stride}' if axis.stride != 1 else ''}]"
        for axis in axes
    )
    return "{" + ", ".join(ranges) + "}"


def _format_padding(config: Proto) -> str:
    return "x".join(
        f"{axis.edge_padding_low}_{axis.edge_padding_high}"
        + (f"_{axis.interior_padding}" if axis.interior_padding else "")
        for axis in config.dimensions
    )


def _format_window(window: Proto) -> str:
    axes = window.dimensions
    parts = (
        ("size", None, [axis.size for axis in axes]),
        ("stride", 1, [axis.stride for axis in axes]),
        ("pad", "0_0", [f"{axis.padding_low}_{axis.padding_high}" for axis in axes]),
        ("lhs_dilate", 1, [axis.base_dilation for axis in axes]),
        ("rhs_dilate", 1, [axis.window_dilation for axis in axes]),
        ("rhs_reversal", 0, [int(axis.window_reversal) for axis in axes]),
    )
    non_default_parts = [
        f"{name}={'x'.join(map(str, values))}"
        for name, default, values in parts
        if any(value != default for value in values)
    ]
    return "{" + " ".join(non_default_parts) + "}"


def _format_dimension_labels(dimension_numbers: Proto) -> str:
    def format_labels(prefix: str, **letters: str) -> str:
        spatial = getattr(dimension_numbers, f"{prefix}_spatial_dimensions")
        axes = [(axis, str(index)) for index, axis in enumerate(spatial)]
        axes += [
            (getattr(dimension_numbers, f"{prefix}_{role}_dimension"), letter)
            for letter, role in letters.items()
        ]
        return "".join(label for _, label in sorted(axes))

    kernel_labels = format_labels("kernel", i="input_feature", o="output_feature")
    input_labels = format_labels("input", b="batch", f="feature")
    output_labels = format_labels("output", b="batch", f="feature")
    return f"{input_labels}_{kernel_labels}->{output_labels}"


_FIELD_FORMATTERS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "slice_dimensions": ("slice", _format_slice),
    "padding_config": ("padding", _format_padding),
    "window": ("window", _format_window),
    "convolution_dimension_numbers": ("dim_labels", _format_dimension_labels),
    "tuple_index": ("index", _format_value),
    "comparison_direction": ("direction", _format_value),
    "comparison_type": ("type", _format_value),
    "comparison_order": ("order", _format_value),
    "gather_slice_sizes": ("slice_sizes", _format_value),
    "custom_call_target": ("custom_call_target", '"{}"'.format),
}
_FLATTENED_FIELDS = {
    "dot_dimension_numbers",
    "gather_dimension_numbers",
    "scatter_dimension_numbers",
    "precision_config",
}
_DEFAULT_VALUE_PATTERNS = {
    "feature_group_count": LazyRegex("1"),
    "batch_group_count": LazyRegex("1"),
    "operand_precision": LazyRegex("[{}0,]*"),
}
