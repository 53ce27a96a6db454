"""Locate the anchors of all rules in one Hyperscan pass, and confirm them with the rules."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from bundler.logs.pattern_matcher import MultiPatternMatcher
from bundler.logs.templates import ZERO_DIGITS, zero_pattern_digits
from bundler.model.regex import LazyRegex
from bundler.redact.fragments import find_continuation_spans
from bundler.redact.names.rules import NAME_RULES
from bundler.redact.rules.registry import ALL_RULES
from bundler.redact.rules.rule import Rule, RuleMatch

type Anchors = list[tuple[Rule, list[int]]]  # a rule, and the starts of one of its anchors

_RULES = (*ALL_RULES, *NAME_RULES)
_NAME_PSEUDONYM = LazyRegex(rb"name-[0-9a-f]{8}")
_PRIORITIES = {rule: index for index, rule in enumerate(_RULES)}


@cache
def compile_anchors() -> tuple[list[list[Rule]], MultiPatternMatcher]:
    """Return the rules of each distinct anchor, and the matcher for those anchors."""
    rules_by_anchor: dict[bytes, list[Rule]] = defaultdict(list)
    for rule in _RULES:
        for anchor in dict.fromkeys(map(zero_pattern_digits, rule.anchors)):
            rules_by_anchor[anchor].append(rule)
    return list(rules_by_anchor.values()), MultiPatternMatcher(
        list(rules_by_anchor), with_starts=True
    )


def find_anchors(data: bytes) -> Anchors:
    """Return the anchor matches in `data`, in the order of the rules. Digits match any digit."""
    rules, matcher = compile_anchors()
    starts_by_anchor = matcher.find_starts(data.translate(ZERO_DIGITS))
    anchors = [
        (rule, starts) for index, starts in starts_by_anchor.items() for rule in rules[index]
    ]
    if len(anchors) > 1:
        anchors.sort(key=lambda anchor: _PRIORITIES[anchor[0]])
    return anchors


def iter_rule_matches(rule: Rule, data: bytes, starts: list[int]) -> Iterator[RuleMatch]:
    """Yield the matches of `rule` at `starts`, and the rest of each secret that is in fragments."""
    for start, end, category in rule.find_matches(data, starts):
        if category == "secret" and _NAME_PSEUDONYM.fullmatch(data, start, end):
            continue  # as in `PASS: name-0123abcd`, from an earlier redaction
        yield start, end, category
        if category == "secret":
            yield from ((*span, category) for span in find_continuation_spans(data, start, end))
