"""The remotes, branch and author of a git repository, read from its files without running git."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from bundler.collect.job_context.classification import ContextValue, classify_name, classify_user
from bundler.collect.job_context.credential_files import (
    classify_settings,
    parse_settings,
    read_context_file,
)
from bundler.host.machine import Machine
from bundler.model.regex import LazyRegex
from bundler.vocabulary.words import is_publisher

# A URL, `user@host:path` or a local path.
_REMOTE = LazyRegex(r"(?:(?:\w[\w+]*://)?(?:[^/]*@)?(?P<host>[\w.-]+)(?::\d+/|[:/]))?(?P<path>.*)")
_PUBLIC_FORGES = ("github.com", "gitlab.com", "huggingface.co", "hf.co")
_REFLOG_AUTHOR = LazyRegex(r"^[0-9a-f]++ [0-9a-f]++ ([^<\n]*) <([^>\n]*)>", re.MULTILINE)


class Remote(NamedTuple):
    """The host of a remote, and the components of its path: the owners, then the repository."""

    host: str
    names: tuple[str, ...]

    @property
    def is_public(self) -> bool:
        return self.host in _PUBLIC_FORGES and any(map(is_publisher, self.names[:1]))


class Repository(NamedTuple):
    """A working tree. The paths are as the examined machine sees them."""

    root: PurePosixPath
    git_directory: PurePosixPath
    config: str
    remotes: tuple[Remote, ...]

    @property
    def public_names(self) -> list[str]:
        """The lower-case names of its public remotes, which a fork or a clone shares."""
        return [
            name.lower() for remote in self.remotes if remote.is_public for name in remote.names
        ]


def find_repository(machine: Machine, directory: PurePosixPath) -> Repository | None:
    """Return the repository that contains `directory` on `machine`, or None."""
    for root in (directory, *directory.parents):
        git_directory = root / ".git"
        if not machine.find_path(str(git_directory)):
            continue
        if link := read_context_file(machine, str(git_directory)):  # a worktree or a submodule
            git_directory = root / link.removeprefix("gitdir:").strip()
        common_path = read_context_file(machine, str(git_directory / "commondir"))
        config = read_context_file(machine, str(git_directory / common_path / "config"))
        urls = (value for key, value in parse_settings(config) if key.lower() in ("url", "pushurl"))
        return Repository(root, git_directory, config, tuple(map(_parse_remote, urls)))
    return None


def iter_repository_values(machine: Machine, repository: Repository) -> Iterator[ContextValue]:
    """Yield the credentials, private remotes, branch and authors of `repository`."""
    yield from classify_settings(repository.config)
    for remote in repository.remotes:
        if "." in remote.host.strip("."):
            yield "host", remote.host
        for name in () if remote.is_public else remote.names:
            yield from classify_name(name)
    head = read_context_file(machine, str(repository.git_directory / "HEAD"))
    if head.startswith("ref: refs/heads/"):
        yield from classify_name(head.rpartition("/")[2])
    reflog = read_context_file(machine, str(repository.git_directory / "logs/HEAD"))
    for name, email in set(_REFLOG_AUTHOR.findall(reflog)):
        yield from classify_user(name)
        yield from classify_user(email)


def _parse_remote(url: str) -> Remote:
    match = _REMOTE.match(url)
    host, path = (match["host"] or "", match["path"]) if match else ("", url)
    names = path.strip("/").removesuffix(".git").split("/")
    return Remote(host.lower(), tuple(names if host else names[-1:]))
