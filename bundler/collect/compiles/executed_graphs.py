"""Collect the graphs and flags of successful compilations, for a baseline or an error-free run."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from bundler.collect.compiles import file_names
from bundler.collect.compiles.finder import CompileArtifactFinder, CompileArtifacts
from bundler.collect.compiles.search_directories import SearchDirectory, list_search_directories
from bundler.collect.inputs import InputReader, make_input_file
from bundler.collect.job_evidence import JobEvidence
from bundler.diagnose.compile_command import extract_portable_flags, parse_recorded_argv
from bundler.diagnose.evidence import FileSet, RawBundle, TextItem
from bundler.diagnose.scan.references import extract_references, parse_compiler_command
from bundler.logs.lines import find_line_span
from bundler.model.inputs import InputFile
from bundler.model.options import CollectOptions
from bundler.model.regex import LazyRegex
from bundler.model.report import CompileRecord

_OMISSION_SUBJECT = "the graphs that ran"
_MAX_GRAPHS = 4
_MODULE_KEY = LazyRegex(rb"MODULE_[\w.+]{8,80}")
_CACHE_KEY = LazyRegex(rb"/(?:compile_cache|neuronx-cc)/[0-9a-f]{32}")


class _LoggedCompiles(NamedTuple):
    """The graph keys in a job's logs, latest first, and its last compile command."""

    graph_keys: list[str]
    command: Sequence[str]


class _ExecutedGraph(NamedTuple):
    graph: InputFile
    argv: Sequence[str]  # the command, or only its flags


def add_executed_graphs(
    raw: RawBundle, job: JobEvidence, options: CollectOptions, reader: InputReader
) -> RawBundle:
    """Return `raw` with the last `_MAX_GRAPHS` executed graphs and their compile command.

    A job's first graphs only perform initialization.
    """
    report = raw.report
    failure_kind = report.failures[0].kind if report.failures else None
    is_requested = options.should_keep_run or failure_kind in ("numerics", "performance")
    if not is_requested or failure_kind == "compiler" or (raw.graphs and report.compile):
        return raw
    logs = [text for text in raw.texts if text.facts and text.subject == "logs"]
    keys, command = _parse_keys_and_command(logs)
    executed_graphs = [
        _ExecutedGraph(compiled.graph, compiled.argv)
        for compiled in job.successful_compiles
        if compiled.graph
    ]
    executed_graphs += _find_graphs_on_disk(
        job, logs, keys[len(executed_graphs) :], search_by_mtime=not (executed_graphs or keys)
    )
    files = FileSet()
    if "graphs" in options.subjects and not job.graphs:
        new_graphs = executed_graphs[
            len(raw.graphs) : _MAX_GRAPHS
        ]  # a given directory's graph is the last
        files = FileSet.from_parts(*(reader.read_graph(compiled.graph) for compiled in new_graphs))
        if executed_graphs and len(keys) > _MAX_GRAPHS:
            files.add_omission(
                "earlier graphs that ran", f"the last {_MAX_GRAPHS} are kept; give --hlo"
            )
        elif not (executed_graphs or raw.graphs):
            reason = "they are not on this machine" if keys else "the log does not name them"
            files.add_omission(
                _OMISSION_SUBJECT, f"{reason}; give --hlo, or --dir where the job ran"
            )
    raw = raw.add_files(files)
    argv = next((compiled.argv for compiled in executed_graphs if compiled.argv), command)
    if report.compile or not argv:
        return raw
    command_line = None if argv[0].startswith("-") else shlex.join(argv)
    software_stack = file_names.detect_software_stack(
        str(compiled.graph.path) for compiled in executed_graphs
    )
    return raw.replace_report_fields(
        compile=CompileRecord(command_line, extract_portable_flags(argv), stack=software_stack)
    )


def _parse_keys_and_command(logs: Sequence[TextItem]) -> _LoggedCompiles:
    """Return the graph keys in `logs`, latest first, and the last compile command."""
    names: dict[bytes, None] = {}
    command: Sequence[str] = ()
    for block in (block for log in logs for block in log.source.iter_blocks()):
        names |= dict.fromkeys(_MODULE_KEY.findall(block.data) or _CACHE_KEY.findall(block.data))
        if (offset := block.data.rfind(b"-cc compile ")) >= 0:
            start, end = find_line_span(block.data, offset + 1)
            command = (
                parse_compiler_command(block.data[start:end].decode(errors="replace")) or command
            )
    keys = (key for name in names for key in extract_references(name.decode()).keys[:1])
    keys_by_graph = {key.partition("+")[0]: key for key in keys}
    return _LoggedCompiles(list(reversed(keys_by_graph.values())), command)


def _find_graphs_on_disk(
    job: JobEvidence, logs: Sequence[TextItem], keys: Sequence[str], *, search_by_mtime: bool
) -> Iterator[_ExecutedGraph]:
    machine = job.machine
    finder = CompileArtifactFinder(
        machine, list_search_directories(job, [log.facts for log in logs if log.facts])
    )
    artifact_sets: list[CompileArtifacts] = []
    for key in keys[:_MAX_GRAPHS]:
        candidates = (
            finder.find_by_key([key], search_directory)
            for search_directory in finder.search_directories
        )
        artifact_sets += islice(filter(None, candidates), 1)
    if not artifact_sets and job.graph_directories:
        artifact_sets = CompileArtifactFinder(
            machine, list(map(SearchDirectory, job.graph_directories))
        ).find_graphs_since(0)
    elif search_by_mtime and job.start_time is not None:
        artifact_sets = finder.find_graphs_since(job.start_time)
    for artifacts in artifact_sets[:_MAX_GRAPHS]:
        command_files = [
            path
            for path in artifacts.metadata_files
            if path.name not in file_names.EXTRA_METADATA_FILES
        ]
        if artifacts.graph:
            argv = parse_recorded_argv(machine.read_text(command_files[0])) if command_files else []
            yield _ExecutedGraph(make_input_file(artifacts.graph), argv)
