"""The prefixes and suffixes that launchers, loggers and pastes add to a line."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from bundler.logs.spans import Span
from bundler.logs.templates import ZERO_DIGITS
from bundler.model.regex import LazyRegex

_LEVEL = r"(?:DEBUG|INFO|USER|WARN(?:ING)?|ERROR|CRITICAL|FATAL)"
_TIME_OF_DAY = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_DATE = r"(?:\d{4}[-/]\d\d[-/]\d\d|\d\d/\d\d/\d{4}|\d\d-\d\d)"
_TIMESTAMP = rf"{_DATE}(?:[T _]|, ){_TIME_OF_DAY}(?:Z|[+-]\d\d:?\d\d| [AP]M| UTC)?"

# One row to a form. A row may name the groups `rank` and `node`; `task`, for a rank that counts
# only as the outermost label; `worker`, for a process that is not known by its rank; and `pod`,
# for a node whose lines are all one process's.
_PREFIXES = (
    r"[>|]|`{3}",  # mail quoting, CloudWatch's table, a Markdown fence
    r"\[(?:\d;)?\d{1,2}m",  # a colour whose escape character a paste lost
    r"#\d{1,3} \d{1,5}\.\d{1,3}(?= |$)",  # docker build
    r"[^\t]{1,80}\t[^\t]{1,80}\t(?=\d{4}-\d\d-\d\dT)|##\[error\]",  # GitHub Actions
    rf"{_TIMESTAMP}(?:: +\d{{1,8}}(?= )| [\d ]{{0,24}}(?={_LEVEL})|:|(?<!Z) -(?= ))?",
    r'\d{13}\b(?:,"?)?',  # CloudWatch's epoch
    r"(?P<task>\d{1,5}):(?= |$)",  # srun --label
    r"\[\d{1,9},(?P<rank>\d{1,6})\]<std(?:out|err)>:",  # mpirun
    r"\[rank(?P<rank>\d{1,6})\]:",  # PyTorch
    r"\[(?:default)?(?P<worker>\d{1,6})\]:",  # torchrun --tee, which counts within a node
    r"std(?:out|err) [FP](?= |$)",  # containerd
    r"\[(?:pod|stream)/(?P<pod>[^\]]{1,300})\]",  # kubectl, CloudWatch
    r"\{[\w./]{1,80}:\d{1,6}\} INFO -",  # Airflow
    r"\[[\w/-]{1,120} \(pid \d{1,9}\)\]",  # Metaflow
    rf"\[(?:\d\d/\d\d/\d\d )?{_TIME_OF_DAY}\]|{_TIME_OF_DAY}(?= )",  # rich, Jenkins, ts
    rf"{_LEVEL} {{1,8}}\| [\w.]{{1,120}}:[\w<>]{{1,80}}:\d{{1,6}} -",  # loguru
    rf"\[[\w -]{{1,60}}\] {_LEVEL} {{1,2}}[\w.]{{1,120}} -",  # log4j
    r"\((?:[^()]{0,80}?rank=(?P<rank>\d{1,6}))?[^()]{0,80}pid=(?P<worker>\d{1,9})"
    r"(?:, ip=(?P<node>[\d.]{7,15}))?[^()]{0,80}\)",  # Ray, SkyPilot, vLLM
    r"[\w.-]{1,80}[-_][0-9a-f]{1,8}(?<!-cc) {1,40}\|",  # Compose
    r"(?=[a-z.-]{1,63}\d|host-)(?!lib)(?P<node>[a-z][a-z0-9.-]{1,80}):(?= |$)",  # pdsh
    rf"[A-Z][a-z]{{2}} [ \d]?\d {_TIME_OF_DAY} (?P<node>\S{{1,80}}) [^\s:]{{1,80}}:",  # syslog
    r"(?:[\w.-]{1,80} )?[\w.-]{1,40}\[\d{1,8}\]:",  # a daemon
    r"[\w.-]{1,80} kernel:(?= \[| neuron| NEURON)",
    rf"\[(?: {{0,8}}\d{{1,9}}\.\d{{3,6}}|{_TIMESTAMP}"
    rf"|[A-Z][a-z]{{2}} [\w ]{{6}} {_TIME_OF_DAY} \d{{4}})\]",
    rf"{_LEVEL} (?:\d{{1,8}} ){{0,2}}\[[\w./ -]{{1,80}}\]:",  # the compiler
    rf"{_LEVEL} \|\|\w{{1,40}}\|\|:",  # its wrapper
    rf"{_LEVEL} (?:{_TIMESTAMP} )?\[?[\w./-]{{1,80}}:\d{{1,6}}\]",  # vLLM
    rf"{_LEVEL}(?::[\w.]{{1,80}}:| {{1,2}}text_generation\w{{0,20}}:)",  # logging, TGI
    rf"\[{_LEVEL} ?\](?::| (?:\S{{1,100}} ){{0,2}}(?:MODEL_LOG|[\w.]{{1,80}}LifeCycle) -)",
    rf"\[?{_LEVEL} ?\]? {{1,2}}PyProcess(?: -)? \S{{1,100}}:",  # DJL Serving
    rf"\[{_LEVEL}\]|(?:[\w.]{{1,60}} - )?{_LEVEL}(?:(?: -|:) | {{1,4}}(?![ (]|[A-Z]{{3,5}}:))",
    r"(?:[IWEF]|\[?[VIWEF]\d{3,4} \d\d:\d\d:[\d.]{2,20}(?: +\d{1,20})?)"
    r" [\w./-]{1,200}:\d{1,6}\]",  # glog, absl, klog and c10
    rf"\[{_TIMESTAMP}: [DIWEF] [\w./-]{{1,200}}:\d{{1,6}}\]",  # NxD
    rf"\[{_TIMESTAMP} [DIWEC] \d{{1,9}} \d{{1,9}}\]"
    r" (?:\(\w{1,20}\) )?[\w.]{1,80}:\d{1,6}:",  # Ray's core
    r"\.{1,4000}(?![./a-z])",  # the compiler's progress dots
)
_PREFIX = LazyRegex(
    "(?:{})(?P<gap>\\s{{0,200}})".format(
        "|".join(re.sub(r"(\(\?P<\w+)", rf"\1_{row}", form) for row, form in enumerate(_PREFIXES))
    ).encode()
)
_LABEL_GROUPS = [group for group in _PREFIX.groupindex if group != "gap"]
_MAX_PREFIX_COUNT = 12
_SUFFIX = LazyRegex(
    rb"""(?x) \[ (?: repeated\ \d{1,9}x\ across\ cluster\]  # Ray
    | fields:\ \{  # the rest of an exported record
    | 0m\s*$ )  # a colour's end, whose escape character a paste lost"""
)
# A model server's level is that of the stream, and says nothing about the line that it relays.
_RELAY = LazyRegex(r"MODEL_LOG|LifeCycle|PyProcess|\{subprocess\.py:\d{1,6}\} INFO")
_LEVEL_WORD = LazyRegex(
    rf"(?<!CCOM )\b(?:{_LEVEL}\b|[VIW]\d{{0,4}} (?=[\w:./ -]{{1,200}}:\d+\]|\d+ \d+\]))"
)
_FATAL = LazyRegex(r"\bF(?:\d{4} [\d:. ]{1,60})? [\w./-]{1,200}:\d{1,6}\]| C \d+ \d+\]")

_MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"
_TIME = LazyRegex(
    r"(?:(?P<year>\d{4})-(?P<month>\d\d|[A-Z][a-z]{2})-(?P<day>\d\d)"
    r"|(?P<us_month>\d\d)/(?P<us_day>\d\d)/(?P<us_year>\d{4}))"
    r"(?:[T _]|, )(?P<hour>\d\d)(?P<rest>:\d\d:\d\d)(?:[.,]\d{1,9})?"
    r"(?P<zone>Z|[+-]\d\d:\d\d)?(?: (?P<half>[AP])M)?"
)


class Level(Enum):
    """The severity that a logger gave a line."""

    INFO = auto()
    WARNING = auto()
    ERROR = auto()


class PrefixFields(NamedTuple):
    """The process that wrote a line, as far as its prefix shows."""

    rank: int | None
    node: str | None
    writer: tuple[str, ...]  # the labels of its pod, task and process, outermost first


class PrefixLabel(NamedTuple):
    """The location of a rank, node, task, worker or pod in a prefix."""

    group: str  # its name, an underscore, and the row of `_PREFIXES`
    start: int
    end: int


def _iter_prefixes(line: bytes) -> Iterator[re.Match[bytes]]:
    position = len(line) - len(line.lstrip())
    for _ in range(_MAX_PREFIX_COUNT):
        if not (match := _PREFIX.match(line, position)):
            return
        yield match
        position = match.end()


