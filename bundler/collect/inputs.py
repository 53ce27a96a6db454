"""Read input files for diagnosis and for the redactor's scan."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Protocol

from msgspec import structs

from bundler.diagnose.evidence import FileSet, GraphItem, RawBundle, TextItem
from bundler.diagnose.scan.scanner import LogFacts, scan_blocks
from bundler.graphs.formats import (
    FORMAT_PROBE_BYTES,
    MAX_GRAPH_BYTES,
    GraphFormat,
    check_graph_size,
    is_graph,
    read_graph,
)
from bundler.host.files import make_lazy_opener
from bundler.host.forking import precompute_in_child
from bundler.logs.blocks import Block
from bundler.logs.containers import CORRUPTION_ERRORS, get_text_file_name, open_decompressed
from bundler.logs.source import Opener, TextSource
from bundler.model.errors import BundlerError, describe_error
from bundler.model.identities import SensitiveValue
from bundler.model.inputs import InputFile
from bundler.model.members import (
    DIRECTORIES_BY_ORIGIN,
    GRAPH_DIRECTORY,
    Origin,
    infer_log_origin,
    infer_member_origin,
)
from bundler.model.options import Subject
from bundler.model.private_artifacts import ARTIFACTS_NOT_COPIED
from bundler.model.progress import ProgressCallback, ignore_progress
from bundler.model.regex import LazyRegex
from bundler.model.report import RENDERED_MEMBERS, Graph
from bundler.model.text_kinds import TextKind
lazy from bundler.archive.reading import Bundle

_MIN_PARALLEL_BYTES = 1_000_000  # a child compiles the patterns again, so less is not worth a fork
_WEIGHTS_FILE_NAME = LazyRegex(r"(?i).*\.(?:neff|safetensors|np[yz]|pth?|ckpt|gguf|onnx|pkl|h5)")


class ValueRegistry(Protocol):
    """The part of `SensitiveValueRegistry` that receives every text before any is redacted."""

    def add_hosts(self, host_names: Iterable[str]) -> None: ...

    def add_values(self, values: Iterable[SensitiveValue]) -> None: ...

    def add_source(
        self, source: TextSource, on_block: Callable[[Block], None], kind: TextKind
    ) -> None: ...


class InputReader:
    """Reads input files into `FileSet`s. An unreadable file is recorded as an omission."""

    def __init__(
        self, registry: ValueRegistry, progress: ProgressCallback = ignore_progress
    ) -> None:
        self.registry = registry
        self._progress = progress
        self._restored_by_digest: dict[str, TextItem] = {}  # nodes have many identical files

    def read_logs(self, files: Sequence[InputFile]) -> FileSet:
        """Read `files` as logs, marking the omissions as unread output."""
        logs = self._read_files(
            [(file, _infer_origin(file)) for file in files], "logs", is_log=True
        )
        logs.omitted[:] = [structs.replace(omission, unread=True) for omission in logs.omitted]
        return logs

    def read_log(
        self, file: InputFile, origin: Origin | None = None, subject: Subject = "logs"
    ) -> FileSet:
        """Read `file` and scan it for failures. By default, its name gives its `origin`."""
        return self._read_files([(file, origin or _infer_origin(file))], subject, is_log=True)

    def read_text(self, file: InputFile, origin: Origin, subject: Subject | None = None) -> FileSet:
        """Read `file` without scanning it for failures."""
        return self._read_files([(file, origin)], subject, is_log=False)

    def read_included_file(self, file: InputFile) -> FileSet:
        """Read `file` as a graph if it contains one, else as text.

        Textual graphs contain weights too.
        """
        with _record_errors_as_omissions(file.name) as files:
            return self.read_graph(file) if _is_graph_file(file) else self.read_text(file, "user")
        return files

    def read_graph(self, file: InputFile) -> FileSet:
        with _record_errors_as_omissions(file.name) as files:
            graph = load_graph(file.open)
            record = Graph(GRAPH_DIRECTORY + get_text_file_name(file.name))
            files.graphs.append(GraphItem(record, lambda: graph, path=file.path))
        return files

    def reopen_bundle(self, bundle: Bundle) -> RawBundle:
        """Load `bundle` as raw input. It is as untrusted as a log, so it is redacted again."""
        report = bundle.report
        self.registry.add_hosts(report.kept_hosts)
        graphs = {graph.path: graph for graph in report.graphs}
        logs = {failure.log for failure in (*report.failures, *report.recovered)}
        file_sets = [FileSet(omitted=[ARTIFACTS_NOT_COPIED])] if bundle.private_artifacts else []
        for file in report.files:
            if not (member := bundle.members.get(file.path)):  # a private artifact
                continue
            with _record_errors_as_omissions(file.path) as files:
                if file.path in graphs:
                    load = cache(partial(load_graph, member.open))
                    files.graphs.append(GraphItem(graphs[file.path], load, file.sha256, True))
                elif file.path not in RENDERED_MEMBERS:
                    source = TextSource(member.open, member.size)
                    item = TextItem(file.path, source, infer_member_origin(file.path))
                    files.texts.append(self._restore_text(item, file.sha256, file.path in logs))
            file_sets.append(files)
        return RawBundle(report).add_files(FileSet.from_parts(*file_sets))

    def _restore_text(self, item: TextItem, digest: str, is_log: bool) -> TextItem:
        if digest not in self._restored_by_digest:
            self._add_to_registry(item)
            self._restored_by_digest[digest] = replace(
                item, facts=_diagnose_text(item) if is_log else None
            )
        return replace(
            self._restored_by_digest[digest], name=item.name, origin=item.origin, digest=digest
        )

    def _read_files(
        self, files: Sequence[tuple[InputFile, Origin]], subject: Subject | None, *, is_log: bool
    ) -> FileSet:
        """Add `files` to the registry. Meanwhile, a child process diagnoses large logs."""
        result = FileSet()
        items: dict[TextItem, InputFile] = {}
        for file, origin in files:
            self.registry.add_values(file.dropped_secrets)
            with _record_errors_as_omissions(file.name, result):
                items[_open_text(file, origin, subject)] = file
        is_large = sum(item.source.stored_size for item in items) >= _MIN_PARALLEL_BYTES
        with precompute_in_child(
            _diagnose_text, [*items] if is_log and is_large else []
        ) as diagnose:
            scanned = []
            for item in items:
                with _record_errors_as_omissions(item.input_name, result):
                    self._add_to_registry(item)
                    scanned.append(item)
            for item in scanned:
                with _record_errors_as_omissions(item.input_name, result):
                    facts = diagnose(item) if is_log else None
                    origin = facts.origin if facts else item.origin
                    result.texts.append(replace(item, origin=origin, facts=facts))
                    if reason := items[item].truncation_reason:
                        result.add_omission(f"part of {item.name}", reason)
                    if reason := item.source.truncation_reason:
                        result.add_omission(f"the end of {item.name}", reason)
        return FileSet.from_parts(result)

    def _add_to_registry(self, item: TextItem) -> None:
        def report_progress(block: Block) -> None:
            self._progress("Reading", block.offset, item.source.stored_size)

        self.registry.add_source(item.source, report_progress, item.kind)


def _infer_origin(file: InputFile) -> Origin:
    return infer_log_origin(get_text_file_name(file.name))


def _open_text(file: InputFile, origin: Origin, subject: Subject | None) -> TextItem:
    if _WEIGHTS_FILE_NAME.fullmatch(file.name):
        suffix = Path(file.name).suffix
        raise BundlerError(f"excluded because {suffix} files can contain model weights")
    name = DIRECTORIES_BY_ORIGIN[origin] + get_text_file_name(file.name)
    source = TextSource(file.open)
    return TextItem(name, source, origin, subject, path=file.path, input_name=file.name)


def _diagnose_text(item: TextItem) -> LogFacts:
    source = item.source
    return scan_blocks(item.name, item.origin, source.iter_blocks(), source.iter_excluded_blocks())


def make_input_file(path: Path) -> InputFile:
    """Return an `InputFile` for the discovered `path`.

    The user did not name the file, so a symlink is not followed.
    """
    return InputFile(path.name, make_lazy_opener(path), path)


def load_graph(opener: Opener) -> GraphFormat:
    """Check the size of the graph file that `opener` opens, then decompress and parse it."""
    with opener() as file:
        check_graph_size(file.seek(0, os.SEEK_END))
        file.seek(0)
        return read_graph(open_decompressed(file).read(MAX_GRAPH_BYTES + 1))


def _is_graph_file(file: InputFile) -> bool:
    with (
        suppress(*CORRUPTION_ERRORS),
        file.open() as opened,
    ):  # reading it as text reports the error
        return is_graph(open_decompressed(opened).read(FORMAT_PROBE_BYTES))
    return False


@contextmanager
def _record_errors_as_omissions(name: str, files: FileSet | None = None) -> Iterator[FileSet]:
    files = files or FileSet()
    try:
        yield files
    except Exception as error:  # no error in one file may abort the bundle
        files.add_omission(name, describe_error(error))
