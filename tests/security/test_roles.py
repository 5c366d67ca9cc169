"""Every route, as every role, on the caller's own objects, a colleague's and another tenant's.

A new route needs a row in `TABLE`, and a new kind of path parameter a value in `team.py`.
"""

import json
import re
import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field

import pytest

from orchestrator.api.application import ROUTERS
from orchestrator.api.memory_records import UNSUPPORTED
from tests.protocol.checks import ROUTES, message, nonce
from tests.security.team import HASH, HOOK, OWNERS, WEBHOOKS, Team
from tests.support.client import ok
from tests.support.server import Server

# User and role. One user has all three, so it is the key that decides.
CALLERS = {
    "member": ("dev-1", "member"),
    "admin": ("dev-1", "admin"),
    "auditor": ("dev-1", "auditor"),
    "no user": (None, None),
}
# The object's owner, and how far it is shared with dev-1.
OBJECTS = {
    "own": ("dev-1", None),
    "colleague's": ("dev-2", None),
    "to read": ("dev-2", "read"),
    "to continue": ("dev-2", "continue"),
    "ownerless": ("nobody", None),
    "stranger's": ("stranger", None),
}


def rule(*, member, auditor="NNNNNN", admin="YYYYY-"):
    """A sign for each of `OBJECTS`. Y: allowed. N: 403. -: as if it did not exist."""
    signs = {"member": member, "admin": admin, "auditor": auditor, "no user": admin}
    return {caller: dict(zip(OBJECTS, each, strict=True)) for caller, each in signs.items()}


READ = rule(member="Y-YY--")
CONTINUE = rule(member="Y-NY--")
OWN = rule(member="Y-NN--")
UPLOADER = rule(member="Y-----")
USE = rule(member="YYYYY-")  # What the whole tenant shares.
ADMIN = rule(member="NNNNNN")
RECORD = rule(member="Y-----", auditor="YYYYY-")
TENANT_RECORD = rule(member="NNNNNN", auditor="YYYYY-")
ANY_ROLE = rule(member="YYYYY-", auditor="YYYYY-")
LINK = rule(member="YYYYYY", auditor="YYYYYY", admin="YYYYYY")
KEYLESS = None


@dataclass
class Row:
    """In `request`, which holds httpx's arguments, <NAME> stands for the owner's object of that name."""

    rule: dict | None
    request: dict = field(default_factory=dict)
    status: int = 200  # When it is allowed.
    lists: str = ""  # Of a listing: the kind of id that it shows, or hides.
    spare: bool | None = None  # Whether it needs an object that it may change. By default, unless it is a GET.
    prepare: Callable | None = None  # Is given the owner's client and the ids.
    path: str = ""  # If the route's own is not the one to fill in.


def task(rule, input="say a", **fields):
    """The model is judged after all that a task names, so this one is allowed and yet takes no container."""
    return Row(rule, {"json": {"input": input, "model": "no-such-model", **fields}}, status=422, spare=False)


def add_collaborator(client, ids):
    ok(client.put("/v1/sessions/{session_id}/collaborators/{user}".format(**ids)))