def find_message_span(line: bytes) -> Span:
    """Return the span of `line` without its prefixes and suffix. It includes the indentation."""
    start = 0
    for match in _iter_prefixes(line):
        start = match.end() if len(match["gap"]) == 1 else match.start("gap")
    if suffix := _SUFFIX.search(line, start):
        return start, start + len(line[start : suffix.start()].removesuffix(b" "))
    return start, len(line)


def split_prefix(line: str) -> tuple[str, str]:
    """Return the prefixes of `line`, and its message without indentation."""
    data = line.strip().encode(errors="replace")
    start, end = find_message_span(data)
    message = data[start:end].lstrip()
    prefix = data[: end - len(message)]
    if prefix.startswith(b"|"):
        message = message.removesuffix(b"|")
    return prefix.decode(errors="replace"), message.decode(errors="replace").strip()


@lru_cache(maxsize=1024)
def find_prefix_labels(zeroed_prefix: bytes) -> tuple[PrefixLabel, ...]:
    """Return the labels of a prefix whose digits are all 0. No form distinguishes digits."""
    return tuple(
        PrefixLabel(group, *match.span(group))
        for match in _iter_prefixes(zeroed_prefix)
        for group in _LABEL_GROUPS
        if match[group]
    )


@lru_cache(maxsize=1024)
def parse_prefix_fields(prefix: str) -> PrefixFields:
    """Return the rank, node and writer in `prefix`. The innermost launcher gives the rank."""
    data = prefix.encode(errors="replace")
    fields: dict[str, str] = {}
    writer: list[str] = []
    for group, start, end in find_prefix_labels(data.translate(ZERO_DIGITS)):
        field = group.partition("_")[0]
        if field == "task" and writer:
            continue
        value = data[start:end].decode(errors="replace")
        fields["rank" if field == "task" else field] = value
        if field != "node":
            writer.append(f"{group}={value}")
    rank = int(fields["rank"]) if "rank" in fields else None
    return PrefixFields(rank, fields.get("pod", fields.get("node")), tuple(writer))


def parse_level(line: str) -> Level:
    """Return the innermost level that a line was logged at; with none, it may be an error."""
    return _parse_template_level(line[:400].encode(errors="replace").translate(ZERO_DIGITS))


@lru_cache(maxsize=4096)
def _parse_template_level(template: bytes) -> Level:
    words = _LEVEL_WORD.findall(_RELAY.split(template.decode())[-1])
    initial = words[-1][0] if words else "E"
    if initial in "DIV":  # debug, info, verbose
        return Level.INFO
    return Level.WARNING if initial == "W" else Level.ERROR


def is_fatal(prefix: str) -> bool:
    """Return whether `prefix` has the fatal level of glog or Ray."""
    return bool(_FATAL.search(prefix))


def parse_time(line: str) -> str | None:
    """Return the first timestamp in `line` as ISO 8601, with a time zone only if it has one."""
    match = _TIME.search(line)
    if not match:
        return None
    month = match["month"] or match["us_month"]
    if month.isalpha():
        month = f"{_MONTHS.find(month) // 3 + 1:02d}"
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] == "P" else 0)
    day = f"{match['year'] or match['us_year']}-{month}-{match['day'] or match['us_day']}"
    return f"{day}T{hour:02d}{match['rest']}{match['zone'] or ''}"
