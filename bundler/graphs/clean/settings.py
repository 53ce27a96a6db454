"""Edit the strings in a setting, through any layers of JSON and base64. Drop non-text content."""

import base64
import binascii
import json
import re
from collections.abc import Iterable
from typing import Any

from bundler.graphs.clean.weights import MAX_INDEX_ELEMENTS, MAX_SETTING_FLOATS
from bundler.graphs.formats import EditFunction
from bundler.model.regex import LazyRegex

DROPPED_EMBEDDED_DATA = "kernel code or data embedded in an operation's settings"

_MAX_ENCODING_DEPTH = 32
_MAX_PLAIN_CONFIG_CHARS = 1024  # longer values are code or data
_MAX_HASH_CHARS = 128

_BINARY_CHARACTER = LazyRegex("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff]")
_ENCODED_RUN = LazyRegex(r"[A-Za-z0-9+/_-]{12,}={0,2}")
_HEX = LazyRegex(r"(?:0x)?([0-9a-fA-F]+)")
_PRINTABLE_RUN = LazyRegex(rb"[ -~]{12}")
# Magic numbers of gzip, zlib, zstd and NumPy data.
_BINARY_MAGIC_NUMBERS = (
    b"\x1f\x8b\x08",
    b"\x78\x9c",
    b"\x78\xda",
    b"\x28\xb5\x2f\xfd",
    b"\x93NUMPY",
)
_TENSOR = LazyRegex(
    rf"""dense<
    | (?: \d\.\d{{1,30}} (?:[eE][-+]?\d{{1,3}})?      # the end of a float,
          [\s,\[\]{{}}()-]{{1,16}} \d{{0,9}}           # a separator and the start of the next
      ){{{MAX_SETTING_FLOATS}}} \d\.""",
    re.VERBOSE,
)
# More consecutive integers than a shape or an index list has.
_NUMBER_LIST = LazyRegex(rf"(?:\d[\s,\[\]-]{{1,8}}\d{{0,19}}){{{MAX_INDEX_ELEMENTS}}}")
_KERNEL_FILE = LazyRegex(r"binary=(.+)|[^=]*=(/.+\.(?:klir|colz))")  # a setting, as key=value


def find_kernel_files(texts: Iterable[str]) -> list[str]:
    """Return the NKI kernel paths in `texts`, the strings that `SettingEditor` visited."""
    matches = filter(None, map(_KERNEL_FILE.fullmatch, texts))
    return list(dict.fromkeys(match[1] or match[2] for match in matches))


class SettingEditor:
    """Passes every string in a setting to `edit`, as `key=value` if it has a key."""

    def __init__(self, edit: EditFunction, dropped_content: set[str]) -> None:
        self._edit = edit
        self._dropped_content = dropped_content

    def edit_config(self, config: bytes) -> bytes:
        """Edit the backend configuration `config`, which can contain arbitrary bytes."""
        text = config.decode(errors="surrogateescape")
        return self._edit_text("", text, _MAX_ENCODING_DEPTH, is_config=True).encode()

    def edit_attribute(self, key: str, value: str) -> str:
        """Edit the frontend attribute `value`, which can be long: some list every input."""
        return self._edit_text(key, value, _MAX_ENCODING_DEPTH, is_config=False)

    def _edit_text(self, key: str, text: str, remaining_depth: int, *, is_config: bool) -> str:
        if not remaining_depth or _BINARY_CHARACTER.search(text):
            return self._drop_value()
        if text.lstrip().startswith(("{", "[", '"')):
            try:
                tree = json.loads(text, object_pairs_hook=_reject_duplicate_keys)
            except RecursionError, _DuplicateKeyError:
                return self._drop_value()
            except ValueError:
                pass
            else:
                self._edit(text)  # some secrets are detectable only in context, as in argv
                redacted = self._edit_json(key, tree, remaining_depth - 1)
                return text if redacted is tree or redacted == tree else json.dumps(redacted)
        if (decoded_text := _decode_base64_text(text)) is not None:
            # A credential can itself be base64, and be known to the redactor only in that form.
            if (
                not decoded_text.startswith("{")
                and (edited := self._edit_key_value(key, text)) != text
            ):
                return edited
            redacted = self._edit_text(key, decoded_text, remaining_depth - 1, is_config=True)
            return (
                text if redacted == decoded_text else base64.b64encode(redacted.encode()).decode()
            )
        if _contains_data(text) or (is_config and _is_code_or_data(text)):
            if len(text) <= _MAX_HASH_CHARS:
                self._edit_key_value(key, text)  # can be a credential that also occurs elsewhere
            return self._drop_value()
        return self._edit_key_value(key, text)

    def _edit_json(self, key: str, tree: Any, remaining_depth: int) -> Any:
        if not remaining_depth:
            return self._drop_value()
        if isinstance(tree, str):
            return self._edit_text(key, tree, remaining_depth, is_config=True)
        if isinstance(tree, dict):
            return {
                self._edit_text("", name, remaining_depth, is_config=True): self._edit_json(
                    name, value, remaining_depth - 1
                )
                for name, value in tree.items()
                if not _BINARY_CHARACTER.search(name) or self._drop_value()
            }
        if isinstance(tree, list):
            if _is_tensor(tree):
                self._drop_value()
                return []
            return [self._edit_json(key, item, remaining_depth - 1) for item in tree]
        if type(tree) is int:  # can be an account ID or a PIN
            edited = self._edit_key_value(key, str(tree))
            return tree if edited == str(tree) else edited
        return tree

    def _edit_key_value(self, key: str, value: str) -> str:
        if not key or not value:
            return value and self._edit(value)
        edited = self._edit(f"{key}={value}")
        for prefix in (f"{key}=", f"{self._edit(key)}="):
            if edited.startswith(prefix):
                return edited.removeprefix(prefix)
        return edited

    def _drop_value(self) -> str:
        self._dropped_content.add(DROPPED_EMBEDDED_DATA)
        return ""


