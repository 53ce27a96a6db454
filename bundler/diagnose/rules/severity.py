"""Classify the severity of any program's log line, for errors that match no signature."""

import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cache, lru_cache
from itertools import islice, takewhile
from typing import NamedTuple

from bundler.diagnose.findings import Finding
from bundler.diagnose.outcomes import Recovery
from bundler.diagnose.precedence import Precedence
from bundler.diagnose.rules import compiler_errors, runtime_errors, tracebacks
from bundler.diagnose.rules.decorations import strip_decorations
from bundler.diagnose.rules.false_positives import is_false_positive
from bundler.diagnose.rules.kernels import attribute_kernel_error
from bundler.diagnose.rules.kinds import add_logger_component, is_environment_error
from bundler.diagnose.rules.recovery import has_recovered, is_handled, is_progress
from bundler.diagnose.rules.signatures import find_signature
from bundler.logs.lines import Line, LogLine, truncate_at_whitespace
from bundler.logs.pattern_matcher import MultiPatternMatcher
from bundler.logs.prefixes import Level, is_fatal
from bundler.model.regex import LazyRegex
from bundler.model.report import FailureKind

MAX_CANDIDATES = 40
_MAX_EXCERPT_LINES = 12  # a log this short is an excerpt that a user selected around the error
_MAX_LINES_AFTER_KEYWORD = 6
_MAX_TEMPLATES_AFTER_ERROR = 60
_RELAY_CONTEXT_LINES = 20
_NUMBER_EXCEPT_ZERO = LazyRegex(r"[0-9](?:[0-9]+|(?<!0))")  # "0 errors" is harmless
_DELETE_DIGITS = str.maketrans("", "", "0123456789")


class Severity(IntEnum):
    """The severity of a line, most severe first."""

    FATAL = 0  # the program reports that it is terminating
    EXCEPTION = 1  # an exception, quoted in the middle of a line
    ERROR = 2  # logged at an error level
    ERROR_KEYWORD = 3  # has no level, but contains an error keyword
    WEAK_KEYWORD = 4  # common in healthy logs; counts only in a short log with no progress


