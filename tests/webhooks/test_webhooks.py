"""Webhooks from the outside: OpenAI's SDK and the command, on one server with real tasks."""

import json
import sqlite3
from contextlib import closing
from zipfile import ZipFile

import openai
import pytest

from tests.approvals.team import TOUCH, decide
from tests.protocol.test_questions import ask
from tests.security.team import add_key
from tests.support.client import eventually, ok, refusal, session_of
from tests.support.server import Server
from tests.webhooks.receiver import Receiver

ALL = "/v1/webhook_endpoints"
ASKED, REQUESTED = "fumehood_question.asked", "fumehood_approval.requested"


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture(scope="module")
def server(tmp_path_factory, provider, receiver):
    toml = f"{receiver.toml}retry_seconds = 0.2\ntimeout_seconds = 2\nper_user = 2\nper_tenant = 5\n"
    toml += "[tenants.other]\nconcurrent_tasks = 1"
    with Server(tmp_path_factory.mktemp("server"), provider, toml, unstored_seconds=1) as running:
        yield running


@pytest.fixture
def admin(server):
    with server.client() as client:
        yield client
        for endpoint in ok(client.get(ALL))["data"]:
            ok(client.delete(f"{ALL}/{endpoint['id']}"))
    assert server.query("SELECT id FROM deliveries WHERE tenant = 'default'") == []


def member(server, user, role=None):
    return server.client(add_key(server, user, role)[1])


def deliveries(client, endpoint, **query):
    return ok(client.get(f"{ALL}/{endpoint['id']}/deliveries", params={"limit": 100} | query))["data"]


def owed(client, endpoint):
    """Oldest first."""
    return [(each["type"], each["object_id"]) for each in deliveries(client, endpoint)][::-1]


def test_the_sdk_manages_endpoints(server, receiver, admin):
    sdk, path = openai.OpenAI(api_key=server.key, base_url=f"{server.url}/v1").webhooks, "/sdk?token=in-the-url"
    made = sdk.create(name="ci", url=f" {receiver.url}{path}\r\n", event_types=[" Response.Failed"])
    assert (made.url, made.event_types, made.object) == (receiver.url + path, ["response.failed"], "webhook_endpoint")
    assert sdk.test(made.id, event_type="response.failed").status_code == 401
    receiver.secrets[path] = made.signing_secret
    assert sdk.test(made.id, event_type="response.failed").status_code == 200
    assert receiver.heard(path) == {("response.failed", "fumehood_test")}

    kept = sdk.rotate_secret(made.id, keep_old_secret_active_for_24_hours=True)
    for receiver.secrets[path] in (made.signing_secret, kept.signing_secret):
        assert sdk.test(made.id, event_type="response.failed").status_code == 200
    last = sdk.rotate_secret(made.id)
    assert sdk.test(made.id, event_type="response.failed").status_code == 401
    receiver.statuses[path], receiver.secrets[path] = "hang up", last.signing_secret
    with pytest.raises(openai.APIStatusError, match="the connection broke"):
        sdk.test(made.id, event_type="response.failed")
    assert deliveries(admin, made.model_dump()) == []

    types = sdk.event_types.list().data
    assert sdk.update(made.id, name="all", event_types=types) == sdk.retrieve(made.id)
    assert (sdk.retrieve(made.id).name, set(sdk.retrieve(made.id).event_types)) == ("all", set(types))
    second = sdk.create(name="", url=receiver.url, event_types=types)
    kept_or_shown = admin.get(ALL).text + str(server.query("SELECT * FROM webhooks")) + server.log
    assert not any(each.signing_secret[6:] in kept_or_shown for each in (made, kept, last))
    assert "in-the-url" not in str(server.query("SELECT * FROM webhooks") + server.query("SELECT entry FROM audit"))
    assert [sdk.delete(each.id).id for each in sdk.list(limit=1)] == [made.id, second.id]

    entries = ok(admin.get("/v1/audit/entries", params={"host": "127.0.0.1"}))["data"]
    assert {each["action"] for each in entries if each["object"] == made.id} == {
        "create_webhook",
        "update_webhook",
        "rotate_webhook_secret",
        "delete_webhook",
    }


