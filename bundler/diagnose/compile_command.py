"""Parse compiler command lines, and build the flags that replay a report's compilation."""

import json
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress

from bundler.diagnose.precedence import Precedence
from bundler.model.members import (
    is_graph_member,
)
from bundler.model.regex import LazyRegex
from bundler.model.report import Failure, Graph, Report

_INPUT = LazyRegex(r"(?!-).*(?:\.(?:pb|hlo|mlir|code|py)|(?:^|/)model/?)")
_PATH_FLAG = LazyRegex(
    r"-o|--(?:o|ou|out\w*|log\w*|dump)"  # argparse takes any abbreviation of --output
    r"|--[\w-]*(?:[-_](?:dir|file|path|to)|workdir|_cache|compilation)"
)
_PATH_VALUE = LazyRegex(r"[/\\~\0\n]|\.\.|^@")  # a path, or an @file of arguments


def find_compiler_input(argv: Sequence[str]) -> str | None:
    """Return the argument of `argv` that names the compiler's input, or None."""
    return next((argument for argument in argv[1:] if _INPUT.fullmatch(argument)), None)


def get_flag_value(argv: Sequence[str], flag: str) -> str | None:
    """Return the value of `flag` in `argv`, given as `flag=value` or as `flag value`."""
    for argument, next_argument in zip(argv, [*argv[1:], None], strict=False):
        if argument == flag or argument.startswith(f"{flag}="):
            return argument[len(flag) + 1 :] or next_argument
    return None


def is_path_flag(flag: str) -> bool:
    """Return whether `flag` is an option whose value is a file or directory path."""
    return bool(_PATH_FLAG.fullmatch(flag.partition("=")[0]))


def group_options(argv: Sequence[str]) -> list[list[str]]:
    """Return each option in `argv` together with its values, without the program and input."""
    options: list[list[str]] = []
    for argument in argv:
        if re.match(r"--?[A-Za-z]", argument) and " " not in argument.partition("=")[0]:
            options.append([argument])
        elif options and not _INPUT.fullmatch(argument) and "=" not in options[-1][0]:
            options[-1].append(argument)
    return options


def extract_portable_flags(argv: Sequence[str]) -> tuple[str, ...]:
    """Return the options in `argv` with their values, without the program, input and paths."""
    flags = []
    for option in map(_strip_nested_paths, group_options(argv)):
        if not is_path_flag(option[0]) and not any(map(_PATH_VALUE.search, option)):
            flags += option
    return tuple(flags)


def _strip_nested_paths(option: list[str]) -> list[str]:
    """Remove nested path flags from `option`: `--x-options=--dump=/a --b` keeps only `--b`."""
    name, _, value = "=".join(option).partition("=")
    has_nested_path = name.endswith("-options") and _PATH_VALUE.search(value)
    if has_nested_path and (nested_flags := extract_portable_flags(value.split())):
        return [f"{name}={' '.join(nested_flags)}"]
    return option


def parse_recorded_argv(text: str) -> list[str]:
    """Parse the `text` of `command.txt` or a flags file into arguments.

    Accepts a JSON array, `[version, argv]`, or shell syntax.
    """
    with suppress(ValueError, RecursionError):
        decoded = json.loads(text)
        if isinstance(decoded, list):
            if decoded and isinstance(decoded[-1], list):
                decoded = decoded[-1]
            return [str(argument) for argument in decoded]
        text = decoded if isinstance(decoded, str) else ""
    if "\n" in text.strip():  # one argument or option per line
        lines = filter(None, (line.removesuffix("\\").strip() for line in text.splitlines()))
        return [argument for line in lines for argument in _split_line(line)]
    return _split_shell_words(text)


def _split_line(line: str) -> list[str]:
    is_one_word = re.match(r"--[\w-]+-options=(?!['\"])", line)
    return [line] if is_one_word else _split_shell_words(line)


def _split_shell_words(text: str) -> list[str]:
    with suppress(ValueError):
        return shlex.split(text)
    return text.split()


def restore_argument_boundaries(
    argv: Sequence[str], recorded_argv: Sequence[str]
) -> tuple[str, ...]:
    """Rejoin the arguments of `argv` that contain spaces, using `recorded_argv`.

    A command that was logged without quotes has lost its argument boundaries.
    """
    arguments = list(argv)
    for argument in recorded_argv:
        tokens = argument.split()
        if len(tokens) > 1 and tokens[0] in arguments:
            start = arguments.index(tokens[0])
            end = start + len(tokens)
            if arguments[start:end] == tokens:
                arguments = [*arguments[:start], argument, *arguments[end:]]
    return tuple(arguments)


def find_failing_graph(report: Report) -> Graph | None:
    """Return the first graph of `report` under `graphs/`, or None.

    Graphs under `nodes/` belong to the failures of other nodes.
    """
    return next((graph for graph in report.graphs if is_graph_member(graph.path)), None)


def is_lowering_error(failure: Failure) -> bool:
    """Return whether torch-mlir failed to lower the graph, so that the compiler never ran."""
    return failure.components[:1] == ("torch-neuronx",) and bool(
        re.search("TorchMlir|failed to legalize", failure.message)
    )


def is_comparable(failure: Failure) -> bool:
    """Return whether `failure` is the compiler's specific error and not a wrapper error."""
    return failure.precedence < Precedence.WRAPPER_ERROR and not failure.envelope


def get_target_family(report: Report) -> str | None:
    """Return the instance family of `report`, such as `trn1`, or None."""
    flags = report.compile.flags if report.compile else ()
    for name in (
        report.instance.type,
        get_flag_value(flags, "--target"),
        report.job_settings.target,
    ):
        if family := re.match(r"(?:inf|trn)\d", name or ""):
            return family[0]
    return None


def build_replay_flags(report: Report) -> list[str]:
    """Return the compiler flags that replay the compilation in `report`.

    A report is untrusted input, so it supplies only arguments, and none of them is a path.
    """
    flags = list(extract_portable_flags(report.compile.flags if report.compile else ()))
    for flag, value in (("--target", get_target_family(report)), ("--framework", "XLA")):
        if value and get_flag_value(flags, flag) is None:
            flags.insert(0, f"{flag}={value}")
    return flags
