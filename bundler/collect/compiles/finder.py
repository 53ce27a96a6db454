"""Find compile artifacts and core dumps on disk by logged path, cache key or modification time."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from bundler.collect.compiles import file_names
from bundler.collect.compiles.search_directories import SearchDirectory
from bundler.host.files import open_regular_file
from bundler.host.machine import Machine, glob_directory
from bundler.host.walk import DirectoryWalker, NamePredicate, get_mtime
from bundler.model.members import CACHE_LOG
from bundler.model.regex import LazyRegex
from bundler.model.report import Omission

_COMPILER_LOG_LINE = LazyRegex(rb"\S+(?: \S+ [AP]M)? (?:INFO|USER|ERROR|WARNING) \d+ \[")
_SUCCESS = LazyRegex(rb"(?:exitcode=0|Compiler status PASS)\s*\Z")
_FAILURE = LazyRegex(rb"exitcode=[-1-9]|ERROR")
_SCRATCH_DIRECTORY = LazyRegex(r"neuronxcc-\w{8}")
_MAX_LOGS = 8
_MAX_DEPTH = 7
_CACHE_WALK_TIMEOUT_SECONDS = 5.0
_JOB_WALK_TIMEOUT_SECONDS = 0.5


class CompileArtifacts(NamedTuple):
    """The files of one compilation or core dump that may be bundled."""

    directory: Path
    graph: Path | None
    logs: tuple[Path, ...]
    metadata_files: tuple[Path, ...]  # commands, flags and settings
    mtime: float

    @property
    def is_core_dump(self) -> bool:
        return any(file_names.is_core_dump(log.name) for log in self.logs)


class CompileArtifactFinder:
    """Searches directories recursively for files with the names that the compiler uses."""

    def __init__(self, machine: Machine, search_directories: Sequence[SearchDirectory]) -> None:
        self._machine = machine
        self.search_directories = search_directories
        self.timed_out_directories: set[SearchDirectory] = set()  # their walk timed out

    def iter_recent_failures(self) -> Iterator[CompileArtifacts]:
        """Yield the current user's failed compilations and core dumps, newest first."""
        artifacts_by_owner: dict[Path, Path] = {}
        for search_directory in self.search_directories:
            paths = self._walk_directory(
                search_directory,
                file_names.is_compile_artifact
                if search_directory.is_job_directory
                else file_names.is_cached_compile_artifact,
            )
            for artifact in sorted(paths, key=lambda path: path.name not in file_names.LOGS):
                owner = artifact if file_names.is_dumped_graph(artifact.name) else artifact.parent
                artifacts_by_owner.setdefault(owner, artifact)
        for artifact in sorted(artifacts_by_owner.values(), key=get_mtime, reverse=True):
            if self._machine.is_owned_by_user(artifact) and not _has_succeeded(artifact):
                candidate = _collect_artifacts(artifact)
                if candidate.logs or candidate.graph:
                    yield candidate._replace(mtime=get_mtime(artifact))

    def find_core_dumps(self) -> list[CompileArtifacts]:
        """Return the current user's core dumps, newest first.

        Each is an immediate subdirectory of a search directory.
        """
        logs = [
            log
            for search_directory in self.search_directories
            if not search_directory.is_job_directory
            for log in DirectoryWalker(
                search_directory.path, 1, _CACHE_WALK_TIMEOUT_SECONDS
            ).find_files(file_names.is_core_dump, file_names.is_not_cache_entry)
            if self._machine.is_owned_by_user(log)
        ]
        logs.sort(key=get_mtime, reverse=True)
        return [_collect_artifacts(log) for log in logs[:_MAX_LOGS]]

    def find_graphs_since(self, start_time: float) -> list[CompileArtifacts]:
        """Return the current user's latest graphs modified since `start_time`, newest first."""
        graphs = {
            path
            for search_directory in self.search_directories
            for path in self._walk_directory(search_directory, file_names.is_graph)
        }
        owned_graphs = [
            path
            for path in graphs
            if get_mtime(path) >= start_time and self._machine.is_owned_by_user(path)
        ]
        return [_collect_artifacts(path) for path in sort_compiler_inputs(owned_graphs)[:_MAX_LOGS]]

    def find_lowering_failures(self) -> list[CompileArtifacts]:
        """Return the current user's modules that torch-mlir failed to lower, newest first."""
        modules = {
            path
            for search_directory in self.search_directories
            for path in self._walk_directory(search_directory, file_names.is_compiler_input)
            if file_names.is_lowering_failure(path) and self._machine.is_owned_by_user(path)
        }
        return [
            CompileArtifacts(path.parent, path, (), (), get_mtime(path))
            for path in sorted(modules, key=get_mtime, reverse=True)
        ]

    def find_by_key(
        self, keys: Sequence[str], search_directory: SearchDirectory
    ) -> CompileArtifacts | None:
        """Find the best graph in `search_directory` whose path contains the hash of `keys[0]`.

        Retries and ranks write several copies.
        """
        digest = keys[0].removeprefix("MODULE_").partition("+")[0]
        graphs = self._walk_directory(search_directory, file_names.is_graph, digest)
        candidates = [_collect_artifacts(path) for path in graphs if digest in str(path)]

        def rank_candidate(candidate: CompileArtifacts) -> tuple[bool, bool, float]:
            return keys[0] in str(candidate.graph), bool(candidate.logs), candidate.mtime

        return max(candidates, key=rank_candidate, default=None)

    def find_by_path(
        self, logged_path: str, base_directory: Path | None
    ) -> CompileArtifacts | None:
        """Find the artifacts at `logged_path`, resolving a relative path against `base_directory`.

        Logs are untrusted, so the last two path components must not be symlinks.
        """
        path = PurePosixPath(logged_path)
        if not path.is_absolute():
            if not base_directory:
                return None
            path = self._machine.to_machine_path(base_directory) / path
        grandparent = self._machine.find_path(str(path.parent.parent))
        if (
            not grandparent
            or ".." in path.parts[-2:]
            or os.path.islink(grandparent / path.parent.name)
        ):
            return None
        target = grandparent / path.parent.name / path.name
        return _collect_artifacts(target) if os.path.isdir(target.parent) else None

    def _walk_directory(
        self, search_directory: SearchDirectory, file_filter: NamePredicate, digest: str = ""
    ) -> list[Path]:
        def should_descend(name: str) -> bool:
            may_contain_graph = file_names.is_not_cache_entry(name) or digest in name
            return may_contain_graph and not _SCRATCH_DIRECTORY.fullmatch(name)

        walker = DirectoryWalker(
            search_directory.path,
            _MAX_DEPTH,
            _JOB_WALK_TIMEOUT_SECONDS
            if search_directory.is_job_directory
            else _CACHE_WALK_TIMEOUT_SECONDS,
        )
        paths = walker.find_files(file_filter, should_descend)
        if walker.has_timed_out:
            self.timed_out_directories.add(search_directory)
        return paths


