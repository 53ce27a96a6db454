"""Attribute an error in an NKI kernel to the kernel's source line."""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from bundler.diagnose.findings import Finding, deduplicate_texts
from bundler.diagnose.rules import components
from bundler.diagnose.rules.tracebacks import Traceback, TracebackFrame
from bundler.logs.lines import LogLine
from bundler.model.regex import LazyRegex
from bundler.model.report import SourceLocation

_CONTEXT_LINES = 4
_SOURCE_KERNEL = "Source Kernel"  # precedes the location in an error of the compiler's back end
_FRONT_END_ERROR = LazyRegex(r"\[?\bNKI\d{3}|NCC_[EI]NKI|NKI kernel|during tracing|\^--")
_LOCATION = LazyRegex(r"""([^\s"'(:]{1,500}\.py)"?(?:, ?line |:)(\d{1,9})""")
_INPUT_CHECK = "NCC_INKI016"  # a kernel rejected its arguments
# Any other code is a crash of the compiler, even if a user's kernel triggered it.
_REJECTION_CODE = LazyRegex(r"NKI|NCC_(?:E|INKI|IBIR)")
_REJECTION = LazyRegex(r"(?:Assertion|Index|Name|Syntax|Type|Value)Error")


def attribute_kernel_error(finding: Finding, line: LogLine, traceback: Traceback) -> Finding:
    """Add the kernel's location and component to `finding`, if `line` reports a kernel's error."""
    is_raised_by_nki = traceback.components[:1] in ((components.NKI,), (components.NKI_LIBRARY,))
    is_front_end_error = bool(_FRONT_END_ERROR.search(f"{finding.code} {finding.message}"))
    if finding.kind != "compiler" and not is_front_end_error:
        return finding
    frame = next(_iter_kernel_frames(line, is_front_end_error=is_front_end_error), None)
    if not (frame or is_front_end_error or is_raised_by_nki):
        return finding

    callers = traceback.components
    source = traceback.source
    if frame:
        callers = (frame.component, *callers)
        source = SourceLocation(frame.file, frame.line) if frame.is_user_code else source
    kernel_owner = next((name for name in callers if name != components.NKI), None)
    if finding.code == _INPUT_CHECK:
        # Without a frame in a user's kernel, the check is that of a library kernel.
        is_own_check = callers[:1] == (components.USER,)
        raiser = components.USER if is_own_check else components.NKI_LIBRARY
        is_mistake = is_own_check
    else:
        raiser = components.NKI if is_front_end_error or is_raised_by_nki else components.COMPILER
        is_mistake = kernel_owner == components.USER and _is_rejection(finding, is_front_end_error)
        if callers[:1] == (components.NKI_LIBRARY,) and not frame:
            raiser = components.NKI_LIBRARY
    return replace(
        finding,
        source=source,
        own_code=is_mistake,
        components=deduplicate_texts((raiser, *callers)),
    )


def _is_rejection(finding: Finding, is_front_end_error: bool) -> bool:
    """Return whether the toolchain rejected the kernel in `finding`, instead of crashing on it."""
    if finding.code:
        return bool(_REJECTION_CODE.match(finding.code))
    return is_front_end_error or bool(_REJECTION.match(finding.message))


def _iter_kernel_frames(line: LogLine, *, is_front_end_error: bool) -> Iterator[TracebackFrame]:
    """Yield the kernel locations that the error on `line` quotes, on that line or next to it."""
    below = [later.text for later in islice(line.iter_next_lines(), _CONTEXT_LINES)]
    above = [earlier.text for earlier in islice(line.iter_previous_lines(), _CONTEXT_LINES)]
    for texts in ([line.text, *below], above[::-1]):
        quoted = " ".join(texts).partition(_SOURCE_KERNEL)[2]
        if not quoted and is_front_end_error:  # a traceback's frames are the kernel's callers
            quoted = " ".join(text for text in texts if not text.startswith('File "'))
        if location := _LOCATION.search(quoted):
            yield TracebackFrame(location[1], int(location[2]), "")
