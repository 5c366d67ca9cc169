"""Registering and changing endpoints. Each change is stored with its audit entry, in the caller's transaction."""

import time
from dataclasses import asdict, dataclass, replace

from orchestrator.protocol.answers.webhooks import Delivery, Webhook, WebhookWithSecret
from orchestrator.protocol.errors import UhpError
from orchestrator.settings.server import Settings
from orchestrator.store import webhooks
from orchestrator.store.database import Transaction
from orchestrator.store.sessions import Reach
from orchestrator.store.site import Store
from orchestrator.store.tables.webhooks import DeliveryRow, WebhookRow
from orchestrator.tenants.actors import Action
from orchestrator.tenants.keyring import Keyring
from orchestrator.webhooks.sender import KEY_ENDED
from orchestrator.webhooks.targets import SECRET_PREFIX, Target, guard_for


@dataclass(frozen=True)
class Endpoints:
    settings: Settings
    store: Store
    keyring: Keyring

    def create(self, tx: Transaction, action: Action, url: str, name: str, event_types: list[str]) -> WebhookWithSecret:
        guard_for(self.settings, action.tenant, url)
        self._require_room(tx, action.reach)
        row = WebhookRow(
            id=webhooks.ordered_id("whe"),
            tenant=action.tenant,
            user=action.reach.user,
            key_id=action.key_id,
            name=name,
            event_types=event_types,
            created_at=int(time.time()),
        )
        self._save(tx, action, row, target := Target(url))
        return {**self.view(tx, row), "signing_secret": target.secret}

    def change(
        self,
        tx: Transaction,
        action: Action,
        webhook_id: str,
        url: str | None,
        name: str | None,
        event_types: list[str] | None,
    ) -> Webhook:
        row = webhooks.find(tx, action.reach, webhook_id)
        target = self._target(row)
        if url:  # Whoever chooses where the calls go must not go on hearing under another's key.
            guard_for(self.settings, row.tenant, url)
            target, row.key_id = replace(target, url=url), action.key_id
        row.name, row.event_types = row.name if name is None else name, event_types or row.event_types
        self._save(tx, action, row, target)
        return self.view(tx, row)

    def rotate(self, tx: Transaction, action: Action, webhook_id: str, *, keeps_old: bool) -> WebhookWithSecret:
        row = webhooks.find(tx, action.reach, webhook_id)
        self._save(tx, action, row, target := self._target(row).rotated(keeps_old=keeps_old))
        return {**self.view(tx, row), "signing_secret": target.secret}

    def remove(self, tx: Transaction, action: Action, webhook_id: str) -> None:
        row = webhooks.find(tx, action.reach, webhook_id)
        webhooks.remove(tx, row)
        action.append(tx, row.id, host=self._target(row).host)

    def view(self, tx: Transaction, row: WebhookRow) -> Webhook:
        target, problem = self._target(row), None if self.keyring.is_in_force(tx, row.key_id) else KEY_ENDED
        try:
            guard_for(self.settings, row.tenant, target.url)
        except UhpError as refusal:
            problem = problem or refusal.message
        return {
            "id": row.id,
            "object": "webhook_endpoint",
            "name": row.name,
            "url": target.url,
            "event_types": row.event_types,
            "signing_secret_hint": f"{SECRET_PREFIX}...{target.secret[-4:]}",
            "created_at": row.created_at,
            "updated_at": row.updated_at,
            "fumehood_user": row.user,
            "fumehood_key_id": row.key_id,
            "fumehood_problem": problem,
        }

    def _target(self, row: WebhookRow) -> Target:
        return Target(**self.store.unseal(row.sealed_target))

    def _save(self, tx: Transaction, action: Action, row: WebhookRow, target: Target) -> None:
        row.sealed_target, row.updated_at = self.store.seal(asdict(target)), int(time.time())
        webhooks.save(tx, row)
        action.append(tx, row.id, host=target.host, event_types=row.event_types)

    def _require_room(self, tx: Transaction, reach: Reach) -> None:
        for whose, within in (("user", reach), ("tenant", Reach(reach.tenant, None)))[reach.user is None :]:
            if webhooks.count(tx, within) >= (most := getattr(self.settings.webhooks, f"per_{whose}")):
                limit = f"webhooks.per_{whose}"
                message = f"A {whose} may have {most} webhook endpoints ({limit})."
                raise UhpError("quota_exhausted", message, detail={"limit": limit})


def delivery_view(row: DeliveryRow) -> Delivery:
    return {
        "id": row.id,
        "object": "fumehood.webhook_delivery",
        "type": row.type,
        "object_id": row.object_id,
        "state": row.state,
        "attempts": row.attempts,
        "status_code": row.status_code,
        "failures": row.failures,
        "created_at": row.created_at,
        "next_attempt_at": None if row.due_at_ms is None else max(row.due_at_ms // 1000, row.created_at),
    }
