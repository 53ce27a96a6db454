"""Detect the step at which a loss becomes NaN or infinite."""

import re
from collections import Counter
from functools import cache
from itertools import islice
from typing import NamedTuple

from bundler.diagnose.findings import Finding
from bundler.diagnose.precedence import Precedence
from bundler.diagnose.rules.false_positives import is_false_positive
from bundler.diagnose.scan.steps import parse_step_number
from bundler.logs.blocks import Block
from bundler.logs.escapes import strip_ansi_codes
from bundler.logs.lines import find_line_span
from bundler.logs.pattern_matcher import MultiPatternMatcher
from bundler.logs.prefixes import parse_prefix_fields, parse_time, split_prefix
from bundler.model.regex import LazyRegex

_COLOUR = r"\x1b\[[0-9;]*m"
_NAME_SUFFIX = r"(?:es|[_/]\w+|\svalue|\s\(\w+\))?"  # loss_ce, loss/train, loss value, loss (avg)
_LOSS_QUALIFIER = r"(?:train|training|val|valid|validation|eval|test|lm|avg|average|mean) "
_VALUE_SEPARATOR = (
    rf"""(?:[ \t:='"\\(\[]|{_COLOUR}|is |became |at step \d+|tensor|array|np\.float\d+)+"""
)
_NOT_FINITE = r"[-+]?(?:nan|inf|infinity|infinite)\b"
# Hugging Face's Trainer leaves such losses out of its mean, which is then zero.
_FILTERED = rf"0(?:\.0+)?'?, 'grad_norm': '?{_NOT_FINITE}"
_PROSE_REPORT = r"(?:nan|inf|infinite|non-finite) loss (?:detected|encountered|at)\b"
# Hyperscan patterns. A finite loss never matches, so it costs no callback.
_PATTERNS = (
    f"(?i)loss{_NAME_SUFFIX}{_VALUE_SEPARATOR}(?:{_NOT_FINITE}|{_FILTERED})",
    f"(?i){_PROSE_REPORT}",
)
# neuron_parallel_compile's trial run computes nothing, so its losses are meaningless.
_TRIAL_START = b"Running trial run"
_TRIAL_END = b"Total graphs: "

_NON_FINITE_LOSS = LazyRegex(
    rf"(?i)(?<![\w/-])(?P<name>(?:{_LOSS_QUALIFIER})?[\w/-]{{0,40}}loss{_NAME_SUFFIX}){_VALUE_SEPARATOR}"
    rf"(?P<value>{_NOT_FINITE}|{_FILTERED})(?![-.][a-z])|{_PROSE_REPORT}"
)
_FINITE = r"(?<!step )(?<!\d)-?(?:[1-9]|0\.0*[1-9]|0(?![\d.]*'?, 'grad_norm': '?[ni]))"
# A running minimum or a limit starts at infinity, and a setting is not a loss value.
_NON_METRIC_NAME = LazyRegex(
    r"(?i)(?<![a-z])(?:best|min|max|lowest|prev|initial|limit|target|clip|clamp|skip|stop)(?![a-z])"
    r"|thresh|loss_(?:scal|weight|cap)"
)
_NON_METRIC_CONTEXT = LazyRegex(
    r"(?i)\b(?:best|lowest|min(?:imum)?|previous|initial|if|when|whether|no|not)\b[\w ]{0,20}$"
)
_OTHER_LOSS = LazyRegex(
    rf"(?i)\b(?:{_LOSS_QUALIFIER}|(?:best|lowest|min|previous|initial) )$".encode()
)
_BEFORE_ANY_STEP = LazyRegex(r"\b0/\d+ \[|\b0it \[")  # Lightning's bar starts with loss=nan
_SKIPPED = LazyRegex(r"(?i)\bskip(?:ping|ped)\b(?! iterations: +0)|overflow")
_MAX_READS_PER_TEMPLATE = 2
_TEMPLATE_CONTEXT_BYTES = 32
_MAX_RANKS = 1024
_MAX_LOSS_NAMES = 8


@cache
def _get_matcher() -> MultiPatternMatcher:
    return MultiPatternMatcher(
        [*(pattern.encode() for pattern in _PATTERNS), _TRIAL_START, _TRIAL_END]
    )


class _NonFiniteSequence(NamedTuple):
    """Consecutive non-finite values of one loss."""

    first: Finding
    rank: int | None
    is_single_skipped_step: bool  # a loss scaler skipped the step, and no later value follows


