"""Find the NEFF, dumped inputs, profiles, core dumps and NKI kernels that a failure points to.

Logs and graphs are untrusted, so a path from one selects only files with the names that Neuron
gives these artifacts, never through a symlink, and only if the user owns them.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from bundler.collect.compiles.file_names import (
    HARDWARE_STATE_FILES,
    HARDWARE_STATE_REASON,
    NEFF_REASON,
)
from bundler.collect.job_evidence import JobEvidence
from bundler.collect.kernels import find_kernel_file, list_kernel_references
from bundler.diagnose.evidence import FileSet, RawBundle
from bundler.host.files import make_lazy_opener
from bundler.host.machine import glob_directory
from bundler.host.walk import get_mtime
from bundler.model.errors import BundlerError, describe_error
from bundler.model.members import PRIVATE_DIRECTORY
from bundler.model.private_artifacts import KERNEL_SUFFIXES, PrivateArtifact
from bundler.model.regex import LazyRegex

_ERROR_TO_LINE_END = LazyRegex(rb"(?:ERROR|Error|Failed|failed).*")
_NEFF_PATH = LazyRegex(r"""(?<![^\s"'=:(\[])[^\s"'=:,()\[\]]{1,1000}\.neff\b""")
_INPUT_DUMP_NAME = LazyRegex(r"input_dump_\d+_h_nn_\d+")
_INPUT_DUMP_PATH = LazyRegex(rf"(?<!\S)/\S{{0,1000}}?{_INPUT_DUMP_NAME.pattern}")
_RUNTIME_PID = LazyRegex(r"\b(\d+):\d+ +ERROR ")
_HASH_NAME = LazyRegex(r"[0-9a-f]{8,64}")
_SINGLE_COMPILE_NEFFS = ("model.neff", "graph.neff", "module.neff", "file.neff")
_PROFILE_FILES = (
    "*.ntff", "neff_*.neff", "ntrace.pb", "trace_info.pb", "cpu_util.pb", "host_mem.pb",
)  # fmt: skip
_EXCLUSION_REASONS = {"neffs": NEFF_REASON, "core-dumps": HARDWARE_STATE_REASON}


class ArtifactSearchResult(NamedTuple):
    """The artifacts, their files, and the evidence with its omissions updated for them."""

    raw: RawBundle
    artifacts_by_path: dict[Path, PrivateArtifact]


def find_private_artifacts(raw: RawBundle, job: JobEvidence) -> ArtifactSearchResult:
    """Return the private artifacts on the machine of `job` that belong to the failure in `raw`."""
    finder = _ArtifactFinder(raw, job)
    artifacts: dict[Path, PrivateArtifact] = {}
    skipped = FileSet()
    outdated_reasons = set()
    for directory, path in finder.iter_artifacts():
        if path in artifacts or not job.machine.is_owned_by_user(path):
            continue
        opener = make_lazy_opener(path)
        try:
            with opener() as file:
                size = file.seek(0, os.SEEK_END)
        except OSError as error:
            skipped.add_omission(path.name, describe_error(error))
        else:
            name = f"{PRIVATE_DIRECTORY}{directory}/{path.name}"
            artifacts[path] = PrivateArtifact(name, size, opener)
            outdated_reasons.add(_EXCLUSION_REASONS.get(directory))
    if not artifacts:
        skipped.add_omission("private artifacts", "the failure points to none on this machine")
    if raw.report.nodes:
        skipped.add_omission("the private artifacts of other nodes", "run neuron-bundle there")
    included_kernels = {
        reference
        for reference in list_kernel_references(raw)
        if find_kernel_file(reference, job.machine) in artifacts
    }
    omitted = tuple(
        omission
        for omission in raw.report.omitted
        if omission.why not in outdated_reasons and omission.what not in included_kernels
    )
    raw = raw.replace_report_fields(omitted=omitted).add_files(skipped)
    return ArtifactSearchResult(raw, artifacts)


class _ArtifactFinder:
    """Follows the paths in a job's error lines, and the directories of its other evidence."""

    def __init__(self, raw: RawBundle, job: JobEvidence) -> None:
        self._raw = raw
        self._machine = job.machine
        self._start_time = job.start_time
        self._variables = {**job.machine.variables, **raw.report.variables}
        self._references = "\n".join(dict.fromkeys(_iter_error_references(raw)))

    def iter_artifacts(self) -> Iterator[tuple[str, Path]]:
        """Yield each file with its directory in the bundle, the most important first."""
        neff_names = _NEFF_PATH.findall(self._references)
        input_dumps = self._find_input_dumps(neff_names)
        for dump in input_dumps:
            neff_names += _NEFF_PATH.findall(self._machine.read_text(dump / "model_name.txt"))
        for neff in (*self._resolve_paths(neff_names), *self._iter_neffs_of_graphs()):
            yield "neffs", neff
        for reference in list_kernel_references(self._raw):
            kernel = find_kernel_file(reference, self._machine)
            if kernel and kernel.suffix in KERNEL_SUFFIXES:
                # The compiler also finds a kernel as HASH/NAME in its working directory.
                has_hash = _HASH_NAME.fullmatch(kernel.parent.name)
                yield f"kernels/{kernel.parent.name}" if has_hash else "kernels", kernel
        for dump in input_dumps:
            for path in _glob_patterns(dump, ("model_name.txt", "input*.bin")):
                yield f"inputs/{dump.name}", path
        for directory in self._find_core_dumps():
            for path in _glob_patterns(directory, HARDWARE_STATE_FILES):
                yield "core-dumps", path
        for number, directory in enumerate(self._find_profiles(), 1):
            patterns = [prefix + name for prefix in ("", "*/") for name in _PROFILE_FILES]
            for path in _glob_patterns(directory, patterns):
                yield f"profiles/{number}", path

    def _iter_neffs_of_graphs(self) -> Iterator[Path]:
        for graph in self._raw.graphs:
            if graph.path:
                stem = re.split(r"\.(?:hlo|mlir|pb)", graph.path.name)[0]
                names = (f"{stem}.neff", *_SINGLE_COMPILE_NEFFS)
                yield from _glob_patterns(graph.path.parent, names)[:1]

    def _find_input_dumps(self, neff_names: list[str]) -> list[Path]:
        """Return the dumps that the log names; else those of this run, or the NEFF's newest."""
        if dumps := self._resolve_paths(_INPUT_DUMP_PATH.findall(self._references)):
            return dumps
        directory = self._variables.get("NEURON_RT_DBG_INPUT_DUMP_DIRECTORY")
        dumps = [
            path
            for parent in self._resolve_paths([directory or "/tmp/neuron-input-dump", "."])
            for path in self._list_directories(parent, "input_dump_*")
            if _INPUT_DUMP_NAME.fullmatch(path.name)
        ]
        if self._start_time is not None:
            return dumps
        read_text = self._machine.read_text
        return [dump for dump in dumps if read_text(dump / "model_name.txt") in neff_names][:1]

    def _find_core_dumps(self) -> list[Path]:
        texts = self._raw.texts
        logged = [path for text in texts if text.facts for path in text.facts.core_dumps]
        found = [text.path.parent for text in texts if text.subject == "core-dumps" and text.path]
        return list(dict.fromkeys([*found, *self._resolve_paths(logged)]))

    def _find_profiles(self) -> list[Path]:
        """Return the profile directories of this run, or else of the processes that failed."""
        directory = self._variables.get("NEURON_RT_INSPECT_OUTPUT_DIR") or "output"
        pids = set(_RUNTIME_PID.findall(self._references))
        return [
            path
            for parent in self._resolve_paths([directory])
            for path in self._list_directories(parent, "*_pid_*")
            if self._start_time is not None or path.name.rpartition("_")[2] in pids
        ]

    def _list_directories(self, parent: Path, pattern: str) -> list[Path]:
        """Return the matches of `pattern` that are not older than the job, newest first."""
        paths = (path for path in glob_directory(parent, pattern) if not path.is_symlink())
        recent_paths = (path for path in paths if get_mtime(path) >= (self._start_time or 0))
        return sorted(recent_paths, key=get_mtime, reverse=True)

    def _resolve_paths(self, names: Iterable[str]) -> list[Path]:
        """Return the existing paths for `names`, except those whose last component is a symlink."""
        machine = self._machine
        job_directory = machine.to_machine_path(machine.directory or machine.root)
        paths = []
        for name in dict.fromkeys(names):
            path = PurePosixPath(job_directory, name)
            if parent := machine.find_path(str(path.parent)):
                paths.append(parent / path.name)
        return [path for path in paths if os.path.exists(path) and not os.path.islink(path)]


def _iter_error_references(raw: RawBundle) -> Iterator[str]:
    """Yield the artifact paths and process IDs in the error lines of logs and core dumps."""
    for text in raw.texts:
        if text.facts and text.subject in ("logs", "core-dumps"):
            with suppress(OSError, BundlerError):  # the report already lists an unreadable log
                for block in text.source.iter_blocks():
                    data = block.data
                    for match in _ERROR_TO_LINE_END.finditer(data, block.start, block.end):
                        line = data[data.rfind(b"\n", 0, match.start()) + 1 : match.end()]
                        yield from _extract_references(line.decode(errors="replace"))


def _extract_references(line: str) -> Iterator[str]:
    for pattern in (_NEFF_PATH, _INPUT_DUMP_PATH, _RUNTIME_PID):
        yield from (match[0] for match in pattern.finditer(line))


def _glob_patterns(directory: Path, patterns: Iterable[str]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(glob_directory(directory, pattern))]
