"""A Kubernetes workload as a cluster, whose nodes are its pods."""

import re
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import msgspec
from msgspec import structs

from bundler.cluster.kubernetes import states
from bundler.cluster.kubernetes.objects import Pod
from bundler.cluster.kubernetes.pod_files import copy_pod_files
from bundler.cluster.kubernetes.snapshot import MAX_CONCURRENT_REQUESTS, PodLogs, WorkloadSnapshot
from bundler.cluster.kubernetes.workload import find_workload
from bundler.cluster.protocol import CollectedNode, NodeRequest
from bundler.cluster.remote import RemoteNode, create_empty_machine, exclude_local_machine
from bundler.cluster.transfer import receive_bundle
from bundler.collect.inputs import InputReader
from bundler.collect.job_evidence import JobEvidence
from bundler.diagnose.evidence import RawBundle
from bundler.host.files import read_tail
from bundler.host.kubectl import Kubectl
from bundler.host.machine import Machine
from bundler.logs.source import make_bytes_opener
from bundler.model.errors import BundlerError
from bundler.model.identities import Identity
from bundler.model.inputs import InputFile
from bundler.model.options import CollectOptions
from bundler.model.regex import LazyRegex
from bundler.model.report import Omission, Report

_MAX_COPIED_PODS = 3  # the other pods have the same image
_MAX_LINE_BYTES = 1 << 16
_TIMESTAMP = LazyRegex(rb"^(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)\.\d+Z ", re.MULTILINE)


