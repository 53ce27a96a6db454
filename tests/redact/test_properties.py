"""Tests for redaction properties that must hold for any input."""

import base64
import random
import re

import pytest

from bundler.model.text_kinds import TextKind
from bundler.redact import known_values
from bundler.redact.options import RedactionOptions
from bundler.redact.registry import SensitiveValueRegistry
from bundler.redact.standalone import (
    scan_and_redact_text,
)
from tests.redact.labelled_sets import LABELLED_SETS_DIRECTORY, find_redaction_errors, load_examples
from tests.redact.support import redact_bytes
from tests.support.fakes import BACKTRACKING_PREFIXES, generate_secret
from tests.support.paths import PROJECT_ROOT

LABELLED_SET_PATHS = sorted(LABELLED_SETS_DIRECTORY.glob("*.txt"))
LOG_PATHS = sorted((PROJECT_ROOT / "tests/diagnose").glob("*/*/input.log"))


def build_shuffled_log(seed):
    rng = random.Random(seed)
    texts = [
        example.text + "\n"
        for example in load_examples(LABELLED_SET_PATHS[seed % len(LABELLED_SET_PATHS)])
    ] + [path.read_text() for path in LOG_PATHS]
    return "".join(rng.sample(texts, len(texts))).encode()


@pytest.mark.parametrize("path", LABELLED_SET_PATHS, ids=lambda path: path.stem)
def test_labelled_set_has_no_redaction_errors(path):
    assert [example.text for example in load_examples(path) if find_redaction_errors(example)] == []


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.integration) for seed in range(1, 4))]
)
def test_redaction_is_idempotent_and_independent_of_block_size(seed):
    data = build_shuffled_log(seed)
    first_pass = redact_bytes(data)
    assert redact_bytes(data, random.Random(seed).randrange(3000, 9000)) == first_pass
    assert redact_bytes(first_pass) == first_pass


@pytest.mark.parametrize("seed", range(12))
def test_secret_among_control_bytes_and_ansi_codes_is_redacted(seed):
    rng, token, password = (
        random.Random(seed),
        generate_secret("hf_{a34}", seed),
        generate_secret("Zq7{a14}", seed),
    )
    noise = [
        b"\0",
        b"\xff\xfe",
        b"\r",
        b"\x1b[31m",
        b"\\n",
        b"\\u001b[0m",
        b" 50%|##  |\r",
        b"\n",
        b" ",
    ]
    parts = [
        token.encode(),
        token[:9].encode() + b"\x1b[1m" + token[9:].encode(),
        f"password={password} ".encode(),
        password.encode(),
    ]
    data = b"plain text\n" * 500 + b"".join(
        part + rng.choice(noise) + rng.choice(noise)
        for part in rng.choices(parts[:3], k=40) + parts
    )
    redacted_output = redact_bytes(data)
    assert token[12:].encode() not in redacted_output
    assert password.encode() not in redacted_output


@pytest.mark.parametrize("shift", range(0, 44, 7))
def test_secret_across_block_boundary_in_long_line_is_redacted(shift):
    token = generate_secret("hf_{a34}").encode()
    data = b"x " * ((5 << 20) // 2 - (1 << 14) - 20) + b" " * shift + token + b" y" * 600_000
    assert redact_bytes(data, kind=TextKind.PLAIN) == data.replace(token, b"[REDACTED]")


@pytest.mark.parametrize("unit", BACKTRACKING_PREFIXES)
@pytest.mark.integration
def test_adversarial_repetition_terminates_and_secret_is_redacted(unit):
    # At this length, a rule that took quadratic time would run for minutes.
    token = generate_secret("hf_{a34}").encode()
    assert redact_bytes(unit.encode() * (200_000 // len(unit)) + b"\n" + token).endswith(
        b"\n[REDACTED]"
    )


@pytest.mark.integration
def test_secrets_beyond_compile_limit_are_propagated(monkeypatch):
    monkeypatch.setattr(known_values, "_MAX_COMPILED_VARIANTS", 900)
    monkeypatch.setattr(known_values, "_MAX_TIER_VARIANTS", 200)
    secrets = [f"SameStart0123456{random.Random(seed).getrandbits(64):020}" for seed in range(500)]
    labelled_lines = "".join(
        f"API_KEY={secret} /home/u{index}x/\n" for index, secret in enumerate(secrets)
    )
    unlabelled_lines = [
        f"{'.' * (index % 9)}value{secret}on u{index}x" for index, secret in enumerate(secrets)
    ]
    encoded = base64.b64encode(f"me:{secrets[-1]}".encode()).decode()
    public_line = "SameStart0123456 is no secret"
    lines = (
        redact_bytes("\n".join([*unlabelled_lines, encoded, public_line, labelled_lines]).encode())
        .decode()
        .splitlines()
    )
    assert all(re.fullmatch(r"\.*value\[REDACTED\]on user-\w{8}", line) for line in lines[:500])
    assert lines[500] == "[REDACTED]"
    assert re.fullmatch(r"name-\w{8} is no secret", lines[501])  # an id, but no fragment


def test_secrets_after_non_breaking_spaces_are_redacted():
    line = "wandb login {} --password {} ok".replace(" ", "\xa0")
    redacted_output = redact_bytes(line.format(generate_secret("{x40}"), "swordfish").encode())
    assert redacted_output.decode() == line.format("[REDACTED]", "[REDACTED]")


@pytest.mark.parametrize("password", ["winter-20250101", "user-20250101", "host-20250101-x"])
@pytest.mark.parametrize(
    "template",
    [
        "DB_PASSWORD={}",
        '{{"api_key": "{}"}}',
        "the password is {}",
        "token: {}",
        "('password', '{}')",
        "postgres://root:{}@localhost/runs",
        "sshpass -p {} true",
        "machine localhost login root password {}",
    ],
)
def test_password_in_pseudonym_format_is_redacted_everywhere(template, password):
    text = template + "\nrefused {}"
    redacted_output = redact_bytes(text.format(password, password).encode(), keep_output=True)
    assert redacted_output.decode() == text.format("[REDACTED]", "[REDACTED]")


@pytest.mark.parametrize("number", range(20))
def test_pseudonyms_near_secret_key_are_unchanged_by_second_pass(number):
    text = "/home/{0}/x key={0} auth: {0}\ntoken: {0}\nhost: {0}-a\ndocker login {0}-a"
    registry = SensitiveValueRegistry(RedactionOptions())
    first_pass = scan_and_redact_text(registry, text.format(f"wen{number}")).value
    assert "wen" not in first_pass
    assert "REDACTED" not in first_pass
    assert scan_and_redact_text(registry, first_pass).value == first_pass
