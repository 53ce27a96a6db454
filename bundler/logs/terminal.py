"""Replay of line editing in a terminal recording, so that erased characters are not in the text.

A full terminal emulator does not fit: it needs the screen size, which an excerpt does not state,
and it loses the distinction between a wrapped line and two lines.
"""

import re
from collections.abc import Iterable, Iterator
from unicodedata import combining, east_asian_width

from bundler.logs.stream import align_chunks, find_last_line_end
from bundler.model.regex import LazyRegex

# Line editors enable bracketed paste mode while they read a command.
_EDITOR_START = b"\x1b[?2004h"
_EDITOR_END = b"\x1b[?2004l"
# Progress bars return to the first column with backspaces and CR, or with a huge distance.
_BACKSPACE = LazyRegex(rb"\x08(?![\x08\r])")
_CURSOR_EDIT = LazyRegex(rb"\x1b\[(?:\d{0,3}[CP@]|\d{0,2}D)")
_REDRAW = LazyRegex(rb"\r(?![\r\n])|\x1b\[\d*[AD]|\x1bM")
_BINARY_BYTE = LazyRegex(rb"[\x00-\x06\x10-\x1a\x1c-\x1f]")
_SCRIPT_HEADER = LazyRegex(rb'Script started on [^\n]* COLUMNS="([1-9]\d{1,3})"')
_TOKEN = LazyRegex(
    r"""(?P<text> [^\x00-\x08\n-\x1f]+ )
      | \x1b\[ (?P<count>\d{0,4}) [0-?]* [ -/]* (?P<command>[@-~])
      | \x1b\] [^\x07\x1b\n]* (?:\x07|\x1b\\)?      # the window title
      | \x1b [ -/]* [0-~]
      | [\x00-\x1f]""",
    re.VERBOSE,
)
_FORCED_WRAP = LazyRegex(r" \r[^\r\n]")
_COMMANDS_BY_CONTROL = {"\b": "D", "\r": "G", "\n": "B", "\x1bM": "A"}
_MIN_WIDTH = 20
_MAX_PADDED_COLUMNS = 512  # control sequences cannot extend a row further
_MAX_SPAN_BYTES = 1 << 16  # longer text was not typed
_TAB_WIDTH = 8


