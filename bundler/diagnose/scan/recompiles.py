"""Detect a job that recompiles at every step until the end of its log."""

import sys
from collections import deque
from functools import cache
from typing import NamedTuple

from bundler.diagnose.findings import Finding
from bundler.diagnose.precedence import Precedence
from bundler.diagnose.scan.steps import find_step_lines, parse_step_number
from bundler.logs.blocks import Block
from bundler.logs.lines import find_line_span
from bundler.logs.pattern_matcher import MultiPatternMatcher
from bundler.model.regex import LazyRegex

_ANCHORS = (
    "Call compiler with", "Compiler status PASS", "Compilation Successfully Completed",
    "Compilation Analysis: Compilation Cause",  # torch-xla, with PT_XLA_DEBUG_LEVEL
    "with global shapes and types",  # JAX, with JAX_LOG_COMPILES
    "Recompiling function ",  # torch.compile, with TORCH_LOGS=recompiles
)  # fmt: skip

_MIN_RECOMPILED_STEPS = 6  # a job's graphs normally stabilise within about three steps
_MAX_STEPS_BETWEEN_COMPILES = 3  # more steps than this mean that the graphs had stabilised
_MAX_COMPILE_EVENTS = 512
_LOOKAHEAD_BYTES = 8_000
_PREPARATION = LazyRegex(r"(?i)compil|bucket|warm|trac(?:e|ing)|captur|load|download")
_LOSS = LazyRegex(r"(?i)\bloss\W{1,4}\d")
_SHAPES = LazyRegex(rb"\b[a-z]{1,8}\d{0,2}\[[\d,]{0,80}\]")


@cache
def _get_matcher() -> MultiPatternMatcher:
    return MultiPatternMatcher([anchor.encode() for anchor in _ANCHORS])


class _CompileEvent(NamedTuple):
    """A log line that reports a compilation."""

    offset: int
    line: bytes
    following_bytes: bytes


class RecompileDetector:
    """Detect recompilation from the last compile events only.

    Start-up and bucket compilations are finite, so they stop before the end of the log.
    """

    def __init__(self) -> None:
        self._compiles: deque[_CompileEvent] = deque(maxlen=_MAX_COMPILE_EVENTS)

    def scan_block(self, block: Block) -> None:
        hits = [
            end for end, _ in _get_matcher().find_hits(block.data) if block.start < end <= block.end
        ]
        for hit in hits[-_MAX_COMPILE_EVENTS:]:
            start, end = find_line_span(block.data, hit)
            following_bytes = block.data[end : end + _LOOKAHEAD_BYTES]
            offset = block.offset - block.start + start
            self._compiles.append(_CompileEvent(offset, block.data[start:end], following_bytes))

    def get_findings(self) -> list[Finding]:
        if len(self._compiles) < _MIN_RECOMPILED_STEPS:
            return []
        per_step_compiles = self._find_per_step_compiles()
        if len(per_step_compiles) < _MIN_RECOMPILED_STEPS:
            return []
        message = (
            f"A graph was compiled again at each of the last {len(per_step_compiles)} logged steps"
        )
        if change := self._describe_shape_change():
            message += f"\nTwo of the graphs differ in {change}"
        offset = per_step_compiles[1].offset
        return [Finding("performance", Precedence.ANOMALY, message, offset=offset)]

    def _find_per_step_compiles(self) -> list[_CompileEvent]:
        """Return the last compile event before each step, back to the last steps without one."""
        events = []
        later_steps: set[str] = set()
        end = sys.maxsize
        for event in reversed(self._compiles):
            length = max(end - event.offset - len(event.line), 0)
            steps = _parse_steps(event.following_bytes[:length])
            if len(steps) > _MAX_STEPS_BETWEEN_COMPILES:
                break
            if steps - later_steps:
                events.append(event)
            later_steps |= steps
            end = event.offset
        return events[::-1]

    def _describe_shape_change(self) -> str | None:
        """Describe the input shape that differs between the last two logged JAX compilations."""
        last_shapes = [_SHAPES.findall(event.line) for event in list(self._compiles)[-2:]]
        for input_index, (old, new) in enumerate(zip(*last_shapes, strict=False)):
            if old != new:
                return f"input {input_index}: {old.decode()} -> {new.decode()}"
        return None


def _parse_steps(data: bytes) -> set[str]:
    """Return the step numbers in `data`. If there are none, each line with a loss is one step."""
    lines = [
        line
        for line in find_step_lines(data)
        if _LOSS.search(line) or not _PREPARATION.search(line)
    ]
    return set(filter(None, map(parse_step_number, lines))) or set(filter(_LOSS.search, lines))
