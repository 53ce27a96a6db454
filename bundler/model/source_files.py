"""Classify a source file as user code or library code by its path."""

from bundler.model.regex import LazyRegex

_STANDARD_LIBRARY = LazyRegex(
    r"(?:^|/)lib(?:64)?/python\d[\d.]*t?/(?!(?:site|dist)-packages/)|^<frozen "
)
_INSTALLED_PACKAGE = LazyRegex(r"(?:^|/)(?:site|dist)-packages/")


def is_standard_library(file: str) -> bool:
    return bool(_STANDARD_LIBRARY.search(file))


def is_user_file(file: str | None) -> bool:
    return bool(file and not is_standard_library(file) and not _INSTALLED_PACKAGE.search(file))
