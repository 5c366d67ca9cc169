"""Keys, a tenant's own provider keys, and each budget."""

import json
import re
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from orchestrator.settings.server import Settings
from orchestrator.store.site import open_store
from orchestrator.tenants import keys
from tests.security.scripts import model_call, run
from tests.support.client import eventually, ok, refusal, session_of, text_of
from tests.support.server import Server

BUDGET = 150_000
CALL_TOKENS = 20_000
TENANTS = f"""
    [tenants.acme]
    [tenants.own-key]
    own_keys_only = true
    provider_keys = {{ anthropic = "the-tenants-own-provider-key" }}
    [tenants.one-task]
    concurrent_tasks = 1
    [tenants.three-requests]
    requests_per_minute = 3
    [tenants.small-store]
    stored_bytes = "1MiB"
    [tenants.small-workspace]
    stored_bytes = "1MiB"
    [tenants.per-task]
    tokens_per_task = {BUDGET}
"""
WAIT = "run sleep 100"


def as_tenant(server, tenant):
    """Quicker than the command, which has its own test."""
    with closing(open_store(Settings(data_dir=server.data))) as store, store.db.transaction() as tx:
        return server.client(keys.create(tx, tenant, "")[1])


def model_calls(api, response):
    entries = ok(api.get(f"/v1/sessions/{session_of(response)}/audit"))["data"]
    return [entry for entry in entries if entry["kind"] == "model_call"]


def spent(calls):
    return sum(call["input_tokens"] + call["output_tokens"] for call in calls)


def costly_call(instruction, mark="", **fields):
    """Its padding is made in the sandbox, and costs CALL_TOKENS at four bytes a token."""
    call = model_call(f"{instruction}\n{mark} PADDING", **fields)
    return call.replace("PADDING", f"'$(printf %0{4 * CALL_TOKENS}d 0)'") + " >/dev/null"


def ran_out(response, limit):
    assert (response["status"], response["incomplete_details"]) == ("incomplete", {"reason": "quota_exhausted"})
    assert response["metadata"]["fumehood_limit"] == limit


def upload(api, size):
    return api.post("/v1/files", files={"file": ("data.bin", secrets.token_bytes(size))})


@pytest.fixture(scope="module")
def shared(tmp_path_factory, provider):
    with Server(tmp_path_factory.mktemp("tenants"), provider, TENANTS) as server:
        yield server


def test_a_key_is_stored_as_a_hash_and_revoked_at_once(shared):
    made = json.loads(shared.command("keys", "create", "--tenant", "acme", "--name", "ci", "--json", check=True).stdout)
    with shared.client(made["key"]) as api, as_tenant(shared, "acme") as colleague:
        ok(api.get("/v1/harnesses"))
        shared.command("keys", "revoke", made["id"], check=True)
        refusal(api.get("/v1/harnesses"), 401, "invalid_credential")
        ok(colleague.get("/v1/harnesses"))
    listing = shared.command("keys", "list", check=True).stdout
    assert re.search(rf"{made['id']} +acme +ci +admin +\S+ \S+Z +\S+ \S+Z", listing) and made["key"] not in listing
    assert not [path for path in shared.data.glob("fumehood.db*") if made["key"].encode() in path.read_bytes()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "words"), [(("create", "--tenant", "nobody"), "[tenants.nobody]"), (("revoke", "key_0"), "keys list")]
)
def test_a_mistaken_key_command_says_what_to_do(shared, arguments, words):
    ran = shared.command("keys", *arguments)
    assert ran.returncode == 1 and words in ran.stderr


def test_the_key_of_a_tenant_that_left_the_settings_is_refused(shared):
    with as_tenant(shared, "departed") as api:
        refusal(api.get("/v1/harnesses"), 401, "invalid_credential")


def test_tenants_see_nothing_of_each_other(shared):
    with shared.client() as owner, as_tenant(shared, "acme") as api:
        harness = owner.new_harness("claude-code")
        response = owner.run("write a.txt private", harness=harness)
        session, file = f"/v1/sessions/{session_of(response)}", owner.files(response)["a.txt"]
        content = f"/v1/containers/{file['container_id']}/files/{file['id']}/content"
        for path in (
            f"/v1/harnesses/{harness}",
            f"/v1/responses/{response['id']}",
            session,
            f"{session}/files",
            content,
        ):
            assert (owner.get(path).status_code, api.get(path).status_code) == (200, 404), path
        refusal(api.delete(session), 404, "session_not_found")
        refusal(api.post_task("read a.txt", after=response), 404, "response_not_found")
        refusal(api.post_task("say hello", harness=harness), 404, "harness_not_found")
        assert session_of(response) not in api.get("/v1/sessions").text


def test_a_tenants_own_provider_key_replaces_the_operators(shared, provider):
    mark = secrets.token_hex(8)
    with as_tenant(shared, "own-key") as api:
        # The scripted model knows only the operator's key, and the refusal must not be answered by trying that one.
        response = api.run(mark, harness=api.ready_made("claude-code"), status="failed")
        refusal(api.post_task(mark, harness=api.new_harness("codex")), 422, "model_unavailable")
    assert "HTTP 401: invalid x-api-key" in response["error"]["message"]
    sent = [request.headers["x-api-key"] for request in provider.requests if mark in str(request.body)]
    assert sent == ["the-tenants-own-provider-key"]


