"""Clients that do not read, and more work than there is room for."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.faults.checks import GATED_TOOL, ending_of, open_gate, wait_at_gate
from tests.support.client import eventually, ok, refusal, session_of, text_of, tool_output

MIB = 1 << 20


def resident_bytes(server):
    return 1024 * int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])


def stalled_reader(server, response):
    """A connection that has asked for the stream, and has read only the start of the answer."""
    reader = socket.socket()
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    reader.connect(("127.0.0.1", urlsplit(server.url).port))
    head = f"GET /v1/responses/{response['id']}?stream=true HTTP/1.1\r\nHost: localhost\r\n"
    reader.sendall(f"{head}Authorization: Bearer {server.key}\r\n\r\n".encode())
    assert reader.recv(12) == b"HTTP/1.1 200"
    return reader


def test_a_client_that_stops_reading_holds_up_nobody(server, client):
    size = 3 * MIB  # Five events repeat the text, which is more than a connection's buffers hold.
    roomy = "claude-sonnet-5-6"  # Its window holds that much.
    with client.streaming(f"say {{bytes:{size}}}", model=roomy) as unread:
        response = next(unread)["response"]
        final = client.finished(response)
        assert len(text_of(final)) == size
        assert text_of(client.run("say next", after=final, model=roomy)) == "next"
        assert list(unread)[-1]["response"] == final


@pytest.mark.slow
def test_stalled_readers_cost_bounded_memory(start_server):
    server, readers = start_server(), 40
    words = "say " + "{bytes:2000} " * 2000

    def talk(previous, stalled):
        with ExitStack() as stack:
            response = client.start(f"{GATED_TOOL}\n{words}", after=previous)
            container = wait_at_gate(server, response)
            for _ in range(stalled):
                stack.enter_context(stalled_reader(server, response))
            open_gate(container)
            assert ending_of(client, response)["status"] == "completed"
            return resident_bytes(server)

    with server.client() as client:
        alone = talk(None, 0)
        crowded = talk(None, readers)
    [(log_bytes,)] = server.query("SELECT sum(length(lines)) / 2 FROM events")
    print(f"A log of {log_bytes / MIB:.0f} MiB; {(crowded - alone) / readers / MIB:.1f} MiB for each stalled reader")
    assert log_bytes > 16 * MIB
    assert crowded - alone < readers * 3 * MIB


def test_at_capacity_a_task_is_told_when_to_retry(start_server):
    server = start_server(capacity__sandboxes=1, capacity__wait_seconds=0.3)
    with server.client() as client:
        running = client.start(GATED_TOOL)
        reply = client.post_task("say refused", headers={"idempotency-key": "once"})
        assert "capacity" in refusal(reply, 503, "harness_unavailable")["message"]
        assert int(reply.headers["retry-after"]) > 0
        assert [session["id"] for session in ok(client.get("/v1/sessions"))["sessions"]] == [session_of(running)]
        assert len(server.containers()) == 1
        ok(client.delete(f"/v1/sessions/{session_of(running)}"))
        assert text_of(client.run("say accepted", headers={"idempotency-key": "once"})) == "accepted"


@pytest.mark.slow
def test_the_longest_idle_session_is_parked_for_room(start_server):
    server = start_server(capacity__sandboxes=2, capacity__wait_seconds=90)
    with server.client() as client:
        older, newer = client.run("say older"), client.run("write note.txt kept")
        older = client.run("say used again", after=older)
        third = client.run("say third")
        assert [bool(server.container_of(each)) for each in (older, newer, third)] == [True, False, True]
        assert tool_output(client.run("read note.txt", after=newer)).strip() == "kept"
        assert [bool(server.container_of(each)) for each in (older, newer, third)] == [False, True, True]


@pytest.mark.slow
def test_a_crowd_takes_turns_within_capacity(start_server):
    server = start_server(capacity__sandboxes=2, capacity__wait_seconds=240, pool__size=1)

    def two_turns(number):
        with server.client(timeout=280) as client:
            return tool_output(client.run("read note.txt", after=client.run(f"write note.txt {number}"))).strip()

    with ThreadPoolExecutor(6) as threads:
        sessions = [threads.submit(two_turns, number) for number in range(6)]
        counts = []
        eventually(lambda: counts.append(len(server.containers())) or all(each.done() for each in sessions), 280)
    assert [each.result() for each in sessions] == list("012345")
    assert max(counts) == 2
