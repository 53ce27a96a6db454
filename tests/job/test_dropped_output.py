"""The values that are learned from output before it is dropped."""

import random

from bundler.job.dropped_output import DroppedOutputScanner
from bundler.logs.blocks import Block


def test_rotating_tokens_do_not_evict_a_password(monkeypatch):
    monkeypatch.setattr("bundler.job.dropped_output._MAX_VALUE_COUNT", 20)
    password, *tokens = (
        random.Random(seed).randbytes(20 if seed else 8).hex().encode() for seed in range(101)
    )
    scanner = DroppedOutputScanner()
    for value in (password, *tokens):
        line = b"password=%b\n" % value
        scanner.scan_block(Block(line, 0, len(line), 0))
    values = [value for _, value, _ in scanner.get_detected_values()]
    assert password in values
    assert tokens[-1] in values
    assert len(values) <= 20
