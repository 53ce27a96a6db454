"""Transparent execution of the user's job in a monitored child process."""

import os
import signal
import socket
import stat
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from threading import Event
from typing import NoReturn

import psutil

from bundler.job.launch import JobCommand, JobNotStartedError, exec_command
from bundler.job.observers import CompletedJob, Observer
from bundler.job.output import (
    CapturedOutput,
    JobOutput,
    create_outputs,
    is_reader_closed,
    redirect_to_devnull,
)
from bundler.job.poller import JobPoller
from bundler.job.signals import (
    FORWARDED_SIGNALS,
    INTERRUPT_SIGNALS,
    SignalForwarder,
    SignalHandlers,
)

_DRAIN_TIMEOUT_SECONDS = 1.0  # for a failed job's `tee`, or its workers' tracebacks
_EXIT_TIMEOUT_SECONDS = 0.25  # many programs close their output just before they exit


class JobRunner:
    """Runs `command` in a child process.

    All resources are acquired before the job starts. If setup fails, the signal handlers are
    restored so that the caller can exec the command directly. `keep_stdout` keeps our standard
    output open after the job has closed its own.
    """

    def __init__(
        self,
        command: JobCommand,
        observers: Sequence[Observer],
        max_output_bytes: int,
        *,
        keep_stdout: bool,
    ) -> None:
        self._command = command
        self._keep_stdout = keep_stdout
        self._interrupt_signals: set[int] = set()
        self._cleanup_signals: set[int] = set()  # sent by the job's main process
        self._job_signals: set[int] = set()  # sent by any process of the job
        self._job_exited = Event()
        self._is_stopped = False
        self._is_stop_requested = False
        with ExitStack() as rollback:
            self._prepare_child(observers, max_output_bytes, rollback)
            rollback.pop_all()

    def _prepare_child(
        self, observers: Sequence[Observer], max_output_bytes: int, rollback: ExitStack
    ) -> None:
        self._signals = SignalHandlers()
        rollback.callback(self._signals.restore_handlers)
        self._outputs = create_outputs(max_output_bytes)
        self._poller = JobPoller(observers, self._outputs)
        self._control_socket, child_socket = socket.socketpair()
        with child_socket:
            self._pid = os.fork()
            if not self._pid:
                self._control_socket.close()
                _exec_on_request(self._command, self._outputs, self._signals, child_socket)
        rollback.callback(_kill_child, self._pid)
        self._signals.install_handlers()
        self._forwarder = SignalForwarder(self._pid, self._command.argv)
        rollback.callback(self._forwarder.stop_sentinel)
        for output in self._outputs:
            output.start_capture(self._release_pipe)
        self._poller.start_thread()

    def run_job(self, named_files: Sequence[str]) -> CompletedJob:
        """Run the job until it exits. Close our inherited pipes, except `named_files`."""
        start_time = time.time()
        self._start_job()
        self._poller.start_polling(self._pid)
        _close_inherited_pipes(named_files)
        while (status := self._reap_children()) is None:
            signal_numbers = self._receive_signals(should_wait=True)
            if signal_numbers & FORWARDED_SIGNALS:
                direct = self._forwarder.forward_signals(signal_numbers, self._receive_signals)
                self._interrupt_signals |= (direct & INTERRUPT_SIGNALS) - self._signals.ignored
        self._job_exited.set()
        closed_descriptors = frozenset(filter(is_reader_closed, (1, 2)))
        duration_seconds = time.time() - start_time
        self._forwarder.stop_sentinel()
        self._poller.stop_polling()
        self._receive_signals()
        self._signals.unblock_signals()
        captured_outputs = self._finish_outputs(status)
        fatal_signal = None
        if status < 0:
            fatal_signal = -status
            status = 128 + fatal_signal
        return CompletedJob(
            self._command.original_argv,
            self._command.argv,
            status,
            fatal_signal,
            start_time,
            duration_seconds,
            captured_outputs,
            frozenset(self._interrupt_signals),
            output_sizes={output.name: output.get_size() for output in self._outputs},
            interrupt_time=self._poller.interrupt_time,
            is_killed_by_cleanup=fatal_signal in self._cleanup_signals,
            descriptors_without_reader=closed_descriptors,
        )

    def restore_terminal_signals(self) -> None:
        """Let Ctrl-C and Ctrl-Z act on this process again. Call it after `run_job`."""
        self._signals.restore_terminal_signals()

    def _release_pipe(self, descriptors: Sequence[int]) -> None:
        """Close our `descriptors` of a pipe that the job has closed, so that its reader sees EOF.

        The summary goes to standard error. That is closed only if it shares the pipe with standard
        output, and the job has detached: it is still running, and has not moved to a log file.
        """
        if 1 not in descriptors or self._keep_stdout or not _is_pipe(1):
            return
        if 2 in descriptors and (
            self._job_exited.wait(_EXIT_TIMEOUT_SECONDS) or not _is_detached(self._pid)
        ):
            return
        redirect_to_devnull(descriptors)

    def _finish_outputs(self, status: int) -> list[CapturedOutput]:
        deadline = time.monotonic() + (_DRAIN_TIMEOUT_SECONDS if status else 0)
        is_interrupted = status < 0 or bool(self._interrupt_signals)
        return [
            output.finish_capture(
                max(deadline - time.monotonic(), 0), is_interrupted=is_interrupted
            )
            for output in self._outputs
        ]

    def _start_job(self) -> None:
        with self._control_socket, suppress(ConnectionError):  # a signal may have killed the child
            self._control_socket.send(b"!")
            if response := self._control_socket.recv(1):
                self._forwarder.stop_sentinel()
                error = OSError(response[0], os.strerror(response[0]))
                raise JobNotStartedError(self._command.argv[0], error)

    def _receive_signals(self, *, should_wait: bool = False) -> set[int]:
        """Record and return the pending signals. A job's own `kill 0` is not an interrupt."""
        received = self._signals.receive_signals(should_wait=should_wait)
        for info in received:
            if info.si_signo in INTERRUPT_SIGNALS - self._signals.ignored:
                self._poller.interrupt_time = time.time()
                if info.si_pid == self._pid:
                    self._cleanup_signals.add(info.si_signo)
                if self._is_sent_by_job(info):
                    self._job_signals.add(info.si_signo)
                else:
                    self._interrupt_signals.add(info.si_signo)
        signal_numbers = {info.si_signo for info in received}
        if signal.SIGTSTP in signal_numbers:
            self._is_stop_requested = True
        if signal.SIGCONT in signal_numbers:
            self._is_stop_requested = False
        return signal_numbers

    def _is_sent_by_job(self, info: signal.struct_siginfo) -> bool:
        """Return whether a process of the job sent the signal.

        A child that receives the job's `kill 0` can repeat it from an inherited trap. It may have
        been orphaned or reaped by the time we inspect it, and is then no longer a descendant.
        """
        if info.si_pid == self._pid or _is_descendant(info.si_pid):
            return True
        return info.si_signo in self._job_signals and not _is_outside_process_group(info.si_pid)

    def _reap_children(self) -> int | None:
        """Return the job's exit code, or None while it runs. As PID 1, also reap orphans."""
        wait_pid = -1 if os.getpid() == 1 else self._pid
        while True:
            pid, status = os.waitpid(wait_pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            if not pid:
                break
            if pid == self._pid:
                if os.WIFEXITED(status) or os.WIFSIGNALED(status):
                    return os.waitstatus_to_exitcode(status)
                self._is_stopped = os.WIFSTOPPED(status)
        if self._is_stopped and self._is_stop_requested:
            self._is_stop_requested = False
            for output in self._outputs:
                output.flush()
            self._signals.suspend_process()
        return None


def _exec_on_request(
    command: JobCommand,
    outputs: Sequence[JobOutput],
    signals: SignalHandlers,
    control_socket: socket.socket,
) -> NoReturn:
    """Exec `command` when a byte arrives on `control_socket`.

    The socket closes if exec succeeds. Otherwise the errno is sent on it.
    """
    try:
        signals.restore_handlers()
        if control_socket.recv(1):
            for output in outputs:
                output.redirect_descriptors()
            exec_command(command)
    except OSError as error:
        control_socket.send(bytes([error.errno or 0]))
    finally:
        os._exit(126)


def _kill_child(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    with suppress(ChildProcessError):
        os.waitpid(pid, 0)


def _close_inherited_pipes(named_files: Sequence[str]) -> None:
    """Close inherited pipes except `named_files`, so peers see EOF when the job closes them."""
    retained_descriptors = {os.path.basename(name) for name in named_files}
    with suppress(OSError):
        if _is_pipe(0):
            with open(os.devnull, "rb") as devnull:
                os.dup2(devnull.fileno(), 0)
        for name in set(os.listdir("/proc/self/fd")) - retained_descriptors - {"0", "1", "2"}:
            with suppress(OSError):
                if os.get_inheritable(int(name)) and _is_pipe(int(name)):
                    os.close(int(name))


def _is_descendant(pid: int) -> bool:
    with suppress(psutil.Error, OSError):
        return pid > 0 and psutil.Process() in psutil.Process(pid).parents()
    return False


def _is_outside_process_group(pid: int) -> bool:
    """Return whether sender `pid` is the kernel, or a running process of another group."""
    with suppress(ProcessLookupError):
        return pid == 0 or os.getpgid(pid) != os.getpgrp()
    return False


def _is_detached(pid: int) -> bool:
    """Return whether process `pid` is running with its standard error closed or on /dev/null."""
    with suppress(OSError):
        os.readlink(f"/proc/{pid}/exe")  # fails once the process has begun to exit
        stderr_link = f"/proc/{pid}/fd/2"
        return not os.path.lexists(stderr_link) or os.readlink(stderr_link) == os.devnull
    return False


def _is_pipe(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
