"""Execution of the job with exec, using a shell's semantics.

This module imports no third-party library, so that the job runs even if they fail to load.
"""

import errno
import os
import re
import shutil
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple, NoReturn

from bundler.model.environment import SECRET_VARIABLES
from bundler.model.errors import BundlerError, describe_error
from bundler.model.regex import LazyRegex

_ASSIGNMENT = LazyRegex(r"[A-Za-z_][A-Za-z0-9_]*=")


class JobNotStartedError(BundlerError):
    """The job could not be executed. `status` is the exit status that a shell would report."""

    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"cannot run {program}: {describe_error(error)}")
        self.status = 127 if isinstance(error, FileNotFoundError) else 126


class JobCommand(NamedTuple):
    """A program with its arguments and environment variables."""

    original_argv: Sequence[str]  # including leading NAME=value assignments
    argv: Sequence[str]
    environment: Mapping[str, str]

    @classmethod
    def from_argv(cls, original_argv: Sequence[str]) -> JobCommand:
        """Parse `original_argv`, treating leading `NAME=value` items as environment variables."""
        assignments = list(takewhile(_ASSIGNMENT.match, original_argv[:-1]))
        environment = get_job_environment() | dict(
            assignment.split("=", 1) for assignment in assignments
        )
        return cls(original_argv, original_argv[len(assignments) :], environment)


def get_job_environment() -> dict[str, str]:
    """Return the inherited environment without neuron-bundle's key and passphrase."""
    environment = {
        name: value for name, value in os.environ.items() if name not in SECRET_VARIABLES
    }
    # In the C locale, Python sets LC_CTYPE at startup. Restore the inherited value.
    with suppress(OSError), open("/proc/self/environ", "rb") as file:
        if original_locale := re.search(rb"(?:^|\0)LC_CTYPE=([^\0]*)", file.read()):
            environment["LC_CTYPE"] = os.fsdecode(original_locale[1])
        else:
            environment.pop("LC_CTYPE", None)
    return environment


def exec_command(command: JobCommand) -> NoReturn:
    """Replace this process with `command`, or raise `OSError`."""
    for signal_number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
        signal.signal(signal_number, signal.SIG_DFL)
    program, *arguments = command.argv
    try:
        os.execvpe(program, list(command.argv), command.environment)
    except ValueError:
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT)) from None  # empty program name
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    script = shutil.which(program, path=command.environment.get("PATH")) or program
    shell = shutil.which("bash") or "/bin/sh"  # for a script with no `#!` line
    os.execve(shell, [shell, script, *arguments], command.environment)


def exec_unmonitored(original_argv: Sequence[str], cause: Exception) -> NoReturn:
    """Exec `original_argv` directly, after reporting that `cause` prevents monitoring."""
    _print_error(f"running the job without monitoring or a bundle: {describe_error(cause)}")
    command = JobCommand.from_argv(original_argv)
    try:
        exec_command(command)
    except OSError as error:
        start_error = JobNotStartedError(command.argv[0], error)
        _print_error(str(start_error))
        os._exit(start_error.status)


def _print_error(message: str) -> None:
    with suppress(OSError):
        os.write(2, os.fsencode(f"neuron-bundle: {message.splitlines()[0]}\n"))
