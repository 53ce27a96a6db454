"""Sample the call stacks and CPU usage of a job's processes once."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import NamedTuple

import psutil

from bundler.collect.processes.roles import (
    exclude_compilers,
    find_worker_ranks,
    has_matching_frame,
    is_compiler,
)
from bundler.diagnose.stacks import merge_stack_groups
from bundler.host.processes import ProcessSnapshot, get_wait_channel, iter_ancestors
from bundler.host.stacks import CallStack, ProcessStacks, read_stacks
from bundler.model.processes import CPU_SAMPLE_SECONDS, ProcessSample
from bundler.model.regex import LazyRegex
from bundler.model.report import Activity, Omission, StackGroup

_log = logging.getLogger(__name__)

_BUSY_CPU_FRACTION = 0.1  # of one core; threads that only poll use far less
_CACHE_LOCK_FRAME = LazyRegex(r"(?i)/(?:lib|torch_|vllm_)neuron\w*/.*(?:\b|_)(?:file)?lock")
_THREAD_WAIT_FRAME = LazyRegex(r"/threading\.py:join|/concurrent/futures/_base\.py:result")


class _CpuUsage(NamedTuple):
    status: str
    cpu_seconds: float
    time: float


_EXITED_USAGE = _CpuUsage(psutil.STATUS_DEAD, 0, 0)


def sample_processes(
    processes: Sequence[ProcessSnapshot], *, as_ancestor: bool = False
) -> ProcessSample:
    """Sample `processes` for `SAMPLE_SECONDS`, grouping the workers by call stack.

    Set `as_ancestor` if this process is their ancestor, and so may read their memory under Yama.
    """
    initial_usage = {member.pid: _read_cpu_usage(member) for member in processes}
    deadline = time.monotonic() + CPU_SAMPLE_SECONDS
    python_pids = [member.pid for member in exclude_compilers(processes) if member.is_python]
    threads = read_stacks(python_pids, as_ancestor=as_ancestor)
    time.sleep(max(deadline - time.monotonic(), 0))
    stacks = {pid: _select_representative_stack(member.stacks) for pid, member in threads.items()}
    by_pid = {member.pid: member for member in processes}
    compiling_pids = set()
    for compiler in filter(is_compiler, processes):
        compiling_pids |= {member.pid for member in (compiler, *iter_ancestors(compiler, by_pid))}

    activities: dict[int, Activity] = {}
    for pid, process in by_pid.items():
        if pid in compiling_pids:
            activities[pid] = "compiling"
        elif has_matching_frame(stacks.get(pid, ()), _CACHE_LOCK_FRAME):
            activities[pid] = "locked"
        else:
            activities[pid] = _classify_activity(initial_usage[pid], _read_cpu_usage(process))
    ranks = find_worker_ranks(processes, stacks)
    groups = []
    for pid, rank in ranks.items():
        frames = stacks.get(pid, ())
        channel = None if frames else get_wait_channel(pid)
        group_ranks = () if rank is None else (rank,)
        groups.append(StackGroup(group_ranks, 1, frames, activities[pid], channel))
    lines = [*_format_process_table(processes, ranks, activities), *_format_thread_stacks(threads)]
    _log.debug("sampled %d processes", len(processes))
    return ProcessSample(
        merge_stack_groups(groups),
        "\n".join(lines) + "\n",
        _list_stack_omissions(list(threads.values())),
    )


def _read_cpu_usage(process: ProcessSnapshot) -> _CpuUsage:
    with suppress(psutil.Error), process.handle.oneshot():
        times = process.handle.cpu_times()
        return _CpuUsage(process.handle.status(), times.user + times.system, time.monotonic())
    return _EXITED_USAGE


def _classify_activity(before: _CpuUsage, after: _CpuUsage) -> Activity:
    cpu_seconds = after.cpu_seconds - before.cpu_seconds
    if after.status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
        return "stopped"
    if before.status == after.status == psutil.STATUS_RUNNING:  # even under CPU contention
        return "busy"
    if cpu_seconds > max(_BUSY_CPU_FRACTION * (after.time - before.time), 0):
        return "busy"
    if before.status == after.status == psutil.STATUS_DISK_SLEEP:
        return "blocked"
    return "waiting"


def _select_representative_stack(stacks: Sequence[CallStack]) -> CallStack:
    """Return the main thread's stack, or the deepest other if it only waits, as in `xmp.spawn`."""
    if len(stacks) > 1 and has_matching_frame(stacks[0], _THREAD_WAIT_FRAME):
        return max(stacks[1:], key=len)
    return stacks[0] if stacks else ()


def _list_stack_omissions(threads: Sequence[ProcessStacks]) -> tuple[Omission, ...]:
    unreadable = [process for process in threads if not process.stacks]
    if not unreadable:
        return ()
    if not find_spec("pystack"):
        reason = "pystack, which reads them, is not installed"
    elif any(process.is_access_denied for process in unreadable):
        reason = (
            "this user may not read their memory (see kernel.yama.ptrace_scope); run this with "
            "sudo, or start the job through `neuron-bundle --`"
        )
    else:
        reason = "their memory could not be read as Python's; try again"
    return (
        Omission(f"the Python stacks of {len(unreadable)} of {len(threads)} processes", reason),
    )


def _format_process_table(
    processes: Sequence[ProcessSnapshot],
    ranks: Mapping[int, int | None],
    activities: Mapping[int, Activity],
) -> Iterator[str]:
    """Yield a table of `processes`, without arguments, which may hold prompts or other data."""
    yield f"{'pid':>8} {'parent':>8} {'rank':>5}  {'activity':10} {'in the kernel':28} program"
    for process in processes:
        rank = ranks.get(process.pid)
        yield (
            f"{process.pid:8} {process.parent_pid:8} {'-' if rank is None else rank:>5}  "
            f"{activities[process.pid]:10} {get_wait_channel(process.pid) or '-':28} "
            f"{process.executable}"
        )


def _format_thread_stacks(threads: Mapping[int, ProcessStacks]) -> Iterator[str]:
    pids_by_stack: dict[CallStack, list[int]] = defaultdict(list)
    for pid, process in threads.items():
        for stack in dict.fromkeys(process.stacks):
            pids_by_stack[stack].append(pid)
    for stack, pids in pids_by_stack.items():
        yield f"\nA thread of pid {', '.join(map(str, pids))} (most recent call last):"
        for frame in reversed(stack):
            yield f'  File "{frame.file}", line {frame.line or 0}, in {frame.function}'
