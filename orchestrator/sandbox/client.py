"""One sandbox, seen from the server: start it, stay attached, call its agent, remove it."""

import asyncio
import json
import secrets
import stat
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import structlog
from pydantic import BaseModel, ValidationError

from orchestrator.sandbox.connection import Connection, Detached, Stream
from orchestrator.sandbox.engine import Engine, EngineError, Mount
from sandbox_agent import records
from sandbox_agent.link import MARKER_BYTES, Violation

T = TypeVar("T")
log = structlog.get_logger()

CALL_SECONDS = 60
MAX_REPLY_BYTES = 64 * 1024
MAX_FRUITLESS_ATTACHES = 5
MAX_HANDLERS = 1024
MAX_DIALS = 32  # Each may hold a call's window of the server's memory. Others wait.


class SandboxLost(Exception):
    """The sandbox is gone for good. The message completes "The sandbox ..."."""

    def __init__(self, how: str, *, out_of_memory: bool = False, misbehaved: bool = False) -> None:
        super().__init__(how)
        self.out_of_memory = out_of_memory
        self.misbehaved = misbehaved


@dataclass(frozen=True, slots=True)
class Handle:
    """All that a later server needs to find the sandbox again."""

    image: str
    name: str = field(default_factory=lambda: secrets.token_hex(8))
    marker: str = field(default_factory=lambda: secrets.token_hex(MARKER_BYTES), repr=False)
    mount: str = ""  # The key of the environment that it holds.
    tenant: str = ""
    session: str = ""  # That it was made for, if that was known.

    @property
    def labels(self) -> dict[str, str]:
        labels = {"fumehood.tenant": self.tenant, "fumehood.session": self.session}
        return {name: value for name, value in labels.items() if value}


@dataclass(frozen=True, slots=True)
class LinkOptions:
    boot: int  # Outranks that of every earlier holder of the sandbox, and so do the epochs of its attaches.
    patience: float  # How long the agent waits for a silent server.
    engine_grace: float  # How long the server waits for an engine that is away.


class Status(BaseModel):
    exhausted: list[str]
    exit_code: int | None
    stderr: str


