"""Upload a bundle to a presigned URL. The URL is a credential, so no message includes it."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from urllib.parse import parse_qsl, urljoin, urlsplit

from bundler.logs.source import Opener
from bundler.model.errors import BundlerError
from bundler.model.progress import ProgressCallback
from bundler.model.regex import LazyRegex
lazy from bundler.archive.outputs import OutputFile
lazy from bundler.host.http import HttpResponse, NetworkError, send_request

_RETRY_DELAYS_SECONDS = (0.5, 2.0, 4.0)
_CHUNK_BYTES = 1 << 18
_IDLE_TIMEOUT_SECONDS = 20.0
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_TRANSIENT_CODES = ("RequestTimeout", "RequestTimeoutException", "PriorRequestNotComplete")
_S3_HOST = LazyRegex(r"(?:.+\.)?s3(?:[.-][a-z0-9-]+){0,2}\.amazonaws\.com(?:\.cn)?")


class UploadError(BundlerError):
    """The bundle was written, but its upload failed."""

    status = 1

    def __init__(self, message: str, *, is_transient: bool = False) -> None:
        super().__init__(message)
        self.is_transient = is_transient


class UploadBody:
    """A byte range of a file as a request body with a length, because S3 rejects a chunked PUT."""

    def __init__(
        self, opener: Opener, byte_range: range, file_size: int, progress: ProgressCallback
    ) -> None:
        self._opener = opener
        self._byte_range = byte_range
        self._file_size = file_size
        self._progress = progress

    def __len__(self) -> int:
        return len(self._byte_range)

    def __iter__(self) -> Iterator[bytes]:
        with self._opener() as file:
            file.seek(self._byte_range.start)
            while chunk := file.read(min(_CHUNK_BYTES, self._byte_range.stop - file.tell())):
                yield chunk
                self._progress("Uploading", file.tell(), self._file_size)


def check_url(url: str) -> None:
    """Raise BundlerError unless `url` is an HTTP or HTTPS URL whose signature covers no header."""
    try:
        parts = urlsplit(url)
        is_http_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_http_url = False
    if not is_http_url:
        raise BundlerError("--upload takes a presigned https:// URL; put it in quotes")
    if headers := _list_signed_headers(url):
        raise BundlerError(
            f"the --upload URL is signed for headers that cannot be sent ({', '.join(headers)}); "
            "ask for a URL that signs only `host`"
        )


def _list_signed_headers(url: str) -> list[str]:
    """Return the headers other than Host that a request to the presigned `url` must contain."""
    query = {name.lower(): value.lower() for name, value in parse_qsl(urlsplit(url).query)}
    headers = query.get("x-amz-signedheaders", "host").split(";")
    if "awsaccesskeyid" in query:  # Signature Version 2 has no list, but copies them to the query
        headers += [name for name in ("content-type", "content-md5") if name in query]
    return [name for name in headers if name != "host"]


def upload_bundle(output: OutputFile, url: str, progress: ProgressCallback) -> None:
    """PUT the file `output` to `url`."""
    size = output.path.stat().st_size
    try:
        put_with_retries(
            url, UploadBody(lambda: output.path.open("rb"), range(size), size, progress)
        )
    except UploadError as error:
        fix_hint = "" if error.is_transient else "; ask for a new URL"
        raise UploadError(
            f"the upload failed: {error}{fix_hint}. The bundle is still at {output.path}"
        ) from error


def put_with_retries(url: str, body: UploadBody) -> HttpResponse:
    """PUT `body` to `url`, retrying after transient failures. Raise `UploadError` if it fails."""
    for delay_seconds in (*_RETRY_DELAYS_SECONDS, None):
        try:
            response = _send_put_request(url, body)
        except NetworkError as error:
            reason = str(error)
        else:
            if 200 <= response.status < 300:
                return response
            match = re.search(rb"<Code>([A-Za-z]{1,60})</Code>", response.body)
            code = match[1].decode() if match else ""
            reason = f"the server answered {response.status} {code}".rstrip()
            if response.status not in _TRANSIENT_STATUSES and code not in _TRANSIENT_CODES:
                raise UploadError(reason)
        if delay_seconds:
            time.sleep(delay_seconds)
    raise UploadError(reason, is_transient=True)


def _send_put_request(url: str, body: UploadBody) -> HttpResponse:
    """PUT `body` to `url`, following at most one 307 redirect.

    S3 redirects requests for a new bucket to the bucket's region.
    """

    send_put = partial(
        send_request,
        "PUT",
        headers={},
        timeout_seconds=_IDLE_TIMEOUT_SECONDS,
        max_bytes=1 << 20,
        body=body,
    )
    response = send_put(url)
    if response.status == 307 and (
        target := resolve_redirect(url, response.headers.get("Location", ""))
    ):
        return send_put(target)
    return response


def resolve_redirect(url: str, location: str) -> str | None:
    """Resolve `location` against `url`, or return None if the redirect is not allowed.

    A redirect must keep the scheme, and either keep the host or go from S3 to S3.
    """
    with suppress(ValueError):
        source_parts = urlsplit(url)
        target_parts = urlsplit(urljoin(url, location))
        is_s3 = all(
            _S3_HOST.fullmatch(parts.hostname or "") for parts in (source_parts, target_parts)
        )
        if (
            location
            and target_parts.scheme == source_parts.scheme
            and (is_s3 or target_parts.hostname == source_parts.hostname)
        ):
            return target_parts.geturl()
    return None
