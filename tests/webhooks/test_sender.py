"""The sender on a real store. Its resolver and dialer are fakes, which lead only to the test's own receiver."""

import asyncio
import itertools
import socket
import threading
import time
from contextlib import asynccontextmanager
from dataclasses import asdict

import pytest

from orchestrator.gateway.network import Network, resolve
from orchestrator.settings.server import Settings
from orchestrator.settings.webhooks import WebhookSettings
from orchestrator.store import charges, deliveries, erasure, webhooks
from orchestrator.store.tables import SessionRow
from orchestrator.store.tables.webhooks import WebhookRow
from orchestrator.tenants.departure import erase_tenant
from orchestrator.tenants.keyring import Keyring
from orchestrator.webhooks.sender import Sender
from orchestrator.webhooks.targets import Target
from tests.store.conftest import open_site, site, store  # noqa: F401
from tests.support.storage import Storage
from tests.webhooks.receiver import Receiver

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]

PUBLIC, DONE = "93.184.215.14", "response.completed"
on_one_store = pytest.mark.parametrize("site", [{}], ids=["embedded"])


@pytest.fixture(scope="module")
def storage():
    with Storage() as running:
        yield running


@pytest.fixture
def rig(store):  # noqa: F811
    with Receiver() as receiver:
        yield Rig(store, receiver)


class Rig:
    def __init__(self, store, receiver):  # noqa: F811
        self.store, self.receiver = store, receiver
        self.settings = Settings(tenants={"other": {"webhooks": {"hosts": ["theirs.test"]}}})
        self.configure()
        self.addresses, self.dialled, self._numbers = [PUBLIC], [], itertools.count()
        with store.db.transaction() as tx:
            unused = {"harness_id": "", "base": "", "title": "", "created_at_ns": 0, "updated_at": 0}
            tx.add_all(SessionRow(id=tenant, tenant=tenant, **unused) for tenant in ("default", "other"))

    def configure(self, **changes):
        self.settings.webhooks = WebhookSettings(**{"hosts": ["hooks.test"], "retry_seconds": 0.02} | changes)

    def register(self, path="/", tenant="default", host="hooks.test"):
        target = Target(f"http://{host}{path}")
        self.receiver.secrets[path] = target.secret
        facts = {"tenant": tenant, "name": "", "event_types": [DONE], "created_at": 0, "updated_at": 0}
        row = WebhookRow(id=webhooks.ordered_id("whe"), sealed_target=self.store.seal(asdict(target)), **facts)
        with self.store.db.transaction() as tx:
            webhooks.save(tx, row)
        return row

    async def owe(self, tenant="default", count=1):
        def write(tx):
            for response_id in ids:
                deliveries.owe(tx, self.store.signals, tenant, tenant, DONE, response_id)

        ids = [f"resp_{next(self._numbers)}" for _ in range(count)]
        await self.store.db.write(write)
        return {(DONE, each) for each in ids}

    def rows(self, webhook, state=None):
        with self.store.db.transaction(writes=False) as tx:
            return deliveries.page(tx, webhook, state, "", 1000)

    async def only_failure(self, webhook):
        await self.owe(webhook.tenant)
        async with self.sending():
            [row] = await until(lambda: self.rows(webhook, "failed"))
        return row.failures[-1]["reason"]

    def sender(self, on=None):
        async def look_up(host):
            return self.addresses

        async def dial(address, port):
            self.dialled.append(address)
            return await asyncio.open_connection("127.0.0.1", self.receiver.server_port)

        on, network = on or self.store, Network(self.settings.gateway, look_up, dial)
        return Sender(self.settings, on, Keyring(self.settings, on), network)

    @asynccontextmanager
    async def sending(self, on=None):
        async with asyncio.TaskGroup() as group:
            task = group.create_task(self.sender(on).run())
            yield
            task.cancel()


