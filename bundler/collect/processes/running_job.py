"""Collect from a running job: the one that `--pid` names, or a cluster job on this node."""

import os
import shlex
import time
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs
lazy import psutil

from bundler.collect.inputs import InputReader
from bundler.collect.job_evidence import JobEvidence
from bundler.diagnose.evidence import LAUNCH_SCRIPT, FileSet, RawBundle
from bundler.logs.source import make_bytes_opener
from bundler.model.errors import BundlerError, require_linux
from bundler.model.inputs import InputFile
from bundler.model.report import Omission, Run
lazy from bundler.collect.processes.log_files import LogFileTracker, find_last_modified
lazy from bundler.collect.processes.roles import is_bundler_process
lazy from bundler.collect.processes.sampling import sample_processes
lazy from bundler.collect.processes.settings import apply_process_settings
lazy from bundler.host.processes import ProcessMachine, ProcessSnapshot, snapshot_processes


def attach_process(job: JobEvidence, pid: int) -> JobEvidence:
    """Return `job` with the settings, logs and call stacks of `pid` and its descendants."""
    require_linux("--pid")
    try:
        handle = psutil.Process(pid)
        root = ProcessSnapshot.from_handle(handle)
        start_time = handle.create_time()
        descendants = snapshot_processes(handle.children(recursive=True))
    except (psutil.AccessDenied, PermissionError) as error:
        raise BundlerError(
            f"process {pid} belongs to another user; run this as that user, or with sudo"
        ) from error
    except (psutil.Error, OSError, OverflowError) as error:
        raise BundlerError(
            f"no process {pid} is running; if the job has ended, give its output with --log"
        ) from error
    command = job.run.command or shlex.join(root.argv)
    run = Run(command, duration=round(time.time() - start_time, 2))
    processes = [root, *(descendant for descendant in descendants if descendant.pid != os.getpid())]
    job = _attach_processes(replace(job, run=run, start_time=start_time), processes)
    if job.logs:
        return job
    reason = "it goes to no log file; save it from the terminal or the pod, and give it with --log"
    return replace(job, omitted=[*job.omitted, Omission("the job's output", reason, unread=True)])


def attach_marked_processes(
    job: JobEvidence, marker_names: Sequence[str], excluded_log_paths: Sequence[str]
) -> JobEvidence:
    """Attach the processes whose `marker_names` variables equal this process's.

    Return `job` unchanged if none of them is Python. Skip the logs in `excluded_log_paths`.
    """
    current_process = psutil.Process()
    excluded_processes = {current_process, *current_process.parents()}
    all_processes = snapshot_processes(
        process for process in psutil.process_iter() if process not in excluded_processes
    )
    marker_variables = {(name, os.environ.get(name)) for name in marker_names}
    marked = (
        process for process in all_processes if marker_variables.issubset(process.variables.items())
    )
    processes = [process for process in marked if not is_bundler_process(process)]
    if not any(process.is_python for process in processes):
        return job
    job = _attach_processes(job, processes)
    logs = [log for log in job.logs if str(log.path) not in excluded_log_paths]
    return replace(job, logs=logs)


def _attach_processes(job: JobEvidence, processes: Sequence[ProcessSnapshot]) -> JobEvidence:
    job = apply_process_settings(job, processes, is_running=True)
    process_sample = sample_processes(processes)
    log_tracker = LogFileTracker()
    for process in processes:
        log_tracker.inspect_process(process)
    machine = job.machine
    if not machine.is_live:
        machine = ProcessMachine(processes[0], is_running=True)
    job = log_tracker.add_logs_to_evidence(job, machine)
    names = {log.path: log.name for log in job.logs if log.path}
    _, last_modified_path = find_last_modified(names)
    last_log = names[last_modified_path] if last_modified_path else None
    facts = replace(job.processes, sample=process_sample, is_running=True, last_log=last_log)
    return replace(job, processes=facts)


def add_stack_sample(raw: RawBundle, job: JobEvidence, reader: InputReader) -> RawBundle:
    """Return `raw` with the sampled call stacks and suggestions to include the launch scripts."""
    raw = raw.add_files(FileSet(omitted=_list_script_suggestions(job)))
    if not (process_sample := job.processes.sample):
        return raw
    listing = InputFile("stacks.txt", make_bytes_opener(os.fsencode(process_sample.listing)))
    files = reader.read_text(listing, "system", "logs")
    files.omitted += process_sample.omitted
    raw = raw.add_files(files).replace_report_fields(stacks=process_sample.groups)
    return add_log_idle_time(raw) if job.processes.is_running else raw


def _list_script_suggestions(job: JobEvidence) -> list[Omission]:
    """Return an omission suggesting `--include` for each launch script that is not included.

    Scripts are the user's code, so they are bundled only on request.
    """
    included = {file.path for file in job.includes}
    return [
        Omission(LAUNCH_SCRIPT, f"it is your own code; add it with --include {path}")
        for path in job.processes.scripts
        if path not in included
    ]


def add_log_idle_time(raw: RawBundle) -> RawBundle:
    """Return `raw` with the seconds since the running job's logs were last modified."""
    last_mtime, _ = find_last_modified(log.path for log in raw.texts if log.path and log.is_job_log)
    if not last_mtime:
        return raw
    idle_seconds = round(max(time.time() - last_mtime, 0), 1)
    return raw.replace_report_fields(run=structs.replace(raw.report.run, silent=idle_seconds))
