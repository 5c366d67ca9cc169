"""Budgets. Two accounts of one tenant stand for two replicas."""

import asyncio
import math
from contextlib import nullcontext
from datetime import UTC, datetime
from functools import partial
from types import SimpleNamespace

import pytest

from orchestrator.gateway.extras import Extras
from orchestrator.gateway.interface import CallReport, Input, Offer, Usage
from orchestrator.gateway.prices import Prices
from orchestrator.protocol.errors import UhpError
from orchestrator.settings.server import Settings
from orchestrator.settings.tenants import TenantSettings
from orchestrator.store import budgets, usage
from orchestrator.store.budgets import Amount
from orchestrator.store.database import StoreUnavailable
from orchestrator.store.site import Store
from orchestrator.store.tables import PlanRow, ProgressRow, ResponseRow
from orchestrator.store.usage import Tally
from orchestrator.tenants.budgets import Account, today
from orchestrator.tenants.tab import Tab
from orchestrator.turns.meter import Exhausted, Meter
from orchestrator.turns.plan import Progress

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]
BUDGET, DENSE = 100_000, Input(likely=5_000, most=20_000)
RATES = {"m": {"input": 1, "output": 1}, "dear": {"input": 10, "output": 10}, "free": {"input": 0, "output": 0}}
SETTINGS = Settings(
    providers={"p": {"wires": ["chat"], "base_url": "http://127.0.0.1:1", "models": [*RATES, "unpriced"]}},
    prices={"p": {"models": RATES}},
)
OFFERS = {model.name: Offer("p", model) for model in SETTINGS.providers["p"].models}


@pytest.fixture
def db(tmp_path):
    store = Store(tmp_path)
    yield store.db
    store.close()


@pytest.fixture
def account(db):
    return lambda **limits: Account("t", TenantSettings(**limits), db)


@pytest.fixture
def writes(db, monkeypatch):
    made, write = [], db.write
    monkeypatch.setattr(db, "write", lambda change, **options: made.append(change) or write(change, **options))
    return made


def add_turn(tx, name, user=None):
    fields = {"tenant": "t", "session_id": name, "number": 1, "created_at": 0, "input_items": [], "body": {}}
    tx.add_all([ResponseRow(id=name, user=user, **fields), PlanRow(response_id=name, plan={})])
    tx.add(ProgressRow(response_id=name, state="{}"))


class Turn:
    """Stores its spending as a running turn does. A token costs a millionth of a dollar on `m`, and ten on `dear`."""

    def __init__(self, db, account, name, user=None, max_cost_usd=None, progress=None):
        if not progress:
            with db.transaction() as tx:
                add_turn(tx, name, user)
        self.plan = SimpleNamespace(
            id=name, model="m", max_step=None, max_output_tokens=None, max_cost_usd=max_cost_usd
        )
        self.db, self.account, self.progress = db, account, progress or Progress()
        self.tab, self.urgent = Tab(db, account, name, user, "h"), False
        self.meter = Meter(self, OFFERS, Prices(SETTINGS))

    async def store(self):
        taken = self.tab.take()

        def write(tx):
            self.tab.record(tx, taken)
            budgets.reserve(tx, self.plan.id, self.tab.owed)

        await self.db.write(write)


async def spend_all(turns, at_once):
    """Each call turns out to have the most that it can, and none ends until `at_once` have begun.

    Returns the tokens, and the most calls at once.
    """
    spent = running = most_at_once = 0
    is_full = asyncio.Event()

    async def call(turn):
        nonlocal spent, running, most_at_once
        reservation = await turn.meter.reserve(DENSE, 100, 1)
        most_at_once = max(most_at_once, running := running + 1)
        if running == at_once:
            asyncio.get_running_loop().call_later(0.05, is_full.set)
        await is_full.wait()
        spent, running = spent + DENSE.most + 100, running - 1
        turn.meter.settle(reservation, CallReport("completed", Usage(DENSE.most, 100)))
        await turn.store()

    async with asyncio.timeout(30):
        outcomes = await asyncio.gather(*(call(turn) for turn in turns for _ in range(16)), return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} <= {type(None), Exhausted}
    return spent, most_at_once


