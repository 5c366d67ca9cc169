"""Takes a sandbox's connections and hands each request to its relay."""

import traceback
from contextlib import closing, suppress
from urllib.parse import unquote

import structlog

from orchestrator.gateway.egress import EgressProxy
from orchestrator.gateway.endpoint import Endpoints
from orchestrator.gateway.errors import Ended, Reject
from orchestrator.gateway.exchange import Exchange
from orchestrator.gateway.holds.memory import Memories
from orchestrator.gateway.interface import Sandbox, Stream
from orchestrator.gateway.limits import Limits
from orchestrator.gateway.mcp.bridge import Bridges
from orchestrator.gateway.mcp.relay import McpRelay
from orchestrator.gateway.mcp.remote import Unseal
from orchestrator.gateway.models import ModelRelay, WithCredentials
from orchestrator.gateway.network import Dialer, Network, Resolver, dial, resolve
from orchestrator.gateway.origins.relay import OriginRelay
from orchestrator.settings.gateway import GatewaySettings
from sandbox_agent.layout import GATEWAY_PORT, GATEWAY_URL, MODEL_PATH

log = structlog.get_logger()


class Gateway:
    def __init__(
        self,
        settings: GatewaySettings,
        with_credentials: WithCredentials,
        unseal: Unseal,
        *,
        resolver: Resolver = resolve,
        dialer: Dialer = dial,
    ) -> None:
        self.network = Network(settings, resolver, dialer)
        self._limits = Limits(settings)
        endpoints, memories = Endpoints(self.network), Memories()
        self._models = ModelRelay(settings, self.network, self._limits, endpoints, with_credentials, memories)
        self._bridges = Bridges(settings, self._limits)
        self._mcp = McpRelay(settings, self.network, self._limits, self._bridges, unseal, memories)
        self._egress = EgressProxy(self.network, self._limits, OriginRelay(settings, self.network, self._limits))

    async def serve(self, stream: Stream, sandbox: Sandbox, port: int = GATEWAY_PORT) -> None:
        """Handles one connection to its end. The caller closes the stream."""
        with closing(Exchange(stream, sandbox)) as exchange, suppress(Ended):
            try:
                with self._limits.connections.hold(sandbox):
                    is_ours = port == GATEWAY_PORT
                    await (exchange.serve(self._route) if is_ours else self._egress.on_loopback(exchange, port))
            except Reject as reject:
                await exchange.refuse(reject)
            except Ended:
                raise
            except Exception as error:
                # Its text and its frames may hold a key or the sandbox's data, so only the place is logged.
                place = traceback.extract_tb(error.__traceback__)[-1]
                log.error("gateway request failed", error=type(error).__name__, at=f"{place.filename}:{place.lineno}")
                await exchange.refuse(Reject(500, "the gateway failed"))

    async def release(self, sandbox: Sandbox) -> None:
        """For a sandbox that has gone: closes its streams to SSE servers now, and not when they time out."""
        await self._bridges.close(sandbox)

    async def aclose(self) -> None:
        await self._bridges.close()
        await self.network.aclose()

    async def _route(self, exchange: Exchange) -> None:
        # A tool that ignores NO_PROXY asks the proxy for the gateway itself.
        target = (
            exchange.target[len(GATEWAY_URL) :] if exchange.target.startswith(f"{GATEWAY_URL}/") else exchange.target
        )
        if exchange.method == "CONNECT":
            await self._egress.connect(exchange)
        elif not target.startswith("/"):
            await self._egress.forward(exchange)
        elif target.startswith("/mcp/"):
            await self._mcp.handle(exchange, unquote(target.removeprefix("/mcp/")))
        elif target.startswith(f"{MODEL_PATH}/"):
            await self._models.handle(exchange, target.removeprefix(MODEL_PATH))
        else:
            raise Reject(404, "the gateway serves /model and /mcp; packages are fetched from their own URLs")
