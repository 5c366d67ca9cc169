"""What the holds remember of a sandbox. A restart loses it, and nothing then runs that should not. No I/O."""

from weakref import WeakKeyDictionary

from orchestrator.adapters.refusals import DENIED, Denial
from orchestrator.gateway.documents import Json, tables
from orchestrator.gateway.interface import Approvals, Sandbox, Verdict
from orchestrator.gateway.tools import MAX_NAME
from orchestrator.gateway.wires import calls
from orchestrator.settings.section import Wire

MAX_TOOLS = 2000
MAX_DENIAL_BYTES = 1 << 20


class Memory:
    def __init__(self) -> None:
        # By the id of the call. The first is for a CLI that drops the arguments of a call that it refuses.
        self.denials: dict[str, Denial] = {}
        self.running: dict[str, Verdict] = {}
        self.listed: dict[str, set[str]] = {}  # The tools of each remote MCP server.

    def denied(self, call_id: str, denial: Denial) -> None:
        self.denials[call_id] = denial
        while sum(len(each.arguments) + 1000 for each in self.denials.values()) > MAX_DENIAL_BYTES:
            del self.denials[next(iter(self.denials))]

    def restore(self, wire: Wire, request: Json) -> None:
        """The model gets its call back as it wrote it, so that signed reasoning stays valid, and then the reason."""
        for call, answer in calls.in_request(wire, request):
            if DENIED in call.name + call.arguments and (
                denial := Denial.of(call.name, call.arguments) or self.denials.get(call.id)
            ):
                call.become(denial.tool, denial.arguments, denial.namespace)
                answer(denial.result)

    def note_results(self, wire: Wire, request: Json, approvals: Approvals) -> None:
        for call, _ in calls.in_request(wire, request):
            if verdict := self.running.pop(call.id or call.name, None):
                approvals.finished(verdict, "completed")

    def note_tools(self, server: str, page: Json) -> None:
        """A list may come in pages."""
        tools = self.listed.setdefault(server, set())
        tools.update(str(tool.get("name"))[:MAX_NAME] for tool in tables(page.get("tools"))[: MAX_TOOLS - len(tools)])


class Memories:
    def __init__(self) -> None:
        self._all: WeakKeyDictionary[Sandbox, Memory] = WeakKeyDictionary()

    def __getitem__(self, sandbox: Sandbox) -> Memory:
        return self._all.get(sandbox) or self._all.setdefault(sandbox, Memory())
