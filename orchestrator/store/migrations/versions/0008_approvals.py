"""Approvals."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_TEXTS = "tenant session_id response_id kind target preview rule request_hash configuration sealed_reply state reason"


def upgrade() -> None:
    op.create_table(
        "approvals",
        sa.Column("id", sa.String(), primary_key=True),
        *(sa.Column(name, sa.String(), nullable=False) for name in _TEXTS.split()),
        *(
            sa.Column(name, sa.String())
            for name in ("user", "decision", "decider_user", "decider_key", "decider_key_id")
        ),
        *(sa.Column(name, sa.Boolean(), nullable=False) for name in ("other_person", "is_told")),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("created_at_ns", "expires_at")),
        sa.Column("decided_at_ns", sa.BigInteger()),
    )
    op.create_index("approvals_by_tenant", "approvals", ["tenant", "created_at_ns"])
    op.create_index("approvals_by_state", "approvals", ["tenant", "state", "created_at_ns"])
    for column in ("session_id", "response_id"):
        op.create_index(f"ix_approvals_{column}", "approvals", [column])
