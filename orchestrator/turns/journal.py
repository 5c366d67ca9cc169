"""Makes a turn durable: one transaction stores its new events, its progress and its place in the CLI's streams."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from orchestrator.protocol.assembler import TERMINAL, Assembler, event_type
from orchestrator.store import approvals, charges, events, progress, steering
from orchestrator.store.appender import Append
from orchestrator.store.budgets import Amount
from orchestrator.store.database import Evicted, Fenced, Transaction
from orchestrator.store.site import RETRY_SECONDS, Store
from orchestrator.store.tables.approvals import ApprovalRow
from orchestrator.store.tables.steering import SteerRow
from orchestrator.store.writer import after_commit
from orchestrator.tenants.budgets import Account
from orchestrator.tenants.tab import Calls, Tab
from orchestrator.turns.event_log import EventLog
from orchestrator.turns.plan import Json, Plan, Progress

T = TypeVar("T")

CHARGE_STEP_BYTES = 64 * 1024
# What streaming changes. While nothing else does, the changes go with the events, and the progress is not rewritten.
STREAMING = frozenset({"cli", "open_blocks", "held_back"})
DELTA_BYTES = 1024
COMPACT_AFTER_APPENDS = 16
_encode = json.JSONEncoder(separators=(",", ":")).encode


class Journal:
    """Its writes go one at a time. After one is cancelled, only a new journal knows what was stored."""

    def __init__(self, store: Store, account: Account, plan: Plan, epoch: int) -> None:
        self.plan = plan
        self.progress = Progress()
        self.assembler = Assembler()
        self.events = EventLog()
        self.approvals: list[ApprovalRow] = []
        self.steers: dict[str, SteerRow] = {}
        self.account = account
        self.tab = Tab(store.db, account, plan.id, plan.user, plan.harness_id)
        self.urgent = False  # The progress has changed in a way that should not wait for the next event.
        self.recovered = False
        self.stop_stored = asyncio.Event()  # Or the turn's end.
        self.is_out_of_storage = False
        self.reserve = 0  # The share of the disk's reserve that its writes may use.
        self._store = store
        self.epoch = epoch
        self._signal = (plan.id, plan.session_id, plan.harness_id)
        self._charged_bytes = 0
        self._appends = 0
        self._marked = 0  # How many of the steering messages that have joined are stored as such.
        self._pause: asyncio.Future[None] | None = None
        self._written: tuple[Json, bytes, Amount] | None = None  # The state, input and hold of its last whole write.

    def load(self, tx: Transaction) -> bytes:
        """Takes up a stored turn, in a later transaction than its lease. Returns the input that its CLI may lack."""
        state, unsent = progress.load(tx, self.plan.id)
        self.progress, self.recovered, self.assembler = Progress.model_validate(state), True, Assembler()
        while lines := events.read(tx, self.plan.id, self.assembler.count):
            self.assembler.replay(lines)
        self.assembler.open_blocks = self.progress.open_blocks
        self.events.count = self.assembler.count
        self.approvals = approvals.of_turn(tx, self.plan.id)
        self.steers = {row.id: row for row in steering.of_turn(tx, self.plan.id)}
        self._marked = len(self.progress.joined)
        if self.progress.stop:
            self.stop_stored.set()
        return unsent

    async def begin(self, create: Callable[[Transaction], None]) -> None:
        """Unlike later writes, this one may raise `StoreUnavailable`: the task has not been accepted yet."""
        for kind in ("created",) if self.plan.is_queued else ("created", "in_progress"):
            self.assembler.announce(kind, self.plan.response)
        lines = self.assembler.take()

        def write(tx: Transaction) -> None:
            create(tx)
            progress.begin(tx, self.plan.id, self.plan.model_dump())
            events.add(tx, self.plan.id, 0, lines)
            self._publish(tx, lines)

        await self._store.db.write(write)

    async def stored_output(self) -> list[Json]:
        """The output so far, once the events behind it are stored: a crash must not take back what a client saw."""
        output, count = self.assembler.output(), self.assembler.count
        with suppress(TimeoutError):
            async with asyncio.timeout(RETRY_SECONDS):
                while self.events.count < count and not self.events.closed:
                    await self.events.changed()
        return output if self.events.count >= count else []

    async def pause(self) -> None:
        """Until events that have only streamed are next worth storing, or `hurry`."""
        if pause := self._store.appender.pause():
            self._pause = pause
            await pause

    def hurry(self) -> None:
        if self._pause and not self._pause.done():
            self._pause.set_result(None)

    async def advance(self, unsent: bytes, also: Callable[[Transaction], object] | None = None) -> None:
        """As `commit`, with the progress. The caller has set `progress.cli`."""
        self.progress.open_blocks = self.assembler.open_blocks
        state, count = self.progress.model_dump(mode="json"), self.assembler.count
        lines, calls = self._take()
        if lines and not (also or calls) and (delta := self._delta(state, unsent)) and await self._append(lines, delta):
            return

        def write(tx: Transaction) -> Amount:
            held = self.tab.owed  # As of now, or this could undo a later reservation.
            progress.put(tx, self.plan.id, _encode(state), as_of=count, unsent=unsent, held=held)
            if also:
                also(tx)
            return held

        self._written = state, unsent, await self._commit(lines, calls, write)
        if state["stop"]:
            self.stop_stored.set()

    async def commit(self, change: Callable[[Transaction], T]) -> T:
        """Stores the new events with `change`. Raises `Fenced` if the session is no longer this journal's.

        It waits for a store that is away. Meanwhile the CLI's output is held in its sandbox, so nothing is lost.
        """
        lines, calls = self._take()
        result = await self._commit(lines, calls, change)
        if lines and event_type(lines[-1]) in TERMINAL and (self.recovered or self._appends > COMPACT_AFTER_APPENDS):
            self._store.appender.compact_later(self.plan.id)
        return result

    def _take(self) -> tuple[list[str], Calls]:
        self.urgent = False
        return self.assembler.take(), self.tab.take()

    @property
    def _is_charge_due(self) -> bool:
        return (
            bool(self.account.settings.stored_bytes) and self.assembler.size >= self._charged_bytes + CHARGE_STEP_BYTES
        )

    def _delta(self, state: Json, unsent: bytes) -> str | None:
        """None if more has happened than streaming."""
        if not self._written or self._written[1:] != (unsent, self.tab.held) or self._is_charge_due:
            return None
        changes = list(progress.changes(self._written[0], state))
        if all(path[0] in STREAMING for path, _ in changes) and len(delta := _encode(changes)) <= DELTA_BYTES:
            return delta
        return None

    async def _append(self, lines: list[str], delta: str) -> bool:
        if sum(map(len, lines)) > events.PIECE_BYTES:
            return False
        self._appends += 1
        plan, last_number, publish = self.plan, self.events.count + len(lines) - 1, partial(self.events.publish, lines)
        append = Append(
            plan.id, plan.session_id, self.epoch, last_number, "\n".join(lines), delta, self._signal, publish
        )
        return await self._store.appender.append(append)

    async def _commit(self, lines: list[str], calls: Calls, change: Callable[[Transaction], T]) -> T:
        plan, first_number, pieces = self.plan, self.events.count, 0
        last_number, size = first_number + len(lines) - 1, self.assembler.size if self._is_charge_due else 0
        joined = self.progress.joined[self._marked :]
        if sum(map(len, lines)) > events.PIECE_BYTES:
            for text in events.cut(lines):
                await self.write(
                    partial(events.add_piece, response_id=plan.id, last_number=last_number, index=pieces, text=text)
                )
                pieces += 1

        def write(tx: Transaction) -> T:
            if pieces:
                events.add_in_pieces(tx, plan.id, last_number, pieces)
            else:
                events.add(tx, plan.id, first_number, lines)
            self._publish(tx, lines)
            self.tab.record(tx, calls)
            steering.mark_joined(tx, joined)
            if size:
                charges.put(tx, plan.tenant, plan.session_id, "events", size)
                self._charged_bytes, self.is_out_of_storage = size, self.account.storage_left_in(tx) < 0
            return change(tx)

        result = await self.write(write)
        self._marked += len(joined)
        return result

    async def write(self, change: Callable[[Transaction], T]) -> T:
        """Under the lease, as `commit`. It takes no events, so it may run beside the others."""

        def fenced(tx: Transaction) -> T:
            progress.require_lease(tx, self.plan.session_id, self.epoch)
            return change(tx)

        store = self._store
        try:
            return await store.retry_during_outage(lambda: store.db.write(fenced, reserve=self.reserve), full_disk=True)
        except Evicted as error:
            raise Fenced(str(error)) from None

    def _publish(self, tx: Transaction, lines: list[str]) -> None:
        if lines:
            after_commit(tx, partial(self.events.publish, lines))
            self._store.signals.send(tx, *self._signal)
