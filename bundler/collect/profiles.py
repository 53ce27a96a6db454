"""Collection profiles from support engineers. A profile cannot run code or weaken redaction."""

import re
import tomllib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal

import msgspec

from bundler.diagnose.evidence import FileSet, RawBundle
from bundler.host.files import read_user_text
from bundler.host.machine import Machine
from bundler.host.walk import get_mtime
from bundler.logs.escapes import replace_typographic_characters
from bundler.model.errors import BundlerError
from bundler.model.inputs import InputFile
from bundler.model.options import SUBJECTS, Subject
from bundler.model.regex import LazyRegex
from bundler.model.report import Answer, RequestedItem, SupportRequest
lazy from bundler.collect.inputs import InputReader, make_input_file

MAX_PROFILE_BYTES = 64_000
MAX_FILES_PER_PATH = 20

_QUOTE_MARKUP = LazyRegex(r"^(?:> ?)*(?:```.*)?", re.MULTILINE)  # email or Markdown


class Profile(msgspec.Struct, frozen=True):
    """The keys of a profile's TOML file."""

    case: str | int | None = None
    collect: tuple[Subject, ...] = SUBJECTS
    paths: tuple[str, ...] = ()
    max_size: str | int | None = None
    format: Literal["zip", "7z"] | None = None
    encrypt: bool = False
    private_artifacts: bool = False
    questions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.private_artifacts and not self.encrypt:
            raise ValueError("`private_artifacts` requires `encrypt = true`")


BUILT_IN_PROFILES = {
    "minimal": Profile(collect=()),
    "compiler": Profile(collect=("logs", "graphs", "variables")),
    "runtime": Profile(),
    "full": Profile(),
}


def load_profile(name: str) -> Profile:
    """Return the built-in profile called `name`, or else parse the TOML file at that path."""
    if name in BUILT_IN_PROFILES:
        return BUILT_IN_PROFILES[name]
    if not Path(name).exists():
        raise BundlerError(
            f"there is no profile {name}; give a file, or {', '.join(BUILT_IN_PROFILES)}"
        )
    try:
        return parse_profile(read_user_text(name, MAX_PROFILE_BYTES))
    except (msgspec.MsgspecError, RecursionError, ValueError) as error:
        raise BundlerError(f"the profile {name} cannot be used: {error}") from error


def parse_profile(text: str) -> Profile:
    """Parse and validate the TOML in `text`, ignoring email and Markdown quoting."""
    text = _QUOTE_MARKUP.sub("", text.replace("\xa0", " "))
    table = tomllib.loads(text if '"' in text else replace_typographic_characters(text))
    if not table:
        raise ValueError("the file is empty; request a new copy from its sender")
    settings: dict[str, Any] = {key.replace("-", "_"): value for key, value in table.items()}
    for key in table:
        _validate_choice("key", key, key.replace("-", "_"), Profile.__struct_fields__)
    if isinstance(settings.get("collect"), list):
        for subject in settings["collect"]:
            _validate_choice("item of `collect`", subject, str(subject), SUBJECTS)
    return msgspec.convert(settings, Profile)


def _validate_choice(label: str, raw_value: object, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        close_matches = get_close_matches(value, choices, 1)
        hint = (
            f"did you mean {close_matches[0]!r}?" if close_matches else f"use {', '.join(choices)}"
        )
        raise ValueError(f"unknown {label} {raw_value!r}; {hint}")


@dataclass(frozen=True)
class ProfileRequest:
    """A profile, with the paths that the user has allowed and the answers given so far."""

    name: str
    profile: Profile
    allowed_paths: Collection[str]
    answers: Sequence[str]

    def list_input_files(self, machine: Machine) -> dict[str, list[InputFile]]:
        """Map each profile path to its newest `MAX_FILES_PER_PATH` files, without reading them."""

        return {
            path: [make_input_file(file) for file in sorted(files[:MAX_FILES_PER_PATH])]
            for path, files in self.expand_paths(machine).items()
        }

    def expand_paths(self, machine: Machine) -> dict[str, list[Path]]:
        """Map each profile path to the files that it matches on `machine`, newest first."""
        working_directory = machine.to_machine_path(machine.directory or machine.root)
        files_by_path = {}
        for path in self.profile.paths:
            pattern = str(Path(working_directory, path))
            if path.startswith("~/"):
                pattern = machine.list_home_directories()[0] + path[1:]
            files = [file for file in machine.glob(pattern) if not file.is_dir()]
            files_by_path[path] = sorted(files, key=get_mtime, reverse=True)
        return files_by_path


def apply_profile_request(
    request: ProfileRequest, raw: RawBundle, machine: Machine, reader: InputReader
) -> RawBundle:
    """Add the allowed paths of `request` to `raw`, and record which requested items are satisfied.

    An item that an earlier request satisfied remains satisfied.
    """
    profile = request.profile
    satisfied: set[str | None] = {text.subject for text in raw.texts}
    if raw.graphs:
        satisfied.add("graphs")
    if raw.report.variables:
        satisfied.add("variables")
    if previous_request := raw.report.request:  # its paths are redacted, so match them by position
        items = zip((*profile.collect, *profile.paths), previous_request.items, strict=True)
        satisfied.update(item for item, previous_item in items if previous_item.met)
    for path, files in request.list_input_files(machine).items():
        if path in request.allowed_paths and path not in satisfied:
            included = FileSet.from_parts(*map(reader.read_included_file, files))
            raw = raw.add_files(included)
            if included.texts or included.graphs:
                satisfied.add(path)
    answers = zip_longest(profile.questions, request.answers[: len(profile.questions)])
    request_record = SupportRequest(
        Path(request.name).name,
        None if profile.case is None else str(profile.case),
        tuple(
            RequestedItem(item, item in satisfied) for item in (*profile.collect, *profile.paths)
        ),
        tuple(Answer(question, answer or None) for question, answer in answers),
    )
    return raw.replace_report_fields(request=request_record).add_files(
        list_profile_omissions(request, machine)
    )


def list_profile_omissions(request: ProfileRequest, machine: Machine) -> FileSet:
    """Return omissions for profile paths that are missing, not allowed or over the file limit."""
    missing = FileSet()
    for path, files in request.expand_paths(machine).items():
        if not files:
            missing.add_omission(path, "the profile asks for it; it is not there")
        elif path not in request.allowed_paths:
            missing.add_omission(
                path, "the profile asks for it, but it needs your consent; see --allow-paths"
            )
        elif older_files := files[MAX_FILES_PER_PATH:]:
            reason = f"only the newest {MAX_FILES_PER_PATH} of a profile's path go in"
            missing.add_omission(f"{len(older_files)} of the files {path}", reason)
    return missing
