"""Every read of a memory, for people and agents alike. Each blocks, and gives the protocol's JSON."""

import math
import re
import time
from collections.abc import Sequence

from orchestrator.memories import graph
from orchestrator.memories.filters import read_filter
from orchestrator.memories.members import Member
from orchestrator.memories.records import CONTRADICTS, Records, fitting, words_of
from orchestrator.memories.tree import Tree, in_order
from orchestrator.protocol.answers.memories import (
    Grant,
    GrantList,
    Graph,
    HarnessMemories,
    Hit,
    Memory,
    MemoryList,
    Primed,
    Recalled,
    Record,
    RecordList,
)
from orchestrator.protocol.memory import MAX_ITEMS, GraphRequest, Include, RecallRequest, refused
from orchestrator.settings.limits import Limits
from orchestrator.store import memories, memory_records, memory_search
from orchestrator.store.database import Transaction
from orchestrator.store.memories import Node
from orchestrator.store.memory_records import Head, Which
from orchestrator.store.tables.memories import GrantRow, MemoryRow, VersionRow

PAGE = 100
MAX_STANDING = 1000
BYTES_PER_TOKEN = 4


class Reader:
    def __init__(self, tx: Transaction, member: Member, limits: Limits) -> None:
        self.tx = tx
        self.tree = Tree(tx, member)
        self._member = member
        self._tenant = member.tenant
        self._limits = limits

    def privileges(self, memory_id: str) -> frozenset[str]:
        return self.tree.privileges(memory_id)

    def memory(self, memory_id: str) -> Memory:
        self.tree.require(memory_id)
        return self.tree.views([memory_id])[0]

    def granted(self) -> list[Memory]:
        return self.page_of(self.tree.granted(), self._limits.memories)["data"]

    def children(self, memory_id: str, limit: int = PAGE) -> list[Memory]:
        return self.page_of(self.below(memory_id, directly=True), limit)["data"]

    def below(self, memory_id: str, *, directly: bool) -> list[Node]:
        self.tree.require(memory_id)
        descendants = self.tree.below(memory_id)
        return self.tree.children(memory_id) if directly else self.tree.readable(descendants)

    def page_of(self, nodes: Sequence[Node], limit: int, cursor: str = "") -> MemoryList:
        """The highest first, and then the oldest."""
        places = sorted(f"{len(self.tree.ancestors(node.id)):03}.{node.created_at_ms:015}.{node.id}" for node in nodes)
        _check(cursor, r"[0-9]{3}\.[0-9]{15}\.\w+")
        rest = [place for place in places if place > cursor]
        data = self.tree.views([place.rpartition(".")[2] for place in rest[:limit]])
        return {"object": "list", "data": data, "next": rest[limit - 1] if len(rest) > limit else None}

    def grants(self, memory_id: str, limit: int = PAGE, cursor: str = "") -> GrantList:
        """One that sits on a hidden ancestor is left out, since it would tell of that memory."""
        self.tree.require(memory_id, "delete")
        _check(cursor, r"hgrant_\w+")
        rows = [row for row in self.tree.grants(memory_id) if row.id > cursor and self.privileges(row.memory_id)]
        data = [grant_json(row, memory_id) for row in sorted(rows, key=lambda row: row.id)[:limit]]
        return {"object": "list", "data": data, "next": data[-1]["id"] if len(rows) > limit else None}

    def harness_settings(self, harness_id: str) -> tuple[str | None, bool]:
        row = memories.harness_settings(self.tx, self._tenant, harness_id)
        return row.default_memory_id, row.observe

    def harness(self, harness_id: str) -> HarnessMemories:
        """What its agent holds when it works for this person."""
        agent = Member.agent(self._tenant, harness_id).working_for(self._member)
        tree = Tree(self.tx, agent)
        default, observe = self.harness_settings(harness_id)
        default = default if tree.privileges(default) else None
        ids = [*dict.fromkeys(filter(None, (*(node.id for node in tree.granted()), default)))]
        return {
            "object": "harness.memories",
            "principal": agent.principal,
            "default_memory_id": default,
            "observe": observe,
            "data": [
                {
                    "id": row.id,
                    "name": row.name,
                    "privileges": in_order(tree.privileges(row.id)),
                    "default": row.id == default,
                }
                for row in tree.rows(ids)
            ],
        }

    def records_as_of(self, as_of: int | None = None) -> Records:
        return Records(self.tx, self._tenant, self.tree, as_of)

    def version(self, memory_id: str, record_id: str, as_of: int | None = None) -> VersionRow:
        self.tree.require(memory_id, "read")
        return self.records_as_of(as_of).find(memory_id, record_id)

    def record(self, memory_id: str, record_id: str, as_of: int | None = None) -> Record:
        return self.records_as_of(as_of).views([self.version(memory_id, record_id, as_of)])[0]

    def records(
        self,
        memory_id: str,
        *,
        types: Sequence[str] = (),
        include: Include = "active",
        as_of: int | None = None,
        limit: int = PAGE,
        cursor: str = "",
    ) -> RecordList:
        scope, _ = self._scope(memory_id, 0)
        which = Which(types, include == "all", as_of)
        return self._page(
            memory_records.page(self.tx, scope, which, _written_at(cursor), limit=limit + 1), limit, as_of
        )

    def history(self, memory_id: str, record_id: str, limit: int = PAGE, cursor: str = "") -> RecordList:
        self.version(memory_id, record_id)
        return self._page(memory_records.history(self.tx, record_id, _written_at(cursor) or 0, limit=limit + 1), limit)

    def recall(self, memory_id: str, request: RecallRequest) -> Recalled:
        scope, degraded = self._scope(memory_id, request.depth)
        words = f"{request.text} {request.query}".strip() or None
        wanted = read_filter(request.filters) if request.filters else None
        which = Which(request.types, request.include == "all", request.as_of)
        found = memory_search.search(
            self.tx, scope, words, wanted, which, request.limit, self._limits.memory_search_matches
        )
        why = ["text"] * bool(words) + ["filters"] * bool(wanted)
        results, is_cut = self._results(found.hits, why, self.records_as_of(request.as_of))
        children = self.tree.readable(self.tree.children(memory_id))
        shortfalls = {
            "query:not_supported": request.query,
            f"results:capped_at_{self._limits.memory_answer_bytes:d}_bytes": is_cut,
            f"children:capped_at_{MAX_ITEMS}": len(children) > MAX_ITEMS,
        }
        recalled: Recalled = {
            "results": results,
            "children": self.page_of(children, MAX_ITEMS)["data"],
            "degraded": [*degraded, *found.degraded, *filter(shortfalls.get, shortfalls)],
            "abstain": not results,
        }
        if (parent_id := scope[0].parent_id) and "read" in self.privileges(parent_id):
            recalled["parent"] = self.memory(parent_id)
        return recalled

    def graph(self, memory_id: str, request: GraphRequest) -> Graph:
        scope, degraded = self._scope(memory_id, None)
        drawn = graph.draw(self.tx, self.records_as_of(), scope, request, self._limits)
        drawn["degraded"] += degraded
        return drawn

    def prime(self, memory_id: str, budget: int, depth: int = 0) -> Primed:
        """A rule that has ended is left out: it would stand beside the one that replaced it."""
        scope, degraded = self._scope(memory_id, depth)
        heads = memory_records.standing(self.tx, [memory.id for memory in scope], MAX_STANDING + 1)
        loaded = memory_records.load(self.tx, fitting(heads[:MAX_STANDING], self._limits.memory_answer_bytes))
        now = time.time_ns() // 1000
        rules = [row for row in loaded if row.valid_to is None or row.valid_to > now]
        count = tokens = 0
        for row in rules:
            cost = math.ceil(len(words_of(row).encode()) / BYTES_PER_TOKEN) or 1
            if count and tokens + cost > budget:
                break
            count, tokens = count + 1, tokens + cost
        truncated = bool(degraded) or len(loaded) < len(heads) or count < len(rules)
        return {"records": self.records_as_of().views(rules[:count]), "tokens": tokens, "truncated": truncated}

    def _scope(self, memory_id: str, depth: int | None) -> tuple[list[MemoryRow], list[str]]:
        """The memory and what may be read below it, and what to say if that was cut short."""
        self.tree.require(memory_id, "read")
        below = self.tree.below(memory_id, None if depth is None or depth >= self._limits.memories else depth)
        ids, most = [memory_id, *(node.id for node in self.tree.readable(below))], self._limits.memory_scope
        return self.tree.rows(ids[:most]), [f"subtree:capped_at_{most}_memories"] * (len(ids) > most)

    def _page(self, heads: Sequence[Head], limit: int, as_of: int | None = None) -> RecordList:
        shown = fitting(heads[:limit], self._limits.memory_answer_bytes)
        cursor = str(shown[-1].written_at) if len(shown) < len(heads) else None
        return {"object": "list", "data": self.records_as_of(as_of).load(shown), "next": cursor}

    def _results(self, hits: Sequence[tuple[Head, float]], why: list[str], records: Records) -> tuple[list[Hit], bool]:
        """The hits, then the records that contradict them; and whether any had to be left out."""
        room, heads = self._limits.memory_answer_bytes, [head for head, _ in hits]
        ranked = records.nodes(fitting(heads, room))
        shown = {node["record"]["id"] for node in ranked}
        references = (each for node in ranked for each in node["record"]["references"])
        others = records.readable(each["record_id"] for each in references if each.get("rel") == CONTRADICTS)
        heads += (head for head in others.values() if head.status == "active" and head.record_id not in shown)
        taken = fitting(heads, room)
        results: list[Hit] = [
            {**node, "score": score, "why": why} for node, (_, score) in zip(ranked, hits, strict=False)
        ]
        for node in records.nodes(taken[len(ranked) :]):
            results.append({**node, "score": None, "why": [CONTRADICTS]})
        return results, len(taken) < len(heads)


def grant_json(row: GrantRow, seen_from: str) -> Grant:
    return {
        "id": row.id,
        "object": "memory.grant",
        "memory_id": row.memory_id,
        "principal": row.principal,
        "privileges": in_order(row.privileges),
        "inherited": row.memory_id != seen_from,
    }


def _check(cursor: str, form: str) -> None:
    if cursor and not re.fullmatch(form, cursor):
        raise refused("cursor", "cursor is not valid: it should be the last page's next.")


def _written_at(cursor: str) -> int | None:
    _check(cursor, "[0-9]{1,18}")
    return int(cursor) if cursor else None
