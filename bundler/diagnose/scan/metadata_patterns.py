"""Patterns for a log's machine and job metadata, other than failures and packages."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from bundler.diagnose.scan.references import DIRECTORY_SETTING_PATTERN, DIRECTORY_SETTINGS
from bundler.model.regex import LazyRegex


class MetadataPattern(NamedTuple):
    """A pattern that extracts one metadata field from a line."""

    field: str
    anchors: tuple[str, ...]  # the line contains one of these literals
    pattern: str = ""  # its first group is the value, unless `value` is given
    value: str = ""


class MetadataMatch(NamedTuple):
    """A value that a `MetadataPattern` extracted."""

    pattern: MetadataPattern
    value: str
    offset: int = 0  # of its line in the log


_LAUNCHERS = (
    "python", "torchrun", "neuron_parallel_compile", "accelerate", "srun", "mpirun",
    "vllm", "optimum-cli", "pytest",
)  # fmt: skip
_SCRIPT_LAUNCHES = ("torchrun -", "python -m ", "python3 -m ", ".py --")
_INSTANCE_FAMILIES = ("trn1.", "trn1n.", "trn2.", "trn2u.", "trn3.", "inf1.", "inf2.")
_MODEL = r"([\w./-]{2,200})"
_TRAINING = (
    "Running training", "--do_train", "-training'", "neuronx_distributed_training/",
    "in training_step", ".backward()", "xm.optimizer_step(", "optimizer.step(", "trainer.train(",
    "trainer.fit(", "train_batch_size", "gradient_accumulation_steps", ", in train",
)  # fmt: skip
_INFERENCE = (
    "neuronx_distributed_inference/", "transformers_neuronx/", "/vllm/", "non-default args: ",
    "vllm serve ", "torch_neuronx.trace(", "xla_impl/trace.py", "/torch_neuron/",
    "token_generation_model", "context_encoding_model", "/generation/utils.py", "model.generate(",
)  # fmt: skip

# Traceback directories that identify the job's software stack.
_LIBRARIES = (
    "transformers_neuronx/",
    "neuronx_distributed_training/",
    "neuronx_distributed_inference/",
    "torch_neuron/",
    "vllm_neuron/",
    "neuron_dynamo_backend/",
)

# For each field, the first row that matches the log wins.
METADATA_PATTERNS = (
    MetadataPattern("ami", ("Running on AMI",), r"Running on AMI (ami-[0-9a-f]{8,17})\b"),
    MetadataPattern("region", ("Running in region",), r"Running in region ([a-z0-9-]{4,30})"),
    MetadataPattern(
        "python_version", ("Python version",), r"Python version:? (\d\.\d{1,2}\.\d{1,2})"
    ),
    MetadataPattern(
        "instance_type", _INSTANCE_FAMILIES, r"\b((?:trn|inf)\d[a-z]{0,2}\.\d{0,2}xlarge)\b"
    ),
    MetadataPattern(
        "compiler_exit", ("returned with exitcode=",), r"Subcommand \w+ with exitcode=(-?\d{1,3})"
    ),
    MetadataPattern(
        "core_dump", ("/neuron-core-dump",), r"(?<!\S)(/\S{0,200}neuron-core-dumps?/[\w.-]+)"
    ),
    MetadataPattern("artifact_directory", DIRECTORY_SETTINGS, DIRECTORY_SETTING_PATTERN),
    MetadataPattern("compile", ("Command: ",), r"Command: (\S*neuronx?-cc .*)"),
    MetadataPattern(
        "compiler_subcommand",
        ("neuronx-cc ", "neuron-cc "),
        r"^(?:\S{0,300}/)?(neuronx?-cc [a-z][a-z-]{1,40})(?!\S)",
    ),
    MetadataPattern("environment", ("of binary: ",), r"of binary: (/\S{1,300})/bin/python"),
    MetadataPattern(
        "command",
        tuple(f"{prompt} {name}" for prompt in "$#+" for name in _LAUNCHERS),
        r"^(?:\+{1,3}|(?:\S{1,80} ){0,2}\S{0,200}\$|\S{1,80}@\S{1,200}#) "  # set -x, or a prompt
        rf"((?:{'|'.join(_LAUNCHERS)})[\d.]{{0,5}} "
        r"(?!-m (?:pip|venv)|-c |-V|--version).{1,2000})$",  # arguments that run a job
    ),
    MetadataPattern(
        "command",
        _SCRIPT_LAUNCHES,
        r"^(?:\[[\w -]{1,40}\] )?"
        r"(?:(?i:running|launching|executing|command|cmd|exec)[\w ]{0,20}:? )?"
        r"((?:\S{0,200}/bin/)?"
        r"(?:python[\d.]{0,5} (?:-u )?(?:-m (?!pip|venv)|\S{1,200}\.py )|torchrun )"
        r".{0,2000}--.{1,2000})$",  # a launcher script that logs what it runs
    ),
    MetadataPattern(
        "failed_subprocess",
        ("Command '['",),
        r"Command '(\['[^']{0,300}(?:python[\d.]{0,5}|torchrun)', .{1,4000}\])' (?:returned|died)",
    ),
    MetadataPattern(
        "model",
        ("'model': '", "model='"),
        rf"(?:args: .{{0,2000}}'model': |config: model=)'{_MODEL}'",
    ),
    MetadataPattern(
        "model",
        ("--model_name_or_path", "--model ", "--model=", "--model'", "--model-", "--model_"),
        rf"--model(?:_name_or_path|[-_](?:id|name))?(?:[ =]|', ')(?![A-Z_]+\b(?![-./])){_MODEL}",
    ),
    MetadataPattern("model", ("vllm serve ",), rf"vllm serve (?!-){_MODEL}"),
    MetadataPattern(
        "model",
        ("model_name", "model_id", "model_path", "_name_or_path", "'model': {'"),
        r"(?:model_(?:name|id|path)|_name_or_path|'model': \{'(?:path|name))"
        r"""['"]?\s*[=:]\s*['"]?"""
        r"""([A-Za-z][\w-]{1,60}/[\w.-]{2,100})(?=['",\s]|$)""",  # a name on the Hugging Face Hub
    ),
    MetadataPattern("library", _LIBRARIES, rf"({'|'.join(_LIBRARIES)})"),
    MetadataPattern("workload", _TRAINING, value="Training"),
    MetadataPattern("workload", _INFERENCE, value="Inference"),
)
ANCHORS = tuple(
    dict.fromkeys(
        anchor for metadata_pattern in METADATA_PATTERNS for anchor in metadata_pattern.anchors
    )
)

