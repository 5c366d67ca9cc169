"""One call to a provider: its retries, its reply, and the one report of how it ended."""

import asyncio
import random
import re
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Literal

import httpx

from orchestrator.gateway import sse
from orchestrator.gateway.batches import batches
from orchestrator.gateway.documents import compute, lenient, table
from orchestrator.gateway.endpoint import Endpoint, NoCredential
from orchestrator.gateway.errors import Reject, printable
from orchestrator.gateway.exchange import EVENTS, JSON, Exchange
from orchestrator.gateway.interface import CallReport, Reservation, Turn, Usage
from orchestrator.gateway.limits import Share, gather
from orchestrator.gateway.network import FAILURES, Network, failure
from orchestrator.gateway.wires import WIRES
from orchestrator.gateway.wires.screen import Route
from orchestrator.settings.gateway import GatewaySettings

Outcome = Literal["completed", "output_limit", "cut", "rejected", "abandoned"]
LAST_BYTES_SECONDS = 0.2


class _Busy(Exception):
    """Worth another try."""

    def __init__(self, message: str, delay: float = 0) -> None:
        super().__init__(message)
        self.delay = delay


class ProviderCall:
    def __init__(
        self,
        settings: GatewaySettings,
        network: Network,
        exchange: Exchange,
        turn: Turn,
        route: Route,
        memory: Share,
        endpoint: Endpoint,
    ) -> None:
        self._settings = settings
        self._network = network
        self._exchange = exchange
        self._turn = turn
        self._memory = memory
        self._counting = route.kind == "count"
        self._endpoint = endpoint
        self._reply = WIRES[turn.wire].reply()
        self._reservation: Reservation | None = None
        self._input_tokens = 0
        self._billable = False  # The provider has the request and has not turned it down.

    async def reserve(self, input_tokens: int, asked: int | None, least: int) -> int | None:
        self._input_tokens = input_tokens
        self._reservation = await self._turn.reserve(input_tokens, asked, least)
        return self._reservation.max_output_tokens

    def settle(self, outcome: Outcome, error: str = "") -> None:
        """Only the first call counts."""
        reservation, self._reservation = self._reservation, None
        if reservation is None:
            return
        usage = self._reply.usage if outcome in ("completed", "output_limit") else None
        estimated = usage is None and self._billable
        usage = usage or (self._reply.estimate(self._input_tokens) if estimated else Usage())
        self._turn.settle(reservation, CallReport(outcome, usage, estimated, tuple(self._reply.tool_calls), error))

    async def forward(self, body: bytes) -> None:
        deadline = time.monotonic() + self._settings.retry_seconds
        for attempt in range(self._settings.provider_retries + 1):
            try:
                await self._attempt(body)
                return
            except _Busy as busy:
                self._billable = False
                delay = max(busy.delay, self._settings.retry_delay_seconds * 2**attempt * random.uniform(0.75, 1))
                if attempt == self._settings.provider_retries or time.monotonic() + delay > deadline:
                    raise self._fail("rejected", f"{busy} (attempts: {attempt + 1})") from None
                await asyncio.sleep(delay)

    async def _attempt(self, body: bytes) -> None:
        accepted = False
        try:
            headers = await self._endpoint.headers(body)
            self._billable = True
            async with self._network.request("POST", self._endpoint.url, headers, body, guard=None) as response:
                accepted = self._billable = response.is_success
                if not accepted:
                    await self._turned_down(response)
                elif events := self._endpoint.events(response):
                    async with aclosing(batches(events)) as chunks:
                        await self._stream(chunks)
                else:
                    await self._whole(response)
        except NoCredential as error:
            raise _Busy(str(error)) if error.passing else self._fail("rejected", str(error)) from None
        except TimeoutError:
            limit = f"gateway.silence_seconds ({self._settings.silence_seconds:g})"
            raise self._fail("cut", f"the model provider was silent for longer than {limit}") from None
        except FAILURES as error:
            if not accepted:
                raise _Busy(f"the model provider could not be reached: {failure(error)}") from None
            raise self._cut("the model provider's reply was cut off") from None
        except Reject as reject:
            self.settle("cut", str(reject))
            raise

    async def _turned_down(self, response: httpx.Response) -> None:
        status, body = response.status_code, b""
        if status in (401, 403) and await self._endpoint.renew():
            raise _Busy(f"the model provider answered HTTP {status}")
        if status not in (401, 403):  # Their bodies quote parts of the key.
            body = self._endpoint.secrets.from_error(await self._read(response))
        if status in (401, 403) or b"API_KEY_INVALID" in body:
            raise self._fail("rejected", f"the model provider refused the API key (HTTP {status})")
        message = f"the model provider answered HTTP {status}: {self._words(lenient(body) or body)}"
        if status in (408, 409, 429) or status >= 500:
            if response.headers.get("x-should-retry") == "false" or b"insufficient_quota" in body:
                raise self._fail("rejected", message)
            raise _Busy(message, _retry_after(response.headers, body))
        if status < 400:
            raise self._fail("rejected", f"the model provider answered with a redirect (HTTP {status}): check base_url")
        self.settle("rejected", message)
        await self._exchange.respond(status, body, [JSON, ("x-should-retry", "false")])

    async def _stream(self, chunks: AsyncIterator[bytes]) -> None:
        reply, splitter = self._reply, sse.EventSplitter(self._settings.max_body, self._memory)
        await self._exchange.start(200, [EVENTS])
        ready: list[bytes] = []
        async for chunk in chunks:
            ready = reply.feed(splitter.feed(chunk))
            if reply.over:
                break
            await self._exchange.send(self._endpoint.secrets.from_content(sse.joined(ready)))
        else:
            ready = reply.feed([event for event in splitter.feed(b"\n\n") if _is_whole(event)])
        if reply.error is not None:
            self.settle("cut", f"the model provider failed during its reply: {self._words(reply.error)}")
            reply.held = [self._endpoint.secrets.from_error(event) for event in reply.held]
        elif reply.complete:
            self.settle("output_limit" if reply.hit_limit else "completed")
        else:
            raise self._cut("the model provider's reply ended early")
        await self._exchange.end(self._endpoint.secrets.from_content(sse.joined(ready + reply.held)))
        # Only a connection that is read to its end goes back to the pool.
        with suppress(*FAILURES):
            async with asyncio.timeout(LAST_BYTES_SECONDS):
                await anext(chunks, None)

    async def _whole(self, response: httpx.Response) -> None:
        raw = await self._read(response)
        body = await compute(len(raw), lambda: lenient(raw))
        if body.get("error"):
            raise self._cut(f"the model provider failed during its reply: {self._words(body)}")
        self._reply.generated(raw)
        self._reply.whole(body)
        if not (self._reply.complete or (self._counting and body)):
            raise self._cut("the model provider's reply is not in the format of its wire")
        self.settle("output_limit" if self._reply.hit_limit else "completed")
        await self._exchange.respond(200, self._endpoint.secrets.from_content(raw), [JSON])

    async def _read(self, response: httpx.Response) -> bytes:
        return await gather(response.aiter_bytes(), self._settings.max_body, self._memory)

    def _cut(self, message: str) -> Reject:
        """The CLI may try again. If its reply has begun, it sees the connection close."""
        self.settle("cut", message)
        return Reject(502, message)

    def _fail(self, outcome: Outcome, message: str) -> Reject:
        self.settle(outcome, message)
        if not self._counting:  # Many compatible servers cannot count, and the CLIs do without.
            self._turn.provider_failed(message)
        return Reject(400, message)

    def _words(self, error: object) -> str:
        """The provider's explanation, fit for the client."""
        error = table(error).get("error") or error
        error = table(error).get("message") or error
        raw = error if isinstance(error, bytes) else str(error).encode(errors="replace")
        text = self._endpoint.secrets.from_error(raw).decode(errors="replace")
        return printable(re.sub(rf"\b{re.escape(self._endpoint.url.host)}\b", "[provider]", text, flags=re.I), 500)


def _is_whole(event: bytes) -> bool:
    """Some servers leave out the blank line after their last event."""
    return bool(lenient(sse.field(event) or event)) or event.endswith(b"[DONE]")


def _retry_after(headers: httpx.Headers, body: bytes) -> float:
    in_body = re.search(rb'"retryDelay":\s*"([0-9.]+)s"', body)
    hints = (headers.get("retry-after-ms"), 1000), (headers.get("retry-after"), 1), (in_body and in_body[1].decode(), 1)
    for text, per_second in hints:
        if text and re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text):
            return float(text) / per_second
    return 0
