"""Columns to search the audit record by, its entries' content, and what is to go to a log collector."""

import json

import sqlalchemy as sa
from alembic import op

from orchestrator.store.audit import index_of, parsed

revision = "0006"
down_revision = "0005"

_ROWS_AT_ONCE = 5000


def upgrade() -> None:
    op.add_column("audit", sa.Column("at_ms", sa.BigInteger(), nullable=True))
    for column in ("kind", "actor", "owner", "host", "content_of", "seal", "content"):
        op.add_column("audit", sa.Column(column, sa.String(), nullable=True))
    _fill_audit_columns(op.get_bind())
    _partial_index("audit_by_time", "audit", ["tenant", "at_ms"], "at_ms != -1")
    op.create_index("audit_by_kind", "audit", ["tenant", "kind", "at_ms"])
    for column in ("actor", "owner", "host"):
        _partial_index(f"audit_by_{column}", "audit", ["tenant", column, "at_ms"], f"{column} IS NOT NULL")
    _partial_index("audit_task_starts", "audit", ["chain", "at_ms"], "kind = 'task_start'")
    _partial_index("audit_with_content", "audit", ["content_of", "number"], "content_of IS NOT NULL")

    op.create_table(
        "audit_contents",
        sa.Column("response_id", sa.String(), primary_key=True),
        sa.Column("session_id", sa.String(), nullable=False, index=True),
        sa.Column("tenant", sa.String(), nullable=False),
        sa.Column("deleted_at", sa.Float(), nullable=True),
        sa.Column("sealed_answers", sa.String(), nullable=True),
    )
    _partial_index("audit_contents_deleted", "audit_contents", ["tenant", "deleted_at"], "deleted_at IS NOT NULL")
    _partial_index("audit_contents_to_mask", "audit_contents", ["response_id"], "sealed_answers IS NOT NULL")
    op.create_table(
        "audit_keeping",
        sa.Column("tenant", sa.String(), primary_key=True),
        sa.Column("seconds", sa.Float(), nullable=False),
    )
    op.create_table(
        "audit_unsent",
        sa.Column("chain", sa.String(), primary_key=True),
        sa.Column("number", sa.Integer(), primary_key=True),
    )


def _partial_index(name: str, table: str, columns: list[str], where: str) -> None:
    op.create_index(name, table, columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


def _fill_audit_columns(connection: sa.Connection) -> None:
    """By the function that `audit verify` checks them with, and in the order in which the rows lie on the disk."""
    is_sqlite = connection.dialect.name == "sqlite"
    if is_sqlite:
        read = f"SELECT rowid, entry FROM audit WHERE rowid > :after ORDER BY rowid LIMIT {_ROWS_AT_ONCE}"
    else:
        connection.exec_driver_sql("DECLARE entries CURSOR FOR SELECT CAST(ctid AS text), entry FROM audit")
        read = f"FETCH {_ROWS_AT_ONCE} FROM entries"
    after = 0
    while batch := connection.execute(sa.text(read), {"after": after}).all():
        after = batch[-1][0]
        indexed = ((place, index_of(facts)) for place, entry in batch if (facts := parsed(entry)))
        rows = [(index.at_ms, index.kind, index.host, place) for place, index in indexed]
        if not is_sqlite:
            write = (
                "UPDATE audit SET at_ms = CAST(r->>0 AS bigint), kind = r->>1, host = r->>2 "
                "FROM jsonb_array_elements(CAST(:rows AS jsonb)) AS r WHERE ctid = CAST(r->>3 AS tid)"
            )
            connection.execute(sa.text(write), {"rows": json.dumps(rows)})
        elif rows:
            connection.exec_driver_sql("UPDATE audit SET at_ms = ?, kind = ?, host = ? WHERE rowid = ?", rows)
    if not is_sqlite:
        connection.exec_driver_sql("CLOSE entries")
