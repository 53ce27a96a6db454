"""The rule for a value under a secret-like key, in any syntax that occurs in logs."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from bundler.logs.spans import Span
from bundler.model.regex import LazyRegex
from bundler.redact.rules.layouts import (
    count_layout_lines,
    find_annotated_value,
    find_assertion_operands,
    find_container_entries,
    find_table_values,
)
from bundler.redact.rules.rule import (
    ALNUM,
    NEARBY_LINES,
    QUOTE,
    Match,
    Rule,
    RuleMatch,
    find_word_start,
    get_line_before,
)
from bundler.redact.rules.secret_names import (
    ANCHORS,
    Confidence,
    classify_key_name,
    is_metadata_key,
)
from bundler.redact.rules.values import (
    MAX_INSPECTED_BYTES,
    find_quoted_value,
    find_unquoted_value,
    find_value,
    is_placeholder,
    is_random_value,
    iter_following_literals,
)

_SPACE = r"[ \t]{0,80}"
_SEPARATOR_AT_LINE_END = rf"(?:{QUOTE})?[ ]?[:=]{_SPACE}\n"
_LINE_END = r"[ \t\r]*(?:\n|$)"
_OPTION_SETTING = r"(?:type|default|help|action|required|dest|nargs|metavar)="
_VALUE_WRAPPER = r"(?:(?:Secret(?:Str|Bytes)?|Some|str)\(|\[(?=\\*[\"']))?"


class _AssignmentSyntax(NamedTuple):
    """The separator between a key and its value, and the highest confidence that it supports."""

    separator: LazyRegex[bytes]
    max_confidence: Confidence = Confidence.PASSWORD
    flags_only: bool = False


def _compile_syntax(
    separator: str, max_confidence: Confidence = Confidence.PASSWORD, *, flags_only: bool = False
) -> _AssignmentSyntax:
    return _AssignmentSyntax(LazyRegex(separator.encode()), max_confidence, flags_only)


# The first matching syntax is used.
_SYNTAXES = (
    # name: X, value: Y (Kubernetes, ECS, CloudFormation)
    _compile_syntax(
        rf"""(?x) (?:{QUOTE})? (?: ,?{_SPACE} | ,?{_SPACE}\n{_SPACE} )
        (?:{QUOTE})? (?:Parameter|--)?[Vv]alue (?:{QUOTE})? {_SPACE}[:= ]{_SPACE}"""
    ),
    # the same in XML
    _compile_syntax(r"</(?:name|[Kk]ey)>\s{0,80}<(?:[Vv]alue|string)>"),
    # add_argument("--name", type=str, default="value")
    _compile_syntax(
        rf"{QUOTE}(?:, ?(?:{QUOTE}-\w{QUOTE}|\w{{1,20}}=[^,\n]{{1,80}})){{0,5}}?, ?default="
    ),
    # name = ( and the value on the next line, as a formatter wraps it
    _compile_syntax(rf" = \(\n{_SPACE}(?={QUOTE})"),
    # YAML with the value on a line of its own
    _compile_syntax(rf":{_SPACE}[|>][+-]?{_SPACE}\n[ \t]{{1,80}}(?=\S+\s*?(?:\n|$))"),
    # the same in INI or a message; in source code, a statement would follow
    _compile_syntax(
        rf"""(?x) {_SEPARATOR_AT_LINE_END} [ \t]{{2,80}} (?= [^\s:("'-][^\s:(]* {_LINE_END} )
        (?! (?:pass|return|raise|continue|break|yield) {_LINE_END} )"""
    ),
    # with no indent, or as a list's item, it may be the log's next line
    _compile_syntax(
        rf"{_SEPARATOR_AT_LINE_END}{_SPACE}(?:- )?(?=[^\s:=\"'][^\s:]*{_LINE_END})", Confidence.WEAK
    ),
    # a comparison, in a source line or a failed assertion
    _compile_syntax(rf"(?:{QUOTE}\]|{QUOTE}?\))? [=!]= (?=b?{QUOTE})"),
    # pydantic, which names a field and quotes its value on the next line
    _compile_syntax(r"\n[^\n]{1,300}?\[type=\w+, input_value="),
    # a quoted value that word wrap moved to the next line
    _compile_syntax(
        rf"(?:{QUOTE})? ?[=:][ │]*\n[ \t│]*(?={QUOTE}[^\n]*{QUOTE}[,}}\]]{{0,4}}[ │]*(?:\r?\n|$))(?![^\n]*{QUOTE}: )"
    ),
    # name ........ value, as Megatron lists its arguments
    _compile_syntax(r" \.{4,80} "),
    # JSON in a CSV cell, where each quote is doubled
    _compile_syntax(r'"": ?"(?="[^"])'),
    # name: str = "value"
    _compile_syntax(rf": (?:str|bytes|Optional\[str\]|str \| None) ?= ?{_VALUE_WRAPPER}"),
    # name=value, "name": "value", ["name"] = "value", name => value, name%3Dvalue
    _compile_syntax(
        rf"""(?x) (?:{QUOTE}\]?)? (?:[ ]\[[^\]\n]{{0,30}}\])?  # a prompt's [default]
        (?: =(?![=>\s]) | %3D | {_SPACE} (?:=>|:=|\?=|=(?=\s)|(?<=\s)=(?!=)|:(?!:)) {_SPACE} )
        (?:\\\n{_SPACE})? {_VALUE_WRAPPER}"""
    ),
    # --name value
    _compile_syntax(
        rf"""(?x) (?:{QUOTE})?
        (?: {_SPACE}\\\n{_SPACE}  # on a continued line
          | ,?\n{_SPACE}(?:-[ ]|(?=\\*["']))  # as a list's next item
          | \n[ \t]{{1,80}}(?=[^\s:]\S*(?<!:)\r?(?:\n|$))  # one argument to a line
          | ,[ ]? | [ \t]{{1,80}} )
        (?! (?:{QUOTE})?--?[a-z][a-z_-]*\b | {_OPTION_SETTING} )  # not the next option""",
        flags_only=True,
    ),
    # <name>value</name>
    _compile_syntax(r">(?=[^<\n]{1,4000}</)"),
    _compile_syntax(rf">{_SPACE}\n{_SPACE}(?=[^<\s]+{_SPACE}(?:\n{_SPACE})?</)"),
    # <property name="name" value="value">, <entry key="name">value</entry>
    _compile_syntax(rf"{QUOTE}>(?=[^<\n]{{1,4000}}</)"),
    # ("name", "value"), but not a map's next key
    _compile_syntax(
        rf"""{QUOTE}, ?(?=b?{QUOTE})(?!b?["'][^"'\n]{{1,200}}["']:)""", Confidence.MEDIUM
    ),
    # prose, where the value is not a plain word: `the password is Tundra-7`
    _compile_syntax(r" (?:is|was|set to):? (?=\S{1,80}?[A-Z\d])", Confidence.MEDIUM),
    # a default for a variable
    _compile_syntax(rf"{QUOTE}\) or (?={QUOTE})"),
    # alone on the next line
    _compile_syntax(r"\n(?=\S+\r?(?:\n|$))(?![0-9a-f-]+\s)", Confidence.WEAK),
    # a table without borders
    _compile_syntax(r"[ \t]{2,80}(?!\d+\.\d)(?=\S+ *\r?(?:\n|$))", Confidence.MEDIUM),
    # a table, or prose: `the token is X`
    _compile_syntax(
        rf"""(?x) (?:{QUOTE})?
        (?: [ ](?:is|was|set[ ]to|provided|used|found):? | [ ]for[ ]\S{{1,60}}: | [ ]\d: | [ ]\.{{3,80}} )?
        [ \t]{{1,80}} (?:(?:\||->|│){_SPACE})?  # a column's border""",
        Confidence.WEAK,
    ),
)

_KEY_ALPHABET = ALNUM + b"_-."
_KEY_TAIL = LazyRegex(rb"[\w.-]{0,64}")
_CODE = LazyRegex(
    rb"""(?x) (?:self|cls|args|opts?|cfg|conf|config|settings|os|kwargs|request|[a-z]+_args)\.[\w.]+
    | [a-z_][a-z_.]{2,60}[(\[] (?:["')]|[a-z_]+\b|[A-Za-z]+=|$) .*  # a call or an index
    | (?:Optional|Union|List|Tensor)\b.* | str|bytes|bool|int|await|lambda|new
    | [a-z]{1,5}\d{0,2}\[[\d,]*\].*"""  # a shape: f32[8,128]
)
_NON_TOKEN_TEXT = LazyRegex(
    rb"""(?x) \s | :// | :: | [(\[{<] | \.[a-z]{2,11}$  # prose, a URL, code or a file
    | ^0x[0-9a-f]{1,16}$"""  # an address, or a memory region's key
)
_PLAIN_NAME = LazyRegex(rb"[a-z_.]+|[A-Z_]+")
_PROSE = LazyRegex(rb"[A-Za-z][a-z]*[,.:;]? +[A-Za-z'\"(]")
_SENTENCE_START = LazyRegex(
    rb"(?i)(?:the|a|an|no|not|is|must|please|could|cannot|can|unable|you|this|authentication"
    rb"|permission|access|too|field|value|should|python3?|torchrun|bash|sh|docker|\w+sql)\b"
)
_PROSE_WORDS_AFTER_FLAG = b"via to is or and on in with was has must flag option argument".split()
_HASH = LazyRegex(rb"[0-9a-f+_-]+")
_PASSPHRASE_TAIL = LazyRegex(rb"(?: [\w!@$%^&*?'+-]{1,40}){1,8}(?=[ \t]*(?:\r?\n|$))")
_URL_USER = LazyRegex(rb"://[\w.-]{1,100}:[^\s\"']{1,2000}?@")
_VALUE_BEFORE_NAME = LazyRegex(
    rf"""(?x) (?:\{{|-[ ]) \s*  # the start of a map
    (?:{QUOTE})?value(?:{QUOTE})?:[ ]? (?P<value>[^\n]{{1,300}}?) ,? \n? \s*
    (?:{QUOTE})?name(?:{QUOTE})?:[ ]? (?:{QUOTE})? \Z""".encode()
)
_NEXT_ARGUMENT = LazyRegex(rb" ([A-Za-z0-9][\w-]{7,400})(?!\S)")
_SHELL_SCRIPT_PREFIX = LazyRegex(rb"(?:-[a-z]{0,3}c|eval)['\",]{0,2} .\Z")
_COMMAND_CONTINUATION = LazyRegex(rb"[;&|]| --?\w|\s\w+=")
_DESCRIPTION = LazyRegex(rb"(?:[\w'()-]+[,.]? ){4}|[A-Z][a-z]+ [a-z]+|(?:string|TEXT|Value|Type)$")
_USER_KEY = LazyRegex(rb"""\b(?:user|username|login)["']?[=:]""")
_PASSWORD_FORMAT = LazyRegex(rb"(?=.*[A-Za-z])(?=.*\d)(?!.*[=:/])\S{7,80}|\d{6,80}")
_ENVIRONMENT_VARIABLE = LazyRegex(rb"[A-Z]+(?:_[A-Z]+)+")
_PYTEST_EXPLANATION = LazyRegex(rb"(?:where|and|assert|if) +(?=b?[\"'].*[\"'] [=!]?= )")
# A parser error, if the token is short.
_INVALID_TOKEN_MESSAGE = LazyRegex(rb"(?i)(?:invalid|unknown|bad|illegal) token$")
_MIN_INVALID_TOKEN_BYTES = 16
_LOG_LEVEL_PREFIXES = (b"DEBUG:", b"INFO:", b"WARNING:", b"ERROR:", b"CRITICAL:")
_NUMBER_OR_NAME = LazyRegex(rb"(?!\d{20})[\d.,e+-]+|[a-z_.]+")  # no counter has 20 digits
_MESSAGE_START = LazyRegex(rb"(?:^|[\]):|>]|\dZ)\s*(?:- )?$")


class NamedValueRule(Rule):
    """Classifies the key at each anchor, and tests its value at the resulting confidence."""

    def count_context_lines(self, line: bytes, start: int) -> int:
        key_start, key_end = _find_key(line, start)
        confidence = classify_key_name(line[key_start:key_end])
        if confidence >= Confidence.MEDIUM:
            return max(count_layout_lines(line, key_end), 2 * NEARBY_LINES)
        if confidence and line[key_start:key_end].lower() == b"tokens":
            return count_layout_lines(line, key_end)
        return min(count_layout_lines(line, key_end), NEARBY_LINES) if confidence else 0

    def find_matches(self, data: bytes, starts: Sequence[int]) -> Iterator[RuleMatch]:
        scanned_end = 0
        for start in starts:
            if start < scanned_end:
                continue
            key_start, key_end = _find_key(data, start)
            scanned_end = key_end
            name = data[key_start:key_end]
            confidence = classify_key_name(name)
            if not confidence or _is_logger(data, key_start, key_end):
                continue
            if name.isalpha() and data[key_start - 1 : key_start] == b" ":  # `API key: ...`
                confidence = classify_key_name(
                    data[find_word_start(data, key_start - 1, ALNUM) : key_end]
                )
            if name == b"pass" and _USER_KEY.search(data, max(key_start - 100, 0), key_end + 100):
                confidence = Confidence.STRONG  # a password, not a compiler pass
            # The URL rules determine where a URL password ends.
            if not confidence or _URL_USER.match(data, max(key_start - 3, 0)):
                continue
            for span in _find_secrets_for_key(data, key_start, key_end, confidence):
                scanned_end = max(scanned_end, span[1])
                yield *span, "secret"


def _find_key(data: bytes, position: int) -> Span:
    tail = _KEY_TAIL.match(data, position)
    return find_word_start(data, position, _KEY_ALPHABET), tail.end() if tail else position


def _is_logger(data: bytes, key_start: int, key_end: int) -> bool:
    """Return whether `data[key_start:key_end]` is a logger, as in `DEBUG:botocore.auth:message`."""
    is_dotted = b"." in data[key_start:key_end] and data.startswith(b":", key_end)
    return is_dotted and data.endswith(_LOG_LEVEL_PREFIXES, 0, key_start)


def _find_secrets_for_key(
    data: bytes, key_start: int, key_end: int, confidence: Confidence
) -> Iterator[Span]:
    preceding_value = (
        _find_value_before_key(data, key_start, key_end)
        if confidence >= Confidence.MEDIUM
        else None
    )
    nonadjacent_spans = (
        *find_nonadjacent_values(data, key_start, key_end),
        *find_assertion_operands(data, key_start, key_end),
    )
    yield from (
        span for span in nonadjacent_spans if _is_nonadjacent_secret(data[slice(*span)], confidence)
    )
    if confidence >= Confidence.MEDIUM or data[key_start:key_end].lower() == b"tokens":
        yield from _find_secret_entries(data, key_start, key_end, confidence)
    if preceding_value and is_secret(data[slice(*preceding_value)], confidence):
        yield preceding_value
    elif span := _find_assigned_secret(data, key_start, key_end, confidence):
        yield span
        yield from _iter_continuation_values(data, key_start, span)
    if confidence >= Confidence.STRONG and (
        quoted_span := _find_quoted_assignment_value(data, key_start, key_end)
    ):
        yield quoted_span


def find_nonadjacent_values(data: bytes, key_start: int, key_end: int) -> list[Span]:
    """Return the values that a table or a loguru annotation gives for `data[key_start:key_end]`."""
    annotated_value = find_annotated_value(data, key_start, key_end)
    return [annotated_value] if annotated_value else find_table_values(data, key_start, key_end)


def find_assigned_value(data: bytes, key_start: int, key_end: int) -> Span | None:
    """Return the span of the value that is assigned to the key `data[key_start:key_end]`.

    Prose and plain whitespace do not count as an assignment.
    """
    for syntax, separator in _iter_matching_syntaxes(data, key_start, key_end):
        if syntax.max_confidence > Confidence.WEAK:
            return find_value(data, separator.end())
    return None


def _iter_matching_syntaxes(
    data: bytes, key_start: int, key_end: int
) -> Iterator[tuple[_AssignmentSyntax, Match]]:
    is_flag = data.startswith(b"-", key_start)
    for syntax in _SYNTAXES:
        if (is_flag or not syntax.flags_only) and (
            separator := syntax.separator.match(data, key_end)
        ):
            yield syntax, separator


def _is_nonadjacent_secret(value: bytes, confidence: Confidence) -> bool:
    """Return whether `value` is a secret and not code or a description.

    A table may list the descriptions or types of options instead of their values.
    """
    return is_secret(value, confidence) and not _is_code(value) and not _DESCRIPTION.match(value)


def _find_secret_entries(
    data: bytes, key_start: int, key_end: int, confidence: Confidence
) -> Iterator[Span]:
    """Yield the secrets in the list or map under the key `data[key_start:key_end]`."""
    entries = find_container_entries(data, key_start, key_end)
    if len(entries) == 2 and not entries[1].key and b"(" in data[key_end : entries[0].span[0]]:
        confidence = max(confidence, Confidence.STRONG)  # a user and a password
        entries = entries[1:]
    for key, span in entries:
        value = data[slice(*span)]
        is_name = key and (is_metadata_key(key) or _ENVIRONMENT_VARIABLE.fullmatch(value))
        if not is_name and is_secret(value, confidence) and not _DESCRIPTION.match(value):
            yield span


def _find_value_before_key(data: bytes, key_start: int, key_end: int) -> Span | None:
    """Return a value that precedes its key: `{value: X, name: Y}` or pytest's `where X = cfg.name`."""
    if data[key_end : key_end + 1] in b"\r\n:":
        line = get_line_before(data, key_start, 2000)
        if explanation := _PYTEST_EXPLANATION.search(line):
            return find_quoted_value(data, key_start - len(line) + explanation.end())
    if b"name" not in data[max(key_start - 12, 0) : key_start]:
        return None
    if pair := _VALUE_BEFORE_NAME.search(data, max(key_start - 400, 0), key_start):
        return find_quoted_value(data, pair.start("value")) or pair.span("value")
    return None


def _iter_continuation_values(data: bytes, key_start: int, span: Span) -> Iterator[Span]:
    """Yield the values after `span` in `--name a b`, or in a string that pprint split."""
    yield from iter_following_literals(data, span[1])
    if data.startswith(b"--", key_start):
        while (argument := _NEXT_ARGUMENT.match(data, span[1])) and is_random_value(argument[1]):
            span = argument.span(1)
            yield span


def _find_quoted_assignment_value(data: bytes, key_start: int, key_end: int) -> Span | None:
    """Return the entire value of `'NAME=two words'`, unless the quotes contain a command."""
    if not key_start or not data.startswith(b"=", key_end) or data[key_start - 1] not in b"'\"":
        return None
    _, end = find_quoted_value(data, key_start - 1) or (0, 0)
    value = data[key_end + 1 : end].rstrip(b"\\")
    is_closed = data[end : end + 1] == data[key_start - 1 : key_start]
    if not is_closed or b" " not in value or len(value) > 200:
        return None
    if _SHELL_SCRIPT_PREFIX.search(
        get_line_before(data, key_start, 12)
    ) or _COMMAND_CONTINUATION.search(value):
        return None
    words = value.split()
    return (
        (key_end + 1, key_end + 1 + len(value)) if words and not is_placeholder(words[0]) else None
    )


def _find_assigned_secret(
    data: bytes, key_start: int, key_end: int, confidence: Confidence
) -> Span | None:
    for syntax, separator in islice(_iter_matching_syntaxes(data, key_start, key_end), 1):
        quoted = find_quoted_value(data, separator.end())
        span = quoted or find_unquoted_value(data, separator.end())
        value = data[slice(*span)]
        if len(value) < _MIN_INVALID_TOKEN_BYTES and _INVALID_TOKEN_MESSAGE.search(
            data, max(key_start - 12, 0), key_end
        ):
            return None
        is_password_in_prose = (
            confidence == Confidence.PASSWORD
            and separator[0] in (b" ", b"\n")
            and not is_placeholder(value)
        )
        if (
            is_password_in_prose
            and _PASSWORD_FORMAT.fullmatch(value)
            and not _NON_TOKEN_TEXT.search(value)
        ):
            return span  # `using password Tundra-77`
        if is_secret(value, min(confidence, syntax.max_confidence)):
            return quoted or _find_unquoted_secret(
                data, key_start, separator, span, min(confidence, syntax.max_confidence)
            )
    return None


def _find_unquoted_secret(
    data: bytes, key_start: int, separator: Match, span: Span, confidence: Confidence
) -> Span | None:
    """Return the span of the secret for the unquoted value at `span`, or None for code or prose.

    The span is extended if the value is the first word of a passphrase.
    """
    start, end = span
    name = data[key_start : separator.start()]
    value = data[start:end]
    is_shell = name.startswith(b"-") or (name.isupper() and separator[0] == b"=")
    if not is_shell and _is_code(value):
        return None
    if confidence == Confidence.PASSWORD and _MESSAGE_START.search(
        get_line_before(data, key_start, 100)
    ):
        passphrase_tail = _PASSPHRASE_TAIL.match(data, end)
        if passphrase_tail and not name.startswith(b"-"):
            if _SENTENCE_START.match(value):
                return None
            if not _SENTENCE_START.match(passphrase_tail[0][1:]):
                return start, passphrase_tail.end()
    is_metavar = value in (b"TEXT", name.lstrip(b"-").replace(b"-", b"_").upper())  # --help
    if is_metavar or (is_shell and separator[0] == b" " and value in _PROSE_WORDS_AFTER_FLAG):
        return None
    is_hash = confidence == Confidence.WEAK and _HASH.fullmatch(value)
    if is_hash and b"cache" in get_line_before(data, key_start, 80).lower():
        return None
    if not is_shell and separator[0] != b"=" and _PROSE.match(data, start):
        return None
    return start, end


def _is_code(value: bytes) -> bool:
    is_variable = _PLAIN_NAME.fullmatch(value) and (
        b"_" in value or b"." in value or value in (b"token", b"key", b"password", b"secret")
    )
    return bool(_CODE.fullmatch(value) or (is_variable and classify_key_name(value)))


def is_secret(value: bytes, confidence: Confidence) -> bool:
    """Return whether `value` is a secret under a key that was classified as `confidence`.

    The higher `confidence` is, the less `value` must resemble a credential.
    """
    return _is_secret_cached(value[:MAX_INSPECTED_BYTES], confidence)


@lru_cache(maxsize=1024)
def _is_secret_cached(value: bytes, confidence: Confidence) -> bool:
    if is_placeholder(value):
        return False
    if confidence == Confidence.PASSWORD:
        return len(value) >= 4 or not value.isdigit()
    if value[:1] in b"{[(" and not is_random_value(value):
        return False
    if confidence == Confidence.STRONG:
        return len(value) >= 6 or not value.isdigit()
    if len(value) < 8 or not value.isascii() or _NON_TOKEN_TEXT.search(value):
        return False
    is_word = (value.isalpha() and len(value) < 20) or _NUMBER_OR_NAME.fullmatch(value)
    return is_random_value(value) or (
        confidence == Confidence.MEDIUM and len(value) >= 10 and not is_word
    )


RULES = (
    NamedValueRule(
        "named-secret",
        "A value under a name such as `password`, `token` or `api_key`.",
        anchors=ANCHORS,
        positive_examples=[
            "AWS_SECRET_ACCESS_KEY=«/{a19}+{a19}»",
            "+ export WANDB_API_KEY=«{x40}» DB_PASS=«p@ss,w0rd!» RANK=3",
            'declare -x PGPASSWORD="«two words»"',
            "DB_PASSWORD=«my_secret_password»",
            "PGPASSWORD=«{a12}» psql db",
            "train.py --hf-token «{a20}» --lr 3e-4 --password='«a b»' --api_key=«{a9}»",
            "train.py --token \\\n    «{a20}» \\\n    --steps 3",
            "3: train.py --token \\\n3:     «{a20}» \\\n3:     --steps 3",
            "['serve', '--api-key', '«{a20}»', '--port', '8000']",
            "args:\n  - --token\n  - «{a20}»\n  - --port",
            "Namespace(hub_token='«{a20}»', max_tokens=256, password=«{a10}»)",
            'os.environ["HF_TOKEN"] = "«{a20}»"',
            'os.environ.setdefault("HF_TOKEN", "«{a20}»")',
            'api_key: str = "«{a20}»"',
            '{"SecretAccessKey": "«{a40}»", "SessionToken":"«{a80}»"}',
            r'{"body": "{\"client_secret\": \"«a\\\"b c»\", \"n\": 1}"}',
            "  password: «correct horse battery»",
            "password: |\n  «{a20}»\nport: 1",
            "Using W&B API key:\n«{x40}»\nWANDB_API_KEY=\n«{x40}»",
            "api_token =\n    «{x40}»",
            '{"api_key":\n  "«{x40}»"}',
            "db:\n  password:\n    «Summer2026!»\n  port: 1",
            "token=«481516234248151623424815»\nusing password «481516234248»",
            '- name: HF_TOKEN\n  value: "«{a20}»"',
            '[{"name": "API_KEY", "value": "«{a20}»"}]',
            "aws_secret_access_key = «{a40}»",
            "<SessionToken>«{a60}»</SessionToken>",
            "x-api-key: «{a30}»",
            "GET /v1?api_key=«{a20}»&page=2",
            "Server=db;Pwd=«{a12}»;Encrypt=yes",
            'Args { api_key: Some("«{a20}»") }',
            "the dashboard's password is «Tundra-olwNmo»; PIP_PASS=«NimbusTide»",
            "token_file_content=«Zq7{a20}»",
            r"""bash -c 'export DB_PASSWORD='"'"'«sword fish»'"'"'; exit 1'""",
            r"""+ bash -c 'login --password '\''«swordfish»'\'' -v'""",
            r"""'{'"'"'password'"'"': '"'"'«swordfish»'"'"'}'""",
            r"""'--password=«ab'"'"'cdef»' DB_PASSWORD=«ab\ cd3xyzzy»""",
            "docker run -e 'DB_PASSWORD=«correct horse battery»' img",
            "bash -c 'PGPASSWORD=«swordfish» psql runs'",
            'add_argument("--password", type=str, default="«swordfish»")',
            "{'api_key': ['«first-key»', '«other-key»'], 'port': 1} --api-key «abcdefg12» «Zq7{a11}» model",
            '- value: «swordfish»\n  name: DB_PASSWORD\n{"value": "«tunafish»", "name": "API_KEY"}',
            "<name>fs.s3a.secret.key</name>\n<value>«Zq7{a11}»</value>",
            'password = (\n    "«swordfish»"\n)',
            "DB_PASSWORD=«<Zq7{a11}»",
            "Your API key is «{x32}»",
            "HF_TOKEN\x1b[0m=\x1b[32m«{a20}»\x1b[0m",
            "A=1\0MY_TOKEN=«{a20}»\0B=2",
        ],
        negative_examples=[
            "max_tokens=256, pad_token_id=0, num_key_value_heads=8, hf_token=None",
            "pad_token='<|endoftext|>' eos_token=</s> tokenizer=LlamaTokenizerFast",
            "use_auth_token=True, token=token, api_key=args.api_key, password=getpass()",
            'secret = client.get_secret_value(SecretId=name)["SecretString"]',
            'token = os.environ["HF_TOKEN"]',
            "export HF_TOKEN=$HF_TOKEN PWD=/opt/run --token-file /run/secrets/hf",
            "cache key: {x32}; cache miss for key: {x32}",
            "  --api-key API_KEY     If provided, the server will require this key.",
            "mr_key=0x1f00a4 rkey=4194312",
            "KeyError: 'model.layers.0.self_attn.k_proj.weight'",
            "Missing key(s) in state_dict: key=model.layers.12.mlp.fc1.weight",
            "[ModuleForkPass]: birverifier failed after 0.021 seconds",
            "Compiler status PASS\n2026-01-01T00:00:00Z Running DoNothing",
            "%token.3 = token[] after-all(), key = f32[8,128]{1,0} parameter(0)",
            "the password is case-sensitive; FORWARD_PASS=eager",
            'add_argument("--hf_token", type=str, default=None)',
            "- name: PORT\n  value: eighty\n- name: DB_PASSWORD\n  valueFrom: {}",
            "Invalid user token: please log in again",
            "botocore.exceptions.NoCredentialsError: Unable to locate credentials",
            "generating HLO: token_generation_model, input example shape",
            "docker login --password-stdin registry",
            "WARNING! Using --password via the CLI is insecure.",
            "Generating 1 hlos for key: GptOssRMSNorm",
            "TOKENIZERS_PARALLELISM=false MAX_TOKEN=4096 SSH_AUTH_SOCK=/tmp/ssh/agent.1",
            "SyntaxError: invalid token: f8e4m3fn",
            "if not password:\n    raise\nif api_key:\n    connect(1)",
            "Password:\nDone\nHF_TOKEN=\nHOME=/root\ncache key:\n{x32}",
            "DEBUG:botocore.auth:CanonicalRequest:",
            "{'X-Amz-Target': b'secretsmanager.GetSecretValue', 'Content-Type': b'text/plain'}",
        ],
    ),
)
