"""Sends a rendered reply at its pace, with its stalls, and cuts it when told to."""

from collections.abc import Iterable

import anyio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from orchestrator.scripted_model.wires import Frame

# With no pause between them, frames share a write.
BATCH_CHARACTERS = 32768


class Delivery(Response):
    def __init__(
        self,
        frames: Iterable[Frame],
        *,
        media_type: str = "application/json",
        status: int = 200,
        headers: dict[str, str] | None = None,
        pace: float = 0,
        stalls: dict[int, float],
        cut_after: int | None = None,
    ) -> None:
        """`stalls` and `cut_after` are placed by the number of deltas sent before them."""
        self.status_code = status
        self.init_headers({"content-type": media_type, **(headers or {})})
        self._frames = frames
        self._pace = pace
        self._stalls = stalls
        self._cut_after = cut_after

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with anyio.create_task_group() as group:

            async def stop_when_the_client_leaves() -> None:
                while (await receive())["type"] != "http.disconnect":
                    pass
                group.cancel_scope.cancel()

            group.start_soon(stop_when_the_client_leaves)
            await self._send(send)
            group.cancel_scope.cancel()

    async def _send(self, send: Send) -> None:
        async def write(text: str, *, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": text.encode(), "more_body": more})

        await anyio.sleep(self._stalls.get(0, 0))
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        batch = previous = ""
        sent = 0
        for frame in self._frames:
            previous, batch = batch, batch + frame.text
            if not frame.is_delta:
                continue
            sent += 1
            pause = self._pace + self._stalls.get(sent, 0)
            if pause or len(batch) > BATCH_CHARACTERS or sent == self._cut_after:
                await write(batch)
                batch = ""
                await anyio.sleep(pause)
            if sent == self._cut_after:
                # The server closes the connection of a response that was left unfinished.
                return
        if self._cut_after is None:
            await write(batch, more=False)
        else:
            await write(previous)
