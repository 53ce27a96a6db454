"""Decide which numbers are data, and which are measurements, counts or shapes."""

import re
from collections.abc import Iterator
from itertools import pairwise

from bundler.logs.spans import Span
from bundler.model.regex import LazyRegex
from bundler.redact.fields.labels import (
    LabelKind,
    classify_label,
    is_record_noun,
    mentions_measurement,
    mentions_metric,
    mentions_quantity,
)
from bundler.redact.fields.syntax import get_last_word
from bundler.vocabulary.words import is_technical_word, iter_words

_AMOUNT = LazyRegex(rb"(?:\d{3,}|\d{1,3}(?:,\d{3})+)\.\d\d")
_UNIT = LazyRegex(
    rb" ?(?i:(?:[kmgt]i?b|b|[num]?s|hz)\b|byte|(?:milli|micro|nano)?sec|flop|token|param"
    rb"|element|cycle|sample|step|instruction|rows\b)"
)
_CURRENCY = LazyRegex(rb"(?:\$|USD ?|EUR ?)$")
_DATA_NUMBER = LazyRegex(rb"(?!\d+\.\d+\.)(?:\D*\d){4}")  # long, and no version
# Five digits or more, and no part of a time, a version, a date or an identifier.
_PRECISE_NUMBER = LazyRegex(
    rb"(?<![\w./+])(?<!\d[:-])(?:(?=\d{5})|(?<![,\[])(?=(?:\.?\d){5}|\d{1,3},\d{3}(?!\d)(?<!\b\d,\d{3}(?![.,]\d))))"
    rb"\d++(?:,\d{3}(?!\d))*+(?:\.\d++)?(?![\w/%]|[.:-]\d)"
)
_LARGE_NUMBER_OR_DATE = LazyRegex(
    rb"(?=\d\d|\d,)%b|(?<![\w/.-])(?:\d\d?/\d\d?/|\d\d\.\d\d\.)\d{4}(?![\w/.-]|,? \d\d?:)"
    % _PRECISE_NUMBER.pattern
)
_MONTH = rb"(?:Jan|Feb|Mar|Apr|May|Ju[nl]|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
# A date without a time of day is no timestamp.
_DATE = LazyRegex(
    rb"""(?x) (?<![\w./+-]) (?: \d{4}[-/]\d\d[-/]\d\d | \d\d/\d\d/\d\d(?![ ]\w)
      | (?:\d\d?/\d\d?/|\d\d\.\d\d\.|\d\d-\d\d-)\d{4}
      | \d\d?[ -]%b[ -]\d{4} | %b[ ]\d\d?,?[ ]\d{4} )
    (?![\w/+-]|\.\w|,?[ ]+(?:at[ ])?\d\d?:)"""
    % (_MONTH, _MONTH)
)
_RELEASE_LABEL = LazyRegex(rb"(?i)(?<![a-z])(?:version|release|buil[dt]|nightly|deprecat|removed)")
_DATE_LABEL = LazyRegex(rb"(?i)(?<![a-z])(?:date|birth|born|dob|created)|(?-i:Date)")
_COMPACT_DATE_LENGTH = len("YYYYMMDD")
# As telephone, card and insurance numbers are written.
_GROUPED_NUMBER = LazyRegex(
    rb"""(?x) (?<![\w.:/-]) (?: (?=(?:[ ]?\d){9}) \d{1,5}(?:[ ]\d{2,6}){2,}+ | \d{4,5}[ ]\d{6}
    | \d{1,3}(?:[ ]\d{3}){2} | \d{1,3}\.\d{3}\.\d{3}-\d\d? ) (?![\w/%]|[.:-]\d)"""
)
_DATE_CALL = LazyRegex(rb"(?<=\bdate\()\d+, \d+, \d+")
_DECIMAL_COMMA_AMOUNT = LazyRegex(rb"(?<![\w.,])\d{1,3}(?:\.\d{3})+,\d\d(?![\w.])")
_MISSING_KEY = LazyRegex(rb"(?<=KeyError: )\d{4,}$")
_SQL_PARAMETERS = b"[parameters: "
_AGGREGATE = LazyRegex(rb"(?i)total|sum|limit|max|min")  # of money as often as of a metric
_ID_LABEL = LazyRegex(rb"(?i)(?P<noun>[a-z]*)[\W_]*(?<![a-z])ids?\b[\W\d]*$")
_TECHNICAL_ID_NOUN = LazyRegex(rb"(?i)job|task|run|block|exec|channel|stream|queue|event|nc|comm")
_ERROR_TYPE = LazyRegex(
    rb"\w*(?:Error|Exception)\b|\bassert\b|\b(?i:error|invalid|unknown|failed)\b"
)
# A port, a line number, a process id in a tag, or a dimension.
_STRUCTURAL_PREFIX = LazyRegex(rb"(?:[\w\x01\x03\]]:|[\w\x01\x03]\[|\dx|[*^] ?)$")
_SHAPE = LazyRegex(rb"[(\[](?:-?\d+, ?)*-?\d+,?[)\]]")
_COUNTED_NOUN = LazyRegex(rb" (?:[a-z-]+ )?[a-z]{2,}[^\Wsui]s\b")
_DATA_FRAME_ROW = LazyRegex(rb"\d{1,5}(?:[ ]{2,}|\t)(?P<cells>\S.*)")
_NUMBER = rb"[-+]?(?:\d++(?:\.\d*+)?(?:e[-+]?\d++)?|nan|inf)"
# In brackets, or alone on a line that continues such a list.
NUMBER_LIST = LazyRegex(
    rb"(?:\[|^(?=[ ]{2}))[\[ ]*+(?P<numbers>%b(?:(?:[ ,\[\]]|\.\.\.)++%b)++)(?=[ ,.]*+(?:\]|$))"
    % (_NUMBER, _NUMBER)
)
_TENSOR = LazyRegex(rb"(?i)(?:tensor|array)\([\[ ]*$")
_DATA_LABEL = LazyRegex(
    rb"""(?ix) (?<!stop_) (?<!eos_)
    (?: (?:input|output|generated?|token|prompt|label|target|user|item)_ids | labels | tokens
      | sequences | embeddings? | features | vector | values ) \W*$"""
)
_HARMLESS_LABEL = LazyRegex(
    rb"(?i)(?:stride|bucket|group|device|core|beta|mesh|ratio|num_\w+)(?:_pair|_size)?s?$"
)
_LABEL_BYTES = 48
_MIN_DATA_DIGITS = 3
_RECORD_CONTEXT_WORDS = 2
_MAX_SHAPE_LENGTH = 4
_MAX_SIZE_DIGITS = 20
_MIN_SIZE_ALIGNMENT = 1024
_MAX_SIZE_FACTOR = 15  # round decimal numbers have larger odd factors: 25600 is 25 * 1024


