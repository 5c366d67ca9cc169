"""python -m tests.benchmarks.appends [TURNS]: turns that stream into the store alone, with no sandbox and no client."""

import asyncio
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import quantiles

import uvloop

from orchestrator.app import memory
from orchestrator.settings.storage import StorageSettings
from orchestrator.store import events
from orchestrator.store.site import Store
from orchestrator.store.usage import Tally
from tests.benchmarks.results import Results
from tests.support.journals import begun, say
from tests.support.storage import Storage, query

TURNS, RATE, SECONDS = 1000, 20, 10


async def stream(journal, start, delays):
    """Events fall due on time however late the store is, and each is timed from then until it is stored."""
    due = [start + number / RATE for number in range(RATE * SECONDS)]
    done = 0
    while done < len(due):
        if (wait := due[done] - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        await journal.pause()
        ready = due[done : max(done + 1, 1 + int((time.monotonic() - start) * RATE))]
        await say(journal, *[" word"] * len(ready))
        now, done = time.monotonic(), done + len(ready)
        delays += [now - each for each in ready]


async def stream_nowhere(journal, start, delays):
    """What it costs to wake up and make the events."""

    async def drop(unsent):
        journal.assembler.take()

    journal.advance = drop
    await stream(journal, start, delays)


async def spend(journal, start, delays):
    """The write that ends a model call, flat out. All are one tenant's, and so add to one row."""
    while (began := time.monotonic()) < start + SECONDS:
        journal.tab.charge("scripted", Tally(calls=1, input_tokens=1))
        await say(journal, " word")
        delays.append(time.monotonic() - began)


async def load(store, work, turns, ready):
    memory.settle()  # As a server does, or a full collection would also walk all that was imported.
    await store.db.join(store.boot)
    hearing, delays = asyncio.create_task(store.signals.run()), []
    journals = [await begun(store) for _ in range(turns)]
    await asyncio.to_thread(ready.wait, 300)
    cpu, start = time.process_time(), time.monotonic()
    await asyncio.gather(*(work(each, start + n / turns / RATE, delays) for n, each in enumerate(journals)))
    cpu = time.process_time() - cpu
    hearing.cancel()
    stored = await store.db.read(lambda tx: [events.next_number(tx, each.plan.id) for each in journals])
    assert work is stream_nowhere or stored == [each.assembler.count for each in journals]
    return delays, cpu


def replica(site, *arguments):
    settings = StorageSettings(**{name.removeprefix("storage__"): value for name, value in site.items()})
    with tempfile.TemporaryDirectory() as folder, closing(Store(Path(folder), serving=True, storage=settings)) as store:
        return uvloop.run(load(store, *arguments))


def measure(site, replicas, work, turns):
    """The delay of each event, and the replicas' CPU time for one, in microseconds."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(replicas, context) as processes:
        ready = manager.Barrier(replicas)
        running = [processes.submit(replica, site, work, turns // replicas, ready) for _ in range(replicas)]
        results = [each.result() for each in running]
    delays = [delay for own, _ in results for delay in own]
    return delays, 1e6 * sum(cpu for _, cpu in results) / len(delays)


def appends(start_server, baseline, base, rounds, add, turns=TURNS):
    if base != "claude-code":  # No CLI takes part.
        return
    (_, cpu), (_, without) = measure({}, 1, stream, 12), measure({}, 1, stream_nowhere, 12)
    add("Store alone, 12 turns on SQLite: CPU to store an event", 250, cpu - without, unit="µs")
    with Storage() as storage:
        delays, cpu = measure(site := storage.new_site(), 2, stream, turns)
        [(rows,)] = query(site["storage__database_url"], "SELECT count(*) FROM events WHERE delta IS NOT NULL")
        name = f"Store alone, {turns:,} turns from two replicas on PostgreSQL"
        add(f"{name}: p95 delay", 250, quantiles(delays, n=20)[-1])
        add(f"{name}: replica CPU for an event", None, cpu, unit="µs")
        add(f"{name}: events in a row", None, len(delays) / rows, unit="")
        for replicas, who in enumerate(("one replica", "two replicas"), 1):
            delays, cpu = measure(storage.new_site(), replicas, spend, 8)
            name = f"Ordinary writes on PostgreSQL, {who}"
            add(f"{name}: in a second", None, len(delays) / SECONDS, unit="")
            add(f"{name}: replica CPU for one", None, cpu, unit="µs")


if __name__ == "__main__":
    appends(None, None, "claude-code", 1, partial((results := Results()).add, ""), *map(int, sys.argv[1:]))
    print(results.table())
