"""The client's side of each measurement. It works against any UHP server whose provider is the scripted model."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.client import TERMINAL, ok

PROMPT = "say The quick brown fox jumps over the lazy dog."
DELTAS = "count 20000"
AT_ONCE = 10
DELTA = "response.output_text.delta"


@dataclass
class Timing:
    """Seconds from the POST."""

    first_text: float = 0
    end: float = 0
    last: dict = field(default_factory=dict)  # Of each type of event.
    events: int = 0
    deltas: list = field(default_factory=list)  # When each came, by `time.perf_counter`.
    response: dict | None = None


def timed_task(client, text, harness=None, after=None, *, cancel_at=None, branch=False, environment=None):
    """With `cancel_at`, `end` counts from a cancel that is sent a moment after that event."""
    body = {"input": text, "stream": True}
    body |= {"previous_response_id": after["id"]} if after else {"metadata": {"harness_id": harness}}
    body |= {"branch": True} if branch else {}
    if environment:
        body["metadata"]["environment"] = environment
    timing, start = Timing(), time.perf_counter()
    with client.stream("POST", "/v1/responses", json=body) as reply, ThreadPoolExecutor(1) as beside:
        assert reply.status_code == 200, reply.read()
        for line in reply.iter_lines():
            if not line.startswith("data:"):
                continue
            # As in the baseline's arm, a delta is recognised without being parsed.
            event = {"type": DELTA} if f'"{DELTA}"' in line else json.loads(line[5:])
            now = time.perf_counter() - start
            timing.last[event["type"]], timing.events = now, timing.events + 1
            timing.response = event.get("response") or timing.response
            if event["type"] == DELTA:
                timing.first_text = timing.first_text or now
                timing.deltas.append(start + now)
            elif event["type"] == cancel_at:
                time.sleep(0.5)
                start = time.perf_counter()
                beside.submit(client.post, f"/v1/responses/{timing.response['id']}/cancel")
            elif event["type"] in TERMINAL:
                timing.end = now
    assert timing.response["status"] == ("cancelled" if cancel_at else "completed"), timing.response["error"]
    return timing


def timed_cancel(client, after):
    return timed_task(client, "run sleep 60", after=after, cancel_at="response.function_call_arguments.done")


def timed_burst(client, harness, count=AT_ONCE):
    start = time.perf_counter()
    with ThreadPoolExecutor(count) as threads:
        timings = list(threads.map(lambda _: timed_task(client, PROMPT, harness), range(count)))
    return time.perf_counter() - start, timings


def timed_get(client, path):
    start = time.perf_counter()
    ok(client.get(path))
    return time.perf_counter() - start


def delete(client, *timings):
    for timing in timings:
        client.delete(f"/v1/sessions/{timing.response['metadata']['session_id']}").raise_for_status()


def quietly(measure, *arguments, **options):
    settle()
    return measure(*arguments, **options)


def warmed(server, base):
    """A client, and a harness that has been used, as those in the pool have."""
    client = server.client(timeout=600)
    delete(client, timed_task(client, PROMPT, harness := client.ready_made(base)))
    return client, harness


def settle(patience=20):
    """Waits for this machine to be quiet, so that no arm pays for what the last one left running."""

    def ticks():
        user, nice, system, idle = map(int, Path("/proc/stat").read_text().split()[1:5])
        return user + nice + system, idle

    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        before = ticks()
        time.sleep(0.35)
        busy, idle = (after - earlier for after, earlier in zip(ticks(), before, strict=True))
        if busy < 0.1 * idle:
            return
