"""From a key pressed in a terminal that runs `fumehood sessions shell`, to its echo from bash in the sandbox."""

import time
from statistics import quantiles

from tests.benchmarks.timing import PROMPT, settle, timed_task
from tests.inside.support import Terminal
from tests.support.client import session_of

TARGET_MS = 20
KEYS_PER_ROUND, TYPING_SECONDS = 5, 0.06


def keystrokes(start_server, baseline, base, rounds, add):
    with start_server() as server, server.client() as client:
        response = timed_task(client, PROMPT, client.ready_made(base)).response
        with Terminal(server, "shell", session_of(response)) as terminal:
            terminal.expect("agent@sandbox:/workspace$ ")
            settle()
            _type(terminal, rounds, "A keystroke's echo, between turns", add)
            client.wait_for(client.start("count 100000 slowly", after=response), "response.output_text.delta")
            _type(terminal, rounds, "A keystroke's echo, while a turn streams", add)


def _type(terminal, rounds, name, add):
    samples = []
    for _ in range(rounds * KEYS_PER_ROUND):
        time.sleep(TYPING_SECONDS)
        start = time.perf_counter()
        terminal.type("x")
        terminal.expect("x")
        samples.append(time.perf_counter() - start)
        add(name, TARGET_MS, samples[-1])
    add(f"{name}: p95", TARGET_MS, quantiles(samples, n=20)[-1])
