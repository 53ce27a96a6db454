"""Scan blocks and strings. Each template is analysed once; only a few lines need their neighbours.

Scanning is a pure function of the text. The caches here only save time, and may be emptied.
"""

from collections.abc import Iterable, Iterator
from itertools import batched, groupby, islice
from operator import attrgetter
from typing import NamedTuple

from bundler.logs.blocks import Block
from bundler.logs.decoded_text import DecodedText, JoinedText
from bundler.logs.decoder import MAX_PASTE_BYTES, decode_line, iter_messages, split_messages
from bundler.logs.line_wrapping import find_wraps
from bundler.logs.templates import ZERO_DIGITS, IndexedLines, TemplateTable
from bundler.logs.tracebacks import Layout, iter_source_lines
from bundler.model.identities import SensitiveValue
from bundler.model.regex import LazyRegex
from bundler.model.text_kinds import TextKind
from bundler.redact.anchors import find_anchors, iter_rule_matches
from bundler.redact.block_cache import BlockCache, BlockScan
from bundler.redact.detections import NAME_RULE, Detection
from bundler.redact.fields.interpolation import MessageFormats
from bundler.redact.line_analysis import LineAnalyser, LineAnalysis
from bundler.redact.message_analysis import SourceRole, get_source_role
from bundler.redact.options import RedactionOptions
from bundler.redact.rules.registry import PROPAGATING_RULES
from bundler.redact.strings import ContextString, encode_text

type Lines = IndexedLines[LineAnalysis]
type _Window = list[LineAnalysis]
# The line whose anchors are matched, the layouts of its window, its position, and `is_fragment`.
type _WindowKey = tuple[LineAnalysis, tuple[int, ...], int, bool]

MAX_FRAGMENT_LINES = 64  # over which one secret may be wrapped

_MAX_INTERLEAVED_LINES = 256  # of other processes, between two lines of one
_STRINGS_PER_BATCH = 10_000
_MAX_CACHE_ENTRIES = 20_000
_UNKNOWN_PREFIX = LazyRegex(
    rb"(?:[ \t]{0,4}(?:\[[^\]\n]{1,120}\]:?|\([^)\n]{1,80}\))(?=[ \t])){1,4} "
)


class Reading(NamedTuple):
    """One way to split a block into lines. Offsets are in `text.data`."""

    text: DecodedText
    kind: TextKind
    lines: Lines
    contextual_detections: list[Detection]  # values that only another line identifies


class ScannedString(NamedTuple):
    """A string, its bytes with its prefix, and the analysis of their template."""

    string: ContextString
    line: bytes
    analysis: LineAnalysis