async def until(check):
    async with asyncio.timeout(30):
        while not (found := check()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return found


async def test_a_call_is_retried_with_one_id_and_a_fresh_signature(rig):
    webhook, receiver = rig.register(), rig.receiver
    receiver.status = 503
    owed = await rig.owe()
    async with rig.sending():
        await until(lambda: len({headers["webhook-timestamp"] for headers, _ in receiver.calls_to("/")}) > 1)
        receiver.status = 204
        [row] = await until(lambda: rig.rows(webhook, "delivered"))
    calls = receiver.calls_to("/")
    assert receiver.heard("/") == owed and not receiver.rejected
    assert {(headers["webhook-id"], body) for headers, body in calls} == {(row.id, calls[0][1])}
    assert (row.attempts, row.status_code, row.due_at_ms) == (len(calls), 204, None)
    assert [each["reason"] for each in row.failures] == ["It answered 503."] * (len(calls) - 1)


@on_one_store
async def test_waits_double_up_to_an_hour_and_end_after_three_days(rig):
    rig.configure(retry_seconds=5)
    webhook, waits, sender = rig.register(), [], rig.sender()
    await rig.owe()
    [row] = rig.rows(webhook)
    for row.attempts in (1, 2, 3, 10, 11, 5000):
        waits.append(round((sender._retry_at_ms(row) - deliveries.now_ms()) / 5000) * 5)
    assert waits == [5, 10, 20, 2560, 3600, 3600]
    row.owed_since -= 72 * 3600
    assert sender._retry_at_ms(row) is None


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        (307, "It answered 307, and redirects are not followed."),
        ("hang up", "There was no answer: the connection broke."),
        ("stall", "There was no answer: it did not answer in time."),
    ],
)
@on_one_store
async def test_a_failure_says_nothing_but_the_status(rig, status, reason):
    rig.configure(retry_hours=0, timeout_seconds=0.5 if status == "stall" else 10)
    rig.receiver.status = status
    assert await rig.only_failure(rig.register()) == reason
    assert {path for path, *_ in rig.receiver.calls} == {"/"}


@pytest.mark.parametrize(
    ("host", "address", "settings", "reason"),
    [
        ("hooks.test", "169.254.169.254", {}, "Its address is private"),
        ("hooks.test", "::ffff:10.0.0.1", {}, "Its address is private"),
        ("hooks.test", "10.0.1.1", {"private_addresses": ["10.0.0.0/24"]}, "Its address is private"),
        ("any.test", "10.0.0.1", {"hosts": ["*"], "private_addresses": ["10.0.0.0/24"]}, "Its address is private"),
        ("any.test:8080", PUBLIC, {"hosts": ["*"]}, "any.test:8080 is not in webhooks.hosts"),
        ("hooks.test", PUBLIC, {"hosts": []}, "hooks.test is not in webhooks.hosts"),
        ("theirs.test", PUBLIC, {}, "theirs.test is not in webhooks.hosts"),
    ],
)
@on_one_store
async def test_nothing_is_dialled_that_policy_does_not_allow(rig, host, address, settings, reason):
    rig.configure(retry_hours=0, **settings)
    rig.addresses = [address]
    failure = await rig.only_failure(rig.register(host=host))
    assert failure.startswith(reason) and address not in failure and not rig.dialled


@on_one_store
async def test_the_address_is_judged_at_each_attempt(rig):
    rig.configure(hosts=["*"])
    webhook = rig.register()
    async with rig.sending():
        await rig.owe()
        await until(lambda: rig.rows(webhook, "delivered"))
        rig.addresses = ["10.0.0.1"]
        await rig.owe()
        await until(lambda: rig.rows(webhook)[0].failures)
        assert rig.dialled == [PUBLIC]
        rig.configure(private_addresses=["10.0.0.0/24"])
        await until(lambda: len(rig.rows(webhook, "delivered")) == 2)
    assert rig.dialled == [PUBLIC, "10.0.0.1"]


