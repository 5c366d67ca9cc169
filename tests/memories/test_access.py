"""Grants, the cut-off, and what one principal may learn of another's memories."""

import pytest

from tests.memories.site import ALL, Memory, forbidden, hidden, ids, invalid, listed, pages, refers
from tests.protocol.checks import upload
from tests.support.client import ok, refusal


def attempts(memory, record, grant):
    """Each operation by the privilege that it needs. What destroys comes last."""
    path = f"/records/{record['id']}"
    return {
        "read": [
            *(lambda rest=rest: memory.get(rest) for rest in ("/records", "/prime", path, f"{path}/history")),
            lambda: memory.get(f"{path}/content/0"),
            lambda: memory.post("/recall", text="a"),
            lambda: memory.post("/graph"),
        ],
        "write": [
            lambda: memory.post("/records", content="a"),
            lambda: memory.post("/observe", episodes=[{"content": "a"}]),
            lambda: memory.patch(record, title="a"),
            lambda: memory.delete(record),
        ],
        "create": [lambda: memory.client.post("/v1/memories", json={"name": "a", "parent_id": memory.id})],
        "delete": [
            lambda: memory.get("/grants"),
            lambda: memory.post("/grants", principal="member:dev-1", privileges=ALL),
            lambda: memory.send("DELETE", f"/grants/{grant['id']}"),
            lambda: memory.post("/erase", record_ids=[record["id"]]),
            lambda: memory.delete(),
        ],
    }


def with_file(memory):
    file_id = ok(upload(memory.client, "a.txt", b"private"))["id"]
    return memory.remember([{"type": "file", "file": {"id": file_id}}], title="Private", attributes={"a": "private"})


@pytest.mark.parametrize("held", ALL)
def test_each_privilege_allows_its_own_operations_and_flows_down(site, held):
    root = Memory.new(site.one)
    child = root.child()
    root.grant("dev-2", held)
    assert ok(child.by(site.two).get())["privileges"] == [held]
    operations = attempts(child.by(site.two), with_file(child), child.grant("group:everyone", held))
    for attempt in (each for needed, some in operations.items() if needed != held for each in some):
        assert forbidden(attempt())["type"] == "permission_error"
    for attempt in operations[held]:
        reply = attempt()
        assert reply.status_code == 200, reply.text
        assert held == "read" or "rivate" not in reply.text


def test_a_memory_on_which_nothing_is_held_looks_like_none(site):
    memory = Memory.new(site.one)
    record, grant = with_file(memory), memory.grant("dev-1", *ALL)
    for client in (site.two, site.client("dev-1", tenant="other"), site.client(None, tenant="other")):

        def answers(target):
            return [hidden(each()) for some in attempts(target, record, grant).values() for each in some] + [
                hidden(target.get()),
                hidden(target.put(name="a")),
                hidden(target.get("/snapshots")),
                *(hidden(target.client.get("/v1/memories", params={by: target.id})) for by in ("parent", "ancestor")),
            ]

        assert answers(memory.by(client)) == answers(Memory(client, "hmem_" + "0" * 32))
        assert listed(client) == listed(client, granted=True) == []
    assert memory.read(record) == record


def test_admins_hold_everything_and_auditors_nothing(site):
    private = Memory.new(site.one, restricted=True)
    for admin in (site.admin, site.client("lead", "admin")):
        assert ok(private.by(admin).get())["privileges"] == ALL and listed(admin) == [private.id]
    private.grant("group:everyone", "read")
    refusal(private.by(site.client("dev-1", "auditor")).get(), 403, "insufficient_scope")
    assert listed(site.client("newcomer")) == [private.id]
    made = Memory.new(site.client("lead", "admin"))
    assert ok(made.by(site.client("lead")).get())["privileges"] == ALL


def test_grants_add_up_are_replaced_and_are_revoked(site):
    root = Memory.new(site.one)
    child = root.child()
    first, own = root.grant(" Member: DEV-2 ", "read", "create"), child.grant("dev-2", "write")
    assert ok(child.by(site.two).get())["privileges"] == ["read", "write", "create"]
    second = root.grant("dev-2", "read", "read")
    assert second == first | {"privileges": ["read"]} and second["principal"] == "member:dev-2"
    shown = [grant for page in pages(lambda **query: child.get("/grants", **query), limit=3) for grant in page]
    assert len(shown) == 4 and own in shown and second | {"inherited": True} in shown
    refusal(child.send("DELETE", f"/grants/{second['id']}"), 404, "fumehood_not_found")
    assert ok(root.send("DELETE", f"/grants/{second['id']}")) == {"id": second["id"], "deleted": True}
    hidden(root.by(site.two).get())
    assert ok(child.by(site.two).get())["privileges"] == ["write"]


