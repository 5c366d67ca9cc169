"""Repositories and the agent's home folder; the keys behind links; erasures; what `stored_bytes` counts."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_CHARGES = (
    "SELECT id, 'record', tenant, 256 + length(CAST(config AS TEXT)) + length(sealed_credentials) "
    "FROM harnesses WHERE config IS NOT NULL",
    "SELECT id, 'record', tenant, 256 + length(description) + length(entry) + length(CAST(declared AS TEXT)) "
    "FROM environments",
    "SELECT environment_id, 'builds', tenant, sum(256 + length(log) + length(CAST(packages AS TEXT))) "
    "FROM builds JOIN environments ON id = environment_id GROUP BY environment_id, tenant",
    "SELECT coalesce(session_id, id), 'names', tenant, sum(256 + length(filename)) "
    "FROM files GROUP BY coalesce(session_id, id), tenant",
)


def upgrade() -> None:
    op.add_column("site", sa.Column("sealed_authority", sa.String(), nullable=True))
    for table, columns in (
        ("sessions", ("agent_home", "repository")),
        ("responses", ("agent_home", "workspace_before")),
    ):
        for column in columns:
            op.add_column(table, sa.Column(column, sa.JSON(none_as_null=True), nullable=True))

    op.add_column("keys", sa.Column("successor", sa.String(), nullable=True))
    op.add_column("sessions", sa.Column("share_key", sa.String(), nullable=True))
    _name_the_keys_behind_links(op.get_bind())

    op.add_column("responses", sa.Column("unstored", sa.Boolean(), nullable=False, server_default=sa.false()))
    for column, kind in (("erasure", sa.String()), ("unstored_since", sa.BigInteger())):
        op.add_column("sessions", sa.Column(column, kind, nullable=True))
        op.create_index(f"ix_sessions_{column}", "sessions", [column])
    # The text of a response that was deleted is still in its session's title and transcript.
    op.execute(
        "UPDATE sessions SET erasure = 'responses' "
        "WHERE NOT expired AND id IN (SELECT session_id FROM responses WHERE deleted)"
    )

    op.create_table(
        "charges",
        sa.Column("owner", sa.String(), primary_key=True),
        sa.Column("purpose", sa.String(), primary_key=True),
        sa.Column("tenant", sa.String(), nullable=False, index=True),
        sa.Column("size", sa.BigInteger(), nullable=False),
    )
    for query in _CHARGES:
        op.execute(f"INSERT INTO charges (owner, purpose, tenant, size) {query}")


def _name_the_keys_behind_links(connection: sa.Connection) -> None:
    """The audit record knows which stored key last published each session."""
    published = sa.text(
        "SELECT chain, entry FROM audit JOIN sessions ON id = chain "
        "WHERE share_id IS NOT NULL AND entry LIKE '%share_session%' ORDER BY number"
    )
    for session_id, text in connection.execute(published).all():
        entry = json.loads(text)
        if entry.get("action") == "share_session" and entry["status"] == 200:
            connection.execute(
                sa.text("UPDATE sessions SET share_key = (SELECT id FROM keys WHERE id = :key) WHERE id = :session"),
                {"key": entry["key"], "session": session_id},
            )
