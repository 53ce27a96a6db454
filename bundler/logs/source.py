"""The text of a file in blocks, which can be read again with the same boundaries."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from io import BytesIO
from typing import BinaryIO, NamedTuple

from bundler.graphs.formats import is_graph
from bundler.logs.binary import is_binary
from bundler.logs.blocks import BLOCK_SIZE, Block, split_blocks
from bundler.logs.blocks import Span as Span
from bundler.logs.containers import CORRUPTION_ERRORS
from bundler.logs.deflate import get_compressed_size
from bundler.logs.reader import DecompressionLimitError, TextExtractor
from bundler.logs.stream import ChunkStream, find_last_line_end
from bundler.model.errors import BundlerError

Opener = Callable[[], BinaryIO]

_MIN_SAMPLE_BYTES = 1 << 15
_MIN_COMPRESSIBLE_BYTES = 256  # less than the overhead of a zip member
_BLOCKS_PER_SAMPLE = 8
_LINE_SEARCH_BYTES = 1 << 12


def make_bytes_opener(data: bytes) -> Opener:
    """Return an opener for `data`."""
    return lambda: BytesIO(data)


class BlockLocation(NamedTuple):
    """The position of a `Block` in the text."""

    offset: int
    start: int
    end: int
    length: int  # including the context

    def overlaps_spans(self, spans: Sequence[Span]) -> bool:
        end_offset = self.offset + self.end - self.start
        return any(start < end_offset and self.offset < end for start, end in spans)


class TextSource:
    """The text of a file in any container, encoding or export format.

    It holds no file descriptor or buffer between reads.
    """

    def __init__(
        self, opener: Opener, stored_size: int | None = None, block_size: int = BLOCK_SIZE
    ) -> None:
        self._open = opener
        self._block_size = block_size
        self._is_verbatim = False  # offsets in the text are offsets in the file
        self._is_size_checked = False
        self._excluded_text = bytearray()
        self._sample_bytes = 0
        self._compressed_sample_bytes = 0
        if stored_size is None:  # fixed from now on, since a log may grow
            with opener() as file:
                stored_size = file.seek(0, os.SEEK_END)
        self.stored_size = stored_size
        self.size = 0  # of the text
        self.block_locations: list[BlockLocation] = []
        self.truncation_reason: str | None = None  # set if the end of the file is unreadable

    @property
    def compression_ratio(self) -> float:
        """The estimated size after deflate compression, as a fraction of `size`."""
        return self._compressed_sample_bytes / max(self._sample_bytes, 1)

    def read(self) -> Iterator[Block]:
        """Yield all blocks and record their locations."""
        for block in self.iter_blocks():
            if len(self.block_locations) % _BLOCKS_PER_SAMPLE == 0:
                self._sample_compression(block.data)
            location = BlockLocation(block.offset, block.start, block.end, len(block.data))
            self.block_locations.append(location)
            self.size = block.offset + block.end - block.start
            yield block

    def iter_excluded_blocks(self) -> Iterator[Block]:
        """After `read`, yield the content that is not in the text but may identify its secrets."""
        yield from split_blocks(BytesIO(self._excluded_text).read)

    def reread_blocks(self, locations: Sequence[BlockLocation]) -> Iterator[Block]:
        """Yield the blocks at `locations`, an ordered subset of `block_locations`."""
        blocks = self._seek_blocks(locations) if self._is_verbatim else self.iter_blocks()
        for location in locations:
            block = next((block for block in blocks if block.offset >= location.offset), None)
            if not block or (block.offset, len(block.data)) != (location.offset, location.length):
                raise BundlerError("the file was truncated or replaced while it was being read")
            yield block

    def iter_blocks(self) -> Iterator[Block]:
        """Yield all blocks. Raise BundlerError if the file is not text."""
        with self._open() as file:
            extractor = TextExtractor(self.stored_size, self._check_decompressed_size)
            self._excluded_text = extractor.excluded_text
            try:
                chunks = extractor.extract_text(self._create_stored_stream(file))
            except CORRUPTION_ERRORS as error:
                raise _describe_corruption(error) from error
            text = ChunkStream(self._iter_until_error(chunks))
            for block in split_blocks(text.read_batch, self._block_size):
                if not block.offset:
                    _require_text(block)
                yield block
            self._is_verbatim = extractor.is_verbatim

    def _sample_compression(self, data: bytes) -> None:
        sample = data[: max(len(data) // _BLOCKS_PER_SAMPLE, _MIN_SAMPLE_BYTES)]
        is_compressible = len(sample) >= _MIN_COMPRESSIBLE_BYTES
        self._sample_bytes += len(sample)
        self._compressed_sample_bytes += (
            get_compressed_size(sample) if is_compressible else len(sample)
        )

    def _seek_blocks(self, locations: Sequence[BlockLocation]) -> Iterator[Block]:
        with self._open() as file:
            for offset, start, end, length in locations:
                file.seek(offset - start)
                yield Block(file.read(length), start, end, offset)

    def _check_decompressed_size(self) -> None:
        """Raise DecompressionLimitError now, rather than after gigabytes of text are scanned."""
        if not self._is_size_checked:
            with self._open() as file:
                TextExtractor(self.stored_size).check_size(self._create_stored_stream(file))
            self._is_size_checked = True

    def _create_stored_stream(self, file: BinaryIO) -> ChunkStream:
        return ChunkStream(iter(partial(self._read_stored_chunk, file), b""), file)

    def _read_stored_chunk(self, file: BinaryIO) -> bytes:
        """Read the next chunk of `file`, up to a line end, so that no later step has to copy it."""
        position = file.tell()
        size = self.stored_size - position
        if size > BLOCK_SIZE:
            size = BLOCK_SIZE - _LINE_SEARCH_BYTES
            file.seek(position + size)
            size += find_last_line_end(file.read(_LINE_SEARCH_BYTES))
            file.seek(position)
        if size <= 0:
            return b""
        data = file.read(size)
        if not data:
            self.truncation_reason = "the file was truncated while it was being read"
        return data

    def _iter_until_error(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from chunks
        except CORRUPTION_ERRORS as error:
            self.truncation_reason = str(_describe_corruption(error))
        except DecompressionLimitError:
            raise
        except BundlerError as error:
            self.truncation_reason = str(error)


def iter_pipe_blocks(read: Callable[[int], bytes]) -> Iterator[Block]:
    """Yield the text of a pipe as soon as its lines end."""
    try:
        chunks = TextExtractor().extract_text(ChunkStream(iter(partial(read, BLOCK_SIZE), b"")))
        yield from split_blocks(ChunkStream(chunks).read, is_live=True)
    except CORRUPTION_ERRORS as error:
        raise _describe_corruption(error) from error


def _require_text(first_block: Block) -> None:
    if is_graph(first_block.data):
        raise BundlerError("it is a graph, whose weights a log would keep; give it with --hlo")
    if is_binary(first_block.data[: first_block.end]):
        raise BundlerError("it is not text, so it cannot be redacted")


def _describe_corruption(error: Exception) -> BundlerError:
    return BundlerError(f"it is truncated or corrupt ({error})")
