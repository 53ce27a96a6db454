"""A SageMaker training job or endpoint as a cluster, whose nodes are its CloudWatch streams."""

import json
import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain, pairwise
from typing import NamedTuple

from msgspec import structs

from bundler.cluster.protocol import CollectedNode, NodeRequest
from bundler.cluster.remote import (
    RemoteNode,
    create_cluster_failure,
    create_empty_machine,
    exclude_local_machine,
    parse_image_release,
)
from bundler.cluster.sagemaker.resources import (
    STOP_DESCRIPTIONS,
    ApiFields,
    LogGroup,
    describe_resource,
)
from bundler.collect.inputs import InputReader
from bundler.collect.job_evidence import JobEvidence
from bundler.diagnose.evidence import RawBundle
from bundler.diagnose.precedence import Precedence
from bundler.host.aws import AwsClient, NotFoundError
from bundler.host.files import make_range_opener
from bundler.host.spool import create_scratch_file
from bundler.logs.lines import truncate_at_whitespace
from bundler.logs.source import make_bytes_opener
from bundler.model.errors import BundlerError
from bundler.model.identities import Identity
from bundler.model.inputs import InputFile
from bundler.model.options import CollectOptions
from bundler.model.regex import LazyRegex
from bundler.model.report import Failure, Instance, IssueDetails, Omission, Report, Run, System

_MAX_CONCURRENT_REQUESTS = 4  # CloudWatch rate-limits requests per account
_MAX_STREAMS = 256  # an endpoint has one for every instance that it ever ran on
# Failure reasons that mean only that the program failed. Its log has the details.
_PROGRAM_FAILURE = LazyRegex(r"AlgorithmError|.*(?:ping health check|CloudWatch)")


class _StreamLog(NamedTuple):
    """The log of one CloudWatch stream, and omissions for the part that was not read."""

    file: InputFile
    omitted: list[Omission]


class _LogStream(NamedTuple):
    group: str
    name: str


