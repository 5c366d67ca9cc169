"""Server-sent events."""

from collections.abc import AsyncIterator

from sse_starlette import EventSourceResponse, ServerSentEvent

from orchestrator.protocol.assembler import event_type

# Under the 20 s read time-out that proxies are often given.
KEEP_ALIVE_SECONDS = 10


def response_events(batches: AsyncIterator[list[str]], start: int) -> EventSourceResponse:
    async def frames() -> AsyncIterator[bytes]:
        number = start
        async for lines in batches:
            numbered = enumerate(lines, number)
            yield "".join(f"id: {n}\nevent: {event_type(line)}\ndata: {line}\n\n" for n, line in numbered).encode()
            number += len(lines)

    return _stream(frames())


def feed_events(batches: AsyncIterator[list[str]]) -> EventSourceResponse:
    async def frames() -> AsyncIterator[bytes]:
        yield b": keep-alive\n\n"  # Tells the client that it is subscribed.
        async for lines in batches:
            yield "".join(f"data: {line}\n\n" for line in lines).encode()

    return _stream(frames())


def _stream(frames: AsyncIterator[bytes]) -> EventSourceResponse:
    return EventSourceResponse(
        frames,
        headers={"cache-control": "no-cache"},
        sep="\n",
        ping=KEEP_ALIVE_SECONDS,
        ping_message_factory=lambda: ServerSentEvent(comment="keep-alive", sep="\n"),
    )
