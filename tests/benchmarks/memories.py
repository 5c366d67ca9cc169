"""Recall among 100,000 records, against a tenth of them. `python -m tests.benchmarks.memories` runs it alone."""

import argparse
import random
import tempfile
import time
from contextlib import ExitStack, closing, redirect_stdout
from functools import partial
from io import StringIO
from itertools import accumulate

from orchestrator.protocol.memory import iso
from orchestrator.settings.storage import StorageSettings
from orchestrator.store import memory_index, rows
from orchestrator.store.memory_filters import DAY_MICROSECONDS as DAY
from orchestrator.store.site import Store
from orchestrator.store.tables.memories import MemoryRow, TermsRow, VersionRow
from tests.benchmarks.results import Results
from tests.store.remembering import new_memory, record
from tests.support.client import ok
from tests.support.server import Server
from tests.support.storage import Storage

RECORDS, CHILDREN, VOCABULARY, AT_ONCE = 100_000, 10, 50_000, 500
TARGET_MS, TARGET_RATIO = 50, 2
START = 20_000 * DAY


def words(rng, *ranks):
    """One from between each pair of ranks. The commonest word is in nine of ten records."""
    return " ".join(f"w{rng.randrange(*between)}" for between in ranks)


def where(field, op, value):
    return {"field": field, "op": op, "value": value}


def one_month(rng):
    first = START + rng.randrange(900) * DAY
    bounds = (("gte", first), ("lte", first + 30 * DAY))
    return {"and": [where("time.valid_from", op, iso(at)) for op, at in bounds]}


COMMON, MIDDLING, RARE = (1, 10), (100, 1000), (10_000, VOCABULARY)
SEARCHES = {
    "a rare word": lambda rng: {"text": words(rng, RARE)},
    "a middling word": lambda rng: {"text": words(rng, MIDDLING)},
    "a common word": lambda rng: {"text": words(rng, COMMON)},
    "three common words": lambda rng: {"text": words(rng, (1, 4), (4, 10), (10, 30))},
    "six words of all kinds": lambda rng: {
        "text": words(rng, COMMON, (10, 100), MIDDLING, MIDDLING, (1000, 9999), RARE)
    },
    "a rare word and a type": lambda rng: {"text": words(rng, RARE), "types": ["fact"]},
    "a common word and one of 200 projects": lambda rng: {
        "text": words(rng, COMMON),
        "filters": where("attributes.project", "eq", f"p{rng.randrange(200)}"),
    },
    "a common word and one month": lambda rng: {"text": words(rng, COMMON), "filters": one_month(rng)},
    "filters alone": lambda rng: {
        "filters": {"and": [where("type", "eq", "note"), where("attributes.priority", "gte", rng.randrange(9))]}
    },
}


def fill(store, count):
    """Records of 10 to 60 words by Zipf's law, over 1,000 days. Returns the root's id."""
    rng, ranks = random.Random(1), range(1, VOCABULARY + 1)
    weights = list(accumulate(1 / rank for rank in ranks))
    with store.db.transaction() as tx:
        root = new_memory(tx, "default")
        children = [new_memory(tx, "default", root).id for _ in range(CHILDREN)]
    for first in range(0, count, AT_ONCE):
        with store.db.transaction() as tx:
            memories, versions, terms = [tx.get_one(MemoryRow, each) for each in children], [], []
            for number in range(first, first + AT_ONCE):
                memory, at = rng.choice(memories), START + 1000 * DAY * number // count
                text = " ".join(f"w{rank}" for rank in rng.choices(ranks, cum_weights=weights, k=rng.randint(10, 60)))
                attributes = {"project": f"p{rng.randrange(200)}", "priority": rng.randrange(10)}
                kind = rng.choice(("fact", "fact", "note", "episode"))
                row = record(memory, text, type=kind, attributes=attributes, written_at=at, valid_from=at, size=600)
                memory.records, memory.versions, memory.last_written_at = memory.records + 1, memory.versions + 1, at
                versions.append(row.model_dump())
                terms.append(memory_index.terms_row(row, text) | {"written_at": at, "place": memory.versions})
            rows.insert_all(tx, VersionRow, versions)
            rows.insert_all(tx, TermsRow, terms)
    return root.id


def memories(start_server, baseline, base, rounds, add, sites=({}, {})):
    def timed(client, route, body):
        started = time.perf_counter()
        reply = client.post(route, json=body)
        return time.perf_counter() - started, ok(reply)

    with ExitStack() as stack:
        both = []
        for count, site in zip((RECORDS, RECORDS // 10), sites, strict=True):
            server = stack.enter_context(start_server(**site))
            storage = StorageSettings(**{name.removeprefix("storage__"): value for name, value in site.items()})
            with closing(Store(server.data, storage=storage)) as store:
                both.append((stack.enter_context(server.client()), f"/v1/memories/{fill(store, count)}"))
        for name, search in SEARCHES.items():
            rng, hits = random.Random(2), 0
            for turn in range(-3, rounds):
                body = search(rng)
                (large, found), (small, _) = (timed(client, f"{memory}/recall", body) for client, memory in both)
                hits += len(found["results"])
                if turn >= 0:
                    add(f"Recall by {name}", TARGET_MS, large)
                    add(f"Recall by {name}: ten times the records", TARGET_RATIO, large, small)
            assert hits > 5 * rounds, f"{name} found too little to be a fair measure"
        for _ in range(rounds):
            body = {"content": words(rng, *[(1, 5000)] * 35)}
            times = [timed(client, f"{memory}/records", body)[0] for client, memory in both]
            add("Remember: ten times the records", TARGET_RATIO, *times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", action="store_true", help="on PostgreSQL and S3")
    parser.add_argument("--rounds", type=int, default=45)
    options, results = parser.parse_args(), Results()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="fumehood-bench-"))
        storage = stack.enter_context(Storage()) if options.shared else None
        sites = [storage.new_site() if storage else {} for _ in range(2)]
        stack.enter_context(redirect_stdout(StringIO()))
        add = partial(results.add, "PostgreSQL" if storage else "SQLite")
        memories(lambda **site: Server(tempfile.mkdtemp(dir=folder), **site), None, None, options.rounds, add, sites)
    print(results.table())
    raise SystemExit(any(measure.met is False for measure in results.values()))


if __name__ == "__main__":
    main()
