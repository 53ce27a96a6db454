"""Apply the rules to one log line to produce its findings."""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from bundler.diagnose.findings import Finding
from bundler.diagnose.outcomes import Recovery, Termination
from bundler.diagnose.precedence import Precedence
from bundler.diagnose.rules import compiler_errors, rank_exits, runtime_errors, tracebacks
from bundler.diagnose.rules.decorations import strip_decorations
from bundler.diagnose.rules.false_positives import is_false_positive
from bundler.diagnose.rules.kernels import attribute_kernel_error
from bundler.diagnose.rules.kinds import add_logger_component, is_environment_error
from bundler.diagnose.rules.recovery import determine_recovery
from bundler.diagnose.rules.signatures import (
    CACHED_FAILURE_PHRASES,
    SIGNATURES,
    Signature,
    find_signature,
)
from bundler.diagnose.rules.tolerances import add_failed_comparison
from bundler.diagnose.scan.references import extract_references, find_compile_references
from bundler.logs.lines import LogLine, truncate_at_whitespace
from bundler.logs.prefixes import is_fatal
from bundler.logs.tracebacks import HEADING
from bundler.model.regex import LazyRegex

ANCHORS = (
    *compiler_errors.ANCHORS,
    *rank_exits.ANCHORS,
    *runtime_errors.ANCHORS,
    *tracebacks.ANCHORS,
    *(signature.anchor for signature in SIGNATURES),
)

_MAX_PREFIX_CHARS = 300
_FAILED_CHECK = LazyRegex(r"^panic: |panicked at |Check failed: |Non-OK-status: |Assertion [`']")
_NON_ABORT_SIGNAL = LazyRegex(r"Segmentation|Killed|Bus error|Illegal|SIG(?!ABRT)|signal (?:9|11)")


def recognise_line(line: LogLine) -> Iterator[Finding]:
    """Yield the findings that `line` contains."""
    if HEADING in line.text and "Failed compilation" not in line.text:
        exception_line = tracebacks.find_unconventional_exception(line)
        # A line that matches a signature is found by that signature's anchor.
        if exception_line and not find_signature(exception_line.text):
            yield from _iter_findings(exception_line, exception_line.text)
    elif any(anchor in line.text for anchor in rank_exits.ANCHORS):
        yield from (
            replace(finding, time=line.line.time) for finding in rank_exits.parse_rank_exits(line)
        )
    elif not is_false_positive(line.text):
        exception = tracebacks.parse_exception_message(line)
        is_exception_line = not exception and tracebacks.is_unconventional_exception(
            line.text, line.iter_previous_lines()
        )
        if is_exception_line and find_signature(line.text):
            exception = line.text
        yield from _iter_findings(line, exception)


def _iter_findings(line: LogLine, exception: str | None) -> Iterator[Finding]:
    finding = _parse_known_error(line) or runtime_errors.parse_unknown_error(line.line)
    traceback = tracebacks.Traceback()
    if exception:
        traceback = tracebacks.parse_preceding_traceback(line)
        full_message = tracebacks.complete_message(line, exception, traceback)
        finding = finding or _classify_exception(full_message, traceback)
        finding = replace(
            finding,
            environments=traceback.environments,
            components=traceback.components,
            call_sites=traceback.call_sites,
        )
        if finding.kind in ("framework", "environment"):
            finding = replace(finding, source=traceback.source)
    if not finding:
        return
    finding = runtime_errors.apply_status(add_failed_comparison(finding, line))
    if finding.recovery is Recovery.POSSIBLE:
        recovery = determine_recovery(finding, line, traceback)
        if not recovery:
            return
        finding = replace(finding, recovery=recovery)
    if finding.precedence <= Precedence.WRAPPER_ERROR and runtime_errors.is_cleanup_error(line):
        finding = replace(finding, precedence=Precedence.HEURISTIC)
    yield _complete_finding(finding, line, traceback)
    is_possible_wrapper = finding.precedence in (Precedence.HINT, Precedence.WRAPPER_ERROR)
    if is_possible_wrapper and (wrapped := _parse_wrapped_error(line, finding)):
        yield _complete_finding(wrapped, line, traceback)


def _classify_exception(message: str, traceback: tracebacks.Traceback) -> Finding:
    if signature := find_signature(message):
        return _build_signature_finding(signature, LogLine.from_text(message))
    return tracebacks.classify_unknown_exception(message, traceback)


