"""The model relay: what a sandbox may ask of its turn's provider."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import structlog

from orchestrator.adapters.refusals import DENIED
from orchestrator.gateway.documents import Json, admit, parse
from orchestrator.gateway.endpoint import Endpoints, Target
from orchestrator.gateway.errors import Ended, Reject, printable
from orchestrator.gateway.exchange import Exchange
from orchestrator.gateway.holds.memory import Memories
from orchestrator.gateway.holds.replies import ReplyHold, restore_denied
from orchestrator.gateway.holds.rules import Rules
from orchestrator.gateway.interface import CallReport, Decision, Offer, Refusal, Sandbox, Turn
from orchestrator.gateway.limits import Limits, Share
from orchestrator.gateway.mending import Mender
from orchestrator.gateway.network import Network
from orchestrator.gateway.overhearing import overhear
from orchestrator.gateway.provider_call import Call, ProviderCall
from orchestrator.gateway.wires import WIRES, WireRules, anthropic
from orchestrator.gateway.wires.names import ToolNames
from orchestrator.gateway.wires.screen import Denied, Route, Screen
from orchestrator.settings.gateway import GatewaySettings
from orchestrator.settings.providers import Effort, Provider
from orchestrator.workers.threads import compute

log = structlog.get_logger()

WithCredentials = Callable[[str, Offer], Provider]  # For that tenant.


@dataclass(frozen=True)
class ModelRelay:
    settings: GatewaySettings
    network: Network
    limits: Limits
    endpoints: Endpoints
    with_credentials: WithCredentials
    memories: Memories
    # By sandbox, so that what one provokes changes nothing for another.
    _refused_fields: WeakKeyDictionary[Sandbox, dict[tuple[str, Effort | None], set[str]]] = field(
        default_factory=WeakKeyDictionary
    )

    async def handle(self, exchange: Exchange, target: str) -> None:
        turn = exchange.running_turn()
        path = target.partition("?")[0]
        if exchange.method == "GET" and path in ("/v1/models", "/v1beta/models"):
            grant = exchange.sandbox.grant
            await exchange.respond_json(
                200, _listing(path, tuple(turn.offers) if turn else grant.models if grant else ())
            )
            return
        wire = WIRES[turn.wire] if turn else next((w for w in WIRES.values() if w.route(target)), WIRES["chat"])
        try:
            route = wire.route(target) if exchange.method == "POST" else None
            if route is None:
                raise Reject(404, f"the gateway does not relay {printable(exchange.method)} {printable(path)}")
            if turn is None:
                raise Reject(400, "no turn is running")
            if not turn.offers or ((profile := exchange.grant().profile) and not profile.wire):
                raise Reject(400, "no model is offered here")
            with (
                self.limits.model_calls.hold(exchange.sandbox),
                self.limits.buffered.hold(exchange.sandbox, 0) as memory,
            ):
                await self._relay(exchange, turn, wire, route, memory)
        except (Reject, Refusal, Ended) as error:
            if isinstance(error, Denied):
                exchange.sandbox.decided(error.decision)
            if exchange.sandbox.turn:
                await exchange.sandbox.turn.stop_stored()
            if not exchange.answered:
                status = error.status if isinstance(error, Reject) else 400
                document = wire.error(status, f"Fumehood: {str(error) or 'the turn has ended'}")
                await exchange.respond_json(status, document, [("x-should-retry", str(status >= 500).lower())])

    async def _relay(self, exchange: Exchange, turn: Turn, wire: WireRules, route: Route, memory: Share) -> None:
        def check() -> tuple[Json, Offer, Provider, Screen, list[Decision]]:
            body = parse(raw)
            if DENIED.encode() in raw:
                restore_denied(turn.wire, body)
            offer = turn.offers.get(str(route.model or body.get("model"))) or turn.offers[turn.model]
            provider = self.with_credentials(grant.tenant, offer)
            screen = Screen(grant, offer.model.name, ToolNames(wire.TOOL_NAME), provider.extra_fields)
            screen.has_tools = turn.has_tools
            try:
                return wire.check(body, route, screen), offer, provider, screen, screen.finish()
            except RecursionError:
                raise Reject(400, "the request is nested too deep") from None

        async with exchange.watch(turn, hang_up=False):
            raw = await exchange.body(self.settings.max_body, memory)
        grant, size = exchange.grant(), len(raw)
        await admit(raw, memory)
        body, offer, provider, screen, denials = await compute(size, check)
        raw = b""  # The call may last minutes.
        for denial in denials:
            exchange.sandbox.decided(denial)
        if screen.dropped:
            log.debug("request fields dropped", fields=[printable(name, 40) for name in screen.dropped[:20]])
        model, generates = offer.model.name, route.kind == "generate"
        helper = None if model == turn.model else model
        effort = offer.model.nearest_effort(turn.effort) if turn.effort and generates and not helper else None
        if effort:
            wire.set_effort(body, effort)
        refused = self._refused_fields.setdefault(exchange.sandbox, {})
        # An effort of "none" is the one that goes with tools.
        known = {name for name in provider.refuses(offer.model, turn.wire) if body.get(name) != "none"}
        fields = refused.get((model, effort)) or known
        mender = Mender(body, turn.wire, model, fields, turn.left_out)
        endpoint = self.endpoints.of(
            Target(provider, offer.model, turn.wire, route, exchange.headers, bool(body.get("stream")))
        )
        hold = None
        if generates and ((rules := Rules(turn.approvals.rules, grant)).patterns or not turn.has_tools):
            is_streamed = bool(body.get("stream")) or "alt=sse" in route.target
            hold = ReplyHold(exchange, turn, self.memories[exchange.sandbox], body, is_streamed)
            hold.before_call(rules, screen.offered)
        hint = _hint(exchange, provider, screen)
        request = Call(route, endpoint, mender, screen.names, size, helper, effort, hint, hold)
        call = ProviderCall(self.settings, self.network, exchange, turn, request, memory)
        try:
            async with exchange.watch(turn):
                if generates:
                    await turn.requested(body)
                if generates and not helper and grant.profile and grant.profile.is_overheard:
                    await overhear(exchange, turn, body, screen.offered, size)
                if hold and await hold.give_again():
                    return
                if route.kind != "count":
                    asked, least = wire.output_cap(body) if generates else (None, 1)
                    most = offer.model.max_output_tokens or math.inf
                    wanted = asked and int(min(asked, most))
                    tokens = screen.input_tokens(size, offer.model.context_window)._replace(helper=helper)
                    cap = await call.reserve(tokens, wanted, least) or wanted
                    if generates and cap is not None and (asked is None or cap < asked):
                        wire.clamp(body, int(min(cap, most)))
                turn.sending(model, route.kind)
                await exchange.sandbox.audited()
                await call.forward()
        finally:
            call.settle(CallReport("abandoned"))
            if call.accepted and generates:
                refused[model, effort] = mender.fields


def _hint(exchange: Exchange, provider: Provider, screen: Screen) -> str:
    """What the gateway held back may be why a provider refuses the rest."""
    withheld = {
        "extra_betas": anthropic.betas(exchange.headers, provider, relayed=False),
        "extra_fields": screen.dropped,
    }
    notes = [f"{printable(', '.join(names[:10]), 200)} ({setting})" for setting, names in withheld.items() if names]
    return f" [Not sent, unless the provider's settings list them: {'; '.join(notes)}]" if notes else ""


def _listing(path: str, models: tuple[str, ...]) -> Json:
    if path == "/v1beta/models":
        methods = ["generateContent", "countTokens"]
        return {"models": [{"name": f"models/{name}", "supportedGenerationMethods": methods} for name in models]}
    # OpenAI and Anthropic share the path, so each entry has the fields of both.
    common = {"object": "model", "type": "model", "created": 0, "owned_by": "fumehood"}
    data = [{"id": name, "display_name": name, **common} for name in models]
    return {"object": "list", "data": data, "has_more": False}
