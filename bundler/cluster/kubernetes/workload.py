"""Resolution of a name or a label selector to pods, by following owner references."""

import re
from typing import BinaryIO, NamedTuple

import msgspec

from bundler.cluster.kubernetes.objects import (
    ObjectList,
    ObjectMetadata,
    ObjectReference,
    Owner,
    Pod,
)
from bundler.host.files import make_range_opener
from bundler.host.kubectl import Kubectl
from bundler.model.errors import BundlerError
from bundler.model.regex import LazyRegex
from bundler.model.report import Omission

_NAME = r"[A-Za-z0-9][\w.:-]*"
_SECRET_KIND = LazyRegex(r"(?i)secrets?(?:\.|$)")
_MAX_OWNER_DEPTH = 8


class Workload(NamedTuple):
    """Pods, with the object that the user named and then any intermediate owners."""

    namespace: str
    pods: list[Pod]
    owners: list[Owner]
    omitted: list[Omission]


def decode_response[T](file: BinaryIO, response_type: type[T]) -> T:
    """Decode the JSON in `file` as `response_type`, or raise `BundlerError`."""
    try:
        with make_range_opener(file)() as reader:
            return msgspec.json.decode(reader.read(), type=response_type)
    except msgspec.MsgspecError as error:
        raise BundlerError(f"cannot decode the Kubernetes API response: {error}") from error


def find_workload(target: str, kubectl: Kubectl) -> Workload:
    """Resolve `target`, which is a pod name, KIND/NAME or a label selector."""
    match = re.fullmatch(rf"(?:({_NAME})/)?({_NAME})", target)
    if not match:
        listing = kubectl.run_command("get", "pods", f"--selector={target}", "--output=json")
        pods = decode_response(listing, ObjectList[Pod]).items
        if not pods:
            raise BundlerError(f"no pod matches {target}; is it in another --namespace?")
        return Workload(pods[0].metadata.namespace, pods, [], [])
    kind = match[1] or "pod"
    if _SECRET_KIND.match(kind):
        raise BundlerError("Secrets are never read; pass a pod or its owner to --kubernetes")
    response = kubectl.run_command("get", kind, match[2], "--output=json")
    owner = decode_response(response, Owner)
    if owner.kind == "Pod":
        return Workload(owner.metadata.namespace, [decode_response(response, Pod)], [], [])
    all_pods = decode_response(
        kubectl.run_command("get", "pods", "--output=json"), ObjectList[Pod]
    ).items
    resolver = _OwnerResolver(owner, kubectl)
    pods = [pod for pod in all_pods if resolver.is_owned_by_target(pod.metadata)]
    omitted = []
    if not pods:
        message = (
            resolver.error_message or "no pods exist; Kubernetes deletes a pod's log with the pod"
        )
        omitted.append(Omission(f"the pods of {target}", message))
    elif resolver.error_message:
        omitted.append(Omission("pods whose owner could not be read", resolver.error_message))
    return Workload(owner.metadata.namespace, pods, list(resolver.owners.values()), omitted)


class _OwnerResolver:
    """Resolves owner references, listing each kind of owner lazily and at most once."""

    def __init__(self, owner: Owner, kubectl: Kubectl) -> None:
        self._kubectl = kubectl
        self._kind = owner.kind
        self._owners_by_kind: dict[str, dict[str, Owner]] = {}
        self.owners = {owner.metadata.uid: owner}
        self.error_message: str | None = None

    def is_owned_by_target(self, metadata: ObjectMetadata, depth: int = 0) -> bool:
        """Return whether the owner references in `metadata` lead to the target, and record the
        owners.
        """
        for reference in metadata.owner_references:
            if reference.uid in self.owners:
                return True
            parent = self._fetch_owner(reference) if depth < _MAX_OWNER_DEPTH else None
            if parent and self.is_owned_by_target(parent.metadata, depth + 1):
                self.owners[reference.uid] = parent
                return True
        return False

    def _fetch_owner(self, reference: ObjectReference) -> Owner | None:
        group = reference.api_version.rpartition("/")[0]
        kind = f"{reference.kind}.{group}" if group else reference.kind
        if (
            reference.kind == self._kind
            or _SECRET_KIND.match(kind)
            or not re.fullmatch(_NAME, kind)
        ):
            return None
        if kind not in self._owners_by_kind:
            self._owners_by_kind[kind] = {}
            try:
                listing = decode_response(
                    self._kubectl.run_command("get", kind, "--output=json"), ObjectList[Owner]
                )
                self._owners_by_kind[kind] = {owner.metadata.uid: owner for owner in listing.items}
            except BundlerError as error:
                self.error_message = str(error)
        return self._owners_by_kind[kind].get(reference.uid)
