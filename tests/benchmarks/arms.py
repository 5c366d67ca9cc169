"""Each function measures some rows of the table, taking the server's arm and the baseline's in turn."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise
from statistics import median

from tests.benchmarks import timing
from tests.benchmarks.appends import appends
from tests.benchmarks.bystander import bystander
from tests.benchmarks.chat import chat
from tests.benchmarks.console import console
from tests.benchmarks.interfaces import interfaces
from tests.benchmarks.keystrokes import keystrokes
from tests.benchmarks.large_site import large_site
from tests.benchmarks.memories import memories
from tests.benchmarks.model_calls import model_calls
from tests.benchmarks.repositories import diff, gateway
from tests.benchmarks.sites import multiply
from tests.benchmarks.streaming import streaming
from tests.benchmarks.timing import AT_ONCE, DELTAS, PROMPT, delete, quietly, settle, timed_task, warmed
from tests.benchmarks.trees import checkpoints, crowd, environments, large_file, waking
from tests.benchmarks.usage import cpu_seconds, resident_mib
from tests.benchmarks.writes import writes
from tests.support.client import eventually

SMALL_WORKSPACE = "run for n in $(seq 20); do head -c 5000 /dev/urandom > file$n; done"
LIVE_SESSIONS = 50
STREAMING_TURNS, STREAMED = 12, "count 600 slowly"
# First text and completion against the bare CLI's.
NEW_SESSION = {"claude-code": (0.4, 0.6), "codex": (0.65, 0.8)}
FOLLOW_UP = {"claude-code": (0.25, 0.45), "codex": (0.5, 0.65)}


def turns(start_server, baseline, base, rounds, add):
    with start_server(pool__size=2) as server:
        client, harness = warmed(server, base)
        for _ in range(rounds):
            ours, bare = quietly(timed_task, client, PROMPT, harness), quietly(baseline.run, PROMPT)
            add("New session, warm: first text", NEW_SESSION[base][0], ours.first_text, bare["first_text"])
            add("New session, warm: completion", NEW_SESSION[base][1], ours.end, bare["end"])
            next_turn = quietly(timed_task, client, PROMPT, after=ours.response)
            resumed = quietly(baseline.run, PROMPT, resume=True)
            add("Follow-up: first text", FOLLOW_UP[base][0], next_turn.first_text, resumed["first_text"])
            add("Follow-up: completion", FOLLOW_UP[base][1], next_turn.end, resumed["end"])
            add("Cancel to terminal event", 0.45, quietly(timing.timed_cancel, client, ours.response).end, bare["end"])
            delete(client, ours)


def parked(start_server, baseline, base, rounds, add):
    with start_server(pool__size=2, sandbox__park_after_seconds=0.2) as server:
        client, harness = warmed(server, base)
        for _ in range(min(rounds, 15)):
            first = timed_task(client, SMALL_WORKSPACE, harness)
            server.wait_until_parked(first.response)
            ours = quietly(timed_task, client, PROMPT, after=first.response)
            baseline.run(PROMPT)
            add(
                "Parked session: first text",
                1.2,
                ours.first_text,
                quietly(baseline.run, PROMPT, resume=True)["first_text"],
            )
            delete(client, ours)


def cold(start_server, baseline, base, rounds, add):
    with start_server(pool__size=0) as server:
        client, harness = warmed(server, base)
        for _ in range(min(rounds, 15)):
            ours = quietly(timed_task, client, PROMPT, harness)
            delete(client, ours)
            bare = quietly(baseline.container_start) + quietly(baseline.run, PROMPT)["first_text"]
            add("Empty pool: first text", 1.4, ours.first_text, bare)


def burst(start_server, baseline, base, rounds, add):
    with start_server(pool__size=AT_ONCE, pool__harnesses=1) as server:
        client, harness = warmed(server, base)
        baseline.run(PROMPT, copies=AT_ONCE)
        for _ in range(min(rounds, 3)):
            eventually(lambda: settle() or len(server.containers()) >= AT_ONCE, 120)
            seconds, timings = quietly(timing.timed_burst, client, harness)
            delete(client, *timings)
            add("10 tasks at once, pool of 10", 1.0, seconds, quietly(baseline.run, PROMPT, copies=AT_ONCE)["end"])


def deltas(start_server, baseline, base, rounds, add):
    with start_server(pool__size=1) as server:
        client, harness = warmed(server, base)
        for _ in range(min(rounds, 5)):
            ours, bare = quietly(timed_task, client, DELTAS, harness), quietly(baseline.run, DELTAS)
            assert min(ours.events, bare["texts"]) >= 20_000
            add("20,000 deltas", 1.5, ours.end, bare["end"])
            delete(client, ours)


def events(start_server, baseline, base, rounds, add):
    """Only the time in which all the turns stream counts, so their starts and checkpoints do not."""
    if base != "claude-code":
        return
    with start_server(pool__size=0) as server, ThreadPoolExecutor(STREAMING_TURNS) as threads:
        client, harness = warmed(server, base)
        running = [threads.submit(timed_task, client, STREAMED, harness) for _ in range(STREAMING_TURNS)]
        readings = []
        while wait(running, timeout=3).not_done:
            readings.append((time.perf_counter(), cpu_seconds(server.process.pid)))
        arrivals = [task.result().deltas for task in running]
    first, last = max(times[0] for times in arrivals), min(times[-1] for times in arrivals)
    spans = list(pairwise(reading for reading in readings if first < reading[0] < last))
    assert spans, "the turns did not stream at the same time"
    for (start, cpu_before), (end, cpu_after) in spans:
        count = sum(start <= moment < end for times in arrivals for moment in times)
        add("12 streaming turns: server's CPU for an event", 800, (cpu_after - cpu_before) / count * 1e6, unit="µs")
        add("12 streaming turns: events of each", None, count / (end - start) / STREAMING_TURNS, unit="a second")


def memory(start_server, baseline, base, rounds, add):
    with start_server(pool__size=2) as server:
        client, harness = warmed(server, base)
        add("Server, idle", 160, quietly(resident_mib, server.process.pid), unit="MiB")
        sessions = [timed_task(client, SMALL_WORKSPACE, harness) for _ in range(LIVE_SESSIONS)]
        assert len(server.query("SELECT 1 FROM sandboxes")) == LIVE_SESSIONS
        add("Server, 50 live sessions", 250, quietly(resident_mib, server.process.pid), unit="MiB")
        for session in sessions[:5]:
            add("Agent", 20, resident_mib(server.container_of(session.response).attrs["State"]["Pid"]), unit="MiB")


def size(start_server, baseline, base, rounds, add):
    """Here the baseline is the same server with a tenth of the data."""
    with start_server(pool__size=0) as large, start_server(pool__size=0) as small:
        sites = []
        for server, responses, length in ((large, 100_000, 200), (small, 10_000, 20)):
            client, harness = warmed(server, base)
            last = timed_task(client, PROMPT, harness)
            multiply(server, last.response, responses)
            for _ in range(length - 1):
                last = timed_task(client, PROMPT, after=last.response)
            sites.append((server, client, harness, last.response))
        for _ in range(rounds):
            listings, shares = [], []
            for server, client, harness, last in sites:
                paths = ["/v1/sessions?limit=100", f"/v1/sessions?limit=100&harness={harness}"] * 5
                listings.append(median(timing.timed_get(client, path) for path in paths))
                before = quietly(cpu_seconds, server.process.pid)
                timed_task(client, PROMPT, after=last)
                time.sleep(0.3)  # The audit record is written just after.
                shares.append(cpu_seconds(server.process.pid) - before)
            add("Ten times the size: listing", 1.5, *listings)
            add("Ten times the size: server's CPU for a turn", 1.5, *shares)


_ARMS = (turns, parked, cold, burst, deltas, events, streaming, appends, writes, memory, size)
_ARMS += (waking, checkpoints, large_file, environments, crowd)
_ARMS += (gateway, diff, model_calls, large_site, keystrokes, chat, memories, console, interfaces, bystander)
ARMS = {arm.__name__: arm for arm in _ARMS}
