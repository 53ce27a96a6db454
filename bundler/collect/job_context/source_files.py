"""Read the formats of a job's messages from its Python files, which are parsed and never run."""

import os
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import PurePosixPath
lazy import ast

from bundler.collect.job_context.credential_files import read_context_file
from bundler.host.machine import Machine, is_hung_mount
from bundler.model.message_formats import MessageFormat
from bundler.model.regex import LazyRegex

_MAX_SOURCE_LENGTH = 500_000  # of all files; the shallowest are read first
_MAX_DIRECTORIES = 50
_MAX_DIRECTORY_ENTRIES = 2000
_SOURCE_DIRECTORIES = ("src", "scripts", "tests")  # besides packages
_PERCENT_PLACEHOLDER = LazyRegex(r"%[-+ #\d.,]*[sdrfgei]")
_BRACE_PLACEHOLDER = LazyRegex(r"\{[^{}]*\}")

type _Parts = list[str | ast.expr]


def collect_message_formats(machine: Machine) -> list[MessageFormat]:
    """Return the message formats of the Python files in `machine.directory` and its packages."""
    formats: list[MessageFormat] = []
    remaining_length = _MAX_SOURCE_LENGTH
    for path in _iter_source_paths(machine):
        source = read_context_file(machine, str(path))
        if (remaining_length := remaining_length - len(source)) < 0:
            break
        formats += parse_message_formats(source)
    return list(dict.fromkeys(formats))


def parse_message_formats(source: str) -> list[MessageFormat]:
    """Return the formats in the Python code `source`, or none if it is invalid."""
    with (
        suppress(SyntaxError, ValueError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        formats = map(_build_format, filter(None, map(_split_message, ast.walk(ast.parse(source)))))
        return [each for each in formats if each.expressions]
    return []


def _iter_source_paths(machine: Machine) -> Iterator[PurePosixPath]:
    if not (machine.directory and machine.directory.is_relative_to(machine.root)):
        return
    directories = deque([PurePosixPath(machine.to_machine_path(machine.directory))])
    for _ in range(_MAX_DIRECTORIES):
        if not directories:
            return
        directory = directories.popleft()
        with suppress(OSError), os.scandir(machine.resolve_path(str(directory))) as entries:
            for entry in islice(entries, _MAX_DIRECTORY_ENTRIES):
                if entry.name.endswith(".py"):
                    yield directory / entry.name
                elif _is_source_directory(entry):
                    directories.append(directory / entry.name)


def _is_source_directory(entry: os.DirEntry[str]) -> bool:
    if is_hung_mount(entry.path) or not entry.is_dir(follow_symlinks=False):
        return False
    return entry.name in _SOURCE_DIRECTORIES or os.path.lexists(f"{entry.path}/__init__.py")


def _split_message(node: ast.AST) -> _Parts:
    """Return the constant strings and the expressions of `node`, if it formats a message."""
    match node:
        case ast.JoinedStr(values):
            return list(map(_get_part, values))
        case ast.BinOp(ast.Constant(str(text)), ast.Mod(), values):
            arguments = values.elts if isinstance(values, ast.Tuple) else [values]
            return _fill_placeholders(_PERCENT_PLACEHOLDER.split(text), arguments)
        case ast.Call(ast.Attribute(ast.Constant(str(text)), "format"), arguments, keywords):
            arguments = [*arguments, *(keyword.value for keyword in keywords)]
            return _fill_placeholders(_BRACE_PLACEHOLDER.split(text), arguments)
        case ast.Call(ast.Name("print"), [_, _, *_] as arguments):
            return [part for argument in arguments for part in (" ", _get_part(argument))][1:]
        case ast.Call(_, [ast.Constant(str(text)), *arguments]):  # a logger's method
            return _fill_placeholders(_PERCENT_PLACEHOLDER.split(text), arguments)
    return []


def _get_part(node: ast.expr) -> str | ast.expr:
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.FormattedValue(value):
            return value
    return node


def _fill_placeholders(constants: list[str], arguments: list[ast.expr]) -> _Parts:
    if len(constants) != len(arguments) + 1:
        return []
    return [part for pair in zip_longest(constants, arguments) for part in pair if part is not None]


def _build_format(parts: _Parts) -> MessageFormat:
    constants, expressions = [""], []
    for part in parts:
        if isinstance(part, str):
            constants[-1] += part
        else:
            constants.append("")
            expressions.append(ast.unparse(part))
    return MessageFormat(tuple(constants), tuple(expressions))
