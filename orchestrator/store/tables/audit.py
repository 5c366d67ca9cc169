"""The audit record."""

from sqlalchemy import Index, text
from sqlmodel import Field, SQLModel

from orchestrator.store.tables.columns import big

# A query must spell these the same way to use their indexes.
IS_TASK_START = "kind = 'task_start'"
BY_TIME_ALONE = "at_ms != -1"  # Always true. Without it, SQLite would prefer that index to a narrower one.


def _index(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


class AuditRow(SQLModel, table=True):
    __tablename__ = "audit"
    __table_args__ = (
        _index("audit_by_time", "tenant", "at_ms", where=BY_TIME_ALONE),
        Index("audit_by_kind", "tenant", "kind", "at_ms"),
        *(
            _index(f"audit_by_{name}", "tenant", name, "at_ms", where=f"{name} IS NOT NULL")
            for name in ("actor", "owner", "host")
        ),
        _index("audit_task_starts", "chain", "at_ms", where=IS_TASK_START),
        _index("audit_with_content", "content_of", "number", where="content_of IS NOT NULL"),
    )

    chain: str = Field(primary_key=True)
    number: int = Field(primary_key=True)
    tenant: str
    entry: str
    mac: str

    # Copies from `entry`, to search by. The MAC does not cover them, so they are checked against it.
    at_ms: int | None = big(default=None)
    kind: str | None = None
    actor: str | None = None
    owner: str | None = None
    host: str | None = None

    content_of: str | None = None  # The response, while there is content.
    seal: str | None = None  # Vouches for content that the server has masked or erased since its digest was taken.
    content: str | None = None  # Last, so that SQLite reads the others without it.


class AuditContentRow(SQLModel, table=True):
    """A response whose entries have content, and what is still to be done to that."""

    __tablename__ = "audit_contents"
    __table_args__ = (
        _index("audit_contents_deleted", "tenant", "deleted_at", where="deleted_at IS NOT NULL"),
        _index("audit_contents_to_mask", "response_id", where="sealed_answers IS NOT NULL"),
    )

    response_id: str = Field(primary_key=True)
    session_id: str = Field(index=True)
    tenant: str
    deleted_at: float | None = None
    sealed_answers: str | None = None  # Until secret answers that came later have been masked.


class AuditKeepingRow(SQLModel, table=True):
    """How long a tenant keeps content after its deletion. A copy of the setting, which has to outlast the tenant."""

    __tablename__ = "audit_keeping"

    tenant: str = Field(primary_key=True)
    seconds: float


class AuditUnsentRow(SQLModel, table=True):
    """An entry that the log collector has yet to take. A cursor would pass over entries that commit late."""

    __tablename__ = "audit_unsent"

    chain: str = Field(primary_key=True)
    number: int = Field(primary_key=True)