# A line that contains none of these keywords is skipped.
_PREFILTER_KEYWORDS = (
    b"err", b"fail", b"fata", b"panic", b"exception", b"critical", b"not ", b"n't ", b"no ",
    b"unable", b"invalid", b"unsupported", b"denied", b"refused", b"timed out", b"timeout",
    b"backoff", b"evicted", b"abort", b"crash", b"^--", b"e: ", b".cc:", b".cpp:", b".go:", b".h:",
    b"out of", b"missing", b"unexpected", b"exceed", b"too ",
)  # fmt: skip
# A line of `Severity.FATAL`, or else of `Severity.ERROR` or above, contains one of these.
FATAL_MARKERS = (
    b"FATA",
    b"atal",
    b"panic",
    b"LLVM ERROR",
    b" F ",
    b"\nF ",
    b"\nF0",
    b"\nF1",
    b" F0",
)
ERROR_MARKERS = (
    b"ERRO", b"CRITICAL", b"FAIL", b"Error", b"error:", b"error]", b"=error", b"Exception",
    b" E ", b"\nE ", b"\nE:", b"\nE0", b"\nE1", b"^--", b"BackOff", b"Evicted",
)  # fmt: skip
_FATAL = LazyRegex(
    r"""^(?: panic | fatal\ error | LLVM\ ERROR | Fatal\ error | FATAL ):\ \S
    | ^FATA\[\d | \blevel=(?:fatal|panic)\b                    # logrus
    """,
    re.VERBOSE,
)
_ERROR_LEVEL = LazyRegex(
    r"\b(?:ERROR|FATAL|CRITICAL)\b|##\[error\]|\bE(?:\d{3,4} | [\w./-]+:\d| \d+ \d+\])"
)
_ERROR = LazyRegex(
    r"""(?:^|[:\]]\ ) (?i:(?:fatal\ |internal\ )?error) (?:\([\w.-]{1,40}\)|\[\w{1,12}\])? [:!]\ *\S
    | ^\W{0,3}(?:ERROR|FAILED|FAIL|Error)\b\W{1,4}\w | \[(?i:error)\]\ *\S
    | ^ERRO\[\d | \blevel=error\b                              # logrus
    | ^(?:E|Err:\d+|fatal):?\ \S                               # apt, git
    | ^\^-{2,}\ \w                                             # under the source that NKI traced
    """,
    re.VERBOSE,
)
_POD_STATE = LazyRegex(
    r"CrashLoopBackOff|ImagePullBackOff|ErrImagePull|\bEvicted\b|UnexpectedAdmissionError"
    r"|(?:Create|Run)Container\w{0,10}Error|Failed(?:Scheduling|Mount|CreatePodSandBox)"
)
_ERROR_KEYWORD = LazyRegex(
    r"""(?ix) \b(?: fail(?:ed|s|ure)? | errors? | cannot | can't | could\ ?n[o']t | unable\ to
    | invalid | unsupported | not\ (?:supported|found|implemented|available|allowed)
    | no\ (?:[\w.-]+\ ){1,4}(?:available|found) | not\ (?:installed|permitted|compatible|a\ valid)
    | is\ missing | exceed(?:s|ed) | unexpected(?:ly)? | too\ (?:many|large|big)
    | denied | refused | timed\ out | i/o\ timeout
    | no\ such | aborted | crashed
    | out\ of\ (?:memory|bounds|range) | does\ ?n[o']t\ (?:exist|match|support) )(?![\w/-]|\.\w)"""
)
_WEAK_KEYWORD = LazyRegex(
    r"""(?ix) \b(?: must(?!\ be\ \w+ing) | should\ (?:be|have|not) | expect(?:s|ed)
    | mismatch\w* | unknown | incompatible | illegal | bad | wrong | corrupt\w* | insufficient
    | assert\w* | overflow\w* | undefined | unrecogni[sz]ed | unimplemented
    | unavailable | unreachable | unhealthy
    | stuck | hangs? | hung | died | killed | broken | exception | fault | time-?out
    | (?:is|are|was|does|did|do|has)\ not | not\ enough )(?![\w/=-]|\.\w)"""
)
_HARMLESS = LazyRegex(
    r"""(?ix) warn | deprecat | (?:^|level=)(?:info|debug)\b
    | \b(?:ignor|skipp|retry|falling\ back|fall\ ?back|non-?fatal|note:|will\ fail)
    | \b(?:0|no|without)\ (?:\w+\ )?(?:errors?|fail)
    | (?:errors?|fail\w*)(?:\ \w+)?['"]?\ ?[:=]\ ?(?:0\b|none|null|false|\[\]|\d*\.\d)  # a count
    | \b(?:abs\w*|rel\w*|mean|max|squared?|standard)\ error | error\ rate  # a measure
    | dependency\ resolver\ does\ not | but\ you\ have  # pip goes on
    | NET/OFI | OFI\ plugin | Cannot\ create\ report
    | DEREG_MR | \(autoscaler\ \+  # EFA's clean-up; Ray still waits for nodes
    | tainting\ kernel  # the driver is not signed
    | unable\ to\ register\ cu | cuInit | libcuda | libnvinfer  # no GPU, as expected
    """
)
# Without an error level, a line that states a workaround, a condition or a setting is a notice.
_NOTICE = LazyRegex(
    r"""(?ix) \b(?: automatically\ \w+(?:ing|ed) | will\ (?:be\ (?:cast|converted|used)|use|try)
        | (?:casting|defaulting|switching|reverting)\ to | proceeding | continuing | disabling )\b
    | [.,;]\ +(?:so\ )?
      (?:us|creat|download|compil|build|convert|sett|start|try|check|runn)ing\b
    | ^\W{0,3}(?:if|notice|hint|tip)\b
    | \b(?:unsupported|invalid|error)(?:\ \w+)?\ =\ \S
    """
)
_NATIVE_FRAME = LazyRegex(
    r"@ |#?\d+#? +0x|frame #|\[bt\]|\w+::[\w:<>~]+\(|\*\*\* (?:Begin|End|Check)"
)
# Lines that only summarise another failure.
_SUMMARY = LazyRegex(
    r"\S+ FAILED$|Root Cause \(|Failures:|error_file|traceback :|<NO_OTHER_FAIL|failed \(exitcode"
)


