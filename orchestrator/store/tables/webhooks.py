"""Calls that are owed to receivers."""

from sqlalchemy import Index, String
from sqlmodel import Field, SQLModel

from orchestrator.protocol.answers.webhooks import DeliveryFailure, DeliveryState
from orchestrator.store.tables.columns import big, json_column


class WebhookRow(SQLModel, table=True):
    __tablename__ = "webhooks"

    id: str = Field(primary_key=True)
    tenant: str = Field(index=True)
    user: str | None  # It hears of what this member may see. None for everything of the tenant.
    key_id: str | None  # That last set its URL. Nothing is sent once that has ended.
    name: str
    event_types: list[str] = json_column()
    sealed_target: str = ""  # Its URL, which may hold a token, and its secrets.
    created_at: int = big()
    updated_at: int = big(default=0)


class DeliveryRow(SQLModel, table=True):
    """One event for one endpoint. It holds ids, and no content."""

    __tablename__ = "deliveries"
    __table_args__ = (
        Index("deliveries_by_endpoint", "webhook_id", "id"),
        Index("deliveries_by_due_time", "webhook_id", "due_at_ms"),
    )

    id: str = Field(primary_key=True)
    webhook_id: str
    tenant: str
    session_id: str | None = Field(index=True)  # A test has none.
    type: str
    object_id: str
    created_at: int = big()

    state: DeliveryState = Field(default="pending", sa_type=String)
    owed_since: int = big()  # This and `attempts` start anew when it is sent again.
    attempts: int = 0
    due_at_ms: int | None = big()  # While it is pending.
    is_claimed: bool = False  # A replica is making an attempt, which counts as lost at `due_at_ms`.
    changed_at: int = big(index=True)
    status_code: int | None = None
    failures: list[DeliveryFailure] = json_column(default_factory=list)