SESSION, RESPONSE = "/v1/sessions/{session_id}", "/v1/responses/{response_id}"
HARNESS, ENVIRONMENT = "/v1/harnesses/{harness_id}", "/v1/environments/{environment_id}"
CONTAINER, WEBHOOK = "/v1/containers/{container_id}", "/v1/webhook_endpoints/{webhook_id}"
MEMORY = "/v1/memories/{memory_id}"
MEMORY_RECORD = f"{MEMORY}/records/{{record_id}}"
# With these a GET is a WebSocket's handshake.
HANDSHAKE = {
    "connection": "upgrade",
    "upgrade": "websocket",
    "sec-websocket-version": "13",
    "sec-websocket-key": "A" * 22 + "==",
}
TABLE = {
    "GET /": Row(KEYLESS),
    "GET /console/{name:path}": Row(KEYLESS),
    "GET /healthz": Row(KEYLESS),
    "GET /readyz": Row(KEYLESS),
    "GET /metrics": Row(KEYLESS),
    "GET /v1/uhp": Row(KEYLESS),
    "GET /sign-in/{provider}": Row(KEYLESS),
    "GET /v1/sign-in": Row(KEYLESS),
    "POST /v1/sign-in/browser": Row(KEYLESS),
    "POST /v1/sign-in/device": Row(KEYLESS),
    "POST /v1/sign-in/finish": Row(KEYLESS),
    "POST /v1/sign-in/exchange": Row(ANY_ROLE, status=400),  # These two are of no use to an API key.
    "DELETE /v1/sign-in": Row(ANY_ROLE, status=400),
    "GET /v1/me": Row(ANY_ROLE),
    "GET /v1/models": Row(USE),
    "GET /v1/models/{model:path}": Row(USE),
    # Tasks
    "POST /v1/responses": [
        task(USE, metadata={"harness_id": "<harness_id>"}),
        task(USE, metadata={"environment": "<environment_id>"}),
        task(CONTINUE, previous_response_id="<response_id>"),
        task(CONTINUE, previous_response_id="<response_id>", branch=True),
        task(READ, message("say a", {"type": "input_file", "file_id": "<file_id>"})),
        task(UPLOADER, message("say a", {"type": "input_file", "file_id": "<upload_id>"})),
        task(UPLOADER, fumehood_repository={"file_id": "<upload_id>"}),
    ],
    "POST /v1/chat/completions": Row(
        USE,
        {"json": {"model": "<harness_id>:no-such-model", "messages": [{"role": "user", "content": "say a"}]}},
        status=422,
        spare=False,
    ),
    f"GET {RESPONSE}": [Row(READ), Row(READ, {"params": {"stream": True}})],
    f"GET {RESPONSE}/input_items": Row(READ),
    f"POST {RESPONSE}/cancel": Row(CONTINUE),
    f"DELETE {RESPONSE}": Row(OWN),
    f"POST {RESPONSE}/steers": Row(CONTINUE, {"json": {"input": "say a"}}, status=409, spare=False),  # It has ended.
    f"GET {RESPONSE}/steers": Row(READ),
    f"GET {RESPONSE}/steers/{{steer_id}}": Row(READ),
    # Approvals
    "GET /v1/approvals": Row(READ, {"params": {"state": "all", "response": "<response_id>"}}, lists="approval_id"),
    "GET /v1/approvals/{approval_id}": Row(READ),
    "POST /v1/approvals/{approval_id}/decision": Row(CONTINUE, {"json": {"decision": "deny", "request_hash": HASH}}),
    # Sessions
    "GET /v1/sessions": [
        Row(READ, {"params": {"limit": 100, "harness": "<harness_id>"}}, lists="session_id"),
        Row(READ, {"params": {"limit": 100}}, lists="session_id"),
    ],
    "GET /v1/queue": Row(USE),  # tests/store/test_listings.py shows whose tasks it lists.
    f"GET {SESSION}": Row(READ),
    f"POST {SESSION}": Row(OWN, {"json": {"title": "Renamed"}}),
    f"GET {SESSION}/turns": Row(READ),
    f"GET {SESSION}/transcript": Row(READ),
    f"GET {SESSION}/diff": Row(READ),
    f"GET {SESSION}/changes": Row(READ),
    f"GET {SESSION}/workspace": Row(READ),
    f"GET {SESSION}/workspace/{{path:path}}": Row(READ),
    f"GET {SESSION}/files": Row(READ),
    f"GET {SESSION}/files/archive": Row(READ),
    f"POST {SESSION}/cancel": Row(CONTINUE),
    f"DELETE {SESSION}": Row(OWN),
    "DELETE /v1/traces/{session_id}": Row(OWN),
    # A look inside
    f"GET {SESSION}/exec": [Row(CONTINUE, {"headers": HANDSHAKE}, status=101), Row(CONTINUE, status=426)],
    f"GET {SESSION}/awake": Row(CONTINUE, {"headers": HANDSHAKE}, status=101),
    f"POST {SESSION}/wake": Row(CONTINUE),
    f"GET {SESSION}/ports/{{port}}": Row(CONTINUE, {"headers": HANDSHAKE}, status=409),  # Nothing listens there.
    f"PUT {SESSION}/files/{{path:path}}": Row(
        CONTINUE, {"json": {"content": "a"}}, path=f"{SESSION}/files/b.txt", spare=False
    ),
    f"DELETE {SESSION}/files/{{path:path}}": Row(CONTINUE, status=409, path=f"{SESSION}/files/a.txt/b", spare=False),
    # Sharing
    f"GET {SESSION}/collaborators": Row(READ),
    f"PUT {SESSION}/collaborators/{{user:path}}": Row(OWN),
    f"DELETE {SESSION}/collaborators/{{user:path}}": Row(OWN, prepare=add_collaborator),
    f"GET {SESSION}/share": Row(OWN),
    f"POST {SESSION}/share": Row(OWN),
    f"DELETE {SESSION}/share": Row(OWN),
    "GET /v1/shares": Row(ADMIN, lists="share_id"),
    "GET /v1/shares/{share_id}": Row(LINK),
    "GET /v1/shares/{share_id}/transcript": Row(LINK),
    "GET /v1/shares/{share_id}/files/{file_id}/content": Row(LINK),
    "POST /v1/shares/{share_id}/render": Row(LINK, {"json": {"texts": []}}, spare=False),
    "POST /v1/render": Row(ANY_ROLE, {"json": {"texts": []}}),
    # Files
    "POST /v1/files": Row(USE, {"files": {"file": ("a", b"a")}}),
    "GET /v1/files": [Row(UPLOADER, lists="upload_id"), Row(UPLOADER, {"params": {"after": "<upload_id>"}})],
    "GET /v1/files/{file_id}": [Row(READ), Row(UPLOADER, path="/v1/files/{upload_id}")],
    "GET /v1/files/{file_id}/content": [Row(READ), Row(UPLOADER, path="/v1/files/{upload_id}/content")],
    "DELETE /v1/files/{file_id}": Row(UPLOADER, path="/v1/files/{upload_id}"),
    f"GET {CONTAINER}": Row(READ),
    f"GET {CONTAINER}/files": Row(READ),
    f"GET {CONTAINER}/files/{{file_id}}": Row(READ),
    f"GET {CONTAINER}/files/{{file_id}}/content": Row(READ),
    f"GET {CONTAINER}/files/{{file_id}}/pdf": Row(READ, status=501),
    # Harnesses
    "GET /v1/harnesses": Row(USE, lists="harness_id"),
    "POST /v1/harnesses": Row(ADMIN, {"json": {"base": "claude-code", "environment": "<environment_id>"}}),
    f"GET {HARNESS}": Row(USE),
    f"PUT {HARNESS}": Row(ADMIN, {"json": {"name": "Renamed"}}),
    f"DELETE {HARNESS}": Row(ADMIN),
    f"GET {HARNESS}/models": Row(USE),
    f"GET {HARNESS}/events": Row(USE),  # test_people.py shows whose events it carries.
    f"GET {HARNESS}/skills/{{name}}/files": Row(USE),
    f"GET {HARNESS}/plugins/{{name}}/files": Row(ADMIN),
    f"GET {HARNESS}/plugin": Row(ADMIN),
    "POST /v1/plugins/convert": Row(
        ADMIN, {"json": {"name": "kit", "files": [{"path": "SKILL.md", "content": "Tidy up."}]}}, spare=False
    ),
    # Environments
    "GET /v1/environments": Row(USE, lists="environment_id"),
    "POST /v1/environments": Row(ADMIN, {"json": {"name": "<nonce>"}}),
    "GET /v1/environments/runtimes": Row(ADMIN),
    "GET /v1/environments/packages/check": Row(ADMIN, {"params": {"manager": "none"}}, status=400),
    f"GET {ENVIRONMENT}": Row(USE),
    f"PUT {ENVIRONMENT}": Row(ADMIN, {"json": {"name": "<nonce>"}}),
    f"DELETE {ENVIRONMENT}": Row(ADMIN),
    f"POST {ENVIRONMENT}/build": Row(ADMIN),
    f"GET {ENVIRONMENT}/builds/{{version}}": Row(USE),
    f"GET {ENVIRONMENT}/versions": Row(USE),
    f"POST {ENVIRONMENT}/versions/{{version}}/activate": Row(ADMIN, spare=False),
    f"GET {ENVIRONMENT}/harnesses": Row(USE),
    f"GET {ENVIRONMENT}/files": Row(USE),
    f"GET {ENVIRONMENT}/files/{{path:path}}": Row(USE),
    f"PUT {ENVIRONMENT}/files/{{path:path}}": Row(ADMIN, {"content": b"changed"}),
    f"DELETE {ENVIRONMENT}/files/{{path:path}}": Row(ADMIN),
    f"POST {ENVIRONMENT}/directories": Row(ADMIN, {"json": {"path": "folder"}}),
    f"POST {ENVIRONMENT}/import": Row(ADMIN, {"content": b""}, status=422),
    # Memories. What a grant changes is in tests/memories.
    "GET /v1/memories/providers": Row(USE),
    "GET /v1/memories/types": Row(USE),
    "GET /v1/memories": Row(UPLOADER, {"params": {"limit": 1000}}, lists="memory_id"),
    "POST /v1/memories": Row(UPLOADER, {"json": {"name": "a", "parent_id": "<memory_id>"}}),
    f"GET {MEMORY}": Row(UPLOADER),
    f"PUT {MEMORY}": Row(UPLOADER, {"json": {"name": "<nonce>"}}, spare=False),
    f"DELETE {MEMORY}": Row(UPLOADER),
    f"GET {MEMORY}/grants": Row(UPLOADER),
    f"POST {MEMORY}/grants": Row(UPLOADER, {"json": {"principal": "group:everyone", "privileges": ["read"]}}),
    f"DELETE {MEMORY}/grants/{{grant_id}}": Row(UPLOADER),
    f"POST {MEMORY}/records": Row(UPLOADER, {"json": {"content": "a"}}, spare=False),
    f"GET {MEMORY}/records": Row(UPLOADER),
    f"GET {MEMORY_RECORD}": Row(UPLOADER),
    f"PATCH {MEMORY_RECORD}": Row(UPLOADER, {"json": {"title": "a"}}, spare=False),
    f"DELETE {MEMORY_RECORD}": Row(UPLOADER),
    f"GET {MEMORY_RECORD}/history": Row(UPLOADER),
    f"GET {MEMORY_RECORD}/content/{{index}}": Row(UPLOADER),
    f"POST {MEMORY}/observe": Row(UPLOADER, {"json": {"episodes": [{"content": "<nonce>"}]}}, spare=False),
    f"POST {MEMORY}/erase": Row(UPLOADER, {"json": {"record_ids": ["<record_id>"]}}),
    f"POST {MEMORY}/recall": Row(UPLOADER, {"json": {"text": "a"}}, spare=False),
    f"POST {MEMORY}/graph": Row(UPLOADER, spare=False),
    f"GET {MEMORY}/prime": Row(UPLOADER),
    **{route.replace(" ", f" {MEMORY}"): Row(UPLOADER, status=422, spare=False) for route in UNSUPPORTED},
    f"GET {HARNESS}/memories": Row(USE),
    f"PUT {HARNESS}/memories": Row(ADMIN, {"json": {"observe": False}}, spare=False),
    # Webhooks
    "GET /v1/webhook_event_types": Row(USE),
    "POST /v1/webhook_endpoints": Row(USE, {"json": HOOK}),
    "GET /v1/webhook_endpoints": Row(UPLOADER, {"params": {"limit": 100}}, lists="webhook_id"),
    f"GET {WEBHOOK}": Row(UPLOADER),
    f"POST {WEBHOOK}": Row(UPLOADER, {"json": {"name": "Renamed"}}, spare=False),
    f"DELETE {WEBHOOK}": Row(UPLOADER),
    f"POST {WEBHOOK}/rotate_secret": Row(UPLOADER, spare=False),
    f"POST {WEBHOOK}/test": Row(UPLOADER, status=424, spare=False),
    f"GET {WEBHOOK}/deliveries": Row(UPLOADER),
    f"POST {WEBHOOK}/deliveries/{{delivery_id}}/resend": Row(UPLOADER, spare=False),
    # Users and keys
    "GET /v1/users": Row(ADMIN, lists="user"),
    "POST /v1/users/{user:path}/disable": Row(ADMIN),
    "POST /v1/users/{user:path}/enable": Row(ADMIN),
    "GET /v1/keys": Row(ADMIN, lists="key_id"),
    "DELETE /v1/keys/{key_id}": Row(ADMIN),
    # Usage and the audit record
    "GET /v1/usage": [
        Row(ANY_ROLE, {"params": {"group_by": "harness"}}, lists="harness_id"),
        Row(TENANT_RECORD, {"params": {"user": "dev-2"}}),
    ],
    "GET /v1/audit": Row(TENANT_RECORD, lists="harness_id"),
    "GET /v1/audit/entries": Row(RECORD, {"params": {"kind": "task_start"}}, lists="response_id"),
    f"GET {SESSION}/audit": Row(RECORD),
}
ROWS = [
    pytest.param(*route.split(), row, id=f"{route} {number}")
    for route, rows in TABLE.items()
    for number, row in enumerate(rows if isinstance(rows, list) else [rows], 1)
]
# These belong to no one person, so one owner in each tenant is enough.
OF_THE_TENANT = (USE, ADMIN, TENANT_RECORD, ANY_ROLE)


