"""Read process information from /proc, without pausing the process."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from bundler.host.machine import Machine
from bundler.model.regex import LazyRegex

_PYTHON_EXECUTABLE = LazyRegex(r"python[\d.]*[dmt]?(?: \(deleted\))?")
_RANK_VARIABLES = (
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "NEURON_PJRT_PROCESS_INDEX",
    "SLURM_PROCID",
)


class OpenFile(NamedTuple):
    """A file descriptor of a process, and the path that it refers to."""

    descriptor: int
    path: str


class ProcessSnapshot(NamedTuple):
    """A snapshot of a process and the program that it was executing."""

    handle: psutil.Process
    parent_pid: int
    argv: tuple[str, ...]
    executable: str
    variables: Mapping[str, str]  # the initial environment
    directory: str

    @classmethod
    def from_handle(cls, handle: psutil.Process) -> ProcessSnapshot:
        executable = os.readlink(f"/proc/{handle.pid}/exe")
        directory = os.readlink(f"/proc/{handle.pid}/cwd")
        argv = tuple(handle.cmdline())
        if not argv:  # the process is exiting or in exec()
            raise psutil.NoSuchProcess(handle.pid)
        return cls(handle, handle.ppid(), argv, executable, handle.environ(), directory)

    @property
    def pid(self) -> int:
        return self.handle.pid

    @property
    def name(self) -> str:
        return os.path.basename(self.executable)

    @property
    def is_python(self) -> bool:
        return bool(_PYTHON_EXECUTABLE.fullmatch(self.name))

    @property
    def programs(self) -> list[str]:
        """The base names of the program and of the script or module that it may be interpreting."""
        arguments = [argument for argument in self.argv if not argument.startswith("-")]
        return [os.path.basename(argument) for argument in arguments[:2]]

    @property
    def rank(self) -> int | None:
        """The rank that the launcher set in the environment. Child processes inherit it."""
        values = (self.variables.get(name, "") for name in _RANK_VARIABLES)
        return next((int(value) for value in values if re.fullmatch(r"[0-9]{1,9}", value)), None)

    def has_same_executable(self) -> bool:
        with suppress(OSError):
            return os.readlink(f"/proc/{self.pid}/exe") == self.executable
        return False

    def find_interpreter(self, machine: Machine) -> str:
        """Return the path that the interpreter was invoked by, as seen on `machine`.

        The resolved executable is outside the virtual environment.
        """
        candidates = [self.argv[0]]
        if "/" not in self.argv[0]:
            candidates = [
                os.path.join(directory, self.argv[0])
                for directory in os.get_exec_path(self.variables)
            ]
        resolved_executable = machine.find_path(self.executable)
        paths = (
            os.path.normpath(os.path.join(self.directory, candidate)) for candidate in candidates
        )
        matching_paths = (
            path
            for path in paths
            if resolved_executable and machine.find_path(path) == resolved_executable
        )
        return next(matching_paths, self.executable)


class ProcessMachine(Machine):
    """This machine as a process sees it: its environment, working directory and container root."""

    def __init__(self, process: ProcessSnapshot, *, is_running: bool) -> None:
        super().__init__()
        if is_running and _is_in_container(process.pid):
            self.root = Path(f"/proc/{process.pid}/root")
        self.variables = process.variables
        self.directory = self.find_path(process.directory)


def _is_in_container(pid: int) -> bool:
    proc_entries = ("root", "ns/mnt")
    return not all(
        os.path.samefile(f"/proc/{pid}/{entry}", f"/proc/self/{entry}") for entry in proc_entries
    )


def snapshot_processes(handles: Iterable[psutil.Process]) -> list[ProcessSnapshot]:
    """Return snapshots of `handles`, skipping exited processes and those of other users."""
    processes = []
    for handle in handles:
        with suppress(psutil.Error, OSError):
            processes.append(ProcessSnapshot.from_handle(handle))
    return processes


def iter_ancestors(
    process: ProcessSnapshot, by_pid: Mapping[int, ProcessSnapshot]
) -> Iterator[ProcessSnapshot]:
    """Yield the ancestors of `process` that are in `by_pid`, nearest first."""
    for _ in by_pid:  # bounded, because PID reuse could create a cycle
        if process.parent_pid not in by_pid:
            return
        process = by_pid[process.parent_pid]
        yield process


def iter_writable_files(pid: int) -> Iterator[OpenFile]:
    """Yield `(descriptor, path)` for each file that `pid` has open for writing.

    Only the symlinks are read: accessing the files, as psutil does, could block on a network mount.
    """
    with suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            link = f"/proc/{pid}/fd/{name}"
            with suppress(OSError):
                target = os.readlink(link)
                if target.startswith("/") and os.lstat(link).st_mode & stat.S_IWUSR:
                    yield OpenFile(int(name), target)


def is_append_mode(pid: int, descriptor: int) -> bool:
    """Return whether `pid` opened `descriptor` with O_APPEND, as `>>` does."""
    with suppress(OSError):
        fdinfo = Path(f"/proc/{pid}/fdinfo/{descriptor}").read_text()
        flags = fdinfo.partition("flags:")[2].split()
        return bool(flags and int(flags[0], 8) & os.O_APPEND)
    return False


def get_wait_channel(pid: int) -> str | None:
    """Return the kernel function in which the main thread of `pid` is sleeping, if any."""
    with suppress(OSError):
        if (name := Path(f"/proc/{pid}/wchan").read_text()) != "0":
            return name
    return None
