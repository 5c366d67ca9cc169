"""What one caller may take of the server. `make bench` times the effect on the others."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from tests.benchmarks.loads import request_to
from tests.benchmarks.usage import peak_mib, reset_peak, resident_mib
from tests.faults.checks import GATED_TOOL, open_gate, wait_at_gate
from tests.protocol.checks import final_response, plugin, upload
from tests.support.client import eventually, ok, refusal, session_of, text_of
from tests.support.environments import Environment
from tests.support.server import Server

TOML = """
[tenants.other]
[limits]
open_requests = 40
keyless_open_requests = 2
buffered_bytes = "8MiB"
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory, provider):
    with Server(tmp_path_factory.mktemp("server"), provider, TOML) as started:
        yield started


@pytest.fixture(scope="module")
def long(server):
    return server.client().run("say {bytes:3000000}")


def stall(stack, server, path, count):
    for _ in range(count):
        request_to(stack, server, f"GET {path} HTTP/1.1\r\nauthorization: Bearer {server.key}\r\n".encode())


def growth(server):
    reset_peak(server.process.pid)
    before = resident_mib(server.process.pid)
    return lambda: peak_mib(server.process.pid) - before


def test_a_body_of_tiny_values_is_refused_unparsed_and_commas_in_text_are_not(server, client):
    grown = growth(server)
    for route in ("responses", "harnesses", "environments"):
        reply = client.post(f"/v1/{route}", content=b'{"input":[%s0]}' % (b"{}," * 10_000_000))
        assert "500000 JSON values" in refusal(reply, 413, "file_too_large")["message"]
    assert grown() < 100
    assert client.new_harness("codex", plugins=[plugin({"table.csv": "1,2,[3]\n" * 1_000_000})])


def test_what_a_task_or_a_harness_may_say_is_bounded(client):
    blob = ok(client.post("/v1/harnesses", json={"base": "codex", "skills": [skill("a")]}))["skills"][0]["blob"]
    for setting, reply in [
        ("input_text_bytes", client.post_task("x" * (4 << 20))),
        ("input_text_bytes", client.post_task("say a", instructions="x" * (4 << 20))),
        ("metadata_bytes", client.post_task("say a", metadata={"a": "x" * (256 << 10)})),
        ("metadata_bytes", client.post_task("say a", **{f"field{n}": 0 for n in range(30_000)})),
        (
            "package_bytes",
            client.post("/v1/harnesses", json={"base": "codex", "skills": [{"name": "a", "blob": blob}] * 500}),
        ),
    ]:
        assert f"limits.{setting}" in refusal(reply, 413, "file_too_large")["message"]


def skill(name):
    return {"name": name, "content": "x" * 1_000_000}


def test_a_head_that_never_ends_is_cut(server):
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)) as connection:
        connection.sendall(b"GET /v1/uhp HTTP/1.1\r\na: ")
        with pytest.raises(ConnectionError):
            for _ in range(100):
                connection.sendall(b"x" * 1_000_000)


@pytest.mark.parametrize("view", ["responses/{id}?stream=true", "sessions/{session}/turns"])
def test_readers_that_stop_hold_little_and_keep_no_other_tenant_waiting(server, client, long, view):
    other, grown = server.client(server.new_key("other")), growth(server)
    with ExitStack() as stack:
        stall(stack, server, "/v1/" + view.format(id=long["id"], session=session_of(long)), 39)
        assert text_of(other.run("say served")) == "served"
        assert grown() < 80
    with client.following(long) as events:
        assert final_response(events) == long


@pytest.mark.slow
def test_a_stalled_reader_is_cut_when_another_needs_its_memory(server, client, long):
    # Past the deltas every event has the whole text, so a reader holds that much wherever its socket fills up.
    with client.following(long) as events:
        last_delta = max(event["sequence_number"] for event in events if event["type"].endswith(".delta"))
    with ExitStack() as stack:
        stall(stack, server, f"/v1/responses/{long['id']}?stream=true&starting_after={last_delta}", 3)
        eventually(lambda: ok(client.get(f"/v1/responses/{long['id']}")) and "completing response" in server.log, 60)


def test_open_requests_are_capped_for_each_tenant(server, client):
    with ExitStack() as stack:
        feed = f"/v1/harnesses/{client.ready_made('codex')}/events"

        def refused():
            """A request that overtakes the last stream has it refused, so each try opens another."""
            stall(stack, server, feed, 1)
            return (reply := client.get("/v1/sessions")).is_error and reply

        stall(stack, server, feed, 59)
        reply = eventually(refused)
        assert refusal(reply, 429, "rate_limited")["detail"] == {"limit": "limits.open_requests"}
        ok(server.client(server.new_key("other")).get("/v1/sessions"))
    eventually(lambda: client.get("/v1/sessions").is_success)


