"""The secrets and identities in the credential files of common tools.

The parsers are tolerant, because a file that its own tool rejects still contains its secrets.
"""

import base64
import json
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from string import Template

from bundler.collect.job_context.classification import (
    ContextValue,
    classify_secret,
    classify_urls,
    classify_user,
    is_secret_key,
)
from bundler.host.machine import Machine
from bundler.logs.encoding import transcode_to_utf8
from bundler.logs.stream import ChunkStream
from bundler.model.regex import LazyRegex

type Setting = tuple[str, str]  # a key and its value

MAX_CONTEXT_FILE_BYTES = 1_000_000

# One entry of an INI, TOML or YAML file. The key of an npmrc entry can start with a URL.
_SETTING_LINE = LazyRegex(
    r"""^[ \t-]*+ (?://\S*:(?=\w+[ \t]*=))? (?P<key>[\w.-]++) [ \t]*+ [=:] [ \t]*+
    (?:[>|]-?\r?\n[ \t]*+)? (?P<value>[^\r\n]*+)""",
    re.VERBOSE | re.MULTILINE,
)
_JSON_SETTING = LazyRegex(r'"([\w.-]++)"\s*+:\s*+("(?:[^"\\\n]|\\.)*+")')
_COMMENT_LINE = LazyRegex(r"^[ \t]*+[#;].*", re.MULTILINE)
_PGPASS_FIELD = r"((?:[^:\\\n]|\\.)*+)"
_PGPASS_LINE = LazyRegex(rf"^{':'.join([_PGPASS_FIELD] * 4)}:([^\r\n]*)", re.MULTILINE)
_USER_KEY = LazyRegex(r"user(?:name)?|login|email|client_email", re.IGNORECASE)
_HOST_KEY = LazyRegex(r"host(?:name)?|machine", re.IGNORECASE)
_CAMEL_CASE_SECRET_KEY = LazyRegex(r"(?i:token|AccessKeyId|extraheader)$")
_NON_SECRET_KEY = LazyRegex(
    r"(?i)(?:ur[il]|file|path|type|source|process|helper|store|expiry|expiration|provider)$"
)
_ACCOUNT_ID = LazyRegex(r"(?<![\w.-])\d{12}(?![\w-])")


def parse_settings(text: str) -> Iterator[Setting]:
    """Yield the string settings of `text`, which is JSON, INI, TOML or YAML, at any depth."""
    if text.startswith("{"):
        for key, literal in _JSON_SETTING.findall(text):
            with suppress(ValueError):
                yield key, json.loads(literal)
        return
    for key, value in _SETTING_LINE.findall(text):
        for variant in (value, re.split(r"\s[#;]", value)[0]):  # only some formats have comments
            yield key, variant.strip().strip("\"'")


def _parse_token(text: str) -> Iterator[Setting]:
    yield "token", text


def _parse_netrc(text: str) -> Iterator[Setting]:
    words = text.split()
    with suppress(ValueError):
        words += shlex.split(text)
    return (pair for pair in pairwise(words) if pair[0] in ("machine", "login", "password"))


def _parse_pgpass(text: str) -> Iterator[Setting]:
    for host, _, _, user, password in _PGPASS_LINE.findall(text):
        yield from (("host", host), ("user", user), ("password", re.sub(r"\\(.)", r"\1", password)))