@pytest.fixture(scope="module")
def team(tmp_path_factory, provider):
    toml = f"[tenants.other]\n{WEBHOOKS}"
    with Server(tmp_path_factory.mktemp("server"), provider, toml, capacity__sandboxes=12) as server:
        yield Team(server)


def test_every_route_is_in_the_table():
    assert set(TABLE) == {" ".join(route) for route in ROUTES}


def test_a_route_is_keyless_only_if_its_row_says_so():
    def rights(dependant):
        return [
            right for each in dependant.dependencies for right in (getattr(each.call, "right", None), *rights(each))
        ]

    routes = [route for router in ROUTERS for route in router.routes]
    keyless = {(*route.methods, route.path) for route in routes if not any(rights(route.dependant))}
    assert keyless == {each.values[:2] for each in ROWS if each.values[2].rule in (KEYLESS, LINK)}


@pytest.mark.parametrize(("method", "route", "row"), [each for each in ROWS if each.values[2].rule is not KEYLESS])
def test_each_role_gets_what_the_table_says(team, method, route, row):
    path = re.sub(r":path}", "}", row.path or route)
    names = re.findall(r"{(\w+)}", path) + re.findall(r"<(\w+_id)>", str(row.request))
    names_an_object = bool(row.lists or set(names) - {"model"})
    needs_spare = method != "GET" if row.spare is None else row.spare
    kinds = ["own"] if not names_an_object else ["own", "stranger's"] if row.rule in OF_THE_TENANT else OBJECTS
    unknown = {
        name: f"{value.partition('_')[0]}_{'0' * 32}" if name.endswith("_id") else value
        for name, value in team.objects("dev-1").items()
    }
    clients = {caller: team.client(*who, "default") for caller, who in CALLERS.items()}  # Each makes a key.

    def send(client, ids):
        def fill(value):
            return json.loads(re.sub(r"<(\w+)>", lambda name: (ids | {"nonce": nonce()})[name[1]], json.dumps(value)))

        options = {name: fill(value) if name in ("json", "params") else value for name, value in row.request.items()}
        with client.stream(method, path.format(**ids), **options) as reply:
            is_endless = reply.status_code == 101 or (route.endswith("/events") and reply.is_success)
            return reply.status_code, "" if is_endless else reply.read().decode(errors="replace")

    def try_as(caller, kind, ids):
        client, sign = clients[caller], row.rule[caller][kind]
        status, text = send(client, ids)
        case = (caller, kind, status, text[:500])
        if sign == "N":
            assert status == 403 and json.loads(text)["error"]["code"] == "insufficient_scope", case
        elif row.lists:
            assert status == 200 and (ids[row.lists] in text) == (sign == "Y"), case
        elif sign == "Y":
            assert status == row.status, case
        else:
            assert status == 404 and (status, text) == send(client, unknown | {"user": "no-such-user"}), case

    for kind in kinds:
        (owner, access), allowed = OBJECTS[kind], [caller for caller in CALLERS if row.rule[caller][kind] == "Y"]
        with shared(team.as_owner(owner), ids := team.objects(owner), access):
            before = stored(team.server)
            for caller in (caller for caller in CALLERS if caller not in allowed):
                try_as(caller, kind, ids)
            assert stored(team.server) == before, kind
            for caller in allowed:
                with ExitStack() as stack:
                    if needs_spare and "{" in path:
                        stack.enter_context(shared(team.as_owner(owner), ids := team.spare(owner, names[0]), access))
                    if row.prepare:
                        row.prepare(team.as_owner(owner), ids)
                    try_as(caller, kind, ids)
    assert send(team.anyone, team.objects("dev-1"))[0] == (200 if row.rule is LINK else 401)


@contextmanager
def shared(owner, ids, access):
    path = f"/v1/sessions/{ids['session_id']}/collaborators/{OWNERS['dev-1'][1]}"
    if access:
        ok(owner.put(path, json={"access": access}))
    try:
        yield
    finally:
        if access:
            owner.delete(path)


def stored(server):
    """What a refused request must leave as it was."""
    columns = {
        "sessions": "id, title, turns, erasure, share_id",
        "responses": "id, status, deleted",
        "files": "id",
        "approvals": "id, decision",
        "steers": "id",
        "harnesses": "id, etag",
        "environments": "id, name, source",
        "builds": "environment_id, version",
    } | dict.fromkeys(("collaborators", "users", "keys", "webhooks", "memories", "memory_grants"), "*")
    with closing(sqlite3.connect(server.data / "fumehood.db", timeout=30)) as database:
        return [set(database.execute(f"SELECT {wanted} FROM {table}")) for table, wanted in columns.items()]
