"""What the protocol's checks ME-01 to ME-13 require, in our own words and with none of their skips."""

import pytest

from tests.memories.site import ALL, Memory, hidden, ids, invalid, listed, refers
from tests.support.client import ok, refusal

RENEWAL = "The supplier renews its contract every March."
PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)


@pytest.fixture
def root(site):
    return Memory.new(site.one, provider="builtin")


@pytest.fixture
def child(root):
    return root.child(description="About each account.")


def test_the_provider_declares_all_that_the_checks_would_skip(site):
    assert ok(site.admin.get("/v1/uhp"))["capabilities"]["memories"] is True
    [provider] = ok(site.one.get("/v1/memories/providers"))["data"]
    assert (provider["id"], provider["isolation"], provider["revise"]) == ("builtin", "enforced_filter", "native")
    assert provider["holds"] and provider["prime"] and provider["history"]["content"] == "versions"
    assert provider["graph"]["entities"] == "stated" and provider["content"]["media"] == ["*/*"]
    types = {each["type"] for each in ok(site.one.get("/v1/memories/types"))["data"]}
    assert types == {"episode", "fact", "note", "procedure", "link", "entity"}


@pytest.mark.parametrize("caller", ["one", "admin"])
def test_me01_a_memory_is_a_node_in_a_tree(site, caller):
    child = (root := Memory.new(getattr(site, caller))).child()
    top, below = ok(root.get()), ok(child.get())
    assert (top["parent_id"], top["ancestors"], top["privileges"], top["children"]) == (None, [], ALL, {"count": 1})
    assert (below["parent_id"], below["ancestors"], below["provider"]) == (root.id, [root.id], top["provider"])
    assert top["id"].startswith("hmem_") and top["object"] == "memory" and top["createdAt"] > 10**12
    assert listed(root.client, parent=root.id) == [child.id]
    assert listed(root.client, granted=True) == listed(root.client) == [root.id]
    hidden(Memory(root.client, "no-such-memory").get())


def test_me02_a_record_is_kept_as_stated_and_its_writer_is_stamped(site, child):
    forged = {"kind": "member", "id": "someone-else"}
    record = child.remember(RENEWAL, type="fact", attributes={"account": "a"}, written_by=forged)
    assert record == child.read(record) and "title" not in record
    assert record["content"] == [{"type": "text", "text": RENEWAL}] and record["attributes"] == {"account": "a"}
    assert (record["trust"], record["memory_id"], record["supersedes"]) == ("untrusted", child.id, None)
    assert record["written_by"] == {"kind": "member", "id": "dev-1", "type": "human"}
    assert child.by(site.admin).remember("a")["written_by"] == {"kind": "member", "id": "@operator", "type": "human"}
    titled = child.read(child.remember("Ninety days.", type="note", title="Notice"))
    assert (titled["title"], titled["content"]) == ("Notice", [{"type": "text", "text": "Ninety days."}])
    assert child.remember(title="The year starts in February")["content"] == []


def test_me03_a_search_looks_down_and_never_up(root, child):
    record, above = child.remember(RENEWAL), root.remember("Only the parent knows of marmalade.")
    near, far = child.recall("supplier"), root.recall("when does the supplier renew?")
    assert [hit["record"] for hit in near["results"]] == [record] and near["parent"]["id"] == root.id
    [hit] = far["results"]
    assert (hit["record"], hit["memory"], hit["why"]) == (record, {"id": child.id, "name": "Accounts"}, ["text"])
    assert [(each["id"], each["description"]) for each in far["children"]] == [(child.id, "About each account.")]
    assert "parent" not in far and far["abstain"] is False and far["degraded"] == []
    assert root.found("supplier", depth=0) == [] and root.found("marmalade", depth=0) == [above["id"]]
    assert child.found("marmalade") == [] and child.recall("marmalade")["abstain"] is True


def test_me04_a_signal_that_is_not_served_is_named(child):
    record = child.remember(RENEWAL, attributes={"account": "a"})
    for signal, value, degraded in (
        ("query", "renewing", ["query:not_supported"]),
        ("text", "March", []),
        ("filters", {"field": "attributes.account", "op": "eq", "value": "a"}, []),
    ):
        recalled = child.recall(**{signal: value})
        assert recalled["degraded"] == degraded and [hit["record"] for hit in recalled["results"]] == [record]
    invalid(child.post("/recall"))