# Fields that occur on most lines of some logs, where handling every match would be too slow.
_CACHE_PATH = r"neuronx?cc-(\d\.[\w.+]{3,40})/"
_LOSS = r"(?i)((?:step|epoch)\b.{0,80}loss\W{1,4}\d|loss\W{1,4}\d.{0,80}epoch)"
# A version, then a parameter count, as in Qwen2.5-0.5B-Instruct.
_MODEL_VARIANT = r"(?:[\d.]{1,4}-)?[\d.x]{1,5}[Bb](?:-A\d\d?B)?(?:-Instruct)?(?![^\W_])"
# Only public families, since a job's own name for its model may be private.
_MODEL_FAMILIES = (
    "albert", "bert", "bloom", "clip", "deepseek", "distilbert", "efficientnet", "falcon", "flux",
    "gemma", "gpt", "granite", "llama", "llava", "mistral", "mixtral", "mobilenet", "phi", "qwen",
    "resnet", "roberta", "t5", "unet", "vgg", "vit", "wav2vec", "whisper", "yolo",
)  # fmt: skip
_MODEL_PUBLISHERS = (
    "BAAI", "EleutherAI", "FacebookAI", "HuggingFaceTB", "Lightricks", "Qwen", "TinyLlama",
    "Wan-AI", "allenai", "bigscience", "black-forest-labs", "deepseek-ai", "facebook", "google",
    "google-bert", "google-t5", "ibm-granite", "llava-hf", "meta-llama", "microsoft", "mistralai",
    "moonshotai", "nvidia", "openai", "openai-community", "runwayml", "sentence-transformers",
    "stabilityai", "state-spaces", "tencent", "zai-org",
)  # fmt: skip
# A name on the Hugging Face Hub has a hyphen or a digit, and is no part of a path, URL or image.
_HUB_MODEL = r"(?<![\w/.-])({}/(?=[A-Za-z_.]*[\d-])[\w.-]{{2,80}}\w)(?![\w/-]|[.:]\w)"
_ARCHITECTURE = (
    r"""(?:(?:model_type|name|arch)['"]?(?:=|: )['"]|/modeling_)"""
    rf"((?i:{'|'.join(_MODEL_FAMILIES)})(?i:[_-]?(?:v?\d{{1,3}}|[smlx]|moe|vl|oss)){{0,3}})"
    r"""(?=['"]|\.py)"""
)
FREQUENT_PATTERNS = (
    MetadataPattern("compiler", ("cc-2.",), _CACHE_PATH),
    MetadataPattern("cache", ("/neuronxcc-2.",), r"\s([\w./~+@:-]+)/neuronxcc-2\.[^/\s]+/"),
    MetadataPattern("training", ("loss",), _LOSS),
    MetadataPattern("inference", ("prefill",), r"(?<![A-Za-z])(prefill)(?![a-z])"),
    *(
        MetadataPattern("hub_model", (f"{publisher}/",), _HUB_MODEL.format(publisher))
        for publisher in _MODEL_PUBLISHERS
    ),
    *(
        MetadataPattern("public_model", (family,), rf"(?<![A-Za-z])({family}{_MODEL_VARIANT})")
        for family in ("Qwen", "Llama-", "Mistral-", "Mixtral-", "gemma-", "gpt-oss-")
    ),
    *(
        MetadataPattern("architecture", (anchor,), _ARCHITECTURE)
        for anchor in ("model_type", "name=", "arch=", "/modeling_")
    ),
)

