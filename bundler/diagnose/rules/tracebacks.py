"""Parse Python exceptions in the formats of CPython, IPython, rich and pytest."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice, takewhile, tee
from typing import NamedTuple

from msgspec.structs import replace

from bundler.diagnose.findings import Finding, deduplicate_texts
from bundler.diagnose.outcomes import Recovery
from bundler.diagnose.precedence import Precedence
from bundler.diagnose.rules import components
from bundler.diagnose.rules.kinds import is_environment_error
from bundler.logs.lines import Line, LogLine
from bundler.logs.tracebacks import HEADING, Layout, parse_frames
from bundler.model.regex import LazyRegex
from bundler.model.report import SourceLocation, StackFrame
from bundler.model.source_files import is_user_file

ANCHORS = (
    *(f"Error{end}" for end in ":\x1b#\\^(\r\n"),
    *(f"Exception{end}" for end in ":\x1b#\\^"),
    "most recent call last",
)

_MODULES = r"(?:[A-Za-z_][\w<>]{0,60}\.){0,12}"
# A name that ends in Error or Exception, Ray's `(Cause)`, and the message if there is one.
_CONVENTIONAL = (
    rf"{_MODULES}(?:[A-Z_]\w{{0,60}}Error|\w{{0,60}}Exception)(?:\(\w{{1,60}}\))?(?:: .*|:?$)"
)
_EXCEPTION = LazyRegex(rf"(?:E {{1,8}})?(?P<message>{_CONVENTIONAL})")  # pytest puts an E first
_EXCEPTION_IN_LINE = LazyRegex(rf"(?<![\w.]){_CONVENTIONAL}")
# Any dotted or CamelCase name, such as KeyboardInterrupt.
_ANY_EXCEPTION = LazyRegex(r"(?:[\w.]{1,200}\.\w{1,60}|(?:[A-Z][a-z]{1,20}){2,6})(?:: |$)")
_SINGLE_WORD_EXCEPTION = LazyRegex(r"[A-Z][a-z]{2,30}: \S")  # common in other text too
_MAX_FRAME_LINES = 8  # includes a statement of several lines, and their caret markers
# Library files that a traceback shows without an installation directory.
_LIBRARY_PATH = LazyRegex(
    r"^<|^(?:neuronx?cc|nki|nkilib)/|^code/__torch__|/bin/[\w-]+$"
    r"|\.(?:pyx|pxi|pxd)$"  # compiled into a library
)
_GENERAL_COMPONENTS = (components.USER, "python", "other", "torch", "jax", "transformers", "ray")
_PROGRAMMING_ERROR = LazyRegex(
    r"(?:Name|UnboundLocal|Key|Index|Attribute|Type|Value|ZeroDivision|FileNotFound|Syntax"
    r"|Indentation)Error"
)
_SHAPE_MISMATCH = LazyRegex(r"shapes cannot be multiplied|must match the size|is invalid for input")
_NEURON_KEYWORD = LazyRegex(r"(?i)neuron|xla|nki|nrt_|pjrt|hlo")
_SITE_PACKAGES = LazyRegex(r"^[/~].*?/(?:site|dist)-packages(?=/)")
_COMPILER_FRAME = LazyRegex(r"neuronx?cc/(?:driver|starfish/(?!penguin/targets/nki))")
CHAIN_SEPARATOR = LazyRegex(r"During handling of the above|The above exception was the direct")
_FILLER = LazyRegex(
    r"\W*$|\d+ root error|Collected \d+ different diag|python exception: Failure while executing"
)
_INCOMPLETE_MESSAGE = LazyRegex(
    r"(?:[:;,({\[]|validation errors? for \S+|(?:not close|not equal)!|during tracing)$"
)
_DANGLING_WORD = LazyRegex(
    r"[\w,'] (?:an?|the|and|or|but|of|from|with|than|is not|are not|named)$"
    r"|[\w,'] (?:must|should)(?: be| equal| match| have)?$"
)
_SENTENCE_REST = LazyRegex(
    r"(?:[a-z]{2,20}|\d{1,9}) [a-z][^:=]*(?:$|: )"  # words, unlike `name: value`
    r"|(?:[a-z][\w./]{0,80} ){0,2}[a-z][\w.]*\.$|[\w/]{1,80}\.\w{1,12} [a-z]"  # an end, a file name
    r"|(?:but|and|or) |['`][\w.]{1,200}['`](?: [a-z]|$)"
)
_PATH_REST = LazyRegex(r"[\w.-]{1,200}(?:/|\.[a-z]\w{0,12}(?: [a-z]|$))")
_SENTENCE_ENDS = (".", "!", "?", ":", ";")
_WRAP_COLUMNS = range(50, 101)  # the usual widths of commit messages, notes and terminals
_MAX_EXCERPT_BYTES = 2_000
_END_OF_MESSAGE = LazyRegex(
    r"Traceback \(|File \"|During handling|The above exception|Exception raised from|frame #\d"
    r"|For further information|python stack trace=|neff cache key=|"
    r"For Torch-MLIR developers|Note: |.{0,200}Warning: "
)
_REASON = LazyRegex(r"(?:Explanation|Reason|Caused by|Details?|error): \S|error message=")
_CONTINUATION_LOOKAHEAD_LINES = 8  # includes blank and separator lines
_MAX_CONTINUATION_LINES = 3
# `Name: message` or `Name('message')`
_QUOTED_EXCEPTION = LazyRegex(
    rf"(?<![\w.]){_MODULES}[A-Z]\w{{1,60}}(?:Error|Exception)(?:: \S|\(['\"]).*"
)
_SAGEMAKER_QUOTE = 'ErrorMessage "'
_DELETE_DIGITS = str.maketrans("", "", "0123456789")


class TracebackFrame(NamedTuple):
    """One call in a traceback."""

    file: str
    line: int | None
    function: str

    @property
    def is_user_code(self) -> bool:
        return is_user_file(self.file) and not _LIBRARY_PATH.search(self.file)

    @property
    def component(self) -> str:
        return components.find_file_component(self.file, is_user_code=self.is_user_code)


class Traceback(NamedTuple):
    """The frames and header that precede an exception's message."""

    frames: tuple[TracebackFrame, ...] = ()  # innermost first
    preamble: tuple[Line, ...] = ()  # the header, then the preceding lines

    @property
    def environments(self) -> tuple[str, ...]:
        return deduplicate_texts(
            site[0] for frame in self.frames if (site := _SITE_PACKAGES.match(frame.file))
        )

    @property
    def components(self) -> tuple[str, ...]:
        return deduplicate_texts(frame.component for frame in self.frames)

    @property
    def call_sites(self) -> tuple[StackFrame, ...]:
        """The innermost frame of the user's code, if there is one."""
        user_frames = (frame for frame in self.frames if frame.component == components.USER)
        return tuple(StackFrame(*frame) for frame in islice(user_frames, 1))

    @property
    def source(self) -> SourceLocation | None:
        return next((SourceLocation(frame.file, frame.line) for frame in self.call_sites), None)


