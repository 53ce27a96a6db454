"""Strip an HLO module: replace weights, redact strings and remove unknown fields.

The result is still a valid module.
"""

from bundler.graphs.clean.names import UniqueRenamer, collect_visited_strings, compute_replacements
from bundler.graphs.clean.shapes import FIRST_SHAPE_OPERAND, find_shape_sources
from bundler.graphs.clean.weights import WeightReplacer
from bundler.graphs.formats import EditFunction, RedactFunction, StrippedGraph
from bundler.graphs.hlo import literals
from bundler.graphs.hlo.editor import MessageEditor
from bundler.graphs.hlo.module import (
    EncodedInstruction,
    HloComputation,
    HloModule,
    encode_computation_chunks,
    to_local_id,
)
from bundler.graphs.hlo.schema import Proto, copy_message
from bundler.model.regex import LazyRegex

DROPPED_UNKNOWN_FIELDS = "debugging records and fields that this version does not know"
DROPPED_PAYLOADS = "opaque payloads"

_SHAPE_CONSUMER_OPCODE = LazyRegex("|".join(FIRST_SHAPE_OPERAND).encode())


def collect_strings(module: HloModule) -> list[str]:
    """Return each distinct string that `strip_module` passes to the redactor."""

    def visit_module(edit: EditFunction) -> None:
        editor = MessageEditor(edit, edit, set())
        editor.edit_message(copy_message(module.header))
        for computation in module.computations:
            editor.edit_message(copy_message(computation.header))
        for instruction in module.iter_instructions():
            editor.edit_message(instruction)

    return collect_visited_strings(visit_module)


def strip_module(module: HloModule, redact: RedactFunction, *, keep_weights: bool) -> StrippedGraph:
    """Return the stripped graph. `module` is not modified, and `redact` is called once."""
    texts = collect_strings(module)
    stripper = _ModuleStripper(
        texts, compute_replacements(texts, redact), WeightReplacer(keep=keep_weights)
    )
    data = stripper.encode_module(module)
    weights = stripper.weights
    return StrippedGraph(
        data, weights.replaced_count, weights.kept_count, tuple(sorted(stripper.dropped_content))
    )


def _find_shape_source_ids(computation: HloComputation) -> set[int]:
    """Return the `id` of each op in `computation` whose value flows into a shape operand."""
    if not any(
        _SHAPE_CONSUMER_OPCODE.search(op.encoded) for op in computation.ops
    ):  # avoids parsing
        return set()
    ops = {to_local_id(op.to_proto().id): op for op in computation.ops}

    def get_operands(instruction_id: int) -> list[int]:
        return [
            operand_id
            for operand_id in map(to_local_id, ops[instruction_id].to_proto().operand_ids)
            if operand_id in ops
        ]

    source_ids = find_shape_sources(
        ops, lambda instruction_id: ops[instruction_id].to_proto().opcode, get_operands
    )
    return {id(ops[instruction_id]) for instruction_id in source_ids}


class _ModuleStripper:
    def __init__(
        self, texts: list[str], replacements: dict[str, str], weights: WeightReplacer
    ) -> None:
        self.weights = weights
        self.dropped_content: set[str] = set()
        renamer = UniqueRenamer(texts, replacements, punctuation=".-")
        self._editor = MessageEditor(
            lambda text: replacements.get(text, text),
            renamer.rename_identifier,
            self.dropped_content,
        )
        self._payloads_in_use: set[int] = set()

    def encode_module(self, module: HloModule) -> bytes:
        chunks = []
        for computation in module.computations:
            shape_source_ids = _find_shape_source_ids(computation)
            ops = (
                self._strip_instruction(op, is_shape=id(op) in shape_source_ids)
                for op in computation.ops
            )
            chunks += encode_computation_chunks(
                self._redact_message(copy_message(computation.header)), ops
            )
        header = copy_message(module.header)
        for index, payload in enumerate(header.payloads):
            if payload and index not in self._payloads_in_use:
                header.payloads[index] = b""
                self.dropped_content.add(DROPPED_PAYLOADS)
        return b"".join([self._redact_message(header).SerializeToString(), *chunks])

    def _strip_instruction(self, op: EncodedInstruction, *, is_shape: bool) -> EncodedInstruction:
        instruction = op.to_proto()
        if instruction.HasField("backend_config_payload"):
            self._check_payload(instruction)
        encoded = self._redact_message(instruction).SerializeToString()
        if op.literal is None:
            return EncodedInstruction(encoded)
        literal = literals.rebuild_literal(
            op.literal, self.weights, self.dropped_content, is_shape=is_shape
        )
        return EncodedInstruction(encoded, literal)

    def _check_payload(self, instruction: Proto) -> None:
        """Remove the payload of `instruction` unless it is a custom call.

        The payload of a custom call is its configuration, and is redacted as such.
        """
        if instruction.opcode != "custom-call":
            instruction.ClearField("backend_config_payload")
            self.dropped_content.add(DROPPED_PAYLOADS)
        elif instruction.backend_config_payload.HasField("id"):
            self._payloads_in_use.add(instruction.backend_config_payload.id)

    def _redact_message(self, message: Proto) -> Proto:
        size = message.ByteSize()
        message.DiscardUnknownFields()
        if message.ByteSize() != size:
            self.dropped_content.add(DROPPED_UNKNOWN_FIELDS)
        self._editor.edit_message(message)
        return message
