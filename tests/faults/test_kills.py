"""Kills the server at seeded random points of real CLIs' turns.

A kill is aimed at a phase, but it is counted under the phase that the dead server's leavings show.
"""

import hashlib
import json
import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import pytest

from tests.conftest import BASES
from tests.faults.checks import (
    Listener,
    assert_nothing_is_left,
    ending_of,
    numbers,
    read_file,
    stored_content,
    unrecorded_content,
)
from tests.support.client import items_of, ok, session_of, text_of

SEED = 5
PHASES = ("admission", "text", "tool", "checkpoint")
DELTAS = 16
TURNS_PER_SESSION = 4
BIG_BYTES = 2_000_000  # Enough that a checkpoint can be caught at work.


def script(name):
    def tool(step, pause):
        clock = f"date +%s.%N >> {name}.{step}.times"
        big = f"head -c {BIG_BYTES} /dev/urandom > {step}.bin; sha256sum {step}.bin"
        return f"run {clock}; sleep {pause}; {big}; {clock}"

    return "\n".join((tool("first", 1), f"count {DELTAS} slowly", tool("second", 0), f"say finished {name}"))


class Trial:
    """One task, and one kill while it runs."""

    def __init__(self, server, name, harness, previous):
        self.server, self.name, self.kills = server, name, 1
        self.task = {"harness": harness, "after": previous, "headers": {"idempotency-key": name}}
        self.containers_before = server.container_ids()
        self.content_before = stored_content(server)
        self.listener = Listener(server, script(name), **self.task)

    def kill(self, aim, chance):
        listener, fraction, second = self.listener, chance.random(), chance.random() < 0.5
        if aim == "admission":
            self._wait(self._has_new_container, 0.01)
            time.sleep(fraction * 0.1)
        elif aim == "text":
            self._wait(lambda: listener.count("output_text.delta") > fraction * (DELTAS - 4))
        elif aim == "tool":
            self._wait(lambda: listener.count("function_call_arguments.done"))
            begun = f"until [ -e /workspace/{self.name}.first.times ]; do sleep 0.02; done"
            self.server.container_of(listener.response).exec_run(["timeout", "120", "sh", "-c", begun])
            time.sleep(fraction * 0.4)
        elif aim == "checkpoint":
            if second:  # The one that ends the turn, and not the one after the first tool.
                self._wait(lambda: listener.count("function_call_arguments.done") == 2)
                self.content_before = stored_content(self.server)
            self._wait(lambda: stored_content(self.server) - self.content_before)
            time.sleep(fraction * 0.01)
        else:
            self._wait(lambda: len(listener.events) > fraction * (DELTAS + 20))
            time.sleep(chance.random() * 0.3)
        self.server.process.kill()
        self.killed_at = time.time()
        self.server.process.wait()
        listener.join()
        self.phase = self._phase_on_disk(aim)

    def kill_again(self, chance, most):
        """While the turn lasts, each new server is killed soon after it has taken the turn up."""
        for _ in range(most):
            if self.server.query("SELECT 1 FROM plans"):
                self.server.start()
                time.sleep(chance.random() * 0.5)
                self.server.kill()
                self.kills += 1

    def finish(self, client):
        """As a client would: the same request again, from the last event that it had."""
        seen = list(self.listener.events)
        task = self.task | {"headers": self.task["headers"] | {"last-event-id": str(len(seen) - 1)}}
        with client.streaming(script(self.name), **task) as rest:
            seen += rest
        final = self.final = ending_of(client, seen[0]["response"], seen)
        assert seen[-1]["response"] == final
        assert self.server.query("SELECT id FROM responses WHERE idempotency_key = ?", self.name) == [(final["id"],)]
        files = client.files(final)
        runs = {
            step: [float(line) for line in client.download(files[name]).split()]
            for step in ("first", "second")
            if (name := f"{self.name}.{step}.times") in files
        }
        assert all(len(times) <= 2 for times in runs.values()), f"a tool ran twice: {runs}"
        if self.phase == "other" and any(times[0] < self.killed_at < times[-1] for times in runs.values()):
            self.phase = "tool"
        outputs = [item["output"] for item in items_of(final, "function_call_output")]
        self.did_the_work = (
            final["status"] == "completed"
            and [len(times) for times in runs.values()] == [2, 2]
            and len(outputs) == 2
            and all(
                hashlib.sha256(read_file(client, final, f"{step}.bin")).hexdigest() in output
                for step, output in zip(runs, outputs, strict=True)
            )
        )
        self.right = self.did_the_work and text_of(final) == f"{numbers(DELTAS)}finished {self.name}"

    def _wait(self, condition, step=0.002):
        while self.listener.is_alive() and not condition():
            time.sleep(step)

    def _has_new_container(self):
        return bool(self.server.container_ids() - self.containers_before)

    def _phase_on_disk(self, aim):
        query = "SELECT state FROM responses LEFT JOIN progress ON id = response_id WHERE idempotency_key = ?"
        rows = self.server.query(query, self.name)
        if not rows:
            return "admission" if self._has_new_container() else "other"
        if rows[0][0] is None:
            return "ended"
        progress = json.loads(rows[0][0])
        if not progress.get("cli"):
            return "preparation"
        is_saving = unrecorded_content(self.server) - self.content_before
        has_open_text = any(key.startswith("message:") for key in progress["open_blocks"])
        # A tool step is saved while the next reply streams, so a kill can be in both phases. It counts once.
        if has_open_text and progress["spending"]["open_calls"] and (aim == "text" or not is_saving):
            return "text"
        return "checkpoint" if is_saving else "other"