class ErrorCandidate(NamedTuple):
    """A line that may contain the cause of a job's failure."""

    severity: Severity
    line: LogLine
    message: str
    offset: int  # in the log


@cache
def get_keyword_matcher() -> MultiPatternMatcher:
    """Return the matcher for the keywords that a candidate line must contain."""
    return MultiPatternMatcher(_PREFILTER_KEYWORDS, caseless_literals=True)


def rank_candidates(lines: Iterable[LogLine], origin: int) -> list[ErrorCandidate]:
    """Return the `lines` that resemble errors, most severe first. Pass `lines` in reverse order."""
    matches = list(islice(iter_candidates(lines, origin), MAX_CANDIDATES))
    matches.reverse()  # the first of a burst of errors is its cause
    return sorted(matches, key=lambda candidate: candidate.severity)


def iter_candidates(lines: Iterable[LogLine], origin: int) -> Iterator[ErrorCandidate]:
    """Yield the `lines` that resemble errors. `origin` is the offset of their data in the log."""
    for line in lines:
        severity = classify_severity(line.line)
        if severity is Severity.ERROR and _is_relayed(line):
            severity = classify_severity(line.line, trusts_level=False)
        if severity is None or is_false_positive(line.text) or tracebacks.is_in_traceback(line):
            continue
        # A line that matches a signature is already classified.
        if find_signature(line.text):
            continue
        if runtime_errors.is_runtime_line(line.line):
            if runtime_errors.is_cleanup_error(line):
                message = runtime_errors.extract_message(line.text)
                yield ErrorCandidate(
                    Severity.WEAK_KEYWORD, line, message, origin + line.visible_start
                )
            continue
        if tracebacks.parse_exception_message(line) or compiler_errors.is_noise(line.text):
            continue
        message = line.text
        if severity is Severity.EXCEPTION and not line.line.prefix:  # unrecognised prefix
            message = tracebacks.find_quoted_exception(message) or message
        message = tracebacks.complete_message(line, message)
        yield ErrorCandidate(severity, line, message, origin + line.visible_start)


def classify_severity(line: Line, *, trusts_level: bool = True) -> Severity | None:
    """Return the severity of `line`, or None if it does not resemble an error.

    If `trusts_level` is false, ignore an error level in the line's prefix.
    """
    if is_fatal(line.prefix):
        return Severity.FATAL
    has_error_level = trusts_level and bool(_ERROR_LEVEL.search(line.prefix))
    template = _NUMBER_EXCEPT_ZERO.sub("1", line.text[:1000])
    return _classify_text_severity(template, line.level, has_error_level)


@lru_cache(maxsize=4096)  # the logs of a job's ranks end with the same templates
def _classify_text_severity(text: str, level: Level, has_error_level: bool) -> Severity | None:
    if _FATAL.search(text):
        return Severity.FATAL
    if _POD_STATE.search(text):  # Warning is the most severe Kubernetes event type
        return Severity.ERROR
    if level is not Level.ERROR:
        return None
    if _HARMLESS.search(text) or _SUMMARY.match(text) or _NATIVE_FRAME.match(text):
        return None
    if tracebacks.find_quoted_exception(text):
        return Severity.EXCEPTION
    if has_error_level or _ERROR.search(text):
        return Severity.ERROR
    if _NOTICE.search(text):
        return None
    if _ERROR_KEYWORD.search(text):
        return Severity.ERROR_KEYWORD
    return Severity.WEAK_KEYWORD if _WEAK_KEYWORD.search(text) else None


def _is_relayed(line: LogLine) -> bool:
    """Return whether every line around `line` is logged at an error level.

    Some programs log all of a child's output as errors, which makes the level meaningless.
    """
    context_lines = [
        *islice(line.iter_previous_lines(), _RELAY_CONTEXT_LINES),
        *islice(line.iter_next_lines(), _RELAY_CONTEXT_LINES),
    ]
    return len(context_lines) > 1 and all(
        _ERROR_LEVEL.search(neighbour.prefix) for neighbour in context_lines if neighbour.text
    )


