"""HTTP/1.1 with a sandbox."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from http.client import responses
from typing import Self

import h11

from orchestrator.gateway.documents import serialise
from orchestrator.gateway.errors import Ended, Reject, printable
from orchestrator.gateway.interface import Decision, Grant, Sandbox, Stream, Turn, running_turn
from orchestrator.gateway.limits import Share, gather, too_large

Headers = Iterable[tuple[str, str]] | Iterable[tuple[bytes, bytes]]

JSON = ("content-type", "application/json")
EVENTS = ("content-type", "text/event-stream")
MAX_HEAD = 64 * 1024
READ_AHEAD = 1024 * 1024
DRAIN_SECONDS = 5
HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade", b"expect"}
HOP_BY_HOP |= {b"proxy-authorization", b"proxy-authenticate", b"proxy-connection"}


def end_to_end(headers: Iterable[tuple[bytes, bytes]], *also: bytes) -> list[tuple[bytes, bytes]]:
    pairs = list(headers)
    dropped = {*HOP_BY_HOP, *also}
    for name, value in pairs:
        if name.lower() == b"connection":
            dropped |= {token.strip().lower() for token in value.split(b",")}
        elif name.lower() == b"transfer-encoding":
            dropped.add(b"content-length")
    return [(name, value) for name, value in pairs if name.lower() not in dropped]


class Exchange:
    """One connection, and the request that it is now answering."""

    def __init__(self, stream: Stream, sandbox: Sandbox, received: bytes = b"") -> None:
        self.stream = stream
        self.sandbox = sandbox
        self.method = self.target = ""
        self.headers: dict[str, str] = {}
        self.raw_headers: list[tuple[bytes, bytes]] = []
        self.tap: Callable[[bytes, bool], Awaitable[None]] | None = None  # Sees a body first, and whether it ends.
        self._http = h11.Connection(h11.SERVER, MAX_HEAD)
        self._reading: asyncio.Task[bytes] | None = None
        if received:
            self._http.receive_data(received)

    def close(self) -> None:
        if self._reading:
            self._reading.cancel()

    async def serve(self, handler: Callable[[Self], Awaitable[None]]) -> None:
        """Answers requests until the connection can take no more. An answer that is left unfinished closes it."""
        try:
            while await self._next_request():
                try:
                    await handler(self)
                except Reject as reject:
                    await self.refuse(reject)
        except h11.RemoteProtocolError as error:
            await self.refuse(Reject(error.error_status_hint, "the request is not valid HTTP/1.1"))

    async def _next_request(self) -> bool:
        if self._http.our_state is h11.DONE and self._http.their_state is h11.SEND_BODY:
            # Closing on a client that is still sending would reset the connection before it reads our answer.
            with suppress(TimeoutError):
                async with asyncio.timeout(DRAIN_SECONDS):
                    async for _ in self.chunks():
                        pass
        if self._http.our_state is h11.DONE and self._http.their_state is h11.DONE:
            self._http.start_next_cycle()
        self.method = self.target = ""
        self.tap = None
        if self._http.our_state is not h11.IDLE or not isinstance(request := await self._event(), h11.Request):
            return False
        self.method, self.target = request.method.decode(), request.target.decode()
        self.raw_headers = request.headers.raw_items()
        self.headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
        return True

    def grant(self) -> Grant:
        if (grant := self.sandbox.grant) is None:
            raise Reject(403, "this sandbox has no session yet")
        return grant

    def running_turn(self) -> Turn | None:
        return running_turn(self.sandbox)

    def turn_to_reach(self, host: str) -> Turn:
        if (turn := self.running_turn() or self.sandbox.guest) is None:
            raise self.deny(Decision("host", host, False, f"{host} can be reached only while a turn is running"))
        return turn

    async def allow(self, decision: Decision) -> None:
        """Returns once the audit record holds it. Nothing may go out before."""
        if not self.sandbox.decided(decision):
            raise Reject(429, "this sandbox has made too many requests between turns")
        await self.sandbox.audited()

    def deny(self, denial: Decision) -> Reject:
        self.sandbox.decided(denial)
        return Reject(403, denial.reason)

    @property
    def has_body(self) -> bool:
        return "transfer-encoding" in self.headers or int(self.headers.get("content-length", 0)) > 0

    async def chunks(self) -> AsyncIterator[bytes]:
        if self._http.they_are_waiting_for_100_continue:
            await self._write(h11.InformationalResponse(status_code=100, headers=[]))
        while self._http.their_state is h11.SEND_BODY:
            if isinstance(event := await self._event(), h11.Data):
                yield bytes(event.data)

    async def body(self, limit: int, memory: Share) -> bytes:
        if (length := int(self.headers.get("content-length", 0))) > limit:
            raise too_large(limit)
        if self.headers.get("content-encoding", "identity") != "identity":
            raise Reject(415, "the gateway takes no compressed request")
        memory.add(ahead := min(length // 2, READ_AHEAD))
        body = await gather(self._expecting(length, ahead), limit, memory)
        memory.add(-ahead)
        return body

    async def _expecting(self, length: int, ahead: int) -> AsyncIterator[bytes]:
        async for chunk in self.chunks():
            length -= len(chunk)
            self.stream.expect(max(min(length, ahead), 0))
            yield chunk

    async def no_body(self) -> None:
        async for _ in self.chunks():
            raise Reject(400, f"a {self.method} request takes no body")

    @asynccontextmanager
    async def watch(self, turn: Turn | None, *, hang_up: bool = True) -> AsyncIterator[None]:
        """Raises `Ended` once the turn stops or, after the request has been read, the sandbox hangs up."""
        signals = [turn.stopped.wait()] if turn else []
        watchers = [asyncio.create_task(signal) for signal in (*signals, *([self._hung_up()] if hang_up else []))]
        scope = asyncio.timeout(None)

        def interrupt(_: object) -> None:
            if watchers and not scope.expired():
                scope.reschedule(0)

        try:
            async with scope:
                for watcher in watchers:
                    watcher.add_done_callback(interrupt)
                yield
        except TimeoutError:
            if scope.expired():
                raise Ended from None
            raise
        finally:
            while watchers:
                watchers.pop().cancel()

    @property
    def answered(self) -> bool:
        return self._http.our_state not in (h11.IDLE, h11.SEND_RESPONSE)

    async def respond(self, status: int, body: bytes = b"", headers: Headers = (), reason: str = "") -> None:
        if self.tap and status == 200:
            await self.tap(body, True)
        head = self._head(status, [*headers, ("content-length", str(len(body)))], reason)
        await self._write(head, h11.Data(b"" if self.method == "HEAD" else body), h11.EndOfMessage())

    async def respond_json(self, status: int, document: object, headers: Iterable[tuple[str, str]] = ()) -> None:
        await self.respond(status, serialise(document), [JSON, *headers])

    async def refuse(self, reject: Reject) -> None:
        """The words go in the status line too: most tools show no body for a failed CONNECT or download."""
        message = f"Fumehood: {printable(reject, 500)}"
        if not self.answered:
            await self.respond(reject.status, f"{message}\n".encode(), [("content-type", "text/plain")], message)

    async def start(self, status: int, headers: Headers) -> None:
        await self._write(self._head(status, [*headers], ""))

    async def send(self, data: bytes) -> None:
        if data:
            if self.tap:
                await self.tap(data, False)
            await self._write(h11.Data(data))

    async def end(self, data: bytes = b"") -> None:
        if self.tap:
            await self.tap(data, True)
        await self._write(*([h11.Data(data)] if data else []), h11.EndOfMessage())

    async def accept_tunnel(self) -> bytes:
        """Answers a CONNECT, and gives the bytes that came after it. The stream is then the caller's."""
        await self.start(200, ())
        return await self.unread()

    async def unread(self) -> bytes:
        """What has come after the last event. The stream is then the caller's."""
        return self._http.trailing_data[0] + (await self._receive() if self._reading else b"")

    def _head(self, status: int, headers: list[object], reason: str) -> h11.Response:
        phrase = (reason or responses.get(status, "")).encode("ascii", "replace")
        return h11.Response(status_code=status, headers=headers, reason=phrase)  # type: ignore[arg-type]

    async def _write(self, *events: h11.Event) -> None:
        if data := b"".join(self._http.send(event) or b"" for event in events):
            try:
                await self.stream.write(data)
            except ConnectionError:
                raise Ended from None

    async def _event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self._receive())
        return event

    async def _receive(self) -> bytes:
        # The read outlives a cancelled wait for it, so no byte is lost between requests.
        self._reading = self._reading or asyncio.create_task(self._read())
        data = await asyncio.shield(self._reading)
        self._reading = None
        return data

    async def _read(self) -> bytes:
        try:
            return await self.stream.read()
        except ConnectionError:
            return b""

    async def _hung_up(self) -> None:
        ahead, data = 0, b""
        while ahead <= MAX_HEAD and (data := await self._receive()):
            self._http.receive_data(data)
            ahead += len(data)
        if data and self._http.their_state is h11.SEND_BODY:  # A body that waits to be read is no flood.
            await asyncio.Future()
