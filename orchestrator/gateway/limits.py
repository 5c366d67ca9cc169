"""Caps for each sandbox, each tenant and the whole server."""

from collections import Counter
from collections.abc import AsyncIterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from orchestrator.gateway.errors import Reject
from orchestrator.protocol.parsing import Gathered
from orchestrator.settings.gateway import GatewaySettings

if TYPE_CHECKING:
    from orchestrator.gateway.interface import Sandbox


class Share:
    """What one request holds of a quota."""

    def __init__(self, used: Counter[object], caps: list[tuple[object, str, int]]) -> None:
        self._used = used
        self._caps = caps
        self.amount = 0

    def add(self, amount: int) -> None:
        for owner, setting, cap in self._caps:
            if amount > 0 and self._used[owner] + amount > cap:
                raise Reject(503, f"the limit gateway.{setting} ({cap}) is reached")
        self.amount += amount
        for owner, _, _ in self._caps:
            self._used[owner] += amount
            if not self._used[owner]:
                del self._used[owner]


class Quota:
    def __init__(self, settings: GatewaySettings, name: str) -> None:
        names = [f"{name}_{scope}" for scope in ("per_sandbox", "per_tenant", "overall")]
        self._caps = [(setting, int(getattr(settings, setting))) for setting in names]
        self._used: Counter[object] = Counter()

    @contextmanager
    def hold(self, sandbox: "Sandbox", amount: int = 1) -> Iterator[Share]:
        owners = (sandbox, sandbox.grant.tenant if sandbox.grant else "", None)
        share = Share(self._used, [(owner, *cap) for owner, cap in zip(owners, self._caps, strict=True)])
        share.add(amount)
        try:
            yield share
        finally:
            share.add(-share.amount)


class Limits:
    def __init__(self, settings: GatewaySettings) -> None:
        self.connections = Quota(settings, "connections")
        self.tunnels = Quota(settings, "tunnels")
        self.model_calls = Quota(settings, "model_calls")
        self.buffered = Quota(settings, "buffered")


def too_large(limit: int) -> Reject:
    return Reject(413, f"a message is larger than gateway.max_body ({int(limit)} bytes)")


async def gather(chunks: AsyncIterable[bytes], limit: int, memory: Share) -> bytes:
    body = Gathered(limit)
    async for chunk in chunks:
        if len(body) + len(chunk) > limit:
            raise too_large(limit)
        memory.add(len(chunk))
        body.add(chunk)
    return body.take()