def test_me05_a_revision_appends_a_version(child):
    first = child.remember(RENEWAL, title="Renewal", attributes={"account": "a"})
    second = ok(child.patch(first, content="It renews every April."))
    assert (second["id"], second["version"], second["supersedes"]) == (first["id"], 2, 1)
    assert (second["title"], second["attributes"]) == ("Renewal", {"account": "a"})
    old, new = child.read(first, "/history")["data"]
    assert (old["status"], old["content"], new) == ("superseded", first["content"], second)
    assert old["time"]["invalidated_at"] == new["time"]["written_at"] and new["status"] == "active"
    assert child.found("April") == [first["id"]] and child.found("March") == []


def test_me06_a_record_is_not_found_through_another_memory(root, child):
    record = child.remember(RENEWAL)
    path = f"/records/{record['id']}"
    for reply in (
        *(root.get(path + rest) for rest in ("", "/history", "/content/0")),
        root.patch(record, content="x"),
        root.delete(record),
    ):
        refusal(reply, 404, "memory_record_not_found")
    assert ok(root.post("/erase", record_ids=[record["id"]]))["erased"] == []
    assert child.read(record) == record


def test_me07_forgetting_keeps_a_trace_and_erasing_none(child):
    record = child.remember(RENEWAL)
    assert ok(child.delete(record))["status"] == child.read(record)["status"] == "forgotten"
    assert child.records() == child.found("supplier") == [] and ok(child.get())["records"] == {"count": 0}
    assert child.records(include="all") == child.found("supplier", include="all") == [record["id"]]
    assert ok(child.post("/erase", record_ids=[record["id"]])) == {"erased": [record["id"]], "unreachable": []}
    refusal(child.get(f"/records/{record['id']}"), 404, "memory_record_not_found")
    assert child.records(include="all") == child.found("supplier", include="all") == []


def test_me08_a_memory_moves_and_goes_with_its_subtree(root, child):
    leaf, other = child.child(), Memory.new(root.client)
    for target in (root, child, leaf):
        invalid(root.put(parent_id=target.id))
    moved = ok(child.put(parent_id=other.id))
    assert (moved["name"], moved["description"]) == ("Accounts", "About each account.")
    assert ok(leaf.get())["ancestors"] == [other.id, child.id] and listed(root.client, parent=root.id) == []
    assert ok(other.delete()) == {"id": other.id, "deleted": True, "memories": [other.id, child.id, leaf.id]}
    hidden(leaf.get())
    assert listed(root.client) == [root.id]


def test_me09_content_is_a_list_of_text_and_files(child):
    parts = [{"type": "text", "text": "First.", "role": "user", "name": "dev-1"}, {"type": "text", "text": "Second."}]
    parts.append({"type": "x.chart", "points": [1, None, {"a": 2.5}]})
    assert child.read(child.remember(parts))["content"] == parts
    for part in ({"type": "image"}, {"type": "text"}, {"type": "file", "file": {}}, parts[0] | {"role": "narrator"}):
        invalid(child.post("/records", content=[part]))
    upload = ok(child.client.post("/v1/files", files={"file": ("dot.png", PNG, "image/png")}))["id"]
    claimed = {"id": upload, "name": "a.bin", "media_type": "application/x-false", "bytes": 1}
    record = child.remember([parts[1], {"type": "file", "file": claimed, "text": "A black dot."}])
    file = {"id": upload, "name": "dot.png", "media_type": "image/png", "bytes": len(PNG)}
    assert record["content"][1] == {"type": "file", "file": file, "text": "A black dot.", "text_source": "stated"}
    reply = child.get(f"/records/{record['id']}/content/1")
    assert (reply.content, reply.headers["content-type"]) == (PNG, "image/png")
    assert reply.headers["content-disposition"].startswith("attachment") and child.found("black") == [record["id"]]
    for index in (0, 2, -1):
        assert child.get(f"/records/{record['id']}/content/{index}").status_code == 404


