"""What all wires learn from a provider's reply, and when each streamed event may be passed on."""

import re
from abc import ABC, abstractmethod
from dataclasses import replace
from enum import Enum, auto

from orchestrator.gateway.documents import Json, table
from orchestrator.gateway.errors import printable
from orchestrator.gateway.interface import Usage
from orchestrator.gateway.wires.screen import BYTES_PER_TOKEN

_GENERATED = re.compile(
    rb'"(?:text|delta|content|thinking|partial_json|arguments|reasoning|reasoning_content)": ?"([^"\\]*(?:\\.[^"\\]*)*)'
)
MAX_HELD = 64


class Step(Enum):
    PASS = auto()  # Releases what was held.
    HOLD = auto()  # A CLI keeps a closed block when the stream is then cut, and the model would repeat it.
    ASIDE = auto()  # A keep-alive, which shows nothing about what follows.
    END = auto()
    FAIL = auto()


class Reply(ABC):
    def __init__(self) -> None:
        self.usage: Usage | None = None
        self.tool_calls: list[str] = []
        self.complete = False  # The provider said why it stopped.
        self.hit_limit = False
        self.over = False  # No more events are wanted.
        self.error: object = None
        self.held: list[bytes] = []
        self._generated = 0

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
                self.held, self.over, self.complete = [raw], True, False
                break
            if step is Step.ASIDE:
                ready.append(raw)
                continue
            self.held.append(raw)
            if step is Step.END:
                self.over = True
                break
            if step is Step.PASS or len(self.held) > MAX_HELD:
                ready += self.held
                self.held = []
        return ready

    def generated(self, raw: bytes) -> None:
        self._generated += sum(map(len, _GENERATED.findall(raw)))

    def fail(self, error: object) -> Step:
        self.error = error or "no reason given"
        return Step.FAIL

    def called(self, name: object) -> None:
        if isinstance(name, str) and name:
            self.tool_calls.append(printable(name, 200))

    def estimate(self, input_tokens: int) -> Usage:
        known = self.usage or Usage()
        output = max(known.output_tokens, self._generated // BYTES_PER_TOKEN, 1)
        return replace(known, input_tokens=known.input_tokens or input_tokens, output_tokens=output)


def count(holder: object, name: str) -> int:
    value = table(holder).get(name)
    return value if type(value) is int and 0 < value < 2**31 else 0
