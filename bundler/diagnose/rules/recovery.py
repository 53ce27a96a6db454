"""Determine whether a job handled an error or recovered from it."""

from enum import Enum, auto
from functools import lru_cache
from itertools import islice

from bundler.diagnose.findings import Finding
from bundler.diagnose.outcomes import Recovery
from bundler.diagnose.rules.signatures import find_signature
from bundler.diagnose.rules.tracebacks import Traceback, TracebackFrame, parse_frame
from bundler.logs.lines import LogLine
from bundler.logs.prefixes import Level
from bundler.model.regex import LazyRegex

_IGNORED = LazyRegex(r"Exception ignored|--- Logging error|Error in atexit|Warning: Traceback")
_LOOKUP_ERROR = LazyRegex(r"KeyError|AttributeError|StopIteration|IndexError|_?queue\.Empty")
_ENTRY_FUNCTION = LazyRegex(r"<module>|_run_module|_bootstrap|_wrap$|$")
_RETRY_MESSAGE = LazyRegex(r"(?i)retr[yi]|again|attempt|ignor|skip|fall(?:ing)? ?back|continu|fail")

_MIN_PROGRESS_LINES = 2  # one success line is also sufficient
_SUCCESS = LazyRegex(
    r"\b(?:train\w{0,5}|eval\w{0,6}|run|job|startup|inference|export|compilation|retry)"
    r" (?:is |has )?(?:complete|finished|done|succe)"  # "training is complete"
    r"|\bsaved (?:to|in|at)\b|(?:completed|finished) successfully|exit ?(?:code|status)[:= ]{1,2}0"
    r"|^=* ?\d+ passed"  # pytest's summary
    r"|\b(?:continuing|falling back|carrying on)\b"
)
_PROGRESS = LazyRegex(
    r"\b(?:step|epoch|iter(?:ation)?|batch|processed)\b[ :=#\[]{1,4}\d"  # a counter
    r"|loss['\"]?[ =:]{1,3}\d|throughput|tokens/s|100%\|"  # a metric, a full progress bar
    r"|http/1.1\" 200|compiler status pass"
    r"|^(?:(?:all )?done|saved|generated|latency)\b|\bsuccessfully\b"
)
# A line that `is_progress` accepts contains one of these, in any case.
PROGRESS_KEYWORDS = (
    b"complete", b"finished", b"done", b"succe", b"saved", b"exit", b"pass", b"continuing",
    b"falling back", b"carrying on", b"step", b"epoch", b"iter", b"batch", b"processed", b"loss",
    b"throughput", b"tokens/s", b"100%|", b"http/1.1", b"generated", b"latency",
)  # fmt: skip
# Other ranks continue briefly after one fails, so a launcher's report overrides their progress.
_FAILED_EXIT = LazyRegex(
    r"\(exitcode: [1-9]|exited with (?:exit )?code [1-9]\d?\b|a non-zero exit code"
    r"|make: \*\*\*|^=+ .{0,80}\d (?:failed|error)"  # make's and pytest's summaries
    # A server still responds after its engine fails.
    r"|enginedeaderror|encountered a fatal error"
)
# neuron_parallel_compile compiles the collected graphs even if its script failed.
_SCRIPT_EXIT = LazyRegex(
    r"new graph list from script|master process: \d+ uncompiled|worker \d+ starts"
)
_DISMISSAL = LazyRegex(r"during warm-?up .{0,200}(?:safe to ignore|safely ignored)")
# Served or rejected.
_HTTP_RESPONSE = LazyRegex(r'post \S{1,200} http/1.1" (?:200|400|404|413|422|429)')
_ERROR_KEYWORD = LazyRegex(r'error:|^file "|\bfail(?:ed|s)\b(?![:=] ?0)(?<!\b0 failed)')
_LOOKAHEAD_LINES = 120
_NEXT_ERROR = LazyRegex(r"most recent call last|-cc failed|compilation failed|compiler error")


def determine_recovery(finding: Finding, line: LogLine, traceback: Traceback) -> Recovery | None:
    """Return whether the job recovered from `finding` on `line`, or None if it is only a notice.

    A notice is a line that its program logged as a warning or below, without a traceback.
    """
    signature = find_signature(line.text)
    if is_handled(line, traceback) and not (signature and signature.is_logged_as_warning):
        return Recovery.HANDLED if traceback.frames else None
    is_internal = finding.kind == "runtime" or finding.message.startswith("RuntimeError")
    if has_recovered(line, is_internal=is_internal) and not _is_declared_fatal(traceback):
        return Recovery.OBSERVED
    return Recovery.POSSIBLE


