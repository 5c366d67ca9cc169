"""Seeded people who send messages to running tasks, and what must hold of those."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from tests.simulation.claude import STEER

ITEM = "fumehood_steer"


@dataclass
class Message:
    text: str
    id: str | None = None  # Once it was acknowledged.
    was_in_time: bool = False  # The CLI was still at work by then.


class Steerers:
    """They send to any server, at any step, and again under the same key if the answer is lost."""

    def __init__(self, world):
        self._world = world
        self._random = world.random_for("steerers")
        self.share = self._random.choice((0, 0, 0.5, 1))
        self._sent = {}  # By task.
        world.witness.declines_steers = self._random.random() < 0.5

    def notice(self, task, spawn):
        if self._random.random() < self.share:
            count = self._random.choice((1, 1, 2, 3))
            self._sent[task] = [Message(f"{STEER}{task.script.name}-{number}!") for number in range(count)]
            for message in self._sent[task]:
                spawn(self._send(task, message))

    async def check(self, task):
        """Once it has ended."""
        if task not in self._sent:
            return
        world, name = self._world, task.script.name
        status, listing = await world.clients.insist("GET", f"/v1/responses/{task.id}/steers")
        for message in self._sent[task]:
            allowed = 1 + world.started_over.count(task.id)
            world.expect(world.witness.steers[message.text] <= allowed, "no steer reaches a CLI twice", message)
        if task.was_deleted or task.session in world.clients.doomed_sessions:
            world.expect(status == 404, "what was deleted is gone", name)
            return
        for message in self._sent[task]:
            records = [record for record in listing["data"] if record["input"] == message.text]
            ids = [record["id"] for record in records]
            if world.expect(ids == [message.id] * bool(message.id), "a steer is stored once", message, ids) and ids:
                self._check_fate(task, message, records[0]["state"])
        if task.id not in world.mistaken:
            items = [item for item in task.final["output"] if item["type"] == ITEM]
            states = {record["id"]: record["state"] for record in listing["data"]}
            shown = {item["id"]: "joined" if item["status"] == "completed" else "returned" for item in items}
            agree = len(shown) == len(items) and shown.items() <= states.items()
            agree &= all(each in shown for each in states if states[each] == "joined")
            world.expect(agree, "a steer's item agrees with its record", items, states)

    def _check_fate(self, task, message, state):
        world, is_heard = self._world, self._world.witness.steers[message.text]
        world.expect(state != "waiting", "no steer outlasts its turn", message)
        if task.final["status"] == "completed":
            world.expect(bool(is_heard) == (state == "joined"), "a steer's fate is true", message, state)
            world.expect(state == "joined" or not message.was_in_time, "a steer that is in time joins", message)
        elif state == "returned":
            # A CLI that is lost, or is killed because it does not answer, may not have told of its last step.
            is_unknown = world.faults.struck or world.witness.ignores_interrupts
            world.expect(not is_heard or is_unknown, "a steer's fate is true", message, state)

    async def _send(self, task, message):
        world, path = self._world, f"/v1/responses/{task.id}/steers"
        await world.some_step(within=self._random.choice((10, 100, 300)))
        status = 503
        while status == 503:
            with suppress(ConnectionError):
                headers = {"idempotency-key": message.text}
                status, record = await world.clients.call("POST", path, {"input": message.text}, headers)
            await asyncio.sleep(0.2 * (status == 503))
        world.expect(status in (200, 404, 409), "a steer is refused only for a cause", status)
        if status == 200:
            message.id, message.was_in_time = record["id"], task.script.prompt not in world.witness.answered
