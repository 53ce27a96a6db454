"""Classification of the words in a name, path or URL as public or private."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from bundler.logs.spans import Span, merge_spans
from bundler.model.regex import LazyRegex
from bundler.redact.fields.labels import mentions_measurement, mentions_quantity
from bundler.redact.fields.syntax import get_last_word
from bundler.redact.vocabulary import COMMON_WORDS, PUBLIC_MODEL_NAMES, is_public_value
from bundler.vocabulary.words import (
    is_familiar,
    is_model_family,
    is_public_package,
    is_public_word,
    is_publisher,
    iter_words,
)

_MAX_SHORT_SEGMENTS = 4
_SHORT_WORD_LENGTH = 3
_LETTERS_ONLY = bytes.maketrans(b"0123456789_.-", b" " * 13)

_ALPHANUMERIC_RUN = LazyRegex(rb"[A-Za-z0-9\x80-\xff]+")
_CAMEL_CASE_SEGMENT = LazyRegex(rb"[A-Z]+s?(?![a-z\x80-\xff])|[A-Z]?[a-z\x80-\xff]+")
_ALPHANUMERIC_TAIL = LazyRegex(rb"[0-9a-z]*")  # it would look like part of the pseudonym
_GENERATED_ID = LazyRegex(
    rb"""(?x) (?<![A-Za-z0-9]) (?:
        [0-9a-f]{8} (?:-[0-9a-f]{4}){3} -[0-9a-f]{12}
      | (?:tmp|torchelastic_|neuronxcc-|pip-[a-z-]{3,20}-|[0-9a-f]{8}_) [a-z0-9_]{8}  # a temporary name
      | torch-neuron-[A-Za-z0-9]{6}
      | [a-z]{3,4}\d-az\d | rdmap\d+s\d+  # an availability zone, an EFA device
      | (?:trn|inf)\d[a-z]{1,3}  # an instance family
      | _Z[A-Z\d]\w{8,}  # a mangled C++ name
      | (?:0x|g)? (?=[a-f]*\d) [0-9a-f]+ | [0-9A-F]{8,} | [a-f]{7,}  # a number or a hash
      | (?<=-) (?:[b-df-hj-np-tv-xz0-9]{8,10}-)? [b-df-hj-np-tv-xz0-9]{5}  # a pod name's suffix
      | (?:\d+x)+ [a-z]{1,2}\d+  # a tensor's type
    ) (?![A-Za-z0-9])"""
)
# A word or letter with a serial number. The compiler's instructions and glog's dates are none.
_SERIAL_NUMBER = LazyRegex(
    rb"(?<![A-Za-z0-9])(?![IWEF]-?\d|[Ttvx]\d|sg\d)(?P<word>[A-Z]{1,6}(?=-)|[A-Za-z]++)-?\d{5,}+(?![A-Za-z])"
)
_NUMBER_SUFFIX = LazyRegex(rb"[_=/-](?P<number>\d{5,}+)(?![A-Za-z])")
# A number that is a part of its own in a file's name or an identifier, and no date with a time.
_NUMERIC_PART = LazyRegex(
    rb"(?<![^_/-])(?<!\d{8}[_-])(?<!\d\d-\d\d-\d\d[_-])(?!\d{8}[_-]\d{4})\d{6,}+(?![A-Za-z+]|\.\d)"
)
# Programs number these themselves, or by a size.
_GENERATED_NUMBER_LABEL = LazyRegex(
    rb"(?i)slurm|module|neuron\w*|neff|hlo|graph|run|dump|logs?|out|err|te?mp|core|proc|task|worker|of|dev|nightly|i"
    rb"|buckets?|context|kernel|model"
)
_MODEL_FAMILY_SUFFIX = LazyRegex(rb"[-_]?(?:v?[\d.]+-)?[\d.]+[bBmM](?![a-z])|For[A-Z]")
_BASE64 = LazyRegex(rb"[A-Za-z0-9+/=]{40,}")
_INFLECTED_WORD = LazyRegex(rb"(?i)[a-z]{3,}(?:ed|ing|ly|able|tions?|ments?)")

_MODULE = LazyRegex(rb"(?<![\w/.-])\w+(?=\.\w)|(?<=import )\w+|(?<=from )\w+|(?<=<module ')\w+")
_INSTALLED_PACKAGE = LazyRegex(rb"(?:site|dist)-packages/+(\w+)")
# The rest of a path is public after one of these directories.
_PUBLIC_DIRECTORY = LazyRegex(
    rb"""(?x)
      ^/+ (?: (?:usr/+)? (?:s?bin|lib|lib64|libexec|include|share) | proc | sys | dev(?!/+shm)
            | opt/+(?:aws/+neuron|amazon) | usr/+local/+cuda[\d.-]* | var/+lib/+dkms ) /
    | \blib(?:64)?/+python\d\.\d+t?/ | /Python-\d[\d.]+/  # the standard library
    # Where the compiler, the runtime and PyTorch were built
    | \bneuronxcc/ | \bKaena\w+/ | ^/local/p4clients/ | \bpytorch/(?:aten|build|c10|torch|xla|third_party)/
    | (?<![^/])(?:nc\d+/)?sg\d+/  # a pass of the compiler, or its subgraph's files
    # As these packages print their own files
    | ^(?:\.{1,2}/)* (?=.*\.(?:py|pyx|pxi|cc|cpp|h)$)
       (?:torch|torch_xla|torch_neuronx|aten|c10|xla|tensorflow|external|jax|jaxlib|numpy|pandas|hilo|nki|nkilib) /
    | ^\w+/[\w/]+\.(?:pyx|pxi|pxd)$  # compiled into a package
    """
)
# A project is the first directory below a home, a work directory or a bucket, or follows its owner.
_PROJECT_DIRECTORY = LazyRegex(
    rb"""(?x) (?: ~ | /root | /(?:home|Users)/[^/]+ | /workspace | (?:s3a?|gs|az|abfss?)://[^/]+
      | (?P<owner>[\w-]++) (?=/[\w-]+$) )
    (?: /(?:projects?|src|code|repos?|work|workspace|dev|git|Documents|Desktop) )*
    /(?P<name>[A-Za-z][\w-]*+) (?=/|$)"""
)
# A directory on shared storage is often named with its owner's initials.
_INITIALS_DIRECTORY = LazyRegex(
    rb"/(?:fsx|efs|nfs|mnt|scratch|shared|data|users?)/(?!hf|ml|ai|db|ds|fs|tp|en)(?P<name>[a-z]{2})(?=/)"
)
_GENERIC_DIRECTORY = LazyRegex(rb"(?i).*(?:env|conda|forge|neuron|nki|cache|snap|python).*")
_URL = LazyRegex(rb"(?:[A-Za-z][\w+.-]*:/{2,}(?:[^/]*@)?|(?=[\w-]+\.[\w.-]+/))([^/:?#]*)(?::\d+)?")
# Public sites whose paths are chosen by their users.
_HOSTING_SITE = LazyRegex(
    rb"""(?x) git(?:hub|lab) | bitbucket | huggingface\.co | hf\.co | ghcr | quay | docker\.io | hub\.docker
    | ecr\.aws | wandb | comet | slack | discord | telegram | google | datadog | anaconda\.org | example | local | ^host
    | (?<!repos\.neuron\.)amazonaws | (?<!aws\.)amazon\.com | console\. | microsoft | internal | ^[\d.]*$ | ^ip- | ^ec2-"""
)
_PROJECT = LazyRegex(
    rb"/*(?:(?:api/)?(?:models|datasets|repos)/)?(?P<owner>[\w-]+)/+(?P<project>[\w.:-]+)"
)
_REPOSITORY = LazyRegex(rb"[/:](?P<owner>[A-Za-z][\w-]*)/(?P<name>[\w.-]+)\.git\b")
_DOCUMENTATION_PATH = LazyRegex(rb"/+(?:docs|blog|settings|papers)/")
_CACHED_PROJECT = LazyRegex(rb"(?:models|datasets)--([\w-]+?)--[\w.-]+")
_MODEL_OWNER = LazyRegex(rb"(?<![\w.-])([\w-]+)(?=/+[\w.-]*\d)")
_DISTRIBUTION_NAME = LazyRegex(rb"(?<![\w.-])[\w.]+(?=-\d[\w.+-]*\.(?:whl|tar\.gz|dist-info))")
_EXTENSION = LazyRegex(rb"(?<=\w\.)[a-z][a-z0-9]{2,3}$")
_FILE_SUFFIX = LazyRegex(rb"\.[a-z]{2,12}$")


class PathClassification(NamedTuple):
    """The spans of a path's private words, and the offset at which its public suffix starts."""

    private_spans: tuple[Span, ...]
    public_start: int


