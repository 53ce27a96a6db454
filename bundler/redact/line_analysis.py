"""Analyse one line of a template. The result depends on that line alone."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from operator import itemgetter

from bundler.host.forking import map_in_parallel
from bundler.logs.decoded_text import DecodedText, JoinedText
from bundler.logs.decoder import (
    Message,
    decode_line,
    iter_messages,
    parse_json_record,
    split_messages,
)
from bundler.logs.escapes import decode_string_escapes
from bundler.logs.prefixes import find_prefix_labels
from bundler.logs.spans import Span, merge_spans
from bundler.logs.templates import ZERO_DIGITS, hash_layout
from bundler.logs.tracebacks import Frame, Layout, parse_frames
from bundler.model.regex import LazyRegex
from bundler.model.text_kinds import TextKind
from bundler.redact.anchors import find_anchors, iter_rule_matches
from bundler.redact.detections import Detection
from bundler.redact.fields.interpolation import MessageFormats
from bundler.redact.fragments import may_continue_on_next_line
from bundler.redact.message_analysis import (
    MessageAnalyser,
    NameAnalysis,
    NamedWord,
    SourceRole,
    iter_named_words,
)
from bundler.redact.names.rules import NAME_RULES
from bundler.redact.options import RedactionOptions
from bundler.redact.rules.registry import PROPAGATING_RULES

_PROPAGATING_RULES = frozenset(PROPAGATING_RULES)
_NAME_RULES = frozenset(NAME_RULES)
_NUMERIC_RUN = LazyRegex(rb"[\w.:+() -]{0,80}")
_MAX_ANCHOR_OFFSET = 8  # a number starts at most this far before its anchor
_MIN_BYTES_PER_PROCESS = 20_000  # their analysis takes several times as long as a fork


@dataclass(slots=True, weakref_slot=True, eq=False)
class LineAnalysis:
    """What every line of one template contains. All offsets are in the line's source bytes."""

    line: bytes  # the line that was analysed
    length: int
    layout_key: int  # equal for lines that are interchangeable as another line's context
    text: bytes  # the same, decoded
    body: bytes  # the same, without its prefixes and envelope
    detections: tuple[Detection, ...]  # credentials and identities, by the rules
    names: NameAnalysis  # names and fields, by the line's origin
    digit_spans: tuple[Span, ...]  # where a rule must see the digits of each line
    context_line_count: int  # how many lines on each side a rule must see
    ends_with_secret: bool  # the secret may continue on the next line
    frame: Frame | None  # if the line is a frame that quotes source lines
    get_writer: Callable[[bytes], object] | None  # extracts the rank or process from a line
    get_values: Callable[[bytes], object] | None  # extracts the propagated values that have digits

    def get_value(self, detection: Detection, line: bytes) -> bytes:
        """Return the value that `detection` has in `line`, another line of this template."""
        source = line[detection.start : detection.end]
        analysed_source = self.line[detection.start : detection.end]
        if source == analysed_source:
            return detection.value
        if analysed_source == detection.value:
            return source
        return decode_string_escapes(decode_line(source)).data


class LineAnalyser:
    """Analyses the lines of one kind of text."""

    def __init__(self, kind: TextKind, options: RedactionOptions, formats: MessageFormats) -> None:
        self._messages = MessageAnalyser(kind, options, formats)

    def analyse_lines(self, lines: list[bytes]) -> list[LineAnalysis]:
        process_count = sum(map(len, lines)) // _MIN_BYTES_PER_PROCESS
        return map_in_parallel(self.analyse_line, lines, process_count)

    def analyse_line(self, line: bytes) -> LineAnalysis:
        text = decode_line(line)
        messages = split_messages(text)
        inner_messages = list(iter_messages(messages))
        scan = _RuleScan()
        for reading in iter_readings(line, messages, inner_messages):
            scan.add_reading(reading, reads_digits=False)
        first = inner_messages[0]
        body = b"\n".join(message.body for message in inner_messages)
        frames = parse_frames(body) if len(inner_messages) == 1 else ()
        detections = tuple(scan.detections.values())
        return LineAnalysis(
            line,
            len(line) + 1,
            hash_layout(line),
            text.data,
            body,
            detections,
            self._messages.analyse(messages, detections, scan.named_words),
            tuple(scan.digit_spans),
            scan.context_line_count,
            scan.ends_with_secret,
            frames[0] if frames and frames[0].layout is not Layout.NONE else None,
            _create_writer_getter(messages[0], first),
            create_getter(
                (found.start, found.end)
                for found in detections
                if found.propagates and re.search(rb"\d", found.value)
            ),
        )

    def analyse_source_line(self, analysis: LineAnalysis, role: SourceRole) -> LineAnalysis:
        """Return `analysis` for a line that a frame quotes as source code."""
        messages = split_messages(decode_line(analysis.line))
        return replace(
            analysis, names=self._messages.analyse(messages, analysis.detections, [], role)
        )


