"""A port on this machine's loopback that leads to one in a sandbox. Each connection is a WebSocket of its own."""

import asyncio
import socket as tcp
from contextlib import closing, suppress

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from orchestrator.cli.client import sockets
from orchestrator.cli.client.connection import Api
from orchestrator.cli.terminal import Failure, complain, say
from orchestrator.settings.server import Settings

HOST = "127.0.0.1"
AT_ONCE = 40  # Others wait, where the server would refuse them.
AGAIN_SECONDS = 0.5


def forward(api: Api, session: str, port: int, local_port: int) -> None:
    # A browser keeps the console's key by host and port, and would hand it to a page that was served from there.
    if local_port in (api.base_url.port, Settings.model_fields["port"].default):
        raise Failure(f"A console may have been open on port {local_port}, so choose another --local-port.")
    try:
        listener = tcp.create_server((HOST, local_port))
    except OSError as error:
        raise Failure(f"Cannot listen on {HOST}:{local_port}: {error.strerror}.") from None
    with listener, suppress(KeyboardInterrupt):
        asyncio.run(_Forward(api, session, port).run(listener))


class _Forward:
    def __init__(self, api: Api, session: str, port: int) -> None:
        self._api = api
        self._session = session
        self._port = port
        self._room = asyncio.Semaphore(AT_ONCE)
        self._last_problem = ""

    async def run(self, listener: tcp.socket) -> None:
        server = None
        while True:
            try:
                async with sockets.opened(self._api, self._session, "awake") as awake:
                    if not server:
                        server = await asyncio.start_server(self._serve, sock=listener)
                        say(f"http://{HOST}:{listener.getsockname()[1]}")
                        complain(f"That leads to port {self._port} of the sandbox, until Ctrl-C.")
                    async for _ in sockets.messages(awake):
                        pass
                raise Failure("The server closed the connection.")
            except sockets.Ended as ended:
                if ended.code != "fumehood_sandbox_gone":  # Otherwise it may only have moved to another replica.
                    raise
            await asyncio.sleep(AGAIN_SECONDS)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, asyncio.CancelledError):
            try:
                async with self._room, sockets.opened(self._api, self._session, "ports", str(self._port)) as socket:
                    self._last_problem = ""
                    await _join(socket, reader, writer)
            except Failure as failure:
                if str(failure) != self._last_problem:
                    complain(str(failure))
                self._last_problem = str(failure)


async def _join(socket: ClientConnection, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    async def inward() -> None:
        try:
            while data := await reader.read(sockets.CHUNK_BYTES):
                await socket.send(data)
            await socket.send(sockets.EOF)
        except (OSError, ConnectionClosed):
            await socket.close()

    sending = asyncio.create_task(inward())
    try:
        async for message in sockets.messages(socket):
            if isinstance(message, bytes):
                writer.write(message)
                await writer.drain()
            else:
                writer.write_eof()
    finally:
        sending.cancel()
