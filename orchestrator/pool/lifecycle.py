"""Drives each sandbox through the table of `states.py`. Only this knows which sandboxes there are, and their states."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from weakref import WeakKeyDictionary

import structlog

from orchestrator.pool.live import LiveSandbox
from orchestrator.pool.states import LEAVING, RESTING, TRANSITIONS, Event, State
from orchestrator.pool.warm import Demand
from orchestrator.sandbox.client import SandboxLost
from orchestrator.store import sandboxes, sessions
from orchestrator.store.database import StoreUnavailable
from orchestrator.store.site import Store
from orchestrator.tenants.audit import SERVER, Audit
from orchestrator.workspace.listing import CheckpointError

log = structlog.get_logger()


class Lifecycle:
    def __init__(self, store: Store, audit: Audit, demand: Demand, park_after_seconds: float) -> None:
        self._store = store
        self._audit = audit
        self._demand = demand
        self._park_after_seconds = park_after_seconds
        self._states: dict[LiveSandbox, State] = {}
        self._members: dict[State, dict[LiveSandbox, asyncio.Task[None] | None]] = {state: {} for state in State}
        self._by_session: dict[str, LiveSandbox] = {}
        self._sessions: dict[LiveSandbox, str] = {}
        self._retry_seconds: WeakKeyDictionary[LiveSandbox, float] = WeakKeyDictionary()
        self._changed = asyncio.Event()
        # What a sandbox does while it is in a state. Leaving the state ends it.
        self._work: dict[State, Callable[[LiveSandbox], Awaitable[Event]]] = {
            State.IDLE: self._rest,
            State.UNSAVED: self._back_off,
            State.PARKING: self._park,
            State.REMOVING: self._remove,
            State.DETACHING: self._detach,
        }

    def state(self, live: LiveSandbox) -> State:
        return self._states.get(live, State.GONE)

    def among(self, *states: State) -> list[LiveSandbox]:
        """For each state, the one that entered it first comes first. With no state, all."""
        return [live for state in states for live in self._members[state]] if states else list(self._states)

    def of(self, session_id: str) -> LiveSandbox | None:
        return self._by_session.get(session_id)

    def add(self, live: LiveSandbox) -> None:
        self._states[live] = State.NEW

    def assign(self, live: LiveSandbox, session_id: str) -> None:
        self._by_session[session_id], self._sessions[live] = live, session_id

    def move(self, live: LiveSandbox, event: Event) -> None:
        before = self._states[live]
        state = self._states[live] = TRANSITIONS[before][event]
        if (task := self._members[before].pop(live, None)) and task is not asyncio.current_task():
            task.cancel()
        if state is State.GONE:
            del self._states[live]
            self._by_session.pop(self._sessions.pop(live, ""), None)
        else:
            self._members[state][live] = asyncio.create_task(self._run(live, state)) if state in self._work else None
        self.notify()

    def lost(self, live: LiveSandbox) -> None:
        """In the other states, whoever is at work on it finds out."""
        if self.state(live) in (State.WARM, *RESTING):
            self.move(live, Event.LOST)

    def notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def changed(self) -> None:
        await self._changed.wait()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self.changed()

    async def settled(self, session_id: str) -> LiveSandbox | None:
        await self.until(lambda: not (live := self.of(session_id)) or self.state(live) not in LEAVING)
        return self.of(session_id)

    async def abort(self) -> None:
        """The server is ending. What is left is the next one's to find."""
        for task in [task for members in self._members.values() for task in members.values() if task]:
            task.cancel()
        await asyncio.gather(*(live.sandbox.detach() for live in self.among()))

    async def _run(self, live: LiveSandbox, state: State) -> None:
        try:
            event = await self._work[state](live)
        except Exception:
            log.exception("a sandbox could not be put away")
            event = Event.SAVE_FAILED if state is State.PARKING else Event.DONE
        self.move(live, event)

    async def _rest(self, live: LiveSandbox) -> Event:
        self._retry_seconds.pop(live, None)
        await asyncio.sleep(self._park_after_seconds)
        while live.access.guests:  # noqa: ASYNC110
            await asyncio.sleep(self._park_after_seconds)
        return Event.PARK

    async def _back_off(self, live: LiveSandbox) -> Event:
        """It holds its room meanwhile, and the cause may have been a short outage."""
        seconds = self._retry_seconds[live] = min(2 * self._retry_seconds.get(live, 1), self._park_after_seconds)
        await asyncio.sleep(seconds)
        return Event.PARK

    async def _park(self, live: LiveSandbox) -> Event:
        try:
            await live.stop_processes()
            await live.settle()
            await live.files.save()
        except SandboxLost:
            return Event.LOST
        except Exception as error:
            if await self._was_erased(live):
                return Event.LOST
            is_expected = isinstance(error, CheckpointError | StoreUnavailable | ConnectionError)
            facts = {"session": live.session_id, "reason": str(error), "exc_info": not is_expected}
            log.warning("a session could not be saved, so its sandbox stays", **facts)
            return Event.SAVE_FAILED
        if live.blueprint:
            self._demand.note_parking(live.blueprint)
        return Event.SAVED

    async def _was_erased(self, live: LiveSandbox) -> bool:
        """With its tenant. It then leaves no new trace, in the content or the audit record."""
        session_id = live.files.session_id
        with suppress(StoreUnavailable):
            if not await self._store.db.read(lambda tx: sessions.existing(tx, [session_id])):
                live.forget_session()
                await asyncio.to_thread(self._store.blobs.remove_owner, session_id)
        return live.session_id is None

    async def _remove(self, live: LiveSandbox) -> Event:
        await live.close()
        # Only a write shows that no other replica has adopted it meanwhile.
        if self._store.shared and not await self._forget(live):
            return Event.LET_GO
        await live.sandbox.remove()
        if live.session_id:
            self._audit.by(live.tenant, SERVER, live.session_id).record("sandbox_stop")
        await self._forget(live)  # Failing that, reconciling finds that the container has gone.
        return Event.DONE

    async def _forget(self, live: LiveSandbox) -> bool:
        with suppress(StoreUnavailable):
            if session_id := live.session_id:
                await self._store.db.write(lambda tx: sandboxes.forget(tx, session_id, live.sandbox.handle.name))
            return True
        return False

    async def _detach(self, live: LiveSandbox) -> Event:
        await live.close()
        await live.sandbox.detach()
        return Event.DONE