class Scanner:
    """The template tables of one bundle, one for each kind of text."""

    def __init__(self, options: RedactionOptions) -> None:
        self.formats = MessageFormats()
        self._analysers = {kind: LineAnalyser(kind, options, self.formats) for kind in TextKind}
        self._tables = {
            kind: TemplateTable(analyser.analyse_lines)
            for kind, analyser in self._analysers.items()
        }
        self._source_lines: dict[tuple[LineAnalysis, SourceRole], LineAnalysis] = {}
        self._windows: dict[_WindowKey, list[tuple[int, LineAnalysis, Detection]]] = {}
        self._blocks = {kind: BlockCache() for kind in TextKind}

    def scan_strings(self, strings: Iterable[ContextString]) -> Iterator[ScannedString]:
        """Yield the analysis of each of `strings`, which are independent of each other."""
        for kind, group in groupby(strings, attrgetter("kind")):
            for batch in batched(group, _STRINGS_PER_BATCH, strict=False):
                lines = [encode_text(string.prefix + string.text) for string in batch]
                analyses = self._tables[kind].look_up(lines)
                yield from map(ScannedString, batch, lines, analyses, strict=True)

    def iter_block_values(self, block: Block, kind: TextKind) -> Iterator[SensitiveValue]:
        """Yield the values in `block` that must be redacted wherever else they occur."""
        for reading in self.scan_block(block.data, kind):
            lines = reading.lines
            # The outermost lines of the context are cut, and half a word looks like a name.
            indexes = range(len(lines.templates))
            if len(indexes) > 2:
                indexes = indexes[block.start > 0 : -1 if block.end < len(block.data) else None]
            templates = set(lines.templates[indexes.start : indexes.stop])
            for template in templates:
                yield from iter_line_values(template, template.line)
            variants = set()
            for index in lines.select({line for line in templates if line.get_values}, indexes):
                template, line = lines.templates[index], lines.get_line(index)
                if template.get_values and (variant := template.get_values(line)) not in variants:
                    variants.add(variant)
                    yield from iter_line_values(template, line)
            for detection in reading.contextual_detections:
                if detection.propagates:
                    yield SensitiveValue(detection.category, detection.value, detection.rule)

    def scan_block(self, data: bytes, kind: TextKind) -> list[Reading]:
        """Return the readings of `data`: two if it has wrapped lines, and otherwise one."""
        text = DecodedText(data)
        digest = hash(data)
        if cached := self._blocks[kind].get_scan(digest):
            lines = IndexedLines(data, cached.templates)
            return [Reading(text, kind, lines, cached.contextual_detections)]
        is_coloured_paste = len(data) <= MAX_PASTE_BYTES and b"\x1b" in data
        visible = decode_line(data) if is_coloured_paste else text
        if not (wraps := find_wraps(visible.data)):
            reading = self._scan_lines(text, kind)
            scan = BlockScan(reading.lines.templates, reading.contextual_detections)
            self._blocks[kind].add_scan(digest, scan, self._tables[kind].generation)
            return [reading]
        # A wrap is only inferred, so the rules read the lines as they stand too.
        return [
            self._scan_lines(visible.replace(wraps), kind),
            self._scan_lines(text, TextKind.TYPED),
        ]

    def _scan_lines(self, text: DecodedText, kind: TextKind) -> Reading:
        if max(len(self._windows), len(self._source_lines)) > _MAX_CACHE_ENTRIES:
            self._windows.clear()
            self._source_lines.clear()
        lines = self._tables[kind].index_lines(text.data)
        templates = set(lines.templates)
        detections: list[Detection] = []
        for index in lines.select({line for line in templates if line.context_line_count}):
            detections += self._scan_context(lines, index, is_fragment=False)
        for index in lines.select({line for line in templates if line.ends_with_secret}):
            detections += self._scan_context(lines, index, is_fragment=True)
        if kind is not TextKind.TYPED and (frames := {line for line in templates if line.frame}):
            lines = self._apply_source_roles(lines, frames, self._analysers[kind])
        return Reading(text, kind, lines, detections)

    def _apply_source_roles(
        self, lines: Lines, frames: set[LineAnalysis], analyser: LineAnalyser
    ) -> Lines:
        """Return `lines` with the analysis of each quoted source line replaced."""
        templates = lines.templates.copy()
        for index in lines.select(frames):
            frame_line = templates[index]
            if not (frame := frame_line.frame):
                continue
            role = get_source_role(frame.file)
            step = -1 if frame.layout is Layout.PYTEST_LONG else 1
            neighbours = iter_neighbours(lines, index, step)
            bodies = ((other, lines.templates[other].body) for other in neighbours)
            for other in iter_source_lines(frame, frame_line.body, bodies):
                key = lines.templates[other], role
                if key not in self._source_lines:
                    self._source_lines[key] = analyser.analyse_source_line(*key)
                templates[other] = self._source_lines[key]
        return lines.replace_templates(templates)

    def _scan_context(self, lines: Lines, index: int, *, is_fragment: bool) -> Iterator[Detection]:
        """Yield what the rules find around the line `index` when they also see its neighbours."""
        count = MAX_FRAGMENT_LINES if is_fragment else lines.templates[index].context_line_count
        above = [] if is_fragment else list(islice(iter_neighbours(lines, index, -1), count))
        below = islice(iter_neighbours(lines, index, 1, is_any_writer=is_fragment), count)
        indexes = [*reversed(above), index, *below]
        window = list(map(lines.templates.__getitem__, indexes))
        layout_keys = tuple(map(attrgetter("layout_key"), window))
        key = lines.templates[index], layout_keys, len(above), is_fragment
        if key not in self._windows:
            self._windows[key] = [
                (position, window[position], detection)
                for position, detection in _scan_window(window, len(above), is_fragment)
            ]
        for position, analysis, detection in self._windows[key]:
            other = indexes[position]
            value = analysis.get_value(detection, lines.get_line(other))
            yield detection._replace(value=value).shift(lines.starts[other])


