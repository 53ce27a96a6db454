"""Detection of binary data, such as tensors and archives, which cannot be redacted."""

from bundler.model.regex import LazyRegex

_SAMPLE_BYTES = 4096
_CONTROL_BYTES = bytes([*range(1, 7), *range(14, 27), *range(28, 32), 127])
_CONTROL_FLAG_TABLE = bytes(byte in _CONTROL_BYTES for byte in range(256))
_CONTROL_BYTE_CLUSTER = LazyRegex(rb"\x01(?:\x00{0,400}\x01)+")
_MIN_DISTINCT_CONTROL_BYTES = 8  # shell prompts and field separators repeat only 2 or 3


def is_binary(data: bytes) -> bool:
    """Return whether a sample of `data` has too many control bytes to be text.

    About one tenth of binary data is control bytes; text has at most an isolated one.
    """
    sample = data[:: len(data) // _SAMPLE_BYTES | 1]
    control_count = len(sample) - len(sample.translate(None, _CONTROL_BYTES))
    return control_count > 4 + len(sample) // 40


def find_binary_spans(data: bytes) -> list[tuple[int, int]]:
    """Return the span of each run of complete lines in `data` that contains binary data."""
    if not any(map(data.__contains__, b"\x01\x04\x10")):
        return []
    spans = []
    for cluster in _CONTROL_BYTE_CLUSTER.finditer(data.translate(_CONTROL_FLAG_TABLE)):
        start, end = cluster.span()
        cluster_bytes = data[start:end]
        distinct_count = sum(map(cluster_bytes.__contains__, _CONTROL_BYTES))
        if distinct_count >= _MIN_DISTINCT_CONTROL_BYTES or (
            len(cluster_bytes) > _SAMPLE_BYTES and is_binary(cluster_bytes)
        ):
            spans.append((data.rfind(b"\n", 0, start) + 1, data.find(b"\n", end) + 1 or len(data)))
    return spans
