"""Uploads and artifacts, as clients add and list them."""

from collections.abc import Sequence
from typing import Literal

from sqlalchemy import ColumnElement, String, literal, literal_column, tuple_
from sqlmodel import col, select

from orchestrator.store import charges
from orchestrator.store.database import Transaction
from orchestrator.store.sessions import Reach
from orchestrator.store.tables import FILENAME_START, FILENAME_START_LENGTH, BlobRow, FileRow

Order = Literal["asc", "desc"]


def get(tx: Transaction, file_id: str) -> FileRow | None:
    return tx.get(FileRow, file_id)


def add_upload(tx: Transaction, row: FileRow) -> None:
    tx.add_all([row, BlobRow(owner=row.id, name=row.blob, tenant=row.tenant, size=row.size)])
    charges.put(tx, row.tenant, row.id, "names", charges.of_name(row.filename))


def uploads(
    tx: Transaction, reach: Reach, purpose: str, after: FileRow | None, order: Order, limit: int
) -> Sequence[FileRow]:
    """By time. An empty `purpose` means any."""
    which = (col(FileRow.tenant) == reach.tenant) & col(FileRow.session_id).is_(None)
    if reach.user:
        which &= col(FileRow.user) == reach.user
    return _by_time(tx, which & (col(FileRow.purpose) == purpose) if purpose else which, after, order, limit)


def artifacts(tx: Transaction, session_id: str, after: FileRow | None, order: Order, limit: int) -> Sequence[FileRow]:
    """The newest version of each, by time."""
    return _by_time(tx, _listed(session_id), after, order, limit)


def artifacts_by_name(tx: Transaction, session_id: str, after: str, limit: int) -> Sequence[FileRow]:
    start = literal_column(FILENAME_START, String)
    query = select(FileRow).where(_listed(session_id), start >= after[:FILENAME_START_LENGTH], FileRow.filename > after)
    return tx.exec(query.order_by(start, FileRow.filename).limit(limit)).all()


def _listed(session_id: str) -> ColumnElement[bool]:
    return (col(FileRow.session_id) == session_id) & col(FileRow.listed).is_(True)


def _by_time(
    tx: Transaction, which: ColumnElement[bool], after: FileRow | None, order: Order, limit: int
) -> Sequence[FileRow]:
    columns = (col(FileRow.created_at), col(FileRow.id))
    query = select(FileRow).where(which).order_by(*(each if order == "asc" else each.desc() for each in columns))
    if after:
        last = tuple_(literal(after.created_at), literal(after.id))
        query = query.where(tuple_(*columns) > last if order == "asc" else tuple_(*columns) < last)
    return tx.exec(query.limit(limit)).all()
