"""Where the database and the content are kept, if not in the data folder."""

import re
from pathlib import Path
from typing import Self

from pydantic import Field, SecretStr, field_validator, model_validator

from orchestrator.settings.section import Section
from orchestrator.settings.web import HeaderValue, Url

_REQUIRED = ("database_url", "s3_url", "s3_bucket", "master_key")
_KEYS = ("s3_access_key", "s3_secret_key")


class StorageSettings(Section):
    database_url: SecretStr | None = None
    listen_url: SecretStr | None = None  # The same database, past a pooler in transaction mode.
    s3_url: Url | None = None
    s3_bucket: str | None = Field(default=None, pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{1,254}$")
    s3_prefix: str = Field(default="", pattern=r"^[A-Za-z0-9/_-]{0,200}$")
    s3_region: str = Field(default="us-east-1", pattern=r"^[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?$")
    s3_access_key: HeaderValue | None = None
    s3_secret_key: HeaderValue | None = None
    s3_default_credentials: bool = False  # Whatever the SDK finds on this machine.
    s3_ca_file: Path | None = None
    master_key: SecretStr | None = None

    @property
    def shared(self) -> bool:
        return self.database_url is not None

    @field_validator("database_url", "listen_url")
    @classmethod
    def _postgresql(cls, url: SecretStr | None) -> SecretStr | None:
        if url is None:
            return None
        if not (text := url.get_secret_value().strip()).startswith(("postgresql://", "postgres://")):
            raise ValueError("expected postgresql://USER:PASSWORD@HOST/DATABASE")
        return SecretStr(text)

    @field_validator("master_key")
    @classmethod
    def _hexadecimal(cls, key: SecretStr | None) -> SecretStr | None:
        if key is None:
            return None
        if not re.fullmatch(r"[0-9a-f]{64}", text := key.get_secret_value().lstrip("\ufeff").strip().lower()):
            raise ValueError("expected 64 hexadecimal digits, as `openssl rand -hex 32` prints")
        return SecretStr(text)

    @model_validator(mode="after")
    def _all_or_none(self) -> Self:
        if self.listen_url and not self.database_url:
            raise ValueError("listen_url needs database_url")
        if self.s3_default_credentials and (self.s3_access_key or self.s3_secret_key):
            raise ValueError("s3_default_credentials takes the place of s3_access_key and s3_secret_key")
        required = _REQUIRED if self.s3_default_credentials else _REQUIRED + _KEYS
        missing = [name for name in required if getattr(self, name) is None]
        if missing and (len(missing) < len(required) or self.s3_default_credentials):
            instead = ", or s3_default_credentials for the last two" if set(_KEYS) <= set(missing) else ""
            raise ValueError(f"PostgreSQL and S3 go together, and also need {', '.join(missing)}{instead}")
        return self
