"""Tests of how the job's source code tells interpolated values from constant text."""

import re

import pytest

from bundler.collect.job_context.source_files import collect_message_formats, parse_message_formats
from bundler.host.machine import Machine
from bundler.model.text_kinds import TextKind
from bundler.redact.options import RedactionOptions
from bundler.redact.policy import RedactionPolicy
from bundler.redact.registry import SensitiveValueRegistry


def redact_line(source, line, **options):
    registry = SensitiveValueRegistry(RedactionOptions(**options))
    registry.add_message_formats(parse_message_formats(source))
    registry.add_texts([line], TextKind.OUTPUT)
    text = registry.create_redactor().redact_text(line, RedactionPolicy.PUBLIC, TextKind.OUTPUT)
    return re.sub(r"name-[0-9a-f]{8}|\[REDACTED[^]]*\]", "*", text.value)


@pytest.mark.parametrize(
    ("source", "line", "expected"),
    [
        ('print(f"loading {project} weights")', "loading delta weights", "loading * weights"),
        ('print("skipping", row.text)', "skipping Delta", "skipping *"),
        ('log.info("loaded %s in %d s", name, seconds)', "INFO:root:loaded north in 3 s", "INFO:root:loaded * in 3 s"),
        ('raise ValueError("no match for %r" % key)', "ValueError: no match for 'north'", "ValueError: no match for '*'"),
        ('print("found {} at {}".format(row["age"], index))', "found 41 at 7", "found * at 7"),
        ('print(f"result {value}")', "result 4821", "result *"),
    ],
)  # fmt: skip
def test_interpolated_value_of_common_words_is_replaced(source, line, expected):
    assert redact_line("", line) == line
    assert redact_line(source, line) == expected
    assert redact_line(source, line, keep_output=True) == line


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ('print(f"step {step} loss {loss:.4f}")', "step 1200 loss 2.3026"),
        ('print(f"using {dtype} on {device}, cached {flag}")', "using bfloat16 on xla, cached True"),
        ('print(f"request failed: {e}")', "request failed: too many open files"),
        ('print(f"loading {name} weights")', "loading finished"),
    ],
)  # fmt: skip
def test_metric_setting_error_and_other_line_are_kept(source, line):
    assert redact_line(source, line) == line


def test_formats_are_read_from_packages_and_not_from_environments(tmp_path):
    files = {
        "train.py": 'open("executed", "w"); print(f"first {x}\\d")',
        "invalid.py": "print(",
        "tools/__init__.py": 'print(f"second {x}")',
        "venv/lib/other.py": 'print(f"third {x}")',
    }
    for name, source in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)
    formats = collect_message_formats(Machine(directory=tmp_path))
    assert [each.constants[0] for each in formats] == ["first ", "second "]


def test_redact_command_reads_source_in_current_directory(cli):
    cli.write_file("train.py", 'print(f"loading {project} weights")')
    output = cli("redact", cli.write_file("job.log", "loading delta weights\n")).stdout_text
    assert re.fullmatch(r"loading name-\w{8} weights\n", output)
