"""A request while it is open, which the server may end from outside."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack
from typing import TypeVar

from starlette.types import Message, Receive, Send

from orchestrator.protocol.errors import UhpError

T = TypeVar("T")
# The transport copies all that it is given, however slowly the client reads.
SLICE = 128 * 1024


class Visit:
    """It ends only while it waits, so no change is cut in half."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self.held = ExitStack()  # Closed when the request ends.
        self.ended_by: UhpError | None = None
        self._receive = receive
        self._send = send
        self._has_more_body = True
        self._is_refused = False
        self._sending = asyncio.Lock()
        # Each open wait, and since when if it is for the client. A stream sends and receives at once.
        self._waits: dict[asyncio.Timeout, float | None] = {}

    @property
    def waits_for_client_since(self) -> float | None:
        return min(filter(None, self._waits.values()), default=None)

    def end(self, reason: UhpError) -> None:
        if not self.ended_by:
            self.ended_by = reason
            for scope in self._waits:
                scope.reschedule(0)

    async def wait(self, work: Callable[..., Awaitable[T]], *arguments: object, on_client: bool = False) -> T:
        """Calls `work`, unless the request is ended first or meanwhile: then it raises the reason."""
        if self.ended_by:
            raise self.ended_by
        scope = asyncio.timeout(None)
        self._waits[scope] = time.monotonic() if on_client else None
        try:
            async with scope:
                return await work(*arguments)
        except TimeoutError:
            if self.ended_by and scope.expired():
                raise self.ended_by from None
            raise
        finally:
            del self._waits[scope], scope  # It holds the task, which if cancelled holds this frame: a cycle.

    async def receive(self) -> Message:
        """After the body, a response calls this to hear of a disconnect."""
        message = await self.wait(self._receive, on_client=self._has_more_body)
        self._has_more_body = message.get("more_body", False)
        return message

    async def send(self, message: Message) -> None:
        self._is_refused |= message.get("status", 0) >= 400
        if self._is_refused:
            return await self._send(message)
        async with self._sending:  # A keep-alive must not land between the slices of an event.
            for part in _slices(message) if len(message.get("body", b"")) > SLICE else (message,):
                await self.wait(self._send, part, on_client=True)
        return None


def _slices(message: Message) -> Iterator[Message]:
    body = message["body"]
    for at in range(0, len(body), SLICE):
        yield {
            **message,
            "body": body[at : at + SLICE],
            "more_body": message.get("more_body") or at + SLICE < len(body),
        }
