"""A turn's budgets of steps, tokens and money. A call reserves before it is sent, so parallel ones cannot overrun."""

import asyncio
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from decimal import Decimal
from itertools import count
from typing import NamedTuple

from orchestrator.gateway.interface import CallReport, Input, Offer, Reservation, Usage
from orchestrator.gateway.prices import Prices
from orchestrator.protocol.money import UNKNOWN_PRICE, dollars
from orchestrator.protocol.response import Ending, failed, incomplete
from orchestrator.store.budgets import Amount, Unit
from orchestrator.store.usage import Tally
from orchestrator.turns import funds
from orchestrator.turns.journal import Journal
from orchestrator.turns.plan import Json, Spending

# Under a budget, what a call that names no cap of its own may generate.
UNCAPPED_CALL_TOKENS = 32_000
# How often a call looks again while other turns hold what it needs.
OTHER_TURNS_SECONDS = 0.2


class Exhausted(Exception):
    def __init__(self, ending: Ending) -> None:
        self.ending = ending


class Settled(NamedTuple):
    ending: Ending | None  # Due if a budget cut the reply short, or cannot count it.
    cost_usd: float | None


class _Room(NamedTuple):
    setting: str
    unit: Unit
    left: int


class _Quote(NamedTuple):
    """A call with that much input, whose output is still to be capped."""

    input_tokens: int
    input_cost: Decimal = Decimal()
    token_cost: Decimal = Decimal()  # Of each one of its output.

    def amount(self, cap: int) -> Amount:
        return Amount(self.input_tokens + cap, math.ceil(self.input_cost + cap * self.token_cost))

    def output_within(self, room: _Room) -> float:
        if room.unit == "tokens":
            return room.left - self.input_tokens
        if room.left < self.input_cost:
            return 0
        return int((room.left - self.input_cost) / self.token_cost) if self.token_cost else math.inf


class _Hold(NamedTuple):
    cap: int = 0
    likely: Amount = Amount()  # With the input as it is estimated.
    most: Amount = Amount()
    if_reached: Ending | None = None  # Set when a budget, not the caller, chose the cap.


