"""Parse package versions from the listings and version messages in a log."""

import re
from collections.abc import Iterator

from bundler.diagnose.sdk.packages import (
    DRIVER,
    SDK,
    is_neuron_package,
    is_relevant_package,
    normalise_name,
)
from bundler.logs.lines import LogLine
from bundler.model.regex import LazyRegex
from bundler.model.report import Package

_NAME_SUFFIXES = (
    "neuronx", "neuron", "neuronxla", "neuronx-cc", "neuronx_cc", "neuron-cc", "-dkms",
    "runtime-lib", "x-collectives", "x-tools", "x-distributed", "x_distributed",
)  # fmt: skip
_SEPARATORS = ("  ", "\t", "=", "` v", ".x86", ".noarch", "-2.", "/now", "/unknown", " (2")
_RARE_SEPARATORS = (" @ ", " v2", " | ", '", "v')
LISTING_ANCHORS = (
    *(
        suffix + separator
        for suffix in _NAME_SUFFIXES
        for separator in (*_SEPARATORS, " 0.", " 1.", " 2.", ": 2.")
    ),
    *(suffix + separator for suffix in ("neuronx", "neuronx-cc") for separator in _RARE_SEPARATORS),
    *("nki==", "nki  ", "Name: nki"),
    *("Name: neuron", "Name: torch-neuron", "Name: libneuron", "neuron.ko"),
    *("Successfully installed ", "satisfied: neuron", "satisfied: torch-neuron"),
)
VERSION_MESSAGE_ANCHORS = (
    "Compiler version ", "NRT version", "CCOM version", "Driver version: ", "Neuron Runtime 2",
    "Started with Version", "-sdk2.", "%kaena-tools", "[libneuronxla ", "NKI version",
    "neuronx version", "neuronxla version", "-cc version", "neuronx 2.", "neuronx=2.",
    "neuronx': '", "-cc 2.", "-cc=2.", "-cc': '", "neuronx==", "-cc==", "neuronx: 2.", "-cc: 2.",
    *(
        name + separator
        for name in ("torch", "transformers", "vllm", "vLLM", "jax", "sglang", "nki", "-neuron")
        for separator in ("=", " 0.", " 2.", " 4.", " 5.", ": 0.", ": 2.", ": 4.", ": 5.")
    ),
)  # fmt: skip

_NAME = r"(?P<name>[A-Za-z][\w.:-]{1,60})"
_VERSION = r"(?P<version>\d{1,6}\.\d[\w.+~-]{0,60})"
_BULLET = r"(?:[ih]i +|[-*+] |\[pip3?\] |\[conda\] |[│├└─ ]{2,40})?"
_LISTINGS = {
    "apt, upgradable": rf"{_NAME}/\S{{1,80}} \S{{1,80}} \w{{1,10}} \[upgradable from: {_VERSION}\]",
    "apt list": rf"{_NAME}/\S{{0,80}}now {_VERSION} \w{{1,10}} \[installed",
    "any table or list": rf"{_BULLET}{_NAME}(?:={{1,2}}|:?\s+(?:\|\s+|v)?){_VERSION}(?:$|\s)",
    "pip freeze, a wheel": (
        rf"{_NAME} @ \S{{1,400}}/[\w.]{{1,60}}-(?P<version>\d[\w.+]{{1,60}})-\S{{1,80}}\.whl"
    ),
    "optimum-cli env": rf"- `{_NAME}` version: {_VERSION}",
    "apt install": rf"Setting up {_NAME} \({_VERSION}\)",
    "pip install": (
        rf"Requirement already satisfied: (?P<name>[\w.-]{{1,60}})\S* in .*\({_VERSION}\)$"
    ),
    "rpm -qa": rf"(?P<name>aws-neuron[a-z-]{{1,40}})-{_VERSION}\.(?:x86_64|noarch)$",
}
_NOT_INSTALLED = LazyRegex(r"\S+\.(?:x86_64|noarch|src) +\S+ +(?!installed)\w")  # yum, with no @
_JSON_ENTRY = LazyRegex(rf'"name": "{_NAME}", "version": "{_VERSION}"')
_INSTALLED = LazyRegex(rf" (?P<name>[\w.-]{{1,60}}?)-{_VERSION}")
_RPM_ARCHITECTURES = (".x86_64", ".noarch")
_VERSION_MESSAGES = (
    ("neuronx-cc", f"NeuronX Compiler version {_VERSION}"),
    ("neuron-cc", f"Neuron Compiler version {_VERSION}"),
    ("aws-neuronx-runtime-lib", f"(?:NRT version:|Neuron Runtime) {_VERSION}"),
    ("aws-neuronx-collectives", f"CCOM version:? {_VERSION}"),
    (DRIVER, rf"(?:infodump\s+|^)Driver version: {_VERSION}"),
    (DRIVER, r"Neuron Driver Started with Version:(?P<version>[\d.]{5,20})"),
    ("aws-neuronx-tools", rf"neuron-[a-z]{{2,20}} {_VERSION}%kaena-tools"),
    ("nki", rf"NKI version:? {_VERSION}"),
    (SDK, r"neuronx?-py\d{2,3}-sdk(?P<version>\d\.\d{1,3}\.\d{1,2})"),
)
# A version banner: "[libneuronxla 2.2.1.0]" or "torch_neuronx version: 2.9.0".
_BANNER = LazyRegex(rf"(?:\[|\b(?=\S{{1,60}} version)){_NAME}(?: version:?)? {_VERSION}")
# An item of a line that a script prints: "torch-neuronx 2.9.0, neuronx-cc 2.21.1" or a dict.
_INLINE_VERSION = LazyRegex(rf"(?<![\w/-]){_NAME}(?:['\"]: ['\"]|==?| +)(?=\d+\.\d+\.\d){_VERSION}")
_NOT_A_REPORT = LazyRegex(r"(?i)requir|need|expect|compatib|support|install|grade|\bor\b|error")
# A single version in a sentence is often not the installed one.
_SENTENCE = LazyRegex(
    r"(?i)\b(?:since|until|before|after|than|from|in|for|with|to|is|use|pin\w*|collecting)\b"
    r"|download|deprecat|warn|remov|[<>]|^- "
)


