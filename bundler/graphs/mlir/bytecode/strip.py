"""Strip MLIR bytecode. Every table keeps its order, so the operations section is unchanged."""

from collections.abc import Iterator

from bundler.graphs.clean.arrays import ConstantArray
from bundler.graphs.clean.weights import (
    DROPPED_UNKNOWN_CONSTANT,
    MAX_SETTING_FLOATS,
    WeightReplacer,
    is_small_index,
)
from bundler.graphs.errors import CorruptGraphError
from bundler.graphs.mlir import text
from bundler.graphs.mlir.bytecode.container import (
    BytecodeSection,
    UnsupportedBytecodeError,
    encode_signed_varint,
    encode_strings,
)
from bundler.graphs.mlir.bytecode.entries import BytecodeEntry, EntryKind, encode_entries
from bundler.graphs.mlir.bytecode.module import KEYWORD_KEY, LOCATION_KEY, BytecodeModule
from bundler.graphs.mlir.constants import (
    ConstantRewriter,
    is_structural_array,
    parse_array_type,
    replace_stored_payload,
)
from bundler.graphs.mlir.string_editor import SYMBOL_KEY, StringEditor
from bundler.graphs.wire import Buffer
from bundler.model.regex import LazyRegex

_KNOWN_PRODUCER = LazyRegex(r"(?:MLIR|StableHLO_v)[\d.]+(?:git)?")
_OPERATION_NAME = LazyRegex(r"[A-Za-z_][\w$.]{0,127}")
_NAME = LazyRegex(r"[\w$.<>-]{1,128}")


def visit_strings(module: BytecodeModule, string_editor: StringEditor) -> None:
    """Pass every string in `module` to `string_editor`."""
    _edit_producer(module, string_editor)
    list(_iter_edited_strings(module, string_editor))
    for entry in (*module.entries.attributes, *module.entries.types):
        if entry.kind is EntryKind.TEXT:
            text.rewrite_text(entry.get_text(), string_editor)


def strip_module(
    module: BytecodeModule,
    string_editor: StringEditor,
    weights: WeightReplacer,
    dropped_content: set[str],
) -> bytes:
    """Serialize `module` with its strings edited and its weights replaced.

    Removed content is recorded in `dropped_content`.
    """
    constant_rewriter = ConstantRewriter(weights, dropped_content)

    def rewrite_text_entry(entry: BytecodeEntry) -> BytecodeEntry:
        if entry.kind is not EntryKind.TEXT:
            return entry
        return entry._replace(
            data=text.rewrite_text(entry.get_text(), string_editor, constant_rewriter) + b"\0"
        )

    array_rewriter = _ArrayRewriter(module, weights, dropped_content)
    sections = encode_entries(
        list(map(rewrite_text_entry, array_rewriter.rewrite_attributes())),
        list(map(rewrite_text_entry, module.entries.types)),
    )
    sections[BytecodeSection.RESOURCES] = list(array_rewriter.iter_resource_chunks())
    sections[BytecodeSection.STRINGS] = encode_strings(
        list(_iter_edited_strings(module, string_editor))
    )
    return module.container.to_bytes(_edit_producer(module, string_editor), sections)


def _edit_producer(module: BytecodeModule, string_editor: StringEditor) -> str:
    producer = module.container.producer
    return (
        producer if _KNOWN_PRODUCER.fullmatch(producer) else string_editor.edit_location(producer)
    )


def _iter_edited_strings(module: BytecodeModule, string_editor: StringEditor) -> Iterator[str]:
    """Yield the edited string table. All uses share a string, so the strictest edit applies."""
    keys = module.collect_string_keys()
    reserved_indices = set()
    for name in (*module.dialects.names, *(name for _, name in module.dialects.operations)):
        keys[name].add(KEYWORD_KEY)
        if _OPERATION_NAME.fullmatch(module.strings[name]):  # renaming it would change the graph
            reserved_indices.add(name)
    for index, string in enumerate(module.strings):
        yield (
            string
            if index in reserved_indices
            else _edit_string(string, keys.get(index, set()), string_editor)
        )


def _edit_string(string: str, keys: set[str], string_editor: StringEditor) -> str:
    if KEYWORD_KEY in keys:
        return string_editor.edit_keyword(string)
    if SYMBOL_KEY in keys or (not keys and _NAME.fullmatch(string)):
        return string_editor.edit_symbol(string)
    if setting_keys := sorted(keys - {LOCATION_KEY}):
        edits = [string_editor.edit_value(key, string) for key in setting_keys]
        return next((edited for edited in edits if edited != string), string)
    return string_editor.edit_location(string)