class Sandbox:
    def __init__(
        self,
        engine: Engine,
        handle: Handle,
        options: LinkOptions,
        serve: Callable[[Stream], Awaitable[None]],
        on_lost: Callable[[], object] = lambda: None,
    ) -> None:
        self.handle = handle
        self.lost: SandboxLost | None = None
        self._on_lost = on_lost
        self._engine = engine
        self._options = options
        self._serve = serve
        self._connection: Connection | None = None
        self._changed = asyncio.Event()
        self._dialling = asyncio.Semaphore(MAX_DIALS)
        self._keeper: asyncio.Task[None] | None = None
        self._tunnels: dict[asyncio.Task[None], Stream] = {}

    async def start(self, mount: Mount | None = None) -> None:
        await self._engine.start(self.handle.name, self.handle.image, mount, self.handle.labels)
        self.adopt()

    def adopt(self) -> None:
        self._keeper = asyncio.create_task(self._stay_attached())

    async def detach(self) -> None:
        """Leaves the container running, for the next server."""
        tasks = [task for task in (self._keeper, *self._tunnels) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def cut_tunnels(self) -> None:
        """A CLI asks the model again, as it does when a server restarts."""
        for task in self._tunnels:
            task.cancel()

    async def remove(self) -> None:
        self.condemn(SandboxLost("was removed"))
        await self.detach()
        with suppress(EngineError):  # Reconciling tries again.
            await self._engine.remove(self.handle.name)

    def condemn(self, reason: SandboxLost) -> None:
        if self.lost is None:
            self.lost = reason
            self._changed.set()
            if self._keeper and self._keeper is not asyncio.current_task():
                self._keeper.cancel()
            self._on_lost()

    async def open(self, call: str, **arguments: Any) -> Stream:
        """Waits for the link if it is down."""
        while self.lost is None:
            if self._connection and not self._connection.ended:
                return self._connection.call(call, **arguments)
            self._changed.clear()
            await self._changed.wait()
        raise self.lost

    @asynccontextmanager
    async def calling(self, call: str, **arguments: Any) -> AsyncIterator[Stream]:
        stream = await self.open(call, **arguments)
        try:
            yield stream
        finally:
            stream.close()

    async def request(self, call: str, body: bytes = b"", **arguments: Any) -> bytes:
        """A call with a short answer, made again if the link is cut under it. It must be safe to repeat."""
        return await self._insist(lambda: self._request_once(call, body, arguments))

    async def begin(self, call: str) -> None:
        """As `request`, but it returns once the call is under way."""

        async def attempt() -> None:
            async with self.calling(call) as stream:
                await stream.accepted()

        await self._insist(attempt)

    def hint(self, call: str) -> None:
        """A call that nothing depends on, made only if the link is up."""
        if self._connection and not self._connection.ended:
            self._connection.call(call).close()

    async def status(self) -> Status:
        try:
            return Status.model_validate_json(await self.request("status", id=secrets.token_hex(4)))
        except ValidationError:
            raise self.misbehaved("it sent a malformed status") from None

    async def put(self, files: Mapping[str, tuple[bytes, int]]) -> None:
        """Writes (content, permissions) to absolute paths."""
        parts = (file_header(path, len(data), mode) + data for path, (data, mode) in files.items())
        await self.request("write", b"".join(parts))

    async def spawn(self, name: str, argv: tuple[str, ...], env: Mapping[str, str], spool_limit: int) -> None:
        launch = {"name": name, "argv": argv, "env": dict(env), "spool_limit": spool_limit}
        await self.request("spawn", json.dumps(launch).encode())

    @asynccontextmanager
    async def dial(self, host: str, port: int) -> AsyncIterator[Stream]:
        """A connection to a server in the sandbox. Raises `ConnectionError` if none listens."""
        async with self._dialling, self.calling("dial", host=host, port=port) as stream:
            await stream.read(len(records.CONNECTED))
            yield stream

    async def listen(self, address: str, port: int) -> None:
        await self.request("listen", address=address, port=port)

    def misbehaved(self, how: str) -> SandboxLost:
        log.warning("sandbox misbehaved", sandbox=self.handle.name, how=how)
        reason = SandboxLost(f"was removed because {how}", misbehaved=True)
        self.condemn(reason)
        return self.lost or reason

    async def _insist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        try:
            async with asyncio.timeout(CALL_SECONDS + self._options.engine_grace):
                while True:
                    with suppress(Detached):
                        return await attempt()
        except TimeoutError:
            raise self.misbehaved("its agent did not answer") from None

    async def _request_once(self, call: str, body: bytes, arguments: dict[str, Any]) -> bytes:
        async with self.calling(call, **arguments) as stream:
            await stream.write(body)
            stream.write_eof()
            reply = b""
            while data := await stream.read():
                reply += data
                if len(reply) > MAX_REPLY_BYTES:
                    raise self.misbehaved("it sent an oversized answer")
            return reply

    async def _stay_attached(self) -> None:
        epoch = self._options.boot << 32
        away_since = None
        fruitless = 0
        while self.lost is None:
            epoch += 1
            try:
                with suppress(EngineError):
                    fruitless = 0 if await self._attach_once(epoch) else fruitless + 1
                presence = await self._engine.presence(self.handle.name)
            except Violation as violation:
                self.misbehaved(str(violation))
            except EngineError:
                # With live-restore, containers outlive a restart of their engine.
                away_since = away_since or time.monotonic()
                if time.monotonic() - away_since > self._options.engine_grace:
                    self.condemn(SandboxLost("was lost with its container engine"))
                await asyncio.sleep(0.2)
            else:
                away_since = None
                if not presence.running:
                    self.condemn(SandboxLost("stopped unexpectedly", out_of_memory=presence.out_of_memory))
                elif fruitless >= MAX_FRUITLESS_ATTACHES:
                    self.misbehaved("its agent did not answer")
                else:
                    await asyncio.sleep(0.05 * (1 + fruitless))

    async def _attach_once(self, epoch: int) -> bool:
        attachment = await self._engine.attach(self.handle.name)
        marker = bytes.fromhex(self.handle.marker)
        connection = Connection(attachment, marker, epoch, self._options.patience, self._accept)

        def greeted() -> None:
            self._connection = connection
            self._changed.set()

        # Docker attaches to a stopped container without complaint, and then says nothing.
        watchdog = asyncio.create_task(self._close_if_stopped(connection, attachment.close))
        try:
            await connection.run(greeted)
        finally:
            watchdog.cancel()
            for task in self._tunnels:
                task.cancel()
        return self._connection is connection

    async def _close_if_stopped(self, connection: Connection, close: Callable[[], None]) -> None:
        with suppress(EngineError):
            while True:
                await asyncio.sleep(0.5)
                if self._connection is connection:
                    return
                if not (await self._engine.presence(self.handle.name)).running:
                    break
        close()

    def _accept(self, stream: Stream) -> None:
        async def serve() -> None:
            await self._serve(stream)
            stream.write_eof()

        def forget(task: asyncio.Task[None]) -> None:
            self._tunnels.pop(task).close()
            if not task.cancelled() and (error := task.exception()):
                log.error("gateway failed", exc_info=error)

        # An agent could open and reset channels faster than their handlers end.
        if len(self._tunnels) >= MAX_HANDLERS:
            raise Violation("it opened too many channels")
        task = asyncio.create_task(serve())
        self._tunnels[task] = stream
        task.add_done_callback(forget)


def file_header(path: str, size: int, mode: int = 0o644) -> bytes:
    """What goes before a new file's content in a `write` call."""
    name = path.encode()
    return records.WRITTEN.pack(records.FILE, stat.S_IMODE(mode), time.time_ns(), size, len(name), 0) + name
