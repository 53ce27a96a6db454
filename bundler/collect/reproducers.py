"""Find the job's own source code, which is bundled only with the user's consent."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from bundler.collect.inputs import InputReader
from bundler.collect.job_evidence import JobEvidence
from bundler.diagnose.evidence import FileSet, RawBundle, TextItem
from bundler.host.files import make_lazy_opener
from bundler.logs.escapes import strip_ansi_codes
from bundler.logs.source import make_bytes_opener
from bundler.model.inputs import InputFile
from bundler.model.report import Failure, Omission, Report, Reproducer
from bundler.model.text_kinds import TextKind

MAX_SHOWN_BYTES = 8000
MAX_SHOWN_LINES = 120

_SCRIPT_SUFFIXES = (".py", ".sh", ".bash", ".sbatch", ".slurm")
_MAX_NOTEBOOK_BYTES = 64_000_000
_MAX_OFFERED_SCRIPTS = 3
_MATCHED_MESSAGE_LENGTH = 40

type _MultilineText = str | list[str]


class _Output(msgspec.Struct):
    output_type: str = ""
    text: _MultilineText = ""
    evalue: str = ""


class _Cell(msgspec.Struct):
    source: _MultilineText = ""
    outputs: list[_Output] = []


class _Notebook(msgspec.Struct):
    cells: list[_Cell]


class SourceOffer(NamedTuple):
    """Source code that would make a reproducer."""

    description: str
    file: InputFile


def add_reproducers(raw: RawBundle) -> RawBundle:
    """Return `raw` with a reproducer for each of its included scripts."""
    scripts = (
        text for text in raw.texts if text.origin == "user" and text.kind is not TextKind.OUTPUT
    )
    return raw.replace_report_fields(reproducers=tuple(map(_describe_script, scripts)))


def _describe_script(script: TextItem) -> Reproducer:
    chunks = (block.data[block.start : block.end] for block in script.source.iter_blocks())
    if script.source.size > MAX_SHOWN_BYTES:
        return Reproducer(script.name, sum(chunk.count(b"\n") for chunk in chunks))
    lines = b"".join(chunks).decode(errors="replace").splitlines()
    text = "\n".join(lines) if len(lines) <= MAX_SHOWN_LINES else None
    return Reproducer(script.name, len(lines), text)


def list_job_scripts(job: JobEvidence, report: Report) -> list[SourceOffer]:
    """Return the scripts that `job` ran and that are not included; `report` is unredacted."""
    paths = [
        job.machine.find_path(os.path.join(job.machine.directory or "", name))
        for command in (report.run.python_command, report.run.command)
        for name in _iter_script_arguments(command or "")
    ]
    included = {file.path for file in job.includes}
    scripts = dict.fromkeys(
        path.resolve() for path in (*paths, *job.processes.scripts) if path and path.is_file()
    )
    return [
        SourceOffer(str(path), InputFile(path.name, make_lazy_opener(path), path))
        for path in scripts
        if path not in included
    ][:_MAX_OFFERED_SCRIPTS]


def _iter_script_arguments(command: str) -> Iterator[str]:
    with suppress(ValueError):  # an unbalanced quote
        yield from (word for word in shlex.split(command) if word.endswith(_SCRIPT_SUFFIXES))


def _get_failing_notebook(raw: RawBundle) -> Path | None:
    """Return the path of the log with the leading failure of `raw`, if it is a notebook."""
    failure = raw.report.leading_failure
    paths = (text.path for text in raw.texts if failure and text.name == failure.log)
    return next((path for path in paths if path and path.suffix == ".ipynb"), None)


def add_failing_cell(raw: RawBundle, reader: InputReader) -> RawBundle:
    """Return `raw` with the source of the notebook cell that failed, or with an omission."""
    if cell := find_failing_cell(raw):
        return raw.add_files(reader.read_included_file(cell.file))
    omission = Omission(
        "the failing cell", "no cell of a notebook given with --log shows the cause"
    )
    return raw.add_files(FileSet(omitted=[omission]))


def find_failing_cell(raw: RawBundle) -> SourceOffer | None:
    """Return the cell whose output has the leading failure of `raw`, if its log is a notebook."""
    failure, path = raw.report.leading_failure, _get_failing_notebook(raw)
    if not (failure and path):
        return None
    sources = {  # a cell keeps its output after its source is erased
        number: source
        for number, cell in enumerate(_read_cells(path), 1)
        if (source := "".join(cell.source).strip()) and _shows_failure(cell, failure)
    }
    if not sources:
        return None
    number, source = sources.popitem()
    return SourceOffer(
        f"cell {number} of {path.name}, which begins {source.splitlines()[0][:60]!r}",
        InputFile("cell.py", make_bytes_opener(f"{source}\n".encode(errors="replace"))),
    )


def _read_cells(path: Path) -> list[_Cell]:
    """Return the cells of the notebook at `path`, or none if it is too large or invalid."""
    with (
        suppress(OSError, msgspec.MsgspecError, UnicodeError, RecursionError),
        make_lazy_opener(path)() as file,
    ):
        return msgspec.json.decode(file.read(_MAX_NOTEBOOK_BYTES), type=_Notebook).cells
    return []


def _shows_failure(cell: _Cell, failure: Failure) -> bool:
    """Return whether an output of `cell` has the end of the first line of `failure`'s message."""
    message = failure.message.partition("\n")[0].removesuffix(" …")
    expected = re.sub(r"^[\w.]+(?::|$)", "", message).strip()[-_MATCHED_MESSAGE_LENGTH:]
    outputs = (output for output in cell.outputs if expected or output.output_type == "error")
    texts = (("".join(output.text) + output.evalue).encode(errors="replace") for output in outputs)
    return any(
        b"".join(expected.encode().split()) in b"".join(strip_ansi_codes(text).split())
        for text in texts
    )
