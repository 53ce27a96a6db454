"""The keys under which an inference server logs prompts and completions."""

import re

from bundler.model.regex import LazyRegex

PROMPT_KEY = (
    r"(?:prompts?|prompt_text|prompt_token_ids|generated[_ ]text|output_token_ids|input_text"
    r"|text_(?:in|out)put|inputText|outputText|user_(?:input|message|query))"
)
# These keys are common words, so they apply only to a line that matches `REQUEST_WORD`.
REQUEST_KEY = r"(?:content|inputs?|outputs?|text|query|completion|token_ids|system)"
REQUEST_WORD = (
    r"(?:\brole\b|messages|request|response|completion|prompt|payload|body|generat|parameters|/v1/)"
)

_QUOTED_VALUE = r"""
    \\{0,3}["']? \ ?[:=]\ ? \[? \\{0,3} (?P<quote>["']) )   # from the key to the opening quote
    (?: \\. | (?!(?P=quote))[^\\] )*
"""
_PROMPT = LazyRegex(rf"""(?ix) ( (?:{PROMPT_KEY}|["'](?:content|inputs?)) {_QUOTED_VALUE}""")
_REQUEST_FIELD = LazyRegex(rf"(?ix) ( \b{REQUEST_KEY} {_QUOTED_VALUE}")
_REQUEST = LazyRegex(REQUEST_WORD, re.IGNORECASE)
_UNQUOTED_PROMPT = LazyRegex(
    rf"""(?ix) (?<!invalid\ ) (?<!empty\ ) (?<!missing\ ) (?<!error\ in\ )  # an error message
    \b ({PROMPT_KEY}:\ ) (?!None\b) [^\s=\[{{("'\\\d]+ \ [^\r\n]+"""
)
_ANY_KEY = LazyRegex(rf"""(?:{PROMPT_KEY}|{REQUEST_KEY})[\\"' ]{{0,5}}[:=]""".lower())


def redact_prompts(line: str) -> str:
    """Redact the prompts in `line`, so that an error quoted in a prompt is not diagnosed."""
    if not _ANY_KEY.search(line.lower()):
        return line
    line = _PROMPT.sub(r"\1[REDACTED]", line)
    if _REQUEST.search(line):
        line = _REQUEST_FIELD.sub(r"\1[REDACTED]", line)
    return _UNQUOTED_PROMPT.sub(r"\1[REDACTED]", line)
