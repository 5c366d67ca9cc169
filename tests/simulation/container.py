"""A container in memory. The link and the agent's calls are the real code; processes and sockets are coroutines."""

import asyncio
import contextvars
import functools
import itertools
import json
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

from sandbox_agent import calls, jobs, layout, link, records, restoring, saving
from sandbox_agent.agent import FIRST_HELLO_SECONDS
from sandbox_agent.channels import Channels
from sandbox_agent.durable import DurableStream
from tests.simulation import shell
from tests.simulation.files import Files


@functools.cache
def _code_of(module):
    return module.__spec__.loader.get_code(module.__name__)


def _own_copy(module, **replacements):
    """The agent's module, with this container's stand-ins for the names that reach the kernel."""
    copy = SimpleNamespace(__name__=module.__name__)
    exec(_code_of(module), vars(copy))
    vars(copy).update(replacements)
    return copy


class Container:
    def __init__(self, name, limits, loop, programs):
        self.name = name
        self.limits = limits
        self.files = Files(limits)
        self.pressure = Pressure(self.files)
        self.running = True
        self.out_of_memory = False
        self.attachments = []  # As in Docker, each gets all the output, and their input is merged.
        self.stalled_until = 0
        self._loop = loop
        self._programs = programs
        self._link = link.Link()
        self._channels = None
        self._greeted = asyncio.Event()
        self._input = []
        self._jobs = {}  # To its channel.
        self._woken = {}
        self._workload = {}
        self._pids = itertools.count(2)
        self._patience, self._heard_at = FIRST_HELLO_SECONDS, time.monotonic()
        self._is_due = False
        self._timer = None
        unlocked = SimpleNamespace(run=lambda job: job, attempt=lambda action, path: action(path))
        self._calls = _own_copy(
            calls,
            saving=_own_copy(saving, os=self.files, unlocker=unlocked),
            restoring=_own_copy(restoring, os=self.files),
            process=SimpleNamespace(Process=functools.partial(Process, self), kill_all=self._kill_all),
            tunnel=SimpleNamespace(dial=_refuse),
            Command=functools.partial(Command, self),
            Listeners=Listeners,
            Pressure=lambda: self.pressure,
        ).Calls()
        self.wake()

    @property
    def process(self):
        return self._calls.process

    def stop(self, *, out_of_memory=False):
        if self.running:
            self.running, self.out_of_memory = False, out_of_memory
            self._end_workload()
            if self._timer:
                self._timer.cancel()
            for attachment in list(self.attachments):
                attachment.cut()

    def receive(self, data):
        self._input.append(data)
        self.wake()

    def wake(self):
        if not self._is_due:
            self._is_due = True
            self._loop.call_soon(self._step)

    def spawn(self, argv, env, stdin, write, on_exit):
        """Returns the process's id, and a way to kill it."""

        def exited(task):
            self._workload.pop(task)
            on_exit(shell.KILLED if task.cancelled() else task.result())
            self.wake()

        task = self._loop.create_task(self._execute(argv, stdin, write), context=contextvars.Context())
        task.add_done_callback(exited)
        self._workload[task] = None
        return next(self._pids), task.cancel

    @asynccontextmanager
    async def connect(self, port):
        """A loopback connection, as a reader and a way to send. It is held until a server accepts it."""
        if port not in self._calls.listeners.ports:
            raise ConnectionRefusedError(111, "Connection refused")
        reader, changed = asyncio.StreamReader(limit=1 << 20), asyncio.Event()

        def on_change():
            changed.set()
            if channel.received:
                reader.feed_data(channel.take())
            if channel.peer_ended or (channel.closed is not None and channel.accepted):
                reader.feed_eof()

        async def until(condition):
            while not condition() and channel.closed is None:
                changed.clear()
                await changed.wait()

        async def send(data):
            while data := data[channel.send(data) :]:
                await until(lambda: channel.credit)
                if channel.closed is not None:
                    raise ConnectionResetError(104, "Connection reset by peer")

        await self._greeted.wait()
        channel = None
        try:
            while not (channel and channel.accepted):
                channel = self._channels.open(b"%d" % port)
                channel.on_change = on_change
                self.wake()
                await until(lambda: channel.accepted)  # noqa: B023
            yield reader, send
        finally:
            channel.close()

    async def _execute(self, argv, stdin, write):
        argv = list(itertools.dropwhile(lambda word: word == "/usr/bin/env" or "=" in word, argv))
        if program := self._programs.get(argv[0]):
            return await program(self, argv, stdin, write)
        is_shell = argv[0] in ("sh", "bash", "/bin/sh") and argv[1] == "-c"
        return await shell.run(self, argv[2] if is_shell else " ".join(argv), write)

    def _end_workload(self):
        for task in self._workload:
            task.cancel()

    def _kill_all(self):
        self._end_workload()
        while self._workload:
            yield jobs.STILL_BUSY

    def _step(self):
        now = time.monotonic()
        if self._timer:
            self._timer.cancel()
        if not self.running:
            return
        if now < self.stalled_until:
            self._timer = self._loop.call_later(self.stalled_until - now, self._step)
            return
        try:
            self._read_link(now)
            woken, self._woken = self._woken, {}
            for job in woken:
                self._advance(job)
            if self.process:
                self.process.pump()
        except link.Violation:
            self.stop()  # The real agent would crash, and no honest server gives it cause.
            raise
        if data := self._link.outgoing(now):
            for attachment in self.attachments:
                attachment.from_agent(data)
        self._is_due = False
        if now - self._heard_at >= self._patience:
            self.stop()
        elif self._woken:
            self.wake()
        else:
            until = min(self._heard_at + self._patience, self._link.deadline or float("inf"))
            self._timer = self._loop.call_later(until - now, self.wake)

    def _read_link(self, now):
        data, self._input = b"".join(self._input), []
        for frame in self._link.receive(data) if data else ():
            self._heard_at = now
            if frame.kind == link.Kind.HELLO:
                if self._channels:
                    self._channels.drop_all("the server re-attached")
                self._channels = Channels(self._link, is_server=False, on_open=self._start_call)
                self._channels.on_output = self.wake
                self._patience = json.loads(frame.payload)["patience"]
                self._link.send(link.Kind.HELLO, 0, json.dumps({"version": link.VERSION}).encode())
                self._greeted.set()
            elif self._channels:
                self._channels.handle(frame)

    def _start_call(self, channel, request):
        def wake_job():
            self._woken[job] = None
            self.wake()

        job = self._calls.serve(channel, request)
        self._jobs[job], channel.on_change = channel, wake_job
        wake_job()

    def _advance(self, job):
        if job not in self._jobs:
            return
        try:
            if next(job) is jobs.STILL_BUSY:
                self._woken[job] = None
        except StopIteration:
            self._jobs.pop(job).close()
        except (OSError, ValueError, EOFError) as error:  # The real agent reports any; here another is our own fault.
            self._jobs.pop(job).close(str(error) or type(error).__name__)


