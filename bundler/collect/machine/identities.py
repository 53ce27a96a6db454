"""The machine's user names, hostnames and IDs. Passed only to the redactor, never reported."""

import re
from collections.abc import Iterator
from contextlib import suppress

lazy import psutil

from bundler.collect.machine.instance import read_cloud_init_data, read_dmi_field
from bundler.collect.machine.system import get_hostname
from bundler.host.machine import Machine
from bundler.model.identities import Identity, IdentityKind
from bundler.model.regex import LazyRegex

_IDENTITY_VARIABLES = {
    "user": ("USER", "LOGNAME", "SUDO_USER", "SLURM_JOB_USER"),
    "host": ("HOSTNAME", "SLURMD_NODENAME", "SLURM_JOB_NODELIST", "SLURM_SUBMIT_HOST"),
}
_PASSWD_ENTRY = LazyRegex(r"^([^:\n]+):[^:\n]*:(\d{4,9}):", re.MULTILINE)
_MAX_VALUES_PER_CATEGORY = 2000


def iter_identities(machine: Machine) -> Iterator[Identity]:
    """Yield each identity of `machine`, whichever subjects are collected."""
    users = [name for name, _ in _PASSWD_ENTRY.findall(machine.read_text("/etc/passwd"))]
    users += [home.name for home in machine.glob("/home/*") if home.name != "lost+found"]
    if machine.is_live:
        with suppress(KeyError, OSError):
            users.insert(0, psutil.Process().username())
    hosts = [get_hostname(machine) or "", machine.read_text("/etc/hostname")]
    for line in machine.read_text("/etc/hosts").splitlines():
        hosts += line.partition("#")[0].split()[1:]
    document = read_cloud_init_data(machine)
    values_by_category: dict[IdentityKind, list[str]] = {
        "user": users,
        "host": [*hosts, document.get("hostname", "")],
        "account": [document.get("accountId", "")],
        "serial": [
            read_dmi_field(machine, "product_serial"),
            read_dmi_field(machine, "product_uuid"),
        ],
    }
    for category, values in values_by_category.items():
        from_variables = [
            machine.variables.get(name, "") for name in _IDENTITY_VARIABLES.get(category, ())
        ]
        for value in filter(None, [*from_variables, *values[:_MAX_VALUES_PER_CATEGORY]]):
            yield Identity(category, value)
