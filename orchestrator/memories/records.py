"""Records as one member may read them. A reference is resolved when it is read, with the reader's privileges."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import cast

from orchestrator.memories.tree import Tree
from orchestrator.protocol.answers.memories import GraphNode, Record, Reference, WrittenBy
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.memory import MAX_ITEMS, iso
from orchestrator.store import memory_records as stored
from orchestrator.store.database import Transaction
from orchestrator.store.memory_records import Head
from orchestrator.store.tables.memories import VersionRow

CONTRADICTS = "contradicts"
_AT_ONCE = 500


def no_such_record(param: str | None = None) -> UhpError:
    return UhpError("memory_record_not_found", "This memory has no such record.", param=param)


def words_of(row: VersionRow) -> str:
    """What a search finds it by."""
    return "\n".join(filter(None, (row.title, *(part.get("text") for part in row.content))))


def fitting(heads: Sequence[Head], max_bytes: int) -> list[Head]:
    """The first always fits."""
    count = sum(total <= max_bytes for total in accumulate(head.size for head in heads))
    return list(heads[: count or 1])


class Records:
    """With `as_of`, as they stood then. Privileges are always today's."""

    def __init__(self, tx: Transaction, tenant: str, tree: Tree, as_of: int | None = None) -> None:
        self._tx = tx
        self._tenant = tenant
        self._tree = tree
        self._as_of = as_of

    def find(self, memory_id: str, record_id: str) -> VersionRow:
        row = stored.get(self._tx, self._tenant, record_id, self._as_of)
        if not row or row.memory_id != memory_id:
            raise no_such_record()
        return row

    def readable(self, record_ids: Iterable[str]) -> dict[str, Head]:
        """Those that exist and may be read, in the order given."""
        heads = self._heads(record_ids)
        return {key: head for key, head in heads.items() if "read" in self._tree.privileges(head.memory_id)}

    def load(self, heads: Sequence[Head]) -> list[Record]:
        return self.views(stored.load(self._tx, heads, self._as_of))

    def nodes(self, heads: Sequence[Head]) -> list[GraphNode]:
        names = {row.id: row.name for row in self._tree.rows([*dict.fromkeys(head.memory_id for head in heads)])}
        return [
            {"record": record, "memory": {"id": record["memory_id"], "name": names[record["memory_id"]]}}
            for record in self.load(heads)
        ]

    def views(self, rows: Sequence[VersionRow]) -> list[Record]:
        against = stored.contradictions(self._tx, self._tenant, [row.record_id for row in rows], MAX_ITEMS)
        if self._as_of is not None:
            known = self._heads(other for others in against.values() for other in others)
            against = {key: [other for other in others if other in known] for key, others in against.items()}
        links = [
            dict.fromkeys(
                [(each["rel"], each["record_id"]) for each in row.refers_to]
                + [(CONTRADICTS, other) for other in against.get(row.record_id, ())]
            )
            for row in rows
        ]
        targets = self.readable(target for each in links for _, target in each)

        def reference(rel: str, target: str) -> Reference:
            if target in targets:
                return {"rel": rel, "memory_id": targets[target].memory_id, "record_id": target}
            return {"record_id": target, "available": False}

        return [_view(row, [reference(*link) for link in each]) for row, each in zip(rows, links, strict=True)]

    def _heads(self, record_ids: Iterable[str]) -> dict[str, Head]:
        wanted, found = [*dict.fromkeys(record_ids)], dict[str, Head]()
        for start in range(0, len(wanted), _AT_ONCE):
            found |= stored.heads(self._tx, self._tenant, wanted[start : start + _AT_ONCE], self._as_of)
        return {each: found[each] for each in wanted if each in found}


def _view(row: VersionRow, references: list[Reference]) -> Record:
    def when(at: int | None) -> str | None:
        return None if at is None else iso(at)

    record: Record = {
        "id": row.record_id,
        "object": "memory.record",
        "memory_id": row.memory_id,
        "type": row.type,
        "content": row.content,
        "attributes": row.attributes,
        "version": row.version,
        "supersedes": row.version - 1 or None,
        "status": row.status,
        "time": {
            "valid_from": when(row.valid_from),
            "valid_to": when(row.valid_to),
            "written_at": iso(row.written_at),
            "invalidated_at": when(row.invalidated_at),
        },
        "written_by": cast(WrittenBy, row.written_by),
        "references": references,
        "trust": "untrusted",
    }
    if row.title:
        record["title"] = row.title
    return record
