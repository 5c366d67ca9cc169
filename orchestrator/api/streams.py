"""Server-sent events."""

from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from itertools import chain, count, repeat
from typing import Generic, TypeVar

from starlette.types import Send

from orchestrator.api.allowances import SMALL_BYTES
from orchestrator.api.callers import Caller
from orchestrator.api.replies import KeptAlive, Parts
from orchestrator.protocol.answer_only import AnswerEvents
from orchestrator.protocol.answers.responses import FeedFrame, ResponseFrame
from orchestrator.protocol.assembler import event_type
from orchestrator.protocol.task import OutputForm
from orchestrator.store.database import Transaction
from orchestrator.store.site import Store
from orchestrator.turns.feed import harness_feed
from orchestrator.turns.runner import Runner
from orchestrator.workers.threads import compute

T = TypeVar("T")
_KEEP_ALIVE = b": keep-alive\n\n"


class EventStream(KeptAlive, Generic[T]):
    """Its type's argument is the shape of one frame."""

    media_type = "text/event-stream"

    def __init__(self, frames: Parts) -> None:
        super().__init__(frames, _KEEP_ALIVE, "no-cache")

    async def _write_parts(self, send: Send) -> None:
        await self._write(send, b"")  # The status does not wait for the first event.
        await super()._write_parts(send)


class Reader:
    """What it holds for a slow client counts against the tenant's buffer."""

    def __init__(self, caller: Caller, runner: Runner) -> None:
        self._caller = caller
        self._runner = runner
        self._answers = caller.allowance.answers

    def response_events(self, response_id: str, start: int, form: OutputForm) -> EventStream[ResponseFrame]:
        def answer(lines: list[str]) -> bytes:
            kept = {number: line for number, line in answer_events.of(lines).items() if number >= start}
            return _encoded([_opening(*each) for each in kept.items()], list(kept.values()), "\n\n")

        if form == "answer":
            answer_events = AnswerEvents()
            return EventStream(self.view(response_id, answer))
        numbers = count(start)
        batches = (
            ([_opening(next(numbers), line) for line in lines], lines)
            async for lines in self._runner.follow(response_id, start, self._read)
        )
        return EventStream(self._frames(batches, "\n\n"))

    async def view(self, response_id: str, encode: Callable[[list[str]], bytes]) -> Parts:
        """What `encode` makes of each batch of its events, from the first."""
        async for lines in self._runner.follow(response_id, 0, self._read):
            await self._answers.take(self._caller.visit, size := sum(map(len, lines)))
            if part := await compute(size, partial(encode, lines)):
                yield part
            if size > SMALL_BYTES:
                yield (part := b"")  # As in `_frames`.
            lines.clear()
            self._answers.release(self._caller.visit)

    def feed_events(self, store: Store, harness_id: str) -> EventStream[FeedFrame]:
        reach = self._caller.reach
        batches = (
            ([f"data: {opening}" for opening in openings], lines)
            async for openings, lines in harness_feed(store, self._runner.closed, reach, harness_id, self._read)
        )
        return EventStream(self._frames(batches, "}\n\n"))

    async def _read(self, query: Callable[[Transaction], list[str] | None]) -> list[str] | None:
        async with self._answers.turn(self._caller.visit):
            lines = await self._caller.read(query)
            self._answers.hold(self._caller.visit, sum(map(len, lines or ())))
        return lines

    async def _frames(self, batches: AsyncIterator[tuple[list[str], list[str]]], ending: str) -> Parts:
        """Empties each batch, so that there is one copy while the client reads, and none afterwards."""
        visit = self._caller.visit
        async for openings, lines in batches:
            if is_large := (size := sum(map(len, lines))) > SMALL_BYTES:
                await self._answers.take(visit, size)
            # A feed's empty batch tells the client that it is subscribed.
            yield _encoded(openings, lines, ending) or _KEEP_ALIVE
            if is_large:
                yield b""  # Takes the frame's place in the variables of those who passed it on.
            self._answers.release(visit)


def _opening(number: int, line: str) -> str:
    return f"id: {number}\nevent: {event_type(line)}\ndata: "


def _encoded(openings: Iterable[str], lines: list[str], ending: str) -> bytes:
    text = "".join(chain.from_iterable(zip(openings, lines, repeat(ending))))
    lines.clear()
    return text.encode()
