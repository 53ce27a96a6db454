"""Collect the OS, memory, disk space, platform and Neuron-related environment variables."""

import os
import platform
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress

import distro

from bundler.host.machine import Machine
from bundler.model.regex import LazyRegex
from bundler.model.report import System

_ALLOWED_VARIABLE_PREFIXES = (
    "NEURON", "TORCH_NEURONX_", "NXD_", "NKI_", "XLA_", "PT_XLA_", "PJRT_", "JAX_", "FI_", "OFI_",
    "NCCL_", "CCOM_", "VLLM_", "AWS_NEURON_",
)  # fmt: skip
_ALLOWED_VARIABLE_NAMES = (
    "BASE_COMPILE_WORK_DIR", "PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "VIRTUAL_ENV",
    "CONDA_PREFIX", "TMPDIR", "RANK", "LOCAL_RANK", "WORLD_SIZE",
)  # fmt: skip
_SHIM_PATH_ENTRY = LazyRegex(r"[^:]*/\.neuron-bundle-\w+:")  # on a wrapped job's PATH
# Each marker is a path that must exist or an environment variable that must be set.
_PLATFORM_MARKERS = {
    "DLAMI": "/opt/aws/dlami",
    "AWS container": "/usr/local/bin/deep_learning_container.py",
    "Docker": "/.dockerenv",
    "Kubernetes": "KUBERNETES_SERVICE_HOST",
    "ECS": "ECS_CONTAINER_METADATA_URI_V4",
    "SageMaker": "SM_CURRENT_HOST",
    "Slurm": "SLURM_JOB_ID",
}


def filter_allowed_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the allow-listed entries of `variables`, without the compiler shim's PATH entry."""
    return {
        name: _SHIM_PATH_ENTRY.sub("", value)
        for name, value in sorted(variables.items())
        if (name.startswith(_ALLOWED_VARIABLE_PREFIXES) or name in _ALLOWED_VARIABLE_NAMES)
        and not name.startswith("NEURON_BUNDLE_")
    }


def get_hostname(machine: Machine) -> str | None:
    return platform.node() if machine.is_live else machine.read_text("/etc/hostname") or None


def describe_system(machine: Machine) -> System:
    memory = re.search(r"MemTotal: +(\d{1,15}) kB", machine.read_text("/proc/meminfo"))
    return System(
        host=get_hostname(machine),
        os=_get_distribution_name(machine),
        kernel=_get_kernel_release(machine),
        platforms=tuple(
            name
            for name, marker in _PLATFORM_MARKERS.items()
            if (
                machine.find_path(marker) if marker.startswith("/") else marker in machine.variables
            )
        ),
        memory=int(memory[1]) * 1024 if memory else None,
        free_disk=_get_free_disk_bytes(machine),
    )


def _get_distribution_name(machine: Machine) -> str | None:
    path = machine.find_path("/etc/os-release") or machine.find_path("/usr/lib/os-release")
    with suppress(OSError, ValueError):
        if path and path.is_file():
            distribution = distro.LinuxDistribution(
                False, str(path), os.devnull, False, None, False
            )
            return distribution.name(pretty=True) or None
    return None


def _get_kernel_release(machine: Machine) -> str | None:
    if machine.is_live:
        return platform.release()
    banner = re.match(r"Linux version (\S+)", machine.read_text("/proc/version"))
    return machine.read_text("/proc/sys/kernel/osrelease") or (banner[1] if banner else None)


def _get_free_disk_bytes(machine: Machine) -> int | None:
    """Return the minimum free space among the directories that the compiler writes to."""
    with suppress(OSError):
        if machine.is_live:
            directories = (
                machine.find_path("/tmp"),
                machine.find_path("/var/tmp"),
                machine.directory,
            )
            return min(
                (shutil.disk_usage(directory).free for directory in directories if directory),
                default=None,
            )
    return None
