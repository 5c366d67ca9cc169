"""The server gives back what a session took."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.conftest import BASES
from tests.faults.checks import assert_nothing_is_left, numbers, read_file
from tests.support.client import TERMINAL, eventually, ok, session_of, text_of

WARM_UP_SESSIONS, SESSIONS = 20, 200
AT_ONCE = 3


def five_tasks(server, number):
    with server.client() as client:
        first = client.run(f"write note.txt {number}", harness=client.ready_made(BASES[number % len(BASES)]))
        assert read_file(client, first, "note.txt") == str(number).encode()
        with client.streaming("count 200", after=first) as events:
            [streamed] = [event["response"] for event in events if event["type"] in TERMINAL]
        assert text_of(streamed) == numbers(200)
        background = client.finished(client.start("read note.txt", after=streamed))
        assert text_of(background) == str(number)
        with client.streaming("think of leaving\nsay nobody is listening", after=background) as events:
            dropped = next(events)["response"]
        assert client.finished(dropped)["status"] == "completed"
        last = client.start("say waiting\nstall 60", after=dropped)
        client.wait_for(last, "response.output_text.delta")
        ok(client.post(f"/v1/responses/{last['id']}/cancel"))
        assert client.finished(last)["status"] == "cancelled"
        return session_of(last)


def use_and_delete(server, sessions):
    with ThreadPoolExecutor(AT_ONCE) as threads:
        ids = list(threads.map(lambda number: five_tasks(server, number), range(sessions)))
    with server.client() as client:
        for session_id in ids:
            ok(client.delete(f"/v1/sessions/{session_id}"))
    assert_nothing_is_left(server)


def footprint(server):
    """Resident memory in MiB, and open descriptors."""
    process = Path(f"/proc/{server.process.pid}")
    kib = int(re.search(r"VmRSS:\s*(\d+)", (process / "status").read_text())[1])
    return round(kib / 1024, 1), len(list((process / "fd").iterdir()))


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_a_thousand_tasks_leave_nothing_behind(start_server):
    # With room for eight sandboxes, most sessions are parked before they are deleted.
    server = start_server(capacity__sandboxes=8, capacity__wait_seconds=90, reconcile_seconds=2)
    use_and_delete(server, WARM_UP_SESSIONS)
    warm_memory, warm_descriptors = footprint(server)
    use_and_delete(server, SESSIONS)
    memory, descriptors = footprint(server)
    print(f"Memory: {warm_memory} MiB, then {memory}. Descriptors: {warm_descriptors}, then {descriptors}.")
    assert memory <= 1.1 * warm_memory
    eventually(lambda: footprint(server)[1] <= 1.1 * warm_descriptors)
