"""Remove the tags, timestamps and markers that a script prints around an error message."""

from bundler.model.regex import LazyRegex

_MARKER = r"[>*=#!-]{2,20}"
_TAG = r"\[[\w .:-]{1,40}\]"
_TIMESTAMP = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?"
_LEADING_DECORATION = LazyRegex(
    rf"(?:{_MARKER} )?(?:{_TAG} ?){{0,4}}(?:{_TIMESTAMP}|\[{_TIMESTAMP}\]):? +(?=\S)"
)
_TRAILING_MARKER = LazyRegex(r" <{2,20}$")


def strip_decorations(message: str) -> str:
    """Return `message` without a leading timestamp, the tags before it, and a closing marker."""
    leading = _LEADING_DECORATION.match(message)
    return _TRAILING_MARKER.sub("", message[leading.end() if leading else 0 :])
