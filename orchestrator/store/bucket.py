"""An S3 bucket, under one prefix. These calls block."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import IO, Any

import boto3
import botocore.session
import structlog
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.configprovider import BOTOCORE_DEFAUT_SESSION_VARIABLES
from botocore.exceptions import BotoCoreError, ClientError
from urllib3.exceptions import HTTPError

from orchestrator.settings.storage import StorageSettings
from orchestrator.store.database import StoreError, StoreOutage

log = structlog.get_logger()

UNREACHABLE = "the object store is unavailable"
PART_BYTES = 16 << 20
_CLIENT = Config(
    connect_timeout=3,
    read_timeout=5,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=64,
    proxies={},
    s3={"addressing_style": "path"},
    # Not every S3 server takes the newer checksums. The signature or TLS covers the bytes.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_TRANSFER = TransferConfig(
    multipart_threshold=PART_BYTES,
    multipart_chunksize=PART_BYTES,
    use_threads=False,
    preferred_transfer_client="classic",
)


class Bucket:
    def __init__(self, settings: StorageSettings) -> None:
        assert settings.s3_access_key and settings.s3_secret_key
        if settings.s3_ca_file and not settings.s3_ca_file.is_file():
            raise StoreError(f"storage.s3_ca_file: there is no file {settings.s3_ca_file}.")
        self._name = settings.s3_bucket
        self._prefix = "".join(f"{part}/" for part in settings.s3_prefix.split("/") if part)
        # Each of the SDK's options keeps its default, whatever AWS_ variables and ~/.aws say.
        options = {name: (None, None, *rest) for name, (_, _, *rest) in BOTOCORE_DEFAUT_SESSION_VARIABLES.items()}
        options |= dict.fromkeys(("config_file", "credentials_file"), (None, None, os.devnull, None))
        self._client = boto3.Session(botocore_session=botocore.session.Session(options)).client(
            "s3",
            endpoint_url=settings.s3_url,
            region_name=settings.s3_region,
            aws_access_key_id=settings.s3_access_key.get_secret_value(),
            aws_secret_access_key=settings.s3_secret_key.get_secret_value(),
            verify=str(settings.s3_ca_file) if settings.s3_ca_file else True,
            config=_CLIENT,
        )

    def get(self, key: str, start: int, size: int) -> bytes:
        """Shorter than `size` where the object ends. Raises `FileNotFoundError`."""
        with _as_unavailable():
            try:
                reply = self._client.get_object(**self._place(key), Range=f"bytes={start}-{start + size - 1}")
            except ClientError as error:
                if _code(error) == "NoSuchKey":
                    raise FileNotFoundError(key) from None
                if _code(error) == "InvalidRange":
                    return b""
                raise
            with closing(reply["Body"]) as body:
                return bytes(body.read())

    def put(self, key: str, data: bytes) -> None:
        with _as_unavailable():
            self._client.put_object(**self._place(key), Body=data)

    def upload(self, key: str, file: IO[bytes]) -> None:
        with _as_unavailable():
            self._client.upload_fileobj(file, **self._place(key), Config=_TRANSFER)

    def remove(self, key: str) -> None:
        with _as_unavailable():
            self._client.delete_object(**self._place(key))

    def listing(self, folder: str) -> Iterator[tuple[str, float]]:
        """The rest of each key that starts with `folder`, and when it was written."""
        prefix = self._prefix + folder
        with _as_unavailable():
            for page in self._client.get_paginator("list_objects_v2").paginate(Bucket=self._name, Prefix=prefix):
                for found in page.get("Contents", ()):
                    if not found["Key"].endswith("/"):  # Some servers list folders.
                        yield found["Key"].removeprefix(prefix), found["LastModified"].timestamp()

    def close(self) -> None:
        self._client.close()

    def _place(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._name, "Key": self._prefix + key}


def _code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))


@contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, ClientError, HTTPError) as error:
        log.warning("the object store failed", reason=str(error))
        raise StoreOutage(UNREACHABLE) from error
