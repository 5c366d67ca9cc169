"""Costs, and usage by day, user, harness and model."""

import json
from collections import Counter, defaultdict

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
_SUMS = ("calls", *_TOKENS, "cost", "unpriced_calls", "estimated_calls")
_KEY = ("tenant", "day", "user", "harness", "model")
_CALLS = sa.text(
    "SELECT audit.tenant, sessions.harness_id, audit.entry FROM audit LEFT JOIN sessions ON sessions.id = audit.chain "
    "WHERE audit.entry LIKE '%model_call%'"
).execution_options(yield_per=1000)


def upgrade() -> None:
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
