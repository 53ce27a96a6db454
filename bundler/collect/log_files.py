"""Find a job's logs in a user-supplied directory, or among recent files where the job ran."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from bundler.collect.compiles import file_names
from bundler.collect.compiles.finder import CompileArtifactFinder
from bundler.collect.compiles.search_directories import (
    list_job_directories,
    list_search_directories,
)
from bundler.collect.inputs import make_input_file
from bundler.collect.job_evidence import JobEvidence
from bundler.diagnose.evidence import FileSet
from bundler.diagnose.failures import Diagnosis, diagnose_logs
from bundler.diagnose.report_builder import is_possible_compile_failure
from bundler.diagnose.scan.references import extract_references
from bundler.diagnose.scan.scanner import scan_blocks
from bundler.host.files import make_range_opener, open_regular_file
from bundler.host.walk import DirectoryWalker, get_mtime
from bundler.logs.source import TextSource
from bundler.model.errors import BundlerError
from bundler.model.inputs import InputFile
from bundler.model.members import (
    infer_log_origin,
)
from bundler.model.regex import LazyRegex
from bundler.model.report import Omission
from bundler.model.units import format_age

_LOG_NAME = LazyRegex(
    r"""(?ix)
    (?: .* \. (?: log | out | err | stdout | stderr | ipynb | [oe]\d+ )   # scheduler output too
      | (?: .*[-_.] )? (?: logs? | output | stdout | stderr ) (?: [-_.].* )? \.txt
      | stdout | stderr
    )
    (?: \.\d+ )? (?: \.(?: gz | bz2 | xz | zst ) )?                       # rotated, compressed
    """
)
_TEXT_NAME = LazyRegex(r"(?i)[^.]+(?:.*\.(?:txt|gz))?")
_MAX_DIRECTORY_DEPTH = 32
_DIRECTORY_TIMEOUT_SECONDS = 60.0
_MAX_SCANNED_LOGS = 12
_MAX_LOG_AGE_SECONDS = 86_400.0
_SAME_RUN_SECONDS = 60.0
_TAIL_BYTES = 1_000_000
_MAX_NOTEBOOK_BYTES = 50_000_000


class _FailingLog(NamedTuple):
    """A log file and its primary failure."""

    path: Path
    diagnosis: Diagnosis


class LogSearchResult(NamedTuple):
    """The job's evidence with any log that was found, and the notes about the search."""

    job: JobEvidence
    messages: FileSet


class OpenedLogs(NamedTuple):
    """The log files that a path names, and omissions for the files that were skipped."""

    files: list[InputFile]
    omitted: list[Omission]


def find_logs_in_directory(directory: Path) -> OpenedLogs:
    """Return the files under `directory` that have log names, and omissions for the rest.

    The directory may also contain code, data and keys.
    """
    walker = DirectoryWalker(directory, _MAX_DIRECTORY_DEPTH, _DIRECTORY_TIMEOUT_SECONDS)
    all_files = walker.find_files(bool)
    is_log_directory = re.search(r"(?i)(?<![a-z])logs?(?![a-z])", directory.absolute().name)
    paths = [
        path
        for path in all_files
        if _LOG_NAME.fullmatch(path.name) or (is_log_directory and _TEXT_NAME.fullmatch(path.name))
    ]
    if not paths:
        raise BundlerError(f"nothing in the directory {directory} is named like a log; name a file")
    omitted = [
        Omission(f"the directory {path}", reason, unread=True)
        for path, reason in walker.unread_directories.items()
    ]
    if walker.has_timed_out:
        reason = f"listing it took over {_DIRECTORY_TIMEOUT_SECONDS:g} s; name a subdirectory"
        omitted.append(Omission(f"the rest of {directory}", reason, unread=True))
    if excluded_count := len(walker.excluded_directories):
        reason = "hidden directories and packages are not searched"
        omitted.append(Omission(f"{excluded_count} of the directories in {directory}", reason))
    if non_log_count := len(all_files) - len(paths):
        omitted.append(
            Omission(f"{non_log_count} of the files in {directory}", "not named like logs")
        )
    files = [
        # Logs of different ranks have the same file name, so include the directory.
        make_input_file(path.absolute())._replace(name="-".join(path.relative_to(directory).parts))
        for path in sorted(paths)
    ]
    return OpenedLogs(files, omitted)


