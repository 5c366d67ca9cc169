"""What the audit record holds and answers, and that `fumehood audit verify` notices any change to it."""

import json
import shutil
import sqlite3
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from starlette.responses import PlainTextResponse

from orchestrator.store.site import Store
from orchestrator.store.tables import AuditRow
from orchestrator.tenants import keys
from tests.protocol.test_questions import answer, ask
from tests.store.test_erasure import places_of
from tests.support import upstreams
from tests.support.client import eventually, ok, refusal, session_of
from tests.support.collector import Collector
from tests.support.marks import slow_except
from tests.support.server import Server

CONTENT, SECRET = "words-of-the-user", "token-given-later"
URL = f"https://api.example.com/items/{CONTENT}/{SECRET}"
COMMAND = f"curl -s {URL}; curl -s http://denied.test/{CONTENT}/"
SEARCH = "/v1/audit/entries"
ROLES = {"dev-1": "member", "dev-2": "member", "reviewer": "admin", "auditor": "auditor", "stranger": "admin"}
ROWS = AuditRow.__tablename__
LAST = f"(SELECT max(number) FROM {ROWS} WHERE chain = :chain)"
IN_CHAIN = "WHERE chain = :chain AND"
TAMPERING = {
    "edit": (
        [f"UPDATE {ROWS} SET entry = replace(entry, 'false', 'true') {IN_CHAIN} entry LIKE '%egress%'"],
        "was changed",
    ),
    "remove": ([f"DELETE FROM {ROWS} {IN_CHAIN} number = 2"], "entry 2 was changed, moved or removed"),
    "reorder": (
        [f"UPDATE {ROWS} SET number = {new} {IN_CHAIN} number = {old}" for old, new in ((2, 0), (3, 2), (0, 3))],
        "entry 2 was changed, moved or removed",
    ),
    "cut": ([f"DELETE FROM {ROWS} {IN_CHAIN} number > {LAST} - 2"], "were cut off"),
    "erase": ([f"DELETE FROM {ROWS} WHERE chain = :chain"], "entries 1 to"),
}


@pytest.fixture(scope="module")
def record(tmp_path_factory, provider):
    """One session's whole life, on a server that has since stopped."""
    with ExitStack() as stack:
        origin = stack.enter_context(upstreams.serving(upstreams.site(lambda _: PlainTextResponse("reached"))))
        collector = stack.enter_context(Collector())
        toml = f"""
            [tenants.other]
            [egress.default.api.items]
            url = "https://api.example.com"
            mirror = "{origin.url}"
            allow = ["GET /items/*/*"]
            [[approvals.rules]]
            commands = ["curl"]
            [audit.stream]
            to = "{collector.url}"
            headers = {{ Authorization = "{collector.token}" }}
        """
        server = stack.enter_context(Server(tmp_path_factory.mktemp("audit"), provider, toml))
        made = SimpleNamespace(server=server, collector=collector, keys={})
        with closing(Store(server.data)) as store, store.db.transaction() as tx:
            for user, role in ROLES.items():
                made.keys[user] = keys.create(
                    tx, "other" if user == "stranger" else "default", "", user=user, role=role
                )[1]
        clients = {user: stack.enter_context(server.client(key)) for user, key in made.keys.items()}
        live_through(made, clients)
        look_back(made, clients)
        server.stop()
        yield made


def live_through(made, clients):
    api, reviewer = clients["dev-1"], clients["reviewer"]
    made.harness = reviewer.new_harness("claude-code", system_prompt=CONTENT)
    started = api.start(f"run {COMMAND}", harness=made.harness)
    [request] = eventually(lambda: ok(reviewer.get("/v1/approvals"))["data"])
    decision = {"decision": "approve", "request_hash": request["request_hash"]}
    ok(reviewer.post(f"/v1/approvals/{request['id']}/decision", json=decision))
    made.response = api.finished(started)
    made.image, made.session = made.server.container_of(started).image.id, session_of(started)
    made.first_turn = ok(api.get(f"/v1/sessions/{made.session}/audit"))["data"]
    made.found = {user: ok(client.get(SEARCH, params={"text": CONTENT}))["data"] for user, client in clients.items()}
    made.table = made.server.command("audit", "query", "--user", "DEV-1", "--since", "1h", check=True).stdout
    asked = ask(api, "secret", after=made.response)
    api.run(answer(asked, SECRET), after=asked)
    made.masked = ok(api.get(SEARCH, params={"text": CONTENT}))["data"]
    ok(api.delete(f"/v1/sessions/{made.session}"))


def look_back(made, clients):
    api, chain = clients["auditor"], f"/v1/sessions/{made.session}/audit"
    made.entries, made.tenants = ok(api.get(chain))["data"], ok(api.get("/v1/audit"))["data"]
    made.page = ok(api.get(chain, params={"after": 1, "limit": 2}))
    made.readers = {user: client.get(chain) for user, client in clients.items()}
    made.tenants_readers = [clients[user].get("/v1/sessions/tenant_default/audit") for user in ("dev-1", "stranger")]
    made.pages = [ok(api.get(SEARCH, params={"limit": 7}))]
    while cursor := made.pages[-1]["next_cursor"]:
        made.pages.append(ok(api.get(SEARCH, params={"limit": 7, "cursor": cursor})))
    made.refused = api.get(SEARCH, params={"since": "yesterday"})
    remote = {"FUMEHOOD_URL": made.server.url, "FUMEHOOD_KEY": made.keys["auditor"], "HOME": made.server.folder}
    made.remote = made.server.command("audit", "query", "--json", "--limit", 5, env=remote, check=True)
    eventually(lambda: len(made.collector.firsts(made.session)) == len(made.entries))


