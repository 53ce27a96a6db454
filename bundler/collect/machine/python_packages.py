"""Read pip package versions from the job environment's metadata, without running its code."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from packaging.utils import canonicalize_name

from bundler.diagnose.sdk.packages import is_neuron_package, is_relevant_package
from bundler.host.machine import Machine, glob_directory
from bundler.model.errors import BundlerError
from bundler.model.regex import LazyRegex
from bundler.model.report import Package

_SITE_PACKAGES_GLOBS = (
    "local/lib/python{}/*-packages", "local/lib64/python{}/site-packages",
    "lib/python{}/*-packages", "lib64/python{}/site-packages", "lib/python3/dist-packages",
)  # fmt: skip
_PYTHON_VERSION = LazyRegex(r"python(3\.\d+)")
_AMI_ENVIRONMENTS = "/opt/aws_neuron*"
_FALLBACK_ENVIRONMENTS = ("/opt/conda", "/usr/local", "/usr", "/opt/*env*", "~/*env*", "~/*/*env*")


class PythonEnvironment(NamedTuple):
    """A Python installation or virtual environment, with its packages."""

    prefix: str
    python: str | None
    installed: tuple[Package, ...]

    @property
    def packages(self) -> list[Package]:
        """The installed packages that are relevant to a Neuron report."""
        return [package for package in self.installed if is_relevant_package(package.name)]

    @property
    def has_neuron(self) -> bool:
        return any(is_neuron_package(package.name) for package in self.installed)


def read_explicit_environment(machine: Machine, path: Path) -> PythonEnvironment:
    """Read the environment at `path`, the value of `--python`.

    `path` may be an interpreter, an environment or its site-packages directory.
    """
    absolute_path = path.absolute()
    if machine.is_live or not absolute_path.parent.resolve().is_relative_to(machine.root):
        environment = _read_environment(
            Machine(), os.path.abspath(shutil.which(str(path)) or absolute_path)
        )
        environment = environment or (
            None if machine.is_live else _read_environment(machine, str(path))
        )
    else:
        environment = _read_environment(
            machine, machine.to_machine_path(absolute_path.parent.resolve() / absolute_path.name)
        )
    if not environment:
        raise BundlerError(f"--python {path} is not a Python interpreter or virtual environment")
    return environment


def find_job_environments(
    machine: Machine,
    program: str | None,
    logged_prefixes: Sequence[str],
    logged_packages: Sequence[Package],
) -> list[PythonEnvironment]:
    """Return the job's Python environments.

    Prefer that of `program` or `logged_prefixes`, then the active one, then those of the AMI that
    best match `logged_packages`.
    """
    job_candidates = _read_environments(
        machine, [*_find_interpreter(machine, program), *logged_prefixes]
    )
    active = [machine.variables.get(name, "") for name in ("VIRTUAL_ENV", "CONDA_PREFIX")]
    on_path = []
    if machine.is_live:
        on_path = [shutil.which(name) or "" for name in ("neuronx-cc", "python3")]
    for candidates, must_have_neuron in (
        (job_candidates, False),
        (
            [
                found
                for found in _read_environments(machine, active)
                if not _is_bundler_environment(found)
            ],
            False,
        ),
        (_read_environments(machine, on_path), True),
    ):
        with_neuron = [found for found in candidates if found.has_neuron]
        if with_neuron or (candidates and not must_have_neuron):
            return (with_neuron or candidates)[:1]
    for pattern in (_AMI_ENVIRONMENTS, *_FALLBACK_ENVIRONMENTS):
        patterns = {pattern.replace("~", home) for home in machine.list_home_directories()}
        prefixes = [
            machine.to_machine_path(path)
            for candidate in sorted(patterns)
            for path in machine.glob(candidate)
        ]
        if found := [
            candidate for candidate in _read_environments(machine, prefixes) if candidate.has_neuron
        ]:
            return _select_best_matches(found, logged_packages)
    return []


def _is_bundler_environment(environment: PythonEnvironment) -> bool:
    return environment.prefix == sys.prefix and not environment.has_neuron


def _select_best_matches(
    environments: list[PythonEnvironment], logged_packages: Sequence[Package]
) -> list[PythonEnvironment]:
    logged_versions = {(package.name, package.version) for package in logged_packages}
    scores = [
        sum(
            (installed.name, installed.version) in logged_versions
            for installed in environment.packages
        )
        for environment in environments
    ]
    return [
        environment
        for environment, score in zip(environments, scores, strict=True)
        if score == max(scores)
    ]


def _find_interpreter(machine: Machine, program: str | None) -> Iterator[str]:
    path = shutil.which(program) if program and machine.is_live else None
    if path and Path(path).name.startswith("python"):
        yield str(Path(path).absolute())
    elif path:  # such as torchrun
        shebang = re.match(
            r"#!\s*(/\S*/python[\d.]*)\s", machine.read_text(path, max_bytes=512) + "\n"
        )
        yield from shebang.groups() if shebang else ()


def _read_environments(machine: Machine, paths: Sequence[str]) -> list[PythonEnvironment]:
    absolute_paths = (path for path in dict.fromkeys(paths) if path.startswith("/"))
    return [
        environment for path in absolute_paths if (environment := _read_environment(machine, path))
    ]


def _read_environment(machine: Machine, location: str) -> PythonEnvironment | None:
    if not (resolved_path := machine.find_path(location) or machine.find_path(f"{location}/..")):
        return None
    path = PurePosixPath(location)
    is_site = path.name.endswith("-packages")
    prefix = path
    if path.parent.name == "bin":
        prefix = path.parents[1]
    elif is_site and len(path.parents) > 2:
        prefix = path.parents[2]
    venv_config = machine.read_text(f"{prefix}/pyvenv.cfg")
    # A virtual environment's version is fixed, even if its interpreter symlink was retargeted.
    version_match = None
    if not venv_config:
        version_match = _PYTHON_VERSION.search(location if is_site else resolved_path.name)
    sites = _list_site_directories(
        machine, str(prefix), version_match[1] if version_match else "3*", venv_config
    )
    if is_site and resolved_path.name == path.name:
        sites = list(dict.fromkeys([resolved_path, *sites]))
    if not sites:
        return None
    packages: dict[str, Package] = {}
    for site in sites:  # as on sys.path, the first package with a name takes precedence
        for package in _iter_installed_packages(machine, site):
            packages.setdefault(package.name, package)
    version = re.search(
        r"version(?:_info)? = (\d+\.\d+\.\d+)", venv_config
    ) or _PYTHON_VERSION.search(str(sites[0]))
    return PythonEnvironment(
        str(prefix), version and version[1], tuple(sorted(packages.values(), key=str))
    )


def _list_site_directories(
    machine: Machine, prefix: str, version: str, venv_config: str
) -> list[Path]:
    def glob_sites(base: str) -> list[Path]:
        return [
            site
            for pattern in _SITE_PACKAGES_GLOBS
            for site in machine.glob(f"{base}/{pattern.format(version)}")
        ]

    prefix_sites = glob_sites(prefix)
    if not prefix_sites or (
        venv_config and "include-system-site-packages = true" not in venv_config
    ):
        return prefix_sites
    if version_match := _PYTHON_VERSION.search(str(prefix_sites[0])):
        version = version_match[1]
    user_sites = [
        site for home in machine.list_home_directories() for site in glob_sites(f"{home}/.local")
    ]
    if base := re.search(r"^home = (/.*)/bin$", venv_config, re.MULTILINE):
        return prefix_sites + user_sites + glob_sites(base[1])
    return (
        user_sites
        + prefix_sites
        + (glob_sites("/usr") if prefix.endswith(("/.local", "/usr/local")) else [])
    )


def _iter_installed_packages(machine: Machine, site: Path) -> Iterator[Package]:
    for entry in sorted(glob_directory(site, "*-info")):
        name, _, rest = entry.stem.partition("-")
        version = rest.partition("-")[0]
        if is_relevant_package(name) or not version:  # otherwise skip reading the metadata file
            version = _read_metadata_version(machine, entry) or version
        if version and not name.startswith("~"):  # pip's prefix for a partially removed package
            yield Package(canonicalize_name(name), version, "pip")


def _read_metadata_version(machine: Machine, entry: Path) -> str | None:
    for file in (entry / "METADATA", entry / "PKG-INFO", entry):
        text = machine.read_text(machine.to_machine_path(file), max_bytes=8192)
        if version_match := re.search(r"^Version: *(\S+)", text, re.MULTILINE):
            return version_match[1]
    return None


def format_package_list(environments: Sequence[PythonEnvironment]) -> str:
    """Format every package of `environments` like `pip freeze`, but never with its source URL."""
    lines = []
    for environment in environments:
        lines.append(f"# {environment.prefix}\n")
        lines += [f"{package.name}=={package.version}\n" for package in environment.installed]
    return "".join(lines)
