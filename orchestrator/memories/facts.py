"""Facts that hold one value at a time: where a new one goes among the others of its subject and predicate."""

import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from orchestrator.memories.records import CONTRADICTS, words_of
from orchestrator.protocol.memory import instant, past_limit
from orchestrator.settings.limits import Limits
from orchestrator.store import memory_records as stored
from orchestrator.store.database import Transaction
from orchestrator.store.tables.memories import VersionRow


@dataclass
class Placement:
    ends: list[VersionRow] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)


def holds_one(row: VersionRow) -> bool:
    return row.type == "fact" and row.attributes.get("holds") == "one"


def identify(row: VersionRow, digest: Callable[[object], str]) -> None:
    """Sets when a fact became true, and the key that it shares with those that it competes with."""
    if row.type == "fact" and row.valid_from is None and (stated_at := row.attributes.get("stated_at")):
        row.valid_from = instant(stated_at)
    subject = next((each["record_id"] for each in row.refers_to if each["rel"] == "subject"), None)
    row.fact_key = row.starts_at = None
    if holds_one(row) and subject and isinstance(predicate := row.attributes.get("predicate"), str):
        row.fact_key = digest([subject, re.sub(r"[\s_-]+", " ", predicate.casefold()).strip()])
        row.valid_from = row.starts_at = time.time_ns() // 1000 if row.valid_from is None else row.valid_from


def place(tx: Transaction, row: VersionRow, may_end: Callable[[VersionRow], bool], limits: Limits) -> Placement:
    """Changes only `row`. A fact that the writer may not end stays open, and the two contradict each other."""
    placement, most = Placement(), limits.memory_open_facts
    if row.fact_key is None or (start := row.starts_at) is None:
        return placement
    others = stored.covering(tx, row.memory_id, row.fact_key, start, 2 * most)
    for other in (other for other in others if _value(other) != _value(row)):
        if other.starts_at != start and may_end(other):
            placement.ends.append(other)
        else:
            placement.conflicts.append(other.record_id)
    is_much = len(others) == 2 * most or sum(other.size for other in others) > 2 * limits.memory_record_bytes
    if is_much or len(others) - len(placement.ends) >= most:  # Ending them all would hold up the store's writer.
        message = "Too many facts on that subject and predicate hold at once, so forget some first"
        raise past_limit(message, "memory_open_facts")
    # An agent must not be able to end a rule by having stated a later value beforehand.
    if (following := stored.next_start(tx, row.memory_id, row.fact_key, start, by_person=row.standing)) is not None:
        row.valid_to = following if row.valid_to is None else min(row.valid_to, following)
    links = ({"rel": CONTRADICTS, "record_id": each} for each in placement.conflicts)
    row.refers_to = row.refers_to + [link for link in links if link not in row.refers_to]
    return placement


def _value(row: VersionRow) -> str:
    value = row.attributes.get("value", words_of(row))
    return " ".join((value if isinstance(value, str) else json.dumps(value, sort_keys=True)).casefold().split())
