"""One task, from its request to its end, across dropped connections and Ctrl-C."""

import json
import random
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import httpx

from orchestrator.cli.client.connection import Api, Json, Refused, checked, v1
from orchestrator.cli.terminal import Failure, complain, one_line

RETRY_SECONDS = 1
GIVE_UP_SECONDS = 120
POSITION = "fumehood_queue_position"
# Further back in the queue than this it holds no stream, since each counts in the tenant's open requests.
NEAR_THE_FRONT = 4
SHORTEST_LOOK_SECONDS, LONGEST_LOOK_SECONDS = 2, 60


def be_patient(api: Api) -> None:
    """From now on it waits out a rate limit, longer each time, so that a crowd of commands spreads out."""
    waits = 0

    def wait(refusal: Refused) -> None:
        nonlocal waits
        if not waits:
            complain(one_line(f"Waiting to ask again. {refusal}"))
        waits += 1
        time.sleep(refusal.retry_after + random.uniform(0, min(waits, 10)))

    api.when_limited = api.when_limited or wait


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
        self._position = 0  # In the queue.
        self._cancel_sent = threading.Event()

    def run(self, task: Json) -> Json:
        """Returns the final response."""
        # Without this promise, sending the task again could run it twice.
        may_repeat = self._api.capabilities.get("idempotency")
        headers = {"idempotency-key": str(uuid.uuid4())}
        task = task | {"stream": True} | ({"background": True} if self._api.capabilities.get("fumehood_queue") else {})
        start = self._api.build_request("POST", "/v1/responses", json=task, headers=headers)
        usual, patience = signal.signal(signal.SIGINT, self._interrupt), self._api.when_limited
        self._api.when_limited = patience and partial(self._wait_out, patience)
        try:
            while True:
                try:
                    self._stay_away()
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
                    if self._position <= NEAR_THE_FRONT:
                        self._wait("the stream ended early")
        finally:
            signal.signal(signal.SIGINT, usual)
            self._api.when_limited = patience

    def _wait_out(self, wait: Callable[[Refused], None], refusal: Refused) -> None:
        """Ctrl-C must not start a task that is not accepted yet. If an answer was lost, it may be, and is cancelled."""
        if self._response or self._lost_at:
            return wait(refusal)
        if self.interrupted:
            raise KeyboardInterrupt
        signal.signal(signal.SIGINT, signal.default_int_handler)
        wait(refusal)
        signal.signal(signal.SIGINT, self._interrupt)
        return None

    def _has_ended(self) -> bool:
        return self._response.get("status", "in_progress") not in ("in_progress", "queued")

    def _stay_away(self) -> None:
        """Until the task is near the front. It looks again after half the time that this seems likely to take."""
        seconds: float = SHORTEST_LOOK_SECONDS
        while (before := self._position) > NEAR_THE_FRONT and not self._cancel_sent.wait(seconds):
            self._note_position(self._api.call("GET", v1("responses", self._response["id"])))
            self._lost_at = None
            likely = seconds * self._position / max(before - self._position, 1)
            seconds = max(SHORTEST_LOOK_SECONDS, min(likely / 2, 2 * seconds, LONGEST_LOOK_SECONDS))
        self._position = 0

    def _note_position(self, response: Json) -> None:
        self._position = (response.get("metadata") or {}).get(POSITION, 0)
        if self._position:
            self._note(f"Waiting for room: number {self._position} of your tasks in the queue.")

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
                if self._has_ended() or self._position > NEAR_THE_FRONT:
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
            self._note_position(self._response)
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
                self._cancel_sent.set()
                return
            time.sleep(RETRY_SECONDS)


def _events(chunks: Iterator[bytes]) -> Iterator[Json]:
    """httpx's own lines also end at U+2028 and the like, which JSON may hold unescaped."""
    data: list[bytes] = []
    unfinished = bytearray()
    for chunk in chunks:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line = bytes(unfinished + end).removesuffix(b"\r")
            unfinished.clear()
            if line.startswith(b"data:"):
                data.append(line.removeprefix(b"data:"))
            elif not line:
                if (message := b"\n".join(data).strip()).startswith(b"{"):
                    yield json.loads(message)
                data = []
        unfinished += rest
