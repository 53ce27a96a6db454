"""Reduce a failure's message to a phrase for a title, or to search terms."""

import re
from collections.abc import Iterator

from bundler.diagnose.fingerprints import TENSOR_PATTERN, extract_stable_tokens
from bundler.diagnose.rules.signatures import find_signature
from bundler.logs.lines import truncate_at_whitespace
from bundler.model.identities import PSEUDONYM_PATTERN
from bundler.model.regex import LazyRegex
from bundler.model.report import Failure

MAX_HEADLINE_CHARS = 110
MAX_OPERATION_CHARS = 40
MAX_SEARCH_TERMS = 6

_HEADLINE_NOISE = LazyRegex(
    # prefixes
    r"Unhandled exception with message: |Bad StatusOr access: |<class '[\w.]{1,200}'>: "
    r'| occurred on Neuron(?= for )|error message="[A-Z ]{1,30}FAILED: |(?<=\w)"$'
    r"|^\[[A-Z]{2,12}\] (?=\d{4}-)|\d{4}-\d\d-\d\d[T ][\d:.,]{5,16}(?:Z|[+-]\d\d:?\d\d)?:? ?| <<<"
    r"|\bnd\d{1,3}:nc\d{1,3}\S{0,40} |Received notification generated at runtime: "
    r"|,? \w{1,30}=(?:hex-[0-9a-f]{8}|[0-9a-f]{16,})\S*"  # an id
    r"| ?\(choose from .*|^(?:(?i:error)|E): "
    r"|^[A-Z]{3,5}:[a-z]\w{1,60} +(?=[A-Z])"  # a runtime function
    r"|\d{1,4} validation errors? for (?=\w)"  # pydantic
    r"|(?:INTERNAL: )?RunNeuronCCImpl: error condition error != 0: (?=.)"
    r"|NeuronDevice::.{0,120} response code |=== | ==="
    rf"|\(I-[\w-]{{1,40}}\), (?:line \d{{1,9}}, )?|{TENSOR_PATTERN} "  # compiler-internal names
    r"|(?: at| in)?(?<!file:) (?<!\S)\(?/(?!dev/)\S+"  # a path, but not a device's
    r"|^(?:[a-z_]\w*\.)+(?=(?:[A-Z]|name-)\w+: )"  # an exception's module
    r"|\[\S{1,300}:\d{1,6}\] "  # its source
    r"| - This most commonly.*|\. Please .*"  # advice
    r"|[.,] model(?: name =|:) .*| on model(?: \S+\.neff\b|(?= /|$))"  # the file of a graph
    r"|^\S{1,300}:\d{1,6}:\d{1,4}: error: "
    r"|(?:RunNeuronCCImpl: )?error condition !\(error != \d{1,4}\): (?=.)"
    r"|(?<=lowering: )\[\] |, (?:location|xla_shape)=.*"  # the attributes of an XLA node
    r"|\.? Did you mean:? .*"
    r"|'[^']{1,400}' -> (?=')"  # the temporary file of a rename
    rf"|(?<=\w) \([^ ]{{0,80}}{PSEUDONYM_PATTERN}[^ ]{{0,80}}\)"  # a redacted aside
    r"| \{[^\s{}]{1,200}\}@\S+| DebugInfo: .*"  # the backend's description of a tensor
)
# What the job's own `except` clause logs in front of the exception's message.
_HANDLER_PREFIX = LazyRegex(
    r"^(?:Exception (?:in|during|while) [\w ]{1,40}: (?=\S+ \S+ \S)"
    r"|(?![\w.]{0,200}(?:Error|Exception): )[^:]{1,80}: (?=Bad StatusOr access: ))"
)
_PROCESS_LABEL = LazyRegex(
    r" ?\((?:[^()]{0,80}\bpid=|(?i:pid)(?:\(s\))?:? )[^()]{1,80}\)"  # Ray, vLLM, a data loader
    r"|\[rank\d{1,6}\]:|,? (?:with )?(?i:pid)(?:=|:? )\d{1,9}\b"
    r"|(?<=Killed process) \d{1,9}\b"  # the kernel
    r"|(?<=Process) \d{1,9}(?= got signal)"  # torchrun
    r"|(?<=: ) *\d{1,9} (?=Killed|Segmentation|Aborted|Bus error|Illegal)"  # a shell
)
_CLASS_REPR = LazyRegex(r"<class '(?:\w{1,60}\.){0,20}(\w{1,80})'>")
_EXCEPTION_REPR = LazyRegex(r"""\b(\w{0,60}(?:Error|Exception))\((['"])(.{1,600}?)\2\)""")
_EXCEPTION_PREFIX = LazyRegex(r"\b(?:name-)?\w{0,60}(?:Error|Exception): ")
_DEVICE_TAGS = LazyRegex(r"^(?:\[(?!Errno)(?:[A-Za-z_]{1,12}[:=]? ?\d+[,: ]{0,2})+\] ?)+(?<= )")
_PLAIN_WORD = LazyRegex(r"(?<!\S)[^\s=:]+(?!\S)")
_PARENTHESIS = LazyRegex(r" \([^()]{0,600}\)")
_CLAUSE_SEPARATOR = LazyRegex(r"[,;] (?!but |got |expected )| - ")  # a contrast is the point
_REPEATED_PASS = LazyRegex(r"\b(\w{4,80}): ?(?=[\w ]{1,80} by \1$)")
_REPEATED_PHRASE = LazyRegex(r"(?<!\S)(\S.{19,200}?) \1")  # from two interleaved ranks
_PYDANTIC_REASON = LazyRegex(r"(?<=\w)\s+(?:Value error|Assertion failed), ")
_SLURM_CANCELLATION = LazyRegex(
    r"\*\*\* (?:JOB|STEP) .{1,200} CANCELLED AT \S+(?P<reason>(?: [A-Z]+)*) \*\*\*"
)
_GENERATED_PATH = LazyRegex(
    r"""(?<=['"])[^\s'"]{0,400}/(?:[0-9a-f-]{32,36}|hex-[0-9a-f]{8})(?=['"])"""
)
_PROBLEM_WORD = LazyRegex(
    r"(?i)mismatch|missing|invalid|\bun[a-z]{3,}ed\b|\bno\b|not\b|n't|too \w|exceed|out of"
)
_MIN_PHRASE_WORDS = 4
_DIRECTORY = LazyRegex(r"(?<![^\s'\"(])(?!/dev/)[\w.~-]{0,80}(?:/[\w.+-]{1,200}){2,40}/(?=\w)")
_COMMAND_LIST = LazyRegex(r"'?\[['\"][^'\"]{0,300}-cc['\"][^\]]{0,1000}(?:\]'?|$)")
_STOP_WORDS = frozenset(
    """
    and are but can cannot error exception failed for from has have internal into its line message
    not please reason tensorizer that the this unhandled was were when while with
    """.split()  # noqa: SIM905
)


