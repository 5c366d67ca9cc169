"""What an install writes about itself in a manifest's `extensions`. Any package can hold one, so it is checked."""

import hashlib
from contextlib import suppress
from typing import Annotated

from pydantic import BaseModel, Field, StringConstraints, ValidationError

from orchestrator.plugins.documents import Json

NAMESPACE = "local.fumehood"
CITED_NAME = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"


def url_digest(url: str) -> str:
    """Members read a manifest, and are not shown a server's whole URL."""
    return hashlib.sha256(url.encode(errors="replace")).hexdigest()


class Note(BaseModel):
    path: str
    reason: str


class Record(BaseModel):
    source: Annotated[dict[str, str], Field(max_length=10)] = {}
    notes: Annotated[list[Note], Field(max_length=1000)] = []  # What was left out or changed.
    # For each skill that had to take another name, the one that follows `PLUGIN:`.
    renamed: Annotated[dict[str, Annotated[str, StringConstraints(pattern=CITED_NAME)]], Field(max_length=5000)] = {}
    # The `url_digest` of each server that went to the harness's own list, where its credential is sealed.
    sealed_servers: Annotated[dict[str, str], Field(max_length=100)] = {}

    @classmethod
    def of(cls, manifest: Json) -> "Record":
        with suppress(ValidationError):
            return cls.model_validate(manifest.get("extensions", {}).get(NAMESPACE, {}))
        return cls()
