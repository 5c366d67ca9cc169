"""Where an endpoint's calls go, whether they may, and how they are signed (as in Standard Webhooks). No I/O."""

import base64
import hmac
import json
import secrets
import time
from dataclasses import dataclass, field, replace

from orchestrator.gateway.addresses import endpoint, label, listed
from orchestrator.gateway.origins.rules import WEB_PORTS
from orchestrator.protocol.errors import UhpError
from orchestrator.settings.server import Settings
from orchestrator.settings.webhooks import Receivers

SECRET_PREFIX = "whsec_"
OLD_SECRET_SECONDS = 24 * 3600


def _new_secret() -> str:
    return SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


@dataclass(frozen=True, repr=False)
class Target:
    """What is sealed of an endpoint."""

    url: str
    secret: str = field(default_factory=_new_secret)
    old_secret: str = ""
    old_until: float = 0

    @property
    def host(self) -> str:
        return endpoint(self.url)[0]

    def rotated(self, *, keeps_old: bool) -> "Target":
        new = Target(self.url)
        return replace(new, old_secret=self.secret, old_until=time.time() + OLD_SECRET_SECONDS) if keeps_old else new

    def headers(self, event_id: str, body: bytes) -> dict[str, str]:
        now = int(time.time())
        signed = f"{event_id}.{now}.".encode() + body
        valid = (self.secret, self.old_secret) if now < self.old_until else (self.secret,)
        macs = (hmac.digest(base64.b64decode(each.removeprefix(SECRET_PREFIX)), signed, "sha256") for each in valid)
        signatures = " ".join(f"v1,{base64.b64encode(mac).decode()}" for mac in macs)
        return {"webhook-id": event_id, "webhook-timestamp": str(now), "webhook-signature": signatures}


def guard_for(settings: Settings, tenant: str, url: str) -> tuple[str, ...]:
    """The private ranges that it may have. Raises `UhpError` unless the operator allows its host."""
    own = known.webhooks if (known := settings.tenants.get(tenant)) else Receivers()
    hosts, (host, port) = settings.webhooks.hosts + own.hosts, endpoint(url)
    if listed(tuple(each for each in hosts if each != "*"), host, port):
        return settings.webhooks.private_addresses + own.private_addresses
    if "*" in hosts and port in WEB_PORTS.values():
        return ()  # Or a range that is meant for one receiver would be open under any name.
    table = f"[tenants.{json.dumps(tenant) if '.' in tenant else tenant}.webhooks]"
    lines = f"{table}\nhosts = {json.dumps([*own.hosts, label(host, port)])}"
    message = f"{label(host, port)} is not in webhooks.hosts."
    raise UhpError("fumehood_webhook_refused", message, param="url", detail={"allow_with": lines})
