"""Many background tasks, on little room and through faults."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.checks import GATED_TOOL, wait_at_gate
from tests.support.client import eventually, ok, session_of, text_of, tool_output
from tests.support.server import FUMEHOOD
from tests.support.storage import Storage
from tests.webhooks.receiver import Receiver

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

TASKS, ROOM = 200, 4
DOWN_SECONDS = 60
WAITED = "fumehood_queued_seconds"
TASK_MS = """
    SELECT avg(ms) FROM
    (SELECT max(at_ms) - min(at_ms) AS ms FROM audit WHERE kind IN ('sandbox_start', 'task_end') GROUP BY chain)
"""


def test_every_task_completes_and_is_announced_through_two_kills(start_server):
    def count(condition):
        return server.query(f"SELECT count(*) FROM responses WHERE tenant = 'default' AND {condition}")[0][0]

    def until_ended(share):
        eventually(lambda: count("status != 'in_progress'") >= TASKS * share, 1500)

    with Receiver() as receiver:
        # The first tenant may fill the host, so the second has no share that is kept for it.
        toml = f"{receiver.toml}\n[tenants.default]\nconcurrent_tasks = {TASKS}\n[tenants.other]\n"
        server = start_server(toml, capacity__sandboxes=ROOM)
        client, other = server.client(), server.client(server.new_key("other"))
        receiver.register(client)
        with ThreadPoolExecutor(8) as threads:
            tasks = list(threads.map(client.start, (f"run echo {n} >> runs; cat runs" for n in range(TASKS))))

        until_ended(0.1)
        late = other.start("say second tenant")
        not_yet_started = {
            session for (session,) in server.query("SELECT session_id FROM queue WHERE tenant = 'default'")
        }
        late = other.finished(late)
        assert text_of(late) == "second tenant"

        receiver.status, down_since = 503, time.monotonic()
        for share in (0.3, 0.6):
            until_ended(share)
            server.kill()
            server.start()
        eventually(lambda: time.monotonic() > down_since + DOWN_SECONDS, 2 * DOWN_SECONDS)
        receiver.status = 200
        until_ended(1)

        ended = [ok(client.get(f"/v1/responses/{task['id']}")) for task in tasks]
        assert [(each["status"], tool_output(each).split()) for each in ended] == [
            ("completed", [str(number)]) for number in range(TASKS)
        ]
        # Only tasks that had been called already went before the second tenant's: at most one for each place.
        starts = dict(server.query("SELECT chain, min(at_ms) FROM audit WHERE kind = 'sandbox_start' GROUP BY chain"))
        assert (
            sum(starts[session] < starts[session_of(late)] for session in not_yet_started)
            <= ROOM
            < len(not_yet_started)
        )
        [(each_ms,)] = server.query(TASK_MS)
        print(f"The second tenant waited {late['metadata'].get(WAITED, 0)} s. A task took {each_ms / 1000:.1f} s.")
        eventually(lambda: {event.data.id for event in receiver.events} == {task["id"] for task in tasks}, 600)
        assert {event.type for event in receiver.events} == {"response.completed"}
        assert not receiver.rejected


@pytest.fixture
def storage():
    with Storage() as running:
        yield running


def test_a_replica_with_room_takes_what_another_accepted(storage, start_server):
    site = storage.new_site() | {"api_key": "one-key-for-both", "lease_seconds": 5, "capacity__sandboxes": 1}
    first = start_server(**site)
    here = first.client(site["api_key"])
    earlier = here.run("write note.txt kept")
    wait_at_gate(first, here.start(GATED_TOOL))
    tasks = [here.start("read note.txt", after=earlier), here.start("run echo new")]
    assert [task["metadata"]["fumehood_queue_position"] for task in tasks] == [1, 2]
    start_server(**site)
    assert [tool_output(here.finished(task)).strip() for task in tasks] == ["kept", "new"]


def test_commands_wait_out_every_limit(start_server):
    toml = "[queue]\ntasks_per_user = 2\n[tenants.default]\nrequests_per_minute = 30\n"
    server = start_server(toml, capacity__sandboxes=1, limits__open_requests=2)
    options = {"cwd": server.folder, "env": server.environment, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    commands = [subprocess.Popen([FUMEHOOD, "run", f"say {number}"], text=True, **options) for number in range(6)]
    outputs = [command.communicate(timeout=600) for command in commands]
    assert [(command.returncode, out) for command, (out, _) in zip(commands, outputs, strict=True)] == [
        (0, f"{number}\n") for number in range(6)
    ]
    assert any("Waiting to ask again" in notes for _, notes in outputs)
    assert server.query("SELECT count(*) FROM responses") == [(6,)]