def is_handled(line: LogLine, traceback: Traceback) -> bool:
    """Return whether the error on `line` was logged as non-fatal, or only led to another one."""
    level = line.line.level
    # Some launchers log all of a child's output as INFO, tracebacks included.
    if level is Level.WARNING or (level is Level.INFO and not traceback.frames):
        return True
    if any(_IGNORED.search(earlier.text) for earlier in traceback.preamble[:2]):
        return True
    if _LOOKUP_ERROR.match(line.text):
        following = islice(line.iter_next_lines(), 3)
        if any(later.text.startswith("During handling") for later in following):
            return True
    warning = next(
        (
            preamble_line
            for preamble_line in traceback.preamble[1:2]
            if preamble_line.level is Level.WARNING
        ),
        None,
    )
    if not warning or not traceback.frames:
        return False
    # An uncaught exception's traceback includes the entry point, but a caught one's can too.
    if _ENTRY_FUNCTION.match(traceback.frames[-1].function):
        return bool(_RETRY_MESSAGE.search(warning.text)) and _has_later_traceback_in_script(
            traceback.frames[-1], line
        )
    return True


def _has_later_traceback_in_script(entry_frame: TracebackFrame, line: LogLine) -> bool:
    """Return whether the traceback after `line` starts elsewhere in the file of `entry_frame`."""
    for later in islice(line.iter_next_lines(), _LOOKAHEAD_LINES):
        if later.text.startswith(("During handling", "The above exception")):
            return False
        if frame := parse_frame(later.text):
            return frame.file == entry_frame.file and frame.line != entry_frame.line
    return False


def _is_declared_fatal(traceback: Traceback) -> bool:
    """Return whether the lines before `traceback` declare a fatal error.

    A server continues to respond after its engine has failed, so responses do not prove recovery.
    """
    return any("fatal error" in earlier.text for earlier in traceback.preamble)


class _LineCategory(Enum):
    """What a line after an error indicates about the job."""

    OTHER = auto()
    PROGRESS = auto()
    SUCCESS = auto()
    DISMISSAL = auto()  # the program declares the preceding error harmless
    HTTP_RESPONSE = auto()
    TRACEBACK = auto()
    FAILED_COMPILE = auto()
    FAILED_EXIT = auto()
    SCRIPT_EXIT = auto()


@lru_cache(maxsize=4096)  # neighbouring errors are followed by the same lines
def _classify_line(text: str) -> _LineCategory:
    text = text.lower()
    if _NEXT_ERROR.search(text):
        return _LineCategory.TRACEBACK if "most recent" in text else _LineCategory.FAILED_COMPILE
    if _DISMISSAL.search(text):
        return _LineCategory.DISMISSAL
    if _FAILED_EXIT.search(text):
        return _LineCategory.FAILED_EXIT
    if _SCRIPT_EXIT.match(text):
        return _LineCategory.SCRIPT_EXIT
    if _SUCCESS.search(text):
        return (
            _LineCategory.OTHER
            if "error:" in text or text.startswith('file "')
            else _LineCategory.SUCCESS
        )
    if _HTTP_RESPONSE.search(text):
        return _LineCategory.HTTP_RESPONSE
    return (
        _LineCategory.PROGRESS
        if _PROGRESS.search(text) and not _ERROR_KEYWORD.search(text)
        else _LineCategory.OTHER
    )


def is_progress(text: str) -> bool:
    """Return whether `text` reports progress, success or a served request."""
    return _classify_line(text[:400]) in (
        _LineCategory.PROGRESS,
        _LineCategory.SUCCESS,
        _LineCategory.HTTP_RESPONSE,
    )


def has_recovered(line: LogLine, *, is_internal: bool = False) -> bool:
    """Return whether the job progressed after `line`, before the next error or a failed exit.

    If `is_internal` is true, one HTTP response is not sufficient.
    """
    progress = 0
    for later in islice(line.iter_next_lines(), _LOOKAHEAD_LINES):
        category = _classify_line(later.text[:400])
        if category in (_LineCategory.FAILED_EXIT, _LineCategory.DISMISSAL):
            return category is _LineCategory.DISMISSAL
        if category in (_LineCategory.FAILED_COMPILE, _LineCategory.SCRIPT_EXIT):
            break
        if category is _LineCategory.TRACEBACK and progress >= _MIN_PROGRESS_LINES:
            break
        # One response is weak evidence after a model error: a stream has already sent status 200.
        if category is _LineCategory.SUCCESS or (
            category is _LineCategory.HTTP_RESPONSE and not is_internal
        ):
            progress += _MIN_PROGRESS_LINES
        elif category in (_LineCategory.PROGRESS, _LineCategory.HTTP_RESPONSE):
            progress += 1
    return progress >= _MIN_PROGRESS_LINES
