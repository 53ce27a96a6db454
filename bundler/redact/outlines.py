"""Outline a run with the redacted lines in which the job states its configuration and its phases.

The outline is quoted in the issue, so it is stricter than the bundle. A line needs a technical
term, and loses its directories. Of a line with redacted data, only numeric settings remain.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from msgspec.structs import replace

from bundler.diagnose.evidence import TextItem
from bundler.logs.escapes import strip_ansi_codes
from bundler.logs.lines import collapse_doubled_line
from bundler.logs.prefixes import Level, parse_level, split_prefix
from bundler.logs.spans import Span
from bundler.logs.templates import ZERO_DIGITS
from bundler.logs.tracebacks import HEADING, parse_frames
from bundler.model.identities import PSEUDONYM_PATTERN
from bundler.model.regex import LazyRegex
from bundler.model.report import DATA_TYPE_PATTERN, Outline, OutlineLine
from bundler.redact.excerpts import PROGRESS_BAR
from bundler.redact.origin import Origin, classify_origin, find_toolchain_text
from bundler.redact.policy import RedactionPolicy
from bundler.redact.redactor import Redactor
from bundler.vocabulary.words import is_technical_word, iter_words

MAX_OUTLINE_LINES = 50

_WINDOW_BYTES = 128_000
_AFTER_FAILURE_WEIGHT = 3  # what follows a failure is mostly its consequence
_MAX_LINE_LENGTH = 240
_MAX_SETTINGS_LENGTH = 600
_MAX_SCANNED_LINE_BYTES = 8000
_MAX_TEMPLATES_PER_WINDOW = 400
_MAX_LINES_PER_LOGGER = 3  # the rest of a library module's lines rank last
# They name settings, but are too common in prose for the redactor's list of technical words.
_SETTING_WORDS = frozenset(
    """
    attn bench bf block bs cfg context ctx done dp eager elapsed expert finish fsdp head height
    hidden inf len length lnc lora lr mbs mode moe nproc num pp rc ready resolution seed seq seqlen
    sequence size tp trn width world draft experiment quantize quantized speculation sweep
    channel depth embd frames grad lrm micro vision
    """.split()  # noqa: SIM905
)
_TIME_OF_DAY = LazyRegex(r"(?<![\d:])\d\d:\d\d:\d\d")
_LOGGER = LazyRegex(r"[\w/]+\.py")
_DIRECTORY = LazyRegex(
    r"(?:\w{1,12}:/|(?<![\w.+)\]-])[~.]{0,2}|(?<!\S)[\w.-]+/[\w.-]+)/(?:[^\s/'\",]*/)*(?=[\w.])"
)
# A pseudonym in a file name or a leading tag is no sign of data, unlike one that stands as a word.
_NAME_IN_IDENTIFIER = LazyRegex(
    r"^\[[\w-]{1,60}\]|…/[\w.-]+|name-[0-9a-f]{8}(?=[_/.-]\w)|(?<=\w[_/.-])name-[0-9a-f]{8}"
    r"|(?:hex|host)-[0-9a-f]{8}"
)
_FILE_NAME = LazyRegex(r"…/\S+")
_REPLACEMENT = LazyRegex(rf"\[REDACTED|\[neuron-bundle: |{PSEUDONYM_PATTERN}")
_NUMBER = r"-?\d{1,6}(?:\.\d{1,9})?(?:e-?\d\d?)?"
_NUMERIC_SETTING = LazyRegex(
    r"""(?<![\w.-])(?:--)?(?P<key>[A-Za-z][\w.-]{0,60})(?:['"]?(?:=|: )|(?<=[a-z]) (?=\d))['"]?"""
    rf"(?:{_NUMBER}|[Tt]rue|(?:torch\.)?(?:{DATA_TYPE_PATTERN})|\[\d{{1,6}}(?:, \d{{1,6}}){{0,7}}\])"
    r"""['"]?(?=[,;)}]|$| (?![\d\[]))"""
)
_SINGLE_SETTING = LazyRegex(
    r"""[-*]? ?['"]?(?:[A-Za-z(]\w*+[ ./()-]{0,3}){1,10}['"]? *[=:] *\S[^=:]{0,60}$"""
)
_EMPTY_SETTING = LazyRegex(r""".{1,80}[=:] *(?:None|null|\[\]?|\{\}?|""|''),?$""")
_TWO_CELL_ROW = LazyRegex(r"^│ ([^│]{1,80}?) +│ ([^│]{1,200}?) +│$")
_VALUE = LazyRegex(r"\d|=|\b(?:True|False)\b")
_DECORATION = LazyRegex(r"^[\s=*#>-]{2,}(?<=\s)|\s[\s=*#-]{2,}$")
# A rank or a process id, which is all that distinguishes the lines of parallel processes.
_PROCESS_NUMBER = LazyRegex(r"(?i)(?:rank|pid|process|worker)[ _=:]{0,2}\d+")
_NOISE = LazyRegex(
    r"\w*Warning: |warnings\.warn|^\[notice\]|Using a cached neff|_groups: replica_groups"
    r"|^(?:time|host|rank|exitcode|error_file|traceback) +: "  # torchrun's summary
    r"|^Failures:|NO_OTHER_FAILURES|^Root Cause \(|^Setting OMP_NUM_THREADS|^\[Gloo\] |^\\_"
    r"|^[\w.]*(?:Error|Exception)\b|above exception|^Note: Neuron errors|^was dispatched\."
    r"|^error was detected \(|^Sending process \d+ closing|^\S+ FAILED$|initialize rdma protocol"
    r"|^Route: |^neuronxcc-\S+ (?:not found|does not exist)"
    r"|^\([\w-]+\): (?:\d+ x )?[A-Z]\w*\("  # a layer of a printed module
)


class LogWindow(NamedTuple):
    """Consecutive redacted lines of a log."""

    data: bytes
    first_line_number: int | None
    is_after_failure: bool


class _Weight(IntEnum):
    """The factor on a line's distance from the start, the failure or the end. The lowest wins."""

    JOB_VALUE = 1
    JOB_STATUS = 2
    LIBRARY_VALUE = 3
    LIBRARY_STATUS = 8
    VERBOSE_LOGGER = 24


@dataclass(slots=True)
class _Candidate:
    text: str
    number: int | None
    time: str | None
    weight: _Weight
    is_after_failure: bool
    is_single_setting: bool


def build_outline(windows: Iterable[LogWindow], excerpt: Sequence[str]) -> tuple[OutlineLine, ...]:
    """Return the informative lines of `windows` in log order, except those in `excerpt`."""
    quoted = {_quote_message(split_prefix(line)[1]) for line in excerpt}
    candidates = [
        candidate
        for window in windows
        for candidate in _iter_candidates(window)
        if candidate.text not in quoted
    ]
    candidates = _join_settings(_drop_repetitions(candidates))
    costs = _compute_costs(candidates)
    ranking = sorted(range(len(candidates)), key=costs.__getitem__)[:MAX_OUTLINE_LINES]
    return tuple(
        OutlineLine(line.text, line.number, line.time, ranking.index(index), line.is_after_failure)
        for index, line in enumerate(candidates)
        if index in ranking
    )


def remove_phrases(outline: Outline, phrases: Iterable[str]) -> Outline:
    """Return `outline` without the lines that have a non-technical word of any of `phrases`.

    An outline abridges its lines, so a phrase that matches the log may match only part of one.
    """
    words = {word for phrase in phrases for word in _split_words(phrase) if not _is_term(word)}
    lines = (line for line in outline.lines if words.isdisjoint(_split_words(line.line)))
    return replace(outline, lines=tuple(lines))


def _split_words(text: str) -> list[str]:
    return re.findall(r"[^\W_]{2,}", text.lower())


def _iter_candidates(window: LogWindow) -> Iterator[_Candidate]:
    lines = [
        line.rstrip().rpartition(b"\r")[2] for line in strip_ansi_codes(window.data).split(b"\n")
    ]
    logger_counts: Counter[str] = Counter()
    is_skipping = False  # the indented lines under a frame or a warning belong to it
    for index in _select_distinct_lines(lines):
        line = collapse_doubled_line(lines[index])[:_MAX_SCANNED_LINE_BYTES].decode(
            errors="replace"
        )
        prefix, message = split_prefix(line)
        is_indented = line[:1].isspace() or prefix.endswith("  ")
        origin = classify_origin(prefix.encode(), message.encode())
        if origin is Origin.TOOLCHAIN or _is_noise(message):
            is_skipping = origin is not Origin.TOOLCHAIN or "Warning" in message
            continue
        # A frame that repeats a template is not among the selected lines.
        is_skipping = is_skipping or bool(index and parse_frames(lines[index - 1]))
        is_skipping = is_skipping and is_indented and not message.startswith("[")
        if is_skipping or PROGRESS_BAR.search(message) or not (text := _quote_message(message)):
            continue
        weight = _compute_weight(origin, prefix, text)
        if origin is Origin.LIBRARY and (logger := _LOGGER.search(prefix)):
            logger_counts[logger[0]] += 1
            if logger_counts[logger[0]] > _MAX_LINES_PER_LOGGER:
                weight = _Weight.VERBOSE_LOGGER
        time = _TIME_OF_DAY.search(prefix)
        yield _Candidate(
            text,
            window.first_line_number and window.first_line_number + index,
            time and time[0],
            weight,
            window.is_after_failure,
            bool(_SINGLE_SETTING.match(text)),
        )


def _select_distinct_lines(lines: Sequence[bytes]) -> list[int]:
    """Return the indices of the first and the last line of the templates at both ends of `lines`."""
    last_indices = {line.translate(ZERO_DIGITS): index for index, line in enumerate(lines)}
    first_indices = {
        lines[index].translate(ZERO_DIGITS): index for index in reversed(range(len(lines)))
    }
    first = sorted(first_indices.values())[:_MAX_TEMPLATES_PER_WINDOW]
    return sorted({*first, *sorted(last_indices.values())[-_MAX_TEMPLATES_PER_WINDOW:]})


def _is_noise(message: str) -> bool:
    data = message.encode()
    is_traceback = HEADING in message or parse_frames(data)
    return bool(is_traceback or _NOISE.search(message) or find_toolchain_text(data))


def _is_term(word: str) -> bool:
    return (
        word in _SETTING_WORDS
        or word.removesuffix("s") in _SETTING_WORDS
        or is_technical_word(word)
    )


def _has_term(text: str) -> bool:
    return any(map(_is_term, (*iter_words(text), *_split_words(text))))


def _quote_message(message: str) -> str:
    """Return the part of `message` that the outline may quote, which can be empty."""
    message = _TWO_CELL_ROW.sub(r"\1: \2", message)
    text = re.sub(r"\s{2,}", "  ", _DIRECTORY.sub("…/", _DECORATION.sub("", message))).rstrip(",")
    if len(text) > _MAX_LINE_LENGTH or _REPLACEMENT.search(_NAME_IN_IDENTIFIER.sub("", text)):
        settings = (match for match in _NUMERIC_SETTING.finditer(text) if _has_term(match["key"]))
        parts = dict.fromkeys(re.sub("['\"]", "", match[0]) for match in settings)
        joined = ", ".join(parts)
        if len(joined) > _MAX_SETTINGS_LENGTH:
            joined = joined[:_MAX_SETTINGS_LENGTH].rpartition(", ")[0]
        return joined and f"… {joined} …"
    is_informative = _has_term(
        _REPLACEMENT.sub("", _FILE_NAME.sub("", text))
    ) and not _EMPTY_SETTING.match(text)
    return text if is_informative else ""


def _compute_weight(origin: Origin, prefix: str, text: str) -> _Weight:
    has_value = _VALUE.search(_REPLACEMENT.sub("", text))
    if origin is Origin.USER and parse_level(prefix) is not Level.WARNING:
        return _Weight.JOB_VALUE if has_value else _Weight.JOB_STATUS
    return _Weight.LIBRARY_VALUE if has_value else _Weight.LIBRARY_STATUS


def _drop_repetitions(candidates: Sequence[_Candidate]) -> list[_Candidate]:
    """Keep the first line of each template, and the last one on each side of the failure."""
    distinct: dict[str, _Candidate] = {}
    for candidate in candidates:
        distinct.setdefault(_PROCESS_NUMBER.sub("", candidate.text), candidate)
    lines = list(distinct.values())
    templates = [re.sub(r"[\d.,\s]+", "", line.text) for line in lines]
    first = {template: index for index, template in reversed(list(enumerate(templates)))}
    last = {(templates[index], line.is_after_failure): index for index, line in enumerate(lines)}
    return [lines[index] for index in sorted({*first.values(), *last.values()})]


def _join_settings(candidates: Iterable[_Candidate]) -> list[_Candidate]:
    """Join the consecutive lines of a configuration that is printed with one setting per line."""
    joined: list[_Candidate] = []
    for candidate in candidates:
        previous = joined[-1] if joined else None
        if (
            previous
            and previous.is_single_setting
            and candidate.is_single_setting
            and previous.is_after_failure == candidate.is_after_failure
            and len(previous.text) + len(candidate.text) < _MAX_LINE_LENGTH
        ):
            previous.text += f"; {candidate.text}"
            previous.weight = min(previous.weight, candidate.weight)
        else:
            joined.append(candidate)
    return joined


def _compute_costs(candidates: Sequence[_Candidate]) -> list[int]:
    """Return each line's weight, times its distance from the nearest end of its side of the failure.

    The distance counts only the lines of at most the same weight.
    """
    totals = Counter((line.is_after_failure, line.weight) for line in candidates)
    preceding: Counter[tuple[bool, _Weight]] = Counter()
    costs = []
    for line in candidates:
        peers = [(line.is_after_failure, weight) for weight in _Weight if weight <= line.weight]
        position = sum(preceding[peer] for peer in peers)
        distance = min(position + 1, sum(totals[peer] for peer in peers) - position)
        costs.append(
            line.weight * distance * (_AFTER_FAILURE_WEIGHT if line.is_after_failure else 1)
        )
        preceding[line.is_after_failure, line.weight] += 1
    return costs


def read_outline(
    redactor: Redactor, text: TextItem, failure_offset: int | None, excerpt: Sequence[str]
) -> Outline:
    """Outline the log `text` from bounded windows: the run's start, the failure, and the end."""
    size = text.source.size
    failure = size if failure_offset is None else failure_offset
    start = text.facts.run_offset if text.facts and text.facts.run_offset <= failure else 0
    spans = [
        *_split_span(start, failure, _WINDOW_BYTES),
        *_split_span(failure, size, _WINDOW_BYTES // 4),
    ]
    contents = [b""] * len(spans)
    for index, data in redactor.redact_spans(
        text.source, spans, RedactionPolicy.PUBLIC, Counter(), text.kind
    ):
        contents[index] += data
    # Lines are counted in the first block only, so that the cost does not grow with the log.
    head = b"".join(
        block.data for block in text.source.reread_blocks(text.source.block_locations[:1])
    )
    windows = (
        LogWindow(
            data,
            head.count(b"\n", 0, offset) + 1 if offset < len(head) else None,
            offset >= failure,
        )
        for (offset, _), data in zip(spans, contents, strict=True)
    )
    return Outline(text.name, build_outline(windows, excerpt))


def _split_span(start: int, end: int, window_bytes: int) -> list[Span]:
    """Return the span from `start` to `end`, or a window at each of its ends if it is long."""
    if end - start <= 2 * window_bytes:
        return [(start, end)]
    return [(start, start + window_bytes), (end - window_bytes, end)]
