"""The real server as one simulated process. Only this file knows how the server is put together."""

import asyncio
import contextvars
import functools
import json
import signal
import sqlite3
import time
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import httpx
import sqlalchemy
import structlog

from orchestrator.app import serving, wiring
from orchestrator.app.listening import GRACE_SECONDS
from orchestrator.cluster.replicas import DEPARTURE
from orchestrator.pool.states import State
from orchestrator.store import blobs, site
from orchestrator.store.database import StoreOutage
from orchestrator.store.writer import after_commit
from orchestrator.turns import answers, schemas, turn
from orchestrator.turns.conclusion import Conclusion
from orchestrator.turns.steering import Steering
from orchestrator.turns.ticket import Ticket
from tests.simulation import fencing
from tests.simulation.clock import Loop

KEY = "a-key-for-the-simulation"
OUTAGE = "the database does not answer"
_SERVER = contextvars.ContextVar("server")
_compiled_statements, _dialects, _apps = {}, {}, {}


class PlantedMistake(Exception):
    """Stands for a bug in starting or concluding a turn."""


@contextmanager
def simulated(world):
    """Gives servers the world's engine, provider and clock in place of this machine's."""
    written_at = {}

    def write_draft(draft, data, write=blobs.Draft.write):
        written_at[draft.name] = time.time()
        write(draft, data)

    def older(folder, moment, listed=blobs._older):
        return sorted(name for name in listed(folder, float("inf")) if written_at.get(name, 0) < moment)

    def present(*arguments, present=Ticket.present):
        """No transition leads to this state, so the faults have to be told."""
        world.faults.entered("turn: QUEUED", _SERVER.get())
        return present(*arguments)

    async def validate(*_):
        """In place of a process. Prose is refused before it."""
        world.validating.add(response := structlog.contextvars.get_contextvars()["response"])
        try:
            await asyncio.sleep(0.1)
        finally:
            world.validating.discard(response)
        return b"[]"

    def fallible(work):
        def attempt(*arguments):
            if (server := _SERVER.get()).mistakes:
                server.mistakes -= 1
                world.mistaken.append(structlog.contextvars.get_contextvars()["response"])
                raise PlantedMistake
            return work(*arguments)

        return attempt

    replacements = {
        (serving, "open_store"): lambda settings, serving: _SERVER.get().open_store(settings),
        (serving, "listening"): lambda app, *_, **__: _SERVER.get().listening(app),
        (serving, "_bind"): lambda _: nullcontext(SimpleNamespace(getsockname=lambda: ("127.0.0.1", 1))),
        (serving, "memory"): SimpleNamespace(tune=list, settle=list, give_back=lambda: asyncio.sleep(0)),
        (site, "private_folder"): lambda folder, alone: nullcontext(),  # Replicas share one here.
        (wiring, "create_engine"): lambda *_: world.engine,
        (asyncio, "open_connection"): world.connect_to_provider,
        (Conclusion, "store"): fallible(Conclusion.store),
        (Ticket, "present"): present,
        (Ticket, "_leave"): fallible(Ticket._leave),
        (turn, "give_up"): fallible(turn.give_up),
        (schemas._WORKER, "run"): validate,
        (answers, "judge"): fallible(answers.judge),
        (Steering, "send_next"): fallible(Steering.send_next),
        (blobs.Draft, "write"): write_draft,
        (blobs, "_older"): older,
        # These three only save each start from work that an earlier one has done.
        (serving, "create_api"): _api_with_ready_routes,
        (httpx, "create_ssl_context"): _tls_context,
        (sqlalchemy, "create_engine"): _engine_with_shared_cache,
    }
    with ExitStack() as stack:
        for (owner, name), replacement in replacements.items():
            stack.enter_context(patch.object(owner, name, replacement))
        yield


_tls_context = functools.cache(httpx.create_ssl_context)


def _api_with_ready_routes(parts, create=serving.create_api):
    """FastAPI works each route out at its first request, so the parts go into an app that no living server has."""
    server, new = _SERVER.get(), create(parts)
    app = next((app for app, user in _apps.items() if user.has_ended), new)
    app.state, _apps[app] = new.state, server
    return app


def _engine_with_shared_cache(*arguments, create=sqlalchemy.create_engine, **options):
    engine = create(*arguments, **options)
    engine.update_execution_options(compiled_cache=_compiled_statements)
    engine.dialect = _dialects.setdefault(engine.name, engine.dialect)  # It is part of the cache's keys.
    return engine


def query(folder, sql, *values):
    with closing(sqlite3.connect(folder / site.DATABASE)) as database, database:
        return database.execute(sql, values).fetchall()


