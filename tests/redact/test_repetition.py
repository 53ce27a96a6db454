"""Tests that the caching of repeated line templates does not reduce redaction."""

import random
from string import ascii_letters, digits

import pytest

from bundler.logs.pattern_matcher import MultiPatternMatcher
from bundler.logs.templates import ZERO_DIGITS, zero_pattern_digits
from bundler.model.text_kinds import TextKind
from bundler.redact.line_analysis import LineAnalyser
from bundler.redact.options import RedactionOptions
from bundler.redact.rules.registry import ALL_RULES
from bundler.redact.scanner import Scanner
from tests.redact.examples import build_all_examples
from tests.redact.support import apply_rules, redact_text


@pytest.mark.parametrize("prefix", ["using ", "a\\n", "models\\/", "to%2F", "\t", "md4-"])
def test_random_text_is_detected_among_lines_with_same_template(prefix):
    value = "".join(random.Random(3).choices(ascii_letters + digits, k=32))
    filler = "".join(f"step {number} took 12 ms\n" for number in range(500))
    text = f"{filler}{prefix}{value}\n{prefix.replace('4', '5')}{value[::-1]}\n{filler}"
    assert value not in redact_text(text)


def test_signed_url_signatures_and_names_are_redacted_but_not_parameters():
    signatures = [random.Random(seed).randbytes(32).hex() for seed in range(20)]
    url = "https://b.s3.amazonaws.com/zanzibar/1.tar?X-Amz-Algorithm=AWS4-HMAC-SHA256"
    text = redact_text(
        "".join(f"GET {url}&X-Amz-Signature={signature}\n" for signature in signatures)
    )
    assert text.count("?X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Signature=[REDACTED]\n") == 20
    assert "zanzibar" not in text


@pytest.mark.parametrize(
    ("first", "second", "value"),
    [
        ("peer 10.300.0.17 joined", "peer 10.200.0.17 joined", "10.200.0.17"),
        ("peer 127.0.0.1 joined", "peer 172.9.0.1 joined", "172.9.0.1"),
        ("paid with 4111 1111 1111 1112", "paid with 4111 1111 1111 1111", "4111 1111 1111 1111"),
        ("saw tundra11x", "saw tundra77x\nPASSWORD=tundra77x", "tundra77x"),
        ("saw tundra\x1b[1m11x", "saw tundra\x1b[1m77x\nPASSWORD=tundra77x", "77x"),
        ("MASTER_ADDR=quillon-11", "MASTER_ADDR=quillon-27\nlost quillon-27", "quillon-27"),
        ("ok", "password&quot;: &quot;swordfish&quot;", "swordfish"),
        (
            "ok",
            "[any launcher] - name: DB_PASSWORD\n[any launcher]   value: swordfish",
            "swordfish",
        ),
        ("swordfish\nok", "password:\n  swordfish", "swordfish"),
    ],
)
def test_second_line_of_template_is_redacted_for_its_own_value(first, second, value):
    assert value not in apply_rules(f"{first}\n{second}\n")


def test_cached_window_yields_the_value_of_each_line():
    first, second = (start + random.Random(start).randbytes(16).hex()[1:] for start in "ab")
    entries = "".join(f"- name: DB_PASSWORD\n  value: {value}\n;\n" for value in (first, second))
    text = apply_rules(f"{entries}saw {first} and {second}\n")
    assert text.endswith("saw [REDACTED] and [REDACTED]\n")


def test_result_is_unchanged_when_every_cache_overflows(monkeypatch):
    text = "".join(f"{example.text}\n;\n" for example in build_all_examples(0))
    expected = redact_text(text, block_size=4000)
    monkeypatch.setattr("bundler.logs.templates._MAX_TABLE_BYTES", 0)
    monkeypatch.setattr("bundler.redact.scanner._MAX_CACHE_ENTRIES", 0)
    monkeypatch.setattr("bundler.redact.editor._MAX_CACHE_ENTRIES", 0)
    assert redact_text(text, block_size=4000) == expected


def test_second_pass_analyses_no_line_after_the_table_was_emptied(monkeypatch):
    monkeypatch.setattr("bundler.logs.templates._MAX_TABLE_BYTES", 0)
    scanner = Scanner(RedactionOptions())
    blocks = [f"loading /fsx/{name}/train.py\n".encode() for name in ("zorblatt", "quillon")]

    def list_detections():
        readings = [scanner.scan_block(block, TextKind.OUTPUT)[0] for block in blocks]
        return [reading.lines.templates[0].names.detections for reading in readings]

    expected = list_detections()
    monkeypatch.delattr(LineAnalyser, "analyse_line")
    assert all(expected)
    assert list_detections() == expected


def test_name_is_learned_beside_a_long_listing():
    words = ("".join(random.Random(seed).choices(ascii_letters[:26], k=9)) for seed in range(6000))
    listing = "".join(f"loading /fsx/data/{word}.wav\n" for word in words)
    log = f"{listing}/fsx/zorblatt/train.py\nINFO ||NCC_WRAPPER||: zorblatt finished\n"
    assert "zorblatt" not in redact_text(log)


def test_anchor_matches_in_template_include_matches_in_line():
    anchors = [anchor for rule in ALL_RULES for anchor in rule.anchors]
    text = "".join(f"{example.text}\n" for example in build_all_examples(0)).encode()
    template_matches = MultiPatternMatcher(list(map(zero_pattern_digits, anchors))).find_hits(
        text.translate(ZERO_DIGITS)
    )
    assert set(MultiPatternMatcher(anchors).find_hits(text)) <= set(template_matches)


def test_long_number_does_not_share_cache_entry_with_token():
    token = random.Random(5).randbytes(16).hex()
    number = "1" * len(token)
    assert token not in redact_text(f"GET /done?code=7{token}\nGET /done?code=7{number}\n")
