"""Rules for person, login and host names under an identifying key, in any syntax or layout."""

import re
from collections.abc import Iterator, Sequence

from bundler.logs.spans import Span
from bundler.model.regex import LazyRegex
from bundler.redact.rules.layouts import count_layout_lines, find_container_entries
from bundler.redact.rules.named_values import find_assigned_value, find_nonadjacent_values
from bundler.redact.rules.rule import (
    ALNUM,
    HOST,
    NEARBY_LINES,
    USER,
    Category,
    Rule,
    RuleMatch,
    find_word_start,
)
from bundler.redact.rules.values import find_value, is_placeholder, iter_following_literals
from bundler.vocabulary.words import is_familiar

_ROLES = (
    "user|login|owner|author|committer|maintainer|contact|assignee|reviewer|submitter|requester"
    "|requestor|creator|approver|researcher|patient|employee|person|annotator|customer"
)
_NAME_QUALIFIERS = "first|last|full|given|family|middle|display|real|sur|nick"
_ACTION_VERBS = "(?:created|submitted|requested|modified|updated|launched|started|owned|triggered|run|approved|reviewed|written)"
_KEY = LazyRegex(
    rf"""(?ix) (?: -* | .*[_.-] | .*[a-z](?=(?-i:[A-Z])) | db | pg )
    (?: (?P<user> (?:{_ROLES})(?:s|[_ .-]?name)? | user[ ]id | (?:{_NAME_QUALIFIERS})[_ -]?name | {_ACTION_VERBS}[_ -]?by )
      | (?P<host> (?:host|server|node)[_-]?name | hosts? | nodes? | servers? | fqdn | nodelist | brokers? ) )_*""".encode()
)
_KEY_TAIL = LazyRegex(rb"(?i)[\w.-]{0,40}(?: (?:name|by|id)\b)?")
_NAME_WORD = rb"(?:[A-Z]|[\xc3-\xd4][\x80-\xbf])(?:[A-Za-z\x80-\xff.-]|'(?=\w)){0,30}"
_PERSON_NAME = LazyRegex(
    rb"%s(?:,? (?:(?:v[ao]n|de[lr]?|d[aiou]s?|l[ae]|bin|al) )*%s){0,3}" % (_NAME_WORD, _NAME_WORD)
)
_FULL_NAME = rf"(?=\S+ [^<\s]){_PERSON_NAME.pattern.decode()}".replace(" ", "[ ]")
_LOGIN = LazyRegex(USER.encode())
_HOST = LazyRegex(HOST.encode())
_VALUE_TERMINATOR = LazyRegex(
    rb"""[ ]*(?:[\r\n,;|)\]}<"'\\]|\xe2\x94|$)|/[\d\s]|:\d|[ ]+(?:[\w.]+[=:]|--|\(|\[)"""
)
_NON_NAME_VALUE = LazyRegex(
    rb"[a-z_]+_\d+|[a-z-]+\.\d+|[\d.]+\w{0,3}|(?:self|args|cfg|config|os|socket)\..*|.*\.(?:py|json|txt|log)"
)
_EMPLOYEE_ID = LazyRegex(rb"[a-z]{1,3}\d{4,10}")
_GRAPH_NODE = LazyRegex(rb".*(?:_|\.\d+$|^aten|^[A-Z])|[a-z]+(?:-?\d+)?$")


class LabelledNameRule(Rule):
    """Parses the key at each anchor, and matches its values that are not dictionary words."""

    def count_context_lines(self, line: bytes, start: int) -> int:
        key = _match_key(line, start)
        return count_layout_lines(line, key.end()) if key else 0

    def find_matches(self, data: bytes, starts: Sequence[int]) -> Iterator[RuleMatch]:
        for start in starts:
            if not (key := _match_key(data, start)):
                continue
            category: Category = "user" if key["user"] else "host"
            for span in _find_key_values(data, *key.span()):
                name = (
                    _match_person_name(data, span)
                    if category == "user"
                    else _match_host_name(data, span, key["host"])
                )
                if name:
                    yield *name, category


def _match_key(data: bytes, position: int) -> re.Match[bytes] | None:
    tail = _KEY_TAIL.match(data, position)
    return tail and _KEY.fullmatch(
        data, find_word_start(data, position, ALNUM + b"_.-"), tail.end()
    )


def _find_key_values(data: bytes, key_start: int, key_end: int) -> list[Span]:
    if nonadjacent_spans := find_nonadjacent_values(data, key_start, key_end):
        return nonadjacent_spans
    if entries := find_container_entries(data, key_start, key_end):
        return [span for key, span in entries if key.lower() in (b"", b"name", b"login")]
    adjacent_span = find_assigned_value(data, key_start, key_end)
    if not adjacent_span and data[key_start:key_end].endswith(
        (b" by", b"user.name")
    ):  # in prose, or `git config`
        adjacent_span = find_value(data, key_end + 1)
    return (
        [adjacent_span, *iter_following_literals(data, adjacent_span[1])] if adjacent_span else []
    )


