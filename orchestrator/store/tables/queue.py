"""Tasks that wait for room."""

from sqlalchemy import Index
from sqlmodel import Field, SQLModel

from orchestrator.store.tables.columns import big


class QueueRow(SQLModel, table=True):
    """Marks an unfinished turn as not yet started. It repeats what choosing the next one needs, to stay small."""

    __tablename__ = "queue"
    __table_args__ = (Index("queue_by_line", "tenant", "user", "number"),)

    response_id: str = Field(primary_key=True)
    session_id: str
    tenant: str
    user: str  # Empty for a key that has none.
    number: int = big()  # Its order among that user's.
    key_id: str | None = None
    queued_at: float
    cancelled: bool = False
