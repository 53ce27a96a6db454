"""Rules for hosts in connection, resolver and mount errors, and for domain names in any context."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache

lazy from publicsuffixlist import PublicSuffixList

from bundler.model.identities import PSEUDONYM_PATTERN
from bundler.model.regex import LazyRegex
from bundler.redact.rules.rule import (
    HOST,
    HOST_ALPHABET,
    USER,
    Match,
    Rule,
    RuleMatch,
    get_line_before,
)
from bundler.vocabulary.words import is_familiar

_CONTEXT_BYTES = 300
_NAME = rf"(?<![\w./@$%{{-])(?=[A-Za-z]){HOST}"
_HOST_POSITION = LazyRegex(
    rf"""(?x)
      ({_NAME}) (?= \]?:\d{{2,5}}\b(?![\w.:,-]\w|\]) | ["']?,[ ](?:port=)?\d{{2,5}}\) | ["']?[ ](?:\([\d.]+\),?[ ])?port[ ]\d
        | :/(?!/) | @(?:tcp|o2ib|efa)\d*:  # a share of NFS or Lustre
        | ["']?:[ ](?:Name[ ]or[ ]service|Temporary[ ]failure[ ]in|No[ ]address[ ]assoc|no[ ]such[ ]host|Unknown[ ]host|NXDOMAIN) )
    | (?: (?i:resolve|translate|unknown|look[ ]?up|reach|to|for|on|nfs:|server)[ ](?:the[ ])?(?:host[ ]?name|host|server|address[ ]for):?[ ]
        | (?i:resolve|resolving|server[ ](?:at|on)|connect(?:ing|ion)?[ ]to)[ ](?=["'\xe2])
        | (?:ENOTFOUND|EAI_AGAIN|UnknownHostException:|Resolving|Connect(?:ion|ed|ing)[ ]to|connect(?:ion|ing)?[ ]to|tcp:[ ]lookup|to[ ]look[ ]up
            |getaddrinfo:|verification[ ]failed[ ]for|not[ ]known:|name[ ]resolution:)[ ]
        | (?<![:\w])//  # a share of SMB
      ) (?:["']|\xe2\x80\x98)? ({HOST}) (?![\w(=@]|:[/:]|\.\w)
    """.encode()
)
_FILE_NAME = LazyRegex(
    rb".*\.(?:py[cix]?|c[cu]?|cpp|h|hpp|go|rs|js|java|sh|so|log|txt|json|ya?ml|sock)"
)
_NUMBERED_HOST = LazyRegex(
    rb"(?i)(?!(?:rank|default|core|device|nc|nd|eth|ens|tcp|udp|ipv|http|tls|s|ec)\d)[a-z-]+\d[\w-]*"
)


class ConnectionRule(Rule):
    """Tests each position that can hold a host name, on a line with a network keyword."""

    def find_matches(self, data: bytes, starts: Sequence[int]) -> Iterator[RuleMatch]:
        scanned_end = 0
        for start in starts:
            if start < scanned_end:
                continue
            line_start = start - len(get_line_before(data, start, _CONTEXT_BYTES))
            scanned_end = start + len(data[start : start + _CONTEXT_BYTES].partition(b"\n")[0])
            for match in _HOST_POSITION.finditer(data, line_start, scanned_end):
                group_index = match.lastindex or 0
                if _is_host(match[group_index]):
                    yield *match.span(group_index), "host"


@lru_cache(maxsize=1024)
def _is_host(name: bytes) -> bool:
    """Return whether `name` is a private host name.

    Dictionary words are prose or identify nobody, unless they are numbered like machine names.
    """
    if (
        name.startswith(b"neuron-")
        or _FILE_NAME.fullmatch(name)
        or b"_" in name
        or re.search(rb"[a-z][A-Z]", name)
    ):
        return False
    words = re.findall(r"[A-Za-z]+", name.decode())
    return bool(_NUMBERED_HOST.fullmatch(name)) or not all(map(is_familiar, words))


# TLDs that are rarely a file extension or attribute. Any other TLD needs a preceding keyword.
_UNAMBIGUOUS_TLDS = (
    "com|net|org|io|edu|gov|mil|biz|dev|ai|cloud|tech|xyz|app|co|eu|uk|de|fr|jp|cn|ca|au|nl|se|ch|kr|br|ru"
    "|il|sg|fi|dk|cz|ie|nz|hk|za|mx|health|bank|finance|studio|systems|digital|company|solutions|ventures"
)
# These TLDs are also words, and match only in names with at least three labels.
_AMBIGUOUS_TLDS = (
    "me|it|es|us|no|be|at|tv|in|network|tools|works|team|site|online|space|services|science"
)
_PRIVATE_TLDS = "internal|local|corp|lan|intranet|intra|svc|localdomain"
_DOMAIN_KEYWORD = (
    r"(?:from|to|at|via|on|host|server|domain|registry|endpoint|proxy|url|CN|DNS)(?:[ =:]|: )"
)
_FILE_EXTENSIONS = frozenset(
    b"py pt sh so md cc rs pl pm ps pb mk ml in am ac zip mov java data run build map new info "
    b"cab pub tf ms bz mm sv st id name to".split()
)
_UNAMBIGUOUS_HOST = LazyRegex(
    rb"""(?x) ^[^.]*[\d-].*\.[^.]*\.  # three labels, the first with a digit or a hyphen
    | \.(?:corp|lan|intranet|intra|svc|internal)\b | -.*\.local$ | \.com$"""
)
_MODULE = LazyRegex(
    rb"(?:self|cls|torch|tensorflow|google|jax|ray|com|org|jdk|pip|aten|args|cfg|config)\."
)
_KNOWN_TLD_SUFFIX = LazyRegex(
    rf"\.(?:{_UNAMBIGUOUS_TLDS}|{_PRIVATE_TLDS}|[^.]+\.(?:{_AMBIGUOUS_TLDS}))$".encode()
)
_PSEUDONYM = LazyRegex(PSEUDONYM_PATTERN.encode())
_PRECEDING_DOMAIN_KEYWORD = LazyRegex(rf"\b{_DOMAIN_KEYWORD}$".encode())


@cache
def _load_registered_domain_lookup() -> Callable[[str], str | None]:

    suffixes = PublicSuffixList(accept_unknown=False, accept_encoded_idn=False, only_icann=True)
    return suffixes.privatesuffix


def _is_domain(match: Match) -> bool:
    name = match["host"]
    if _MODULE.match(name) or match["_after"].startswith(b" import") or _PSEUDONYM.search(name):
        return False
    if _KNOWN_TLD_SUFFIX.search(name):
        if _UNAMBIGUOUS_HOST.search(name) or re.match(rb":\d\d", match["_after"]):
            return True
    elif name.rpartition(b".")[2] in _FILE_EXTENSIONS or not _PRECEDING_DOMAIN_KEYWORD.search(
        get_line_before(match.string, match.start("host"), 12)
    ):
        return False
    return name.islower() and _has_private_owner(name.decode())


@lru_cache(maxsize=1024)
def _has_private_owner(name: str) -> bool:
    """Return whether `name` is a registered or `.local` domain with an unfamiliar label.

    This excludes dotted names in code, such as `scipy.io`.
    """
    labels = name.split(".")
    if all(map(is_familiar, re.findall(r"[a-z]+", " ".join(labels[:-1])))):
        return False
    return labels[-1] == "local" or _load_registered_domain_lookup()(name) is not None


RULES = (
    ConnectionRule(
        "connection-host",
        "A host in a message about a connection, a name's resolution or a mount.",
        anchors=[
            r"\b[Cc]onnect(?:ing|ion|ed)?\b", r"\b[Rr]esol(?:v|ution)", "service not known", "No address assoc", "(?i)unknown ?host", "getaddrinfo",
            "dial tcp", "socket", "translate host", r"\bmount", r"\bnfs", "@(?:tcp|o2ib)", "NXDOMAIN", "nreachable", "(?i)rendezvous", "server host", "key verification", r":/[a-z][\w/.-]{0,80} +\d[\d.]{0,12}[KMGTP]? +\d", r"\b(?:scp|rsync) ", "TCPStore",
        ],
        positive_examples=[
            "ssh: Could not resolve hostname «host:quillon»: Name or service not known",
            "Error -2 connecting to «host:quillon»:6379. Name or service not known.",
            'could not translate host name "«host:quillon»" to address',
            "mount.nfs: access denied by server while mounting «host:filer02»:/export",
            "[c10d] The IPv6 network addresses of («host:quillon», 29500) cannot be retrieved (socket.cpp:697)",
        ],
        negative_examples=[
            "Failed to connect to server: connection refused (socket.cpp:464)",
            "could not resolve dependencies; connecting to rank 3; connect to localhost:8000",
            "[default1]:2027-01-04 19:37:01,771 INFO connected to peer",
            "[default1]:12 peers connected",
        ],
    ),
    Rule(
        "client-command",
        "The host and the user that a database's client, or ssh, is given.",
        anchors=["psql ", "pg_dump ", "mysql ", "redis-cli ", r"[$+#] ssh [a-z]", "^ssh [a-z]"],
        pattern=rf"""(?x)
              [$+\# ]*ssh[ ] (?P<host>{HOST}) (?=[ ]|\r?$)
            | [a-z_-]+ (?=(?:[^\n|;&]{{0,200}}?[ ]-h[ ]?(?P<host2>{HOST}))?) (?=(?:[^\n|;&]{{0,200}}?[ ]-[uU][ ]?(?P<user>{USER}))?)
        """,
        accept=lambda match: not match["host"] or _is_host(match["host"]),
        positive_examples=["psql -h «host:quillon» -U «user:tferro» runs", "+ ssh «host:quillon» uptime"],
        negative_examples=["mysql -u root -h localhost", "ssh connection failed"],
    ),
    Rule(
        "domain-name",
        "A domain name on its own, unless it could be a file or a dotted name in code.",
        anchors=[
            rf"\.(?:{_UNAMBIGUOUS_TLDS}|{_PRIVATE_TLDS})\b",
            rf"\.(?:{_AMBIGUOUS_TLDS})\b",
            rf"\b{_DOMAIN_KEYWORD}[a-z][a-z0-9.-]+\.[a-z][a-z]+(?:[\s:/,\"'\\]|$)",
        ],
        lookbehind=HOST_ALPHABET,
        pattern=rf"""(?x)
            (?:{_DOMAIN_KEYWORD})? (?<![@_]) \.*
            (?P<host> (?:[A-Za-z0-9-]{{1,63}}\.){{1,8}} [a-z]{{2,18}} ) (?![\w(@=\[-]|\.\w) (?=(?P<_after>.{{0,8}}))
        """,
        accept=_is_domain,
        positive_examples=[
            "resolving «host:trainer-0.trainer.ml.svc.cluster.local» failed",
            "Authenticating to «host:bastion.acme.dev»:22 as '«user:jrosen»'",
            "pull «host:registry.acme.com»/team/image:1",
            "Downloading from «host:artifacts.quillon.dev», mirrored at «host:cdn.quillon.it»",
        ],
        negative_examples=[
            "threading.local() self.net torch.distributed.internal scipy.io ~/.local/lib",
            "from train.py to model.pt via run.sh; from torch.nn import Linear",
        ],
    ),
)  # fmt: skip
