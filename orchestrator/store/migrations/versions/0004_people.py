"""Users and roles, owners of sessions and uploads, and links that expire."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "users",
        sa.Column("tenant", sa.String(), primary_key=True),
        sa.Column("name", sa.String(), primary_key=True),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("disabled_at", sa.BigInteger(), nullable=True),
    )
    op.create_table(
        "collaborators",
        sa.Column("session_id", sa.String(), primary_key=True),
        sa.Column("user", sa.String(), primary_key=True),
        sa.Column("tenant", sa.String(), nullable=False),
        sa.Column("access", sa.String(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
    )
    for table in ("keys", "sessions", "responses", "files"):
        op.add_column(table, sa.Column("user", sa.String(), nullable=True))
    op.add_column("keys", sa.Column("role", sa.String(), nullable=False, server_default="admin"))
    op.add_column("keys", sa.Column("expires_at", sa.BigInteger(), nullable=True))
    op.add_column("sessions", sa.Column("share_expires_at", sa.BigInteger(), nullable=True))
    op.create_index("keys_by_user", "keys", ["tenant", "user"])
    op.create_index("collaborators_by_user", "collaborators", ["tenant", "user"])
    op.create_index("sessions_by_user", "sessions", ["tenant", "user", "created_at_ns"])
    op.create_index("sessions_by_link", "sessions", ["tenant", "share_id"])
