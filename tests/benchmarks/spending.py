"""The usage of the large site: what its model calls leave, if 500 users make them on 4 harnesses and 5 models."""

import random
import time
from collections import defaultdict

from orchestrator.store import rows
from orchestrator.store.tables.spending import UsageRow
from orchestrator.store.usage import Tally

USERS, HARNESSES, MODELS, DAYS = 500, 4, 5, 31
TURN = Tally(calls=2, input_tokens=24_000, output_tokens=600, cache_read_tokens=20_000, cost=27_000_000)
_MONTH = f"/v1/usage?since={DAYS}d"
QUERIES = {f"Usage: a month by {group}": f"{_MONTH}&group_by={group}" for group in ("user", "harness", "model", "day")}
QUERIES["Usage: one user's month by day"] = f"{_MONTH}&group_by=day&user=dev-7"


def fill(tx, tenant, turns):
    """Each of that many turns has any user, harness and model, so nearly each has a row of its own."""
    rng, today, tallies = random.Random(1), int(time.time()) // 86400, defaultdict(Tally)
    for _ in range(turns):
        user, harness, model = (rng.randrange(count) for count in (USERS, HARNESSES, MODELS))
        key = today - rng.randrange(DAYS), f"dev-{user}", f"chrn_{harness:032x}", f"claude-sonnet-4-{model}"
        tallies[key] = tallies[key].plus(TURN)
    names = ("day", "user", "harness", "model")
    made = [dict(zip(names, key, strict=True), tenant=tenant, **tally._asdict()) for key, tally in tallies.items()]
    rows.insert_all(tx, UsageRow, made)