def _summarise_message(failure: Failure) -> str:
    text = failure.message.replace("\nReason:", ":")
    text = _HANDLER_PREFIX.sub("", _PROCESS_LABEL.sub("", text).lstrip())
    if cancellation := _SLURM_CANCELLATION.search(text):
        return f"Slurm cancelled the job{cancellation['reason'].lower()}"
    text = _GENERATED_PATH.sub("…", _COMMAND_LIST.sub("neuronx-cc", text))
    if quoted := _EXCEPTION_REPR.search(text):  # the text around it is the job's own
        text = f"{quoted[1]}: {quoted[3]}"
    text = _CLASS_REPR.sub(r"\1", _HEADLINE_NOISE.sub("", text))
    text = re.sub(r"(?<=:)', '|(?<=[.!])'\)$", " ", text)  # a printed tuple of strings
    text = _PYDANTIC_REASON.sub(": ", _DIRECTORY.sub("", text))
    text = _REPEATED_PHRASE.sub(r"\1", " ".join(text.split()))
    return _REPEATED_PASS.sub("", text.rstrip(" .:;,"))


def format_code_label(failure: Failure) -> str:
    """Return `[CODE] ` for `failure`, unless it has no code or its message contains the code."""
    return f"[{failure.code}] " if failure.code and failure.code not in failure.message else ""


