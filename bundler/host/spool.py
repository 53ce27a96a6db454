"""Unlinked temporary files, and the disk space that they may use."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from bundler.host.resource_errors import DESCRIPTOR_ERRNOS, format_disk_full_message
from bundler.host.shared_file import SharedFile
from bundler.model.errors import BundlerError

_MAX_SPOOL_BYTES = 4_000_000_000


def create_scratch_file() -> BinaryIO:
    """Return an unlinked 0600 file, or an in-memory file if no directory is writable."""
    try:
        return SharedFile.from_file(tempfile.TemporaryFile(buffering=0))
    except OSError as error:
        if error.errno in DESCRIPTOR_ERRNOS:
            raise
        return _create_memory_file()


@contextmanager
def translate_scratch_errors() -> Iterator[None]:
    """Translate a disk-full error to one that names the temporary directory.

    Otherwise it would be attributed to the output's file system.
    """
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise BundlerError(format_disk_full_message(tempfile.gettempdir())) from error


def get_spool_capacity() -> int:
    """Return how many bytes of a pipe may be written to disk: at most half of the free space."""
    with suppress(OSError):
        return min(shutil.disk_usage(tempfile.gettempdir()).free // 2, _MAX_SPOOL_BYTES)
    return 0


def _create_memory_file() -> BinaryIO:
    if not hasattr(os, "memfd_create"):
        raise BundlerError("cannot create a temporary file; set TMPDIR to a writable directory")
    return SharedFile(os.memfd_create("neuron-bundle"), "r+")
