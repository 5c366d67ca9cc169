"""An answer that takes long, for a client whose leaving matters."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Protocol

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from orchestrator.api.streams import KEEP_ALIVE_SECONDS
from orchestrator.protocol.errors import UhpError
from orchestrator.store.database import StoreUnavailable


class Afterwards(Protocol):
    def __call__(self, *, has_heard: bool) -> Awaitable[None]:
        """Without `has_heard`, the client had left before the answer began."""


class Reply(Response):
    """Its status is sent with its first part or keep-alive. An error after that goes out in the words of `late`."""

    def __init__(
        self,
        media_type: str,
        parts: AsyncIterator[bytes],
        keep_alive: bytes,
        late: Callable[[UhpError], bytes],
        afterwards: Afterwards,
    ) -> None:
        self.media_type, self.background = media_type, None
        self.init_headers({"cache-control": "no-store", "x-accel-buffering": "no"})
        self._parts = parts
        self._keep_alive = keep_alive
        self._late = late
        self._afterwards = afterwards
        self._has_begun = False
        self._writing = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        gone = asyncio.create_task(disconnect(receive))
        await asyncio.sleep(0)
        has_heard = not gone.done()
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
            with suppress(StoreUnavailable):
                await self._afterwards(has_heard=has_heard)

    async def _write_parts(self, send: Send) -> None:
        try:
            async for part in self._parts:
                await self._write(send, part)
        except UhpError as error:
            if not self._has_begun:
                raise
            await self._write(send, self._late(error))

    async def _write(self, send: Send, part: bytes) -> None:
        async with self._writing:
            if not self._has_begun:
                self._has_begun = True
                await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": part, "more_body": True})


async def _first_of(tasks: tuple[asyncio.Task[None], ...]) -> asyncio.Task[None] | None:
    await asyncio.wait(tasks, timeout=KEEP_ALIVE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
    return next((task for task in tasks if task.done()), None)


async def disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
