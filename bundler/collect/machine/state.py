"""Machine state that the installation checks need beyond the report. Runs no commands."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from bundler.collect.machine.devices import (
    list_device_files,
    parse_memory_errors,
    parse_unhealthy_components,
)
from bundler.collect.machine.instance import get_local_instance_type
from bundler.diagnose.evidence import MachineState
from bundler.diagnose.sdk.packages import COMPILERS
from bundler.host.machine import Machine, glob_directory
from bundler.model.regex import LazyRegex
from bundler.model.report import Report

_AMAZON_PCI_VENDOR_ID = "0x1d0f"
_NEURON_PCI_DEVICE_ID = LazyRegex(
    r"0x7[0-9a-f]6[4-7]"
)  # Inf1 is 0x7064, and each new chip adds 0x100
_MODULE_DIRECTORIES = ("updates/dkms", "updates", "extra", "kernel/drivers/neuron")
_CONTAINER_MARKERS = ("/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io")
_CONTAINER_PLATFORMS = {"AWS container", "Kubernetes", "ECS"}


def read_machine_state(machine: Machine, report: Report, counters: bytes) -> MachineState:
    devices = list_device_files(machine)
    has_container_marker = any(map(machine.find_path, _CONTAINER_MARKERS))
    is_container = has_container_marker or not _CONTAINER_PLATFORMS.isdisjoint(
        report.system.platforms
    )
    return MachineState(
        instance_type=get_local_instance_type(machine),
        chip_count=_count_chips(machine),
        # A file system snapshot usually has no /dev, so its device count is unknown.
        device_file_count=len(devices) if is_container or machine.find_path("/dev") else None,
        driver_kernels=_list_kernels_with_driver(machine),
        is_container=is_container,
        device_holder_pids=_find_device_holders(machine, devices),
        compilers_not_on_path=_list_compilers_not_on_path(
            machine, report.variables or machine.variables
        ),
        python=report.system.python,
        memory_errors=parse_memory_errors(counters),
        unhealthy_components=parse_unhealthy_components(counters),
    )


def _count_chips(machine: Machine) -> int | None:
    if not (bus := machine.find_path("/sys/bus/pci/devices")):
        return 0 if machine.is_live else None
    slots = map(machine.to_machine_path, glob_directory(bus, "*"))
    return sum(
        machine.read_text(f"{slot}/vendor") == _AMAZON_PCI_VENDOR_ID
        and bool(_NEURON_PCI_DEVICE_ID.fullmatch(machine.read_text(f"{slot}/device")))
        for slot in slots
    )


def _list_kernels_with_driver(machine: Machine) -> tuple[str, ...]:
    return tuple(
        kernel.name
        for kernel in machine.glob("/lib/modules/*")
        if any(
            any(glob_directory(kernel, f"{directory}/neuron.ko*"))
            for directory in _MODULE_DIRECTORIES
        )
    )


def _find_device_holders(machine: Machine, devices: list[Path]) -> tuple[int, ...]:
    """Return the PIDs that have any of `devices` open.

    A mounted root may contain a saved /proc, or belong to a container whose processes run on this
    host.
    """
    if not devices:
        return ()
    pids = set(_iter_pids_with_open_files(Path("/proc"), set(map(str, devices))))
    if not machine.is_live and (saved_proc := machine.find_path("/proc")):
        pids.update(
            _iter_pids_with_open_files(saved_proc, set(map(machine.to_machine_path, devices)))
        )
    return tuple(sorted(pids))


def _iter_pids_with_open_files(proc: Path, files: set[str]) -> Iterator[int]:
    """Yield the PIDs under `proc` that have any of `files` open.

    Symlinks are read but not followed, which could block on an unresponsive mount.
    """
    for process in glob_directory(proc, "*"):
        if process.name.isdigit() and not files.isdisjoint(_iter_open_files(process)):
            name = Machine().read_text(process / "comm")
            if "neuron-" not in name:  # SDK monitors open the devices but reserve no core
                yield int(process.name)


def _iter_open_files(process: Path) -> Iterator[str]:
    for descriptor in glob_directory(process, "fd/*"):
        with suppress(OSError):
            yield os.readlink(descriptor)


def _list_compilers_not_on_path(machine: Machine, variables: Mapping[str, str]) -> tuple[str, ...]:
    if "PATH" not in variables:
        return ()
    directories = variables["PATH"].split(os.pathsep)
    return tuple(
        name
        for name in COMPILERS
        if not any(machine.find_path(f"{directory}/{name}") for directory in directories)
    )
