"""Keep the first pass's scan of each block for the second pass."""

from typing import NamedTuple
lazy import pickle

from zlib_ng import zlib_ng

from bundler.redact.detections import Detection
from bundler.redact.line_analysis import LineAnalysis

_MAX_CACHE_BYTES = 32_000_000
_BYTES_PER_LINE = 8
_BYTES_PER_DETECTION = 256


class BlockScan(NamedTuple):
    """The analysis of each line of a block, and the values that only another line identifies."""

    templates: list[LineAnalysis]
    contextual_detections: list[Detection]

    @property
    def size(self) -> int:
        """The memory in bytes, without the analyses, which the template table owns."""
        detection_bytes = _BYTES_PER_DETECTION * len(self.contextual_detections)
        return _BYTES_PER_LINE * len(self.templates) + detection_bytes


class BlockCache:
    """Scans by the 64-bit keyed hash of their block. A full cache accepts no more.

    A scan would keep its analyses alive after their table is emptied. It is compressed then, which
    is far cheaper than a second analysis.
    """

    def __init__(self) -> None:
        self._scans: dict[int, BlockScan] = {}
        self._compressed_scans: dict[int, bytes] = {}
        self._size = 0
        self._generation = 0

    def get_scan(self, digest: int) -> BlockScan | None:
        if compressed := self._compressed_scans.get(digest):
            scan: BlockScan = pickle.loads(zlib_ng.decompress(compressed))
            return scan
        return self._scans.get(digest)

    def add_scan(self, digest: int, scan: BlockScan, generation: int) -> None:
        """Store `scan`, whose analyses are from `generation` of the template table."""
        if generation != self._generation:
            self._generation = generation
            self._compress_scans()
        if self._reserve_bytes(scan.size):
            self._scans[digest] = scan

    def _compress_scans(self) -> None:
        while self._scans:
            digest, scan = self._scans.popitem()
            self._size -= scan.size
            compressed = zlib_ng.compress(pickle.dumps(scan))
            if self._reserve_bytes(len(compressed)):
                self._compressed_scans[digest] = compressed

    def _reserve_bytes(self, size: int) -> bool:
        if has_room := self._size + size <= _MAX_CACHE_BYTES:
            self._size += size
        return has_room
