"""Compute a failure's fingerprint, which is equal for all occurrences of one bug."""

import re
from functools import lru_cache
from hashlib import sha256

from bundler.diagnose.precedence import Precedence
from bundler.diagnose.rules.signatures import find_signature
from bundler.model.regex import LazyRegex
from bundler.vocabulary.words import is_rare, iter_words

# Prefixes of conversion errors. The quoted input after them is job data, not part of the bug.
BAD_INPUT_PREFIXES = (
    r"ould not convert (?:string (?:to \w{1,12}: )?)?",
    r"invalid literal for \w{1,12}\(\)(?: with base \d\d?)?: ",
    r"(?:nable to|ailed to|ould not|annot) parse (?:string|value):? ",
    r"invalid input syntax for (?:type )?\w{1,12}: ",
    r"conversion error to \w{1,12}: invalid value ",
    r"(?:time data|Invalid isoformat string:|For input string:|: parsing) ",
    "input_value=",
)
_QUOTED = r"""(?:'[^'\n]*'|"[^"\n]*")"""
_QUOTED_SENTENCE = rf"""(?=.[^'"\n]*\ ){_QUOTED}"""
_QUOTED_DATA = LazyRegex(
    rf"""(?P<lead>{"|".join(BAD_INPUT_PREFIXES)}"""
    rf"|(?:assert|AssertionError:|[=!]=|\bin) )b?{_QUOTED_SENTENCE}"
)
_FILE_SUFFIX = r"\.(?:py|sh|ipynb|txt|log|[ct]sv|jsonl?|ya?ml|parquet|bin|pth?|ckpt)$"
TENSOR_PATTERN = r"tensorizer\(output tensor:[^()]{0,400}\)"
_SECRET = r"(?i:token|passw(?:or)?d|secret|[_-]key)"
_IDENTITY = r"(?i:user(?:name)?|host(?:name)?|bucket)"
_HOST = r"(?<![\w.-])[a-z][a-z0-9.-]{0,250}"
# Text that depends on the machine, the time or the graph, and not on the bug.
_VOLATILE_TEXT = LazyRegex(
    rf"{TENSOR_PATTERN}|\[REDACTED[^\]]{{0,40}}\]|://\S+"
    r"|(?<!\S)\S{0,400}/(?=[A-Za-z_]{1,60}\.(?:cpp|cc|h)\b)"  # a source file's directory
    rf"|(?:{_SECRET}|{_IDENTITY})['\"]?[=:] ?\S+"  # token=x
    rf"|(?:--[\w-]{{0,20}}{_SECRET}|Bearer) \S+"  # --token x
    rf"|(?:for|as) {_IDENTITY} \S+|{_IDENTITY} ['\"]\S+"  # for user x, host "x"
    r"|\b(?:hf_|gh[a-z]_|sk-|A[KS]IA)[A-Za-z]{16,}\b"  # tokens that happen to have no digit
    r"|\b(?:[0-9a-f]{0,4}:){2,7}[0-9a-f]{1,4}\b"  # IPv6 and MAC addresses
    rf"|{_HOST}(?<!\.[ch])(?<!\.cc|\.py)(?<!\.cpp):\d{{1,5}}\b"  # host:port, but not file:line
    rf"|\({_HOST}, \d{{1,5}}\)"  # (host, port)
)
# A quoted name is user-specific, unless the preceding word marks it as significant.
_SIGNIFICANT_NAME = r"""
    (?P<point> (?:KeyError:|attribute|named?|argument|[Oo]p\w{0,7}|target|type|from)
    \ ['"][^'"\s]{1,200}['"] )"""
