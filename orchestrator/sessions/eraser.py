"""Carries deletions through: on request, once a session's turn has ended, when its time is up, and after a crash."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import structlog

from orchestrator.pool.live import LiveSandbox
from orchestrator.pool.pool import Pool
from orchestrator.pool.states import RESTING
from orchestrator.sandbox.client import SandboxLost
from orchestrator.sessions.claims import ATTENTION, Claims
from orchestrator.store import attachments, erasure, queue, sessions, turns
from orchestrator.store.database import StoreUnavailable, Transaction
from orchestrator.store.responses import find_response
from orchestrator.store.site import Store
from orchestrator.store.tables import SessionRow
from orchestrator.tenants.actors import Action
from orchestrator.workspace.checkpoint import without_transcripts

log = structlog.get_logger()

LOOK_SECONDS = 1
DAY_SECONDS = 86400


class Eraser:
    def __init__(self, store: Store, pool: Pool, claims: Claims) -> None:
        self._store = store
        self._pool = pool
        self._claims = claims
        self._failing: set[str] = set()  # Each is logged once.

    async def delete_session(self, action: Action, session_id: str) -> None:
        """If it cannot be hidden, it stays whole, with its sandbox."""

        def hide(tx: Transaction) -> None:
            erasure.hide_session(tx, session_id, "session")
            action.append(tx)

        while True:
            async with self._claims.holding(session_id) as is_idle:
                if is_idle and not await self._store.db.read(lambda tx: _has_queued_turn(tx, session_id)):
                    async with self._pool.holding(session_id):
                        await self._store.db.erase(hide)
                    with suppress(StoreUnavailable):  # `run` takes it up.
                        await self.finish(session_id)
                    return
            await self._claims.cancel(session_id, to_delete=True)

    async def delete_response(self, action: Action, response_id: str) -> None:
        """A running turn goes on, and what it knows is erased when it ends. One in the queue never runs."""

        def hide(tx: Transaction) -> tuple[str, list[str]]:
            row = find_response(tx, action.reach, response_id, "own", whole=False)
            action.session_id = row.session_id
            action.append(tx, response_id)
            if queue.get(tx, response_id):
                turns.ask_to_cancel(tx, response_id)
                self._store.signals.send(tx, ATTENTION)
            return row.session_id, erasure.hide_response(tx, row)

        session_id, garbage = await self._store.db.erase(hide)
        with suppress(StoreUnavailable, ConnectionError):  # `run` takes it up.
            async with self._claims.holding(session_id) as is_idle:
                if is_idle:
                    await asyncio.to_thread(self._store.blobs.remove, session_id, garbage)
                    return await self.finish(session_id)
            await erasure.erase_events(self._store, session_id)
        return await self._store.remove_content(session_id, garbage)

    async def finish(self, session_id: str) -> None:
        """Does whatever is left to erase of a session. Hold its claim."""
        async with self._pool.holding(session_id) as live:
            session = await self._store.db.read(lambda tx: sessions.get_if_any(tx, session_id))
            if session and session.erasure == "responses":
                return await self._forget_deleted_turns(session, live)
        if session is None or session.erasure:
            await self._pool.discard(session_id)
            await erasure.finish_session(self._store, session_id)
        return None

    async def run(self, unstored_seconds: float) -> None:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            with suppress(StoreUnavailable):
                due = erasure.unstored_since(time.time() - unstored_seconds - 1)
                await self._each(due, partial(erasure.erase_unstored, self._store))
                await self._each(erasure.unfinished())

    async def expire(self, days: float | None) -> None:
        store, now = self._store, time.time()
        for file_id in await store.db.read(lambda tx: attachments.waiting_since(tx, now - DAY_SECONDS)):
            if await store.db.erase(partial(attachments.erase_if_waiting, file_id=file_id)):
                await asyncio.to_thread(store.blobs.remove_owner, file_id)
        if days is None:
            return
        cutoff = now - days * DAY_SECONDS - 1

        async def hide(session_id: str) -> None:
            await store.db.erase(lambda tx: erasure.hide_session(tx, session_id, "content"))

        await self._each(erasure.unused_since(cutoff), hide)
        for file_id in await store.db.read(lambda tx: erasure.uploads_before(tx, cutoff)):
            await store.db.erase(partial(erasure.erase_upload, file_id=file_id))
            await asyncio.to_thread(store.blobs.remove_owner, file_id)

    async def drop_sandboxes_of_the_erased(self) -> None:
        """`fumehood tenants erase` works on the store alone."""
        held = {live.files.session_id for live in self._pool.among(*RESTING)}
        for session_id in sorted(held - await self._store.db.read(lambda tx: sessions.existing(tx, held))):
            async with self._claims.holding(session_id) as is_idle:
                if is_idle:
                    await self.finish(session_id)

    async def _forget_deleted_turns(self, session: SessionRow, live: LiveSandbox | None) -> None:
        """A CLI's transcript cannot be cut, since later turns and summaries repeat it. The stored turns stand in."""
        store = self._store

        def record(tx: Transaction) -> tuple[SessionRow, list[str]]:
            row = sessions.get(tx, session.id)
            return row, checkpoint.record(tx, row, pin=False)

        await erasure.erase_events(store, session.id)
        checkpoint = await asyncio.to_thread(without_transcripts, store.blobs, session)
        recorded, garbage = await store.db.erase(record)
        await asyncio.to_thread(store.blobs.remove, session.id, garbage)
        if live:
            with suppress(SandboxLost):
                await live.drop_conversation(recorded)
        while not await store.db.erase(lambda tx: erasure.finish_responses(tx, session.id)):
            await erasure.erase_events(store, session.id)
        await store.remove_content(session.id, [])

    async def _each(self, due: erasure.Due, hide: Callable[[str], Awaitable[None]] | None = None) -> None:
        find = partial(erasure.idle_sessions, due=due, boot=self._store.boot)
        for session_id in await self._store.db.read(find):
            try:
                async with self._claims.holding(session_id, waits=False) as is_idle:
                    if is_idle and session_id in await self._store.db.read(partial(find, only=session_id)):
                        if hide:
                            async with self._pool.holding(session_id):
                                await hide(session_id)
                        await self.finish(session_id)
            except Exception as error:
                if session_id not in self._failing:
                    is_expected = isinstance(error, StoreUnavailable | ConnectionError)
                    log.warning("erasing was put off", session=session_id, reason=str(error), exc_info=not is_expected)
                self._failing.add(session_id)
            else:
                self._failing.discard(session_id)


def _has_queued_turn(tx: Transaction, session_id: str) -> bool:
    return bool((response_id := turns.running_in(tx, session_id)) and queue.get(tx, response_id))
