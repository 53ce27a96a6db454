"""A bounded buffer for a stream of any length: its head, its tail, and errors with their context.

It holds a wrapped job's output and piped logs. What it keeps in memory is compressed.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from compression import zstd
from contextlib import suppress
from functools import partial
from io import BufferedReader, RawIOBase
from itertools import accumulate
from operator import attrgetter
from typing import Any, NamedTuple

from bundler.host.shared_file import read_at_offset
from bundler.host.spool import create_scratch_file
from bundler.logs.blocks import BLOCK_SIZE, CONTEXT_BYTES, Block
from bundler.logs.source import Opener, make_bytes_opener
from bundler.logs.spans import Span
from bundler.model.errors import describe_error
from bundler.model.units import format_size

_GAP_MARKER = "\n[neuron-bundle: {} of the job's output were not kept here]\n"
SEPARATORS = (b"\n", b"\r", b" ")

# Receives each block that is about to be dropped, and returns the spans of its data to retain.
DropCallback = Callable[[Block], Iterable[Span]]


def retain_nothing(_block: Block) -> Iterable[Span]:
    return ()


def find_last_boundary(data: bytes | bytearray, start: int, end: int) -> int:
    """Return the offset after the last separator in `data[start:end]`, or 0 if there is none.

    Line breaks take precedence: a split line may contain a partial secret that no rule matches.
    """
    offsets = (data.rfind(separator, start, end) + 1 for separator in SEPARATORS)
    return next(filter(None, offsets), 0)


class BufferedStream(NamedTuple):
    """The retained part of a stream, with a marker at each gap."""

    open: Opener
    dropped_bytes: int = 0
    error_message: str | None = None  # set if buffering failed, so that nothing is retained


class _Chunk(NamedTuple):
    offset: int
    size: int
    charged_bytes: int
    read_text: Callable[[], bytes]


def _compress_chunk(offset: int, text: bytes) -> _Chunk:
    """Return a chunk in memory. That counts twice, as a job's two outputs share the memory."""
    data = zstd.compress(text, 1)
    return _Chunk(offset, len(text), max(len(text), 2 * len(data)), partial(zstd.decompress, data))


class _ChunkQueue:
    """A FIFO queue of chunks with a capacity in bytes."""

    def __init__(self, capacity_bytes: int) -> None:
        self.chunks: deque[_Chunk] = deque()
        self.remaining_bytes = capacity_bytes

    def append_chunk(self, chunk: _Chunk) -> None:
        self.chunks.append(chunk)
        self.remaining_bytes -= chunk.charged_bytes

    def has_excess_chunk(self) -> bool:
        """Return whether the capacity is exceeded. The latest chunk is never in excess."""
        return self.remaining_bytes < 0 and len(self.chunks) > 1

    def remove_oldest_chunk(self) -> None:
        self.remaining_bytes += self.chunks.popleft().charged_bytes


class _FileQueue(_ChunkQueue):
    """The first chunks of a stream, at their offsets in an unlinked file."""

    def __init__(self, capacity_bytes: int) -> None:
        super().__init__(capacity_bytes)
        self._file = create_scratch_file() if capacity_bytes else None

    def try_append_text(self, offset: int, text: bytes) -> bool:
        """Append `text` and return True. Once a text does not fit, always return False."""
        if self._file and len(text) <= self.remaining_bytes:
            with suppress(OSError):
                self._file.seek(offset)
                if self._file.write(text) == len(text):
                    read_text = partial(self._read_text, offset, len(text))
                    self.append_chunk(_Chunk(offset, len(text), len(text), read_text))
                    return True
        self.remaining_bytes = 0
        return False

    def _read_text(self, offset: int, size: int) -> bytes:
        assert self._file
        text = bytearray(size)
        read_at_offset(self._file.fileno(), memoryview(text), offset)
        return bytes(text)