def _match_person_name(data: bytes, span: Span) -> Span | None:
    for pattern in (_PERSON_NAME, _LOGIN):
        name = pattern.match(data, span[0])
        if name and _VALUE_TERMINATOR.match(data, name.end()) and _is_private_name(name[0]):
            is_team = re.search(
                rb"(?i)\b(?:the|team|inc|authors|aws|amazon|corporation)\b", name[0]
            )
            return None if is_team or b"@" in name[0] else name.span()
    return None


def _match_host_name(data: bytes, span: Span, key: bytes) -> Span | None:
    name = _HOST.match(data, span[0])
    if not name or not _VALUE_TERMINATOR.match(data, name.end()) or not _is_private_name(name[0]):
        return None
    is_cluster_node = data.startswith(b"/", name.end())  # kubectl prints `name/address`
    if key.lower().startswith(b"node") and _GRAPH_NODE.match(name[0]) and not is_cluster_node:
        return None
    return (
        None if key == b"Server" and b":" in data[span[0] - 4 : span[0]] else name.span()
    )  # the HTTP `Server` header names a product


def _is_private_name(name: bytes) -> bool:
    if is_placeholder(name) or _NON_NAME_VALUE.fullmatch(name):
        return False
    words = re.findall(r"[A-Z]?[^\W\dA-Z_]+|[A-Z]+", name.decode(errors="replace"))
    is_full_name = len(words) > 1 and b" " in name and name.istitle()
    return is_full_name or bool(_EMPLOYEE_ID.fullmatch(name)) or not all(map(is_familiar, words))


_KEY_SUFFIX = r"""(?:["'\\]{0,3} ?[=:,>|]|  | \.\.| \xe2| ?\r?$)"""

RULES = (
    LabelledNameRule(
        "labelled-name",
        "A person, a login or a host under a key such as `author`, `first_name`, `user` or `node`.",
        anchors=[
            rf"(?i)(?:{_ROLES})(?:s|[_ .-]?name)?{_KEY_SUFFIX}", *(f"(?i){qualifier}[_ -]?name" for qualifier in _NAME_QUALIFIERS.split("|")), rf"(?i){_ACTION_VERBS}[_ -]?by(?:[^ ]| (?-i:[A-Z]))",
            rf"(?i)(?:hosts?|servers?|brokers?|nodelist|fqdn|(?:host|server|node)[_-]?name){_KEY_SUFFIX}", r"(?i)nodes?(?:[\"']?: | +[|\xe2])",
            "User I[Dd]=", r"user\.name ", "__author__", "  NODE\\b", "--(?:user|owner|author|server|user-name) ", r"(?i)(?:user(?:name)?|host)\)",
        ],
        positive_examples=[
            "GIT_AUTHOR_NAME=«user:Ingrid Okafor»",
            "db:\n  user: «user:tferro»\n  port: 5432",
            "{'first_name': '«user:Ines»', 'created_by': '«user:m.okafor»'}",
            "│ owner   │ «user:Joris van Dael» │\n│ host    │ «host:quillon» │",
            "{'author': '«user:Ingrid» '\n           '«user:Halvorsdottir»'}",
            "user: «user:c7259073»",
            "Node:             «host:quillon-db»/«ip:10.0.0.7»",
        ],
        negative_examples=[
            "Author: The HuggingFace team\nuser: what is the time",
            "def init(host: str, user: str): owner=None user=args.user",
            "node: convolution.12, Server: gunicorn",
        ],
    ),
    Rule(
        "name-with-address",
        "A person's name beside an e-mail address, or in /etc/passwd.",
        anchors=[r"[a-z\x80-\xff\"] <[\w.+-]{1,64}@", r"(?i)\bname[\"']? ?[:=] ?[\"']?(?-i:[A-Z][a-z]{1,20} [A-Z])", r":x:\d{4}"],
        lookbehind=ALNUM + b"'-. \"" + bytes(range(128, 256)),
        pattern=rf"""(?x)
              [^\n<]{{0,96}}? (?<!\w) (?P<user>{_FULL_NAME}) "?[ ]<[\w.+-]+@
            | [^\n:=]{{0,96}}? [:=][ ]?["']? (?P<user2>{_FULL_NAME}) (?=(?s:.{{0,120}}?)(?i:e-?mail|phone|ssn|\bage\b))
            | [^\n:]{{0,96}} :x:\d+:\d+: (?P<user3>{_FULL_NAME})
        """,
        context_lines=NEARBY_LINES,
        positive_examples=[
            "From: «user:Ines Okafor» <«email:ines@acme.com»>",
            '{"name": "«user:Ines Okafor»", "email": "«email:ines@acme.com»"}',
        ],
        negative_examples=["Name: Amazon Linux\nVersion: 2023"],
    ),
)  # fmt: skip
