"""Edit every string in a protobuf message. Following the schema covers every field."""

from functools import cache
from typing import Any

from google.protobuf.message import Message

from bundler.graphs.clean.settings import SettingEditor
from bundler.graphs.formats import EditFunction, PrivateName
from bundler.graphs.hlo.schema import Proto
from bundler.model.regex import LazyRegex

# XLA opcodes. A username can be `dot`, but a graph with a redacted opcode does not load.
_OPCODES = """abs acos acosh add add-dependency after-all all-gather all-gather-done
    all-gather-start all-reduce all-reduce-done all-reduce-start all-to-all and asin asinh
    async-done async-start async-update atan2 atanh batch-norm-grad batch-norm-inference
    batch-norm-training bitcast bitcast-convert broadcast call cbrt ceil cholesky clamp
    collective-broadcast collective-permute collective-permute-done collective-permute-start compare
    complex concatenate conditional constant convert convolution copy copy-done copy-start cosh
    cosine count-leading-zeros custom-call divide domain dot dynamic-reshape dynamic-slice
    dynamic-update-slice erf exponential exponential-minus-one fft floor fusion gather
    get-dimension-size get-tuple-element imag infeed iota is-finite log log-plus-one logistic map
    maximum minimum multiply negate not opt-barrier or outfeed pad parameter partition-id popcnt
    power ragged-all-to-all ragged-dot real recv recv-done reduce reduce-precision reduce-scatter
    reduce-window remainder replica-id reshape reverse rng rng-bit-generator
    rng-get-and-update-state round-nearest-afz round-nearest-even rsqrt scaled-dot scan scatter
    select select-and-scatter send send-done set-dimension-size shift-left shift-right-arithmetic
    shift-right-logical sign sine sinh slice sort sqrt stochastic-convert subtract tan tanh topk
    transpose triangular-solve tuple while xor"""

# The values of each field that are never passed to the redactor.
_RESERVED_VALUES = {
    "opcode": set(_OPCODES.split()),
    "comparison_direction": {"EQ", "NE", "GE", "GT", "LE", "LT"},
    "comparison_type": {"FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"},
    "comparison_order": {"TOTAL", "PARTIAL", "WEAK", "TOTALORDER", "PARTIALORDER"},
    "fusion_kind": {"kLoop", "kInput", "kOutput", "kCustom"},
    "execution_thread": {"main"},
    "async_execution_thread": {"main"},
}

_OPCODE_SYNTAX = LazyRegex(r"[a-z]+\d?(?:-[a-z]+)*")
_UNIQUE_NAME_FIELDS = {"name", "entry_computation_name", "instruction_name", "deduplicated_name"}
_PRIVATE_NAME_FIELDS = _UNIQUE_NAME_FIELDS | {
    "op_name",
    "op_type",
    "scheduling_name",
    "parameter_names",
    "source_file",
    "file_names",
    "function_names",
}


class MessageEditor:
    """Replaces each string with `edit(text)`, and each unique name with `rename(name)`."""

    def __init__(self, edit: EditFunction, rename: EditFunction, dropped_content: set[str]) -> None:
        self._edit = edit
        self._rename = rename
        setting_editor = SettingEditor(edit, dropped_content)
        self._edit_config = cache(setting_editor.edit_config)  # kernel calls repeat
        self._edit_attribute = cache(setting_editor.edit_attribute)

    def edit_message(self, message: Proto) -> None:
        """Edit all strings of `message` in place, recursively."""
        for field, value in message.ListFields():
            if not _has_string_fields(field):
                continue
            if field.name == "frontend_attributes":
                for pair in value.map:
                    pair.value = self._edit_attribute(pair.key, pair.value)
                    pair.key = self._edit_string("key", pair.key)
            elif isinstance(value, str | bytes):
                setattr(message, field.name, self._edit_string(field.name, value))
            elif field.message_type is None:
                value[:] = [self._edit_string(field.name, item) for item in value]
            elif isinstance(value, Message):
                self.edit_message(value)
            else:
                for child in value:
                    self.edit_message(child)

    def _edit_string(self, field: str, value: str | bytes) -> str | bytes:
        if isinstance(value, bytes):
            return self._edit_config(value)
        if not value or value in _RESERVED_VALUES.get(field, ()):
            return value
        if field == "opcode" and _OPCODE_SYNTAX.fullmatch(value):  # from a newer XLA
            return value
        if field in _PRIVATE_NAME_FIELDS:
            if _is_generated_name(value):
                return value
            value = PrivateName(value)
        return self._rename(value) if field in _UNIQUE_NAME_FIELDS else self._edit(value)


def _is_generated_name(name: str) -> bool:
    """Return whether `name` is like `add.5`, as most are, and so reveals only the opcode."""
    opcode, _, number = name.partition(".")
    return opcode in _RESERVED_VALUES["opcode"] and (number.isdecimal() or not number)


@cache
def _has_string_fields(field: Any, ancestors: frozenset[Any] = frozenset()) -> bool:
    message = field.message_type
    if message is None:
        return field.type in (field.TYPE_STRING, field.TYPE_BYTES)
    return message not in ancestors and any(
        _has_string_fields(nested_field, ancestors | {message}) for nested_field in message.fields
    )
