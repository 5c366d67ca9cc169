"""A real primary, and a standby that streams from it."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass

import pytest
from sqlmodel import select
from structlog.testing import capture_logs

from orchestrator.store.database import StoreError, StoreOutage
from orchestrator.store.tables import TokensRow
from tests.faults.checks import GATED_TOOL, Listener, ending_of, numbers, open_gate, wait_at_gate
from tests.store.support import succeeds
from tests.store.test_shared import add, answers, exchange_signals
from tests.support.client import eventually, refusal, text_of
from tests.support.storage import PgBouncer, Postgres, Standby, query

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

URL = "storage__database_url"
asynchronous = pytest.mark.parametrize("synchronous", [False], ids=["asynchronous"])


@dataclass
class Pair:
    primary: Postgres
    standby: Standby
    primary_url: str
    site: dict  # Its URL names both.

    def fail_over(self):
        self.primary.stop()
        self.standby.promote()

    def on_standby(self):
        url = self.primary_url.replace(f":{self.primary.port}/", f":{self.standby.port}/")
        return sorted(tenant for (tenant,) in query(url, "SELECT tenant FROM tokens"))

    def let_standby_fall_behind(self):
        written = self.primary.sql("SELECT pg_current_wal_lsn()")
        eventually(lambda: self.standby.sql(f"SELECT pg_last_wal_replay_lsn() >= '{written}'") == "t")
        self.standby.set("primary_conninfo", "")
        eventually(lambda: self.primary.sql("SELECT count(*) FROM pg_stat_replication") == "0")


@pytest.fixture
def synchronous():
    return True


@pytest.fixture
def pair(storage, synchronous):
    with Postgres() as primary:
        url = primary.new_database()
        with Standby(primary, synchronous) as standby:
            yield Pair(primary, standby, url, storage.new_site() | {URL: standby.with_both_hosts(url)})


def write(store, name, kind="write"):
    return asyncio.run(getattr(store.db, kind)(lambda tx: add(tx, name)))


def write_when_back(store, name):
    def attempt():
        with suppress(StoreOutage):
            return write(store, name)

    eventually(attempt, 90)


def read(store):
    return sorted(asyncio.run(store.db.read(lambda tx: tx.exec(select(TokensRow.tenant)).all())))


def test_a_turn_completes_with_no_gap_when_the_primary_is_killed(pair, start_server, base):
    site = pair.site | {"api_key": "one-key-for-both-replicas", "lease_seconds": 5}
    owner, other = start_server(**site), start_server(**site)
    owner.key = other.key = site["api_key"]
    client = other.client()
    listener = Listener(owner, "run echo ran >> runs\ncount 40 slowly", harness=client.ready_made(base))
    seen_elsewhere = []
    with client.following(listener.response) as events:
        for event in events:
            seen_elsewhere.append(event)
            if event["type"] == "response.output_text.delta" and pair.primary.process.poll() is None:
                pair.primary.stop()
                assert not listener.count("completed")
                eventually(lambda: client.get("/readyz").status_code == 503)
                pair.standby.promote()
    listener.join(120)
    final = ending_of(client, listener.response, listener.events)
    assert listener.events == seen_elsewhere and seen_elsewhere[-1]["response"] == final
    assert (final["status"], text_of(final)) == ("completed", numbers(40))
    assert text_of(client.run("run cat runs", after=final)).split() == ["ran"]
    assert "All are intact" in succeeds(other, "audit", "verify")
    assert "could lose" not in owner.log


@pytest.mark.parametrize("kind", ["write", "append"])
def test_each_write_of_a_stream_is_stored_if_and_only_if_it_says_so(pair, open_site, kind):
    store, stored, enough = open_site(pair.site), [], threading.Event()

    def keep_writing():
        for name in (f"{number:09}" for number in itertools.count()):
            with suppress(StoreOutage):
                write(store, name, kind)
                stored.append(name)
            if enough.wait(0.001):
                return

    with ThreadPoolExecutor() as threads:
        writing = threads.submit(keep_writing)
        try:
            eventually(lambda: len(stored) > 50)
            pair.fail_over()
            count = len(stored)
            eventually(lambda: len(stored) > count + 50, 60)
        finally:
            enough.set()
        writing.result()
    assert pair.on_standby() == stored


@pytest.mark.parametrize("arrives", [False, True], ids=["not-replicated", "replicated"])
def test_a_commit_that_waits_for_the_standby_is_settled_on_the_new_primary(pair, open_site, arrives):
    store = open_site(pair.site)
    if arrives:  # It has the commit, while the primary waits for another.
        pair.primary.set("synchronous_standby_names", "absent")
    else:
        pair.let_standby_fall_behind()
    with ThreadPoolExecutor() as threads:
        writing = threads.submit(write, store, "in doubt")
        eventually(
            lambda: pair.primary.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'") == "1"
        )
        eventually(lambda: bool(pair.on_standby()) == arrives)
        pair.fail_over()
    assert isinstance(writing.exception(), StoreOutage) != arrives
    assert pair.on_standby() == ["in doubt"] * arrives


def test_a_commit_that_only_a_restarted_primary_has_is_not_reported(pair, open_site):
    store = open_site(pair.site)
    pair.let_standby_fall_behind()

    def is_waiting():
        return pair.primary.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'") == "1"

    with ThreadPoolExecutor() as threads:
        writing = threads.submit(write, store, "in doubt")
        eventually(is_waiting)
        with pair.primary.stopped():
            pass
        assert query(pair.primary_url, "SELECT tenant FROM tokens") == [("in doubt",)]
        eventually(lambda: writing.done() or is_waiting())
        pair.fail_over()
    assert isinstance(writing.exception(), StoreOutage) and pair.on_standby() == []


@pytest.mark.parametrize("fate", ["read-only", "frozen", "frozen-behind-a-pooler"])
def test_connections_to_a_former_primary_are_given_up(pair, open_site, fate):
    with PgBouncer(pair.primary) as pooler:
        site = pair.site
        if "pooler" in fate:
            site = site | {URL: pooler.url_for(pair.primary_url), "storage__listen_url": site[URL]}
        sender, peer = open_site(site, "one"), open_site(site, "two")
        write(sender, "before")

        async def listen_through_it():
            hearing = asyncio.create_task(peer.signals.run())
            with peer.signals.alarm("word") as alarm:

                async def ring():
                    alarm.rung.clear()
                    while not alarm.rung.is_set():
                        with suppress(StoreOutage):
                            await sender.db.write(lambda tx: sender.signals.send(tx, "word"))
                            await peer.db.write(lambda tx: None)  # Its heartbeat.
                        await asyncio.sleep(0.1)

                await ring()
                if fate == "read-only":
                    pair.primary.set("default_transaction_read_only", "on")
                with nullcontext() if fate == "read-only" else pair.primary.paused():
                    pair.standby.promote()
                    pooler.lead_to(pair.standby)
                    await asyncio.wait_for(ring(), 120)
                    await asyncio.to_thread(write_when_back, sender, "after")
                    await asyncio.to_thread(eventually, lambda: answers(peer), 60)
                    assert await asyncio.to_thread(read, peer) == ["after", "before"]
            hearing.cancel()

        asyncio.run(listen_through_it())
    assert pair.on_standby() == ["after", "before"]


def test_a_pooler_that_leads_to_a_standby_is_an_outage(pair, open_site):
    with PgBouncer(pair.primary) as pooler:
        site = pair.site | {URL: pooler.url_for(pair.primary_url)}
        store = open_site(site)
        write(store, "before")
        pooler.lead_to(pair.standby)
        for attempt in (read, lambda _: write(store, "refused"), lambda _: write(store, "refused", "append")):
            store.db._failed_at = -float("inf")
            with pytest.raises(StoreOutage):
                attempt(store)
        with pytest.raises(StoreError, match="is a standby"):
            open_site(site, "other")
        pair.fail_over()
        write_when_back(store, "after")
    assert pair.on_standby() == ["after", "before"]


def test_a_standby_that_is_named_first_is_passed_over(pair, open_site):
    url = pair.primary_url.replace("@", f"@127.0.0.1:{pair.standby.port},")
    asyncio.run(exchange_signals(*(open_site(pair.site | {URL: url}, name, serving=True) for name in "ab")))


def test_a_former_primary_that_comes_back_is_not_written_to(pair, open_site):
    store = open_site(pair.site)
    pair.fail_over()
    write_when_back(store, "on the new")
    pair.primary.start()
    pair.primary.set("synchronous_standby_names", "")
    with pair.standby.stopped(), capture_logs() as logged:
        eventually(lambda: not answers(store) and any("lacks commits" in each["reason"] for each in logged))
        with pytest.raises(StoreOutage):
            write(store, "on the old")
    write_when_back(store, "still on the new")
    assert pair.on_standby() == ["on the new", "still on the new"]
    assert query(pair.primary_url, "SELECT tenant FROM tokens") == []


@asynchronous
@pytest.mark.parametrize("kind", ["write", "append"])
def test_a_standby_that_lacks_a_commit_is_not_used_behind_a_pooler(pair, open_site, kind):
    with PgBouncer(pair.primary) as pooler:
        store = open_site(pair.site | {URL: pooler.url_for(pair.primary_url)})
        pair.let_standby_fall_behind()
        write(store, "seen", kind)
        pair.standby.promote()
        pooler.lead_to(pair.standby)
        with pytest.raises(StoreOutage):
            write(store, "refused", kind)
        pooler.lead_to(pair.primary)
        write_when_back(store, "then")
        assert (read(store), pair.on_standby()) == (["seen", "then"], [])


@asynchronous
def test_a_server_stops_rather_than_go_on_without_what_a_client_has_seen(pair, start_server):
    server = start_server(lease_seconds=5, **pair.site)
    assert "a failover could lose" in server.log
    listener = Listener(server, f"{GATED_TOOL}\nsay seen")
    container = wait_at_gate(server, listener.response)
    pair.let_standby_fall_behind()
    open_gate(container)
    eventually(lambda: listener.count("completed"), 90)
    pair.fail_over()
    eventually(lambda: "lacks commits" in server.log, 60)
    client = server.client()
    assert (client.get("/readyz").status_code, client.get("/healthz").status_code) == (503, 200)
    refusal(client.get(f"/v1/responses/{listener.response['id']}"), 503, "harness_unavailable")
    refusal(client.post_task("say refused"), 503, "harness_unavailable")

    server.kill()
    server.start()
    final = ending_of(client, listener.response)
    assert text_of(client.run("run cat runs", after=final)).split() == ["ran"]


def test_a_backup_whose_lock_went_with_the_primary_fails(pair, open_site):
    store = open_site(pair.site)
    with pytest.raises(StoreOutage), store.blobs.held():
        pair.fail_over()
