"""What finds a chat its session, and a retry its task."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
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
        sa.Column("due_by", sa.Float(), nullable=False),
        sa.Column("answered_at", sa.Float(), nullable=True),
    )
