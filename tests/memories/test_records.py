"""What the protocol's suite leaves out of writing and reading: time, filters, episodes, files and repeats."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.api.memory_records import UNSUPPORTED
from tests.memories.site import Memory, hidden, ids, invalid, listed, pages, refers
from tests.protocol.checks import nonce, upload
from tests.support.client import eventually, ok, refusal


@pytest.fixture
def memory(site):
    return Memory.new(site.one)


def file_part(client, content, name="a.txt"):
    return {"type": "file", "file": {"id": ok(upload(client, name, content))["id"]}}


def test_as_of_reads_the_memory_as_it_stood(memory):
    first = memory.remember("Tea at four.")
    second = ok(memory.patch(first, content="Coffee at five."))
    later = memory.remember("Tea is gone.", references=[refers("contradicts", first)])
    ok(memory.delete(first))
    for then in (first, second):
        at = then["time"]["written_at"]
        assert memory.read(first, as_of=at) == then and ok(memory.get("/records", as_of=at))["data"] == [then]
        assert [hit["record"] for hit in memory.recall("tea coffee", as_of=at)["results"]] == [then]
    assert memory.records(as_of=later["time"]["written_at"]) == ids([later, first])
    assert memory.records() == ids([later]) and memory.records(as_of="2020-01-01") == []
    refusal(memory.get(f"/records/{first['id']}", as_of="2020-01-01T01:00+01:00"), 404, "memory_record_not_found")


def test_filters_choose_by_type_attribute_and_time(memory):
    a = memory.remember(
        "one jar", attributes={"n": 1, "tags": ["x", "y"], "at": {"city": "Oslo"}}, time={"valid_from": "2024-01-01"}
    )
    b = memory.remember("two jars", type="note", attributes={"n": 2.5, "on": True}, time={"valid_from": "2025-01-01"})
    c = memory.remember("three", type="x.task", attributes={"n": "2", "tags": "Xylophone"})

    def test(field, op, value):
        return {"field": field, "op": op, "value": value}

    for filters, expected in [
        (test("type", "eq", "note"), [b]),
        (test("type", "in", ["fact", "x.task"]), [c, a]),
        (test("attributes.n", "eq", 1), [a]),
        (test("attributes.n", "eq", "2"), [c]),
        (test("attributes.n", "gte", 2), [b]),
        (test("attributes.n", "lte", 2.5), [b, a]),
        (test("attributes.on", "eq", True), [b]),
        (test("attributes.on", "eq", None), [c, a]),
        (test("attributes.tags", "contains", "x"), [c, a]),
        (test("attributes.at.city", "eq", "Oslo"), [a]),
        (test("time.valid_from", "gte", "2024-06-01"), [b]),
        (test("time.valid_from", "lte", "2024-01-01T01:00:00+01:00"), [a]),
        (test("time.written_at", "gt", a["time"]["written_at"]), [c, b]),
        ({"and": [test("attributes.n", "gte", 1), test("type", "eq", "fact")]}, [a]),
        ({"or": [test("attributes.n", "eq", 1), {"and": [test("type", "eq", "x.task")]}]}, [c, a]),
    ]:
        assert memory.found(filters=filters) == ids(expected), filters
    [hit] = memory.recall("jar", filters=test("attributes.n", "gt", 1))["results"]
    assert (hit["record"], hit["why"]) == (b, ["text", "filters"])
    assert memory.found("jar", types=["fact"]) == memory.records(type="fact") == ids([a])
    assert memory.records(type=["note", "x.task"]) == ids([c, b])
    deep = one = test("type", "eq", "a")
    for _ in range(5):
        deep = {"and": [deep]}
    for filters in (
        *(deep, {"and": []}, {"not": one}, one | {"more": 1}, {"or": [one] * 33}),
        *(test("title", "eq", "a"), test("type", "like", "a"), test("type", "in", "a"), test("type", "eq", [])),
        *(test("time.valid_to", "gte", "soon"), test("attributes.n", "gte", True), test("attributes.n", "eq", 10**30)),
    ):
        assert invalid(memory.post("/recall", filters=filters))["param"] == "filters"


def test_any_text_is_kept_and_searched_as_text(memory):
    text = 'naïve 東京 \0 "quoted" NEAR(a b) 100% \' OR 1=1 --\r\n'
    record = memory.remember(text, title="Straße \0", attributes={"\0": text})
    assert memory.read(record)["content"][0]["text"] == text and memory.read(record)["attributes"] == {"\0": text}
    for words in (text, "NAIVE", "東京", '"quoted', "near("):
        assert memory.found(words) == [record["id"]], words
    assert memory.found("* ! &") == []
    hidden(Memory(memory.client, "%00").get())


def test_bad_input_is_refused_and_names_its_field(memory):
    record = memory.remember("a", time={"valid_from": "2024-01-01"})
    two = [refers("subject", record), refers("subject", {"id": "another"})]
    for field, body in [
        ("content", {"content": None}),
        ("content", {"content": ""}),
        ("content", {"content": [{"type": "text", "text": 1}]}),
        ("contents", {"contents": "a"}),
        ("title", {"title": "a" * 301}),
        ("attributes", {"attributes": {"standing": "true"}}),
        ("attributes", {"attributes": {"holds": "One"}}),
        ("attributes", {"attributes": {"stated_at": "last week"}}),
        ("time.valid_from", {"time": {"valid_from": 1700000000}}),
        ("time.valid_to", {"time": {"valid_to": "0001-01-01T00:00+10:00"}}),
        ("time", {"time": {"valid_from": "2024-01-01", "valid_to": "2023-01-01"}}),
        ("references", {"references": two}),
        ("references.0", {"references": [{"record_id": "a"}]}),
    ]:
        assert invalid(memory.post("/records", **{"content": "a"} | body))["param"] == field, body
    path = f"/v1/memories/{memory.id}/records"
    for raw in (b"[]", b"{", b'{"content": "\\ud800"}'):
        invalid(memory.client.post(path, content=raw))
    for query in ({"limit": 0}, {"cursor": "a"}, {"as_of": "now"}, {"include": "some"}, {"kind": "fact"}):
        assert invalid(memory.get("/records", **query))["param"] in query
    for body in ({}, {"name": " "}, {"name": "a", "provider": "other"}, {"name": "a", "restricted": "yes"}):
        invalid(memory.client.post("/v1/memories", json=body))
    invalid(memory.client.get("/v1/memories", params={"parent": memory.id, "granted": True}))
    invalid(memory.patch(record, time={"valid_to": "2023-01-01"}))
    invalid(memory.post("/recall", text="a", limit=101))
    invalid(memory.post("/graph", hops=4))
    assert memory.records() == [record["id"]] and memory.read(record) == record


def test_what_the_provider_lacks_is_said(memory):
    for method, path in map(str.split, UNSUPPORTED):
        refusal(memory.send(method, path.format(name="a", record_id="b")), 422, "memory_unsupported")


def test_a_revision_changes_only_what_it_names(memory):
    times = {"valid_from": "2024-01-01T00:00:00Z", "valid_to": "2025-01-01T00:00:00Z"}
    record = memory.remember("a", title="A", type="x.task", attributes={"a": 1}, time=times)
    again = ok(memory.patch(record, **record))
    assert {key for key in record if record[key] != again[key]} == {"version", "supersedes", "time"}
    changed = ok(memory.patch(record, title=None, attributes={"b": 2}, time={"valid_to": None}))
    assert "title" not in changed and (changed["type"], changed["attributes"]) == ("x.task", {"b": 2})
    assert (changed["time"]["valid_from"], changed["time"]["valid_to"]) == (times["valid_from"], None)
    assert ok(memory.delete(record)) == ok(memory.delete(record))
    invalid(memory.patch(record, content="b"))


def test_which_facts_compete(memory):
    office, depot = (memory.remember(title=name, type="entity") for name in ("Office", "Depot"))

    def state(value, when, subject=office, **attributes):
        attributes = {"predicate": "home_city", "value": value, "holds": "one", "stated_at": when} | attributes
        return memory.remember(value, attributes=attributes, references=[refers("subject", subject)])

    first = state("Oslo", "2024-01-01", standing=True)
    again = state(" oslo", "2024-02-01")
    assert first["time"]["valid_from"] == "2024-01-01T00:00:00Z" and again["closed"] == again["conflicts"] == []
    assert "closed" not in state("Alta", "2024-03-01", holds="many")
    assert state("Alta", "2024-03-01", depot)["closed"] == state("Alta", "2024-03-01", predicate="port")["closed"] == []
    ok(memory.delete(state("Oslo", "2024-03-01")))
    latest = state("Bergen", None, predicate="Home City", standing=True)
    assert sorted(latest["closed"]) == sorted(ids([first, again]))
    assert memory.read(first)["time"]["valid_to"] == latest["time"]["valid_from"] is not None
    assert eventually(lambda: ids(ok(memory.get("/prime"))["records"])) == [latest["id"]]


def test_an_episode_is_kept_once_and_as_it_happened(memory):
    said = [{"type": "text", "text": "We chose tea.", "role": "user"}, file_part(memory.client, b"minutes")]
    episodes = [
        {"content": said, "time": {"valid_from": "2024-05-08T13:56:00Z"}, "attributes": {"n": 1}},
        {"content": "b"},
    ]
    first, second, third = ok(memory.post("/observe", episodes=[*episodes, episodes[1]]))["data"]
    assert (first["type"], first["time"]["valid_from"], first["content"][0]) == (
        "episode",
        "2024-05-08T13:56:00Z",
        said[0],
    )
    assert second == third and second["time"]["valid_from"]
    assert ok(memory.post("/observe", episodes=episodes))["data"] == [first, second]
    assert memory.records() == ids([second, first]) and memory.found("tea") == ids([first])
    assert memory.get(f"/records/{first['id']}/content/1").content == b"minutes"
    refusal(memory.patch(first, content="We chose coffee."), 422, "memory_unsupported")
    many, key = [{"content": str(number)} for number in range(10)], nonce()
    for bad in ([], [*many, {"content": []}]):
        invalid(memory.post("/observe", episodes=bad))
    assert len(memory.records()) == 2
    kept, again = (ok(memory.send("POST", "/observe", {"episodes": many}, key))["data"] for _ in range(2))
    assert kept == again and [each["content"][0]["text"] for each in kept] == [each["content"] for each in many]


def test_a_file_lives_as_long_as_its_record(site, memory):
    old, new = file_part(site.one, b"first"), file_part(site.two, b"second")
    record = memory.remember([old, old])
    ok(site.one.delete(f"/v1/files/{old['file']['id']}"))
    memory.grant("dev-2", "read", "write")
    colleague, path = memory.by(site.two), f"/records/{record['id']}/content"
    ok(colleague.patch(record, content=[new, record["content"][0]]))
    assert [memory.get(f"{path}/{index}").content for index in (0, 1)] == [b"second", b"first"]
    invalid(
        memory.patch(
            record, content=[file_part(site.one, b"third")], time={"valid_from": "2025-01-01", "valid_to": "2024-01-01"}
        )
    )
    ok(memory.patch(record, content="No file."))
    ok(memory.delete(record))
    assert memory.get(f"{path}/0", as_of=record["time"]["written_at"]).content == b"first"
    assert len(site.blobs_of(record)) == 2
    ok(memory.post("/erase", record_ids=[record["id"]]))
    assert site.blobs_of(record) == []
    record = memory.by(site.two).remember([new])
    ok(memory.delete())
    assert site.blobs_of(record) == []


def test_the_graph_is_narrowed_by_hops_type_and_limit(memory):
    child, outside = memory.child(), Memory.new(memory.client)
    far = outside.remember("Far.", type="entity")
    hub = memory.remember("Hub.", type="entity")
    link = child.remember("Link.", references=[refers("subject", hub), refers("object", far)])
    outside.remember("Not in scope.", references=[refers("about", hub)])
    ok(memory.delete(gone := memory.remember("Gone.", references=[refers("about", hub)])))

    def drawn(**request):
        graph = memory.graph(**request)
        return [node["record"]["id"] for node in graph["nodes"]], len(graph["edges"]), graph["truncated"]

    assert drawn(hops=0) == (ids([link, hub]), 1, False) and drawn() == (ids([link, hub, far]), 2, False)
    assert drawn(around=hub["id"], hops=2, types=["entity"]) == (ids([hub, far]), 0, False)
    assert drawn(around=hub["id"], hops=3, limit=2) == (ids([hub, link]), 1, True)
    assert drawn(limit=1) == (ids([link]), 0, True)
    for record in (far, gone, {"id": "none"}):
        refusal(memory.post("/graph", around=record["id"]), 404, "memory_record_not_found")


def test_listings_are_paged(memory):
    children, records = [memory.child().id for _ in range(3)], [memory.remember(str(n)) for n in range(5)]
    for _ in range(2):
        ok(memory.patch(records[0], title="a"))
    listing = pages(lambda **query: memory.client.get("/v1/memories", params=query), parent=memory.id, limit=2)
    assert list(map(ids, listing)) == [children[:2], children[2:]]
    listing = pages(lambda **query: memory.get("/records", **query), limit=2)
    assert [each["id"] for page in listing for each in page] == ids([records[0], *records[:0:-1]]) and len(listing) == 3
    listing = pages(lambda **query: memory.get(f"/records/{records[0]['id']}/history", **query), limit=2)
    assert [[each["version"] for each in page] for page in listing] == [[1, 2], [3]]


def test_a_write_with_a_key_happens_once(site, memory):
    def twice(method, path, body=None, target=memory):
        key = nonce()
        with ThreadPoolExecutor(2) as threads:
            first, second = threads.map(lambda _: ok(target.send(method, path, body, key)), range(2))
        assert first == second == ok(target.send(method, path, body, key))
        refusal(memory.send("POST", "/records", {"content": "Another."}, key), 409, "idempotency_key_reused")
        return first

    record = twice("POST", "/records", {"content": [file_part(site.one, b"a")]})
    assert memory.records() == [record["id"]] and len(site.blobs_of(record)) == 1
    assert twice("PATCH", f"/records/{record['id']}", {"title": "A"})["version"] == 2
    twice("DELETE", f"/records/{record['id']}")
    twice("POST", "/observe", {"episodes": [{"content": "a"}]})
    assert twice("POST", "/erase", {"record_ids": [record["id"]]})["erased"] == [record["id"]]
    twice("PUT", "", {"name": "Renamed"})
    grant = twice("POST", "/grants", {"principal": "member:dev-2", "privileges": ["write"]})
    key = nonce()
    own, theirs = (ok(memory.by(each).send("POST", "/records", {"content": "a"}, key)) for each in (site.one, site.two))
    assert own["id"] != theirs["id"]
    twice("DELETE", f"/grants/{grant['id']}")
    ok(memory.post("/erase", record_ids=[own["id"]]))
    for client in (site.one, site.two):
        refusal(memory.by(client).send("POST", "/records", {"content": "a"}, key), 404, "memory_record_not_found")
    headers = {"idempotency-key": nonce()}
    made = {ok(site.one.post("/v1/memories", json={"name": "A"}, headers=headers))["id"] for _ in range(2)}
    assert listed(site.one) == [memory.id, *made] and len(made) == 1
    twice("DELETE", "", target=Memory(site.one, *made))


def test_writes_are_audited_without_their_content(site):
    user = f"writer-{nonce()}"
    memory = Memory.new(site.client(user), "Marmalade")
    record = memory.remember("Marmalade.")
    ok(memory.patch(record, title="Marmalade"))
    memory.recall("marmalade")
    ok(memory.delete(record))
    ok(memory.post("/observe", episodes=[{"content": "Marmalade"}]))
    ok(memory.post("/erase", record_ids=[record["id"]]))
    ok(memory.send("DELETE", f"/grants/{memory.grant('dev-2', 'read')['id']}"))
    ok(memory.put(name="More marmalade"))
    ok(memory.delete())
    hidden(memory.post("/records", content="Marmalade"))

    def entries():
        found = ok(site.admin.get("/v1/audit/entries", params={"user": user}))["data"]
        return found[::-1] if found[0]["kind"] == "api" else None

    *written, refused = eventually(entries)
    operations = "create remember revise forget observe erase grant revoke update delete"
    assert [each["operation"] for each in written] == operations.split()
    assert {(each["kind"], each["memory"], each["member"]) for each in written} == {
        ("memory_written", memory.id, f"member:{user}")
    }
    assert (written[2]["record"], written[2]["version"], written[6]["principal"]) == (record["id"], 2, "member:dev-2")
    assert (refused["action"], refused["status"]) == ("remember", 404) and "armalade" not in str(written)
