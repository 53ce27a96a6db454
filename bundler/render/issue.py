"""Render the text of a ticket: a GitHub issue, a follow-up comment or an AWS Support case."""

import re
from functools import cache, cached_property
from typing import Any

from jinja2 import Environment, Template, TemplateSyntaxError, meta
from markupsafe import Markup
from msgspec.structs import asdict

from bundler.diagnose.compile_command import build_replay_flags, find_failing_graph
from bundler.model.errors import BundlerError
from bundler.model.identities import PSEUDONYM_PATTERN
from bundler.model.options import IssueTemplate
from bundler.model.regex import LazyRegex
from bundler.model.report import Failure, Report
from bundler.redact.options import RedactionOptions
from bundler.redact.redacted import Redacted
from bundler.redact.registry import SensitiveValueRegistry
from bundler.redact.standalone import scan_and_redact_report
from bundler.render import formatting, markdown
from bundler.render.environments import (
    TEMPLATE_DIRECTORY,
    get_markdown_environment,
    get_plain_text_environment,
)
from bundler.render.forms import FormField, get_form

# The redactor runs once more on the text, and a pseudonym may be longer than its name.
MAX_ISSUE_LENGTH = 64_000  # GitHub allows 65,536
MAX_SUPPORT_CASE_LENGTH = 7_800  # AWS Support allows 8,000
# Maximum characters per text, tried in order until the rendered output fits.
TEXT_LENGTH_LIMITS = (40_000, 12_000, 4000, 2500, 1500, 1100, 800, 500, 300, 150, 60, 20)
BUILTIN_TEMPLATES = {"issue": "issue.md.j2", "form": "form.md.j2", "support": "support.txt.j2"}

_SECTIONS_TEMPLATE = "sections.md.j2"
_SAMPLE_REPORT = Report(
    failures=(Failure(kind="compiler", message="a trial", fingerprint="0" * 12),)
)
# Jinja errors caused by a value that the sample report lacks but a real report may have.
_MISSING_VALUE_ERROR = LazyRegex(r"None|no element|was empty|dict object|by zero|empty sequence")


class TemplateError(BundlerError):
    """A user's template cannot be rendered with this report."""


class Sections:
    """The macros of sections.md.j2 for one report, with each text cut to `max_text_length`."""

    def __init__(self, report: Report, bundle_name: str, max_text_length: int) -> None:
        self.report = report
        self._variables: dict[str, Any] = {
            "report": report,
            "failure": report.leading_failure,
            "title": formatting.format_title(report),
            "bundle": bundle_name,
            "is_bundle_name_redacted": bool(re.search(PSEUDONYM_PATTERN, bundle_name)),
            "graph": find_failing_graph(report),
            "flags": build_replay_flags(report),
            "room": max_text_length,
        }

    @cached_property
    def _markdown_macros(self) -> object:
        return get_sections_template().make_module(self._variables)

    @cached_property
    def _plain_text_macros(self) -> object:
        template = get_plain_text_environment().get_template(_SECTIONS_TEMPLATE)
        return template.make_module(self._variables)

    def _get_macros(self, is_plain_text: bool) -> object:
        return self._plain_text_macros if is_plain_text else self._markdown_macros

    def render_field(self, field: FormField) -> str:
        """Return the text of the form's `field`, which is empty if nothing is known."""
        macros = self._get_macros(field.is_plain_text)
        texts = (str(getattr(macros, name)()).strip() for name in field.macros)
        return "\n\n".join(filter(None, texts))

    def _render_form_fields(self) -> list[tuple[str, Markup]]:
        """Return the label and the Markdown of each field of the repository's form."""
        fields = []
        for field in get_form(formatting.get_repository(self.report)).fields:
            text = self.render_field(field)
            convert = markdown.format_code_block if text and field.is_plain_text else Markup
            fields.append((field.label, convert(text)))
        return fields

    def build_context(self, *, is_plain_text: bool) -> dict[str, Any]:
        """Return the variables of a template, which include each key of the report."""
        return {
            **asdict(self.report),
            **self._variables,
            "section": self._get_macros(is_plain_text),
            "form_fields": self._render_form_fields,
        }


def read_builtin_template(name: str) -> IssueTemplate:
    """Return the template `name`, a key of `BUILTIN_TEMPLATES`."""
    path = TEMPLATE_DIRECTORY / BUILTIN_TEMPLATES[name]
    return IssueTemplate(path.read_text(encoding="utf-8"), is_support_case=name == "support")


def _get_environment(template: IssueTemplate) -> Environment:
    return get_plain_text_environment() if template.is_support_case else get_markdown_environment()


@cache
def compile_template(template: IssueTemplate) -> Template:
    try:
        return _get_environment(template).from_string(template.source)
    except TemplateSyntaxError as error:
        raise BundlerError(f"the template's line {error.lineno}: {error.message}") from error


def check_template(template: IssueTemplate) -> None:
    """Validate `template`, so that its errors are raised before the job runs."""
    compile_template(template)
    sections = Sections(_SAMPLE_REPORT, "bundle.zip", TEXT_LENGTH_LIMITS[0])
    known_variables = sections.build_context(is_plain_text=False).keys()
    used_variables = meta.find_undeclared_variables(
        _get_environment(template).parse(template.source)
    )
    if unknown_variables := used_variables - known_variables:
        names = ", ".join(sorted(unknown_variables)), ", ".join(sorted(known_variables))
        raise BundlerError("the template uses {}; it can use {}".format(*names))
    report = scan_and_redact_report(SensitiveValueRegistry(RedactionOptions()), _SAMPLE_REPORT)
    try:
        render_issue(report, template, "bundle.zip")
    except TemplateError as error:
        if not _MISSING_VALUE_ERROR.search(str(error)):
            raise


def get_sections_template() -> Template:
    return get_markdown_environment().get_template(_SECTIONS_TEMPLATE)


def render_issue(report: Redacted[Report], template: IssueTemplate, bundle_name: str) -> str:
    """Render `template` with the largest text length limit at which it fits its destination."""
    compiled = compile_template(template)
    max_length = MAX_SUPPORT_CASE_LENGTH if template.is_support_case else MAX_ISSUE_LENGTH
    for max_text_length in TEXT_LENGTH_LIMITS:
        sections = Sections(report.value, bundle_name, max_text_length)
        try:
            issue = compiled.render(sections.build_context(is_plain_text=template.is_support_case))
        except Exception as error:  # a user's template can raise anything
            raise TemplateError(f"the template cannot be filled: {error}") from error
        if len(issue) <= max_length:
            return issue
    raise TemplateError(f"the rendered issue exceeds {max_length:,} characters; shorten --template")