_QUOTED_NAME = LazyRegex(
    rf"""{_SIGNIFICANT_NAME} | (?<!\w) (['"]) [^'"\s]{{1,200}} \2""", re.VERBOSE
)
_QUOTED_STRING = LazyRegex(rf"{_SIGNIFICANT_NAME} | (?<!\w) b? {_QUOTED}", re.VERBOSE)
# Redaction keeps the messages of the toolchain, and their quoted text is part of the error.
_TOOLCHAIN_MESSAGE = LazyRegex(r"on Neuron for|\b(?:NRT|NEFF|NKI|HLO)\b|nrt_|Mlir|\b[A-Z_]{8,}: ")
_CONTAINER = LazyRegex(r"(?!\[Errno |\(exitcode)[(\[{][^()\[\]{}]*[)\]}]")  # an innermost one
_MAX_CONTAINER_DEPTH = 8
_VALUE = "\0"  # marks a removed value that redaction may replace together with the text after it
_CLAUSE_END = LazyRegex(r"[:;,.] |\n")
_MIN_CLAUSE_WORDS = 2
_MEASUREMENT_OR_PATH = LazyRegex(
    rf"[-+]?\d{{1,6}}(?:\.\d+)?[\w%+-]{{0,4}}$|.*[/\\]|.*{_FILE_SUFFIX}"
)
# Alternatives, which depend on the version of Python or of the job.
_SUGGESTION = LazyRegex(r"(?:\.? Did you (?:mean|forget)| \(choose from)\b.*")
_CHIP = r"(?i:trainium|inferentia|trn|inf(?=\d)|NeuronCore-v(?=\d)|gen(?=\d))(?:\d\w{0,6})?"
_CHIPS = LazyRegex(
    rf"\b{_CHIP}(?:(?:,? (?:or|and) |, |/){_CHIP})*\b"
    r"|Tonga|Sunda|Cayman|Mariana|\b(?:tonga|sunda|cayman|mariana)\b"  # code names, as in passes
)
# Compiler errors that say nothing but where they occurred.
_BARE_COMPILER_ERROR = LazyRegex(r"(?:Internal tensorizer error|Unhandled exception[\w ]{0,20})\W*")
_OPERATION_KIND = LazyRegex(r"(?<![a-zA-Z\d-])([a-z]+(?:-[a-z]+)*)(?:\.\d+|\.clone)*$")
_SHELL_DETAIL = LazyRegex(r"  | ?\(core dumped")  # what follows a signal's name
_STATUS = r"(?:status=|exited with status |Errno |exitcode: -|signal )\d{1,4}\b"
_TOKEN = LazyRegex(_STATUS + r"|[\w.@+$%~/\\-]+")
_VARIABLE = LazyRegex(
    r"[\d/\\@$%]|-[a-f]{8}(?![a-z])|^[\w-]{36}"  # numbers, paths, pseudonyms and ids
    r"|\.(?:com|net|org|io|internal|local)$|^[KMGT]i?B$|^bytes$"  # domains and units
    rf"|{_FILE_SUFFIX}"
)
_SIGNIFICANT_NUMERIC_TOKEN = LazyRegex(
    rf"{_STATUS}|(?:b?f|fp|[suc]|u?int|b?float|complex)\d{{1,3}}"  # a data type
    r"|lib[\w+-]{1,60}\.so[.\d]*|_Z\w+"  # a library, a C++ symbol
    r"|(?:[A-Z][a-z]{1,30}){1,6}2(?:[A-Z][a-z]{1,30}){1,6}"  # a pass, such as Hlo2Tensorizer
)


def extract_stable_tokens(text: str) -> list[str]:
    """Return the tokens of `text`, without numbers, paths and identities, redacted or not."""
    tokens = (token.strip(".+~-") for token in _TOKEN.findall(_VOLATILE_TEXT.sub(" ", text)))
    return [
        token
        for token in tokens
        if token and (not _VARIABLE.search(token) or _SIGNIFICANT_NUMERIC_TOKEN.fullmatch(token))
    ]


def compute_fingerprint(label: str, text: str = "") -> str:
    """Hash `label` verbatim, together with the stable tokens of `text`."""
    return sha256(" ".join([label, *extract_stable_tokens(text)]).encode()).hexdigest()[:12]


