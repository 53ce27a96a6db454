"""A streaming JSON parser whose memory use is bounded for long strings and deep nesting."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

import ijson

from bundler.model.errors import BundlerError
from bundler.model.regex import LazyRegex

JsonEvent = tuple[str, str, Any]  # as in ijson: path, event type and value

STRING_CONTINUATION = "more"  # an additional event type: the next chunk of the preceding string
MAX_JSON_DEPTH = 1000

_READ_SIZE = 1 << 17
_MAX_PATH_LENGTH = 200
_STRING = r'"(?:[^"\\]++|\\.)*+"'
# Text up to an unterminated string, or up to a word that the next chunk may continue.
_COMPLETE_TOKENS = LazyRegex(rf'(?:{_STRING}|[^"A-Za-z-]++|[A-Za-z-]{{1,9}}+(?!\Z))*+', re.DOTALL)
_STRING_OR_NON_FINITE = LazyRegex(rf"({_STRING})|NaN|-?Infinity", re.DOTALL)
# String content up to the last complete escape. A surrogate pair is not split.
_STRING_CONTENT = LazyRegex(
    r'(?: [^"\\]+ | \\[^u] | \\u[dD][89abAB].. (?:\\u....|(?=.{6})) | \\u(?![dD][89abAB]).... )*+',
    re.VERBOSE | re.DOTALL,
)


def iter_json_events(file: TextIO) -> Iterator[JsonEvent]:
    """Yield the ijson events of `file`. NaN and Infinity, which Python writes, are read as null.

    Raise ValueError if it is not valid JSON, and BundlerError if it is nested too deeply.
    """
    container_paths: list[str] = []
    path = ""
    try:
        for event, value in _parse_events(file):
            if event in ("end_map", "end_array"):
                path = container_paths.pop()
            if event == "map_key":
                yield container_paths[-1], event, value
                path = _join_path(container_paths[-1], value)
                continue
            yield path, event, value
            if event in ("start_map", "start_array"):
                container_paths.append(path)
                path = _join_path(path, "item")
                if len(container_paths) > MAX_JSON_DEPTH:
                    raise BundlerError(
                        f"the JSON nesting exceeds the maximum depth of {MAX_JSON_DEPTH}"
                    )
    except (ijson.JSONError, ArithmeticError, SystemError) as error:  # the last: a huge integer
        raise ValueError from error


def _join_path(parent: str, key: str) -> str:
    return (f"{parent}.{key}" if parent else key)[:_MAX_PATH_LENGTH]


def _parse_events(file: TextIO) -> Iterator[tuple[str, Any]]:
    """Yield the events of `file`, splitting a long string into `STRING_CONTINUATION` events.

    ijson keeps several copies of a complete string in memory, so it receives a long one as `""`.
    """
    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events)
    is_in_long_string = False
    remainder = ""
    while chunk := file.read(_READ_SIZE):
        remainder += chunk
        if is_in_long_string:
            content, remainder = _split_prefix(_STRING_CONTENT, remainder)
            yield STRING_CONTINUATION, json.loads(f'"{content}"')
            if '"' not in remainder:
                continue
            content, _, remainder = remainder.partition('"')  # a final lone surrogate, if any
            yield STRING_CONTINUATION, json.loads(f'"{content}"')
        tokens, remainder = _split_prefix(_COMPLETE_TOKENS, remainder)
        if "NaN" in tokens or "Infinity" in tokens:
            tokens = _STRING_OR_NON_FINITE.sub(lambda match: match[1] or "null", tokens)
        if is_in_long_string := len(remainder) > _READ_SIZE:
            tokens, remainder = f'{tokens}""', remainder[1:]
        if tokens:
            parser.send(tokens.encode())
        yield from events
        events.clear()
    if remainder:
        parser.send(remainder.encode())
    parser.close()
    yield from events


def _split_prefix(pattern: LazyRegex[str], text: str) -> tuple[str, str]:
    match = pattern.match(text)
    end = match.end() if match else 0
    return text[:end], text[end:]