def kill_repeatedly(server, aims, chance, is_enough, again=0):
    """Returns the trials. Each aim gets its share on each base, so one that missed is taken again."""
    trials, latest, bases = [], {}, cycle(BASES)
    with server.client() as client:
        harnesses = {base: client.ready_made(base) for base in BASES}
    while not is_enough(trials):
        base = next(bases)
        hits = [trial for trial in trials if trial.aim in (trial.phase, "anywhere")]
        own, every = Counter(hit.aim for hit in hits if hit.base == base), Counter(hit.aim for hit in hits)
        aim = min(chance.sample(aims, len(aims)), key=lambda aim: (own[aim], every[aim]))
        previous = latest.get(base)
        if previous and (aim == "admission" or chance.randrange(TURNS_PER_SESSION) == 0):
            with server.client() as client:
                ok(client.delete(f"/v1/sessions/{session_of(previous)}"))
            previous = None
        trial = Trial(server, f"turn{len(trials)}", harnesses[base], previous)
        trial.aim, trial.base = aim, base
        trial.kill(aim, chance)
        trial.kill_again(chance, again)
        server.start()
        with server.client() as client:
            trial.finish(client)
        print(
            trial.name,
            base,
            f"aimed at {aim}, hit {trial.phase}, {trial.kills} kills",
            "right" if trial.right else trial.final,
        )
        trials.append(trial)
        latest[base] = trial.final
    with server.client() as client:
        for response in latest.values():
            ok(client.delete(f"/v1/sessions/{session_of(response)}"))
    assert_nothing_is_left(server)
    return trials


def test_a_kill_in_each_phase(start_server):
    def is_enough(trials):
        assert len(trials) < 16, "the kills keep missing a phase"
        return {trial.phase for trial in trials} >= set(PHASES)

    trials = kill_repeatedly(start_server(reconcile_seconds=1), PHASES, random.Random(SEED), is_enough)
    assert all(trial.right for trial in trials)


@pytest.mark.slow
@pytest.mark.timeout(4 * 3600)
def test_many_kills(start_server):
    """On four servers at once, since much of a trial is waiting. `KILLS` sets their number."""
    each, seen = int(os.environ.get("KILLS", 100)) / 4, set()

    def kills(trials):
        return sum(trial.kills for trial in trials)

    def is_enough(trials):
        seen.update((trial.base, trial.phase) for trial in trials)
        assert kills(trials) < each + 200, "the kills keep missing a phase"
        return kills(trials) >= each and seen >= {(base, phase) for base in BASES for phase in PHASES}

    def lane(server, seed):
        return kill_repeatedly(server, (*PHASES, "anywhere"), random.Random(seed), is_enough, again=5)

    servers = [start_server(reconcile_seconds=1) for _ in range(4)]
    with ThreadPoolExecutor(len(servers)) as threads:
        trials = [trial for done in threads.map(lane, servers, range(SEED, SEED + 4)) for trial in done]
    phases, right = Counter(trial.phase for trial in trials), sum(trial.right for trial in trials)
    print(f"{kills(trials)} kills. {right} of {len(trials)} turns were right. First kills by phase: {dict(phases)}")
    assert right == len(trials)
