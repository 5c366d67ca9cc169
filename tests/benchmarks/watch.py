"""python -m tests.benchmarks.watch URL KEY BASE MODEL

A tenant that streams and reads, and prints when each of its waits ended and how long it was. It is a process of its
own, so that making the load does not hold it up.
"""

import sys
import threading
import time

from tests.support.client import Client, ok, session_of

PACE_SECONDS = 0.05  # Of `count slowly`.


def report(since, less=0.0):
    now = time.monotonic()
    sys.stdout.write(f"{now} {now - since - less}\n")
    sys.stdout.flush()
    return now


def read(client, path):
    while True:
        since = time.monotonic()
        ok(client.get(path))
        report(since)
        time.sleep(PACE_SECONDS)


def main(url, key, base, model):
    with (
        Client(url, key) as client,
        client.streaming("count 100000 slowly", harness=client.ready_made(base), model=model) as events,
    ):
        path = f"/v1/sessions/{session_of(next(events)['response'])}"
        deltas = (event for event in events if event["type"] == "response.output_text.delta")
        next(deltas)
        threading.Thread(target=read, args=(client, path), daemon=True).start()
        last = time.monotonic()
        for _ in deltas:
            last = report(last, PACE_SECONDS)


main(*sys.argv[1:])
