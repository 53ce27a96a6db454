"""Slurm job metadata, from the controller or, once that has purged the job, from accounting."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from bundler.host.commands import CommandError, Subprocess
from bundler.model.errors import BundlerError
from bundler.model.hostlists import expand_hosts
from bundler.model.regex import LazyRegex

SlurmRecord = dict[str, str]  # keyed by scontrol's field names

_QUERY_TIMEOUT_SECONDS = 15.0
_ACTIVE_STATES = ("RUNNING", "SUSPENDED", "STOPPED", "CONFIGURING")
_NON_FAILURE_STATES = (
    *_ACTIVE_STATES,
    "CANCELLED",
    "COMPLETING",
    "COMPLETED",
    "PENDING",
)  # by priority
_UNSET_VALUES = ("", "(null)", "None assigned")
# These fields extend to the end of the line, since their values may contain spaces.
_WHOLE_LINE_FIELD = LazyRegex(
    r"^(?: +|JobId=.* )(Command|WorkDir|StdOut|StdErr|SubmitLine|JobName)=(.*)$", re.MULTILINE
)
# One sacct call per group: an older sacct rejects a call with an unknown field, and only the
# last field of a call may contain `|`.
_SACCT_FIELD_GROUPS = (
    {
        "JobState": "State", "ExitCode": "ExitCode", "NodeList": "NodeList", "StartTime": "Start",
        "WorkDir": "WorkDir",
    },
    {"Id": "JobID", "JobId": "JobIDRaw", "UserId": "User", "JobName": "JobName"},
    {"FailedNode": "FailedNode"},
    {"SubmitLine": "SubmitLine"},
    {"StdOut": "StdOut"},
    {"StdErr": "StdErr"},
)  # fmt: skip
_OUTPUT_OPTION = LazyRegex(r"""\s(?:-o\s*|--output[=\s]\s*)["']?([^\s"']+)""")


class SlurmJob(NamedTuple):
    """A job as Slurm describes it: one task of an array, or all parts of a heterogeneous job."""

    id: str
    state: str
    nodes: Sequence[str]
    command: str | None
    directory: str | None
    outputs: list[str]
    start_time: float | None
    exit_code: int | None
    het_groups: Mapping[str, str]  # by node
    failed_node: str | None  # recorded since Slurm 23.02

    @property
    def is_active(self) -> bool:
        return self.state in _ACTIVE_STATES


def describe_job(job_id: str) -> SlurmJob:
    """Query Slurm for the job `job_id`, or raise `BundlerError`."""
    if not re.fullmatch(r"\d+(?:[_+]\d+)?", job_id):
        raise BundlerError(f"{job_id!r} is not a Slurm job id; squeue lists them")
    records = _fetch_records(job_id)
    if leader := records[0].get("HetJobId"):
        records = records if leader == job_id else _fetch_records(leader)
        parts = sorted(records, key=lambda part: int(part.get("HetJobOffset", 0)))
    else:
        parts = [_select_array_task(records, job_id)]
    fields = parts[0]
    job_id = fields.setdefault("JobId", job_id)
    nodes = {
        node: part.get("HetJobOffset", "")
        for part in parts
        for node in expand_hosts(part.get("NodeList", ""))
    }
    if not nodes and job_id == os.environ.get("SLURM_JOB_ID"):  # requeued after a node failure
        nodes = dict.fromkeys(expand_hosts(os.environ.get("SLURM_JOB_NODELIST", "")), "")
    failed_node = next(filter(None, (part.get("FailedNode") for part in parts)), None)
    if failed_node:
        nodes.setdefault(failed_node, "")
    state = _get_state(fields)
    if state == "PENDING" and fields.get("Restarts", "0") != "0":
        state = "REQUEUED"
    patterns = filter(None, [fields.get("StdOut"), fields.get("StdErr")])
    return SlurmJob(
        job_id,
        state,
        list(nodes),
        fields.get("SubmitLine") or fields.get("Command"),
        fields.get("WorkDir"),
        list(dict.fromkeys(_expand_output_path(pattern, fields) for pattern in patterns)),
        _parse_timestamp(fields.get("StartTime", "")),
        None
        if state in (*_ACTIVE_STATES, "PENDING", "REQUEUED")
        else _parse_exit_code(fields.get("ExitCode", "")),
        {node: group for node, group in nodes.items() if group},
        failed_node,
    )


def fetch_batch_script(job_id: str) -> bytes:
    """Return the batch script of `job_id`, or b"" if Slurm does not provide it."""
    for argv in (
        ("scontrol", "write", "batch_script", job_id, "-"),
        ("sacct", "-j", job_id, "--batch-script"),
    ):
        with suppress(CommandError):
            script = _run_query(*argv)
            if "#!" in script:
                return os.fsencode(script[script.index("#!") :])
    return b""


def _run_query(*argv: str) -> str:
    environment = {**os.environ, "SLURM_TIME_FORMAT": "standard"}
    return os.fsdecode(
        Subprocess(
            argv, timeout_seconds=_QUERY_TIMEOUT_SECONDS, variables=environment
        ).read_output()
    )


def _fetch_records(job_id: str) -> list[SlurmRecord]:
    try:
        output = _run_query("scontrol", "show", "job", job_id).strip()
    except CommandError as error:
        if records := _fetch_accounting_records(job_id):
            return records
        raise BundlerError(
            f"Slurm cannot describe job {job_id} ({error}); give its output with --log"
        ) from error
    records = []
    for text in re.split(r"\n\n(?=JobId=)", output):
        fields = dict(reversed(re.findall(r"(?<!\S)(\w+)=(\S*)", text)))
        fields.update(_WHOLE_LINE_FIELD.findall(text))
        records.append(
            {name: value for name, value in fields.items() if value not in _UNSET_VALUES}
        )
    return records


def _fetch_accounting_records(job_id: str) -> list[SlurmRecord]:
    records: list[SlurmRecord] = []
    for names in _SACCT_FIELD_GROUPS:
        with suppress(CommandError):
            lines = _run_query(
                "sacct", "-j", job_id, "-X", "-P", "-n", "-o", ",".join(names.values())
            ).splitlines()
            records = records or [{} for _ in lines]
            for fields, line in zip(records, lines, strict=False):
                values = zip(names, line.split("|", len(names) - 1), strict=False)
                fields.update((name, value) for name, value in values if value not in _UNSET_VALUES)
        if not records:
            return []
    script = os.fsdecode(fetch_batch_script(job_id)) if "StdOut" not in records[0] else ""
    return [_complete_record(fields, script) for fields in records]


def _complete_record(fields: SlurmRecord, script: str) -> SlurmRecord:
    """Add to `fields` what scontrol provides: the parts of an ID like `7_2` or `7+1` and StdOut."""
    default = "slurm-%j.out"
    if task := re.fullmatch(r"(\d+)_(\d+)", fields.get("Id", "")):
        fields |= {"ArrayJobId": task[1], "ArrayTaskId": task[2]}
        default = "slurm-%A_%a.out"
    elif part := re.fullmatch(r"(\d+)\+(\d+)", fields.get("Id", "")):
        fields |= {"HetJobId": part[1], "HetJobOffset": part[2]}
    directives = " ".join(re.findall(r"(?m)^#SBATCH( .*)", script))
    output_option = _OUTPUT_OPTION.search(f"{fields.get('SubmitLine', '')} {directives}")
    fields.setdefault("StdOut", output_option[1] if output_option else default)
    return fields


def _select_array_task(tasks: Sequence[SlurmRecord], job_id: str) -> SlurmRecord:
    """Return the first failed of `tasks`, or the current task if running inside `job_id`."""
    if job_id == os.environ.get("SLURM_JOB_ID"):
        tasks = [task for task in tasks if task.get("JobId") == job_id] or tasks

    def get_sort_key(task: SlurmRecord) -> tuple[int, str]:
        state = _get_state(task)
        return _NON_FAILURE_STATES.index(state) if state in _NON_FAILURE_STATES else -1, task.get(
            "StartTime", ""
        )

    return min(tasks, key=get_sort_key)


def _get_state(fields: SlurmRecord) -> str:
    return fields.get("JobState", "").partition(" ")[0]  # as in `CANCELLED by 1000`


def _expand_output_path(pattern: str, fields: SlurmRecord) -> str:
    """Return the file that the batch step writes for sbatch's filename `pattern`."""
    directory = fields.get("WorkDir", "")
    if "\\" in pattern:  # any backslash disables all placeholders, though scontrol expands some
        return os.path.join(directory, re.sub(r"\\(.?)", r"\1", pattern))
    first_node = next(iter(expand_hosts(fields.get("NodeList", ""))), None)
    array_index = fields.get("ArrayTaskId", "4294967294")  # Slurm's value for a non-array job
    substitutions = {
        "%": "%",
        "A": fields.get("ArrayJobId", fields["JobId"]),
        "a": array_index,
        "b": str(int(array_index) % 10) if array_index.isdigit() else None,
        "J": fields["JobId"],
        "j": fields["JobId"],
        "N": fields.get("BatchHost", first_node),
        "n": "0",
        "s": "batch",
        "t": "0",
        "u": fields.get("UserId", "").partition("(")[0],
        "x": fields.get("JobName"),
    }

    def expand_placeholder(match: re.Match[str]) -> str:
        value = substitutions.get(match[2]) or match[0]
        return value.zfill(int(match[1] or 0)) if value.isdigit() else value

    return os.path.join(directory, re.sub(r"%(\d{0,2})([\w%])", expand_placeholder, pattern))


def _parse_timestamp(text: str) -> float | None:
    with suppress(ValueError):
        return time.mktime(time.strptime(text, "%Y-%m-%dT%H:%M:%S"))
    return None


def _parse_exit_code(text: str) -> int | None:
    match = re.fullmatch(r"(\d+):(\d+)", text)
    if not match:
        return None
    code, signal = map(int, match.groups())
    return 128 + signal if signal else code
