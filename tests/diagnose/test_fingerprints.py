"""A fingerprint is stable across machines and dates, and differs between bugs."""

import random
import re

import pytest

from bundler.diagnose.headlines import build_search_terms, format_headline
from tests.diagnose.support import (
    CASES,
    diagnose_cause,
    diagnose_failures,
    format_traceback,
    get_case_log,
    parametrize_cases,
)
from tests.redact.support import redact_text
from tests.support.fakes import generate_secret

TENSORIZER = "[TEN404] ({}) Internal tensorizer error: {}"


def get_fingerprints(log):
    return [failure.fingerprint for failure in diagnose_failures(log)]


def replace_volatile_values(log):
    """Return `log` with a different year, user name and numeric identifiers."""

    def replace_digits(match):
        return "".join(random.Random(match[0]).choices("123456789", k=len(match[0])))

    log = re.sub(r"\b20[12]\d(?=[-/ ])", "2031", log)
    log = re.sub(r"(?<=/home/)\w+|(?<=/tmp/)ubuntu", "bo", log)
    return re.sub(
        r"(?<=MODULE_)\d+|(?<=I-)\d+|(?<=[a-z]\.)\d+(?=\))|(?<=line )\d+|(?<!\w)(?<!=)\d{5,}\b",
        replace_digits,
        log,
    )


@parametrize_cases
def test_fingerprint_is_independent_of_machine_and_date(case):
    assert get_fingerprints(replace_volatile_values(case.log)) == get_fingerprints(case.log)


@pytest.mark.parametrize(
    ("first_text", "second_text"),
    [
        (TENSORIZER.format("_sine.7", "A:Too many strides! {0,+,1}[32]"), TENSORIZER.format("_sine.912", "A:Too many strides! {0,+,4}[8]")),
        ("[XCG815] Estimated peak HBM usage (17.1GB) exceeds 16GB", "[XCG815] Estimated peak HBM usage (40.02GB) exceeds 16GB"),
        ("[NLA001] Allocated memory out of bound {add.11_Reload68}@SB<0,1858>", "[NLA001] Allocated memory out of bound {add.7_Reload3}@SB<0,40>"),
        ("RuntimeError: <Tensor at 0x7f3a9c> is freed", "RuntimeError: <Tensor at 0x55beef> is freed"),
        ("OSError: no /tmp/tmpab_cdef/model", "OSError: no /scratch/tmpxyz/model"),
    ],
)  # fmt: skip
def test_same_bug_has_same_fingerprint(first_text, second_text):
    assert diagnose_cause(first_text).fingerprint == diagnose_cause(second_text).fingerprint


@pytest.mark.parametrize(
    ("first_text", "second_text"),
    [
        (TENSORIZER.format("_sine.7", "SundaISel:x"), TENSORIZER.format("_sine.7", "BirCodeGenLoop:x")),
        ("[NCC_ESPP004] f64 dtype is not supported", "[NCC_ESPP004] c64 dtype is not supported"),
        ("[NCC_EVRF001] Operator sort is not supported", "[NCC_EVRF001] Operator while is not supported"),
        ("RuntimeError: nrt_load status=4", "RuntimeError: nrt_load status=10"),
        ("ModuleNotFoundError: No module named 'torch_xla'", "ModuleNotFoundError: No module named 'torch_neuronx'"),
        ("ImportError: libnrt.so.1: cannot open shared object file", "ImportError: libxml2.so.2: cannot open shared object file"),
        ("ValueError: user input is empty", "ValueError: user output is empty"),
        (format_traceback("AssertionError"), format_traceback("AssertionError").replace("<module>", "load")),
    ],
)  # fmt: skip
def test_different_bugs_have_different_fingerprints(first_text, second_text):
    assert diagnose_cause(first_text).fingerprint != diagnose_cause(second_text).fingerprint


def test_equal_fingerprints_imply_same_code_or_kind():
    labels_by_fingerprint = {}
    for failure in (failure for case in CASES for failure in diagnose_failures(case.log)):
        labels_by_fingerprint.setdefault(failure.fingerprint, set()).add(
            failure.code if failure.kind == "compiler" else failure.kind
        )
    assert all(len(labels) == 1 for labels in labels_by_fingerprint.values())
    assert len(labels_by_fingerprint) >= 0.8 * sum(
        case.expected["kind"] != "none" for case in CASES
    )


USERS = ("ana", "bo.lind", "user-1a2b3c4d", "user-abcdefab")
HOSTS = ("trainer", "ip-10-0-3-17", "gpu.corp.example", "host-1a2b3c4d", "host-abcdefab")
ADDRESSES = ("10.0.3.17", "fd00:ab::c", "ip-1a2b3c4d", "ip-abcdefab")
SECRETS = (
    generate_secret("hf_{a34}"),
    generate_secret("AKIA{U16}"),
    "hf_" + "aBcD" * 8,
    "AKIA" + "QWER" * 4,
    "[REDACTED]",
)
PASSWORDS = (*SECRETS, "swordfish", "it's-a&secret!")


