"""Regenerate the word lists in bundler/vocabulary/ from public sources.

It needs Debian's wamerican-large, miscfiles and wordnet-base, and downloads the wheels below.
"""

import argparse
import gzip
import io
import re
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.metadata import packages_distributions
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))  # the checkout, not an installed copy

from bundler.vocabulary.words import VOCABULARY_DIRECTORY, iter_words, normalise_package_key

# The core dependencies of Neuron jobs. Their terms are public even if no other package uses them.
CORE_WHEELS = "torch torch-xla jax transformers vllm optimum-neuron diffusers"
OTHER_WHEELS = """accelerate awscli datasets fastapi huggingface_hub ipython lightning numpy pandas
    peft pip pytest ray rich scikit-learn scipy setuptools sqlalchemy timm torchvision trl
    uvicorn"""

# The number of sources that must use a word. It is higher for likely code names.
MIN_PUBLIC_JARGON_SOURCES = 3
MIN_PUBLIC_ENGLISH_SOURCES = 3
MIN_PUBLIC_NOUN_SOURCES = 5
MIN_PUBLIC_NON_CORE_SOURCES = 10  # an English word that no core source has
MIN_FAMILIAR_SOURCES = 3
MIN_FAMILIAR_NOUN_SOURCES = 9
# The maximum download rank of a public package. A word like `falcon` may also name a private one.
MAX_PACKAGE_RANK = 6000
MAX_ENGLISH_PACKAGE_RANK = 1000
MAX_ACRONYM_LENGTH = 3  # may be company or personal initials, so one source is not enough
MIN_CITED_PROJECTS = 3  # per publisher

# WordNet's animals, artefacts, body parts, food, places, natural objects, people, phenomena,
# plants, possessions, states (with diseases) and substances.
CONCRETE_NOUN_CATEGORIES = {5, 6, 8, 13, 15, 17, 18, 19, 20, 21, 26, 27}

INFLECTION_SUFFIXES = ("s", "es", "ed", "ing")
CODE_NAMES = Path(__file__).with_name("code-names.txt")
COMPANY_NAMES = (
    "alibaba anthropic anyscale baidu bytedance databricks huawei ibm salesforce tencent"
)

_TEXT_FILE = re.compile(r"\.(?:pyi?|rst|md|c|h|cc|cpp|proto)$")
_NON_API_PATH = re.compile(r"(?:^|/)(?:tests?|examples?|contrib|site-packages|idlelib|_vendor)/")
_DEFINITION = re.compile(
    r"""(?mx) \b(?:def|class|struct|enum)[ ](\w+) | \bself\.(\w+)[ ]= | ^[ ]*(\w+)(?::[ ]\w|[ ]=[ ])
    | ["'`](--[\w-]+) | \b([A-Z]+_[A-Z_]+)\b"""
)
_NO_PROPER_NAME = re.compile(r"\b(?![A-Z][a-z]+\b)\w{3,60}\b", re.ASCII)
_PROJECT = re.compile(
    r"""(?:huggingface\.co/(?:datasets/)?|github\.com/|from_pretrained\(\s*["'])([\w-]+)/([\w.-]+)"""
)
_SHARED_FILE = re.compile(r"^(?!.*model)(?:.*/)[\w-]+\.(?:py|c|cc|cpp|h)$")
_FAMILY = re.compile(r"transformers/models/([a-z]+)/")
_NOT_PUBLISHERS = {
    "api",
    "datasets",
    "spaces",
    "papers",
    "models",
    "collections",
    "orgs",
    "path",
    "user",
}

Files = Iterable[tuple[str, bytes]]


@dataclass
class WordUsage:
    """Word usage across the sources. Each counter counts sources, not occurrences."""

    api: Counter[str] = field(default_factory=Counter)
    text: Counter[str] = field(default_factory=Counter)
    core_api: set[str] = field(default_factory=set)
    neuron_text: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)
    projects: set[tuple[str, str]] = field(default_factory=set)
    families: set[str] = field(default_factory=set)

    def add_source(self, files: Files, *, is_core: bool, is_neuron: bool = False) -> None:
        """Count the words in `files`, which together are one source."""
        names: set[str] = set()
        tokens: Counter[str] = Counter()
        for path, data in files:
            if is_api_file(path):
                text = data.decode(errors="replace")
                names.add(path)
                names.update(map("".join, _DEFINITION.findall(text)))
                tokens.update(set(_NO_PROPER_NAME.findall(text)))
                self.projects.update(_PROJECT.findall(text))
                self.families.update(_FAMILY.findall(path))
        api = set(iter_words(" ".join(names)))
        self.api.update(api)
        self.text.update(set(iter_words(" ".join(tokens))))
        if is_core:
            self.core_api |= api
            self.files.update(Path(name).name for name in names if _SHARED_FILE.search(name))
        if is_neuron:
            repeated = (token for token, files in tokens.items() if files > 1)
            self.neuron_text.update(iter_words(" ".join(repeated)))


def is_api_file(path: str) -> bool:
    """Return whether `path` is source code or documentation, and no test or example."""
    return bool(_TEXT_FILE.search(path)) and not _NON_API_PATH.search(path)


