"""Extract the compiler command, file paths and graph hashes from a failure's log line."""

import re
import shlex
from itertools import pairwise

from bundler.diagnose.findings import CompileReferences, deduplicate_texts
from bundler.logs.lines import LogLine
from bundler.model.regex import LazyRegex

_WORD_START = r"(?<![^\s'\"\[(=:,])"
_COMMAND = LazyRegex(
    r"(?P<list>\[)?(?P<quote>['\"])?"
    rf"{_WORD_START}(?:[\w.~+/-]{{0,300}}/)?neuronx?-cc['\"]?,? +"  # the program
    r"['\"]?(?:compile\b(?!:| \[-)|--(?:target|framework))"  # its first argument, not its usage
)
_LIST_ITEM = LazyRegex(r"""\s?(?:'([^']*)'|"([^"]*)")\s?(?:,|(\]))""")
_COMMAND_END = LazyRegex(r"' (?:failed|returned|died)\b|'\.?$")
_PATH = LazyRegex(rf"{_WORD_START}/[^\s'\",;:()\[\]]{{1,1000}}")
_ARTIFACT = LazyRegex(r"(?:\.(?:pb|hlo|neff|mlir|code)|/model|/log-neuron-cc\.txt)$")
_STORED_IN = LazyRegex(r"(?:logs|Artifacts) stored in:? +(\S+)")
_FILE_FLAGS = ("--logfile", "--output", "-o")
_GRAPH_KEY = LazyRegex(
    r"(MODULE_([0-9a-f]{8,32})(?:\+[0-9a-f]{8})?)\b"  # graph hash, optional flags hash
    r"|MODULE_\d{1,6}_[A-Za-z]{1,40}\.\d{1,12}_(\d{8,20})"  # the same in a dump's name
    r"|(?:compile_cache|neuronx-cc)/([0-9a-f]{32})\b"  # a directory that is named by a hash
)
# The flags and environment variables that set a cache, work or dump directory.
DIRECTORY_SETTINGS = (
    "--cache_dir", "--compile_workdir", "--compiler_workdir", "--dump", "--xla_dump_to",
    "NEURON_COMPILE_CACHE_URL", "BASE_COMPILE_WORK_DIR", "NEURONX_DUMP_TO",
    "NEURONX_DUMP_TO_NOTEMP", "VLLM_CACHE_ROOT", "NEURON_LIBTORCH_CACHE_ROOT",
    "TORCH_NEURONX_DEBUG_DIR", "NEURON_RT_LOCAL_CORE_DUMP_DIRECTORY",
)  # fmt: skip
DIRECTORY_SETTING_PATTERN = (
    f"(?:{'|'.join(DIRECTORY_SETTINGS)})" r"""[= ]['"]?([^\s'",\\\]]{1,1000})"""
)


def find_artifact_directories(text: str) -> list[str]:
    """Return the values of the `DIRECTORY_SETTINGS` that `text` sets."""
    return re.findall(DIRECTORY_SETTING_PATTERN, text)


def parse_compiler_command(text: str) -> tuple[str, ...] | None:
    """Return the compiler's argv in `text`, logged as a Python list or as a command line."""
    match = _COMMAND.search(text) if "-cc" in text else None
    if not match:
        return None
    if match["list"]:
        return _parse_list_items(text, match.end("list"))
    start = match.start()
    if match["quote"] and match[0].count(match["quote"]) == 1:
        start += 1  # the quote is around the whole command
    command_text = text[start:]
    if start > match.start() or text[:start].endswith("'"):
        command_text = _COMMAND_END.split(command_text)[0]
    try:
        return tuple(shlex.split(command_text))
    except ValueError:
        return tuple(command_text.split())


def _parse_list_items(text: str, position: int) -> tuple[str, ...] | None:
    items = []
    while item := _LIST_ITEM.match(text, position):
        items.append(item[1] or item[2] or "")
        if item[3]:
            return tuple(items)
        position = item.end()
    return None  # a truncated command would compile something else


def extract_references(text: str) -> CompileReferences:
    """Return the compiler command, artifact paths and graph hashes in `text`."""
    command = parse_compiler_command(text)
    paths = [path.rstrip(".") for path in _PATH.findall(text)]
    paths = [path for path in paths if _ARTIFACT.search(path)]
    if "cached failed neff" in text or "errored graph" in text:
        paths = [path.rpartition("/")[0] for path in paths]
    paths += _STORED_IN.findall(text)
    if command:
        others = [path for path in paths if not any(path in argument for argument in command)]
        paths = _get_command_files(command) + others
    keys = (key for groups in _GRAPH_KEY.findall(text) for key in groups if key)
    return CompileReferences(command, deduplicate_texts(paths), deduplicate_texts(keys))


def _get_command_files(command: tuple[str, ...]) -> list[str]:
    files = []
    for previous, argument in pairwise(command):
        flag, _, value = argument.partition("=")
        if flag in _FILE_FLAGS and value:
            files.append(value)
        elif previous in _FILE_FLAGS or (
            _ARTIFACT.search(argument) and not argument.startswith("-")
        ):
            files.append(argument)
    return files


def find_compile_references(line: LogLine) -> CompileReferences:
    """Return the references of the failed compilation on `line`, with its command if nearby."""
    references = extract_references(line.text)
    if references.compile:
        return references
    if line.text.endswith("command line call:") and (
        following := next(line.iter_next_lines(), None)
    ):
        return extract_references(following.text)
    if references.paths and references.keys:  # only the graph's path identifies the invocation
        for earlier in line.iter_previous_lines():
            if references.paths[0] in earlier.text and parse_compiler_command(earlier.text):
                return references | extract_references(earlier.text)
    return references
