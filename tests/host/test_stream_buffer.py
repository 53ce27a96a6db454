"""The buffer that stores piped input and job output."""

import pytest

from bundler.host.stream_buffer import StreamBuffer

LINES = [b"line %d " % number + b"x" * 100_000 + b"\n" for number in range(90)]


def buffer_lines(*arguments, **kwargs):
    buffer = StreamBuffer(*arguments, **kwargs)
    for line in LINES:
        buffer.write(line)
    stream = buffer.build_stream()
    with stream.open() as file:
        return file.read().splitlines(keepends=True), stream


@pytest.mark.parametrize(("memory_bytes", "file_bytes"), [(5_000_000, 0), (1000, 2_500_000)])
def test_full_buffer_keeps_whole_lines_from_head_and_tail(memory_bytes, file_bytes):
    lines, stream = buffer_lines(memory_bytes, max_file_bytes=file_bytes)
    assert (lines[0], lines[-1]) == (LINES[0], LINES[-1])
    assert [line[:15] for line in lines if line not in (b"\n", *LINES)] == [b"[neuron-bundle:"]
    assert stream.dropped_bytes == sum(len(line) for line in LINES if line not in lines)


@pytest.mark.parametrize(("memory_bytes", "file_bytes"), [(0, 10**7), (10**7, 4_000_000)])
def test_stream_that_fits_in_file_and_memory_is_complete(memory_bytes, file_bytes):
    lines, stream = buffer_lines(memory_bytes, max_file_bytes=file_bytes)
    assert (lines, stream.dropped_bytes) == (LINES, 0)


def test_every_dropped_line_is_scanned():
    scanned_lines = []

    def scan_block(block):
        scanned_lines.extend(block.data[block.start : block.end].splitlines(keepends=True))
        return ()

    lines, _ = buffer_lines(1000, scan_block, max_file_bytes=2_500_000)
    assert scanned_lines == [line for line in LINES if line not in lines]


def test_failed_scan_discards_the_stream():
    def fail_scan(_block):
        raise ValueError("no scanner")

    lines, stream = buffer_lines(1000, fail_scan)
    assert lines == []
    assert "no scanner" in stream.error_message
