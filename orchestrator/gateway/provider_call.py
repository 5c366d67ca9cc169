"""One call to a provider: its attempts, its reply, and the one report of how it ended."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace

import httpx

from orchestrator.gateway import complaints, sse
from orchestrator.gateway.batches import batches
from orchestrator.gateway.complaints import Complaint
from orchestrator.gateway.documents import lenient, serialise
from orchestrator.gateway.endpoint import Endpoint, NoCredential
from orchestrator.gateway.errors import Reject, printable
from orchestrator.gateway.exchange import EVENTS, JSON, Exchange
from orchestrator.gateway.holds.replies import ReplyHold
from orchestrator.gateway.holds.rules import tool_use
from orchestrator.gateway.interface import CallReport, Input, Reservation, ToolUse, Trouble, Turn, Usage
from orchestrator.gateway.limits import Share, gather
from orchestrator.gateway.mending import Mender
from orchestrator.gateway.network import FAILURES, Network, failure
from orchestrator.gateway.retries import Retries, RetriesExhausted
from orchestrator.gateway.wires import WIRES, calls
from orchestrator.gateway.wires.names import ToolNames
from orchestrator.gateway.wires.reply import Reply
from orchestrator.gateway.wires.screen import Route
from orchestrator.protocol import parsing
from orchestrator.settings.gateway import GatewaySettings
from orchestrator.settings.providers import Effort
from orchestrator.workers.threads import compute

LAST_BYTES_SECONDS = 0.2
_EFFORT_FIELDS = ("effort", "thinkingConfig")
# How providers show part of a key that they refuse.
_MASKED_KEY = re.compile(r"[\w-]*(\*{3,}|\.{3}(?=\w)|…(?=\w))[\w-]*")


@dataclass(frozen=True, slots=True)
class Call:
    """A request that has passed the policy."""

    route: Route
    endpoint: Endpoint
    mender: Mender
    names: ToolNames
    size: int
    helper: str | None
    effort: Effort | None
    hint: str  # For when the provider refuses the request.
    hold: ReplyHold | None  # If a rule may hold a call in its reply.


class _Refused(Exception):
    """An attempt of which the CLI has seen nothing."""

    def __init__(self, complaint: Complaint, message: str, answer: bytes = b"") -> None:
        super().__init__(message)
        self.complaint = complaint
        self.answer = answer  # The provider's own, for the CLI: a body, or the events of a stream that has been opened.


class ProviderCall:
    def __init__(
        self, settings: GatewaySettings, network: Network, exchange: Exchange, turn: Turn, call: Call, memory: Share
    ) -> None:
        self.accepted = False
        self._settings = settings
        self._network = network
        self._exchange = exchange
        self._turn = turn
        self._call = call
        self._endpoint = call.endpoint
        self._memory = memory
        self._counting = call.route.kind == "count"
        self._reply = self._new_reply()
        self._body = b""  # Of a reply that came whole.
        self._reservation: Reservation | None = None
        self._input_tokens = 0
        self._billable = False  # The provider has the request and has not turned it down.
        self._first_refusal = ""
        self._sent: list[bytes] = []  # Kept only if the rest may be held.
        self._withheld: list[bytes] = []

    def _new_reply(self) -> Reply:
        reply = WIRES[self._turn.wire].reply()
        reply.withholds = self._call.hold is not None
        return reply

    async def reserve(self, input: Input, asked: int | None, least: int) -> int | None:
        self._input_tokens = input.likely
        self._reservation = await self._turn.reserve(input, asked, least)
        return self._reservation.max_output_tokens

    def settle(self, report: CallReport) -> None:
        """Only the first call counts."""
        reservation, self._reservation = self._reservation, None
        if reservation is None:
            return
        usage = None if report.outcome in ("cut", "rejected", "abandoned") else self._reply.usage
        estimated = usage is None and self._billable
        usage = usage or (self._reply.estimate(self._input_tokens) if estimated else Usage())
        names = tuple(printable(self._call.names.own(name), 200) for name in self._reply.tool_calls)
        report = replace(report, usage=usage, estimated=estimated, tool_calls=names, helper=self._call.helper)
        self._turn.settle(reservation, replace(report, tool_uses=self._tool_uses(), extras=self._reply.extras))

    def _tool_uses(self) -> tuple[ToolUse, ...]:
        if not (made := len(self._reply.tool_calls)):
            return ()
        parts = [self._body] if self._body else map(sse.field, self._reply.call_events)
        found = calls.in_reply(self._turn.wire, (lenient(self._for_the_cli(part)) for part in parts))
        return tuple(tool_use(self._exchange.grant(), call) for call in found[:made])

    async def forward(self) -> None:
        retries, mender, may_renew = Retries(self._settings, self._turn.deadline), self._call.mender, True
        payload = await self._payload()
        while True:
            try:
                await self._attempt(payload)
                return await self._release()
            except _Refused as refusal:
                complaint, message, answer = refusal.complaint, str(refusal), refusal.answer
            self._billable, self._reply = False, self._new_reply()
            if complaint.status in (401, 403) and may_renew and await self._renewed():
                may_renew = False
            elif complaint.is_passing and not self._counting:
                await self._wait(retries, complaint, message)
                may_renew = True
            elif complaint.trouble != "request_refused":
                raise self._fail(message, complaint.trouble)
            elif await compute(self._call.size, lambda: mender.mend(complaint)):  # noqa: B023
                self._first_refusal = self._first_refusal if mender.left_out and self._first_refusal else message
                payload = await self._payload()
            else:
                return await self._pass_on(complaint, message, answer)

    async def _release(self) -> None:
        """By now the call is settled and the provider's connection is free."""
        if not (self._withheld and (hold := self._call.hold)):
            return None
        sent, rest = ([self._for_the_cli(raw) for raw in part] for part in (self._sent, self._withheld))
        if self._body:
            return await self._exchange.respond(200, await hold.release_whole(rest[0]), [JSON])
        return await self._exchange.end(await hold.release(sent, rest))

    async def _renewed(self) -> bool:
        with suppress(NoCredential):
            return await self._endpoint.renew()
        return True  # The next attempt says why there is none.

    async def _payload(self) -> bytes:
        mender = self._call.mender
        # Writing JSON holds the interpreter's lock, so only the search for what is left out gains from a thread.
        request = await compute(self._call.size * mender.leaves_out, mender.request)
        if self._call.size > parsing.LARGE_BYTES:
            await asyncio.to_thread(parsing.fault_in, self._call.size)
        return serialise(self._endpoint.shape(request))

    async def _wait(self, retries: Retries, complaint: Complaint, message: str) -> None:
        try:
            delay = retries.delay(complaint, provider_was_up=self._turn.was_answered)
        except RetriesExhausted as why:
            raise self._fail(f"{message} ({why})", complaint.trouble) from None
        assert self._reservation
        self._turn.waiting(self._reservation, message, delay)
        await asyncio.sleep(delay)

    async def _pass_on(self, complaint: Complaint, message: str, answer: bytes) -> None:
        """The CLI may have a way out, such as compacting."""
        self.settle(CallReport("rejected", error=message + self._call.hint, trouble=complaint.trouble))
        if self._exchange.answered:
            await self._exchange.end(answer if answer.endswith(b"\n\n") else b"event: error\ndata: %s\n\n" % answer)
        else:
            await self._exchange.respond(min(complaint.status, 499), answer, [JSON, ("x-should-retry", "false")])

    async def _attempt(self, payload: bytes) -> None:
        accepted = False
        try:
            headers = await self._endpoint.headers(payload)
            self._billable = True
            async with self._network.request("POST", self._endpoint.url, headers, payload, guard=None) as response:
                accepted = self._billable = response.is_success
                if not accepted:
                    body = self._endpoint.secrets.from_error(await self._read(response))
                    complaint = complaints.of_reply(response.status_code, response.headers, body)
                    raise _Refused(complaint, self._explain(complaint), body)
                if events := self._endpoint.events(response):
                    async with aclosing(batches(events)) as chunks:
                        await self._stream(chunks)
                else:
                    await self._whole(response)
        except NoCredential as error:
            trouble: Trouble = "unreachable" if error.passing else "not_allowed"
            raise _Refused(Complaint(0, "", trouble, error.passing), str(error)) from None
        except TimeoutError:
            limit = f"gateway.silence_seconds ({self._settings.silence_seconds:g})"
            raise self._fail(f"the model provider was silent for longer than {limit}", "silent") from None
        except FAILURES as error:
            if accepted:
                raise self._cut("the model provider's reply was cut off") from None
            message = f"the model provider could not be reached: {failure(error)}"
            raise _Refused(Complaint(0, "", "unreachable", is_passing=True), message) from None
        except Reject as reject:
            self._cut(str(reject))
            raise

    async def _stream(self, chunks: AsyncIterator[bytes]) -> None:
        reply, splitter = self._reply, sse.EventSplitter(self._settings.max_body, self._memory)
        if not self._exchange.answered:
            await self._exchange.start(200, [EVENTS])
        ready: list[bytes] = []
        async for chunk in chunks:
            ready = reply.feed(splitter.feed(chunk))
            if reply.withholds:
                self._memory.add(len(chunk))
                self._sent += ready
            if reply.has_begun:
                self._accept()
            if reply.over:
                break
            await self._exchange.send(self._for_the_cli(sse.joined(ready)))
        else:
            ready = reply.feed([event for event in splitter.feed(b"\n\n") if _is_whole(event)])
            self._sent += ready
        if reply.error is not None:
            reply.held = [self._endpoint.secrets.from_error(event) for event in reply.held]
            self._failed_within(reply.error, sse.joined(reply.held))
        elif not reply.complete:
            raise self._cut("the model provider's reply ended early")
        else:
            await self._settle_whole_reply()
        if reply.is_withheld and reply.error is None:
            self._withheld = reply.held
            await self._exchange.send(self._for_the_cli(sse.joined(ready)))
        else:
            await self._exchange.end(self._for_the_cli(sse.joined(ready + reply.held)))
        # Only a connection that is read to its end goes back to the pool.
        with suppress(*FAILURES):
            async with asyncio.timeout(LAST_BYTES_SECONDS):
                await anext(chunks, None)

    async def _whole(self, response: httpx.Response) -> None:
        raw = await self._read(response)
        body = await compute(len(raw), lambda: lenient(raw))
        if body.get("error"):
            self._failed_within(body["error"], self._endpoint.secrets.from_error(raw))
        self._reply.generated(raw)
        self._reply.whole(body)
        if self._exchange.answered or not (self._reply.complete or (self._counting and body)):
            raise self._cut("the model provider's reply is not in the format of its wire")
        self._body = raw
        await self._settle_whole_reply()
        if self._reply.withholds and self._reply.tool_calls:
            self._withheld = [raw]
        else:
            await self._exchange.respond(200, self._for_the_cli(raw), [JSON])

    def _failed_within(self, error: object, answer: bytes) -> None:
        """An error inside a 200. Once the reply has begun, only the CLI can ask again."""
        text = error.encode(errors="replace") if isinstance(error, str) else serialise(error)
        complaint = complaints.of_event(self._endpoint.secrets.from_error(text))
        message = f"the model provider failed during its reply: {self._words(complaint)}"
        if not self._reply.has_begun:
            raise _Refused(complaint, message, answer)
        if complaint.trouble in ("quota_spent", "not_allowed"):
            raise self._fail(message, complaint.trouble)
        cut = self._cut(message)
        if complaint.is_passing:  # Every CLI asks again after a closed connection, and only some after an error.
            raise cut

    def _accept(self) -> None:
        if not self.accepted and self._reservation:
            self._turn.waiting(self._reservation, None, 0)
            self._turn.leave_out(self._call.mender.left_out, self._first_refusal)
        self.accepted = True

    async def _settle_whole_reply(self) -> None:
        self._accept()
        reply, call = self._reply, self._call
        effort = None if any(path.endswith(_EFFORT_FIELDS) for path in call.mender.fields) else call.effort
        if reply.stop == "completed" or call.route.kind != "generate":
            self.settle(CallReport("completed", effort=effort))
            return await self._exchange.sandbox.audited() if reply.tool_calls else None
        await self._turn.catch_up()
        error = "the model's reply was empty" if reply.stop == "empty" else f"the model stopped early: {reply.reason}"
        text = self._endpoint.secrets.from_content(reply.text.encode(errors="replace")).decode()
        return self.settle(CallReport(reply.stop, error=error, text=text, effort=effort))

    def _for_the_cli(self, data: bytes) -> bytes:
        return self._call.names.restore(self._endpoint.secrets.from_content(data))

    async def _read(self, response: httpx.Response) -> bytes:
        body = await gather(response.aiter_bytes(), self._settings.max_body, self._memory)
        return self._endpoint.plain(response.status_code, body)

    def _cut(self, message: str) -> Reject:
        """The CLI may try again. If its reply has begun, it sees the connection close."""
        self.settle(CallReport("cut", error=message, trouble="cut"))
        return Reject(502, message)

    def _fail(self, message: str, trouble: Trouble) -> Reject:
        self.settle(CallReport("cut" if self._billable else "rejected", error=message, trouble=trouble))
        # Many compatible servers cannot count, and a CLI does without that, and without a helper's answer.
        if not (self._counting or self._call.helper):
            self._turn.provider_failed(message, trouble)
        return Reject(400, message)

    def _explain(self, complaint: Complaint) -> str:
        if complaint.trouble == "redirected":
            return f"the model provider answered with a redirect (HTTP {complaint.status}): check base_url"
        return f"the model provider answered HTTP {complaint.status}: {self._words(complaint)}"

    def _words(self, complaint: Complaint) -> str:
        """The provider's explanation, fit for the client."""
        text = self._endpoint.secrets.from_error(complaint.words.encode(errors="replace")).decode(errors="replace")
        text = _MASKED_KEY.sub("[redacted]", text[:1000]) if complaint.trouble == "not_allowed" else text
        return printable(re.sub(rf"\b{re.escape(self._endpoint.url.host)}\b", "[provider]", text, flags=re.I), 500)


def _is_whole(event: bytes) -> bool:
    """Some servers leave out the blank line after their last event."""
    return bool(lenient(sse.field(event) or event)) or event.endswith(b"[DONE]")
