"""Turn scanned lines and known values into edits, once for each template."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter

from bundler.logs.decoded_text import JoinedText
from bundler.logs.decoder import decode_line
from bundler.logs.spans import Span, merge_spans
from bundler.logs.templates import find_hash_spans
from bundler.model.regex import LazyRegex
from bundler.model.text_kinds import TextKind
from bundler.redact.detections import FIELD_RULE, NAME_RULE, Detection, Edit, Mask
from bundler.redact.line_analysis import LineAnalysis, create_getter, find_digit_detections
from bundler.redact.options import RedactionOptions
from bundler.redact.policy import RedactionPolicy
from bundler.redact.pseudonyms import REMOVED_CATEGORIES
from bundler.redact.scanner import MAX_FRAGMENT_LINES, Reading
from bundler.redact.sensitive_values import SensitiveValues

KEPT_RULE = "kept"  # marks an edit that leaves a host name as it is, so that it can be listed

_MAX_CACHE_ENTRIES = 10_000
_LINES_BEFORE_FRAGMENT = 4
_DIGIT = LazyRegex(rb"\d")

type _LineEdits = tuple[Edit, ...]


@dataclass(slots=True)
class _Plan:
    """How the lines of one template are edited."""

    names: list[Edit]  # where names from other lines occur
    has_fragment: bool  # it has a part of a known secret, whose rest may be in other lines
    # Extracts the digits and hashes that matter from a line. None if all lines get the same edits.
    get_variant: Callable[[bytes], object] | None
    edits_by_variant: dict[object, _LineEdits] = field(default_factory=dict)


class Editor:
    """Computes edits under one policy. Its plans are discarded when a value is added."""

    def __init__(
        self, values: SensitiveValues, options: RedactionOptions, policy: RedactionPolicy
    ) -> None:
        self._values = values
        self._kept_categories = policy.kept_categories | ({"name"} if options.keep_names else set())
        self._keeps_fields = policy.keeps_fields
        self._lists_hosts = policy is RedactionPolicy.PRIVATE_ARCHIVE
        self._plans: dict[LineAnalysis, _Plan] = {}
        self._unchanged: set[LineAnalysis] = set()
        self._entry_count = 0
        self._version = values.version

    def edit_string(self, text: bytes, analysis: LineAnalysis, kind: TextKind) -> Sequence[Edit]:
        """Return the edits of `text`, whose template has `analysis`."""
        self._plan_templates({analysis}, kind)
        return self._edit_line(text, analysis) if analysis in self._plans else ()

    def edit_block(self, readings: list[Reading], span: Span) -> list[Edit]:
        """Return the ordered, disjoint edits of the lines that overlap `span` of a scanned block."""
        if len(readings) == 1:
            return self._edit_reading(readings[0], readings[0].lines.get_index_range(span))
        return resolve_overlaps(
            Edit(*reading.text.map_to_source((start, end)), mask)
            for reading in readings
            for start, end, mask in self._edit_reading(reading, range(len(reading.lines.templates)))
        )

    def _edit_reading(self, reading: Reading, indexes: range) -> list[Edit]:
        lines = reading.lines
        templates = set(lines.templates)
        self._plan_templates(templates, reading.kind)
        templates -= self._unchanged
        edits: list[Edit] = []
        for index in lines.select(templates, indexes):
            offset = lines.starts[index]
            for start, end, mask in self._edit_line(lines.get_line(index), lines.templates[index]):
                edits.append(Edit(offset + start, offset + end, mask))
        other_edits = self._mask_detections(reading.contextual_detections)
        fragments = lines.select({line for line in templates if self._plans[line].has_fragment})
        for first, last in merge_spans(
            (max(index - _LINES_BEFORE_FRAGMENT, 0), index + MAX_FRAGMENT_LINES)
            for index in fragments
        ):
            other_edits += self._iter_fragment_edits(
                reading, range(first, min(last, len(lines.templates)))
            )
        if other_edits := self._apply_policy(other_edits, lines.data):
            return resolve_overlaps([*other_edits, *edits])
        return edits

    def _plan_templates(self, templates: set[LineAnalysis], kind: TextKind) -> None:
        if self._version != self._values.version or self._entry_count > _MAX_CACHE_ENTRIES:
            self._plans.clear()
            self._unchanged.clear()
            self._version = self._values.version
            self._entry_count = 0
        for analysis in templates.difference(self._unchanged, self._plans):
            self._entry_count += 1
            plan = self._plans[analysis] = self._create_plan(analysis, kind)
            if not (
                plan.get_variant or plan.has_fragment or self._edit_line(analysis.line, analysis)
            ):
                del self._plans[analysis]
                self._unchanged.add(analysis)

    def _create_plan(self, analysis: LineAnalysis, kind: TextKind) -> _Plan:
        literals = self._values.literals
        name_spans = [] if kind is TextKind.TYPED else self._values.names.find_spans(analysis.text)
        digit_spans = literals.find_digit_candidates(analysis.text)
        names = []
        if name_spans or digit_spans:
            text = decode_line(analysis.line)
            digit_spans = list(map(text.map_to_source, digit_spans))
            names = self._mask_detections(
                Detection(*text.map_to_source(span), "name", NAME_RULE, text.data[slice(*span)])
                for span in name_spans
            )
        digit_spans += analysis.digit_spans
        digit_spans += (
            (start, end)
            for start, end, category, _, value, _ in (
                *analysis.detections,
                *analysis.names.detections,
            )
            if (category not in REMOVED_CATEGORIES or (category == "data" and value.isdigit()))
            and _DIGIT.search(analysis.line, start, end)
        )
        if literals.has_hexadecimal_value:
            digit_spans += find_hash_spans(analysis.line)
        return _Plan(
            _remove_covered(names, analysis.names.public_spans),
            literals.has_fragment(analysis.text),
            create_getter(digit_spans),
        )

    def _edit_line(self, line: bytes, analysis: LineAnalysis) -> _LineEdits:
        plan = self._plans[analysis]
        variant = plan.get_variant(line) if plan.get_variant else None
        if (edits := plan.edits_by_variant.get(variant)) is None:
            edits = plan.edits_by_variant[variant] = self._compute_edits(line, analysis, plan)
            self._entry_count += bool(plan.get_variant)
        return edits

    def _compute_edits(self, line: bytes, analysis: LineAnalysis, plan: _Plan) -> _LineEdits:
        def mask_in_line(detections: Iterable[Detection]) -> list[Edit]:
            return self._mask_detections(
                detection._replace(value=analysis.get_value(detection, line))
                for detection in detections
            )

        edits = mask_in_line(analysis.detections)
        for source in {line, line.replace(b"\0", b" ")}:
            text = decode_line(source)
            known = self._values.literals.find_edits(text.data)
            edits += (Edit(*text.map_to_source((start, end)), mask) for start, end, mask in known)
        if analysis.digit_spans:
            edits += self._mask_detections(find_digit_detections(line))
        detections = analysis.names.detections
        if self._keeps_fields:
            detections = tuple(found for found in detections if found.rule != FIELD_RULE)
        if names := mask_in_line(detections) + plan.names:
            # A word of a host name belongs to the host, also where hosts are kept.
            edits += _remove_covered(names, [(start, end) for start, end, _ in edits])
        return tuple(resolve_overlaps(self._apply_policy(edits, line))) if edits else ()

    def _iter_fragment_edits(self, reading: Reading, line_range: range) -> Iterator[Edit]:
        """Yield the edits of known secrets that are split over the lines in `line_range`."""
        lines = reading.lines
        indexes = [index for index in line_range if lines.templates[index].line]
        window = JoinedText([decode_line(lines.get_line(index)) for index in indexes])
        for start, end, mask in self._values.literals.find_edits(window.data):
            for position, (first, last) in window.map_to_sources((start, end)):
                offset = lines.starts[indexes[position]]
                yield Edit(offset + first, offset + last, mask)

    def _mask_detections(self, detections: Iterable[Detection]) -> list[Edit]:
        return [
            Edit(start, end, mask)
            for start, end, category, rule, value, _ in detections
            if (mask := self._values.get_mask(category, value, rule))
        ]

    def _apply_policy(self, edits: list[Edit], data: bytes) -> list[Edit]:
        """Return the `edits` of `data` whose categories the policy does not keep."""
        required = [edit for edit in edits if edit.mask.category not in self._kept_categories]
        if self._lists_hosts:
            hosts = [edit for edit in edits if edit.mask.category == "host"]
            for start, end, _ in hosts:
                if not any(edit.start < end and start < edit.end for edit in required):
                    required.append(Edit(start, end, Mask(data[start:end], "host", KEPT_RULE)))
        return required


def resolve_overlaps(edits: Iterable[Edit]) -> list[Edit]:
    """Return `edits` in order, with overlapping ones joined under the first, longest one's mask."""
    resolved: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
        if not resolved or edit.start >= resolved[-1].end:
            resolved.append(edit)
        elif edit.end > resolved[-1].end:
            resolved[-1] = resolved[-1]._replace(end=edit.end)
    return resolved


def _remove_covered(edits: list[Edit], spans: Sequence[Span]) -> list[Edit]:
    """Return the `edits` that none of `spans` fully covers."""
    if not (edits and spans):
        return edits
    spans = merge_spans(spans)
    return [
        edit
        for edit in edits
        if not (index := bisect_right(spans, edit.start, key=itemgetter(0)))
        or spans[index - 1][1] < edit.end
    ]


def apply_edits(data: bytes, edits: Iterable[Edit], span: Span, counts: Counter[Mask]) -> bytes:
    """Return `span` of `data` with the ordered, disjoint `edits`. An edit counts where it starts."""
    span_start, span_end = span
    chunks: list[bytes] = []
    masks: list[Mask] = []
    position = span_start
    for start, end, mask in edits:
        if start >= span_end:
            break
        if start >= span_start:
            chunks += data[position:start], mask.text
            masks.append(mask)
        elif mask.rule == KEPT_RULE:
            continue
        position = max(position, end)
    chunks.append(data[position:span_end])
    counts.update(masks)
    return b"".join(chunks)
