"""A sandbox as the gateway sees it: what it may reach, for which turn, and the record of what it asked for."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol

from orchestrator.gateway import interface as gateway
from orchestrator.protocol.events import AgentEvent, McpUnavailable
from orchestrator.protocol.redaction import Redactor
from orchestrator.sandbox.client import Sandbox
from orchestrator.tenants.audit import Audit, Recorder

MAX_MISSING_SERVERS = 200
MAX_IDLE_DECISIONS = 1000  # The handshakes of as many MCP servers as a harness may have fit in it.


class RunningTurn(gateway.Turn, Protocol):
    @property
    def recorder(self) -> Recorder: ...

    def decided(self, decision: gateway.Decision) -> None: ...


class Access:
    def __init__(self, audit: Audit, tenant: str, sandbox: Sandbox) -> None:
        self.dial, self.listen, self.audited = sandbox.dial, sandbox.listen, audit.stored
        self.grant: gateway.Grant | None = None
        self.turn: RunningTurn | None = None
        self.guests: list[RunningTurn] = []  # The people who are in it, as the gateway sees them between turns.
        self.was_visited = False  # Between turns, so what has changed since is no turn's work.
        self.session_id: str | None = None
        self.recorder: Recorder | None = None  # Of its last turn, unless it has been adopted since.
        self.redactor = Redactor(())
        self.missing_servers: dict[str, str] = {}
        self._audit = audit
        self._tenant = tenant
        self._idle_decisions = 0

    @property
    def guest(self) -> RunningTurn | None:
        return next((each for each in reversed(self.guests) if not each.stopped.is_set()), None)

    @contextmanager
    def admitting(self, guest: RunningTurn) -> Iterator[None]:
        self.guests.append(guest)
        self.was_visited |= self.turn is None
        try:
            yield
        finally:
            self.dismiss(guest)

    def dismiss(self, guest: RunningTurn) -> None:
        self.guests = [each for each in self.guests if each is not guest]
        guest.stopped.set()

    def enter_turn(self, turn: RunningTurn) -> None:
        self.turn, self.recorder, self._idle_decisions = turn, turn.recorder, 0

    def leave_turn(self) -> None:
        self.turn = None
        self.was_visited |= bool(self.guests)

    def decided(self, decision: gateway.Decision) -> bool:
        turn = self.turn if gateway.running_turn(self) else self.guest
        self._idle_decisions += turn is None
        if turn or self._idle_decisions <= MAX_IDLE_DECISIONS:
            target, policy = self.redactor.text(decision.target)[:300], self.grant and self.grant.policy_name
            facts = {"way": decision.kind, "target": target, "allowed": decision.allowed, "policy": policy}
            named = {"host": self.redactor.text(decision.host), "approval": decision.approval}
            facts |= {"idle": turn is None} | {name: value for name, value in named.items() if value}
            (turn.recorder if turn else self._recorder()).record("egress", content=dict(decision.content), **facts)
            if turn:
                turn.decided(decision)
            return True
        if self._idle_decisions == MAX_IDLE_DECISIONS + 1:
            self._recorder().record("egress_unrecorded")
        return False

    def _recorder(self) -> Recorder:
        return self.recorder or self._audit.of_last_turn(self._tenant, self.session_id)

    def redact(self, text: str) -> str:
        return self.redactor.text(text)

    def mcp_unavailable(self, server: str, reason: str) -> None:
        if len(self.missing_servers) < MAX_MISSING_SERVERS:
            self.missing_servers.setdefault(server[:200], self.redactor.text(reason)[:500])

    def note_missing(self, events: Iterable[AgentEvent]) -> None:
        for event in events:
            if isinstance(event, McpUnavailable):
                self.mcp_unavailable(event.server, event.reason)
