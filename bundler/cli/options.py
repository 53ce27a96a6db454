"""Options and arguments that several commands share."""

import re
from functools import cache, partial
from pathlib import Path

import click

from bundler.cli import prompts
from bundler.host.files import open_user_log, read_user_text
from bundler.job.dropped_output import DroppedOutputScanner
from bundler.model.errors import BundlerError
from bundler.model.inputs import InputFile
from bundler.model.options import GITHUB_LIMIT_BYTES, IssueTemplate
from bundler.model.report import REPOSITORY_PATTERN
from bundler.model.units import parse_size
lazy from bundler.archive.outputs import build_exists_error
lazy from bundler.archive.reading import Bundle, open_bundle
lazy from bundler.render.issue import BUILTIN_TEMPLATES, check_template, read_builtin_template

_MAX_TEMPLATE_BYTES = 64_000

INSTANCE_TYPE_PATTERN = r"(?:ml\.)?[a-z][a-z0-9-]{1,20}\.[a-z0-9-]{2,20}"
DIRECTORY_TYPE = click.Path(exists=True, file_okay=False, path_type=Path)
SECONDS_TYPE = click.FloatRange(0, min_open=True)


class _PatternType(click.types.StringParamType):
    """A string that matches `pattern`, as `example` does."""

    def __init__(self, pattern: str, example: str) -> None:
        self._pattern = pattern
        self._example = example

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if not re.fullmatch(self._pattern, value):
            self.fail(f"{value!r} does not have the form of {self._example}.", param, ctx)
        return value


output_option = click.option(
    "-o",
    "--output",
    type=Path,
    default=".",
    metavar="DIR|FILE.zip",
    help="Where to write. Default: here.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
keep_weights_option = click.option(
    "--keep-weights", is_flag=True, help="Leave a graph's constants as they are."
)
max_size_option = click.option(
    "--max-size", metavar="SIZE", help="Such as 5MB, or none. Default: 25MB, GitHub's limit."
)
template_option = click.option(
    "--template",
    metavar="form|support|FILE",
    help="The headings of the repository's form, plain text for an AWS Support case, "
    "or your own Jinja template.",
)
repository_option = click.option(
    "--repo",
    "repository",
    type=_PatternType(REPOSITORY_PATTERN, "aws-neuron/aws-neuron-sdk"),
    metavar="OWNER/NAME",
    help="File in this repository, in place of the one that the diagnosis chose.",
)
instance_type_option = click.option(
    "--instance-type",
    type=_PatternType(INSTANCE_TYPE_PATTERN, "trn2.48xlarge"),
    metavar="TYPE",
    help="The instance type, where the evidence does not show it.",
)
max_unpacked_option = click.option(
    "--max-unpacked",
    metavar="SIZE",
    help="How large a bundle may unpack. Default: 500MB, or 200 times its size.",
)

get_cached_passphrase = cache(partial(prompts.read_passphrase, is_new=False))


def parse_size_limit(text: str | int | None) -> int | None:
    """Parse the --max-size value `text` into bytes, or None for no limit.

    If `text` is None, return GitHub's attachment limit.
    """
    limit = GITHUB_LIMIT_BYTES if text is None else parse_size(str(text))
    if limit is not None and limit < 1000:
        raise BundlerError(f"a size limit of {text} bytes is too small; add a unit, as in 25MB")
    return limit


def get_output_file(output: Path | None) -> Path | None:
    """Return `output` if it names a .zip or .7z file, or None if it names a directory."""
    if output and output.suffix.lower() in (".zip", ".7z") and not output.is_dir():
        return output
    return None


def get_output_format(output: Path | None) -> str | None:
    """Return the archive format implied by the suffix of `output`, if any."""
    file = get_output_file(output)
    return file.suffix[1:].lower() if file else None


def check_paths_unused(paths: list[Path]) -> None:
    """Raise OutputError if any of `paths` exists."""

    for path in paths:
        if path.exists():
            raise build_exists_error(path)


def load_template_source(name: str | None) -> IssueTemplate:
    """Return the built-in template or the validated template file `name`."""
    if name is None or name in BUILTIN_TEMPLATES:
        return read_builtin_template(name or "issue")
    if not Path(name).exists():
        raise BundlerError(f"there is no template {name}; give a file, or form, or support")
    template = IssueTemplate(read_user_text(name, _MAX_TEMPLATE_BYTES))
    check_template(template)
    return template


def open_input_file(name: str) -> InputFile:
    """Open the file `name`, or standard input if `name` is `-`."""
    scanner = DroppedOutputScanner()
    opener, truncation_reason = open_user_log(name, scanner.scan_block)
    path = Path(name)
    if name == "-" or not path.is_file():
        label = "stdin.log" if name == "-" else f"{path.name}.log"
        return InputFile(
            label,
            opener,
            truncation_reason=truncation_reason,
            dropped_secrets=scanner.get_detected_values(),
        )
    return InputFile(path.name, opener, path.resolve())


def is_archive(file: InputFile) -> bool:
    """Return whether `file` starts with a zip or 7z signature."""
    with file.open() as stream:
        return stream.read(4) in (b"PK\x03\x04", b"PK\x05\x06", b"7z\xbc\xaf")


def parse_unpack_limit(text: str | None) -> int | None:
    """Parse the --max-unpacked value `text` into bytes, or None for the default limit."""
    return (parse_size(text) or 1 << 62) if text else None


def load_bundle(
    name: str, max_unpacked: str | None, file: InputFile | None = None, *, allow_edits: bool = False
) -> Bundle:
    """Open and verify the bundle `name`, reading from `file` if it is already open.

    `max_unpacked` is the value of --max-unpacked. A modified bundle is rejected unless
    `allow_edits` is true.
    """
    return open_bundle(
        name,
        (file or open_input_file(name)).open,
        get_cached_passphrase,
        parse_unpack_limit(max_unpacked),
        allow_edits=allow_edits,
    )
