"""The model relay: what a sandbox may ask of its turn's provider."""

from dataclasses import dataclass

import structlog

from orchestrator.gateway.documents import Json, admit, compute, parse, serialise
from orchestrator.gateway.endpoint import Endpoints
from orchestrator.gateway.errors import Ended, Reject, printable
from orchestrator.gateway.exchange import Exchange
from orchestrator.gateway.interface import Decision, Refusal, Turn
from orchestrator.gateway.limits import Limits, Share
from orchestrator.gateway.network import Network
from orchestrator.gateway.provider_call import ProviderCall
from orchestrator.gateway.wires import WIRES, WireRules
from orchestrator.gateway.wires.screen import Denied, Route, Screen
from orchestrator.settings.gateway import GatewaySettings

log = structlog.get_logger()


@dataclass(frozen=True)
class ModelRelay:
    settings: GatewaySettings
    network: Network
    limits: Limits
    endpoints: Endpoints

    async def handle(self, exchange: Exchange, target: str) -> None:
        turn = exchange.running_turn()
        path = target.partition("?")[0]
        if exchange.method == "GET" and path in ("/v1/models", "/v1beta/models"):
            grant = exchange.sandbox.grant
            await exchange.respond_json(200, _listing(path, (turn.model,) if turn else grant.models if grant else ()))
            return
        wire = WIRES[turn.wire] if turn else next((w for w in WIRES.values() if w.route(target)), WIRES["chat"])
        try:
            route = wire.route(target) if exchange.method == "POST" else None
            if route is None:
                raise Reject(404, f"the gateway does not relay {printable(exchange.method)} {printable(path)}")
            if turn is None:
                raise Reject(400, "no turn is running")
            with (
                self.limits.model_calls.hold(exchange.sandbox),
                self.limits.buffered.hold(exchange.sandbox, 0) as memory,
            ):
                async with exchange.watch(turn, hang_up=False):
                    raw = await exchange.body(self.settings.max_body, memory)
                await self._relay(exchange, turn, wire, route, raw, memory)
        except (Reject, Refusal, Ended) as error:
            if isinstance(error, Denied):
                exchange.sandbox.decided(error.decision)
            if not exchange.answered:
                status = error.status if isinstance(error, Reject) else 400
                document = wire.error(status, f"Fumehood: {str(error) or 'the turn has ended'}")
                await exchange.respond_json(status, document, [("x-should-retry", str(status >= 500).lower())])

    async def _relay(
        self, exchange: Exchange, turn: Turn, wire: WireRules, route: Route, raw: bytes, memory: Share
    ) -> None:
        offer = turn.offers[turn.model]
        screen = Screen(exchange.grant(), turn.model, offer.provider.extra_fields)

        def check() -> tuple[Json, list[Decision]]:
            try:
                return wire.check(parse(raw), route, screen), screen.finish()
            except RecursionError:
                raise Reject(400, "the request is nested too deep") from None

        admit(raw, memory)
        body, denials = await compute(len(raw), check)
        for denial in denials:
            exchange.sandbox.decided(denial)
        if screen.dropped:
            log.debug("request fields dropped", fields=[printable(name, 40) for name in screen.dropped[:20]])
        endpoint = self.endpoints.of(offer, turn.wire, route, exchange.headers, body)
        call = ProviderCall(self.settings, self.network, exchange, turn, route, memory, endpoint)
        try:
            async with exchange.watch(turn):
                if route.kind == "generate":
                    await turn.requested(body)
                if route.kind != "count":
                    asked, least = wire.output_cap(body) if route.kind == "generate" else (None, 1)
                    cap = await call.reserve(screen.input_tokens(len(raw)), asked, least)
                    if route.kind == "generate" and cap is not None and (asked is None or cap < asked):
                        wire.clamp(body, cap)
                await call.forward(await compute(len(raw), lambda: serialise(endpoint.shape(body))))
        finally:
            call.settle("abandoned")


def _listing(path: str, models: tuple[str, ...]) -> Json:
    if path == "/v1beta/models":
        methods = ["generateContent", "countTokens"]
        return {"models": [{"name": f"models/{name}", "supportedGenerationMethods": methods} for name in models]}
    # OpenAI and Anthropic share the path, so each entry has the fields of both.
    common = {"object": "model", "type": "model", "created": 0, "owned_by": "fumehood"}
    data = [{"id": name, "display_name": name, **common} for name in models]
    return {"object": "list", "data": data, "has_more": False}
