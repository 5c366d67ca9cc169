"""Puts a request to a person, and sees that a yes is used once."""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace

from orchestrator.gateway.documents import Json
from orchestrator.gateway.errors import Ended, Reject
from orchestrator.gateway.exchange import Exchange
from orchestrator.gateway.holds.rules import Need
from orchestrator.gateway.interface import Approvals, Decision, Grant, Held, HeldKind, Outcome, Refusal, Turn, Verdict
from orchestrator.gateway.tools import fold

KEEP_ALIVE_SECONDS = 15
_TAKEN = "its approval no longer holds: it was voided, or the same request, made at the same time, has used it"


def held(grant: Grant, need: Need, kind: HeldKind, target: str, preview: str, *facts: object) -> Held:
    """`facts` are exactly what will happen. The same request, made again, has the same digest."""
    configuration = (grant.tenant, grant.policy_name, repr(grant.policy), sorted(grant.disabled_tools))
    canonical = json.dumps([kind, facts, configuration, need.other_person], sort_keys=True)
    return Held(kind, target, preview, hashlib.sha256(canonical.encode()).hexdigest(), *need)


def held_mcp(grant: Grant, need: Need, server: str, tool: str, params: Json) -> Held:
    """The same in a model's reply as in the relay, so that a person is asked once. CLIs respell a tool's name."""
    params = params | {"arguments": params.get("arguments") or {}}
    shown = json.dumps(params if len(params) > 1 else params["arguments"], ensure_ascii=False, indent=2)
    facts = (server, grant.mcp[server].url if server in grant.mcp else "", fold(tool), params)
    return held(grant, need, "mcp", f"{server}/{tool}", f"{server}/{tool}\n{shown}", *facts)


async def ask(approvals: Approvals, request: Held) -> Verdict:
    """One that nobody could be asked about is denied, and has no id."""
    if len(request.preview.encode(errors="replace")) > (limit := int(approvals.settings.max_shown)):
        return Verdict("", False, f"it is too large to show to a person (approvals.max_shown is {limit} bytes)")
    try:
        return await approvals.ask(request)
    except Refusal as refusal:
        return Verdict("", False, str(refusal))


async def use(approvals: Approvals, verdict: Verdict) -> Verdict:
    is_first = bool(verdict.id) and await approvals.use(verdict)
    return verdict if is_first or not verdict.allowed else Verdict(verdict.id, False, _TAKEN)


@contextmanager
def carrying_out(approvals: Approvals, approval: str) -> Iterator[None]:
    outcome: Outcome = "unknown"
    try:
        yield
        outcome = "completed"
    finally:
        approvals.finished(Verdict(approval, True), outcome)


@asynccontextmanager
async def keeping_alive(sign: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    """No sign is cut short, or comes after the block."""
    over = asyncio.Event()

    async def repeat() -> None:
        with suppress(Ended):  # Whoever waits sees the hang-up too.
            while not over.is_set():
                try:
                    await asyncio.wait_for(over.wait(), KEEP_ALIVE_SECONDS)
                except TimeoutError:
                    await sign()

    signs = asyncio.create_task(repeat())
    try:
        yield
        over.set()
        await signs
    finally:
        signs.cancel()


class NotApproved(Reject):
    pass


async def approved(exchange: Exchange, turn: Turn, request: Held, decision: Decision, *, patient: bool = False) -> str:
    """The id of the approval that the caller may now carry out. Raises `NotApproved`.

    A tool that times out tells the agent nothing, so one that is not `patient` is soon told to repeat its request.
    """
    approvals, grant = turn.approvals, exchange.grant()
    try:
        async with exchange.watch(turn), asyncio.timeout(None if patient else approvals.settings.hold_seconds):
            verdict = await ask(approvals, replace(request, host=decision.host))
    except TimeoutError:
        waits = f"{decision.target} waits for a person's approval, and nothing was sent"
        raise NotApproved(403, f"{waits}. Repeat exactly this request to get the answer") from None
    if exchange.grant().policy != grant.policy:
        raise NotApproved(403, f"the policy changed while it waited, so nothing was sent: {decision.target}")
    if not (verdict := await use(approvals, verdict)).allowed:
        reason = f"{decision.target} was not approved: {verdict.reason}"
        exchange.deny(replace(decision, allowed=False, reason=reason, approval=verdict.id))
        raise NotApproved(403, reason)
    return verdict.id
