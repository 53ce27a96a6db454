"""Collection of all sensitive values in a job's context."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from io import StringIO
from itertools import islice
from pathlib import PurePosixPath

lazy from dotenv.parser import parse_stream

from bundler.collect.job_context.classification import (
    ContextValue,
    classify_directory,
    classify_variable,
)
from bundler.collect.job_context.credential_files import iter_credential_values, read_context_file
from bundler.collect.job_context.git import find_repository, iter_repository_values
from bundler.host.machine import Machine
from bundler.model.identities import SensitiveValue
from bundler.model.inputs import InputFile
from bundler.model.regex import LazyRegex

_RULE = "job-context"
_DOTENV_NAME = LazyRegex(r"\.env(?:rc|[._-].+)?|.+\.env")
_MAX_LOG_DIRECTORIES = 16
_MAX_DIRECTORY_ENTRIES = 20_000
_MAX_HOME_DIRECTORIES = 100


def collect_context_values(
    machine: Machine, logs: Sequence[InputFile] = ()
) -> list[SensitiveValue]:
    """Return the values to redact for a job in `machine.directory` that wrote `logs`."""
    homes = [machine.variables.get("HOME", ""), *machine.list_home_directories()]
    homes = list(dict.fromkeys(home for home in homes if home))[:_MAX_HOME_DIRECTORIES]
    directories = _list_directories(machine, logs)
    repositories = dict.fromkeys(
        filter(None, (find_repository(machine, directory) for directory in directories))
    )
    values = list(iter_credential_values(machine, homes))
    for repository in repositories:
        values += iter_repository_values(machine, repository)
    public_names = {name for repository in repositories for name in repository.public_names}
    for directory in dict.fromkeys([*directories, *(each.root for each in repositories)]):
        if str(directory) not in homes and directory.name.lower() not in public_names:
            values += classify_directory(directory)
        values += _iter_dotenv_values(machine, directory)
    return [
        SensitiveValue(category, value.encode(errors="replace"), _RULE)
        for category, value in dict.fromkeys(values)
        if value and not (category == "name" and value.lower() in public_names)
    ]


def _list_directories(machine: Machine, logs: Sequence[InputFile]) -> list[PurePosixPath]:
    """Return the job's directory and the directories of `logs`, as paths on `machine`."""
    log_directories = dict.fromkeys(log.path.parent for log in logs if log.path)
    paths = [machine.directory, *islice(log_directories, _MAX_LOG_DIRECTORIES)]
    return [
        PurePosixPath(machine.to_machine_path(path))
        for path in dict.fromkeys(paths)
        if path and path.is_relative_to(machine.root)
    ]


def _iter_dotenv_values(machine: Machine, directory: PurePosixPath) -> Iterator[ContextValue]:
    names = {".env"}
    with suppress(OSError), os.scandir(machine.resolve_path(str(directory))) as entries:
        entry_names = (entry.name for entry in islice(entries, _MAX_DIRECTORY_ENTRIES))
        names.update(filter(_DOTENV_NAME.fullmatch, entry_names))
    for name in sorted(names):
        if not (text := read_context_file(machine, str(directory / name))):
            continue
        for binding in parse_stream(StringIO(text)):
            if binding.error:  # other programs, such as Docker, accept the line as it is
                key, _, value = binding.original.string.partition("=")
                yield from classify_variable(key, value.strip().strip("\"'"))
            elif binding.key and binding.value:
                yield from classify_variable(binding.key, binding.value)