def _is_base64(text: bytes) -> bool:
    """Return whether `text` is base64.

    Names are mostly in one case or consist of whole words; base64 mixes both cases evenly.
    """
    if not _BASE64.fullmatch(text):
        return False
    return len(re.findall(rb"[A-Z]", text)) > len(text) / 4


def _blank_match(match: re.Match[bytes]) -> bytes:
    return b"_" * len(match[0])


@lru_cache(maxsize=1 << 14)
def find_private_words(text: bytes) -> tuple[Span, ...]:
    """Return the spans of all words in `text` except numbers, hashes and public words.

    Adjacent words are merged into one span.
    """
    record_ids = filter(_is_record_id, _SERIAL_NUMBER.finditer(text))
    text = _GENERATED_ID.sub(_blank_match, text)
    spans = [match.span() for match in record_ids if text.startswith(match["word"], match.start())]
    for run in _ALPHANUMERIC_RUN.finditer(text):
        for start, end in _iter_private_segments(text, *run.span()):
            tail = _ALPHANUMERIC_TAIL.match(text, end)
            spans.append((start, tail.end() if tail else end))
    return tuple(merge_spans(spans))


def _is_record_id(match: re.Match[bytes]) -> bool:
    """Return whether a match of `_SERIAL_NUMBER` is no count, as `step100000` is."""
    word = match["word"]
    return not mentions_quantity(word) and (b"-" not in match[0] or word.isupper())


