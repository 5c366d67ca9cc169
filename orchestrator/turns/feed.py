"""The events of the turns on one harness that a caller may see, on any replica, as they are stored."""

import asyncio
import json
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial

from orchestrator.protocol.assembler import TERMINAL, event_type
from orchestrator.store import events, sessions, turns
from orchestrator.store.database import Transaction
from orchestrator.store.site import Store
from orchestrator.turns.runner import Read, new_events

# A reader that falls this many turns behind is dropped, which bounds what it costs.
MAX_TURNS_BEHIND = 1000


@dataclass(slots=True)
class _Place:
    session_id: str
    replay_until: int = 0
    next: int = 0


async def harness_feed(
    store: Store, closed: asyncio.Future[None], reach: sessions.Reach, harness_id: str, read: Read
) -> AsyncIterator[tuple[list[str], list[str]]]:
    """Gives events, each with the start of the object that it ends. The first batch is empty: it has subscribed.

    Turns that are already running are given from their start, with `replay` set on what is old. One that is already in
    the queue is given once it leaves.
    """
    places: dict[str, _Place] = {}
    unread: dict[str, None] = {}
    ended: deque[str] = deque(maxlen=MAX_TURNS_BEHIND)  # A signal may come after its events were read.
    changed = asyncio.Event()

    def wake(_: object) -> None:
        changed.set()

    def hear(words: list[str]) -> None:
        response_id, session_id, _ = words
        if response_id not in ended and len(unread) <= MAX_TURNS_BEHIND:
            places.setdefault(response_id, _Place(session_id))
            unread[response_id] = None
            changed.set()

    def running(tx: Transaction) -> dict[str, _Place]:
        ours = (turn for turn in turns.started(tx) if turn.harness_id == harness_id)
        return {turn.response_id: _Place(turn.session_id, events.next_number(tx, turn.response_id)) for turn in ours}

    def visible_events(tx: Transaction, response_id: str, place: _Place) -> list[str] | None:
        """Asked at each read, since sharing can be withdrawn. A turn that they may not see is as one that has ended."""
        if reach.user and not sessions.is_within(tx, reach, place.session_id):
            return []
        return new_events(tx, response_id, place.next)

    closed.add_done_callback(wake)
    try:
        with store.signals.listening(harness_id, hear):
            places |= await store.db.read(running)
            unread |= dict.fromkeys(places)
            yield [], []
            while len(unread) <= MAX_TURNS_BEHIND and not closed.done():
                if not unread:
                    await changed.wait()
                    changed.clear()
                    continue
                del unread[response_id := next(iter(unread))]
                place = places[response_id]
                lines = await read(partial(visible_events, response_id=response_id, place=place))
                if lines == [] or (lines and event_type(lines[-1]) in TERMINAL):
                    del places[response_id]
                    unread.pop(response_id, None)
                    ended.append(response_id)
                elif lines:
                    unread[response_id] = None
                if lines:
                    yield [_opening(response_id, place) for _ in lines], lines
    finally:
        closed.remove_done_callback(wake)


def _opening(response_id: str, place: _Place) -> str:
    wrapper = {"session_id": place.session_id, "response_id": response_id, "replay": place.next < place.replay_until}
    place.next += 1
    return f'{json.dumps(wrapper, separators=(",", ":"))[:-1]},"event":'
