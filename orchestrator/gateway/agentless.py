"""A turn for work that has no agent, such as a build or a probe."""

import asyncio
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.gateway.interface import (
    CallReport,
    Held,
    Input,
    LeftOut,
    Offer,
    Outcome,
    Question,
    Refusal,
    Reservation,
    ToolReply,
    Trouble,
    Verdict,
)
from orchestrator.settings.approvals import ApprovalRule, ApprovalSettings
from orchestrator.settings.section import Wire

_NO_WAITING = "it needs a person's approval, and only a task can wait for one"


@dataclass(frozen=True)
class _Unattended:
    """Nobody can be asked, so what a rule would hold is denied."""

    rules: Sequence[ApprovalRule]
    refusal: str
    settings: ApprovalSettings = field(default_factory=ApprovalSettings)
    replies = ()

    async def ask(self, held: Held) -> Verdict:
        raise Refusal(self.refusal)

    async def use(self, verdict: Verdict) -> bool:
        return False

    def finished(self, verdict: Verdict, outcome: Outcome) -> None: ...

    def cannot_enforce(self, message: str) -> None: ...


class AgentlessTurn:
    """It has no budget and keeps no record. It may call `offer`, if it is given one."""

    wire: Wire = "chat"
    effort = None
    has_tools = True
    deadline = math.inf
    was_answered = False
    left_out = ()

    def __init__(
        self, offer: Offer | None = None, rules: Sequence[ApprovalRule] = (), refusal: str = _NO_WAITING
    ) -> None:
        self.approvals = _Unattended(rules, refusal)
        self.stopped = asyncio.Event()
        self.model = offer.model.name if offer else ""
        self._offer = offer

    @property
    def offers(self) -> Mapping[str, Offer]:
        return {self.model: self._offer} if self._offer else {}

    def ask(self, question: Question) -> None:
        raise Refusal("nobody can be asked here")

    async def use_memory(self, tool: str, arguments: object) -> ToolReply:
        raise Refusal("only a task's agent has memories")

    async def reserve(self, input: Input, output_tokens: int | None, minimum_output: int) -> Reservation:
        return Reservation(0, None)

    def sending(self, model: str, route: str) -> None: ...

    async def requested(self, body: object) -> None: ...

    async def stop_stored(self) -> None: ...

    async def catch_up(self) -> None: ...

    def waiting(self, reservation: Reservation, message: str | None, seconds: float) -> None: ...

    def leave_out(self, items: Iterable[LeftOut], reason: str) -> None: ...

    def settle(self, reservation: Reservation, report: CallReport) -> None: ...

    def provider_failed(self, message: str, trouble: Trouble) -> None: ...

    async def overheard(self, fact: object) -> None: ...
