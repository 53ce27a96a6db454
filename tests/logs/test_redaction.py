"""Tests that each rule's examples are redacted identically in every log format and container."""

import json
from functools import cache

import pytest

from tests.logs.containers import CONTAINERS
from tests.logs.formats import JSON_LINE_FORMATS, LOG_FORMATS
from tests.logs.support import redact_log
from tests.redact.examples import build_all_examples

EXAMPLES = build_all_examples()
# These examples are also scanned with their prefix or record syntax, where more text matches.
OVERREDACTED_EXAMPLE_IDS = {
    "dataset-row-2",
    "dataset-row-5",
    "ipv4-19",
    "named-secret-66",
    "piped-password-1",
    "prompt-18",
}


redact_plain_log = cache(redact_log)


@pytest.mark.parametrize("name", LOG_FORMATS)
def test_same_values_are_redacted_in_every_log_format(name):
    format_log = LOG_FORMATS[name]
    _, prefix_masks = redact_log(format_log("step 1\n").encode())
    mismatches = {}
    for example in EXAMPLES:
        _, plain_masks = redact_plain_log(example.text.encode())
        redacted_text, masks = redact_log(format_log(example.text + "\n").encode())
        leaked_values = [
            value
            for value in example.private_values
            if redacted_text.count(value)
            > example.expected.count(value) + format_log("\n").count(value)
        ]
        is_same = masks - prefix_masks == plain_masks - prefix_masks
        if leaked_values or not (
            is_same or example.id in OVERREDACTED_EXAMPLE_IDS or "partial" in name
        ):
            mismatches[example.id] = redacted_text
        if name in JSON_LINE_FORMATS and "partial" not in name:
            assert all(json.loads(line) for line in redacted_text.splitlines()), example.id
    assert mismatches == {}


@pytest.mark.parametrize("name", CONTAINERS)
def test_same_values_are_redacted_in_every_container(name):
    log = "\n;\n;\n".join(example.text for example in EXAMPLES).encode()
    assert redact_plain_log(log)[0] in redact_log(CONTAINERS[name](log))[0]


def test_prefixed_values_are_redacted_in_large_log():
    filler = "".join(f"step {step}: 512 tokens per second\n" for step in range(12_000))
    table = "".join(
        f"  31{index:02}  trn2  sft amartins  R  12:04  1 trn2-node-07\n" for index in range(40)
    )
    log = f"{filler}password: |\n  swordfish\n{table}{filler}"
    redacted_text, _ = redact_log(LOG_FORMATS["syslog"](log).encode())
    assert "swordfish" not in redacted_text
    assert "amartins" not in redacted_text