class KubernetesCluster:
    """A read-only Kubernetes backend that requires nothing to be installed in the image."""

    marker_variables: tuple[str, ...] = ("HOSTNAME",)

    def __init__(
        self, target: str, namespace: str | None, context: str | None, timeout_seconds: float
    ) -> None:
        self._kubectl = Kubectl(context, namespace, timeout_seconds)
        self._workload = find_workload(target, self._kubectl)
        self._pods = self._workload.pods
        self.nodes: Sequence[str] = [pod.metadata.name for pod in self._pods]
        self.timeout_seconds = timeout_seconds
        self._snapshot = WorkloadSnapshot(self._workload, self._kubectl)

    def add_job_evidence(self, evidence: JobEvidence, options: CollectOptions) -> JobEvidence:
        owners = self._workload.owners
        events = [event for owner in owners for event in self._snapshot.events[owner.metadata.uid]]
        includes = [*evidence.includes, *self._snapshot.system_logs]
        if owners:
            includes.append(
                _create_text_file("workload.txt", states.describe_owners(owners, events))
            )
        evidence = replace(
            evidence, includes=includes, omitted=[*evidence.omitted, *self._snapshot.omitted]
        )
        return exclude_local_machine(
            evidence, Report(failures=tuple(states.iter_owner_failures(owners, events)))
        )

    def collect_nodes(self, request: NodeRequest, reader: InputReader) -> Iterator[CollectedNode]:
        pods_to_copy = self._select_pods_to_copy()
        samples = self._sample_stacks(request, reader)
        seen_assignments: set[str] = set()
        for pod, logs in zip(self._pods, self._snapshot.logs, strict=True):
            arguments = [
                argument for argument in _iter_arguments(pod) if argument not in seen_assignments
            ]
            seen_assignments.update(argument for argument in arguments if "=" in argument)
            evidence = self._build_pod_evidence(pod, logs, request)
            node = RemoteNode(
                evidence,
                arguments,
                list(self._iter_identities(pod)),
                states.get_failure_time(pod),
                samples.get(pod.metadata.name),
            )
            if pod.metadata.name not in pods_to_copy:
                yield CollectedNode(pod.metadata.name, node)
                continue
            # The copy is unredacted, so delete it as soon as its files have been opened.
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
                evidence = self._add_pod_files(pod, evidence, request, Path(root), reader)
                yield CollectedNode(pod.metadata.name, replace(node, evidence=evidence))

    def attribute_failures(self, job: RawBundle) -> RawBundle:
        return job

    def _build_pod_evidence(self, pod: Pod, logs: PodLogs, request: NodeRequest) -> JobEvidence:
        events = self._snapshot.events[pod.metadata.uid]
        node = self._snapshot.nodes.get(pod.spec.node_name or "")
        has_plugin = (
            any(map(states.has_allocatable_neuron, self._snapshot.nodes.values()))
            if self._snapshot.nodes
            else None
        )
        description = states.describe_pod(
            pod, events, include_variables="variables" in request.subjects
        )
        includes = [_create_text_file("pod.txt", description)]
        if node:
            includes.append(_create_text_file("node.txt", states.describe_node(node)))
        machine = create_empty_machine()
        machine.variables = states.get_container_variables(states.get_main_container(pod))
        start_time = pod.status.start_time
        return JobEvidence(
            machine,
            logs=logs.files,
            includes=includes,
            omitted=logs.omitted,
            run=structs.replace(states.build_run(pod), silent=_get_idle_seconds(pod, logs)),
            start_time=start_time.timestamp() if start_time else 0.0,
            cluster_report=states.build_pod_report(pod, node, events, has_plugin),
        )

    def _iter_identities(self, pod: Pod) -> Iterator[Identity]:
        yield Identity("host", pod.spec.node_name or "")
        yield Identity("name", self._workload.namespace)
        for owner in self._workload.owners:
            yield Identity("name", owner.metadata.name)

    def _select_pods_to_copy(self) -> Sequence[str]:
        """Return the names of the running pods to copy files from, previously failed ones first."""
        running = [pod for pod in self._pods if _get_running_container(pod)]
        running.sort(key=lambda pod: not any(map(states.get_failed_termination, pod.statuses)))
        if self._pods and not running:
            return self.nodes[:1]  # its exec error is reported as an omission
        return [pod.metadata.name for pod in running[:_MAX_COPIED_PODS]]

    def _add_pod_files(
        self, pod: Pod, evidence: JobEvidence, request: NodeRequest, root: Path, reader: InputReader
    ) -> JobEvidence:
        findings = (
            finding for facts in reader.read_logs(evidence.logs).facts for finding in facts.findings
        )
        paths = [PurePosixPath(path) for finding in findings for path in finding.references.paths]
        referenced_paths = dict.fromkeys(
            str(candidate)
            for path in paths
            for candidate in (path, path.parent)
            if path.is_absolute()
        )
        try:
            run_in_pod = partial(self._exec_in_pod, pod)
            omitted = copy_pod_files(
                run_in_pod,
                list(referenced_paths),
                root,
                include_graphs="graphs" in request.subjects,
            )
        except BundlerError as error:
            omitted = [Omission("the packages, graph and compiler log", str(error))]
        directory = states.get_main_container(pod).working_dir or "/"
        machine = Machine(root, Machine(root).resolve_path(directory))
        machine.variables = evidence.machine.variables
        return replace(evidence, machine=machine, omitted=[*evidence.omitted, *omitted])

    def _exec_in_pod(self, pod: Pod, *argv: str, stdin: bytes | None = None) -> BinaryIO:
        if not (container := _get_running_container(pod)):
            raise BundlerError("no container is running, so the pod's files are inaccessible")
        flags = [f"--container={container}", f"--stdin={stdin is not None}"]
        return self._kubectl.run_command(
            "exec", pod.metadata.name, *flags, "--", *argv, stdin_data=stdin
        )

    def _sample_stacks(self, request: NodeRequest, reader: InputReader) -> dict[str, RawBundle]:
        """Sample call stacks with `neuron-bundle node` in each running pod, if the image has it."""
        running = list(filter(_get_running_container, self._pods))
        try:
            self._exec_in_pod(running[0], "sh", "-c", "command -v neuron-bundle")
        except IndexError, BundlerError:
            return {}
        stacks_request = structs.replace(request, subjects=frozenset(), root=None, directory=None)
        send_request = partial(self._exec_in_pod, stdin=msgspec.json.encode(stacks_request))
        samples = {}
        with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
            futures = [pool.submit(send_request, pod, "neuron-bundle", "node") for pod in running]
            for pod, future in zip(running, futures, strict=True):
                try:
                    samples[pod.metadata.name] = receive_bundle(future.result(), reader)
                except BundlerError as error:
                    self._snapshot.logs[self._pods.index(pod)].omitted.append(
                        Omission("stacks", str(error))
                    )
        return samples


def _get_running_container(pod: Pod) -> str | None:
    """Return the main container of `pod` if it runs, else another that may share its volumes."""
    running = [status.name for status in pod.statuses if status.state.running]
    main = states.get_main_container(pod).name
    return main if main in running else next(iter(running), None)


def _get_idle_seconds(pod: Pod, logs: PodLogs) -> float | None:
    """Return the seconds since the last kubelet timestamp in `logs`, if `pod` is running."""
    if not _get_running_container(pod):
        return None
    timestamps = []
    for log in logs.files:
        with log.open() as file:
            timestamps += _TIMESTAMP.findall(read_tail(file, _MAX_LINE_BYTES))
    if not timestamps:
        return None
    last_output_time = datetime.fromisoformat(f"{max(timestamps).decode()}+00:00")
    return round(max(time.time() - last_output_time.timestamp(), 0), 1)


def _iter_arguments(pod: Pod) -> Iterator[str]:
    for container in pod.containers:
        yield from (
            f"{name}={value}" for name, value in states.get_container_variables(container).items()
        )
        yield from container.command + container.args


def _create_text_file(name: str, lines: Iterable[str]) -> InputFile:
    return InputFile(name, make_bytes_opener("".join(f"{line}\n" for line in lines).encode()))
