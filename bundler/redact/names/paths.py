"""Find the paths, URLs and image names in a line, and classify their components."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from bundler.logs.escapes import WINDOWS_PATH
from bundler.logs.spans import Span
from bundler.model.regex import LazyRegex
from bundler.redact.names.classifier import classify_path, find_unfamiliar_words
from bundler.vocabulary.words import is_public_module

_EXTENSIONS = """py pyc ipynb sh sbatch slurm yaml yml json jsonl toml ini cfg conf txt csv tsv parquet arrow pkl pickle
    npy npz pt pth ckpt safetensors gguf onnx h5 bin pb hlo mlir mlirbc neff ntff log out err zip tar tgz gz zst whl sqsh
    sif pdf docx xlsx png jpg jpeg wav mp3 mp4 md sql db sqlite dat xml html tfrecord idx xls pptx tiff dcm git env pem""".split()  # noqa: SIM905
_CHARACTER = r"[\w.~+@\x80-\xff-]"
_PATH = LazyRegex(
    rf"""(?x) (?<!{_CHARACTER})
    (?:
        [A-Za-z][\w+.-]{{0,20}}+:// [^\s"'<>()\[\]{{}},;|\\`]+  # a URL
      | [\w.-]++(?::\d+)?/ [\w/-]++ :\d*[.\d]*-?[a-z][\w.-]*  # an image with its tag
      | {_CHARACTER}*+ (?<!<)/ (?: [\w.~+@=/*\x80-\xff-]+ | \{{[\w,.-]+\}} )+
      | {_CHARACTER}+\.(?:{"|".join(_EXTENSIONS)}) (?![\w~+@(\[=-]|\.\w)
    )""".encode()
)
# The components of a document's path from the first one that has a space. A preposition after a
# lower-case component continues the sentence instead.
_NAME_WITH_SPACES = LazyRegex(
    rb"""(?x) (?<=[\w.~]/)
    (?: (?P<capital>[A-Z\x80-\xff]) [\w&'\x80-\xff-]*+ | [\w-]++ (?![ ](?:to|from|in|into|as|and|with|for|at|->?)[ ]) )
    (?: ,?[ ] [\w&(\x80-\xff-] [\w&'()/\\\x80-\xff-]*+ (?:\.\d+)* ){1,12}
    (?=\.(?i:pdf|docx?|xlsx?|pptx?|csv|tsv|txt|md|eml|msg|png|jpe?g|tiff?|dcm|wav|mp[34]|mov|zip|parquet)\b
      | (?(capital) \.(?:jsonl?|xml|html|pkl)\b | (?!) ) )"""
)
_WORD = LazyRegex(rb"[A-Za-z\x80-\xff][A-Za-z\d\x80-\xff]*|\d{5,}")
_MAY_HAVE_PATH = LazyRegex(
    rf"/(?:(?![\d ])|(?<=\w/)\d+[A-Za-z_/]|(?<=[A-Za-z]/))|\.(?:{'|'.join(_EXTENSIONS)})\b".encode()
)
# `tokens/sec`, `read/write/execute` and `curl/8.5` are no paths, and `self.log` is no file.
_MAY_BE_PROSE = LazyRegex(
    rb"[\d.]*[A-Za-z]*(?:/[A-Za-z]+){1,2}\.*|[A-Za-z]+/\d+\.[\d.]+|(?:self|args|torch|np)\.[\w.]+"
)
_DATE_OR_FRACTION = LazyRegex(rb"\d[\d/]+")
_PERCENT_ESCAPE = LazyRegex(rb"%[0-9A-F]{2}")
_USER_PATH = LazyRegex(rb"(?!/etc/|/run/|/var/(?!tmp))(?:[~.]{0,2}/|\w+://|.*\.[a-z]{2,12}$)")
_SCOPE_INDEX = LazyRegex(rb"(?<=\d\])/")  # as in `Linear[12]/forward`
_RECORD_ID_IN_URL = LazyRegex(rb"(?<=[/=])(?<!xpires=)(?!0+\b)\d{6,}(?![\w.-])")


class PathMatch(NamedTuple):
    """A path in a line. All offsets are in that line."""

    start: int
    end: int
    private_spans: tuple[Span, ...]
    public_start: int  # from here on, the path is a public package's or the system's
    is_user_path: bool  # a file's path or a URL, and no scope, pass name or system path


def iter_paths(line: bytes) -> Iterator[PathMatch]:
    """Yield the paths in `line`."""
    line = _normalise_separators(line)
    if not _MAY_HAVE_PATH.search(line):
        return
    names = [
        word.span()
        for name in _NAME_WITH_SPACES.finditer(line)
        for word in _WORD.finditer(line, *name.span())
    ]
    line = _NAME_WITH_SPACES.sub(lambda name: b"_" * len(name[0]), line)
    for match in _PATH.finditer(line):
        path = match[0]
        start, end = match.span()
        if _DATE_OR_FRACTION.fullmatch(path):
            continue
        if _MAY_BE_PROSE.fullmatch(path) and not _is_delimited_path(line, start, end):
            spans, public_start = tuple(find_unfamiliar_words(path)), len(path)
            if not spans:
                continue
        elif line.startswith(b":", end) and _is_library_source(path):
            spans, public_start = (), 0
        elif line.endswith(
            (b"...", b"...)", b"(\x01\x01\x01)"), 0, start
        ):  # shortened by a progress bar
            spans, public_start = classify_path(path).private_spans, len(path)
            spans = tuple(span for span in spans if span[0])
        else:
            spans, public_start = classify_path(path)
        if b"://" in path:
            spans += tuple(
                match.span() for match in _RECORD_ID_IN_URL.finditer(path, 0, public_start)
            )
        spans = tuple((start + first, start + last) for first, last in spans)
        spans += tuple(name for name in names if start <= name[0] < end)
        is_user_path = bool(_USER_PATH.match(path)) and not _SCOPE_INDEX.match(line, start)
        yield PathMatch(start, end, spans, start + public_start, is_user_path)


def _normalise_separators(line: bytes) -> bytes:
    """Return `line`, at the same length, with slashes for Windows's and URL-encoded separators."""
    if b"\\" in line:
        line = WINDOWS_PATH.sub(lambda path: path[0].replace(b"\\", b"/"), line)
    if b"%" in line:
        line = _PERCENT_ESCAPE.sub(_replace_percent_escape, line)
    return line


def _replace_percent_escape(escape: re.Match[bytes]) -> bytes:
    code = int(escape[0][1:], 16)
    return b"///" if code == ord("/") else b"\xe9\xe9\xe9" if code >= 0x80 else b"___"


def _is_library_source(path: bytes) -> bool:
    """Return whether a logger's `path` is a library's. Native code without a root always is."""
    is_native = path.endswith((b".c", b".cc", b".cpp", b".h")) and not path.startswith(b"/")
    return is_native or is_public_module(path.decode("latin-1"))


def _is_delimited_path(line: bytes, start: int, end: int) -> bool:
    """Return whether quotes, a root or `=` show a path. An unclosed quote may open a message."""
    is_quoted = line.endswith((b"'", b'"'), 0, start) and not re.match(
        rb" [^\"']", line[end : end + 2]
    )
    return is_quoted or line.startswith(b"/", start) or line.endswith(b"=", 0, start)
