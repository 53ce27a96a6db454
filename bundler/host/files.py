"""Open files without blocking and without following untrusted symlinks."""

import errno
import logging
import os
import select
import stat
from contextlib import suppress
from functools import cache, partial
from io import BufferedReader, RawIOBase
from pathlib import Path
from typing import Any, BinaryIO
from weakref import WeakSet
lazy import resource

from bundler.host.pipes import OpenedLog, read_pipe
from bundler.host.shared_file import SharedFile, read_at_offset
from bundler.host.stream_buffer import DropCallback, retain_nothing
from bundler.logs.encoding import decode_text
from bundler.logs.source import Opener, make_bytes_opener
from bundler.model.errors import BundlerError, describe_error
from bundler.model.units import format_size

_log = logging.getLogger(__name__)

MAX_RETAINED_FILE_COUNT = 128
_WRITER_TIMEOUT_SECONDS = 3.0
_MAX_PAGE_BYTES = 65_536  # the largest page size of any platform
_MAX_VIRTUAL_FILE_BYTES = 64_000_000
_RETAINED_FILES: WeakSet[SharedFile] = WeakSet()


def open_regular_file(path: Path, *, follow_symlinks: bool = False) -> BinaryIO:
    """Open `path` for reading, raising `OSError` unless it is a regular file.

    The type is checked on the open descriptor, so replacing the path cannot bypass the check. A
    symlink is rejected unless `follow_symlinks` is true.
    """
    flags = _READ_FLAGS
    if not follow_symlinks:
        flags |= _combine_open_flags("O_NOFOLLOW")
    if not follow_symlinks and path.is_symlink():
        raise OSError(errno.ELOOP, "symlinks in shared directories are not followed")
    if stat.S_ISREG(path.stat().st_mode):  # opening a device can have side effects
        file = os.fdopen(os.open(path, flags), "rb")
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            return file
        file.close()
    raise OSError(errno.EINVAL, "is a directory" if path.is_dir() else "not a regular file")


def open_shared_file(path: Path, *, follow_symlinks: bool = False) -> SharedFile:
    """Open `path` like `open_regular_file`, for `make_range_opener`."""
    return SharedFile.from_file(open_regular_file(path, follow_symlinks=follow_symlinks))


def _combine_open_flags(*names: str) -> int:
    """Combine the `os` flags in `names`, ignoring those that this platform lacks."""
    return sum(getattr(os, name, 0) for name in names)


_READ_FLAGS = _combine_open_flags("O_RDONLY", "O_NONBLOCK", "O_NOCTTY", "O_BINARY")


class _FileRangeReader(RawIOBase):
    """A reader of a byte range, with an independent position. It does not own the descriptor."""

    def __init__(self, file: BinaryIO, start: int, end: int | None) -> None:
        self._file = file
        self._start = start
        self._position = 0
        self._size = (os.fstat(file.fileno()).st_size if end is None else end) - start

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        base = (0, self._position, self._size)[whence]
        if base + offset < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = base + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        destination = memoryview(buffer)[: max(self._size - self._position, 0)]
        size = read_at_offset(self._file.fileno(), destination, self._start + self._position)
        self._position += size
        return size


def make_range_opener(file: BinaryIO, start: int = 0, end: int | None = None) -> Opener:
    """Return an opener for the bytes of `file` from `start` to `end`, even if it is unlinked."""
    return lambda: BufferedReader(_FileRangeReader(file, start, end))


def make_lazy_opener(path: Path) -> Opener:
    """Return an opener that opens `path` on first use and reads that same file ever after."""
    opener = cache(lambda: _make_file_opener(path, follow_symlinks=False))
    return lambda: opener()()


