"""One task, from its request to its end, across dropped connections and Ctrl-C."""

import json
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress

import httpx

from orchestrator.cli.client.connection import Api, Json, Refused, checked, v1
from orchestrator.cli.terminal import Failure

RETRY_SECONDS = 1
GIVE_UP_SECONDS = 120


class Follower:
    def __init__(self, api: Api, show: Callable[[Json], None], note: Callable[[str], None]) -> None:
        self.interrupted = False
        self._api = api
        self._show = show
        self._note = note
        self._response: Json = {}
        self._sequence = -1
        self._accepted = threading.Event()
        self._lost_at: float | None = None

    def run(self, task: Json) -> Json:
        """Returns the final response."""
        # Without this promise, sending the task again could run it twice.
        may_repeat = self._api.capabilities.get("idempotency")
        headers = {"idempotency-key": str(uuid.uuid4())}
        start = self._api.build_request("POST", "/v1/responses", json=task | {"stream": True}, headers=headers)
        usual = signal.signal(signal.SIGINT, self._interrupt)
        try:
            while True:
                try:
                    self._read(self._pick_up() if self._response else start)
                except httpx.TransportError as error:
                    if not (self._response or may_repeat):
                        raise
                    self._wait(str(error) or "it timed out")
                except Refused as refusal:
                    if not self._response or (refusal.status < 500 and refusal.status != 429):
                        raise
                    self._wait(str(refusal))
                else:
                    if self._has_ended():
                        return self._response
                    if not (self._response or may_repeat):
                        raise Failure("The server closed the stream before it named the task.")
                    self._wait("the stream ended early")
        finally:
            signal.signal(signal.SIGINT, usual)

    def _has_ended(self) -> bool:
        return self._response.get("status", "in_progress") not in ("in_progress", "queued")

    def _pick_up(self) -> httpx.Request:
        query = {"stream": "true", "starting_after": str(self._sequence)}
        return self._api.build_request("GET", v1("responses", self._response["id"]), params=query)

    def _read(self, request: httpx.Request) -> None:
        reply = self._api.send(request, stream=True)
        try:
            is_stream = checked(reply).headers.get("content-type", "").startswith("text/event-stream")
            self._lost_at = None if self._response else self._lost_at
            # The protocol does not promise a second stream. A server that has none answers with the response.
            for event in _events(reply.iter_bytes()) if is_stream else [{"response": json.loads(reply.read())}]:
                self._take(event)
                if self._has_ended():
                    return
        finally:
            reply.close()

    def _take(self, event: Json) -> None:
        if (number := event.get("sequence_number")) is not None:
            if number <= self._sequence:
                return
            self._sequence = number
        if "response" in event:
            self._response = event["response"]
            self._accepted.set()
        self._show(event)

    def _wait(self, reason: str) -> None:
        self._lost_at = self._lost_at or time.monotonic()
        if time.monotonic() - self._lost_at > GIVE_UP_SECONDS:
            raise Failure(f"Lost the server: {reason}. The task may still run: see `fumehood sessions`.")
        self._note("The connection dropped. Picking the task up again.")
        time.sleep(RETRY_SECONDS)

    def _interrupt(self, *_: object) -> None:
        self.interrupted = True
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=self._cancel, daemon=True).start()

    def _cancel(self) -> None:
        """In a thread, so that the stream goes on to its last event. A task that has no id yet is waited for."""
        self._note("Cancelling. Ctrl-C again leaves without waiting.")
        self._accepted.wait()
        while not self._has_ended():
            with suppress(httpx.TransportError, Refused, RuntimeError):  # The last: the client was closed meanwhile.
                self._api.call("POST", v1("responses", self._response["id"], "cancel"))
                return
            time.sleep(RETRY_SECONDS)


def _events(chunks: Iterator[bytes]) -> Iterator[Json]:
    """httpx's own lines also end at U+2028 and the like, which JSON may hold unescaped."""
    data: list[bytes] = []
    partial = bytearray()
    for chunk in chunks:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line = bytes(partial + end).removesuffix(b"\r")
            partial.clear()
            if line.startswith(b"data:"):
                data.append(line.removeprefix(b"data:"))
            elif not line:
                if (message := b"\n".join(data).strip()).startswith(b"{"):
                    yield json.loads(message)
                data = []
        partial += rest
