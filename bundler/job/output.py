"""Capture of a job's output. A stream is intercepted only if it is not written to a file."""

import fcntl
import os
import select
import stat
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import NamedTuple, Protocol

from bundler.host.background import BackgroundTask
from bundler.host.files import make_range_opener, open_shared_file
from bundler.host.stream_buffer import BufferedStream, StreamBuffer
from bundler.job.dropped_output import DroppedOutputScanner
from bundler.job.errors import suppress_and_log_errors
from bundler.job.lock_waits import TAIL_BYTES, read_file_tail
from bundler.job.signals import is_readable
from bundler.job.terminal import PseudoTerminal
from bundler.logs.source import make_bytes_opener
from bundler.model.errors import describe_error
from bundler.model.identities import SensitiveValue
from bundler.model.inputs import InputFile
from bundler.model.report import Omission
from bundler.model.units import format_size

_CHUNK_BYTES = 1 << 16
_MAX_PIPE_CHUNKS = 16  # the capacity of the largest pipe that a job can request
_STALL_TIMEOUT_SECONDS = 3.0
_TERMINAL_SYNC_SECONDS = 0.03  # maximum latency of a keystroke to a pager

EofCallback = Callable[[Sequence[int]], None]


class CapturedOutput(NamedTuple):
    """The captured part of one output stream."""

    log: InputFile
    omitted: Sequence[Omission] = ()
    detected_values: Sequence[SensitiveValue] = ()


class JobOutput(Protocol):
    """The job's standard output, its standard error, or both."""

    name: str

    def redirect_descriptors(self) -> None:
        """Redirect the job's descriptors. Call it in the child process, before exec."""

    def start_capture(self, on_eof: EofCallback) -> None:
        """Start the capture. A relay calls `on_eof` with its descriptors once they are closed."""

    def get_size(self) -> int:
        """Return the number of bytes that the job has written so far."""

    def get_tail(self) -> bytes: ...

    def flush(self) -> None:
        """Forward everything that the job has written so far."""

    def finish_capture(self, timeout_seconds: float, *, is_interrupted: bool) -> CapturedOutput:
        """Return the output after the job exits, waiting up to `timeout_seconds` for children."""


def create_outputs(max_bytes: int) -> list[JobOutput]:
    """Create the job's outputs, each of which retains at most `max_bytes`.

    If stdout and stderr have the same destination, they share one output to preserve their order.
    """
    if os.path.sameopenfile(1, 2) and _get_uncapturable_reason(1) == _get_uncapturable_reason(2):
        return [_create_output("output.log", [1, 2], max_bytes)]
    return [
        _create_output("stdout.log", [1], max_bytes),
        _create_output("stderr.log", [2], max_bytes),
    ]


def _create_output(name: str, descriptors: Sequence[int], max_bytes: int) -> JobOutput:
    if omission_reason := _get_uncapturable_reason(descriptors[0]):
        return UncapturedOutput(name, omission_reason)
    if not stat.S_ISREG(os.fstat(descriptors[0]).st_mode):
        return RelayedOutput(name, descriptors, max_bytes)
    try:
        return FileOutput(name, descriptors[0])
    except OSError as error:
        return UncapturedOutput(name, f"cannot read the output file: {describe_error(error)}")


def _get_uncapturable_reason(descriptor: int) -> str | None:
    """Return why `descriptor` cannot be captured, or None if it can.

    The job then inherits it unchanged, so that its writes fail as they would without the wrapper.
    """
    is_read_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
    if is_read_only or not os.get_inheritable(descriptor):
        return "the descriptor was closed or read-only"
    if is_reader_closed(descriptor):
        return "the reader had closed the pipe"
    status = os.fstat(descriptor)
    is_device = stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode)
    if is_device and not os.isatty(descriptor) and status.st_rdev != os.stat(os.devnull).st_rdev:
        return "the output was redirected to a device"
    return None


def is_reader_closed(descriptor: int) -> bool:
    poller = select.poll()
    poller.register(descriptor, 0)  # reports only hangups and errors
    return bool(poller.poll(0))


def redirect_to_devnull(descriptors: Sequence[int]) -> None:
    with open(os.devnull, "wb") as devnull:
        for descriptor in descriptors:
            os.dup2(devnull.fileno(), descriptor)


