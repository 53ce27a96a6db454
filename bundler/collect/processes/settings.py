"""Read the variables, interpreter and command that a job ran with, whichever script set them."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from bundler.collect.job_evidence import JobEvidence
from bundler.collect.processes.roles import exclude_compilers, is_bundler_process
from bundler.host.machine import Machine
from bundler.host.processes import ProcessMachine, ProcessSnapshot, iter_ancestors

_VERSION_MANAGER_DIRECTORIES = frozenset({".pyenv", ".asdf", "shims", "libexec"})
_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "busybox"})
# Python programs that a script runs before or after the main workload.
_AUXILIARY_TOOLS = frozenset({
    "pip", "pip3", "conda", "venv", "aws", "hf", "huggingface-cli", "wandb", "tensorboard",
})  # fmt: skip


class _JobProcesses(NamedTuple):
    """The main Python process of a job, and its lowest-ranked worker."""

    main: ProcessSnapshot
    worker: ProcessSnapshot


def apply_process_settings(
    job: JobEvidence, processes: Sequence[ProcessSnapshot], *, is_running: bool
) -> JobEvidence:
    """Return `job` with the variables, interpreter, command and scripts of `processes`.

    A PID may appear several times, once for each program that it executed.
    """
    processes = sorted(processes, key=lambda process: (process.handle.create_time(), process.pid))
    by_pid = {process.pid: process for process in processes}
    job_processes = exclude_compilers(processes)
    if not job_processes:
        return job
    python_processes = [
        process
        for process in job_processes
        if process.is_python and not is_bundler_process(process)
    ]
    python_processes = [
        process for process in python_processes if _AUXILIARY_TOOLS.isdisjoint(process.programs)
    ]
    main = worker = job_processes[-1]
    if python_processes:
        main, worker = _find_main_and_worker(python_processes, by_pid)

    machine = job.machine
    process_machine = ProcessMachine(worker, is_running=is_running)
    facts = replace(
        job.processes,
        variables=tuple(
            dict.fromkeys(
                variable for process in processes for variable in process.variables.items()
            )
        ),
        commands=tuple(dict.fromkeys(process.argv for process in processes)),
    )
    if machine.is_live:
        if machine.directory != Machine().directory:  # given with --dir
            process_machine.directory = machine.directory
        if python_processes:
            facts = replace(facts, interpreter=worker.find_interpreter(process_machine))
        machine = process_machine
    else:
        machine.variables = worker.variables
    run = job.run
    if python_processes and shlex.join(main.argv) != run.command:
        run = structs.replace(run, python_command=shlex.join(main.argv))
    lineage_pids = {process.pid for process in (worker, *iter_ancestors(worker, by_pid))}
    scripts = _find_launch_scripts(
        [process for process in processes if process.pid in lineage_pids], process_machine
    )
    return replace(job, machine=machine, run=run, processes=replace(facts, scripts=scripts))


def _find_main_and_worker(
    python_processes: Sequence[ProcessSnapshot], by_pid: dict[int, ProcessSnapshot]
) -> _JobProcesses:
    """Return the outermost Python process of the job's last step, and its lowest-ranked worker."""
    pids = {process.pid for process in python_processes}
    ranked_processes = [
        process for process in python_processes if "LOCAL_RANK" in process.variables
    ]
    script_processes = [process for process in python_processes if "-c" not in process.argv[:3]]
    last = (ranked_processes or script_processes or python_processes)[-1]
    main = [last, *(process for process in iter_ancestors(last, by_pid) if process.pid in pids)][-1]
    ranked_descendants = [
        process for process in ranked_processes if main in iter_ancestors(process, by_pid)
    ]
    return _JobProcesses(
        main, min(ranked_descendants, key=lambda process: process.rank or 0, default=main)
    )


def _find_launch_scripts(processes: Sequence[ProcessSnapshot], machine: Machine) -> list[Path]:
    scripts = []
    for shell in processes:
        positional_arguments = [word for word in shell.argv[1:] if not word.startswith("-")]
        if shell.name in _SHELLS and positional_arguments:
            scripts.append(
                machine.find_path(os.path.join(shell.directory, positional_arguments[0]))
            )
    return [
        path
        for path in dict.fromkeys(scripts)
        if path and path.is_file() and _VERSION_MANAGER_DIRECTORIES.isdisjoint(path.parts)
    ]
