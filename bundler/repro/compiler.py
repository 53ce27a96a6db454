"""Compile one graph in a dedicated temporary directory, and diagnose the result."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from bundler.diagnose.compile_command import build_replay_flags, is_comparable, is_path_flag
from bundler.diagnose.failures import diagnose_logs
from bundler.diagnose.scan.scanner import LogFacts, LogScanner
from bundler.diagnose.stored_failures import is_same_failure
from bundler.host.commands import CommandError, Subprocess
from bundler.host.files import make_range_opener, open_regular_file
from bundler.job.launch import get_job_environment
from bundler.logs.source import Opener, TextSource
from bundler.model.errors import BundlerError, describe_error
from bundler.model.members import (
    COMPILER_LOG,
    infer_log_origin,
)
from bundler.model.regex import LazyRegex
from bundler.model.report import Failure, Report

COMPILER = "neuronx-cc"
GRAPH_PLACEHOLDER = "{}"

_NEFF_NAME = "graph.neff"
_MAX_OUTPUT_BYTES = 1_000_000_000
_VERSION_TIMEOUT_SECONDS = 60.0
_scan_lock = Lock()

_MIN_FREE_BYTES = 1 << 20  # with less, the compiler cannot even log a disk-full error
_DISK_FULL = LazyRegex("No space left on device|Disk quota exceeded")
_OUT_OF_MEMORY = LazyRegex(
    r"""MemoryError | bad_alloc | [Cc]an(?:not|'t)[ ]allocate[ ]memory | failed[ ]to[ ]map[ ]segment
    | [Oo]ut[ ]of[ ]memory | low[ ]on[ ]memory | insufficient[ ]system[ ]memory
    | SIGKILL | \bKilled\b    # as the kernel ends a process that takes too much""",
    re.VERBOSE,
)


class ResourceExhaustedError(BundlerError):
    """The machine lacks memory or disk space, so the result says nothing about the graph."""


class Compiler(NamedTuple):
    """A compiler that starts, and the environment variables to run it with."""

    program: str
    version: str
    variables: Mapping[str, str] | None  # None for the inherited ones

    @classmethod
    def from_program(
        cls, program: str, variables: Mapping[str, str] | None = None
    ) -> Compiler | None:
        """Return the compiler `program`, or None if it is missing or prints no version."""
        if not (path := shutil.which(program)):
            return None
        path = os.path.abspath(path)
        with suppress(CommandError, OSError), tempfile.TemporaryDirectory() as scratch_directory:
            process = Subprocess(
                [path, "--version"],
                timeout_seconds=_VERSION_TIMEOUT_SECONDS,
                directory=Path(scratch_directory),
                merge_stderr=True,
                variables=variables or get_job_environment(),
            )
            if match := re.search(rb"[Cc]ompiler version (\d[\w.+-]*)", process.read_output()):
                return cls(path, match[1].decode(), variables)
        return None


class CompileResult(NamedTuple):
    """The exit status of one compile, its failure if that is not 0, and whether it wrote a NEFF."""

    status: int
    failure: Failure | None
    has_neff: bool = False


def build_compile_argv(program: str, flags: Sequence[str]) -> list[str]:
    """Return the argv that runs `program` with `flags` and a placeholder for the graph."""
    return [program, "compile", GRAPH_PLACEHOLDER, *flags, "--output", _NEFF_NAME]


def build_replay_argv(report: Report) -> list[str]:
    """Return the argv that runs the `neuronx-cc` on PATH with the flags in `report`."""
    if not shutil.which(COMPILER):
        raise BundlerError(f"{COMPILER} is not on PATH; activate an environment that has it")
    return build_compile_argv(COMPILER, build_replay_flags(report))


