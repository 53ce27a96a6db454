"""Diagnostic commands that query the machine. They run concurrently under one deadline."""

from datetime import date
from typing import NamedTuple

from bundler.collect.inputs import InputReader
from bundler.collect.job_evidence import JobEvidence
from bundler.collect.machine import devices, kernel_log
from bundler.collect.machine.state import read_machine_state
from bundler.diagnose.evidence import FileSet, MachineState
from bundler.diagnose.failures import Diagnosis
from bundler.diagnose.report_builder import is_nonspecific
from bundler.host.commands import CommandError, ExitStatusError, Subprocess
from bundler.logs.source import make_bytes_opener
from bundler.model.inputs import InputFile
from bundler.model.options import CollectOptions
from bundler.model.regex import LazyRegex
from bundler.model.report import Report
from bundler.model.units import parse_date

# File names and commands, tried in order. SDK 2.34 replaces the first option with the second.
_DEVICE_LISTINGS = (
    ("neuron-ls.json", "neuron-ls", "--json-output"),
    ("neuron-ls.json", "neuron-ls", "--output-format", "json"),
    ("neuron-ls.txt", "neuron-ls"),
)
_DEVICE_FAILURE_KINDS = ("runtime", "driver", "hang")
_OUT_OF_MEMORY = LazyRegex(r"(?i)alloc|memory|NRT_RESOURCE|status=4\b")
_COLLECTIVES = LazyRegex(r"(?i)collective|ccom|nccl|\b(?:efa|ofi)\b|topolog|replica|comm\b|timeout")
_NO_DRIVER = LazyRegex(r"(?i)driver|dkms|module|no neuron|/dev/neuron|initiali[sz]|nrt_init")


class ProbeResults(NamedTuple):
    """Files and state collected by the probes. `state` is None for logs from another machine."""

    files: FileSet
    state: MachineState | None = None


