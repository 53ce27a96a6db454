"""Extraction of a Jupyter notebook's outputs as a log, without source cells and images."""

import re
from collections.abc import Iterator
from io import BufferedReader, TextIOWrapper

from bundler.logs.stream import ChunkStream, check_in_memory_size
from bundler.model.errors import BundlerError
from bundler.model.regex import LazyRegex
lazy from bundler.logs.json_events import STRING_CONTINUATION, iter_json_events

_NOTEBOOK_SIGNATURE = LazyRegex(
    rb'\s*\{\s*"(?:cells"\s*:\s*\[|nbformat"|metadata"\s*:\s*\{.{0,4000}"(?:kernelspec|cells)")',
    re.DOTALL,
)
_OUTPUT_PATH = "cells.item.outputs.item"
_SOURCE_PATH = "cells.item.source"
_STREAM_NAME_PATH = f"{_OUTPUT_PATH}.name"
_TRACEBACK_PATH = f"{_OUTPUT_PATH}.traceback"  # its entries have no line endings
_TEXT_OUTPUT_PATHS = (f"{_OUTPUT_PATH}.text", f"{_OUTPUT_PATH}.data.text/plain", _TRACEBACK_PATH)
_LINE_BREAK_PATHS = ("cells.item", f"{_OUTPUT_PATH}.data", _TRACEBACK_PATH)
_ERROR_KEYS_BY_PATH = {f"{_OUTPUT_PATH}.{key}": key for key in ("ename", "evalue", "traceback")}
_CHUNK_BYTES = 1 << 14


def is_notebook(head: bytes) -> bool:
    return bool(_NOTEBOOK_SIGNATURE.match(head))


def iter_cell_outputs(notebook: ChunkStream, excluded_text: bytearray) -> Iterator[bytes]:
    """Yield the cell outputs of `notebook`, and append the cell sources to `excluded_text`."""
    chunk = bytearray()
    try:
        for text in _iter_output_text(notebook, excluded_text):
            chunk += text.encode(errors="replace")
            if len(chunk) >= _CHUNK_BYTES:
                yield bytes(chunk)
                chunk.clear()
    except ValueError as error:  # its message is not used, since it would quote the notebook
        raise BundlerError("the notebook is not valid JSON; save it again") from error
    yield bytes(chunk)


def _iter_output_text(notebook: ChunkStream, excluded_text: bytearray) -> Iterator[str]:
    is_line_open = False
    for text in _iter_output_fragments(notebook, excluded_text):
        if text is None:
            text = "\n" if is_line_open else ""
        if text:
            is_line_open = not text.endswith("\n")
            yield text


def _iter_output_fragments(notebook: ChunkStream, excluded_text: bytearray) -> Iterator[str | None]:
    """Yield the output fragments of `notebook`, and None where the current line must end.

    A line of stdout or stderr may continue in the next output.
    """

    error: dict[str, str] = {}
    stream_name = None
    file = TextIOWrapper(BufferedReader(notebook), "utf_8", errors="replace")
    for path, event, value in iter_json_events(file):
        if event in ("string", STRING_CONTINUATION):
            path = path.removesuffix(".item")
            is_new_string = event == "string"
            if path == _TRACEBACK_PATH and is_new_string and "traceback" in error:
                yield "\n"
            if path == _STREAM_NAME_PATH and value != stream_name:
                stream_name = value
                yield None
            if path in _TEXT_OUTPUT_PATHS:
                yield value
            if path in _ERROR_KEYS_BY_PATH:
                error.setdefault(_ERROR_KEYS_BY_PATH[path], value)
            if path == _SOURCE_PATH:
                excluded_text += (
                    b"\n" if is_new_string and not excluded_text.endswith(b"\n") else b""
                )
                excluded_text += value.encode(errors="replace")
                check_in_memory_size(len(excluded_text))
        elif path in _LINE_BREAK_PATHS:
            yield None
        elif event == "end_map" and path == _OUTPUT_PATH:
            if "ename" in error and "traceback" not in error:
                yield None
                yield f"{error['ename']}: {error.get('evalue', '')}\n"
            error = {}
