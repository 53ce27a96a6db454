"""Normalize and hash attribute values, so that they compare equal across runs and bundles."""

import hashlib
import re

from bundler.graphs.clean.settings import SettingEditor
from bundler.graphs.wire import Buffer
from bundler.model.identities import PSEUDONYM_PATTERN
from bundler.model.regex import LazyRegex

_ABSOLUTE_PATH = LazyRegex(r"(?<![\w./])/[^\s,;:\"']+")  # kernel paths are temporary


def normalize_text(text: str) -> str:
    """Replace the absolute paths and pseudonyms in `text`, which differ between runs or bundles."""
    return re.sub(PSEUDONYM_PATTERN, "(pseudonym)", _ABSOLUTE_PATH.sub("(path)", text))


def compute_digest(data: Buffer) -> bytes:
    """Return the SHA-256 digest of `data`."""
    return hashlib.sha256(data).digest()


def compute_setting_digest(setting: bytes) -> bytes:
    """Hash `setting` after applying `normalize_text` inside its JSON and base64 layers."""
    dropped_content: set[str] = set()
    text = SettingEditor(normalize_text, dropped_content).edit_attribute(
        "", setting.decode(errors="surrogateescape")
    )
    return compute_digest(setting if dropped_content else text.encode())
