"""Conversion of CSV, JSON and journald log exports to plain log lines."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from io import BufferedReader, StringIO
from typing import Any

from bundler.logs.records import LogRecord
from bundler.logs.stream import ChunkStream
from bundler.model.errors import BundlerError
from bundler.model.regex import LazyRegex


def _format_rows_chronologically(rows: list[dict[str, Any]]) -> Iterator[bytes]:
    """Format `rows` as log lines, oldest first.

    CloudWatch Logs Insights lists the newest record first by default.
    """
    timestamps = [str(row["@timestamp"]) for row in rows if "@timestamp" in row]
    if timestamps and timestamps[0] >= timestamps[-1]:
        rows.reverse()
    return (LogRecord.from_fields(row).to_bytes() for row in rows)


def _read_csv_export(stream: ChunkStream) -> Iterator[bytes]:
    """Yield the rows of a CSV export, which a spreadsheet may have saved with another delimiter."""
    text = stream.read_all_bytes().decode(errors="replace")
    file = StringIO(re.sub(r"\Asep=.\r?\n", "", text), newline="")
    header = file.readline()
    delimiter = max(",;\t", key=header.count)
    names = [name.strip(' "\r\n') for name in header.split(delimiter)]
    names = [name.lower() if name.isupper() or name.istitle() else name for name in names]
    rows = csv.DictReader(
        file, names, "more", "", delimiter=delimiter, skipinitialspace=f"{delimiter} " in header
    )
    try:
        yield from _format_rows_chronologically(
            [{name: value for name, value in row.items() if name or value} for row in rows]
        )
    except csv.Error as error:
        raise BundlerError(
            f"the CSV export is malformed ({error}); export the log as JSON"
        ) from error


def _read_json_export(stream: ChunkStream) -> Iterator[bytes]:
    data = stream.read_all_bytes()
    try:
        document = json.loads(data.decode(errors="replace"))
        if isinstance(document, list):
            document = {"events": document}
        rows = [dict(event) for event in document.pop("events", [])]
        for result in document.pop("results", []):
            rows.append({cell["field"]: cell["value"] for cell in result})
    except ValueError, TypeError, KeyError, RecursionError:
        yield data  # a truncated document can still be read line by line
        return
    yield from _format_rows_chronologically(rows)
    if document:
        yield LogRecord("", "", document).to_bytes()


def _read_journal_export(stream: ChunkStream) -> Iterator[bytes]:
    file = BufferedReader(stream)
    fields: dict[str, str] = {}
    for line in file:
        name, separator, value = line.removesuffix(b"\n").partition(b"=")
        if not name:
            yield LogRecord.from_fields(fields).to_bytes()
            fields = {}
            continue
        if not separator:  # a length-prefixed value with control characters follows
            length = int.from_bytes(file.read(8), "little")
            if length > _MAX_FIELD_BYTES:
                raise BundlerError(
                    f"the journal export is corrupt: a field exceeds {_MAX_FIELD_BYTES} bytes"
                )
            value = file.read(length + 1)[:-1]
        fields[name.decode(errors="replace")] = value.decode(errors="replace")
    if fields:
        yield LogRecord.from_fields(fields).to_bytes()


def _replace_tabs_with_newlines(stream: ChunkStream) -> Iterator[bytes]:
    return (chunk.replace(b"\t", b"\n") for chunk in stream.chunks)


_MAX_FIELD_BYTES = 1 << 24
_CSV_HEADER = rb"""(?xi: (?:sep=.\r?\n)?
    (?= (?:[^\r\n]{0,400}[,;\t])? [ "@]* timestamp [ "]* [,;\t\r\n] )
    (?= (?:[^\r\n]{0,400}[,;\t])? [ "@]* message [ "]* [,;\t\r\n] )
    [\w@" ,;\t.]++ [\r\n] )"""
# A pattern for the first bytes of each export format, and its reader.
_READERS_BY_SIGNATURE: dict[bytes, Callable[[ChunkStream], Iterator[bytes]]] = {
    # CloudWatch's console
    _CSV_HEADER: _read_csv_export,
    # Logs Insights
    rb'\s*\[\s*\{(?:[^{}]{0,400})"@message"': _read_json_export,
    # aws logs get-log-events, filter-log-events and get-query-results
    rb'\s*\{\s*"events":\s*\[\s*\{[^{}]{0,800}"message"': _read_json_export,
    rb'\s*\{[^{}]{0,80}"results":\s*\[\s*\[\s*\{\s*"field"': _read_json_export,
    # journalctl --output export
    rb"__CURSOR=": _read_journal_export,
}


_ANY_SIGNATURE = LazyRegex(b"|".join(b"(%s)" % signature for signature in _READERS_BY_SIGNATURE))


def _is_tab_joined(head: bytes) -> bool:
    """Return whether `head` starts with tab-separated messages on one line.

    `aws logs ... --output text` prints a page of messages that way. A TSV table is excluded,
    because its rows have equal field counts.
    """
    if b"\t" not in head:
        return False
    first_line, _, remainder = head[: 1 << 16].partition(b"\n")
    fields = first_line.split(b"\t")
    sentence_count = sum(field.count(b" ") > 1 for field in fields)
    is_table = remainder.partition(b"\n")[0].count(b"\t") == len(fields) - 1
    return len(fields) > 3 and sentence_count > len(fields) / 3 and not is_table


def is_export(head: bytes) -> bool:
    return bool(_ANY_SIGNATURE.match(head))


def convert_export_to_lines(stream: ChunkStream) -> ChunkStream:
    """Convert `stream` to plain log lines if it is a known export; else return it unchanged."""
    if (match := _ANY_SIGNATURE.match(stream.head)) and match.lastindex:
        return ChunkStream(list(_READERS_BY_SIGNATURE.values())[match.lastindex - 1](stream))
    return (
        ChunkStream(_replace_tabs_with_newlines(stream)) if _is_tab_joined(stream.head) else stream
    )
