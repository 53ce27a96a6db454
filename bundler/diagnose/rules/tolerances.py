"""Recognise failed comparisons of a result with a reference."""

import re
from itertools import islice

from msgspec.structs import replace

from bundler.diagnose.findings import Finding
from bundler.logs.lines import LogLine
from bundler.model.regex import LazyRegex

_ASSERTION = r"^(?:E\s+)?(?:AssertionError|assert)\b"
_COMPARISON = r"\b(?:allclose|isclose|assert_close|approx)\b|\btorch\.equal\b"
NUMERICAL_MISMATCH = rf"""(?x)
      (?:Tensor-likes|Scalars)\ are\ not\ (?:close|equal)       # torch.testing
    | Not\ equal\ to\ tolerance | (?:Arrays|Items)\ are\ not\ (?:almost\ )?equal  # numpy.testing
    | LogitMatchingValidationError | Test\ failed\ at\ batch\ \d+\ token  # NxD
    | generated\ tokens\ differ
    | {_ASSERTION} (?s:.*)  # assert, pytest or unittest
      (?: {_COMPARISON} | \ ±\  | \ within\ \S+\ (?:places|delta) )
    | (?i: \bloss\ (?:is|became)\ (?:nan|inf|infinite|not\ finite)\b
         | \b(?:nan|non-finite)\ (?:\w+\ ){{0,3}}loss\b | returned\ nan\ values
         | ^FloatingPointError.*\b(?:nan|inf)\b )
"""
# NxD's token comparison, which prints every token
_TOKEN_MISMATCH = LazyRegex(r"Actual: \(\w{1,20}\) ")
_TOKEN_MISMATCH_MESSAGE = "AssertionError: the generated tokens differ from the reference"


def add_failed_comparison(finding: Finding, line: LogLine) -> Finding:
    """Add the comparison that failed near `line` to `finding`, if its message omits it."""
    if not re.match(_ASSERTION, finding.message):
        return finding
    if _TOKEN_MISMATCH.search(finding.message):
        return replace(finding, message=_TOKEN_MISMATCH_MESSAGE)
    if re.search(NUMERICAL_MISMATCH, finding.message):
        return finding
    source = [
        neighbour.text
        for neighbour in islice(line.iter_previous_lines(), 2)
        if re.search(r"(?:^|\s)assert ", neighbour.text)
    ]
    values = [
        neighbour.text
        for neighbour in islice(line.iter_next_lines(), 1)
        if re.match(r"E +\+ +where", neighbour.text)
    ]
    if comparison := re.search(_COMPARISON, " ".join([*source, *values])):
        return replace(finding, message=f"{finding.message}\n{comparison[0]} is false")
    return finding
