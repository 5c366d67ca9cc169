"""Messages to running tasks. They count in their response's size, and go with it."""

import time

from sqlalchemy import update
from sqlmodel import col, select

from orchestrator.protocol.errors import UhpError
from orchestrator.store import charges, rows
from orchestrator.store.database import Transaction
from orchestrator.store.tables import LeaseRow, ResponseRow
from orchestrator.store.tables.steering import SteerRow


def signal(response_id: str) -> str:
    return f"steer:{response_id}"


def hold_task(tx: Transaction, response: ResponseRow) -> bool:
    """Whether it still runs. Other messages, and the write that ends it, wait for this transaction."""
    tx.exec(select(LeaseRow.epoch).where(LeaseRow.session_id == response.session_id).with_for_update()).all()
    status = select(ResponseRow.status).where(ResponseRow.id == response.id).with_for_update()
    return tx.exec(status).first() == "in_progress"


def add(tx: Transaction, row: SteerRow) -> None:
    rows.insert(tx, SteerRow, **row.model_dump())
    size = ResponseRow.size + charges.size_of(row.text, row.idempotency_key)
    tx.connection().execute(update(ResponseRow).where(col(ResponseRow.id) == row.response_id).values(size=size))


def of_turn(tx: Transaction, response_id: str) -> list[SteerRow]:
    return list(tx.exec(select(SteerRow).where(SteerRow.response_id == response_id).order_by(col(SteerRow.number))))


def find(tx: Transaction, response_id: str, steer_id: str) -> SteerRow:
    if (row := tx.get(SteerRow, steer_id)) and row.response_id == response_id:
        return row
    raise UhpError("fumehood_not_found", "The task has no such message.")


def senders(tx: Transaction, response_id: str) -> list[str | None]:
    return list(tx.exec(select(SteerRow.user).where(SteerRow.response_id == response_id)))


def mark_joined(tx: Transaction, steer_ids: list[str]) -> None:
    for steer_id in steer_ids:
        rows.update(tx, SteerRow, steer_id, joined_at=int(time.time()))