class StreamBuffer:
    """Keeps the first `max_file_bytes` of a stream in a temporary file, and the rest in memory.

    Of `max_memory_bytes`, half is for the tail, a quarter for the head, and the rest for the spans
    that `on_drop` returns.
    """

    def __init__(
        self, max_memory_bytes: int, on_drop: DropCallback = retain_nothing, max_file_bytes: int = 0
    ) -> None:
        self._on_drop = on_drop
        self._file_head = _FileQueue(max_file_bytes)
        self._head = _ChunkQueue(max_memory_bytes // 4)
        self._first_spans = _ChunkQueue(max_memory_bytes // 8)
        self._last_spans = _ChunkQueue(max_memory_bytes // 8)
        self._tail = _ChunkQueue(max_memory_bytes // 2)
        self._pending = bytearray()
        self._stored_bytes = 0  # total size of the stream before `_pending`
        self._chunk_before_tail: _Chunk | None = None
        self._error_message: str | None = None

    def write(self, data: bytes) -> None:
        """Append `data` without ever raising an exception.

        After an error the whole stream is discarded, since unscanned text may have identified a
        secret.
        """
        if self._error_message:
            return
        try:
            self._pending += data
            while len(self._pending) >= BLOCK_SIZE:
                size = find_last_boundary(self._pending, 0, len(self._pending)) or BLOCK_SIZE
                self._store_text(bytes(self._pending[:size]))
                del self._pending[:size]
                self._stored_bytes += size
                while self._tail.has_excess_chunk():
                    self._drop_oldest_tail_chunk()
        except Exception as error:
            self._error_message = describe_error(error)

    def _store_text(self, text: bytes) -> None:
        if self._file_head.try_append_text(self._stored_bytes, text):
            self._chunk_before_tail = self._file_head.chunks[-1]
            return
        chunk = _compress_chunk(self._stored_bytes, text)
        if self._head.remaining_bytes >= chunk.charged_bytes and not self._tail.chunks:
            self._head.append_chunk(chunk)
            self._chunk_before_tail = chunk
        else:
            self._tail.append_chunk(chunk)

    def _drop_oldest_tail_chunk(self) -> None:
        """Scan the chunk before removing it, so that an interrupt drops nothing unscanned."""
        previous, chunk = self._chunk_before_tail, self._tail.chunks[0]
        before = previous.read_text()[-CONTEXT_BYTES:] if previous else b""
        data = before + chunk.read_text() + self._tail.chunks[1].read_text()[:CONTEXT_BYTES]
        block = Block(data, len(before), len(before) + chunk.size, chunk.offset)
        for start, end in self._on_drop(block):
            self._retain_span(_compress_chunk(chunk.offset - block.start + start, data[start:end]))
        self._chunk_before_tail = chunk
        self._tail.remove_oldest_chunk()

    def _retain_span(self, chunk: _Chunk) -> None:
        if self._first_spans.remaining_bytes >= chunk.charged_bytes:
            self._first_spans.append_chunk(chunk)
            return
        self._last_spans.append_chunk(chunk)
        while self._last_spans.has_excess_chunk():
            self._last_spans.remove_oldest_chunk()

    def build_stream(self) -> BufferedStream:
        """Return what is retained of the data so far."""
        if self._error_message:
            return BufferedStream(make_bytes_opener(b""), error_message=self._error_message)
        queues = (self._file_head, self._head, self._first_spans, self._last_spans, self._tail)
        retained = [chunk for queue in queues for chunk in queue.chunks]
        retained.append(_compress_chunk(self._stored_bytes, bytes(self._pending)))
        chunks = []
        end = dropped_bytes = 0
        for chunk in sorted(retained, key=attrgetter("offset")):
            if (gap_bytes := chunk.offset - end) > 0:
                dropped_bytes += gap_bytes
                marker = _GAP_MARKER.format(format_size(gap_bytes))
                chunks.append(_compress_chunk(end, marker.encode()))
            if chunk.offset >= end:
                chunks.append(chunk)
            else:  # contexts overlap
                chunks.append(_compress_chunk(end, chunk.read_text()[end - chunk.offset :]))
            end = max(end, chunk.offset + chunk.size)
        return BufferedStream(lambda: BufferedReader(_ChunkReader(chunks)), dropped_bytes)


class _ChunkReader(RawIOBase):
    """A seekable binary stream over a sequence of chunks."""

    def __init__(self, chunks: Sequence[_Chunk]) -> None:
        self._chunks = chunks
        self._start_offsets = [0, *accumulate(chunk.size for chunk in chunks)]
        self._position = 0
        self._index = -1
        self._text = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max((0, self._position, self._start_offsets[-1])[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        index = bisect_right(self._start_offsets, self._position) - 1
        if index == len(self._chunks):
            return 0
        if index != self._index:
            self._index = index
            self._text = self._chunks[index].read_text()
        start = self._position - self._start_offsets[index]
        data = memoryview(self._text)[start : start + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
