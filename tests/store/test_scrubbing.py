"""The copies that SQLite leaves of a row that it has moved go too, and nothing else is harmed."""

import asyncio
import os
import random
import re
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing

import pytest

from orchestrator.store.site import Store
from tests.faults.test_full_disk import disk as disk
from tests.faults.test_full_disk import fill
from tests.store.churn import Churn, marks_on_disk, sql

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]


def whole_owners(folder):
    with closing(sqlite3.connect(folder / "fumehood.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        for tenant, text in database.execute("SELECT tenant, purpose FROM charges"):
            assert text and not text.replace(tenant, "")
        counts = dict(database.execute("SELECT trim(tenant, '<>'), count(*) FROM charges GROUP BY 1"))
    assert set(counts.values()) <= {30}
    return set(counts)


async def churned(store, seed=1, owners=60):
    """Returns it, and owners that are deleted and not yet scrubbed."""
    churn = Churn(store, seed)
    for _ in range(4):
        await churn.add(owners // 4)
    return churn, await churn.delete(owners // 2)


@pytest.mark.slow
async def test_a_large_database_keeps_nothing_of_a_deleted_row(open_site):
    store = open_site({})
    churn = Churn(store, 1)
    await churn.add(150)
    for _ in range(6):
        for _ in range(4):  # More than the log holds.
            await churn.add(5)
        gone = await churn.delete(20)
        await store.remove_content("owner")
        assert (store.folder / "fumehood.db").stat().st_size > 10 << 20
        assert not gone & marks_on_disk(store.folder)
    assert whole_owners(store.folder) == set(churn.living) == marks_on_disk(store.folder)


async def test_what_an_earlier_or_another_process_left_goes_too(open_site, tmp_path):
    with closing(Store(tmp_path / "data")) as earlier:
        _, gone = await churned(earlier)
    assert gone & marks_on_disk(tmp_path / "data")
    store = open_site({})
    await store.db.scrub()
    assert not gone & marks_on_disk(store.folder)
    _, gone = await churned(open_site({}), seed=2, owners=120)
    await store.db.scrub()
    assert not gone & marks_on_disk(store.folder)


async def test_a_later_write_brings_nothing_back(open_site):
    store = open_site({})
    await store.db.scrub()
    for seed in range(20):
        _, gone = await churned(store, seed, owners=4)
        await store.db.scrub()
        await store.db.write(sql("UPDATE charges SET size = size + 1"))
        assert not gone & marks_on_disk(store.folder)
        await store.db.write(sql("DELETE FROM charges"))


async def test_a_long_read_puts_it_off_and_is_not_disturbed(open_site):
    store = open_site({})
    await store.db.scrub()
    with store.db.transaction(writes=False) as tx:
        count = tx.connection().exec_driver_sql
        assert count("SELECT count(*) FROM charges").scalar() == 0
        _, gone = await churned(store, owners=120)
        await store.db.scrub()
        assert count("SELECT count(*) FROM charges").scalar() == 0 and gone & marks_on_disk(store.folder)
    await store.db.scrub()
    assert not gone & marks_on_disk(store.folder)


async def test_it_works_on_a_full_disk(disk):
    with closing(Store(disk / "data")) as store:
        churn = Churn(store, 1)
        await churn.add(60)
        await store.db.scrub()
        for _ in range(10):
            fill(disk)
            gone = await churn.delete(3)
            fill(disk)
            await store.db.scrub()
            assert not gone & marks_on_disk(store.folder)
        assert whole_owners(store.folder) == set(churn.living)


async def test_a_deletion_reads_only_what_has_been_written_since_the_last(open_site, monkeypatch):
    store, reads, pread = open_site({}), [], os.pread
    churn = Churn(store, 1)
    await churn.add(150)
    await store.db.scrub()
    await churn.delete(1)
    monkeypatch.setattr(os, "pread", lambda *where: reads.append(where) or pread(*where))
    await store.db.scrub()
    assert 0 < sum(size for _, size, _ in reads) < (store.folder / "fumehood.db").stat().st_size / 5


async def test_the_log_stays_small(open_site):
    churn = Churn(open_site({}), 1)
    for _ in range(50):
        await churn.add(3)
        assert (churn.store.folder / "fumehood.db-wal").stat().st_size < 8 << 20


async def test_closing_one_store_leaves_the_locks_of_another(open_site, tmp_path):
    """Without them, the next process to close the database would take it for unused, and remove its log."""
    store = open_site({})
    with closing(Store(store.folder)) as second:
        await second.db.scrub()
    await Churn(store, 1).add(1)
    program = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute('SELECT * FROM site'); c.close()"
    await asyncio.to_thread(subprocess.run, [sys.executable, "-c", program, store.folder / "fumehood.db"], check=True)
    assert (store.folder / "fumehood.db-wal").exists()


@pytest.mark.slow
def test_processes_that_write_and_scrub_at_once_and_are_killed_lose_nothing(tmp_path, anyio_backend):
    Store(tmp_path).close()
    rng, stored, deleted = random.Random(1), set(), set()
    for turn in range(int(os.environ.get("KILL_ROUNDS", 2))):
        with ExitStack() as stack:
            processes = []
            for seed in (2 * turn, 2 * turn + 1):
                command = [sys.executable, "-m", "tests.store.churn", tmp_path, str(seed)]
                processes.append(stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True)))
                stack.callback(processes[-1].kill)
            said = "".join(process.stdout.readline() for process in processes for _ in range(20))
            for process in processes:
                time.sleep(rng.random() / 10)  # Chooses the moment, and waits for nothing.
                assert process.poll() is None
                process.kill()
                said += process.stdout.read()
        for kind, owners in (("stored", stored), ("deleting", deleted)):
            owners.update(*(line.split() for line in re.findall(rf"^{kind} (.*)\n", said, re.MULTILINE)))
        assert stored - deleted <= whole_owners(tmp_path)
    with closing(Store(tmp_path)) as store:
        asyncio.run(store.db.scrub())
        assert marks_on_disk(tmp_path) == whole_owners(tmp_path)
