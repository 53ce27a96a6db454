"""Replace the weights in MLIR text. Each constant keeps its syntax: list, hex or resource."""

import binascii
import re
import struct

from bundler.graphs.clean.arrays import ConstantArray
from bundler.graphs.clean.elements import ELEMENT_TYPES, ElementType
from bundler.graphs.clean.shapes import FIRST_SHAPE_OPERAND, find_shape_sources
from bundler.graphs.clean.weights import (
    DROPPED_UNKNOWN_CONSTANT,
    MAX_SETTING_FLOATS,
    WeightReplacer,
    is_small_index,
)
from bundler.graphs.errors import CorruptGraphError, GraphError
from bundler.graphs.mlir.string_editor import DEVICE_LIST_KEYS, STRUCTURE_KEY, to_hlo_opcode
from bundler.graphs.wire import Buffer
from bundler.model.regex import LazyRegex

Token = re.Match[bytes]

# Matches `: tensor<2x3xf32`; the group captures the dimensions and the element type.
_TYPE = rb"\s*:\s*(?:tensor|vector|memref)<(?P<%s>(?:\d{1,18}x){0,64}(?:complex<\w+>|\w+))"
_FLOAT_LITERAL = rb"-?\d{1,40}\.\d{0,40}(?:[eE][-+]?\d{1,4})?"
_NUMBER = LazyRegex(rb"true|false|-?0x[0-9A-Fa-f]{1,32}|%s|-?\d{1,40}" % _FLOAT_LITERAL)
_UNTYPED_FLOAT = LazyRegex(_FLOAT_LITERAL)
# The start of a non-numeric list item.
_NON_NUMERIC_ITEM = LazyRegex(
    rb"(?<=[\s,:()\[\]])(?!(?:%s)[\s,)\]>])[^\s,()\[\]>]" % _NUMBER.pattern
)

# Alternatives for a verbose pattern. The outermost group of each names the kind of token.
CONSTANT_TOKENS = rb"""
      (?P<splat> dense<\s*(?: %(number)s | \((?:%(number)s),\s*(?:%(number)s)\) )?\s*> )
    | (?P<hex> dense<"0x(?P<hex_values>[0-9A-Fa-f]*)"> %(hex_type)s )
    | (?P<list> dense<(?P<list_values>\[[^<>"]*)> %(list_type)s )
    | (?P<resource> dense_resource<(?P<resource_name>[\w$.]+|"[^"\n]*")> %(resource_type)s )
    | (?P<blob> (?<=:[ ])"0x(?P<blob_values>[0-9A-Fa-f]{8,})" )
    | (?P<array> array<(?P<array_type>\w+):(?P<array_values>[^<>"]*)> )
    | (?P<loose> (?<![\w.])(?:%(fraction)s(?:\s*:\s*-?\w+)?[\s,\[\]]{1,64}){%(max_floats)d,}
                %(fraction)s )
    | (?P<uncleanable> (?:dense|dense_resource|sparse|opaque)\s*< )
""" % {
    b"number": _NUMBER.pattern,
    b"fraction": _FLOAT_LITERAL,
    b"max_floats": MAX_SETTING_FLOATS,
    b"hex_type": _TYPE % b"hex_type",
    b"list_type": _TYPE % b"list_type",
    b"resource_type": _TYPE % b"resource_type",
}

_ALIGNMENT_DIGITS = 8  # a resource's data follows its alignment
_SHAPE_CONSUMER_OPCODE = LazyRegex("|".join(FIRST_SHAPE_OPERAND).replace("-", "_").encode())
_DEFINITION = LazyRegex(  # a value definition, up to the end of its operands
    rb"""^[ \t]* (?P<value>%[\w$.-]+) [ ]=[ ] "?(?P<operation>[\w.]+)"?
    (?P<operands>(?:(?!dense)[^\n:<{])*) (?: <?\{ value[ ]=[ ] )?""",
    re.VERBOSE | re.MULTILINE,
)
_VALUE_NAME = LazyRegex(rb"%[\w$.-]+")
_BOOLEAN_SPLATS = (b"\0", b"\1", b"\xff")
_TO_BITS = bytes.maketrans(b"\0\1", b"01")
_FROM_BITS = bytes.maketrans(b"01", b"\0\1")

