"""Calls that are owed to receivers."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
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
