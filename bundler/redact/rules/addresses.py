"""Rules for network addresses and AWS ids. They match by format alone, so need no propagation."""

import ipaddress
import re
from functools import lru_cache
from string import hexdigits
from typing import Literal

from bundler.logs.templates import ZERO_DIGITS
from bundler.model.regex import LazyRegex
from bundler.redact.rules.rule import WORD_START, Match, Rule, get_line_before
from bundler.vocabulary.words import is_public_package

_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|0?\d?\d)"
_HEX = "[0-9A-Fa-f]"
# An anchor that starts with punctuation scans faster.
_FOUR_GROUPS = rf":(?:{_HEX}{{1,4}}:){{4}}"
_NON_VERSION_FIRST_OCTETS = frozenset(b"%d" % octet for octet in (10, *range(31, 256)))

_VERSION_CONTEXT = LazyRegex(
    rb"""(?ix)
      (?:version\w*|\bver|\brelease|\binstalled|(?:\w|required:[ ])[=<>~!]=|\.so\.|(?<![a-z0-9])v(?=$))
      [\s"'\\:=(|`]*$
    # NVIDIA's versions start with 10 to 12; a channel, a table's rules or other versions may come first.
    | (?:nvidia|cuda|tensorrt|\b(?:lib)?cu(?:rand|fft|dnn|blas|solver|sparse))[\w.+-]*
      (?:/\S+)? (?:[\s"'\\:=(|@`,]|\xe2\x94\x82|[\d.]+\s)*$"""
)
_PACKAGE_CONTEXT = LazyRegex(rb"(?i)\bii +\S+\s+$|[a-z0-9][_=-]$|neuron|\bnrt:? +$")
_SYSTEM_PACKAGE_PREFIXES = (b"lib", b"ruby-", b"python", b"linux-")
_PRECEDING_WORD = LazyRegex(rb"([A-Za-z][\w.+-]*)(?:/[a-z,-]+)?\s+$")  # apt adds its suites
_VERSION_KEYWORD = LazyRegex(
    rb"(?i)version|(?:up|down)grad|install|releas|compiler|runtime|driver|sdk|torch|package|requir|[<>=]="
)
_ADDRESS_CONTEXT = LazyRegex(
    rb"""(?ix) (?: :// | \w@
    | (?: addr|address|\bip|_ip|ipv0|host|hostname|inet|peer|server|client|gateway  # digits are 0 here
        | endpoint|remote|\bssh|\bping|\bvia|\bdns
        | \b(?:connect|listen|bind|bound|request|login|route)(?:ed|ing|ion)?(?:[ ]\w+)? )
      [\s"'\\:=(\[]* (?<![ ][ ]) )$"""  # two spaces separate the columns of a package list
)
_PIP_VERSION_LIST = LazyRegex(rb"already satisfied.*\($|\(from versions: [\w., +]*$")
_DOTTED_NAME_CONTEXT = LazyRegex(rb"(?:layers?|blocks?|Chrome|Edg|Safari|%[a-z][\w-]{2,40})[./]$")
_PACKAGE_ROW_CONTEXT = LazyRegex(rb"(?i)[a-z][\w.+-]* +[\d.]+\w* {2,}$")
_PORT = LazyRegex(rb":\d{2,5}\b|<\d|/\d\d?\b(?!\.)| port |[\"'], \d{2,5}\)| - - ")
_BUILD_SUFFIX = LazyRegex(
    rb"\+\w|\.dist-info|\.post|\.dev|-py\d|-cp\d|[-_][0-9a-f]{9}\b|-dkms|_amd64|rc\d"
)


@lru_cache(maxsize=4096)
def _classify_context(before: bytes) -> Literal["version", "list", "name", "plain"]:
    """Classify `before`, the text that precedes a dotted number, with its digits replaced by 0.

    Log lines usually differ only in their numbers, so most calls are cache hits.
    """
    if _VERSION_CONTEXT.search(before.rpartition(b"\n")[2]):
        return "version"
    if before.endswith((b"(", b"0, ")):
        return "list"
    return "name" if _DOTTED_NAME_CONTEXT.search(before) else "plain"