def _split_atomic_writes(data: bytes) -> Iterator[memoryview]:
    """Split `data` at line ends into parts of at most PIPE_BUF bytes, where the lines allow it.

    A pipe interleaves a larger write with those of other processes, at arbitrary bytes.
    """
    start = 0
    while len(data) - start > select.PIPE_BUF:
        limit = start + select.PIPE_BUF
        end = data.rfind(b"\n", start, limit) + 1 or data.find(b"\n", limit) + 1 or len(data)
        yield memoryview(data)[start:end]
        start = end
    yield memoryview(data)[start:]


class UncapturedOutput:
    """An output that the job inherits unchanged and that is not captured."""

    def __init__(self, name: str, omission_reason: str) -> None:
        self.name = name
        self._omission_reason = omission_reason

    def redirect_descriptors(self) -> None:
        pass

    def start_capture(self, on_eof: EofCallback) -> None:
        pass

    def get_size(self) -> int:
        return 0

    def get_tail(self) -> bytes:
        return b""

    def flush(self) -> None:
        pass

    def finish_capture(self, timeout_seconds: float, *, is_interrupted: bool) -> CapturedOutput:
        omission = Omission(f"the job's {self.name}", self._omission_reason)
        return CapturedOutput(InputFile(self.name, make_bytes_opener(b"")), [omission])


class FileOutput(UncapturedOutput):
    """An output file that the job writes directly. It is read later, from the start offset."""

    def __init__(self, name: str, descriptor: int) -> None:
        self.name = name
        link = Path(f"/proc/self/fd/{descriptor}")
        self._file = open_shared_file(link, follow_symlinks=True)
        self._path = link.readlink()
        self._start_offset = os.lseek(descriptor, 0, os.SEEK_CUR)
        self._end_offset = os.fstat(descriptor).st_size
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND:
            self._start_offset = self._end_offset

    def get_size(self) -> int:
        with suppress(OSError):  # a network file system handle may be stale
            end = os.fstat(self._file.fileno()).st_size
            if end < max(self._end_offset, self._start_offset):  # truncated, e.g. by logrotate
                self._start_offset = 0
            self._end_offset = end
        return self._end_offset - self._start_offset

    def get_tail(self) -> bytes:
        return read_file_tail(self._file)

    def finish_capture(self, timeout_seconds: float, *, is_interrupted: bool) -> CapturedOutput:
        self.get_size()
        return CapturedOutput(
            InputFile(self.name, make_range_opener(self._file, self._start_offset), self._path)
        )