def tampered(record, folder, statements):
    copy = Server(folder)
    shutil.copytree(record.server.data, copy.data)
    with closing(sqlite3.connect(copy.data / "fumehood.db")) as database, database:
        for statement in statements:
            assert database.execute(statement, {"chain": record.session}).rowcount
    return copy


def test_a_chain_holds_what_happened_and_no_content(record):
    def facts(kind, *names, entries=record.first_turn):
        return [tuple(entry[name] for name in names) for entry in entries if entry["kind"] == kind]

    assert facts("sandbox_start", "image") == [(record.image,)]
    assert facts("tool_call", "tool") == [("Bash",)]
    assert facts("egress", "host", "allowed", "policy") == [
        ("api.example.com", True, "default"),
        ("denied.test", False, "default"),
    ]
    assert facts("model_call", "model", "outcome") == [(record.response["model"], "completed")] * 2
    assert sum(tokens for (tokens,) in facts("model_call", "input_tokens")) == record.response["usage"]["input_tokens"]
    assert facts("task_end", "status") == [("completed",)]
    assert facts("api", "action", entries=record.entries)[-1] == ("delete_session",)
    assert facts("api", "action", "object", entries=record.tenants)[0] == ("create_harness", record.harness)
    assert CONTENT not in str(record.first_turn + record.entries + record.tenants + record.collector.entries)


def test_it_says_who_ran_a_command_what_that_reached_and_who_allowed_it(record):
    found = {entry["kind"]: entry for entry in record.found["auditor"] if entry.get("allowed", True)}
    call, reached, request = found["tool_call"], found["egress"], found["approval_requested"]
    assert json.loads(call["content"]["arguments"])["command"] == COMMAND and call["content_state"] == "intact"
    assert reached["content"] == {"url": f"GET {URL}"} and request["call"] == call["call"]
    for entry in (call, reached, request):
        assert (entry["actor"]["user"], entry["response"]) == ("dev-1", record.response["id"])
    [decided] = [entry for entry in record.entries if entry["kind"] == "approval_decided"]
    assert (decided["approval"], decided["actor"]["user"]) == (request["approval"], "reviewer")
    [line] = [line for line in record.table.splitlines() if " tool_call " in line]
    assert all(part in line for part in ("dev-1", record.session, record.response["id"], URL))


def test_every_entry_has_its_actor(record):
    others = {"sandbox_stop": ("server", None), "approval_decided": ("user", "reviewer")}
    for entry in record.entries:
        assert (entry["actor"]["type"], entry["actor"]["user"]) == others.get(entry["kind"], ("user", "dev-1")), entry
        assert bool(entry["actor"]["key"]) == (entry["actor"]["type"] == "user")


def test_a_secret_that_came_later_is_masked_and_deleting_leaves_digests(record):
    assert SECRET in str(record.found["dev-1"]) and SECRET not in str(record.masked)
    assert {entry["content_state"] for entry in record.masked if "[redacted]" in str(entry)} == {"masked"}
    erased = {entry["number"]: entry for page in record.pages for entry in page["data"] if "digest" in entry}
    for entry in record.masked:
        now = erased[entry["number"]]
        assert (now["digest"], now["content_state"], now.get("content")) == (entry["digest"], "erased", None)
    assert not places_of(record.server, CONTENT + "/")


def test_it_is_read_in_pages_and_only_by_those_who_may(record):
    assert (record.page["data"], record.page["has_more"]) == (record.entries[1:3], True)
    found = [entry for page in record.pages for entry in page["data"]]
    assert sorted(entry["mac"] for entry in found) == sorted(entry["mac"] for entry in record.entries + record.tenants)
    assert json.loads(record.remote.stdout) == found[:5][::-1] and "the newest 5" in record.remote.stderr
    assert refusal(record.refused, 400, "invalid_input")["param"] == "since"
    for user in ("dev-1", "reviewer", "auditor"):
        assert record.found[user] == record.found["auditor"] and ok(record.readers[user])["data"] == record.entries
    for reply in (record.readers["dev-2"], record.readers["stranger"], *record.tenants_readers):
        refusal(reply, 404, "session_not_found")
    assert record.found["dev-2"] == record.found["stranger"] == []


@pytest.mark.slow
def test_the_commands_read_an_intact_record(record):
    command = record.server.command
    assert "All are intact" in command("audit", "verify", check=True).stdout
    exported = list(map(json.loads, command("audit", "export", check=True).stdout.splitlines()))
    assert [entry for entry in exported if entry["chain"] == record.session] == record.entries
    shown = command("audit", "show", record.session, check=True).stdout
    assert len(shown.splitlines()) == len(record.entries) and 'target="denied.test"' in shown


@pytest.mark.parametrize("how", slow_except(TAMPERING, "edit", "remove", "reorder", "cut"))
def test_verify_notices(record, tmp_path, how):
    statements, words = TAMPERING[how]
    ran = tampered(record, tmp_path, statements).command("audit", "verify")
    assert ran.returncode == 1
    assert f"{record.session}: " in ran.stderr and words in ran.stderr and "1 of " in ran.stderr


@pytest.mark.slow
def test_a_damaged_entry_is_named(record, tmp_path):
    copy = tampered(record, tmp_path, [f"UPDATE {ROWS} SET entry = '[' {IN_CHAIN} number = 2"])
    ran = copy.command("audit", "show", record.session)
    assert ran.returncode == 1
    assert ran.stderr.startswith(f"Entry 2 of {record.session} is damaged")
    ran = copy.command("audit", "query")
    assert ran.returncode == 1 and ran.stdout.count("NOT TO BE TRUSTED") == 1
