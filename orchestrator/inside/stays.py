"""Lets a person into a session's sandbox, keeps it awake while they are there, and saves what they change."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from orchestrator.harnesses.blueprints import Blueprints
from orchestrator.harnesses.config import config_of
from orchestrator.harnesses.mounting import Mounted
from orchestrator.harnesses.registry import find_harness
from orchestrator.inside.rights import Guest, require_no_second_person
from orchestrator.pool import failures
from orchestrator.pool.blueprint import Blueprint
from orchestrator.pool.live import LiveSandbox
from orchestrator.pool.pool import Pool
from orchestrator.protocol.errors import UhpError, rate_limited
from orchestrator.sandbox.client import SandboxLost
from orchestrator.sandbox.connection import Detached
from orchestrator.sessions import repository
from orchestrator.sessions.claims import Claims
from orchestrator.settings.server import Settings
from orchestrator.store import guests
from orchestrator.store.database import Database, StoreUnavailable, Transaction
from orchestrator.store.sessions import find_session
from orchestrator.store.tables import HarnessRow, SessionRow
from orchestrator.tenants.actors import Action
from orchestrator.tenants.audit.kinds import Kind
from orchestrator.tenants.budgets import Account
from orchestrator.tenants.keyring import Keyring
from orchestrator.turns.runner import Runner
from orchestrator.workspace.listing import CheckpointError

SAVE_SECONDS = 10
LOOK_SECONDS = 0.05
End = Callable[[UhpError], object]


@dataclass(frozen=True)
class Stay:
    live: LiveSandbox
    guest: Guest
    db: Database

    async def record(self, kind: Kind, **facts: Any) -> None:
        """Call it before the action."""
        await self.db.write(lambda tx: self.guest.recorder.append(tx, kind, **facts))


@dataclass(frozen=True)
class Stays:
    settings: Settings
    db: Database
    accounts: Mapping[str, Account]
    keyring: Keyring
    blueprints: Blueprints
    pool: Pool
    claims: Claims
    runner: Runner
    _open: Counter[tuple[str, str]] = field(default_factory=Counter)  # By tenant and session.

    @asynccontextmanager
    async def enter(self, action: Action, session_id: str, end: End, *, acts: bool) -> AsyncIterator[Stay]:
        """In a turn or between turns. `end` is called once it must end. One that `acts` runs commands."""

        def is_allowed(tx: Transaction) -> bool:
            try:
                self._find(tx, action, session_id, acts=acts)
            except UhpError as error:
                refusals[:] = [error]
            return not refusals

        refusals: list[UhpError] = []
        with explained(), ExitStack() as inside:
            guest = await self._admit(inside, action, session_id, acts=acts)
            stay = await self._join(inside, action, session_id, guest, acts=acts)
            inside.enter_context(self.keyring.ending_with(None, lambda: end(refusals[0]), is_allowed))
            inside.callback(asyncio.create_task(self._watch(stay, end)).cancel)
            try:
                yield stay
            finally:
                inside.close()
                if stay.live.access.was_visited and not stay.live.access.guests:
                    await self.leave(stay)

    async def edit(self, action: Action, session_id: str, change: Callable[[Stay], Awaitable[None]]) -> None:
        """Only between turns. It returns once the change is saved."""
        with explained(), ExitStack() as inside:
            guest = await self._admit(inside, action, session_id, acts=True)
            async with self.claims.holding(session_id) as is_idle:
                if not is_idle:
                    raise UhpError("session_busy", "The session is running a task: wait for it, or cancel it.")
                async with self._awake(inside, action, session_id, guest) as stay:
                    await change(stay)
                    inside.close()
                    if problem := await stay.live.settle():
                        raise UhpError("fumehood_checkpoint_failed", problem, status=409)

    async def wake(self, action: Action, session_id: str) -> bool:
        """Readies a session for its next turn, and lets nobody in. False if a turn or another replica has it."""

        async def attempt() -> bool:
            async with self.claims.holding(session_id, waits=False) as is_idle:
                if is_idle:
                    async with self._sandbox(action, session_id) as (live, session, blueprint):
                        await live.open_to_guest(session, blueprint, action.recorder)
                return is_idle

        with explained():
            # It is of use even if the caller does not wait.
            (waking := asyncio.create_task(attempt())).add_done_callback(lambda _: _.cancelled() or _.exception())
            return await asyncio.shield(waking)

    async def leave(self, stay: Stay) -> str:
        """Returns what the guest should be told, if anything. A running turn saves their changes with its own."""
        stay.live.access.dismiss(stay.guest)
        return await self._between_turns(stay.live, stay.live.settle) or ""

    async def _admit(self, inside: ExitStack, action: Action, session_id: str, *, acts: bool) -> Guest:
        def read(tx: Transaction) -> str | None:
            self._find(tx, action, session_id, acts=acts)
            return guests.last_response(tx, session_id)

        # The audit record keeps content only as part of a response.
        recorder = action.audit.by(action.tenant, action.actor.who, session_id, await self.db.read(read))
        inside.enter_context(self._counted(action.tenant, session_id))
        return Guest(recorder, self.settings.limits.turn_decisions)

    def _find(self, tx: Transaction, action: Action, session_id: str, *, acts: bool) -> tuple[SessionRow, HarnessRow]:
        session = find_session(tx, action.reach, session_id, "continue")
        harness = find_harness(tx, session.tenant, session.harness_id)
        if acts:
            rules, live = self.settings.approval_rules(session.tenant), self.pool.of(session_id)
            of_task = turn.approvals.rules if live and (turn := live.access.turn) else ()
            require_no_second_person([*rules, *config_of(harness).approvals, *of_task], session.base)
        return session, harness

    @contextmanager
    def _counted(self, tenant: str, session_id: str) -> Iterator[None]:
        limits, key = self.settings.limits, (tenant, session_id)
        if not limits.inside_sessions:
            raise UhpError("insufficient_scope", "This server lets nobody into a sandbox (limits.inside_sessions).")
        if key not in self._open and sum(each == tenant for each, _ in self._open) >= limits.inside_sessions:
            message = f"This tenant may have people in {limits.inside_sessions} sandboxes at once"
            raise rate_limited(message, "limits.inside_sessions", 5)
        if self._open[key] >= limits.inside_connections:
            message = f"A session may have {limits.inside_connections} commands and forwarded connections open"
            raise rate_limited(message, "limits.inside_connections", 1)
        self._open[key] += 1
        try:
            yield
        finally:
            self._open[key] -= 1
            if not self._open[key]:
                del self._open[key]

    async def _join(self, inside: ExitStack, action: Action, session_id: str, guest: Guest, *, acts: bool) -> Stay:
        """It never asks another replica for the session, since that would end the stays there."""
        deadline = time.monotonic() + self.settings.sandbox.start_seconds
        while time.monotonic() < deadline:
            live = self.pool.of(session_id)
            if live and not live.gone.is_set() and (self._is_prompted(session_id) or (live.access.guests and not acts)):
                inside.enter_context(live.access.admitting(guest))
                return Stay(live, guest, self.db)
            async with self.claims.holding(session_id, waits=False) as is_idle:
                if is_idle:
                    async with self._awake(inside, action, session_id, guest) as stay:
                        return stay
            if session_id not in self.claims.held:
                message = "Another replica holds the session's sandbox: connect again, until you reach that one."
                raise UhpError("fumehood_other_replica", message, status=409)
            await asyncio.sleep(LOOK_SECONDS)
        raise UhpError("session_busy", "The session's sandbox is not ready yet: try again.", retry_after=1)

    def _is_prompted(self, session_id: str) -> bool:
        """Until then, its turn may end every process in order to start the CLI."""
        return any(each.plan.session_id == session_id and each.progress.cli for each in self.runner.journals.values())

    @asynccontextmanager
    async def _awake(self, inside: ExitStack, action: Action, session_id: str, guest: Guest) -> AsyncIterator[Stay]:
        async with self._sandbox(action, session_id) as (live, session, blueprint):
            inside.enter_context(live.access.admitting(guest))
            await live.open_to_guest(session, blueprint, guest.recorder)
            yield Stay(live, guest, self.db)

    @asynccontextmanager
    async def _sandbox(
        self, action: Action, session_id: str
    ) -> AsyncIterator[tuple[LiveSandbox, SessionRow, Blueprint]]:
        """Hold the session's claim."""

        def read(tx: Transaction) -> tuple[SessionRow, HarnessRow, Mounted | None]:
            session, harness = self._find(tx, action, session_id, acts=False)
            wanted = session.environment
            return session, harness, Mounted.find(tx, session.tenant, wanted, session) if wanted else None

        async with self.pool.holding(session_id) as live, AsyncExitStack() as held:
            session, harness, environment = await self.db.read(read)  # Only now, since it may have been parking.
            if session.status == "in_progress" or session.erasure:
                message = "The session has a task that has not started, or is deleting a response: try again later."
                raise UhpError("session_busy", message, retry_after=5)
            repository.require_arrived(session)
            blueprint = self.blueprints.of(harness, environment)
            if not live:
                (account := self.accounts[session.tenant]).start_task(self.pool.fair_share)
                held.callback(account.end_task)
                await self.pool.keep_within_share(account, session_id)
                held.callback(self.pool.release, live := await self.pool.acquire(session, blueprint))
            yield live, session, blueprint

    async def _watch(self, stay: Stay, end: End) -> None:
        async def save() -> None:
            with suppress(CheckpointError, StoreUnavailable, SandboxLost, ConnectionError):  # Settling reports it.
                await live.files.save()

        live, seconds = stay.live, self.settings.limits.inside_seconds
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(live.gone.wait(), min(left, SAVE_SECONDS))
                end(_gone(live.sandbox.lost))
                return
            if left > SAVE_SECONDS and live.access.guests[:1] == [stay.guest]:
                await self._between_turns(live, save)
        end(rate_limited(f"A look inside may last {seconds} seconds", "limits.inside_seconds", 0))

    async def _between_turns(self, live: LiveSandbox, work: Callable[[], Awaitable[str | None]]) -> str | None:
        async def attempt() -> str | None:
            if live.gone.is_set() or not (session_id := live.session_id):
                return None
            with suppress(StoreUnavailable):
                async with self.claims.holding(session_id) as is_idle:
                    if is_idle and self.pool.of(session_id) is live:
                        async with self.pool.holding(session_id) as held:
                            return await work() if held else None
            return None

        return await asyncio.shield(attempt())  # Cut halfway, the sandbox and the store would disagree.


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (SandboxLost, Detached) as error:
        raise _gone(error) from None
    except ConnectionError as error:
        message = f"The sandbox refused: {str(error)[:200]}."
        if str(error).startswith("unknown call"):
            message = "The sandbox's image is from another release: the operator should run `fumehood images build`."
        raise UhpError("fumehood_sandbox_refused", message, status=409) from None
    except StoreUnavailable as error:
        raise UhpError("harness_unavailable", f"The store is unavailable: {error}.", retry_after=30) from None


def _gone(cause: Exception | None) -> UhpError:
    message = "The link to the sandbox has ended: the session was deleted or moved, or its engine has restarted."
    if isinstance(cause, SandboxLost) and str(cause) != "was removed":
        message = failures.loss(cause).message
    return UhpError("fumehood_sandbox_gone", message, status=409)