@lru_cache(maxsize=4096)  # chained exceptions and ranks repeat the same frames
def parse_frame(text: str) -> TracebackFrame | None:
    """Parse `text` as a traceback frame, or return None."""
    data = text.encode(errors="replace")
    for frame in parse_frames(data):
        # A warning or a test id also refers to a line, but is not part of a traceback.
        is_reference = frame.layout in (Layout.WARNING, Layout.NONE)
        if frame.file and (not is_reference or data.startswith(b"File ", frame.column)):
            function = data[slice(*frame.function)].partition(b"(")[0]
            return TracebackFrame(
                frame.file.decode(errors="replace"),
                frame.line_number,
                function.decode(errors="replace"),
            )
    return None


def is_in_traceback(line: LogLine) -> bool:
    """Return whether `line` is an exception chain separator, a frame or a frame's source code."""
    previous = next(line.iter_previous_lines(), Line("", ""))
    is_source = previous.text.startswith('File "') and not _ANY_EXCEPTION.match(line.text)
    return is_source or bool(CHAIN_SEPARATOR.match(line.text) or parse_frame(line.text))


def iter_non_frame_texts(lines: Iterable[Line]) -> Iterator[str]:
    """Yield the texts of `lines`, except blank lines, frames and their source code."""
    is_source = False
    for line in lines:
        is_frame = line.text.startswith('File "')
        if line.text and not (is_frame or is_source):
            yield line.text
        is_source = is_frame


