"""What the server asks of a container engine. `tests/sandbox/test_engine.py` holds an engine to it."""

from dataclasses import dataclass
from typing import Protocol


class EngineError(Exception):
    """The engine is away or refused. The message says what to do and names no server path."""


@dataclass(frozen=True, slots=True)
class ImageInfo:
    id: str
    agent_version: str
    has_volumes: bool = False  # A volume would be a disk without a limit.


@dataclass(frozen=True, slots=True)
class Presence:
    running: bool
    out_of_memory: bool = False


class Attachment(Protocol):
    """The agent's standard input and output. It may lose bytes at either end of its life."""

    async def read(self) -> bytes:
        """The next output, or b"" once the stream has ended for any reason."""

    async def write(self, data: bytes) -> None: ...

    def close(self) -> None: ...


class Engine(Protocol):
    """Every verb may raise `EngineError`, and none touches a container that another instance made."""

    async def check(self) -> int:
        """Refuses an engine that cannot enforce the limits. Returns the memory of its host, in bytes."""

    async def image(self, tag: str) -> ImageInfo | None: ...

    async def start(self, name: str, image: str) -> None:
        """A start that fails may still leave a container, so follow it with `remove`."""

    async def attach(self, name: str) -> Attachment: ...

    async def presence(self, name: str) -> Presence:
        """A container that has gone is an ordinary answer."""

    async def memory_used(self, name: str) -> int:
        """In bytes, files in memory included."""

    async def remove(self, name: str) -> None:
        """Close its attachment first: Docker waits for stalled readers."""

    async def names(self) -> set[str]:
        """All of this instance's containers, running or not."""