class MachineProbes:
    """Runs the probes. Unconditional ones start on construction and run while logs are read."""

    def __init__(self, job: JobEvidence, options: CollectOptions) -> None:
        self._job = job
        self._options = options
        self._omissions = FileSet()
        self._commands: dict[str, Subprocess] = {}
        # Start dmesg first: reading a faulty device's counters adds lines to the kernel log.
        if "kernel-log" in options.subjects:
            self._register_command("the kernel log", kernel_log.start_dmesg(job.machine))
        if "devices" in options.subjects:
            self._start_tool(*_DEVICE_LISTINGS[0])
            self._register_command("error-counters.txt", devices.start_counter_reader(job.machine))

    def collect_results(
        self, reader: InputReader, report: Report, primary_diagnosis: Diagnosis | None
    ) -> ProbeResults:
        """Wait for and return the probes' output, with system logs limited to the job's time."""
        if report.system.from_logs:
            return ProbeResults(FileSet())
        file_sets = [self._omissions]
        counters = devices.filter_counters(self._get_output("error-counters.txt"))
        if "devices" in self._options.subjects:
            names = [
                self._select_device_listing(),
                *self._start_conditional_probes(primary_diagnosis),
            ]
            outputs = {name: self._get_output(name) for name in names}
            outputs["error-counters.txt"] = counters
            files = [
                *_to_input_files(outputs),
                *self._find_memory_tables(report, primary_diagnosis),
            ]
            file_sets += [reader.read_text(file, "system", "devices") for file in files]
        if "kernel-log" in self._options.subjects:
            logs = {
                "kernel.log": self._read_kernel_log(primary_diagnosis),
                "runtime.log": self._read_runtime_log(primary_diagnosis),
            }
            file_sets += [
                reader.read_log(file, "system", "kernel-log") for file in _to_input_files(logs)
            ]
        return ProbeResults(
            FileSet.from_parts(*file_sets),
            read_machine_state(self._job.machine, report, counters),
        )

    def close(self) -> None:
        for command in self._commands.values():
            command.stop()

    def _register_command(self, name: str, command: Subprocess | None) -> str:
        if command:
            self._commands[name] = command
        return name

    def _start_tool(self, name: str, *argv: str) -> str:
        return self._register_command(name, devices.start_tool(self._job.machine, *argv))

    def _select_device_listing(self) -> str:
        """Start the next form of `neuron-ls` while one is rejected; return the last one's name."""
        name = _DEVICE_LISTINGS[0][0]
        for fallback in _DEVICE_LISTINGS[1:]:
            try:
                if name in self._commands:
                    self._commands[name].wait_for_success()
            except ExitStatusError:
                name = self._start_tool(*fallback)
            except CommandError as error:  # it is missing or hangs, whatever the option
                self._omissions.add_omission(name, str(error))
                del self._commands[name]
        return name

    def _start_conditional_probes(self, primary_diagnosis: Diagnosis | None) -> list[str]:
        """Start the probes that apply only to `primary_diagnosis`, and return their names."""
        names = []
        if _is_matching_device_failure(_COLLECTIVES, primary_diagnosis) or (
            primary_diagnosis and primary_diagnosis.failure.kind == "hang"
        ):
            names.append(self._start_tool("topology.txt", "neuron-ls", "--topology"))
            names.append(self._start_tool("efa-devices.txt", "fi_info", "-p", "efa"))
        if _is_matching_device_failure(_NO_DRIVER, primary_diagnosis):
            names.append(self._start_tool("dkms-status.txt", "dkms", "status"))
        return names

    def _find_memory_tables(
        self, report: Report, primary_diagnosis: Diagnosis | None
    ) -> list[InputFile]:
        if not _is_matching_device_failure(_OUT_OF_MEMORY, primary_diagnosis):
            return []
        directory = report.variables.get("NEURON_RT_OOM_DUMP_DIRECTORY", "/tmp")
        return devices.find_memory_tables(self._job.machine, directory, self._job.start_time)

    def _read_kernel_log(self, primary_diagnosis: Diagnosis | None) -> bytes:
        machine = self._job.machine
        start_time = self._job.start_time
        if dmesg_output := self._get_output("the kernel log"):
            lines = kernel_log.filter_by_start_time(
                kernel_log.filter_relevant_lines(dmesg_output), start_time
            )
            if lines or start_time is not None:
                return lines
        probe_name = self._register_command(
            "the journal", kernel_log.start_kernel_journal(machine, start_time)
        )
        lines = kernel_log.filter_relevant_lines(self._get_output(probe_name))
        if start_time is not None:  # lines in log files cannot be attributed to this job
            return lines
        return kernel_log.filter_by_date(
            lines or kernel_log.read_saved_kernel_log(machine), _get_failure_date(primary_diagnosis)
        )

    def _read_runtime_log(self, primary_diagnosis: Diagnosis | None) -> bytes:
        """Return the runtime's syslog lines, which may contain errors missing from the job's
        output.
        """
        if (
            primary_diagnosis
            and primary_diagnosis.failure.kind not in _DEVICE_FAILURE_KINDS
            and not is_nonspecific(primary_diagnosis)
        ):
            return b""
        machine = self._job.machine
        start_time = self._job.start_time
        probe_name = self._register_command(
            "the runtime's syslog", kernel_log.start_runtime_journal(machine, start_time)
        )
        lines = kernel_log.filter_runtime_errors(self._get_output(probe_name))
        if start_time is not None:
            return lines
        return kernel_log.filter_by_date(
            lines or kernel_log.read_saved_runtime_log(machine),
            _get_failure_date(primary_diagnosis),
        )

    def _get_output(self, name: str) -> bytes:
        try:
            return self._commands[name].read_output() if name in self._commands else b""
        except CommandError as error:
            self._omissions.add_omission(name, str(error))
            return b""


def _to_input_files(outputs: dict[str, bytes]) -> list[InputFile]:
    return [
        InputFile(name, make_bytes_opener(output)) for name, output in outputs.items() if output
    ]


def _is_matching_device_failure(
    pattern: LazyRegex[str], primary_diagnosis: Diagnosis | None
) -> bool:
    if not primary_diagnosis or primary_diagnosis.failure.kind not in _DEVICE_FAILURE_KINDS:
        return False
    return bool(
        pattern.search(f"{primary_diagnosis.failure.code} {primary_diagnosis.failure.message}")
    )


def _get_failure_date(primary_diagnosis: Diagnosis | None) -> date | None:
    return parse_date(primary_diagnosis.failure.time) if primary_diagnosis else None
