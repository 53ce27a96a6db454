"""Attribution of a failure in job-level output to a node, using srun's task exit messages."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bundler.diagnose.evidence import FileSet, RawBundle, TextItem
from bundler.diagnose.precedence import Precedence
from bundler.model.hostlists import expand_hosts
from bundler.model.regex import LazyRegex
from bundler.model.report import Failure

_TASK_EXIT = LazyRegex(rb"srun: error: ([\w.-]{1,253}): tasks? ([\d,-]{1,2000}): (\w+)")
_TASK_LABEL = LazyRegex(r" *(\d{1,6}): ")
_INFERRED_NODE_NOTE = "The node is inferred from srun's task labels, or as the first to exit."


class _TaskExit(NamedTuple):
    node: str
    tasks: list[str]
    status: str


def attach_failing_nodes(job: RawBundle, nodes: Sequence[str]) -> RawBundle:
    """Return `job` with each failure attributed to those of `nodes` that it mentions.

    If the first failure mentions none, infer its node from srun's messages.
    """
    failures = [
        replace(failure, nodes=_find_mentioned_nodes(failure, job, nodes))
        for failure in job.report.failures
    ]
    files = FileSet()
    if failures and not failures[0].nodes and (inferred_node := _infer_node(job, nodes)):
        failures[0] = replace(failures[0], nodes=(inferred_node,))
        files.notes.append(_INFERRED_NODE_NOTE)
    return job.replace_report_fields(failures=tuple(failures)).add_files(files)


def _find_mentioned_nodes(
    failure: Failure, job: RawBundle, nodes: Sequence[str]
) -> tuple[str, ...]:
    if failure.stopped:  # the first node reports this for the whole job
        return ()
    tokens = set(re.findall(r"[\w-]+", f"{failure.message} {_read_cause_line(failure, job)}"))
    return tuple(node for node in nodes if node in tokens)


def _infer_node(job: RawBundle, nodes: Sequence[str]) -> str | None:
    failure, *others = job.report.failures
    log = _find_failure_log(failure, job)
    has_secondary_failures = any(entry.precedence == Precedence.SYMPTOM for entry in others)
    affects_all_nodes = failure.count >= len(nodes) and not has_secondary_failures
    if not log or affects_all_nodes or failure.precedence >= Precedence.SYMPTOM:
        return None
    exits = [entry for entry in _iter_task_exits(log) if entry.node in nodes]
    label = _TASK_LABEL.match(_read_cause_line(failure, job))
    for entry in exits:
        if label and label[1] in entry.tasks:
            return entry.node
    return exits[0].node if exits and exits[0].status != "Terminated" else None


def _find_failure_log(failure: Failure, job: RawBundle) -> TextItem | None:
    return next((text for text in job.texts if text.name == failure.log), None)


def _read_cause_line(failure: Failure, job: RawBundle) -> str:
    """Return the original log line of `failure`, including the launcher's prefix."""
    log = _find_failure_log(failure, job)
    if not log or (offset := log.excerpt_offsets.get(failure.fingerprint)) is None:
        return ""
    for block in log.source.iter_blocks():
        start = offset - block.offset + block.start
        if start < block.end:
            return block.data[start:].partition(b"\n")[0].decode(errors="replace")
    return ""


def _iter_task_exits(log: TextItem) -> Iterator[_TaskExit]:
    for block in log.source.iter_blocks():
        for match in _TASK_EXIT.finditer(block.data, block.start, block.end):
            node, tasks, status = map(bytes.decode, match.groups())
            yield _TaskExit(node, [task[1:] for task in expand_hosts(f"t[{tasks}]")], status)