async def test_slow_receivers_take_only_their_own_share(rig):
    rig.configure(calls_per_endpoint=2, calls_per_tenant=3, timeout_seconds=300)
    receiver = rig.receiver
    receiver.statuses = {"/slow": "stall", "/slower": "stall"}
    rig.register("/slow"), rig.register("/quick"), rig.register("/theirs", "other", "theirs.test")
    async with rig.sending():
        owed = await rig.owe(count=6)
        await until(lambda: receiver.heard("/quick") == owed and len(receiver.calls_to("/slow")) == 2)
        rig.register("/slower")
        await rig.owe(count=6)
        await until(lambda: receiver.calls_to("/slower"))
        owed = await rig.owe("other", 6)
        await until(lambda: receiver.heard("/theirs") == owed)
    assert (len(receiver.calls_to("/slow")), len(receiver.calls_to("/slower"))) == (2, 1)


async def test_names_that_never_resolve_hold_up_no_other(monkeypatch):
    over, asked = threading.Event(), []
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: asked.append(host) or (over.wait() and []))
    stuck = asyncio.gather(*(resolve("hooks.test") for _ in range(64)))
    try:
        await until(lambda: len(asked) == 64)
        assert await asyncio.wait_for(asyncio.to_thread(str, "free"), 30) == "free"
    finally:
        over.set()
        await stuck


async def test_two_replicas_make_each_call_once(rig, open_site, site):  # noqa: F811
    webhook, owed = rig.register(), await rig.owe(count=30)
    async with rig.sending(), rig.sending(open_site(site)):
        await until(lambda: len(rig.rows(webhook, "delivered")) == 30)
    assert rig.receiver.heard("/") == owed and len(rig.receiver.calls) == 30


async def test_a_lost_claim_runs_out_and_its_late_outcome_changes_nothing(rig):
    webhook, db = rig.register(), rig.store.db
    await rig.owe()
    lost = await db.write(lambda tx: deliveries.claim(tx, webhook.id, 0.2))
    async with rig.sending():
        await until(lambda: rig.rows(webhook, "delivered"))
    await db.write(lambda tx: deliveries.record(tx, rig.store.signals, lost, deliveries.Outcome(None, "Late.")))
    assert [(row.state, row.attempts, row.failures) for row in rig.rows(webhook)] == [("delivered", 2, [])]


async def test_finished_calls_are_forgotten_and_pending_ones_are_not(rig):
    rig.configure(retry_seconds=3600)
    rig.receiver.statuses["/down"] = 500
    up, down, removed = map(rig.register, ("/up", "/down", "/removed"))
    await rig.owe()
    await rig.store.db.write(lambda tx: webhooks.remove(tx, webhooks.get(tx, removed.id)))
    async with rig.sending():
        await until(lambda: rig.rows(up, "delivered") and rig.rows(down)[0].failures)
    await rig.sender().forget_finished()
    assert [len(rig.rows(each)) for each in (up, down, removed)] == [1, 1, 1]
    before = await rig.store.db.read(lambda tx: charges.stored_bytes(tx, "default"))
    await deliveries.forget(rig.store.db, deliveries.over_before(time.time() + 2))
    assert [len(rig.rows(each)) for each in (up, down, removed)] == [0, 1, 0]
    assert await rig.store.db.read(lambda tx: charges.stored_bytes(tx, "default")) == before - 2048


async def test_a_deleted_session_leaves_only_the_calls_that_are_owed_and_an_erased_tenant_none(rig):
    webhook, theirs = rig.register(), rig.register("/theirs", "other", "theirs.test")
    async with rig.sending():
        await rig.owe()
        await until(lambda: rig.rows(webhook, "delivered"))
    owed = await rig.owe()
    await rig.store.db.write(lambda tx: erasure.hide_session(tx, "default", "session"))
    await erasure.finish_session(rig.store, "default")
    assert [row.state for row in rig.rows(webhook)] == ["pending"]
    async with rig.sending():
        await until(lambda: not rig.rows(webhook))
    assert owed < rig.receiver.heard("/")

    await rig.owe("other")
    await erase_tenant(rig.store, "other", with_audit=False)
    left = await rig.store.db.read(lambda tx: (webhooks.get(tx, theirs.id), charges.stored_bytes(tx, "other")))
    assert left == (None, 0) and not rig.rows(theirs)
