"""Map the operation tag in a compiler error to an instruction and its user source line."""

import re

from bundler.graphs.structure import GraphStructure
from bundler.model.regex import LazyRegex
from bundler.model.report import GraphOperation, Instruction, SourceLocation

_INPUT_TAG = LazyRegex(r"(input\d+)(?:_set)?")
# Opcodes that a framework inserts before an operation, in the same scope, to adapt its operands.
_OPERAND_ADAPTER_OPCODES = ("broadcast", "constant", "convert", "reshape")


def find_node(graph: GraphStructure, tag: str) -> int | None:
    """Return the index of the node that `tag` most likely names, or None.

    A tag is `<scope>_<name>`. Both parts can contain underscores, so it cannot be split.
    """
    tag = tag.strip().removeprefix("%")
    if not tag:
        return None
    if (input_match := _INPUT_TAG.fullmatch(tag)) and input_match[1] in graph.get_inputs():
        return graph.get_inputs()[input_match[1]]
    scopes = [graph.get_scope(index) for index in range(len(graph.nodes))]
    opcode_or_scope_matches = []
    name_matches = []
    for index, (node, scope) in enumerate(zip(graph.nodes, scopes, strict=True)):
        if tag in (node.opcode, scope):
            opcode_or_scope_matches.append(index)
        elif tag == f"{scope}_{node.name}":
            return index
        elif node.name and f"_{tag}".endswith(f"_{node.name}"):
            name_matches.append(index)
    if not graph.has_compiler_names:
        return _select_unambiguous_node(
            graph, opcode_or_scope_matches or name_matches or _match_by_scope(graph, scopes, tag)
        )
    if len(opcode_or_scope_matches) > 1:
        return None
    return max(
        opcode_or_scope_matches or name_matches,
        key=lambda match_index: len(graph.nodes[match_index].name),
        default=None,
    )


def _match_by_scope(graph: GraphStructure, scopes: list[str], tag: str) -> list[int]:
    """Return the best matches for a compiler-generated `tag`.

    The tag is `<scope>_<opcode>.<number>`, or a part of that. The scopes of an inlined function
    follow those of its caller.
    """
    stem = re.sub(r"\.\d+$", "", tag).replace("-", "_")
    ranks: dict[int, tuple[int, bool, bool]] = {}
    for index, node in enumerate(graph.nodes):
        scope = scopes[index]
        _, separator, name = f"/{tag}".rpartition(f"/{scope}_")
        is_in_scope = bool(scope and separator and "/" not in name)
        is_opcode_match = f"_{stem}".endswith(f"_{node.opcode.replace('-', '_')}")
        if node.opcode not in ("parameter", "tuple") and (is_in_scope or is_opcode_match):
            depth = len(scope) if is_in_scope else 0
            ranks[index] = depth, is_opcode_match, node.opcode not in _OPERAND_ADAPTER_OPCODES
    best_rank = max(ranks.values(), default=None)
    return [index for index, rank in ranks.items() if rank == best_rank]


def _select_unambiguous_node(graph: GraphStructure, nodes: list[int]) -> int | None:
    """Return the first of `nodes`, or None unless they all have the same source line.

    Layers repeat, so the first node represents all nodes from its line.
    """
    nodes = [node for node in nodes if graph.nodes[node].body not in graph.atomic_bodies] or nodes
    if len(nodes) > 1:
        source = _find_source(graph, nodes[0])
        if not source or any(_find_source(graph, node) != source for node in nodes):
            return None
    return next(iter(nodes), None)


def locate_instruction(
    graph: GraphStructure, tag: str
) -> tuple[Instruction, SourceLocation | None] | None:
    """Return the instruction that `tag` names and its user source line, or None."""
    if (located_node := find_node(graph, tag)) is None:
        return None

    def build_operation(node: int) -> GraphOperation:
        return GraphOperation(
            graph.nodes[node].name, graph.nodes[node].opcode, graph.format_shape(node)
        )

    operands = tuple(map(build_operation, graph.nodes[located_node].operands))
    users = tuple(map(build_operation, graph.users[located_node]))
    return Instruction(
        build_operation(located_node), operands, users, graph.format_instruction(located_node)
    ), _find_source(graph, located_node)


def _find_source(graph: GraphStructure, node: int) -> SourceLocation | None:
    """Return the user source line of `node`.

    A library function has no user source line, so use that of its only caller. For an input, use
    the line of its first user.
    """
    is_input_without_source = graph.nodes[node].opcode == "parameter" and not graph.get_source(node)
    if is_input_without_source and (
        user_source := next(filter(None, map(graph.get_source, graph.users[node])), None)
    ):
        return user_source
    while not (source := graph.get_source(node)):
        callers = graph.callers[graph.nodes[node].body]
        if len(callers) != 1:
            return None
        node = callers[0]
    return source