def test_long_listings_come_whole_and_in_order(client):
    names = sorted([*(f"{'d' * 250}/{'e' * 250}/{n}" for n in range(700)), *map(str, range(700))])
    history = [{"role": role, "content": f"{n} " * 200} for n in range(150) for role in ("user", "assistant")]
    script = "run touch {0..699}; mkdir -p FOLDER; touch FOLDER/{0..699}".replace("FOLDER", f"{'d' * 250}/{'e' * 250}")
    response = client.run([*history, {"role": "user", "content": script}])
    reply = client.get(ok(client.post(f"/v1/sessions/{session_of(response)}/share"))["url"])
    assert reply.headers["transfer-encoding"] == "chunked"
    assert [file["filename"] for file in ok(reply)["files"]] == names == list(client.files(response))
    turns = ok(client.get(f"/v1/sessions/{session_of(response)}/turns"))["turns"]
    assert [turn["user"].split()[0] for turn in turns] == [*map(str, range(150)), "run"] and turns == ok(reply)["turns"]


@pytest.mark.slow
def test_callers_without_a_key_have_a_budget_of_their_own(start_server):
    server = start_server(limits__keyless_requests_per_minute=3)
    keyed, anyone = server.client(server.new_key("default")), httpx.Client(base_url=server.url, timeout=60)
    link = ok(keyed.post(f"/v1/sessions/{session_of(keyed.run('say a'))}/share"))["url"]
    for ask, usual in (
        (lambda: server.client("wrong").get("/v1/sessions"), 401),
        (lambda: anyone.get(link), 200),
        (lambda: anyone.get("/v1/shares/shr_wrong"), 404),
    ):
        replies = [ask() for _ in range(4)]
        assert [reply.status_code for reply in replies[:3]] == [usual] * 3
        assert refusal(replies[3], 429, "rate_limited")["detail"] == {"limit": "limits.keyless_requests_per_minute"}
        ok(keyed.get("/v1/sessions"))


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("audit?since=1", "since; it takes after, limit."),
        ("sessions/a/audit?limt=1", "did you mean limit?"),
        ("sessions/a/diff?Turn=1", "did you mean turn?"),
        ("sessions/a/workspace/a?before=1", "it takes none."),
        ("environments/runtimes?fumehood_bases=codex", "did you mean fumehood_base?"),
    ],
)
def test_an_unknown_query_parameter_of_ours_is_refused(client, path, words):
    assert words in refusal(client.get(f"/v1/{path}"), 400, "invalid_input")["message"]
    ok(client.get("/v1/sessions?of-a-later-version=1"))


SAVES = {
    "prompts": lambda client: client.post("/v1/harnesses", json={"base": "codex", "system_prompt": "x" * 200_000}),
    "skills": lambda client: client.post(
        "/v1/harnesses", json={"base": "codex", "skills": [{"name": "a", "content": "x" * 200_000}]}
    ),
    "metadata": lambda client: client.post_task("say a", metadata={"a": "x" * 200_000}, background=True),
}


@pytest.fixture(scope="module")
def small(tmp_path_factory, provider):
    names = (*SAVES, "names", "output", "empty")
    toml = "".join(
        f'[tenants.{name}]\nstored_bytes = "{"20kB" if name == "empty" else "700kB"}"\nconcurrent_tasks = 6\n'
        for name in names
    )
    with Server(tmp_path_factory.mktemp("server"), provider, toml) as started:
        yield lambda name: started.client(started.new_key(name))


@pytest.mark.parametrize("what", SAVES)
def test_saves_side_by_side_cannot_pass_stored_bytes(small, what):
    client = small(what)
    with ThreadPoolExecutor(5) as threads:
        replies = list(threads.map(lambda _: SAVES[what](client), range(5)))
    refused = [refusal(reply, 429, "quota_exhausted") for reply in replies if reply.is_error]
    assert 2 <= len(refused) < 5


@pytest.mark.slow
def test_empty_things_are_not_free(small):
    client = small("empty")
    assert upload(client, "a", b"").is_success and Environment(client, description="x" * 10_000)
    refusal(client.post("/v1/environments", json={"name": "b", "description": "x" * 10_000}), 429, "quota_exhausted")
    assert [upload(client, "n" * 200, b"").status_code for _ in range(30)][-1] == 429


@pytest.mark.slow
def test_file_names_count(small):
    client = small("names")
    response = client.run(f"run touch {'n' * 200}{{1..2000}}", status="failed")
    assert "stored_bytes" in response["error"]["message"] and not client.files(response)
    assert len(client.files(client.run("run rm *[1-9]", after=response))) == 200


@pytest.mark.slow
def test_turns_that_save_at_once_cannot_pass_stored_bytes(start_server):
    server = start_server(tenants__default__stored_bytes="60MB")
    client = server.client()
    tasks = [client.start(f"{GATED_TOOL}; head -c 40M /dev/urandom > a") for _ in range(3)]
    containers = [wait_at_gate(server, task) for task in tasks]
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(open_gate, containers))
    assert sorted(client.finished(task)["status"] for task in tasks) == ["completed", "failed", "failed"]
    assert sum(path.stat().st_size for path in server.data.glob("blobs/*/*")) < 60_000_000


@pytest.mark.slow
def test_a_turns_output_stops_at_stored_bytes(small):
    response = small("output").run("count 20000\nrun sleep 100", status=None)
    assert "stored_bytes" in json.dumps([response["error"], response["metadata"]])
