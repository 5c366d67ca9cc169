"""A request while it is open, which the server may end from outside."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from starlette.types import Message, Receive, Send

from orchestrator.protocol.errors import UhpError

# The transport copies all that it is given, however slowly the client reads.
SLICE = 128 * 1024


class Visit:
    """It ends only while it waits, so no change is cut in half."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self.held = ExitStack()  # Closed when the request ends.
        self.ended_by: UhpError | None = None
        self.waits_for_client_since: float | None = None
        self._receive = receive
        self._send = send
        self._has_more_body = True
        self._is_refused = False
        self._sending = asyncio.Lock()
        self._scopes: set[asyncio.Timeout] = set()

    def end(self, reason: UhpError) -> None:
        if not self.ended_by:
            self.ended_by = reason
            for scope in self._scopes:
                scope.reschedule(0)

    @asynccontextmanager
    async def waiting(self) -> AsyncIterator[None]:
        """Raises the reason for its end."""
        if self.ended_by:
            raise self.ended_by
        try:
            async with asyncio.timeout(None) as scope:
                self._scopes.add(scope)
                yield
        except TimeoutError:
            if self.ended_by and scope.expired():
                raise self.ended_by from None
            raise
        finally:
            self._scopes.discard(scope)

    async def receive(self) -> Message:
        """After the body, a response calls this to hear of a disconnect."""
        async with self._on_client() if self._has_more_body else self.waiting():
            message = await self._receive()
        self._has_more_body = message.get("more_body", False)
        return message

    async def send(self, message: Message) -> None:
        self._is_refused |= message.get("status", 0) >= 400
        if self._is_refused:
            return await self._send(message)
        body = message.get("body", b"")
        async with self._sending:  # A keep-alive must not land inside an event.
            for at in range(0, len(body) or 1, SLICE):
                part = {"body": body[at : at + SLICE], "more_body": message.get("more_body") or at + SLICE < len(body)}
                async with self._on_client():
                    await self._send({**message, **part} if len(body) > SLICE else message)
        return None

    @asynccontextmanager
    async def _on_client(self) -> AsyncIterator[None]:
        self.waits_for_client_since = time.monotonic()
        try:
            async with self.waiting():
                yield
        finally:
            self.waits_for_client_since = None
