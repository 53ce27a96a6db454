"""Edit MLIR text token by token: a whole file, or an attribute that bytecode stores as text."""

import io
import re
from collections.abc import Iterator

from bundler.graphs.errors import GraphError
from bundler.graphs.mlir.constants import CONSTANT_TOKENS, ConstantRewriter, UnreadableMlirError
from bundler.graphs.mlir.string_editor import StringEditor
from bundler.graphs.wire import Buffer
from bundler.model.regex import LazyRegex

_STRING = rb'"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
_TOKEN = LazyRegex(
    CONSTANT_TOKENS
    + rb"""
    | (?P<string> %s )
    | //(?P<comment> [^\r\n]* )
    | (?P<name> (?<=[%%^])[A-Za-z_$.][\w$.-]* | (?<![\w$.])(?=[A-Za-z_]|[\w$.]*?[a-z]{4})[\w$.]+ )
    | (?P<brace> [{}] )
    | (?P<stray> ["'`\\\x00-\x08\x0e-\x1f\x7f-\xff] )
    """
    % _STRING,
    re.VERBOSE,
)
_BRACKET = LazyRegex(rb"%s|[()]" % _STRING)
_ESCAPE = LazyRegex(rb"\\([0-9A-Fa-f]{2}|.)")
_NEEDS_ESCAPE = LazyRegex(rb"[^ !#-\[\]-~]")
_ESCAPED_LETTERS = {b"n": b"\n", b"t": b"\t"}
_KEY_SEPARATOR = LazyRegex(rb"\s{0,64}[=:]\s{0,64}")
# An operation's name, and a dialect's attribute or type. An attribute key is followed by `=`.
_QUALIFIED_NAME = rb"[A-Za-z_][\w$]*+(?:\.[\w$]++)++"
_DIALECT_SYNTAX = LazyRegex(
    rb"""(?<=[\#!]) (?: %s | \w++(?=<) ) | (?<![@%%^"]) %s (?![ \t]*+[=,]) | (?<![@(]) "%s"(?=\()"""
    % ((_QUALIFIED_NAME,) * 3),
    re.VERBOSE,
)
_BLOB_PREFIX = LazyRegex(rb':\s*"0x')


def visit_and_validate(data: bytes, string_editor: StringEditor) -> None:
    """Pass every string in `data` to `string_editor`. Raise `GraphError` if `data` is truncated."""
    rewriter = _TokenRewriter(data, string_editor, None)
    for _ in rewriter.iter_edits():
        pass
    if rewriter.brace_depth or not rewriter.has_body:
        raise GraphError("the MLIR text is truncated; copy it again from its source")


def rewrite_text(
    data: bytes, string_editor: StringEditor, constant_rewriter: ConstantRewriter | None = None
) -> bytes:
    """Return `data` with its strings edited, and its constants if `constant_rewriter` is given."""
    view = memoryview(data)
    output = io.BytesIO()
    copied_offset = 0
    for (start, end), replacement in _TokenRewriter(
        data, string_editor, constant_rewriter
    ).iter_edits():
        output.writelines((view[copied_offset:start], replacement))
        copied_offset = end
    output.write(view[copied_offset:])
    return output.getvalue()


class _TokenRewriter:
    def __init__(
        self, data: bytes, string_editor: StringEditor, constant_rewriter: ConstantRewriter | None
    ) -> None:
        self.brace_depth = 0
        self.has_body = False
        self._data = data
        self._string_editor = string_editor
        self._constant_rewriter = constant_rewriter
        self._previous_text = ""  # the last name or string
        self._previous_end = 0
        self._location_end = 0

    def iter_edits(self) -> Iterator[tuple[tuple[int, int], Buffer]]:
        """Yield `(span, replacement)` for each edit, in order of offset."""
        for token in _TOKEN.finditer(self._data):
            kind = token.lastgroup or ""
            if kind == "name":
                token_text = token[0].decode()
                if (name := self._edit_name(token, token_text)) != token_text:
                    yield token.span(), name.encode()
                self._previous_text = token_text
                self._previous_end = token.end()
            elif kind == "string":
                token_text = unquote_string(token[0])
                if (text := self._edit_string(token, token_text)) != token_text:
                    yield token.span(), _quote_string(text)
                self._previous_text = token_text
                self._previous_end = token.end()
            elif kind == "brace":
                self.brace_depth += 1 if token[0] == b"{" else -1
                self.has_body = True
            elif kind == "comment":
                comment = token[kind].decode(errors="surrogateescape")
                yield (
                    token.span(kind),
                    self._string_editor.edit_location(comment).replace("\n", " ").encode(),
                )
            elif kind in ("stray", "uncleanable"):
                raise UnreadableMlirError(token)
            elif kind == "resource":
                name = unquote_string(token["resource_name"])
                if (renamed := self._string_editor.edit_symbol(name)) != name:
                    yield token.span("resource_name"), renamed.encode()
                if self._constant_rewriter:
                    self._constant_rewriter.declare_resource(name, token)
            elif self._constant_rewriter and (
                edit := self._constant_rewriter.rewrite_constant(token, self._get_key(token))
            ):
                yield edit

    def _get_key(self, token: re.Match[bytes]) -> str:
        is_value = _KEY_SEPARATOR.fullmatch(self._data, self._previous_end, token.start())
        return self._previous_text if is_value else ""

    def _edit_name(self, token: re.Match[bytes], token_text: str) -> str:
        if token_text == "loc" and token.start() >= self._location_end:
            self._location_end = self._find_closing_parenthesis(token.end())
        if _DIALECT_SYNTAX.match(self._data, token.start()):
            return token_text
        return (
            self._string_editor.edit_symbol(token_text)
            if self._is_symbol(token)
            else self._string_editor.edit_keyword(token_text)
        )

    def _edit_string(self, token: re.Match[bytes], text: str) -> str:
        if self._is_symbol(token):
            return self._string_editor.edit_symbol(text)
        if self._data[token.start() - 1] == ord("@"):
            return self._string_editor.edit_keyword(text)
        if token.start() < self._location_end:
            return self._string_editor.edit_location(text)
        if _DIALECT_SYNTAX.match(self._data, token.start()):  # an operation in generic form
            return text
        return self._string_editor.edit_value(self._get_key(token), text)

    def _is_symbol(self, token: re.Match[bytes]) -> bool:
        """Return whether `token` names a function, value, block or resource.

        A custom call target is not a symbol.
        """
        if self._data[token.start() - 1] in b"@%^":
            return not self._previous_text.endswith(".custom_call")
        return bool(_BLOB_PREFIX.match(self._data, token.end()))

    def _find_closing_parenthesis(self, start: int) -> int:
        if not self._data.startswith(b"(", start):
            return start
        depth = 0
        for bracket in _BRACKET.finditer(self._data, start):
            depth += {b"(": 1, b")": -1}.get(bracket[0], 0)
            if not depth:
                return bracket.end()
        return len(self._data)


def unquote_string(literal: bytes) -> str:
    """Remove the quotes from the MLIR string `literal` and decode its escape sequences."""

    def decode_escape(escape: re.Match[bytes]) -> bytes:
        code = escape[1]
        return bytes([int(code, 16)]) if len(code) == 2 else _ESCAPED_LETTERS.get(code, code)

    content = literal[1:-1] if literal.startswith(b'"') else literal
    return _ESCAPE.sub(decode_escape, content).decode(errors="surrogateescape")


def _quote_string(text: str) -> bytes:
    return b'"%s"' % _NEEDS_ESCAPE.sub(lambda byte: b"\\%02X" % ord(byte[0]), text.encode())
