"""The redaction options that commands share, and the registry that is built from them."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any

import click

from bundler.model.environment import KEY_VARIABLE
from bundler.model.report import Report
from bundler.redact.options import RedactionOptions
lazy from bundler.collect.job_context.source_files import collect_message_formats
lazy from bundler.collect.job_context.values import collect_context_values
lazy from bundler.host.machine import Machine
lazy from bundler.model.inputs import InputFile
lazy from bundler.redact.policy import RedactionPolicy
lazy from bundler.redact.registry import SensitiveValueRegistry
lazy from bundler.redact.standalone import scan_and_redact_text


def add_redaction_options[T](command: Callable[..., T]) -> Callable[..., T]:
    """Add the redaction options to `command`, which receives them as one argument, `redaction`."""

    @click.option(
        "--redact",
        "redact_words",
        metavar="TEXT",
        multiple=True,
        help="One more word to hide; repeatable.",
    )
    @click.option(
        "--keep",
        "keep_words",
        metavar="WORD",
        multiple=True,
        help="Leave one private name readable; repeatable.",
    )
    @click.option(
        "--keep-names",
        is_flag=True,
        help="Leave the names of paths, jobs, models and code readable.",
    )
    @click.option(
        "--keep-output",
        is_flag=True,
        help="Keep what the job printed, apart from credentials, identities and known names.",
    )
    @wraps(command)
    def run_command(
        *args: Any,
        redact_words: tuple[str, ...],
        keep_words: tuple[str, ...],
        keep_names: bool,
        keep_output: bool,
        keep_identities: bool = False,  # only the bundle command declares this option
        **kwargs: Any,
    ) -> T:
        redaction = replace(
            read_default_options(),
            redact_words=redact_words,
            keep_words=keep_words,
            keep_names=keep_names,
            keep_output=keep_output,
            keep_identities=keep_identities,
        )
        return command(*args, redaction=redaction, **kwargs)

    return run_command


def read_default_options() -> RedactionOptions:
    """Return the default options, with the key from the environment if it is set."""
    if key := os.environ.get(KEY_VARIABLE):
        return RedactionOptions(key=key.encode(errors="surrogateescape"), is_key_shared=True)
    return RedactionOptions()


def create_registry(redaction: RedactionOptions, *reports: Report) -> SensitiveValueRegistry:
    """Return a registry that contains the sensitive values of this process's environment.

    It also keeps what the user chose to keep in the bundles with `reports`.
    """
    choices = [report.kept for report in reports]
    words = [*redaction.keep_words, *(word for choice in choices for word in choice.words)]
    redaction = replace(
        redaction,
        keep_words=tuple(dict.fromkeys(words)),
        keep_names=redaction.keep_names or any(choice.names for choice in choices),
        keep_output=redaction.keep_output or any(choice.output for choice in choices),
    )
    registry = SensitiveValueRegistry(redaction)
    registry.add_variables(os.environ.items())
    return registry


def add_local_context(registry: SensitiveValueRegistry, logs: Sequence[InputFile] = ()) -> None:
    """Add the values from the current directory, those of `logs` and the user's credentials."""
    machine = Machine()
    machine.skip_hung_mounts()
    registry.add_values(collect_context_values(machine, logs))
    registry.add_message_formats(collect_message_formats(machine))


def redact_input_names(registry: SensitiveValueRegistry, files: Sequence[InputFile]) -> list[str]:
    """Return the names that `files` have in a bundle."""
    names = [file.name for file in files]
    registry.add_file_names(names)
    return registry.create_redactor().redact_file_names(names)


def redact_for_terminal(text: str) -> str:
    """Return `text` without credentials, but with the hosts and paths that the user needs."""
    registry = create_registry(read_default_options())
    return scan_and_redact_text(registry, text, RedactionPolicy.TERMINAL).value
