"""Extract a job's parallel degrees, sizes and other settings from its logs and commands."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice, takewhile
from typing import Any, NamedTuple

from msgspec.structs import replace

from bundler.diagnose.scan.sampler import LineSampler
from bundler.logs.blocks import Block
from bundler.logs.lines import LogLine, Window
from bundler.logs.pattern_matcher import Hit, MultiPatternMatcher
from bundler.model.regex import LazyRegex
from bundler.model.report import DATA_TYPE_PATTERN, TARGET_PATTERN, Feature, JobSettings, Report

_MAX_HITS_PER_ANCHOR = 16  # from each end of a block, since a job may print a size at every step
_MAX_RUNTIME_LINES = 80
_NUMBER = r"[1-9]\d{0,8}"


class _Setting(NamedTuple):
    """A field of `JobSettings`, and the keys that libraries give it, most specific first."""

    field: str
    keys: str  # separated by spaces; an underscore also matches a hyphen or a space
    value_pattern: str = _NUMBER


_SETTINGS = (
    *(
        _Setting(
            f"{kind}_parallel_degree",
            f"{kind}_parallel_size {kind}_model_parallel_size {kind}_parallel_degree "
            f"{kind[0]}p_degree {kind[0]}p_size {kind}_model_parallel {kind[0]}p",
        )
        for kind in ("tensor", "pipeline", "data", "context", "expert")
    ),
    _Setting("world_size", "world_size num_ranks world"),
    _Setting("node_count", "nnodes n_nodes num_nodes"),
    _Setting(
        "processes_per_node",
        "nproc_per_node nprocs_per_node procs_per_node processes_per_node ranks_per_node",
    ),
    _Setting(
        "batch_size",
        "max_num_seqs per_device_train_batch_size micro_batch_size micro_batch batch_size "
        "max_batch_size train_batch_size per_device_batch_size "
        "batch_size_per_device batch_size_per_data_parallel_rank global_batch_size mbs bs",
    ),
    _Setting(
        "sequence_length",
        "max_model_len max_seq_len seq_len sequence_length max_seq_length seq_length seqlen "
        "sequence_len max_context_length context_length",
    ),
    _Setting(
        "gradient_accumulation_steps",
        "gradient_accumulation_steps grad_accum_steps grad_accum_usteps grad_accum",
    ),
    _Setting("layer_count", "num_hidden_layers num_layers n_layers n_layer"),
    _Setting("hidden_size", "hidden_size n_embd d_model"),
    _Setting("dtype", "torch_dtype auto_cast_type dtype", DATA_TYPE_PATTERN),
    _Setting("target", "target neuron_platform_target_override", TARGET_PATTERN),
    _Setting("logical_nc_config", "logical_nc_config neuron_logical_nc_config lnc"),
)
_SETTINGS_BY_KEY = {key: setting for setting in _SETTINGS for key in setting.keys.split()}
_KEY_RANKS = {key: rank for rank, key in enumerate(_SETTINGS_BY_KEY)}
_DEGREE_ABBREVIATIONS = ("tp", "pp", "dp", "cp", "ep")
# The abbreviations in a run's name, such as `llama_bf16_tp8_bs4`.
_FIELDS_BY_ABBREVIATION = {
    "tp": "tensor_parallel_degree", "pp": "pipeline_parallel_degree", "bs": "batch_size",
    "seq": "sequence_length", "seqlen": "sequence_length",
}  # fmt: skip
_RUN_NAME_PART = LazyRegex(
    rf"(?<=[_-])(?:(?P<key>{'|'.join(_FIELDS_BY_ABBREVIATION)})(?P<number>{_NUMBER})"
    r"|(?P<dtype>bf16|fp16|fp32|fp8))(?![^\W_])"
)
_MIN_RUN_NAME_SETTINGS = 2  # alone, `_tp2` is the directory of rank 2


class _ServingLibrary(NamedTuple):
    """The line that a model server logs when it starts."""

    name: str
    anchor: str
    pattern: str = ""  # follows the anchor; its group is the version


_VERSION = r"(\d{1,3}\.[\w.+]{0,40}\w)"
# An engine precedes the servers that can host it.
_SERVING_LIBRARIES = (
    _ServingLibrary("vllm", "LLM engine (v", _VERSION),
    _ServingLibrary("vllm", "vLLM API server version ", _VERSION),
    _ServingLibrary("sglang", "server_args=ServerArgs(model_path="),
    _ServingLibrary("text-generation-inference", "text_generation_launcher"),
    _ServingLibrary("djl-serving", "Starting djl-serving: ", _VERSION),
    _ServingLibrary("torchserve", "Torchserve version: ", _VERSION),
    _ServingLibrary("tritonserver", "server_version  ", rf" {{0,40}}\| (?=2\.){_VERSION}"),
    _ServingLibrary("ray serve", "Started Serve in namespace"),
)
_ENABLED = r"""['"]?(?: *[=:] *(?i:true|on)\b| enabled\b)"""
# The text that shows each optional feature to be in use.
_FEATURE_PATTERNS: dict[Feature, str] = {
    "gradient checkpointing": rf"grad(?:ient)?[ _]checkpointing{_ENABLED}"
    r"|--gradient.checkpointing(?!.[Ff]alse)",
    "quantization": rf"Saving quantized|--quantized|quantized{_ENABLED}|quantization='?(?!None)\w",
    "speculative decoding": r"speculation_model\b|speculative_config=(?!None)|--speculati",
    "torch.compile": rf"torch\.compile{_ENABLED}|/torch/_dynamo/output_graph",
    "prefix caching": rf"prefix_caching{_ENABLED}|--enable-prefix-caching",
    "LoRA": rf"LoraConfig\(|--enable-lora|(?:enable|use)_lora{_ENABLED}",
}
_FEATURE_ANCHORS = ("quantiz", "speculati", "torch.compile", "/output_graph", "_caching", "lora")
_RUNTIME_BLOCK_START = "please include in any support request"
# Fragments of the keys, in any case. As in a key, an underscore also matches a hyphen or a space.
_KEY_ANCHORS = (
    "parallel_size", "parallel_degree", "p_degree", "tp_size", "world_size", "_per_node",
    "num_nodes", "num_ranks", "max_num_seqs", "max_model_len", "batch_size", "micro_batch",
    "seq_len", "sequence_len", "context_length", "torch_dtype", "target_override", "nc_config",
    "grad_accum", "gradient_accum", "hidden_layers", "num_layers", "n_layer", "hidden_size",
    "n_embd", "d_model", "with_size", "num_param", "grad_checkpoint", "gradient_checkpoint",
)  # fmt: skip
_ANCHORS = (
    *(anchor.replace("_", separator) for anchor in _KEY_ANCHORS for separator in "_- "),
    *(
        form.format(key)
        for key in ("tp", "world", "bs", "mbs", "seqlen")
        for form in ("{}=", "--{}")
    ),
    *("--target", "aws_neuronx_venv_", "aws_neuron_venv_", "_bs", "-bs", "16_tp", "16-tp"),
    *(
        "rank 0/",
        "M param",
        "B param",
        "all params",
        "total param",
        "params total",
        "of parameters",
    ),
    _RUNTIME_BLOCK_START,
    *_FEATURE_ANCHORS,
    *(library.anchor for library in _SERVING_LIBRARIES),
)

_ASSIGNMENT = (
    r"(?i)(?<![\w.-])(?P<dashes>--)?(?P<key>{keys})"
    r"""(?(dashes)(?:=|['"]?,?\s+)|(?:['"]?\s*[=:]\s*"""
    r"|(?<=parallel size) |(?<=parallel) with size ))"
    r"""['"]?(?:torch\.|jnp\.)?(?P<value>\w+)(?![\w*/-]|\.\w| [*/+] )"""
)
_RANK_OF_WORLD = LazyRegex(rf"(?i)(?<!local[ _])\brank 0/({_NUMBER})\b")
_COUNT = r"\d[\d,.]{0,16}(?: ?[MB]\b)?"
_PARAMETER_COUNT = LazyRegex(
    rf"(?<![\w.,])({_COUNT})(?<=[MB]) param(?:eter)?s\b"
    rf"|(?i:\b(?:all|total|number of|num)[ _]param(?:eter)?s|params total) *[:=] *({_COUNT})"
)
_MULTIPLIERS = {"M": 10**6, "B": 10**9}
# The text of `tensor(..., dtype=...)` or `zeros(..., dtype=...)` describes one array.
_ARRAY_DESCRIPTION = LazyRegex(r"(?:[Tt]ensor|[Aa]rray|\b(?:torch|j?np|nl)\.\w+)\(")
_VIRTUAL_ENVIRONMENT = (
    r"/(aws_neuronx?_venv(?:_(?:\d{1,4}|pytorch|torch|neuronx|jax|tensorflow"
    r"|transformers|nxd|inference|training|vllm|omni|inf1|latest)){1,12})/"
)
_RUNTIME_ENTRY = LazyRegex(
    r"nrt_infodump\s+(?P<name>[A-Z][\w ]{1,60}?)(?:: |=)(?P<value>.{1,200})$"
)
_RUNTIME_IDENTITIES = frozenset({"Instance ID", "Cluster ID", "Nodename"})


class SettingValue(NamedTuple):
    """One occurrence of a setting."""

    field: str
    value: Any
    rank: int = 0  # of its key; the lowest wins
    offset: int = 0  # of its line in the log


@lru_cache(maxsize=1024)  # the logs of a job's ranks start alike
def parse_settings(text: str) -> tuple[SettingValue, ...]:
    """Return the settings that `text`, a log line or a command, assigns."""
    keys = "|".join(_SETTINGS_BY_KEY).replace("_", "[_ -]")
    values = []
    for match in re.finditer(_ASSIGNMENT.format(keys=keys), text):
        key = re.sub("[ -]", "_", match["key"].lower())
        setting, value = _SETTINGS_BY_KEY[key], match["value"].lower()
        is_array_type = key == "dtype" and _ARRAY_DESCRIPTION.search(text)
        is_ambiguous = key in _DEGREE_ABBREVIATIONS and not _has_abbreviated_degrees(text)
        if re.fullmatch(setting.value_pattern, value) and not (is_array_type or is_ambiguous):
            typed_value = int(value) if value.isdigit() else value
            values.append(SettingValue(setting.field, typed_value, _KEY_RANKS[key]))
    if found := re.search(_VIRTUAL_ENVIRONMENT, text):
        values.append(SettingValue("virtual_environment", found[1]))
    values += (
        SettingValue("features", (feature,))
        for feature, pattern in _FEATURE_PATTERNS.items()
        if re.search(pattern, text)
    )
    if found := _RANK_OF_WORLD.search(text):
        values.append(SettingValue("world_size", int(found[1]), len(_KEY_RANKS)))
    return (*values, *_iter_run_name_settings(text), *_iter_parameter_counts(text))


def _has_abbreviated_degrees(text: str) -> bool:
    """Return whether `tp` is in `text`, and is no count of true positives. `ep` may be an epoch."""
    words = set(re.findall(r"[a-z]+", text.lower()))
    return "tp" in words and words.isdisjoint(("fp", "fn", "tn"))


def _iter_parameter_counts(text: str) -> Iterator[SettingValue]:
    for match in _PARAMETER_COUNT.finditer(text):
        count = (match[1] or match[2]).replace(",", "").rstrip(".")
        with suppress(ValueError):
            value = float(count.rstrip("MB")) * _MULTIPLIERS.get(count[-1], 1)
            yield SettingValue("parameter_count", round(value))


def _iter_serving_libraries(text: str) -> Iterator[SettingValue]:
    for rank, (name, anchor, pattern) in enumerate(_SERVING_LIBRARIES):
        if anchor in text and (found := re.search(re.escape(anchor) + pattern, text)):
            yield SettingValue("serving_library", " ".join([name, *found.groups()]), rank)


def _iter_run_name_settings(text: str) -> Iterator[SettingValue]:
    """Yield the settings that a name in `text` abbreviates. They rank below every assignment."""
    for name in re.findall(r"[\w.-]+", text) if _RUN_NAME_PART.search(text) else ():
        values = {
            _FIELDS_BY_ABBREVIATION.get(part["key"], "dtype"): part["dtype"] or int(part["number"])
            for part in _RUN_NAME_PART.finditer(name)
        }
        if len(values) >= _MIN_RUN_NAME_SETTINGS:
            yield from (SettingValue(*item, len(_KEY_RANKS)) for item in values.items())


def _iter_runtime_settings(heading: LogLine) -> Iterator[SettingValue]:
    """Yield the runtime's block for support requests, below `heading`, and the settings in it."""
    below = islice(heading.iter_next_lines(), _MAX_RUNTIME_LINES)
    entries: dict[str, str] = {}
    for line in takewhile(lambda line: "cut to here" not in line.text, below):
        if entry := _RUNTIME_ENTRY.search(line.text.rstrip()):
            yield from parse_settings(entry[0])
            if entry["name"] not in _RUNTIME_IDENTITIES:
                entries.setdefault(entry["name"], entry["value"])
    if entries:
        yield SettingValue("runtime", entries)


@cache
def _get_matcher() -> MultiPatternMatcher:
    return MultiPatternMatcher([anchor.encode() for anchor in _ANCHORS], caseless_literals=True)


class JobSettingsExtractor:
    """Accumulate the settings in a sample of the lines of one log."""

    def __init__(self) -> None:
        self._sampler = LineSampler(reads_per_template=1)
        self._values: list[SettingValue] = []

    def scan_block(self, block: Block) -> None:
        """Read the lines of `block` at the first and last hits of each anchor."""
        hits_by_anchor: dict[int, list[Hit]] = defaultdict(list)
        for hit in _get_matcher().find_hits(block.data):
            if block.start < hit[0] <= block.end:
                hits_by_anchor[hit[1]].append(hit)
        selected = {
            hit
            for group in hits_by_anchor.values()
            for hit in (*group[:_MAX_HITS_PER_ANCHOR], *group[-_MAX_HITS_PER_ANCHOR:])
        }
        for window in self._sampler.select_windows(block, sorted(selected)):
            self._read_window(window)

    def _read_window(self, window: Window) -> None:
        for line in window.parse_lines():
            is_heading = _RUNTIME_BLOCK_START in line.text
            values = _iter_runtime_settings(line) if is_heading else parse_settings(line.text)
            # The name of a logger, which is part of the prefix, can identify a server.
            values = (*values, *_iter_serving_libraries(line.line.prefix + line.text))
            self._values += (value._replace(offset=window.offset + line.start) for value in values)

    def finish(self, failure_offset: int) -> JobSettings:
        """Return the settings in effect at `failure_offset`, since a log can hold several runs."""
        for skipped_group in self._sampler.get_skipped_groups():
            self._read_window(skipped_group.window)

        def compute_order(value: SettingValue) -> tuple[bool, int, int]:
            return value.offset > failure_offset, value.rank, abs(value.offset - failure_offset)

        settings = _select_first_values(sorted(self._values, key=compute_order))
        # vLLM logs the size of its own process group, which is 1 if one process drives all cores.
        is_partial = (settings.world_size or 0) < (settings.tensor_parallel_degree or 0)
        return replace(settings, world_size=None) if is_partial else settings


def _select_first_values(values: Sequence[SettingValue]) -> JobSettings:
    """Return the first of the `values` of each field, and all features."""
    features = (name for value in values if value.field == "features" for name in value.value)
    settings = JobSettings(**{value.field: value.value for value in reversed(values)})
    return replace(settings, features=tuple(dict.fromkeys(features)))


def collect_job_settings(report: Report, logged: Iterable[JobSettings]) -> JobSettings:
    """Return the settings of `report`, completed from its commands, the logs and its variables."""

    def parse_texts(*texts: str | None) -> JobSettings:
        values = [value for text in texts for value in parse_settings(text or "")]
        return _select_first_values(sorted(values, key=lambda value: value.rank))

    variables = [
        f"{name}={value}" for name, value in report.variables.items() if name.startswith("NEURON")
    ]
    sources = (
        report.job_settings,
        parse_texts(" ".join(report.compile.flags) if report.compile else None),
        parse_texts(report.run.python_command, report.run.command),
        *logged,
        parse_texts(*variables, *(f"{prefix}/" for prefix in report.system.environments)),
    )
    return _select_first_values(
        [
            SettingValue(field, value)
            for source in sources
            for field in source.__struct_fields__
            if (value := getattr(source, field))
        ]
    )