class Process:
    def __init__(self, container, name, argv, env, spool_limit):
        self.name = name
        self.exit_code = None
        self.stderr_tail = b""
        self._container = container
        self._spool_limit = spool_limit
        self._stream = DurableStream()
        self._channel = None
        self._stdin = asyncio.StreamReader(limit=1 << 30)
        self._stdout = bytearray()
        self.pid, self.kill = container.spawn(argv, env, self._stdin, self._print, self._exited)

    def attach(self, channel):
        if self._channel:
            self._channel.close("replaced")
        self._channel = channel
        self._stream.attach(channel)

    def close(self):
        if self._channel:
            self._channel.close("the process was killed")

    def pump(self):
        stream, channel = self._stream, self._channel
        if channel and channel.received:
            self._stdin.feed_data(data := channel.take())
            stream.mark_stored(stream.stored + len(data))
        stream.flush(stream.spool_end)
        if self._stdout and len(stream.spool) < self._spool_limit:
            stream.spool += self._stdout
            self._stdout.clear()
            stream.flush(stream.spool_end)
        if channel and self.exit_code is not None and not self._stdout and stream.all_sent:
            channel.end()

    def _print(self, data):
        self._stdout += data
        self._container.wake()

    def _exited(self, code):
        self.exit_code = code


class Command:
    def __init__(self, container, channel, argv, env):
        self._channel = channel
        self._exit_code = None
        self._output = bytearray()
        self.pid, self._kill = container.spawn(argv, env, None, self._output.extend, self.exited)

    def exited(self, code):
        self._exit_code = code if self._exit_code is None else self._exit_code
        self._channel.on_change()

    def relay(self):
        try:
            while self._exit_code is None:
                if self._channel.closed is not None:
                    return
                yield jobs.FOR_CHANNEL
            yield from jobs.write(self._channel, self._output + records.EXIT.pack(self._exit_code))
        finally:
            self._kill()


class Listeners:
    def __init__(self):
        self.ports = [layout.GATEWAY_PORT]

    def add(self, address, port):
        self.ports.append(port)

    def close_others(self):
        del self.ports[1:]


class Pressure:
    def __init__(self, files):
        self._files = files
        self._hit = []
        self._reported = {}

    def hit(self, limit):
        self._hit.append(limit)

    def exhausted(self, call):
        hit = self._reported[call] = [*self._reported.get(call, ()), *self._hit]
        self._hit = []
        disks = {"workspace": layout.WORKSPACE, "home": layout.HOME, "tmp": "/tmp"}
        return hit + [limit for limit, disk in disks.items() if not self._files.room(disk)]


def _refuse(channel, host, port):
    raise ConnectionRefusedError(111, "Connection refused")
