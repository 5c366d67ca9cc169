"""Carries a command or a connection between a guest's socket and the link. docs/inside.md has the messages."""

import asyncio
import json
import shlex
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, Protocol, TypeVar

from orchestrator.inside.stays import Stay
from orchestrator.protocol import validation
from orchestrator.protocol.answers.common import Json
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.inside import Resize, Start
from orchestrator.sandbox.client import Sandbox
from orchestrator.sandbox.connection import Detached, Stream
from sandbox_agent import records
from sandbox_agent.channels import TUNNEL_WINDOW

T = TypeVar("T")

START_SECONDS = 30
EOF = {"type": "eof"}
_STREAMS = {records.OUTPUT: b"\x01", records.ERRORS: b"\x02"}
_SHELL = ["bash", "--login"]
_WITH_THE_AGENTS_PATH = ["bash", "-c", 'exec -- "$@"', "fumehood"]
_SWEPT = "Every process in the sandbox was ended, because a task was stopped or its harness had to restart."


class Socket(Protocol):
    """Both calls raise `HungUp` once the guest has gone."""

    async def receive(self) -> bytes | Json: ...

    async def send(self, message: bytes | Json) -> None: ...


class HungUp(Exception):
    pass


async def command(socket: Socket, stay: Stay, leave: Callable[[Stay], Awaitable[str]]) -> None:
    try:
        start = validation.parse(Start, await asyncio.wait_for(socket.receive(), START_SECONDS), "start")
    except TimeoutError:
        raise validation.invalid("start", f"No start message came within {START_SECONDS} seconds.") from None
    live, argv, size, code = stay.live, start.command or _SHELL, start.terminal, None
    await stay.record("command_start", terminal=bool(size), content={"command": shlex.join(argv)})
    try:
        variables = live.variables | ({"TERM": "xterm-256color"} if size else {})
        asked = {"argv": _WITH_THE_AGENTS_PATH + argv, "env": variables, "size": size and (size.rows, size.columns)}
        launch, sweeps = json.dumps(asked).encode(), live.sweeps
        async with live.sandbox.calling("attend", window=TUNNEL_WINDOW) as stream:
            await stream.write(records.CHUNK.pack(len(launch)) + launch)
            code = await together(_print(socket, stream, live.sandbox), _type(socket, stream))
    finally:
        stay.guest.recorder.record("command_end", exit_code=code)
    is_swept = code == 128 + signal.SIGKILL and live.sweeps > sweeps
    notes = [*[_SWEPT] * is_swept, await leave(stay)]
    await socket.send({"type": "exit", "code": code, "notes": list(filter(None, notes))})


@asynccontextmanager
async def dialled(stay: Stay, port: int) -> AsyncIterator[Stream]:
    await stay.record("port_forwarded", port=port)
    async with stay.live.sandbox.calling("forward", window=TUNNEL_WINDOW, port=port) as stream:
        try:
            await stream.read(len(records.CONNECTED))
        except ConnectionResetError as error:
            if str(error).startswith("unknown call"):
                raise
            why = "it is the gateway's" if "gateway" in str(error) else "nothing listens there"
            raise UhpError("fumehood_port_closed", f"Port {port} cannot be reached: {why}.", status=409) from None
        yield stream


async def connection(socket: Socket, stream: Stream) -> None:
    """Until both ways have ended, or the sandbox's server resets it."""

    async def inward() -> None:
        while (message := await socket.receive()) != EOF:
            if not isinstance(message, bytes):
                raise validation.invalid("type", "A port takes only bytes and eof.")
            with suppress(ConnectionResetError):  # A server may answer before it has read all.
                await stream.write(message)
        stream.write_eof()
        has_sent_all.set()
        await until_hung_up(socket)

    async def outward() -> None:
        with suppress(ConnectionResetError):
            while data := await stream.read():
                await socket.send(data)
            await socket.send(EOF)
            await has_sent_all.wait()

    has_sent_all = asyncio.Event()
    await together(outward(), inward())


async def until_hung_up(socket: Socket) -> None:
    await socket.receive()
    raise validation.invalid(None, "This socket takes no further message.")


async def together(main: Coroutine[Any, Any, T], other: Coroutine[Any, Any, None]) -> T:
    """The result of `main`, unless `other` fails first."""
    tasks = asyncio.create_task(main), asyncio.create_task(other)
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if not tasks[0].done():
            tasks[1].result()
        return await tasks[0]
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _type(socket: Socket, stream: Stream) -> None:
    while True:
        if isinstance(message := await socket.receive(), bytes):
            parts = (message[at : at + records.MAX_PACKET] for at in range(0, len(message), records.MAX_PACKET))
            packets = b"".join(records.packet(records.INPUT, part) for part in parts)
        elif message == EOF:
            packets = records.packet(records.END_OF_INPUT)
        else:
            size = validation.parse(Resize, message, "resize")
            packets = records.packet(records.RESIZE, records.SIZE.pack(size.rows, size.columns))
        with suppress(ConnectionResetError, Detached):  # Its output says how it ended.
            await stream.write(packets)


async def _print(socket: Socket, stream: Stream, sandbox: Sandbox) -> int:
    """Returns the exit code, as a shell would report it."""

    async def read(count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (more := await stream.read(count - len(data))):
                raise sandbox.misbehaved("it gave no exit code")
            data += more
        return data

    while True:
        kind, length = records.PACKET.unpack(await read(records.PACKET.size))
        if kind == records.EXITED and length == records.EXIT.size:
            [code] = records.EXIT.unpack(await read(length))
            return int(128 - code if code < 0 else code) % 256
        if kind not in _STREAMS:
            raise sandbox.misbehaved("it sent a malformed packet")
        await socket.send(_STREAMS[kind] + await read(length))
        await asyncio.sleep(0)  # A flood of tiny packets would otherwise hold the event loop.
