"""Taking stored content away. The audit record stays, and its content goes when the tenant no longer keeps it.

One small transaction hides it, and notes in its session what is left to do. The rest goes in parts, so that it needs
little room on a full disk and holds up no other write. Each step can be made again after a crash.
"""

import asyncio
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, String, delete, literal_column, update
from sqlmodel import col, func, select

from orchestrator.store import audit_content, charges, deliveries, memories, memory_erasure, tables
from orchestrator.store.database import Transaction
from orchestrator.store.parts import ROWS_AT_ONCE, delete_in_parts
from orchestrator.store.responses import listed_turns
from orchestrator.store.sessions import TITLE_SOURCE_LENGTH, title_of
from orchestrator.store.site import Store
from orchestrator.store.tables import (
    AuditRow,
    BlobRow,
    BuildRow,
    EnvironmentRow,
    Erasure,
    EventsRow,
    FileRow,
    Json,
    KeyRow,
    LeaseRow,
    PlanRow,
    ProgressRow,
    ResponseRow,
    SandboxRow,
    SessionRow,
)
from orchestrator.store.tables.approvals import ApprovalRow
from orchestrator.store.tables.audit import AuditContentRow, AuditKeepingRow, AuditUnsentRow
from orchestrator.store.tables.chats import AttemptRow, ChatRow
from orchestrator.store.tables.memories import HarnessMemoryRow, MemoryRow, MemoryWriteRow, VersionRow
from orchestrator.store.tables.queue import QueueRow
from orchestrator.store.tables.sign_in import IdentityRow, SignInRow
from orchestrator.store.tables.spending import UsageRow
from orchestrator.store.tables.steering import SteerRow
from orchestrator.store.tables.webhooks import DeliveryRow, WebhookRow

LARGE_ROWS_AT_ONCE = 5
BYTES_AT_ONCE = 4 << 20
_BLANK_RESPONSE = {"deleted": True, "body": {}, "input_items": [], "user_text": "", "size": 0}
_BLANK_RESPONSE |= dict.fromkeys(("workspace", "workspace_before", "agent_home"))
_COUNTED = (SessionRow, tables.HarnessRow, EnvironmentRow, MemoryRow, FileRow, KeyRow, tables.UserRow, AuditRow)
_OF_A_TENANT = (
    FileRow,
    tables.HarnessRow,
    EnvironmentRow,
    HarnessMemoryRow,
    MemoryWriteRow,
    AttemptRow,
    WebhookRow,
    DeliveryRow,
    tables.ChargeRow,
    tables.TokensRow,
    UsageRow,
    tables.RateRow,
    SignInRow,
    IdentityRow,
    KeyRow,
    tables.UserRow,
)

Due = ColumnElement[bool]  # Which sessions have something to be erased.


def unfinished() -> Due:
    return col(SessionRow.erasure).in_(("responses", "content", "session"))


def unstored_since(cutoff: float) -> Due:
    return (col(SessionRow.unstored_since) < cutoff) & (col(SessionRow.updated_at) < cutoff)


def unused_since(cutoff: float) -> Due:
    return (col(SessionRow.updated_at) < cutoff) & ~col(SessionRow.expired)


def idle_sessions(tx: Transaction, due: Due, boot: int, only: str | None = None) -> list[str]:
    """Another replica sees to the sessions that it holds."""
    elsewhere = select(LeaseRow.session_id).where(LeaseRow.session_id == SessionRow.id, LeaseRow.boot != boot)
    is_idle = (col(SessionRow.status) != "in_progress") | col(SessionRow.expired)
    query = select(SessionRow.id).where(due, is_idle, ~elsewhere.exists())
    return list(tx.exec(query.where(SessionRow.id == only) if only else query))


def uploads_before(tx: Transaction, cutoff: float) -> list[str]:
    return list(tx.exec(select(FileRow.id).where(col(FileRow.session_id).is_(None), FileRow.created_at < cutoff)))


def hide_response(tx: Transaction, row: ResponseRow) -> list[str]:
    """Returns the blobs to remove. The row stays, so that its idempotency key cannot run the task again."""
    session = tx.get_one(SessionRow, row.session_id)
    row.deleted, session.erasure = True, "responses"
    if row.number == session.turns:
        session.question = session.resumable_id = None
    if row.number <= (session.named_after or 0):  # The name may quote it.
        session.named_after = None
    retitle(tx, session)
    audit_content.note_deletion(tx, session.id, row.id)
    tx.connection().execute(delete(ChatRow).where(col(ChatRow.response_id) == row.id))
    if row.status == "in_progress":
        return []
    garbage = _drop_inline_files(tx, row)
    row.sqlmodel_update(_BLANK_RESPONSE)
    return garbage


