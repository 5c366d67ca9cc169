"""A running turn as the gateway sees it: what may be forwarded, and the record of what was."""

import asyncio
import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace

from orchestrator.adapters.interface import Overheard
from orchestrator.approvals.desk import Desk
from orchestrator.approvals.ledger import Ledger
from orchestrator.gateway.interface import (
    CallReport,
    Decision,
    Input,
    LeftOut,
    Offer,
    Question,
    Refusal,
    Reservation,
    ToolReply,
    Trouble,
)
from orchestrator.gateway.prices import Prices
from orchestrator.pool import failures
from orchestrator.pool.cli import CliError
from orchestrator.protocol.assembler import DENIALS
from orchestrator.protocol.ids import new_id
from orchestrator.protocol.response import Ending, failed, incomplete
from orchestrator.settings.section import Wire
from orchestrator.settings.server import Settings
from orchestrator.tenants.keyring import Keyring
from orchestrator.turns import endings
from orchestrator.turns.journal import Journal
from orchestrator.turns.last_words import LastWords
from orchestrator.turns.memory import TurnMemory
from orchestrator.turns.meter import Exhausted, Meter
from orchestrator.turns.output import Output
from orchestrator.turns.plan import LEFT_OUT, Json

MAX_DENIALS_SHOWN = 20
MAX_ADVICE = 4000
MAX_TOOL_CALLS = 200
MAX_LEFT_OUT = 200
SHORTEST_WAIT_SHOWN = 1


