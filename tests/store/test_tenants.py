"""Audit chains and budgets, when two servers write at the same time."""

import asyncio
from functools import partial

import pytest

from orchestrator.protocol.errors import UhpError
from orchestrator.settings.tenants import TenantSettings
from orchestrator.store import audit as stored
from orchestrator.store.budgets import Amount
from orchestrator.tenants.audit import SERVER, Audit
from orchestrator.tenants.budgets import Account
from orchestrator.tenants.tab import Tab
from tests.unit.test_meter import add_turn

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]


@pytest.fixture
def stores(open_site, site):
    return open_site(site), open_site(site)


async def test_a_chain_has_each_entry_once_and_its_head_is_the_last(stores):
    async def extend(store):
        audit = Audit(store)
        for _ in range(10):
            recorder = audit.by("t", SERVER, "chain")
            recorder.record("recorded")
            await asyncio.gather(
                store.db.write(partial(recorder.append, kind="appended")), audit.flush(), audit.anchor()
            )
        await audit.anchor()

    await asyncio.gather(*map(extend, stores))
    last = await stores[0].db.read(lambda tx: stored.last(tx, "chain"))
    assert last[0] == 40 and stores[0].heads.read("chain") == last
    assert Audit(stores[0]).proof.verify("chain") is None


async def test_no_budget_is_given_out_twice(stores):
    ten = Amount(tokens=10)
    limits = TenantSettings(requests_per_minute=1, concurrent_tasks=6, tokens_per_day=30)
    servers = [(store.db, Account("t", limits, store.db)) for store in stores]

    async def successes(work):
        attempts = (work(*servers[number % 2], f"r{number}") for number in range(12))
        outcomes = await asyncio.gather(*attempts, return_exceptions=True)
        assert all(isinstance(each, UhpError) for each in outcomes if isinstance(each, Exception))
        return sum(each is not False and not isinstance(each, UhpError) for each in outcomes)

    assert await successes(lambda db, account, _: account.admit_request()) == 1
    assert await successes(lambda db, a, name: db.write(lambda tx: (a.require_room_in(tx), add_turn(tx, name)))) == 6
    assert await successes(lambda db, account, name: Tab(db, account, name, None, "").reserve(ten, ten)) == 3