def test_concurrent_tasks(shared):
    with as_tenant(shared, "one-task") as api:
        first = api.start(WAIT)
        reply = api.post_task("say second")
        assert refusal(reply, 429, "rate_limited")["detail"] == {"limit": "concurrent_tasks"}
        assert reply.headers["retry-after"]
        ok(api.post(f"/v1/responses/{first['id']}/cancel"))
        api.run("say second", after=api.finished(first))


def test_requests_per_minute(shared):
    with as_tenant(shared, "three-requests") as api, as_tenant(shared, "three-requests") as second_key:
        assert [api.get("/v1/harnesses").status_code for _ in range(3)] == [200] * 3
        reply = second_key.get("/v1/harnesses")
    assert refusal(reply, 429, "rate_limited")["detail"] == {"limit": "requests_per_minute"}
    assert 1 <= int(reply.headers["retry-after"]) <= 20
    with shared.client() as api:
        ok(api.get("/v1/harnesses"))


def test_parallel_uploads_cannot_pass_stored_bytes(shared):
    with as_tenant(shared, "small-store") as api, ThreadPoolExecutor(6) as threads:
        replies = list(threads.map(lambda _: upload(api, 400_000), range(6)))
        assert sorted(reply.status_code for reply in replies) == [200] * 2 + [429] * 4
        assert refusal(upload(api, 400_000), 429, "quota_exhausted")["detail"] == {"limit": "stored_bytes"}
        ok(api.delete(f"/v1/files/{next(reply for reply in replies if reply.is_success).json()['id']}"))
        ok(upload(api, 400_000))


def test_a_workspace_counts_as_stored_bytes(shared):
    with as_tenant(shared, "small-workspace") as api:
        response = api.run("run head -c 2M /dev/urandom > big", status="failed")
        assert "stored_bytes" in response["error"]["message"]
        api.run("run rm big", after=response)


@pytest.mark.parametrize(
    "script",
    [
        "for _ in $(seq 30); do {call}; done",
        "for _ in $(seq 12); do {call} & done; wait",
        "for _ in $(seq 30); do {cut}; done",
        pytest.param("for _ in $(seq 30); do {abandoned}; done", marks=pytest.mark.slow),
    ],
    ids=["loop", "parallel", "cut by the provider", "abandoned by the caller"],
)
def test_calls_from_the_shell_stop_at_tokens_per_task(shared, provider, script):
    mark = secrets.token_hex(8)
    calls = {
        "call": costly_call("stall 0.2\nsay hello", mark),
        "cut": costly_call("say one two three four\ncut always", mark, stream=True),
        "abandoned": costly_call("count 200 slowly", mark, stream=True).replace(" >/dev/null", " -N | head -c 1"),
    }
    with as_tenant(shared, "per-task") as api:
        response = api.run(run(script.format(**calls)), status=None)
        ran_out(response, "tokens_per_task")
        assert BUDGET - 2 * CALL_TOKENS < spent(model_calls(api, response)) <= BUDGET
    assert 0 < sum(f"{mark} 0000" in str(request.body) for request in provider.requests) <= BUDGET // CALL_TOKENS


@pytest.mark.slow
def test_tokens_per_day_are_shared_by_tasks_and_outlive_the_server(start_server):
    server = start_server(f"[tenants.default]\ntokens_per_day = {BUDGET}")
    with server.client() as api:
        tasks = [api.start(run(f"for _ in $(seq 30); do {costly_call('say hello')}; done")) for _ in range(2)]
        for task in tasks:
            ran_out(api.finished(task), "tokens_per_day")
        total = spent(call for task in tasks for call in model_calls(api, task))
    assert BUDGET // 2 < total <= BUDGET
    server.kill()
    (server.folder / "fumehood.toml").write_text(f"[tenants.default]\ntokens_per_day = {total}")
    with server.start().client() as api:
        reply = api.post_task("say hello")
    assert refusal(reply, 429, "quota_exhausted")["detail"] == {"limit": "tokens_per_day"}
    assert 0 < int(reply.headers["retry-after"]) <= 86400


@pytest.mark.slow
def test_one_tenant_cannot_take_every_sandbox(start_server):
    server = start_server("[tenants.other]", capacity__sandboxes=2, capacity__wait_seconds=60)
    with server.client() as greedy, as_tenant(server, "other") as other:
        first = greedy.start(WAIT)
        refusal(greedy.post_task(WAIT), 429, "rate_limited")
        ok(greedy.post(f"/v1/responses/{first['id']}/cancel"))
        greedy.finished(first)

        # A sandbox with too much to save is never removed to make room, so it has to use up its tenant's share.
        hoard = "run truncate -s 1T big"
        unsaved = greedy.run(hoard, after=first, status="failed")
        assert "could not be saved" in refusal(greedy.post_task(hoard), 429, "rate_limited")["message"]
        assert text_of(other.run("say served")) == "served"
        ok(greedy.delete(f"/v1/sessions/{session_of(unsaved)}"))
        eventually(lambda: greedy.post_task("say served").is_success)