class Server:
    def __init__(self, world, settings):
        self.loop = Loop(world.clock)
        self.app = None  # While it listens.
        self.has_started = self.is_stopping = False
        self.ended = asyncio.Event()
        self.store_outages = self.mistakes = 0
        self.signals = asyncio.Queue()
        self._world = world
        self._store = None
        self._requests = {}
        self._context = contextvars.Context()
        self._context.run(_SERVER.set, self)
        serve = serving.serve(settings, None, scripted=False, on_start=self._started)
        self._life = self.loop.create_task(serve, context=self._context.copy())
        self._life.add_done_callback(self._exited)

    @property
    def has_ended(self):
        return self.ended.is_set()

    @property
    def is_evicted(self):
        return bool(self._store and self._store.db.is_evicted)

    def open_store(self, settings):
        @contextmanager
        def transaction(*, writes=True):
            if self.store_outages:
                raise StoreOutage(OUTAGE)
            with real(writes=writes) as tx, watch(tx) if writes else nullcontext():
                yield tx

        world, has_peers = self._world, self._world.replicas > 1
        store = self._store = site.Store(settings.data_dir, serving=True, carrier=self if has_peers else None)
        store.shared = has_peers
        watch = fencing.Watch(store.boot, world.expect)
        real, store.db.transaction = store.db.transaction, transaction
        return store

    def send(self, tx, lines):
        """With `receive`, it carries the store's signals."""
        after_commit(tx, lambda: self._world.broadcast(self, lines))

    async def receive(self):
        while True:
            yield await self.signals.get()

    @asynccontextmanager
    async def listening(self, app):
        self.app = app
        try:
            yield
        finally:
            self.app = None
            if self._requests:
                await asyncio.wait(self._requests, timeout=GRACE_SECONDS)
            for request in self._requests:
                request.cancel()

    def stop(self):
        self.is_stopping = True
        if handler := self.loop.signal_handlers.get(signal.SIGTERM):
            self.loop.call_soon(handler)
        else:
            self.kill()

    def kill(self):
        """Does only what the kernel would: its sockets close, and its locks go."""
        if self.has_ended:
            return
        self.ended.set()
        self.app = None
        self.loop.kill()
        for reply in self._requests.values():
            reply.parts.put_nowait(None)
        for attachment in self._world.engine.attachments():
            if attachment.owner is self.loop:
                attachment.cut()
        if self._store:
            self._store.close()

    def evict(self):
        """Does to it what a peer would, had its heartbeats been late."""
        for table in ("replicas", "leases"):
            query(self._world.folder, f"DELETE FROM {table} WHERE boot = ?", self._store.boot)
        self._world.broadcast(self, [DEPARTURE])

    def held(self):
        """What it keeps in memory for work that is under way."""
        parts = self.app.state
        counts = {name: account.running_tasks for name, account in parts.accounts.items()}
        found = {"claims": parts.claims.held, "turns": parts.runner.journals, "tasks": sum(counts.values())}
        found["promised places"] = parts.admission.queue._promised
        found["busy sandboxes"] = parts.pool.among(State.BUSY)
        return {name: each for name, each in found.items() if each}

    def request(self, method, path, body=None, headers=None):
        if not self.app:
            raise ConnectionRefusedError
        path, _, parameters = path.partition("?")
        content = b"" if body is None else json.dumps(body).encode()
        headers = {"authorization": f"Bearer {KEY}", "host": "server", "content-type": "application/json"} | (
            headers or {}
        )
        scope = {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.3"},
            "http_version": "1.1",
            "method": method,
            "scheme": "http",
            "path": path,
            "raw_path": path.encode(),
            "root_path": "",
            "query_string": parameters.encode(),
            "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
            "client": ("127.0.0.1", 2),
            "server": ("127.0.0.1", 1),
        }
        reply = Reply(content)
        task = self.loop.create_task(self.app(scope, reply.receive, reply.send), context=self._context.copy())
        self._requests[task] = reply
        task.add_done_callback(lambda _: self._requests.pop(task).parts.put_nowait(None))
        return reply

    async def _started(self, _):
        self.has_started = True

    def _exited(self, life):
        if not (self.has_ended or life.cancelled()):
            self._world.server_exited(self, life.exception())
            self.kill()


class Reply:
    """One HTTP exchange: ASGI on the server's side, and a response that may be cut short on the client's."""

    def __init__(self, body):
        self.parts = asyncio.Queue()
        self._body = [{"type": "http.request", "body": body}]
        self._closed = asyncio.Event()

    async def receive(self):
        if self._body:
            return self._body.pop()
        await self._closed.wait()
        return {"type": "http.disconnect"}

    async def send(self, message):
        self.parts.put_nowait(message)

    async def status(self):
        return (await self._next())["status"]

    async def chunks(self):
        while True:
            part = await self._next()
            yield part.get("body", b"")
            if not part.get("more_body"):
                return

    def close(self):
        self._closed.set()

    async def _next(self):
        if (part := await self.parts.get()) is None:
            raise ConnectionResetError
        return part