def _parse_known_error(line: LogLine) -> Finding | None:
    if finding := compiler_errors.parse_coded_error(line) or compiler_errors.parse_backend_error(
        line
    ):
        return finding
    signature = find_signature(line.text)
    return _build_signature_finding(signature, line) if signature else None


def _build_signature_finding(signature: Signature, line: LogLine) -> Finding:
    precedence = signature.precedence
    message = runtime_errors.strip_header(line.text, signature.anchor)
    message = tracebacks.join_wrapped_lines(line, message)
    if precedence is Precedence.CRASH:
        return _build_crash_finding(line, message)
    if precedence < Precedence.WRAPPER_ERROR:
        message = compiler_errors.strip_wrapper(message)
    if signature.kind == "compiler" and precedence is Precedence.CAUSE:
        message = compiler_errors.append_details(line, message, max_lines=2)
    matched_text = signature.strip_prefix(message)
    exception = tracebacks.find_quoted_exception(message)
    has_unrecognised_prefix = message.startswith("[")
    if exception and matched_text in exception and has_unrecognised_prefix:
        message = exception
    prefix = message.removesuffix(matched_text)
    if precedence < Precedence.WRAPPER_ERROR and len(prefix) > _MAX_PREFIX_CHARS:
        message = f"{truncate_at_whitespace(prefix, _MAX_PREFIX_CHARS // 3)} {matched_text}"
    finding = Finding(
        signature.kind,
        precedence,
        message,
        cached=any(phrase in line.text for phrase in CACHED_FAILURE_PHRASES),
        recovery=signature.recovery,
        states_cause=signature.states_cause,
        termination=signature.termination,
    )
    if signature.kind == "compiler":
        finding = replace(finding, operation=compiler_errors.find_operation_name(message))
    elif signature.kind == "runtime":
        status = runtime_errors.find_status_code(message)
        finding = replace(finding, code=status, references=extract_references(message))
    if signature.kind == "compiler" or compiler_errors.WRAPPER_PREFIX in line.text:
        finding = replace(finding, references=find_compile_references(line))
    return finding


def _build_crash_finding(line: LogLine, message: str) -> Finding:
    """Describe the crash on `line` by the preceding fatal log line, or else by `message`."""
    for earlier in islice(line.iter_previous_lines(), 80):
        if earlier.text and is_fatal(earlier.prefix):
            return Finding(
                "framework",
                Precedence.CRASH,
                earlier.text,
                termination=Termination.ABORT,
                states_cause=True,
            )
    message = tracebacks.complete_message(line, message)
    states_cause = bool(_FAILED_CHECK.search(message))
    following = islice(line.iter_next_lines(), 3)
    if what_line := next((later.text for later in following if "what():" in later.text), None):
        message += f" {what_line}"
        states_cause = not find_signature(what_line)  # otherwise that line is a separate finding
    termination = None if _NON_ABORT_SIGNAL.search(message) else Termination.ABORT
    generic_crash = Finding(
        "unknown", Precedence.CRASH, message, termination=termination, states_cause=states_cause
    )
    return compiler_errors.parse_compiler_crash(line, message) or generic_crash


def _parse_wrapped_error(line: LogLine, wrapper_error: Finding) -> Finding | None:
    """Parse the compiler message inside `wrapper_error`, unless a rule matches it separately."""
    message = compiler_errors.extract_wrapped_message(line)
    if not message:
        return None
    known = _parse_known_error(LogLine.from_text(message))
    if known and known.precedence is not Precedence.CRASH:
        return None
    finding = replace(
        compiler_errors.build_uncoded_finding(message), references=wrapper_error.references
    )
    return replace(finding, kind="environment") if is_environment_error(message) else finding


def _complete_finding(finding: Finding, line: LogLine, traceback: tracebacks.Traceback) -> Finding:
    finding = replace(
        finding,
        message=truncate_at_whitespace(strip_decorations(finding.message or line.text)),
        time=line.line.time,
        ranks=line.line.ranks or rank_exits.find_reported_ranks(line.text),
    )
    if not finding.components and finding.kind in ("framework", "environment"):
        finding = add_logger_component(finding, line.line)
    return attribute_kernel_error(finding, line, traceback)
