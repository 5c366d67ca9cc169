"""What all wires learn from a provider's reply, and when each streamed event may be passed on."""

import re
from abc import ABC, abstractmethod
from dataclasses import replace
from enum import Enum, auto

from orchestrator.gateway import sse
from orchestrator.gateway.documents import Json, lenient, serialise
from orchestrator.gateway.errors import printable
from orchestrator.gateway.extras import Extras
from orchestrator.gateway.interface import Stop, Usage
from orchestrator.gateway.wires.screen import BYTES_PER_TOKEN

_GENERATED = re.compile(
    rb'"(text|delta|content|refusal|thinking|partial_json|arguments|reasoning|reasoning_content)": ?'
    rb'"([^"\\]*(?:\\.[^"\\]*)*)'
)
MAX_HELD_BYTES = 1 << 20
MAX_CALL_BYTES = 32 << 20
MAX_TEXT = 4 << 20  # More than any model writes in one reply.
# Each wire's reasons, in lower case, with those of servers that copy it. Any other is "stopped".
_STOPS: dict[Stop, str] = {
    "completed": "end_turn stop_sequence tool_use stop tool_calls function_call eos eos_token",
    "output_limit": "max_tokens max_output_tokens length",
    "context_limit": "model_context_window_exceeded model_length",
    "paused": "pause_turn continuation",
    "garbled": "malformed_function_call malformed_response unexpected_tool_call",
    "filtered": "refusal content_filter safety recitation blocklist prohibited_content spii model_armor jailbreak "
    "image_safety image_prohibited_content image_recitation guardrail_intervened",
}
STOPS = {reason: stop for stop, reasons in _STOPS.items() for reason in reasons.split()}


class Step(Enum):
    PASS = auto()  # Releases what was held.
    # A CLI keeps a closed block when the stream is then cut, and the model would repeat it. The events that open a
    # stream are held too, so that an error in place of the first content can be waited out like any other.
    HOLD = auto()
    ASIDE = auto()  # A keep-alive, which shows nothing about what follows.
    END = auto()
    FAIL = auto()


class Reply(ABC):
    def __init__(self) -> None:
        self.usage: Usage | None = None
        self.extras = Extras()
        self.tool_calls: list[str] = []
        self.complete = False  # The provider said why it stopped.
        self.reason = ""  # In the provider's own word.
        self.has_content = False  # Something besides reasoning and white space.
        self.has_begun = False  # The CLI has had an event, so the call cannot be made again unseen.
        self.over = False  # No more events are wanted.
        self.error: object = None
        self.held: list[bytes] = []
        self.call_events: list[bytes] = []
        self.withholds = False  # Nothing is passed on from the first call that the CLI would run.
        self.is_calling = False  # That call has begun.
        self._held_bytes = self.call_bytes = 0
        self._generated = 0
        self._text = bytearray()  # As it is written in JSON.

    @abstractmethod
    def event(self, raw: bytes) -> Step: ...

    @abstractmethod
    def whole(self, body: Json) -> None:
        """Reads a reply that was not streamed."""

    def feed(self, events: list[bytes]) -> list[bytes]:
        """The events to pass on now. The last ones stay in `held`, to go out once the call is settled."""
        ready: list[bytes] = []
        for raw in events:
            step = self.event(raw)
            if step is Step.FAIL:
                opening = [] if self.has_begun or self.is_withheld else self.held
                self.held, self.over, self.complete = [*opening, raw], True, False
                break
            if step is Step.ASIDE:
                # What cannot be read here may still be a call to the CLI.
                if not (self.withholds and (data := sse.field(raw)) and not lenient(data)):
                    ready.append(raw)
                continue
            self.held.append(raw)
            if step is Step.END:
                self.over = True
                break
            self._held_bytes += len(raw)
            if (step is Step.PASS or self._held_bytes > MAX_HELD_BYTES) and not self.is_withheld:
                ready += self.held
                self.held, self._held_bytes, self.has_begun = [], 0, True
        return ready

    @property
    def is_withheld(self) -> bool:
        return self.withholds and self.is_calling

    def of_a_call(self, raw: bytes, *, is_own: bool = False) -> None:
        """Keeps an event that holds part of a call, to be read once the reply is over."""
        self.is_calling |= is_own
        self.call_bytes += len(raw)
        if self.call_bytes <= MAX_CALL_BYTES:
            self.call_events.append(raw)

    @property
    def stop(self) -> Stop:
        stop = STOPS.get(self.reason.lower(), "stopped") if self.reason else "completed"
        return "empty" if stop == "completed" and not self.has_content else stop

    @property
    def text(self) -> str:
        return str(lenient(b'{"text":"%s"}' % self._text).get("text", ""))

    def generated(self, raw: bytes, text_key: bytes = b"") -> bool:
        """Counts what the model wrote in an event, and keeps what is under `text_key`. Whether there was any."""
        before = self._generated
        for key, value in _GENERATED.findall(raw):
            self._generated += len(value)
            if key == text_key:
                self._keep(value)
        return self._generated > before

    def said(self, text: object) -> None:
        if isinstance(text, str):
            self._keep(serialise(text)[1:-1])

    def stopped(self, reason: object) -> None:
        self.reason = printable(reason or "", 60)

    def _keep(self, text: bytes) -> None:
        self.has_content = self.has_content or bool(text.replace(rb"\n", b"").strip())
        if len(self._text) < MAX_TEXT:
            self._text += text

    def fail(self, error: object) -> Step:
        self.error = error or "no reason given"
        return Step.FAIL

    def called(self, name: object) -> None:
        if isinstance(name, str) and name:
            self.has_content = True
            self.tool_calls.append(printable(name, 200))

    def estimate(self, input_tokens: int) -> Usage:
        known = self.usage or Usage()
        output = max(known.output_tokens, self._generated // BYTES_PER_TOKEN, 1)
        return replace(known, input_tokens=known.input_tokens or input_tokens, output_tokens=output)
