"""Group identical call stacks, and describe the location of each group in one line."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from bundler.model.regex import LazyRegex
from bundler.model.report import Activity, StackFrame, StackGroup
from bundler.model.source_files import is_standard_library, is_user_file

_MAX_DESCRIBED_GROUPS = 3
_MAX_LISTED_RANKS = 2
# Framework frames are shown by function name, because line numbers change with each release.
_FRAMEWORK_PATH = LazyRegex(r"-packages/(?:torch|torch_xla|torch_neuronx|libneuronxla|jax|vllm)/")
_VERBS: dict[Activity, tuple[str, str]] = {
    "waiting": ("waits", "wait"),
    "busy": ("is busy", "are busy"),
    "compiling": ("is compiling", "are compiling"),
    "locked": ("waits for a compile cache lock", "wait for a compile cache lock"),
    "blocked": ("is blocked", "are blocked"),
    "stopped": ("is stopped", "are stopped"),
}


def merge_stack_groups(groups: Iterable[StackGroup]) -> tuple[StackGroup, ...]:
    """Merge the `groups` that have identical stacks, across machines. Return the smallest first."""
    groups_by_key: dict[object, list[StackGroup]] = defaultdict(list)
    for group in groups:
        # Within one collective operation, some ranks may spin while others sleep.
        activity = "waiting" if group.activity == "busy" and group.frames else group.activity
        groups_by_key[group.frames, activity, group.kernel_function].append(group)
    merged = map(_merge_equal_groups, groups_by_key.values())
    # Between equal-sized groups, the one in framework code is waiting for the other.
    return tuple(sorted(merged, key=lambda g: (g.processes, _is_in_framework(g), g.ranks)))


def _merge_equal_groups(groups: Sequence[StackGroup]) -> StackGroup:
    activities: Counter[Activity] = Counter()
    for group in groups:
        activities[group.activity] += group.processes
    return StackGroup(
        tuple(sorted({rank for group in groups for rank in group.ranks})),
        activities.total(),
        groups[0].frames,
        activities.most_common(1)[0][0],
        groups[0].kernel_function,
        tuple(dict.fromkeys(node for group in groups for node in group.nodes)),
    )


def describe_groups(groups: Sequence[StackGroup]) -> str:
    """Summarise `groups` in one line.

    Example: `rank 2 waits in load_batch (data.py:41); 63 ranks wait in all_reduce`.
    """
    described_groups = list(groups)
    if len(described_groups) > _MAX_DESCRIBED_GROUPS:
        described_groups = [*groups[: _MAX_DESCRIBED_GROUPS - 1], groups[-1]]
    location_counts = Counter(map(_describe_location, described_groups))
    clauses = []
    for group in described_groups:
        clause = describe_group(group)
        caller = find_user_frame(group)
        if (
            location_counts[_describe_location(group)] > 1
            and caller
            and caller != _find_significant_frame(group)
        ):
            clause += f", called from {_format_frame(caller)}"
        clauses.append(clause)
    if omitted_count := len(groups) - len(described_groups):
        clauses.append(f"{omitted_count} more elsewhere")
    return "; ".join(clauses)


def describe_group(group: StackGroup) -> str:
    """Describe the processes, activity and location of `group`."""
    singular, plural = _VERBS[group.activity]
    verb = singular if group.processes == 1 else plural
    return f"{_describe_processes(group)} {verb}{_describe_location(group)}"


def find_user_frame(group: StackGroup) -> StackFrame | None:
    """Return the innermost frame of `group` that is in user code, or None."""
    return next((frame for frame in group.frames if is_user_file(frame.file)), None)


def _describe_processes(group: StackGroup) -> str:
    count = group.processes
    if len(group.ranks) != count:
        return "1 process" if count == 1 else f"{count} processes"
    if count == 1:
        return f"rank {group.ranks[0]}"
    if count <= _MAX_LISTED_RANKS:
        return f"ranks {' and '.join(map(str, group.ranks))}"
    return f"{count} ranks"


def _find_significant_frame(group: StackGroup) -> StackFrame | None:
    """Return the innermost frame of `group`, preferring one outside the standard library.

    Every wait ends in the standard library, so its caller is more informative.
    """
    frames = [frame for frame in group.frames if not is_standard_library(frame.file)]
    return next(iter(frames or group.frames), None)


def _is_in_framework(group: StackGroup) -> bool:
    frame = _find_significant_frame(group)
    return bool(frame and _FRAMEWORK_PATH.search(frame.file))


def _describe_location(group: StackGroup) -> str:
    if frame := _find_significant_frame(group):
        return f" in {_format_frame(frame)}"
    return f" in the kernel's {group.kernel_function}" if group.kernel_function else ""


def _format_frame(frame: StackFrame) -> str:
    if _FRAMEWORK_PATH.search(frame.file):
        return frame.function
    return f"{frame.function} ({PurePosixPath(frame.file).name}:{frame.line or 0})"
