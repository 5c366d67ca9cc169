"""Records as nodes, and their references as edges."""

from collections.abc import Sequence

from orchestrator.memories.records import Records, fitting, no_such_record
from orchestrator.protocol.answers.memories import Edge, Graph, GraphNode, RecordPlace
from orchestrator.protocol.memory import GraphRequest
from orchestrator.settings.limits import Limits
from orchestrator.store import memory_records as stored
from orchestrator.store.database import Transaction
from orchestrator.store.memory_records import Head, Which
from orchestrator.store.tables.memories import MemoryRow


def draw(tx: Transaction, records: Records, scope: Sequence[MemoryRow], request: GraphRequest, limits: Limits) -> Graph:
    """A reference is followed into any memory that may be read, and backwards only from those of `scope`.

    The way may lead through records that are not of the wanted types.
    """
    most, memory_ids = limits.memory_graph_nodes, [memory.id for memory in scope]
    found: list[Head]
    if request.around:
        found = _active(records, [request.around])
        if not found or found[0].memory_id not in memory_ids:
            raise no_such_record("around")
    else:
        found = stored.page(tx, scope, Which(request.types), limit=min(request.limit, most) + 1)
    nodes: list[GraphNode] = []
    seen: dict[str, None] = {}
    room, degraded = int(limits.memory_answer_bytes), list[str]()
    for hops_left in range(request.hops, -1, -1):
        taken = fitting(found[: most - len(seen)], room) if room > 0 else []
        seen |= dict.fromkeys(head.record_id for head in taken)
        room -= sum(head.size for head in taken)
        ring = records.nodes(taken)
        nodes += (node for node in ring if not request.types or node["record"]["type"] in request.types)
        if len(taken) < len(found):
            degraded.append(f"graph:capped_at_{len(seen)}_records")
        if degraded or not (hops_left and ring) or len(nodes) > request.limit:
            break
        near = [each["record_id"] for node in ring for each in node["record"]["references"]]
        referrers = stored.referrers(tx, scope[0].tenant, [head.record_id for head in taken], memory_ids, 10 * most)
        if len(referrers) == 10 * most:
            degraded.append(f"graph:capped_at_{len(referrers)}_references")
        found = _active(records, [each for each in (*near, *(source for source, _ in referrers)) if each not in seen])
    shown = nodes[: request.limit]
    return {
        "object": "memory.graph",
        "nodes": shown,
        "edges": _edges(shown),
        "truncated": bool(degraded) or len(shown) < len(nodes),
        "degraded": degraded,
    }


def _active(records: Records, record_ids: list[str]) -> list[Head]:
    return [head for head in records.readable(record_ids).values() if head.status == "active"]


def _edges(nodes: list[GraphNode]) -> list[Edge]:
    """Those between the nodes, and those to records that may not be read."""
    shown = {node["record"]["id"] for node in nodes}
    edges: list[Edge] = []
    for node in nodes:
        source: RecordPlace = {"memory_id": node["memory"]["id"], "record_id": node["record"]["id"]}
        for each in node["record"]["references"]:
            if "memory_id" not in each:
                edges.append({"from": source, "to": {"record_id": each["record_id"]}, "available": False})
            elif each["record_id"] in shown:
                target: RecordPlace = {"memory_id": each["memory_id"], "record_id": each["record_id"]}
                edges.append({"from": source, "to": target, "rel": each["rel"], "available": True})
    return edges