def iter_wheel_files(name: str, cache_directory: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the text files of the wheel `name`, downloading it to `cache_directory` if needed."""
    pattern = f"{name.replace('-', '_')}-*.whl"
    if not any(cache_directory.glob(pattern)):
        download = [
            "pip",
            "download",
            "--no-deps",
            "--only-binary",
            ":all:",
            "-d",
            str(cache_directory),
        ]
        subprocess.run([sys.executable, "-m", *download, name], check=True)
    with zipfile.ZipFile(max(cache_directory.glob(pattern))) as wheel:
        for path in filter(_TEXT_FILE.search, wheel.namelist()):
            yield path, wheel.read(path)


def iter_repository_files(repository: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the code and docs in `repository`. Notebooks and logs contain personal names."""
    command = ["git", "-C", str(repository), "archive", "HEAD", "--"]
    listing = subprocess.check_output([*command[:3], "ls-tree", "-rz", "--name-only", "HEAD"])
    suffixes = {
        Path(path).suffix for path in listing.decode().split("\0") if _TEXT_FILE.search(path)
    }
    archive = subprocess.check_output([*command, *(f"*{suffix}" for suffix in suffixes)])
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in tar:
            if member.isfile() and (file := tar.extractfile(member)):
                yield member.name, file.read()


def iter_stdlib_files() -> Iterator[tuple[str, bytes]]:
    root = Path(sysconfig.get_path("stdlib"))
    for path in root.rglob("*.py"):
        yield str(path.relative_to(root)), path.read_bytes()


def load_dictionaries() -> tuple[set[str], set[str]]:
    """Return all English words, and those that are primarily proper or concrete nouns."""
    entries = Path("/usr/share/dict/american-english-large").read_text().split()
    entries += gzip.decompress(Path("/usr/share/dict/propernames.gz").read_bytes()).decode().split()
    common = {entry for entry in entries if entry.islower()}
    nouns = {entry.lower() for entry in entries if entry.istitle()} - common

    def read_rows(name: str) -> list[list[str]]:
        lines = Path("/usr/share/wordnet", name).read_text().splitlines()
        return [line.split() for line in lines if not line.startswith(" ")]

    categories = {row[0]: int(row[1]) for row in read_rows("data.noun")}
    for row in read_rows("index.noun"):
        first_sense = row[-int(row[2])]
        if categories[first_sense] in CONCRETE_NOUN_CATEGORIES:
            nouns |= {row[0], f"{row[0]}s"}
    return common | nouns, nouns


def build_word_lists(usage: WordUsage, ranking: list[str]) -> dict[str, set[str]]:
    english, nouns = load_dictionaries()

    def is_public(word: str) -> bool:
        if word in english and word not in usage.core_api:
            return usage.api[word] >= MIN_PUBLIC_NON_CORE_SOURCES
        if word in nouns:
            return usage.api[word] >= MIN_PUBLIC_NOUN_SOURCES
        if word in english:
            return usage.api[word] >= MIN_PUBLIC_ENGLISH_SOURCES
        if len(word) <= MAX_ACRONYM_LENGTH:
            return usage.api[word] > 1
        return word in usage.core_api or usage.api[word] >= MIN_PUBLIC_JARGON_SOURCES

    def is_familiar(word: str) -> bool:
        if word in nouns:
            return usage.text[word] >= MIN_FAMILIAR_NOUN_SOURCES
        return word in usage.neuron_text or usage.text[word] >= MIN_FAMILIAR_SOURCES

    code_names = re.sub(r"#.*", "", CODE_NAMES.read_text()).split()
    public = set(filter(is_public, usage.api)).difference(code_names, COMPANY_NAMES.split())
    public |= {
        word + suffix for word in public for suffix in INFLECTION_SUFFIXES
    } & usage.core_api - nouns
    public.difference_update(code_names)
    familiar = set(filter(is_familiar, usage.text)).difference(COMPANY_NAMES.split(), public)
    packages = {normalise_package_key(name) for name in ranking[:MAX_PACKAGE_RANK]} - english
    packages |= {normalise_package_key(name) for name in ranking[:MAX_ENGLISH_PACKAGE_RANK]}
    for module, distributions in packages_distributions().items():
        if packages.intersection(map(normalise_package_key, distributions)):
            packages.add(normalise_package_key(module))
    packages.update(map(normalise_package_key, sys.stdlib_module_names))
    citation_counts = Counter(
        owner
        for owner, _ in {(owner.lower(), project.lower()) for owner, project in usage.projects}
    )
    publishers = {owner for owner, count in citation_counts.items() if count >= MIN_CITED_PROJECTS}
    return {
        "public-words": {word for word in public if len(word) > 2 and word.isascii()},
        "familiar-words": {word for word in familiar if len(word) > MAX_ACRONYM_LENGTH},
        "files": {name for name in usage.files if not public.issuperset(iter_words(name))},
        "packages": packages,
        "publishers": publishers - _NOT_PUBLISHERS - (english - {"google", "microsoft"}),
        "families": usage.families - public,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheels", type=Path, required=True, help="where downloads are kept")
    parser.add_argument(
        "--ranking", type=Path, required=True, help="PyPI's names, the most downloaded first"
    )
    parser.add_argument("repositories", type=Path, nargs="+", help="clones of Neuron's own")
    options = parser.parse_args()
    usage = WordUsage()
    usage.add_source(iter_stdlib_files(), is_core=False)
    for name in [*CORE_WHEELS.split(), *OTHER_WHEELS.split()]:
        usage.add_source(
            iter_wheel_files(name, options.wheels), is_core=name in CORE_WHEELS.split()
        )
    for repository in options.repositories:
        usage.add_source(iter_repository_files(repository), is_core=True, is_neuron=True)
    for name, words in build_word_lists(usage, options.ranking.read_text().split()).items():
        (VOCABULARY_DIRECTORY / f"{name}.txt").write_text(
            "".join(f"{word}\n" for word in sorted(words))
        )
        print(f"{name}: {len(words)}")


if __name__ == "__main__":
    main()
