"""Cooperative jobs as generators. Threads fail at the process limit, and asyncio would double the agent's memory."""

from collections.abc import Generator, Mapping
from typing import TypeVar

from sandbox_agent.channels import Channel

T = TypeVar("T")

# A job yields the descriptors and poll events that should wake it, besides any change on its channel.
Wait = Mapping[int, int] | None
Job = Generator[Wait, None, T]
FOR_CHANNEL: Wait = {}
STILL_BUSY: Wait = None
_READ_BYTES = 256 * 1024


def at_end(channel: Channel) -> Job[bool]:
    while not channel.received and not channel.peer_ended:
        yield from _changed(channel)
    return not channel.received


def read_some(channel: Channel, limit: int) -> Job[bytes]:
    if (yield from at_end(channel)):
        raise EOFError("the request ended early")
    return channel.take(limit)


def read_exactly(channel: Channel, count: int) -> Job[bytes]:
    data = b""
    while len(data) < count:
        data += yield from read_some(channel, count - len(data))
    return data


def read_to_end(channel: Channel) -> Job[bytes]:
    parts = []
    while not (yield from at_end(channel)):
        parts.append(channel.take())
    return b"".join(parts)


class Reader:
    """For a request of many small parts, most of which can be taken without a step of the job."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._data = b""
        self._at = 0

    def has(self, count: int) -> bool:
        return len(self._data) - self._at >= count

    def take(self, limit: int) -> bytes:
        data = self._data[self._at : self._at + limit]
        self._at += len(data)
        return data

    def more(self, count: int) -> Job[bool]:
        """Waits until it has that many bytes, unless the request ends here."""
        if not self.has(1) and (yield from at_end(self._channel)):
            return False
        yield from self.need(count)
        return True

    def need(self, count: int) -> Job[None]:
        while not self.has(count):
            self._data, self._at = self._data[self._at :] + (yield from read_some(self._channel, _READ_BYTES)), 0


def write(channel: Channel, data: bytes | bytearray) -> Job[None]:
    rest = memoryview(data)
    while rest := rest[channel.send(rest) :]:
        yield from _changed(channel)


def _changed(channel: Channel) -> Job[None]:
    if channel.closed is not None:
        raise ConnectionResetError(channel.closed)
    yield FOR_CHANNEL
