"""What falls due for stored content: secret answers that came later are masked, and what was kept is erased."""

from functools import partial

from orchestrator.settings.server import Settings
from orchestrator.store import audit_content
from orchestrator.store.database import Transaction
from orchestrator.store.site import Store
from orchestrator.store.tables.audit import AuditContentRow
from orchestrator.tenants.audit.proof import Proof

DAY_SECONDS = 86400


class Upkeep:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings = settings
        self._store = store
        self._proof = Proof(store)
        self._noted: dict[str, float] = {}

    async def note_settings(self) -> None:
        """Only when they change here, so that replicas which differ for a while do not take turns."""
        wanted = {name: each.audit.keep_content_days * DAY_SECONDS for name, each in self._settings.tenants.items()}
        if wanted != self._noted:
            stored = await self._store.db.read(audit_content.keeping)
            if changes := {name: seconds for name, seconds in wanted.items() if seconds != stored.get(name, 0)}:
                await self._store.db.erase(lambda tx: audit_content.set_keeping(tx, changes))
            self._noted = wanted

    async def tidy(self) -> None:
        await self.note_settings()
        db = self._store.db
        was_erased = await audit_content.erase_due(self._store)
        for response in (to_mask := await db.read(audit_content.to_mask)):
            after = 0
            while after := await db.erase(partial(self._mask_some, response=response, after=after)):
                pass
        if was_erased or to_mask:
            await db.scrub()

    def _mask_some(self, tx: Transaction, response: AuditContentRow, after: int) -> int:
        """Returns where to go on, or 0. What has been tampered with gets no seal."""
        if not (rows := audit_content.some_of(tx, response.response_id, after)):
            audit_content.note_masked(tx, response)
            return 0
        masked = ((row, self._proof.masked(row).stored) for row in rows if not self._proof.problem(tx, row))
        audit_content.rewrite(tx, self._proof.seals, [(row, text) for row, text in masked if text != row.content])
        return rows[-1].number
