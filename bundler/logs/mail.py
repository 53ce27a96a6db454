"""Extraction of the body and the attachments of a saved email (.eml)."""

import re
from collections.abc import Iterator
from contextlib import suppress
lazy from email import message_from_bytes
lazy from email.message import Message

from bundler.model.regex import LazyRegex

_MIME_HEADERS = LazyRegex(
    rb"""(?= From[ ] | (?: From | To | Date | Subject | Received | Return-Path | Delivered-To
                       | Message-ID | MIME-Version | (?:Content|X)-[\w-]+ ) : )
    (?: (?: From[ ] | [\w-]++: | [ \t] ) [^\n]*+ \n ){0,1000}?
    (?: MIME-Version | Content-Transfer-Encoding ) :""",
    re.VERBOSE | re.IGNORECASE,
)


def is_mail(head: bytes) -> bool:
    """Return whether `head` starts with the headers of a MIME message."""
    return bool(_MIME_HEADERS.match(head))


def iter_mail_parts(data: bytes) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the decoded content of each part of the message `data`."""
    return _iter_leaf_parts(message_from_bytes(data))


def _iter_leaf_parts(message: Message) -> Iterator[tuple[str, bytes]]:
    if not message.is_multipart():
        yield message.get_filename("message"), _decode_content(message)
        return
    parts = [part for part in message.get_payload() if isinstance(part, Message)]
    is_alternative = message.get_content_subtype() == "alternative"  # the first is the plainest
    for part in parts[:1] if is_alternative else parts:
        yield from _iter_leaf_parts(part)


def _decode_content(part: Message) -> bytes:
    content = part.get_payload(decode=True)
    if not isinstance(content, bytes):
        return b""
    if charset := part.get_content_charset():
        with suppress(LookupError, ValueError):
            return content.decode(charset).replace("\r\n", "\n").encode()
    return content
