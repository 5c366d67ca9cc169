"""Rights end with their key, their user, their tenant or their harness, on whichever replica they are in use."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import httpx
import pytest

from tests.faults.checks import GATED_TOOL, open_gate, wait_at_gate
from tests.security.scripts import GATEWAY_URL, post
from tests.support.client import eventually, ok, refusal, session_of, text_of
from tests.support.environments import Environment
from tests.support.marks import slow_except
from tests.support.server import Server
from tests.support.storage import Storage
from tests.support.upstreams import mcp_server


@pytest.fixture(scope="module", params=["alone", pytest.param("two replicas", marks=pytest.mark.slow)])
def site(request, tmp_path_factory, provider):
    """Work runs on `here`, and is watched or withdrawn on `there`."""
    with ExitStack() as stack:
        mcp = stack.enter_context(mcp_server(authorization="Bearer made-up-token"))
        toml = f'[tenants.other]\n[egress.default]\nmcp_hosts = ["127.0.0.1:{mcp.port}"]\n'
        toml += 'private_addresses = ["127.0.0.1/32"]'
        shared = stack.enter_context(Storage()).new_site() if request.param != "alone" else {}
        servers = [
            stack.enter_context(Server(tmp_path_factory.mktemp("server"), provider, toml, **shared))
            for _ in range(2 if shared else 1)
        ]
        yield SimpleNamespace(here=servers[0], there=servers[-1], mcp=mcp)


def new_key(server, tenant="default", **terms):
    options = [f"--{name}={value}" for name, value in terms.items()]
    return SimpleNamespace(
        **json.loads(server.command("keys", "create", "--tenant", tenant, *options, "--json").stdout)
    )


def link_of(client, response):
    return ok(client.post(f"/v1/sessions/{session_of(response)}/share"))["url"]


class Stream(threading.Thread):
    def __init__(self, client, path):
        super().__init__(daemon=True)
        self.reply, self.text = client.send(client.build_request("GET", path), stream=True), ""
        assert self.reply.status_code == 200
        self.start()

    def run(self):
        with suppress(httpx.TransportError):
            for text in self.reply.iter_text():
                self.text += text


def test_revoking_ends_its_streams_tasks_builds_and_links_and_nobody_elses(site):
    key, colleague = new_key(site.here), site.here.client(new_key(site.here).key)
    here, there, anyone = site.here.client(key.key), site.there.client(key.key), httpx.Client(base_url=site.there.url)
    theirs, own = colleague.start(f"{GATED_TOOL}\nsay later-words"), here.start("run sleep 300")
    harness, environment = own["metadata"]["harness_id"], Environment(here, {"setup.sh": "sleep 300"})
    version, container = environment.start_build(), wait_at_gate(site.here, theirs)
    links = link_of(here, own), link_of(colleague, theirs)
    paths = f"/v1/harnesses/{harness}/events", f"/v1/responses/{theirs['id']}?stream=true"
    streams = [Stream(there, path) for path in paths]
    with ThreadPoolExecutor(1) as beside:
        blocking = beside.submit(here.post_task, "run sleep 301")
        eventually(lambda: "sleep 301" in streams[0].text, 90)
        site.there.command("keys", "revoke", key.id, check=True)
        refusal(anyone.get(links[0]), 404, "fumehood_not_found")
        refusal(blocking.result(), 401, "invalid_credential")
    eventually(lambda: not any(stream.is_alive() for stream in streams))
    ended = colleague.finished(own)
    assert ended["status"] == "cancelled" and ended["metadata"]["fumehood_key_revoked"]
    environment.client = colleague
    assert environment.wait_for(version)["error"] == "Its key was revoked."
    open_gate(container)
    assert text_of(colleague.finished(theirs)) == "later-words" and ok(anyone.get(links[1]))
    assert not any("later-words" in stream.text for stream in streams)
    refusal(colleague.get(f"/v1/sessions/{session_of(own)}/share"), 404, "fumehood_not_found")
    assert link_of(colleague, own) != links[0]
    assert {"kind": "key_revoked", "key": key.id}.items() <= next(
        entry for entry in reversed(ok(colleague.get("/v1/audit"))["data"]) if entry["kind"] == "key_revoked"
    ).items()


@pytest.mark.slow
@pytest.mark.parametrize("how", ["disabled", "expired"])
def test_a_users_streams_tasks_and_links_end(site, how):
    admin, key = site.there.client(new_key(site.here).key), new_key(site.here, user=how, expires="1h")
    here, there = site.here.client(key.key), site.there.client(key.key)
    running = here.start("run sleep 300")
    link, feed = link_of(here, running), Stream(there, f"/v1/harnesses/{running['metadata']['harness_id']}/events")
    if how == "disabled":
        site.there.command("users", "disable", how, check=True)
    else:
        execute = site.here.execute if site.here is site.there else site.here.query
        execute(f"UPDATE keys SET expires_at = created_at WHERE id = '{key.id}'")
    refusal(here.get("/v1/me"), 401, "invalid_credential")
    refusal(admin.get(link), 404, "fumehood_not_found")
    eventually(lambda: not feed.is_alive())
    assert admin.finished(running)["metadata"]["fumehood_key_revoked"]
    if how == "disabled":
        assert "is disabled" in site.here.command("keys", "create", "--user", how).stderr
        site.there.command("users", "enable", how, check=True)
        assert ok(here.get(f"/v1/responses/{running['id']}"))["status"] == "cancelled"
        refusal(admin.get(link), 404, "fumehood_not_found")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["DELETE", "PUT"])
def test_a_colleagues_task_ends_with_their_right_to_send_it(site, method):
    owner_key, colleague_key = (new_key(site.here, user=name).key for name in ("owner", "colleague"))
    owner, colleague = site.there.client(owner_key), site.here.client(colleague_key)
    first = site.here.client(owner_key).run("say a")
    ok(owner.put(sharing := f"/v1/sessions/{session_of(first)}/collaborators/colleague", json={"access": "continue"}))
    running = colleague.start(f"run sleep 1.5\n{GATED_TOOL}", after=first)  # It outlasts a look at their rights.
    wait_at_gate(site.here, running)
    ok(owner.request(method, sharing))
    assert owner.finished(running)["status"] == "cancelled"


@pytest.mark.slow
def test_streams_carry_only_what_is_shared_and_while_it_is(site):
    owner_key, reader_key = (new_key(site.here, user=name).key for name in ("owner", "reader"))
    owner, reader = site.here.client(owner_key), site.there.client(reader_key)
    first = owner.start(f"say early-words\n{GATED_TOOL}")
    container, events = wait_at_gate(site.here, first), f"/v1/harnesses/{first['metadata']['harness_id']}/events"
    feed, own_feed = Stream(reader, events), Stream(site.there.client(owner_key), events)
    open_gate(container)
    owner.finished(first)
    ok(owner.put(sharing := f"/v1/sessions/{session_of(first)}/collaborators/reader"))
    second = owner.start("say shared-words\nrun until [ -e /tmp/on ]; do sleep 0.1; done\nsay later-words", after=first)
    stream = Stream(reader, f"/v1/responses/{second['id']}?stream=true")
    eventually(lambda: "/tmp/on" in feed.text and "/tmp/on" in stream.text, 90)
    ok(owner.delete(sharing))
    eventually(lambda: not stream.is_alive())
    container.exec_run(["touch", "/tmp/on"])
    eventually(lambda: "early-words" in own_feed.text and "later-words" in own_feed.text)
    reader.run("say last-words")
    eventually(lambda: "last-words" in feed.text)
    assert first["id"] not in feed.text.replace(f'"previous_response_id":"{first["id"]}"', "")
    assert "later-words" not in feed.text + stream.text and "last-words" not in own_feed.text


@pytest.mark.slow
def test_rotation_hands_them_to_the_new_key(site):
    old, new, foreign = new_key(site.here), new_key(site.here), new_key(site.here, "other")
    before, after = site.here.client(old.key), site.there.client(new.key)
    running = before.start(f"{GATED_TOOL}\nsay later-words")
    link, stream = link_of(before, running), Stream(before, f"/v1/responses/{running['id']}?stream=true")
    refused = site.here.command("keys", "revoke", old.id, "--hand-to", foreign.id)
    assert refused.returncode == 1 and "another key of the tenant default" in refused.stderr
    site.here.command("keys", "revoke", old.id, "--hand-to", new.id, check=True)
    refusal(before.get("/v1/sessions"), 401, "invalid_credential")
    open_gate(wait_at_gate(site.here, running))
    stream.join(60)
    assert "response.completed" in stream.text and ok(after.get(link))
    site.here.command("keys", "revoke", new.id, check=True)
    refusal(after.get(link), 404, "fumehood_not_found")


@pytest.mark.parametrize("when", slow_except(["idle", "running"], "running"))
def test_a_deleted_harness_lends_no_credential(site, when):
    key = new_key(site.here).key
    here, there = site.here.client(key), site.there.client(key)
    harness = here.new_harness("claude-code", mcp_servers=[{"name": "s", "url": site.mcp.url, "auth": "made-up-token"}])
    response = here.start(GATED_TOOL, harness=harness)
    container = wait_at_gate(site.here, response)

    def ping():
        command = post(f"{GATEWAY_URL}/mcp/s", {"jsonrpc": "2.0", "id": 1, "method": "ping"})
        return container.exec_run(["sh", "-c", command]).output.decode()

    if when == "running":
        ok(there.delete(f"/v1/harnesses/{harness}"))
    open_gate(container)
    here.finished(response)
    if when == "idle":
        assert "HTTP 403" not in ping()
        entries = ok(here.get(f"/v1/sessions/{session_of(response)}/audit"))["data"]
        assert {"s (ping)", "s (tools/list)"} <= {entry.get("target") for entry in entries}
        ok(there.delete(f"/v1/harnesses/{harness}"))
    eventually(lambda: "HTTP 403" in ping())


@pytest.mark.slow
def test_links_end_with_their_tenant_and_with_the_key_in_the_settings(start_server):
    server = start_server("[tenants.leaving]")
    clients = server.client(), server.client(server.new_key("leaving"))
    links = [link_of(client, client.run("say a")) for client in clients]
    server.stop()
    (server.folder / "fumehood.toml").write_text("")
    server.key = server.environment["FUMEHOOD_API_KEY"] = "another-key-in-the-settings"
    client = server.start().client()
    for link in links:
        refusal(client.get(link), 404, "fumehood_not_found")
    listed = json.loads(server.command("keys", "list", "--json").stdout)
    old, new = (row["id"] for row in listed if row["name"] == "FUMEHOOD_API_KEY")
    server.command("keys", "revoke", old, "--hand-to", new, check=True)
    ok(client.get(links[0]))
    server.command("keys", "revoke", new, check=True)
    eventually(lambda: client.get("/v1/sessions").status_code == 401)