def iter_line_values(analysis: LineAnalysis, line: bytes) -> Iterator[SensitiveValue]:
    """Yield the values in `line` that must be redacted wherever else they occur."""
    for detection in analysis.detections:
        if detection.propagates:
            yield SensitiveValue(
                detection.category, analysis.get_value(detection, line), detection.rule
            )
    for name in analysis.names.learned_names:
        yield SensitiveValue("name", name, NAME_RULE)


def iter_neighbours(
    lines: Lines, index: int, step: int, *, is_any_writer: bool = False
) -> Iterator[int]:
    """Yield the indexes of the next lines in direction `step` that the same process wrote."""
    templates = lines.templates
    get_writer = None if is_any_writer else templates[index].get_writer
    writer = get_writer(lines.get_line(index)) if get_writer else None
    skipped_count = 0
    for other in range(index + step, len(templates) if step > 0 else -1, step):
        template = templates[other]
        if not template.line and lines.data.endswith(b"\r", 0, lines.starts[other]):
            continue  # the second half of a Windows line ending
        if is_any_writer or writer == (
            template.get_writer and template.get_writer(lines.get_line(other))
        ):
            skipped_count = 0
            yield other
        elif (skipped_count := skipped_count + 1) > _MAX_INTERLEAVED_LINES:
            return


def _scan_window(
    window: _Window, position: int, is_fragment: bool
) -> Iterator[tuple[int, Detection]]:
    """Run the rules of `window[position]` on all of `window`, and yield each line's detections."""
    # A terminal wraps a line with its prefix, so fragments are found in the lines as they stand.
    texts = (
        [line.text for line in window] if is_fragment else _strip_unknown_prefix(window, position)
    )
    data = b"\n".join(texts) + b"\n"
    line_start = sum(map(len, texts[:position])) + position
    line_end = line_start + len(texts[position])
    matches = [
        (rule, match)
        for rule, starts in find_anchors(texts[position] + b"\n")
        if is_fragment or any(rule.count_context_lines(texts[position], start) for start in starts)
        for match in iter_rule_matches(rule, data, [line_start + start for start in starts])
        if match[2] != "name"
        and (not is_fragment or (match[2] == "secret" and match[0] > line_end))
    ]
    if not matches:
        return
    joined = JoinedText(list(map(DecodedText, texts)))
    for rule, (start, end, category) in matches:
        propagates = rule in PROPAGATING_RULES
        for index, text_span in joined.map_to_sources((start, end)):
            parts = JoinedText(_decode_parts(window[index].line, texts[index], is_fragment))
            for _, span in parts.map_to_sources(text_span):
                yield index, Detection(*span, category, rule.name, data[start:end], propagates)


def _strip_unknown_prefix(window: _Window, position: int) -> list[bytes]:
    """Return the bodies of `window`, without a tag that they share with `window[position]`."""
    bodies = [line.body for line in window]
    if not (tag := _UNKNOWN_PREFIX.match(bodies[position])):
        return bodies
    zeroed_tag = tag[0].translate(ZERO_DIGITS)
    length = len(zeroed_tag)
    return [
        body[length:] if body[:length].translate(ZERO_DIGITS) == zeroed_tag else body
        for body in bodies
    ]


def _decode_parts(line: bytes, text: bytes, is_fragment: bool) -> list[DecodedText]:
    """Decode `line` again, into the parts that `text` joins, with their mappings to the source."""
    decoded = decode_line(line)
    if is_fragment:
        return [decoded]
    first, *rest = (message.slice_body() for message in iter_messages(split_messages(decoded)))
    tag_length = sum(len(part.data) + 1 for part in (first, *rest)) - 1 - len(text)
    return [first.slice(tag_length, len(first.data)), *rest]
