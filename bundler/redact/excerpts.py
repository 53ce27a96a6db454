"""Select the redacted lines that show a failure: its context, and its traceback's last frames."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise, takewhile
from typing import NamedTuple

from bundler.diagnose.rules.tracebacks import CHAIN_SEPARATOR, TracebackFrame, parse_frame
from bundler.logs.escapes import strip_ansi_codes
from bundler.logs.lines import collapse_doubled_line
from bundler.logs.prefixes import split_prefix
from bundler.logs.tracebacks import HEADING
from bundler.model.regex import LazyRegex

EXCERPT_CONTEXT_BYTES = 24_000
GAP_MARKER = "..."
PROGRESS_BAR = LazyRegex(r"\d%\|.{0,200}\||% Completed \| |\[\d\d:\d\d[<,].{0,40}(?:/s|s/it)\]")

_LINES_BEFORE = 10
_LINES_BEFORE_TRACEBACK = 5
_MIN_LINES_AFTER = 6
_MAX_LINES_AFTER = 24  # unless a traceback starts earlier
_LAST_LINE_COUNT = 2  # a script often ends with its result or exit status
_MAX_LINE_LENGTH = 300
_MAX_CAUSE_LENGTH = 2400
_LAST_FRAME_COUNT = 4
_MAX_LINES_PER_TEMPLATE = 3
_TEMPLATE_LENGTH = 100
_MAX_TRACEBACK_LINES = 400
_MAX_LINES_AFTER_FRAME = 12  # a statement of several lines, or IPython's listing around it
_EXCEPTION = LazyRegex(r"[\w.]*(?:Error|Exception|Interrupt|Exit|Failure)\w*(?::|$)")
_IPYTHON_ARROW = LazyRegex(r"-*> +\d+ ")  # marks the statement in a listing
# Caret markers, rulers, the compiler's progress dots, and loguru's variable values.
_ANNOTATION = LazyRegex(r"[\s^~.=*-]*$|[\s│]*└ ")


class Excerpt(NamedTuple):
    """Lines of a log, and the index of the one that has the cause."""

    lines: tuple[str, ...]
    cause_index: int


def build_excerpt(before: bytes, after: bytes, *, with_frame: bool) -> Excerpt:
    """Return the excerpt of the text `before` the cause, and `after`, which starts with it."""
    with_end = len(after) < EXCERPT_CONTEXT_BYTES // 2  # the log ends there
    return select_excerpt(
        _split_lines(before), _split_lines(after), with_frame=with_frame, with_end=with_end
    )


def _split_lines(data: bytes) -> list[str]:
    """Return the non-empty lines of `data`, with only the last of consecutive progress bars."""
    lines = map(collapse_doubled_line, strip_ansi_codes(data).splitlines())
    texts = [text for line in lines if (text := line.decode(errors="replace").rstrip())]
    return [
        text
        for text, following in pairwise([*texts, ""])
        if not (text.endswith("]") and PROGRESS_BAR.search(text) and PROGRESS_BAR.search(following))
    ]


def select_excerpt(
    before: Sequence[str], after: Sequence[str], *, with_frame: bool, with_end: bool = False
) -> Excerpt:
    """Return the lines around the cause, which is `after[0]`, with a marker at each gap.

    If `with_frame` is true, they include the innermost frame of the user's code, and if `with_end`
    is true, the last lines. A long line is shortened, so the lines must be redacted already.
    """
    lines = [*before, *after]
    excerpt: list[str] = []
    cause_index = None
    indices = _select_indices(lines, len(before), with_frame)
    if with_end:
        remaining = range(len(lines) - 1, max(indices, default=0), -1)
        indices += sorted(islice(_iter_informative(lines, remaining), _LAST_LINE_COUNT))
    for previous, index in pairwise([*indices[:1], *indices]):
        if not all(_ANNOTATION.match(_get_text(line)) for line in lines[previous + 1 : index]):
            excerpt.append(GAP_MARKER)
        if index == len(before):
            cause_index = len(excerpt)
        max_length = _MAX_CAUSE_LENGTH if index == len(before) else _MAX_LINE_LENGTH
        excerpt.append(_shorten_line(lines[index], max_length))
    return Excerpt(tuple(excerpt), len(excerpt) if cause_index is None else cause_index)


def _shorten_line(line: str, max_length: int) -> str:
    if len(line) <= max_length:
        return line
    return f"{line[: max_length * 2 // 3]} … {line[-max_length // 3 :]}"


def _select_indices(lines: Sequence[str], cause_index: int, with_frame: bool) -> list[int]:
    above, below = range(cause_index - 1, -1, -1), range(cause_index + 1, len(lines))
    # Earlier lines like the cause's, such as the steps before the last, are its history.
    history = {_get_template(line) for line in lines[cause_index : cause_index + 1]}
    following = list(islice(_iter_informative(lines, below), _MAX_LINES_AFTER))
    selected = {
        cause_index,
        *islice(_iter_informative(lines, above, history), _LINES_BEFORE),
        *following[:_MIN_LINES_AFTER],
        *takewhile(lambda index: HEADING not in lines[index], following),
    }
    frames = _find_frames(lines, cause_index)
    ends_traceback = bool(frames) and cause_index - max(frames) <= _MAX_LINES_AFTER_FRAME
    if with_frame or ends_traceback:
        selected |= _select_frames(lines, frames, cause_index)
    if ends_traceback:
        selected.update(_find_last_output(lines, min(frames)))
    is_chained = any(CHAIN_SEPARATOR.match(_get_text(lines[index])) for index in below[:1])
    if (is_chained or not ends_traceback) and (end := _find_next_traceback_end(lines, below)):
        selected |= {end, *_select_frames(lines, _find_frames(lines, end), end)}
    return sorted(index for index in selected if index < len(lines))


def _find_last_output(lines: Sequence[str], first_frame_index: int) -> Iterator[int]:
    """Return the indices of the last lines before a traceback: what the job was doing."""
    has_heading = first_frame_index and HEADING in lines[first_frame_index - 1]
    above = range(first_frame_index - 2, -1, -1) if has_heading else ()
    return islice(_iter_informative(lines, above), _LINES_BEFORE_TRACEBACK)


def _get_text(line: str) -> str:
    return split_prefix(line)[1].strip()


def _get_template(line: str) -> str:
    return re.sub(r"[\d.]+", "", _get_text(line))[:_TEMPLATE_LENGTH]


def _iter_informative(
    lines: Sequence[str], indices: Iterable[int], unlimited_templates: Container[str] = ()
) -> Iterator[int]:
    """Yield the `indices` whose lines are neither annotations nor one repetition too many."""
    template_counts: Counter[str] = Counter()
    for index in islice(indices, _MAX_TRACEBACK_LINES):
        text = _get_text(lines[index])
        template_counts[template := _get_template(lines[index])] += 1
        is_limited = template not in unlimited_templates and not parse_frame(text)
        is_repetition = is_limited and template_counts[template] > _MAX_LINES_PER_TEMPLATE
        if not (is_repetition or _ANNOTATION.match(text)):
            yield index


def _find_frames(lines: Sequence[str], end: int) -> dict[int, TracebackFrame]:
    """Return the frames of the last traceback before `end` by line index, innermost first."""
    frames: dict[int, TracebackFrame] = {}
    for index in range(end - 1, max(end - _MAX_TRACEBACK_LINES, 0) - 1, -1):
        text = _get_text(lines[index])
        if HEADING in text or (frames and _EXCEPTION.match(text)):
            break
        if frame := parse_frame(text):
            frames[index] = frame
    return frames


def _find_next_traceback_end(lines: Sequence[str], indices: range) -> int | None:
    """Return the index of the exception that ends the first traceback within `indices`.

    If no exception follows the frames, return the index of the line after the last one.
    """
    after_frame = None
    for index in indices[:_MAX_TRACEBACK_LINES]:
        text = _get_text(lines[index])
        if after_frame and _EXCEPTION.match(text):
            return index
        if parse_frame(text):
            after_frame = index + 1
    return after_frame


def _select_frames(lines: Sequence[str], frames: dict[int, TracebackFrame], end: int) -> set[int]:
    """Return the indices of the last `frames`, the user's first and last, and their statements."""
    user_frames = [index for index, frame in frames.items() if frame.is_user_code]
    # The frames of a compiled module quote nothing, and would displace those of a kernel.
    quoting_frames = [index for index in frames if index + 1 not in frames and index + 1 < end]
    last_frames = (quoting_frames or [*frames])[:_LAST_FRAME_COUNT]
    starts = (*islice(frames, 1), *last_frames, *user_frames[:1], *user_frames[-1:])
    indices = set(starts)
    for start in starts:
        listing = range(start + 1, min(start + _MAX_LINES_AFTER_FRAME, end))
        marked = (index for index in listing if _IPYTHON_ARROW.match(lines[index]))
        indices.update(islice(chain(marked, listing), 1))
    return indices
