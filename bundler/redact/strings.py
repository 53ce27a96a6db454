"""The strings of reports, graphs and file names, each with its kind."""

from collections.abc import Callable, Iterable
from functools import cache
from itertools import pairwise
from typing import Any, Literal, NamedTuple, cast, get_args, get_origin, get_type_hints

from msgspec import Struct
from msgspec.structs import replace

from bundler.graphs.formats import PrivateName
from bundler.model.regex import LazyRegex
from bundler.model.report import (
    Answer,
    Arguments,
    Baseline,
    Failure,
    GraphOperation,
    IssueDetails,
    KeepChoices,
    Package,
    Reproducer,
    Run,
    SourceLocation,
    StackFrame,
)
from bundler.model.text_kinds import TextKind
from bundler.redact.names.classifier import is_public_file

_ANONYMOUS_FUNCTIONS = (
    "<module>",
    "<lambda>",
    "<genexpr>",
    "<listcomp>",
    "<dictcomp>",
    "<setcomp>",
)


class ContextString(NamedTuple):
    """A string, its kind, and a prefix that gives context to the rules but is not output."""

    prefix: str
    text: str
    kind: TextKind = TextKind.PLAIN


_NO_CONTEXT = ContextString("", "")


def encode_text(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def list_file_name_strings(paths: Iterable[str]) -> list[ContextString]:
    """Return the base name of each of `paths`, marked as a name that the user chose."""
    return [ContextString("", path.rpartition("/")[2], TextKind.NAME) for path in paths]


def list_graph_strings(texts: Iterable[str]) -> list[ContextString]:
    """Return a graph's `texts`, with its scopes, files and functions marked as names.

    The words of the other strings must stay valid for the compiler.
    """
    return [
        ContextString("", text, TextKind.NAME if isinstance(text, PrivateName) else TextKind.PLAIN)
        for text in texts
    ]


def map_strings[T](
    value: T,
    transform: Callable[[ContextString], str],
    hint: Any = Any,
    context: ContextString = _NO_CONTEXT,
) -> T:
    """Return `value` with `transform` applied to each string that its type does not exempt."""
    result: Any = value
    if isinstance(value, Struct):
        fields = {
            name: map_strings(
                getattr(value, name), transform, field_hint, _get_context(value, name)
            )
            for name, field_hint in _get_field_types(type(value)).items()
        }
        result = replace(value, **fields)
    elif isinstance(value, str):
        if not _is_exempt(value, hint):
            result = transform(context._replace(text=value))
    elif isinstance(value, dict):
        result = {
            transform(ContextString("", name)): map_strings(
                item, transform, context=ContextString(f"{name}=", "")
            )
            for name, item in value.items()
        }
    elif isinstance(value, tuple) and hint == Arguments:
        result = tuple(
            transform(ContextString(f"{previous} ", argument))
            for previous, argument in pairwise(["", *value])
        )
    elif isinstance(value, tuple):
        result = tuple(map_strings(item, transform, hint, context) for item in value)
    elif not isinstance(value, int | float | None):
        raise TypeError(f"a report cannot hold {type(value).__name__}, which cannot be redacted")
    return cast(T, result)


def _get_context(record: Struct, field: str) -> ContextString:
    """Return the prefix and the kind of the strings in `field` of `record`."""
    kind = _get_text_kind(record, field)
    if isinstance(record, Package) and field == "name" and record.source in ("pip", "log"):
        return ContextString("No module named ", "")
    if isinstance(record, Failure) and field == "message" and "NCC_" in (record.code or ""):
        return ContextString(f"[{record.code}] ", "", kind)  # shows that the compiler wrote it
    return ContextString(f"{field}: " if kind is TextKind.PLAIN else "", "", kind)


def _get_text_kind(record: Struct, field: str) -> TextKind:
    match record, field:
        case (
            (SourceLocation() | StackFrame(), "file")
            | (GraphOperation(), "name")
            | (IssueDetails(model_from_logs=True), "model")
            | (_, "operation")
        ):
            return TextKind.NAME
        case StackFrame(function=name), "function" if name in _ANONYMOUS_FUNCTIONS:
            return TextKind.PLAIN
        case StackFrame(file=file), "function" if not is_public_file(encode_text(file)):
            return TextKind.NAME
        case Failure(recognised=is_recognised), "message":
            return TextKind.MESSAGE if is_recognised else TextKind.OUTPUT
        case Baseline(), "failure":
            return TextKind.MESSAGE
        case Reproducer(path=path), "text" if not path.endswith(".py"):
            return TextKind.COMMAND
        case Run(), "command" | "python_command":
            return TextKind.COMMAND
        case (IssueDetails() | KeepChoices(), _) | (Answer(), "answer"):
            return TextKind.TYPED
    return TextKind.PLAIN


@cache
def _get_field_types(record: type[Struct]) -> dict[str, Any]:
    hints = get_type_hints(record, include_extras=True)
    return {name: hints[name] for name in record.__struct_fields__}


def _is_exempt(text: str, hint: Any) -> bool:
    if get_origin(hint) is Literal:
        return text in get_args(hint)
    if isinstance(hint, LazyRegex):
        return bool(hint.fullmatch(text))
    return any(_is_exempt(text, inner) for inner in get_args(hint))


def list_record_strings(record: Struct) -> list[ContextString]:
    """Return the distinct strings in `record` that are subject to redaction."""
    seen: dict[ContextString, str] = {}
    map_strings(record, lambda string: seen.setdefault(string, string.text))
    return list(seen)
