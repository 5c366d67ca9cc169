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


def write(channel: Channel, data: bytes | bytearray) -> Job[None]:
    rest = memoryview(data)
    while rest := rest[channel.send(rest) :]:
        yield from _changed(channel)


def _changed(channel: Channel) -> Job[None]:
    if channel.closed is not None:
        raise ConnectionResetError(channel.closed)
    yield FOR_CHANNEL
