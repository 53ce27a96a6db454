"""The Neuron runtime's statuses, which a log gives by number, by name or in words.

Numbers and names are those of the SDK's `nrt_status.h`. The wordings are those of the native
torch-neuronx (`ClassifyNrtError`).
"""

from typing import NamedTuple

from bundler.diagnose.precedence import Precedence
from bundler.model.regex import LazyRegex


class RuntimeStatus(NamedTuple):
    """One failure value of `NRT_STATUS`."""

    number: int
    name: str
    wording: str | None = None  # a distinctive part of the native stack's description
    precedence: Precedence | None = None  # None if the status alone does not rank an error

    @property
    def is_memory_fault(self) -> bool:
        return self.name.endswith("_UE")  # an uncorrectable error


STATUSES = (
    RuntimeStatus(1, "NRT_FAILURE", "Non-specific failure"),
    RuntimeStatus(2, "NRT_INVALID", "Invalid NEFF, instruction"),
    RuntimeStatus(3, "NRT_INVALID_HANDLE", "Invalid handle"),
    RuntimeStatus(4, "NRT_RESOURCE", "Failed to allocate resource"),
    RuntimeStatus(5, "NRT_TIMEOUT", "Operation timed out", Precedence.SYMPTOM),
    RuntimeStatus(6, "NRT_HW_ERROR", "Hardware failure"),
    RuntimeStatus(7, "NRT_QUEUE_FULL", "input queue full"),
    RuntimeStatus(9, "NRT_LOAD_NOT_ENOUGH_NC", "Not enough NCs"),
    RuntimeStatus(10, "NRT_UNSUPPORTED_NEFF_VERSION", "Unsupported NEFF version"),
    RuntimeStatus(11, "NRT_FAIL_HOST_MEM_ALLOC", "Failed to allocate host memory"),
    RuntimeStatus(13, "NRT_UNINITIALIZED", "NRT not initialized"),
    RuntimeStatus(14, "NRT_CLOSED", "NRT already closed"),
    RuntimeStatus(15, "NRT_QUEUE_EMPTY", "an empty Queue"),
    RuntimeStatus(101, "NRT_EXEC_UNIT_UNRECOVERABLE"),
    RuntimeStatus(1002, "NRT_EXEC_BAD_INPUT", "Invalid input to exec"),
    RuntimeStatus(1003, "NRT_EXEC_COMPLETED_WITH_NUM_ERR", "completed with numerical errors"),
    RuntimeStatus(1004, "NRT_EXEC_COMPLETED_WITH_ERR", "completed with errors"),
    RuntimeStatus(1005, "NRT_EXEC_NC_BUSY", "core busy/locked"),
    RuntimeStatus(1006, "NRT_EXEC_OOB", "updates are out of bound"),
    RuntimeStatus(1100, "NRT_COLL_PENDING", "Collective operation pending"),
    RuntimeStatus(1200, "NRT_EXEC_HW_ERR_COLLECTIVES", "Stuck in collectives", Precedence.SYMPTOM),
    RuntimeStatus(1201, "NRT_EXEC_HW_ERR_HBM_UE", "unrepairable uncorrectable", Precedence.CAUSE),
    RuntimeStatus(1202, "NRT_EXEC_HW_ERR_NC_UE", "encountered a parity error", Precedence.CAUSE),
    RuntimeStatus(1203, "NRT_EXEC_HW_ERR_DMA_ABORT", "DMA engine encountered"),
    RuntimeStatus(1204, "NRT_EXEC_SW_NQ_OVERFLOW", "notification queue overflow"),
    RuntimeStatus(1205, "NRT_EXEC_HW_ERR_REPAIRABLE_HBM_UE", "HBM repairable", Precedence.CAUSE),
    RuntimeStatus(1206, "NRT_NETWORK_PROXY_FAILURE", "network proxy failure"),
)
NATIVE_PREFIX = "NRT EXECUTION FAILED"

_STATUSES_BY_KEY = {key: status for status in STATUSES for key in (str(status.number), status.name)}
# A bare "status=N" can be any program's, so a number counts only after a call to the runtime.
_NUMBER_OR_NAME = LazyRegex(
    r"\b(NRT_[A-Z_]{4,40})\b"
    rf"|(?:\bnrt_\w{{1,40}}|(?:load|execute) the model|{NATIVE_PREFIX}"
    r"|Failed to (?:load NN|sched|initialize Neuron Runtime))"
    r".{0,300}?\b(?:[Ss]tatus(?:[ _]code)?|err|ret|rc)(?:=|:? )(\d{1,4})\b"
    r"|\b(?i:nrt|Neuron runtime)[ _](?:error|status|return)(?:[ _]code)?(?:=|:? )(\d{1,4})\b"
)


def find_status(message: str) -> RuntimeStatus | None:
    """Return the runtime status that `message` reports, or None."""
    for groups in _NUMBER_OR_NAME.findall(message):
        if status := _STATUSES_BY_KEY.get("".join(groups)):  # only one group matches
            return status
    description = message.partition(NATIVE_PREFIX)[2]
    return next(
        (status for status in STATUSES if status.wording and status.wording in description), None
    )