def _is_address(match: Match) -> bool:
    """Return whether the context of `match` shows it to be an IPv4 address and not a version.

    `10.3.2.106` can be either.
    """
    data = match.string
    start, end = match.span("ip")
    context = _classify_context(data[max(start - 64, 0) : start].translate(ZERO_DIGITS))
    if context == "version":
        return False
    if context == "list" and _PIP_VERSION_LIST.search(get_line_before(data, start, 2000)):
        return False
    if context == "name" and not _PORT.match(data, end):
        return False
    if match["_first"] in _NON_VERSION_FIRST_OCTETS:
        return True
    before = get_line_before(data, start, 80).translate(ZERO_DIGITS)
    if _BUILD_SUFFIX.match(data, end):
        return False
    if _PORT.match(data, end) or _ADDRESS_CONTEXT.search(before):
        return True
    if match["ip"].endswith(b".0"):  # typical of Neuron versions, not of host addresses
        return False
    first_octet = int(match["_first"])
    is_package_version = first_octet <= 12 and _is_after_package_name(
        get_line_before(data, start, 80)
    )
    return not is_package_version and not (first_octet <= 2 and _VERSION_KEYWORD.search(before))


def _is_after_package_name(before: bytes) -> bool:
    if _PACKAGE_CONTEXT.search(before) or _PACKAGE_ROW_CONTEXT.search(before):
        return True
    word = _PRECEDING_WORD.search(before)
    return bool(
        word
        and (is_public_package(word[1].decode()) or word[1].startswith(_SYSTEM_PACKAGE_PREFIXES))
    )


def _is_ipv6(match: Match) -> bool:
    text = match["ip"].decode()
    try:
        address = ipaddress.IPv6Address(text)
    except ValueError:
        return False
    # `dead::beef` may be C++ and `1000::2` a slice; real addresses lie in these ranges.
    is_allocated_range = re.match(r"(?i)(?:2[0-9a-c]|f[cdef])[0-9a-f]{2}:", text) and re.search(
        r"\d", text
    )
    is_slice = re.fullmatch(r"\d+::\d{0,2}", text) and match.string[match.start() - 1] == ord("[")
    is_uncompressed = text.count(":") == 7 and len(text) > 23
    return bool(is_allocated_range or is_uncompressed) and not is_slice and not address.is_loopback