_FIXED_WIDTH_FORMATS = {"pred": "B", "s32": "i", "s64": "q", "u32": "I", "u64": "Q"}
_ELEMENT_TYPES_BY_NAME = {
    element.name: (
        element._replace(width=struct.calcsize(code), format=code)
        if (code := _FIXED_WIDTH_FORMATS.get(element.name))
        else element
    )
    for element in ELEMENT_TYPES.values()
}
_XLA_NAMES = {"i1": "pred", "index": "s64", "complex<f32>": "c64", "complex<f64>": "c128"}


class UnreadableMlirError(GraphError):
    """The MLIR text contains a token that cannot be redacted."""

    def __init__(self, token: Token) -> None:
        line = token.string.count(b"\n", 0, token.start()) + 1
        super().__init__(
            f"line {line} of the MLIR text is corrupt, or contains a constant in a form that "
            "cannot be redacted; pass the graph as an HLO file instead"
        )


class ConstantRewriter:
    """Rewrites the constants of one file, in order of occurrence. `program` is the whole text."""

    def __init__(
        self, weights: WeightReplacer, dropped_content: set[str], program: bytes = b""
    ) -> None:
        self._shape_offsets = _find_shape_constant_offsets(program)
        self._weights = weights
        self._dropped_content = dropped_content
        self._resources: dict[str, ConstantArray] = {}

    def declare_resource(self, name: str, token: Token) -> None:
        """Record the type of the resource `name`, whose data is at the end of the file."""
        self._resources[name] = _parse_token_type(token, token["resource_type"])

    def rewrite_constant(self, token: Token, key: str) -> tuple[tuple[int, int], Buffer] | None:
        """Return a span of `token` and its replacement, or None if the constant is kept."""
        kind = token.lastgroup
        if kind == "splat":
            return None
        if kind == "blob":
            start, end = token.span("blob_values")
            span = start + _ALIGNMENT_DIGITS, end
            if key in self._resources:
                return self._rewrite_hex(token, span, self._resources[key])
            if end > span[0]:
                self._dropped_content.add(DROPPED_UNKNOWN_CONSTANT)
            return (start, end), b"01000000"
        if kind == "loose":
            return self._rewrite_list(
                token, token.span(), _parse_token_type(token, b"f32"), _UNTYPED_FLOAT
            )
        empty_array = _parse_token_type(token, token[f"{kind}_type"])
        span = token.span(f"{kind}_values")
        if kind != "hex" and _NON_NUMERIC_ITEM.search(token.string, span[0], span[1] + 1):
            raise UnreadableMlirError(token)
        is_dimensions = kind == "array" or token[f"{kind}_type"].endswith(b"index")
        if is_structural_array(key, empty_array) or (
            is_dimensions and _is_short_index_list(token, span, empty_array)
        ):
            return None
        return (
            self._rewrite_hex(token, span, empty_array)
            if kind == "hex"
            else self._rewrite_list(token, span, empty_array)
        )

    def _rewrite_hex(
        self, token: Token, span: tuple[int, int], empty_array: ConstantArray
    ) -> tuple[tuple[int, int], bytes] | None:
        try:
            payload = binascii.a2b_hex(memoryview(token.string)[span[0] : span[1]])
            is_shape = token.start() in self._shape_offsets
            replacement = replace_stored_payload(
                empty_array, payload, self._weights, is_shape=is_shape
            )
        except binascii.Error, CorruptGraphError:
            raise UnreadableMlirError(token) from None
        del payload  # can be large
        return None if replacement is None else (span, binascii.b2a_hex(replacement).upper())

    def _rewrite_list(
        self,
        token: Token,
        span: tuple[int, int],
        empty_array: ConstantArray,
        number_pattern: LazyRegex[bytes] = _NUMBER,
    ) -> tuple[tuple[int, int], bytes] | None:
        text = token.string[span[0] : span[1]]
        element = empty_array.type
        payload = bytearray()
        ordinals = dict[bytes, int]()
        for match in number_pattern.finditer(text):
            payload += _encode_number(match[0], element, ordinals)
        array = ConstantArray(
            element, empty_array.dimensions or (len(payload) // element.width,), bytes(payload)
        )
        if not array.is_well_formed():
            raise UnreadableMlirError(token)
        replacement = self._weights.get_replacement(
            array, is_shape=token.start() in self._shape_offsets
        )
        if replacement is None:
            return None
        value_width = element.width // element.component_count
        values = (
            replacement[start : start + value_width]
            for start in range(0, len(replacement), value_width)
        )
        output = bytearray()
        copied_offset = 0
        for match, value in zip(number_pattern.finditer(text), values, strict=True):
            output += text[copied_offset : match.start()] + _format_element(value, element)
            copied_offset = match.end()
        return span, bytes(output) + text[copied_offset:]


def is_structural_array(key: str, empty_array: ConstantArray) -> bool:
    """Return whether an array under the attribute `key` lists dimensions or devices, not data."""
    if key in DEVICE_LIST_KEYS:
        return empty_array.type.is_index
    return is_small_index(empty_array) and bool(STRUCTURE_KEY.search(key))


def parse_array_type(type_text: str) -> ConstantArray:
    """Parse `type_text`, such as `2x3xf32`, into an array with an empty payload."""
    *dimensions, name = re.split(r"(?<=\d)x", type_text)
    name = _XLA_NAMES.get(name) or re.sub("^s?i", "s", name.lower()).replace("ui", "u")
    if name not in _ELEMENT_TYPES_BY_NAME or not all(map(str.isdecimal, dimensions)):
        raise CorruptGraphError
    return ConstantArray(_ELEMENT_TYPES_BY_NAME[name], tuple(map(int, dimensions)), b"")


def replace_stored_payload(
    empty_array: ConstantArray, payload: Buffer, weights: WeightReplacer, *, is_shape: bool
) -> bytes | None:
    """Return a synthetic payload of the same length as `payload`, or None if it is kept."""
    stored_bytes = len(payload)
    is_packed = (
        empty_array.type.name == "pred"
        and stored_bytes == (empty_array.size + 7) // 8 != empty_array.size
    )
    if stored_bytes == empty_array.type.width and (not is_packed or payload in _BOOLEAN_SPLATS):
        return None
    if is_packed:  # one bit per element
        bits = f"{int.from_bytes(payload, 'little'):0{8 * stored_bytes}b}"
        payload = bits[::-1][: empty_array.size].encode().translate(_FROM_BITS)
    elif stored_bytes != empty_array.type.width * empty_array.size:
        raise CorruptGraphError
    replacement = weights.get_replacement(empty_array._replace(payload=payload), is_shape=is_shape)
    if replacement and is_packed:
        return int(replacement.translate(_TO_BITS)[::-1], 2).to_bytes(stored_bytes, "little")
    return replacement


def _find_shape_constant_offsets(program: bytes) -> set[int]:
    """Return the start offsets of the constants in `program` that define a tensor shape."""
    if not _SHAPE_CONSUMER_OPCODE.search(program):
        return set()
    latest_definitions: dict[bytes, int] = {}  # value names repeat across functions
    opcodes = {0: "parameter"}
    operands: dict[int, list[int]] = {0: []}
    for line in _DEFINITION.finditer(program):
        opcodes[line.end()] = to_hlo_opcode(line["operation"].decode())
        operands[line.end()] = [
            latest_definitions.get(name, 0) for name in _VALUE_NAME.findall(line["operands"])
        ]
        latest_definitions[line["value"]] = line.end()
    return find_shape_sources(opcodes, opcodes.__getitem__, operands.__getitem__)


def _is_short_index_list(token: Token, span: tuple[int, int], empty_array: ConstantArray) -> bool:
    """Return whether `span` is a small index array.

    `array<i64: ...>` does not declare its length, so its items are counted.
    """
    length = token.string.count(b",", *span) + 1
    return is_small_index(empty_array._replace(dimensions=empty_array.dimensions or (length,)))


def _parse_token_type(token: Token, type_text: bytes) -> ConstantArray:
    try:
        return parse_array_type(type_text.decode())
    except CorruptGraphError:
        raise UnreadableMlirError(token) from None


def _encode_number(number: bytes, element: ElementType, ordinals: dict[bytes, int]) -> bytes:
    """Encode the literal `number` as `element`.

    A value that `struct` cannot pack is encoded as its ordinal: it only has to be distinct.
    """
    width = element.width // element.component_count
    if number in (b"true", b"false"):
        bits = int(number == b"true")
    elif b"." not in number:
        bits = int(number, 16 if b"x" in number else 10)
    elif packed := element.encode_value(float(number)):
        return packed
    else:
        bits = ordinals.setdefault(number, len(ordinals))
    return (bits % (1 << 8 * width)).to_bytes(width, "little")


def _format_element(value: bytes, element: ElementType) -> bytes:
    bits = int.from_bytes(value, "little")
    if element.name == "pred":
        return b"true" if bits else b"false"
    if element.name.startswith(("s", "u")):
        return b"%d" % bits
    return repr(element.decode_value(value)).encode() if element.format else b"0x%X" % bits
