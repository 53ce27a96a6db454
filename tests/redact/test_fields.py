"""Tests of the field policy: what stays of a line depends on who printed it."""

import random
import re
from pathlib import Path
from string import ascii_lowercase

import pytest

from tests.redact.support import redact_text
from tests.support.fakes import generate_secret

# «Marked» text must be replaced. A record without a mark must stay unchanged.
RECORDS = (
    (Path(__file__).parent / "printed-text.txt").read_text(encoding="utf-8")[:-1].split("\n%%\n")
)
MARKED_TEXT = re.compile("«(.*?)»", re.DOTALL)


def remove_pseudonym_digits(text):
    return re.sub(r"(?<=[a-z])-[0-9a-f]{8}(?![0-9a-z])", "-*", text)


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record[:40])
def test_printed_text(record):
    text = MARKED_TEXT.sub(r"\1", record)
    redacted_text = redact_text(text)
    values = MARKED_TEXT.findall(record)
    pairs = [
        pair for value in values for pair in re.findall(r"(?=\b(\w+\W+\w+))", value) or [value]
    ]
    assert [
        pair for pair in pairs if pair in redacted_text and pair not in MARKED_TEXT.sub("", record)
    ] == []
    assert values or redacted_text == text
    assert redact_text(redacted_text) == redacted_text


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("epoch 3 step 120 loss=2.1 lr=3e-4", "epoch 3 step 120 loss=2.1 lr=3e-4"),
        ("Namespace(lr=0.0003, client='brightwater')", "Namespace(lr=0.0003, client='name-*')"),
        ("HYP: the biopsy came back positive", "HYP: [REDACTED]"),
        ("the biopsy came back positive", "[REDACTED 29 bytes]"),
        ("ValueError: negative balance for 7931466594 (Ann)", "ValueError: negative balance for [REDACTED 10 bytes] (name-*)"),
        ("Running kestrel_kernel on 2 cores", "Running name-*_kernel on 2 cores"),
        ("1001,Ines Okafor,denied,5400.00", "[REDACTED 31 bytes]"),
        ("location (47.6062, -122.33)", "location ([REDACTED 16 bytes])"),
        ("point 40.71 -74.0060", "point [REDACTED 14 bytes]"),
        ("loss 0.6931 0.6012", "loss 0.6931 0.6012"),
        ("total params: 124439808, shape [4096, 11008]", "total params: 124439808, shape [4096, 11008]"),
        ("INFO:botocore.credentials:Found profile 'brightwater'", "INFO:botocore.credentials:Found profile 'name-*'"),
        ("2027-01-06T10:00:00Z INFO 4300 [RematOpt]: reload pftranspose", "2027-01-06T10:00:00Z INFO 4300 [RematOpt]: reload pftranspose"),
    ],
)  # fmt: skip
def test_field_is_kept_or_replaced_whole(line, expected):
    assert remove_pseudonym_digits(redact_text(line)) == expected


@pytest.mark.parametrize(
    "template",
    [
        "{}", "loading {} now", "x={}", "x: {}", "{{'x': '{}'}}", "{{'{}': 1}}", "[1, '{}']", "a,{},3",
        "| 1 | {} | 2 |", "{}: 50%|##| 1/2", "ValueError: bad {}", "KeyError: '{}'", "f(g({}))", "'unclosed {}",
        "INFO:{}.data:ready", "INFO:httpx:sent to {}", '{{"level": "info", "msg": "saw {}"}}',
        '{{"msg": "ok", "x": "{}"}}', r"x='first\n{}'", "[rank0]: \x1b[1m{}\x1b[0m", "ok#012{}", "<{}>",
        'ok [fields: {{"x": "{}"}}]', "({} pid=7) ready",
    ],
)  # fmt: skip
def test_unknown_word_is_replaced_in_any_position(template):
    words = ["".join(random.Random(seed).choices(ascii_lowercase, k=9)) for seed in range(20)]
    words += [word.title() for word in words]
    assert [word for word in words if word in redact_text(template.format(word))] == []


@pytest.mark.parametrize("template", ["{x32}", "{x40}", "{x8}-{x4}-{x4}-{x4}-{x12}"])
def test_hexadecimal_string_stays_only_as_a_public_hash(template):
    value = generate_secret(template)
    assert value not in redact_text(f"using {value}", keep_output=True, keep_names=True)
    for line in (
        f"commit {value}",
        f"sha256:{value}",
        f"sha256: {value}",
        f"/tmp/neuroncc_compile_workdir/{value}/model.neff",
    ):
        assert redact_text(line) == line


def test_keep_output_keeps_fields_but_no_credential_or_known_name():
    log = (
        "the biopsy came back positive\npassword=swordfish\n/data/zorblatt/x.csv\nzorblatt is ready"
    )
    assert remove_pseudonym_digits(redact_text(log, keep_output=True)) == (
        "the biopsy came back positive\npassword=[REDACTED]\n/data/name-*/x.csv\nname-* is ready"
    )


def test_kept_word_does_not_cost_its_line():
    assert (
        redact_text("loading data for Zorblatt", keep_words=["zorblatt"])
        == "loading data for Zorblatt"
    )


def test_print_after_library_frame_is_not_taken_for_its_source():
    log = '  File "/usr/lib/python3.10/runpy.py", line 86, in _run\n    exec(zcode)\n    the biopsy came back\n'
    assert redact_text(log).splitlines()[1:] == ["    exec(zcode)", "    [REDACTED 20 bytes]"]


@pytest.mark.parametrize("step", [1, -1])
def test_typical_size_stays_in_each_line_of_a_template(step):
    lines = ["assert 32768 == 14336", "assert 52000 == 25600"]
    expected = [lines[0], "assert [REDACTED 5 bytes] == [REDACTED 5 bytes]"]
    assert redact_text("\n".join(lines[::step])).split("\n") == expected[::step]
