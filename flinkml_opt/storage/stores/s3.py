"""Amazon S3 and the stores that speak its protocol, through boto3."""

import errno
from collections.abc import Mapping
from typing import IO, Any

from flinkml_opt.errors import UsageError, needs_extra
from flinkml_opt.storage.base import FileInfo
from flinkml_opt.storage.settings import Settings
from flinkml_opt.storage.stores.base import (
    NO_ANSWER,
    REQUESTS_AT_ONCE,
    TIMEOUT_SECONDS,
    Range,
    Store,
    size_in,
    split_url,
)

with needs_extra("s3"):
    import boto3
    from boto3.s3.transfer import TransferConfig
    from botocore import exceptions
    from botocore.config import Config

ENVIRONMENT = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE"),
    *("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_DEFAULT_REGION"),
)
# Larger files go in parts, on several connections.
_PART_BYTES = 16 << 20
_IN_PARTS = TransferConfig(multipart_threshold=_PART_BYTES, multipart_chunksize=_PART_BYTES)
# S3 answers these with 400.
_STATUS_OF_CODE = {"RequestTimeout": 408, "InvalidBucketName": 404}
_BROKEN_CONNECTION = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)


def connect(scheme: str, settings: Mapping[str, Any]) -> Store:
    config = Config(
        connect_timeout=TIMEOUT_SECONDS,
        read_timeout=TIMEOUT_SECONDS,
        retries={"total_max_attempts": 1},
        max_pool_connections=8 * REQUESTS_AT_ONCE,
    )
    try:
        client = boto3.session.Session().client(
            "s3", api_version=settings.get("s3_api_version"), config=config, **_client_arguments(settings)
        )
    except (ValueError, exceptions.BotoCoreError) as error:
        raise UsageError(f"cannot use S3 with these settings: {error}") from error
    return S3(client)


def _client_arguments(settings: Mapping[str, Any]) -> dict[str, Any]:
    if "aws_credentials_secret_manager" in settings:
        from apache_beam.io.aws.clients.client_options import get_client_kwargs
        from apache_beam.options.pipeline_options import S3Options

        return dict(get_client_kwargs(dict(settings), S3Options))
    given = Settings(settings).of_s3()
    return {
        **{f"aws_{name}": given[name] for name in ("access_key_id", "secret_access_key", "session_token")},
        "endpoint_url": given["endpoint_url"],
        "region_name": given["region_name"],
        "use_ssl": not given["disable_ssl"],
        "verify": {"true": True, "false": False}.get(str(given["verify"]).lower(), given["verify"]),
    }


class S3(Store):
    def __init__(self, client: Any) -> None:
        self._client = client

    def explain(self, error: Exception) -> tuple[int | None, str]:
        if isinstance(error, exceptions.ClientError):
            status = error.response["ResponseMetadata"].get("HTTPStatusCode")
            code, message = (error.response["Error"].get(name) for name in ("Code", "Message"))
            if code == "403":  # the answer to a HEAD gives no reason
                message = "the credentials are wrong, or do not allow this"
            return _STATUS_OF_CODE.get(code, status), f"{message} ({code})"
        if isinstance(error, exceptions.NoCredentialsError):
            return None, "there are no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        if isinstance(error, exceptions.ParamValidationError):
            return 404, "no bucket or object can have such a name"
        return NO_ANSWER if isinstance(error, _BROKEN_CONNECTION) else None, str(error)

    def listing(self, prefix: str) -> list[FileInfo]:
        bucket, key = _address(prefix).values()
        # The paginator goes on while a page is marked as truncated, even an empty one.
        return [
            FileInfo(f"s3://{bucket}/{item['Key']}", item["Size"], item["LastModified"].timestamp())
            for page in self._client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=key)
            for item in _contents(page)
        ]

    def info(self, url: str) -> FileInfo:
        head = self._client.head_object(**_address(url))
        return FileInfo(url, head["ContentLength"], head["LastModified"].timestamp())

    def get(self, url: str, start: int, end: int | None) -> Range:
        wanted = {} if end is None else {"Range": f"bytes={start}-{end - 1}"}
        try:
            answer = self._client.get_object(**_address(url), **wanted)
        except exceptions.ClientError as error:
            if self.explain(error)[0] != 416:  # the file ends before `start`, as an empty one does
                raise
            return Range(b"", self.info(url).size, "")
        content = answer["Body"].read()
        headers = answer["ResponseMetadata"]["HTTPHeaders"]
        return Range(content, size_in(headers, content), headers.get("etag", ""))

    def put(self, url: str, content: IO[bytes], size: int, *, private: bool) -> None:
        if size <= _PART_BYTES:
            self._client.put_object(Body=content.read(), **_address(url))
        else:
            self._client.upload_fileobj(content, **_address(url), Config=_IN_PARTS)

    def move(self, source: str, target: str) -> None:
        self._client.copy(_address(source), **_address(target), Config=_IN_PARTS)

    def delete(self, url: str) -> None:
        self._client.delete_object(**_address(url))


def _address(url: str) -> dict[str, str]:
    return dict(zip(("Bucket", "Key"), split_url(url, "s3://BUCKET/KEY"), strict=True))


def _contents(page: dict[str, Any]) -> Any:
    if page.get("IsTruncated") and not page.get("NextContinuationToken"):
        raise OSError(errno.EIO, "the store cut its listing short, and did not say where it goes on")
    return page.get("Contents", ())
