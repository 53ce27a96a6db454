"""The package versions that each SDK release shipped."""

import datetime
import re
from functools import cache
from pathlib import Path

import msgspec

from bundler.diagnose.sdk.packages import DRIVER, is_neuron_package, normalise_name
from bundler.model.errors import BundlerError
from bundler.model.regex import LazyRegex
from bundler.model.report import Record

BUILTIN_TABLE_PATH = Path(__file__).parent.parent / "data" / "releases.jsonl"

# Packages that are versioned with each release. Other manifest entries lag or never change.
_RELEASE_VERSIONED_PACKAGE = LazyRegex(
    r"aws-neuronx-(?:collectives|dkms|runtime-lib|tools)|(?:jax|torch|tensorflow)-neuronx?"
    r"|neuronx?-cc|neuronx-(?:hwm|distributed.*)|lib.*|nki|transformers-neuronx|vllm-.*"
)


class Release(Record, frozen=True):
    """One release, with the versions that it shipped of each package."""

    name: str
    date: datetime.date | None
    packages: dict[str, tuple[str, ...]]
    chips: tuple[str, ...] = ()  # the instance families that its driver runs on
    pythons: tuple[str, ...] = ()  # Python versions that neuronx-cc supports; empty if unknown


class _ManifestPackage(Record, frozen=True):
    name: str
    version: str
    supported_instances: tuple[str, ...] = ()
    supported_python_versions: tuple[str, ...] = ()


class _ManifestRelease(Record, frozen=True):
    neuron_version: str
    packages: list[_ManifestPackage]


class _Manifest(Record, frozen=True):
    neuron_releases: list[_ManifestRelease]
    manifest_date: str = ""


def parse_version(version: str) -> tuple[int, ...]:
    """Return a sort key for `version`, without its build hash and trailing zeros."""
    numbers = [int(n) for n in re.findall(r"[0-9]{1,12}", re.split(r"[-+_~]", version)[0])]
    while numbers and not numbers[-1]:
        numbers.pop()
    return tuple(numbers)


def get_release_series(release: str) -> tuple[int, ...]:
    """Return the major and minor numbers of `release`, which its patch releases share."""
    return parse_version(release)[:2]


class ReleaseTable(Record, frozen=True):
    """Every known release, the oldest first."""

    releases: tuple[Release, ...]

    @staticmethod
    @cache
    def load_builtin() -> ReleaseTable:
        """Load the release table that ships with this package."""
        return ReleaseTable(
            tuple(msgspec.json.Decoder(Release).decode_lines(BUILTIN_TABLE_PATH.read_bytes()))
        )

    @staticmethod
    def from_manifest(manifest_json: bytes) -> ReleaseTable:
        """Return the built-in table, updated from the SDK's `manifest_json`.

        The manifest dates only its newest release, so the built-in dates are kept. So are the
        packages that it omits from a release.
        """
        try:
            manifest = msgspec.json.decode(manifest_json, type=_Manifest)
        except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
            raise BundlerError(f"not a Neuron release manifest: {error}") from error
        names = [entry.neuron_version for entry in manifest.neuron_releases]
        if not names or not all(re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,4}){1,3}", n) for n in names):
            raise BundlerError(
                "not a Neuron release manifest: neuron_releases must be non-empty, and each "
                "neuron_version must be a version number such as 2.20.0"
            )
        releases = {release.name: release for release in ReleaseTable.load_builtin().releases}
        dates = {name: release.date for name, release in releases.items()}
        dates.setdefault(max(names, key=parse_version), _parse_date(manifest.manifest_date))
        for name, entry in zip(names, manifest.neuron_releases, strict=True):
            release = _build_release(entry, dates.get(name))
            packages = releases.get(name, release).packages | release.packages
            releases[name] = msgspec.structs.replace(
                release, packages=dict(sorted(packages.items()))
            )
        return ReleaseTable(tuple(releases[name] for name in sorted(releases, key=parse_version)))

    def to_jsonl(self) -> bytes:
        return msgspec.json.Encoder().encode_lines(self.releases)


def _parse_date(text: str) -> datetime.date | None:
    try:
        return datetime.datetime.strptime(text, "%m/%d/%Y").date()
    except ValueError:
        return None


def _build_release(entry: _ManifestRelease, date: datetime.date | None) -> Release:
    chips: set[str] = set()
    pythons: set[str] = set()
    for package in entry.packages:
        if normalise_name(package.name) == DRIVER:
            chips.update(package.supported_instances)
        elif normalise_name(package.name) == "neuronx-cc":
            pythons.update(package.supported_python_versions)
    return Release(
        entry.neuron_version,
        date,
        _collect_versions(entry.packages),
        tuple(sorted(chips)),
        tuple(sorted(pythons, key=parse_version)),
    )


def _collect_versions(packages: list[_ManifestPackage]) -> dict[str, tuple[str, ...]]:
    versions: dict[str, set[str]] = {}
    for package in packages:
        name = normalise_name(package.name)
        if (
            is_neuron_package(name)
            and _RELEASE_VERSIONED_PACKAGE.fullmatch(name)
            and parse_version(package.version)
        ):
            versions.setdefault(name, set()).add(package.version)
    return {name: tuple(sorted(versions[name], key=parse_version)) for name in sorted(versions)}