class NonFiniteLossDetector:
    """Detect a loss that stays NaN or infinite.

    Ignore one that recovers, as after a skipped loss-scaling step.
    """

    def __init__(self) -> None:
        self._sequences: dict[str, _NonFiniteSequence] = {}  # by the loss's name
        self._recovery_offsets: dict[str, int] = {}  # in the block being read
        self._trial_run_ranks: set[int | None] = set()

    def scan_block(self, block: Block) -> None:
        self._recovery_offsets = {
            name: self._find_recovery_offset(name, block, block.start) for name in self._sequences
        }
        if self.get_findings() and min(self._recovery_offsets.values()) >= block.end:
            return  # the loss is still non-finite, possibly on every line
        hits = [
            end for end, _ in _get_matcher().find_hits(block.data) if block.start < end <= block.end
        ]
        read_counts: Counter[bytes] = Counter()
        for hit in hits:
            if self._drop_recovered(end_offset=hit):
                read_counts.clear()
            if block.data.endswith(_TRIAL_START, 0, hit):
                self._trial_run_ranks.add(_parse_rank(_extract_report_line(block.data, hit).text))
            elif block.data.endswith(_TRIAL_END, 0, hit):
                self._trial_run_ranks.discard(
                    _parse_rank(_extract_report_line(block.data, hit).text)
                )
            if self._trial_run_ranks:
                continue
            template = block.data[max(hit - _TEMPLATE_CONTEXT_BYTES, 0) : hit].translate(
                None, b"0123456789"
            )
            read_counts[template] += 1
            if read_counts[template] <= _MAX_READS_PER_TEMPLATE:
                self._read_report(block, hit)
        self._drop_recovered(end_offset=block.end)

    def get_findings(self) -> list[Finding]:
        return [
            sequence.first
            for sequence in self._sequences.values()
            if not sequence.is_single_skipped_step
        ][:1]

    def _drop_recovered(self, end_offset: int) -> bool:
        names = [name for name, offset in self._recovery_offsets.items() if offset < end_offset]
        for name in names:
            del self._sequences[name]
            del self._recovery_offsets[name]
        return bool(names)

    def _find_recovery_offset(self, name: str, block: Block, start: int) -> int:
        """Return the offset of the same rank's next finite loss `name`, or the end of `block`."""
        word = re.escape(name)
        whole_word = rf"{word}(?:(?<![\w/-]{word})|(?<=\dm{word}))"  # an ANSI code ends in m
        reports = re.compile(f"{whole_word}{_VALUE_SEPARATOR}{_FINITE}".encode()).finditer(
            block.data, start
        )
        rank = self._sequences[name].rank
        for report in islice(reports, _MAX_RANKS):
            if _OTHER_LOSS.search(block.data[max(report.start() - 16, 0) : report.start()]):
                continue
            if rank is None or _parse_rank(_extract_report_line(block.data, report.end()).text) in (
                rank,
                None,
            ):
                return report.start()
        return block.end

    def _read_report(self, block: Block, hit: int) -> None:
        start, text = _extract_report_line(block.data, hit)
        if _BEFORE_ANY_STEP.search(text) or is_false_positive(split_prefix(text)[1].strip()):
            return
        for match in _NON_FINITE_LOSS.finditer(text):
            name = match["name"] or "loss"
            if _NON_METRIC_NAME.search(name) or _NON_METRIC_CONTEXT.search(text[: match.start()]):
                continue
            if sequence := self._sequences.get(name):
                self._sequences[name] = sequence._replace(is_single_skipped_step=False)
            elif len(self._sequences) < _MAX_LOSS_NAMES:
                offset = block.offset - block.start + start
                first = _build_finding(match, text, offset, _get_previous_line(block.data, start))
                self._sequences[name] = _NonFiniteSequence(
                    first, _parse_rank(text), bool(_SKIPPED.search(text))
                )
                self._recovery_offsets[name] = self._find_recovery_offset(name, block, hit)


class _ReportLine(NamedTuple):
    start: int
    text: str


def _extract_report_line(data: bytes, hit: int) -> _ReportLine:
    """Return the start offset and text of the line or progress bar update at `hit` in `data`."""
    start, end = find_line_span(data, hit)
    start = data.rfind(b"\r", start, hit - 1) + 1 or start
    text = data[start:end].partition(b"\r")[0]
    return _ReportLine(start, strip_ansi_codes(text).decode(errors="replace"))


def _get_previous_line(data: bytes, start: int) -> str:
    above = data[max(start - 400, 0) : start].splitlines()
    return next((line.decode(errors="replace") for line in reversed(above) if line.strip()), "")


def _parse_rank(text: str) -> int | None:
    return parse_prefix_fields(split_prefix(text)[0]).rank


def _build_finding(match: re.Match[str], text: str, offset: int, previous_line: str) -> Finding:
    is_nan = "nan" in (match["value"] or match[0]).lower()
    message = f"The {(match['name'] or 'loss').lower()} became {'NaN' if is_nan else 'infinite'}"
    step = parse_step_number(text)
    if not step and re.search(
        "it/s|s/it", previous_line
    ):  # the preceding progress bar has the step
        step = parse_step_number(previous_line)
    epoch = re.search(r"(?i)epoch\W{1,4}(\d{1,6}(?:\.\d{1,4})?)", text)
    if step:
        message += f" at step {step}"
    elif epoch:
        message += f" at epoch {epoch[1]}"
    printed = re.sub(r"""['"\\]|tensor\(""", "", " ".join(match[0].split()))
    message += f" ({printed})"
    rank = _parse_rank(text)
    return Finding(
        "numerics",
        Precedence.ANOMALY,
        message,
        time=parse_time(text),
        offset=offset,
        ranks=() if rank is None else (rank,),
    )
