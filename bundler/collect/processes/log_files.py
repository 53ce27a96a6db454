"""Find a job's logs among the files that its processes write, excluding data and checkpoints."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from bundler.collect.job_evidence import JobEvidence
from bundler.collect.processes.log_offsets import LogOffsets
from bundler.collect.processes.roles import is_compiler
from bundler.diagnose.evidence import reserve_unique_name
from bundler.host.files import make_range_opener, open_shared_file
from bundler.host.machine import Machine
from bundler.host.processes import ProcessSnapshot, is_append_mode, iter_writable_files
from bundler.model.errors import describe_error
from bundler.model.inputs import InputFile
from bundler.model.regex import LazyRegex
from bundler.model.report import Omission

_MAX_LOGS = 256
_STDOUT = 1
_STDERR = 2
_LOG_NAME = LazyRegex(r"(?i)(?!\d{6}\.log$).*\.log(?:\.\d+)?")  # six digits: a LevelDB's journal
# A job may also redirect its data, so standard output must be named like a log.
_OUTPUT_NAME = LazyRegex(
    r"""(?ix)
    .*\.(?:log|out|err)(?:\.\d+)?                                          # train.out
    | (?:.*[\W_])? (?:logs?|stdout|stderr|console) (?:[\W_][^.]*)? (?:\.txt)?  # log_3.txt
    | out(?:put)?(?:\.txt)?
    """
)
_VIRTUAL_PATH_PREFIXES = ("/dev/", "/proc/", "/sys/")


class LastModified(NamedTuple):
    """The time of the latest change among several files, and the file that changed."""

    time: float = 0
    path: Path | None = None


class LogFileTracker:
    """Tracks a job's logs by path only: an open descriptor would keep deleted files allocated."""

    def __init__(self, start_time: float = 0) -> None:
        """Attribute content written before `start_time` to an earlier run."""
        self._ranks: dict[str, int | None] = {}  # by path
        self._appended_paths: set[str] = set()
        self._offsets = LogOffsets(start_time)
        if start_time:
            self._offsets.record_working_directory(_OUTPUT_NAME.fullmatch)

    def inspect_process(self, process: ProcessSnapshot) -> None:
        """Record the log files that `process` has open for writing."""
        if is_compiler(process):  # its log is collected with its graph
            return
        for descriptor, path in iter_writable_files(process.pid):
            has_capacity = path in self._ranks or len(self._ranks) < _MAX_LOGS
            if has_capacity and _is_log(process, descriptor, path):
                if path not in self._ranks:
                    self._ranks[path] = None
                    if is_append_mode(process.pid, descriptor):
                        self._appended_paths.add(path)
                        self._offsets.record_file(path)
                if descriptor in (_STDOUT, _STDERR):  # its launcher holds it open too
                    self._ranks[path] = process.rank

    def get_sizes(self, machine: Machine) -> dict[Path, int]:
        """Return the size of each tracked regular file, by its path as resolved on `machine`."""
        sizes = {}
        for path in filter(None, map(machine.find_path, self._ranks)):
            with suppress(OSError):
                if path.is_file():
                    sizes[path] = path.stat().st_size
        return sizes

    def add_logs_to_evidence(self, job: JobEvidence, machine: Machine) -> JobEvidence:
        """Return `job` with the tracked logs added, excluding content from earlier runs."""
        logs = list(job.logs)
        omitted = list(job.omitted)
        known_paths = {log.path for log in logs}
        names = {log.name for log in logs}
        for name, rank in self._ranks.items():
            try:
                path = machine.resolve_path(name)
                size = path.stat().st_size
                if path in known_paths or not size:
                    continue
                file = open_shared_file(path)
                start = (
                    self._offsets.get_start_offset(name, file)
                    if name in self._appended_paths
                    else 0
                )
                if start == size:
                    file.close()
                    continue
                opener = make_range_opener(file, start)
                logs.append(
                    InputFile(reserve_unique_name(_build_log_name(name, rank), names), opener, path)
                )
                if start:
                    omitted.append(Omission(f"the start of {name}", "an earlier run wrote it"))
            except OSError as error:
                omitted.append(Omission(f"the job's log {name}", describe_error(error)))
        if len(self._ranks) == _MAX_LOGS:
            omitted.append(Omission("more of the job's logs", f"only {_MAX_LOGS} are followed"))
        return replace(job, logs=logs, omitted=omitted)


def _is_log(process: ProcessSnapshot, descriptor: int, path: str) -> bool:
    name = PurePosixPath(path).name
    if path.startswith(_VIRTUAL_PATH_PREFIXES) or path.endswith(" (deleted)"):
        return False
    if descriptor == _STDERR or _LOG_NAME.fullmatch(name):
        return True
    return (descriptor == _STDOUT or process.name == "tee") and bool(_OUTPUT_NAME.fullmatch(name))


def _build_log_name(path: str, rank: int | None) -> str:
    """Return the file name of `path`, prefixed with `rank` for torchrun's logs.

    torchrun gives every rank's log the same name, in a separate directory.
    """
    name = PurePosixPath(path).name
    if rank is not None and name in ("stdout.log", "stderr.log"):
        return f"rank-{rank}-{name}"
    return name


def find_last_modified(paths: Iterable[Path]) -> LastModified:
    """Return the latest mtime among `paths` and its path, or `(0, None)` if none exists."""
    mtimes = []
    for path in paths:
        with suppress(OSError):
            mtimes.append((path.stat().st_mtime, path))
    return LastModified(*max(mtimes, default=(0, None)))