def _make_file_opener(path: Path, *, follow_symlinks: bool) -> Opener:
    """Return an opener for the file that is now at `path`.

    The first files stay open, so they survive log rotation; later ones are reopened for each read.
    A file in /proc or /sys occupies no blocks and reports an inaccurate size, so it is buffered.
    """
    with open_regular_file(path, follow_symlinks=follow_symlinks) as file:
        status = os.fstat(file.fileno())
        if not getattr(status, "st_blocks", 1) and status.st_size <= _MAX_PAGE_BYTES:
            return make_bytes_opener(file.read(_MAX_VIRTUAL_FILE_BYTES) or b"")
        if len(_RETAINED_FILES) >= _get_retention_limit():
            return partial(_reopen_file, os.path.abspath(path), (status.st_dev, status.st_ino))
        retained_file = SharedFile.from_file(file)
    _RETAINED_FILES.add(retained_file)
    return make_range_opener(retained_file)


def _get_retention_limit() -> int:
    """Return how many input files may stay open: at most a quarter of `ulimit -n`."""
    descriptor_limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    if descriptor_limit < 0:
        return MAX_RETAINED_FILE_COUNT
    return min(MAX_RETAINED_FILE_COUNT, descriptor_limit // 4)


def _reopen_file(path: str, file_id: tuple[int, int]) -> BinaryIO:
    """Open `path`, raising `OSError` unless its device and inode numbers are still `file_id`."""
    file = os.fdopen(os.open(path, _READ_FLAGS), "rb")
    status = os.fstat(file.fileno())
    if (status.st_dev, status.st_ino) != file_id or not stat.S_ISREG(status.st_mode):
        file.close()
        raise OSError(errno.ESTALE, "the file was replaced while it was being read")
    return file


def open_user_file(name: str) -> Opener:
    """Open `name`: a file, a pipe, or `-` for stdin.

    Raise `BundlerError` if it is read only in part.
    """
    opener, truncation_reason = open_user_log(name)
    if truncation_reason:
        raise BundlerError(f"cannot read all of {name}: {truncation_reason}")
    return opener


def open_user_log(name: str, on_drop: DropCallback = retain_nothing) -> OpenedLog:
    """Open `name` like `open_user_file`, but accept partial content.

    Return the opener, and the reason for the truncation if any. `on_drop` scans the dropped data.
    """
    _log.debug("opening %s", name)
    path = Path(name)
    try:
        if name == "-" or path.is_fifo():
            with open(0 if name == "-" else _open_pipe(path), "rb", closefd=name != "-") as pipe:
                return read_pipe(pipe.fileno(), on_drop=on_drop)
        return OpenedLog(_make_file_opener(path, follow_symlinks=True), None)
    except OSError as error:
        hint = "; name a file in it" if os.path.isdir(path) else ""
        raise BundlerError(f"cannot read {name}: {describe_error(error)}{hint}") from error


def _open_pipe(path: Path) -> int:
    descriptor = os.open(path, _combine_open_flags("O_RDONLY", "O_NONBLOCK"))
    has_writer = str(path).startswith(("/dev/", "/proc/"))  # true of the shell's pipes
    if not has_writer and not select.select([descriptor], [], [], _WRITER_TIMEOUT_SECONDS)[0]:
        os.close(descriptor)
        raise OSError(errno.EAGAIN, "nothing writes to this pipe; pipe the log to `--log -`")
    os.set_blocking(descriptor, True)
    return descriptor


def read_tail(file: BinaryIO, max_bytes: int) -> bytes:
    file.seek(max(file.seek(0, os.SEEK_END) - max_bytes, 0))
    return file.read(max_bytes)


def read_user_text(name: str, max_bytes: int) -> str:
    """Read the user-supplied file `name` of at most `max_bytes`, detecting its encoding."""
    with open_user_file(name)() as file:
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise BundlerError(f"{name} is over the limit of {format_size(max_bytes)}")
    return decode_text(data)


def raise_open_file_limit() -> None:
    """Raise the soft limit on open files to the hard limit.

    Every node bundle stays open until exit. A job started afterwards would inherit the
    limit.
    """
    with suppress(ImportError, OSError, ValueError):
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