def test_a_grant_names_someone_who_exists(site):
    memory, foreign = Memory.new(site.one), site.client(None, tenant="other").ready_made("claude-code")
    for principal in ("dev-2", "user:dev-2", "provider:builtin", "x.team:a", "group:sales", "member:", "member:dev-9"):
        assert invalid(memory.post("/grants", principal=principal, privileges=["read"]))["param"] == "principal"
    for principal in ("member:@operator", "member:@dev-2", f"member:{foreign}"):
        invalid(memory.post("/grants", principal=principal, privileges=["read"]))
    for privileges in ([], ["own"], "read"):
        invalid(memory.post("/grants", principal="member:dev-2", privileges=privileges))


def test_a_user_cannot_pass_for_a_harness(site):
    memory, harness = Memory.new(site.one), site.admin.ready_made("claude-code")
    namesake = memory.by(site.client(harness))
    memory.grant(harness, "read")
    hidden(namesake.get())
    memory.grant(f"@{harness}", "write")
    assert namesake.remember("a")["written_by"] == {"kind": "member", "id": f"@{harness}", "type": "human"}


def test_a_restricted_memory_stops_the_grants_above_it(site):
    root = Memory.new(site.one)
    closed = root.child(restricted=True)
    inner, shut = closed.child(), closed.child()
    leaf = inner.child()
    records = {each.id: each.remember("marmalade")["id"] for each in (root, closed, inner, shut, leaf)}
    root.grant("dev-2", "read")
    closed.grant("dev-1", *ALL)
    inner.grant("dev-2", "read", "delete")
    leaf.grant("dev-2", "write")
    for each in (closed, shut):
        hidden(each.by(site.two).get())
    assert listed(site.two) == [root.id, inner.id] and listed(site.two, granted=True) == [root.id, inner.id, leaf.id]
    assert listed(site.two, parent=root.id) == [] and listed(site.two, ancestor=root.id) == [inner.id, leaf.id]
    assert ok(leaf.by(site.two).get())["ancestors"] == [inner.id]
    assert sorted(root.by(site.two).found("marmalade")) == sorted(records[each.id] for each in (root, inner, leaf))
    replies = [
        each
        for memory in (root.by(site.two), inner.by(site.two))
        for each in (
            memory.get(),
            memory.post("/recall", text="marmalade"),
            memory.post("/graph"),
            memory.get("/grants"),
        )
    ]
    assert not [reply for reply in replies if closed.id in reply.text or shut.id in reply.text]
    assert ok(root.by(site.two).get())["children"] == {"count": 0}
    ok(closed.put(restricted=False))
    assert listed(site.two) == [root.id] and len(root.by(site.two).found("marmalade")) == 5


def test_changing_who_is_reached_needs_delete(site):
    root, theirs = Memory.new(site.one), Memory.new(site.two)
    child = root.child()
    grant, seen = child.grant("dev-2", "read"), child.by(site.two)
    forbidden(seen.put(name="Renamed"))
    child.grant("dev-2", "write")
    assert ok(seen.put(name="Renamed"))["name"] == "Renamed"
    for change in ({"restricted": True}, {"parent_id": theirs.id}):
        forbidden(seen.put(**change))
    child.grant("dev-2", "delete")
    ok(seen.put(**ok(seen.get())))  # Its parent reads as null.
    assert ok(child.get())["parent_id"] == root.id
    hidden(child.put(parent_id=theirs.id))
    theirs.grant("dev-1", "read")
    forbidden(child.put(parent_id=theirs.id))
    ok(child.send("DELETE", f"/grants/{grant['id']}"))
    root.grant("dev-2", "delete")
    assert ok(seen.put(restricted=True))["privileges"] == []
    assert ok(child.put(parent_id=None))["ancestors"] == []


