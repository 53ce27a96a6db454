"""The rule for private keys. It matches line by line, to preserve prefixes and interleaved lines."""

import re
from collections.abc import Iterator, Sequence

from bundler.model.regex import LazyRegex
from bundler.redact.rules.rule import BLOCK_LINES, Rule, RuleMatch, get_line_before
from bundler.redact.rules.values import is_random_value

_MAX_KEY_BYTES = 14_000
_MIN_FULL_LINE_BYTES = 40
_BASE64 = rb"(?:[A-Za-z0-9+/]|\\/|%2[BF])"
_BREAK = rb"\r?\n|(?:\\{1,4}r)?\\{1,4}n|%0A"
_BASE64_RUN = LazyRegex(rb"(?:%s|\\[a-z])|(%s+(?:=|%%3D){0,2})" % (_BREAK, _BASE64))
_LINE_BREAK = LazyRegex(_BREAK)
_FOOTER = LazyRegex(rb"-{0,5} ?END [A-Z0-9 ]{0,30}PRIVATE KEY|Private-MAC")
_LINE_END = LazyRegex(rb"""[ \t"',.\\]{0,6}(?:%s|-----|$)""" % _BREAK)
_NON_LETTERS = LazyRegex(rb"[^A-Za-z]+")


class PrivateKeyRule(Rule):
    """Finds the lines between a key's header and footer, even if one is missing."""

    def find_matches(self, data: bytes, starts: Sequence[int]) -> Iterator[RuleMatch]:
        scanned_end = 0
        for start in starts:
            if start < scanned_end:
                continue
            label = get_line_before(data, start, 30)
            if b"END " in label and b"BEGIN" not in label:  # the log starts within a key
                body_start = max(start - _MAX_KEY_BYTES, scanned_end)
                body_end = start
            elif b"BEGIN" in label or data.startswith(b"Private-Lines", start):
                body_start = start + len(b"PRIVATE KEY")
                footer = _FOOTER.search(data, body_start, body_start + _MAX_KEY_BYTES)
                body_end = footer.end() if footer else body_start + _MAX_KEY_BYTES
            else:
                continue
            yield from _find_body_lines(
                data, body_start, body_end, label=get_line_before(data, start, 400)
            )
            scanned_end = (
                body_end
                if b"BEGIN" not in data[body_start:body_end]
                else data.rfind(b"BEGIN", body_start, body_end)
            )


def _find_body_lines(
    data: bytes, body_start: int, body_end: int, label: bytes
) -> Iterator[RuleMatch]:
    """Yield the key's full lines in `data[body_start:body_end]`, and its short last line.

    A short line matches only directly after a full line or the header.
    """
    previous_end = body_start
    prefix = label.rpartition(b"-----BEGIN")[0]
    for run in _BASE64_RUN.finditer(data, body_start, body_end):
        text = run[1]
        if not text:
            continue
        lines = _LINE_BREAK.split(data[max(previous_end, run.start() - 400) : run.start()])
        if len(text) >= _MIN_FULL_LINE_BYTES:
            is_body = (
                is_random_value(text) and not text.islower() and not _is_inside_identifier(run)
            )
        else:
            is_adjacent = run.start() - previous_end < 400 and len(lines) <= 2
            is_body = is_adjacent and _is_last_line(data, run, lines[-1], prefix)
        if is_body:
            previous_end = run.end()
            prefix = lines[-1]
            yield run.start(), run.end(), "secret"


def _is_inside_identifier(run: re.Match[bytes]) -> bool:
    """Return whether `run` is part of a path or symbol, which may follow a truncated key."""
    before = run.string[run.start() - 2 : run.start()]
    after = run.string[run.end() : run.end() + 2]
    return bool(re.fullmatch(rb".?_|\w[.-]", before, re.DOTALL) or re.match(rb"[._-]\w", after))


def _is_last_line(
    data: bytes, run: re.Match[bytes], line_prefix: bytes, expected_prefix: bytes
) -> bool:
    if run[1] in (b"END", b"BLOCK", b"KEY", b"REDACTED"):
        return False
    if _FOOTER.match(data, run.end() + 1):
        return True
    line_end = _LINE_END.match(data, run.end())
    if not line_end:
        return False
    next_line = _LINE_BREAK.split(data[line_end.end() : line_end.end() + 400], 1)[0]
    has_same_prefix = _NON_LETTERS.sub(b"", line_prefix) in (
        b"",
        _NON_LETTERS.sub(b"", expected_prefix),
    )
    is_plain_word = run[1].isalpha() and (run[1].islower() or run[1].istitle())
    return has_same_prefix and bool(
        _FOOTER.search(next_line) or (not is_plain_word and len(run[1]) >= 8)
    )


_BEGIN = "-----{} RSA PRIVATE KEY-----".format("BEGIN")  # split to avoid secret scanner alerts
_END = _BEGIN.replace("BEGIN", "END")

RULES = (
    PrivateKeyRule(
        "private-key",
        "The body of a private key.",
        anchors=["PRIVATE KEY", "Private-Lines"],
        context_lines=BLOCK_LINES,
        positive_examples=[
            f"{_BEGIN}\n«{{a64}}»\n«{{a30}}+/{{a32}}»\n«{{a6}}==»\n{_END}\ndone",
            f"[rank0]: {_BEGIN}\n[rank0]: «{{a64}}»\n[rank1]: step 3\n[rank0]: «{{a64}}»\n"
            f"[rank0]: «{{a12}}»\n[rank0]: {_END}",
            rf'{{"pem": "{_BEGIN}\n«{{a64}}»\n«{{a20}}»\n{_END}\n", "port": 22}}',
            f"KEY_TEXT {_BEGIN} «{{a64}}» «{{a7}}=» {_END}",
            f"{_BEGIN}\n«{{a64}}»\n«{{a21}}»\nKilled\nRuntimeError: neuronx-cc failed with 70",
            f"«{{a64}}»\n«{{a8}}»\n{_END}",
        ],
        negative_examples=[
            "WARNING: UNPROTECTED PRIVATE KEY FILE!",
            f"{_BEGIN}\nat /opt/venv/lib/python3.10/site/packages/Foo2Bar/Bar3Baz/Conv2dBackward/Fused4_xla.so",
            f"expected {_BEGIN}\nTraceback\ncommit {{x40}}",
        ],
    ),
)
