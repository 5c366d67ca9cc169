"""Memories made directly in a store."""

import secrets

from orchestrator.store import memories, memory_records, memory_search
from orchestrator.store.memory_records import Which
from orchestrator.store.tables.memories import MemoryRow, VersionRow
from tests.store.support import upload
from tests.support.client import ok


def new_memory(tx, tenant="one", parent=None):
    memory_id = f"hmem_{secrets.token_hex(8)}"
    row = MemoryRow(id=memory_id, tenant=tenant, parent_id=parent and parent.id, name="m", created_at_ms=0)
    row.updated_at_ms = 0
    memories.save(tx, row)
    return memories.get(tx, tenant, memory_id)


def record(memory, text, **fields):
    ids = {"tenant": memory.tenant, "memory_id": memory.id, "record_id": f"hrec_{secrets.token_hex(8)}"}
    usual = {"type": "fact", "written_by": {"kind": "member", "id": "dev-1", "type": "human"}}
    return VersionRow(**ids | usual | {"content": [{"type": "text", "text": text}]} | fields)


def remember(tx, memory, text, **fields):
    return memory_records.add(tx, record(memory, text, **fields), text)


def revise(tx, row, text, **fields):
    changes = {"content": [{"type": "text", "text": text}]} | fields
    return memory_records.add(tx, VersionRow(**row.model_dump() | changes), text)


def search(tx, scope, text=None, filter=None, limit=100, per_word=100, **which):
    """The texts that are found with their scores, and what was capped."""
    hits, degraded = memory_search.search(tx, scope, text, filter, Which(**which), limit, per_word)
    rows = memory_records.load(tx, [head for head, _ in hits])
    return {row.content[0]["text"]: score for row, (_, score) in zip(rows, hits, strict=True)}, degraded


def texts(*arguments, **options):
    return list(search(*arguments, **options)[0])


def fill_memory(client, text, parent=None):
    """Through the API: a memory with `text` in each of its parts. Returns the routes of it and of its record."""
    memory = ok(client.post("/v1/memories", json={"name": "notes", "parent_id": parent}))["id"]
    file, route = upload(client, text, text.encode()), f"/v1/memories/{memory}"
    body = {
        "type": f"x.{text}",
        "title": text,
        "content": [{"type": "file", "file": {"id": file["id"]}, "text": text}],
        "attributes": {text: text, "holds": "one", "predicate": text},
        "references": [{"rel": text, "record_id": text}],
    }
    made = ok(client.post(f"{route}/records", json=body, headers={"Idempotency-Key": memory}))
    ok(client.patch(f"{route}/records/{made['id']}", json={"title": f"{text} again"}))
    ok(client.delete(f"/v1/files/{file['id']}"))
    return route, f"{route}/records/{made['id']}"


def memory_pages(client, text, memory, record):
    """What a copy of the site has to show too."""
    found = ok(client.post(f"{memory}/recall", json={"text": text}))
    assert len(found["results"]) == 1 and client.get(f"{record}/content/0").content == text.encode()
    return [found, *(ok(client.get(route)) for route in (memory, f"{memory}/grants", f"{record}/history"))]
