"""Escape text for Markdown, so that it never becomes a fence, tag, mention or reference."""

import re

from markupsafe import Markup

from bundler.model.regex import LazyRegex

# A standalone code span, or one whitespace-delimited token.
_TOKEN = LazyRegex(r"(?<!\S)`(?P<code>[^`\n]+)`(?=[.,;:]?(?!\S))|\S+")
_MARKUP_SYNTAX = LazyRegex(
    r"[`*<>\\|~$&#@]|\][(:]"  # Markdown and HTML metacharacters, and link syntax
    r"|(?<![^\W_])_|_(?![^\W_])"  # emphasis: an underscore that is not inside a word
    r"|^[-=+]{2,}$|^=$"  # a horizontal rule or a heading underline
    r"|://|www\.|(?i:GH-)\d|:\w+:|\b[0-9a-f]{7,40}\b"  # GitHub's links, issues, emoji and commits
)
_DOCS_LINK = LazyRegex(r"https://awsdocs-neuron\.readthedocs-hosted\.com/[\w/.#-]*")
_WEB_LINK = LazyRegex(r"https?://[\w.-]+(?:/[\w./%?=&#+:-]*)?[,;]?")
_LONE_DASH = LazyRegex(r"^([ \t>]*)-[ \t]*$", re.MULTILINE)


def _get_max_backtick_run(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def format_inline_code(text: object) -> Markup:
    """Format `text` as a single-line code span."""
    line = " ".join(str(text).split())
    delimiter = "`" * (_get_max_backtick_run(line) + 1)
    if "`" in line:
        line = f" {line} "
    return Markup(f"{delimiter}{line}{delimiter}" if line else "")


def format_code_block(text: object, language: str = "text") -> Markup:
    """Format `text` as a fenced code block tagged with `language`."""
    body = str(text).strip("\n")
    delimiter = "`" * max(_get_max_backtick_run(body) + 1, 3)
    return Markup(f"{delimiter}{language}\n{body}\n{delimiter}")


def _format_code_token(token: str) -> str:
    """Format `token` as a code span that excludes the parentheses of the surrounding text."""
    start = len(token) - len(token.lstrip("(")) if ")" not in token else 0
    end = len(token.rstrip(").,;:")) if ")" in token and "(" not in token else len(token)
    return f"{token[:start]}{format_inline_code(token[start:end])}{token[end:]}"


def format_phrase(text: str) -> Markup:
    """Return `text` as it is, or as a single code span if GitHub would interpret any part of it."""
    return Markup(text) if escape_prose(text) == text else format_inline_code(text)


def escape_prose(text: object, *, keep_links: bool = False) -> Markup:
    """Wrap each token of `text` that GitHub would interpret in a code span.

    Backslash escapes are insufficient, because they do not disable mentions. A bare URL stays a
    link if `keep_links` is true.
    """

    link_pattern = _WEB_LINK if keep_links else _DOCS_LINK

    def escape_token(match: re.Match[str]) -> str:
        if match["code"]:
            return str(format_inline_code(match["code"]))
        is_safe = not _MARKUP_SYNTAX.search(match[0]) or link_pattern.fullmatch(match[0])
        return match[0] if is_safe else _format_code_token(match[0])

    return Markup(_LONE_DASH.sub(r"\1\\-", _TOKEN.sub(escape_token, str(text))))
