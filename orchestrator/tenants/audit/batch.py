"""Putting entries at the ends of their chains, within one transaction."""

import json
from typing import NamedTuple

from orchestrator.settings.audit import AuditSettings
from orchestrator.store import audit as stored
from orchestrator.store import audit_content
from orchestrator.store.audit_content import Room
from orchestrator.store.database import Transaction
from orchestrator.store.site import Store
from orchestrator.store.tables import Json
from orchestrator.tenants.audit.content import LEAST_BYTES, Content
from orchestrator.tenants.audit.proof import Proof
from orchestrator.tenants.audit.who import UNKNOWN, Who


class Draft(NamedTuple):
    tenant: str
    chain: str
    at: float
    kind: str
    who: Who | None  # None stands for whoever began the session's last turn.
    facts: Json
    content: Content | None


class Batch:
    def __init__(self, tx: Transaction, store: Store, proof: Proof, settings: AuditSettings) -> None:
        self.ends: dict[str, tuple[int, str, str | None]] = {}
        self._tx, self._store, self._proof, self._settings = tx, store, proof, settings
        self._rooms: dict[tuple[str, str], Room | None] = {}
        self._turns: dict[str, tuple[float, Json]] = {}  # Each chain's latest, and when it began.
        self._rows: list[Json] = []

    def add(self, draft: Draft) -> None:
        chain, tenant = draft.chain, draft.tenant
        last, previous, owner = self.ends.get(chain) or stored.end_of(self._tx, chain)
        number = last + 1
        actor = {"actor": draft.who.to_json()} if draft.who else self._last_turn(draft)
        facts = {"at": draft.at, "kind": draft.kind} | actor | ({"owner": owner} if owner else {}) | draft.facts
        row: Json = {"chain": chain, "number": number, "tenant": tenant} | dict.fromkeys(
            ("content_of", "seal", "content")
        )
        if draft.content:
            self._add_content(draft.content, facts, row)
        entry = json.dumps(facts, separators=(",", ":"))
        mac = self._proof.mac(previous, chain, number, tenant, entry)
        self.ends[chain] = number, mac, owner
        self._rows.append(row | {"entry": entry, "mac": mac} | stored.index_of(facts)._asdict())

    def store(self, *, to_send: bool) -> None:
        stored.add(self._tx, self._rows, to_send=to_send)
        for room in filter(None, self._rooms.values()):
            audit_content.charge(self._tx, room)

    def _last_turn(self, draft: Draft) -> Json:
        """By time, since the next turn may have begun while the entry was queued."""
        if draft.chain not in self._turns:
            self._turns[draft.chain] = self._turn_before(draft.chain, stored.END_OF_TIME_MS / 1000)
        began, facts = self._turns[draft.chain]
        return facts if began <= draft.at else self._turn_before(draft.chain, draft.at)[1]

    def _turn_before(self, chain: str, at: float) -> tuple[float, Json]:
        start = stored.task_start_before(self._tx, chain, at)
        facts = json.loads(start.entry) if start and not self._proof.problem(self._tx, start) else {}
        actor = facts.get("actor") or (Who(None, facts["key"]) if facts.get("key") else UNKNOWN).to_json()
        return facts.get("at", 0), {"actor": actor} | ({"response": facts["response"]} if "response" in facts else {})

    def _add_content(self, content: Content, facts: Json, row: Json) -> None:
        place, seals, response = (row["chain"], row["number"]), self._proof.seals, facts.get("response")
        if response and (key := (row["chain"], response)) not in self._rooms:
            self._rooms[key] = audit_content.room_of(self._tx, row["tenant"], *key)
        if response and (room := self._rooms[key]):
            if room.charged + room.added >= self._settings.response_bytes:
                content = content.within(LEAST_BYTES)
            text = content.masked(self._store, room.sealed_answers).stored
            row |= {"content_of": response, "content": text}
            room.added += len(text)
        else:
            text, row["seal"] = content.stored, seals.seal(*place, None)
        facts["digest"] = seals.digest(*place, text)
        if content.cut:
            facts["content_cut"] = content.cut
