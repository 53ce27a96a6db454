"""Who printed a line. Spelling cannot tell a private word from a public one, but its origin can."""

import re
from enum import Enum, auto
from functools import lru_cache

from bundler.logs.prompts import redact_prompts
from bundler.logs.spans import Span
from bundler.logs.templates import ZERO_DIGITS
from bundler.model.regex import LazyRegex
from bundler.redact.fields.syntax import STRING
from bundler.vocabulary.words import is_public_module, is_public_package


class Origin(Enum):
    """The author of a line's text. What cannot be attributed is `USER`."""

    TOOLCHAIN = auto()  # Neuron's compiler, runtime, driver and tools; XLA; package managers
    LIBRARY = auto()  # a public package's message, or anyone's error: constant text and values
    USER = auto()


_LEVEL = rb"(?:DEBUG|INFO|USER|WARN(?:ING)?|ERROR|CRITICAL|FATAL)"
# These two patterns see a prefix whose digits are all 0.
_TOOLCHAIN_PREFIX = LazyRegex(
    rb"""(?x) T00:00:00Z[ ]%b[ ](?:0+[ ]){0,2}\[  # the compiler's log
    | \|\|\w+\|\|:  # its wrapper
    | (?i:xla|neuron|torch|tensorflow|tsl|pjrt|hi?lo|c00|nccl|gloo) [\w./-]*\.(?:cc|cpp|c|h):0+\]  # glog
    | \[[ ]*0+\.0{6}\] | [ ]kernel:"""
    % _LEVEL
)
_COMPILER_LOGGER = LazyRegex(rb"Z (?P<level>%b) (?:0+ )+\[(?P<name>\w+)[\w.]*\]" % _LEVEL)
_VLLM_PREFIX = LazyRegex(rb"%b 00-00 00:00:00(?:\.0+)? \[[\w/]+\.py:0+\]" % _LEVEL)
_LIBNEURONXLA_PREFIX = LazyRegex(rb"00:00:00\.0{6}:  0+  \[%b\]:" % _LEVEL)
_LOGGER = LazyRegex(
    rb"""(?x) (?P<file>[\w./-]+\.py):0 | %b:(?P<name>[\w.]+): | (?P<name2>[\w.]+)[ ]-[ ]%b
    | \|[ ](?P<name3>[\w.]+):[\w<>]+:0 | (?P<name4>text_generation) | (?P<native>\.(?:cc|cpp|c|h):0)"""
    % (_LEVEL, _LEVEL)
)
# The job's own modules are often named like public packages.
_GENERIC_MODULES = frozenset(
    b"__main__ root main app api src lib core common config data dataset model models train trainer training "
    b"eval evaluate inference pipeline run server serve utils util test tests job worker client".split()
)
# A job may log in the compiler's format, and shares the root logger with it.
_JOB_LOGGERS = _GENERIC_MODULES - {b"job", b"pipeline"}
# Text from one of these on is the toolchain's, also inside a library's exception.
_TOOLCHAIN_TEXT = LazyRegex(
    rb"""(?x) \[?NCC_[A-Z]+\d+[\]:] | Failed[ ]compilation[ ]with[ ]\[ | Compilation[ ]failed[ ]for[ ]/
    | Got[ ]a[ ]cached[ ]failed[ ]neff[ ]at[ ]
    | \dZ[ ]\[[A-Z]{1,4}\d{3}\] | \[[A-Z]{1,4}\d{3}\][ ](?=.{0,200}(?:Internal|neuronx?-cc|support[ ]ticket))
    | (?:ERROR|WARN|INFO)[ ]+(?:NRT|TDRV|NMGR|KMGR|ENC|NEFF|NDL|NLOG|KBIN|HAL|NTRACE|KELF):\w
    | (?:CCOM|NCCL)[ ](?:WARN|INFO)[ ] | \[[\w./-]+\.(?:cc|cpp|h):\d+\]:[ ]Assertion | Assertion[ ]failure:[ ]"""
)
_STRING = LazyRegex(STRING, re.VERBOSE)
_TOOLCHAIN_LINE = LazyRegex(
    rb"""(?x) \s* (?: (?:\d{4}-\w{3}-\d\d[ ][\d:.]+[ ]+\d+:\d+[ ])  # the runtime
    | \d+[ ]\((?:nc|sg)[\w/]+\)[ ]\[ | \d+[ ]\[[\w:./-]+\]:[ ]  # the compiler's backend
    | \xe2\x94\x82 (?: .*\b(?:Internal|External(?:In|Out)put)\b  # its tables of tensors
      | [^\xe2]+\xe2\x94\x82[ ]\w+[ ]+\xe2\x94\x82[ ](?:b?float|u?int)\d+[ ] ) .*\d[ ]+\xe2\x94\x82$
    | (?:frame[ ])?\#\d+:?[ ].*(?:0x[0-9a-f]+|\.so) | @[ ]+0x[0-9a-f]+[ ]  # a native stack
    | (?:\w+::)+~?\w+[(<] | neuron:\w | (?:neuronx-cc|NeuronX[ ]Compiler)[ ]
    | (?:%%[\w.-]+|ROOT[ ]%%?[\w.-]+)[ ]=[ ] | HloModule[ ]
    | \^--[ ]  # NKI's diagnostics
    | AIF[ ]\d | (?:HloMacCount|Traffic)[ ]has[ ]found[ ]\d | Partitioner[ ]configs:  # its statistics
    | Labelling[ ]nodes[ ]with[ ]\d | Remat:[ ][\w-]+[ ]\d+[ ]matches | start[ ]lb[ ]and[ ]ub[ ]of[ ]
    | (?:[\d\[\](),s @=]+)?Number[ ]of[ ]occurrences:[ ]\d+$
    | (?:Counter|Metric):[ ](?=\w*(?:Xla|Ltc|Xrt|Device|Compile|Tensor))\w+$ | All[ ]log[ ]messages[ ]before[ ]absl::  # XLA
    | (?:\[rank_[\w-]+\][ ])?Chosen[ ]Logic[ ]for[ ]replica[ ]groups[ ]
    | neuronx?[-_][\w-]+(?:[ ]\w+)?:[ ]error:[ ]argument[ ]  # the usage error of a Neuron tool
    | Truncating[ ]long[ ]HLO[ ] | IR[ ]signature:[ ] | %b )"""
    % rb"""(?P<package_manager>
      (?:Collecting|Downloading|Using[ ]cached|Uninstalling|Successfully[ ]uninstalled)[ ][\w.\[\],-]+
        (?:[<>=!~]=?\S+|-\d\S+)? (?:[ ]\(.*\))? :?$
    | Requirement[ ]already[ ]satisfied: | Successfully[ ](?:installed|built)[ ]
    | Installing[ ]collected[ ]packages: | (?:Attempting[ ]uninstall|Found[ ]existing[ ]installation):
    | (?:Building|Created)[ ]wheels?[ ]for[ ] | [\w.-]+==\d[\w.+!-]*$
    | (?:Get|Hit|Ign):\d+[ ]https?: | (?:Setting[ ]up|Unpacking)[ ][a-z][\w.:+-]+[ ]\(\d
    | (?:Preparing[ ]to[ ]unpack|Selecting[ ]previously[ ]unselected|Processing[ ]triggers[ ]for)[ ]
    | Creating[ ]config[ ]file[ ]/etc/ | Created[ ]symlink[ ]/etc/ | update-alternatives:
    | dpkg:[ ](?:error[ ]processing[ ]package|dependency[ ]problems)[ ] | ii[ ]+[a-z] )"""
)
_LIBRARY_LINE = LazyRegex(
    rb"""(?x) \s* (?: E[ ]+(?=\w+Error|assert) | \|[ ] )?  # pytest, an exception group
    (?: (?:[A-Za-z_][\w<>]*\.)* \w*(?:Error|Exception|Warning|Interrupt|Exit)\w* (?:\(\w+\))? (?::|$)
      | \[[A-Z]+\|\w+\.py:\d+\]  # transformers
      | [A-Z][^\[]{1,200}\[type=\w+,[ ]input_value=  # pydantic
      | (?:[\w.]+:[ ])? (?i:error|fatal|warning|failed|cannot|unable[ ]to|could[ ]not)\b
      | (?:[a-z_]\w*\.)+[A-Z]\w+:[ ] | assert[ ] | what\(\): | (?:FAILED|ERROR)[ ]\S+::
      | (?:srun|slurmstepd|sbatch|bash|sh|fatal|error|curl|ssh|docker|wandb|remote)(?:\[\d+\])?:[ ]
      | [-dlcb][-rwxsStT]{9}[.+@]?[ ] | HEAD[ ]is[ ]now[ ]at[ ] | terminate[ ]called[ ]
      | Traceback[ ]\(most[ ] | \[[A-Z]{1,4}\d{3}\][ ] )"""
)


