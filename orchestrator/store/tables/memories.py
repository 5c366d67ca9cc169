"""Memories: the tree, who may use it, and its records. The times of a record are in microseconds."""

from typing import Any, Literal

from sqlalchemy import Index, String, UniqueConstraint, text
from sqlmodel import Field, SQLModel

from orchestrator.store.tables.columns import Json, big, json_column

Status = Literal["active", "superseded", "forgotten"]


def _where_set(name: str, *columns: str, column: str) -> Index:
    condition = text(f"{column} IS NOT NULL")
    return Index(name, *columns, sqlite_where=condition, postgresql_where=condition)


class MemoryRow(SQLModel, table=True):
    __tablename__ = "memories"
    __table_args__ = (_where_set("memories_to_erase", "deleted_at", column="deleted_at"),)

    id: str = Field(primary_key=True)
    tenant: str = Field(index=True)
    parent_id: str | None = Field(default=None, index=True)
    name: str
    description: str = ""
    restricted: bool = False
    created_at_ms: int = big()
    updated_at_ms: int = big()
    records: int = big(default=0)  # That are active.
    versions: int = big(default=0)  # That were ever written.
    last_written_at: int = big(default=0)
    deleted_at: int | None = big(default=None)  # Its records are still to be erased.


class GrantRow(SQLModel, table=True):
    __tablename__ = "memory_grants"
    __table_args__ = (
        UniqueConstraint("memory_id", "principal", name="grant_once"),
        Index("memory_grants_by_principal", "tenant", "principal"),
    )

    id: str = Field(primary_key=True)
    tenant: str
    memory_id: str
    principal: str
    privileges: list[str] = json_column()
    given_by: str | None = None  # The member who gave it. None for an admin.


class HarnessMemoryRow(SQLModel, table=True):
    __tablename__ = "harness_memories"

    harness_id: str = Field(primary_key=True)
    tenant: str = Field(index=True)
    default_memory_id: str | None = None
    observe: bool = True


class VersionRow(SQLModel, table=True):
    """One version of a record. The large columns come last, where SQLite need not read past them."""

    __tablename__ = "memory_versions"
    __table_args__ = (
        UniqueConstraint("record_id", "version", name="version_once"),
        Index("memory_versions_by_status", "memory_id", "status", "standing", "written_at"),
        _where_set("memory_versions_by_fact", "memory_id", "fact_key", "status", "starts_at", column="fact_key"),
        _where_set("memory_versions_by_digest", "memory_id", "digest", column="digest"),
        _where_set("memory_versions_by_turn", "session_id", "response_id", column="session_id"),
    )

    # No two versions of a site share it, so it is also their key and their order.
    written_at: int = Field(default=0, primary_key=True, sa_column_kwargs={"autoincrement": False})
    tenant: str
    memory_id: str
    record_id: str
    version: int = 1
    status: Status = Field(default="active", sa_type=String)
    invalidated_at: int | None = big(default=None)
    valid_from: int | None = big(default=None)
    valid_to: int | None = big(default=None)
    size: int = big(default=0)
    by_person: bool = False
    standing: bool = False
    fact_key: str | None = None  # Facts that share it hold one at a time.
    starts_at: int | None = big(default=None)  # Of such a fact.
    digest: str | None = None  # Of an episode, which is not stored twice.
    session_id: str | None = None  # Of the turn that an episode tells of, and is erased with.
    response_id: str | None = None
    type: str
    title: str | None = None
    written_by: Json = json_column()
    blobs: dict[str, str] = json_column(default_factory=dict)  # By the id of each kept file.
    refers_to: list[Json] = json_column(default_factory=list)
    attributes: Json = json_column(default_factory=dict)
    content: list[Any] = json_column(default_factory=list)


class TermsRow(SQLModel, table=True):
    """What a version is found by. The migration has each database keep its own full-text index of `terms`."""

    __tablename__ = "memory_terms"
    __table_args__ = (Index("memory_terms_by_tenant", "tenant", "written_at"),)

    written_at: int = Field(primary_key=True, sa_column_kwargs={"autoincrement": False})
    tenant: str
    memory_id: str
    place: int = big()  # Among its memory's versions.
    words: int
    status: Status = Field(sa_type=String)
    invalidated_at: int | None = big(default=None)
    terms: str


class LinkRow(SQLModel, table=True):
    """A reference of a record's latest version, so that it can be found from its target."""

    __tablename__ = "memory_links"
    __table_args__ = (Index("memory_links_by_target", "tenant", "target_id", "contradicts", "record_id"),)

    record_id: str = Field(primary_key=True)
    target_id: str = Field(primary_key=True)
    tenant: str
    memory_id: str  # Of the record.
    contradicts: bool


class MemoryWriteRow(SQLModel, table=True):
    """A write that came with an idempotency key. It holds digests and ids, and no content."""

    __tablename__ = "memory_writes"

    tenant: str = Field(primary_key=True)
    key: str = Field(primary_key=True)
    digest: str
    result: Json = json_column()
    created_at: int = big(index=True)