def is_terminal_error(candidate: ErrorCandidate) -> bool:
    """Return whether `candidate` is among the job's last lines, with no progress after it."""
    line = candidate.line
    if candidate.severity is Severity.FATAL:
        return True
    if is_handled(line, tracebacks.Traceback()) or has_recovered(line):
        return False
    if candidate.severity is Severity.WEAK_KEYWORD:
        context_lines = [
            *islice(line.iter_previous_lines(), _MAX_EXCERPT_LINES),
            line.line,
            *islice(line.iter_next_lines(), _MAX_EXCERPT_LINES),
        ]
        return len(context_lines) <= _MAX_EXCERPT_LINES and not any(
            is_progress(neighbour.text) for neighbour in context_lines
        )
    following = tracebacks.iter_non_frame_texts(line.iter_next_lines())
    if candidate.severity is Severity.ERROR_KEYWORD:
        texts = list(islice(following, _MAX_LINES_AFTER_KEYWORD))
        is_near_end = len(texts) < _MAX_LINES_AFTER_KEYWORD
        return is_near_end and not any(map(is_progress, texts)) and not _has_survived_before(line)
    return is_shutdown_output(following)


def is_shutdown_output(texts: Iterable[str]) -> bool:
    """Return whether `texts` show no progress, and few lines that differ in more than numbers."""
    templates = set()
    for text in texts:
        templates.add(text.translate(_DELETE_DIGITS))
        if len(templates) >= _MAX_TEMPLATES_AFTER_ERROR or is_progress(text):
            return False
    return True


def _has_survived_before(line: LogLine) -> bool:
    """Return whether the job printed the text of `line` earlier, and made progress after it."""
    since_earlier_copy = takewhile(
        lambda earlier: earlier.text != line.text, line.iter_previous_lines()
    )
    has_earlier_copy = any(earlier.text == line.text for earlier in line.iter_previous_lines())
    return has_earlier_copy and any(is_progress(earlier.text) for earlier in since_earlier_copy)


def to_finding(candidate: ErrorCandidate) -> Finding:
    severity, line, message, _ = candidate
    is_fatal_line = severity is Severity.FATAL
    if not is_fatal_line and severity is not Severity.EXCEPTION:
        message = _add_adjacent_errors(line, message)
    finding = Finding(
        _classify_kind(candidate),
        Precedence.ERROR if is_fatal_line else Precedence.HEURISTIC,
        truncate_at_whitespace(strip_decorations(message)),
        time=line.line.time,
        offset=candidate.offset,
        ranks=line.line.ranks,
        recovery=Recovery.IMPOSSIBLE if is_fatal_line else Recovery.POSSIBLE,
        recognised=is_fatal_line,
    )
    finding = runtime_errors.apply_status(add_logger_component(finding, line.line))
    return attribute_kernel_error(finding, line, tracebacks.Traceback())


def _add_adjacent_errors(line: LogLine, message: str) -> str:
    """Add the error lines adjacent to `line` to `message`, because they may contain the cause."""

    def is_error_line(other: Line) -> bool:
        severity = classify_severity(other, trusts_level=False)
        is_classified = runtime_errors.is_runtime_line(other) or is_false_positive(other.text)
        return severity is not None and not is_classified

    before = [
        other.text for other in takewhile(is_error_line, islice(line.iter_previous_lines(), 1))
    ]
    after = [other.text for other in takewhile(is_error_line, islice(line.iter_next_lines(), 2))]
    texts = [*before, *message.split("\n"), *(text for text in after if text not in message)]
    return "\n".join(dict.fromkeys(texts))


def _classify_kind(candidate: ErrorCandidate) -> FailureKind:
    severity, line, message, _ = candidate
    if is_environment_error(message):
        return "environment"
    if compiler_errors.is_compiler_prefix(line.line.prefix):
        return "compiler"
    if runtime_errors.is_runtime_line(line.line):
        return "runtime"
    if message.startswith("neuron:"):
        return "driver"
    if severity is Severity.EXCEPTION or is_fatal(line.line.prefix):
        return "framework"
    return "unknown"
