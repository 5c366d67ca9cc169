"""Entries reach a log collector at least once, and in the order of their chain."""

import asyncio
import json
import ssl
from contextlib import asynccontextmanager

import pytest
import trustme

from orchestrator.store import leases
from orchestrator.tenants.audit import OPERATOR, Audit, stream
from tests.store.audited import Audited
from tests.support.client import eventually
from tests.support.collector import Collector

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(stream, "LOOK_SECONDS", 0.01)
    monkeypatch.setattr(stream, "MOST_WAIT_SECONDS", 0.02)


def to(collector, **more):
    return {"audit": {"stream": {"to": collector.url, "headers": {"Authorization": collector.token}, **more}}}


@asynccontextmanager
async def streaming(*records):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(stream.Stream(record.settings, record.store).run()) for record in records]
        yield
        for task in tasks:
            task.cancel()


async def until(condition):
    await asyncio.to_thread(eventually, condition)


def is_all_sent(record):
    return lambda: not record.rows("SELECT 1 FROM audit_unsent")


async def test_through_outages_and_restarts_and_without_content(store):
    with Collector() as collector:
        record = Audited(store, **to(collector))
        recorders = record.turn(), record.turn("r2", "s2")
        for status in (503, 307, "hang up"):
            for number in range(200):
                recorders[number % 2].record("tool_call", content={"command": "planted"})
            await record.audit.flush()
            collector.status, collector.refusals = status, 0
            async with streaming(record):
                await until(lambda: collector.refusals > 1)
        await store.db.write(lambda tx: Audit(store).by("default", OPERATOR).append(tx, "key_revoked"))
        collector.status, collector.max_bytes = 200, 50_000
        async with streaming(record):
            await until(is_all_sent(record))
    assert collector.firsts("s1") == collector.firsts("s2") == list(range(1, 302))
    assert collector.firsts("tenant_default") == [1] and "planted" not in str(collector.entries)


async def test_one_replica_sends_for_both_and_the_other_takes_over(open_site, site):
    with Collector() as collector:
        records = first, second = [Audited(open_site(site), **to(collector)) for _ in range(2)]
        for boot, record in enumerate(records, 1):
            record.store.boot = boot
            await record.store.db.join(boot)

        async def write(record):
            for _ in range(20):
                record.audit.by("default", OPERATOR).record("test")
                await record.audit.flush()

        async with streaming(*records):
            await asyncio.gather(*map(write, records))
            await until(is_all_sent(first))
        async with streaming(second):
            await write(second)
            await second.store.db.write(lambda tx: leases.remove_replica(tx, 1))
            await until(is_all_sent(second))
    assert [entry["number"] for entry in collector.entries] == list(range(1, 61))


async def test_a_private_authority_and_content_when_asked_for(open_site, tmp_path, capsys):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Collector(tls) as collector:
        record = Audited(open_site({}), **to(collector))
        record.turn().record("tool_call", content={"command": "ls"})
        await record.audit.flush()
        async with streaming(record):
            await until(lambda: "CERTIFICATE_VERIFY_FAILED" in "".join(capsys.readouterr()))
        assert not collector.entries
        async with streaming(Audited(record.store, **to(collector, ca_file=tmp_path / "ca.pem", content=True))):
            await until(is_all_sent(record))
    assert collector.entries[1]["content"] == {"command": "ls"}


async def test_to_the_servers_output(open_site, capsys):
    record = Audited(open_site({}), audit={"stream": {"to": " STDOUT "}})
    record.turn().record("egress", target="a\n\x1b[2J")
    await record.audit.flush()
    async with streaming(record):
        await until(is_all_sent(record))
    assert list(map(json.loads, capsys.readouterr().out.splitlines())) == record.find()[::-1]
