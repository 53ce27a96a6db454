"""The shared vocabulary of words, packages and publishers that are known to be public.

`scripts/build_vocabulary.py` and `scripts/build_word_pairs.py` generate the lists, except
`technical-words.txt` and the `more-*` files.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path

from packaging.utils import canonicalize_name

from bundler.model.regex import LazyRegex

VOCABULARY_DIRECTORY = Path(__file__).parent

# `XLATensor2` splits into XLA and Tensor. A run of non-Latin letters is one word.
WORD_PATTERN = LazyRegex(r"[A-Z]+(?![^\W\dA-Z_])|[^\W\d_][^\W\dA-Z_]*")
_MAX_TRIVIAL_WORD_LENGTH = 2  # `tp`, `v`, `of`
_MIN_RARE_WORD_LENGTH = 4  # shorter words are usually generic abbreviations


@cache
def _load_word_list(name: str) -> frozenset[str]:
    lines = (
        line
        for path in VOCABULARY_DIRECTORY.glob(f"*{name}.txt")
        for line in path.read_text().splitlines()
    )
    return frozenset(" ".join(line for line in lines if not line.startswith("#")).split())


@cache
def _load_word_pairs() -> dict[str, str]:
    """Return the words that follow each word in public identifiers, separated by spaces."""
    lines = (VOCABULARY_DIRECTORY / "word-pairs.txt").read_text().splitlines()
    return dict(line.split(" ", 1) for line in lines)


def iter_words(text: str) -> Iterator[str]:
    """Yield the words of `text` in lower case, splitting at non-letters and case changes."""
    return map(str.lower, WORD_PATTERN.findall(text))


def is_public_word(word: str) -> bool:
    """Return whether `word` is generic or occurs in public APIs. It is kept even in a path."""
    if len(word) <= _MAX_TRIVIAL_WORD_LENGTH:
        return word.isascii()
    return word.lower() in _load_word_list("public-words")


def is_familiar(word: str) -> bool:
    """Return whether `word` is public or occurs in public messages and manuals.

    Such a word in a log is not necessarily a private name.
    """
    return is_public_word(word) or word.lower() in _load_word_list("familiar-words")


@lru_cache(maxsize=4096)
def is_rare(word: str) -> bool:
    """Return whether `word` occurs in no public text.

    A rare word that is a private name in one context is treated as one in every context.
    """
    if len(word) < _MIN_RARE_WORD_LENGTH or not word.isalpha():
        return False
    return not is_familiar(word) and not is_public_package(word)


def normalise_package_key(name: str) -> str:
    return canonicalize_name(name).replace("-", "_").strip("_")


def is_public_package(name: str) -> bool:
    """Return whether `name` is the distribution or import name of a popular package."""
    key = normalise_package_key(name)
    return not _load_word_list("packages").isdisjoint((key, f"py{key}", f"python_{key}"))


def is_public_module(file_name: str) -> bool:
    """Return whether `file_name`, as cited in a log, is a source file of PyTorch, vLLM, Neuron or a
    similar project.
    """
    return file_name in _load_word_list("files")


def is_publisher(name: str) -> bool:
    """Return whether `name` is a well-known owner of public models, datasets, images or
    repositories.
    """
    return name.lower() in _load_word_list("publishers")


def is_model_family(word: str) -> bool:
    """Return whether `word` names a model family, such as `falcon`, which could also be a code
    name.
    """
    return word.lower() in _load_word_list("families")


def is_public_pair(first: str, second: str) -> bool:
    """Return whether the lower-case words are both generic, or adjacent in a public identifier."""
    is_generic = is_generic_word(first) and is_generic_word(second)
    return is_generic or second in _load_word_pairs().get(first, "").split()


def is_generic_word(word: str) -> bool:
    """Return whether the lower-case `word` is technical, or common in public identifiers."""
    is_trivial = len(word) <= _MAX_TRIVIAL_WORD_LENGTH
    return is_trivial or word in _load_word_list("generic-words") or is_technical_word(word)


@lru_cache(maxsize=4096)
def is_technical_word(word: str) -> bool:
    """Return whether the lower-case `word` is typical of a program's status and error messages."""
    stem = re.sub(r"(?:s|ed|ing)$", "", word)
    return not _load_word_list("technical-words").isdisjoint((word, stem, stem + "e", stem[:-1]))