def is_typical_size(number: bytes) -> bool:
    """Return whether `number` is a small multiple of a large power of two, such as 32768 or 14336.

    Data seldom has such a value. The editor applies this test to each line of a template.
    """
    if not (number.isdigit() and len(number) <= _MAX_SIZE_DIGITS and (value := int(number))):
        return False
    power_of_two = value & -value
    return power_of_two >= _MIN_SIZE_ALIGNMENT and value // power_of_two <= _MAX_SIZE_FACTOR


def is_private_number(text: bytes, span: Span, *, is_long: bool, is_message: bool) -> bool:
    """Return whether the number at `span` of `text` is data. A long one must be shown not to be."""
    start, end = span
    before = text[max(start - _LABEL_BYTES, 0) : start]
    label = get_last_word(before, 0, len(before))
    has_unit = bool(_UNIT.match(text, end))
    if is_long:
        is_personal = classify_label(label) is LabelKind.PERSONAL
        if end - start == _COMPACT_DATE_LENGTH and not has_unit:
            is_string = before.endswith((b"'", b'"')) and not mentions_quantity(label)
            is_personal = is_personal or is_string or bool(_DATE_LABEL.search(before))
        return is_personal or not (has_unit or mentions_quantity(before))
    if end - start < _MIN_DATA_DIGITS:
        return False
    if is_message and not has_unit and _is_interpolated_data(text[start:end], before, label):
        return True
    adjacent_word = before.rstrip(b" #:=").rpartition(b" ")[2]
    if (
        end - start > _MIN_DATA_DIGITS
        and not has_unit
        and _is_record_number(text[start:end], before)
    ):
        return True
    return classify_label(adjacent_word) is LabelKind.PERSONAL or bool(_CURRENCY.search(before))


def _is_record_number(number: bytes, before: bytes) -> bool:
    """Return whether the last words of `before` name a record, as in `account ending 4821`."""
    words = before.split()[-_RECORD_CONTEXT_WORDS:]
    is_integer = number.replace(b"-", b"").isdigit()
    return (
        is_integer
        and any(map(is_record_noun, words))
        and not mentions_measurement(b" ".join(words))
    )


def _is_interpolated_data(number: bytes, before: bytes, label: bytes) -> bool:
    """Return whether `number` in a message is an amount, or a string that the job read."""
    if mentions_quantity(before.rpartition(b":")[2]):
        return False
    if before.endswith((b"'", b'"')) and not mentions_quantity(label):
        return bool(_DATA_NUMBER.match(number))
    return bool(_AMOUNT.fullmatch(number)) and not mentions_measurement(before)


def is_interpolated_data_number(text: bytes, span: Span, expression: bytes) -> bool:
    """Return whether the number at `span` of `text`, the value of `expression`, is data."""
    start, end = span
    if classify_label(expression) is LabelKind.PERSONAL:
        return True
    context = expression + b" " + _ERROR_TYPE.sub(b"", text[max(start - _LABEL_BYTES, 0) : start])
    is_quantity = _UNIT.match(text, end) or _COUNTED_NOUN.match(text, end)
    is_precise = bool(_DATA_NUMBER.match(text[start:end])) and text[start + 1] != ord(".")
    return is_precise and not (is_quantity or _is_technical_context(context))