def classify_origin(prefix: bytes, body: bytes) -> Origin:
    """Return the origin of the message `body`, which has `prefix`."""
    origin = _classify_prefix(prefix.translate(ZERO_DIGITS)) if prefix else Origin.USER
    if origin is Origin.TOOLCHAIN or _TOOLCHAIN_LINE.match(body):
        return Origin.TOOLCHAIN
    return Origin.LIBRARY if _LIBRARY_LINE.match(body) else origin


def find_toolchain_text(body: bytes) -> Span | None:
    """Return the span in which `body` quotes the toolchain: to the end of the line or the string."""
    if not (marker := _TOOLCHAIN_TEXT.search(body)) or has_prompt(body[: marker.end()]):
        return None
    strings = (string.span("content") for string in _STRING.finditer(body))
    ends = (end for start, end in strings if start <= marker.start() < end)
    return marker.start(), next(ends, len(body))


def has_prompt(body: bytes) -> bool:
    """Return whether `body` quotes a prompt, which is data even if it looks like a log."""
    text = body.decode(errors="replace")
    return redact_prompts(text) != text


@lru_cache(maxsize=4096)
def _classify_prefix(prefix: bytes) -> Origin:
    if (logger := _COMPILER_LOGGER.search(prefix)) and logger["name"] in _JOB_LOGGERS:
        if logger["name"] != b"root":
            return Origin.USER
        if logger["level"] not in (b"ERROR", b"CRITICAL"):  # the compiler reports its crashes so
            return Origin.LIBRARY
    if _TOOLCHAIN_PREFIX.search(prefix):
        return Origin.TOOLCHAIN
    if _VLLM_PREFIX.search(prefix) or _LIBNEURONXLA_PREFIX.search(prefix):
        return Origin.LIBRARY
    loggers = list(_LOGGER.finditer(prefix))
    is_public = loggers and _is_public_logger(loggers[-1])
    return Origin.LIBRARY if is_public else Origin.USER


def _is_public_logger(logger: re.Match[bytes]) -> bool:
    if logger["native"]:
        return True
    name = logger[logger.lastindex or 0]
    root = re.split(rb"[./]", name)[0]
    if root in _GENERIC_MODULES:
        return False
    if logger["file"] and b"/" not in name:
        return is_public_module(name.decode())
    return is_public_package(root.decode())
