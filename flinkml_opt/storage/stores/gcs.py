"""Google Cloud Storage, through its own client."""

import os
from collections.abc import Mapping
from typing import IO, Any

import requests
import urllib3

from flinkml_opt.errors import needs_extra
from flinkml_opt.storage.base import FileInfo
from flinkml_opt.storage.stores.base import (
    NO_ANSWER,
    REQUESTS_AT_ONCE,
    TIMEOUT_SECONDS,
    Range,
    Store,
    size_in,
    split_url,
)

with needs_extra("gcs"):
    import google.auth
    from google.api_core.exceptions import GoogleAPICallError, from_http_response
    from google.auth import impersonated_credentials
    from google.auth.credentials import AnonymousCredentials
    from google.auth.transport.requests import AuthorizedSession
    from google.cloud import storage

ENVIRONMENT = ("GOOGLE_APPLICATION_CREDENTIALS", "STORAGE_EMULATOR_HOST")
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_ONCE: dict[str, Any] = {"timeout": TIMEOUT_SECONDS, "retry": None}
_BROKEN_CONNECTION = (
    requests.RequestException,
    urllib3.exceptions.HTTPError,
    google.auth.exceptions.TransportError,
)


def connect(scheme: str, settings: Mapping[str, Any]) -> Store:
    return GoogleCloudStorage(_credentials(settings), settings)


def _credentials(settings: Mapping[str, Any]) -> Any:
    if settings.get("no_auth") or os.environ.get("STORAGE_EMULATOR_HOST"):
        return AnonymousCredentials()
    scopes = settings.get("gcp_oauth_scopes", _SCOPES)
    try:
        credentials, _ = google.auth.default(scopes)
    except google.auth.exceptions.DefaultCredentialsError:
        return AnonymousCredentials()  # as in Beam: a public bucket needs none, and any other says so
    if chain := settings.get("impersonate_service_account"):
        *delegates, account = chain.split(",")
        return impersonated_credentials.Credentials(credentials, account, scopes, delegates)
    return credentials


class GoogleCloudStorage(Store):
    def __init__(self, credentials: Any, settings: Mapping[str, Any]) -> None:
        self._headers = dict(settings.get("gcs_custom_audit_entries", {}))
        self._client = storage.Client(settings.get("project"), credentials, extra_headers=self._headers)
        self._session = AuthorizedSession(credentials)
        self._session.mount("https://", requests.adapters.HTTPAdapter(pool_maxsize=8 * REQUESTS_AT_ONCE))

    def explain(self, error: Exception) -> tuple[int | None, str]:
        if isinstance(error, GoogleAPICallError):
            return error.code, error.message
        return NO_ANSWER if isinstance(error, _BROKEN_CONNECTION) else None, str(error)

    def listing(self, prefix: str) -> list[FileInfo]:
        bucket, name = split_url(prefix, "gs://BUCKET/NAME")
        return [_info(blob) for blob in self._client.list_blobs(bucket, prefix=name, **_ONCE)]

    def info(self, url: str) -> FileInfo:
        blob = self._blob(url)
        blob.reload(**_ONCE)
        return _info(blob)

    def get(self, url: str, start: int, end: int | None) -> Range:
        # The client's own download does not tell the size of the whole, which would take a second request.
        headers = {**self._headers, "Accept-Encoding": "gzip"}  # or GCS would unpack such an object
        if end is not None:
            headers["Range"] = f"bytes={start}-{end - 1}"
        address = f"{self._client.api_endpoint}/download/storage/v1{self._blob(url).path}?alt=media"
        with self._session.get(address, headers=headers, timeout=TIMEOUT_SECONDS, stream=True) as answer:
            if answer.status_code == 416:  # the file ends before `start`, as an empty one does
                return Range(b"", self.info(url).size, "")
            if not answer.ok:
                raise from_http_response(answer)
            content = answer.raw.read(decode_content=False)
        size, version = size_in(answer.headers, content), answer.headers.get("x-goog-generation", "")
        return Range(content if answer.status_code == 206 else content[start:end], size, version)

    def put(self, url: str, content: IO[bytes], size: int, *, private: bool) -> None:
        self._blob(url).upload_from_file(content, size=size, **_ONCE)

    def move(self, source: str, target: str) -> None:
        copy, original = self._blob(target), self._blob(source)
        token = copy.rewrite(original, **_ONCE)[0]
        while token:
            token = copy.rewrite(original, token, **_ONCE)[0]

    def delete(self, url: str) -> None:
        self._blob(url).delete(**_ONCE)

    def _blob(self, url: str) -> Any:
        bucket, name = split_url(url, "gs://BUCKET/NAME")
        return self._client.bucket(bucket).blob(name)


def _info(blob: Any) -> FileInfo:
    return FileInfo(f"gs://{blob.bucket.name}/{blob.name}", blob.size, blob.updated.timestamp())
