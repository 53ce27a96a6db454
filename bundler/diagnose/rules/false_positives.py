"""Detect lines that contain error text but do not report an error."""

import re

from bundler.diagnose.rules.runtime_errors import is_below_error_level
from bundler.model.regex import LazyRegex

# Tracebacks quote source code, with messages that may never have been printed.
_SOURCE_CODE = LazyRegex(
    r"""│                                      # in rich's box
    | (?:-{1,8}>\ ?)? (?:\d{1,5}\ {1,80})?     # or, after IPython's arrow and line number:
      (?: (?:raise|assert|return|if|elif|except|\#)\   # a statement or a comment
        | (?!loc\() [\w.]{1,60} \( (?:f?['"]|$) (?<!Error\(['"])  # a call, but no error's repr
        | f?"[^"]*"[,)]?$ | f'                 # a string on a line of its own
        | \w{1,40}\ =\ f?['"] )                # an assignment of one
    """,
    re.VERBOSE,
)
# The name of a passed test can contain any error text.
_PASSED_TEST = LazyRegex(r"(?=\S{1,300}::|[A-Z]{5,7} \S{1,300}::).*\b(?:PASSED|XFAIL|SKIPPED)\b")
_TRACED_COMMAND = LazyRegex(r"\+{1,8} (?:e?grep|echo|printf|trap|sed|awk|\[{1,2}) ")


def is_false_positive(text: str) -> bool:
    """Return whether `text` is source code, a passed test, a shell trace or a runtime non-error."""
    patterns = (_SOURCE_CODE, _PASSED_TEST, _TRACED_COMMAND)
    return any(pattern.match(text) for pattern in patterns) or is_below_error_level(text)
