"""An endpoint that hears of everything. Its address is not allowed, so each call is owed, fails, and dials nothing."""

import asyncio
from collections import Counter
from contextlib import suppress

from orchestrator.settings.webhooks import WebhookSettings
from tests.simulation.server import query

SETTINGS = WebhookSettings(hosts=["127.0.0.1:2"], retry_hours=0)
# A deleted session takes its finished calls along, and a branch's copies of earlier turns never ran.
_KEPT = "session_id IN (SELECT id FROM sessions WHERE erasure IS NOT 'session')"
_EVENTS = f"""
    SELECT 'response.' || status, id FROM responses WHERE status != 'in_progress' AND NOT imported AND {_KEPT}
    UNION ALL SELECT 'fumehood_approval.requested', id FROM approvals WHERE {_KEPT}
"""
_CALLS = f"SELECT type, object_id FROM deliveries WHERE {_KEPT}"


async def register(world):
    """Before any fault, though a replica may have lost its short lease while it started."""
    while True:
        with suppress(ConnectionError):
            status, answer = await world.clients.call("POST", "/v1/webhook_endpoints", {"url": "http://127.0.0.1:2"})
            assert status in (200, 503), answer
        if query(world.folder, "SELECT 1 FROM webhooks"):
            return
        await asyncio.sleep(0.1)


def check_webhooks(world):
    events, calls = set(query(world.folder, _EVENTS)), Counter(query(world.folder, _CALLS))
    wrong = [event for event in events if calls[event] != 1]
    wrong += [call for call in calls if call[0].startswith("response.") and call not in events]
    world.expect(not wrong, "every ending and every approval is owed its webhook exactly once", sorted(wrong))