_DIRECTIONS = {
    "c": "central", "e": "east", "n": "north", "ne": "northeast", "s": "south", "se": "southeast",
    "w": "west",
}  # fmt: skip
_AREAS = "af|ap|ca|eu|il|me|mx|sa|us"
_ZONE_ID = LazyRegex(rf"({_AREAS})({'|'.join(_DIRECTIONS)})(\d)(?:-[a-z]{{3}}\d)?-az\d+")
_ZONE_NAME = LazyRegex(r"([a-z]{2}(?:-[a-z]+){1,2}-\d)[a-z]")


def match_metadata_patterns(text: str) -> Iterator[MetadataMatch]:
    """Yield each metadata pattern that matches `text`, with the value that it extracts."""
    for metadata_pattern in METADATA_PATTERNS:
        if any(anchor in text for anchor in metadata_pattern.anchors):
            # Two values are enough to reveal a conflict.
            for match in islice(re.finditer(metadata_pattern.pattern, text), 2):
                yield MetadataMatch(metadata_pattern, metadata_pattern.value or match[1])


def parse_cached_compiler_version(path: str) -> str | None:
    """Return the compiler version in the compile cache `path`, or None."""
    match = re.search(_CACHE_PATH, path)
    return match[1] if match else None


def normalise_region(zone_or_region: str) -> str:
    """Return the region of a zone such as `usw2-az4` or `us-west-2a`, or else `zone_or_region`."""
    if zone := _ZONE_ID.fullmatch(zone_or_region):
        return f"{zone[1]}-{_DIRECTIONS[zone[2]]}-{zone[3]}"
    zone = _ZONE_NAME.fullmatch(zone_or_region)
    return zone[1] if zone else zone_or_region
