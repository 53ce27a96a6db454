"""Parse log lines of the Neuron runtime and its collectives library."""

import re
from string import ascii_uppercase

from msgspec.structs import replace

from bundler.diagnose.findings import Finding
from bundler.diagnose.outcomes import Recovery
from bundler.diagnose.precedence import Precedence
from bundler.diagnose.rules.runtime_statuses import find_status
from bundler.logs.lines import Line, LogLine
from bundler.model.regex import LazyRegex
from bundler.model.report import FailureKind

# The component name is padded to five columns, unless pasting collapsed the spaces.
ANCHORS = (
    "nrtd[",
    *(f"ERROR{gap}{initial}" for gap in ("  ", "   ") for initial in ascii_uppercase),
    *(f"ERROR {name}:" for name in ("NRT", "TDRV", "NMGR", "NEFF", "ENC", "ENCD", "HAL", "NDS")),
)

_FUNCTION_WIDTH = 40
_HEADER = LazyRegex(r"\b(?P<level>ERROR|WARN|INFO) {1,4}[A-Z]{3,5}:(?P<function>[a-z]\w{0,80})")
_TRIMMED_HEADER = LazyRegex(r"^[A-Z]{3,5}:[a-z]\w{0,80} +")  # an excerpt can omit the level
_DAEMON_HEADER = LazyRegex(r"\[[A-Z]{3,5}:(?P<function>[a-z]\w{0,80})\] ")
_DAEMON_ERROR = LazyRegex(r"(?i)fail|error|unable|could not|cannot|is not|invalid")
_TIMESTAMP = LazyRegex(r"\d{4}-[A-Z][a-z]{2}-\d\d \d\d:")
_STATUS = LazyRegex(r"\b(?:NRT|NERR)_(?!STATE_|SUCCESS|STATUS\b)[A-Z_]{4,40}\b")
_FATAL_TAG = "(FATAL-RT-UNDEFINED-STATE) "
_SHUTDOWN_FUNCTION = LazyRegex(r"_(?:close|destroy|unload|free)\b|_destroy_")
# Functions that run after an error.
_CLEANUP_FUNCTION = LazyRegex(rf"dump|{_SHUTDOWN_FUNCTION.pattern}")


def strip_header(text: str, anchor: str = "") -> str:
    """Strip the runtime's header from `text`.

    If threads interleaved several records in `text`, keep the record that contains `anchor`.
    """
    part = next((part for part in _TIMESTAMP.split(text) if anchor in part), text)
    headers = [match for match in _HEADER.finditer(part) if anchor in part[match.start() :]]
    if not headers:
        return _TRIMMED_HEADER.sub("", part.rpartition("CCOM WARN ")[2].strip()) or part
    header = headers[-1]
    name = header["function"]
    if len(name) > _FUNCTION_WIDTH:  # no space separates a long name from the message
        name = re.split("[A-Z]", name)[0]
    return part[header.start("function") + len(name) :].strip().removeprefix(_FATAL_TAG)


def is_below_error_level(text: str) -> bool:
    """Return whether the runtime logged `text` below the ERROR level, or as non-fatal."""
    levels = {header["level"] for header in _HEADER.finditer(text)}
    is_low_level = bool(levels) and "ERROR" not in levels and "FATAL" not in text
    return is_low_level or "(NON-FATAL" in text


def is_runtime_line(line: Line) -> bool:
    """Return whether the runtime, its daemon or the collectives library logged `line`."""
    return (
        bool(_HEADER.search(line.text) or _DAEMON_HEADER.match(line.text)) or "CCOM " in line.text
    )


def is_cleanup_error(line: LogLine) -> bool:
    """Return whether `line` is a runtime error during shutdown, which any other error outranks."""
    header = _HEADER.search(line.text) or _DAEMON_HEADER.match(line.text)
    is_error = header and header.groupdict().get("level", "ERROR") == "ERROR"
    return bool(header and is_error and _SHUTDOWN_FUNCTION.search(header["function"]))


def apply_status(finding: Finding) -> Finding:
    """Add the runtime status in the message of `finding`, and rank an unspecific error by it."""
    status = find_status(finding.message)
    if not status or finding.kind == "compiler":
        return finding
    finding = replace(finding, status=status.name)
    if not status.precedence or finding.precedence is not Precedence.ERROR:
        return finding
    kind: FailureKind = "driver" if status.is_memory_fault else "runtime"
    return replace(finding, kind=kind, precedence=status.precedence, recovery=Recovery.IMPOSSIBLE)


def extract_message(text: str) -> str:
    """Return the message of the first runtime record in `text`, without its header."""
    header = _HEADER.search(text)
    return strip_header(text, header[0] if header else "")


def find_status_code(message: str) -> str | None:
    """Return the first `NRT_` or `NERR_` status code in `message`, or None."""
    match = _STATUS.search(message)
    return match[0] if match else None


def parse_unknown_error(line: Line) -> Finding | None:
    """Parse `line` as a runtime error that matches no signature, or return None."""
    if header := _HEADER.search(line.text):
        if _CLEANUP_FUNCTION.search(header["function"]):
            return None
        message = extract_message(line.text)
    elif "nrtd[" in line.prefix and (header := _DAEMON_HEADER.match(line.text)):
        message = line.text[header.end() :]
        if _CLEANUP_FUNCTION.search(header["function"]) or not _DAEMON_ERROR.search(message):
            return None
    else:
        return None
    if not message:
        return None
    status = find_status_code(message)
    return Finding("runtime", Precedence.ERROR, message, status, recovery=Recovery.POSSIBLE)