class Meter:
    def __init__(self, journal: Journal, offers: Mapping[str, Offer], prices: Prices) -> None:
        self._journal = journal
        self._plan = journal.plan
        self._tab = journal.tab
        self._spending = spending = journal.progress.spending
        self._offers = offers
        self._prices = prices
        self._holds: dict[int, _Hold] = {}
        self._ids = count()
        self._reserving = asyncio.Lock()  # So that however many calls wait, one of them asks the store.
        self._settled = asyncio.Event()
        if spending.tokens and "cost" not in spending.model_fields_set:  # It began before calls were priced.
            spending.unpriced_calls += 1
        for call, tokens in list(spending.open_calls.items()):  # Those that a crash cut off still count.
            self._charge(call, CallReport("cut", Usage(tokens), estimated=True))

    async def reserve(self, input: Input, asked: int | None, least: int) -> Reservation:
        """Waits while other calls hold what this one needs. Raises `Exhausted`."""
        async with self._reserving:
            await self._prices.prepare(self._offers[input.helper or self._plan.model])
            while True:
                self._settled.clear()
                hold = self._try_hold(input, asked, least)
                if hold and await self._tab.reserve(hold.likely, hold.most):
                    break
                with suppress(TimeoutError):
                    async with asyncio.timeout(OTHER_TURNS_SECONDS):
                        await self._settled.wait()
        reservation = Reservation(next(self._ids), hold.cap or None)
        self._holds[reservation.id] = hold
        self._spending.open_calls[reservation.id] = input.likely
        if input.helper:
            self._spending.open_helpers[reservation.id] = input.helper
        # Only a budget is worth a write of its own.
        self._journal.urgent |= bool(hold.cap)
        return reservation

    def settle(self, reservation: Reservation, report: CallReport) -> Settled:
        hold, spending, usage = self._holds.pop(reservation.id), self._spending, report.usage
        call = self._charge(reservation.id, report)
        self._tab.held -= hold.most
        self._settled.set()
        spending.output_tokens += usage.output_tokens
        if report.outcome not in ("cut", "rejected", "abandoned"):
            spending.answered |= not report.helper
            spending.steps += bool(report.tool_calls)
            if not report.estimated:
                spending.reported = {key: spending.reported.get(key, 0) + n for key, n in asdict(usage).items()}
        self._journal.urgent |= bool(hold.cap or report.tool_calls)
        ending = hold.if_reached if report.outcome == "output_limit" else None
        if call.unpriced_calls and (budget := _in_money([*self._own_rooms(), *self._shared_rooms()])):
            ending = self._unpriced(report.helper or self._plan.model, budget)
        return Settled(ending, None if call.unpriced_calls else dollars(call.cost))

    def _charge(self, call_id: int, report: CallReport) -> Tally:
        spending = self._spending
        del spending.open_calls[call_id]
        model = spending.open_helpers.pop(call_id, self._plan.model)
        if report.usage == Usage():  # The provider turned it down, or never had it.
            return Tally()
        tariff = self._prices.of(self._offers[model]) if model in self._offers else None
        cost, is_known = tariff.cost(report.usage, report.extras) if tariff else (0, False)
        call = Tally(
            1,
            **asdict(report.usage),
            cost=cost,
            unpriced_calls=int(not is_known),
            estimated_calls=int(report.estimated),
        )
        spending.tokens += call.tokens
        spending.cost += cost
        spending.unpriced_calls += call.unpriced_calls
        spending.estimated_calls += call.estimated_calls
        self._tab.charge(model, call)
        return call

    def _try_hold(self, input: Input, asked: int | None, least: int) -> _Hold | None:
        plan, spending = self._plan, self._spending
        if plan.max_step and spending.steps >= plan.max_step:
            raise Exhausted(incomplete("max_steps"))
        output_left = (plan.max_output_tokens or math.inf) - spending.output_tokens
        if output_left <= 0:
            raise Exhausted(incomplete("max_output_tokens"))
        rooms = [*(own := self._own_rooms()), *self._shared_rooms()]
        if not rooms and output_left == math.inf:
            return _Hold()
        likely, most = self._quotes(input, rooms)
        outputs = {room.setting: likely.output_within(room) for room in rooms}
        quota_left = min(outputs.values(), default=math.inf)
        quota = incomplete("quota_exhausted", limit=min(outputs, key=outputs.__getitem__, default=""))
        if quota_left < max(least, 1):
            raise Exhausted(quota)
        allowed = min(max(output_left, least), quota_left)
        cap = int(min(allowed, asked or UNCAPPED_CALL_TOKENS))
        # A call that might not fit goes alone, so that only one can pass a budget.
        needed, held_output = self._tab.held + most.amount(cap), sum(hold.cap for hold in self._holds.values())
        if held_output and (held_output + cap > output_left or any(needed.of(each.unit) > each.left for each in own)):
            return None
        reached = quota if allowed == quota_left else incomplete("max_output_tokens")
        return _Hold(cap, likely.amount(cap), most.amount(cap), reached if cap == allowed else None)

    def _own_rooms(self) -> list[_Room]:
        account, spending = self._journal.account, self._spending
        sizes = funds.task_budgets(account, self._plan.max_cost_usd)
        rooms = [_Room(setting, "cost", size - spending.cost) for setting, size in sizes.items()]
        if tokens := account.settings.tokens_per_task:
            rooms.append(_Room("tokens_per_task", "tokens", tokens - spending.tokens))
        return rooms

    def _shared_rooms(self) -> list[_Room]:
        return [_Room(budget.setting, budget.counted.unit, left) for budget, left in self._tab.left().items()]

    def _quotes(self, input: Input, rooms: list[_Room]) -> tuple[_Quote, _Quote]:
        """For the input as it is estimated, and for the most that it can be."""
        model = input.helper or self._plan.model
        if not (budget := _in_money(rooms)):
            return _Quote(input.likely), _Quote(input.most)
        if not (tariff := self._prices.of(self._offers[model])):
            raise Exhausted(self._unpriced(model, budget))
        return _Quote(input.likely, *tariff.most(input.likely)), _Quote(input.most, *tariff.most(input.most))

    def _unpriced(self, model: str, budget: str) -> Ending:
        setting = f'{self._prices.setting_of(self._offers[model])}.models."{model}"'
        return failed(funds.unpriced(budget, f"a call to {model}", setting), UNKNOWN_PRICE)


def _in_money(rooms: list[_Room]) -> str | None:
    return next((room.setting for room in rooms if room.unit == "cost"), None)


def usage_json(spending: Spending) -> Json | None:
    if not (usage := spending.reported):
        return None
    return {key: value for key, value in usage.items() if key != "reasoning_tokens"} | {
        "total_tokens": usage["input_tokens"] + usage["output_tokens"],
        # The OpenAI SDK's types require these two objects.
        "input_tokens_details": {
            "cached_tokens": usage["cache_read_tokens"],
            "cache_write_tokens": usage["cache_write_tokens"],
        },
        "output_tokens_details": {"reasoning_tokens": usage["reasoning_tokens"]},
    }