def iter_serial_numbers(name: bytes) -> Iterator[Span]:
    """Yield the long numbers in the path or identifier `name` that could identify a record."""
    for number in _NUMERIC_PART.finditer(name):
        word = get_last_word(name.translate(_LETTERS_ONLY), 0, number.start())
        if not (mentions_measurement(word) or _GENERATED_NUMBER_LABEL.fullmatch(word)):
            yield number.span()


def _iter_private_segments(text: bytes, start: int, end: int) -> Iterator[Span]:
    if is_public_word(text[start:end].rstrip(b"0123456789").decode("latin-1")):  # `LoRA`, `PyTorch`
        return
    segments = list(_CAMEL_CASE_SEGMENT.finditer(text, start, end))
    if is_random_id(text[start:end]):
        yield start, end
        return
    compound_pairs = (pair for pair in pairwise(segments) if _is_one_word(*pair))
    compound_starts = {segment.start() for pair in compound_pairs for segment in pair}
    for segment in segments:
        word = segment[0].decode("latin-1")
        is_model = is_model_family(word) and _MODEL_FAMILY_SUFFIX.match(text, segment.end())
        if not (is_model or segment.start() in compound_starts or is_public_word(word)):
            yield segment.span()


def is_random_id(run: bytes) -> bool:
    """Return whether the camel-case segments of `run` are many and short: words only by chance."""
    segments: list[bytes] = _CAMEL_CASE_SEGMENT.findall(run)
    if len(segments) <= _MAX_SHORT_SEGMENTS or len(run) >= _SHORT_WORD_LENGTH * len(segments):
        return False
    words = (segment for segment in segments if len(segment) >= _SHORT_WORD_LENGTH)
    word_length = sum(len(word) for word in words if is_public_word(word.decode("latin-1")))
    return 2 * word_length < sum(map(len, segments))


def _is_one_word(first: re.Match[bytes], second: re.Match[bytes]) -> bool:
    """Return whether `first` and `second` form one public word, as `Sage` and `Maker` do."""
    return is_public_word(first.string[first.start() : second.end()].decode("latin-1"))


def find_unfamiliar_words(text: bytes) -> list[Span]:
    """Return the spans of the private words in `text` that are not ordinary English.

    Use this for text that may be prose, such as `read/write` or `job cancelled`.
    """
    return [
        (start, end)
        for start, end in find_private_words(text)
        if end - start > _SHORT_WORD_LENGTH
        and not is_familiar(text[start:end].decode("latin-1"))
        and not _INFLECTED_WORD.fullmatch(text, start, end)
    ]