def test_deleting_spares_what_the_caller_may_not_delete(site):
    root = Memory.new(site.one)
    root.grant("dev-2", "create")
    shared, private = root.by(site.two).child(), root.by(site.two).child(restricted=True)
    record = (inner := private.child()).remember("Mine.")
    assert ok(root.delete())["memories"] == [root.id, shared.id]
    assert listed(site.two) == listed(site.admin) == [private.id] and inner.read(record) == record


def test_a_reference_tells_nothing_of_a_record_that_may_not_be_read(site):
    private, shared = Memory.new(site.one), Memory.new(site.one)
    shared.grant("dev-2", "read", "write")
    source, topic, seen = private.remember("The source."), shared.remember("The topic."), shared.by(site.two)
    record = shared.remember("A conclusion.", references=[refers("derived_from", source), refers("about", topic)])
    unavailable = {"record_id": source["id"], "available": False}
    assert seen.read(record)["references"] == [unavailable, refers("about", topic) | {"memory_id": shared.id}]
    graph = seen.graph(around=record["id"], hops=3)
    assert [node["record"]["id"] for node in graph["nodes"]] == ids([record, topic])
    origin = {"memory_id": shared.id, "record_id": record["id"]}
    assert graph["edges"][0] == {"from": origin, "to": {"record_id": source["id"]}, "available": False}
    assert len(shared.graph(around=record["id"])["nodes"]) == 3
    for references in ([unavailable], []):
        assert ok(seen.patch(record, references=references))["references"] == [unavailable]
    assert shared.read(record)["references"] == [refers("derived_from", source) | {"memory_id": private.id}]
    assert ok(shared.patch(record, references=[]))["references"] == []

    denial = seen.remember("A denial.", references=[refers("contradicts", source), refers("about", {"id": "none"})])
    assert denial["references"] == [unavailable, {"record_id": "none", "available": False}]
    assert seen.found("denial") == ids([denial]) and shared.found("denial") == ids([denial, source])
    foreign = Memory.new(site.client(None, tenant="other"))
    assert foreign.remember("a", references=[refers("contradicts", source)])["references"] == [unavailable]
    assert len(private.read(source)["references"]) == 1


def test_a_file_part_names_only_a_file_that_the_writer_may_read(site):
    file_id, memory = ok(upload(site.one, "a.txt", b"private"))["id"], Memory.new(site.two)
    refusal(memory.post("/records", content=[{"type": "file", "file": {"id": file_id}}]), 404, "file_not_found")
    assert memory.records() == []


def test_a_harness_has_a_default_memory_that_its_agent_may_write(site):
    harness, root = site.admin.new_harness("claude-code"), Memory.new(site.admin)
    notes, path = root.child("Notes"), f"/v1/harnesses/{harness}/memories"
    blank = {"object": "harness.memories", "principal": f"member:{harness}", "default_memory_id": None, "observe": True}
    assert ok(site.admin.get(path)) == blank | {"data": []}
    root.grant(harness, "read")
    for memory_id in (notes.id, "none"):
        assert invalid(site.admin.put(path, json={"default_memory_id": memory_id}))["param"] == "default_memory_id"
    notes.grant(harness, "write")
    ok(site.admin.put(path, json={"default_memory_id": notes.id}))
    settings = ok(site.admin.put(path, json={"observe": False}))
    assert (settings["default_memory_id"], settings["observe"]) == (notes.id, False)
    assert settings["data"] == [
        {"id": root.id, "name": "Team", "privileges": ["read"], "default": False},
        {"id": notes.id, "name": "Notes", "privileges": ["read", "write"], "default": True},
    ]
    assert ok(site.admin.put(path, json=settings)) == settings
    assert ok(site.one.get(path)) == blank | {"observe": False, "data": []}
    notes.grant("dev-1", "read")
    assert ok(site.one.get(path))["data"] == [settings["data"][1] | {"privileges": ["read"]}]
    refusal(site.one.put(path, json={"observe": True}), 403, "insufficient_scope")
    assert ok(site.admin.put(path, json={"default_memory_id": None}))["default_memory_id"] is None
    ok(site.admin.put(path, json={"default_memory_id": notes.id}))
    ok(notes.delete())
    assert ok(site.admin.get(path))["default_memory_id"] is None
    ok(site.admin.delete(f"/v1/harnesses/{harness}"))
    assert ok(root.get("/grants"))["data"] == []
    refusal(site.admin.get(path), 404, "harness_not_found")
