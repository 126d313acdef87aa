"""Azure Blob Storage, through its own client."""

import errno
import functools
import os
import time
from collections.abc import Mapping
from typing import IO, Any

from flinkml_opt.errors import UsageError, needs_extra
from flinkml_opt.storage.base import FileInfo
from flinkml_opt.storage.stores.base import NO_ANSWER, TIMEOUT_SECONDS, Range, Store, split_url

with needs_extra("azure"):
    from azure.core import exceptions
    from azure.storage.blob import BlobServiceClient

ENVIRONMENT = ("AZURE_STORAGE_CONNECTION_STRING",)
_FORM = "azfs://ACCOUNT/CONTAINER/NAME"
_ONCE: dict[str, Any] = {
    "retry_total": 0,
    "connection_timeout": TIMEOUT_SECONDS,
    "read_timeout": TIMEOUT_SECONDS,
}
_BROKEN_CONNECTION = (
    exceptions.ServiceRequestError,
    exceptions.ServiceResponseError,
    exceptions.IncompleteReadError,
)


def connect(scheme: str, settings: Mapping[str, Any]) -> Store:
    return AzureBlobs(settings)


class AzureBlobs(Store):
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._service_of = functools.cache(functools.partial(_service, settings))

    def explain(self, error: Exception) -> tuple[int | None, str]:
        cause = str(error).partition("\n")[0]
        if isinstance(error, _BROKEN_CONNECTION):
            return NO_ANSWER, cause
        return error.status_code if isinstance(error, exceptions.HttpResponseError) else None, cause

    def listing(self, prefix: str) -> list[FileInfo]:
        account, container, name = split_url(prefix, _FORM)
        blobs = self._service_of(account).get_container_client(container).list_blobs(name, ["metadata"])
        return [
            _info(f"azfs://{account}/{container}/{blob.name}{'/' * _is_folder(blob)}", blob) for blob in blobs
        ]

    def info(self, url: str) -> FileInfo:
        blob = self._blob(url).get_blob_properties()
        if _is_folder(blob):
            raise IsADirectoryError(errno.EISDIR, "it is a folder")
        return _info(url, blob)

    def get(self, url: str, start: int, end: int | None) -> Range:
        try:
            wanted = () if end is None else (start, end - start)
            download = self._blob(url).download_blob(*wanted, decompress=False)
        except exceptions.HttpResponseError as error:
            if error.status_code != 416:  # the file ends before `start`, as an empty one does
                raise
            return Range(b"", self.info(url).size, "")
        content = download.readall()
        size = len(content) if end is None else int(download.properties.content_range.rpartition("/")[2])
        return Range(content, size, download.properties.etag)

    def put(self, url: str, content: IO[bytes], size: int, *, private: bool) -> None:
        self._blob(url).upload_blob(content, length=size, overwrite=True, max_concurrency=4)

    def move(self, source: str, target: str) -> None:
        copy = self._blob(target)
        status = copy.start_copy_from_url(self._blob(source).url)["copy_status"]
        while status == "pending":
            time.sleep(0.2)
            status = copy.get_blob_properties().copy.status
        if status != "success":
            raise OSError(f"the copy of {source} ended as {status}")

    def delete(self, url: str) -> None:
        self._blob(url.rstrip("/")).delete_blob()

    def _blob(self, url: str) -> Any:
        account, container, name = split_url(url, _FORM)
        return self._service_of(account).get_blob_client(container, name)


def _service(settings: Mapping[str, Any], account: str) -> Any:
    if text := settings.get("azure_connection_string") or os.environ.get(ENVIRONMENT[0]):
        try:
            return BlobServiceClient.from_connection_string(text, **_ONCE)
        except ValueError as error:
            raise UsageError(f"cannot use Azure's connection string: {error}") from None
    with needs_extra("azure"):
        from azure.identity import DefaultAzureCredential

    identity = settings.get("azure_managed_identity_client_id") or os.environ.get("AZURE_CLIENT_ID")
    endpoint = settings.get("blob_service_endpoint") or f"https://{account}.blob.core.windows.net"
    return BlobServiceClient(endpoint, DefaultAzureCredential(managed_identity_client_id=identity), **_ONCE)


def _is_folder(blob: Any) -> bool:
    """An account with a hierarchical namespace lists its folders as empty blobs."""
    return (blob.metadata or {}).get("hdi_isfolder") == "true"


def _info(url: str, blob: Any) -> FileInfo:
    return FileInfo(url, blob.size, blob.last_modified.timestamp())
