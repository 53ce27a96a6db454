"""List Neuron's dpkg and rpm packages from the package databases, under any root directory."""

import re
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
lazy import sqlite3

from bundler.diagnose.sdk.packages import is_relevant_package
from bundler.host.commands import Subprocess
from bundler.host.files import open_regular_file
from bundler.host.machine import Machine
from bundler.model.errors import BundlerError, describe_error
from bundler.model.regex import LazyRegex
from bundler.model.report import Omission, Package

_DPKG_ENTRY = LazyRegex(r"^Package: (\S+)$", re.MULTILINE)
_RPM_DIRECTORIES = ("/var/lib/rpm", "/usr/lib/sysimage/rpm")
_RPM_VERSION_TAG = 1001
_RPM_RELEASE_TAG = 1002


def list_system_packages(machine: Machine, omitted: list[Omission]) -> list[Package]:
    """Return the relevant dpkg and rpm packages of `machine`, appending errors to `omitted`."""
    readers: dict[str, Callable[[Machine, list[Omission]], Iterator[Package]]] = {
        "dpkg": _read_dpkg_packages,
        "rpm": _read_rpm_packages,
    }
    packages: list[Package] = []
    for manager, read_packages in readers.items():
        try:
            packages += read_packages(machine, omitted)
        except (OSError, BundlerError) as error:
            omitted.append(Omission(f"{manager} packages", describe_error(error)))
    return packages


def _read_dpkg_packages(machine: Machine, omitted: list[Omission]) -> Iterator[Package]:
    status = machine.find_path("/var/lib/dpkg/status")
    if not status:
        return
    for entry in machine.read_bytes(status).decode(errors="replace").split("\n\n"):
        name = _DPKG_ENTRY.search(entry)
        if not name or not is_relevant_package(name[1]):
            continue
        fields = dict(re.findall(r"^(Status|Version): (.*)$", entry, re.MULTILINE))
        state = fields.get("Status", "").rpartition(" ")[2]
        version = fields.get("Version", "")
        if version and state in ("installed", "triggers-awaited", "triggers-pending"):
            yield Package(name[1], version, "dpkg")
        elif state in ("half-installed", "half-configured", "unpacked"):
            explanation = f"its installation did not finish: dpkg calls it {state}"
            omitted.append(Omission(f"{name[1]} {version}", explanation))


def _read_rpm_packages(machine: Machine, _omitted: list[Omission]) -> Iterator[Package]:
    for directory in _RPM_DIRECTORIES:
        if database := machine.find_path(f"{directory}/rpmdb.sqlite"):
            return _read_rpm_sqlite(database)
    if machine.is_live and shutil.which("rpm") and not machine.find_path("/etc/debian_version"):
        return _query_rpm()
    if database := machine.find_path("/var/lib/rpm/Packages"):
        with (
            tempfile.TemporaryDirectory() as temporary_directory
        ):  # rpm writes lock files, even to read
            with (
                open_regular_file(database) as source,
                open(f"{temporary_directory}/Packages", "wb") as target,
            ):
                shutil.copyfileobj(source, target)
            return iter(list(_query_rpm("--dbpath", temporary_directory)))
    return iter(())


def _query_rpm(*options: str) -> Iterator[Package]:
    listing = Subprocess(
        ["rpm", *options, "-qa", "--qf", r"%{NAME} %{VERSION}-%{RELEASE}\n"]
    ).read_output()
    for name, version in re.findall(r"(\S+) (\S+)", listing.decode(errors="replace")):
        if is_relevant_package(name):
            yield Package(name, version, "rpm")


def _read_rpm_sqlite(database: Path) -> Iterator[Package]:

    open_regular_file(database).close()
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?immutable=1", uri=True)) as connection:
            for name, header_number in connection.execute("SELECT key, hnum FROM Name").fetchall():
                if is_relevant_package(name):
                    cursor = connection.execute(
                        "SELECT blob FROM Packages WHERE hnum = ?", [header_number]
                    )
                    yield Package(name, _parse_rpm_version(cursor.fetchone()[0]), "rpm")
    except (sqlite3.Error, struct.error, LookupError, TypeError) as error:
        raise BundlerError(f"cannot read the rpm database {database.name}: {error}") from error


def _parse_rpm_version(header: bytes) -> str:
    """Return `VERSION-RELEASE` from an rpm `header`.

    The layout is an entry count, a size, the (tag, type, offset, count) entries, then the data.
    """
    data_offset = 8 + 16 * struct.unpack_from(">I", header)[0]
    offsets = {
        tag: offset for tag, _, offset, _ in struct.iter_unpack(">4I", header[8:data_offset])
    }
    parts = (
        header[data_offset + offsets[tag] :].partition(b"\0")[0]
        for tag in (_RPM_VERSION_TAG, _RPM_RELEASE_TAG)
    )
    return b"-".join(parts).decode(errors="replace")
