"""Classification of the names and settings in a job's context as sensitive or harmless."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from urllib.parse import unquote

from bundler.model.regex import LazyRegex
from bundler.vocabulary.words import (
    is_familiar,
    is_model_family,
    is_public_package,
    is_public_word,
    is_publisher,
    iter_words,
)

type ContextValue = tuple[str, str]  # the redaction category and the value

# A name that consists only of these words occurs in many unrelated projects.
_GENERIC_WORD_LIST = """all app apps attempt aws bin build cache checkpoint checkpoints code compile
    compiler config configs data dataset datasets debug demo dev dir directory env error errors eval
    example examples experiment experiments file files home inf inference input inputs job jobs lib
    local log logs main master ml model models my neuron neuronx new node notebook notebooks old out
    output outputs project projects rank release repo result results run runs sample samples scratch
    script scripts shared slurm source src temp test tests tmp train training trn user venv version
    work workdir worker working workspace"""
# Maintainers need a name such as `llama-3-8b-instruct` or `tensor_parallel` wherever it occurs.
_TOOLCHAIN_WORD_LIST = """base bert chat deepseek gemma gpt hf inferentia instruct jax llama meta
    mistral mixtral moe nki nxd nxdi parallel pytorch qwen tensor torch tp trainium vllm xla"""
_GENERIC_WORDS = frozenset(_GENERIC_WORD_LIST.split() + _TOOLCHAIN_WORD_LIST.split())
# A tool or the system, not the user, chose the names in such a directory.
_GENERATED_DIRECTORY = LazyRegex(
    r"""^/(?: usr/(?!src/|local/src/) | var/log\b | proc\b | sys\b | dev\b(?!/shm/) )
    | /(?: (?:site|dist)-packages | neuronx?cc[-_] | neuron-compile-cache | MODULE_ | nxd_model\b
         | torchelastic_ | aws_neuron )
    | /tmp (?: [a-z0-9_]{8} | \.[A-Za-z0-9]{10} ) $""",
    re.VERBOSE,
)
_SECRET_KEY = LazyRegex(
    r"""pass(?:word|wd|phrase) | secret | apikey | authtoken
    | (?<![a-z]) (?: pass | pwd? | token | key | credentials? | auth | salt ) (?![a-z])""",
    re.VERBOSE | re.IGNORECASE,
)
# Maintainers need these settings, and the ordinary rules redact their private parts.
_TOOLCHAIN_KEY = LazyRegex(r"(?:NEURON|XLA|PJRT|JAX|TORCH|NCCL|CCOM|FI|OMP|MALLOC)_")
_TRIVIAL_VALUE = LazyRegex(
    r"""true | false | yes | no | on | off | none | null | empty | \$\{?\w+\}?
    | [-+]?\d{1,5} (?:\.\d+)? (?:e[-+]?\d+)?""",
    re.VERBOSE | re.IGNORECASE,
)
_PUBLIC_SETTING = LazyRegex(
    r"[a-z]{2}(?:-gov)?-[a-z]+-\d[a-z]? | (?:ml\.)?[a-z]+\d[a-z]*\.\d*x?large",  # a region or type
    re.VERBOSE,
)
_PASSWORD_FEATURE = LazyRegex(r"\d{6}|[A-Za-z]\d{3}|[!#%&*?@^]")
_VARIABLE_REFERENCE = LazyRegex(r"\$\{?\w+\}?")
_URL = LazyRegex(
    r"""://(?: (?P<user>[^\s/:@"']*) (?: :(?P<password>[^\s/"']*) )? @ )? (?P<host>[\w.-]*)""",
    re.VERBOSE,
)
_MIN_TOKEN_LENGTH = 20  # a URL can have a token in place of the user name


def is_secret_key(key: str) -> bool:
    """Return whether the setting `key` is named like a credential."""
    return bool(_SECRET_KEY.search(key))


def classify_secret(value: str) -> Iterator[ContextValue]:
    """Yield `value` and each of its lines as secrets, unless it is a flag or a small number."""
    if not _TRIVIAL_VALUE.fullmatch(value):
        yield from (("secret", part.strip()) for part in (value, *value.splitlines()))


def classify_name(name: str) -> Iterator[ContextValue]:
    """Yield `name` unless it is generic. A phrase is private even if each word is public."""
    words = [word for word in iter_words(name) if len(word) > 1]
    is_generic = _GENERIC_WORDS.issuperset(words) or (len(words) == 1 and is_familiar(words[0]))
    if not is_generic and not is_public_package(name):
        yield "name", name


def classify_directory(directory: PurePosixPath) -> Iterator[ContextValue]:
    """Yield the name of `directory` if its user chose it and it is not generic."""
    if not _GENERATED_DIRECTORY.search(str(directory)):
        yield from classify_name(directory.name)


def classify_user(name: str) -> Iterator[ContextValue]:
    """Yield the login or personal `name`, and each part of it that is not a common word."""
    if "@" in name:
        yield "email", name
    elif not _has_only_public_words(name) or " " in name:
        yield "user", name
        yield from (("user", part) for part in name.split() if not is_familiar(part))


def classify_urls(text: str) -> Iterator[ContextValue]:
    """Yield the credentials and the host of each URL in `text`."""
    for url in _URL.finditer(text):
        user, password = url["user"] or "", url["password"] or ""
        if len(user) >= _MIN_TOKEN_LENGTH and password in ("", "x-oauth-basic"):
            user, password = "", user
        yield from classify_user(unquote(user))
        yield from classify_secret(password)
        yield from classify_secret(unquote(password))
        if "." in url["host"] or not _has_only_public_words(url["host"]):
            yield "host", url["host"]


def classify_variable(key: str, value: str) -> Iterator[ContextValue]:
    """Yield the sensitive parts of the variable `key` of a `.env` file."""
    yield from classify_urls(value)
    if is_secret_key(key):
        yield from classify_secret(value)
    elif _TOOLCHAIN_KEY.match(key) or _is_harmless(_VARIABLE_REFERENCE.sub("", value)):
        return
    elif value.startswith(("/", "./", "~/", "$HOME/", "${HOME}/")):  # keep tracebacks readable
        for component in re.split("[/:]", _VARIABLE_REFERENCE.sub("", value)):
            if not _has_only_public_words(component):
                yield from classify_name(component)
    elif "://" in value:  # fragments of a secret are redacted too, and these would be public
        for component in re.split("[/?&=#]", _URL.sub("/", value)):
            if not _has_only_public_words(component):
                yield from classify_secret(component)
    else:
        yield from classify_secret(value)


def _is_harmless(value: str) -> bool:
    owner, separator, _ = value.partition("/")
    if _PUBLIC_SETTING.fullmatch(value) or (separator and is_publisher(owner)):
        return True
    return _has_only_public_words(value)


def _has_only_public_words(text: str) -> bool:
    """Return whether `text` has only public words and short numbers."""
    if _PASSWORD_FEATURE.search(text):
        return False
    words = list(iter_words(text))
    if len(words) > 4 and sum(map(len, words)) < 2.5 * len(words):  # random letters and digits
        return False
    return all(
        is_public_word(word) or is_model_family(word) or is_public_package(word) for word in words
    )