class CompilerRunner:
    """Runs a compiler command in which `{}` is the placeholder for the graph's path."""

    def __init__(
        self, argv: Sequence[str], suffix: str, variables: Mapping[str, str] | None = None
    ) -> None:
        if not any(GRAPH_PLACEHOLDER in argument for argument in argv):
            raise BundlerError(
                "put {} where the graph goes: -- neuronx-cc compile {} --target trn1"
            )
        if not (program := shutil.which(argv[0])):
            raise BundlerError(f"cannot run {argv[0]}: it is not on PATH")
        # Paths in `argv` are relative to this directory, but the command runs in another.
        self._argv = [os.path.abspath(program)] + [
            os.path.abspath(argument)
            if os.path.isfile(argument) and not is_path_flag(previous_argument)
            else argument
            for previous_argument, argument in pairwise(argv)
        ]
        self._variables = variables or get_job_environment()
        # The file names that the frameworks use.
        self._graph_file_name = "module.mlir" if suffix == ".mlir" else "model.hlo_module.pb"

    def run_compiler(
        self,
        graph: bytes,
        timeout_seconds: float | None,
        should_cancel: Callable[[], bool] = lambda: False,
    ) -> CompileResult:
        """Compile `graph` and return the result.

        Raise `CommandError` after `timeout_seconds`, or when `should_cancel` returns true.
        """
        try:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch_directory:
                path = Path(scratch_directory, self._graph_file_name)
                path.write_bytes(graph)
                return self._compile_file(path, timeout_seconds, should_cancel)
        except OSError as error:
            raise _make_disk_full_error(describe_error(error)) from error

    def _compile_file(
        self, graph: Path, timeout_seconds: float | None, should_cancel: Callable[[], bool]
    ) -> CompileResult:
        command = Subprocess(
            [argument.replace(GRAPH_PLACEHOLDER, str(graph)) for argument in self._argv],
            timeout_seconds=timeout_seconds,
            directory=graph.parent,
            merge_stderr=True,
            max_output_bytes=_MAX_OUTPUT_BYTES,
            variables=self._variables,
        )
        if not (status := command.wait(should_cancel)):
            return CompileResult(status, None, graph.with_name(_NEFF_NAME).exists())
        if shutil.disk_usage(graph.parent).free < _MIN_FREE_BYTES:
            raise _make_disk_full_error("less than 1 MiB is free")
        open_compiler_log = partial(open_regular_file, graph.with_name(COMPILER_LOG))
        with _scan_lock:
            logs = [
                _scan_log("output", make_range_opener(command.output)),
                _scan_log(COMPILER_LOG, open_compiler_log),
            ]
            return CompileResult(status, diagnose_logs(logs, exit_code=status)[0].failure)


def check_resource_exhaustion(actual: Failure, expected: Failure | None) -> None:
    """Raise `ResourceExhaustedError` if `actual` is resource exhaustion and `expected` is not."""
    if (error := _detect_resource_exhaustion(actual)) and not (
        expected and _detect_resource_exhaustion(expected)
    ):
        raise error


def _detect_resource_exhaustion(failure: Failure) -> ResourceExhaustedError | None:
    if _DISK_FULL.search(failure.message):
        return _make_disk_full_error(failure.message)
    is_graph_error = failure.code not in (None, "F137")  # e.g. insufficient device memory
    if _OUT_OF_MEMORY.search(failure.message) and not is_graph_error:
        return ResourceExhaustedError(
            f"the compiler ran out of memory ({failure.message}); free memory or raise the limit"
        )
    return None


def _make_disk_full_error(detail: str) -> ResourceExhaustedError:
    return ResourceExhaustedError(
        f"the temporary directory has too little space to compile ({detail}); "
        "free some space, or set TMPDIR to another directory"
    )


def _scan_log(name: str, opener: Opener) -> LogFacts:
    scanner = LogScanner(name, infer_log_origin(name))
    with suppress(OSError, BundlerError):
        for block in TextSource(opener).read():
            scanner.feed(block)
    return scanner.finish()


def is_reproduction(recorded: Failure, actual: Failure) -> bool:
    """Return whether `actual` reproduces `recorded`. With no recorded cause, any failure does."""
    return not is_comparable(recorded) or is_same_failure(recorded, actual)
