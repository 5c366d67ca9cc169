"""The events of every turn on one harness, as they happen."""

import asyncio
import json
from collections.abc import AsyncIterator
from dataclasses import dataclass

from orchestrator.tasks.journal import Journal
from orchestrator.tasks.runner import Runner

# A reader that falls this many turns behind is dropped, which bounds what it costs.
MAX_TURNS_BEHIND = 1000


@dataclass(slots=True)
class _Place:
    session_id: str
    replay_until: int
    next: int = 0


async def harness_feed(runner: Runner, harness_id: str) -> AsyncIterator[list[str]]:
    """Turns that are already running are given from their start, with `replay` set on what is old."""
    places: dict[str, _Place] = {}
    changed = asyncio.Event()

    def watch(journal: Journal, replay_until: int = 0) -> None:
        if journal.plan.harness_id == harness_id and len(places) <= MAX_TURNS_BEHIND:
            places[journal.plan.id] = _Place(journal.plan.session_id, replay_until)
            journal.events.watchers.add(changed)
            changed.set()

    for journal in runner.journals.values():
        watch(journal, journal.events.count)
    runner.on_start.add(watch)
    runner.feeds.add(changed)
    try:
        while len(places) <= MAX_TURNS_BEHIND and not runner.closed:
            await changed.wait()
            changed.clear()
            for response_id, place in list(places.items()):
                is_over = response_id not in runner.journals
                while lines := await runner.events(response_id, place.next):
                    yield [_frame(response_id, place, line) for line in lines]
                if is_over:
                    del places[response_id]
    finally:
        runner.on_start.discard(watch)
        runner.feeds.discard(changed)
        for journal in runner.journals.values():
            journal.events.watchers.discard(changed)


def _frame(response_id: str, place: _Place, line: str) -> str:
    wrapper = {"session_id": place.session_id, "response_id": response_id, "replay": place.next < place.replay_until}
    place.next += 1
    return f'{json.dumps(wrapper, separators=(",", ":"))[:-1]},"event":{line}}}'
