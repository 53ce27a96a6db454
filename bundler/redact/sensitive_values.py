"""The values that are known to be sensitive, and the replacement of each."""

from collections.abc import Iterable

from bundler.model.hostlists import expand_hosts
from bundler.redact.detections import Mask
from bundler.redact.fields.numbers import is_typical_size
from bundler.redact.known_values import KnownValues, decode_secret_variants
from bundler.redact.names.propagation import PrivateNames
from bundler.redact.options import RedactionOptions
from bundler.redact.pseudonyms import build_replacement, get_short_host_name
from bundler.redact.rules.rule import PRINTED_CATEGORIES, Category
from bundler.redact.vocabulary import is_public_value
from bundler.vocabulary.words import iter_words

_MAX_CACHED_MASKS = 10_000


class SensitiveValues:
    """The state of a `SensitiveValueRegistry`. `version` changes whenever a value is added."""

    def __init__(self, options: RedactionOptions) -> None:
        self.literals = KnownValues()
        self.names = PrivateNames()
        self.version = 0
        self._key = options.key
        self._kept_words = {
            word for name in options.keep_words for word in (name.lower(), *iter_words(name))
        }
        self._values: set[tuple[Category, bytes]] = set()
        self._public_versions: set[bytes] = set()
        self._pseudonyms: set[bytes] = set()  # so that redacted text can be redacted again
        self._masks: dict[tuple[Category, bytes], Mask | None] = {}

    def add_value(self, category: Category, value: bytes, rule: str) -> None:
        """Add `value`, so that it is redacted wherever it occurs."""
        if category == "name":  # a log can have millions, so only `names` stores them
            if not self._is_exempt(category, value) and self.names.add_name(value):
                self.version += 1
            return
        if category in PRINTED_CATEGORIES or (category, value) in self._values:
            return
        self._values.add((category, value))
        if not (mask := self.get_mask(category, value, rule)):
            return
        self.version += 1
        for variant in (value, *(decode_secret_variants(value) if category == "secret" else ())):
            self.literals.add_value(variant, mask)
        if category == "host":
            for name in map(str.encode, expand_hosts(value.decode("latin-1"))):
                self.add_value(category, get_short_host_name(name), rule)

    def add_public_versions(self, versions: Iterable[bytes]) -> None:
        if new_versions := set(versions) - self._public_versions:
            self._public_versions |= new_versions
            self._masks.clear()
            self.version += 1

    def list_values(self) -> list[tuple[Category, bytes]]:
        return sorted([*self._values, *(("name", name) for name in self.names.iter_names())])

    def get_mask(self, category: Category, value: bytes, rule: str) -> Mask | None:
        """Return the replacement for `value`, or None if it is public or the user keeps it."""
        key = category, value
        if key not in self._masks:
            if len(self._masks) >= _MAX_CACHED_MASKS:
                self._masks.clear()
            mask = None
            if not self._is_exempt(*key):
                mask = Mask(build_replacement(self._key, category, value), category, rule)
                if category != "name":  # the scanner skips the pseudonyms of names
                    self._pseudonyms.add(mask.text)
            self._masks[key] = mask
        return self._masks[key]

    def _is_exempt(self, category: Category, value: bytes) -> bool:
        if category == "name" and self._kept_words:
            text = value.decode(errors="replace")
            if text.lower() in self._kept_words or self._kept_words.issuperset(iter_words(text)):
                return True
        if category in ("data", "name") and is_typical_size(value):
            return True
        is_version = category == "ip" and value in self._public_versions
        is_pseudonym = category != "word" and value in self._pseudonyms
        return is_version or is_pseudonym or is_public_value(category, value)
