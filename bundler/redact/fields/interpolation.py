"""Find the values that the job's source code interpolates into a message.

A value of common words looks like status text, and only the source shows that it is data. The
constant text gets no exemption, because a job's literals hold names too.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from bundler.logs.spans import Span
from bundler.model.message_formats import MessageFormat
from bundler.model.regex import LazyRegex
from bundler.redact.fields.classifier import PrivateField
from bundler.redact.fields.labels import LabelKind, classify_label
from bundler.redact.fields.numbers import is_interpolated_data_number
from bundler.redact.fields.tokens import TOKEN, Exposure, classify_token
from bundler.redact.vocabulary import COMMON_WORDS

_WORD = LazyRegex(rb"[A-Za-z]{3,}")
_PLAIN_VALUE = LazyRegex(rb"""[ '"$]*+(?P<value>\w(?:[\w ,.'?!&-]*\w)?)[ '".?!]*""")
_EXCEPTION_VARIABLE = LazyRegex(rb"(?:str\(|repr\()?(?:e|ex|exc)\)?")
_STATUS_VALUES = COMMON_WORDS.union(b"true false none nan inf ok yes no on off pass done".split())
_MAX_MESSAGE_BYTES = 4000


class MessageFormats:
    """The formats of a job's messages, by the longest word of their constant text."""

    def __init__(self) -> None:
        self._formats: defaultdict[bytes, list[MessageFormat]] = defaultdict(list)

    def add_formats(self, formats: Iterable[MessageFormat]) -> None:
        for message_format in formats:
            if words := _WORD.findall(_encode_text(" ".join(message_format.constants))):
                self._formats[max(words, key=len)].append(message_format)

    def iter_private_fields(self, text: bytes, masked_text: bytes) -> Iterator[PrivateField]:
        """Yield the private values of each format that `text` has, unless they are masked."""
        if not self._formats or len(text) > _MAX_MESSAGE_BYTES:
            return
        for word in dict.fromkeys(_WORD.findall(text)):
            for constants, expressions in self._formats.get(word, ()):
                spans = _find_value_spans(text, constants)
                for span, expression in zip(spans, expressions, strict=False):
                    value = _PLAIN_VALUE.fullmatch(masked_text, *span)
                    if value and _is_private_value(value, _encode_text(expression)):
                        is_name = value["value"].replace(b"_", b"").replace(b"-", b"").isalpha()
                        yield PrivateField(*value.span("value"), "name" if is_name else "data")


def _encode_text(text: str) -> bytes:
    return text.encode(errors="replace")


def _find_value_spans(text: bytes, constants: tuple[str, ...]) -> list[Span]:
    """Return the spans between `constants` in `text`, or none unless they end `text` in order."""
    first, *middle, last = map(_encode_text, constants)
    first, last = first.lstrip(), last.rstrip()
    start = text.find(first)
    if start < 0 or text[:start][-1:].isalnum() or not text.rstrip().endswith(last):
        return []
    spans = []
    start += len(first)
    for constant in middle:
        if (end := text.find(constant, start)) < 0:
            return []
        spans.append((start, end))
        start = end + len(constant)
    return [*spans, (start, max(start, len(text.rstrip()) - len(last)))]


def _is_private_value(value: re.Match[bytes], expression: bytes) -> bool:
    """Return whether `value`, a match of `_PLAIN_VALUE`, is not known to be harmless."""
    label_kind = classify_label(expression)
    if label_kind is LabelKind.MESSAGE or _EXCEPTION_VARIABLE.fullmatch(expression):
        return False
    classes = list(map(classify_token, TOKEN.findall(value["value"])))
    if all(each.exposure in (Exposure.NUMBER, Exposure.LONG_NUMBER) for each in classes):
        return is_interpolated_data_number(value.string, value.span("value"), expression)
    if value["value"].lower() in _STATUS_VALUES:
        return False
    if label_kind in (LabelKind.TEXT, LabelKind.PERSONAL):
        return True
    words = [each for each in classes if each.exposure is not Exposure.NUMBER]
    if len(words) == 1 and label_kind not in (LabelKind.NAME, LabelKind.CONTENT):
        is_string = value.string.endswith((b"'", b'"'), 0, value.start("value"))
        is_generic = words[0].exposure is Exposure.PUBLIC and not (is_string or value[0].istitle())
        return not (is_generic or words[0].is_technical)
    return 2 * sum(each.is_technical for each in words) < len(words)
