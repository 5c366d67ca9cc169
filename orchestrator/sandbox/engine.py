"""What the server asks of a container engine. `tests/sandbox/test_engine.py` holds an engine to it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Protocol

Labels = Mapping[str, str]
NO_LABELS: Labels = MappingProxyType({})


class EngineError(Exception):
    """The engine is away or refused. The message says what to do and names no server path."""


@dataclass(frozen=True, slots=True)
class ImageInfo:
    id: str
    agent_version: str
    has_volumes: bool = False  # A volume would be a disk without a limit.
    stale: str | None = None  # How its labels differ from this release's.


@dataclass(frozen=True, slots=True)
class Presence:
    running: bool
    out_of_memory: bool = False


@dataclass(frozen=True, slots=True)
class Mount:
    """An environment's folder. With `tar` it holds those files and is read-only; without, it is empty and writable."""

    path: str
    size: int  # What the files take, or the most that may be written.
    key: str = ""  # Equal keys mean equal files, so an engine may keep them ready.
    tar: Callable[[], Iterator[bytes]] | None = None  # Blocks. Its names are relative to the root, as env/NAME/FILE.


class Attachment(Protocol):
    """The agent's standard input and output. It may lose bytes at either end of its life."""

    async def read(self) -> bytes:
        """The next output, or b"" once the stream has ended for any reason."""

    async def write(self, data: bytes) -> None: ...

    def close(self) -> None: ...


class Engine(Protocol):
    """Every verb may raise `EngineError`, and none touches a container that another instance made."""

    async def check(self) -> int:
        """Refuses an engine that cannot enforce the limits. Returns its host's bytes of memory, or `sys.maxsize`."""

    async def image(self, tag: str) -> ImageInfo | None: ...

    async def start(self, name: str, image: str, mount: Mount | None = None, labels: Labels = NO_LABELS) -> None:
        """A start that fails may still leave a container, so follow it with `remove`."""

    async def attach(self, name: str) -> Attachment: ...

    async def presence(self, name: str) -> Presence:
        """A container that has gone is an ordinary answer."""

    async def memory_used(self, name: str) -> int:
        """In bytes, files in memory included."""

    async def remove(self, name: str) -> None:
        """Close its attachment first: Docker waits for stalled readers."""

    async def prune_mounts(self, keep: Collection[str], of_peers: tuple[str, ...]) -> None:
        """Drops what it keeps ready for other keys, unless a container is using it.

        `of_peers` are the starts of the names of other replicas' sandboxes, for which one may be in the making.
        """

    async def names(self) -> set[str]:
        """All of this instance's containers, running or not."""