def find_quoted_exception(text: str) -> str | None:
    """Return the `Name: message` or `Name('message')` inside `text`, or None."""
    match = _QUOTED_EXCEPTION.search(text)
    return match[0] if match else None


def parse_exception_message(line: LogLine) -> str | None:
    """Return `Name: message` if `line` ends a traceback, or None if it only mentions an error."""
    if match := _EXCEPTION.match(line.text.rpartition(_SAGEMAKER_QUOTE)[2]):
        return match["message"]
    match = _EXCEPTION_IN_LINE.search(line.text)
    if not match or not match.start():
        return None
    if parse_frame(line.text[: match.start()]):  # pasted text without line breaks
        return match[0]
    # With an unrecognised launcher, the preceding frames have the same prefix.
    prefix = line.text[: match.start()].translate(_DELETE_DIGITS)
    # The prefix is a progress bar or another rank's output.
    if prefix.endswith((")", "]", "^")):
        prefix = ""
    above = (
        earlier.text.translate(_DELETE_DIGITS) for earlier in islice(line.iter_previous_lines(), 8)
    )
    has_frames = any(text.startswith(prefix.rstrip()) and 'File "' in text for text in above)
    return match[0] if has_frames else None


def find_unconventional_exception(header: LogLine) -> LogLine | None:
    """Find the exception after the traceback `header`, if its name matches no anchor."""
    lines = [header.line]
    below = header.iter_next_lines()
    while line := next(below, None):
        if HEADING in line.text or _EXCEPTION_IN_LINE.search(line.text):
            break
        is_named = _ANY_EXCEPTION.match(line.text) or _SINGLE_WORD_EXCEPTION.match(line.text)
        if is_named and not parse_frame(line.text) and _is_after_frame(reversed(lines)):
            below, lookahead = tee(below)
            following = tuple(islice(lookahead, _CONTINUATION_LOOKAHEAD_LINES))
            is_unambiguous = ": " in line.text and _ANY_EXCEPTION.match(line.text)
            if is_unambiguous or not _is_traceback_continued(following):
                return header._replace(
                    logical_lines=(*lines, line, *following), logical_index=len(lines)
                )
        lines.append(line)
    return None


def _is_traceback_continued(following: Iterable[Line]) -> bool:
    """Return whether `following` continues a traceback, so that the line above is source code."""
    texts = takewhile(lambda text: text and HEADING not in text, (line.text for line in following))
    return any(parse_frame(text) or _EXCEPTION.match(text) for text in texts)


def is_unconventional_exception(text: str, above: Iterable[Line]) -> bool:
    """Return whether `text` starts with a class name and ends the traceback in `above`."""
    if not _ANY_EXCEPTION.match(text) or parse_frame(text):
        return False
    return _is_after_frame(above)


def _is_after_frame(above: Iterable[Line]) -> bool:
    texts = (earlier.text for earlier in islice(above, _MAX_FRAME_LINES))
    return any(map(parse_frame, takewhile(lambda text: not _EXCEPTION.match(text), texts)))


def parse_preceding_traceback(line: LogLine) -> Traceback:
    """Parse the traceback that precedes the exception on `line`."""
    frames: list[TracebackFrame] = []
    above = islice(line.iter_previous_lines(), 400)
    for earlier in above:
        if HEADING in earlier.text:
            return Traceback(tuple(frames), (earlier, *islice(above, 3)))
        if frame := parse_frame(earlier.text):
            frames.append(frame)
        elif frames and _EXCEPTION.match(earlier.text):
            break
    return Traceback(tuple(frames))


