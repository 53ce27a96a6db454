"""Restore the real host names and paths in a report, for the user's own terminal."""

from msgspec.structs import replace

from bundler.model.report import Report
from bundler.redact.policy import RedactionPolicy
from bundler.redact.redacted import Redacted
from bundler.redact.registry import SensitiveValueRegistry
from bundler.redact.strings import ContextString, list_record_strings, map_strings


def restore_real_names(report: Redacted[Report], registry: SensitiveValueRegistry) -> Report:
    """Return `report` with each string replaced by its original, without credentials.

    The original of a string is the first report string in `registry` with the same public form.
    """
    redactor = registry.create_redactor()
    without_files = replace(report.value, files=(), hidden=())  # members keep their public names

    def get_public_forms(strings: list[ContextString]) -> dict[ContextString, str]:
        texts = redactor.redact_strings(strings, RedactionPolicy.PUBLIC)
        return dict(zip(strings, texts, strict=True))

    originals_by_form: dict[str, ContextString] = {}
    for original, public_form in get_public_forms(registry.get_report_strings()).items():
        if public_form != original.text:
            originals_by_form.setdefault(public_form, original)
    originals = {
        string: originals_by_form[public_form]
        for string, public_form in get_public_forms(list_record_strings(without_files)).items()
        if public_form in originals_by_form
    }
    texts = redactor.redact_strings(list(originals.values()), RedactionPolicy.TERMINAL_SUMMARY)
    replacements = dict(zip(originals, texts, strict=True))
    restored = map_strings(without_files, lambda string: replacements.get(string, string.text))
    return replace(restored, files=report.value.files, hidden=report.value.hidden)
