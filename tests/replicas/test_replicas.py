"""Two servers on one PostgreSQL database, one bucket and one engine."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.client import TERMINAL, eventually, ok, parse_events, refusal, session_of, text_of
from tests.support.storage import Storage

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

TOOL_STARTED = "response.function_call_arguments.done"
COUNTED = "".join(f"{number}\n" for number in range(1, 41))


@pytest.fixture(scope="module")
def storage():
    with Storage() as running:
        yield running


@pytest.fixture
def start_pair(storage, start_server):
    def start(toml="", **settings):
        site = storage.new_site() | {"api_key": "one-key-for-both-replicas", "lease_seconds": 5} | settings
        pair = start_server(toml, **site), start_server(toml, **site)
        for server in pair:
            server.key = site["api_key"]
        return pair

    return start


def at_once(*calls):
    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(lambda call: call(), calls))


def test_either_replica_answers_for_a_session(start_pair):
    first, second = start_pair(reconcile_seconds=1)
    here, there = first.client(), second.client()
    harness = there.ready_made("claude-code")
    with there.stream("GET", f"/v1/harnesses/{harness}/events") as feed:
        running = here.start("write a.txt kept\nrun sleep 300", harness=harness)
        assert next(parse_events(feed))["response_id"] == running["id"]
    with there.following(running) as events:
        seen = []
        for event in events:
            seen.append(event)
            if "sleep 300" in event.get("arguments", ""):
                refusal(there.post_task("say no", after=running), 409, "session_busy")
                ok(there.post(f"/v1/responses/{running['id']}/cancel"))
    assert [event["sequence_number"] for event in seen] == list(range(len(seen)))
    assert seen[-1]["response"]["status"] == "cancelled"

    last = here.run("run setsid sleep 987 >/dev/null 2>&1 & echo unsaved > /tmp/scratch", after=running)
    container = first.container_of(last)
    for client in (there, here, there):
        last = client.run("run cat a.txt /tmp/scratch; pgrep -c -f '^sleep 987'", after=last)
        assert text_of(last).split() == ["keptunsaved", "1"]
    assert [each.id for each in first.containers()] == [container.id]

    running = there.start("run sleep 300", after=last)
    here.wait_for(running, TOOL_STARTED)
    ok(here.delete(f"/v1/sessions/{session_of(last)}"))
    refusal(there.get(f"/v1/responses/{running['id']}"), 404, "response_not_found")
    assert first.containers() == []
    assert first.command("audit", "verify").returncode == 0


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_a_turn_outlives_its_replica(start_pair, base, how):
    owner, other = start_pair()
    client = other.client()
    running = owner.client().start(
        "run echo ran >> runs.txt; sleep 2\ncount 40 slowly", harness=client.ready_made(base)
    )
    seen = []
    with client.following(running) as events:
        for event in events:
            seen.append(event)
            if event["type"] == (TOOL_STARTED if base == "codex" else "response.output_text.delta"):
                owner.stop(how)
    assert [event["sequence_number"] for event in seen] == list(range(len(seen)))
    assert [event["type"] for event in seen if event["type"] in TERMINAL] == ["response.completed"]
    assert text_of(seen[-1]["response"]).strip() == COUNTED.strip()
    assert client.download(client.files(running)["runs.txt"]) == b"ran\n"


def test_a_paused_owner_wakes_up_unable_to_write(start_pair):
    owner, other = start_pair()
    client = other.client()
    running = owner.client().start("run sleep 2\ncount 40 slowly")
    client.wait_for(running, TOOL_STARTED)
    owner.process.send_signal(signal.SIGSTOP)
    try:
        finished = client.finished(running)
        container = other.container_of(finished)

        def stored():
            ok(client.get(f"/v1/sessions/{session_of(finished)}/audit"))  # Flushes what the adopter has yet to write.
            tables = ("responses", "events", "sessions", "sandboxes", "leases", "blobs", "tokens", "audit", "plans")
            return {table: sorted(map(repr, other.query(f"SELECT * FROM {table}"))) for table in tables}

        before = stored()
    finally:
        owner.process.send_signal(signal.SIGCONT)
    assert owner.process.wait(120) != 0
    assert "the others have taken over" in owner.log
    assert stored() == before
    assert (finished["status"], text_of(finished).strip()) == ("completed", COUNTED.strip())
    assert text_of(client.run("say still here", after=finished)) == "still here"
    assert other.container_of(finished).id == container.id


def test_a_repeat_on_the_other_replica_runs_nothing_twice(start_pair):
    clients = [server.client() for server in start_pair()]

    def both(request):
        return at_once(*(lambda client=client: request(client) for client in clients))

    one, two = map(
        ok, both(lambda client: client.post_task("run echo ran >> runs", headers={"idempotency-key": "new"}))
    )
    assert one == two
    again = {"after": one, "headers": {"idempotency-key": "next"}}
    one, two = map(ok, both(lambda client: client.post_task("run echo ran >> runs; cat runs", **again)))
    assert one == two
    assert text_of(one).split() == ["ran", "ran"]

    replies = both(lambda client: client.post_task("run sleep 300", after=one, background=True))
    assert sorted(reply.status_code for reply in replies) == [200, 409]

    key = {"idempotency-key": "harness"}
    created = both(lambda client: client.post("/v1/harnesses", json={"base": "codex"}, headers=key))
    assert ok(created[0]) == ok(created[1])
    url, match = f"/v1/harnesses/{ok(created[0])['id']}", {"if-match": created[0].headers["etag"]}
    edits = both(lambda client: client.put(url, json={"name": str(id(client))}, headers=match))
    assert sorted(reply.status_code for reply in edits) == [200, 412]


def test_budgets_hold_across_replicas(start_pair):
    day = 40_000
    toml = "[tenants.default]\nconcurrent_tasks = 1\n[tenants.rate]\nrequests_per_minute = 4\n"
    toml += f"[tenants.day]\ntokens_per_day = {day}"
    pair = start_pair(toml)
    pair[0].client().start("run sleep 300")
    assert refusal(pair[1].client().post_task("say hi"), 429, "rate_limited")["detail"] == {"limit": "concurrent_tasks"}

    key = pair[0].new_key("rate")
    assert [server.client(key).get("/v1/sessions").status_code for server in pair * 3] == [200] * 4 + [429] * 2

    key, endless = pair[0].new_key("day"), "\n".join(["run true"] * 20)
    ended = at_once(*(lambda server=server: server.client(key).run(endless, status="incomplete") for server in pair))
    assert {response["metadata"]["fumehood_limit"] for response in ended} == {"tokens_per_day"}
    used = sum(response["usage"]["total_tokens"] for response in ended if response["usage"])
    assert day / 2 < used <= day
    assert eventually(lambda: pair[1].query("SELECT tokens FROM tokens WHERE tenant = 'day'")) == [(used,)]
