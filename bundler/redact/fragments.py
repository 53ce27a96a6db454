"""Fragments of secrets: wrapped in a terminal, box or hex dump, or elided as `abc...xyz`."""

import re
from collections.abc import Iterator

from bundler.logs.prefixes import find_message_span
from bundler.logs.spans import Span
from bundler.model.regex import LazyRegex
from bundler.model.sequences import count_common_prefix
from bundler.redact.rules.rule import ALNUM, get_line_before
from bundler.redact.rules.values import is_random_value
from bundler.vocabulary.words import is_familiar

SAMPLE_BYTES = 8  # fragments of a known secret are located by substrings of this length

_MIN_SAMPLED_SECRET_BYTES = 12
_MIN_SUBSTRING_BYTES = 12  # a shorter fragment could occur in a hash, so it must be a whole word
_MIN_WRAP_COLUMNS = 40
_MAX_LINE_BYTES = 400
_BORDER = rb"(?:\||\xe2\x94[\x82\x83])"
# What may follow a fragment: more table cells, rich's source column, or a line continuation.
_LINE_END = LazyRegex(rb"(?:[ ]*%s[^\n]{0,300}|[ ]+[\w.<>-]+:\d+[ ]*|[ ]*|\\)\r?\n" % _BORDER)
_NEXT_FRAGMENT = LazyRegex(
    rb"""(?x) (?: [ ] | %s | [0-9a-f]{4}:[ ] )*  # a margin, or an offset in curl's trace
    ([\w+/%%.~-]*[\w+/-] ={0,2}) (?= [\s"',;&)\]}] | $ )"""
    % _BORDER
)
_WORD_OR_NUMBER = LazyRegex(rb"(?:[A-Z]?[a-z]{2,}(?![a-z])|[A-Z]{2,}(?![A-Z])|[\d_./+=-])+")
_ELLIPSIS_TAIL = LazyRegex(rb"(?:\.\.\.|\xe2\x80\xa6)([\w+/-]{2,8000}={0,2})")


def may_continue_on_next_line(line: bytes, end: int) -> bool:
    """Return whether only the edge of a line or a box follows the secret that ends at `end`."""
    return bool(_LINE_END.match(line, end))


def find_continuation_spans(data: bytes, start: int, end: int) -> Iterator[Span]:
    """Yield the spans that continue the random secret at `data[start:end]`."""
    while fragment := _find_fragment_after_ellipsis(data, end) or _find_fragment_on_next_line(
        data, start, end
    ):
        yield fragment
        start, end = fragment


def _find_fragment_after_ellipsis(data: bytes, end: int) -> Span | None:
    tail = _ELLIPSIS_TAIL.match(data, end)
    return tail.span(1) if tail and not _is_dictionary_text(tail[1]) else None


def _find_fragment_on_next_line(data: bytes, start: int, end: int) -> Span | None:
    line_end = _LINE_END.match(data, end)
    if not line_end:
        return None
    next_line = data[line_end.end() : line_end.end() + _MAX_LINE_BYTES].partition(b"\n")[0]
    message_start, _ = find_message_span(next_line)
    fragment = _NEXT_FRAGMENT.match(next_line, message_start) or _NEXT_FRAGMENT.match(next_line)
    if not fragment:
        return None
    line = get_line_before(data, end, _MAX_LINE_BYTES)
    width = _count_columns(line)
    is_boxed = bool(re.search(_BORDER, line_end[0]))
    is_full_width = (
        width >= _MIN_WRAP_COLUMNS
        and _count_columns(next_line.rstrip()) <= width + len(line_end[0]) - 1
    )
    if not (is_boxed or is_full_width) or _count_columns(next_line[: fragment.end(1)]) > width:
        return None
    if is_boxed and len(re.findall(_BORDER, line)) != len(
        re.findall(_BORDER, next_line[: fragment.start(1)])
    ):
        return None  # the fragment is in another table column
    next_byte = next_line[fragment.end(1) : fragment.end(1) + 1]
    closes_quote = next_byte in (b"'", b'"') and line.count(next_byte) % 2 == 1
    if closes_quote or not (
        _is_dictionary_text(fragment[1]) or _is_unrelated_value(data[start:end], fragment[1])
    ):
        return line_end.end() + fragment.start(1), line_end.end() + fragment.end(1)
    return None


def _is_dictionary_text(fragment: bytes) -> bool:
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", fragment.decode())
    return bool(_WORD_OR_NUMBER.fullmatch(fragment)) and all(map(is_familiar, words))


