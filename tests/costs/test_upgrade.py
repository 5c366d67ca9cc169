"""A site from before costs."""

import json
import sqlite3
from contextlib import closing

from orchestrator.store import usage
from orchestrator.store.site import Store
from tests.fixtures.test_samples import unpack


def test_earlier_calls_are_counted_with_an_unknown_cost(tmp_path):
    sample = unpack("0001", tmp_path)
    calls = [entry for entry in map(json.loads, sample["audit"]) if entry["kind"] == "model_call"]
    with closing(sqlite3.connect(tmp_path / "data/fumehood.db")) as database, database:
        database.execute("INSERT INTO audit VALUES ('damaged', 1, 'default', '{\"kind\": \"model_call', '')")
    with closing(Store(tmp_path / "data")) as store, store.db.transaction(writes=False) as tx:
        totals = [usage.sums(tx, tenant, range(10**6), {})[0][1] for tenant in {call["tenant"] for call in calls}]
    assert sum(total.calls for total in totals) == sum(total.unpriced_calls for total in totals) == len(calls) > 0
    assert sum(total.tokens for total in totals) == sum(call["input_tokens"] + call["output_tokens"] for call in calls)