class _DuplicateKeyError(Exception):
    """A JSON object has a duplicate key, so the parser would return only its last value."""


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(tree := dict(pairs)) < len(pairs):
        raise _DuplicateKeyError
    return tree


def _is_tensor(items: list[Any]) -> bool:
    numbers = []
    pending = list(items)
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending += item
        elif isinstance(item, int | float):
            numbers.append(item)
    float_count = sum(isinstance(number, float) for number in numbers)
    return len(numbers) > MAX_INDEX_ELEMENTS or float_count > MAX_SETTING_FLOATS


def _decode_base64_bytes(token: str) -> bytes:
    try:
        # Accept both alphabets. With `altchars`, Python deprecates "+" and "/".
        return base64.b64decode(token.replace("-", "+").replace("_", "/").rstrip("=") + "==")
    except binascii.Error:
        return b""


def _decode_base64_text(text: str) -> str | None:
    token = text.strip().replace("\r", "").replace("\n", "")
    if not _ENCODED_RUN.fullmatch(token):
        return None
    decoded_text = _decode_base64_bytes(token).decode(errors="surrogateescape")
    is_text = (
        decoded_text.isascii() or len(decoded_text) > 24 or decoded_text.startswith(("{", "/"))
    )
    return (
        decoded_text
        if decoded_text and is_text and not _BINARY_CHARACTER.search(decoded_text)
        else None
    )


def _is_code_or_data(text: str) -> bool:
    is_long = len(text) > _MAX_PLAIN_CONFIG_CHARS
    return is_long or "\n" in text.strip() or bool(_NUMBER_LIST.search(text))


def _contains_data(text: str) -> bool:
    """Return whether `text` contains a tensor, or encoded data that the redactor cannot read."""
    tokens = _ENCODED_RUN.findall(text.replace("\r", "").replace("\n", ""))
    return bool(_TENSOR.search(text)) or any(_is_encoded(token, token == text) for token in tokens)


def _is_encoded(token: str, is_entire_text: bool) -> bool:
    if hex_match := _HEX.fullmatch(token):
        hex_digits = hex_match[1][: len(hex_match[1]) // 2 * 2]
        return len(hex_digits) > _MAX_HASH_CHARS or bool(
            _PRINTABLE_RUN.search(bytes.fromhex(hex_digits))
        )
    decoded = _decode_base64_bytes(token)
    if decoded.startswith(_BINARY_MAGIC_NUMBERS) or _PRINTABLE_RUN.search(decoded):
        return True
    # Names and paths are mostly single-case or whole words; base64 mixes both cases evenly.
    uppercase_ratio = sum(map(str.isupper, token)) / len(token)
    if len(token) > _MAX_HASH_CHARS:
        return uppercase_ratio > 0.2
    is_mixed_case = uppercase_ratio > 0.3 and "_" not in token and not token.isupper()
    return (
        is_entire_text
        and len(token) >= 20
        and (is_mixed_case or token.endswith("=") or "+" in token)
    )
