"""The fields of source code and commands. Each identifier is one, so the structure stays."""

from collections.abc import Iterator

from bundler.model.regex import LazyRegex
from bundler.redact.fields.classifier import PrivateField
from bundler.redact.fields.numbers import iter_unexplained_numbers
from bundler.redact.fields.policy import classify_string, find_private_fields
from bundler.redact.fields.resources import iter_resource_names
from bundler.redact.fields.syntax import STRING, get_last_word
from bundler.redact.fields.tokens import TOKEN, Exposure, classify_token, is_compound_keyword
from bundler.redact.names.classifier import find_private_words_in_code

_STRING_OR_COMMENT = LazyRegex(rb"(?x) %b | (?<!\S)\#[ ](?P<comment>.*)" % STRING)
_SCRIPT_OPTION = LazyRegex(rb"(?:^|\s)(?:-[a-z]*c|--wrap)[ =]$")
_MESSAGE_CALL = LazyRegex(rb"\b(?:raise|assert|warn\w*|print|log\w*)\b")


def iter_private_code_fields(text: bytes, *, is_command: bool) -> Iterator[PrivateField]:
    """Yield what must be replaced in the masked line of code `text`.

    An identifier must consist of public words. In a command, familiar words stay too.
    """
    yield from _iter_fields(text, 0, len(text), is_command)
    if is_command:
        yield from iter_resource_names(text)


def _iter_fields(text: bytes, start: int, end: int, is_command: bool) -> Iterator[PrivateField]:
    is_message = bool(_MESSAGE_CALL.search(text, start, end))
    record_start = end  # the numbers after a private string belong to the same record
    for match in _STRING_OR_COMMENT.finditer(text, start, end):
        yield from _iter_private_identifiers(text, start, match.start(), is_command)
        if match["comment"] is not None:
            offset = match.start("comment")
            for field in find_private_fields(match["comment"], is_message=False):
                yield field._replace(start=field.start + offset, end=field.end + offset)
        elif is_command and _SCRIPT_OPTION.search(text, max(start - 1, 0), match.start()):
            yield from _iter_fields(text, *match.span("content"), is_command)
        else:
            is_assigned = is_command or text[start : match.start()].rstrip().endswith((b"=", b":"))
            label = get_last_word(text, 0, match.start()) if is_assigned else b""
            label = label or (b"message" if is_message else b"")
            fields = classify_string(text, match.span("content"), label, is_message=False)
            yield from fields
            if fields and not is_command:
                record_start = min(record_start, match.end())
        start = match.end()
    yield from _iter_private_identifiers(text, start, end, is_command)
    for span in iter_unexplained_numbers(text[:end], record_start):
        yield PrivateField(*span, "data")


def _iter_private_identifiers(
    text: bytes, start: int, end: int, is_command: bool
) -> Iterator[PrivateField]:
    if is_command:
        spans = []
        for token in TOKEN.finditer(text, start, end):
            exposure, _, unknown_spans = classify_token(token[0])
            if exposure in (Exposure.UNKNOWN, Exposure.UNKNOWN_IDENTIFIER):
                offset = token.start() - start
                whole = ((0, len(token[0])),)
                spans += [(offset + first, offset + last) for first, last in unknown_spans or whole]
    else:
        spans = list(find_private_words_in_code(text[start:end]))
    for word_start, word_end in spans:
        word = text[start + word_start : start + word_end]
        if not (text.startswith(b"=", start + word_end) and is_compound_keyword(word)):
            yield PrivateField(
                start + word_start, start + word_end, "name", is_value=not is_command
            )
