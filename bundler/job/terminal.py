"""A pseudo-terminal that receives the job's output and emulates the real terminal.

The real terminal remains the job's standard input and controlling terminal, so keyboard input,
Ctrl-C and job control bypass this process.
"""

import fcntl
import os
import signal
import termios
from collections.abc import Callable
from contextlib import suppress

from bundler.job.signals import is_readable

_OFLAG_INDEX = 1  # in the list that `termios.tcgetattr` returns


class PseudoTerminal:
    """Copies terminal modes to the real terminal, and the window size from it."""

    def __init__(self, terminal_descriptor: int) -> None:
        self._terminal_descriptor = terminal_descriptor
        self.master_descriptor, self.slave_descriptor = os.openpty()
        self._slave_path = os.ttyname(self.slave_descriptor)
        modes = termios.tcgetattr(terminal_descriptor)
        self._opost_flag = modes[_OFLAG_INDEX] & termios.OPOST
        modes[_OFLAG_INDEX] &= ~termios.OPOST  # only the real terminal post-processes output
        termios.tcsetattr(self.slave_descriptor, termios.TCSANOW, modes)
        self._modes = termios.tcgetattr(self.master_descriptor)
        self._copy_window_size()

    def synchronize_state(self) -> None:
        """Synchronize the modes and window size, and forward input to a blocked reader."""
        with suppress(OSError, termios.error):
            self._copy_modes()
            if self._copy_window_size():  # the job may have read the old size
                os.killpg(os.getpgrp(), signal.SIGWINCH)
            if is_readable(self._terminal_descriptor, 0) and self._has_blocked_reader():
                os.write(self.master_descriptor, os.read(self._terminal_descriptor, 1024))

    def has_unfinished_write(self) -> bool:
        """Return whether a process is inside a `write` to the pseudo-terminal.

        The kernel delivers a write in pieces, and meanwhile even a zero-length write would block.
        """
        with suppress(OSError):
            return self._would_block(lambda descriptor: os.write(descriptor, b""))
        return False

    def _copy_modes(self) -> None:
        """Copy changed modes to the real terminal. Curses sets input modes through stdout."""
        modes = termios.tcgetattr(self.master_descriptor)
        if modes != self._modes:
            self._modes = modes.copy()
            modes[_OFLAG_INDEX] |= self._opost_flag
            termios.tcsetattr(self._terminal_descriptor, termios.TCSANOW, modes)

    def _copy_window_size(self) -> bool:
        """Copy the real terminal's window size, and return whether it changed."""
        size = fcntl.ioctl(self._terminal_descriptor, termios.TIOCGWINSZ, bytes(8))
        if size == fcntl.ioctl(self.master_descriptor, termios.TIOCGWINSZ, bytes(8)):
            return False
        fcntl.ioctl(self.master_descriptor, termios.TIOCSWINSZ, size)
        return True

    def _has_blocked_reader(self) -> bool:
        """Return whether a process is blocked reading the pseudo-terminal.

        Pagers read keys from standard error. During such a read, even a zero-length read would
        block.
        """
        return self._would_block(lambda descriptor: os.read(descriptor, 0))

    def _would_block(self, operation: Callable[[int], object]) -> bool:
        probe = os.open(self._slave_path, os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            operation(probe)
        except BlockingIOError:
            return True
        finally:
            os.close(probe)
        return False
