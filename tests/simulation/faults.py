"""What goes wrong. Each fault strikes between two steps of a server, and whatever it took away comes back."""

import asyncio
import time

AT_WORK = ["sandbox: BUSY", *(f"turn: {name}" for name in ("RUNNING", "INTERRUPTING", "CHECKING", "CONCLUDING"))]
HOLDING = ["turn: WAITING", *(f"approval: {name}" for name in ("APPROVED", "DENIED", "STARTED"))]
QUEUEING = [*["turn: QUEUED"] * 3, "turn: PREPARING", "turn: LEFT", "sandbox: PARKING", "sandbox: BUSY"]
SELDOM = [f"turn: {name}" for name in ("QUEUED", "STEERING", "VALIDATING")]
STATES = [
    *AT_WORK,
    *["a reader gets text"] * 3,
    *(f"turn: {name}" for name in ("JUDGING", "VALIDATING", "VALIDATING", "ENDED")),
    *(f"sandbox: {name}" for name in ("WARM", "IDLE", "PARKING", "REMOVING", "DETACHING")),
]


class Faults:
    def __init__(self, world):
        self.struck = []
        self._world = world
        self._engine = world.engine
        self._random = world.random_for("faults")
        self._lasting, self._aimed_at = [], []
        self._is_over = False

    def begin(self):
        """A seed has few kinds of fault, so that some see one kind again and again."""
        kinds = [self.kill] * 4 + [self.cut_links, self.store_outage, self.kill_container] * 2
        kinds += [self.stop, self.kill_cli, self.stall_container, self.fail_start, self.engine_outage]
        kinds += [self.upset_provider, self.refuse_requests, self.own_mistake]
        kinds += [self.pause, self.evict] * 3 if self._world.replicas > 1 else [self.pause]
        self._kinds = self._random.sample(kinds, self._random.randint(1, 4))
        self._left = self._random.choice((0, 1, 1, 2, 3))
        states = STATES + HOLDING * 5 * bool(self._world.holding) + QUEUEING * 3 * self._world.is_queueing
        self._aimed_at = [(state, None) for state in self._random.choices(states, k=self._random.choice((0, 2, 4)))]
        if self._random.random() < 0.25 * self._world.replicas:
            self._aimed_at = self._random.choice(self._plots())
        if self._world.replicas > 1 and self._random.random() < 0.5:
            self._aimed_at += [(state, self.evict) for state in SELDOM]
        self._plan_next()

    def entered(self, state, server):
        """Some states last so few steps that chance would seldom find them."""
        aim = next((aim for aim in self._aimed_at if aim[0] == state), None)
        if aim and self._random.random() < 0.7:
            self._aimed_at.remove(aim)
            server.loop.after_steps(self._random.choice((1, 1, 3, 10, 30)), lambda: self._strike(server, aim[1]))

    async def end(self):
        self._is_over = True
        await asyncio.gather(*self._lasting)
        self._engine.failing_starts = 0

    def _plots(self):
        """Faults that matter most in a certain state, or after each other."""
        unsaved = ("sandbox: PARKING", self.store_outage)
        loss = self.evict if self._world.replicas > 1 else self.kill
        if self._world.holding:
            return [[(state, fault)] * 2 for state in HOLDING for fault in (loss, loss, self.kill_container)]
        if self._world.steerers.share == 1 and self._world.witness.declines_steers:
            return [
                [("turn: STEERING", loss)] * 2,
                [("turn: JUDGING", loss)] * 2,
                [("turn: RUNNING", self.own_mistake)],
            ]
        if self._world.is_queueing:
            faults = (loss, loss, self.fail_start, self.store_outage, self.own_mistake)
            return [[(state, fault)] * 3 for state in QUEUEING for fault in faults]
        return [
            *([unsaved, unsaved, ("sandbox: UNSAVED", fault)] for fault in (loss, self.kill_container, self.stop)),
            [("turn: RUNNING", self.own_mistake), ("turn: GIVING_UP", loss)],
            *([(state, fault)] * 2 for state in AT_WORK for fault in (loss, self.kill_container)),
        ]

    def _plan_next(self):
        def strike(server):
            self._strike(server)
            self._plan_next()

        if self._left:
            self._left -= 1
            self._world.at_some_step(self._random.choice((40, 150, 400)), strike)

    def _strike(self, server, fault=None):
        if not (self._is_over or server.has_ended):
            fault = fault or self._random.choice(self._kinds)
            self.struck.append(fault.__name__)
            self._world.note("fault", fault.__name__, self._world.servers.index(server))
            fault(server)

    def _for_a_while(self, longest, undo, excuse="nothing"):
        async def last():
            with self._world.excusing(excuse):
                await asyncio.sleep(seconds)
            undo()

        seconds = self._random.random() * self._random.choice((0.05, longest, longest))
        self._lasting.append(self._world.loop.create_task(last()))
        return seconds

    def _some_container(self):
        running = [container for container in self._engine.containers.values() if container.running]
        with_sessions = [each for each in running if each.name in self._world.witness.container_of.values()]
        return self._random.choice(running + with_sessions * 2) if running else None

    def kill(self, server):
        server.kill()

    def stop(self, server):
        server.stop()

    def pause(self, server):
        """Of a replica, often for longer than its lease."""

        def resume():
            server.loop.is_frozen = server.has_ended

        server.loop.is_frozen = True
        self._for_a_while(3 * self._world.settings.lease_seconds, resume)

    def evict(self, server):
        """Unlike after a pause, its turns may well find out before its heartbeat does."""
        if server.has_started:
            server.evict()
            self._lasting.append(self._world.loop.create_task(server.ended.wait()))

    def own_mistake(self, server):
        server.mistakes += self._random.choice((1, 1, 2))

    def cut_links(self, server):
        for attachment in self._engine.attachments():
            attachment.cut(repeat_after=self._random.choice((None, 0, 0.05, 0.3)))

    def store_outage(self, server):
        """For all the servers, or for this one alone."""

        def change(by):
            for each in affected:
                each.store_outages += by

        affected = self._random.choice(([server], list(self._world.servers)))
        change(1)
        self._for_a_while(2.5, lambda: change(-1))

    def engine_outage(self, server):
        """As with live-restore, the containers go on."""
        self._engine.is_away = True
        self.cut_links(server)
        self._for_a_while(1.5, lambda: setattr(self._engine, "is_away", False), "engine")

    def fail_start(self, server):
        self._engine.failing_starts += 1

    def kill_container(self, server):
        if container := self._some_container():
            self._world.excuse("harm", container.name)
            container.stop(out_of_memory=self._random.random() < 0.5)

    def kill_cli(self, server):
        if (container := self._some_container()) and container.process:
            self._world.excuse("harm", container.name)
            if self._random.random() < 0.5:
                container.pressure.hit("memory")
            container.process.kill()

    def stall_container(self, server):
        if container := self._some_container():
            container.stalled_until = time.monotonic() + self._random.uniform(0, 3)

    def upset_provider(self, server):
        self._world.provider.faults.append(self._random.choice(("overloaded", "cut")))

    def refuse_requests(self, server):
        """The second turn in a row to be refused starts over, in a new conversation."""
        self._world.provider.faults += ["refused"] * self._random.randint(1, 3)
