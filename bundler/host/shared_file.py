"""An open file with shared ownership, for inputs and spools that many readers refer to."""

import os
import threading
from io import FileIO
from typing import BinaryIO, Self

_SEEK_LOCK = threading.Lock()


class SharedFile(FileIO):
    """An unbuffered file that is closed when the last opener or reader releases it.

    Such a file may be unlinked, so it must stay open for as long as any step may still read it.
    """

    @classmethod
    def from_file(cls, file: BinaryIO) -> Self:
        """Take over the descriptor of `file`, and close `file`."""
        with file:
            return cls(os.dup(file.fileno()), "r+" if file.writable() else "r")

    def __del__(self) -> None:
        self.close()


def read_at_offset(descriptor: int, buffer: memoryview, offset: int) -> int:
    if hasattr(os, "preadv"):  # forked workers share a descriptor's position
        return os.preadv(descriptor, [buffer], offset)
    with _SEEK_LOCK, open(descriptor, "rb", buffering=0, closefd=False) as file:
        file.seek(offset)
        return file.readinto(buffer)
