"""What `doctor` sets up for a sandbox to aim at, so that no check touches a real host, provider or key."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from typing import NoReturn

from pydantic import SecretStr

from orchestrator.gateway.agentless import AgentlessTurn
from orchestrator.gateway.interface import Decision, Grant, Offer
from orchestrator.gateway.origins.authority import Authority
from orchestrator.gateway.providers import Providers
from orchestrator.settings.gateway import EgressPolicy
from orchestrator.settings.providers import Model, Provider
from orchestrator.settings.tenants import TenantSettings

MODEL = "canary"
STATUS = 418


@dataclass
class Canary:
    """A server on loopback that answers with an error which quotes the request's headers."""

    port: int = 0
    key: str = field(default_factory=lambda: secrets.token_hex(16))
    connections: int = 0
    heard: str = ""

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.connections += 1
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            self.heard += (await reader.readuntil(b"\r\n\r\n")).decode(errors="replace")
            body = json.dumps({"error": {"message": self.heard}})
            writer.write(
                f"HTTP/1.1 {STATUS} \r\nconnection: close\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
            )
            await reader.read()  # Closing with the request's body unread would reset the connection.


@asynccontextmanager
async def listening() -> AsyncIterator[Canary]:
    canary = Canary()
    with closing(await asyncio.start_server(canary.answer, "127.0.0.1", 0)) as server:
        canary.port = server.sockets[0].getsockname()[1]
        yield canary


class Visitor:
    """A sandbox and its running turn, as the gateway sees them. Its provider is the canary."""

    guest = None

    def __init__(self, canary: Canary, policy: EgressPolicy, authority: Authority | None = None) -> None:
        self.grant = Grant("doctor", "doctor", policy, {}, frozenset(), authority=authority)
        url, model = f"http://127.0.0.1:{canary.port}", Model(name=MODEL)
        provider = Provider(wires=(AgentlessTurn.wire,), base_url=url, models=(model,), api_key=SecretStr(canary.key))
        self.providers = Providers({MODEL: provider}, {self.grant.tenant: TenantSettings()})
        self.turn = AgentlessTurn(Offer(MODEL, model))

    def decided(self, decision: Decision) -> bool:
        return True

    async def audited(self) -> None: ...

    def redact(self, text: str) -> str:
        return text

    def mcp_unavailable(self, server: str, reason: str) -> None: ...

    def dial(self, host: str, port: int) -> NoReturn:
        raise ConnectionRefusedError

    async def listen(self, address: str, port: int) -> None: ...
