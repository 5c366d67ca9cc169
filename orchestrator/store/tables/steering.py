"""Messages to running tasks."""

from sqlalchemy import UniqueConstraint
from sqlmodel import Field, SQLModel

from orchestrator.store.tables.columns import big


class SteerRow(SQLModel, table=True):
    """One that has not joined when its response ends is thereby handed back."""

    __tablename__ = "steers"
    __table_args__ = (UniqueConstraint("response_id", "number", name="steer_once"),)

    id: str = Field(primary_key=True)
    response_id: str
    number: int
    text: str
    user: str | None
    key_id: str | None  # Revoking it withholds the message.
    idempotency_key: str | None
    created_at: int = big()
    joined_at: int | None = big(default=None)