def test_what_is_refused_names_its_cause(server, receiver, admin):
    for url in (
        "",
        "ftp://a.test",
        "http://user:word@a.test",
        "http://a.test/a b",
        "http://0x7f.1/",
        "http://a.test:0",
    ):
        assert refusal(admin.post(ALL, json={"url": url}), 400, "invalid_input")["param"] == "url"
    for fields in ({"event_types": []}, {"event_types": ["batch.failed"]}, {"name": "a\nb"}, {"events": []}):
        refusal(admin.post(ALL, json={"url": receiver.url} | fields), 400, "invalid_input")
    for field in ("url", "name"):
        refusal(admin.post(ALL, content=json.dumps({"url": receiver.url} | {field: "\ud83d"})), 400, "invalid_input")
    endpoint = receiver.register(admin)
    for path in (ALL, f"{ALL}/{endpoint['id']}"):
        error = refusal(admin.post(path, json={"url": "https://A.test./x"}), 403, "fumehood_webhook_refused")
        assert error["detail"] == {"allow_with": '[tenants.default.webhooks]\nhosts = ["a.test"]'}
    with member(server, "many") as dev:
        for client, limit in ((dev, "webhooks.per_user"), (admin, "webhooks.per_tenant")):
            receiver.register(client), receiver.register(client)
            assert limit in refusal(client.post(ALL, json={"url": receiver.url}), 429, "quota_exhausted")["message"]


def test_each_ending_a_question_and_an_approval_reach_those_who_may_see_them(server, receiver, admin):
    dev, colleague, stranger = member(server, "dev-1"), member(server, "dev-2"), server.client(server.new_key("other"))
    clients = {"/admin": admin, "/dev": dev, "/colleague": colleague, "/stranger": stranger}
    endpoints = {path: receiver.register(client, path) for path, client in clients.items()}
    narrow = receiver.register(admin, "/narrow", event_types=["response.cancelled"])

    done = dev.run("say private words", harness=dev.ready_made("claude-code"))
    asked = ask(dev, "confirm", after=done)
    held = dev.start("run touch a", after=asked, fumehood_approvals=[TOUCH[0] | {"other_person": True}])
    [request] = eventually(lambda: ok(admin.get("/v1/approvals"))["data"], 90)
    receiver.wait_for("/colleague", (REQUESTED, request["id"]))
    ok(decide(colleague, request, "deny"))
    dev.finished(held)
    ok(dev.put(f"/v1/sessions/{session_of(done)}/collaborators/dev-2"))
    failed = dev.run("fail 400", after=held, status="failed")
    cancelled = dev.start("run sleep 60", after=failed)
    ok(dev.delete(f"/v1/sessions/{session_of(done)}"))  # Which cancels it.

    shared = [(REQUESTED, request["id"]), ("response.failed", failed["id"]), ("response.cancelled", cancelled["id"])]
    private = [("response.completed", each["id"]) for each in (done, held)]
    private += [("response.incomplete", asked["id"]), (ASKED, asked["id"])]
    eventually(lambda: not any(owed(admin, each) for each in (narrow, *list(endpoints.values())[:3])))
    assert receiver.heard("/admin") == receiver.heard("/dev") == {*shared, *private}
    assert (receiver.heard("/colleague"), receiver.heard("/narrow")) == (set(shared), {shared[-1]})
    assert not owed(stranger, endpoints["/stranger"]) and len(receiver.calls_to("/dev")) == 7
    for headers, body in receiver.calls_to("/dev"):
        event = json.loads(body)
        assert event.keys() == {"id", "object", "created_at", "type", "data"} and event["data"].keys() == {"id"}
        assert (event["id"], event["object"]) == (headers["webhook-id"], "event")


