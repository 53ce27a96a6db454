"""Parse compiler errors: lines with an error code, and uncoded text in a banner or wrapper."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

from msgspec.structs import replace

from bundler.diagnose.findings import Finding
from bundler.diagnose.precedence import Precedence
from bundler.diagnose.rules.tracebacks import join_wrapped_lines
from bundler.diagnose.scan.references import extract_references
from bundler.logs.lines import Line, LogLine
from bundler.logs.prefixes import Level, parse_level, split_prefix
from bundler.model.regex import LazyRegex

# Other programs log similar text, such as [SHA256], so a code of an unknown family
# counts only on a line with one of the compiler's phrases.
_CODE_FAMILIES = (
    "NCC_", "F13", "TEN", "NLA", "XCG", "XTP", "DVR", "MFP", "GCA", "NKI", "LUR", "BIR", "VRF",
    "SPP", "OOM", "XSP",
)  # fmt: skip
_PHRASES = ("support ticket", "Failed compilation", "Internal tensorizer", "Unhandled exception")
_NONSPECIFIC_CODES = {
    "F134": Precedence.HINT,
    "F139": Precedence.HINT,
    "MFP002": Precedence.WRAPPER_ERROR,
}
WRAPPER_PREFIX = "Failed compilation with"  # followed by the argv list, a colon and stderr

ANCHORS = (
    *(f"[{family}" for family in _CODE_FAMILIES),
    *_PHRASES,
    *("Driver]: [", "[root]: [", "-cc]: [", "=== BIR ", "CRITICAL ", " NCC_E", " NCC_I"),
)

_CODE = LazyRegex(
    r"(?:\[|(?<!\S)(?=NCC_\w{5,12}: ))"  # in brackets, or before a colon
    r"(?P<code>NCC_[A-Z]{2,8}\d{3,4}|[A-Z]{3}\d{3}|F1\d\d)(?:\]:?|:)"
    r"(?: {1,8}(?:\((?P<operation>\S{1,600})\)(?: |$))?(?=\S|$)|$)"
)
_END_OF_COMMAND = LazyRegex(r"', '[^']{1,300}'\]: ")  # matches even if the start is truncated
_TICKET_REQUEST = LazyRegex(r"(?:^|[ .]?-? ?)Please open a support ticket.*")
# "Operator sort is not supported", "error on operator: _add.3"
_NAMED_OPERATION = LazyRegex(
    r"(?:Operat(?:ion|or) '?|on operator: |with operator |HLO opcode \"|legalize operation ')"
    r"([\w:.-]{0,200}\w)(?:'? is not|\"|\.?$|'(?: that|$))"
)
_NAMED_INPUT = LazyRegex(r"\b(input\d{1,9})_set\b")
_MAX_WRAPPED_LINES = 6
_BARE_ERROR = "Internal tensorizer error"
_PASS_FRAME = LazyRegex(r'File "\S{0,200}/(?:passes|transforms|codegen)/(\w{1,60})\.py"')
_COMPILER_SOURCE = LazyRegex(r"\b(?:hilo|walrus|neuronxcc|hlo2penguin)\b")
_HLO_LINE = LazyRegex(r"%([\w.-]{1,200}) = ")
_BIR_HEADING = LazyRegex(r"=== BIR [\w ]{1,40} ===")
_NOISE = LazyRegex(
    r"[\W\d_]*$|None\.?$|root = "  # no words
    r"|Process Process-|Traceback |File \"|\d+# 0x"  # a stack trace
    r"|warning\b|.{0,200}(?:Warning:|finished after)|Running |Walrus pass: "  # progress
    r"|Compilation is optimized|Compiler status|Using a cached"
    r"|Please contact|An Internal Compiler|, stdout:|Reported std"  # a crash report's fixed text
    r"|An exception was thrown|Diagnostic |Artifacts stored"
    r"|(?:Python|HWM|NumPy|NEFF|NeuronX? Compiler) version |\[libneuronxla \d"
)
_ERROR_KEYWORD = LazyRegex(
    r"(?i)error\b|\bfail|unsupported|not (?:supported|implemented|found)|assert|exception\b"
    r"|\b(?:cannot|can't|could not|unable|invalid|illegal|exceed|too (?:many|large|big)|must be)"
    r"|core dumped"
)
_END_OF_MESSAGE = LazyRegex(r"Traceback \(|Internal details:|Diagnostic information:")
_NEXT_RECORD = LazyRegex(r"\|\|:|\[[A-Z]{4,7}\]:|\.cc:\d|:Neuron:")
# Messages that report a failed step without a cause.
_NONSPECIFIC_MESSAGE = LazyRegex(
    r"Non-zero exit status|(?:^|ERROR: )Failed in|process pool was terminated|Aborted"
    r"|^terminate called|Failed command |[Cc]hild process job|failed to complete"
)
_NATIVE_ERROR = LazyRegex(r"\wError: |Check failed")
_COMPILE_FAILED = LazyRegex(
    r"Compilation failed|-cc failed|Compiler status E|Failed compilation|Backend exited with"
)
_COMPILER_ASSERTION = LazyRegex(r"\b(?:walrus_driver|hlo2penguin|hlo-opt): |\bbir::")
_UNCODED = LazyRegex(r"\w.{0,4}- Please open a support ticket|Internal tensorizer error")
_CONSOLE_TIMESTAMP = LazyRegex(r"\d\dT\d\d:\d\d:\d\dZ\s+$")  # the compiler logs whole seconds
_CRITICAL = LazyRegex(r"CRITICAL (?:\d+ )?\[[\w.]{0,40}(?:Walrus|neuronx?-?cc)")


def parse_coded_error(line: LogLine) -> Finding | None:
    """Parse `line` as `[CODE] (operation) message`. Use the first specific code, if several."""
    codes = islice(_CODE.finditer(line.text), 8)
    matches = [match for match in codes if _is_error(line, match)]
    if not matches:
        return None
    match = min(matches, key=lambda match: match["code"] in _NONSPECIFIC_CODES)
    code = match["code"]
    message = _extract_message(line, match.end())
    if message.rstrip(":") == _BARE_ERROR and (failed_pass := _find_failed_pass(line)):
        message = f"{_BARE_ERROR}: {failed_pass}"
    operation = match["operation"]
    if not operation or operation.startswith("I-"):  # the back end's own numbering
        operation = find_operation_name(message) or _find_instruction_name(line)
    return Finding(
        "compiler",
        _NONSPECIFIC_CODES.get(code, Precedence.CAUSE),
        message,
        code=code,
        operation=operation,
        references=extract_references(line.text[: match.start()]),
    )


def _is_error(line: LogLine, match: re.Match[str]) -> bool:
    if match["code"].startswith("NCC_W"):
        return False
    if any(phrase in line.text for phrase in _PHRASES) or "USER " in line.line.prefix:
        return True
    level = parse_level(line.line.prefix + line.text[: match.start()])
    if match["code"].startswith("NCC_"):  # a launcher may relay it as INFO
        return level is not Level.WARNING
    return level is Level.ERROR and match["code"].startswith(_CODE_FAMILIES)


def _extract_message(line: LogLine, start: int) -> str:
    """Return the message at index `start` of `line`, up to any support ticket request."""
    message = line.text[start:].strip()
    message = join_wrapped_lines(line, message) if message else _read_wrapped_sentence(line)
    if _TICKET_REQUEST.search(message) or "Reason:" in message:
        return _strip_ticket_request(message)
    return append_details(line, message.removesuffix("')").removesuffix('")'))


def _read_wrapped_sentence(line: LogLine) -> str:
    """Return the message that starts below `line`, joining the lines over which it is wrapped."""
    following = _iter_record_lines(islice(line.iter_next_lines(), _MAX_WRAPPED_LINES))
    parts: list[str] = []
    for text in _iter_informative_texts(later.text for later in following):
        if parts and not (text[0].islower() and not parts[-1].endswith(".")):
            break
        parts.append(text)
    return " ".join(parts)


def append_details(line: LogLine, message: str, max_lines: int = 1) -> str:
    """Complete a `message` that ends in a colon or `===` from the lines after `line`.

    Append the `Reason:` line if there is one, or else up to `max_lines` lines.
    """
    if not message.endswith((":", "===")):
        return message
    following = list(islice(line.iter_next_lines(), 12))
    for later in following:
        if "Reason:" in later.text:
            return f"{message}\n{_strip_ticket_request(later.text[later.text.index('Reason:') :])}"
    record = _iter_record_lines(following[:max_lines])
    return "\n".join(
        [message, *_iter_informative_texts(_strip_ticket_request(later.text) for later in record)]
    )


def _strip_ticket_request(message: str) -> str:
    return _TICKET_REQUEST.sub("", message).strip()


def strip_wrapper(message: str) -> str:
    """Strip the wrapper's text from `message`, leaving it as the compiler's log has it."""
    if WRAPPER_PREFIX in message or _END_OF_COMMAND.search(message):
        message = _parse_wrapped_line(message).text or message
    return _strip_ticket_request(message.removeprefix("Error message:"))


def _parse_wrapped_line(text: str) -> Line:
    return Line(*split_prefix(text.partition("]:")[2]))


def find_operation_name(message: str) -> str | None:
    """Return the operation or input that `message` names, or None."""
    match = _NAMED_OPERATION.search(message) or _NAMED_INPUT.search(message)
    return match[1] if match else None


def is_noise(text: str) -> bool:
    """Return whether `text` is progress output, a stack frame or crash report boilerplate."""
    return bool(_NOISE.match(text))


def is_compiler_prefix(prefix: str) -> bool:
    """Return whether the line `prefix` names a source file or logger of the compiler."""
    return bool(_COMPILER_SOURCE.search(prefix))


def _find_failed_pass(line: LogLine) -> str | None:
    """Return the innermost compiler pass in the stack trace that follows `line`."""
    stack = takewhile(
        lambda later: not _CODE.search(later.text), islice(line.iter_next_lines(), 120)
    )
    passes = [frame[1] for later in stack if (frame := _PASS_FRAME.match(later.text))]
    return passes[-1] if passes else None


def _find_instruction_name(line: LogLine) -> str | None:
    following = next(line.iter_next_lines(), None)
    match = following and _HLO_LINE.match(following.text)
    return match[1] if match else None


def parse_backend_error(line: LogLine) -> Finding | None:
    """Parse `line` as an uncoded error: a BIR block, a ticket request or a CRITICAL line."""
    if match := _BIR_HEADING.search(line.text):
        return build_uncoded_finding(_extract_message(line, match.start()))
    if _UNCODED.search(line.text) and (message := strip_wrapper(line.text)):
        return None if _NOISE.match(message) else build_uncoded_finding(message)
    if _CRITICAL.search(line.line.prefix) and line.text:
        previous = next(line.iter_previous_lines(), None)
        if not previous or not _CRITICAL.search(previous.prefix):
            return build_uncoded_finding(line.text)
    return None


def build_uncoded_finding(message: str) -> Finding:
    """Return the finding for a compiler error `message` that has no error code."""
    message = _strip_ticket_request(message)
    precedence = Precedence.HINT if _NONSPECIFIC_MESSAGE.search(message) else Precedence.ERROR
    quoted = _HLO_LINE.match(message)
    operation = quoted[1] if quoted else find_operation_name(message)
    return Finding("compiler", precedence, message, operation=operation)


def parse_compiler_crash(line: LogLine, message: str) -> Finding | None:
    """Return a compiler finding for the crash `message`, if a compiler process printed `line`."""
    following = " ".join(later.text for later in islice(line.iter_next_lines(), 4))
    if "Internal Compiler Error" in following:
        return replace(build_uncoded_finding(message), precedence=Precedence.HINT)
    is_compiler = _COMPILE_FAILED.search(following) or _COMPILER_ASSERTION.search(message)
    return build_uncoded_finding(message) if is_compiler else None


def extract_wrapped_message(line: LogLine) -> str | None:
    """Return the first compiler message in the banner or wrapper error at `line`, or None."""
    if "An Internal Compiler Error" in line.text:
        message = _parse_banner_message(
            [later.text for later in islice(line.iter_next_lines(), 60)]
        )
        # The failed tool may have logged the cause.
        if message and _NONSPECIFIC_MESSAGE.search(message):
            return (
                _find_error_text(_iter_error_texts(reversed(_get_preceding_record(line))))
                or message
            )
        return message
    if "Backend exited with" in line.text and "stderr:" in line.text:
        stderr = [
            Line("", line.text.partition("stderr:")[2].strip()),
            *_iter_record_lines(islice(line.iter_next_lines(), 4)),
        ]
        return _find_error_text(_iter_error_texts(stderr))
    if "Failed command " in line.text:
        return _find_error_text(_iter_error_texts(islice(line.iter_next_lines(), 40)))
    if WRAPPER_PREFIX in line.text and "]:" in line.text:
        stderr = [
            _parse_wrapped_line(line.text),
            *_iter_record_lines(islice(line.iter_next_lines(), 20)),
        ]
        return _select_best_text(_iter_error_texts(stderr))
    # If a log service timestamps every line, a timestamp does not identify compiler output.
    if "neuronx-cc failed with" in line.text and not _CONSOLE_TIMESTAMP.search(line.line.prefix):
        console_texts = (
            record_line.text
            for record_line in _get_preceding_record(line)
            if _CONSOLE_TIMESTAMP.search(record_line.prefix)
        )
        return next(_iter_informative_texts(console_texts), None)
    return None


def _get_preceding_record(line: LogLine) -> list[Line]:
    return list(_iter_record_lines(islice(line.iter_previous_lines(), 120)))


def _iter_record_lines(lines: Iterable[Line]) -> Iterator[Line]:
    return takewhile(lambda line: not _NEXT_RECORD.search(line.prefix), lines)


def _iter_error_texts(lines: Iterable[Line]) -> Iterator[str]:
    return (line.text for line in lines if parse_level(line.prefix) is Level.ERROR)


def _iter_informative_texts(texts: Iterable[str]) -> Iterator[str]:
    message_texts = takewhile(lambda text: not _END_OF_MESSAGE.match(text), texts)
    return (text for text in message_texts if not _NOISE.match(text))


def _find_error_text(texts: Iterable[str]) -> str | None:
    return next(filter(_ERROR_KEYWORD.search, _iter_informative_texts(texts)), None)


def _select_best_text(texts: Iterable[str]) -> str | None:
    """Return the first of `texts` with an error keyword, or else the first informative one."""
    informative_texts = list(_iter_informative_texts(texts))
    if informative_texts and _HLO_LINE.match(informative_texts[0]):
        return informative_texts[0]
    return _find_error_text(informative_texts) or next(iter(informative_texts), None)


def _parse_banner_message(texts: list[str]) -> str | None:
    fields: dict[str, str] = {}
    for text in texts:
        name, _, value = text.partition(":")
        fields.setdefault(name, value.strip())
    message = fields.get("Error message", _select_best_text(texts[:8]))
    if message and _END_OF_MESSAGE.match(message):  # a native traceback, which ends in its message
        message = next(filter(_NATIVE_ERROR.search, texts), None)
    if message:
        return message
    error = fields.get("Error class") or fields.get("Type", "").removeprefix("<class ").strip("'>")
    functions = [text.rpartition(" in ")[2] for text in texts if text.startswith('File "')]
    return " in ".join([error, *functions[-1:]]) if error else None