def find_graph_files(directory: Path) -> list[Path]:
    """Return every file with a graph's name under the user-supplied `directory`."""
    return DirectoryWalker(directory, _MAX_DEPTH, _CACHE_WALK_TIMEOUT_SECONDS).find_files(
        file_names.is_compiler_input
    )


def sort_compiler_inputs(graphs: Sequence[Path]) -> list[Path]:
    """Sort `graphs` newest first, keeping only the pre-optimization dumps if there are any.

    XLA dumps a module at every stage, and numbers the modules in compilation order.
    """
    inputs = [path for path in graphs if "before_optimizations" in path.name] or graphs
    return sorted(inputs, key=lambda path: (get_mtime(path), path), reverse=True)


def _get_graph_stem(path: Path) -> str:
    return path.name.partition(".hlo")[0]


def _glob_patterns(directory: Path, patterns: Iterable[str]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(glob_directory(directory, pattern))]


def _read_excerpt(path: Path, offset: int) -> bytes:
    with suppress(OSError), open_regular_file(path) as file:
        file.seek(max(file.seek(0, 2) + offset, 0) if offset < 0 else offset)
        return file.read(400)
    return b""


def _has_succeeded(artifact: Path) -> bool:
    if file_names.is_dumped_graph(artifact.name):
        return bool(_glob_patterns(artifact.parent, [f"{_get_graph_stem(artifact)}.neff"]))
    tail = _read_excerpt(artifact, -400)
    if _glob_patterns(artifact.parent, file_names.SUCCESS_MARKERS) or _SUCCESS.search(tail):
        return True
    # A NEFF may come from an earlier compilation, and some caches write one containing only ERROR.
    reports_failure = artifact.name == CACHE_LOG or _FAILURE.search(tail)
    return not reports_failure and bool(_glob_patterns(artifact.parent, ["*.neff"]))


def _collect_artifacts(artifact: Path) -> CompileArtifacts:
    """Collect the allow-listed files in the directory of `artifact`, a file or directory."""
    is_directory = artifact.is_dir() and not artifact.is_symlink()
    directory = artifact if is_directory else artifact.parent
    if directory.name == "model":  # torch_neuronx.trace compiles <workdir>/model
        directory = directory.parent
    graphs = _glob_patterns(directory, (*file_names.GRAPHS, f"{directory.name}.pb"))
    logs = _glob_patterns(directory, file_names.LOGS)
    metadata_files = _glob_patterns(
        directory, (*file_names.COMMAND_FILES, *file_names.EXTRA_METADATA_FILES)
    )
    if not graphs and not directory.name.startswith("MODULE_"):  # not a cache entry
        logs = [log for log in logs if log.name != CACHE_LOG]
    if artifact.suffix == ".neff":
        graphs = _glob_patterns(directory, [f"{artifact.stem}.hlo*"]) + graphs
        graphs = [graph for graph in graphs if file_names.is_compiler_input(graph.name)]
    elif not is_directory and os.path.lexists(artifact) and artifact not in logs:
        if file_names.is_compiler_input(artifact.name):
            graphs = [artifact]
            metadata_files += _glob_patterns(
                directory, [f"{_get_graph_stem(artifact)}_compile_flags.txt"]
            )
        elif _COMPILER_LOG_LINE.match(_read_excerpt(artifact, 0)):  # named by --logfile
            logs = [artifact]
    latest_mtime = max(map(get_mtime, (*logs, *graphs)), default=0.0)
    graph = graphs[0] if graphs else None
    return CompileArtifacts(
        directory, graph, tuple(logs[:_MAX_LOGS]), tuple(metadata_files), latest_mtime
    )


def iter_excluded_files(candidate: CompileArtifacts) -> Iterator[Omission]:
    """Yield an omission for each category of excluded file in the directory of `candidate`."""
    for reason, patterns in file_names.EXCLUDED_PATTERNS_BY_REASON.items():
        if matched_patterns := [
            pattern for pattern in patterns if any(glob_directory(candidate.directory, pattern))
        ]:
            yield Omission(", ".join(matched_patterns), reason)
