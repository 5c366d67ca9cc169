"""How far an unfinished turn has come: its whole state at some event, and what the newest events have changed since."""

import json
from collections.abc import Iterator
from typing import Any

from sqlmodel import col, select

from orchestrator.store import rows
from orchestrator.store.budgets import Amount
from orchestrator.store.database import Fenced, Transaction
from orchestrator.store.tables import EventsRow, Json, LeaseRow, PlanRow, ProgressRow

Change = tuple[tuple[str, ...], Any]  # A path of keys, and the value there.


def require_lease(tx: Transaction, session_id: str, epoch: int) -> None:
    """The row stays locked, so whoever takes the lease sees this write in their next transaction."""
    held = select(LeaseRow.epoch).where(LeaseRow.session_id == session_id).with_for_update(read=True)
    if tx.exec(held).first() != epoch:
        raise Fenced(f"The lease of {session_id} has passed on.")


def begin(tx: Transaction, response_id: str, plan: Json) -> None:
    rows.insert(tx, PlanRow, response_id=response_id, plan=plan)
    rows.insert(tx, ProgressRow, response_id=response_id, state="{}")


def put(tx: Transaction, response_id: str, state: str, *, as_of: int, unsent: bytes, held: Amount) -> None:
    reserved = {"reserved_tokens": held.tokens, "reserved_cost": held.cost}
    rows.update(tx, ProgressRow, response_id, state=state, as_of=as_of, unsent_input=unsent, **reserved)


def load(tx: Transaction, response_id: str) -> tuple[Json, bytes]:
    """Its state, and the input that its CLI may not have had."""
    row = tx.get_one(ProgressRow, response_id)
    newest = select(EventsRow.delta).where(
        EventsRow.response_id == response_id, EventsRow.last_number >= row.as_of, col(EventsRow.delta).is_not(None)
    )
    delta = tx.exec(newest.order_by(col(EventsRow.last_number).desc()).limit(1)).first()
    state = json.loads(row.state)
    for (*parents, key), value in json.loads(delta or "[]"):
        place = state
        for parent in parents:
            place = place[parent]
        place[key] = value
    return state, row.unsent_input


def changes(before: Json, after: Json, path: tuple[str, ...] = ()) -> Iterator[Change]:
    """Between two states with the same keys."""
    for key, value in after.items():
        if value != (old := before[key]):
            if isinstance(value, dict) and isinstance(old, dict) and list(value) == list(old):
                yield from changes(old, value, (*path, key))
            else:
                yield (*path, key), value
