"""The data types for an error found in a log."""

from collections.abc import Iterable
from itertools import islice

from bundler.diagnose.fingerprints import compute_failure_fingerprint
from bundler.diagnose.outcomes import Recovery, Termination
from bundler.diagnose.precedence import Precedence
from bundler.model.report import FailureKind, Record, SourceLocation, StackFrame

MAX_REFERENCES = 32


class CompileReferences(Record, frozen=True):
    """The command, file paths and graph hashes of a failed compilation, as a log gives them."""

    compile: tuple[str, ...] | None = None
    paths: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()

    def __or__(self, other: CompileReferences) -> CompileReferences:
        return CompileReferences(
            self.compile or other.compile,
            deduplicate_texts(self.paths + other.paths),
            deduplicate_texts(self.keys + other.keys),
        )

    def has_conflict_with(self, other: CompileReferences) -> bool:
        """Return whether `self` and `other` refer to different graphs."""
        return bool(self.keys and other.keys) and set(self.keys).isdisjoint(other.keys)


class Finding(Record, frozen=True):
    """An error in a log, from one line or from several grouped lines."""

    kind: FailureKind
    precedence: Precedence
    message: str
    code: str | None = None
    operation: str | None = None
    source: SourceLocation | None = None
    call_sites: tuple[StackFrame, ...] = ()
    references: CompileReferences = CompileReferences()
    environments: tuple[str, ...] = ()
    time: str | None = None
    offset: int = 0
    count: int = 1
    cached: bool = False
    earlier_run: bool = False
    states_cause: bool = False  # even if it is a wrapper error or a launcher message
    recovery: Recovery = Recovery.IMPOSSIBLE
    termination: Termination | None = None
    chained: bool = False  # raised while handling the previous exception
    related: tuple[str, ...] = ()  # messages of the secondary errors that it caused
    ranks: tuple[int, ...] = ()
    recognised: bool = True
    own_code: bool = False
    status: str | None = None  # the name of the runtime's status
    components: tuple[str, ...] = ()  # innermost first
    is_exit: bool = False  # a launcher's report of a rank's exit status

    @property
    def fingerprint(self) -> str:
        return compute_failure_fingerprint(self.code, self.message, self.operation)

    @property
    def is_recovered(self) -> bool:
        return self.recovery in (Recovery.OBSERVED, Recovery.HANDLED)


def deduplicate_texts(texts: Iterable[str]) -> tuple[str, ...]:
    """Return the first `MAX_REFERENCES` distinct values of `texts`, in order."""
    return tuple(islice(dict.fromkeys(texts), MAX_REFERENCES))
