"""Open an untrusted zip or 7z archive within resource limits, without extracting named files."""

import os
import stat
import zipfile
from collections.abc import Sequence
from functools import partial
from io import BufferedReader, BytesIO, RawIOBase
from typing import BinaryIO, cast

from bundler.archive.entries import (
    CORRUPT_ARCHIVE_MESSAGE,
    ArchiveContents,
    ArchiveEntry,
    EntryValidator,
    PassphraseProvider,
    StoredMember,
)
from bundler.archive.rewindable import RewindableReader
from bundler.logs.containers import ZIP_ENCRYPTED_FLAG, get_zip_method_name
from bundler.logs.source import Opener
from bundler.model.errors import BundlerError, DamagedBundleError
from bundler.model.regex import LazyRegex
from bundler.model.units import format_size
lazy from bundler.archive.seven_zip import unpack_seven_zip

MAX_MEMBERS = 20_000
MIN_UNPACK_LIMIT_BYTES = 500_000_000
MAX_EXPANSION_RATIO = 200  # logs compress about 10:1, a zip bomb about 1000:1

_MAX_BUFFERED_MEMBER_BYTES = 1 << 20  # for smaller members, a stream costs more than inflating
_SEVEN_ZIP_MAGIC = b"7z\xbc\xaf\x27\x1c"
_TOO_MANY_MEMBERS_MESSAGE = f"the archive has more than {MAX_MEMBERS} members"
# An absolute path, a drive letter, a `..` component or a control character.
_UNSAFE_NAME = LazyRegex(r"^/|^[A-Za-z]:|(?:^|/)\.\.(?:/|$)|[\x00-\x1f\x7f-\x9f]")


def read_contents(
    archive: Opener, get_passphrase: PassphraseProvider, max_unpacked_bytes: int | None
) -> ArchiveContents:
    """Validate the zip or 7z `archive` and return its members.

    `max_unpacked_bytes` overrides the default limit on their total size.
    """
    with archive() as file:
        magic = file.read(len(_SEVEN_ZIP_MAGIC))
        size = file.seek(0, os.SEEK_END)
    validate_entries = partial(
        _validate_entries,
        max_bytes=max_unpacked_bytes or max(MIN_UNPACK_LIMIT_BYTES, size * MAX_EXPANSION_RATIO),
    )
    if magic == _SEVEN_ZIP_MAGIC:
        return unpack_seven_zip(archive, get_passphrase, validate_entries)
    if not magic.startswith(b"PK"):
        raise BundlerError("not a bundle: the file is neither a zip nor a 7z archive")
    try:
        return ArchiveContents(_read_zip_members(archive, validate_entries))
    except (zipfile.BadZipFile, ValueError, OSError, NotImplementedError) as error:
        raise DamagedBundleError(CORRUPT_ARCHIVE_MESSAGE) from error


class _LimitedReader(BufferedReader):
    """A reader that rejects reads larger than `max_read_bytes`.

    zipfile reads and parses the whole central directory before its entries can be counted.
    """

    max_read_bytes: int | None = MAX_MEMBERS * 400

    def read(self, size: int | None = -1) -> bytes:
        if size and self.max_read_bytes and size > self.max_read_bytes:
            raise BundlerError(_TOO_MANY_MEMBERS_MESSAGE)
        return super().read(size)

    def __del__(self) -> None:
        """Close the archive when its last member is released. ZipFile does not own the file."""
        self.close()


def _read_zip_members(archive: Opener, validate_entries: EntryValidator) -> list[StoredMember]:
    file = _LimitedReader(cast(RawIOBase, archive()))
    zip_file = zipfile.ZipFile(file)
    file.max_read_bytes = None
    infos = zip_file.infolist()
    validate_entries(
        [
            ArchiveEntry(
                member.orig_filename, member.file_size, stat.S_ISLNK(member.external_attr >> 16)
            )
            for member in infos
        ]
    )
    for info in infos:
        if info.flag_bits & ZIP_ENCRYPTED_FLAG:
            raise BundlerError("the zip is encrypted; use plain zip")
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise BundlerError(
                f"the zip uses the unsupported compression method {get_zip_method_name(info)}; "
                "use plain zip"
            )
    return [
        StoredMember(member.filename, member.file_size, partial(_open_member, zip_file, member))
        for member in infos
    ]


def _open_member(zip_file: zipfile.ZipFile, info: zipfile.ZipInfo) -> BinaryIO:
    if info.file_size <= _MAX_BUFFERED_MEMBER_BYTES:
        with zip_file.open(info) as file:
            return BytesIO(file.read(info.file_size + 1))
    return BufferedReader(RewindableReader(zip_file.open(info), info.file_size))


def _validate_entries(entries: Sequence[ArchiveEntry], max_bytes: int) -> None:
    """Reject too many `entries`, links, unsafe names and a total size above `max_bytes`."""
    if len(entries) > MAX_MEMBERS:
        raise BundlerError(_TOO_MANY_MEMBERS_MESSAGE)
    for name, _, is_link in entries:
        if is_link or _UNSAFE_NAME.search(name.replace("\\", "/")):
            problem = "is a link" if is_link else "has an unsafe name"
            raise DamagedBundleError(f"archive member {name[:200]!r} {problem}; do not unpack it")
    size = sum(entry.size for entry in entries)
    if size > max_bytes:
        raise BundlerError(
            f"the archive unpacks to {format_size(size)}, "
            f"over the limit of {format_size(max_bytes)}; if you trust it, raise --max-unpacked"
        )