def test_me10_records_and_references_are_a_graph(child):
    buyer, mill = child.remember("The buyer", type="entity"), child.remember("The mill", type="entity")
    fact = child.remember("The buyer works at the mill.", references=[refers("subject", buyer), refers("object", mill)])
    graph = child.graph(around=buyer["id"], hops=2)
    assert [node["record"] for node in graph["nodes"]] == [buyer, fact, mill]
    assert {node["memory"]["id"] for node in graph["nodes"]} == {child.id} and graph["truncated"] is False

    def place(record):
        return {"memory_id": child.id, "record_id": record["id"]}

    assert graph["edges"] == [
        {"from": place(fact), "to": place(end), "rel": rel, "available": True}
        for rel, end in (("subject", buyer), ("object", mill))
    ]
    assert [node["record"] for node in child.graph(around=buyer["id"])["nodes"]] == [buyer, fact]


def test_me11_a_fact_that_holds_one_value_takes_its_place_in_time(child):
    office = child.remember(title="The office", type="entity")
    past, january, march, june = (
        f"{day}T00:00:00Z" for day in ("2023-01-01", "2024-01-01", "2024-03-01", "2024-06-01")
    )

    def move(city, when, closed=(), conflicts=()):
        attributes = {"predicate": "city", "value": city, "holds": "one"}
        fact = child.remember(
            city, attributes=attributes, references=[refers("subject", office)], time={"valid_from": when}
        )
        assert (fact["closed"], fact["conflicts"]) == (ids(closed), ids(conflicts))
        return fact

    def end_of(fact):
        return child.read(fact)["time"]["valid_to"]

    first = move("Oslo", january)
    second = move("Bergen", june, closed=[first])
    before, closing = child.read(first, "/history")["data"]
    assert (before["time"]["valid_to"], closing["time"]["valid_to"]) == (None, june)
    assert closing["written_by"] == {"kind": "provider", "id": "builtin", "on_behalf_of": "member:dev-1"}
    assert {"closed", "conflicts"}.isdisjoint(child.read(second))
    rival = move("Bodø", june, conflicts=[second])
    for one, other in ((rival, second), (second, rival)):
        assert refers("contradicts", other) | {"memory_id": child.id} in child.read(one)["references"]
        assert end_of(one) is None
    assert end_of(move("Alta", past)) == january
    assert (end_of(move("Molde", march, closed=[first])), end_of(first)) == (june, march)


def test_me12_one_side_of_a_disagreement_brings_the_other(child):
    signed = child.remember("The lease was signed in May.")
    denied = child.remember("No lease was signed.", references=[refers("contradicts", signed)])
    assert child.read(signed)["references"] == [refers("contradicts", denied) | {"memory_id": child.id}]
    ranked, brought = child.recall("lease", limit=1)["results"]
    assert {ranked["record"]["id"], brought["record"]["id"]} == {signed["id"], denied["id"]}
    assert ranked["score"] > 0 and (brought["score"], brought["why"]) == (None, ["contradicts"])
    assert [hit["why"] for hit in child.recall("lease")["results"]] == [["text"], ["text"]]
    for record in (signed, denied):
        ok(child.patch(record, references=[]))
    assert child.found("May") == [signed["id"], denied["id"]]
    ok(child.delete(denied))
    assert child.found("May") == [signed["id"]]


def test_me13_standing_records_are_read_newest_first_within_a_budget(root, child):
    older = child.remember(title="Write dates in full", type="procedure", attributes={"standing": True})
    newer = child.remember(title="Keep answers short", attributes={"standing": True})
    child.remember(title="The office closes at six", attributes={"standing": False})
    whole, tight = ok(child.get("/prime", budget=4000)), ok(child.get("/prime", budget=1))
    assert (whole["records"], whole["truncated"]) == ([newer, older], False)
    assert (tight["records"], tight["truncated"]) == ([newer], True) and whole["tokens"] > tight["tokens"] > 0
    assert ok(root.get("/prime")) == {"records": [], "tokens": 0, "truncated": False}
    assert ok(root.get("/prime", depth=1)) == whole