class LineEditReplayer:
    """Replaces each edited line of a stream with the text that the terminal showed last."""

    def __init__(self) -> None:
        self.has_changed_text = False
        self._width: int | None = None

    def replay_chunks(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Yield the text of `chunks`. A chunk with no edited line is not copied."""
        for chunk in align_chunks(chunks, _find_last_command_end):
            if header := _SCRIPT_HEADER.match(chunk):
                self._width = int(header[1])
            parts = []
            position = 0
            for start, end in _find_edited_spans(chunk):
                is_replayable = position <= start and end - start <= _MAX_SPAN_BYTES
                if is_replayable and not _BINARY_BYTE.search(chunk, start, end):
                    parts += [chunk[position:start], self._replay_span(chunk[start:end])]
                    position = end
                    self.has_changed_text = True
            yield b"".join([*parts, chunk[position:]])

    def _replay_span(self, data: bytes) -> bytes:
        screen = _Screen(self._width)
        screen.feed(data.decode(errors="surrogateescape"))
        self._width = screen.width
        return screen.get_text().encode(errors="surrogateescape")


def _find_last_command_end(data: bytes) -> int:
    """Return the end of the last line of `data` that no line editor can still redraw."""
    end = find_last_line_end(data)
    start = data.rfind(_EDITOR_START, 0, end) if b"\x1b" in data else -1
    is_open = start >= 0 and data.find(_EDITOR_END, start, end) < 0
    return data.rfind(b"\n", 0, start) + 1 if is_open else end


def _find_edited_spans(data: bytes) -> list[tuple[int, int]]:
    """Return the span of each edited line or command in `data`, outermost first."""
    spans: list[tuple[int, int]] = []
    if b"\b" in data:
        spans += _iter_matching_lines(_BACKSPACE, data)
    if b"\x1b" in data:
        spans += _iter_matching_lines(_CURSOR_EDIT, data)
        spans += _iter_redrawn_commands(data)
    return sorted(spans, key=lambda span: (span[0], -span[1]))


def _iter_matching_lines(pattern: LazyRegex[bytes], data: bytes) -> Iterator[tuple[int, int]]:
    end = 0
    while match := pattern.search(data, end):
        start, end = _expand_to_lines(data, *match.span())
        yield start, end


def _iter_redrawn_commands(data: bytes) -> Iterator[tuple[int, int]]:
    """Yield the lines of each command that a line editor redrew; a long one has several."""
    end = 0
    while (first := data.find(_EDITOR_START, end)) >= 0:
        last = data.find(_EDITOR_END, first)
        if last < 0:
            return
        start, end = _expand_to_lines(data, first, first + len(data[first:last].rstrip(b"\r\n")))
        if _REDRAW.search(data, first, last) or _BACKSPACE.search(data, first, last):
            yield start, end


def _expand_to_lines(data: bytes, start: int, end: int) -> tuple[int, int]:
    """Extend the span from `start` to `end` to complete lines, without the last line ending."""
    line_end = data.find(b"\n", end)
    if line_end < 0:
        line_end = len(data)
    if line_end > end and data.endswith(b"\r", 0, line_end):
        line_end -= 1
    return data.rfind(b"\n", 0, start) + 1, line_end


class _Screen:
    """The terminal rows of one command. `width` is None until the recording reveals it."""

    def __init__(self, width: int | None) -> None:
        self.width = width
        self._rows: list[list[str]] = [[]]
        self._wrapped_rows: set[int] = set()
        self._row = 0
        self._column = 0  # equals `width` after a write to the last column
        self._first_row = 0  # the cursor cannot return to an earlier row

    def feed(self, text: str) -> None:
        for token in _TOKEN.finditer(text):
            if token["text"]:
                self._write_text(token["text"])
                if _FORCED_WRAP.match(text, token.end() - 1):
                    self._infer_width()
            elif command := token["command"] or _COMMANDS_BY_CONTROL.get(token[0]):
                self._run_command(command, int(token["count"] or 0))

    def get_text(self) -> str:
        """Return the rows as lines, joining those that the terminal wrapped."""
        parts = []
        for index, row in enumerate(self._rows):
            is_wrapped = index in self._wrapped_rows and len(row) == self.width
            parts.append("".join(row) if is_wrapped else "".join(row).rstrip(" ") + "\n")
        return "".join(parts).rstrip("\n")

    def _infer_width(self) -> None:
        """Learn the width from readline, which forces a wrap with a space and a carriage return."""
        row = self._rows[self._row]
        if self.width is None and self._column == len(row) > _MIN_WIDTH:
            row.pop()
            self.width = self._column = len(row)
            self._write_text(" ")

    def _write_text(self, text: str) -> None:
        for character in text:
            if character == "\t":
                for _ in range(_TAB_WIDTH - self._column % _TAB_WIDTH):
                    self._write_cell(" ")
            elif combining(character) and 0 < self._column <= len(self._rows[self._row]):
                self._rows[self._row][self._column - 1] += character
            else:
                self._write_cell(character)
                if east_asian_width(character) in "WF":
                    self._write_cell("")

    def _write_cell(self, cell: str) -> None:
        if self.width and self._column >= self.width:
            self._wrapped_rows.add(self._row)
            self._move_to_row(self._row + 1)
            self._column = 0
        row = self._rows[self._row]
        self._column = min(self._column, max(len(row), _MAX_PADDED_COLUMNS))
        row += " " * (self._column - len(row))
        row[self._column : self._column + 1] = [cell]
        self._column += 1

    def _move_to_row(self, index: int) -> None:
        if index == len(self._rows):
            self._rows.append([])
        self._row = min(index, len(self._rows) - 1)

    def _run_command(self, command: str, parameter: int) -> None:
        """Run the ECMA-48 control sequence whose final character is `command`."""
        if command not in "ABCDGHJKPX@":
            return
        count = parameter or 1
        row = self._rows[self._row]
        column = self._column = min(self._column, self.width - 1) if self.width else self._column
        match command:
            case "A" if self._row - count >= self._first_row:
                self._row -= count
            case "A" | "H":  # the target is unknown, so overwrite nothing: it may label a secret
                self._move_to_row(len(self._rows))
                self._first_row, self._column = self._row, 0
            case "B":
                self._move_to_row(self._row + count)
            case "C":
                self._column += count
            case "D":
                self._column = max(column - count, 0)
            case "G":
                self._column = count - 1
            case "J" if not parameter:
                del row[column:], self._rows[self._row + 1 :]
            case "K" if parameter == 1:
                row[: column + 1] = " " * min(column + 1, len(row))
            case "K":
                del row[0 if parameter else column :]
            case "P":
                del row[column : column + count]
            case "X":
                row[column : column + count] = " " * len(row[column : column + count])
            case "@":
                row[column:column] = " " * min(count, max(_MAX_PADDED_COLUMNS - len(row), 1))
                del row[self.width or len(row) :]
