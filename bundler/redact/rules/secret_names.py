"""Classification of key names by the confidence that their value is a credential."""

from enum import IntEnum
from functools import lru_cache

from bundler.model.regex import LazyRegex


class Confidence(IntEnum):
    """The confidence that a key holds a credential, which determines the values that are redacted."""

    NONE = 0
    WEAK = 1  # `key`: only a value that looks random
    MEDIUM = 2  # `token`: also any long one
    STRONG = 3  # `api_key`: any value
    PASSWORD = 4  # any value, which may contain spaces


# Hyperscan anchors. `tokens`, `tokenizer` and `token_id` are frequent in ML logs and are skipped.
ANCHORS = (
    "(?i)token[^si_]", "(?i)token_[^i]", "(?i)(?:api|auth|access|hf|hub).?tokens", "(?i)secret",
    "(?i)pass[wpc]", r"(?i)(?:\b|_|db|pg|ssh|user)pass[^a-z]", r"[a-z]Pass[\"'\\=:]", "(?i)pwd", r"(?i)(?:_|\b)pw[^a-z]", "(?i)key", "(?i)cred",
    "(?i)auth", "(?i)[_-]pat[^a-z]", "(?i)session.?id", "(?i)jwt", "(?i)salt[^a-z]", "LICEN[CS]E=", r"\btokens[\"']?:(?: [{\[]|\r?$)",
)  # fmt: skip


def _parse_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WORD = LazyRegex(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_KEYWORD = LazyRegex(
    r"(\w*?)(pass(?:word|wd|phrase|code)|secret|token|key|credential|cred|auth|sessionid)s?"
    r"|()(pwd|pw|pass|pat|jwt|salt|licen[cs]e)|(db|pg|ssh|user)(pass|pwd)"
)
# Before `token`, `key` or `pass`, these words indicate a credential.
_CREDENTIAL_QUALIFIERS = _parse_word_set(
    "api access secret private auth authorization bearer session security refresh client app "
    "account admin license licence encryption signing master service subscription storage "
    "shared consumer deploy ssh sas oauth personal registry bot webhook write root vault id "
    "hf hub huggingface face github gh gitlab git slack wandb openai anthropic aws comet neptune "
    "mlflow npm pypi docker kaggle jupyter csrf xsrf db database pg mysql redis smtp ftp user "
    "proxy mail ldap login"
)
# Before `token`, `key` or `pass`, these words indicate that it is not a credential.
_NON_CREDENTIAL_QUALIFIERS = _parse_word_set(
    "pad eos bos unk sep cls mask next last first max min num per new start end stop special "
    "image video audio input output target sampled predicted generated current prev draft eot "
    "eod unexpected padding decoder prompt single each "
    "cache cached module sort primary foreign hash compile compilation graph neff hlo dict "
    "label text metric partition public pub rng prng random state past query weight layer "
    "missing duplicate config lookup object idempotency dispatch model kernel bucket checkpoint "
    "forward backward compiler optimization status fork lowering mon hot"
)
# After the keyword, these words indicate a property of the credential, not the credential.
_PROPERTY_WORDS = _parse_word_set(
    "file files path dir name names id ids url uri endpoint len length size count type arn ref "
    "env var variable expiry expires expiration ttl timeout enabled required stdin prefix format "
    "provider source method mode helper store manager policy version error sock header field "
    "limit index idx dim heads states cache proj layer generation gen budget usage hash rate"
)
_METADATA_WORDS = _PROPERTY_WORDS | _parse_word_set(
    "user username login email host hostname port region profile namespace key description title "
    "scope scopes scheme algorithm class target engine db dbname database optional at date account "
    "help default text"
)
# After the keyword, these words only distinguish one credential from another.
_VARIANT_WORDS = _parse_word_set(
    "prod production dev test staging old new value data str string b base binary"
)


def is_metadata_key(key: bytes) -> bool:
    """Return whether `key`, in a map of secrets, holds metadata such as `name` or `region`."""
    words = _WORD.findall(key.decode("latin-1"))
    return (
        not classify_key_name(key) >= Confidence.MEDIUM
        and bool(words)
        and words[-1].lower() in _METADATA_WORDS
    )


@lru_cache(maxsize=4096)
def classify_key_name(name: bytes) -> Confidence:
    """Classify `name` by its last credential keyword and the words on either side of that keyword."""
    text = name.decode("latin-1")
    normalized = " ".join(_WORD.findall(text.replace("_ID", "_id"))).lower()
    normalized = normalized.replace("session id", "sessionid").replace("pass word", "password")
    words = normalized.replace("access key id", "access key").split()
    for index in reversed(range(len(words))):
        match = _KEYWORD.fullmatch(words[index])
        if not match:
            continue
        prefix, keyword = (group for group in match.groups() if group is not None)
        following_words = set(words[index + 1 :])
        if following_words & _PROPERTY_WORDS and not words[-1].startswith("content"):
            return Confidence.NONE
        qualifier = prefix or (words[index - 1] if index else "")
        if text.endswith("_PASS") and qualifier not in _NON_CREDENTIAL_QUALIFIERS:
            return Confidence.STRONG
        if words[index].endswith(("tokens", "keys")) and qualifier not in _CREDENTIAL_QUALIFIERS:
            return Confidence.WEAK if words == ["tokens"] else Confidence.NONE
        confidence = _classify_keyword(
            keyword, qualifier, is_uppercase=text.isupper(), is_flag=text[:2] == "--"
        )
        return confidence if following_words <= _VARIANT_WORDS else min(confidence, Confidence.WEAK)
    return Confidence.NONE


def _classify_keyword(
    keyword: str, qualifier: str, *, is_uppercase: bool, is_flag: bool
) -> Confidence:
    if keyword.startswith("pass") and keyword != "pass":
        return Confidence.PASSWORD
    if keyword.startswith("licen"):
        return Confidence.WEAK
    if keyword in ("secret", "pwd", "pw"):
        return Confidence.STRONG
    if keyword not in ("token", "key", "pass"):
        return Confidence.MEDIUM
    if qualifier in _CREDENTIAL_QUALIFIERS:
        return Confidence.STRONG
    if qualifier in _NON_CREDENTIAL_QUALIFIERS:
        return Confidence.NONE
    if keyword == "token":
        return Confidence.STRONG if is_uppercase or is_flag else Confidence.MEDIUM
    return Confidence.MEDIUM if is_uppercase else Confidence.WEAK
