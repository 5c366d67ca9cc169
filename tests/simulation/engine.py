"""An engine in memory, which outlives any server. `tests/sandbox/test_engine.py` holds it to the contract."""

import asyncio
import functools
import random

from orchestrator.sandbox.engine import EngineError, ImageInfo, Presence
from orchestrator.sandbox.image_sources import agent_version
from sandbox_agent.link import MARKER_BYTES
from tests.simulation.container import Container

IMAGES = ("fumehood/base", "fumehood/claude-code")
HOST_MEMORY = 1 << 40
IDLE_MEMORY = 8 << 20
_agent_version = functools.cache(agent_version)


class FakeEngine:
    """Its containers run on the loop that first uses it, or on `loop`. `programs` are those besides the shell."""

    def __init__(self, limits, programs=None, *, loop=None, seed=0, note=lambda *_: None):
        self.containers = {}
        self.is_away = False
        self.failing_starts = 0
        self.call_seconds = self.start_seconds = self.link_seconds = 0  # Means of random delays.
        self.note = note
        self.random = random.Random(f"{seed} engine")
        self._limits = limits
        self._programs = programs or {}
        self._loop = loop

    @property
    def loop(self):
        self._loop = self._loop or asyncio.get_running_loop()
        return self._loop

    def delay(self, mean):
        return self.random.expovariate(1 / mean) if mean else 0

    def attachments(self):
        return [attachment for container in self.containers.values() for attachment in container.attachments]

    async def check(self):
        return await self._call(lambda: HOST_MEMORY)

    async def image(self, tag):
        return await self._call(lambda: ImageInfo(f"sha256:{tag}", _agent_version()) if tag in IMAGES else None)

    async def start(self, name, image, mount=None, labels=()):
        def create_and_start():
            if image.removeprefix("sha256:") not in IMAGES or name in self.containers or mount:
                raise EngineError("The container engine refused a request.")
            self.note("start", name)
            container = self.containers[name] = Container(name, self._limits, self.loop, self._programs)
            if self.failing_starts:
                self.failing_starts -= 1
                self.note("failed start", name)
                container.stop()
                raise EngineError("The container engine refused a request.")

        await self._call(create_and_start, self.start_seconds)

    async def attach(self, name):
        if not await self._call(lambda: name in self.containers) or name not in self.containers:
            raise EngineError("The container engine would not attach to the sandbox.")
        return Attachment(self, self.containers[name])

    async def presence(self, name):
        def look():
            found = self.containers.get(name)
            return Presence(found.running, found.out_of_memory) if found else Presence(False)

        return await self._call(look)

    async def memory_used(self, name):
        def look():
            found = self.containers.get(name)
            return IDLE_MEMORY + found.files.used() if found and found.running else 0

        return await self._call(look)

    async def remove(self, name):
        def remove():
            if container := self.containers.pop(name, None):
                self.note("remove", name)
                container.stop()

        await self._call(remove)

    async def prune_mounts(self, keep, of_peers):
        await self._call(lambda: None)

    async def names(self):
        return await self._call(lambda: set(self.containers))

    async def _call(self, request, seconds=0):
        """As with a real engine, a request takes effect even if its caller is cancelled or killed meanwhile."""
        caller = asyncio.get_running_loop()
        answer = caller.create_future()

        def serve():
            try:
                if self.is_away:
                    raise EngineError("The container engine does not answer.")
                outcome = answer.set_result, request()
            except EngineError as error:
                outcome = answer.set_exception, error
            caller.call_later(self.delay(self.call_seconds), lambda: answer.done() or outcome[0](outcome[1]))

        self.loop.call_later(self.delay(seconds or self.call_seconds), serve)
        return await answer


class Attachment:
    """As in Docker, one to a stopped container says nothing, and around its end bytes are lost or come late."""

    def __init__(self, engine, container):
        self.owner = asyncio.get_running_loop()
        self._engine = engine
        self._container = container
        self._received = asyncio.StreamReader(limit=1 << 30)
        self._to_agent = _Pipe(engine, container.receive)
        self._to_server = _Pipe(engine, self._received.feed_data)
        self._last_written = b""
        self._is_open = True
        container.attachments.append(self)

    async def read(self):
        return await self._received.read(1 << 20)

    async def write(self, data):
        if not self._is_open:
            raise ConnectionResetError
        self._last_written = data
        self._to_agent.send(data)

    def close(self):
        self.cut()

    def from_agent(self, data):
        self._to_server.send(data)

    def cut(self, *, repeat_after=None):
        if not self._is_open:
            return
        self._is_open = False
        self._container.attachments.remove(self)
        for pipe in (self._to_agent, self._to_server):
            pipe.cut()
        self._received.feed_eof()
        if repeat_after is not None:
            self._engine.loop.call_later(repeat_after, self._container.receive, self._last_written)


class _Pipe:
    def __init__(self, engine, deliver):
        self._engine = engine
        self._deliver = deliver
        self._under_way = bytearray()

    def send(self, data):
        self._engine.note("link", data)
        if not self._engine.link_seconds:
            return self._deliver(data)
        if not self._under_way:
            self._engine.loop.call_later(self._engine.delay(self._engine.link_seconds), self._arrive)
        self._under_way += data
        return None

    def cut(self):
        """Some of what is under way still arrives."""
        kept = self._engine.random.randint(0, len(self._under_way))
        del self._under_way[kept if kept >= MARKER_BYTES else 0 :]
        self._arrive()

    def _arrive(self):
        data, self._under_way = bytes(self._under_way), bytearray()
        if data:
            self._deliver(data)
