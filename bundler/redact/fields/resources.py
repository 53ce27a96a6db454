"""Text that its position shows to be the user's own, however common its words are."""

from collections.abc import Iterator

from bundler.model.regex import LazyRegex
from bundler.redact.fields.classifier import PrivateField
from bundler.redact.vocabulary import COMMON_WORDS
from bundler.vocabulary.words import is_public_package, iter_words

# A compound name after the noun for a store or a product, or after an SQL keyword.
_RESOURCE_NAME = LazyRegex(
    rb"""(?x) (?<![A-Za-z])
    (?: (?i:table|schema|database|catalog|collection|bucket|container|topic|project|product|campaign)
        (?:[_-]name)? ['"]? [:=]? [ ]? | (?:FROM|INTO|JOIN|UPDATE)[ ] ) (?<=[ :=]) ['"`]?
    (?P<name> [A-Za-z][A-Za-z0-9]*+ (?:[._-][A-Za-z0-9]++)++ ) (?![\w(=/])"""
)
# The id of a parametrised test repeats its inputs.
_TEST_PARAMETERS = LazyRegex(
    rb"test_\w{1,200}\[(?P<parameters>[^\[\] ]{0,400} .{0,2000}?)\](?=$| [-_A-Z])"
)


def iter_resource_names(text: bytes) -> Iterator[PrivateField]:
    """Yield the names of tables, containers and products in the masked `text`, each as a whole."""
    for match in _RESOURCE_NAME.finditer(text):
        name = match["name"].decode()
        is_generic = all(word.encode() in COMMON_WORDS for word in iter_words(name))
        if not (is_generic or is_public_package(name)):
            yield PrivateField(*match.span("name"), "name", is_value=True)


def iter_test_parameters(text: bytes) -> Iterator[PrivateField]:
    """Yield the parameters of each test id in `text`, if they are text with spaces."""
    for match in _TEST_PARAMETERS.finditer(text):
        yield PrivateField(*match.span("parameters"), "data")