class TurnPolicy:
    def __init__(
        self,
        settings: Settings,
        ledger: Ledger,
        keyring: Keyring,
        journal: Journal,
        offers: Mapping[str, Offer],
        output: Output,
        memory: TurnMemory | None,
    ) -> None:
        self.offers = offers
        self.model = journal.plan.model
        self.effort = journal.plan.effort
        self.has_tools = journal.plan.has_tools
        self.stopped = asyncio.Event()
        self.catch_up = output.catch_up
        self.approvals = Desk(settings, ledger, keyring, journal, output, self.stop)
        self.recorder = ledger.audit.of_turn(journal.plan)
        self._audit = self.recorder.record
        self._limits = settings.limits
        self._journal = journal
        self._progress = journal.progress
        self._meter = Meter(journal, offers, Prices(settings))
        self._output = output
        self._memory = memory
        self._last_was_cut = journal.recovered
        self._sent_at: dict[int, float] = {}  # By reservation.
        if self._progress.stop:
            self.stopped.set()

    def announce(self, kind: str, **facts: object) -> None:
        """For metrics and traces. It makes no audit entry."""
        self.recorder.audit.announce(self.recorder.tenant, kind, {"response": self.recorder.response, **facts})

    @property
    def wire(self) -> Wire:
        return self._output.profile.wire or "chat"  # With none, it only shapes the refusal of a model call.

    @property
    def deadline(self) -> float:
        """The time that a person takes is not the task's, up to the longest that any task may last."""
        plan, approvals = self._journal.plan, self.approvals
        waited = math.inf if approvals.is_open and approvals.has_pending else approvals.seconds_waited
        latest: float = plan.response["created_at"] + (plan.seconds_queued or 0) + self._limits.max_turn_seconds
        return max(plan.deadline, min(plan.deadline + waited, latest))

    def stop(self, ending: Ending) -> None:
        """The first reason stands."""
        if not self.stopped.is_set():
            self._progress.stop, self._journal.urgent = ending, True
            self.stopped.set()
            self._output.wake()

    async def stop_stored(self) -> None:
        if self._progress.stop:
            await self._journal.stop_stored.wait()

    async def close(self) -> None:
        """Ends the calls that are still open, so that they are charged to this turn."""
        self.stopped.set()
        await self.calls_ended()

    async def calls_ended(self) -> None:
        deadline = time.monotonic() + 1
        while self._progress.spending.open_calls and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.001)

    async def requested(self, body: Json) -> None:
        goes_on = (
            not (self._progress.stop or self._progress.pending_stop) and body.get("model", self.model) == self.model
        )
        if goes_on and self._output.last_words and not self._output.last_words.are_kept_in(body):
            self._last_was_cut = True
        if not self.stopped.is_set():
            await self._output.show_refusals(body)
        if goes_on and self._memory:
            await self._memory.requested(body)

    async def overheard(self, fact: Overheard) -> None:
        try:
            await self._output.overhear(fact)
        except CliError as error:
            self.stop(failed(str(error)))

    async def reserve(self, input: Input, output_tokens: int | None, minimum_output: int) -> Reservation:
        await self.approvals.all_decided()  # Also when the tool that asked has given up.
        if self._last_was_cut:
            self._last_was_cut, self._output.last_words = False, None
            await self._output.before_retry()
        try:
            if ending := self._progress.stop or self._progress.pending_stop:
                raise Exhausted(ending)
            reservation = await self._meter.reserve(input, output_tokens, minimum_output)
        except Exhausted as exhausted:
            self.stop(exhausted.ending)
            raise Refusal(f"the turn has ended ({exhausted.ending.reason or exhausted.ending.status})") from None
        self._output.last_words, self._sent_at[reservation.id] = None, time.time()
        self._output.wake()
        return reservation

    def sending(self, model: str, route: str) -> None:
        self._audit("model_request", model=model, route=route)
        if route == "count":  # The others are counted when they end.
            self._count_decision()

    def settle(self, reservation: Reservation, report: CallReport) -> None:
        reached, cost_usd = self._meter.settle(reservation, report)
        self._journal.assembler.end_wait(reservation.id, "incomplete")
        if not report.helper and report.outcome != "abandoned":
            spending = self._progress.spending
            spending.ending, spending.effort = endings.of_call(self._redacted(report)), report.effort or spending.effort
            self._output.last_words = None if report.text is None else LastWords(report.text)
            self._journal.urgent |= bool(spending.ending)
            if endings.is_final(report):
                reached = reached or spending.ending
        self._progress.pending_stop = self._progress.pending_stop or reached
        self._progress.used_tools |= bool(report.tool_calls)
        self._last_was_cut |= report.outcome in ("cut", "garbled")
        facts: Json = {"model": report.helper or self.model, "outcome": report.outcome, "estimated": report.estimated}
        facts |= {**asdict(report.usage), "cost_usd": cost_usd}
        self._audit("model_call", **facts)
        self.announce("model_time", **facts, began_at=self._sent_at.pop(reservation.id))
        for use in report.tool_uses[:MAX_TOOL_CALLS]:
            tool, call = (self._output.redact(text)[:200] for text in (use.name, use.id))
            self._audit("tool_call", tool=tool, call=call, content={"arguments": use.arguments})
        if unrecorded := len(report.tool_uses[MAX_TOOL_CALLS:]):
            self._audit("tool_calls_unrecorded", count=unrecorded)
        self._count_decision()
        self._output.wake()

    def provider_failed(self, message: str, trouble: Trouble) -> None:
        self.stop(endings.provider_failure(self._output.redact(message), trouble))

    @property
    def was_answered(self) -> bool:
        return self._progress.spending.answered

    def waiting(self, reservation: Reservation, message: str | None, seconds: float) -> None:
        if message is None:
            self._journal.assembler.end_wait(reservation.id, "completed")
        elif seconds >= SHORTEST_WAIT_SHOWN:
            said = endings.sentence(self._output.redact(message))
            self._journal.assembler.begin_wait(reservation.id, said, round(time.time() + seconds))
            self._output.wake()

    @property
    def left_out(self) -> list[LeftOut]:
        return [LeftOut(*(each[key] for key in LeftOut._fields)) for each in self._left_out()]

    def leave_out(self, items: Iterable[LeftOut], reason: str) -> None:
        facts = {"reason": endings.sentence(self._output.redact(reason)), "response_id": self._journal.plan.id}
        if added := [item._asdict() | facts for item in items]:
            self._progress.metadata[LEFT_OUT] = [*self._left_out(), *added][-MAX_LEFT_OUT:]
            self._journal.urgent = True

    def _left_out(self) -> list[Json]:
        return list(self._progress.metadata.get(LEFT_OUT) or self._journal.plan.response["metadata"].get(LEFT_OUT, ()))

    def _redacted(self, report: CallReport) -> CallReport:
        return replace(report, error=self._output.redact(report.error))

    def ask(self, question: Question) -> None:
        if self._progress.question:
            return
        redact = self._output.redact
        item: Json = {"id": new_id("inreq"), "type": "input_request", "kind": question.kind}
        item["prompt"] = redact(question.prompt)
        options = question.options or ((("yes", "Yes"), ("no", "No")) if question.kind == "confirm" else ())
        if options:
            item["options"] = [{"id": redact(name), "label": redact(label)} for name, label in options]
        self._progress.question, self._progress.pending_stop = item, incomplete("input_required")
        self._journal.urgent = True
        self._output.wake()

    async def use_memory(self, tool: str, arguments: Json) -> ToolReply:
        if not self._memory:
            raise Refusal("no memory had been granted to this harness when the task began")
        return await self._memory.use(tool, arguments, self._output.redact, self.stopped)

    def decided(self, decision: Decision) -> None:
        self._count_decision()
        if not decision.allowed:
            denials = self._progress.metadata.setdefault(DENIALS, [])
            denial = {
                "kind": decision.kind,
                "target": self._output.redact(decision.target)[:300],
                "reason": self._output.redact(decision.reason)[:600],
            }
            if decision.advice and len(decision.advice) <= MAX_ADVICE:  # Cut short, it would not be valid.
                denial["allow_with"] = self._output.redact(decision.advice)
            if denial not in denials and len(denials) < MAX_DENIALS_SHOWN:
                denials.append(denial)

    def _count_decision(self) -> None:
        """Each is an audit entry, so without a bound a loop could fill the server's disk."""
        self._progress.decisions += 1
        if self._progress.decisions >= (limit := self._limits.turn_decisions):
            self.stop(failures.over_limit(f"The turn made {limit} requests to the gateway", "limits.turn_decisions"))