class RelayedOutput:
    """An unbuffered relay from the job to a pipe, a socket or a terminal."""

    def __init__(self, name: str, descriptors: Sequence[int], max_bytes: int) -> None:
        self.name = name
        self._descriptors = descriptors
        self._target_descriptor = descriptors[0]
        self._max_bytes = max_bytes
        self._scanner = DroppedOutputScanner()
        self._buffer = StreamBuffer(max_bytes, self._scanner.scan_block)
        self._size = 0
        self._tail = b""
        self._partial_line = b""  # held back only while more data is pending
        self._lock = Lock()
        self._is_open = True
        self._terminal = (
            PseudoTerminal(self._target_descriptor) if os.isatty(self._target_descriptor) else None
        )
        if self._terminal:
            self._source_descriptor = self._terminal.master_descriptor
            self._job_descriptor = self._terminal.slave_descriptor
        else:
            self._source_descriptor, self._job_descriptor = os.pipe()
        os.set_blocking(self._source_descriptor, False)

    def redirect_descriptors(self) -> None:
        for descriptor in self._descriptors:
            os.dup2(self._job_descriptor, descriptor)

    def start_capture(self, on_eof: EofCallback) -> None:
        os.close(self._job_descriptor)
        self._relay_task = BackgroundTask(lambda: self._run_relay(on_eof))

    def get_size(self) -> int:
        return self._size

    def get_tail(self) -> bytes:
        return self._tail

    def flush(self) -> None:
        with self._lock:
            forwarded_bytes = 0
            while forwarded_bytes < _MAX_PIPE_CHUNKS * _CHUNK_BYTES and (
                size := self._forward_chunk()
            ):
                forwarded_bytes += size

    def finish_capture(self, timeout_seconds: float, *, is_interrupted: bool) -> CapturedOutput:
        self._relay_task.wait(timeout_seconds)
        if is_interrupted and self._is_stalled():
            # The process that terminated the job may wait for us without reading our output.
            redirect_to_devnull(self._descriptors)
        else:
            with suppress_and_log_errors("final output flush"):
                self.flush()
            self._delegate_to_cat()
        stream = self._buffer.build_stream()
        log = InputFile(self.name, stream.open)
        return CapturedOutput(
            log, self._list_omissions(stream), self._scanner.get_detected_values()
        )

    def _list_omissions(self, stream: BufferedStream) -> list[Omission]:
        if stream.error_message:
            reason = f"output buffering failed: {stream.error_message}"
            return [Omission(f"the job's {self.name}", reason)]
        if not stream.dropped_bytes:
            return []
        reason = (
            f"job output is limited to {format_size(self._max_bytes)} (its start, end and errors);"
            " redirect it to a file, or raise --max-size"
        )
        return [Omission(f"{format_size(stream.dropped_bytes)} of logs/{self.name}", reason)]

    def _is_stalled(self) -> bool:
        with suppress(RuntimeError):  # the thread could not be started
            return not BackgroundTask(self.flush).wait(_STALL_TIMEOUT_SECONDS)
        return False

    def _run_relay(self, on_eof: EofCallback) -> None:
        poller = select.poll()
        poller.register(self._source_descriptor, select.POLLIN)
        poller.register(self._target_descriptor, 0)  # reports only hangups and errors
        with suppress_and_log_errors("output relay"):
            while self._is_open:
                events = dict(
                    poller.poll(_TERMINAL_SYNC_SECONDS * 1000 if self._terminal else None)
                )
                with self._lock:
                    self._forward_chunk()
                    if self._target_descriptor in events:
                        self._close_source()
            if not is_reader_closed(self._target_descriptor):
                on_eof(self._descriptors)
        self._delegate_to_cat()  # after an error, the job would otherwise block forever

    def _forward_chunk(self) -> int:
        """Record and forward one chunk, and return its size in bytes."""
        if not self._is_open:
            return 0
        if self._terminal:
            self._terminal.synchronize_state()
        try:
            data = os.read(self._source_descriptor, _CHUNK_BYTES)
        except BlockingIOError:
            self._forward_lines(b"", is_final=False)
            return 0
        except OSError:  # a pseudo-terminal raises EIO once the job closes it
            data = b""
        self._tail = (self._tail + data[-TAIL_BYTES:])[-TAIL_BYTES:]
        self._size += len(data)
        self._buffer.write(data)
        if not (self._forward_lines(data, is_final=not data) and data):
            self._close_source()  # the job's next write fails, as it would without the relay
        return len(data)

    def _forward_lines(self, data: bytes, *, is_final: bool) -> bool:
        """Write `data` without splitting a line that the job wrote whole; return the success."""
        text = self._partial_line + data
        end = text.rfind(b"\n") + 1
        if is_final or not 0 < len(text) - end < _CHUNK_BYTES or not self._has_pending_data():
            end = len(text)
        self._partial_line = text[end:]
        return all(map(self._write_to_target, _split_atomic_writes(text[:end])))

    def _has_pending_data(self) -> bool:
        """Return whether more data is certain to follow.

        A write that ends between the two checks leaves readable data, so their order matters.
        """
        is_writing = self._terminal and self._terminal.has_unfinished_write()
        return bool(is_writing) or is_readable(self._source_descriptor, 0)

    def _write_to_target(self, remaining: memoryview) -> bool:
        while remaining:
            try:
                remaining = remaining[os.write(self._target_descriptor, remaining) :]
            except BlockingIOError:
                select.select([], [self._target_descriptor], [])
            except OSError:
                return False
        return True

    def _close_source(self) -> None:
        if self._is_open:
            self._is_open = False
            if self._terminal:
                self._terminal.synchronize_state()
            os.close(self._source_descriptor)

    def _delegate_to_cat(self) -> None:
        """Delegate the relay to a detached `cat`, since the job's children may outlive this
        process.
        """
        with self._lock:
            if not self._is_open:
                return
            self._forward_lines(b"", is_final=True)
            os.set_blocking(self._source_descriptor, True)
            with suppress_and_log_errors("cat"):
                subprocess.Popen(
                    ["cat"],
                    stdin=self._source_descriptor,
                    stdout=self._target_descriptor,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env={"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])},
                    start_new_session=True,
                )
            self._close_source()
