"""Takes up what an earlier server left: its sandboxes, and the turns that were running in them."""

from contextlib import suppress

from sqlmodel import Session as Transaction
from sqlmodel import select

from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.redaction import Redactor
from orchestrator.sessions.blueprint import Blueprints
from orchestrator.sessions.catalog import Catalog
from orchestrator.sessions.cli import Cli
from orchestrator.sessions.fleet import Fleet
from orchestrator.sessions.harnesses import find_harness
from orchestrator.sessions.live import Services
from orchestrator.store.tables import HarnessRow, PlanRow, ResponseRow, SandboxRow, SessionRow
from orchestrator.tasks import endings
from orchestrator.tasks.journal import Journal
from orchestrator.tasks.plan import Plan
from orchestrator.tasks.runner import Claim, Runner
from orchestrator.tasks.turn import Turn


class Recovery:
    def __init__(
        self, services: Services, catalog: Catalog, blueprints: Blueprints, fleet: Fleet, runner: Runner
    ) -> None:
        self._services = services
        self._catalog = catalog
        self._blueprints = blueprints
        self._fleet = fleet
        self._runner = runner

    async def at_start(self) -> None:
        await self.unfinished_turns()
        query = select(SessionRow, SandboxRow).where(SessionRow.id == SandboxRow.session_id)
        for session, row in await self._services.store.db.read(lambda tx: tx.exec(query).all()):
            if session.id not in self._runner.claims and not self._fleet.of(session.id):
                self._fleet.adopt(session, row, None)

    async def unfinished_turns(self) -> None:
        query = select(ResponseRow.session_id, ResponseRow.id).where(ResponseRow.id == PlanRow.response_id)
        # One of these may end during the read, and claiming its session would refuse the client's next task.
        running = set(self._runner.claims)
        for session_id, response_id in await self._services.store.db.read(lambda tx: tx.exec(query).all()):
            if session_id not in running and (claim := self._runner.claim(session_id)):
                try:
                    await self._take_up(claim, response_id)
                finally:
                    if response_id not in self._runner.journals:
                        self._runner.release(claim)

    async def _take_up(self, claim: Claim, response_id: str) -> None:
        services = self._services

        def load(tx: Transaction) -> tuple[Journal, bytes, SessionRow, SandboxRow | None, HarnessRow | None] | None:
            if not (row := tx.get(PlanRow, response_id)):
                return None
            journal = Journal(services, Plan.model_validate(row.plan))
            session, harness = tx.get_one(SessionRow, claim.session_id), None
            with suppress(UhpError):
                harness = find_harness(tx, session.tenant, session.harness_id)
            return journal, journal.load(tx), session, tx.get(SandboxRow, session.id), harness

        if not (loaded := await services.store.db.read(load)):
            return
        journal, unsent, session, sandbox, harness = loaded
        journal.account.running_tasks += 1
        # Nothing below yields: a sandbox's held connections arrive as soon as it is attached, and need their turn.
        blueprint = provider = None
        with suppress(UhpError):
            if harness and session.tenant in services.settings.tenants:
                blueprint = self._blueprints.of(harness)
                provider = self._catalog.provider(session.tenant, session.base, journal.plan.model)
        # With a sandbox already known, this server is the one that failed to conclude the turn.
        is_ours = self._fleet.of(session.id) is not None
        live = self._fleet.adopt(session, sandbox, blueprint) if sandbox and not is_ours else None
        if live:
            self._fleet.occupy(live)
        state = journal.progress.cli
        if not blueprint or not provider or (state and not live):
            if is_ours:
                await self._fleet.discard(session.id)
            cause = "lost its sandbox" if provider else "lost its harness or its model"
            ending = journal.progress.stop or endings.interrupted(f"The task {cause} while the server was away.")
            self._runner.conclude(claim, journal, ending, live)
            return
        if live and state:
            live.redactor = Redactor(services.store.unseal(session.sealed_answers).values(), journal.progress.held_back)
            live.cli = Cli(live.sandbox, blueprint.profile, state, unsent, services.settings.limits.line_bytes)
            live.cli.connect()
        self._runner.start(claim, journal, Turn(services, self._fleet, journal, session, blueprint, provider, live))
