"""Hide the credentials in the members of an existing bundle, so that a page can show the rest."""

from collections import Counter
from collections.abc import Iterator, Mapping

from bundler.graphs.formats import read_graph
from bundler.logs.source import Opener, TextSource, make_bytes_opener
from bundler.model.errors import BundlerError
from bundler.model.members import infer_member_origin
from bundler.model.progress import ProgressCallback, ignore_progress
from bundler.model.regex import LazyRegex
from bundler.model.report import RENDERED_MEMBERS, REPORT_NAME
from bundler.model.text_kinds import TextKind
from bundler.redact.policy import RedactionPolicy
from bundler.redact.redacted import _CONSTRUCTOR_TOKEN, BundleMember, Redacted
from bundler.redact.redactor import MaskCounts
from bundler.redact.registry import SensitiveValueRegistry
from bundler.redact.user_lines import UserLineCollector

_PRINTABLE_RUN = LazyRegex(rb"[ -~]{6,}")


class CredentialFilter:
    """Scans all members on construction, since a later one may identify a value in the first."""

    def __init__(
        self,
        members: Mapping[str, tuple[Opener, int]],
        registry: SensitiveValueRegistry,
        progress: ProgressCallback = ignore_progress,
    ) -> None:
        self._registry = registry
        self._progress = progress
        self.user_lines = UserLineCollector()
        self._counts: MaskCounts = Counter()
        self._sources = {name: self._scan_member(name, *member) for name, member in members.items()}
        registry.add_texts(members)

    def iter_members(self) -> Iterator[Redacted[BundleMember]]:
        """Yield each member without its credentials. A binary member is reduced to its strings."""
        redactor = self._registry.create_redactor()
        for name, source in self._sources.items():
            clean_name = redactor.redact_text(name, RedactionPolicy.TERMINAL).value
            observer = self.user_lines.create_observer(clean_name)
            chunks = redactor.redact_source(
                source, RedactionPolicy.TERMINAL, self._counts, _get_text_kind(name), observer
            )
            member = BundleMember(clean_name, (chunk.value for chunk in chunks), source.size)
            yield Redacted(member, _CONSTRUCTOR_TOKEN)

    def read_text(self, name: str, max_length: int) -> Redacted[str] | None:
        """Return the first `max_length` characters of the member `name`; None if it is absent."""
        if name not in self._sources:
            return None
        text = ""
        redactor = self._registry.create_redactor()
        for chunk in redactor.redact_source(
            self._sources[name], RedactionPolicy.TERMINAL, kind=_get_text_kind(name)
        ):
            text += chunk.value.decode(errors="replace")
            if len(text) >= max_length:
                break
        return Redacted(text[:max_length], _CONSTRUCTOR_TOKEN)

    def count_credentials(self) -> int:
        """Return the number of credentials in the members that `iter_members` yielded."""
        return sum(count for mask, count in self._counts.items() if mask.category == "secret")

    def count_other_values(self) -> int:
        """Return the number of other values that were hidden, such as what may be a key."""
        return self._counts.total() - self.count_credentials()

    def _scan_member(self, name: str, opener: Opener, size: int) -> TextSource:
        try:
            return self._scan_source(name, TextSource(opener, size))
        except BundlerError:  # it is not text
            with opener() as file:
                return self._scan_source(
                    name, TextSource(make_bytes_opener(_extract_strings(file.read())))
                )

    def _scan_source(self, name: str, source: TextSource) -> TextSource:
        self._registry.add_source(
            source,
            lambda block: self._progress("Reading", block.offset, source.stored_size),
            _get_text_kind(name),
        )
        return source


def _get_text_kind(member_name: str) -> TextKind:
    is_generated = member_name in (REPORT_NAME, *RENDERED_MEMBERS)
    is_system = infer_member_origin(member_name) == "system"
    return TextKind.PLAIN if is_generated or is_system else TextKind.OUTPUT


def _extract_strings(data: bytes) -> bytes:
    """Return the strings of a graph, or the printable runs of other binary `data`, one per line."""
    try:
        return "\n".join(read_graph(data).collect_strings()).encode(errors="replace")
    except BundlerError:
        return b"\n".join(_PRINTABLE_RUN.findall(data))