# `~` is each home directory. A path with an unset variable is skipped.
CREDENTIAL_PATHS_BY_PARSER: dict[Callable[[str], Iterator[Setting]], tuple[str, ...]] = {
    parse_settings: (
        "~/.aws/credentials", "~/.aws/config", "$AWS_SHARED_CREDENTIALS_FILE", "$AWS_CONFIG_FILE",
        "~/.s3cfg", "~/.boto", "~/.config/rclone/rclone.conf",
        "~/.config/gcloud/application_default_credentials.json", "$GOOGLE_APPLICATION_CREDENTIALS",
        "~/.cache/huggingface/stored_tokens", "$HF_HOME/stored_tokens",
        "~/.git-credentials", "~/.config/git/credentials", "~/.gitconfig", "~/.config/git/config",
        "~/.config/gh/hosts.yml", "$GH_CONFIG_DIR/hosts.yml",
        "~/.docker/config.json", "$DOCKER_CONFIG/config.json", "~/.config/containers/auth.json",
        "~/.kube/config", "$KUBECONFIG",
        "~/.pypirc", "~/.pip/pip.conf", "~/.config/pip/pip.conf", "/etc/pip.conf",
        "$PIP_CONFIG_FILE", "~/.config/uv/uv.toml", "~/.condarc", "~/.npmrc",
        "~/.my.cnf",
        "~/.kaggle/kaggle.json", "~/.config/kaggle/kaggle.json", "$KAGGLE_CONFIG_DIR/kaggle.json",
        "~/.config/wandb/settings", "~/.comet.config", "~/.mlflow/credentials",
        "~/.databrickscfg", "$DATABRICKS_CONFIG_FILE",
    ),
    _parse_token: (
        "~/.cache/huggingface/token", "~/.huggingface/token", "$HF_HOME/token", "$HF_TOKEN_PATH",
        "~/.kaggle/access_token", "~/.vault-token",
    ),
    _parse_netrc: ("~/.netrc", "$NETRC"),
    _parse_pgpass: ("~/.pgpass", "$PGPASSFILE"),
}  # fmt: skip
_XDG_VARIABLES_BY_PREFIX = {"~/.config/": "$XDG_CONFIG_HOME/", "~/.cache/": "$XDG_CACHE_HOME/"}


def read_context_file(machine: Machine, path: str) -> str:
    """Return the start of the regular file `path` on `machine`, or "" if it is unreadable."""
    with suppress(OSError, ValueError):
        stream = ChunkStream([machine.read_bytes(path, MAX_CONTEXT_FILE_BYTES)])
        return transcode_to_utf8(stream).read_all_bytes().decode(errors="replace").strip()
    return ""


def iter_credential_values(machine: Machine, homes: Sequence[str]) -> Iterator[ContextValue]:
    """Yield the sensitive values of the credential files in `homes` on `machine`."""
    for parse, templates in CREDENTIAL_PATHS_BY_PARSER.items():
        paths = (path for each in templates for path in _expand_template(each, machine, homes))
        for path in dict.fromkeys(paths):
            if text := read_context_file(machine, path):
                yield from classify_settings(text, parse)


def classify_settings(
    text: str, parse: Callable[[str], Iterator[Setting]] = parse_settings
) -> Iterator[ContextValue]:
    """Yield the secrets and identities in `text`, the content of a configuration file."""
    text = _COMMENT_LINE.sub("", text).strip()
    yield from classify_urls(text)
    yield from (("account", account_id) for account_id in _ACCOUNT_ID.findall(text))
    for key, value in parse(text):
        if _USER_KEY.fullmatch(key) or (key == "name" and "[user]" in text):  # git's author
            yield from classify_user(value)
        elif _HOST_KEY.fullmatch(key) and re.fullmatch(r"[\w.-]+", value):
            yield "host", value
        elif _is_credential(key, value):
            yield from _classify_credential(key, value)


def _is_credential(key: str, value: str) -> bool:
    if value.startswith("hf_"):  # Hugging Face stores each token under `hf_token` or its own name
        return True
    is_named = is_secret_key(key) or _CAMEL_CASE_SECRET_KEY.search(key)
    return bool(is_named) and not _NON_SECRET_KEY.search(key) and not value.startswith("~/")


def _classify_credential(key: str, value: str) -> Iterator[ContextValue]:
    if key.lower() == "extraheader":
        key, value = "auth", value.rpartition(" ")[2]
    yield from classify_secret(value)
    if key in ("auth", "_auth"):  # HTTP basic authentication
        with suppress(ValueError):
            user, _, password = base64.b64decode(value).decode().partition(":")
            yield from classify_user(user) if password else ()
            yield from classify_secret(password)


def _expand_template(template: str, machine: Machine, homes: Sequence[str]) -> Iterator[str]:
    if template.startswith("~"):
        yield from (home + template[1:] for home in homes)
        for prefix, variable in _XDG_VARIABLES_BY_PREFIX.items():
            if template.startswith(prefix):
                yield from _expand_template(template.replace(prefix, variable), machine, homes)
        return
    with suppress(KeyError):
        for path in Template(template).substitute(machine.variables).split(":"):  # as in KUBECONFIG
            if path.startswith("/"):
                yield path
            elif path and machine.directory:
                yield f"{machine.to_machine_path(machine.directory)}/{path}"
