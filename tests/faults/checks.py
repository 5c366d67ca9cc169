"""What must hold of a turn and of a server, whatever happened to them."""

import threading
from contextlib import suppress

import httpx

from tests.support.client import TERMINAL, eventually, ok, session_of

# A tool that ends when the test says so, and that counts its own runs.
GATED_TOOL = "run echo ran >> runs; touch /tmp/waiting; while [ ! -e /tmp/go ]; do sleep 0.05; done; echo through"


def wait_at_gate(server, response):
    """Returns the container, once the tool of `GATED_TOOL` runs in it."""
    container = eventually(lambda: server.container_of(response), 90)
    eventually(lambda: container.exec_run(["test", "-e", "/tmp/waiting"]).exit_code == 0, 90)
    return container


def open_gate(container):
    assert container.exec_run(["touch", "/tmp/go"]).exit_code == 0


def wait_until_saved(server, response):
    """Until a new session has its first checkpoint."""
    query = "SELECT 1 FROM sessions WHERE id = ? AND workspace IS NOT NULL"
    eventually(lambda: server.query(query, session_of(response)), 90)


def numbers(last):
    """What `count` says."""
    return "".join(f"{number}\n" for number in range(1, last + 1))


def read_file(client, response, name):
    return client.download(client.files(response)[name])


def ending_of(client, response, seen=()):
    """The final response, after checking its whole log against the events that a client had `seen`."""
    with client.following(response) as stream:
        events = list(stream)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert [event for event in events if event["type"] in TERMINAL] == events[-1:]
    assert list(seen) == events[: len(seen)]
    final = events[-1]["response"]
    assert ok(client.get(f"/v1/responses/{response['id']}")) == final
    done = {event["output_index"]: event["item"] for event in events if event["type"] == "response.output_item.done"}
    assert [done[index] for index in sorted(done)] == final["output"]
    assert len(done) == sum(event["type"] == "response.output_item.added" for event in events)
    return final


def interruption(response):
    assert response["status"] == "failed", response
    detail = response["error"]["detail"]
    assert detail and detail["reason"] == "interrupted", response["error"]
    return detail["workspace"], detail["effects_may_repeat"]


def stored_content(server):
    return {(path.parent.name, path.name) for path in (server.data / "blobs").glob("*/*")}


def unrecorded_content(server):
    return stored_content(server) - set(server.query("SELECT owner, name FROM blobs"))


def assert_nothing_is_left(server):
    """For a server without a pool, whose sessions have all been deleted."""
    eventually(lambda: not server.containers() and not stored_content(server), 90)
    for table in ("sessions", "sandboxes", "responses", "plans", "progress", "events", "files", "blobs", "charges"):
        assert server.query(f"SELECT count(*) FROM {table}") == [(0,)], table


class Listener(threading.Thread):
    """Streams a task into `events`, until its end or the server's."""

    def __init__(self, server, prompt, **fields):
        super().__init__(daemon=True)
        self.events = []
        self._server, self._prompt, self._fields = server, prompt, fields
        self.start()

    def run(self):
        with (
            suppress(httpx.TransportError),
            self._server.client() as client,
            client.streaming(self._prompt, **self._fields) as events,
        ):
            for event in events:
                self.events.append(event)

    @property
    def response(self):
        return eventually(lambda: self.events, 90)[0]["response"]

    def count(self, kind):
        return sum(event["type"] == f"response.{kind}" for event in self.events)
