"""Parse the step numbers that a training or serving loop logs."""

from functools import cache

from bundler.logs.lines import find_line_span
from bundler.logs.pattern_matcher import MultiPatternMatcher
from bundler.model.regex import LazyRegex

# The first pattern that matches a line gives its step number.
_COUNTERS = (
    LazyRegex(r"(?i)global[_ ]step\W{1,6}(\d{1,12})\b(?!\.\d*[1-9])"),
    LazyRegex(r"(?i)(?<![a-z_/-])(?:step|iter|iteration)[\s:=#\['\"]{1,12}(\d{1,12})\b(?!\.\d)"),
    LazyRegex(r"\(\d{1,6}, (\d{1,12})\) step_loss"),  # NxD's epoch and step
    LazyRegex(r"\b(\d{1,12})(?:/\d{1,12}|it) \[\d"),  # tqdm
    LazyRegex(r"(?i)\bbatch[\s:#\[]{1,4}(\d{1,12})(?:/\d|\b.{0,40}loss)"),
)


@cache
def _get_matcher() -> MultiPatternMatcher:
    return MultiPatternMatcher(
        [rb"(?i)(?:step|iter|iteration|batch|loss)\W+\d", rb"\d(?:it)? \[\d"]
    )


def find_step_lines(data: bytes) -> list[str]:
    """Return the lines and progress bar updates in `data` that may report a step or a loss."""
    data = data.replace(b"\r", b"\n")
    spans = dict.fromkeys(find_line_span(data, end) for end, _ in _get_matcher().find_hits(data))
    return [data[start:end].decode(errors="replace") for start, end in spans]


def parse_step_number(text: str) -> str | None:
    """Return the step number that `text` reports, or None."""
    matches = (counter.search(text) for counter in _COUNTERS)
    return next((match[1] for match in matches if match), None)