def complete_message(line: LogLine, message: str, traceback: Traceback | None = None) -> str:
    """Return `message` with the continuation lines after `line`, if it is incomplete."""
    message = join_wrapped_lines(line, message.strip())
    if traceback and ":" not in message:
        following = (later.text for later in islice(line.iter_next_lines(), 3))
        # Ranks that share a stream can split the exception name from its message.
        rest = next((text for text in following if text.startswith(": ")), None)
        return message + (rest or _describe_origin(traceback))
    if not _INCOMPLETE_MESSAGE.search(message):
        reason = [
            later.text for later in islice(line.iter_next_lines(), 1) if _REASON.match(later.text)
        ]
        return "\n".join([message, *reason])
    continuation = list(islice(_iter_continuation_lines(line), _MAX_CONTINUATION_LINES))
    if traceback and not continuation and " " not in message:
        return message.removesuffix(":") + _describe_origin(traceback)
    return "\n".join([message, *continuation])


def join_wrapped_lines(line: LogLine, message: str) -> str:
    """Return `message` with the rest of its sentence, if an excerpt wraps it after `line`."""
    if len(line.data) > _MAX_EXCERPT_BYTES:  # in a whole log, the next line is unrelated output
        return message
    previous = line.line
    for later in islice(line.iter_next_lines(), _MAX_CONTINUATION_LINES):
        if later.prefix.strip() or not later.text or _END_OF_MESSAGE.match(later.text):
            break
        is_split_path = previous.text.endswith("/") and _PATH_REST.match(later.text)
        if not (is_split_path or _is_sentence_continued(previous, later.text)):
            break
        separator = "" if is_split_path else " "
        message, previous = f"{message}{separator}{later.text}", later
    return message


def _is_sentence_continued(line: Line, next_text: str) -> bool:
    if line.text.endswith(_SENTENCE_ENDS):
        return False
    if _DANGLING_WORD.search(line.text):
        return True
    is_full_line = len(line.prefix + line.text) in _WRAP_COLUMNS
    return bool(
        (is_full_line or next_text.startswith(("`", "but "))) and _SENTENCE_REST.match(next_text)
    )


def _iter_continuation_lines(line: LogLine) -> Iterator[str]:
    for later in islice(line.iter_next_lines(), _CONTINUATION_LOOKAHEAD_LINES):
        is_new_record = later.time and not line.line.time
        if is_new_record or _END_OF_MESSAGE.match(later.text):
            return
        if not _FILLER.match(later.text):
            yield later.text


def _describe_origin(traceback: Traceback) -> str:
    """Name the innermost function of `traceback`, which distinguishes bare `AssertionError`s."""
    if traceback.frames and traceback.frames[0].function:
        return f" in {traceback.frames[0].function}"
    return ""


def classify_unknown_exception(message: str, traceback: Traceback) -> Finding:
    """Return the finding for an exception `message` that matches no signature."""
    innermost = traceback.frames[0] if traceback.frames else TracebackFrame("", None, "")
    finding = Finding(
        "framework",
        Precedence.ERROR,
        message.strip(),
        recovery=Recovery.POSSIBLE,
        chained=any(CHAIN_SEPARATOR.match(line.text) for line in traceback.preamble),
    )
    if is_environment_error(message):
        return replace(finding, kind="environment")
    if _COMPILER_FRAME.search(innermost.file):
        return replace(
            finding, kind="compiler", precedence=Precedence.HINT, recovery=Recovery.IMPOSSIBLE
        )
    if innermost.component in (components.NKI, components.NKI_LIBRARY):
        return replace(finding, kind="compiler")
    return replace(finding, own_code=_is_user_code_error(message, traceback.frames))


def _is_user_code_error(message: str, frames: tuple[TracebackFrame, ...]) -> bool:
    """Return whether `message` and `frames` show a user code error that does not involve Neuron."""
    library_frames = list(takewhile(lambda frame: not frame.is_user_code, frames))
    if len(library_frames) == len(frames) or _NEURON_KEYWORD.search(message):
        return False
    if any(
        frame.component not in _GENERAL_COMPONENTS for frame in frames[: len(library_frames) + 1]
    ):
        return False
    if _SHAPE_MISMATCH.search(message) or message.startswith("FileNotFoundError"):
        return True
    return not library_frames and bool(_PROGRAMMING_ERROR.match(message))
