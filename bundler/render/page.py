"""The review page: one self-contained HTML file that shows everything a bundle would publish."""

from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from types import ModuleType
from typing import Any, NamedTuple

import msgspec
from jinja2 import Template
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

from bundler.archive.deflated import DeflatedMember
from bundler.archive.outputs import OutputFile
from bundler.model.members import is_private_member
from bundler.model.options import ArchiveOptions
from bundler.model.regex import LazyRegex
from bundler.model.report import Report
from bundler.redact.redacted import Redacted, stream_template
from bundler.redact.registry import SensitiveValueRegistry
from bundler.redact.review import CredentialFilter
from bundler.redact.standalone import scan_and_redact_file_name
from bundler.render.documents import Documents
from bundler.render.environments import TEMPLATE_DIRECTORY, get_html_environment
from bundler.render.filing import Filing
from bundler.render.issue import MAX_ISSUE_LENGTH
from bundler.render.page_members import MAX_INFLATED_BYTES, select_embedded_bytes
lazy from bundler.render import page_details

# The scripts are concatenated into one module, in dependency order.
_SCRIPT_NAMES = ("page.members.js", "page.search.js", "page.user-lines.js", "page.edit.js")
_ESCAPED_DISCLOSURE_TAG = LazyRegex(r"&lt;(/?(?:details|summary))&gt;")


class _PageSettings(NamedTuple):
    """The template's variables that hold no text from the bundle."""

    is_original_name: bool  # false if redaction changed the bundle's file name
    is_support_case: bool = False
    is_issue_only: bool = False
    credential_count: int = 0
    other_hidden_count: int = 0
    details: ModuleType | None = None  # `page_details`, to show the report in full


def write_issue_page(
    output: OutputFile,
    bundle: OutputFile,
    documents: Documents,
    registry: SensitiveValueRegistry,
    options: ArchiveOptions,
    filing: Filing | None,
) -> None:
    """Write the page of `bundle`, a complete and still open archive that this run wrote.

    Only a zip's members are embedded. The page is not encrypted, so for an encrypted archive it
    shows only the verdict, the issue and the link of `filing`.
    """
    name = scan_and_redact_file_name(registry, bundle.path.name)
    _write_page(
        output,
        bundle.list_deflated_members() if options.format == "zip" else [],
        documents.report,
        filing,
        {"name": name, "issue": documents.issue, "user_lines": documents.user_lines},
        _PageSettings(
            is_original_name=name.value == bundle.path.name,
            is_support_case=bool(options.template and options.template.is_support_case),
            is_issue_only=bool(options.passphrase),
        ),
    )


def write_bundle_page(
    output: OutputFile,
    credential_filter: CredentialFilter,
    filtered_zip: OutputFile,
    report: Redacted[Report],
    filing: Filing | None,
    *,
    name: Redacted[str],
    is_original_name: bool,
    modifications: Redacted[str],
) -> None:
    """Write the page of an existing bundle, with the report's details.

    `filtered_zip` holds the members that `credential_filter` yielded. `is_original_name` is false
    if redaction changed `name`. `modifications` describes the members that fail their checksums.
    """
    _write_page(
        output,
        filtered_zip.list_deflated_members(),
        report,
        filing,
        {
            "name": name,
            "issue": credential_filter.read_text("issue.md", MAX_ISSUE_LENGTH),
            "user_lines": credential_filter.user_lines.list_lines(),
            "modifications": modifications,
        },
        _PageSettings(
            is_original_name,
            credential_count=credential_filter.count_credentials(),
            other_hidden_count=credential_filter.count_other_values(),
            details=page_details,
        ),
    )


@cache
def compile_page_template() -> Template:
    """Compile the page's template, with its style sheet and script."""
    base_environment = get_html_environment()

    def finalize_value(value: object) -> object:
        if isinstance(value, bytes):  # base64, which is large and needs no escaping
            return Markup(value.decode("ascii"))
        return base_environment.finalize(value)  # type: ignore[misc]

    script = "\n".join(map(_read_asset, _SCRIPT_NAMES))
    return base_environment.overlay(finalize=finalize_value).get_template(
        "page.html.j2",
        globals={
            "style": Markup(_read_asset("page.css")),
            "script": Markup(script),
            "script_hash": b64encode(sha256(script.encode()).digest()),
            "encode_json": lambda value: b64encode(msgspec.json.encode(value)),
            "render_markdown": _render_markdown,
            "is_private_member": is_private_member,
            "max_inflated_bytes": MAX_INFLATED_BYTES,
        },
    )


def _write_page(
    output: OutputFile,
    members: Sequence[DeflatedMember],
    report: Redacted[Report],
    filing: Filing | None,
    values: dict[str, Redacted[Any] | None],
    settings: _PageSettings,
) -> None:
    """Render the redacted `report`, `values` and `members` to `output`."""
    public_members = (member for member in members if not is_private_member(member.name))
    variables = settings._asdict() | {
        "members": select_embedded_bytes(public_members),
        "filing": filing,
        # The report has the true size of a member that was reduced to its strings.
        "file_sizes": {member.name: member.size for member in members}
        | {file.path: file.size for file in report.value.files},
    }
    for chunk in stream_template(compile_page_template(), values | {"report": report}, variables):
        output.write(chunk)


def _read_asset(name: str) -> str:
    return (TEMPLATE_DIRECTORY / name).read_text(encoding="utf-8")


def _render_markdown(text: str) -> Markup:
    """Render `text` as GitHub renders an issue, without images or HTML other than `<details>`."""
    parser = MarkdownIt("js-default", {"breaks": True, "html": True}).disable("image")
    for rule_name in ("html_block", "html_inline"):
        parser.add_render_rule(rule_name, _render_html_token)
    return Markup(parser.render(text))


def _render_html_token(_renderer: object, tokens: Sequence[Token], index: int, *_: object) -> str:
    return _ESCAPED_DISCLOSURE_TAG.sub(r"<\1>", str(escape(tokens[index].content)))