def find_private_words_in_code(line: bytes) -> tuple[Span, ...]:
    """Return the spans of the private words in the source `line`, ignoring public module names."""
    return find_private_words(_MODULE.sub(_blank_public_package, line))


@lru_cache(maxsize=1 << 14)
def classify_path(path: bytes) -> PathClassification:
    """Classify the words of `path`, which may also be a URL, an image, a model id or a plain name."""
    if _is_base64(path):
        return PathClassification((), 0)
    start = 0
    end = _find_public_start(path)
    if url := _URL.match(path):
        start = url.start(1)
        if is_public_value("host", url[1].rstrip(b".")):
            start = url.end()
            if not _HOSTING_SITE.search(url[1]) or _is_public_project(path[start:]):
                end = 0
    elif _is_public_id(path):
        end = 0
    text = b"_" * start + path[start:end]
    if b"/" in path:
        text = _EXTENSION.sub(_blank_match, text)
    text = _DISTRIBUTION_NAME.sub(_blank_public_package, text)
    for pattern in (_CACHED_PROJECT, _MODEL_OWNER):
        text = pattern.sub(_blank_public_publisher, text)
    spans = find_private_words(text)
    if project := _find_project_name(path[:end], spans):
        spans += (project,)
    if initials := _INITIALS_DIRECTORY.match(text):
        spans += (initials.span("name"),)
    if url and (repository := _REPOSITORY.search(path, start, end)):
        spans = tuple(merge_spans((*spans, repository.span("owner"), repository.span("name"))))
    numbers = (_NUMBER_SUFFIX.match(text, word_end) for _, word_end in spans)
    spans += tuple(number.span("number") for number in numbers if number)
    if not path.isdigit():
        generated_ids = [match.span() for match in _GENERATED_ID.finditer(text) if b"-" in match[0]]
        spans += tuple(
            (first, last)
            for first, last in iter_serial_numbers(text)
            if not any(left <= first < right for left, right in (*spans, *generated_ids))
        )
    return PathClassification(tuple(sorted(spans)), end)


def _find_project_name(path: bytes, private_spans: tuple[Span, ...]) -> Span | None:
    """Return the span of a project's directory whose name consists of several public words."""
    if not (project := _PROJECT_DIRECTORY.match(path)):
        return None
    if project["owner"] and not any(start < project.end("owner") for start, _ in private_spans):
        return None
    start, end = project.span("name")
    name = project["name"].decode()
    words = list(iter_words(name))
    is_generic = (
        len(words) < 2
        or all(word.encode() in COMMON_WORDS for word in words)
        or any(map(is_model_family, words))
        or any(word.encode() in PUBLIC_MODEL_NAMES for word in words)
        or is_public_package(name)
        or _GENERIC_DIRECTORY.fullmatch(project["name"])
    )
    return (
        None
        if is_generic or any(start <= span[0] < end for span in private_spans)
        else (start, end)
    )


def _find_public_start(path: bytes) -> int:
    if installed := _INSTALLED_PACKAGE.search(path):
        return installed.start() if is_public_package(installed[1].decode()) else len(path)
    directory = _PUBLIC_DIRECTORY.search(path)
    return directory.start() if directory else len(path)


def _is_public_id(path: bytes) -> bool:
    is_id = _PROJECT.fullmatch(path) and not path.startswith(b"/") and not _FILE_SUFFIX.search(path)
    return bool(is_id) and _is_public_project(path)


def _is_public_project(path: bytes) -> bool:
    project = _PROJECT.match(path)
    return bool(
        _DOCUMENTATION_PATH.match(path) or (project and is_publisher(project["owner"].decode()))
    )


def _blank_public_package(match: re.Match[bytes]) -> bytes:
    return _blank_match(match) if is_public_package(match[0].decode()) else match[0]


def _blank_public_publisher(match: re.Match[bytes]) -> bytes:
    return _blank_match(match) if is_publisher(match[1].decode()) else match[0]


def is_public_file(path: bytes) -> bool:
    """Return whether `path` belongs to a public package, the standard library or the system."""
    return path.startswith(b"<frozen") or classify_path(path).public_start < len(path)
