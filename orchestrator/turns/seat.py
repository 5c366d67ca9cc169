"""Which sandbox a turn has. Until its prompt is stored, it can change to another."""

from orchestrator.harnesses.blueprints import HarnessBlueprint
from orchestrator.pool.access import RunningTurn
from orchestrator.pool.live import LiveSandbox
from orchestrator.pool.pool import Pool
from orchestrator.sandbox.client import SandboxLost
from orchestrator.store.tables import SessionRow
from orchestrator.tenants.budgets import Account


class Seat:
    def __init__(
        self, pool: Pool, session: SessionRow, blueprint: HarnessBlueprint | None, live: LiveSandbox | None
    ) -> None:
        """A turn whose harness has gone has no blueprint. It is stopped, and needs none."""
        self.session = session
        self.live = live
        self.access = live.access if live else None  # Outlasts `live`, as a model call may outlast its turn.
        self._pool = pool
        self._blueprint = blueprint

    @property
    def blueprint(self) -> HarnessBlueprint:
        assert self._blueprint
        return self._blueprint

    @property
    def has_memories(self) -> bool:
        return bool(self._blueprint and self._blueprint.grant.memory_access)

    @property
    def furnished(self) -> LiveSandbox | None:
        """The sandbox, if it holds the session's files."""
        return self.live if self.live and self.live.session_id else None

    async def fill(self, turn: RunningTurn) -> LiveSandbox:
        live = await self._acquire()
        live.access.enter_turn(turn)
        return live

    async def take(self, account: Account) -> LiveSandbox:
        """For a turn in the queue, which has no rights in it yet."""
        await self._pool.keep_within_share(account, self.session.id)
        return await self._acquire()

    async def take_own(self) -> None:
        """For a turn that ends in the queue. Its session's sandbox must not be parked beside its conclusion."""
        self.live = self.live or await self._pool.use(self.session.id)

    async def _acquire(self) -> LiveSandbox:
        self.live = self.live or await self._pool.acquire(self.session, self.blueprint, is_accepted=True)
        self.access = self.live.access
        return self.live

    def discard(self) -> None:
        if self.live:
            self.live.sandbox.condemn(SandboxLost("was removed"))
            self.release()

    def release(self, *, keep_running: bool = False) -> None:
        if self.live:
            self._pool.release(self.live, keep_running=keep_running)
        self.live = None
