"""A server with people, and a client's view of one memory."""

from contextlib import closing
from functools import cache

from orchestrator.settings.storage import StorageSettings
from orchestrator.store.site import Store
from orchestrator.tenants import keys
from tests.support.client import ok, refusal

ALL = ["read", "write", "create", "delete"]
TENANTS = "[tenants.other]\n[tenants.small]\nstored_bytes = '100KiB'"
# Low enough to be reached.
LIMITS = {
    f"limits__{name}": value
    for name, value in {
        "memories": 20,
        "memory_depth": 5,
        "memory_grants": 4,
        "memory_open_facts": 4,
        "memory_scope": 6,
        "memory_graph_nodes": 12,
        "memory_answer_bytes": 100_000,
    }.items()
}


class Site:
    def __init__(self, server, storage):
        self.server, self.admin = server, server.client()
        self._storage = StorageSettings(**{name.removeprefix("storage__"): value for name, value in storage.items()})
        self.client = cache(self._client)
        self.one, self.two = self.client("dev-1"), self.client("dev-2")

    def store(self):
        return closing(Store(self.server.data, storage=self._storage))

    def clear(self):
        for admin in (self.admin, self.client(None, tenant="other"), self.client(None, tenant="small")):
            for root in listed(admin):
                ok(admin.delete(f"/v1/memories/{root}"))

    def blobs_of(self, record):
        with self.store() as store:
            return store.blobs.names(record["id"])

    def _client(self, user, role=None, tenant="default"):
        with self.store() as store, store.db.transaction() as tx:
            key = keys.create(tx, tenant, "", user=user, role=role)[1]
        return self.server.client(key)


class Memory:
    """Methods that are named for HTTP's give the reply. The others check that it is a success, and give its JSON."""

    def __init__(self, client, memory_id):
        self.client, self.id = client, memory_id

    @staticmethod
    def new(client, name="Team", **fields):
        return Memory(client, ok(client.post("/v1/memories", json={"name": name, **fields}))["id"])

    def child(self, name="Accounts", **fields):
        return Memory.new(self.client, name, parent_id=self.id, **fields)

    def by(self, client):
        return Memory(client, self.id)

    def send(self, method, path="", body=None, key=None, **params):
        headers = {"idempotency-key": key} if key else {}
        return self.client.request(method, f"/v1/memories/{self.id}{path}", json=body, params=params, headers=headers)

    def get(self, path="", **params):
        return self.send("GET", path, **params)

    def post(self, path, **body):
        return self.send("POST", path, body)

    def put(self, **body):
        return self.send("PUT", "", body)

    def patch(self, record, **body):
        return self.send("PATCH", f"/records/{record['id']}", body)

    def delete(self, record=None):
        return self.send("DELETE", f"/records/{record['id']}" if record else "")

    def grant(self, name, *privileges):
        principal = name if ":" in name else f"member:{name}"
        return ok(self.post("/grants", principal=principal, privileges=privileges))

    def remember(self, content=None, **fields):
        return ok(self.post("/records", content=content, **fields))

    def read(self, record, path="", **params):
        return ok(self.get(f"/records/{record['id']}{path}", **params))

    def records(self, **params):
        return ids(ok(self.get("/records", **params))["data"])

    def recall(self, text=None, **request):
        return ok(self.post("/recall", text=text, **request))

    def found(self, text=None, **request):
        return [hit["record"]["id"] for hit in self.recall(text, **request)["results"]]

    def graph(self, **request):
        return ok(self.post("/graph", **request))


def ids(objects):
    return [each["id"] for each in objects]


def listed(client, **params):
    return ids(ok(client.get("/v1/memories", params=params))["data"])


def pages(get, **params):
    found = [ok(get(**params))]
    while found[-1]["next"]:
        found.append(ok(get(**params, cursor=found[-1]["next"])))
    return [page["data"] for page in found]


def refers(rel, record):
    return {"rel": rel, "record_id": record["id"]}


def invalid(reply):
    return refusal(reply, 422, "memory_invalid")


def hidden(reply):
    return refusal(reply, 404, "memory_not_found")


def forbidden(reply):
    return refusal(reply, 403, "memory_forbidden")
