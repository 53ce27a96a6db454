"""Retention of a running compilation's files, which some frameworks delete as soon as it fails."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import BinaryIO

import psutil

from bundler.collect.compiles.file_names import DEFAULT_NEFF
from bundler.collect.job_evidence import CapturedCompile, JobEvidence
from bundler.diagnose.compile_command import find_compiler_input, get_flag_value
from bundler.host.background import BackgroundTask
from bundler.host.files import make_range_opener, open_shared_file
from bundler.job.dropped_output import read_last_lines
from bundler.job.errors import suppress_and_log_errors
from bundler.job.launch import JobCommand
from bundler.job.observers import CompletedJob, RunningJob
from bundler.job.shim import COMPILER, CompilerShim
from bundler.logs.source import Opener, make_bytes_opener
from bundler.model.inputs import InputFile
from bundler.model.members import COMPILER_LOG
lazy from bundler.diagnose.scan.scanner import scan_text

_MAX_RETAINED_COMPILES = 4
_MAX_RUNNING_COMPILES = 256  # each uses two file descriptors
_MAX_IN_MEMORY_BYTES = 12_000_000
_STARTUP_SECONDS = 2.0  # initially, a process has its parent's argv and a compile no log
_LOG_POLL_SECONDS = 0.01


class _CompilerInvocation:
    """One compiler invocation. It is not a child process, so only its files indicate its result."""

    def __init__(self, process: psutil.Process, argv: Sequence[str], input_path: str) -> None:
        self.process = process
        self._argv = tuple(argv)
        self._first_seen_time = time.monotonic()
        self._creation_time = process.create_time() - 1  # the kernel rounds the boot time
        directory = Path(process.cwd())
        self.input_path = directory / input_path
        self.graph: InputFile | None = None
        self._log_file: BinaryIO | None = None
        self._log: InputFile | None = None
        self._log_path = directory / (get_flag_value(argv, "--logfile") or COMPILER_LOG)
        self._output_path = directory / (get_flag_value(argv, "--output") or DEFAULT_NEFF)
        self._has_output = False
        self._earlier_versions: set[tuple[int, ...]] = set()

    def exclude_existing_files(self, is_before_start: Callable[[], bool]) -> None:
        """Ignore the current log and output until they change, if they predate the compiler."""
        versions = set()
        for path in (self._log_path, self._output_path):
            with suppress(OSError):
                versions.add(_get_file_version(path.stat()))
        if is_before_start():  # checked last, since the compiler may start at any time
            self._earlier_versions = versions
            self._log_file = None

    def retain_graph(self, max_bytes: int) -> None:
        """Retain the input graph, in memory if its size is at most `max_bytes`."""
        path = self.input_path / "graph.hlo" if self.input_path.is_dir() else self.input_path
        if path.suffix != ".py":
            self.graph = InputFile(
                path.name, _retain_file(open_shared_file(path.resolve()), max_bytes)
            )

    @property
    def is_awaiting_log(self) -> bool:
        return not self._log_file and time.monotonic() - self._first_seen_time < _STARTUP_SECONDS

    def retain_log(self) -> None:
        """Open the compiler log if it has been modified since the process started."""
        with suppress(OSError):
            if not self._log_file and self._is_modified_since_start(self._log_path):
                self._log_file = open_shared_file(self._log_path)

    def _is_modified_since_start(self, path: Path) -> bool:
        status = path.stat()
        is_earlier = _get_file_version(status) in self._earlier_versions
        return status.st_mtime >= self._creation_time and not is_earlier

    def record_exit(self) -> None:
        """Retain the final log, and record whether the compiler wrote a non-empty output file."""
        self.retain_log()
        if self._log_file:
            log = _retain_file(self._log_file, _MAX_IN_MEMORY_BYTES)
            self._log = InputFile(COMPILER_LOG, log, self._log_path)
        with suppress(OSError):
            self._has_output = (
                self._is_modified_since_start(self._output_path)
                and self._output_path.stat().st_size > 0
            )

    def has_failed(self) -> bool | None:
        """Return whether the compilation failed, or None if neither log nor output indicates it."""

        if self._log:
            facts = scan_text(COMPILER_LOG, read_last_lines(self._log.open))
            if facts.compiler_exit is not None:
                return facts.compiler_exit != 0
            if facts.findings:
                return True
        return False if self._has_output else None

    def to_captured_compile(self, *, has_failed: bool) -> CapturedCompile:
        return CapturedCompile(self._argv, self.graph, self._log, has_failed)


def _get_file_version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size


def _retain_file(file: BinaryIO, max_bytes: int) -> Opener:
    """Return an opener for `file`, copied to memory if its size is at most `max_bytes`.

    A copy survives overwriting by the next compilation. An open descriptor survives only deletion.
    """
    if os.fstat(file.fileno()).st_size > max_bytes:
        return make_range_opener(file)
    with file:
        return make_bytes_opener(file.read())


class CompileCapture:
    """An observer that retains a few failed compilations and the most recent other ones."""

    def __init__(self) -> None:
        self._lock = Lock()  # the shim has a separate thread, so no compile waits for a poll
        self._classification_lock = Lock()  # separate, since scanning a log is slow
        self._has_missed_compile = False
        self._shim: CompilerShim | None = None
        self._first_seen_times: dict[psutil.Process, float] = {}
        self._running: dict[int, _CompilerInvocation] = {}
        self._exited: deque[_CompilerInvocation] = deque(maxlen=_MAX_RUNNING_COMPILES)
        self._failed: list[_CompilerInvocation] = []
        self._undetermined: deque[_CompilerInvocation] = deque(maxlen=_MAX_RETAINED_COMPILES)
        self._succeeded: deque[_CompilerInvocation] = deque(maxlen=_MAX_RETAINED_COMPILES)

    def install_shim(self, command: JobCommand) -> JobCommand:
        """Return `command` with the compiler shim first on its PATH, if one can be created."""
        self._shim = CompilerShim.try_create_shim(command.environment)
        if not self._shim:
            return command
        return command._replace(environment=self._shim.prepend_to_path(command.environment))

    def start_shim_thread(self) -> None:
        """Start the thread that acknowledges the shim's notifications."""
        if shim := self._shim:
            try:
                BackgroundTask(lambda: self._serve_shim(shim))
            except RuntimeError:  # without this thread, every compile would block on the shim
                shim.remove_files(is_in_use=True)

    def close(self) -> None:
        """Remove the shim, or only disable it if a process of the job is still alive."""
        if self._shim:
            self._has_missed_compile = self._shim.has_unacknowledged_caller()
            self._shim.remove_files(is_in_use=any(map(_is_alive, self._first_seen_times)))

    def observe_job(self, job: RunningJob) -> None:
        """Detect compiler processes in `job`, which bypasses the shim if it activates a venv."""
        now = time.monotonic()
        self._first_seen_times = {
            process: self._first_seen_times.get(process, now) for process in job.processes
        }
        self._update_compiles(
            process
            for process, first_seen_time in self._first_seen_times.items()
            if now - first_seen_time < _STARTUP_SECONDS
        )
        with self._classification_lock:
            self._classify_exited_compiles()

    def _serve_shim(self, shim: CompilerShim) -> None:
        while True:
            timeout_seconds = None
            if any(invocation.is_awaiting_log for invocation in list(self._running.values())):
                timeout_seconds = _LOG_POLL_SECONDS
            with suppress_and_log_errors(shim), shim.accept_callers(timeout_seconds) as pids:
                self._update_compiles(())  # before the callers can overwrite any file
                for pid in pids:
                    self._track_caller(shim, pid)

    def _track_caller(self, shim: CompilerShim, pid: int) -> None:
        """Track the process `pid`, and acknowledge it unless it has exited or is unreadable."""
        with self._lock, suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            argv = _get_compiler_argv(process)
            if pid not in self._running:
                self._track_compile(process, argv)
            if invocation := self._running.get(pid):
                invocation.exclude_existing_files(lambda: shim.is_waiting(pid))
            if invocation or (argv and not find_compiler_input(argv)):
                shim.acknowledge_caller(pid)

    def _update_compiles(self, processes: Iterable[psutil.Process]) -> None:
        with self._lock:
            for pid, invocation in list(self._running.items()):
                invocation.retain_log()
                if not _is_alive(invocation.process):
                    self._finish_compile(pid)
            for process in processes:
                if process.pid not in self._running:
                    with suppress(psutil.Error, OSError):
                        self._track_compile(process, _get_compiler_argv(process))

    def _track_compile(self, process: psutil.Process, argv: Sequence[str]) -> None:
        input_path = find_compiler_input(argv)
        if not input_path or _is_worker(process) or len(self._running) >= _MAX_RUNNING_COMPILES:
            return
        invocation = _CompilerInvocation(process, argv, input_path)
        self._running[process.pid] = invocation
        with suppress(OSError):
            invocation.retain_graph(_MAX_IN_MEMORY_BYTES // len(self._running))

    def _finish_compile(self, pid: int) -> None:
        invocation = self._running.pop(pid)
        invocation.record_exit()
        self._exited.append(invocation)

    def _classify_exited_compiles(self) -> None:
        while self._exited:
            invocation = self._exited.popleft()
            has_failed = invocation.has_failed()
            if has_failed:
                del self._failed[_MAX_RETAINED_COMPILES - 1 :]  # keep the first ones and the latest
                self._failed.append(invocation)
            elif has_failed is None:
                self._undetermined.append(invocation)
            else:
                self._succeeded.append(invocation)

    def add_evidence(self, evidence: JobEvidence, job: CompletedJob) -> JobEvidence:
        """Return `evidence` with the retained compilations and their input graphs."""
        with self._lock:
            for pid in list(self._running):
                self._finish_compile(pid)
        with self._classification_lock:  # the poller may still be classifying the failed compile
            self._classify_exited_compiles()
        candidates = self._failed or reversed(self._undetermined)
        # Of several compiles with unknown results, any may be the one that failed.
        is_only_candidate = len(self._undetermined) == 1 and not self._has_missed_compile
        has_failed = bool(self._failed) or is_only_candidate
        retained = [*self._undetermined, *self._failed]
        return replace(
            evidence,
            captured_compiles=[
                invocation.to_captured_compile(has_failed=has_failed) for invocation in candidates
            ],
            successful_compiles=[
                invocation.to_captured_compile(has_failed=False)
                for invocation in reversed(self._succeeded or self._undetermined)
            ],
            captured_inputs={
                str(invocation.input_path): invocation.graph
                for invocation in retained
                if invocation.graph
            },
        )


def _get_compiler_argv(process: psutil.Process) -> list[str]:
    """Return the compiler argv of `process` without its interpreter, or [] for another program."""
    argv = process.cmdline()
    names = [os.path.basename(argument) for argument in argv[:3]]
    return [COMPILER, *argv[names.index(COMPILER) + 1 :]] if COMPILER in names else []


def _is_worker(compiler: psutil.Process) -> bool:
    """Return whether `compiler` is a forked worker, which has the same argv as its parent."""
    parent_pid = compiler.ppid()
    return parent_pid != os.getpid() and bool(_get_compiler_argv(psutil.Process(parent_pid)))


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
