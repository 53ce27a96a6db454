"""Private names, which are redacted everywhere if they could not be innocent words there."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, pairwise

from bundler.logs.spans import Span
from bundler.model.regex import LazyRegex
from bundler.redact.names.classifier import find_private_words
from bundler.vocabulary.words import is_public_package, is_rare, iter_words

_CONTEXT_BYTES = 60
_WORD_BEFORE = LazyRegex(rb"[A-Za-z][a-z]+[-_]?\Z")
_WORD_AFTER = LazyRegex(rb"[-_]?[A-Za-z][a-z]+")
_RUN = LazyRegex(rb"[A-Za-z0-9\x80-\xff]+")
_NOT_LETTERS = bytes(byte if chr(byte).isalpha() or byte > 0x7F else 32 for byte in range(256))


def iter_distinctive_names(line: bytes, start: int, end: int) -> Iterator[bytes]:
    """Yield what identifies the name at `line[start:end]`: a rare word, or a pair of words."""
    name = line[start:end].rstrip(b"0123456789")
    if is_rare(name.decode(errors="replace")):
        yield name.lower()
    elif name.isalpha():
        before = _WORD_BEFORE.search(line, max(start - _CONTEXT_BYTES, 0), start)
        after = _WORD_AFTER.match(line, end)
        pairs = [before[0] + name] if before else []
        pairs += [name + after[0]] if after else []
        for pair in map(bytes.decode, pairs):
            if not is_public_package(pair):
                yield "_".join(iter_words(pair)).encode()
    elif len(_RUN.findall(name)) > 1:  # a phrase
        yield name


class PrivateNames:
    """The rare words and the phrases that are known to be names. There is no limit on them."""

    def __init__(self) -> None:
        self._words: set[str] = set()  # a phrase is here without its separators
        self._phrase_starts: set[str] = set()  # every proper prefix of a phrase's words
        self._spellings: dict[str, bytes] = {}  # of those `_words` that were written otherwise

    def add_name(self, name: bytes) -> bool:
        """Add a word or a phrase, and return whether it is new."""
        words = list(iter_words(name.decode(errors="replace")))
        joined = "".join(words)
        if joined in self._words or not joined:
            return False
        self._words.add(joined)
        self._phrase_starts.update("".join(words[:count]) for count in range(1, len(words)))
        if name != joined.encode():
            self._spellings[joined] = name
        return True

    def iter_names(self) -> Iterator[bytes]:
        """Yield each name as it was first added."""
        return (self._spellings.get(word) or word.encode() for word in self._words)

    def find_spans(self, line: bytes) -> list[Span]:
        """Return the spans of the known names in `line`."""
        if not self._words:
            return []
        words = list(chain.from_iterable(map(_list_words, line.translate(_NOT_LETTERS).split())))
        if self._words.isdisjoint(words) and not self._may_have_phrase(words):
            return []
        located = [
            (word, run.start() + start, run.start() + end)
            for run in _RUN.finditer(line)
            if len(run[0]) < _CONTEXT_BYTES  # a longer run is encoded data
            for word, (start, end) in _split_run(run[0])
        ]
        return [
            span
            for index, (word, _, _) in enumerate(located)
            if word in self._words or word in self._phrase_starts
            for span in self._match(line, located, index)
        ]

    def _may_have_phrase(self, words: list[str]) -> bool:
        if self._phrase_starts.isdisjoint(words):
            return False
        pairs = set(map("".join, pairwise(words)))
        return not (self._words.isdisjoint(pairs) and self._phrase_starts.isdisjoint(pairs))

    def _match(self, line: bytes, words: list[tuple[str, int, int]], index: int) -> list[Span]:
        text, start, end = words[index]
        while text not in self._words:
            index += 1
            if text not in self._phrase_starts or index == len(words):
                return []
            if line[end : words[index][1]].strip(b"0123456789") not in (b"", b"_", b"-", b" "):
                return []
            text, end = text + words[index][0], words[index][2]
        while line[end : end + 1].isdigit():
            end += 1
        spans = find_private_words(line[start:end])
        return [(start + first, start + last) for first, last in spans] or [(start, end)]


@lru_cache(maxsize=1 << 13)
def _split_run(run: bytes) -> tuple[tuple[str, Span], ...]:
    pieces = re.finditer(rb"[A-Z]+(?![a-z\x80-\xff])|[A-Z]?[a-z\x80-\xff]+", run)
    return tuple((piece[0].decode(errors="replace").lower(), piece.span()) for piece in pieces)


@lru_cache(maxsize=1 << 13)
def _list_words(run: bytes) -> tuple[str, ...]:
    return tuple(word for word, _ in _split_run(run))
