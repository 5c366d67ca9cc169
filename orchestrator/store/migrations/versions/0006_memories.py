"""Memories, an upload's media type, and the titles that people give sessions."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("harnesses", sa.Column("memory_access", sa.String(), nullable=False, server_default=""))
    op.add_column("sessions", sa.Column("memory", sa.JSON()))
    op.add_column("sessions", sa.Column("named_after", sa.Integer()))
    op.add_column("files", sa.Column("media_type", sa.String()))
    _tree()
    _records()
    if op.get_bind().dialect.name == "sqlite":
        _index_in_sqlite()
    else:
        _index_in_postgresql()


def _tree() -> None:
    op.create_table(
        "memories",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("tenant", sa.String(), nullable=False, index=True),
        sa.Column("parent_id", sa.String(), index=True),
        *(sa.Column(name, sa.String(), nullable=False) for name in ("name", "description")),
        sa.Column("restricted", sa.Boolean(), nullable=False),
        *(
            sa.Column(name, sa.BigInteger(), nullable=False)
            for name in ("created_at_ms", "updated_at_ms", "records", "versions", "last_written_at")
        ),
        sa.Column("deleted_at", sa.BigInteger()),
    )
    _index_where_set("memories_to_erase", "memories", ["deleted_at"], "deleted_at")
    op.create_table(
        "memory_grants",
        sa.Column("id", sa.String(), primary_key=True),
        *(sa.Column(name, sa.String(), nullable=False) for name in ("tenant", "memory_id", "principal")),
        sa.Column("privileges", sa.JSON(), nullable=False),
        sa.Column("given_by", sa.String()),
        sa.UniqueConstraint("memory_id", "principal", name="grant_once"),
    )
    op.create_index("memory_grants_by_principal", "memory_grants", ["tenant", "principal"])
    op.create_table(
        "harness_memories",
        sa.Column("harness_id", sa.String(), primary_key=True),
        sa.Column("tenant", sa.String(), nullable=False, index=True),
        sa.Column("default_memory_id", sa.String()),
        sa.Column("observe", sa.Boolean(), nullable=False),
    )
    op.create_table(
        "memory_writes",
        *(sa.Column(name, sa.String(), primary_key=True) for name in ("tenant", "key")),
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("result", sa.JSON(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False, index=True),
    )


def _records() -> None:
    versions = "memory_versions"
    op.create_table(
        versions,
        sa.Column("written_at", sa.Integer(), primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.String(), nullable=False) for name in ("tenant", "memory_id", "record_id")),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        *(sa.Column(name, sa.BigInteger()) for name in ("invalidated_at", "valid_from", "valid_to")),
        sa.Column("size", sa.BigInteger(), nullable=False),
        *(sa.Column(name, sa.Boolean(), nullable=False) for name in ("by_person", "standing")),
        sa.Column("fact_key", sa.String()),
        sa.Column("starts_at", sa.BigInteger()),
        *(sa.Column(name, sa.String()) for name in ("digest", "session_id", "response_id")),
        sa.Column("type", sa.String(), nullable=False),
        sa.Column("title", sa.String()),
        *(
            sa.Column(name, sa.JSON(), nullable=False)
            for name in ("written_by", "blobs", "refers_to", "attributes", "content")
        ),
        sa.UniqueConstraint("record_id", "version", name="version_once"),
    )
    op.create_index("memory_versions_by_status", versions, ["memory_id", "status", "standing", "written_at"])
    _index_where_set("memory_versions_by_fact", versions, ["memory_id", "fact_key", "status", "starts_at"], "fact_key")
    _index_where_set("memory_versions_by_digest", versions, ["memory_id", "digest"], "digest")
    _index_where_set("memory_versions_by_turn", versions, ["session_id", "response_id"], "session_id")
    op.create_table(
        "memory_links",
        *(sa.Column(name, sa.String(), primary_key=True) for name in ("record_id", "target_id")),
        *(sa.Column(name, sa.String(), nullable=False) for name in ("tenant", "memory_id")),
        sa.Column("contradicts", sa.Boolean(), nullable=False),
    )
    op.create_index("memory_links_by_target", "memory_links", ["tenant", "target_id", "contradicts", "record_id"])
    op.create_table(
        "memory_terms",
        sa.Column("written_at", sa.Integer(), primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.String(), nullable=False) for name in ("tenant", "memory_id")),
        sa.Column("place", sa.BigInteger(), nullable=False),
        sa.Column("words", sa.Integer(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("invalidated_at", sa.BigInteger()),
        sa.Column("terms", sa.String(), nullable=False),
    )
    op.create_index("memory_terms_by_tenant", "memory_terms", ["tenant", "written_at"])


def _index_where_set(name: str, table: str, columns: list[str], column: str) -> None:
    condition = sa.text(f"{column} IS NOT NULL")
    op.create_index(name, table, columns, sqlite_where=condition, postgresql_where=condition)


def _index_in_sqlite() -> None:
    """Two indexes take turns. Each holds the rows up to its `up_to`: all of them, or as many as have been copied."""
    op.execute("CREATE TABLE fts_turns (number INTEGER PRIMARY KEY, up_to INTEGER NOT NULL, is_stale BOOLEAN NOT NULL)")
    op.execute(f"INSERT INTO fts_turns VALUES (0, {2**63 - 1}, false), (1, 0, false)")
    added = removed = ""
    for number in (0, 1):
        index = f"fts_{number}"
        op.execute(
            f"CREATE VIRTUAL TABLE {index} USING fts5(terms, content='', detail=none, columnsize=0, tokenize=ascii)"
        )
        if_held = f"FROM fts_turns WHERE number = {number} AND up_to >="
        added += f"INSERT INTO {index} (rowid, terms) SELECT NEW.written_at, NEW.terms {if_held} NEW.written_at;"
        removed += (
            f"INSERT INTO {index} ({index}, rowid, terms) "
            f"SELECT 'delete', OLD.written_at, OLD.terms {if_held} OLD.written_at;"
        )
    stale = "UPDATE fts_turns SET is_stale = true WHERE up_to >= OLD.written_at AND NOT is_stale;"
    for event, body in (("insert", added), ("update", removed + added), ("delete", removed + stale)):
        op.execute(f"CREATE TRIGGER fts_{event} AFTER {event} ON memory_terms BEGIN {body} END")


def _index_in_postgresql() -> None:
    op.execute(
        "ALTER TABLE memory_terms ADD fts tsvector "
        "GENERATED ALWAYS AS (array_to_tsvector(string_to_array(terms, ' '))) STORED"
    )
    # A search reads many rows, and none of usual size should have to be unpacked.
    op.execute("ALTER TABLE memory_terms SET (toast_tuple_target = 8160)")
    # Every search would read through the list of pending entries, whoever wrote them.
    op.execute("CREATE INDEX fts_index ON memory_terms USING gin (fts) WITH (fastupdate = off)")
