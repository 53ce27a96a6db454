"""Open the input files named on the command line."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

from bundler.cli import terminal
from bundler.cli.options import open_input_file
from bundler.host.pipes import read_redirected_stdin
from bundler.job.dropped_output import DroppedOutputScanner
from bundler.model.inputs import InputFile
lazy from bundler.collect.log_files import OpenedLogs, find_logs_in_directory

_MULTI_VALUE_OPTIONS = ("--log", "--hlo", "--include")
_MAX_BLANK_BYTES = 4096


class MultiFileCommand(click.Command):
    """A command that parses `--log a b` as `--log a --log b`, so that `--log *.log` works."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        expanded_args: list[str] = []
        option = None
        for argument in args:
            if argument.startswith("-") and argument != "-":
                option = argument.partition("=")[0]
            elif option in _MULTI_VALUE_OPTIONS and expanded_args[-1] != option:
                expanded_args.append(str(option))
            expanded_args.append(argument)
        return super().parse_args(ctx, expanded_args)


def open_log_files(name: str) -> OpenedLogs:
    """Open the log `name`, or the logs in that directory. Return the files and the omissions."""
    if name != "-" and Path(name).is_dir():
        return find_logs_in_directory(Path(name))
    return OpenedLogs([open_input_file(name)], [])


def warn_if_empty(logs: Sequence[InputFile]) -> None:
    """Print a warning if there are `logs` and all of them are empty."""
    if logs and all(map(_is_empty, logs)):
        terminal.print_message(
            "The log is empty. Errors go to standard error, so record a job with 2>&1."
        )


def _is_empty(log: InputFile) -> bool:
    with suppress(OSError), log.open() as file:  # the full read reports any error
        return not file.read(_MAX_BLANK_BYTES).strip() and not file.read(1)
    return False


def read_piped_logs() -> list[InputFile]:
    """Return the log on standard input as a list, which is empty if there is no such log."""
    scanner = DroppedOutputScanner()
    piped = read_redirected_stdin(scanner.scan_block)
    if not piped:
        return []
    log = InputFile(
        "stdin.log",
        piped.open,
        truncation_reason=piped.truncation_reason,
        dropped_secrets=scanner.get_detected_values(),
    )
    if not _is_empty(log):
        return [log]
    if piped.truncation_reason:
        terminal.print_message(
            f"Standard input was not read: {piped.truncation_reason}. Give `-` as the log to wait."
        )
    return []
