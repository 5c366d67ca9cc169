"""Makes the calls that are due. Any replica may: a claim in the store gives each attempt to one of them."""

import asyncio
import json
import time
from collections import Counter
from contextlib import suppress
from functools import partial

import httpx
import structlog

from orchestrator.gateway.network import FAILURES, Network, PrivateAddress, failure
from orchestrator.protocol.errors import UhpError
from orchestrator.settings.server import Settings
from orchestrator.settings.webhooks import LONGEST_WAIT_SECONDS
from orchestrator.store import deliveries, webhooks
from orchestrator.store.database import StoreUnavailable, Transaction
from orchestrator.store.deliveries import Outcome, Owed, now_ms
from orchestrator.store.site import Store
from orchestrator.store.tables.webhooks import DeliveryRow
from orchestrator.tenants.keyring import Keyring
from orchestrator.webhooks.targets import Target, guard_for

log = structlog.get_logger()

LOOK_SECONDS = 5  # For a signal that was lost, and for the calls of a replica that has gone.
CLAIM_TIMEOUTS = 3  # A claim also has to cover the wait to store its outcome, and clocks that differ.
KEY_ENDED = "The key that set its URL has ended. Set the URL again with another."
_HEADERS = {"content-type": "application/json", "user-agent": "fumehood", "connection": "close"}


class Sender:
    def __init__(self, settings: Settings, store: Store, keyring: Keyring, network: Network) -> None:
        self._settings = settings
        self._store = store
        self._keyring = keyring
        self._network = network
        # Calls under way. Tenants share no bound, so that one's slow receivers hold up no other's.
        self._to_endpoint, self._of_tenant = Counter[str](), Counter[str]()
        self._changed = asyncio.Event()

    async def run(self) -> None:
        with self._store.signals.listening(deliveries.DUE, lambda _: self._changed.set()):
            async with asyncio.TaskGroup() as calls:
                while True:
                    self._changed.clear()
                    seconds: float = LOOK_SECONDS
                    with suppress(StoreUnavailable):
                        seconds = await self._start_due(calls)
                    with suppress(TimeoutError):
                        async with asyncio.timeout(seconds):
                            await self._changed.wait()

    async def forget_finished(self) -> None:
        cutoff = time.time() - self._settings.webhooks.keep_days * 86400
        await deliveries.forget(self._store.db, deliveries.over_before(cutoff))

    async def _start_due(self, calls: asyncio.TaskGroup) -> float:
        """One more call to each endpoint that has room, the least busy first. Returns how long to wait."""
        waiting = await self._store.db.read(deliveries.owed)
        waiting.sort(key=lambda owed: (self._to_endpoint[owed.webhook_id], owed.due_at_ms))
        for owed in waiting:
            is_ready = owed.due_at_ms <= now_ms() and self._has_room(owed)
            if is_ready and (claimed := await self._store.db.write(partial(self._claim, webhook_id=owed.webhook_id))):
                self._count(owed, 1)
                calls.create_task(self._attempt(owed, *claimed))
        return min([LOOK_SECONDS, *((owed.due_at_ms - now_ms()) / 1000 for owed in waiting if self._has_room(owed))])

    def _has_room(self, owed: Owed) -> bool:
        limits = self._settings.webhooks
        is_free = self._to_endpoint[owed.webhook_id] < limits.calls_per_endpoint
        return is_free and self._of_tenant[owed.tenant] < limits.calls_per_tenant

    def _count(self, owed: Owed, change: int) -> None:
        self._to_endpoint += Counter({owed.webhook_id: change})  # This also drops one that is at zero.
        self._of_tenant += Counter({owed.tenant: change})

    def _claim(self, tx: Transaction, webhook_id: str) -> tuple[DeliveryRow, str | None] | None:
        """With the sealed target, unless the endpoint's key has ended."""
        seconds = CLAIM_TIMEOUTS * self._settings.webhooks.timeout_seconds
        if (webhook := webhooks.get(tx, webhook_id)) and (row := deliveries.claim(tx, webhook_id, seconds)):
            return row, webhook.sealed_target if self._keyring.is_in_force(tx, webhook.key_id) else None
        return None

    async def _attempt(self, owed: Owed, row: DeliveryRow, sealed_target: str | None) -> None:
        """If its outcome is not stored, its claim runs out and it is made again."""
        store = self._store
        try:
            outcome = await self._call(row, sealed_target) if sealed_target else Outcome(None, KEY_ENDED)
            if outcome.failure and sealed_target and row.session_id:
                outcome = outcome._replace(retry_at_ms=self._retry_at_ms(row))
            await store.db.erase(lambda tx: deliveries.record(tx, store.signals, row, outcome))
            if outcome.failure and not outcome.retry_at_ms:
                log.warning("a webhook was given up", endpoint=row.webhook_id, delivery=row.id, reason=outcome.failure)
        except StoreUnavailable:
            pass
        finally:
            self._count(owed, -1)
            self._changed.set()

    async def _call(self, row: DeliveryRow, sealed_target: str) -> Outcome:
        """Only the status of the answer is read, and no failure quotes the receiver or its address."""
        event = {"id": row.id, "object": "event", "created_at": row.created_at, "type": row.type}
        body = json.dumps(event | {"data": {"id": row.object_id}}).encode()
        try:
            target = Target(**self._store.unseal(sealed_target))
            guard = guard_for(self._settings, row.tenant, target.url)
            headers = _HEADERS | target.headers(row.id, body)
            async with (
                asyncio.timeout(self._settings.webhooks.timeout_seconds),
                self._network.request("POST", httpx.URL(target.url), headers, body, guard=guard) as reply,
            ):
                hint = ", and redirects are not followed" if reply.is_redirect else ""
                refusal = "" if reply.is_success else f"It answered {reply.status_code}{hint}."
                return Outcome(reply.status_code, refusal)
        except UhpError as error:
            return Outcome(None, error.message)
        except PrivateAddress:
            return Outcome(None, "Its address is private, and webhooks.private_addresses does not allow it.")
        except FAILURES as error:
            return Outcome(None, f"There was no answer: {failure(error)}.")
        except Exception as error:  # One endpoint must not end the server. The error's text may quote its URL.
            log.error("a webhook could not be sent", endpoint=row.webhook_id, error=type(error).__name__)
            return Outcome(None, "The server failed while sending it.")

    def _retry_at_ms(self, row: DeliveryRow) -> int | None:
        limits = self._settings.webhooks
        at = time.time() + min(limits.retry_seconds * 2.0 ** min(row.attempts - 1, 64), LONGEST_WAIT_SECONDS)
        return int(at * 1000) if at <= row.owed_since + limits.retry_hours * 3600 else None