def parse_package_listing(line: LogLine) -> Iterator[Package]:
    """Yield each package in the listing around `line`, in order."""
    lines = [*reversed(list(line.iter_previous_lines())), line.line, *line.iter_next_lines()]
    texts = [listing_line.text.replace("%2B", "+") for listing_line in lines]
    added = {text[2:].partition("==")[0] for text in texts if text.startswith("+ ")}
    for text in _join_multiline_entries(texts):
        if text.startswith("- ") and text[2:].partition("==")[0] in added:
            continue  # a version that uv replaced
        for match in _match_entries(text):
            name = match["name"].rstrip(":")
            if is_relevant_package(name) or name == SDK:
                yield _build_package(name, match)


def _join_multiline_entries(texts: list[str]) -> Iterator[str]:
    """Yield `texts`, joining a name to a version on a later line (pip show, modinfo, yum)."""
    name = ""
    for text in texts:
        if text.startswith(("Name: ", "filename: ")):
            name = DRIVER if "/neuron.ko" in text else text.partition(" ")[2]
        elif name and text.lower().startswith("version: "):
            text = name + text.partition(":")[2]
            name = ""
        elif text.endswith(_RPM_ARCHITECTURES) and " " not in text:
            name = text
        elif name.endswith(_RPM_ARCHITECTURES):
            if text[:1].isdigit():
                text = f"{name} {text}"
            name = ""
        yield text


def _match_entries(text: str) -> list[re.Match[str]]:
    if text.startswith(("Successfully installed", '[{"name"')):
        return [*_INSTALLED.finditer(text), *_JSON_ENTRY.finditer(text)]
    if _NOT_INSTALLED.match(text):
        return []
    return [match for pattern in _LISTINGS.values() if (match := re.match(pattern, text))]


def parse_version_messages(text: str) -> Iterator[Package]:
    """Yield each component that reports its version in `text`."""
    for name, pattern in _VERSION_MESSAGES:
        if match := re.search(pattern, text):
            yield _build_package(name, match)
    for match in _BANNER.finditer(text):
        if "neuronx" in match["name"] and is_neuron_package(match["name"]):
            yield _build_package(match["name"], match)
    items = [
        item
        for item in _INLINE_VERSION.finditer(text)
        if is_relevant_package(item["name"].rstrip(":"))
    ]
    if not _NOT_A_REPORT.search(text) and (len(items) > 1 or not _SENTENCE.search(text)):
        yield from (_build_package(item["name"].rstrip(":"), item) for item in items)


def _build_package(name: str, match: re.Match[str]) -> Package:
    return Package(normalise_name(name), match["version"].rstrip(".-"), "log")
