"""Users, sign-ins, a searchable audit record, costs and approvals."""

import json
from collections import Counter, defaultdict

import sqlalchemy as sa
from alembic import op

from orchestrator.store.audit import index_of, parsed

revision = "0004"
down_revision = "0003"

_ROWS_AT_ONCE = 5000
_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
_SUMS = ("calls", *_TOKENS, "cost", "unpriced_calls", "estimated_calls")
_KEY = ("tenant", "day", "user", "harness", "model")
_CALLS = sa.text(
    "SELECT audit.tenant, sessions.harness_id, audit.entry FROM audit LEFT JOIN sessions ON sessions.id = audit.chain "
    "WHERE audit.entry LIKE '%model_call%'"
).execution_options(yield_per=1000)
_TEXTS = "tenant session_id response_id kind target preview rule request_hash configuration sealed_reply state reason"


def upgrade() -> None:
    _users()
    _sign_ins()
    _audit_search()
    _costs()
    _approvals()


def _users() -> None:
    """Users and roles, owners of sessions and uploads, and links that expire."""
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


def _sign_ins() -> None:
    op.create_table(
        "identities",
        sa.Column("key_id", sa.String(), primary_key=True),
        sa.Column("tenant", sa.String(), nullable=False),
        sa.Column("issuer", sa.String(), nullable=False),
        sa.Column("subject", sa.String(), nullable=False),
    )
    op.create_table(
        "sign_ins",
        sa.Column("digest", sa.String(), primary_key=True),
        sa.Column("tenant", sa.String(), nullable=False),
        sa.Column("key_id", sa.String(), nullable=False, index=True),
        sa.Column("provider", sa.String(), nullable=False),
        sa.Column("claims", sa.JSON(), nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=False, index=True),
    )


def _audit_search() -> None:
    """Columns to search the audit record by, its entries' content, and what is to go to a log collector."""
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


def _costs() -> None:
    """Costs, and usage by day, user, harness and model."""
    op.add_column("tokens", sa.Column("cost", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("progress", sa.Column("reserved_cost", sa.BigInteger(), nullable=False, server_default="0"))
    usage = op.create_table(
        "usage",
        *(sa.Column(name, sa.Integer() if name == "day" else sa.String(), primary_key=True) for name in _KEY),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in _SUMS),
        sqlite_with_rowid=False,
    )
    op.bulk_insert(
        usage,
        [dict(zip(_KEY, key, strict=True)) | {name: sums[name] for name in _SUMS} for key, sums in _earlier().items()],
    )


def _earlier() -> dict[tuple[object, ...], Counter[str]]:
    """The calls in the audit record, as unpriced. Without them, a total over that time would look like zero."""
    found: dict[tuple[object, ...], Counter[str]] = defaultdict(Counter)
    for tenant, harness, text in op.get_bind().execute(_CALLS):
        try:
            entry = json.loads(text)
            tokens = {name: int(entry.get(name, 0)) for name in _TOKENS}
            if entry["kind"] == "model_call" and any(tokens.values()):
                sums = found[tenant, int(entry["at"]) // 86400, "", harness or "", str(entry["model"])]
                sums.update(tokens, calls=1, unpriced_calls=1, estimated_calls=int(entry["estimated"]))
        except (ValueError, KeyError, TypeError, AttributeError):
            continue  # `audit verify` reports a damaged entry. It must not keep the site from opening.
    return found


def _approvals() -> None:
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