def format_headline(failure: Failure, *, extra_chars: int = 0) -> str:
    """Return a one-line title for `failure`, with its code, message and operation.

    It may exceed `MAX_HEADLINE_CHARS` by `extra_chars`, if that avoids a cut within a phrase.
    """
    code = format_code_label(failure)
    summary = _DEVICE_TAGS.sub("", _summarise_message(failure))
    summary = summary or f"{failure.kind.capitalize()} failure"
    operation = re.sub(r"^_|\.\d+$", "", failure.operation or "")
    location = ""
    if operation not in summary and len(operation) <= MAX_OPERATION_CHARS:
        location = f" at {operation}"
    max_chars = MAX_HEADLINE_CHARS - len(code) - len(location)
    summary = _strip_wrappers(summary, max_chars)
    phrase = _abridge_text(summary, max_chars, extra_chars)
    closing_quote = '"' * (phrase.count('"') % 2)
    return code + phrase + closing_quote + location


def _strip_wrappers(summary: str, max_chars: int) -> str:
    """Return `summary` from its innermost reason, if a cut to `max_chars` would lose that."""
    if len(summary) <= max_chars:
        return summary
    signature = find_signature(summary)
    if signature and signature.anchor not in _abridge_text(summary, max_chars):
        clause_start = re.split(r""": |['"]""", summary.partition(signature.anchor)[0])[-1]
        return summary[summary.index(signature.anchor) - len(clause_start) :].rstrip("')")
    return summary.rpartition("Failed. Reason: ")[2]


def _abridge_text(text: str, max_chars: int, extra_chars: int = 0) -> str:
    """Return the longest phrase of `text` within `max_chars`, or else within `extra_chars` more.

    If there is none, keep both ends of the first sentence, since its end is often the point.
    """
    phrases = list(_iter_phrases(text))
    for limit in (max_chars, max_chars + extra_chars):
        if fitting := next((phrase for phrase in phrases if len(phrase) <= limit), None):
            return fitting
    sentence = text.partition(". ")[0]
    if len(sentence) <= max_chars:
        sentence = text
    tail = sentence[-max_chars // 2 :].partition(" ")[2]
    return f"{truncate_at_whitespace(sentence, max_chars - len(tail) - 1)} {tail}".strip()


def _iter_phrases(text: str) -> Iterator[str]:
    """Yield `text`, then ever shorter parts of it that are whole phrases."""

    def is_phrase(part: str) -> bool:
        return len(part.split()) >= _MIN_PHRASE_WORDS

    yield text
    yield (text := text.replace("Internal tensorizer error: ", ""))  # the error code implies this
    for exception in list(_EXCEPTION_PREFIX.finditer(text))[-1:]:  # the innermost one
        if is_phrase(text[exception.start() :]):
            yield (text := text[exception.start() :])
    while is_phrase(shorter := text.rpartition(". ")[0]):
        yield (text := shorter)
    yield (text := _PARENTHESIS.sub("", text))
    name = match[0] if (match := _EXCEPTION_PREFIX.match(text)) else ""
    text = text.removeprefix(name)
    # Each caller adds its context in front.
    while is_phrase(" ".join(_PLAIN_WORD.findall(shorter := text.partition(": ")[2]))):
        context = text.partition(": ")[0]
        if is_phrase(context) and _is_only_problem(context, shorter):
            yield name + context
        yield name + (text := shorter)
    for separator in reversed(list(_CLAUSE_SEPARATOR.finditer(text))):
        clause = text[: separator.start()]
        if is_phrase(clause) and sum(map(clause.count, "([{")) == sum(map(clause.count, ")]}")):
            yield name + clause


def _is_only_problem(context: str, detail: str) -> bool:
    """Return whether `context` names a specific problem, and `detail` only describes it."""
    return bool(_PROBLEM_WORD.search(context)) and not _PROBLEM_WORD.search(detail)


def build_search_terms(failure: Failure) -> str:
    """Return a few search terms for `failure`. A search matches only issues that contain all."""
    words = [word for word in extract_stable_tokens(_summarise_message(failure)) if len(word) > 2]
    significant = [word for word in words if word.lower() not in _STOP_WORDS]
    significant = [word for word in significant if not re.search(r"\d", word)]
    terms = dict.fromkeys(filter(None, [failure.code, *(significant or words)]))
    return " ".join(list(terms)[:MAX_SEARCH_TERMS])