def find_digit_detections(line: bytes) -> list[Detection]:
    """Return what the rules that read digits find in `line`."""
    messages = split_messages(decode_line(line))
    scan = _RuleScan()
    for reading in iter_readings(line, messages, list(iter_messages(messages))):
        scan.add_reading(reading, reads_digits=True)
    return list(scan.detections.values())


def iter_readings(
    line: bytes, messages: list[Message], inner_messages: list[Message]
) -> Iterator[JoinedText]:
    """Yield each way in which the rules must read `line`.

    A prefix may be a key, an escape may be part of a password, and a NUL may separate two words or
    split one, so each is read both ways.
    """
    yield JoinedText([part for message in messages for part in _iter_outer_parts(message)])
    if inner_messages != messages or any(message.start for message in messages):
        yield JoinedText([message.slice_body() for message in inner_messages])
    if b"\0" in line:
        yield JoinedText([decode_line(line.replace(b"\0", b" "))])


def _iter_outer_parts(message: Message) -> Iterator[DecodedText]:
    """Yield `message` with its prefix. Its suffix and a JSON record's message are yielded apart."""
    line = message.line
    if (record := parse_json_record(message)) and record.messages:
        yield line.slice(0, message.start)
        yield record.envelope.line
        for inner_message in record.messages:
            yield from _iter_outer_parts(inner_message)
    else:
        yield line.slice(0, message.end)
    if message.end < len(line.data):
        yield line.slice(message.end, len(line.data))


class _RuleScan:
    """The accumulated matches of the rules in the readings of one line."""

    def __init__(self) -> None:
        self.detections: dict[tuple[Span, str], Detection] = {}
        self.named_words: list[NamedWord] = []
        self.digit_spans: list[Span] = []
        self.context_line_count = 0
        self.ends_with_secret = False

    def add_reading(self, reading: JoinedText, *, reads_digits: bool) -> None:
        data = reading.data
        for rule, starts in find_anchors(data):
            if rule.reads_digits != reads_digits:
                if rule.reads_digits:
                    self._add_digit_spans(reading, starts)
                continue
            counts = (rule.count_context_lines(data, start) for start in starts)
            self.context_line_count = max(self.context_line_count, *counts)
            for start, end, category in iter_rule_matches(rule, data, starts):
                if category == "secret" and may_continue_on_next_line(data, end):
                    self.ends_with_secret = True
                if rule in _NAME_RULES:
                    self.named_words += iter_named_words(reading, (start, end), rule.name)
                    continue
                for _, span in reading.map_to_sources((start, end)):
                    propagates = rule in _PROPAGATING_RULES
                    detection = Detection(*span, category, rule.name, data[start:end], propagates)
                    self.detections.setdefault((span, category), detection)

    def _add_digit_spans(self, reading: JoinedText, starts: list[int]) -> None:
        for start in starts:
            if run := _NUMERIC_RUN.match(reading.data, start):
                span = max(start - _MAX_ANCHOR_OFFSET, 0), max(run.end(), start + 1)
                self.digit_spans += (span for _, span in reading.map_to_sources(span))


def _create_writer_getter(outer: Message, inner: Message) -> Callable[[bytes], object] | None:
    return create_getter(
        message.line.map_to_source((start, end))
        for message in ((outer,) if inner is outer else (outer, inner))
        if message.start
        for group, start, end in find_prefix_labels(
            message.line.data[: message.start + 1].translate(ZERO_DIGITS)
        )
        if not group.startswith("node")
    )


def create_getter(spans: Iterable[Span]) -> Callable[[bytes], object] | None:
    """Return a function that extracts `spans` from a line as a hashable value; None if no spans."""
    slices = [slice(*span) for span in merge_spans(spans)]
    return itemgetter(*slices) if slices else None
