"""Decode a line of a log into the messages that its program wrote, for diagnosis and redaction."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from bundler.logs.decoded_text import DecodedText, Replacement
from bundler.logs.escapes import (
    decode_characters,
    decode_json_string,
    decode_string_escapes,
    replace_typographic_characters,
)
from bundler.logs.prefixes import find_message_span
from bundler.logs.records import LogRecord
from bundler.model.regex import LazyRegex

MAX_PASTE_BYTES = 256_000

_LINE_BREAK = LazyRegex(rb"\r\n?|\n")


class Message(NamedTuple):
    """One line of a program's output. `line.data[start:end]` is its body, with its indentation."""

    line: DecodedText
    start: int
    end: int
    outer_prefix: bytes = b""  # of the lines and records that enclose this one

    @property
    def prefix(self) -> bytes:
        return self.outer_prefix + self.line.data[: self.start]

    @property
    def body(self) -> bytes:
        return self.line.data[self.start : self.end]

    def slice_body(self) -> DecodedText:
        return self.line.slice(self.start, self.end)


class JsonRecord(NamedTuple):
    """A structured log record: the lines of its message, and the record without that message."""

    messages: list[Message]
    envelope: Message


def decode_line(source: bytes) -> DecodedText:
    """Return the characters that `source` stands for. Escapes may make it several lines."""
    return decode_characters(DecodedText(source))


def decode_paste(data: bytes) -> bytes:
    """Decode the lines of a short text that has typographic characters, so that anchors match.

    Each line is padded to its old length, so that offsets hold.
    """
    if len(data) > MAX_PASTE_BYTES or data.isascii():
        return data
    text = replace_typographic_characters(data.decode(errors="surrogateescape"))
    lines = zip(text.encode(errors="surrogateescape").split(b"\n"), data.split(b"\n"), strict=True)
    return b"\n".join(line.ljust(len(source)) for line, source in lines)


def split_messages(text: DecodedText, outer_prefix: bytes = b"") -> list[Message]:
    """Split `text` at its line breaks, and each line into prefix and body.

    `text` is one physical line, so the prefix of its first message applies to the others too.
    """
    messages: list[Message] = []
    start = 0
    ends = [match.span() for match in _LINE_BREAK.finditer(text.data)]
    for end, next_start in [*ends, (len(text.data), 0)]:
        line = text.slice(start, end)
        prefix = messages[0].prefix if messages else outer_prefix
        messages.append(Message(line, *find_message_span(line.data), prefix))
        start = next_start
    return messages


def split_escaped_messages(message: Message) -> list[Message]:
    r"""Return the lines that `\n` escapes separate in the body of `message`, if it has any."""
    if b"\\n" not in message.body:
        return []
    return _split_body(decode_string_escapes(message.slice_body()), message.prefix)


def parse_json_record(message: Message) -> JsonRecord | None:
    """Return the structured record that the body of `message` is, or None."""
    body = message.body.strip()
    if not (body.startswith(b"{") and body.endswith(b"}")):
        return None
    try:
        record = LogRecord.from_fields(msgspec.json.decode(body.decode(errors="replace")))
    except msgspec.DecodeError, RecursionError:
        return None
    prefix = message.prefix + record.prefix.encode(errors="replace")
    text = message.slice_body()
    messages = []
    if record.message_key and (span := _find_string_value(text.data, record.message_key)):
        messages = _split_body(decode_json_string(text.slice(*span)), prefix)
        text = text.replace([Replacement(*span)])
    return JsonRecord(messages, Message(text, 0, len(text.data), prefix))


def iter_messages(messages: list[Message]) -> Iterator[Message]:
    """Yield `messages`, with each JSON record and each escaped text replaced by its lines."""
    for message in messages:
        if (record := parse_json_record(message)) and record.messages:
            yield from iter_messages(record.messages)
        else:
            yield from split_escaped_messages(message) or [message]


def _split_body(body: DecodedText, prefix: bytes) -> list[Message]:
    content = body.slice(0, len(body.data.removesuffix(b"\n")))
    return [message._replace(outer_prefix=prefix) for message in split_messages(content)]


def _find_string_value(record: bytes, key: str) -> tuple[int, int] | None:
    match = re.search(rb'"%b"\s*:\s*"((?:[^"\\]++|\\.)*+)"' % re.escape(key.encode()), record)
    return match.span(1) if match else None
