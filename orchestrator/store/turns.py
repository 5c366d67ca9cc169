"""Unfinished turns. One has a plan from the transaction that admits it to the one that ends it."""

import time
from collections.abc import Collection
from typing import NamedTuple

from sqlmodel import col, select

from orchestrator.store import charges, erasure, queue, rows
from orchestrator.store.database import Transaction
from orchestrator.store.responses import WITHOUT_CONTENT
from orchestrator.store.tables import Json, PlanRow, ProgressRow, ResponseRow, SessionRow
from orchestrator.store.tables.queue import QueueRow


class Running(NamedTuple):
    response_id: str
    session_id: str
    tenant: str
    harness_id: str


_RUNNING = select(PlanRow.response_id, ResponseRow.session_id, ResponseRow.tenant, SessionRow.harness_id).where(
    PlanRow.response_id == ResponseRow.id, SessionRow.id == ResponseRow.session_id
)
_STARTED = _RUNNING.where(queue.has_started())


def running(tx: Transaction) -> list[Running]:
    return [Running(*row) for row in tx.exec(_RUNNING)]


def started(tx: Transaction) -> list[Running]:
    """Without those in the queue."""
    return [Running(*row) for row in tx.exec(_STARTED)]


def running_in(tx: Transaction, session_id: str) -> str | None:
    found = tx.exec(_RUNNING.where(ResponseRow.session_id == session_id)).first()
    return found[0] if found else None


def has_started_in(tx: Transaction, session_id: str) -> bool:
    return bool(tx.exec(_STARTED.where(ResponseRow.session_id == session_id)).first())


def is_running(tx: Transaction, response_id: str) -> bool:
    return bool(tx.exec(select(PlanRow.response_id).where(PlanRow.response_id == response_id)).first())


def plan_of(tx: Transaction, response_id: str) -> Json | None:
    return row.plan if (row := tx.get(PlanRow, response_id)) else None


def ask_to_cancel(tx: Transaction, response_id: str) -> None:
    for kind in (PlanRow, QueueRow):
        rows.update(tx, kind, response_id, cancelled=True)


def cancelled(tx: Transaction, among: Collection[str]) -> list[Running]:
    query = _RUNNING.where(col(PlanRow.response_id).in_(among), col(PlanRow.cancelled))
    return [Running(*row) for row in tx.exec(query)] if among else []


def opening_body(tx: Transaction, response_id: str) -> Json:
    return tx.get_one(ResponseRow, response_id).body


def record_files(tx: Transaction, response_id: str, before: Json, *, is_listed: bool, can_branch: bool) -> None:
    """Ties the turn to its session's present checkpoint. Files that are not listed are left for the next turn."""
    row = tx.get_one(ResponseRow, response_id, options=WITHOUT_CONTENT)
    session = tx.get_one(SessionRow, row.session_id)
    row.workspace_before = before
    if is_listed:
        session.turn_workspace = session.workspace
    if can_branch:
        row.workspace, row.agent_home = session.workspace, session.agent_home


def end(tx: Transaction, body: Json, size: int, question: Json | None = None, *, resumable: bool = False) -> list[str]:
    """Returns the blobs to remove."""
    row, now = tx.get_one(ResponseRow, body["id"], options=WITHOUT_CONTENT), int(time.time())
    session = tx.get_one(SessionRow, row.session_id)
    row.status, row.completed_at, row.body, row.size = body["status"], now, body, row.size + size
    session.status, session.updated_at, session.question = body["status"], now, question
    session.resumable_id = row.id if resumable else None
    for kind in (PlanRow, ProgressRow, QueueRow):
        rows.delete(tx, kind, row.id)
    charges.drop(tx, session.id, "events", "saving")
    return erasure.hide_response(tx, row) if row.deleted else []
