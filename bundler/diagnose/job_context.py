"""The facts about a job that decide which advice applies to it."""

from collections.abc import Iterable, Mapping

lazy from packaging.specifiers import SpecifierSet

from bundler.diagnose.sdk.packages import normalise_name
from bundler.diagnose.sdk.release_table import parse_version
from bundler.diagnose.sdk.releases import get_neuron_versions
from bundler.diagnose.sdk.software_stacks import SoftwareStack, detect_software_stack
from bundler.model.regex import LazyRegex
from bundler.model.report import Record, Report, Sdk

_CHIP = LazyRegex(r"(?i)\b(inf|trn|tr(?=ainium))(?:erentia|ainium)?(\d?)")


class JobContext(Record, frozen=True):
    """A job's software and hardware. An unknown value is None or empty."""

    sdk: Sdk = Sdk()
    software_stack: SoftwareStack | None = None
    chip: str | None = None  # such as "trn2"
    versions: Mapping[str, str] = {}  # by normalised package name
    libraries: frozenset[str] = frozenset()  # the packages that the job's logs show in use
    settings: str = ""  # the compiler's flags, and the environment variables as NAME=value
    has_graph: bool = False

    @staticmethod
    def from_report(
        report: Report,
        software_stack: SoftwareStack | None = None,
        libraries: Iterable[str] = (),
        *,
        has_graph: bool = False,
    ) -> JobContext:
        """Build the context from `report`, which supplies the stack if `software_stack` is None."""
        hardware = f"{report.instance.type or ''} {report.system.device_name or ''}"
        indicators = f"{hardware} {report.compile and report.compile.stack}"
        # An installed version overrides a logged one.
        packages = sorted(report.packages, key=lambda package: package.source != "log")
        variables = (f"{name}={value}" for name, value in report.variables.items())
        return JobContext(
            report.sdk,
            software_stack
            or detect_software_stack(get_neuron_versions(report.packages), indicators),
            parse_chip(hardware),
            {normalise_name(package.name): package.version for package in packages},
            frozenset(map(normalise_name, libraries)),
            " ".join((*(report.compile.flags if report.compile else ()), *variables)),
            has_graph,
        )

    @property
    def release(self) -> str | None:
        """The job's SDK release, or the last known one if the job's is newer."""
        return self.sdk.closest or self.sdk.newer_than

    def is_release_at_least(self, release: str) -> bool:
        """Return whether the job is known to use `release` or a later one."""
        return bool(self.release and parse_version(self.release) >= parse_version(release))


def parse_chip(text: str) -> str | None:
    """Return the chip, such as "trn2", of the instance type or device name in `text`."""
    match = _CHIP.search(text)
    return match and f"{'inf' if match[1].lower() == 'inf' else 'trn'}{match[2] or 1}"


def has_versions(versions: Mapping[str, str], specifiers: Mapping[str, str]) -> bool:
    """Return whether each package in `specifiers` has a version in `versions` that satisfies it."""
    for name, specifier in specifiers.items():
        # Neuron's build suffixes, and those of dpkg and rpm, are not all valid in PEP 440.
        numbers = parse_version(versions.get(name, ""))
        if not numbers or ".".join(map(str, numbers)) not in SpecifierSet(specifier):
            return False
    return True
