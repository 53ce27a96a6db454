"""Seeded log mutation. For a longer run: python -m tests.diagnose.fuzz FIRST_SEED COUNT"""

import random
import sys
from datetime import date

import msgspec

from bundler.diagnose.advice import attach_advice
from bundler.diagnose.failures import diagnose_logs
from bundler.diagnose.headlines import build_search_terms, format_headline
from bundler.diagnose.job_context import JobContext
from bundler.diagnose.rules import recogniser
from bundler.diagnose.scan import metadata_patterns, package_versions
from bundler.diagnose.scan.scanner import scan_text
from bundler.diagnose.sdk.release_table import ReleaseTable
from bundler.diagnose.sdk.releases import match_release
from bundler.logs.lines import MAX_MESSAGE_LENGTH
from tests.diagnose.support import CASES, scan_log_in_blocks
from tests.logs.formats import PREFIXES

LOGS = [case.log.encode() for case in CASES]
ANCHORS = (
    *recogniser.ANCHORS,
    *metadata_patterns.ANCHORS,
    *package_versions.LISTING_ANCHORS,
    *package_versions.VERSION_MESSAGE_ANCHORS,
)
FRAGMENTS = [
    *(text.encode() for text in (*ANCHORS, *PREFIXES.values(), "٣", "²", "\u2028", "9" * 5000)),
    *(b"\n", b"\r", b"\0", b"\xff", b"\x1b[", b"\\", b"\\n", b"\\ud800", b'{"', b'"', b"'", b"[", b"]:", b" "),
]  # fmt: skip


def mutate_log(seed):
    """Return a labelled log with random mutations determined by `seed`."""
    rng = random.Random(seed)
    data = bytearray(rng.choice(LOGS))
    for _ in range(rng.choice((1, 4, 30))):
        offset, other_log = rng.randrange(len(data) + 1), rng.choice(LOGS)
        start = rng.randrange(len(other_log))
        replacements = (
            b"",
            rng.randbytes(4),
            rng.choice(FRAGMENTS),
            other_log[start : start + rng.randrange(400)],
        )
        data[offset : offset + rng.choice((0, 0, 1, 60))] = rng.choice(replacements) * rng.choice(
            (1, 1, 1, 9)
        )
    return bytes(data)


def check_invariants(data):
    """Scan `data`, diagnose it and build advice, and assert the invariants of every log."""
    facts = scan_text("job.log", data)
    sdk = match_release(facts.packages, ReleaseTable.load_builtin(), today=date(2026, 9, 1))
    diagnoses = diagnose_logs([facts], exit_code=1)
    assert len({diagnosis.failure.fingerprint for diagnosis in diagnoses}) == len(diagnoses) > 0
    for diagnosis in diagnoses:
        failure = diagnosis.failure
        assert 0 < len(failure.message) <= MAX_MESSAGE_LENGTH + 2
        assert 0 <= diagnosis.offset <= len(data)
        texts = (
            format_headline(failure),
            build_search_terms(failure),
            attach_advice(failure, JobContext(sdk), diagnosis.related).advice,
        )
        assert texts[0]
        assert msgspec.json.encode((facts, diagnosis, sdk, texts))
    return facts


def check_seed(seed):
    data = mutate_log(seed)
    try:
        assert check_invariants(data) == scan_log_in_blocks(data, 1021)
    except Exception as error:
        raise AssertionError(f"seed {seed}") from error


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        check_seed(seed)
