"""A site that a team shares, with an MCP server and an API that say what reached them."""

import json
from contextlib import ExitStack, contextmanager

from starlette.responses import Response

from tests.support.client import eventually, ok
from tests.support.server import Server
from tests.support.storage import Storage
from tests.support.upstreams import mcp_server, serving, site

ITEM = "fumehood_approval_request"
TOKEN = "made-up-upstream-token"
TOUCH = [{"commands": ["touch"]}]


class Team:
    """With two replicas, tasks are sent to `here`, and all else goes to `there`."""

    def __init__(self, stack, here, there, mcp, api):
        self.here, self.there, self.mcp, self.api = here, there, mcp, api
        self._stack = stack
        self.keys = {name: self.new_key(name) for name in ("dev-1", "dev-2")} | {"lead": self.new_key("lead", "admin")}
        self.sender = self.client(self.keys["dev-1"], here)
        self.dev, self.colleague, self.admin = map(self.client, self.keys.values())

    def new_key(self, user, role="member"):
        made = self.here.command("keys", "create", "--name", user, "--user", user, "--role", role, "--json", check=True)
        return json.loads(made.stdout)["key"]

    def client(self, key, server=None):
        return self._stack.enter_context((server or self.there).client(key))

    def harness(self, base, **fields):
        servers = [{"name": "demo", "url": self.mcp.url, "auth": TOKEN}]
        return self.admin.new_harness(base, mcp_servers=servers, **fields)

    def hold(self, script, base="claude-code", rules=TOUCH, sender=None, **fields):
        """Starts a task, and gives it with its first request."""
        fields.setdefault("harness", self.admin.ready_made(base))
        task = (sender or self.sender).start(script, fumehood_approvals=rules, **fields)
        return task, self.pending(task)

    def pending(self, task):
        def found():
            assert ok(self.admin.get(f"/v1/responses/{task['id']}"))["status"] == "in_progress"
            return self.records(task, "pending")

        return eventually(found, 90)[0]

    def records(self, task, state="all"):
        """Oldest first."""
        return ok(self.admin.get("/v1/approvals", params={"response": task["id"], "state": state}))["data"][::-1]

    def fates(self, task):
        return [(record["state"], record["effect"]) for record in self.records(task)]

    def files(self, task):
        """In the live workspace, since a checkpoint may not have been taken."""
        return self.there.container_of(task).exec_run(["ls", "/workspace"]).output.decode().split()

    def posts(self, path):
        return sum(request[:2] == ("POST", path) for request in self.api.requests)

    @contextmanager
    def owner_killed(self):
        """Within it, the tasks have another server: the other replica, or a new run of the only one."""
        self.here.kill()
        if self.here is self.there:
            self.here.start()
        try:
            yield
        finally:
            if self.here is not self.there:
                self.here.start()


def decide(client, request, decision="approve", **fields):
    body = {"decision": decision, "request_hash": request["request_hash"]} | fields
    return client.post(f"/v1/approvals/{request['id']}/decision", json=body)


@contextmanager
def team_of(replicas, folder, provider):
    with ExitStack() as stack:
        mcp = stack.enter_context(mcp_server(authorization=f"Bearer {TOKEN}"))
        api = stack.enter_context(serving(site(lambda _: Response("done")), authorization=f"Bearer {TOKEN}"))
        toml = f"""
            [tenants.other]
            [approvals]
            pending = 3
            per_turn = 5
            [egress.default]
            mcp_hosts = ["127.0.0.1:{mcp.port}"]
            private_addresses = ["127.0.0.1"]
            [egress.default.api.tracker]
            url = "http://api.test"
            mirror = "{api.url}"
            token = "{TOKEN}"
            allow = ["POST /issues/*"]
        """
        settings = {"api_key": "a-key-of-the-whole-tenant", "capacity__sandboxes": 4}
        if replicas > 1:
            settings |= stack.enter_context(Storage()).new_site() | {"lease_seconds": 5}
        servers = [stack.enter_context(Server(folder / str(n), provider, toml, **settings)) for n in range(replicas)]
        for server in servers:
            server.key = settings["api_key"]
        yield Team(stack, servers[0], servers[-1], mcp, api)