@pytest.mark.parametrize(
    ("limits", "users", "replicas"),
    [
        ({"tokens_per_task": BUDGET}, "a", 1),
        ({"tokens_per_day": BUDGET}, "a", 1),
        ({"tokens_per_day": BUDGET}, "abcde", 1),
        ({"tokens_per_day": BUDGET}, "abcde", 2),
        ({"money": {"usd_per_task": 0.1}}, "a", 1),
        ({"money": {"usd_per_day": 0.1}}, "abcde", 2),
        ({"money": {"usd_per_month": 0.1, "each_user": {"usd_per_day": 0.05}}}, "abcde", 2),
        ({"money": {"each_user": {"usd_per_month": 0.1}}}, "aaaaa", 2),
        ({"money": {"each_user": {"usd_per_day": 0.01}, "users": {"A ": {"usd_per_day": 0.1}}}}, "aaa", 2),
    ],
)
async def test_only_one_call_can_pass_a_budget(db, account, limits, users, replicas):
    accounts, fit = [account(**limits) for _ in range(replicas)], math.floor(BUDGET / (DENSE.most + 100))
    turns = [Turn(db, accounts[n % replicas], f"r{n}", user) for n, user in enumerate(users)]
    spent, most_at_once = await spend_all(turns, fit)
    assert BUDGET - DENSE.likely <= spent <= BUDGET + DENSE.most - DENSE.likely
    assert most_at_once == fit and await db.read(lambda tx: budgets.reserved_by_others(tx, "t", "")) == Amount()
    assert (await total(db)).cost == spent * 1000


async def total(db, **only):
    return (await db.read(lambda tx: usage.sums(tx, "t", range(10**6), only)))[0][1]


async def test_a_user_holds_up_no_other_user(db, account):
    shared = account(money={"each_user": {"usd_per_day": 0.006}})
    turns = [Turn(db, shared, f"r{n}", user) for n, user in enumerate(("a", "b", None))]
    async with asyncio.timeout(5):
        caps = [(await turn.meter.reserve(DENSE, 2000, 1)).max_output_tokens for turn in turns]
    assert caps == [1000, 1000, None]


@pytest.mark.parametrize(
    ("own", "cap", "limit"), [(0.006, 1000, "fumehood_max_cost_usd"), (9, 3000, "money.usd_per_task")]
)
async def test_a_task_can_only_tighten_its_budget(db, account, own, cap, limit):
    turn = Turn(db, account(money={"usd_per_task": 0.008}), "r", max_cost_usd=own)
    reservation = await turn.meter.reserve(DENSE, None, 1)
    ending, cost = turn.meter.settle(reservation, CallReport("output_limit", Usage(DENSE.likely, cap)))
    assert (reservation.max_output_tokens, ending.detail, cost) == (cap, {"limit": limit}, min(own, 0.008))


async def test_a_helper_is_held_to_its_own_price(db, account):
    turn = Turn(db, account(), "r", max_cost_usd=0.06)
    assert (await turn.meter.reserve(DENSE._replace(helper="dear"), None, 1)).max_output_tokens == 1000
    turn = Turn(db, account(), "r2", max_cost_usd=0.06)
    assert (await turn.meter.reserve(DENSE._replace(helper="free"), 70_000, 1)).max_output_tokens == 70_000
    with pytest.raises(Exhausted) as refused:
        await turn.meter.reserve(DENSE._replace(helper="unpriced"), None, 1)
    assert 'prices.p.models."unpriced"' in refused.value.ending.message


async def test_a_call_that_turns_out_to_have_no_price_ends_a_turn_with_a_budget(db, account):
    report = CallReport("completed", Usage(1000, 100), extras=Extras(tools={"code_execution": 1}))
    for name, budget, reason in (("r1", None, None), ("r2", 1, "fumehood_price_unknown")):
        turn = Turn(db, account(), name, max_cost_usd=budget)
        ending, cost = turn.meter.settle(await turn.meter.reserve(DENSE, 100, 1), report)
        assert (ending and ending.reason, cost, turn.progress.spending.cost) == (reason, None, 1_100_000)


async def test_calls_that_a_kill_cut_off_are_charged_once(db, account):
    turn = Turn(db, account(), "r")
    for helper in (None, "dear"):
        await turn.meter.reserve(DENSE._replace(helper=helper), 100, 1)
    stored = turn.progress.model_dump_json()
    Turn(db, account(), "r", progress=Progress.model_validate_json(stored))  # Killed before it stores anything.
    for _ in range(2):
        turn = Turn(db, account(), "r", progress=Progress.model_validate_json(stored))
        await turn.store()
        stored = turn.progress.model_dump_json()
    assert await total(db) == Tally(calls=2, input_tokens=10_000, cost=55_000_000, estimated_calls=2)
    assert (await total(db, model="dear")).cost == 50_000_000 and turn.progress.spending.cost == 55_000_000