def hide_session(tx: Transaction, session_id: str, erasure: Erasure) -> None:
    """With `content`, its ids stay behind, so that clients can be told why it is gone."""
    if not (session := tx.get(SessionRow, session_id)):
        return
    execute = tx.connection().execute
    for table in (PlanRow, ProgressRow, QueueRow):
        execute(delete(table).where(col(table.response_id).in_(_responses_of(session.id))))
    for kind in (SandboxRow, tables.CollaboratorRow):
        execute(delete(kind).where(col(kind.session_id) == session.id))
    charges.drop(tx, session.id)
    audit_content.note_deletion(tx, session.id)
    files = ("workspace", "home", "agent_home", "turn_workspace", "repository")
    link = ("share_id", "share_key", "share_expires_at")
    gone = (*files, *link, "conversation", "question", "resumable_id", "unstored_since", "memory", "named_after")
    session.sqlmodel_update(dict.fromkeys(gone) | {"title": "", "sealed_answers": ""})
    session.expired, session.erasure = True, erasure


def erase_upload(tx: Transaction, file_id: str) -> None:
    tx.connection().execute(delete(FileRow).where(col(FileRow.id) == file_id))
    tx.connection().execute(delete(BlobRow).where(col(BlobRow.owner) == file_id))
    charges.drop(tx, file_id)


async def finish_session(store: Store, session_id: str) -> None:
    """For one that is hidden, and has no sandbox. Its blobs go first, since they give the most room back."""

    def last(tx: Transaction) -> None:
        if (session := tx.get(SessionRow, session_id)) and session.erasure == "session":
            tx.delete(session)
        elif session:
            session.erasure = None
        tx.connection().execute(delete(LeaseRow).where(col(LeaseRow.session_id) == session_id))

    db = store.db
    await delete_in_parts(db, BlobRow, col(BlobRow.owner) == session_id)
    await asyncio.to_thread(store.blobs.remove_owner, session_id)
    await delete_in_parts(db, FileRow, col(FileRow.session_id) == session_id)
    await delete_in_parts(db, ChatRow, col(ChatRow.session_id) == session_id)
    keys = select(ResponseRow.idempotency_key).where(ResponseRow.session_id == session_id)
    await delete_in_parts(db, AttemptRow, col(AttemptRow.key).in_(keys))
    await delete_in_parts(db, EventsRow, col(EventsRow.response_id).in_(_responses_of(session_id)))
    await delete_in_parts(db, SteerRow, col(SteerRow.response_id).in_(_responses_of(session_id)), LARGE_ROWS_AT_ONCE)
    await delete_in_parts(db, ApprovalRow, col(ApprovalRow.session_id) == session_id, LARGE_ROWS_AT_ONCE)
    await memory_erasure.erase_versions(store, col(VersionRow.session_id) == session_id)
    await deliveries.forget(db, deliveries.finished_if_deleted(session_id))
    await audit_content.erase_due(store, session_id)
    while await db.erase(partial(_erase_some_responses, session_id=session_id)):
        pass
    await db.erase(last)
    await store.remove_content(session_id, [])


async def erase_unstored(store: Store, session_id: str) -> None:
    """Deletes the turns of an idle session that were not to be stored. If it has no others, it expires."""

    def step(tx: Transaction) -> list[str] | None:
        session = tx.get_one(SessionRow, session_id)
        unstored = _responses_of(session_id).where(col(ResponseRow.unstored), ~col(ResponseRow.deleted))
        if not tx.exec(select(ResponseRow.id).where(listed_turns(session_id)).limit(1)).first():
            hide_session(tx, session_id, "content")
        elif response_id := tx.exec(unstored.limit(1)).first():
            return hide_response(tx, tx.get_one(ResponseRow, response_id))
        session.unstored_since = None
        return None

    while (garbage := await store.db.erase(step)) is not None:
        await asyncio.to_thread(store.blobs.remove, session_id, garbage)


async def erase_events(store: Store, session_id: str) -> None:
    """Of its deleted responses: episodes and audit content, and once they end, events, approvals and messages."""
    await memory_erasure.erase_versions(store, _episodes_of_deleted(session_id))
    ended = _deleted_and_ended(session_id)
    await delete_in_parts(store.db, ApprovalRow, col(ApprovalRow.response_id).in_(ended), LARGE_ROWS_AT_ONCE)
    await delete_in_parts(store.db, SteerRow, col(SteerRow.response_id).in_(ended), LARGE_ROWS_AT_ONCE)
    await delete_in_parts(store.db, EventsRow, col(EventsRow.response_id).in_(ended))
    await audit_content.erase_due(store, session_id)


def finish_responses(tx: Transaction, session_id: str) -> bool:
    """False if another was deleted since `erase_events`."""
    for kind in (EventsRow, ApprovalRow, SteerRow):
        left = select(kind.response_id).where(col(kind.response_id).in_(_deleted_and_ended(session_id)))
        if tx.exec(left.limit(1)).first():
            return False
    if tx.exec(select(VersionRow.written_at).where(_episodes_of_deleted(session_id)).limit(1)).first():
        return False
    session = tx.get_one(SessionRow, session_id)
    retitle(tx, session)
    session.erasure = None
    return True


