"""The simulation's engine behind a socket, so that its containers take none of the measured server's time.

python -m tests.benchmarks.remote_engine SOCKET runs `fumehood serve` on the engine at that socket.
"""

import asyncio
import json
import sys
from contextlib import closing, suppress
from dataclasses import asdict, is_dataclass
from unittest.mock import patch

from orchestrator import cli
from orchestrator.app import wiring
from orchestrator.sandbox.engine import EngineError, ImageInfo, Presence


async def answer(engine, reader, writer):
    """One call to a connection. That of an attach goes on as its stream."""

    async def forward(read, write):
        with closing(writer), closing(result), suppress(ConnectionError):
            while data := await read():
                await write(data)

    async def write_back(data):
        writer.write(data)

    with closing(writer), suppress(asyncio.IncompleteReadError):
        verb, *arguments = json.loads(await reader.readuntil())
        try:
            result = await getattr(engine, verb)(*arguments)
        except EngineError as error:
            return await write_back(_line({"error": str(error)}))
        if verb != "attach":
            return await write_back(_line({"result": asdict(result) if is_dataclass(result) else result}))
        await write_back(_line({"result": None}))
        await asyncio.gather(forward(result.read, write_back), forward(lambda: reader.read(1 << 20), result.write))
    return None


def _line(value):
    return json.dumps(value, default=list).encode() + b"\n"


class RemoteEngine:
    def __init__(self, path):
        self._path = path

    async def check(self):
        return await self._call("check")

    async def image(self, tag):
        return (found := await self._call("image", tag)) and ImageInfo(**found)

    async def start(self, name, image, mount=None, labels=()):
        await self._call("start", name, image, mount, dict(labels))

    async def attach(self, name):
        return (await self._ask("attach", name))[1]

    async def presence(self, name):
        return Presence(**await self._call("presence", name))

    async def memory_used(self, name):
        return await self._call("memory_used", name)

    async def remove(self, name):
        await self._call("remove", name)

    async def prune_mounts(self, keep, of_peers):
        await self._call("prune_mounts", keep, of_peers)

    async def names(self):
        return set(await self._call("names"))

    async def _call(self, *request):
        result, connection = await self._ask(*request)
        connection.close()
        return result

    async def _ask(self, *request):
        reader, writer = await asyncio.open_unix_connection(self._path, limit=1 << 20)
        writer.write(_line(request))
        if "error" in (reply := json.loads(await reader.readline())):
            writer.close()
            raise EngineError(reply["error"])
        return reply["result"], _Connection(reader, writer)


class _Connection:
    def __init__(self, reader, writer):
        self._reader, self._writer = reader, writer
        self.close = writer.transport.abort

    async def read(self):
        with suppress(OSError):
            return await self._reader.read(1 << 20)
        return b""

    async def write(self, data):
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(data)
        await self._writer.drain()


if __name__ == "__main__":
    with patch.object(wiring, "create_engine", lambda *_: RemoteEngine(sys.argv[1])):
        cli.app(["serve"])
