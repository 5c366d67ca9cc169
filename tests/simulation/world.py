"""One seed's world: servers, an engine, a provider, clients and faults, on one clock."""

import asyncio
import functools
import hashlib
import math
import random
import sys
import tempfile
import time
import traceback
import warnings
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import structlog

from orchestrator.sandbox.engine import EngineError
from orchestrator.settings.server import Settings
from orchestrator.settings.tenants import TenantSettings
from orchestrator.store.database import StoreError, StoreUnavailable
from orchestrator.store.site import Store
from tests.simulation import invariants, queueing, spending, transitions, webhooks
from tests.simulation.claude import Witness
from tests.simulation.clients import Clients
from tests.simulation.clock import START, Clock, Stuck
from tests.simulation.engine import FakeEngine
from tests.simulation.faults import Faults
from tests.simulation.provider import MODEL, Provider
from tests.simulation.reviewers import Reviewers
from tests.simulation.server import KEY, OUTAGE, PlantedMistake, Server, simulated
from tests.simulation.steerers import Steerers

IN_MEMORY = "/dev/shm"
PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Outcome:
    seed: int
    broken: dict  # From an invariant's name to the details of its first breach.
    trace: str  # A hash of all that happened, and of when.
    faults: list
    statuses: list
    transitions: set

    def __str__(self):
        return "\n  ".join([f"seed {self.seed}, with {self.faults}", *map(": ".join, self.broken.items())])


def simulate(seed, *, show=False):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fumehood-", dir=IN_MEMORY)))
        for name, content in _new_site().items():
            (folder / name).write_bytes(content)
        world = World(seed, folder, show)
        stack.callback(structlog.configure, **structlog.get_config())
        structlog.configure([world.logged], wrapper_class=structlog.make_filtering_bound_logger("info"))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "coroutine .* was never awaited")  # Of killed servers.
        stack.enter_context(simulated(world))
        stack.enter_context(transitions.recorded(world.took))
        try:
            world.clock.run(world.live)
        except Stuck as error:
            world.expect(False, "the world comes to rest", error)
    for context in world.clock.errors:
        world.expect(False, "no unexpected exception", context["message"], _explain(context.get("exception")))
    statuses = [task.final["status"] for task in world.clients.tasks if task.final]
    return Outcome(seed, world.broken, world.trace.hexdigest(), world.faults.struck, statuses, world.transitions)


@functools.cache
def _new_site():
    """Migrating takes longer than a seed may."""

    async def create():
        Store(Path(folder)).close()

    with tempfile.TemporaryDirectory(prefix="fumehood-", dir=IN_MEMORY) as folder:
        Clock("site").run(create)
        return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@functools.cache
def _base_settings():
    provider = {"wires": ["anthropic"], "base_url": "http://127.0.0.1:1", "models": [MODEL], "api_key": "made-up"}
    return Settings(api_key=KEY, providers={"simulated": provider}, limits={"min_free_disk_bytes": 1})


def _explain(error):
    return "".join(traceback.format_exception(error, limit=-6)) if error else ""


