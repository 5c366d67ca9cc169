"""One turn's approvals: what the gateway asks for, and waits on.

The stored rows are the truth, so a recovered turn carries on from them. One task makes this side's changes, in order
and under the session's lease, so a caller may go away at any moment.
"""

import asyncio
import hashlib
import hmac
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, TypeVar

from orchestrator.approvals import views
from orchestrator.approvals.ledger import Ledger, signal_of
from orchestrator.approvals.life import UNUSED, USED, Event, State
from orchestrator.gateway.interface import Held, Outcome, Refusal, Verdict
from orchestrator.harnesses.config import config_of
from orchestrator.protocol.assembler import Assembler
from orchestrator.protocol.ids import new_id
from orchestrator.protocol.response import CANCELLED, Ending, failed
from orchestrator.settings.approvals import ApprovalRule, ApprovalSettings
from orchestrator.settings.server import Settings
from orchestrator.store import approvals, deliveries, harnesses
from orchestrator.store.database import StoreUnavailable, Transaction
from orchestrator.store.signals import Alarm
from orchestrator.store.tables.approvals import ApprovalRow
from orchestrator.tenants.audit import TurnPlan
from orchestrator.tenants.keyring import Keyring

T = TypeVar("T")
Change = Callable[[Transaction], T]

_OUTCOMES = {"completed": Event.COMPLETE, "unknown": Event.LOSE_TRACK}
_NOBODY = "nobody can be asked for approval at this point of the task"


class Plan(TurnPlan, Protocol):
    key_id: str | None
    approval_rules: list[ApprovalRule]

    @property
    def harness_id(self) -> str: ...


class Journal(Protocol):
    assembler: Assembler
    approvals: list[ApprovalRow]  # As recovery found them.

    @property
    def plan(self) -> Plan: ...

    async def write(self, change: Change[T]) -> T: ...


class Output(Protocol):
    def redact(self, text: str) -> str: ...

    async def catch_up(self) -> None: ...

    def wake(self) -> None: ...


