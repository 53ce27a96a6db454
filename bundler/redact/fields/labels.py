"""What the key before a value says about that value."""

from enum import Enum, auto
from functools import lru_cache

from bundler.model.regex import LazyRegex
from bundler.vocabulary.words import iter_words


class LabelKind(Enum):
    """The kind of value that a key announces."""

    NEUTRAL = auto()
    TEXT = auto()  # a model's input or output, or a data set's text: never harmless
    CONTENT = auto()  # often data: harmless only if it is technical
    PERSONAL = auto()  # a fact about a person or customer: no word and no number is harmless
    NAME = auto()  # a name that the user chose: harmless only if it consists of public words
    QUANTITY = auto()  # a size, count or time: a long number is harmless
    MESSAGE = auto()  # an error's text


_WORDS_BY_KIND = {
    LabelKind.TEXT: """prompt text content question answer completion transcript transcription hyp
        hypothesis ref sentence caption utterance decoded human assistant translation premise chosen
        rejected tweet dialogue passage article""",
    LabelKind.CONTENT: """input output query response target prediction pred reference label sample
        example row record note comment body subject title summary description document review
        instruction context data payload value item user system generated gold parameters params""",
    LabelKind.PERSONAL: """customer tenant patient employee employer member applicant holder
        cardholder borrower company organization organisation merchant vendor payee surname
        firstname lastname city street diagnosis medication account acct invoice mrn ssn dob birth
        birthdate birthday age salary income amount price balance revenue payment phone zip zipcode
        postcode iban claim ticket wage bonus due cost fee refund deposit loan debt lat latitude lon lng longitude
        owner author assignee reviewer approver speaker recipient doctor physician nurse guest
        passenger nickname gender religion ethnicity nationality""",
    LabelKind.NAME: """name project client team org group entity experiment run job
        dataset table database db schema bucket branch repo tag site store campaign queue topic
        namespace cluster workspace study product brand id""",
    LabelKind.QUANTITY: """size byte count param parameter token step iter iteration seed time
        timestamp ts pid mem memory element numel flop len length total num max min limit offset
        alloc allocate allocated allocation shape dim ns us ms duration latency version expected got
        instruction cycle hbm rss vm free used usage capacity threshold created date at epoch
        cnt traffic rank shard seq ctx checkpoint ckpt batch part chunk port job""",
    LabelKind.MESSAGE: "error err exception message msg reason detail cause traceback stderr",
}
_KINDS_BY_WORD = {
    word: kind for kind, words in reversed(_WORDS_BY_KIND.items()) for word in words.split()
}
_QUANTITY_WORDS = frozenset(_WORDS_BY_KIND[LabelKind.QUANTITY].split())
_METRIC_WORDS = frozenset(
    """loss losses ppl perplexity norm scale throughput rate speed speedup sec second took elapsed
    time runtime walltime timeout timer latency latencies mem memory mean avg std stddev diff
    difference tol atol rtol tolerance lr acc accuracy score tps mfu ttft tpot itl pid port
    line code""".split()  # noqa: SIM905
)
_MEASUREMENT_WORDS = _QUANTITY_WORDS | _METRIC_WORDS
_INFLECTION = LazyRegex(r"[sd]$")
_RECORD_NOUNS = frozenset(
    b"order case user uid session booking badge sku serial contract transaction txn shipment "
    b"student subject participant lot plate room account card policy record member".split()
)
_IDENTIFYING_SUFFIXES = ("id", "name", "no", "number", "ref", "code")
_PERSONAL_COMPOUND = LazyRegex(
    r"(?:first|last|full|given|family)name|(?:user|order|policy|card)(?:id|no|number)"
)


@lru_cache(maxsize=4096)
def classify_label(label: bytes) -> LabelKind:
    """Classify the key `label` by its last word, or by the noun before `id`, `name` and the like."""
    words = [word.removesuffix("s") for word in iter_words(label.decode(errors="replace"))]
    if not words:
        return LabelKind.NEUTRAL
    if len(words) > 1 and words[-1] in _IDENTIFYING_SUFFIXES:
        is_personal = _KINDS_BY_WORD.get(words[-2]) is LabelKind.PERSONAL
        if is_personal or _PERSONAL_COMPOUND.fullmatch(words[-2] + words[-1]):
            return LabelKind.PERSONAL
    return _KINDS_BY_WORD.get(words[-1]) or _KINDS_BY_WORD.get(words[-1] + "s", LabelKind.NEUTRAL)


def mentions_quantity(text: bytes) -> bool:
    """Return whether `text` has a word for a size, a count or a time."""
    return _mentions_word(text, _QUANTITY_WORDS)


def mentions_metric(text: bytes) -> bool:
    """Return whether `text` has a word for a metric of training or serving."""
    return _mentions_word(text, _METRIC_WORDS)


def mentions_measurement(text: bytes) -> bool:
    """Return whether `text` has a word for a quantity or a metric."""
    return _mentions_word(text, _MEASUREMENT_WORDS)


def _mentions_word(text: bytes, vocabulary: frozenset[str]) -> bool:
    words = iter_words(text.decode(errors="replace"))
    return any(word in vocabulary or _INFLECTION.sub("", word) in vocabulary for word in words)


def is_record_noun(word: bytes) -> bool:
    """Return whether a number or code after `word` identifies a record, as in `order 4471`."""
    return word.lower() in _RECORD_NOUNS


def is_known_label(label: bytes) -> bool:
    """Return whether `label` is one of the generic words that this module classifies."""
    return label.decode(errors="replace").lower() in _KINDS_BY_WORD
