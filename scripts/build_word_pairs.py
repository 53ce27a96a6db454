"""Regenerate word-pairs.txt and generic-words.txt from the identifiers of public sources.

Run it after build_vocabulary.py, whose word lists it reads.
"""

import argparse
import re
import sys
from collections import Counter
from itertools import chain, pairwise
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))  # the checkout, not an installed copy

from build_vocabulary import (
    CORE_WHEELS,
    Files,
    is_api_file,
    iter_repository_files,
    iter_stdlib_files,
    iter_wheel_files,
)

from bundler.vocabulary.words import VOCABULARY_DIRECTORY, is_familiar, iter_words

MIN_GENERIC_WORD_PAIRS = 150  # a word that combines this freely identifies nobody

_COMPOUND = re.compile(rb"[A-Za-z][\w.-]{3,80}")


def collect_word_pairs(files: Files) -> set[tuple[str, str]]:
    """Return the pairs of familiar words that are adjacent in an identifier of `files`."""
    identifiers: set[bytes] = set()
    for path, data in files:
        if is_api_file(path):
            identifiers.update(_COMPOUND.findall(data))
    pairs = {pair for name in identifiers for pair in pairwise(iter_words(name.decode()))}
    return {pair for pair in pairs if all(map(is_familiar, pair))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheels", type=Path, required=True, help="where downloads are kept")
    parser.add_argument("repositories", type=Path, nargs="+", help="clones of Neuron's own")
    options = parser.parse_args()
    pairs = collect_word_pairs(
        chain(
            iter_stdlib_files(),
            *(iter_wheel_files(name, options.wheels) for name in CORE_WHEELS.split()),
            *map(iter_repository_files, options.repositories),
        )
    )
    counts = Counter(chain.from_iterable(pairs))
    generic = {word for word, count in counts.items() if count >= MIN_GENERIC_WORD_PAIRS}
    lines: dict[str, list[str]] = {}  # a word, then the words that follow it
    for first, second in sorted(pairs):
        if min(len(first), len(second)) > 2 and not {first, second} <= generic:
            lines.setdefault(first, [first]).append(second)
    lists = {
        "generic-words": generic,
        "word-pairs": set(map(" ".join, lines.values())),
    }
    for name, entries in lists.items():
        text = "".join(f"{entry}\n" for entry in sorted(entries))
        (VOCABULARY_DIRECTORY / f"{name}.txt").write_text(text)
        print(f"{name}: {len(entries)}")


if __name__ == "__main__":
    main()
