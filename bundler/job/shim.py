"""A `neuronx-cc` wrapper, first on the job's PATH, that reports its PID and execs the compiler.

It detects compilations that finish between two polls or that a daemon of the job starts.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from bundler.job.signals import is_readable

COMPILER = "neuronx-cc"

# Opening a FIFO read-write never blocks. The wait for acknowledgement times out after a second.
# The file PID.waiting exists during that wait, and PID.unseen until the acknowledgement.
_SCRIPT = """#!/bin/sh
(
  cd {directory} && [ -p pipe ] && : >$$.unseen >$$.waiting && echo $$ 1<>pipe || exit
  tries=100
  while [ -e $$.waiting ] && [ $((tries -= 1)) -gt 0 ]; do sleep 0.01; done
  [ ! -e $$.waiting ] || rm -f $$.waiting
) </dev/null >/dev/null 2>&1
PATH=:$PATH:
while [ "${{PATH#*:{directory}:}}" != "$PATH" ]; do
  PATH=${{PATH%%:{directory}:*}}:${{PATH#*:{directory}:}}
done
PATH=${{PATH#:}}
PATH=${{PATH%:}}
exec {compiler} "$@"
"""


class CompilerShim:
    """The wrapper script and its FIFO, in a hidden directory outside TMPDIR.

    Shells cache the path of a program, so the script must remain in place.
    """

    def __init__(self, parent_directory: str) -> None:
        self._directory = Path(tempfile.mkdtemp(prefix=".neuron-bundle-", dir=parent_directory))
        try:
            script = self._directory / COMPILER
            script.write_text(_SCRIPT.format(directory=self._directory, compiler=COMPILER))
            script.chmod(0o700)
            os.mkfifo(self._directory / "pipe", 0o600)
            self._pipe = os.open(self._directory / "pipe", os.O_RDWR)
        except OSError:
            self.remove_files(is_in_use=False)
            raise

    @classmethod
    def try_create_shim(cls, environment: Mapping[str, str]) -> CompilerShim | None:
        """Create a shim, or return None without a compiler on PATH or a usable directory."""
        if not shutil.which(COMPILER, path=environment.get("PATH", "")):
            return None
        for parent_directory in ("/var/tmp", "/dev/shm", "/tmp"):
            with suppress(OSError):
                is_temporary = (
                    os.path.realpath(environment.get("TMPDIR") or "/") == parent_directory
                )
                if not is_temporary and not os.statvfs(parent_directory).f_flag & os.ST_NOEXEC:
                    return cls(parent_directory)
        return None

    def prepend_to_path(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return a copy of `environment` with the shim directory first on PATH."""
        return {**environment, "PATH": f"{self._directory}{os.pathsep}{environment['PATH']}"}

    @contextmanager
    def accept_callers(self, timeout_seconds: float | None) -> Iterator[list[int]]:
        """Yield the PIDs that are about to exec the compiler, waiting up to `timeout_seconds`.

        Those processes block until the context exits.
        """
        pids = []
        if is_readable(self._pipe, timeout_seconds):
            pids = [int(token) for token in os.read(self._pipe, 1 << 16).split()]
        try:
            yield pids
        finally:
            for pid in pids:
                (self._directory / f"{pid}.waiting").unlink(missing_ok=True)

    def is_waiting(self, pid: int) -> bool:
        """Return whether the caller `pid` has not yet started the compiler."""
        return (self._directory / f"{pid}.waiting").exists()

    def acknowledge_caller(self, pid: int) -> None:
        (self._directory / f"{pid}.unseen").unlink(missing_ok=True)

    def has_unacknowledged_caller(self) -> bool:
        """Return whether a compiler ran unobserved. The caller records that, so it has no race."""
        return any(self._directory.glob("*.unseen"))

    def remove_files(self, *, is_in_use: bool) -> None:
        """Delete the shim, or only its FIFO if `is_in_use`: surviving processes may run it."""
        if is_in_use:
            with suppress(OSError):
                (self._directory / "pipe").unlink()
        else:
            shutil.rmtree(self._directory, ignore_errors=True)
