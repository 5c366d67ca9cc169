"""Past a limit the answer names it, and nothing is cut short in silence."""

from tests.memories.site import Memory, ids, invalid, pages, refers
from tests.protocol.checks import upload
from tests.support.client import ok, refusal


def limit_of(reply):
    return invalid(reply)["detail"]["limit"].removeprefix("limits.")


def test_the_tree_and_its_grants_are_bounded(site):
    line = [Memory.new(site.one)]
    line += (line[-1].child() for _ in range(4))
    assert limit_of(site.one.post("/v1/memories", json={"name": "a", "parent_id": line[-1].id})) == "memory_depth"
    (wide := Memory.new(site.one)).child()
    assert limit_of(wide.put(parent_id=line[3].id)) == "memory_depth"
    ok(wide.put(parent_id=line[2].id))
    for _ in range(13):
        wide.child()
    assert limit_of(site.one.post("/v1/memories", json={"name": "a"})) == "memories"
    assert line[0].recall("a")["degraded"] == line[0].graph()["degraded"] == ["subtree:capped_at_6_memories"]
    assert line[0].recall("a", depth=3)["degraded"] == [] and ok(line[0].get("/prime", depth=10**30))["truncated"]
    for name in ("dev-2", "group:everyone", site.admin.ready_made("claude-code")):
        wide.grant(name, "read")
    site.client("dev-3")
    assert limit_of(wide.post("/grants", principal="member:dev-3", privileges=["read"])) == "memory_grants"
    wide.grant("dev-2", "write")


def test_records_requests_and_answers_are_bounded(site):
    memory = Memory.new(site.one)
    for size, setting in ((65 << 10, "memory_record_bytes"), (257 << 10, "memory_request_bytes")):
        assert setting in refusal(memory.post("/records", content="a" * size), 413, "file_too_large")["message"]
    records = [memory.remember("jam " * 10_000, attributes={"standing": True}) for _ in range(3)]
    refusal(memory.patch(records[0], attributes={"a": "a" * 40_000}), 413, "file_too_large")
    assert list(map(ids, pages(lambda **query: memory.get("/records", **query)))) == [
        ids(records[:0:-1]),
        ids(records[:1]),
    ]
    recalled, graph, primed = memory.recall("jam"), memory.graph(), ok(memory.get("/prime", budget=10**6))
    assert (len(recalled["results"]), recalled["degraded"]) == (2, ["results:capped_at_100000_bytes"])
    assert (len(graph["nodes"]), graph["truncated"], graph["degraded"]) == (2, True, ["graph:capped_at_2_records"])
    assert (len(primed["records"]), primed["truncated"]) == (2, True)


def test_the_graph_and_open_facts_are_bounded(site):
    memory = Memory.new(site.one)
    about = [refers("subject", hub := memory.remember(title="Hub", type="entity"))]
    fact = {"content": "a", "attributes": {"predicate": "p", "value": "a", "holds": "one"}, "references": about}
    same = [memory.remember(**fact) for _ in range(4)]
    assert limit_of(memory.post("/records", **fact)) == "memory_open_facts"
    fact["attributes"]["value"] = "b"
    assert sorted(memory.remember(**fact)["closed"]) == sorted(ids(same))
    for _ in range(7):
        memory.remember("a", references=about)
    graph = memory.graph(around=hub["id"])
    assert (len(graph["nodes"]), graph["truncated"], graph["degraded"]) == (12, True, ["graph:capped_at_12_records"])
    for _ in range(3):
        memory.remember(**fact | {"content": "a " * 25_000})
    fact["attributes"]["value"] = "c"
    assert limit_of(memory.post("/records", **fact)) == "memory_open_facts"


def test_records_and_their_files_count_in_the_tenants_budget(site):
    memory = Memory.new(client := site.client(None, tenant="small"))
    file_id = ok(upload(client, "a", bytes(60_000)))["id"]
    refusal(memory.post("/records", content=[{"type": "file", "file": {"id": file_id}}]), 429, "quota_exhausted")
    ok(client.delete(f"/v1/files/{file_id}"))
    record = memory.remember("a " * 30_000)
    for reply in (memory.post("/records", content="b " * 30_000), memory.patch(record, title="Again")):
        refusal(reply, 429, "quota_exhausted")
    ok(memory.post("/erase", record_ids=[record["id"]]))
    memory.remember("b " * 30_000)