RULES = (
    Rule(
        "ipv4",
        "An IPv4 address, unless its surroundings show it to be a version.",
        anchors=[r"\.\d{1,3}\.\d{1,3}\.\d"],
        lookbehind=3,
        pattern=rf"""(?x)
            (?s:.{{0,2}}?) (?: (?<!\d)(?<!\d\.) | (?<=%\d\d) )  # where the first octet starts
            (?P<ip> (?P<_first>{_OCTET}) (?:\.{_OCTET}){{3}} ) (?![\d+])
            (?: (?!\.\d{{1,3}}\b) | (?=\.\d+(?:[ ]>|:[ ][A-Z])) )  # no fifth number, but tcpdump's port
        """,
        accept=_is_address,
        reads_digits=True,
        positive_examples=[
            "connected to «ip:10.0.3.17»<41234> via eth0",
            "neuron-node-1 «ip:10.3.2.106»",
            "from «ip:54.201.3.9», «ip:3.88.14.201» and «ip:172.31.0.0»/16.",
            "tcp://«ip:2.19.7.10»:29500",
            "«ip:10.0.0.1» to%20«ip:10.0.0.2»\n«ip:8.8.4.4»:53",
            "IP «ip:10.2.3.15».22 > «ip:10.2.3.16».443: Flags [S]",
            "waiting...«ip:192.168.1.20»",
            "gpu-box   «ip:3.14.9.26»",
            "rank 3 («ip:2.19.7.10») timed out; closed by «ip:1.237.174.253» [preauth]",
        ],
        negative_examples=[
            "aws-neuronx-dkms 2.19.7.0",
            "upgraded from 2.10.0.34 to 2.11.0.35",
            "nvidia-curand-cu12       10.3.2.106",
            "nvidia-curand-cu12==10.3.2.106 nvidia_curand_cu12-10.3.2.106.dist-info",
            '{"name": "nvidia-curand-cu12", "version": "10.3.2.106"}',
            "Requirement already satisfied: nvidia-curand-cu12 in /opt/venv/lib/python3.10/"
            "site-packages (from torch) (10.3.2.106)",
            "types-requests     2.31.0.6      2.32.0.20     wheel",
            "Chrome/126.0.0.0 model.layers.10.2.0.1.weight %fusion.12.3.1.2",
            "(from versions: 10.3.0.86, 10.3.1.50, 10.3.2.106)",
            "nvidia-curand-cu12 [required: ==10.3.2.106, installed: 10.3.2.106]",
            "opencv-python    4.10.0.84",
            "torch-neuronx 2.1.2.2.1.0, libneuronxla 3.0.54.0",
            "listening on 127.0.0.1:8000 and 0.0.0.0:80",
        ],
    ),
    Rule(
        "ec2-host-name",
        "A host name that EC2 makes from an address.",
        anchors=[r"(?i)ip[-_]\d{1,3}[-_]", r"ec2-\d{1,3}-"],
        pattern=r"(?<![Gg][Zz])(?P<host>(?i:ip|ec2)(?:-\d{1,3}){4}|(?<![a-z])ip(?:_\d{1,3}){4})(?!\d)",
        positive_examples=[
            "«host:ip-10-0-0-135».ec2.internal «host:ip_10_0_0_135»",
            "/tmp/MODULE_9_410943_«host:ip-10-0-0-135»-d91cfe7b-5791.neff",
            "«host:ec2-54-201-3-9».us-west-2.compute.amazonaws.com",
        ],
        negative_examples=["pip-23-2 clip_1_2_3_4", "ec2-user"],
    ),
    Rule(
        "ipv6",
        "An IPv6 address.",
        anchors=[rf"{_HEX}::", _FOUR_GROUPS],
        lookbehind=(hexdigits + ":").encode(),
        pattern=rf"[\w:]{{0,40}}?{WORD_START}(?P<ip>{_HEX}{{4}}(?::{_HEX}{{0,4}}){{1,6}}:(?:{_HEX}{{1,4}}|(?<=::)))(?!\w)",
        accept=_is_ipv6,
        reads_digits=True,
        positive_examples=[
            "[«ip:2600:1f14:abc:de00::12»]:29500",
            "inet6 «ip:fe80::8ff:fe12:3456»%eth0",
            "addr:«ip:2001:0db8:85a3:0000:0000:8a2e:0370:7334»",
        ],
        negative_examples=["c10::Error face::add x[2048::2] [::1]:80", "efa 0000:10:1a.0", "03/Feb/2025:16:05:20:"],
    ),
    Rule(
        "mac-address",
        "A network card's address.",
        anchors=[_FOUR_GROUPS, rf"-(?:{_HEX}{{2}}-){{4}}"],
        lookbehind=hexdigits.encode(),
        pattern=rf"{WORD_START}(?P<mac>{_HEX}{{2}}(?P<_mark>[:-])(?:{_HEX}{{2}}(?P=_mark)){{4}}{_HEX}{{2}})(?!\w)",
        accept=lambda match: match["_mark"] == b":" or re.search(rb"[A-Fa-f]", match["mac"]),
        positive_examples=["link/ether «mac:0a:1f:22:9c:00:7b» brd ff:ff:ff:ff:ff:ff", "«mac:0A-1F-22-9C-00-7B»"],
        negative_examples=["run-26-01-02-10-15-40", "2026-01-02-10-15-40"],
    ),
    Rule(
        "instance-id",
        "An EC2 instance's id.",
        anchors=["i-[0-9a-f]{8}"],
        pattern=rf"(?:{WORD_START}|(?<=m)(?<!am))(?P<instance>i-(?:[0-9a-f]{{17}}|[0-9a-f]{{8}}(?!-)))(?![0-9a-z])",
        positive_examples=["Instance ID: «instance:i-0{x16}»", "«instance:i-0{x16}»-nrt-pid-7.log"],
        negative_examples=["ami-0{x16}", "multi-12345678"],
    ),
    Rule(
        "aws-resource-id",
        "The id of a network, volume, file system or other AWS resource.",
        anchors=[
            rf"{prefix}-[0-9a-f]{{8}}"
            for prefix in ("vpc", "vpce", "subnet", "sg", "eni", "vol", "snap", "fs", "fsap", "rtb",
                           "igw", "nat", "acl", "eipalloc", "cr", "lt", "tgw", "pcx")
        ],
        pattern=rf"{WORD_START}(?P<network>[a-z]+-(?:[0-9a-f]{{17}}|[0-9a-f]{{8}}(?!-)))(?![0-9a-z])",
        positive_examples=["«network:subnet-0{x16}»,«network:sg-{x8}»", "«network:fs-0{x16}».fsx.us-west-2"],
        negative_examples=["result-12345678", "msg-{x8}"],
    ),
)  # fmt: skip