class SageMakerCluster:
    """A read-only SageMaker backend that uses the user's AWS configuration."""

    marker_variables: tuple[str, ...] = ()

    def __init__(self, name: str, timeout_seconds: float) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9-]{0,62}", name):
            raise BundlerError(f"{name!r} is not the name of a SageMaker training job or endpoint")
        self._aws = AwsClient(timeout_seconds)
        self._deadline = time.monotonic() + timeout_seconds
        self._resource = describe_resource(self._aws, name)
        self._omitted = list(self._resource.omitted)
        self._streams = self._list_streams()
        self.nodes: Sequence[str] = list(self._streams)
        self.timeout_seconds = timeout_seconds

    def add_job_evidence(self, evidence: JobEvidence, options: CollectOptions) -> JobEvidence:
        resource = self._resource
        settings = {
            "Status": resource.status,
            "FailureReason": "\n".join(resource.failure_reasons) or None,
            "Image": resource.image,
        }
        text = json.dumps(settings | resource.settings, indent=2, default=str)
        logs = list(evidence.logs)
        # Such a reason often quotes the end of the program's output.
        if quoting_reasons := list(filter(_PROGRAM_FAILURE.match, resource.failure_reasons)):
            log = "".join(f"{reason}\n" for reason in quoting_reasons)
            logs.append(InputFile("failure-reason.log", make_bytes_opener(log.encode())))
        evidence = replace(
            evidence,
            logs=logs,
            includes=[
                *evidence.includes,
                InputFile("sagemaker.json", make_bytes_opener(text.encode())),
            ],
            omitted=[*evidence.omitted, *self._omitted],
            run=Run(evidence.run.command or resource.command),
        )
        return exclude_local_machine(
            evidence,
            structs.replace(
                self._build_report(),
                failures=tuple(self._iter_failures()),
                words=IssueDetails(workload=resource.workload),
            ),
        )

    def collect_nodes(self, request: NodeRequest, reader: InputReader) -> Iterator[CollectedNode]:
        resource = self._resource
        identities = [Identity("name", name) for name in resource.names]
        machine = create_empty_machine()
        machine.variables = resource.variables
        base_evidence = JobEvidence(machine, start_time=0.0, cluster_report=self._build_report())
        with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS) as pool:
            for host, (log, omitted) in zip(
                self.nodes, pool.map(self._read_stream, self.nodes), strict=True
            ):
                evidence = replace(base_evidence, logs=[log], omitted=omitted)
                yield CollectedNode(host, RemoteNode(evidence, resource.arguments, identities))

    def attribute_failures(self, job: RawBundle) -> RawBundle:
        return job

    def _build_report(self) -> Report:
        resource = self._resource
        instance_type = (resource.instance_type or "").removeprefix("ml.")
        return Report(
            packages=parse_image_release(resource.image),
            instance=Instance(instance_type or None, region=self._aws.region),
            system=System(platforms=("SageMaker",), image=resource.image or None),
        )

    def _iter_failures(self) -> Iterator[Failure]:
        for reason in self._resource.failure_reasons:
            code = re.match(r"[A-Za-z]+Error", reason)
            precedence = Precedence.SILENT if _PROGRAM_FAILURE.match(reason) else Precedence.CAUSE
            yield create_cluster_failure(
                code[0] if code else "Failed", truncate_at_whitespace(reason), None, precedence
            )
        if status := self._resource.stop_status:
            message = f"{status}: {STOP_DESCRIPTIONS[status]}"
            yield create_cluster_failure(status, message, None, Precedence.LAUNCHER, stopped=True)

    def _list_streams(self) -> dict[str, _LogStream]:
        """Return each host's stream: `JOB/algo-1-1700000000`, or `VARIANT/i-0123456789abcdef0`."""
        streams: dict[str, _LogStream] = {}
        try:
            for stream in chain.from_iterable(map(self._iter_streams, self._resource.log_groups)):
                if len(streams) == _MAX_STREAMS:
                    raise BundlerError(f"only the first {_MAX_STREAMS} streams are read")
                stream_suffix = re.sub(r"[^\w-]", "-", stream.name.rpartition("/")[2])
                host = re.sub(r"-\d{10}$", "", stream_suffix)
                streams[host if host not in streams else f"{host}-{len(streams)}"] = stream
            if not streams:
                raise BundlerError(
                    "no log streams exist: the program never started, or the streams have expired"
                )
        except BundlerError as error:
            self._omitted.append(Omission("CloudWatch log streams", str(error), unread=True))
        return streams

    def _iter_streams(self, group: LogGroup) -> Iterator[_LogStream]:
        query: ApiFields = {"orderBy": "LastEventTime", "descending": True}
        if group.stream_prefix:
            query = {"logStreamNamePrefix": group.stream_prefix}
        with suppress(NotFoundError):  # a group is created with its first stream
            for page in self._aws.iter_pages(
                "logs", "describe_log_streams", logGroupName=group.name, **query
            ):
                for entry in page["logStreams"]:
                    yield _LogStream(group.name, entry["logStreamName"])

    def _read_stream(self, host: str) -> _StreamLog:
        """Read the log of `host` backwards, so that a timeout or API error loses only its start."""
        pages = create_scratch_file()
        end_offsets = [0]
        omitted = []
        stream = self._streams[host]
        query = {"logGroupName": stream.group, "logStreamName": stream.name}
        try:
            while True:
                page = self._aws.call_operation("logs", "get_log_events", **query)
                end_offsets.append(end_offsets[-1] + pages.write(_format_events(page["events"])))
                # An intermediate page may be empty. Only a repeated token marks the end.
                if page.get("nextBackwardToken") in (None, query.get("nextToken")):
                    break
                query["nextToken"] = page["nextBackwardToken"]
                if time.monotonic() > self._deadline:
                    raise BundlerError(
                        f"timed out after {self.timeout_seconds:g} s; increase --node-timeout"
                    )
        except BundlerError as error:
            omitted.append(
                Omission(
                    "the start of the log" if end_offsets[-1] else "the log",
                    str(error),
                    unread=True,
                )
            )
        log = create_scratch_file()
        for start, end in reversed(list(pairwise(end_offsets))):
            log.write(make_range_opener(pages, start, end)().read())
        pages.close()
        return _StreamLog(InputFile("output.log", make_range_opener(log)), omitted)


def _format_events(events: list[ApiFields]) -> bytes:
    lines: list[str] = []
    for event in events:
        event_time = datetime.fromtimestamp(event["timestamp"] / 1000, UTC)
        timestamp = event_time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        lines += (f"{timestamp} {line}\n" for line in event["message"].rstrip("\n").split("\n"))
    return "".join(lines).encode(errors="replace")
