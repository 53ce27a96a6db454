"""Extraction of errors and sensitive values from output that is about to be dropped.

The rules are imported lazily: most jobs never need them, and they would delay job startup.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from math import ceil
from threading import Lock

from bundler.host.files import read_tail
from bundler.host.stream_buffer import SEPARATORS, find_last_boundary
from bundler.job.errors import suppress_and_log_errors
from bundler.logs.blocks import CONTEXT_BYTES, Block
from bundler.logs.source import Opener
from bundler.logs.spans import Span, merge_spans
from bundler.model.identities import SensitiveValue
from bundler.model.text_kinds import TextKind
lazy from bundler.diagnose.findings import Finding
lazy from bundler.diagnose.rules.recogniser import ANCHORS, recognise_line
lazy from bundler.diagnose.scan.losses import NonFiniteLossDetector
lazy from bundler.diagnose.scan.sampler import LineSampler
lazy from bundler.logs.pattern_matcher import MultiPatternMatcher
lazy from bundler.logs.tracebacks import HEADING
lazy from bundler.redact.options import RedactionOptions
lazy from bundler.redact.rules.rule import PRINTED_CATEGORIES
lazy from bundler.redact.scanner import Scanner

_MAX_COPIES_PER_ERROR = 4
_MAX_COUNTED_ERRORS = 50_000
_MAX_VALUE_COUNT = 100_000
_SCAN_LOCK = Lock()  # each output has its own thread, and the matchers are shared


def _find_first_boundary(data: bytes, start: int, end: int) -> int:
    offsets = (data.find(separator, start, end) + 1 for separator in SEPARATORS)
    return next(filter(None, offsets), 0)


@cache
def _create_scanner() -> Scanner:
    return Scanner(RedactionOptions(keep_output=True))


@cache
def _get_anchor_matcher() -> MultiPatternMatcher:
    return MultiPatternMatcher([re.escape(anchor).encode() for anchor in dict.fromkeys(ANCHORS)])


def _iter_findings(block: Block) -> Iterator[tuple[int, Finding]]:
    """Yield each error in `block` with its offset in `block.data`."""
    with _SCAN_LOCK:
        hits = [
            hit
            for hit in _get_anchor_matcher().find_hits(block.data)
            if block.start < hit[0] <= block.end
        ]
    for window in LineSampler().select_windows(block, hits):
        offset = window.offset + window.hit - block.offset + block.start
        for line in window.parse_lines():
            yield from ((offset, finding) for finding in recognise_line(line))


def read_last_lines(opener: Opener) -> bytes:
    """Return the last `2 * CONTEXT_BYTES` bytes of the file that `opener` opens."""
    with opener() as file:
        return read_tail(file, 2 * CONTEXT_BYTES)


def ends_in_traceback(output: Opener) -> bool:
    """Return whether `output` ends in a traceback with no later sign that the job continued."""
    text = read_last_lines(output)
    traceback_offset = text.rfind(HEADING.encode())
    if traceback_offset < 0:
        return False
    last_block = Block(text, traceback_offset, len(text), traceback_offset)
    return any(not finding.is_recovered for _, finding in _iter_findings(last_block))


class DroppedOutputScanner:
    """A scanner for the dropped blocks of one output stream."""

    def __init__(self) -> None:
        self._error_counts: Counter[str] = Counter()
        # By kind, rule and length, so that many addresses or signatures cannot evict a password.
        self._values: dict[tuple[str, str | None, int], dict[bytes, None]] = defaultdict(dict)

    def scan_block(self, block: Block) -> list[Span]:
        """Record the sensitive values in `block`, and return the spans of its errors."""
        self._detect_values(block)
        with suppress_and_log_errors("error scan"):
            return self._find_error_spans(block)
        return []

    def _find_error_spans(self, block: Block) -> list[Span]:
        """Return the context span of each error in `block`, up to a few copies per fingerprint."""
        if len(self._error_counts) > _MAX_COUNTED_ERRORS:
            self._error_counts.clear()
        spans: list[Span] = []
        offsets = self._find_nonfinite_loss_offsets(block)
        for offset, finding in _iter_findings(block):
            self._error_counts[finding.fingerprint] += 1
            if self._error_counts[finding.fingerprint] <= _MAX_COPIES_PER_ERROR:
                offsets.append(offset)
        for offset in offsets:
            start = (
                _find_first_boundary(block.data, max(offset - CONTEXT_BYTES, 0), offset) or offset
            )
            end = find_last_boundary(block.data, offset, offset + CONTEXT_BYTES) or offset
            spans.append((start, end))
        return merge_spans(spans)

    @cached_property
    def _loss_detector(self) -> NonFiniteLossDetector:
        return NonFiniteLossDetector()

    def _find_nonfinite_loss_offsets(self, block: Block) -> list[int]:
        with _SCAN_LOCK:
            self._loss_detector.scan_block(block)
        offsets = (
            finding.offset
            for finding in self._loss_detector.get_findings()
            if finding.offset >= block.offset
        )
        return [offset - block.offset + block.start for offset in offsets]

    def _detect_values(self, block: Block) -> None:
        """Record the sensitive values in `block`."""
        with _SCAN_LOCK:
            detections = list(_create_scanner().iter_block_values(block, TextKind.OUTPUT))
        for kind, value, rule in detections:
            if kind in PRINTED_CATEGORIES:
                continue
            for part in {value, *value.splitlines()}:  # truncation may leave only part of a key
                values = self._values[kind, rule, len(part)]
                values.pop(part, None)
                values[part] = None
        self._evict_values()

    def _evict_values(self) -> None:
        """Drop the least recently seen half of the largest group until the values fit."""
        while sum(map(len, self._values.values())) > _MAX_VALUE_COUNT:
            values = max(self._values.values(), key=len)
            for value in list(values)[: ceil(len(values) / 2)]:
                del values[value]

    def get_detected_values(self) -> list[SensitiveValue]:
        return [
            SensitiveValue(kind, value, rule)
            for (kind, rule, _), values in self._values.items()
            for value in values
        ]
