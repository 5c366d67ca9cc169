"""The audit record on a bare store, with sessions that are only rows."""

from functools import partial
from unittest.mock import patch

from sqlalchemy import text

from orchestrator.settings.server import Settings
from orchestrator.store import charges, erasure
from orchestrator.store.tables import ResponseRow, SessionRow
from orchestrator.tenants.audit import Audit, Who
from orchestrator.tenants.audit.search import Search
from orchestrator.tenants.audit.upkeep import Upkeep


class Audited:
    def __init__(self, store, **settings):
        self.store, self.settings = store, Settings(**settings)
        self.audit, self.upkeep = Audit(store, settings=self.settings), Upkeep(self.settings, store)

    def turn(self, response="r1", session="s1", user="dev-1", tenant="default"):
        """Begins one, and returns its recorder."""
        recorder = self.audit.by(tenant, Who(user, f"key-of-{user}"), session, response)
        with self.store.db.transaction() as tx:
            if not (row := tx.get(SessionRow, session)):
                names = {"harness_id": "h", "base": "b", "title": "", "created_at_ns": 0, "updated_at": 0}
                tx.add(row := SessionRow(id=session, tenant=tenant, user=user, **names))
            row.turns += 1
            names = {"number": row.turns, "status": "completed", "created_at": 0, "input_items": [], "body": {}}
            tx.add(ResponseRow(id=response, tenant=tenant, session_id=session, **names))
            tx.flush()
            recorder.append(tx, "task_start")
        return recorder

    def find(self, tenant="default", owner=None, **filters):
        return list(Search(self.store, tenant, owner, **filters))

    def execute(self, statement):
        with self.store.db.transaction() as tx:
            assert tx.connection().execute(text(statement)).rowcount

    def rows(self, statement):
        with self.store.db.transaction(writes=False) as tx:
            return [tuple(row) for row in tx.connection().execute(text(statement))]

    def holds(self, mark):
        files = any(mark.encode() in path.read_bytes() for path in self.store.folder.glob("fumehood.db*"))
        return files or mark in str(self.rows("SELECT * FROM audit"))

    async def stored_bytes(self):
        return await self.store.db.read(partial(charges.stored_bytes, tenant="default"))

    async def delete_response(self, response="r1", session="s1"):
        await self.store.db.erase(lambda tx: erasure.hide_response(tx, tx.get_one(ResponseRow, response)))
        await erasure.erase_events(self.store, session)
        await self.store.db.scrub()

    async def delete_session(self, session="s1"):
        await self.store.db.erase(partial(erasure.hide_session, session_id=session, erasure="session"))
        await erasure.finish_session(self.store, session)


def at(seconds):
    return patch("time.time", lambda: seconds)
