"""Seeded people who decide approvals, and what must hold of those."""

import asyncio
from collections import Counter
from contextlib import suppress

from orchestrator.approvals.life import USED
from tests.simulation.server import query

ITEM = "fumehood_approval_request"
REASON = "not-this-one"


class Reviewers:
    """They hear of a request from a reader's stream, and may be slow, absent, or two who disagree."""

    def __init__(self, world):
        self._world = world
        self._random = world.random_for("reviewers")
        self._seen = {}  # Each request's item, by its id.
        self._sent = {}  # The decisions that were sent for it.
        self._confirmed = {}  # And those that were answered with 200.

    def notice(self, item, spawn):
        if item["id"] not in self._seen:
            self._seen[item["id"]], self._sent[item["id"]], self._confirmed[item["id"]] = item, set(), set()
            for _ in range(self._random.choice((0, 1, 1, 1, 1, 1, 1, 2, 2, 3))):
                spawn(self._decide(item, self._random.choice(("approved", "approved", "approved", "denied"))))

    def tool_runs(self, command):
        """Called by the CLI, just before."""
        world = self._world
        task = next(task for task in world.clients.tasks if command in task.script.commands)
        if task.is_held:
            yeses = sum("approved" in self._sent[each] for each in self._seen if command in self._seen[each]["preview"])
            runs = world.witness.tool_runs[command]
            world.expect(yeses, "nothing runs without an approval", command)
            world.expect(runs <= yeses or not yeses, "nothing runs twice on one approval", command)
            rows = query(world.folder, "SELECT state, preview FROM approvals")
            uses = sum(state in USED and command in preview for state, preview in rows)
            world.expect(runs <= uses or self._is_deleted(task), "a use is stored before its effect", command)

    async def check(self, task):
        """Once it has ended."""
        world, name = self._world, task.script.name
        _, listing = await world.clients.insist("GET", f"/v1/approvals?state=all&limit=100&response={task.id}")
        records = listing["data"][::-1]
        if self._is_deleted(task):
            world.expect(not records, "what was deleted is gone", name)
            return
        for record in records:
            is_over = record["state"] != "pending" and record["effect"] != "started"
            is_over &= (record["state"], record["effect"]) != ("approved", "not_started")
            world.expect(is_over, "no approval outlasts its turn", record)
            decision, confirmed = record["decision"], self._confirmed.get(record["id"], set())
            is_theirs = decision in ("expired", "voided", *self._sent.get(record["id"], ()))
            world.expect(is_theirs and confirmed <= {decision}, "one decision stands", record, confirmed)
        if task.id not in world.mistaken:
            items = [item for item in task.final["output"] if item["type"] == ITEM]
            facts = [{key: item[key] for key in item if key not in ("type", "status")} for item in items]
            agree = len(items) == len(records) and all(map(lambda a, b: a.items() <= b.items(), facts, records))
            world.expect(agree, "an approval's item agrees with its record", items, records)
        if task.final["status"] == "completed":
            self._check_effects(task, records)

    def _check_effects(self, task, records):
        """A yes whose use a crash made uncertain is asked for again, so only the last word on a command counts."""
        world, script = self._world, task.script
        for command, count in Counter(script.commands).items():
            decisions = [record["decision"] for record in records if command in record["preview"]]
            runs = world.witness.tool_runs[command]
            world.expect(len(decisions) >= count, "each call is asked for", command, decisions)
            world.expect(runs or decisions[-1:] != ["approved"], "what was approved runs", command, decisions)
            is_told = decisions[-1:] != ["denied"] or REASON in world.provider.requests[script.name]
            world.expect(is_told, "a denial reaches the model with its reason", command)

    async def _decide(self, item, decision):
        world, path = self._world, f"/v1/approvals/{item['id']}/decision"
        if self._random.random() < 0.3:
            await world.some_step(within=30)
        else:
            await asyncio.sleep(self._random.choice((0, 0.05, 0.5, 2)) * self._random.random())
        word = {"approved": "approve", "denied": "deny"}[decision]
        self._sent[item["id"]].add(decision)
        body = {"decision": word, "request_hash": item["request_hash"], "reason": REASON}
        status = 503
        while status == 503:
            with suppress(ConnectionError):
                status, _ = await world.clients.call("POST", path, body)
            await asyncio.sleep(0.2 * (status == 503))
        world.expect(status in (200, 404, 409, 410), "a decision is refused only for a cause", status)
        if status == 200:
            self._confirmed[item["id"]].add(decision)

    def _is_deleted(self, task):
        return task.was_deleted or task.session in self._world.clients.doomed_sessions
