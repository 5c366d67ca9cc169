"""What finds a chat its session, and a retry its task. Both hold keyed digests, and none of the text."""

from sqlalchemy import Index
from sqlmodel import Field, SQLModel

from orchestrator.store.tables.columns import big


class ChatRow(SQLModel, table=True):
    """A turn that answered a chat."""

    __tablename__ = "chats"
    __table_args__ = (Index("chats_by_history", "asked", "answer"),)

    response_id: str = Field(primary_key=True)
    session_id: str = Field(index=True)
    origin: str  # The session in which its chat began.
    asked: str  # Whose chat it is, its harness, and its messages until then.
    exact: str  # All that was sent, to choose between chats that look alike.
    setup: str | None = None  # The repository and the environment that its chat began with.
    answer: str | None = None  # None unless its client was given the whole of one.
    created_at_ns: int = big()


class AttemptRow(SQLModel, table=True):
    """A request whose client may send it again with no key of its own."""

    __tablename__ = "attempts"

    key: str = Field(primary_key=True)  # Its task's idempotency key.
    tenant: str
    request: str = Field(index=True)
    number: int  # Of its latest attempt.
    sent_at: float = Field(index=True)
    boot: int | None = None  # Of the replica that it came to. None if its client left with no answer.
    due_by: float = 0  # If it was refused or its client left, that will have come back by then.
    answered_at: float | None = None  # To a client that was still connected.
