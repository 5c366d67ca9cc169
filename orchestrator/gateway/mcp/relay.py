"""Which MCP messages a sandbox may send, and what it sees of the replies."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from functools import partial

from orchestrator.gateway import sse
from orchestrator.gateway.addresses import ASK_SERVER, endpoint, label, mcp_advice, mcp_host, mcp_refusal
from orchestrator.gateway.documents import Json, admit, decoded, parse, serialise, table, tables
from orchestrator.gateway.errors import Ended, Reject, printable
from orchestrator.gateway.exchange import EVENTS, JSON, Exchange
from orchestrator.gateway.holds import asking
from orchestrator.gateway.holds.memory import Memories
from orchestrator.gateway.holds.rules import Rules
from orchestrator.gateway.interface import Decision, Grant, Refusal, Turn
from orchestrator.gateway.limits import Limits, Share
from orchestrator.gateway.mcp import ask, memory_tools, messages
from orchestrator.gateway.mcp.bridge import Bridges
from orchestrator.gateway.mcp.remote import SESSION, VERSION, Remote, ServerFailed, Unseal
from orchestrator.gateway.network import FAILURES, Network, PrivateAddress, failure
from orchestrator.gateway.tools import DisabledTools
from orchestrator.settings.gateway import GatewaySettings
from orchestrator.workers.threads import compute

# A CLI that is refused these at start-up goes without the server for good. None is an answer to the server.
BETWEEN_TURNS = {
    *("initialize", "server/discover", "notifications/initialized", "notifications/cancelled", "ping", None),
    *("tools/list", "prompts/list", "resources/list", "resources/templates/list"),
}
FAREWELL_SECONDS = 2
PROTOCOL_NOTES = ("progressToken", "io.modelcontextprotocol/")


@dataclass(frozen=True)
class McpRelay:
    settings: GatewaySettings
    network: Network
    limits: Limits
    bridges: Bridges
    unseal: Unseal
    memories: Memories

    async def handle(self, exchange: Exchange, name: str) -> None:
        grant = exchange.grant()
        if name != ASK_SERVER and name not in grant.mcp:
            raise Reject(404, "this harness has no such remote MCP server")
        if exchange.method not in ("POST", "DELETE"):
            await exchange.respond(405, headers=[("allow", "POST, DELETE")])
            return
        with self.limits.buffered.hold(exchange.sandbox, 0) as memory:
            raw = await exchange.body(self.settings.max_body, memory)
            if exchange.method == "DELETE":
                await _Call(self, exchange, grant, name, {}, memory).end_session()
                return
            await admit(raw, memory)
            message = await compute(len(raw), lambda: messages.checked(parse(raw)))
            if name != ASK_SERVER:
                await _Call(self, exchange, grant, name, message, memory).run()
            elif not messages.is_request(message):
                await exchange.respond(202)
            elif message["method"] == "tools/call" and message.get("params", {}).get("name") in memory_tools.NAMES:
                await _MemoryCall(self, exchange, grant, name, message, memory).run()
            else:
                # With those that it is not offered, so that one approval rule serves every harness.
                self.memories[exchange.sandbox].note_tools(name, {"tools": [ask.TOOL, *memory_tools.OFFERED["write"]]})
                await exchange.respond_json(200, ask.answer(message, exchange.sandbox))


class _Call:
    def __init__(
        self, relay: McpRelay, exchange: Exchange, grant: Grant, name: str, message: Json, memory: Share
    ) -> None:
        self._relay = relay
        self._exchange = exchange
        self._sandbox = exchange.sandbox
        self._grant = grant
        self._name = name
        self._message = message
        self._method = message.get("method")
        self._memory = memory
        self._turn = exchange.running_turn()
        self._disabled = DisabledTools(grant)
        self._headers = {
            key: value
            for key, value in exchange.headers.items()
            if key in (SESSION, VERSION, "mcp-name") or key.startswith("mcp-param-")
        } | ({"mcp-method": self._method} if self._method else {})

    async def run(self) -> None:
        try:
            decision = self._decision(self._check())
            if self._method == "tools/call" and self._turn and (approval := await self._approval(self._turn, decision)):
                with asking.carrying_out(self._turn.approvals, approval):
                    await self._exchange.allow(replace(decision, approval=approval))
                    return await self._forward()
            await self._exchange.allow(decision)
            await self._forward()
        except Reject as reject:
            await self._refuse(reject)

    async def _approval(self, turn: Turn, decision: Decision) -> str:
        """The CLIs wait a day for a tool, so it is held for as long as its caller stays."""
        params, rules = self._message["params"], Rules(turn.approvals.rules, self._grant)
        tool, routed = params["name"], self._headers.get("mcp-name", params["name"])
        if not (need := rules.for_mcp(self._name, tool) or rules.for_mcp(self._name, routed)):
            return ""
        if routed != tool:
            raise Reject(400, "the Mcp-Name header names another tool than the call does")
        # Nothing may go with the call that the person has not seen, but for the protocol's own notes.
        if meta := table(params.pop("_meta", None)):
            params["_meta"] = {key: value for key, value in meta.items() if key.startswith(PROTOCOL_NOTES)}
        shown = {key: value for key, value in params.items() if key not in ("name", "_meta")}
        request = asking.held_mcp(self._grant, need, self._name, tool, shown)
        async with asking.keeping_alive(self._sign_of_life):
            return await asking.approved(self._exchange, turn, request, decision, patient=True)

    async def _sign_of_life(self) -> None:
        if messages.is_request(self._message):
            if not self._exchange.answered:
                await self._exchange.start(200, [EVENTS])
            await self._exchange.send(sse.COMMENT)

    def _decision(self, target: str) -> Decision:
        host, params = mcp_host(self._grant, self._name), self._message.get("params", {})
        content = {"arguments": serialise(params.get("arguments", {})).decode()} if self._method == "tools/call" else {}
        return Decision("mcp", target, True, host=host, content=content)

    async def end_session(self) -> None:
        if self._name != ASK_SERVER and not mcp_refusal(self._grant, self._name):
            if self._grant.mcp[self._name].transport == "sse":
                await self._relay.bridges.close(self._sandbox, self._headers.get(SESSION, ""))
            else:
                await self._exchange.allow(self._decision(f"{self._name} (end of session)"))
                with suppress(*FAILURES, PrivateAddress), self._relay.limits.tunnels.hold(self._sandbox):
                    async with asyncio.timeout(FAREWELL_SECONDS), self._remote().request("DELETE", self._headers):
                        pass
        await self._exchange.respond(200)

    def _check(self) -> str:
        """Returns what the audit record calls it."""
        if reason := mcp_refusal(self._grant, self._name):
            self._sandbox.mcp_unavailable(self._name, reason)
            raise self._deny(self._name, reason, mcp_advice(self._grant, self._name))
        if self._method not in BETWEEN_TURNS and self._turn is None:
            raise Reject(403, "no turn is running")
        target = f"{self._name} ({printable(self._method or 'answer', 60)})"
        if self._method == "tools/call":
            tool = self._message.get("params", {}).get("name")
            if not isinstance(tool, str):
                raise Reject(400, "a tool call needs a name")
            target = f"{self._name}/{printable(tool)}"
            if any(self._disabled.covers(each, self._name) for each in (tool, self._headers.get("mcp-name"))):
                raise self._deny(target, f"the tool {target} is disabled for this harness")
        return target

    def _deny(self, target: str, reason: str, advice: str = "") -> Reject:
        return self._exchange.deny(replace(self._decision(target), allowed=False, reason=reason, advice=advice))

    def _remote(self) -> Remote:
        relay, guard = self._relay, self._grant.policy.private_addresses
        return Remote(self._grant.mcp[self._name], relay.unseal, guard, relay.network, relay.settings.max_body)

    def _send(self, remote: Remote, message: Json, headers: dict[str, str]) -> AsyncGenerator[bytes, None]:
        if self._grant.mcp[self._name].transport == "sse":
            return self._relay.bridges.send(self._sandbox, remote, message, headers, self._memory)
        return remote.send(message, headers, self._memory)

    async def _forward(self) -> None:
        if self._method == "server/discover" and self._grant.mcp[self._name].transport == "sse":
            raise Reject(400, "this server needs the initialize handshake")
        remote, in_turn = self._remote(), self._method not in BETWEEN_TURNS
        seconds = None if in_turn else self._relay.settings.mcp_handshake_seconds
        with self._relay.limits.tunnels.hold(self._sandbox):
            try:
                async with self._exchange.watch(self._turn if in_turn else None), asyncio.timeout(seconds):
                    reply = await self._await_reply(remote, stream_at_once=in_turn)
            except Ended:
                if in_turn and messages.is_request(self._message):
                    await self._cancel(remote)
                raise Reject(403, "the turn has ended") from None
            except PrivateAddress as private:
                denial = private.denial(self._grant, "mcp", self._name, label(*endpoint(remote.url)))
                self._sandbox.mcp_unavailable(self._name, denial.reason)
                raise self._exchange.deny(denial) from None
            except ServerFailed as failed:
                if failed.status not in (400, 404) or self._method == "initialize":
                    raise self._unavailable(str(failed)) from None
                # These tell the CLI to start a new session, or to try another protocol version.
                said = messages.error(self._message, str(failed))
                said["error"] = table(failed.reply).get("error", said["error"])
                body = self._cleaned(said, remote)
                is_open = self._exchange.answered  # It was held for long.
                await (self._finish(body) if is_open else self._exchange.respond(failed.status, body, [JSON]))
                return
            except FAILURES as error:
                late = isinstance(error, TimeoutError)
                reason = "it did not answer within gateway.mcp_handshake_seconds" if late else failure(error)
                raise self._unavailable(reason) from None
        await self._finish(reply, remote.session)

    async def _await_reply(self, remote: Remote, *, stream_at_once: bool) -> bytes:
        """Passes on what the server sends before its reply. Gives b"" if the message needs no reply."""
        async with aclosing(self._send(remote, self._message, self._headers)) as received:
            async for raw in received:
                if not messages.is_request(self._message):
                    return b""
                message = await decoded(raw, self._memory)
                if message and messages.answers(message, self._message):
                    if "error" in message and self._method in ("initialize", "tools/list"):
                        self._listing_failed(message, remote)
                    elif self._method == "tools/list":
                        self._relay.memories[self._sandbox].note_tools(self._name, table(message.get("result")))
                    return await compute(len(raw), partial(self._cleaned, message, remote))
                if (message or stream_at_once) and not self._exchange.answered:
                    await self._exchange.start(200, [EVENTS, *_session(remote.session)])
                if message:
                    await self._exchange.send(_event(self._cleaned(message, remote)))
        raise ServerFailed("its reply held no answer")

    def _listing_failed(self, reply: Json, remote: Remote) -> None:
        error = table(reply["error"])
        if self._method == "initialize" or error.get("code") != messages.NO_SUCH_METHOD:
            words = printable(remote.error_secrets.from_values(str(error.get("message"))), 300)
            self._sandbox.mcp_unavailable(self._name, f"it refused {self._method}: {words}")

    async def _cancel(self, remote: Remote) -> None:
        """A server need not take a closed connection as a cancellation."""
        note = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": self._message["id"]}}
        headers = {key: value for key, value in self._headers.items() if key in (SESSION, VERSION)}
        with suppress(*FAILURES, ServerFailed, PrivateAddress):
            async with asyncio.timeout(FAREWELL_SECONDS), aclosing(self._send(remote, note, headers)) as received:
                await anext(received)

    def _unavailable(self, reason: str) -> Reject:
        if self._method != "server/discover":  # Only a probe: the CLI goes on to `initialize`.
            self._sandbox.mcp_unavailable(self._name, reason)
        return Reject(502, f"the MCP server '{self._name}' is unavailable: {reason}")

    def _without_disabled(self, message: Json) -> Json:
        result = table(message.get("result"))
        if self._method == "tools/list" and "tools" in result:
            listed = tables(result["tools"])
            result["tools"] = [tool for tool in listed if not self._disabled.covers(tool.get("name"), self._name)]
        return message

    def _cleaned(self, message: Json, remote: Remote) -> bytes:
        if "error" in message:
            message["error"] = remote.error_secrets.from_values(message["error"])
        elif table(message.get("result")).get("isError"):
            message["result"] = remote.error_secrets.from_values(message["result"])
        return remote.secrets.from_content(serialise(self._without_disabled(message)))

    async def _refuse(self, reject: Reject) -> None:
        # An error status would send some CLIs looking for a login page, and lose the words.
        if not messages.is_request(self._message):
            raise reject
        await self._finish(serialise(messages.error(self._message, f"Fumehood: {reject}")))

    async def _finish(self, reply: bytes, session: str = "") -> None:
        if self._exchange.answered:
            await self._exchange.end(_event(reply))
        else:
            await self._exchange.respond(200 if reply else 202, reply, [*([JSON] if reply else []), *_session(session)])


class _MemoryCall(_Call):
    """It is checked, held and recorded as a remote server's call is, and then goes to the turn."""

    async def _forward(self) -> None:
        assert self._turn
        tool, arguments = self._message["params"]["name"], self._message["params"].get("arguments") or {}
        if not isinstance(arguments, dict):
            raise Reject(400, "arguments must be an object")
        try:
            reply = await self._turn.use_memory(tool, arguments)
        except Refusal as refusal:
            raise self._deny(f"{self._name}/{tool}", str(refusal)) from None
        result = messages.tool_result(reply.text, is_error=reply.is_error)
        await self._finish(serialise(messages.result(self._message, result)))


def _session(session: str) -> list[tuple[str, str]]:
    return [(SESSION, session)] if session and session.isascii() else []


def _event(data: bytes) -> bytes:
    return b"event: message\ndata: " + data + b"\n\n"
