"""The server's end of the link, for one attach."""

import asyncio
import json
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from orchestrator.sandbox.engine import Attachment
from sandbox_agent import link
from sandbox_agent.channels import CALL_WINDOW, Channel, Channels
from sandbox_agent.layout import GATEWAY_PORT

HELLO_SECONDS = 30
# Writers wait at the first figure. Only an agent that provokes replies and never acknowledges reaches the second.
UNACKNOWLEDGED_PAUSE = 4 << 20
UNACKNOWLEDGED_LIMIT = 32 << 20
# A re-attach can bring a window of stale frames for every channel.
DISCARDED_LIMIT = 64 << 20
# A read that finds bytes waiting does not yield, so other sandboxes get their turn after this many. Handling a read
# costs about as much as the second figure, which a flood of tiny ones is charged too.
YIELD_BYTES = 32 * 1024
READ_COST_BYTES = 2048
DETACHED = "the link to the sandbox was cut"


class Detached(ConnectionError):
    """The attach ended. The sandbox may still be there."""


class Stream:
    """A channel, for coroutines."""

    def __init__(self, channel: Channel, connection: "Connection", port: int = GATEWAY_PORT) -> None:
        self.channel = channel
        self.port = port  # Of a tunnel: the loopback port that was called.
        self._connection = connection
        self._changed = asyncio.Event()
        channel.on_change = self._changed.set

    async def read(self, limit: int = CALL_WINDOW) -> bytes:
        while not self.channel.received and not self.channel.peer_ended:
            await self._change()
        return self.channel.take(limit)

    def expect(self, count: int) -> None:
        self.channel.lend(count)

    async def accepted(self) -> None:
        """The agent says so only after it has taken the call's first step."""
        while not self.channel.accepted:
            await self._change()

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            while not self.channel.credit or self.channel.closed is not None:
                await self._change()
            await self._connection.room()
            rest = rest[self.channel.send(rest) :]

    def write_eof(self) -> None:
        self.channel.end()

    def close(self) -> None:
        self.channel.close()

    async def _change(self) -> None:
        if self.channel.closed is not None:
            raise (Detached if self._connection.ended else ConnectionResetError)(self.channel.closed)
        self._changed.clear()
        await self._changed.wait()


class Connection:
    def __init__(
        self, attachment: Attachment, marker: bytes, epoch: int, patience: float, on_tunnel: Callable[[Stream], None]
    ) -> None:
        self.ended = False
        self._attachment = attachment
        self._link = link.Link(marker, epoch)
        self._link.send(link.Kind.HELLO, 0, json.dumps({"version": link.VERSION, "patience": patience}).encode())
        self._channels = Channels(
            self._link, is_server=True, on_open=lambda channel, port: on_tunnel(Stream(channel, self, _port(port)))
        )
        self._unwritten = b""
        self._is_writing = False
        self._timer: asyncio.TimerHandle | None = None
        self._has_output = asyncio.Event()
        self._has_room = asyncio.Event()
        self._channels.on_output = self._has_output.set

    def call(self, name: str, /, window: int = CALL_WINDOW, **arguments: Any) -> Stream:
        if self.ended:
            raise Detached(DETACHED)
        return Stream(self._channels.open(json.dumps({"call": name, **arguments}).encode(), window), self)

    async def room(self) -> None:
        while self._link.unacknowledged_bytes > UNACKNOWLEDGED_PAUSE and not self.ended:
            self._has_room.clear()
            await self._has_room.wait()

    async def run(self, on_hello: Callable[[], None]) -> None:
        """Returns when the attach ends, and raises `Violation` if the agent misbehaves. It always drains the stream."""
        writer, handled = asyncio.create_task(self._write()), 0
        try:
            async with asyncio.timeout(HELLO_SECONDS) as waiting:
                while data := await self._attachment.read():
                    for frame in self._link.receive(data):
                        if frame.kind != link.Kind.HELLO:
                            self._channels.handle(frame)
                            continue
                        if frame.payload != json.dumps({"version": link.VERSION}).encode():
                            raise link.Violation("its agent speaks another version of the link")
                        waiting.reschedule(None)
                        on_hello()
                    if self._link.unacknowledged_bytes > UNACKNOWLEDGED_LIMIT:
                        raise link.Violation("it stopped acknowledging frames")
                    if self._link.discarded_bytes > DISCARDED_LIMIT:
                        raise link.Violation("it flooded the link with bytes that are not frames")
                    self._has_room.set()
                    self._collect()
                    if (handled := handled + len(data) + READ_COST_BYTES) > YIELD_BYTES:
                        handled = 0
                        await asyncio.sleep(0)
        except TimeoutError:
            raise link.Violation("its agent did not answer") from None
        finally:
            self.ended = True
            writer.cancel()
            if self._timer:
                self._timer.cancel()
            self._attachment.close()
            self._channels.drop_all(DETACHED)
            self._has_room.set()

    def _collect(self) -> None:
        """Takes what the link has to send. The writer wakes only if there is some, which most reads do not bring."""
        if not self._is_writing:  # Resends must not pile up behind a write that waits.
            now = time.monotonic()
            self._unwritten += self._link.outgoing(now)
            if self._timer:
                self._timer.cancel()
            if (deadline := self._link.deadline) is not None:
                self._timer = asyncio.get_running_loop().call_later(deadline - now, self._has_output.set)
        if self._unwritten:
            self._has_output.set()

    async def _write(self) -> None:
        with suppress(OSError):
            while True:
                self._collect()
                self._has_output.clear()
                if self._unwritten:
                    self._is_writing = True
                    await self._attachment.write(self._unwritten)
                    self._is_writing, self._unwritten = False, b""
                await self._has_output.wait()


def _port(digits: bytes) -> int:
    return int(digits) if len(digits) <= 5 and digits.isdigit() else GATEWAY_PORT
