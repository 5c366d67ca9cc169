"""A running turn as the gateway sees it: what may be forwarded, and the record of what was."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import asdict

from orchestrator.gateway.interface import CallReport, Decision, Offer, Question, Refusal, Reservation
from orchestrator.protocol.ids import new_id
from orchestrator.protocol.redaction import Redactor
from orchestrator.protocol.response import Ending, incomplete
from orchestrator.sessions.live import Services
from orchestrator.settings.section import Wire
from orchestrator.tasks import endings
from orchestrator.tasks.journal import Journal
from orchestrator.tasks.meter import Exhausted, Meter
from orchestrator.tasks.plan import Json

MAX_DENIALS_SHOWN = 20
MAX_ADVICE = 4000
MAX_TOOL_NAMES = 200


class Oversight:
    def __init__(
        self,
        services: Services,
        journal: Journal,
        offers: Mapping[str, Offer],
        wire: Wire,
        before_retry: Callable[[], Awaitable[None]],
        requested: Callable[[Json], Awaitable[None]],
    ) -> None:
        self.offers = offers
        self.wire = wire
        self.model = journal.plan.model
        self.stopped = asyncio.Event()
        self.changed = asyncio.Event()
        self.redactor = Redactor(())
        self._services = services
        self._journal = journal
        self._progress = journal.progress
        self._meter = Meter(journal)
        self._before_retry = before_retry
        self._requested = requested
        self._last_was_cut = journal.recovered
        if self._progress.stop:
            self.stopped.set()

    def stop(self, ending: Ending) -> None:
        """The first reason stands."""
        if not self.stopped.is_set():
            self._progress.stop, self._journal.urgent = ending, True
            self.stopped.set()
            self.changed.set()

    async def close(self) -> None:
        """Ends the calls that are still open, so that they are charged to this turn."""
        self.stopped.set()
        await self.calls_ended()

    async def calls_ended(self) -> None:
        deadline = time.monotonic() + 1
        while self._progress.spending.open_calls and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.001)

    async def requested(self, body: Json) -> None:
        await self._requested(body)

    async def reserve(self, input_tokens: int, output_tokens: int | None, minimum_output: int) -> Reservation:
        if self._last_was_cut:
            self._last_was_cut = False
            await self._before_retry()
        try:
            if ending := self._progress.stop or self._progress.due:
                raise Exhausted(ending)
            reservation = await self._meter.reserve(input_tokens, output_tokens, minimum_output)
        except Exhausted as exhausted:
            self.stop(exhausted.ending)
            raise Refusal(f"the turn has ended ({exhausted.ending.reason or exhausted.ending.status})") from None
        self.changed.set()
        return reservation

    def settle(self, reservation: Reservation, report: CallReport) -> None:
        due = self._meter.settle(reservation, report)
        self._progress.due = self._progress.due or due
        self._progress.used_tools |= bool(report.tool_calls)
        self._last_was_cut |= report.outcome == "cut"
        plan, audit = self._journal.plan, self._services.audit
        facts = {"model": self.model, "outcome": report.outcome, "estimated": report.estimated, **asdict(report.usage)}
        audit.record(plan.tenant, plan.session_id, "model_call", response=plan.id, **facts)
        for name in report.tool_calls[:MAX_TOOL_NAMES]:
            audit.record(
                plan.tenant, plan.session_id, "tool_call", response=plan.id, tool=self.redactor.text(name)[:200]
            )
        self._count_decision()
        self.changed.set()

    def provider_failed(self, message: str) -> None:
        self.stop(endings.provider_failure(message))

    def ask(self, question: Question) -> None:
        if self._progress.question:
            return
        redact = self.redactor.text
        item: Json = {"id": new_id("inreq"), "type": "input_request", "kind": question.kind}
        item["prompt"] = redact(question.prompt)
        options = question.options or ((("yes", "Yes"), ("no", "No")) if question.kind == "confirm" else ())
        if options:
            item["options"] = [{"id": redact(name), "label": redact(label)} for name, label in options]
        self._progress.question, self._progress.due = item, incomplete("input_required")
        self._journal.urgent = True
        self.changed.set()

    def decided(self, decision: Decision) -> None:
        self._count_decision()
        if not decision.allowed:
            denials = self._progress.metadata.setdefault("fumehood_denials", [])
            denial = {
                "kind": decision.kind,
                "target": self.redactor.text(decision.target)[:300],
                "reason": self.redactor.text(decision.reason)[:600],
            }
            if decision.advice and len(decision.advice) <= MAX_ADVICE:  # Cut short, it would not be valid.
                denial["allow_with"] = self.redactor.text(decision.advice)
            if denial not in denials and len(denials) < MAX_DENIALS_SHOWN:
                denials.append(denial)

    def _count_decision(self) -> None:
        """Each is an audit entry, so without a bound a loop could fill the server's disk."""
        self._progress.decisions += 1
        if self._progress.decisions >= (limit := self._services.settings.limits.turn_decisions):
            self.stop(endings.over_limit(f"The turn made {limit} requests to the gateway", "limits.turn_decisions"))
