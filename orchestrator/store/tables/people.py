"""Who may call."""

from sqlmodel import Field, SQLModel

from orchestrator.store.tables.columns import big


class KeyRow(SQLModel, table=True):
    __tablename__ = "keys"

    id: str = Field(primary_key=True)
    tenant: str
    name: str
    digest: str = Field(unique=True)
    created_at: int = big()
    revoked_at: int | None = big(default=None)
    successor: str | None = None  # The key that has taken over its streams, tasks and links.