@lru_cache(maxsize=4096)
def compute_failure_fingerprint(
    code: str | None, message: str, operation: str | None = None
) -> str:
    """Return the fingerprint of the failure with `code` and `message`, at `operation`.

    It has no other inputs, so a redacted message has the same fingerprint as the redacted log.
    """
    first, *rest = message.split("\n")
    details = [line for line in rest if not line.startswith("Rank ")]
    text = "\n".join([first.removeprefix("ERROR: "), *details[:1]])
    label = code or ""
    if label.startswith(("NRT_", "NERR_")):  # some logs omit the runtime status
        label = ""
    if not label and (signature := find_signature(first)):
        label = signature.anchor
        text = signature.strip_prefix(text)
        if signature.precedence is Precedence.WRAPPER_ERROR:
            text = ""  # a wrapper error does not identify the bug
        elif signature.precedence is Precedence.CRASH and "what():" not in text:
            text = _SHELL_DETAIL.split(text)[0]
    if _BARE_COMPILER_ERROR.fullmatch(text):
        text += f" {get_operation_kind(operation)}"
    text = _CHIPS.sub("", _SUGGESTION.sub("", _QUOTED_DATA.sub(r"\g<lead>", text)))
    if not (label or _TOOLCHAIN_MESSAGE.search(text)):
        return compute_fingerprint("", _extract_constant_text(text))
    text = _QUOTED_NAME.sub(lambda quoted: quoted["point"] or "", _VOLATILE_TEXT.sub(" ", text))
    return compute_fingerprint(label, text if label else _drop_rare_tokens(text))


def get_operation_kind(operation: str | None) -> str:
    """Return the opcode that ends the name `operation`, such as `add` in `_layer3_add.12`."""
    match = _OPERATION_KIND.search(operation or "")
    return _drop_rare_tokens(match[1]) if match else ""


def _extract_constant_text(text: str) -> str:
    """Return the message `text` of a program or library without its interpolated values.

    An unquoted value has no visible end, so the rest of its clause is dropped with it.
    """
    text = _VOLATILE_TEXT.sub(f" {_VALUE} ", text)
    text = _QUOTED_STRING.sub(lambda quoted: _drop_private_name(quoted["point"] or ""), text)
    for _ in range(_MAX_CONTAINER_DEPTH):
        text = _CONTAINER.sub(_replace_container, text)
    return " ".join(map(_truncate_clause, _CLAUSE_END.split(_TOKEN.sub(_mark_value, text))))


def _drop_private_name(text: str) -> str:
    return " ".join(extract_stable_tokens(_drop_rare_tokens(text.replace(_VALUE, ""))))


def _replace_container(container: re.Match[str]) -> str:
    """Return `_VALUE` for `container`, or a space for a shape or the arguments of a call."""
    is_call = container.string[container.start() - 1 : container.start()].isalnum()
    is_shape = re.fullmatch(r".[\s,-]*\d[\d\s,-]*.", container[0])
    return " " if is_call or is_shape else f" {_VALUE} "


def _mark_value(token: re.Match[str]) -> str:
    """Return `token`, or `_VALUE` if it is a name or an identifier that redaction may replace."""
    word = token[0].strip(".+~-")
    if _SIGNIFICANT_NUMERIC_TOKEN.fullmatch(word):
        return token[0]
    end = "." if token[0].endswith(".") else ""
    if _MEASUREMENT_OR_PATH.match(word):
        return f"0{end}"
    return f"{_VALUE}{end}" if _VARIABLE.search(word) or _has_rare_word(word) else token[0]


def _truncate_clause(clause: str) -> str:
    """Return `clause` up to its first `_VALUE`, unless too little of it would remain."""
    head = clause.partition(_VALUE)[0]
    return head if len(head.split()) >= _MIN_CLAUSE_WORDS else clause


def _has_rare_word(token: str) -> bool:
    return token.isascii() and any(map(is_rare, iter_words(token)))


def _drop_rare_tokens(text: str) -> str:
    """Return `text` without the tokens that contain a rare word, which redaction may replace."""

    def keep_common_token(token: re.Match[str]) -> str:
        is_dropped = _has_rare_word(token[0]) and not _SIGNIFICANT_NUMERIC_TOKEN.fullmatch(token[0])
        return "" if is_dropped else token[0]

    return _TOKEN.sub(keep_common_token, text)


def is_more_detailed(message: str, other: str) -> bool:
    """Return whether `message` extends `other`, as in a more complete log of the same error."""
    other_text = " ".join(extract_stable_tokens(other))
    message_text = " ".join(extract_stable_tokens(message))
    return 0 < len(other_text) < len(message_text) and message_text.startswith(other_text)