class _ArrayRewriter:
    """Replaces array values in attributes and resources."""

    def __init__(
        self, module: BytecodeModule, weights: WeightReplacer, dropped_content: set[str]
    ) -> None:
        self._module = module
        self._entries = module.entries
        self._weights = weights
        self._dropped_content = dropped_content

    def rewrite_attributes(self) -> list[BytecodeEntry]:
        """Return the attribute table with its array values replaced."""
        attributes = list(self._entries.attributes)
        for index, entry in enumerate(self._entries.attributes):
            if entry.kind in (EntryKind.DENSE, EntryKind.DENSE_ARRAY):
                attributes[index] = self._rewrite_dense(index, entry)
            elif entry.kind is EntryKind.LIST:
                for item, replacement in self._rewrite_float_list(
                    entry.open_fields().read_varint_list()
                ):
                    attributes[item] = replacement
        return attributes

    def iter_resource_chunks(self) -> Iterator[Buffer]:
        """Yield the chunks of the resource section.

        Each keeps its size, and therefore its alignment.
        """
        users = {}
        for index, entry in enumerate(self._entries.attributes):
            if entry.kind is EntryKind.RESOURCE:
                fields = entry.open_fields()
                type_text = self._entries.format_type(fields.read_varint())
                users[fields.read_varint()] = index, type_text
        section = self._module.container.open_section(BytecodeSection.RESOURCES)
        handle = 0
        for resource in self._module.resources:
            yield section.read_bytes(resource.end_offset - len(resource.blob) - section.offset)
            blob = section.read_bytes(len(resource.blob))
            if blob and not resource.is_external and handle in users:
                yield self._replace_payload(*users[handle], blob) or blob
            elif blob.tobytes().strip(b"\0"):
                self._dropped_content.add(DROPPED_UNKNOWN_CONSTANT)
                yield bytes(len(blob))
            else:
                yield blob
            if not resource.is_external:
                handle += 1

    def _rewrite_dense(self, index: int, entry: BytecodeEntry) -> BytecodeEntry:
        fields = entry.open_fields()
        type_text = self._entries.format_type(fields.read_varint())
        if entry.kind is EntryKind.DENSE_ARRAY:
            type_text = f"{fields.read_varint()}x{type_text}"
        payload = fields.read_blob()
        fields.check_exhausted()
        is_dimensions = entry.kind is EntryKind.DENSE_ARRAY or type_text.endswith("index")
        if is_dimensions and is_small_index(_parse_constant_type(type_text)):
            return entry
        if (replacement := self._replace_payload(index, type_text, payload)) is None:
            return entry
        return entry._replace(data=bytes(entry.data[: -len(payload)]) + replacement)

    def _replace_payload(self, index: int, type_text: str, payload: Buffer) -> bytes | None:
        empty_array = _parse_constant_type(type_text)
        if any(
            is_structural_array(key, empty_array)
            for key in self._module.attribute_keys.get(index, ())
        ):
            return None
        is_shape = index in self._module.shape_attributes
        return replace_stored_payload(empty_array, payload, self._weights, is_shape=is_shape)

    def _rewrite_float_list(self, items: list[int]) -> Iterator[tuple[int, BytecodeEntry]]:
        """Yield replacements for the floats in `items`: a long list of scalars is treated as an
        array.
        """
        attributes = self._entries.attributes
        floats = [item for item in items if attributes[item].kind is EntryKind.FLOAT]
        if len(floats) <= MAX_SETTING_FLOATS:
            return
        by_type: dict[int, list[int]] = {}
        for item in dict.fromkeys(floats):
            by_type.setdefault(attributes[item].open_fields().read_varint(), []).append(item)
        for float_type, members in by_type.items():
            yield from self._rewrite_float_group(
                _parse_constant_type(self._entries.format_type(float_type)), members
            )

    def _rewrite_float_group(
        self, empty_array: ConstantArray, items: list[int]
    ) -> Iterator[tuple[int, BytecodeEntry]]:
        width = empty_array.type.width
        prefixes = []
        payload = bytearray()
        for item in items:
            entry = self._entries.attributes[item]
            fields = entry.open_fields()
            fields.read_varint()
            prefixes.append(bytes(entry.data[: fields.offset]))
            bits = fields.read_byte() if width == 1 else fields.read_signed_varint()
            payload += (bits % (1 << 8 * width)).to_bytes(width, "little")
        replacement = self._weights.get_replacement(
            ConstantArray(empty_array.type, (len(items),), bytes(payload))
        )
        for index, item in enumerate(items if replacement else ()):
            value = (replacement or b"")[index * width : (index + 1) * width]
            if width > 1:
                value = encode_signed_varint(int.from_bytes(value, "little"))
            yield item, self._entries.attributes[item]._replace(data=prefixes[index] + value)


def _parse_constant_type(type_text: str) -> ConstantArray:
    try:
        return parse_array_type(type_text)
    except CorruptGraphError:
        raise UnsupportedBytecodeError("a constant of an unknown type") from None
