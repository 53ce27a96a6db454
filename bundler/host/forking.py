"""Precompute results in forked processes, so that Python code uses more than one core."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import batched, chain
from math import ceil
from typing import BinaryIO, NoReturn
lazy import pickle

_MAX_PROCESS_COUNT = 8


def map_in_parallel[T, R](
    function: Callable[[T], R], items: Sequence[T], max_process_count: int
) -> list[R]:
    """Apply the pure `function` to `items`, in at most `max_process_count` processes."""
    process_count = min(max_process_count, os.process_cpu_count() or 1, _MAX_PROCESS_COUNT)
    if process_count < 2 or not items:
        return list(map(function, items))
    own_batch, *batches = batched(items, ceil(len(items) / process_count), strict=False)
    with ExitStack() as exit_stack:
        results = [
            map(exit_stack.enter_context(precompute_in_child(function, batch)), batch)
            for batch in batches
        ]
        return list(chain(map(function, own_batch), *results))


@contextmanager
def precompute_in_child[T, R](
    function: Callable[[T], R], items: Sequence[T]
) -> Iterator[Callable[[T], R]]:
    """Apply `function` to `items` in a child process while the `with` block runs.

    Yield an equivalent of `function`, whose first call waits for the child. It calls `function`
    itself for any item without a result: the child may raise an error, be killed or never start.
    """
    with ExitStack() as exit_stack:
        pipe = None
        if items and _can_use_child():
            with suppress(OSError):  # no descriptor or process is available
                pipe = exit_stack.enter_context(_start_child(function, items))

        @cache
        def load_results() -> dict[int, R]:
            try:
                return pickle.load(pipe) if pipe else {}
            except EOFError, pickle.UnpicklingError:
                return {}

        yield lambda item: load_results().get(id(item)) or function(item)


def _can_use_child() -> bool:
    """Return whether a fork is safe and useful. A child would inherit other threads' locks."""
    is_safe = sys.platform == "linux" and threading.active_count() == 1
    return is_safe and (os.process_cpu_count() or 1) > 1


@contextmanager
def _start_child[T](function: Callable[[T], object], items: Sequence[T]) -> Iterator[BinaryIO]:
    """Yield the pipe to which a child writes its results, and kill the child on exit."""
    read_end, write_end = os.pipe()
    with open(read_end, "rb") as reader, ExitStack() as exit_stack:
        with open(write_end, "wb") as writer, _block_signals():  # only the parent handles them
            if not (pid := os.fork()):
                reader.close()
                _write_results(function, items, writer)
            exit_stack.callback(_kill_child, pid)
        yield reader


@contextmanager
def _block_signals() -> Iterator[None]:
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _write_results[T](
    function: Callable[[T], object], items: Sequence[T], pipe: BinaryIO
) -> NoReturn:
    """Write the result of each item by its `id`, which a fork preserves, and exit."""
    try:
        results = {}
        for item in items:
            with suppress(Exception):
                results[id(item)] = function(item)
        pickle.dump(results, pipe)
        pipe.flush()
    finally:
        os._exit(0)


def _kill_child(pid: int) -> None:
    with suppress(ChildProcessError):  # it has exited, and SIGCHLD is ignored
        if not os.waitpid(pid, os.WNOHANG)[0]:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
