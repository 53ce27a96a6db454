"""Read a pipe until end of file, an idle timeout or an interrupt."""

import os
import select
import stat
from contextlib import suppress
from typing import NamedTuple

lazy import psutil

from bundler.host import exit_signals
from bundler.host.spool import get_spool_capacity
from bundler.host.stream_buffer import DropCallback, StreamBuffer, retain_nothing
from bundler.logs.source import Opener, make_bytes_opener
from bundler.model.units import format_size

_FIRST_READ_TIMEOUT_SECONDS = 0.2
_IDLE_TIMEOUT_SECONDS = 2.0
_MAX_MEMORY_BYTES = 16_000_000  # for what does not fit on disk


class OpenedLog(NamedTuple):
    """The opener of a log, and the reason if part of the log was dropped."""

    open: Opener
    truncation_reason: str | None = None


def read_pipe(
    descriptor: int,
    idle_timeout_seconds: float | None = None,
    on_drop: DropCallback = retain_nothing,
) -> OpenedLog:
    """Buffer `descriptor` until end of file, or until it is idle for `idle_timeout_seconds`.

    A first Ctrl-C or SIGTERM stops only the reading; a second aborts the bundle too. `on_drop`
    scans the data that does not fit.
    """
    buffer = StreamBuffer(_MAX_MEMORY_BYTES, on_drop, get_spool_capacity())
    truncation_reasons = []
    try:
        if not _copy_to_buffer(descriptor, buffer, idle_timeout_seconds):
            truncation_reasons.append("the pipe was idle; pass --log - to wait for end of file")
    except KeyboardInterrupt, SystemExit:
        exit_signals.clear_pending_exit()
        # The writer was probably interrupted too, and may still print a traceback.
        if not _copy_to_buffer(descriptor, buffer, _IDLE_TIMEOUT_SECONDS, max_reads=1000):
            truncation_reasons.append("reading was interrupted before its end")
    stream = buffer.build_stream()
    if stream.error_message:
        truncation_reasons.append(f"buffering failed: {stream.error_message}")
    if stream.dropped_bytes:
        truncation_reasons.append(
            f"{format_size(stream.dropped_bytes)} were discarded for lack of temporary space"
        )
    return OpenedLog(stream.open, "; ".join(truncation_reasons) or None)


def _copy_to_buffer(
    descriptor: int,
    buffer: StreamBuffer,
    idle_timeout_seconds: float | None,
    max_reads: int = 1 << 62,
) -> bool:
    """Copy from `descriptor` to `buffer`, and return whether end of file was reached."""
    for _ in range(max_reads):
        if idle_timeout_seconds is not None and not _is_readable(descriptor, idle_timeout_seconds):
            break
        if not (data := os.read(descriptor, 1 << 20)):
            return True
        buffer.write(data)
    return False


def _is_readable(descriptor: int, timeout_seconds: float) -> bool:
    with suppress(OSError):  # not every platform supports select() on a pipe
        return bool(select.select([descriptor], [], [], timeout_seconds)[0])
    return False


def read_redirected_stdin(on_drop: DropCallback) -> OpenedLog | None:
    """Read stdin if a log is redirected or piped to it, else return None.

    The stdin of a cron job or CI step may be an idle pipe.
    """
    mode = os.fstat(0).st_mode
    if not (stat.S_ISFIFO(mode) or stat.S_ISREG(mode) or stat.S_ISSOCK(mode)):
        return None
    if stat.S_ISREG(mode) or _is_in_pipeline():
        return read_pipe(0, on_drop=on_drop)
    if _is_readable(0, _FIRST_READ_TIMEOUT_SECONDS):
        return read_pipe(0, _IDLE_TIMEOUT_SECONDS, on_drop)
    return OpenedLog(make_bytes_opener(b""), f"it had no data in {_FIRST_READ_TIMEOUT_SECONDS:g} s")


def _is_in_pipeline() -> bool:
    """Return whether stdin is fed by another command of a shell pipeline.

    The shell waits for the writer regardless, and exiting early would kill the writer with SIGPIPE.
    Launchers such as `timeout` or `uv run` may be between the shell and this process.
    """
    with suppress(psutil.Error):
        for ancestor in psutil.Process().parents():
            if ancestor.exe().endswith("sh"):
                return any(_has_our_stdin(child.pid, 1) for child in ancestor.children())
            if not _has_our_stdin(ancestor.pid, 0):
                break
    return False


def _has_our_stdin(pid: int, descriptor: int) -> bool:
    """Return whether `descriptor` of process `pid` is the pipe on our standard input."""
    with suppress(OSError):
        return os.path.samestat(os.stat(f"/proc/{pid}/fd/{descriptor}"), os.fstat(0))
    return False
