"""Tests for redaction that depends on the input type: a pipe, source code or a command line."""

from subprocess import PIPE, Popen

import pytest

from bundler.cli.options import open_input_file
from bundler.collect.inputs import InputReader
from bundler.model.report import Report, Run
from bundler.redact.options import RedactionOptions
from bundler.redact.registry import SensitiveValueRegistry
from bundler.redact.standalone import (
    scan_and_redact_report,
    scan_and_redact_text,
)
from tests.support.cli_runner import COMPILER_ERROR
from tests.support.fakes import generate_secret

STEP_LINE = "step 1: 512 tokens per second\n"


@pytest.mark.parametrize("lines_before", [33, 50_000])  # at and inside the truncated range
def test_secret_labelled_only_in_truncated_range_is_redacted(tmp_path, monkeypatch, lines_before):
    monkeypatch.setattr("bundler.host.pipes.get_spool_capacity", lambda: 1000)
    monkeypatch.setattr("bundler.host.pipes._MAX_MEMORY_BYTES", 400_000)
    secret = generate_secret("{x40}")
    log = tmp_path / "log"
    log.write_text(
        f"{STEP_LINE * lines_before}API_KEY={secret}\n{STEP_LINE * 80_000}refused {secret}\n"
    )
    with Popen(["cat", log], stdout=PIPE) as writer:
        file = open_input_file(f"/dev/fd/{writer.stdout.fileno()}")
    with file.open() as spooled_file:
        assert b"API_KEY" not in spooled_file.read()
    registry = SensitiveValueRegistry(RedactionOptions())
    InputReader(registry).read_log(file)
    assert scan_and_redact_text(registry, f"refused {secret}").value == "refused [REDACTED]"


def test_included_code_is_preserved_except_private_values(cli):
    code = (
        'chat = [{"role": "user", "content": "Describe this image for me."}]\n'
        'row = {"text": "the quick brown fox", "label": 1}\n'
        "rows = load(data_file=conf.dataparams.train_file)\n"
    )
    private_code = (
        f'PASSWORD = "{generate_secret("{a12}")}"\nOUT = "/fsx/kestrel"\nssn = "499-12-3456"\n'
    )
    result = cli.bundle_log(
        COMPILER_ERROR, "--include", cli.write_file("train.py", code + private_code)
    )
    redacted_text = result.read_text("included/train.py")
    assert redacted_text.startswith(code)
    assert [
        word for word in (generate_secret("{a12}"), "kestrel", "499-12") if word in redacted_text
    ] == []


def test_job_arguments_are_redacted_as_names():
    report = Report(run=Run(command="deepspeed job.py quokka --wombat-size 3 --warmup_steps 10"))
    registry = SensitiveValueRegistry(RedactionOptions())
    quokka = registry.create_redactor().get_pseudonym("name", "quokka")
    wombat = registry.create_redactor().get_pseudonym("name", "wombat")
    assert scan_and_redact_report(registry, report).value.run.command == (
        f"deepspeed job.py {quokka} --{wombat}-size 3 --warmup_steps 10"
    )


@pytest.mark.parametrize("word", ["kestrel", "lynx"])
def test_user_word_is_redacted_in_identifiers_case_insensitively(word):
    text = f"{word.title()}Model {word}_v2 {word.upper()} my{word.title()} {word}2"
    assert (
        word
        not in scan_and_redact_text(
            SensitiveValueRegistry(RedactionOptions(redact_words=(word,))), text
        ).value.lower()
    )


def test_short_user_word_is_preserved_inside_longer_word():
    assert (
        scan_and_redact_text(
            SensitiveValueRegistry(RedactionOptions(redact_words=("ring",))), "string rings STRING"
        ).value
        == "string rings STRING"
    )