def holdings(tx: Transaction, tenant: str) -> dict[str, int]:
    """How many rows it has, by table."""
    return {
        str(kind.__tablename__): tx.exec(select(func.count()).select_from(kind).where(col(kind.tenant) == tenant)).one()
        for kind in _COUNTED
    }


def revoke_keys(tx: Transaction, tenant: str, now: int) -> None:
    tx.connection().execute(update(KeyRow).where(col(KeyRow.tenant) == tenant).values(revoked_at=now, successor=None))


async def finish_tenant(store: Store, tenant: str) -> None:
    """For one whose sessions are gone."""
    db = store.db
    await db.erase(lambda tx: memories.hide(tx, tenant, None))
    await memory_erasure.finish_memories(store, tenant)
    await memory_erasure.renew_index(store)
    for owner in await db.read(lambda tx: set(tx.exec(select(BlobRow.owner).where(BlobRow.tenant == tenant)))):
        await delete_in_parts(db, BlobRow, col(BlobRow.owner) == owner)
        await asyncio.to_thread(store.blobs.remove_owner, owner)
    environments = select(EnvironmentRow.id).where(EnvironmentRow.tenant == tenant)
    await delete_in_parts(db, BuildRow, col(BuildRow.environment_id).in_(environments))
    for kind in _OF_A_TENANT:
        await delete_in_parts(db, kind, col(kind.tenant) == tenant)


async def erase_audit(store: Store, tenant: str) -> None:
    query = select(AuditRow.chain).where(AuditRow.tenant == tenant).distinct()
    for chain in await store.db.read(lambda tx: tx.exec(query).all()):
        await asyncio.to_thread(store.heads.remove, chain)
        await delete_in_parts(store.db, AuditUnsentRow, col(AuditUnsentRow.chain) == chain)
        await delete_in_parts(store.db, AuditRow, col(AuditRow.chain) == chain)
    for kind in (AuditContentRow, AuditKeepingRow):
        await delete_in_parts(store.db, kind, col(kind.tenant) == tenant)


def _responses_of(session_id: str) -> Any:
    return select(ResponseRow.id).where(ResponseRow.session_id == session_id)


def _deleted_and_ended(session_id: str) -> Any:
    return _responses_of(session_id).where(col(ResponseRow.deleted), ResponseRow.status != "in_progress")


def _episodes_of_deleted(session_id: str) -> ColumnElement[bool]:
    deleted = _responses_of(session_id).where(col(ResponseRow.deleted))
    return (col(VersionRow.session_id) == session_id) & col(VersionRow.response_id).in_(deleted)


def _erase_some_responses(tx: Transaction, session_id: str) -> bool:
    """Whether any was left."""
    keeps_ids = (session := tx.get(SessionRow, session_id)) and session.erasure == "content"
    query = select(ResponseRow.id, ResponseRow.size).where(ResponseRow.session_id == session_id)
    ids, total = [], 0
    for response_id, size in tx.exec((query.where(ResponseRow.size > 0) if keeps_ids else query).limit(ROWS_AT_ONCE)):
        if total < BYTES_AT_ONCE:
            ids.append(response_id)
            total += size
    statement = update(ResponseRow).values(_BLANK_RESPONSE) if keeps_ids else delete(ResponseRow)
    tx.connection().execute(statement.where(col(ResponseRow.id).in_(ids)))
    return bool(ids)


def retitle(tx: Transaction, session: SessionRow) -> None:
    """A title that no person gave lasts only while a turn that it could have come from does."""
    if session.named_after is not None:
        return
    start = literal_column(f"substr(user_text, 1, {TITLE_SOURCE_LENGTH})", String)
    texts = tx.exec(select(start).where(listed_turns(session.id)).order_by(col(ResponseRow.number)))
    if session.title not in (titles := [title for text in texts if (title := title_of(text))]):
        session.title = titles[0] if titles else ""


def _drop_inline_files(tx: Transaction, row: ResponseRow) -> list[str]:
    """Those that came with this response. An earlier one's are only named in it."""
    if not (ids := _file_ids(row.input_items)):
        return []
    earlier = (col(ResponseRow.session_id) == row.session_id) & (col(ResponseRow.number) < row.number)
    for items in tx.exec(select(ResponseRow.input_items).where(earlier).execution_options(yield_per=1)):
        ids -= _file_ids(list(items))
    own = select(FileRow).where(FileRow.session_id == row.session_id, FileRow.purpose == "user_data")
    files = tx.exec(own.where(col(FileRow.id).in_(ids))).all()
    for file in files:
        tx.delete(file)
    charges.add(tx, row.tenant, row.session_id, "names", -sum(charges.of_name(file.filename) for file in files))
    blobs = list({file.blob for file in files})
    tx.connection().execute(delete(BlobRow).where(col(BlobRow.owner) == row.session_id, col(BlobRow.name).in_(blobs)))
    return blobs


def _file_ids(items: list[Json]) -> set[str]:
    return {part["file_id"] for item in items for part in item.get("content", ()) if "file_id" in part}
