"""Attach a bundle and a message to an existing AWS Support case."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from bundler.archive.upload import UploadBody, UploadError, put_with_retries
from bundler.logs.source import Opener
from bundler.model.errors import BundlerError
from bundler.model.progress import ProgressCallback
from bundler.model.regex import LazyRegex
from bundler.model.units import format_size
from bundler.redact.redacted import Redacted
lazy from bundler.host import aws

MAX_ATTACHMENT_BYTES = 157_286_400

_MAX_INLINE_BYTES = 5_000_000  # the limit of AddAttachmentsToSet
_DEFAULT_REGION = "us-east-1"  # every commercial region resolves to this one's endpoint
_REQUEST_TIMEOUT_SECONDS = 120.0
_PROCESSING_TIMEOUT_SECONDS = 600.0
_POLL_INTERVAL_SECONDS = 1.0
_DISPLAY_ID = LazyRegex(r"[0-9]+")
_CASE_ID = LazyRegex(r"case-[\w-]+")


class Attachment(NamedTuple):
    """A verified bundle file."""

    name: Redacted[str]
    size: int
    open: Opener


def check_submission(case_id: str, size: int) -> None:
    """Raise BundlerError unless `case_id` is well formed and a file of `size` bytes is allowed."""
    if not (_DISPLAY_ID.fullmatch(case_id) or _CASE_ID.fullmatch(case_id)):
        raise BundlerError(
            f"--support-case {case_id!r} is not a case ID; give the number that the console shows"
        )
    if size > MAX_ATTACHMENT_BYTES:
        raise BundlerError(
            f"the bundle takes {format_size(size)}, and AWS Support accepts "
            f"{format_size(MAX_ATTACHMENT_BYTES)}; reduce it with `neuron-bundle edit --max-size "
            "150MB`, or ask the engineer for an upload URL"
        )


class SupportCase:
    """A case in the user's account. The constructor looks it up."""

    def __init__(self, case_id: str) -> None:
        self._client = _create_client(should_retry=True)
        is_display_id = _DISPLAY_ID.fullmatch(case_id)
        selector = {"displayId": case_id} if is_display_id else {"caseIdList": [case_id]}
        try:
            cases = self._call_operation(
                "describe_cases", includeResolvedCases=True, **selector
            ).get("cases")
        except aws.ServiceError as error:
            if error.code == "SubscriptionRequiredException":
                raise BundlerError(
                    "this account's support plan does not include the AWS Support API; "
                    "attach the bundle in the console, or file a GitHub issue"
                ) from error
            if error.code != "CaseIdNotFound":
                raise
            cases = None
        matches = [
            case for case in cases or () if case_id in (case.get("displayId"), case.get("caseId"))
        ]
        if not matches:
            raise BundlerError(
                f"this AWS account has no support case {case_id}; check the ID and AWS_PROFILE"
            )
        self._details: dict[str, Any] = matches[0]
        self.subject: str = self._details.get("subject", "")
        self.status: str = self._details.get("status", "")

    def iter_messages(self) -> Iterator[str]:
        """Yield the text of each message in the case, the newest first."""
        page = self._details.get("recentCommunications", {})
        while True:
            yield from (message.get("body", "") for message in page.get("communications", ()))
            if not (token := page.get("nextToken")):
                return
            page = self._call_operation(
                "describe_communications", caseId=self._details["caseId"], nextToken=token
            )

    def send_message(
        self, message: Redacted[str], attachment: Attachment, progress: ProgressCallback
    ) -> None:
        """Upload `attachment`, then add `message` with it.

        The API has no idempotency token, so the message is never retried.
        """
        try:
            reference = self._upload_attachment(attachment, progress)
        except BundlerError as error:
            raise UploadError(f"the upload failed, and no message was sent: {error}") from error
        try:
            response = _create_client(should_retry=False).call_operation(
                "support",
                "add_communication_to_case",
                caseId=self._details["caseId"],
                communicationBody=message.value,
                **reference,
            )
        except (aws.ServiceError, aws.RequestFailedError) as error:
            is_rejected = isinstance(error, aws.ServiceError) and error.http_status < 500
            state = "was not sent" if is_rejected else "may have been sent; check the case"
            raise UploadError(f"the message {state}: {error}") from error
        if response.get("result") is False:
            raise UploadError("the message was not sent: AWS Support rejected it")

    def _upload_attachment(
        self, attachment: Attachment, progress: ProgressCallback
    ) -> dict[str, object]:
        """Upload `attachment`, and return the parameters that add it to a message."""
        if attachment.size > _MAX_INLINE_BYTES:
            return {"uploadIds": [self._upload_parts(attachment, progress)]}
        with attachment.open() as file:
            entry = {"fileName": attachment.name.value, "data": file.read()}
        response = self._call_operation("add_attachments_to_set", attachments=[entry])
        return {"attachmentSetId": response["attachmentSetId"]}

    def _upload_parts(self, attachment: Attachment, progress: ProgressCallback) -> str:
        """Upload `attachment` with the multipart workflow, and return its upload ID."""
        name, size = attachment.name.value, attachment.size
        page = self._call_operation(
            "get_attachment_upload_links", fileName=name, fileSizeBytes=size
        )
        upload_id: str = page["uploadId"]
        part_size = page["partSizeBytes"]
        completed_parts = []
        while True:
            for link in page["uploadUrls"]:
                index = link["partIndex"]
                byte_range = range(size)[(index - 1) * part_size : index * part_size]
                body = UploadBody(attachment.open, byte_range, size, progress)
                try:
                    etag = put_with_retries(link["url"], body).headers.get("ETag", "")
                except UploadError as error:
                    raise UploadError(f"part {index} of {page['totalParts']}: {error}") from error
                completed_parts.append({"partIndex": index, "eTag": etag})
            if not page.get("nextIndex"):
                break
            page = self._call_operation(
                "get_attachment_upload_links",
                fileName=name,
                uploadId=upload_id,
                uploadRange={"startIndex": page["nextIndex"]},
            )
        self._call_operation(
            "complete_attachment_upload", uploadId=upload_id, completedUploads=completed_parts
        )
        self._wait_until_ready(upload_id, progress)
        return upload_id

    def _wait_until_ready(self, upload_id: str, progress: ProgressCallback) -> None:
        deadline = time.monotonic() + _PROCESSING_TIMEOUT_SECONDS
        while True:
            response = self._call_operation("describe_attachment_upload_status", uploadId=upload_id)
            if (status := response["uploadStatus"]) == "attachment-ready":
                return
            if status == "failed" or time.monotonic() > deadline:
                raise UploadError(f"AWS Support reports the status {status} for the attachment")
            progress("Waiting for AWS Support", 0, None)
            time.sleep(_POLL_INTERVAL_SECONDS)

    def _call_operation(self, operation: str, **parameters: Any) -> dict[str, Any]:
        return self._client.call_operation("support", operation, **parameters)


def _create_client(*, should_retry: bool) -> aws.AwsClient:
    return aws.AwsClient(
        _REQUEST_TIMEOUT_SECONDS,
        ["support"],
        default_region=_DEFAULT_REGION,
        should_retry=should_retry,
    )
