"""Who may call, and who may see another's session."""

from sqlalchemy import Index, String
from sqlmodel import Field, SQLModel

from orchestrator.settings.people import Access, Role
from orchestrator.store.tables.columns import big


class UserRow(SQLModel, table=True):
    """Made with their first key or sign-in."""

    __tablename__ = "users"

    tenant: str = Field(primary_key=True)
    name: str = Field(primary_key=True)
    created_at: int = big()
    disabled_at: int | None = big(default=None)


class KeyRow(SQLModel, table=True):
    __tablename__ = "keys"
    __table_args__ = (Index("keys_by_user", "tenant", "user"),)

    id: str = Field(primary_key=True)
    tenant: str
    name: str
    digest: str = Field(unique=True)
    created_at: int = big()
    revoked_at: int | None = big(default=None)
    successor: str | None = None  # The key that has taken over its streams, tasks and links.
    user: str | None = None
    role: Role = Field(default="admin", sa_type=String, sa_column_kwargs={"server_default": "admin"})
    expires_at: int | None = big(default=None)


class CollaboratorRow(SQLModel, table=True):
    """A user with whom a session is shared."""

    __tablename__ = "collaborators"
    __table_args__ = (Index("collaborators_by_user", "tenant", "user"),)

    session_id: str = Field(primary_key=True)
    user: str = Field(primary_key=True)
    tenant: str
    access: Access = Field(sa_type=String)
    created_at: int = big()
