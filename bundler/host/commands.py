"""Run non-interactive subprocesses with a timeout, leaving no processes or files behind."""

import logging
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from bundler.host.files import make_range_opener
from bundler.host.spool import create_scratch_file
from bundler.model.errors import BundlerError, describe_error
from bundler.model.regex import LazyRegex

_log = logging.getLogger(__name__)

PROBE_TIMEOUT_SECONDS = 5.0
_MAX_OUTPUT_BYTES = 16_000_000
_POLL_INTERVAL_SECONDS = 0.1
# With -m, the job's directory would be first on sys.path and could shadow our dependencies.
_BOOTSTRAP_CODE = (
    "import sys; sys.path[0] = sys.argv.pop(1); from bundler.__main__ import main; main()"
)


def build_self_argv(*arguments: str) -> list[str]:
    """Return the argv that runs neuron-bundle itself with `arguments`."""
    if getattr(sys, "frozen", False):  # running as a standalone executable
        return [sys.executable, *arguments]
    return [sys.executable, "-c", _BOOTSTRAP_CODE, str(Path(__file__).parents[2]), *arguments]


_MAX_ERROR_LINE_LENGTH = 500
# A warning, a library's own log line (as kubectl prints them), or srun's echo of an exit status.
_NOISE_LINE = LazyRegex(r"(?i)\bwarning\b|^[EIW]\d{4} |: tasks? [\d,-]+: |^\s")
_ERROR_LINE = LazyRegex(r"(?i)error\b|\bfatal\b|^neuron-bundle: ")


class CommandError(BundlerError):
    """A command could not start, failed, or exceeded a limit."""


class ExitStatusError(CommandError):
    """A command exited with a non-zero status."""


class Subprocess:
    """A subprocess whose output goes to unlinked temporary files.

    It starts on construction, so that several can run concurrently under one deadline.
    """

    def __init__(
        self,
        argv: Sequence[str],
        *,
        timeout_seconds: float | None = PROBE_TIMEOUT_SECONDS,
        stdin_data: bytes | None = None,
        directory: Path | None = None,
        merge_stderr: bool = False,
        max_output_bytes: int = _MAX_OUTPUT_BYTES,
        variables: Mapping[str, str] | None = None,
        stop_signal: int | None = None,
    ) -> None:
        self.name = os.path.basename(argv[0])
        self._stop_signal = stop_signal
        self.output = create_scratch_file()
        self._stderr = self.output if merge_stderr else create_scratch_file()
        self._timeout_seconds = timeout_seconds
        self._start_time = time.monotonic()
        self._max_bytes = max_output_bytes
        self._process: subprocess.Popen[bytes] | OSError
        _log.debug("running %s", shlex.join(map(str, argv)))
        try:
            self._process = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL if stdin_data is None else subprocess.PIPE,
                stdout=self.output,
                stderr=self._stderr,
                cwd=directory,
                env=variables,
                start_new_session=True,  # no controlling terminal, so no password prompts
            )
            if self._process.stdin:
                with suppress(BrokenPipeError), self._process.stdin as pipe:
                    pipe.write(stdin_data or b"")
        except OSError as error:
            self._process = error

    def wait(self, should_cancel: Callable[[], bool] = lambda: False) -> int:
        """Wait for exit and return the status, which is 128+N after signal N.

        Raise `CommandError` if the command did not start, times out or exceeds the output limit, or
        if `should_cancel` returns true.
        """
        if isinstance(self._process, OSError):
            raise CommandError(f"cannot run {self.name}: {describe_error(self._process)}")
        try:
            while (status := self._process.poll()) is None:
                if (
                    self._timeout_seconds
                    and time.monotonic() - self._start_time > self._timeout_seconds
                ):
                    raise CommandError(f"{self.name} timed out after {self._timeout_seconds:g} s")
                if os.fstat(self.output.fileno()).st_size > self._max_bytes:
                    raise CommandError(f"{self.name} printed more than {self._max_bytes:,} bytes")
                if should_cancel():
                    raise CommandError(f"{self.name} was stopped")
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_POLL_INTERVAL_SECONDS)
        finally:
            self.stop()
        _log.debug("%s ended with status %d", self.name, status)
        return status if status >= 0 else 128 - status

    def is_running(self) -> bool:
        return not isinstance(self._process, OSError) and self._process.poll() is None

    def stop(self) -> None:
        """Kill the process group without waiting: one blocked in the kernel may never exit."""
        if isinstance(self._process, OSError):
            return
        with suppress(OSError):
            if hasattr(os, "killpg"):
                os.killpg(self._process.pid, self._stop_signal or signal.SIGKILL)
            else:
                self._process.kill()

    def wait_for_success(self) -> BinaryIO:
        """Wait for exit and return the output file. Raise `CommandError` on a non-zero status."""
        if status := self.wait():
            message = f"{self.name} ended with status {status}"
            if line := _select_error_line(self._read_file(self._stderr).decode(errors="replace")):
                message += f": {line}"
            raise ExitStatusError(message)
        return self.output

    def read_output(self) -> bytes:
        """Wait for exit and return the output. Raise `CommandError` on a non-zero status."""
        return self._read_file(self.wait_for_success())

    def _read_file(self, file: BinaryIO) -> bytes:
        with make_range_opener(file)() as reader:
            return reader.read(self._max_bytes)


def _select_error_line(stderr: str) -> str | None:
    """Return the first error line of `stderr`, or else the last line, where most programs fail."""
    lines = [line for line in stderr.splitlines() if 0 < len(line) < _MAX_ERROR_LINE_LENGTH]
    relevant_lines = [line for line in lines if not _NOISE_LINE.search(line)] or lines
    return next(
        filter(_ERROR_LINE.search, relevant_lines), relevant_lines[-1] if relevant_lines else None
    )
