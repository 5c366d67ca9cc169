"""Chats, the queue, steering and webhooks."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    _chats()
    _queue()
    _steering()
    _webhooks()


def _chats() -> None:
    op.create_table(
        "chats",
        sa.Column("response_id", sa.String(), primary_key=True),
        sa.Column("session_id", sa.String(), nullable=False, index=True),
        sa.Column("origin", sa.String(), nullable=False),
        sa.Column("asked", sa.String(), nullable=False),
        sa.Column("exact", sa.String(), nullable=False),
        sa.Column("setup", sa.String(), nullable=True),
        sa.Column("answer", sa.String(), nullable=True),
        sa.Column("created_at_ns", sa.BigInteger(), nullable=False),
    )
    op.create_index("chats_by_history", "chats", ["asked", "answer"])
    op.create_table(
        "attempts",
        sa.Column("key", sa.String(), primary_key=True),
        sa.Column("tenant", sa.String(), nullable=False),
        sa.Column("request", sa.String(), nullable=False, index=True),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("sent_at", sa.Float(), nullable=False, index=True),
        sa.Column("boot", sa.Integer(), nullable=True),
        sa.Column("due_by", sa.Float(), nullable=False),
        sa.Column("answered_at", sa.Float(), nullable=True),
    )


def _queue() -> None:
    op.create_table(
        "queue",
        sa.Column("response_id", sa.String(), primary_key=True),
        sa.Column("session_id", sa.String(), nullable=False),
        sa.Column("tenant", sa.String(), nullable=False),
        sa.Column("user", sa.String(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("key_id", sa.String(), nullable=True),
        sa.Column("queued_at", sa.Float(), nullable=False),
        sa.Column("cancelled", sa.Boolean(), nullable=False),
    )
    op.create_index("queue_by_line", "queue", ["tenant", "user", "number"])


def _steering() -> None:
    op.create_table(
        "steers",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("response_id", sa.String(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("text", sa.String(), nullable=False),
        sa.Column("user", sa.String(), nullable=True),
        sa.Column("key_id", sa.String(), nullable=True),
        sa.Column("idempotency_key", sa.String(), nullable=True),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("joined_at", sa.BigInteger(), nullable=True),
        sa.UniqueConstraint("response_id", "number", name="steer_once"),
    )


def _webhooks() -> None:
    op.create_table(
        "webhooks",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("tenant", sa.String(), nullable=False, index=True),
        *(sa.Column(name, sa.String()) for name in ("user", "key_id")),
        *(sa.Column(name, sa.String(), nullable=False) for name in ("name", "sealed_target")),
        sa.Column("event_types", sa.JSON(), nullable=False),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("created_at", "updated_at")),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", sa.String(), primary_key=True),
        *(sa.Column(name, sa.String(), nullable=False) for name in ("webhook_id", "tenant", "type", "object_id")),
        sa.Column("session_id", sa.String(), index=True),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("created_at", "owed_since")),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("due_at_ms", sa.BigInteger()),
        sa.Column("is_claimed", sa.Boolean(), nullable=False),
        sa.Column("changed_at", sa.BigInteger(), nullable=False, index=True),
        sa.Column("status_code", sa.Integer()),
        sa.Column("failures", sa.JSON(), nullable=False),
    )
    op.create_index("deliveries_by_endpoint", "deliveries", ["webhook_id", "id"])
    op.create_index("deliveries_by_due_time", "deliveries", ["webhook_id", "due_at_ms"])
