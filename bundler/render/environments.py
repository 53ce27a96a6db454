"""A Jinja environment per output format. Each escapes values by default, so templates need not."""

import shlex
from collections.abc import Callable
from functools import cache, partial
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from textwrap import indent

import jinja2
from jinja2 import BytecodeCache, FileSystemLoader, StrictUndefined
from jinja2.bccache import Bucket
from jinja2.sandbox import ImmutableSandboxedEnvironment
from markupsafe import Markup

from bundler import __version__
from bundler.logs.escapes import strip_controls
from bundler.model.members import is_private_member
from bundler.model.precompiled import STORE
from bundler.model.units import format_size
from bundler.render import experiments, formatting, markdown

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
TEMPLATE_DIRECTORY = _PACKAGE_DIRECTORY / "templates"  # in a built package
if not TEMPLATE_DIRECTORY.is_dir():
    TEMPLATE_DIRECTORY = _PACKAGE_DIRECTORY.parent / "templates"  # in a source checkout


class _PrecompiledTemplates(BytecodeCache):
    """The precompiled templates of the environment for `output_format`."""

    def __init__(self, output_format: str) -> None:
        self._output_format = output_format

    def get_cache_key(self, name: str, filename: str | None = None) -> str:
        return name  # the directory differs between the build and the installation

    def load_bytecode(self, bucket: Bucket) -> None:
        if data := STORE.load(self._build_key(bucket)):
            bucket.bytecode_from_string(data)

    def dump_bytecode(self, bucket: Bucket) -> None:
        if STORE.is_recording:
            STORE.save(self._build_key(bucket), bucket.bytecode_to_string())

    def _build_key(self, bucket: Bucket) -> tuple[object, ...]:
        versions = __version__, jinja2.__version__, MAGIC_NUMBER
        escaping = self._output_format, bucket.environment.autoescape
        return versions, escaping, bucket.key, bucket.checksum


def truncate_text(text: object, max_length: int) -> str:
    """Truncate `text` to `max_length` characters, appending an ellipsis if it was longer."""
    full_text = str(text)
    return full_text if len(full_text) <= max_length else f"{full_text[:max_length]} …"


def _create_environment(
    output_format: str, escape_text: Callable[[str], object], *, autoescape: bool
) -> ImmutableSandboxedEnvironment:
    """Create a sandboxed environment that strips control characters and applies `escape_text`."""

    def finalize_value(value: object) -> object:
        if isinstance(value, Markup):
            return Markup(strip_controls(value))
        return "" if value is None else escape_text(strip_controls(str(value)))

    environment = ImmutableSandboxedEnvironment(
        loader=FileSystemLoader(TEMPLATE_DIRECTORY),
        bytecode_cache=_PrecompiledTemplates(output_format),
        autoescape=autoescape,
        finalize=finalize_value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        optimized=False,  # each template is rendered about once
    )
    environment.globals |= {"formatting": formatting, "experiments": experiments}
    environment.filters |= {
        "size": format_size,
        "clip": truncate_text,
        "shell": shlex.join,
        "code": markdown.format_inline_code,
        "fence": markdown.format_code_block,
        "phrase": markdown.format_phrase,
        "typed": partial(markdown.escape_prose, keep_links=True),
    }
    environment.tests["private"] = is_private_member
    return environment


@cache
def get_markdown_environment() -> ImmutableSandboxedEnvironment:
    return _create_environment("markdown", markdown.escape_prose, autoescape=True)


@cache
def get_plain_text_environment() -> ImmutableSandboxedEnvironment:
    """Return an environment that renders the Markdown templates without markup."""
    environment = _create_environment("plain text", str, autoescape=False)
    environment.filters |= {
        "code": str,
        "phrase": str,
        "typed": str,
        "fence": lambda text, _language="": indent(str(text).strip("\n"), "    "),
    }
    return environment


@cache
def get_html_environment() -> ImmutableSandboxedEnvironment:
    return _create_environment("html", str, autoescape=True)


@cache
def get_shell_environment() -> ImmutableSandboxedEnvironment:
    return _create_environment("shell", shlex.quote, autoescape=False)


@cache
def get_terminal_environment() -> ImmutableSandboxedEnvironment:
    return _create_environment(
        "terminal", lambda text: text.replace("\n", "\n" + " " * 12), autoescape=False
    )
