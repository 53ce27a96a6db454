"""Add logs to a reopened bundle or remove its members, and keep its report consistent."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from msgspec import structs

from bundler.diagnose.evidence import LAUNCH_SCRIPT, CompileEvidence, FileSet, RawBundle, TextItem
from bundler.diagnose.failures import diagnose_logs
from bundler.diagnose.report_builder import build_raw_bundle, get_logged_instance
from bundler.diagnose.sdk.release_table import ReleaseTable
from bundler.diagnose.stored_failures import is_same_failure
from bundler.model.errors import BundlerError
from bundler.model.regex import LazyRegex
from bundler.model.report import RENDERED_MEMBERS, REPORT_NAME, Failure, Instance, Report

_MAX_LISTED_MEMBERS = 12
_PSEUDONYM_DIGEST = LazyRegex(r"-[0-9a-f]{8}")  # keyed differently in the old bundle


def match_members(patterns: Sequence[str], members: Collection[str]) -> set[str]:
    """Return the `members` that match any of `patterns`.

    A pattern is a member's path, its trailing components, a directory, or a glob of any of these.
    """
    matched_members = set()
    for pattern in patterns:
        normalized = pattern.replace("\\", "/").removeprefix("./").strip("/")
        globs = (normalized, f"{normalized}/*", f"*/{normalized}", f"*/{normalized}/*")
        matches = {name for name in members if any(fnmatchcase(name, glob) for glob in globs)}
        if normalized in (REPORT_NAME, "summary.txt", "reproduce.sh"):
            raise BundlerError(
                f"cannot drop generated member {normalized!r}; "
                "use --redact WORD to remove text from it"
            )
        if not matches:
            droppable_members = [name for name in members if name not in RENDERED_MEMBERS]
            member_list = ", ".join(droppable_members[:_MAX_LISTED_MEMBERS]) or "none to drop"
            raise BundlerError(f"the bundle has no member {pattern}; it has {member_list}")
        matched_members |= matches
    return matched_members


def remove_members(raw: RawBundle, dropped: Collection[str], edited: Collection[str]) -> RawBundle:
    """Return `raw` without the `dropped` members, and without excerpts of those or `edited` ones.

    `edited` lists the members that were changed, added or removed manually. The report loses the
    text that it quotes from a removed member.
    """
    files = FileSet([text for text in raw.texts if text.name not in dropped])
    for graph in raw.graphs:
        if graph.name not in dropped:  # a manually added graph may contain weights
            files.graphs.append(replace(graph, is_stripped=graph.name not in edited))
    kept_members = {item.name for item in files.texts} | {item.name for item in files.graphs}
    for name in dict.fromkeys([*sorted(dropped), *edited]):
        if name not in kept_members and name not in RENDERED_MEMBERS:
            files.add_omission(name, "the bundle's owner took it out")
    report = _remove_quoted_text(raw, [text for text in raw.texts if text.name in dropped])
    changed_members = {*dropped, *edited}
    has_same_graphs = not any(graph.path in changed_members for graph in report.graphs)
    report = structs.replace(
        report,
        failures=tuple(
            _remove_stale_references(record, changed_members, kept_members, has_same_graphs)
            for record in report.failures
        ),
        recovered=tuple(
            _remove_stale_references(record, changed_members, kept_members, has_same_graphs)
            for record in report.recovered
        ),
        nodes=tuple(
            structs.replace(node, files=tuple(name for name in node.files if name in kept_members))
            for node in report.nodes
        ),
        hidden=tuple(record for record in report.hidden if record.file not in dropped),
    )
    return RawBundle(report).add_files(files)


def _remove_quoted_text(raw: RawBundle, dropped: Sequence[TextItem]) -> Report:
    """Return the report of `raw` without the commands and settings quoted from `dropped` logs."""
    report = raw.report
    logs = [text for text in dropped if text.origin in ("job", "compiler")]
    if not logs:
        return report
    run, details, compile_record = report.run, report.words, report.compile
    if run.exit_code is None and _contains_text(logs, run.command):
        run = structs.replace(run, command=None)
    if details.model_from_logs and _contains_text(logs, details.model):
        details = structs.replace(details, model=None, model_from_logs=False)
    failure = report.leading_failure
    if compile_record and failure and failure.log in {log.name for log in logs}:
        compile_record = structs.replace(compile_record, command=None)
    runtime = report.job_settings.runtime if not _contains_text(logs, "nrt_infodump") else {}
    return structs.replace(
        report,
        run=run,
        words=details,
        compile=compile_record,
        job_settings=structs.replace(report.job_settings, runtime=runtime),
        last_lines=(),
    )


def _contains_text(logs: Sequence[TextItem], text: str | None) -> bool:
    blocks = (block for log in logs for block in log.source.iter_blocks())
    return text is not None and any(text.encode() in block.data for block in blocks)


def set_instance_type(report: Report, instance_type: str | None) -> Report:
    """Return `report` with `instance_type`, if the user gave one."""
    instance = structs.replace(report.instance, type=instance_type or report.instance.type)
    return structs.replace(report, instance=instance)


def add_logs(raw: RawBundle, logs: FileSet) -> RawBundle:
    """Return `raw` with `logs`, and with the failures, versions and settings that they show."""
    old = raw.report
    joined = FileSet.from_parts(FileSet(list(raw.texts)), logs)
    logs = replace(joined, texts=joined.texts[len(raw.texts) :])  # now with unique names
    added = build_raw_bundle(
        old, logs, diagnose_logs(logs.facts), CompileEvidence(), ReleaseTable.load_builtin()
    )
    new = added.report
    logged_instance = structs.asdict(get_logged_instance(logs.facts))
    report = structs.replace(
        new,
        failures=_merge_failures(old.failures, new.failures),
        recovered=_merge_failures(old.recovered, new.recovered),
        problems=old.problems,
        sdk=old.sdk if new.packages == old.packages and old.sdk.closest else new.sdk,
        instance=Instance(
            **{
                name: getattr(old.instance, name) or value
                for name, value in logged_instance.items()
            }
        ),
        compile=old.compile or new.compile,
        notes=(*old.notes, *new.notes),
    )
    return RawBundle(report, [*raw.texts, *added.texts], raw.graphs)


def _merge_failures(old: Sequence[Failure], new: Sequence[Failure]) -> tuple[Failure, ...]:
    """Return `old` and the other failures of `new`; a more specific new one becomes the cause.

    A failure whose log was dropped is replaced by its occurrence in `new`.
    """
    old = [
        known
        if known.message
        else next((failure for failure in new if is_same_failure(known, failure)), known)
        for known in old
    ]
    others = [
        failure for failure in new if not any(is_same_failure(known, failure) for known in old)
    ]
    if old and others and others[0].precedence < old[0].precedence:
        return (others[0], *old, *others[1:])
    return (*old, *others)


def remove_script_suggestions(raw: RawBundle, included: Collection[str]) -> RawBundle:
    """Remove suggestions to include launch scripts whose redacted names are in `included`."""
    names = {_PSEUDONYM_DIGEST.sub("", name) for name in included}
    omitted = []
    for omission in raw.report.omitted:
        script_name = _PSEUDONYM_DIGEST.sub("", omission.why.rpartition("/")[2])
        if not (omission.what == LAUNCH_SCRIPT and script_name in names):
            omitted.append(omission)
    return raw.replace_report_fields(omitted=tuple(omitted))


def _remove_stale_references(
    failure: Failure,
    changed_members: Collection[str],
    kept_members: Collection[str],
    has_same_graphs: bool,
) -> Failure:
    outlines = (outline for outline in failure.outlines if outline.log not in changed_members)
    failure = structs.replace(failure, outlines=tuple(outlines))
    if failure.log in changed_members:
        failure = structs.replace(failure, excerpt=(), excerpt_cause=None)
    if failure.log and failure.log not in kept_members:
        failure = structs.replace(failure, log=None, message="", operation=None, advice=())
        failure = structs.replace(failure, source=None, call_sites=(), instruction=None)
    if not has_same_graphs:
        failure = structs.replace(failure, instruction=None)
    return failure
