"""Takes up what an earlier server or a dead replica left: its sandboxes, and the turns that were running in them.

A turn is only loaded here, and seated. It then enters its table as a new one does.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import structlog

from orchestrator.cluster.replicas import DEPARTURE
from orchestrator.gateway.interface import Offer
from orchestrator.harnesses.blueprints import Blueprints, HarnessBlueprint
from orchestrator.harnesses.catalog import Catalog
from orchestrator.pool import failures
from orchestrator.pool.pool import Pool
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.redaction import Redactor
from orchestrator.sessions.claims import Claim, Claims
from orchestrator.store import harnesses, leases, queue, sandboxes, sessions, turns
from orchestrator.store.database import StoreUnavailable, Transaction
from orchestrator.store.site import Store
from orchestrator.store.tables import HarnessRow, SandboxRow, SessionRow
from orchestrator.tenants.audit import Audit
from orchestrator.tenants.budgets import Account
from orchestrator.turns.conclusion import give_up
from orchestrator.turns.journal import Journal
from orchestrator.turns.plan import Plan
from orchestrator.turns.runner import Runner
from orchestrator.turns.seat import Seat
from orchestrator.turns.ticket import Ticket

log = structlog.get_logger()

_Stored = tuple[Journal, bytes, SessionRow, SandboxRow | None, HarnessRow | None, bool]


@dataclass(frozen=True)
class Recovery:
    store: Store
    audit: Audit
    accounts: Mapping[str, Account]
    catalog: Catalog
    blueprints: Blueprints
    pool: Pool
    claims: Claims
    runner: Runner

    async def run(self) -> None:
        """Reconciling covers a signal that is missed."""
        with self.store.signals.alarm(DEPARTURE) as departure:
            while True:
                await departure.rung.wait()
                departure.rung.clear()
                with suppress(StoreUnavailable):
                    await self.take_up_abandoned()

    async def take_up_abandoned(self) -> None:
        def find(tx: Transaction) -> dict[str, str | None]:
            found: dict[str, str | None] = {turn.session_id: turn.response_id for turn in turns.started(tx)}
            found |= {each: None for each in sandboxes.tenants(tx) if each not in found}
            elsewhere = leases.held_by_others(tx, self.store.boot)
            return {session_id: turn for session_id, turn in found.items() if session_id not in elsewhere}

        # One of these may end during the read, and claiming its session would hold up the client's next task.
        running, resting = self.claims.held, {live.session_id for live in self.pool.among()}
        for session_id, response_id in (await self.store.db.read(find)).items():
            if session_id in running or (not response_id and session_id in resting):
                continue
            # The claim brings an idle session's sandbox with it.
            if claim := await self.claims.take(session_id, brief=True, waits=False):
                if response_id:
                    await self.take_up(claim, response_id)
                else:
                    self.claims.release(claim)

    async def take_up(self, claim: Claim, response_id: str, ticket: Ticket | None = None) -> None:
        """Takes over the claim. With a ticket, the turn is loaded only if it is still in the queue."""

        def load(tx: Transaction) -> _Stored | None:
            if not (plan := turns.plan_of(tx, response_id)) or (ticket and not queue.get(tx, response_id)):
                return None
            session = sessions.get(tx, claim.session_id)
            journal = Journal(self.store, self.accounts[session.tenant], Plan.model_validate(plan), claim.epoch)
            return (
                journal,
                journal.load(tx),
                session,
                sandboxes.of(tx, session.id),
                harnesses.get(tx, session.harness_id),
                bool(turns.cancelled(tx, [response_id])),
            )

        try:
            if stored := await self.store.db.read(load):
                journal, unsent, session, sandbox, harness, is_cancelled = stored
                if is_cancelled:
                    claim.cancelled.set()
                if not ticket and self.pool.of(session.id):  # This server is the one that failed to conclude the turn.
                    await self.pool.discard(session.id)
                    sandbox = None
                if self.runner.closed.done():  # Attached with no turn, a sandbox would have its calls refused.
                    return
                if ticket:
                    self._call(ticket, journal, session, harness)
                else:
                    self._start(claim, journal, unsent, session, sandbox, harness)
        except StoreUnavailable:
            raise
        except Exception:  # It would fail again, and must not keep the others waiting.
            log.exception("a turn could not be taken up", session=claim.session_id)
            await give_up(self.store, self.audit, response_id, claim.epoch)
        finally:
            if not claim.response_id:
                self.claims.release(claim)

    def _means(self, plan: Plan, harness: HarnessRow | None) -> tuple[HarnessBlueprint | None, dict[str, Offer]]:
        """As they are now. There are no offers if its harness or its model has gone."""
        blueprint, offers = None, {}
        with suppress(UhpError):
            if harness and self.catalog.serves(plan.tenant):
                blueprint = self.blueprints.of(harness, plan.environment, plan.model)
                offers = self.catalog.offers(plan.tenant, harness.base, plan.model, blueprint.setup.helper_models)
        return blueprint, offers

    def _call(self, ticket: Ticket, journal: Journal, session: SessionRow, harness: HarnessRow | None) -> None:
        journal.recovered, plan = False, journal.plan  # Nothing of it has run, so nothing can have been lost.
        blueprint, offers = self._means(plan, harness)
        if blueprint:
            plan.approval_rules += [rule for rule in blueprint.config.approvals if rule not in plan.approval_rules]
        self.runner.start(ticket.claim, journal, Seat(self.pool, session, blueprint, None), offers, ticket)

    def _start(
        self,
        claim: Claim,
        journal: Journal,
        unsent: bytes,
        session: SessionRow,
        sandbox: SandboxRow | None,
        harness: HarnessRow | None,
    ) -> None:
        progress, (blueprint, offers) = journal.progress, self._means(journal.plan, harness)
        live = self.pool.adopt(session, sandbox, claim.epoch, busy=True) if sandbox else None
        if not offers or (progress.cli and not live):
            cause = "lost its sandbox" if offers else "lost its harness or its model"
            progress.stop = progress.stop or failures.interrupted(f"The task {cause} while the server was away.")
            progress.cli_result = None
        elif live and blueprint:
            live.give_rights(blueprint)
            if progress.cli:
                live.access.redactor = Redactor(self.store.unseal(session.sealed_answers).values(), progress.held_back)
                live.adopt_cli(progress.cli, blueprint.profile, unsent)
        self.runner.start(claim, journal, Seat(self.pool, session, blueprint, live), offers)