async def test_a_turn_from_before_prices_has_an_unknown_cost(db, account):
    progress = Progress.model_validate({"spending": {"tokens": 5}})
    assert Turn(db, account(), "r", progress=progress).progress.spending.unpriced_calls == 1


@pytest.mark.parametrize(("days_ago", "limit"), [(0, "per_day"), (1, "per_month"), (14, "per_month"), (15, None)])
async def test_budgets_begin_again_each_day_and_month(db, account, monkeypatch, days_ago, limit):
    noon = datetime(2028, 2, 15, 12, tzinfo=UTC).timestamp()
    monkeypatch.setattr("orchestrator.tenants.budgets.time", SimpleNamespace(time=lambda: noon))
    limited = account(money={"each_user": {"usd_per_day": 1, "usd_per_month": 2}})
    spent = Tally(calls=1, cost=(2 if days_ago else 1) * 10**9)
    await db.write(lambda tx: usage.record(tx, "t", int(noon) // 86400 - days_ago, "a", "h", "m", spent))
    await limited.require_funds("b")
    with pytest.raises(UhpError, match=f"user a .*money.each_user.usd_{limit}") if limit else nullcontext() as refused:
        await limited.require_funds("a")
    assert not limit or refused.value.headers["retry-after"] == ("1252800" if days_ago else "43200")


async def test_with_no_budget_no_call_waits(db, account):
    assert (await spend_all([Turn(db, account(), "r")], 16))[1] == 16


async def test_a_tenant_without_those_limits_costs_no_write(db, account, writes):
    turn = Turn(
        db, account(tokens_per_task=BUDGET, money={"usd_per_task": 1, "users": {"b": {"usd_per_day": 1}}}), "r", "a"
    )
    await turn.account.admit_request()
    await turn.meter.reserve(DENSE, 100, 1)
    assert not writes


async def test_replicas_share_requests_and_a_flood_costs_no_writes(account, writes):
    first, second = account(requests_per_minute=2), account(requests_per_minute=2)
    await first.admit_request()
    await second.admit_request()
    for _ in range(20):
        with pytest.raises(UhpError, match="requests_per_minute"):
            await second.admit_request()
    assert len(writes) == 3


async def test_requests_are_let_in_and_limited_on_a_full_disk(db, account, monkeypatch):
    async def full(change):
        raise StoreUnavailable("database or disk is full")

    monkeypatch.setattr(db, "write", full)
    limited = account(requests_per_minute=1)
    await limited.admit_request()
    with pytest.raises(UhpError, match="requests_per_minute"):
        await limited.admit_request()


async def test_the_store_refuses_what_another_replica_has_used_up(db, account):
    tasks, tokens = account(concurrent_tasks=1), account(tokens_per_day=5)
    await db.write(tasks.require_room_in)
    await db.write(tokens.require_room_in)
    await db.write(lambda tx: (add_turn(tx, "elsewhere"), usage.record(tx, "t", today(), None, "h", "m", Tally(1, 5))))
    for unaware, limit in ((tasks, "concurrent_tasks"), (tokens, "tokens_per_day")):
        unaware.start_task(None)
        with pytest.raises(UhpError, match=limit):
            await db.write(unaware.require_room_in)


async def test_turns_that_were_refused_do_not_keep_each_other_waiting(db, account):
    """Progress that is stored while a call asks has its tokens among those held, also if it is then refused."""
    shared = account(tokens_per_day=DENSE.most)
    turns = [Turn(db, shared, name) for name in ("a", "b")]
    for turn in turns:
        await db.write(partial(budgets.reserve, response_id=turn.plan.id, amount=Amount(DENSE.most)))
    calls = [asyncio.create_task(turn.meter.reserve(DENSE, 100, 1)) for turn in turns]
    granted, waiting = await asyncio.wait(calls, timeout=5, return_when=asyncio.FIRST_COMPLETED)
    for call in waiting:
        call.cancel()
    assert [call.result().max_output_tokens for call in granted] == [100]