class Desk:
    def __init__(
        self,
        settings: Settings,
        ledger: Ledger,
        keyring: Keyring,
        journal: Journal,
        output: Output,
        stop: Callable[[Ending], None],
    ) -> None:
        self.is_open = False  # While the agent is at work.
        self._settings = settings
        self._ledger = ledger
        self._store = ledger.store
        self._audit = ledger.audit.of_turn(journal.plan)
        self._keyring = keyring
        self._journal = journal
        self._plan = journal.plan
        self._output = output
        self._stop = stop
        self._rows: dict[str, ApprovalRow] = {}  # As last read, oldest first.
        self._outcomes = {row.id: Event.LOSE_TRACK for row in journal.approvals if row.state == State.STARTED}
        self._jobs: deque[tuple[Change[Any], asyncio.Future[Any]]] = deque()
        self._changed = asyncio.Event()
        self._alarm = Alarm()
        self._worker: asyncio.Task[None] | None = None
        self._is_closed = False
        self._etag = ""
        self._added: list[ApprovalRule] = []  # What its harness has gained since the turn began, as of that etag.
        self._take(journal.approvals)

    @property
    def settings(self) -> ApprovalSettings:
        return self._settings.approvals

    @property
    def rules(self) -> Sequence[ApprovalRule]:
        return (*self._settings.approval_rules(self._plan.tenant), *self._plan.approval_rules, *self._added)

    @property
    def replies(self) -> Sequence[str]:
        return [self._store.unseal(row.sealed_reply)["reply"] for row in self._rows.values() if row.sealed_reply]

    async def ask(self, held: Held) -> Verdict:
        rules = self.rules
        await self._output.catch_up()  # So that what led to it is shown first.
        if not self.is_open:
            raise Refusal(_NOBODY)
        # Keyed, or the hash would let a secret answer in the request be guessed.
        key = self._store.key_for("approvals")
        request_hash = hmac.digest(key, f"{self._plan.id} {held.digest}".encode(), "sha256").hex()
        found: str | Refusal | None = self._unused(request_hash)
        if found is None:
            found = await self._do(partial(self._request, held, request_hash, rules))
        if isinstance(found, Refusal):
            raise found
        while not (row := self._rows[found]).decision:
            await self._changed.wait()
        return views.verdict(row)

    async def use(self, verdict: Verdict) -> bool:
        row = self._rows[verdict.id]
        if row.kind == "host" and not _is_unused(row):
            return row.state in USED or not verdict.allowed
        return self.is_open and await self._do(partial(self._use, verdict))

    def finished(self, verdict: Verdict, outcome: Outcome) -> None:
        if (row := self._rows.get(verdict.id)) and row.state == State.STARTED:  # It may be an earlier turn's.
            self._outcomes.setdefault(verdict.id, _OUTCOMES[outcome])
            self._alarm.rung.set()

    async def all_decided(self) -> None:
        while self.is_open and self.has_pending:
            await self._changed.wait()

    def cannot_enforce(self, message: str) -> None:
        self._stop(failed(self._output.redact(message), "fumehood_approval_unenforceable"))

    @property
    def has_pending(self) -> bool:
        return bool(self._in([State.PENDING]))

    @property
    def seconds_waited(self) -> float:
        """With at least one request pending."""
        total = until = 0.0
        for row in self._rows.values():
            end = min(row.decided_at_ns / 1e9 if row.decided_at_ns else time.time(), row.expires_at)
            total += max(0, end - max(until, row.created_at_ns / 1e9))
            until = max(until, end)
        return total

    def raise_failure(self) -> None:
        """Whatever ended its writes ends the turn. Those who wait are told nothing: the next server may answer them."""
        if self._worker and self._worker.done():
            self._worker.result()

    async def close(self) -> None:
        """Voids what is left, and shows that."""
        self.let_go()
        if self._worker:
            await self._write(lambda tx: self._ledger.close(tx, self._plan.id))

    def let_go(self) -> None:
        self._is_closed = True
        if self._worker:
            self._worker.cancel()

    async def _do(self, change: Change[T]) -> T:
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.append((change, done))
        self._start()
        self._alarm.rung.set()
        return await done

    def _start(self) -> None:
        if not (self._worker or self._is_closed):
            self._worker = asyncio.create_task(self._work())
            self._worker.add_done_callback(self._ended)

    def _ended(self, worker: asyncio.Task[None]) -> None:
        if not worker.cancelled() and worker.exception():
            self._output.wake()

    async def _work(self) -> None:
        with self._store.signals.listening(signal_of(self._plan.id), lambda _: self._alarm.rung.set()):
            while True:
                if self._jobs:
                    change, done = self._jobs.popleft()
                    if not done.cancelled():
                        result = await self._write(change)
                        if not done.cancelled():
                            done.set_result(result)
                    continue
                if self._outcomes or await self._look():
                    await self._write(lambda _: None)
                if not self._jobs:
                    await self._alarm.wait()

    async def _look(self) -> bool:
        """Takes in the decisions that were made. Returns whether some request has lapsed."""

        def read(tx: Transaction) -> tuple[list[ApprovalRow], bool]:
            return approvals.of_turn(tx, self._plan.id, known), bool(self._lapsed(tx, unused))

        if not (unused := self._in(UNUSED)):
            return False
        known = self._known()
        with suppress(StoreUnavailable):
            changed, has_lapsed = await self._store.db.read(read)
            self._take(changed)
            return has_lapsed
        return False

    async def _write(self, change: Change[T]) -> T:
        def write(tx: Transaction) -> tuple[T, list[ApprovalRow], bool]:
            for approval_id, event in outcomes.items():
                if (row := approvals.get(tx, approval_id)).state == State.STARTED:
                    self._ledger.move(tx, row, event, by=self._audit)
            for row, reason in self._lapsed(tx, [approvals.get(tx, row.id) for row in unused]):
                self._ledger.lapse(tx, row, reason)
            is_cancelled = approvals.standing(tx, self._plan.id, self._plan.harness_id).is_cancelled
            return change(tx), approvals.of_turn(tx, self._plan.id, known), is_cancelled

        outcomes, unused, known = dict(self._outcomes), self._in(UNUSED), self._known()
        result, changed, is_cancelled = await self._journal.write(write)
        if is_cancelled:  # On another replica. Told only of a denial, the agent might complete before the signal comes.
            self._stop(CANCELLED)
        for approval_id in outcomes:
            del self._outcomes[approval_id]
        self._take(changed)
        return result

    def _take(self, changed: Sequence[ApprovalRow]) -> None:
        for row in changed:
            self._rows[row.id] = row
            self._journal.assembler.show_approval(views.item(row))
        if changed:
            self._start()
            self._changed.set()
            self._changed.clear()
            self._output.wake()

    def _lapsed(self, tx: Transaction, rows: Sequence[ApprovalRow]) -> list[tuple[ApprovalRow, str]]:
        """Those that may no longer be approved or used, and why."""
        if not (rows := [row for row in rows if row.state in UNUSED]):
            return []
        (objection, configuration), lapsed = self._standing(tx), []
        for row in rows:
            if objection or views.is_overdue(row):
                lapsed.append((row, objection))
            elif row.configuration != configuration:
                lapsed.append((row, "the harness or the approval rules changed while it waited"))
            elif not self._keyring.is_in_force(tx, row.decider_key_id):
                lapsed.append((row, "whoever approved it has lost their access"))
        return lapsed

    def _standing(self, tx: Transaction) -> tuple[str, str]:
        """Why the turn may have no approval, if so, and a digest of its configuration."""
        standing = approvals.standing(tx, self._plan.id, self._plan.harness_id)
        if standing.harness_etag != self._etag and (harness := harnesses.get(tx, self._plan.harness_id)):
            added = [rule for rule in config_of(harness).approvals if rule not in self._plan.approval_rules]
            self._added, self._etag = added, harness.etag
        objections = {
            "the task was cancelled": standing.is_cancelled,
            "the response was deleted": standing.is_deleted,
            "whoever sent the task has lost their access": not self._keyring.is_in_force(tx, self._plan.key_id),
        }
        configuration = "\n".join([standing.harness_etag, *(rule.model_dump_json() for rule in self.rules)])
        objection = next((reason for reason, holds in objections.items() if holds), "")
        return objection, hashlib.sha256(configuration.encode()).hexdigest()

    def _request(self, held: Held, request_hash: str, rules: Sequence[ApprovalRule], tx: Transaction) -> str | Refusal:
        """Returns its id."""
        plan, limits, redact = self._plan, self.settings, self._output.redact
        objection, configuration = self._standing(tx)
        if objection:
            return Refusal(objection)
        if rules != self.rules:  # By which it was judged.
            return Refusal("the approval rules have just changed, so repeat the request")
        if found := self._unused(request_hash):  # Another caller has just asked the same.
            return found
        if len(self._rows) >= limits.per_turn:
            return Refusal(f"the task has asked for {limits.per_turn} approvals (approvals.per_turn)")
        if len(self._in([State.PENDING])) >= limits.pending:
            return Refusal(f"{limits.pending} requests are already waiting for approval (approvals.pending)")
        now = time.time_ns()
        row = ApprovalRow(
            id=new_id("approval"),
            tenant=plan.tenant,
            session_id=plan.session_id,
            response_id=plan.id,
            user=plan.user,
            created_at_ns=now,
            expires_at=math.ceil(now / 1e9) + held.expire_seconds,
            kind=held.kind,
            target=redact(held.target),
            preview=redact(held.preview),
            rule=held.rule,
            other_person=held.other_person,
            request_hash=request_hash,
            configuration=configuration,
            sealed_reply=held.reply and self._store.seal({"reply": held.reply}),
        )
        approvals.add(tx, row)
        facts = {"approval": row.id, "way": row.kind, "target": row.target[:300], "request_hash": request_hash}
        facts |= {name: text for name, text in {"host": held.host, "call": redact(held.call_id)[:200]}.items() if text}
        content = {"request": row.preview, "rule": row.rule}
        self._audit.append(tx, "approval_requested", content=content, **facts)
        event, signals = "fumehood_approval.requested", self._store.signals
        deliveries.owe(tx, signals, row.session_id, row.tenant, event, row.id, to_all=row.other_person)
        return row.id

    def _use(self, verdict: Verdict, tx: Transaction) -> bool:
        row = approvals.get(tx, verdict.id)
        if verdict.allowed and row.state == State.APPROVED:
            self._ledger.move(tx, row, Event.USE, by=self._audit)
            return True
        if not (verdict.allowed or row.is_told):
            row.is_told, row.sealed_reply = True, ""
            return True
        return row.kind == "host" and (row.state in USED or not verdict.allowed)

    def _unused(self, request_hash: str) -> str | None:
        """A host's verdict stands for the rest of the turn."""
        for row in self._rows.values():
            stands = row.kind == "host" and row.state != State.VOIDED
            if row.request_hash == request_hash and (stands or _is_unused(row)):
                return row.id
        return None

    def _in(self, states: Sequence[State]) -> list[ApprovalRow]:
        return [row for row in self._rows.values() if row.state in states]

    def _known(self) -> dict[str, tuple[str, bool]]:
        return {row.id: (row.state, row.is_told) for row in self._rows.values()}


def _is_unused(row: ApprovalRow) -> bool:
    return row.state in UNUSED or (row.state in (State.DENIED, State.EXPIRED) and not row.is_told)
