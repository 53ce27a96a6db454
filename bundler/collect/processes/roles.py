"""Classify a job's processes as workers, launchers, helpers or compilers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bundler.host.processes import ProcessSnapshot, iter_ancestors
from bundler.host.stacks import CallStack
from bundler.model.regex import LazyRegex

_COMPILERS = frozenset({"neuronx-cc", "neuron-cc", "walrus_driver", "hlo2penguin"})
_BUNDLER_PROGRAM = LazyRegex(r"neuron-bundle|bundler|.*from bundler\.__main__ import .*")
# These are matched against `file:function` of each frame.
_HELPER_FRAME = LazyRegex(
    r"/torch/utils/data/_utils/worker\.py:|/torch/_inductor/compile_worker/|/wandb/.*:serve"
    r"|/multiprocessing/resource_tracker\.py:main|/multiprocessing/managers\.py:serve_forever"
)
_CHILD_WAIT_FRAME = LazyRegex(
    r"/elastic/agent/server/api\.py:_invoke_run|/multiprocessing/(?:spawn|process)\.py:join"
    r"|/subprocess\.py:(?:wait|communicate)|/torch_xla/.*:run_multiprocess"
)


class _Ranks(NamedTuple):
    """The rank and the LOCAL_RANK variable of a process."""

    rank: int | None
    local_rank: str | None


def is_bundler_process(process: ProcessSnapshot) -> bool:
    """Return whether `process` is neuron-bundle, which a job may run under or start on failure."""
    return any(_BUNDLER_PROGRAM.fullmatch(name) for name in process.programs)


def is_compiler(process: ProcessSnapshot) -> bool:
    return not _COMPILERS.isdisjoint(process.programs)


def has_matching_frame(stack: CallStack, pattern: LazyRegex[str]) -> bool:
    """Return whether `pattern` matches the `file:function` of any frame in `stack`."""
    return any(pattern.search(f"{frame.file}:{frame.function}") for frame in stack)


def exclude_compilers(processes: Sequence[ProcessSnapshot]) -> list[ProcessSnapshot]:
    """Return `processes` without the compilers and their descendants."""
    by_pid = {process.pid: process for process in processes}
    return [
        process
        for process in processes
        if not any(map(is_compiler, [process, *iter_ancestors(process, by_pid)]))
    ]


def find_worker_ranks(
    processes: Sequence[ProcessSnapshot], stacks: Mapping[int, CallStack]
) -> dict[int, int | None]:
    """Map the PID of each worker in `processes` to its rank, or to None if it has none."""
    by_pid = {member.pid: member for member in processes}
    job_processes = exclude_compilers(processes)
    python_processes = {
        member.pid: member
        for member in job_processes
        if member.is_python
        and not is_bundler_process(member)
        and not has_matching_frame(stacks.get(member.pid, ()), _HELPER_FRAME)
    }
    if not python_processes:
        parents = {member.parent_pid for member in job_processes}
        return {member.pid: member.rank for member in job_processes if member.pid not in parents}
    python_ancestors = {
        pid: [
            ancestor
            for ancestor in iter_ancestors(member, by_pid)
            if ancestor.pid in python_processes
        ]
        for pid, member in python_processes.items()
    }
    launchers = set()
    ranks = {}
    for pid, process in python_processes.items():
        for ancestor in python_ancestors[pid]:
            if _is_launcher_of(ancestor, process, stacks.get(ancestor.pid, ())):
                launchers.add(ancestor.pid)
        is_inherited = any(
            _get_rank_pair(ancestor) == _get_rank_pair(process)
            for ancestor in python_ancestors[pid]
        )
        ranks[pid] = None if is_inherited else process.rank
    worker_ranks = {pid: rank for pid, rank in ranks.items() if pid not in launchers}
    return {pid: rank for pid, rank in worker_ranks.items() if rank is not None} or worker_ranks


def _get_rank_pair(process: ProcessSnapshot) -> _Ranks:
    """Return the rank and LOCAL_RANK of `process`.

    On Kubernetes a launcher also has a RANK, which its first worker may share.
    """
    return _Ranks(process.rank, process.variables.get("LOCAL_RANK"))


def _is_launcher_of(parent: ProcessSnapshot, child: ProcessSnapshot, stack: CallStack) -> bool:
    has_assigned_rank = child.rank is not None and _get_rank_pair(child) != _get_rank_pair(parent)
    return has_assigned_rank or has_matching_frame(stack, _CHILD_WAIT_FRAME)