def add_recent_failing_log(job: JobEvidence) -> LogSearchResult:
    """Add the newest failing log to `job`, unless a compilation failed after it.

    Used when no input is given. Also return notes that explain the selection.
    """
    messages = FileSet()
    recent_logs = _list_recent_logs(job)
    failing_log = next(_iter_failing_logs(recent_logs[:_MAX_SCANNED_LOGS]), None)
    if not failing_log:
        if unread_count := len(recent_logs[_MAX_SCANNED_LOGS:]):
            reason = f"only the newest {_MAX_SCANNED_LOGS} are searched; give them with --log DIR"
            messages.add_omission(f"{unread_count} of the recent logs", reason, unread=True)
        return LogSearchResult(job, messages)
    path, primary_diagnosis = failing_log
    machine = job.machine
    description = (
        f"{machine.to_machine_path(path)}, {format_age(time.time() - get_mtime(path))} old"
    )
    failed_compiles = CompileArtifactFinder(
        machine, list_search_directories(job, ())
    ).iter_recent_failures()
    latest = next((artifacts for artifacts in failed_compiles if artifacts.logs), None)
    tolerance_seconds = (
        _SAME_RUN_SECONDS if is_possible_compile_failure(primary_diagnosis) else 0
    )  # parallel compiles go on
    if latest and latest.mtime >= get_mtime(path) + tolerance_seconds:
        messages.notes.append(
            f"Left aside: an earlier failure in {description}. Give it with --log."
        )
        return LogSearchResult(job, messages)
    messages.notes.append(
        f"No log was given, so this is the latest failing log found: {description}."
    )
    other_log_path = machine.to_machine_path(latest.logs[0]) if latest else None
    if other_log_path and (
        not is_possible_compile_failure(primary_diagnosis)
        or primary_diagnosis.references.has_conflict_with(extract_references(other_log_path))
    ):
        messages.notes.append(
            f"Left aside: an earlier failure in {other_log_path}. Give it with --log."
        )
    return LogSearchResult(replace(job, logs=[make_input_file(path)]), messages)


def _list_recent_logs(job: JobEvidence) -> list[Path]:
    """Return the user's recent logs in the directories of `job`, newest first."""
    since = time.time() - _MAX_LOG_AGE_SECONDS
    paths = [
        path
        for directory in list_job_directories(job)
        for path in DirectoryWalker(directory, max_depth=4, timeout_seconds=0.3).find_files(
            _is_job_log, file_names.is_not_cache_entry
        )
        if get_mtime(path) > since and job.machine.is_owned_by_user(path)
    ]
    return sorted(set(paths), key=lambda path: (get_mtime(path), path), reverse=True)


def _iter_failing_logs(paths: Sequence[Path]) -> Iterator[_FailingLog]:
    for path in paths:
        if primary_diagnosis := _diagnose_log_tail(path):
            yield _FailingLog(path, primary_diagnosis)


def _is_job_log(name: str) -> bool:
    return bool(_LOG_NAME.fullmatch(name)) and not file_names.is_log(name)


def _diagnose_log_tail(path: Path) -> Diagnosis | None:
    with suppress(OSError, BundlerError), open_regular_file(path) as file:
        max_bytes = _MAX_NOTEBOOK_BYTES if path.suffix == ".ipynb" else _TAIL_BYTES
        start = max(file.seek(0, os.SEEK_END) - max_bytes, 0)
        blocks = TextSource(make_range_opener(file, start)).iter_blocks()
        diagnoses = diagnose_logs([scan_blocks(path.name, infer_log_origin(path.name), blocks)])
        # The user did not name this log, so require a recognised failure, not a heuristic one.
        return next((diagnosis for diagnosis in diagnoses if diagnosis.failure.recognised), None)
    return None
