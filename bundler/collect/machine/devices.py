"""Collect the driver version, devices, `neuron-ls` output and error counters."""

import os
import re
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from bundler.host.commands import Subprocess
from bundler.host.files import open_regular_file
from bundler.host.machine import Machine, glob_directory
from bundler.model.inputs import InputFile
from bundler.model.regex import LazyRegex
from bundler.model.report import System

_SYSFS_DEVICE_GLOB = "/sys/devices/virtual/neuron_device/neuron*"
_COUNTER_GLOBS = (
    "stats/hardware/*",
    "stats/hardware/health_status/unhealthy_components",
    "neuron_core*/stats/status/*/total",
)
_MAX_COUNTERS = 8000
_ZERO_CORE_COUNTER = LazyRegex(rb"^(?!.*/hardware/).*:0\n?", re.MULTILINE)
_UNCORRECTED_ERROR_COUNTER = LazyRegex(
    r"^(neuron\d+)/stats/hardware/(\w+_uncorrected):([1-9]\d{0,18})$", re.M
)
_UNHEALTHY_COMPONENTS = LazyRegex(r"^(neuron\d+)/\S*/unhealthy_components:(.*)$", re.M)
_COUNTERS_BY_COMPONENT = {"hbm": "mem_ecc_uncorrected", "sram": "sram_ecc_uncorrected"}
_TOOL_DIRECTORIES = ("/opt/aws/neuron/bin", "/opt/amazon/efa/bin", "/usr/sbin")
_MEMORY_TABLE_GLOBS = ("neuron_mem_table_device_*_hbm_*.log", "nrt_mem_log_device_*.csv")
_MAX_MEMORY_TABLES = 8


def list_device_files(machine: Machine) -> list[Path]:
    return [path for path in machine.glob("/dev/neuron*") if path.name[6:].isdigit()]


def add_device_info(machine: Machine, system: System) -> System:
    """Return `system` with the driver version, device count and device name of `machine`."""
    devices = machine.glob(_SYSFS_DEVICE_GLOB)
    names = (
        path
        for device in devices
        for path in glob_directory(device, "info/architecture/device_name")
    )
    count = len(devices) or len(list_device_files(machine))
    return replace(
        system,
        driver=machine.read_text("/sys/module/neuron/version") or None,
        devices=count if count or machine.is_live else None,
        device_name=next(map(machine.read_text, names), None) or None,
    )


def start_tool(machine: Machine, name: str, *arguments: str) -> Subprocess | None:
    """Start the program `name` with `arguments`. Return None if `machine` is not live."""
    if not machine.is_live:
        return None
    path = os.pathsep.join([*os.get_exec_path(), *_TOOL_DIRECTORIES])
    return Subprocess([shutil.which(name, path=path) or name, *arguments])


def start_counter_reader(machine: Machine) -> Subprocess | None:
    """Start a subprocess that prints the sysfs error counters, if there are any.

    On a faulty device, each register read can block for 15 s.
    """
    devices = machine.glob(_SYSFS_DEVICE_GLOB)
    files = [
        str(path.relative_to(device.parent))
        for pattern in _COUNTER_GLOBS
        for device in devices
        for path in sorted(glob_directory(device, pattern))
        if not path.is_symlink()
    ]
    if not files:
        return None
    script = 'grep -H -s -m 1 -e "" -- "$@"; true'
    return Subprocess(
        ["sh", "-c", script, "sh", *files[:_MAX_COUNTERS]], directory=devices[0].parent
    )


def filter_counters(output: bytes) -> bytes:
    """Return the hardware counters and the non-zero per-core counters in `output`."""
    return _ZERO_CORE_COUNTER.sub(b"", output)


def parse_memory_errors(counters: bytes) -> dict[str, dict[str, int]]:
    """Return the non-zero uncorrected error counts in `counters`, by device and counter name."""
    errors: dict[str, dict[str, int]] = {}
    for device, name, count in _UNCORRECTED_ERROR_COUNTER.findall(
        counters.decode(errors="replace")
    ):
        errors.setdefault(device, {})[name] = int(count)
    return errors


def parse_unhealthy_components(counters: bytes) -> dict[str, list[str]]:
    """Return the failing components in `counters`, by device.

    The driver also lists a memory that had only corrected errors, so a memory whose counter of
    uncorrected errors is readable is left to `parse_memory_errors`.
    """
    text = counters.decode(errors="replace")

    def has_counter(device: str, component: str) -> bool:
        counter = _COUNTERS_BY_COMPONENT.get(component)
        return bool(counter and re.search(rf"^{device}/stats/hardware/{counter}:\d", text, re.M))

    components_by_device = {
        device: [name for name in re.findall(r"\w+", names) if not has_counter(device, name)]
        for device, names in _UNHEALTHY_COMPONENTS.findall(text)
    }
    return {device: names for device, names in components_by_device.items() if names}


def find_memory_tables(machine: Machine, directory: str, since: float | None) -> list[InputFile]:
    """Return the runtime's device out-of-memory dumps in `directory`, newest first.

    Ignore files modified before the timestamp `since`.
    """
    mtimes = {}
    for pattern in _MEMORY_TABLE_GLOBS:
        for path in machine.glob(f"{directory}/{pattern}"):
            with suppress(OSError):
                status = path.lstat()
                if machine.is_owned_by_user(path) and status.st_mtime >= (since or 0) - 1:
                    mtimes[path] = status.st_mtime
    newest = sorted(mtimes, key=mtimes.__getitem__, reverse=True)[:_MAX_MEMORY_TABLES]
    return [InputFile(path.name, partial(open_regular_file, path), path) for path in newest]
