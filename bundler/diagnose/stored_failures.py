"""Compare failures from bundles that were written by different versions of the rules."""

from functools import lru_cache

from bundler.diagnose.findings import Finding
from bundler.diagnose.fingerprints import compute_failure_fingerprint, is_more_detailed
from bundler.diagnose.rules.compiler_errors import is_noise
from bundler.diagnose.scan.scanner import scan_text
from bundler.model.report import Failure


@lru_cache(maxsize=1024)
def recompute_fingerprint(failure: Failure) -> str:
    """Return the fingerprint of a stored `failure` under the current rules.

    It is computed from the stored code, message and excerpt.
    """
    message_fingerprint = _compute_message_fingerprint(failure)
    # These messages are extended after hashing, or were removed together with their log.
    if failure.kind in ("hang", "performance") or not failure.message:
        return failure.fingerprint
    findings = scan_text("excerpt", "\n".join(failure.excerpt).encode()).findings
    if any(finding.fingerprint == message_fingerprint for finding in findings):
        return message_fingerprint
    reparsed = (finding for finding in findings if _is_reparsed_failure(failure, finding))
    return next((finding.fingerprint for finding in reparsed), message_fingerprint)


def _compute_message_fingerprint(failure: Failure) -> str:
    return compute_failure_fingerprint(failure.code, failure.message, failure.operation)


def _is_reparsed_failure(failure: Failure, finding: Finding) -> bool:
    """Return whether `finding` is the line of `failure`, with more detail or a new message."""
    if finding.is_exit and "local_rank" in failure.message:
        return True
    if any(related.startswith(failure.message) for related in finding.related):
        return True  # the current rules treat it as a consequence of the finding
    if failure.kind == finding.kind == "compiler" and is_noise(failure.message):
        return True
    if finding.code and not failure.code and finding.code in failure.message:
        return True  # it was stored as the wrapper error that quotes its code
    is_same_code = finding.code == failure.code or not failure.code
    return is_same_code and is_more_detailed(finding.message, failure.message)


def is_same_failure(recorded: Failure, observed: Failure) -> bool:
    """Return whether `recorded` and `observed` are the same failure.

    An excerpt can lack a detail that the full log has, such as the compiler pass that failed.
    """
    if recorded.fingerprint == observed.fingerprint:
        return True
    if recompute_fingerprint(recorded) == recompute_fingerprint(observed):
        return True
    if recompute_fingerprint(recorded) != _compute_message_fingerprint(recorded):
        return False  # the excerpt includes the detail, and it differs
    if recorded.code != observed.code:
        return False
    if not (recorded.operation and observed.operation) and recorded.message == observed.message:
        return True  # only one of the logs names the operation
    return is_more_detailed(observed.message, recorded.message)
