"""Watches a server's writes from inside SQLite, so that it relies on none of the server's own checks."""

from contextlib import contextmanager

_OF_RESPONSE = "(SELECT session_id FROM responses WHERE id = {}.response_id AND status = 'in_progress')"
# Changes that only the holder of a session's lease may make, and the session of each.
_GUARDED = {
    "INSERT ON events": _OF_RESPONSE.format("new"),
    "UPDATE ON progress": _OF_RESPONSE.format("new"),
    "UPDATE OF status ON responses": "new.session_id",
    "UPDATE OF workspace ON sessions": "new.id",
    "INSERT ON approvals": "new.session_id",
    "UPDATE OF state ON approvals": "(CASE WHEN new.state NOT IN ('approved', 'denied') THEN new.session_id END)",
    "INSERT ON sandboxes": "new.session_id",
    "DELETE ON sandboxes": "old.session_id",
}


class Watch:
    def __init__(self, boot, expect):
        self._boot = boot
        self._expect = expect
        self._connections = []
        self._written = []

    @contextmanager
    def __call__(self, tx):
        """Around the body of a write. A session that has no lease is held by nobody."""
        connection = tx.connection().connection.driver_connection
        is_new = connection not in self._connections
        if is_new:
            self._install(connection)
        self._written.clear()
        yield
        tx.flush()
        self._connections += [connection] * is_new  # A rollback would have taken the triggers with it.
        for change, session, holder, is_member in self._written:
            is_allowed = is_member and holder in (None, self._boot)
            self._expect(is_allowed, "no write by a fenced owner", change, session, f"{self._boot} for {holder}")

    def _install(self, connection):
        connection.create_function("written", 4, lambda *facts: self._written.append(facts))
        for number, (change, session) in enumerate(_GUARDED.items()):
            holder = f"(SELECT boot FROM leases WHERE session_id = {session})"
            is_member = f"EXISTS (SELECT 1 FROM replicas WHERE boot = {self._boot})"
            connection.execute(
                f"CREATE TEMP TRIGGER watch_{number} AFTER {change} WHEN {session} IS NOT NULL "
                f"BEGIN SELECT written('{change}', {session}, {holder}, {is_member}); END"
            )
