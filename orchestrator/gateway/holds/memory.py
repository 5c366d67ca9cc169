"""What the holds remember of a sandbox. A restart loses it, and nothing then runs that should not. No I/O."""

from weakref import WeakKeyDictionary

from orchestrator.gateway.documents import Json, tables
from orchestrator.gateway.interface import Approvals, Sandbox, Verdict
from orchestrator.gateway.tools import MAX_NAME

MAX_TOOLS = 2000


class Memory:
    def __init__(self) -> None:
        # Each turn's approved calls by their ids, until their results are seen.
        self.running: WeakKeyDictionary[Approvals, dict[str, Verdict]] = WeakKeyDictionary()
        self.listed: dict[str, set[str]] = {}  # The tools of each remote MCP server.

    def note_tools(self, server: str, page: Json) -> None:
        """A list may come in pages."""
        tools = self.listed.setdefault(server, set())
        tools.update(str(tool.get("name"))[:MAX_NAME] for tool in tables(page.get("tools"))[: MAX_TOOLS - len(tools)])


class Memories:
    def __init__(self) -> None:
        self._all: WeakKeyDictionary[Sandbox, Memory] = WeakKeyDictionary()

    def __getitem__(self, sandbox: Sandbox) -> Memory:
        return self._all.get(sandbox) or self._all.setdefault(sandbox, Memory())
