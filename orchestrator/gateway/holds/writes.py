"""Holds a push, or another write to an inspected origin. Its body is read whole first, and that is what is sent."""

import hashlib
from collections.abc import AsyncIterable, AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from orchestrator.gateway.errors import Reject
from orchestrator.gateway.exchange import Exchange
from orchestrator.gateway.holds import asking
from orchestrator.gateway.holds.rules import Rules
from orchestrator.gateway.interface import Decision, HeldKind, Turn
from orchestrator.gateway.limits import Limits, Share, gather
from orchestrator.gateway.origins.outbound import Body
from orchestrator.gateway.origins.pushes import Update
from orchestrator.gateway.origins.rules import Place
from orchestrator.workers.threads import compute


@dataclass(frozen=True)
class Write:
    exchange: Exchange
    turn: Turn
    limits: Limits
    place: Place
    updates: Sequence[Update] | None = ()  # Of a push. None for files that go ahead of one, which could be to any ref.

    @asynccontextmanager
    async def approved(
        self, decision: Decision, link: str, headers: Mapping[str, str], body: Body
    ) -> AsyncIterator[tuple[str, Body]]:
        """Gives the approval, if it needed one, and the body to send. Raises `NotApproved`."""
        refs = None if self.updates is None else [update.ref for update in self.updates]
        rules = Rules(self.turn.approvals.rules, self.exchange.grant())
        if not (need := rules.for_write(self.exchange.method, self.place, refs)):
            yield "", body
            return
        with self.limits.buffered.hold(self.exchange.sandbox, 0) as memory:
            whole = await self._read(body, memory) if isinstance(body, AsyncIterable) else body
            digest = await compute(len(whole or b""), lambda: hashlib.sha256(whole or b"").hexdigest())
            given = {name: value for name, value in sorted(headers.items()) if name != "content-length"}
            preview = self._preview(decision.content["url"], given, whole or b"", digest)
            kind: HeldKind = "write" if self.updates == () else "push"
            facts = (self.exchange.method, link, given, digest)
            request = asking.held(self.exchange.grant(), need, kind, decision.target, preview, *facts)
            approval = await asking.approved(self.exchange, self.turn, request, decision)
            with asking.carrying_out(self.turn.approvals, approval):
                yield approval, whole

    async def _read(self, body: AsyncIterable[bytes], memory: Share) -> bytes:
        setting = "max_push" if self.updates else "max_shown"
        limit = int(getattr(self.turn.approvals.settings, setting))
        try:
            return await gather(body, limit, memory)
        except Reject as reject:
            if reject.status != 413:
                raise
        raise asking.NotApproved(413, f"it needs approval, and is larger than approvals.{setting} ({limit} bytes)")

    def _preview(self, request: str, headers: Mapping[str, str], body: bytes, digest: str) -> str:
        if self.updates:
            lines = [f"git push {str(self.place).removesuffix('/git-receive-pack')}"]
            lines += [
                f"{each.ref}: {each.old if each.old.strip('0') else '(new)'} -> {each.new}" for each in self.updates
            ]
            return "\n".join([*lines, f"{len(body)} bytes, SHA-256 {digest}"])
        lines = [request, *(f"{name}: {value}" for name, value in headers.items())]
        return "\n".join([*lines, "", body.decode(errors="backslashreplace")]) if body else "\n".join(lines)
