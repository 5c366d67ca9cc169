"""Checking entries, one alone or a whole chain. Nothing that fails is shown as true."""

import hmac
import json

from orchestrator.store import audit as stored
from orchestrator.store.audit import Stored
from orchestrator.store.audit_content import Seals
from orchestrator.store.database import Transaction
from orchestrator.store.site import Store
from orchestrator.store.tables import Json
from orchestrator.tenants.audit.content import Content


def to_json(row: Stored) -> Json:
    """As its chain has it: unchecked, and without content."""
    facts = stored.parsed(row.entry) or {"at": (row.at_ms or 0) / 1000, "kind": "damaged"}
    return {"chain": row.chain, "number": row.number, "tenant": row.tenant, **facts, "mac": row.mac}


class Proof:
    def __init__(self, store: Store) -> None:
        self.seals = Seals(store)
        self._store = store
        self._key = store.key_for("audit")

    def mac(self, previous: str, chain: str, number: int, tenant: str, entry: str) -> str:
        return hmac.digest(self._key, json.dumps([previous, chain, number, tenant, entry]).encode(), "sha256").hex()

    def shown(self, tx: Transaction, row: Stored, *, with_content: bool = True) -> Json:
        entry = to_json(row)
        if problem := self.problem(tx, row):
            return entry | {"problem": f"This entry {problem}."}
        if not with_content or "digest" not in entry:
            return entry
        if row.content is None:
            return entry | {"content_state": "erased"}
        content = self.masked(row)
        is_masked = row.seal or content.stored != row.content
        return entry | {"content": content.parts, "content_state": "masked" if is_masked else "intact"}

    def masked(self, row: Stored) -> Content:
        """Of an entry that has content, and no problem."""
        content = Content(json.loads(row.content or ""), json.loads(row.entry).get("content_cut", {}))
        return content.masked(self._store, row.sealed_answers)

    def problem(self, tx: Transaction, row: Stored) -> str | None:
        place = row.chain, row.number
        if not isinstance(row.entry, str) or row.mac != self.mac(row.previous_mac or "", *place, row.tenant, row.entry):
            return "was changed, moved or removed"
        facts = json.loads(row.entry)
        if stored.index_of(facts) != (row.at_ms, row.kind, row.actor, row.owner, row.host):
            return "is not filed under its own time, kind, user or host"
        digest, response = facts.get("digest"), facts.get("response")
        if row.content is None:
            is_erased = digest and row.seal == self.seals.seal(*place, None)
            is_true = not digest or (is_erased and not (response and stored.is_undeleted(tx, response)))
            return None if is_true else "has lost its content"
        if isinstance(row.content, str) and row.content_of == response:
            vouched, of = (row.seal, self.seals.seal) if row.seal else (digest, self.seals.digest)
            if vouched == of(*place, row.content):
                return None
        return "has content that was changed"

    def chains(self) -> list[str]:
        with self._store.db.transaction(writes=False) as tx:
            chains = stored.chains(tx)
        return sorted(chains | self._store.heads.chains())

    def verify(self, chain: str) -> str | None:
        """What is wrong with a chain, if anything. It may run ahead of its head, which is written after it."""
        try:
            head_number, head_mac = self._store.heads.read(chain)
        except ValueError:
            return "its head file is damaged"
        number = 0
        with self._store.db.transaction(writes=False) as tx:
            for number, row in enumerate(stored.entries(tx, chain, after=-(2**63)), 1):
                if problem := self.problem(tx, row) if row.number == number else "was changed, moved or removed":
                    return f"entry {number} {problem}"
                if number == head_number and row.mac != head_mac:
                    return f"entry {number} is not the one that its head names"
        return f"entries {number + 1} to {head_number} were cut off" if number < head_number else None
