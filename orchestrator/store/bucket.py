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
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from urllib3.exceptions import HTTPError

from orchestrator.settings.storage import StorageSettings
from orchestrator.store.database import StoreError, StoreOutage

log = structlog.get_logger()

UNREACHABLE = "the object store is unavailable"
PART_BYTES = 16 << 20
_FAILURES: tuple[type[Exception], ...] = (BotoCoreError, ClientError, HTTPError)
# What the chain lets through as it renews: from a token's file, a helper's output, or credentials that stay expired.
_CHAIN_FAILURES = (OSError, ValueError, RuntimeError)
_PATIENCE = Config(connect_timeout=3, read_timeout=5, retries={"mode": "standard", "total_max_attempts": 2})
_CLIENT = Config(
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
        if settings.s3_ca_file and not settings.s3_ca_file.is_file():
            raise StoreError(f"storage.s3_ca_file: there is no file {settings.s3_ca_file}.")
        self._name = settings.s3_bucket
        self._prefix = "".join(f"{part}/" for part in settings.s3_prefix.split("/") if part)
        # Each of the SDK's options keeps its default, whatever AWS_ variables and ~/.aws say.
        options = {name: (None, None, *rest) for name, (_, _, *rest) in BOTOCORE_DEFAUT_SESSION_VARIABLES.items()}
        options |= dict.fromkeys(("config_file", "credentials_file"), (None, None, os.devnull, None))
        session = botocore.session.Session(options)
        if settings.s3_default_credentials:
            _use_default_credentials(session, settings.s3_region)
            self._failures = _FAILURES + _CHAIN_FAILURES
        else:
            assert settings.s3_access_key and settings.s3_secret_key
            keys = (settings.s3_access_key, settings.s3_secret_key)
            session.set_credentials(*(key.get_secret_value() for key in keys))
            self._failures = _FAILURES
        self._client = boto3.Session(botocore_session=session).client(
            "s3",
            endpoint_url=settings.s3_url,
            region_name=settings.s3_region,
            verify=str(settings.s3_ca_file) if settings.s3_ca_file else True,
            config=_PATIENCE.merge(_CLIENT),
        )

    def get(self, key: str, start: int, size: int) -> bytes:
        """Shorter than `size` where the object ends. Raises `FileNotFoundError`."""
        with self._as_unavailable():
            try:
                reply = self._client.get_object(**self._place(key), Range=f"bytes={start}-{start + size - 1}")
            except ClientError as error:
                if _code(error) == "InvalidRange":
                    return b""
                if _code(error) != "NoSuchKey":
                    raise
            else:
                with closing(reply["Body"]) as body:
                    return bytes(body.read())
        raise FileNotFoundError(key)

    def put(self, key: str, data: bytes) -> None:
        with self._as_unavailable():
            self._client.put_object(**self._place(key), Body=data)

    def upload(self, key: str, file: IO[bytes]) -> None:
        with self._as_unavailable():
            self._client.upload_fileobj(file, **self._place(key), Config=_TRANSFER)

    def remove(self, key: str) -> None:
        with self._as_unavailable():
            self._client.delete_object(**self._place(key))

    def listing(self, folder: str) -> Iterator[tuple[str, float]]:
        """The rest of each key that starts with `folder`, and when it was written."""
        prefix = self._prefix + folder
        with self._as_unavailable():
            for page in self._client.get_paginator("list_objects_v2").paginate(Bucket=self._name, Prefix=prefix):
                for found in page.get("Contents", ()):
                    if not found["Key"].endswith("/"):  # Some servers list folders.
                        yield found["Key"].removeprefix(prefix), found["LastModified"].timestamp()

    def close(self) -> None:
        self._client.close()

    def _place(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._name, "Key": self._prefix + key}

    @contextmanager
    def _as_unavailable(self) -> Iterator[None]:
        try:
            yield
        except self._failures as error:
            log.warning("the object store failed", reason=str(error))
            raise StoreOutage(UNREACHABLE) from error


def _code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))


def _use_default_credentials(session: botocore.session.Session, region: str) -> None:
    """The SDK's chain, from a session of its own: the environment says who we are, and nothing else."""
    try:
        ambient = botocore.session.Session()
        ambient.set_config_variable("region", region)  # STS is asked there too.
        ambient.set_default_client_config(_PATIENCE)
        session.register_component("credential_provider", ambient.get_component("credential_provider"))
        if (found := session.get_credentials()) is None:
            raise NoCredentialsError
        found.get_frozen_credentials()
    except _FAILURES + _CHAIN_FAILURES as error:
        raise StoreError(f"storage.s3_default_credentials: the SDK has no credentials ({error}).") from None
