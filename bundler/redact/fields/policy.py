"""Decide which fields of a masked message to replace: each alone, or with its record or sentence."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from operator import attrgetter

from bundler.logs.spans import Span, merge_spans
from bundler.model.regex import LazyRegex
from bundler.redact.fields.classifier import (
    MAX_STATUS_WORDS,
    METRIC,
    PERSONAL_MASK,
    FieldClassifier,
    PrivateField,
    is_word_sequence,
)
from bundler.redact.fields.numbers import iter_data_numbers, iter_unexplained_numbers
from bundler.redact.fields.syntax import Field, Separator, get_last_word, split_fields
from bundler.redact.rules.rule import Category

_MAX_NESTING_DEPTH = 3
_VALUE_AFTER_KEY = LazyRegex(rb"""['"]?(?:[ ]*[:=|\t]|[ ]{2})""")
_WORD_LIST = LazyRegex(rb"""(?x) (?<=[\[({]) (?: \(? ['"][^'"<\[]{1,20}+['"] (?:[:,][ ]-?[\d.]++\)?)?  # with its count
    (?:,[ ]?|(?=[\])}])|$) ){3,}+""")
_DECIMAL_RUN = LazyRegex(rb"(?<![\w.])-?\d++\.\d++(?:(?:, ?| )-?\d++\.\d++(?![\w%]|\.\d))++")
_WORD = LazyRegex(rb"[A-Za-z][\w-]*")
_TOKENS_LABEL = LazyRegex(rb"(?i)(?:top|decoded|^)_?(?:token|word|piece)s$")
_CHAT_TURN = LazyRegex(
    rb"""(?x) (?: <\|im_start\|>[a-z]++ | <start_of_turn>[a-z]++ | <\|(?:end_header_id|user|assistant)\|>
    | \[/?INST\] | <</?SYS>> | \#\#\#[ ](?:Instruction|Input|Response): ) [ ]*
    (?P<turn> [\w\x80-\xff] (?:(?!<[|/<]|<end_|\[/?INST|\#\#\#).)* )"""
)


def find_private_fields(text: bytes, *, is_message: bool) -> list[PrivateField]:
    """Return the fields of the masked `text` that must be replaced.

    If `is_message`, a library or an exception wrote `text`, and its constant words stay.
    """
    turns = [PrivateField(*match.span("turn"), "prompt") for match in _CHAT_TURN.finditer(text)]
    fields = turns + list(_RowClassifier(text, is_message).classify_span(0, len(text)))
    fields += [
        PrivateField(*match.span(), "data")
        for match in _WORD_LIST.finditer(text)
        if is_word_sequence(words := _WORD.findall(match[0]))
        or (words and _TOKENS_LABEL.search(get_last_word(text, 0, match.start())))
    ]
    starts = [field.start for field in fields if field.is_value or field.category != "name"]
    starts += [key.start for key in fields if _VALUE_AFTER_KEY.match(text, key.end)]
    if starts:  # the line is a record, so a precise number in its remainder is one of its values
        numbers = iter_unexplained_numbers(text, min(starts))
        fields += [PrivateField(*span, "data") for span in numbers]
    numbers = iter_data_numbers(text, is_message=is_message)
    fields += [PrivateField(*span, "data") for span in numbers]
    return fields + _find_partly_private_vectors(text, fields)


def _find_partly_private_vectors(text: bytes, fields: list[PrivateField]) -> list[PrivateField]:
    """Return each run of decimal numbers, such as coordinates, that one of `fields` overlaps."""
    if not (spans := merge_spans((field.start, field.end) for field in fields)):
        return []
    return [
        PrivateField(*run.span(), "data")
        for run in _DECIMAL_RUN.finditer(text)
        if (count := bisect_left(spans, (run.end(),))) and spans[count - 1][1] > run.start()
    ]


def classify_string(
    text: bytes, span: Span, label: bytes, *, is_message: bool
) -> list[PrivateField]:
    """Return what must be replaced in the string literal whose content is at `span` of `text`."""
    field = Field(*span, True, Separator.NONE, label, 0)
    return _RowClassifier(text, is_message).fields.classify_field(field, is_first=False)


class _RowClassifier:
    """Classifies the fields of `text`, and widens a private one to the text that belongs to it."""

    def __init__(self, text: bytes, is_message: bool, nesting_depth: int = 0) -> None:
        self._text = text
        self._is_message = is_message
        self._nesting_depth = nesting_depth
        can_nest = nesting_depth < _MAX_NESTING_DEPTH
        self.fields = FieldClassifier(text, is_message, self._classify_nested if can_nest else None)

    def classify_span(self, start: int, end: int) -> Iterator[PrivateField]:
        is_first = True
        fields = split_fields(self._text, start, end)
        replaced_end = start
        for row in self._iter_rows(fields):
            if row[0].start < replaced_end:
                continue
            results = [
                private
                for field in row
                for private in self.fields.classify_field(
                    field, is_first=is_first and field is row[0]
                )
            ]
            is_first = is_first and self._is_error_type(row[0])
            category: Category = "prompt" if self.fields.starts_prompt(row[0]) else "data"
            if (
                category == "prompt"
                or self._has_sentence(row, results)
                or self._is_speaker(row[0], results)
            ):
                span = self.fields.get_outer_span(row[0], self._find_end_of_text(fields, row[-1]))
            elif self._is_record(row, results):
                span = self.fields.get_outer_span(row[0], row[-1])
            else:
                yield from results
                continue
            replaced_end = span[1]
            yield PrivateField(*span, category)

    def _has_sentence(self, row: list[Field], results: list[PrivateField]) -> bool:
        """Return whether unquoted text of `row` is a sentence of data, which may go on."""
        return any(
            not field.is_quoted and self._text.count(b" ", start, end) >= MAX_STATUS_WORDS
            for field in row
            for start, end, *_ in results
            if (start, end) == self.fields.get_outer_span(field, field)
        )

    def _is_speaker(self, field: Field, results: list[PrivateField]) -> bool:
        """Return whether `field` is private text before a colon, such as the author of a remark."""
        is_replaced = any(private.category == "data" for private in results)
        has_text = (
            self._text.startswith(b": ", field.end) and b" " in self._text[field.start : field.end]
        )
        return field.is_key and is_replaced and has_text and not self._is_message

    def _find_end_of_text(self, fields: list[Field], first: Field) -> Field:
        """Return the last field of the free text that `first` is in. A keyword or cell ends it."""
        last = first
        for field in fields[bisect_right(fields, first.start, key=attrgetter("start")) :]:
            is_keyword = field.is_key and self._text.startswith(b"=", field.end)
            if (
                is_keyword
                or field.depth < first.depth
                or b"|" in self._text[last.end : field.start]
            ):
                break
            last = field
        return last

    def _iter_rows(self, fields: list[Field]) -> Iterator[list[Field]]:
        """Group adjacent items, cells or clauses. A key or a metric belongs to no row."""
        row: list[Field] = []
        for field in fields:
            is_csv_cell = self._text.endswith(b",", 0, field.start)
            is_metric = not is_csv_cell and METRIC.match(self._text, field.start, field.end)
            is_alone = field.is_key or bool(is_metric)
            if row and (is_alone or field.separator not in (Separator.COMMA, Separator.CELL)):
                yield from self._split_key_and_value(row)
                row = []
            if is_alone:
                yield [field]
            else:
                row.append(field)
        if row:
            yield from self._split_key_and_value(row)

    def _split_key_and_value(self, row: list[Field]) -> list[list[Field]]:
        if len(row) != 2 or row[1].separator is not Separator.CELL or row[0].label:
            return [row]
        key, value = row
        label = get_last_word(self._text, key.start, key.end)
        return [[key._replace(is_key=True)], [value._replace(label=label)]]

    def _is_error_type(self, field: Field) -> bool:
        is_word = b" " not in self._text[field.start : field.end].strip(b"E ")
        return self._is_message and field.is_key and is_word and not field.is_quoted

    def _is_record(self, row: list[Field], results: list[PrivateField]) -> bool:
        """Return whether `row` is replaced as a whole, because one of its fields is private."""
        if len(row) < 2:
            return False
        is_csv = all(self._text.endswith(b",", 0, field.start) for field in row[1:])
        if self._is_message and not (row[0].depth or row[0].is_quoted or is_csv):
            return False  # the clauses of a sentence
        return PERSONAL_MASK in self._text[row[0].start : row[-1].end] or any(
            private.category != "name" or private.is_value for private in results
        )

    def _classify_nested(self, span: Span, is_message: bool) -> list[PrivateField]:
        inner = _RowClassifier(self._text, is_message, self._nesting_depth + 1)
        return list(inner.classify_span(*span))
