"""Open a bundle and verify its members against the checksums in its report."""

import hashlib
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from bundler.archive.entries import PassphraseProvider, StoredMember
from bundler.archive.members import read_contents
from bundler.logs.source import Opener
from bundler.model.errors import BundlerError, DamagedBundleError
from bundler.model.members import is_private_member
from bundler.model.private_artifacts import PrivateArtifact
from bundler.model.regex import LazyRegex
from bundler.model.report import FORMAT_VERSION, REPORT_NAME, FileRecord, Report

MAX_REPORT_BYTES = 16_000_000
_MAX_LISTED_EDITS = 5

# Metadata files that macOS and Windows add to an extracted directory.
_DESKTOP_FILES = LazyRegex(
    r"(?i)(?:^|/)(?:__MACOSX/|\.DS_Store$|\._[^/]*$|Thumbs\.db$|desktop\.ini$)|/$"
)


class Bundle(NamedTuple):
    """An opened bundle. Its report lists the actual members, including any edits."""

    name: str  # as the user gave it
    report: Report
    report_json: bytes
    members: Mapping[str, StoredMember]  # without the private artifacts
    encrypted: bool
    edits: Mapping[str, str]  # member path -> how it differs from the report
    private_artifacts: Sequence[PrivateArtifact] = ()

    def describe_edits(self) -> str:
        descriptions = [f"{name} {change}" for name, change in self.edits.items()]
        return f"the contents were modified: {', '.join(descriptions[:_MAX_LISTED_EDITS])}"


class _FormatHeader(msgspec.Struct):
    format: int


def open_bundle(
    name: str,
    archive: Opener,
    get_passphrase: PassphraseProvider,
    max_unpacked_bytes: int | None = None,
    *,
    allow_edits: bool = False,
) -> Bundle:
    """Open and verify the bundle in `archive`, prefixing error messages with `name`.

    Raise DamagedBundleError if members were added, removed or changed, unless `allow_edits` is
    true.
    """
    try:
        contents = read_contents(archive, get_passphrase, max_unpacked_bytes)
        members = _strip_root_directory(contents.members)
        data = _read_report_json(members.pop(REPORT_NAME))
        report = _parse_report(data)
        files = {
            path: FileRecord(path, member.size, _compute_sha256(path, member))
            for path, member in members.items()
        }
        edits = _find_edits(report.files, files)
        if edits:
            report = replace(report, files=tuple(files.values()))
        private_members = {path: members.pop(path) for path in filter(is_private_member, files)}
        artifacts = [
            PrivateArtifact(path, member.size, member.open)
            for path, member in private_members.items()
        ]
        bundle = Bundle(name, report, data, members, contents.encrypted, edits, artifacts)
        if edits and not allow_edits:
            raise DamagedBundleError(bundle.describe_edits())
    except BundlerError as error:
        raise type(error)(f"{name}: {error}") from error
    return bundle


def _strip_root_directory(stored_members: list[StoredMember]) -> dict[str, StoredMember]:
    """Key `stored_members` by path relative to the report, ignoring desktop metadata files."""
    named_members = [
        (member.name.replace("\\", "/").removeprefix("./"), member) for member in stored_members
    ]
    named_members = [
        (name, member) for name, member in named_members if name and not _DESKTOP_FILES.search(name)
    ]
    report_paths = [name for name, _ in named_members if name.rpartition("/")[2] == REPORT_NAME]
    if not report_paths:
        raise BundlerError(f"not a bundle: the archive has no {REPORT_NAME}")
    root_directory = min(report_paths, key=len).removesuffix(REPORT_NAME)
    members = {name.removeprefix(root_directory): member for name, member in named_members}
    if len(members) < len(named_members):
        raise DamagedBundleError("the contents were modified: two members have the same name")
    return members


@contextmanager
def _translate_unpack_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError) as error:
        raise DamagedBundleError(f"member {name} is corrupt; copy the bundle again") from error


def _read_report_json(member: StoredMember) -> bytes:
    if member.size > MAX_REPORT_BYTES:
        raise BundlerError(f"{REPORT_NAME} is over the limit of 16 MB")
    with _translate_unpack_errors(REPORT_NAME), member.open() as file:
        return file.read(member.size + 1)


def _parse_report(data: bytes) -> Report:
    try:
        version = msgspec.json.decode(data, type=_FormatHeader).format
        if version > FORMAT_VERSION:
            raise BundlerError(f"the bundle has the newer format {version}; upgrade neuron-bundle")
        return msgspec.json.decode(data, type=Report)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        is_bundle_report = b'"format"' in data and b'"failures"' in data
        error_class = DamagedBundleError if is_bundle_report else BundlerError
        raise error_class(f"{REPORT_NAME} is not a valid bundle report: {error}") from error


def _find_edits(expected: Sequence[FileRecord], actual: Mapping[str, FileRecord]) -> dict[str, str]:
    """Map each path that differs between `expected` and `actual` to a description of the change."""
    paths = {file.path for file in expected}
    edits = {path: "was added" for path in actual if path not in paths}
    for file in expected:
        if file.path not in actual:
            edits[file.path] = "is missing"
        elif actual[file.path] != file:
            edits[file.path] = "has changed"
    return edits


def _compute_sha256(name: str, member: StoredMember) -> str:
    digest = hashlib.sha256()
    with _translate_unpack_errors(name), member.open() as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()
