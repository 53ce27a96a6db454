"""Compressed files, archives and emails, detected by their magic bytes."""

import bz2
import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from functools import partial
from io import BufferedReader, BytesIO
from typing import IO, Any, BinaryIO, cast

from bundler.logs.mail import is_mail, iter_mail_parts
from bundler.logs.stream import ChunkStream
from bundler.model.errors import BundlerError
from bundler.model.regex import LazyRegex

ArchiveMember = tuple[str, Callable[[], Any]]  # the member's name and a function that opens it

# The exceptions that the libraries raise for a truncated, corrupt or encrypted file.
CORRUPTION_ERRORS: tuple[type[Exception], ...] = (
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    zstd.ZstdError,
)

_COMPRESSION_MAGIC = LazyRegex(
    rb"(?P<gzip>\x1f\x8b)|(?P<xz>\xfd7zXZ\x00)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P))"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
)
_DECOMPRESSORS_BY_NAME: dict[str | None, Callable[[Any], Any]] = {
    "gzip": gzip.open,
    "xz": lzma.open,
    "bz2": bz2.open,
    "zstd": zstd.open,
}
_UNSUPPORTED_FORMATS_BY_MAGIC = {
    b"7z\xbc\xaf\x27\x1c": "7z",
    b"Rar!\x1a\x07": "RAR",
    b"\x04\x22\x4d\x18": "LZ4",
    b"\x89LZO": "lzop",
    b"LZIP\x01": "lzip",
    b"\x1f\x9d": "Unix compress (.Z)",
}
_ZIP_METHOD_NAMES = {
    1: "Shrink", 6: "Implode", 9: "Deflate64", 12: "bzip2", 14: "LZMA", 93: "Zstandard", 95: "XZ",
    98: "PPMd",
}  # fmt: skip
ZIP_ENCRYPTED_FLAG = 1
_MAX_MAGIC_BYTES = 10
_MIN_CHUNK_BYTES = 1 << 13
_MAX_CHUNK_BYTES = 1 << 18
_COMPRESSION_SUFFIX = LazyRegex(r"\.(?:gz|xz|bz2|zstd?)$")
_CONTAINER_SUFFIX = LazyRegex(r"\.(?:ipynb|eml|html?|zip|tar|tgz|txz)$")


def find_decompressor(head: bytes) -> Callable[[Any], Any] | None:
    """Return the `open` function for the compression format that `head` starts with, or None."""
    match = _COMPRESSION_MAGIC.match(head)
    return _DECOMPRESSORS_BY_NAME[match.lastgroup] if match else None


def open_decompressed(file: BinaryIO) -> BinaryIO:
    """Return a decompressing reader for the seekable `file`, or `file` if it is not compressed."""
    decompressor = find_decompressor(file.read(_MAX_MAGIC_BYTES))
    file.seek(0)
    return cast(BinaryIO, decompressor(file)) if decompressor else file


def iter_chunks(file: Any) -> Iterator[bytes]:
    """Yield the content of the binary `file`, which must support `read1`.

    A corrupt file loses its last chunk, so the chunk size grows only with the size read so far.
    """
    size = _MIN_CHUNK_BYTES
    while chunk := file.read1(size):
        yield chunk
        size = min(size + len(chunk) // 64, _MAX_CHUNK_BYTES)


def iter_archive_members(stream: ChunkStream) -> Iterator[ArchiveMember] | None:
    """Return an iterator over the regular files in `stream`, or None if it is no archive.

    The members must be read sequentially. Raise BundlerError for an unsupported format.
    """
    if stream.head.startswith(b"PK\x03\x04"):
        return _iter_zip_members(stream)
    if stream.head.startswith((b"ustar\x00", b"ustar  \x00"), 257):
        return _iter_tar_members(stream)
    if is_mail(stream.head):
        parts = iter_mail_parts(stream.read_all_bytes())
        return ((name, partial(BytesIO, content)) for name, content in parts)
    for magic, name in _UNSUPPORTED_FORMATS_BY_MAGIC.items():
        if stream.head.startswith(magic):
            raise BundlerError(f"the {name} format is not supported for logs; extract it first")
    return None


def _iter_zip_members(stream: ChunkStream) -> Iterator[ArchiveMember]:
    with zipfile.ZipFile(stream.file or BytesIO(stream.read_all_bytes())) as archive:
        for member in archive.infolist():
            if not member.is_dir():
                yield member.filename, partial(_open_zip_member, archive, member)


def _open_zip_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    if member.flag_bits & ZIP_ENCRYPTED_FLAG:
        raise BundlerError("the file is encrypted; extract it first")
    try:
        return archive.open(member)
    except NotImplementedError as error:
        method = get_zip_method_name(member)
        raise BundlerError(
            f"the zip compression method {method} is not supported; extract the file first"
        ) from error


def get_zip_method_name(member: zipfile.ZipInfo) -> str:
    """Return the name of the compression method of `member`, or its number if it is unknown."""
    return _ZIP_METHOD_NAMES.get(member.compress_type, str(member.compress_type))


def _iter_tar_members(stream: ChunkStream) -> Iterator[ArchiveMember]:
    with tarfile.open(fileobj=BufferedReader(stream), mode="r|") as archive:
        for member in archive:
            if member.isfile():
                yield member.name, partial(archive.extractfile, member)


def get_text_file_name(name: str) -> str:
    """Return the file name for the text that is extracted from the file `name`."""
    name = _COMPRESSION_SUFFIX.sub("", name) or "log"
    return f"{name}.txt" if _CONTAINER_SUFFIX.search(name) else name
