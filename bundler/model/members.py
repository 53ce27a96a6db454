"""The origin of an artifact, and the layout of the members in a bundle.

An artifact carries its origin from the moment it is read. report.json stores only paths, so for a
written bundle the functions here derive the origin; no other module interprets a member's path.
"""

from posixpath import basename, dirname
from typing import Literal

Origin = Literal["job", "compiler", "system", "user"]

COMPILER_LOG = "log-neuron-cc.txt"
CACHE_LOG = "model.log"
GRAPH_DIRECTORY = "graphs/"
NODE_DIRECTORY = "nodes/"  # contains a directory for each node except the failing one
PRIVATE_DIRECTORY = "private/"  # unredacted artifacts, in an encrypted bundle only
DIRECTORIES_BY_ORIGIN: dict[Origin, str] = {
    "job": "logs/",
    "compiler": "logs/",
    "system": "system/",
    "user": "included/",
}


def infer_log_origin(file_name: str) -> Origin:
    """Return the origin of the log `file_name` before its content is scanned."""
    return "compiler" if file_name in (COMPILER_LOG, CACHE_LOG) else "job"


def infer_member_origin(member_path: str) -> Origin:
    """Return the origin of the text at `member_path` in a written bundle."""
    for origin in ("system", "user"):
        if _get_directory(member_path) == DIRECTORIES_BY_ORIGIN[origin]:
            return origin
    return infer_log_origin(basename(member_path))


def is_node_member(member_path: str) -> bool:
    """Return whether `member_path` belongs to a node other than the failing one."""
    return member_path.startswith(NODE_DIRECTORY)


def is_graph_member(member_path: str) -> bool:
    """Return whether `member_path` is a graph of the failing node."""
    return member_path.startswith(GRAPH_DIRECTORY)


def is_job_log_member(member_path: str) -> bool:
    """Return whether `member_path` is a log of the job, on any node."""
    is_log = _get_directory(member_path) == DIRECTORIES_BY_ORIGIN["job"]
    return is_log and infer_member_origin(member_path) == "job"


def is_private_member(member_path: str) -> bool:
    """Return whether `member_path` is an unredacted artifact."""
    return member_path.startswith(PRIVATE_DIRECTORY)


def is_evidence_member(member_path: str) -> bool:
    """Return whether `member_path` is evidence of a job, not a generated or local system file."""
    directories = DIRECTORIES_BY_ORIGIN["job"], DIRECTORIES_BY_ORIGIN["user"]
    return member_path.startswith((*directories, GRAPH_DIRECTORY, NODE_DIRECTORY))


def _get_directory(member_path: str) -> str:
    return f"{basename(dirname(member_path))}/"
