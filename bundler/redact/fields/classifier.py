"""Decide which parts of one field are not known to be harmless.

The text is *masked*: what was already found, and replacements of an earlier redaction, are
overwritten with `MASK` bytes, so that they count as harmless and offsets hold.
"""

from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple

from bundler.logs.spans import Span
from bundler.model.regex import LazyRegex
from bundler.redact.fields.labels import (
    LabelKind,
    classify_label,
    is_known_label,
    is_record_noun,
    mentions_measurement,
)
from bundler.redact.fields.numbers import (
    is_private_number,
)
from bundler.redact.fields.syntax import Field, Separator, get_last_word
from bundler.redact.fields.tokens import (
    TOKEN,
    Exposure,
    TokenClass,
    classify_token,
    is_compound_keyword,
)
from bundler.redact.rules.rule import Category
from bundler.redact.rules.secret_names import Confidence, classify_key_name
from bundler.redact.vocabulary import COMMON_WORDS

MASK = b"\x01"
PATH_MASK = b"\x03"  # for a path or a URL, which marks its text as technical
PERSONAL_MASK = b"\x02"  # for an e-mail address, which marks its row as a person's record
MAX_STATUS_WORDS = 4  # a longer text is a sentence, unless it has a technical word
METRIC = LazyRegex(
    rb"\s*(?:[A-Za-z][\w/.-]* +[-+]?\d|[-+]?[\d.]+ ?(?:%|[A-Za-z/]{1,6}\s*$)|\d+/\d)"
)

_MAX_UNKNOWN_SHARE_IN_MESSAGE = 1 / 2
_MAX_UNKNOWN_SHARE_IN_PRINT = 1 / 10
_MAX_TEXT_BYTES = 16_000  # no status line or message has a longer field
_MIN_PERSONAL_DIGITS = 2
_NULL_VALUES = frozenset(b"none null nil true false nan inf str int float bool any".split())
_CODE_NAME = LazyRegex(rb"[a-z_][a-z0-9]*(?:(?:[_.]+|::)[a-z0-9]+)+")
_CODE = LazyRegex(rb"(?=.*\d)(?=.*[A-Za-z])[\w-]{5,}")
_SHORT_NAME = LazyRegex(
    rb"(?!No|On|Ok|In|Up|To|Of|Is|If|Id|Op|Or|As|At|By|It|An|Gi|Mi|Ki)[A-Z][a-z]"
)
# Sentences have these words, and status texts seldom do.
_CLAUSE_WORDS = frozenset(
    b"is are was were has have had will would must should we us our you your they their them "
    b"please who why how what".split()
)
_ARTICLES = frozenset((b"the", b"a", b"an"))
_FUNCTION_WORDS = _CLAUSE_WORDS.union(b"the of to with for that this it can".split())
_MAX_WORDS_PER_TECHNICAL_WORD = 3  # under a label that announces data
_PLAIN_WORDS = LazyRegex(rb"[A-Za-z]++(?:,? (?:[A-Za-z]++|\d++)){%d,}+\.?" % MAX_STATUS_WORDS)
_SMALL_NUMBER = LazyRegex(rb"-?\d\d?(?:\.\d+)?")


class PrivateField(NamedTuple):
    """A span to replace: a name with a pseudonym, anything else with a marker."""

    start: int
    end: int
    category: Category
    is_value: bool = False  # a whole value, so probably a name wherever else it occurs


# Classifies the text in a string, at a span, given whether that text is a message.
type NestedClassifier = Callable[[Span, bool], list[PrivateField]]


def is_word_sequence(words: list[bytes]) -> bool:
    """Return whether `words` read as natural language, and not as names of options or columns."""
    ordinary_count = sum(classify_token(word) == TokenClass(Exposure.FAMILIAR) for word in words)
    return 2 * ordinary_count > len(words) or not _FUNCTION_WORDS.isdisjoint(
        map(bytes.lower, words)
    )


class _Token(NamedTuple):
    start: int
    end: int
    token_class: TokenClass


