"""The first pass: collect the sensitive values from every input before any is redacted."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import cast

from msgspec.structs import replace

from bundler.graphs.formats import GraphFormat
from bundler.host.background import run_in_background
from bundler.logs.blocks import Block
from bundler.logs.source import TextSource
from bundler.model.environment import KEY_VARIABLE
from bundler.model.identities import Identity, SensitiveValue
from bundler.model.message_formats import MessageFormat
from bundler.model.report import Report
from bundler.model.text_kinds import TextKind
from bundler.redact.anchors import compile_anchors
from bundler.redact.options import RedactionOptions
from bundler.redact.redactor import Redactor
from bundler.redact.rules.named_values import is_secret
from bundler.redact.rules.rule import Category
from bundler.redact.rules.secret_names import classify_key_name
from bundler.redact.scanner import Scanner, iter_line_values
from bundler.redact.sensitive_values import SensitiveValues
from bundler.redact.strings import (
    ContextString,
    encode_text,
    list_file_name_strings,
    list_graph_strings,
    list_record_strings,
)

_DIRECTORY_VARIABLES = ("PWD", "OLDPWD")  # named like passwords


class SensitiveValueRegistry:
    """The sensitive values of one run. They stay in memory, and are redacted wherever they occur.

    A secret can occur before the line that identifies it, so add every input first and then call
    `create_redactor`.
    """

    def __init__(self, options: RedactionOptions) -> None:
        self.options = options
        self._scanner = Scanner(options)
        self._values = SensitiveValues(options)
        self._redactor = Redactor(self._scanner, self._values, options)
        self._report_strings: dict[ContextString, None] = {}
        for word in options.redact_words:
            self.add_value("word", word.strip(), "your-word")

    def create_redactor(self) -> Redactor:
        """Return a redactor for the values added so far. The call is cheap."""
        return self._redactor

    def add_value(self, category: str, value: str | bytes, rule: str | None = None) -> None:
        """Add `value` unless it is empty. Its redactions are counted under `rule`."""
        if value:
            data = encode_text(value) if isinstance(value, str) else value
            self._values.add_value(cast(Category, category), data, rule or f"known-{category}")

    def add_values(self, values: Iterable[SensitiveValue]) -> None:
        for value in values:
            self.add_value(*value)

    def add_message_formats(self, formats: Iterable[MessageFormat]) -> None:
        """Add `formats`, which apply to the text that is scanned afterwards."""
        self._scanner.formats.add_formats(formats)

    def add_identities(self, identities: Iterable[Identity]) -> None:
        for identity in identities:
            self.add_value(*identity)

    def add_hosts(self, host_names: Iterable[str]) -> None:
        for host_name in host_names:
            self.add_value("host", host_name)

    def add_variables(self, variables: Iterable[tuple[str, str]]) -> None:
        """Add the values of the secret variables, and scan all values, of (name, value) items."""
        values = []
        for name, value in variables:
            values.append(value)
            if _is_secret_variable(name, value):
                for line in {value.strip(), *value.split("\n")}:
                    self.add_value("secret", line, "environment")
        self.add_texts(values)

    def add_arguments(self, argv: Sequence[str]) -> None:
        """Scan each argument of `argv` separately, because quoting obscures where a value ends."""
        for previous, argument in pairwise(["", *argv]):
            name, _, value = argument.partition("=")
            if value and " " not in name and not re.fullmatch(r"-[a-z]*c", previous):
                self.add_variables([(name, value)])
            if previous.startswith("--") and "=" not in previous and not argument.startswith("-"):
                self.add_variables([(previous, argument)])
        self.add_texts(argv)

    def add_block(self, block: Block, kind: TextKind = TextKind.OUTPUT) -> None:
        self.add_values(self._scanner.iter_block_values(block, kind))

    def add_source(
        self,
        source: TextSource,
        on_block: Callable[[Block], None] | None = None,
        kind: TextKind = TextKind.OUTPUT,
    ) -> None:
        """Read and scan `source`, and pass each of its blocks to `on_block`."""
        for block in source.read():
            if on_block:
                on_block(block)
            self.add_block(block, kind)
        for block in source.iter_excluded_blocks():
            self.add_block(block, TextKind.PLAIN)

    def add_strings(self, strings: Sequence[ContextString]) -> None:
        for string, line, analysis in self._scanner.scan_strings(strings):
            values = iter_line_values(analysis, line)
            is_typed = string.kind is TextKind.TYPED
            self.add_values(value for value in values if value.category == "secret" or not is_typed)

    def add_texts(self, texts: Iterable[str], kind: TextKind = TextKind.PLAIN) -> None:
        self.add_strings([ContextString("", text, kind) for text in texts])

    def add_file_names(self, paths: Iterable[str]) -> None:
        self.add_strings(list_file_name_strings(paths))

    def add_graph(self, graph: GraphFormat) -> None:
        self.add_strings(list_graph_strings(graph.collect_strings()))

    def add_report(self, report: Report) -> None:
        strings = list_record_strings(report)
        self._report_strings |= dict.fromkeys(strings)
        self.add_strings(strings)

    def add_public_versions(self, versions: Iterable[str]) -> None:
        """Exempt the package `versions` from being redacted as IP addresses."""
        self._values.add_public_versions(map(encode_text, versions))

    def get_values(self) -> list[SensitiveValue]:
        """Return all values, for another registry's `add_values`. Never write them to a file."""
        return [SensitiveValue(category, value) for category, value in self._values.list_values()]

    def find_typed_private_values(self, report: Report) -> list[str]:
        """Return the names and identities in the typed text of `report` that are hidden elsewhere."""
        values = []
        for string in list_record_strings(replace(report, files=(), hidden=())):
            if string.kind is TextKind.TYPED:
                data = encode_text(string.text)
                spans = [(start, end) for start, end, _ in self._values.literals.find_edits(data)]
                spans += [] if self.options.keep_names else self._values.names.find_spans(data)
                values += [data[start:end].decode(errors="replace") for start, end in spans]
        return list(dict.fromkeys(values))

    def get_report_strings(self) -> list[ContextString]:
        """Return the unredacted strings of all added reports, in the order of their addition."""
        return list(self._report_strings)


def compile_rules_in_background() -> AbstractContextManager[None]:
    """Compile the detection rules on another thread while the `with` block runs."""
    return run_in_background(compile_anchors)


def _is_secret_variable(name: str, value: str) -> bool:
    if name == KEY_VARIABLE:
        return True
    hint = classify_key_name(encode_text(name))
    return bool(hint and name not in _DIRECTORY_VARIABLES and is_secret(encode_text(value), hint))
