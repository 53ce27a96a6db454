"""`neuron-bundle redact [FILE]`"""

import os
import shlex
import stat
import sys
from contextlib import suppress
from functools import partial
from select import select

import click

from bundler.cli import options, terminal
from bundler.cli.redaction import (
    add_local_context,
    add_redaction_options,
    create_registry,
)
from bundler.collect.machine.identities import iter_identities
from bundler.host.files import make_range_opener
from bundler.host.machine import Machine
from bundler.logs.source import Opener, TextSource, iter_pipe_blocks
from bundler.model.errors import BundlerError
from bundler.redact.options import RedactionOptions
from bundler.redact.policy import RedactionPolicy
from bundler.redact.redactor import MaskCounts
from bundler.redact.registry import SensitiveValueRegistry
from bundler.redact.streaming import StreamingRedactor
lazy from bundler.render.formatting import format_category_counts

_IDLE_TIMEOUT_SECONDS = 2


@click.command()
@click.argument("file", default="-")
@add_redaction_options
@click.option("-q", "--quiet", is_flag=True, help="Do not report what was hidden.")
def run_command(file: str, redaction: RedactionOptions, quiet: bool) -> None:
    """Filter text to standard output, without its credentials, identities and private names.

    A secret that is recognised anywhere is removed everywhere. So the text of a pipe is held until
    it ends, or until it pauses for two seconds, as a running job's does.
    """
    if os.path.isdir(file):
        raise BundlerError(
            f"{file} is a directory, and redact filters one text; name a file in it, "
            f"or bundle its redacted logs with `neuron-bundle --log {shlex.quote(file)}`"
        )
    registry = create_registry(redaction)
    registry.add_identities(iter_identities(Machine()))
    redaction_counts = MaskCounts()
    source = TextSource(opener) if (opener := _get_seekable_opener(file, registry)) else None
    try:
        if source:
            registry.add_source(source)
            chunks = registry.create_redactor().redact_source(
                source, RedactionPolicy.PUBLIC, redaction_counts
            )
        else:
            blocks = iter_pipe_blocks(partial(os.read, 0))
            chunks = StreamingRedactor(registry, RedactionPolicy.PUBLIC).redact_blocks(
                blocks, redaction_counts, partial(_is_input_idle, redaction)
            )
        with suppress(BrokenPipeError), open(1, "wb", closefd=False) as output:
            for chunk in chunks:
                output.write(chunk.value)
                output.flush()
    except BundlerError as error:
        raise BundlerError(f"cannot redact {file}: {error}") from error
    if source and source.truncation_reason:
        raise BundlerError(f"cannot redact the end of {file}: {source.truncation_reason}")
    if redaction_counts and not quiet:
        counts = ((mask.category, count) for mask, count in redaction_counts.items())
        terminal.print_message(f"Hidden: {format_category_counts(counts)}")


def _is_input_idle(redaction: RedactionOptions) -> bool:
    """Return whether the text so far should be written without waiting for the rest of the pipe.

    Only the field policy protects a secret that a later line identifies, so `--keep-output` waits.
    """
    if os.isatty(1) or sys.platform == "win32":  # where `select` accepts no pipe
        return os.isatty(1)
    return not redaction.keep_output and not select([0], [], [], _IDLE_TIMEOUT_SECONDS)[0]


def _get_seekable_opener(file: str, registry: SensitiveValueRegistry) -> Opener | None:
    """Return an opener that can read `file` repeatedly, or None if it is a stream on stdin."""
    if file != "-":
        input_file = options.open_input_file(file)
        registry.add_values(input_file.dropped_secrets)
        add_local_context(registry, [input_file])
        return input_file.open
    add_local_context(registry)
    if stat.S_ISREG(os.fstat(0).st_mode):
        return make_range_opener(open(0, "rb", closefd=False), os.lseek(0, 0, os.SEEK_CUR))
    return None