def _is_unrelated_value(previous_fragment: bytes, fragment: bytes) -> bool:
    """Return whether `fragment` is a file name, an identifier, or a hash after non-hex text.

    Such a value does not continue the token in `previous_fragment`.
    """
    is_identifier = re.search(rb"[a-z]{3}[_./][a-z]{2}", fragment) and not re.search(
        rb"[a-z][A-Z]", fragment
    )
    is_hash = re.fullmatch(rb"[0-9a-f-]{7,}", fragment) and re.search(
        rb"[g-zA-Z]", previous_fragment[-SAMPLE_BYTES:]
    )
    return bool(is_identifier or is_hash)


def _count_columns(text: bytes) -> int:
    return len(text.decode(errors="replace"))


def get_samples(secret: bytes) -> set[bytes]:
    """Return substrings of `secret`, each `SAMPLE_BYTES` long, by which to search for fragments.

    Both ends of `secret`, and every fragment of twice that length, contain a sample.
    """
    if len(secret) < _MIN_SAMPLED_SECRET_BYTES:
        return set()
    starts = (*range(0, len(secret) - SAMPLE_BYTES, SAMPLE_BYTES), len(secret) - SAMPLE_BYTES)
    return {secret[start : start + SAMPLE_BYTES] for start in starts}


def find_fragment_spans(data: bytes, position: int, secret: bytes) -> list[Span]:
    """Return the span of the fragment of `secret` that has a sample at `position` in `data`.

    Adjacent fragments across a line wrap or an ellipsis are included.
    """
    offset = secret.find(data[position : position + SAMPLE_BYTES])
    if offset < 0 or data.startswith(secret, position - offset):  # not a fragment
        return []
    start = position - count_common_prefix(
        data[max(position - offset, 0) : position][::-1], secret[:offset][::-1]
    )
    end = position + count_common_prefix(data[position : position + len(secret)], secret[offset:])
    head = secret[: offset - (position - start)]
    tail = secret[offset + end - position :]
    adjacent_spans = [*_find_wrapped_head(data, start, head), *_find_wrapped_tail(data, end, tail)]
    ellipsis_tail = _ELLIPSIS_TAIL.match(data, end)
    is_complete = len(adjacent_spans) == bool(head) + bool(tail)
    if is_complete or _is_distinctive_fragment(data, start, end):
        if ellipsis_tail and ellipsis_tail[1] in tail:
            adjacent_spans.append(ellipsis_tail.span(1))
        return [(start, end), *adjacent_spans]
    return []


def _is_distinctive_fragment(data: bytes, start: int, end: int) -> bool:
    """Return whether `data[start:end]` is distinctive enough to redact by itself.

    A secret may contain words or a service prefix, which are not sensitive elsewhere.
    """
    neighbours = data[max(start - 1, 0) : start] + data[end : end + 1]
    is_whole_word = not any(byte in ALNUM for byte in neighbours)
    return (is_whole_word or end - start >= _MIN_SUBSTRING_BYTES) and is_random_value(
        data[start:end]
    )


def _find_wrapped_head(data: bytes, start: int, head: bytes) -> Iterator[Span]:
    search_start = max(start - _MAX_LINE_BYTES - len(head), 0)
    offset = data.rfind(head, search_start, start) if head else -1
    while offset >= 0:
        if _is_fragment_separator(data[offset + len(head) : start]):
            yield offset, offset + len(head)
            return
        offset = data.rfind(head, search_start, offset)


def _find_wrapped_tail(data: bytes, end: int, tail: bytes) -> Iterator[Span]:
    search_end = end + _MAX_LINE_BYTES + len(tail)
    offset = data.find(tail, end, search_end) if tail else -1
    while offset >= 0:
        if _is_fragment_separator(data[end:offset]):
            yield offset, offset + len(tail)
            return
        offset = data.find(tail, offset + 1, search_end)


def _is_fragment_separator(gap: bytes) -> bool:
    """Return whether `gap` is only an ellipsis, or a line ending and the next line's margin."""
    if gap in (b"...", "…".encode()):
        return True
    line_end = _LINE_END.match(gap)
    if not line_end:
        return False
    margin = gap[line_end.end() :]
    margin = margin[find_message_span(margin)[0] :]
    return not re.search(rb"[A-Za-z0-9\n]", re.sub(rb"^\w{4}: ", b"", margin))