class World:
    def __init__(self, seed, folder, show):
        self.folder = folder
        self.clock = Clock(seed)
        self.trace = hashlib.sha256()
        self.broken = {}
        self.servers = []
        self.transitions = set()
        self.started_over = []  # Responses that began a new conversation, once for each time.
        self.validating = set()  # Responses whose answer is being checked.
        self.mistaken = []  # Responses whose conclusion met a planted mistake.
        self._seed = seed
        self._show = show
        self._excuses = []
        self._waiting_for_a_server = []
        self._random = self.random_for("world")
        pick = self._random.choice
        self.replicas, self._lost_signals = pick((1, 1, 1, 2)), pick((0, 0, 0.3, 1))
        self.meddling = pick((0, 0.2, 0.6))
        self.holding = pick((0, 0, 0, 0.7))  # The share of tasks whose commands need approval.
        self.is_queueing = pick((False, False, True))  # Many background tasks, and little room.
        self.settings = self._choose_settings()
        self.provider = Provider()
        self.witness = Witness()
        self.witness.ignores_interrupts = self._random.random() < 0.2
        self.engine = FakeEngine(self.settings.sandbox, {"claude": self.witness.run_cli}, seed=seed, note=self.note)
        self.engine.call_seconds, self.engine.start_seconds = pick((0.001, 0.01)), pick((0.01, 0.2))
        self.engine.link_seconds = pick((0, 0.001, 0.01))
        self.clients = Clients(self)
        self.reviewers = Reviewers(self)
        self.steerers = Steerers(self)
        self.witness.on_tool = self.reviewers.tool_runs
        self.faults = Faults(self)

    def _choose_settings(self):
        def changed(section, **values):
            return section.model_copy(update=values)

        base, pick = _base_settings(), self._random.choice
        rooms = ((1, None), (1, None), (2, None), (2, 1), (200, 1), (200, 2))
        sandboxes, tasks = pick(rooms) if self.is_queueing else (pick((1, 2, 3, 200, 200)), None)
        return changed(
            base,
            data_dir=self.folder,
            reconcile_seconds=pick((2, 10)),
            lease_seconds=1,
            webhooks=webhooks.SETTINGS,
            prices=spending.prices(MODEL),
            tenants={"default": TenantSettings(money=pick(({}, {"usd_per_day": 1000})), concurrent_tasks=tasks)},
            queue=changed(base.queue, wait_seconds=pick((queueing.SHORT_WAIT, 1000, 1000, 1000)), foreground_seconds=1),
            sandbox=changed(base.sandbox, park_after_seconds=pick((0.05, 0.3, 300))),
            pool=changed(base.pool, size=pick((0, 0, 1, 2))),
            capacity=changed(base.capacity, sandboxes=sandboxes, wait_seconds=pick((0.5, 10))),
        )

    @property
    def is_crowded(self):
        return self.is_queueing or self.settings.capacity.sandboxes < len(self.clients.tasks)

    @property
    def most_warm_sandboxes(self):
        return self.settings.pool.size and (self.settings.pool.size + 1) * len(self.servers)

    async def live(self):
        self.loop = self.engine.loop
        self.servers += [Server(self, self.settings) for _ in range(self.replicas)]
        keepers = [asyncio.create_task(self._keep_up(place)) for place in range(len(self.servers))]
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await self._until_up()
                await webhooks.register(self)
                self.faults.begin()
                await self.clients.run()
                await self.faults.end()
                await self._until_up()
                await invariants.check_turns(self)
                spending.check_spending(self)
                webhooks.check_webhooks(self)
            async with asyncio.timeout(3 * invariants.TRIES * invariants.LEAP_SECONDS):
                await invariants.check_nothing_is_left(self)
        except TimeoutError:
            waiting = [task.script.name for task in self.clients.tasks if task.ended_at == math.inf]
            self.expect(False, "every accepted turn ends", "clients still wait", waiting)
        finally:
            for keeper in keepers:
                keeper.cancel()
            for server in self.servers:
                server.kill()

    async def _until_up(self):
        while not all(server.app and server.has_started and not server.is_stopping for server in self.servers):  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    async def _keep_up(self, place):
        """As a supervisor would."""
        while True:
            await self.servers[place].ended.wait()
            self.excuse("a server went")
            await asyncio.sleep(self._random.choice((0.01, 0.3, 2)) * self._random.random())
            self.note("boot", place)
            self.servers[place] = Server(self, self.settings)
            waiting, self._waiting_for_a_server = self._waiting_for_a_server, []
            for arguments in waiting:
                self.at_some_step(*arguments)

    def random_for(self, part):
        return random.Random(f"{self._seed} {part}")

    def some_server(self):
        return self._random.choice(self.servers)

    def at_some_step(self, within, callback):
        """Calls it with a server that is between two steps. If that server ends first, another is chosen."""

        def arm_again(_):
            if not fired:
                self.at_some_step(within, callback)

        def fire():
            fired.append(True)
            callback(server)

        server, fired = self.some_server(), []
        if server.has_ended:
            self._waiting_for_a_server.append((within, callback))
        else:
            server.loop.after_steps(self._random.randint(1, within), fire)
            self.loop.create_task(server.ended.wait()).add_done_callback(arm_again)

    async def some_step(self, within):
        reached = asyncio.Event()
        self.at_some_step(within, lambda _: reached.set())
        await asyncio.wait([asyncio.create_task(reached.wait())], timeout=2)

    def broadcast(self, sender, lines):
        for server in self.servers:
            if server is not sender and self._random.random() >= self._lost_signals:
                server.loop.call_later(self._random.uniform(0, 0.01), server.signals.put_nowait, lines)

    async def connect_to_provider(self, address, port):
        near, far = asyncio.StreamReader(), asyncio.StreamReader(loop=self.loop)
        ends = _Writer(far), _Writer(near)
        ends[0].peer, ends[1].peer = ends[1], ends[0]
        self.loop.create_task(self.provider.serve(far, ends[1]))
        return near, ends[0]

    def note(self, *facts):
        if facts[0] == "failed start":
            self.excuse("engine")
        if not self.clock.is_over:
            self.trace.update(repr((self.clock.now, facts)).encode())
            if self._show and facts[0] != "link":
                print(f"{self.clock.now - START:9.4f}", *(str(fact)[:400] for fact in facts))

    def took(self, transition, new_state):
        if not self.clock.is_over:
            self.note(transition)
            self.transitions.add(transition)
            if transition.endswith("FENCED"):  # To this turn it has, though it has not exited yet.
                self.excuse("a server went")
            if transition.endswith("CALLED"):
                queueing.check_room(self)
            if transition.endswith("START_OVER"):
                self.started_over.append(structlog.contextvars.get_contextvars()["response"])
            here = next((each for each in self.servers if each.loop is asyncio._get_running_loop()), None)
            self.faults.entered(new_state, here or self.some_server())  # A thread does not know its server.

    def expect(self, holds, name, *details):
        if not holds:
            self.note("BROKEN", name, *details)
            self.broken.setdefault(name, " ".join(map(str, details)))
        return bool(holds)

    def logged(self, logger, level, entry):
        error = entry.pop("exc_info", None)
        error = sys.exception() if error is True else error
        self.note("log", level, entry)
        if not (self.clock.is_over or isinstance(error, PlantedMistake)):
            is_expected = level in ("info", "warning") and not error and entry["event"] != "sandbox misbehaved"
            is_expected |= (not error and entry.get("reason") == OUTAGE) or "lost its lease" in entry.get("reason", "")
            is_expected |= entry.get("error") == "Evicted"  # The gateway relays no call that it cannot audit.
            self.expect(is_expected, "no unexpected exception", entry, _explain(error))
        raise structlog.DropEvent

    def server_exited(self, server, error):
        """A server may refuse to start while its store or its engine is away."""
        self.note("exit", type(error).__name__)
        cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
        may_refuse = (isinstance(cause, StoreUnavailable) or isinstance(error, EngineError)) and not server.has_started
        was_evicted = isinstance(error, StoreError) and server.is_evicted
        self.expect(
            error is None or may_refuse or was_evicted, "no unexpected exception", "a server ended", _explain(error)
        )

    @contextmanager
    def excusing(self, *cause):
        self._excuses.append(excuse := SimpleNamespace(cause=cause, start=time.monotonic(), end=math.inf))
        yield
        excuse.end = time.monotonic()

    def excuse(self, *cause):
        self._excuses.append(SimpleNamespace(cause=cause, start=time.monotonic(), end=time.monotonic()))

    def excused_statuses(self, task):
        """How a turn may end, besides completing. No kill, stop, pause, cut link or store outage is an excuse."""
        name, prompt, turned_down = task.script.name, task.script.prompt, self.provider.turned_down
        earlier = [each for each in self._excuses if each.start <= task.ended_at or not any(task.views)]
        meanwhile = [each.cause for each in earlier if each.end >= task.sent_at]
        ran_in = self.witness.container_of.get(prompt)
        is_cancelled = task.was_cancelled or task.session in self.clients.doomed_sessions
        is_cancelled |= ("cancel", task.session) in meanwhile
        is_cancelled |= task.was_deleted and queueing.never_started(task)
        may_fail = (
            queueing.waited_too_long(self, task),
            task.id in self.mistaken,
            prompt in self.witness.gave_up,
            turned_down[name, "refused"] or (turned_down[name, "overloaded"] and "timeout_seconds" in task.body),
            ("engine",) in meanwhile and not ran_in,
            any(each.cause[0] == "harm" and ran_in in (None, each.cause[1]) for each in earlier),
        )
        return ["cancelled"] * is_cancelled + ["failed"] * any(may_fail)


class _Writer:
    """One end of a connection in memory."""

    def __init__(self, reader_of_peer):
        self.transport = SimpleNamespace(abort=self.close)
        self._reader_of_peer = reader_of_peer
        self._is_closed = False

    def write(self, data):
        if not self._is_closed:
            self._reader_of_peer.feed_data(data)

    async def drain(self):
        pass

    def is_closing(self):
        return self._is_closed

    def close(self):
        for end in (self, self.peer):
            end._is_closed = True
            end._reader_of_peer.feed_eof()
