"""A server with people in two tenants, each of whom has objects to be kept from the others."""

import secrets
import sqlite3
import time
from contextlib import closing
from functools import cache

from orchestrator.store.site import Store
from orchestrator.store.tables.approvals import ApprovalRow
from orchestrator.tenants import keys
from tests.memories.site import Memory
from tests.protocol.checks import SKILL, citations, plugin, upload
from tests.support.client import Client, ok, session_of
from tests.support.environments import Environment

# Tenant and user. A name means nothing outside its tenant, so the stranger has the same one as the caller.
OWNERS = {
    "dev-1": ("default", "dev-1"),
    "dev-2": ("default", "dev-2"),
    "nobody": ("default", None),
    "stranger": ("other", "dev-1"),
}
HASH = "0" * 64
# Its address is private and not allowed, so nothing is ever dialled.
HOOK = {"url": "http://127.0.0.1:1/"}
WEBHOOKS = "[webhooks]\nhosts = ['127.0.0.1:1']\nper_user = 1000\nper_tenant = 1000"


def add_key(server, user=None, role=None, tenant="default", **terms):
    """Its id and its value. The command would take a second for each."""
    with closing(Store(server.data)) as store, store.db.transaction() as tx:
        row, key = keys.create(tx, tenant, "", user=user, role=role, **terms)
        return row.id, key


def add_approval(server, ids, tenant="default", user=None):
    """One that is pending, though no task waits for it."""
    row = ApprovalRow(
        id=(approval_id := f"apr_{secrets.token_hex(16)}"),
        tenant=tenant,
        session_id=ids["session_id"],
        response_id=ids["response_id"],
        user=user,
        created_at_ns=time.time_ns(),
        expires_at=2**31,
        kind="tool",
        target="Bash",
        preview="true",
        rule="any",
        other_person=False,
        request_hash=HASH,
        configuration="",
    )
    with closing(Store(server.data)) as store, store.db.transaction() as tx:
        tx.add(row)
    return approval_id


class Team:
    def __init__(self, server):
        self.server = server
        self.client = cache(lambda *who: server.client(add_key(server, *who)[1]))
        self.anyone = Client(server.url)
        self.objects = cache(self._objects)
        self._shared = cache(self._of_tenant)

    def as_owner(self, owner):
        tenant, user = OWNERS[owner]
        return self.client(user, None, tenant)

    def admin_of(self, owner):
        return self.client(None, None, OWNERS[owner][0])

    def spare(self, owner, parameter):
        """As `objects`, but the one that `parameter` names is new, for a request that may change it."""
        tenant, ids = OWNERS[owner][0], self.objects(owner)
        match parameter:
            case "session_id" | "response_id":
                return ids | self._copy_session(ids)
            case "approval_id":
                return ids | {"approval_id": add_approval(self.server, ids, *OWNERS[owner])}
            case "upload_id":
                return ids | {"upload_id": ok(upload(self.as_owner(owner), "a", b"private"))["id"]}
            case "webhook_id":
                return ids | {"webhook_id": ok(self.as_owner(owner).post("/v1/webhook_endpoints", json=HOOK))["id"]}
            case "memory_id":
                return ids | self._new_memory(owner, ids)
            case "harness_id":
                return ids | {"harness_id": self.admin_of(owner).new_harness("claude-code")}
            case "environment_id":
                return ids | {"environment_id": Environment(self.admin_of(owner), {"a.txt": b"private"}).id}
            case "user" | "key_id":
                user = f"spare-{secrets.token_hex(4)}"
                return ids | {"user": user, "key_id": add_key(self.server, user, None, tenant)[0]}
        return ids

    def _objects(self, owner):
        """A value for each parameter that a path can have."""
        client, ids = self.as_owner(owner), self._shared(OWNERS[owner][0])
        webhook = ok(client.post("/v1/webhook_endpoints", json=HOOK))["id"]
        response = client.run("write a.txt private", harness=ids["harness_id"])
        steer = f"steer_{secrets.token_hex(16)}"
        columns = "id, response_id, number, text, created_at"
        self.server.execute(f"INSERT INTO steers ({columns}) VALUES ('{steer}', '{response['id']}', 0, 'a', 1)")
        cited = citations(response)["a.txt"]
        ids = ids | {
            "session_id": session_of(response),
            "response_id": response["id"],
            "container_id": cited["container_id"],
            "file_id": cited["file_id"],
            "upload_id": ok(upload(client, "a", b"private"))["id"],
            "share_id": ok(client.post(f"/v1/sessions/{session_of(response)}/share"))["id"],
            "model": response["model"],
            "steer_id": steer,
            "webhook_id": webhook,
            "delivery_id": ok(client.get(f"/v1/webhook_endpoints/{webhook}/deliveries"))["data"][0]["id"],
        }
        return ids | self._new_memory(owner, ids) | {"approval_id": add_approval(self.server, ids, *OWNERS[owner])}

    def _new_memory(self, owner, ids):
        memory = Memory.new(self.as_owner(owner))
        record = memory.remember([{"type": "file", "file": {"id": ids["upload_id"]}}])
        grant = memory.grant(ids["user"], "read")
        return {"memory_id": memory.id, "record_id": record["id"], "grant_id": grant["id"], "index": 0}

    def _of_tenant(self, tenant):
        admin, user = self.client(None, None, tenant), f"only-in-{tenant}"
        harness = admin.new_harness("claude-code", skills=[{"name": "demo", "content": SKILL}], plugins=[plugin()])
        environment = Environment(admin, {"a.txt": b"private"})
        return {
            "harness_id": harness,
            "environment_id": environment.id,
            "version": environment.build()["version"],
            "user": user,
            "key_id": add_key(self.server, user, None, tenant)[0],
            "name": "demo",
            "path": "a.txt",
            "port": 9,
        }

    def _copy_session(self, ids):
        """Only its rows, since a real one costs a container."""
        session, response = (f"{prefix}_{secrets.token_hex(16)}" for prefix in ("hsess", "resp"))
        blank = dict.fromkeys(("workspace", "agent_home"))
        with closing(sqlite3.connect(self.server.data / "fumehood.db", timeout=30)) as database, database:
            database.row_factory = sqlite3.Row
            for table, source, changes in (
                (
                    "sessions",
                    ids["session_id"],
                    {"id": session, "share_id": None, "home": None, "turn_workspace": None},
                ),
                ("responses", ids["response_id"], {"id": response, "session_id": session, "size": 1}),
            ):
                [row] = database.execute(f"SELECT * FROM {table} WHERE id = ?", [source]).fetchall()
                values = dict(row) | blank | changes
                database.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", [*values.values()])
        return {"session_id": session, "response_id": response}