def test_a_task_that_is_cancelled_in_the_queue_is_told_of(server, receiver):
    client = server.client(add_key(server, tenant="other")[1])
    receiver.register(client, "/queued")
    running, waiting = (client.start("run sleep 60", harness=client.ready_made("claude-code")) for _ in range(2))
    assert server.query("SELECT response_id FROM queue") == [(waiting["id"],)]
    for task in (waiting, running):
        ok(client.post(f"/v1/responses/{task['id']}/cancel"))
        receiver.wait_for("/queued", ("response.cancelled", task["id"]))


@pytest.mark.slow
def test_calls_outlast_a_kill_a_backup_and_their_unstored_task(server, receiver, admin, tmp_path):
    endpoint, receiver.statuses["/down"] = receiver.register(admin, "/down"), 503
    harness = admin.ready_made("claude-code")
    unstored = admin.run("say a", harness=harness, store=False)
    broken = admin.start("run sleep 60", harness=harness)
    eventually(lambda: deliveries(admin, endpoint)[0]["failures"])
    server.kill()
    server.execute("UPDATE plans SET plan = '{\"unreadable\": true}'")  # So that it has to be given up.
    server.command("backup", tmp_path / "backup.zip", check=True)
    with closing(sqlite3.connect(ZipFile(tmp_path / "backup.zip").extract("fumehood.db", tmp_path))) as copy:
        kept = copy.execute("SELECT state FROM deliveries WHERE webhook_id = ?", [endpoint["id"]]).fetchall()
    assert kept == [("pending",)]
    server.may_log_exceptions = True
    server.start()
    eventually(lambda: server.query("SELECT 1 FROM responses WHERE id = ? AND deleted", unstored["id"]))
    del receiver.statuses["/down"]
    for each in deliveries(admin, endpoint):
        ok(admin.post(f"{ALL}/{endpoint['id']}/deliveries/{each['id']}/resend"))
    wanted = [("response.completed", unstored["id"]), ("response.failed", broken["id"])]
    receiver.wait_for("/down", *wanted)
    assert owed(admin, endpoint) == wanted and "/down" not in receiver.rejected


def test_an_endpoint_ends_with_its_key_until_another_takes_it_over(server, receiver, admin):
    key_id, key = add_key(server, "lead", "admin")
    endpoint = receiver.register(server.client(key), "/lead")
    path = f"{ALL}/{endpoint['id']}"
    refusal(member(server, "lead", "member").post(path, json={"url": receiver.url}), 404, "fumehood_not_found")
    ok(admin.delete(f"/v1/keys/{key_id}"))
    task = admin.start("run sleep 60", harness=admin.ready_made("claude-code"))
    ok(admin.post(f"/v1/responses/{task['id']}/cancel"))
    [failed] = eventually(lambda: deliveries(admin, endpoint, state="failed"))
    assert failed["failures"][0]["reason"] == ok(admin.get(path))["fumehood_problem"] and not receiver.calls_to("/lead")

    def command(*arguments):
        return server.command("webhooks", *arguments, check=True).stdout

    assert "has ended" in command() and "has ended" in command("deliveries", endpoint["id"], "--state", "Failed")
    command("update", endpoint["id"], "--receiver", endpoint["url"])
    assert command("resend", endpoint["id"], "--state", "failed") == "1 will be sent again.\n"
    receiver.wait_for("/lead", ("response.cancelled", task["id"]))
    assert receiver.events[-1].id == failed["id"]


@pytest.mark.slow
def test_the_command_creates_tries_rotates_and_deletes(server, receiver, admin):
    def command(*arguments):
        return server.command("webhooks", *arguments)

    assert 'hosts = ["a.test"]' in command("create", "https://a.test").stderr
    receiver.secrets["/cli"] = command("create", f"{receiver.url}/cli", "--event", "response.failed").stdout.strip()
    [endpoint] = json.loads(command("--json").stdout)
    assert endpoint["event_types"] == ["response.failed"] and command("test", endpoint["id"]).returncode == 0
    assert command("rotate", endpoint["id"]).stdout.startswith("whsec_")
    assert "answered 401" in (tried := command("test", endpoint["id"])).stderr and tried.returncode == 1
    assert command("delete", endpoint["id"], "--yes").returncode == 0 and not ok(admin.get(ALL))["data"]
