"""Requests that wait for a person's decision."""

from sqlalchemy import Index
from sqlmodel import Field, SQLModel

from orchestrator.store.tables.columns import big


class ApprovalRow(SQLModel, table=True):
    __tablename__ = "approvals"
    __table_args__ = (
        Index("approvals_by_tenant", "tenant", "created_at_ns"),
        Index("approvals_by_state", "tenant", "state", "created_at_ns"),
    )

    id: str = Field(primary_key=True)
    tenant: str
    session_id: str = Field(index=True)
    response_id: str = Field(index=True)
    user: str | None  # Who sent the task.
    created_at_ns: int = big()
    expires_at: int = big()

    kind: str
    target: str
    preview: str
    rule: str
    other_person: bool
    request_hash: str
    configuration: str  # A digest of the harness and the rules, as they were.
    sealed_reply: str = ""  # The model's, until it is given to the CLI.

    state: str = "pending"  # Of `approvals/life.py`.
    is_told: bool = False  # A refusal has reached the agent, so the same request would be a new one.
    # How the wait ended. These never change again.
    decision: str | None = None
    decided_at_ns: int | None = big(default=None)
    reason: str = ""
    decider_user: str | None = None
    decider_key: str | None = None  # As the audit record names it.
    decider_key_id: str | None = None