@pytest.mark.parametrize(
    ("message", "values"),
    [
        ("no such file: '/home/{}/data.json'", USERS),
        ("access denied for user {}", USERS),
        ("access denied for user '{}' today", USERS),
        ("no account {}@example.org", USERS),
        ("bad login USER={} here", USERS),
        ("cannot reach {}:29500 in time", HOSTS + ADDRESSES),
        ("cannot reach ({}, 29500) in time", HOSTS + ADDRESSES),
        ("cannot resolve host '{}'", HOSTS),
        ("HTTPConnectionPool(host='{}', port=80): refused", HOSTS + ADDRESSES),
        ("404 for url: https://{}/v1/models", HOSTS),
        ("no route to {} today", ADDRESSES),
        ("cannot list s3://{}/data", ("acme", "bucket-1a2b3c4d")),
        ("the server refused {} today", SECRETS),
        ("refused Authorization: Bearer {}", PASSWORDS),
        ("refused password={} today", PASSWORDS),
        ("refused {{'api_key': '{}'}} today", PASSWORDS),
        ("refused --token {} today", PASSWORDS),
        ("cannot clone https://git:{}@example.org/a.git", PASSWORDS),
    ],
)
def test_fingerprint_ignores_identities_and_secrets(message, values):
    fingerprints_by_value = {
        value: diagnose_cause(format_traceback("OSError: " + message.format(value))).fingerprint
        for value in values
    }
    assert len(set(fingerprints_by_value.values())) == 1, fingerprints_by_value


@parametrize_cases
def test_headline_and_search_terms_are_bounded(case):
    for failure in diagnose_failures(case.log):
        title, search_terms = format_headline(failure), build_search_terms(failure)
        assert 0 < len(title) <= 110
        assert "\n" not in title
        assert 0 < len(search_terms.split()) <= 6
        assert "/" not in search_terms
        assert (failure.code or "") in title


def test_headline_contains_code_cause_and_operation():
    failure = diagnose_cause(get_case_log("ten404-torchrun-interleaved"))
    assert (
        format_headline(failure)
        == "[TEN404] Internal tensorizer error: BirCodeGenLoop at aten__scatter_scatter"
    )
    assert build_search_terms(failure) == "TEN404 BirCodeGenLoop"


@pytest.mark.parametrize(
    ("line", "first_text", "second_text"),
    [("[TEN404] Internal tensorizer error: {}: unexpected input", "Hlo2Penguin", "Tensor2Bir"),
     ("[NCC_INLA001] Assertion failure: false at /opt/w/{}", "alloc.cpp:12", "lower_dma.cpp:812")],
)  # fmt: skip
def test_fingerprint_depends_on_compiler_pass_and_source_file(line, first_text, second_text):
    [first], [second] = (
        diagnose_failures(line.format(detail) + "\n") for detail in (first_text, second_text)
    )
    assert first.fingerprint != second.fingerprint


@pytest.mark.parametrize(
    "log",
    [
        'File "/opt/kestrel/run.py", line 3\nRuntimeError: Kestrel not found, so set KESTREL_PATH\n',
        "ValueError: could not convert string to float: 'My card was charged twice'\n",
        "AssertionError: 'the tenant owes us rent' != 'the landlord owes us rent'\n",
    ],
)
def test_fingerprint_ignores_redacted_names_and_data(log):
    log = f"Traceback (most recent call last):\n{log}"
    redacted = redact_text(log)
    assert redacted.splitlines()[-1] != log.splitlines()[-1]
    assert get_fingerprints(redacted) == get_fingerprints(log) != []


BARE_ERROR = "[TEN404] ({}) Internal tensorizer error - Please open a support ticket"


def test_bare_compiler_error_depends_only_on_kind_of_operation():
    subtractions = [
        "_attn0.subtract.114",
        "_subtract.7",
        "aten__sub_subtract.9",
        "_name-1a2b3c4d_subtract.9",
    ]
    fingerprints = [diagnose_cause(BARE_ERROR.format(name)).fingerprint for name in subtractions]
    assert len(set(fingerprints)) == 1
    assert diagnose_cause(BARE_ERROR.format("_convolution.27")).fingerprint not in fingerprints


@pytest.mark.parametrize(
    ("message", "chips"),
    [
        ("[NCC_EVRF029] Operation sort is not supported on {}.", ["trn2", "trn1 or inf2", "Trainium", "Trainium3"]),
        ("AssertionError: no scalar engine on {}", ["NeuronCore-v2 (Trn1/Inf2)", "NeuronCore-v3 (Trn2)"]),
        (TENSORIZER.format("_dot.4", "{}ISel: too many dimensions"), ["Sunda", "Cayman", "Tonga"]),
    ],
)  # fmt: skip
def test_fingerprint_is_independent_of_chip(message, chips):
    assert len({diagnose_cause(message.format(chip)).fingerprint for chip in chips}) == 1


MARKER = "[REDACTED 12 bytes]"


@pytest.mark.parametrize(
    ("message", "values"),
    [
        ("negative balance for {}", ["7931466594 (Ann)", "5550001111 (Bo Lind)", MARKER]),
        ("unknown label {} in the batch", ["'urgent care'", '"relu"', "'name-1a2b3c4d'", f"'{MARKER}'"]),
        ("bad row {} in the batch", ["{'age': 41, 'tags': ['new', 'vip']}", "['a', 'b']", MARKER]),
        ("no record of {}: giving up", ["Kestrel in the old ledger", "name-1a2b3c4d in the old ledger", MARKER]),
        ("module 'math' has no attribute 'sqr'{}", ["", ". Did you mean: 'sqrt'?", ". Did you mean '.sqrt' instead of '.sqr'?"]),
    ],
)  # fmt: skip
def test_fingerprint_is_independent_of_interpolated_values(message, values):
    fingerprints_by_value = {
        value: diagnose_cause(format_traceback("ValueError: " + message.format(value))).fingerprint
        for value in values
    }
    assert len(set(fingerprints_by_value.values())) == 1, fingerprints_by_value


@pytest.mark.parametrize(
    "message",
    ["cannot load layer 3: {}", "cannot load Kestrel: {}", "Kestrel has {}", "'a b' has {}"],
)
def test_fingerprint_depends_on_constant_text_after_value(message):
    first, second = (
        diagnose_cause(format_traceback("ValueError: " + message.format(reason))).fingerprint
        for reason in ("no rows", "the wrong type")
    )
    assert first != second