def is_data_list(match: re.Match[bytes]) -> bool:
    """Return whether a match of `NUMBER_LIST` holds a tensor's values or token ids."""
    start = match.start("numbers")
    before = match.string[max(start - _LABEL_BYTES, 0) : start]
    numbers = re.findall(rb"\d[\d.]*(?:e[-+]?\d+)?", match["numbers"][:4000])
    if _TENSOR.search(before):
        return bool(numbers)
    if len(numbers) < 3:
        return _has_record_id_label(before) and any(map(_PRECISE_NUMBER.match, numbers))
    label = get_last_word(before, 0, len(before))
    if _HARMLESS_LABEL.search(label):
        return False
    if _DATA_LABEL.search(before):
        return True
    if mentions_measurement(label):
        return False
    if b"." in numbers[0] and (b"," in match[0] or b"[" in match[0]):
        return True
    # Sizes and ranks are short or sorted. Token ids are neither.
    lengths = list(map(len, numbers))
    is_sorted = all(first <= second for first, second in pairwise(lengths))
    is_long = len(numbers) > _MAX_SHAPE_LENGTH and sum(length > 3 for length in lengths) > 1
    return b"[" in match[0] and ((is_long and not is_sorted) or min(lengths) > 4)


def iter_unexplained_numbers(text: bytes, start: int) -> Iterator[Span]:
    """Yield the precise numbers in `text[start:]` that no label or unit shows to be measurements."""
    for match in _PRECISE_NUMBER.finditer(text, start):
        before = text[max(match.start() - _LABEL_BYTES, start) : match.start()]
        is_labelled = (mentions_metric if _AMOUNT.fullmatch(match[0]) else mentions_measurement)(
            before
        )
        if not (is_labelled or _UNIT.match(text, match.end())):
            yield match.span()


def iter_data_numbers(text: bytes, *, is_message: bool) -> Iterator[Span]:
    """Yield the precise numbers and the dates in `text` that are not known to be harmless.

    The row of a DataFrame that has such a number is yielded whole.
    """
    for match in _LARGE_NUMBER_OR_DATE.finditer(text):
        if _UNIT.match(text, match.end()):
            continue
        if not is_message and (row := _DATA_FRAME_ROW.fullmatch(text)):
            yield row.span("cells")
            return
        if not _is_measurement(match, is_message):
            yield match.span()
    for pattern in (_DATE_CALL, _DECIMAL_COMMA_AMOUNT, _MISSING_KEY):
        yield from (match.span() for match in pattern.finditer(text))
    for match in _DATE.finditer(text):
        if not _RELEASE_LABEL.search(text, max(match.start() - _LABEL_BYTES, 0), match.start()):
            yield match.span()
    for match in _GROUPED_NUMBER.finditer(text):
        label = get_last_word(text, 0, match.start())
        if not (mentions_measurement(label) or _HARMLESS_LABEL.search(label)):
            yield match.span()


def _is_measurement(number: re.Match[bytes], is_message: bool) -> bool:
    """Return whether the text around `number` shows it to be a metric, a count or a dimension."""
    text, (start, end) = number.string, number.span()
    before = _ERROR_TYPE.sub(b"", text[max(start - _LABEL_BYTES, 0) : start])
    is_integer = number[0].replace(b",", b"").isdigit()
    if _SQL_PARAMETERS in before:
        return False
    if _AMOUNT.fullmatch(number[0]):
        return mentions_measurement(_AGGREGATE.sub(b"", before)) or _has_measurement_after(number)
    if _ID_LABEL.search(before):
        return not _has_record_id_label(before)
    if not is_integer and before.endswith(b"="):
        return True
    if _is_technical_context(before) or _STRUCTURAL_PREFIX.search(before):
        return True
    if is_message and _is_technical_context(text[end : end + _LABEL_BYTES]):
        return True
    opening = max(text.rfind(bracket, max(start - _LABEL_BYTES, 0), start) for bracket in b"([")
    shape = opening >= 0 and _SHAPE.match(text, opening)
    return is_integer and bool((shape and shape.end() > end) or _COUNTED_NOUN.match(text, end))


def _has_record_id_label(before: bytes) -> bool:
    """Return whether `before` ends with `id` or `ids`, and not of a device, a token or the like."""
    if not (label := _ID_LABEL.search(before)):
        return False
    noun = label["noun"].lower()
    is_technical = _TECHNICAL_ID_NOUN.fullmatch(noun) or is_technical_word(noun.decode())
    return noun == b"batch" or not is_technical


def _has_measurement_after(number: re.Match[bytes]) -> bool:
    next_words = number.string[number.end() : number.end() + _LABEL_BYTES].split()[:1]
    return any(map(mentions_measurement, next_words))


def _is_technical_context(text: bytes) -> bool:
    words = iter_words(text.decode(errors="replace"))
    return mentions_measurement(text) or any(map(is_technical_word, words))
