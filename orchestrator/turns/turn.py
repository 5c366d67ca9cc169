"""Drives one turn through the table of `states.py`. Each state has one method, which returns what happened."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, TypeVar

import structlog

from orchestrator.adapters.interface import Prompt
from orchestrator.approvals.ledger import Ledger
from orchestrator.gateway.interface import Offer
from orchestrator.protocol.response import CANCELLED, Ending, incomplete
from orchestrator.sandbox.client import Status
from orchestrator.settings.server import Settings
from orchestrator.store.database import Evicted, Fenced
from orchestrator.store.site import Store
from orchestrator.tenants.audit import Audit
from orchestrator.tenants.keyring import Keyring
from orchestrator.turns import answers, briefing, check, endings, fresh_start, states
from orchestrator.turns.conclusion import Conclusion, give_up
from orchestrator.turns.journal import Journal
from orchestrator.turns.memory import TurnMemory
from orchestrator.turns.output import Output
from orchestrator.turns.policy import TurnPolicy
from orchestrator.turns.preparation import Preparation
from orchestrator.turns.saver import Saver
from orchestrator.turns.seat import Seat
from orchestrator.turns.states import Event, State
from orchestrator.turns.steering import Steering

T = TypeVar("T")
log = structlog.get_logger()

INTERRUPT_SECONDS = 2


class Turn:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        audit: Audit,
        keyring: Keyring,
        journal: Journal,
        seat: Seat,
        offers: Mapping[str, Offer],
        memory: TurnMemory | None,
        queueing: Callable[[TurnPolicy], Awaitable[Event]] | None = None,
    ) -> None:
        limits, plan, progress = settings.limits, journal.plan, journal.progress
        self._settings, self._store, self._audit = settings, store, audit
        self._journal, self._progress, self._seat = journal, progress, seat
        self._memory, self._queueing = memory, queueing
        self._saver = Saver(seat, self.stop, lambda: audit.of_turn(plan).record("checkpoint_failed"))
        self._output = Output(journal, seat, limits.turn_event_bytes, self._saver.request)
        self._policy = TurnPolicy(settings, Ledger(store, audit), keyring, journal, offers, self._output, memory)
        self._approvals = self._policy.approvals
        self._preparation = Preparation(store, limits.history_bytes, journal, seat, self._policy, memory)
        self._steering = Steering(store, keyring, journal, self._output)
        self._status: Status | None = None  # The sandbox's, when the CLI had finished.
        self._ending: Ending | None = None
        self._answer = ""  # A typed one, once it is valid.
        journal.assembler.drafts = plan.answer_format is not None
        if seat.live:  # At once: the connections that an adopted sandbox has held arrive as soon as it is attached.
            seat.live.access.enter_turn(self._policy)

    def stop(self, ending: Ending) -> None:
        self._policy.stop(ending)

    def revoke(self) -> None:
        if not self._policy.stopped.is_set():
            self._progress.metadata["fumehood_key_revoked"] = True
        self.stop(CANCELLED)

    async def run(self) -> None:
        """Cancelling it leaves the sandbox at work, for the next server."""
        progress, announce = self._progress, self._policy.announce
        state = states.entry(
            prompted=bool(progress.cli),
            stopped=bool(progress.stop),
            finished=bool(progress.cli_result),
            pending=self._approvals.has_pending,
            queued=self._journal.plan.is_queued,
        )
        if progress.used_tools:  # A crash may have cut the checkpoint of its last tool step.
            self._saver.request()
        listening = asyncio.create_task(self._steering.listen())
        announce("turn_loaded", journal=self._journal, redact=self._output.redact, offers=self._policy.offers)
        try:
            while row := states.TRANSITIONS[state]:
                event = await self._carry_out(state)
                announce("turn_step", state=state, event=event)
                state = row[event]
        finally:
            announce("turn_unloaded")
            listening.cancel()
            self._saver.cancel()
            self._approvals.let_go()
        if state is State.ENDED:
            self._journal.stop_stored.set()
        self._seat.release(keep_running=event is Event.FENCED)

    async def _carry_out(self, state: State) -> Event:
        self._approvals.is_open = state in states.MAY_ASK
        time_left = max(0.0, self._policy.deadline - time.time())
        loop = asyncio.get_running_loop()
        timer = loop.call_later(time_left, self.stop, incomplete("timeout")) if state in states.TIMED else None
        try:
            return await _WORK[state](self)
        except (Fenced, Evicted):
            log.warning("a turn has lost its session", state=state.name)
            return Event.FENCED
        except Exception as error:
            ending = endings.of_error(error)
            if ending is None or state in (State.CONCLUDING, State.GIVING_UP):
                log.exception("a turn failed", state=state.name)
            self._ending = ending or endings.OWN_MISTAKE
            return Event.FAILED
        finally:
            if timer:
                timer.cancel()

    async def _queue(self) -> Event:
        assert self._queueing
        return await self._queueing(self._policy)

    async def _prepare(self) -> Event:
        prepared = await self._unless_stopped(self._preparation.run())
        if prepared is None or self._progress.stop:
            return Event.STOPPED
        await self._steering.send_first(*prepared)
        if self._progress.attached:
            self._saver.request()
        return Event.PROMPTED

    async def _run(self) -> Event:
        return await self._follow(waits=False) or Event.HELD

    async def _wait(self) -> Event:
        return await self._follow(waits=True) or Event.DECIDED

    async def _follow(self, *, waits: bool) -> Event | None:
        """None if the agent goes on, and the wait for a person has begun or ended."""

        def has_changed() -> bool:
            self._approvals.raise_failure()
            if self._journal.is_out_of_storage:
                self.stop(incomplete("quota_exhausted", limit="stored_bytes"))
            if not self._approvals.has_pending:
                self._steering.hand_over()
            return self._progress.stop is not None or self._approvals.has_pending != waits

        assert self._output.cli
        if not self._progress.stop:
            await self._output.read(self._output.cli, has_changed)
        if self._progress.stop:
            return Event.STOPPED
        return Event.FINISHED if self._progress.cli_result or self._approvals.has_pending == waits else None

    async def _interrupt(self) -> Event:
        if cli := self._output.cli:
            give_up_at = time.monotonic() + INTERRUPT_SECONDS
            asyncio.get_running_loop().call_later(INTERRUPT_SECONDS + 0.01, cli.wake)
            self._output.feed(cli.interrupt())
            await self._output.read(cli, lambda: time.monotonic() >= give_up_at)
        return Event.FINISHED

    async def _judge(self) -> Event:
        live = self._seat.live
        assert live
        is_typed = self._journal.assembler.drafts
        if is_typed or self._is_check_due:
            await self._policy.calls_ended()
        self._status = await live.sandbox.status()
        ending = endings.judge(self._journal, self._status)
        if await fresh_start.begin(self._store, self._journal, live, ending):
            return Event.START_OVER
        if ending.status == "completed" and await self._steering.is_due():
            return Event.STEERED
        if ending.status == "completed" and (is_typed or self._is_check_due):
            self._ending = ending  # Whatever model calls are made from here on.
            return Event.ANSWER_DUE if is_typed else Event.CHECK_DUE
        return Event.FINISHED

    @property
    def _is_check_due(self) -> bool:
        return bool(self._journal.plan.check) and check.KEY not in self._progress.metadata

    async def _validate(self) -> Event:
        plan, assembler, limits = self._journal.plan, self._journal.assembler, self._settings.limits
        verdict = await self._unless_stopped(answers.judge(limits, plan, assembler.output(), self._output.redact))
        if verdict is None or self._progress.stop:
            return Event.STOPPED
        if not verdict.violations:
            self._answer = verdict.text
            return Event.CHECK_DUE if self._is_check_due else Event.FINISHED
        cli = self._output.cli
        if not cli or cli.exited or answers.corrections(assembler.output()) >= limits.answer_retries:
            self._ending = verdict.ending()
            return Event.FINISHED
        # One transaction stores all three, so after a crash the turn is either judged again or has been prompted.
        assembler.add_whole(verdict.item())
        self._progress.cli_result = self._ending = None
        await self._output.send(cli, Prompt(briefing.correction(verdict.violations), plan.model, "", plan.instructions))
        return Event.PROMPTED

    async def _check(self) -> Event:
        """It has the turn's egress, and what is left of its time."""
        live = self._seat.live
        assert live and live.cli
        running = check.Check(self._journal.plan.check, self._settings.limits.check_output_bytes)
        recorder, content = self._policy.recorder, {"command": self._journal.plan.check}
        await self._journal.write(lambda tx: recorder.append(tx, "command_start", check=True, content=content))
        await self._unless_stopped(running.run(live.sandbox, self._seat.blueprint.setup.env))
        result = self._progress.metadata[check.KEY] = running.result(live.access.redactor)
        recorder.record("command_end", exit_code=result["exit_code"])
        await self._output.store(live.cli)
        return Event.STEERED if await self._steering.is_due() else Event.FINISHED

    async def _steer(self) -> Event:
        self._ending, self._answer = None, ""
        self._progress.metadata.pop(check.KEY, None)  # It is run again.
        await self._steering.send_next()
        return Event.PROMPTED

    async def _clean_up(self) -> Event:
        """A turn that was cut short leaves no process behind, whatever its CLI does about an interrupt."""
        await self._policy.close()
        await self._preparation.drop_half_a_repository()
        self._output.show_last_words()
        stop, live = self._progress.stop, self._seat.furnished
        if not (ending := stop or self._ending):
            assert self._status
            ending = self._ending = endings.judge(self._journal, self._status)
        at_rest = ending.status == "completed" or (ending.status == "incomplete" and ending.reason != "timeout")
        at_rest |= ending.reason == answers.INVALID
        if not live or (at_rest and self._progress.cli_result and not stop):
            return Event.FINISHED
        # The status is still read, or a limit that was hit would fail the next turn.
        calls: list[Coroutine[Any, Any, object]] = [live.sandbox.status()]
        if not (at_rest and self._progress.cli_result) or self._seat.blueprint.profile.restart_after_interrupt:
            calls.append(live.stop_processes(until_freed=ending != CANCELLED))
        await asyncio.gather(*calls)
        return Event.FINISHED

    async def _conclude(self) -> Event:
        ending = self._progress.stop or self._ending
        assert ending
        await self._steering.hand_back()
        await self._approvals.close()
        await self._saver.close()
        if self._answer and ending.status == "completed":  # Only now, so that it is stored with the end.
            self._journal.assembler.answer(self._answer)
        conclusion = Conclusion(self._settings, self._store, self._audit, self._journal, self._seat.furnished, ending)
        await conclusion.store(self._memory)
        return Event.FINISHED

    async def _give_up(self) -> Event:
        await give_up(self._store, self._audit, self._journal.plan.id, self._journal.epoch, self._journal)
        return Event.FINISHED

    async def _unless_stopped(self, work: Coroutine[Any, Any, T]) -> T | None:
        working = asyncio.create_task(work)
        stopping = asyncio.create_task(self._policy.stopped.wait())
        try:
            await asyncio.wait((working, stopping), return_when=asyncio.FIRST_COMPLETED)
        finally:
            stopping.cancel()
            if working.cancel():
                await asyncio.wait([working])
        return None if working.cancelled() else working.result()


_WORK = {
    State.QUEUED: Turn._queue,
    State.PREPARING: Turn._prepare,
    State.RUNNING: Turn._run,
    State.WAITING: Turn._wait,
    State.INTERRUPTING: Turn._interrupt,
    State.JUDGING: Turn._judge,
    State.STEERING: Turn._steer,
    State.VALIDATING: Turn._validate,
    State.CHECKING: Turn._check,
    State.CLEANING_UP: Turn._clean_up,
    State.CONCLUDING: Turn._conclude,
    State.GIVING_UP: Turn._give_up,
}
