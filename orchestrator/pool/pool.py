"""Which sandbox a turn gets, and which makes room for it."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import structlog

from orchestrator.pool import warm
from orchestrator.pool.blueprint import Blueprint, Kind
from orchestrator.pool.capacity import Capacity
from orchestrator.pool.cli import CliState
from orchestrator.pool.lifecycle import Lifecycle
from orchestrator.pool.live import LiveSandbox
from orchestrator.pool.states import LEAVING, RESTING, Event, State
from orchestrator.pool.warm import Demand
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.ids import new_id
from orchestrator.sandbox.client import Handle
from orchestrator.sandbox.engine import Mount
from orchestrator.store.tables import SandboxRow, SessionRow
from orchestrator.tenants.budgets import Account
from orchestrator.tenants.contest import Contest

log = structlog.get_logger()

# A refill waits for running turns, but not for ever: under steady load there is always one.
REFILL_YIELD_SECONDS = 3
REFILL_QUIET_SECONDS = 0.05
REFILL_RETRY_SECONDS = 10
SHUTDOWN_SECONDS = 30

NewSandbox = Callable[[str, Handle, int], LiveSandbox]  # From its tenant, its handle and the epoch of its link.


class Pool:
    def __init__(self, lifecycle: Lifecycle, capacity: Capacity, demand: Demand, new: NewSandbox, boot: int) -> None:
        self.capacity = capacity
        self.contest = Contest()
        self.waiting = 0  # For room.
        self.among, self.of, self.changed = lifecycle.among, lifecycle.of, lifecycle.changed
        self._lifecycle = lifecycle
        self._move = lifecycle.move
        self._demand = demand
        self._new = new
        self._boot = boot

    @property
    def fair_share(self) -> int | None:
        return self.capacity.fair_share

    @property
    def openings(self) -> int:
        """How many more sandboxes there is room for, once all have gone that can."""
        going = {*self.among(State.WARM, *LEAVING), *self._parkable()}
        return self.capacity.room_beside([live for live in self.among() if live not in going])

    async def acquire(
        self, session: SessionRow | None, blueprint: Blueprint, *, is_accepted: bool = False
    ) -> LiveSandbox:
        """The session's sandbox, or a place for one, which may still be starting. Follow it with `release`.

        A new session takes the id in its sandbox's handle, since a running container's labels cannot change. A task
        that has been accepted can no longer be told to try again, so it waits for room until it is stopped.
        """
        session_id, resumes = (session.id, bool(session.conversation)) if session else (new_id("hsess"), False)
        live = await self._lifecycle.settled(session_id)
        if live and (live.sandbox.handle.image, live.sandbox.handle.mount) != (blueprint.image, blueprint.mount_key):
            self._move(live, Event.PARK)  # Both are fixed when a container is made.
            if (live := await self._lifecycle.settled(session_id)) and live.sandbox.handle.mount != blueprint.mount_key:
                message = "The session's files could not be saved, so it cannot change its environment."
                raise UhpError("harness_unavailable", message, retry_after=5)
        self._demand.note_use(blueprint, parked=not live and resumes)
        live = live or await self._warm_or_room(Kind(blueprint, wakes=session is not None), is_accepted)
        live = live or self._start(blueprint.tenant, blueprint.image, blueprint.mount, session_id)
        if live.blueprint and live.blueprint.fingerprint != blueprint.fingerprint:
            live.withdraw_rights()  # What still runs in it must not use the new turn with the old rights.
        self._lifecycle.assign(live, live.sandbox.handle.session or session_id)
        self._move(live, Event.USE)
        self.capacity.measure_soon(self.among(State.BUSY))
        return live

    async def borrow(self, tenant: str, image: str, mount: Mount) -> LiveSandbox:
        """A sandbox for work that belongs to no session. `release` removes it."""
        await self._warm_or_room(None)
        self._move(live := self._start(tenant, image, mount), Event.USE)
        return live

    def adopt(self, session: SessionRow, row: SandboxRow, epoch: int, *, busy: bool) -> LiveSandbox:
        """A container that another server left."""
        live = self._new(session.tenant, Handle(**row.handle), epoch)
        live.adopt(session, CliState.model_validate(row.cli) if row.cli and not busy else None)
        self._lifecycle.add(live)
        self._lifecycle.assign(live, session.id)
        self._move(live, Event.USE if busy else Event.REST)
        self.capacity.measure_soon([live])
        return live

    def release(self, live: LiveSandbox, *, keep_running: bool = False) -> None:
        """With `keep_running`, its container is left as it is for the replica that has taken its session."""
        if not keep_running:  # A CLI that is told that no turn is running gives up the turn that is to go on.
            live.access.leave_turn()
        if self._lifecycle.state(live) is State.BUSY:
            is_spent = live.sandbox.lost or live.session_id is None
            self._move(live, Event.DISCARD if is_spent else Event.LET_GO if keep_running else Event.REST)
            self.capacity.measure_soon([live])

    async def use(self, session_id: str) -> LiveSandbox | None:
        """An idle session's sandbox, if it has one, which is not parked until `release`."""
        if live := await self._lifecycle.settled(session_id):
            self._move(live, Event.USE)
        return live

    @asynccontextmanager
    async def holding(self, session_id: str) -> AsyncIterator[LiveSandbox | None]:
        live = await self.use(session_id)
        try:
            yield live
        finally:
            if live:
                self.release(live)

    async def discard(self, session_id: str) -> None:
        """Removes an idle session's sandbox without saving it."""
        if live := await self._lifecycle.settled(session_id):
            self._move(live, Event.DISCARD)
            await self._lifecycle.settled(session_id)

    async def hand_over(self, session_id: str) -> CliState | None:
        """Leaves an idle session's container running, for another replica."""
        if not (live := await self._lifecycle.settled(session_id)):
            return None
        async with self.holding(session_id):
            await live.settle()
        if self._lifecycle.state(live) not in RESTING:  # It was lost meanwhile.
            return None
        cli = live.idle_cli()
        self._move(live, Event.LET_GO)
        await self._lifecycle.settled(session_id)
        return cli

    async def keep_within_share(self, account: Account, session_id: str) -> None:
        """Parks a tenant's idle sessions until they fit in its share beside its tasks.

        Left until the host is full, it would be too late for those that cannot be saved, which are never removed.
        """

        def others(among: list[LiveSandbox]) -> list[LiveSandbox]:
            return [live for live in among if live.tenant == account.name and live.session_id not in (None, session_id)]

        if not self.fair_share:
            return
        share = max(self.fair_share, account.settings.concurrent_tasks or 0)
        while len(others(self.among(*RESTING, *LEAVING))) + account.running_tasks > share:
            if parkable := others(self._parkable()):
                self._move(parkable[0], Event.PARK)
            if not (leaving := parkable or others(self.among(*LEAVING))):
                raise account.unsaved_refusal(share)
            await self._lifecycle.settled(leaving[0].session_id or "")

    def keep_warm(self, blueprint: Blueprint) -> None:
        self._demand.note_use(blueprint)
        self._lifecycle.notify()

    def resting_blueprints(self) -> list[Blueprint]:
        """Those that give rights to a sandbox with no turn, or will."""
        spares = (live.kind.blueprint for live in self.among(State.WARM) if live.kind)
        idle = (live.blueprint for live in self.among(*RESTING) if live.blueprint)
        return [*self._demand.recent.values(), *spares, *idle]

    def withdraw(self, is_stale: Callable[[Blueprint], object]) -> None:
        """A sandbox with no turn must not keep the rights of such a blueprint, nor wait with them."""
        for blueprint in list(filter(is_stale, self._demand.recent.values())):
            self._demand.forget(blueprint)
        self._drop_unwanted()
        for live in self.among(*RESTING):
            if live.blueprint and is_stale(live.blueprint):
                live.withdraw_rights()

    def forget_harness(self, harness_id: str) -> None:
        self.withdraw(lambda blueprint: blueprint.harness_id == harness_id)

    async def refill(self) -> None:
        until = self._lifecycle.until
        while True:
            await until(lambda: self._lacking() or self._demand.unwanted(self.among(State.WARM)))
            with suppress(TimeoutError):
                async with asyncio.timeout(REFILL_YIELD_SECONDS):
                    while True:
                        await until(lambda: not self.among(State.BUSY))
                        await asyncio.sleep(REFILL_QUIET_SECONDS)
                        if not self.among(State.BUSY):
                            break
            self._drop_unwanted()
            if (kind := self._lacking()) and not await self._warm_one(kind):
                await asyncio.sleep(REFILL_RETRY_SECONDS)

    async def close(self, *, parks: bool) -> None:
        """A sandbox with a turn is left running, for the next server."""
        for live in self.among(State.WARM, State.BUSY):
            self._move(live, Event.LET_GO if live.session_id else Event.DISCARD)
        for live in self.among(*RESTING):
            self._move(live, Event.PARK if parks else Event.LET_GO)
        with suppress(TimeoutError):
            async with asyncio.timeout(SHUTDOWN_SECONDS):
                await self._lifecycle.until(lambda: not self.among(*LEAVING))
        await self._lifecycle.abort()

    def _drop_unwanted(self) -> None:
        for live in self._demand.unwanted(self.among(State.WARM)):
            self._move(live, Event.DISCARD)

    def _lacking(self) -> Kind | None:
        kind = None if self.waiting else self._demand.lacking(self.among(State.WARM))
        return kind if kind and self.capacity.has_room() else None

    async def _warm_one(self, kind: Kind) -> bool:
        blueprint, session_id = kind.blueprint, "" if kind.wakes else new_id("hsess")
        live = self._start(blueprint.tenant, blueprint.image, blueprint.mount, session_id)
        self._move(live, Event.WARM_UP)
        if problem := await live.warm_up(kind):
            log.warning("a sandbox could not be warmed", base=blueprint.base, reason=problem)
            if self._lifecycle.state(live) is State.WARM:
                self._move(live, Event.DISCARD)
        self.capacity.measure_soon([live])
        return not problem

    async def _warm_or_room(self, kind: Kind | None, is_accepted: bool = False) -> LiveSandbox | None:
        """Returns once there is a warm sandbox of that kind, or room for a new one."""

        def spare() -> LiveSandbox | None:
            return warm.best(kind, self.among(State.WARM)) if kind else None

        def can_go_on() -> bool:
            if spare() or self.capacity.has_room():
                return True
            self._make_room()
            return False

        self.waiting += 1
        try:
            async with asyncio.timeout(None if is_accepted else self.capacity.wait_seconds):
                await self._lifecycle.until(can_go_on)
        except TimeoutError:
            message = "The server has no room for another sandbox now (capacity): try again shortly."
            raise self.contest.refuse(UhpError("harness_unavailable", message, retry_after=5)) from None
        finally:
            self.waiting -= 1
        return spare()

    def _make_room(self) -> None:
        if len(self.among(*LEAVING)) < self.waiting and (found := self.among(State.WARM) + self._parkable()):
            self._move(found[0], Event.PARK if found[0].session_id else Event.DISCARD)

    def _parkable(self) -> list[LiveSandbox]:
        return [live for live in self.among(State.IDLE) if not live.access.guests]

    def _start(self, tenant: str, image: str, mount: Mount | None, session_id: str = "") -> LiveSandbox:
        # The name tells other replicas whose it is before it has a row.
        name = f"{self._boot}-{secrets.token_hex(8)}"
        handle = Handle(image, name, mount=mount.key if mount else "", tenant=tenant, session=session_id)
        live = self._new(tenant, handle, self._boot)
        live.start(mount)
        self._lifecycle.add(live)
        return live
