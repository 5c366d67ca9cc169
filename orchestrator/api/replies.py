"""Answers that take long: they are kept alive, and end when their client leaves."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Protocol

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from orchestrator.protocol.errors import UhpError
from orchestrator.store.database import StoreUnavailable

Parts = AsyncGenerator[bytes, None]
# Under the 20 s read time-out that proxies are often given.
KEEP_ALIVE_SECONDS = 10


class KeptAlive(Response):
    """Its status is sent with its first part or keep-alive.

    It uses plain tasks: anyio's leave each request in a cycle, and collecting a thousand of those stops the server.
    """

    def __init__(self, parts: Parts, keep_alive: bytes, cache_control: str) -> None:
        self.background = None
        self.init_headers({"cache-control": cache_control, "x-accel-buffering": "no"})
        self._parts = parts
        self._keep_alive = keep_alive
        self._has_begun = self._has_heard = False
        self._writing = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        gone = asyncio.create_task(disconnect(receive))
        await asyncio.sleep(0)
        self._has_heard = not gone.done()
        tasks = (asyncio.create_task(self._write_parts(send)), gone)
        try:
            while not (done := await _first_of(tasks)):
                await self._write(send, self._keep_alive)
            done.result()
            if done is not gone:
                await send({"type": "http.response.body"})
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _write_parts(self, send: Send) -> None:
        async with aclosing(self._parts):
            async for part in self._parts:
                await self._write(send, part)

    async def _write(self, send: Send, part: bytes) -> None:
        async with self._writing:
            if not self._has_begun:
                self._has_begun = True
                await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": part, "more_body": True})


class Afterwards(Protocol):
    def __call__(self, *, has_heard: bool) -> Awaitable[None]:
        """Without `has_heard`, the client had left before the answer began."""


class Reply(KeptAlive):
    """For a client whose leaving matters. An error after the status goes out in the words of `late`."""

    def __init__(
        self, media_type: str, parts: Parts, keep_alive: bytes, late: Callable[[UhpError], bytes], after: Afterwards
    ) -> None:
        self.media_type = media_type
        super().__init__(parts, keep_alive, "no-store")
        self._late = late
        self._afterwards = after

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            with suppress(StoreUnavailable):
                await self._afterwards(has_heard=self._has_heard)

    async def _write_parts(self, send: Send) -> None:
        try:
            await super()._write_parts(send)
        except UhpError as error:
            if not self._has_begun:
                raise
            await self._write(send, self._late(error))


async def _first_of(tasks: tuple[asyncio.Task[None], ...]) -> asyncio.Task[None] | None:
    await asyncio.wait(tasks, timeout=KEEP_ALIVE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
    return next((task for task in tasks if task.done()), None)


async def disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