class FieldClassifier:
    """Classifies the fields of `text`. Without `classify_nested`, no quoted text is harmless."""

    def __init__(
        self, text: bytes, is_message: bool, classify_nested: NestedClassifier | None
    ) -> None:
        self._text = text
        self._is_message = is_message
        self._classify_nested = classify_nested

    def classify_field(self, field: Field, *, is_first: bool) -> list[PrivateField]:
        """Return what must be replaced in `field`. `is_first` marks the start of a message."""
        if field.end - field.start > _MAX_TEXT_BYTES and not (field.is_quoted and self._is_message):
            is_masked = not self._text[field.start : field.end].strip(MASK + PATH_MASK + b" ")
            return [] if is_masked else [PrivateField(field.start, field.end, "data")]
        if self._is_small_number(field) or not (tokens := self._tokenize(field)):
            return []
        is_single = len(tokens) == 1
        if field.is_key and is_single:
            return self._classify_key(tokens[0])
        if is_single and self._is_chosen_name(tokens[0]):
            return [PrivateField(tokens[0].start, tokens[0].end, "name", is_value=True)]
        label_kind = classify_label(field.label)
        if is_single or (field.is_quoted and b" " not in self._text[field.start : field.end]):
            is_value = field.is_quoted or bool(field.label) or field.separator is not Separator.NONE
            is_value = is_value and not (is_first and not field.is_quoted)
            if is_value:
                return self._classify_value(field, tokens, label_kind)
        if field.is_quoted:
            return self._classify_quoted_text(field, tokens, label_kind)
        return self._classify_free_text(field, tokens, label_kind, is_first=is_first)

    def starts_prompt(self, field: Field) -> bool:
        """Return whether `field` starts an unquoted prompt or answer, which ends with the line."""
        if field.end - field.start > _MAX_TEXT_BYTES:
            return False
        if field.is_quoted or field.depth or classify_label(field.label) is not LabelKind.TEXT:
            return False
        tokens = self._tokenize(field)
        word_count = sum(token.token_class.exposure is not Exposure.NUMBER for token in tokens)
        is_error = self._is_message or self._text.lstrip().lower().startswith(b"error")
        is_complaint = is_error and any(token.token_class.is_technical for token in tokens)
        return word_count > 1 and not is_complaint and not self._is_count(field, tokens)

    def get_outer_span(self, first: Field, last: Field) -> Span:
        """Return the span from `first` to `last`, with their quotes and without outer spaces."""
        start, end = first.start - first.is_quoted, min(last.end + last.is_quoted, len(self._text))
        text = self._text[start:end]
        return end - len(text.lstrip()), start + len(text.rstrip())

    def _is_count(self, field: Field, tokens: list[_Token]) -> bool:
        return tokens[0].token_class.exposure is Exposure.NUMBER or bool(
            METRIC.match(self._text, field.start)
        )

    def _is_small_number(self, field: Field) -> bool:
        """Return whether `field` is a metric's value, as most fields are. This only saves time."""
        is_small = not field.is_quoted and _SMALL_NUMBER.fullmatch(
            self._text, field.start, field.end
        )
        return bool(is_small) and classify_label(field.label) is not LabelKind.PERSONAL

    def _is_chosen_name(self, token: _Token) -> bool:
        """Return whether `token` is an identifier with an ordinary word that no public API uses."""
        exposure, _, unknown_spans = token.token_class
        return exposure is Exposure.FAMILIAR and bool(unknown_spans) and not self._is_message

    def _tokenize(self, field: Field) -> list[_Token]:
        matches = TOKEN.finditer(self._text, field.start, field.end)
        return [_Token(*match.span(), classify_token(match[0])) for match in matches]

    def _classify_key(self, token: _Token) -> list[PrivateField]:
        if token.token_class.exposure in (Exposure.NUMBER, Exposure.LONG_NUMBER):
            return [self._replace_tokens([token])] if self._is_private_number(token) else []
        key = self._text[token.start : token.end]
        if is_known_label(key) or token.token_class.exposure is Exposure.FAMILIAR:
            return []
        names = self._replace_unknown_words(token)
        if not self._text.startswith(b"=", token.end):
            return names
        return [
            name for name in names if not is_compound_keyword(self._text[name.start : name.end])
        ]

    def _classify_value(
        self, field: Field, tokens: list[_Token], label_kind: LabelKind
    ) -> list[PrivateField]:
        """Classify a value without spaces. It stays or goes as a whole."""
        value = self._text[tokens[0].start : tokens[-1].end]
        exposure = max(token.token_class.exposure for token in tokens)
        if value.lower() in _NULL_VALUES:
            return []
        if exposure in (Exposure.NUMBER, Exposure.LONG_NUMBER):
            is_private = any(map(self._is_private_number, tokens)) or (
                label_kind is LabelKind.PERSONAL and len(value) >= _MIN_PERSONAL_DIGITS
            )
            return [self._replace_tokens(tokens)] if is_private else []
        match label_kind:
            case LabelKind.TEXT if field.is_quoted:
                return [PrivateField(field.start, field.end, "prompt")]
            case LabelKind.PERSONAL:
                is_private = value.lower() not in COMMON_WORDS
            case LabelKind.NAME:
                is_private = exposure > Exposure.PUBLIC or self._is_short_name_or_id(field, value)
            case _:
                is_private = exposure > Exposure.FAMILIAR
        if not is_private:
            return []
        is_code = not field.is_quoted or (self._is_message and _CODE_NAME.fullmatch(value))
        if is_code and not field.label and exposure is Exposure.UNKNOWN_IDENTIFIER:
            return [name for token in tokens for name in self._replace_unknown_words(token)]
        start, end = (
            (field.start, field.end) if field.is_quoted else self.get_outer_span(field, field)
        )
        if classify_key_name(field.label) >= Confidence.STRONG:
            return [PrivateField(start, end, "secret")]
        return [PrivateField(start, end, "name" if value.isascii() else "data", is_value=True)]

    def _is_short_name_or_id(self, field: Field, value: bytes) -> bool:
        is_id = field.label.lower() == b"id" and _CODE.fullmatch(value)
        return bool(is_id or _SHORT_NAME.fullmatch(value))

    def _classify_quoted_text(
        self, field: Field, tokens: list[_Token], label_kind: LabelKind
    ) -> list[PrivateField]:
        whole = [PrivateField(field.start, field.end, "data")]
        if label_kind is LabelKind.TEXT and not self._is_error_text(tokens):
            return [PrivateField(field.start, field.end, "prompt")]
        if (
            label_kind is LabelKind.PERSONAL
            or not self._classify_nested
            or self._is_quoted_phrase(field)
            or (label_kind is not LabelKind.MESSAGE and self._is_printed_sentence(field))
        ):
            return whole
        is_technical = self._is_technical(field, tokens)
        is_error = label_kind is LabelKind.MESSAGE or self._text.endswith(
            (b"Error(", b"Exception(", b"warn("), 0, field.start - 1
        )
        is_generic = label_kind is not LabelKind.CONTENT and self._is_generic_phrase(tokens)
        if not (is_technical or is_generic or (is_error and label_kind is not LabelKind.MESSAGE)):
            return whole
        results = self._classify_nested((field.start, field.end), is_error or self._is_message)
        return results if is_error or not results else whole

    def _is_quoted_phrase(self, field: Field) -> bool:
        """Return whether the string `field` is a short phrase of natural language, and no error's text."""
        label = get_last_word(self._text, 0, field.start)
        words = self._text[field.start : field.end].replace(b",", b"").rstrip(b".?!").split()
        return (
            classify_label(label) is not LabelKind.MESSAGE
            and all(map(bytes.isalpha, words))
            and len(words) <= MAX_STATUS_WORDS
            and is_word_sequence(words)
        )

    def _is_printed_sentence(self, field: Field) -> bool:
        """Return whether `field` is a record's value of only words, even if some are technical."""
        is_value = field.separator is Separator.ASSIGNMENT and field.depth > 0
        has_only_words = _PLAIN_WORDS.fullmatch(self._text, field.start, field.end)
        return is_value and not self._is_message and bool(has_only_words)

    def _is_technical(self, field: Field, tokens: list[_Token]) -> bool:
        has_path = PATH_MASK in self._text[field.start : field.end]
        has_technical_word = any(token.token_class.is_technical for token in tokens)
        return has_path or (has_technical_word and not self._is_prose(field, tokens))

    def _is_error_text(self, tokens: list[_Token]) -> bool:
        return self._text.endswith((b"Error", b"Exception"), 0, tokens[0].end)

    def _is_generic_phrase(self, tokens: list[_Token]) -> bool:
        text = self._text[tokens[0].start : tokens[-1].end]
        exposure = max(token.token_class.exposure for token in tokens)
        return len(tokens) < MAX_STATUS_WORDS and exposure <= Exposure.PUBLIC and not text.istitle()

    def _classify_free_text(
        self, field: Field, tokens: list[_Token], label_kind: LabelKind, *, is_first: bool
    ) -> list[PrivateField]:
        words = [token for token in tokens if token.token_class.exposure is not Exposure.NUMBER]
        proper_nouns = self._find_proper_nouns(field, tokens)
        private = [
            token
            for index, token in enumerate(tokens)
            if self._is_private_token(tokens, index) or token in proper_nouns
        ]
        names = [
            name
            for token in words
            if token.token_class.exposure is Exposure.UNKNOWN_IDENTIFIER
            or self._is_chosen_name(token)
            for name in self._replace_unknown_words(token)
        ]
        is_constant = self._is_message and (is_first or not self._follows_colon(field))
        is_technical = self._is_technical(field, tokens)
        is_personal = any(token.token_class.exposure is Exposure.PERSONAL for token in private)
        is_data = label_kind in (LabelKind.CONTENT, LabelKind.PERSONAL)
        max_words = 1 if is_data and not self._is_count(field, tokens) else MAX_STATUS_WORDS
        is_status = len(words) <= 1 or (
            len(words) <= max_words and not self._is_prose(field, tokens)
        )
        if not private and (is_constant or is_technical or is_status):
            return names
        max_share = (
            _MAX_UNKNOWN_SHARE_IN_MESSAGE if self._is_message else _MAX_UNKNOWN_SHARE_IN_PRINT
        )
        is_mostly_known = is_technical and len(private) <= max_share * len(words)
        has_only_numbers = private and all(
            token.token_class.exposure in (Exposure.NUMBER, Exposure.LONG_NUMBER)
            for token in private
        )
        if (
            is_constant
            or len(tokens) == 1
            or (not is_personal and (is_mostly_known or has_only_numbers))
        ):
            return names + self._replace_runs(tokens, private)
        return [PrivateField(*self.get_outer_span(field, field), "data")]

    def _is_prose(self, field: Field, tokens: list[_Token]) -> bool:
        """Return whether `field` is a plain sentence, although it has a technical word.

        It is one if its ordinary words, or its pronouns and auxiliary verbs, outnumber its technical
        words; or if it is a cell of TSV or CSV.
        """
        words = [
            self._text[start:end].lower()
            for start, end, token_class in tokens
            if token_class.exposure is not Exposure.NUMBER
        ]
        if not all(map(bytes.isalpha, words)):
            return False
        is_cell = self._text.endswith((b"\t", b","), 0, field.start)
        if is_cell and len(words) == len(tokens) > 2 and self._text[: field.start].strip():
            return True
        is_content = classify_label(field.label) is LabelKind.CONTENT
        if self._is_message and not is_content:
            return False
        classes = [token.token_class for token in tokens]
        technical_count = sum(is_technical for _, is_technical, _ in classes)
        clause_count = sum(word in _CLAUSE_WORDS for word in words)
        if len(words) <= MAX_STATUS_WORDS and not technical_count:
            return clause_count > 0 and len(words) > 2
        is_long = len(words) > max(
            MAX_STATUS_WORDS, _MAX_WORDS_PER_TECHNICAL_WORD * technical_count
        )
        if is_content and is_long and len(words) == len(tokens):
            return True
        clause_count += sum(word in _ARTICLES for word in words) if clause_count else 0
        ordinary_count = classes.count(TokenClass(Exposure.FAMILIAR))
        return max(clause_count, ordinary_count * (len(words) == len(tokens))) > technical_count

    def _follows_colon(self, field: Field) -> bool:
        return field.separator is Separator.ASSIGNMENT and not self._text.endswith(
            b"=", 0, field.start
        )

    def _is_private_token(self, tokens: list[_Token], index: int) -> bool:
        token = tokens[index]
        match token.token_class.exposure:
            case Exposure.NUMBER | Exposure.LONG_NUMBER:
                return self._is_private_number(token)
            case Exposure.PUBLIC | Exposure.FAMILIAR if index:
                text = self._text[token.start : token.end]
                previous = self._text[tokens[index - 1].start : token.start]
                if is_record_noun(previous.rstrip(b" #")) and _CODE.fullmatch(text):
                    return True
                # A capital inside a sentence makes a word a name.
                is_ordinary = token.token_class == TokenClass(Exposure.FAMILIAR)
                is_name = (is_ordinary and text.istitle()) or _SHORT_NAME.fullmatch(text)
                return bool(is_name) and previous.islower() and previous.rstrip()[-1:].isalpha()
        return token.token_class.exposure >= Exposure.UNKNOWN

    def _find_proper_nouns(self, field: Field, tokens: list[_Token]) -> set[_Token]:
        """Return the runs of two or more capitalised ordinary words inside a sentence."""
        nouns: set[_Token] = set()
        for is_capitalised, group in groupby(tokens, self._is_capitalised):
            if not is_capitalised or len(run := list(group)) < 2:
                continue
            start, end = run[0].start, run[-1].end
            before = self._text[max(field.start, start - 2) : start]
            is_inside = before.islower() and before.endswith(b" ")
            is_technical = any(token.token_class.is_technical for token in run)
            if is_inside and not (is_technical or mentions_measurement(self._text[start:end])):
                nouns.update(run)
        return nouns

    def _is_capitalised(self, token: _Token) -> bool:
        word = self._text[token.start : token.end]
        return len(word) > 1 and word.istitle() and word.isalpha()

    def _replace_runs(self, tokens: list[_Token], private: list[_Token]) -> list[PrivateField]:
        """Replace the `private` tokens, with the words between two that are close together."""
        indexes = {token.start: index for index, token in enumerate(tokens)}
        runs: list[list[_Token]] = []
        for token in private:
            if runs and indexes[token.start] - indexes[runs[-1][-1].start] <= MAX_STATUS_WORDS - 1:
                runs[-1].append(token)
            else:
                runs.append([token])
            if token.token_class.exposure is Exposure.PERSONAL:  # the rest is a quoted sentence
                runs[-1].append(tokens[-1])
                break
        return list(map(self._replace_tokens, runs))

    def _replace_tokens(self, run: list[_Token]) -> PrivateField:
        is_word = len(run) == 1 and run[0].token_class.exposure in (
            Exposure.PUBLIC,
            Exposure.FAMILIAR,
            Exposure.UNKNOWN,
        )
        is_name = is_word and self._text[run[0].start : run[0].end].isascii()
        return PrivateField(run[0].start, run[-1].end, "name" if is_name else "data", is_name)

    def _replace_unknown_words(self, token: _Token) -> list[PrivateField]:
        spans = token.token_class.unknown_spans or ((0, token.end - token.start),)
        if (
            token.token_class.exposure < Exposure.UNKNOWN_IDENTIFIER
            and not token.token_class.unknown_spans
        ):
            return []
        return [
            PrivateField(token.start + start, token.start + end, "name") for start, end in spans
        ]

    def _is_private_number(self, token: _Token) -> bool:
        is_long = token.token_class.exposure is Exposure.LONG_NUMBER
        span = token.start, token.end
        return is_private_number(self._text, span, is_long=is_long, is_message=self._is_message)
