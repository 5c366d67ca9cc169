"""Sets of tools, under all the names that the CLIs give them."""

import re
from collections.abc import Iterable

from orchestrator.gateway.addresses import ASK_SERVER
from orchestrator.gateway.interface import Grant
from orchestrator.gateway.mcp import memory_tools

MAX_NAME = 256  # Twice what any provider takes.


def fold(name: str) -> str:
    """CLIs replace the characters that a provider would refuse, and differ in letter case."""
    return re.sub(r"[^a-z0-9]", "_", name.strip()[:MAX_NAME].lower())


class ToolSet:
    def __init__(self, grant: Grant, given: Iterable[str]) -> None:
        self._built_in = grant.profile.tools if grant.profile else ()
        self._remote = {fold(name): name for name in grant.mcp}
        self._servers = {fold(name) for name in (*grant.mcp, *grant.local_mcp, ASK_SERVER)}
        names = {fold(name) for name in given}
        self._names = names | {f"{server}/{tool}" for name in names for server, tool in self._splits(name)}

    def __bool__(self) -> bool:
        return bool(self._names)

    def covers(self, name: object, server: str = "") -> bool:
        """`server` is the MCP server or the namespace that holds the tool, if `name` does not carry it."""
        if not self._names or not isinstance(name, str):
            return False
        name = fold(name)
        owners = [(fold(server).removeprefix("mcp__").strip("_"), name)] if server else []
        return name in self._names or any(
            self._names & {tool, f"{owner}/{tool}", f"mcp__{owner}", f"mcp__{owner}___"}  # The last is mcp__owner__*.
            for owner, tool in owners + self._splits(name)
        )

    def covers_feature(self, feature: str) -> bool:
        """Disabling `WebSearch` also shuts the provider's `web_search`, which it is built on."""
        return bool(self._names & {feature, feature.replace("_", "")})

    def server_of(self, name: str) -> tuple[str, str] | None:
        """The MCP server that a CLI's name for a tool begins with, and the rest."""
        if name in self._built_in:
            return None
        known = sorted(split for split in self._splits(fold(name)) if split[0] in self._servers)
        return min(known, key=lambda split: len(split[1]), default=None)

    def remote(self, name: str) -> tuple[str, str] | None:
        """As `server_of`, for a tool whose calls the relay can hold, and in their own spelling."""
        server, tool = self.server_of(name) or ("", "")
        if server == ASK_SERVER and tool in memory_tools.NAMES:
            return server, tool
        return (self._remote[server], name[len(name) - len(tool) :]) if server in self._remote else None

    def _splits(self, name: str) -> list[tuple[str, str]]:
        server, _, tool = name.removeprefix("mcp__").partition("__")
        splits = [(server, tool)] if tool else []
        # One underscore also joins ordinary words, so it counts only after the name of a known server.
        for server in self._servers:
            for prefix in (f"{server}_", f"mcp_{server}_", f"{server}__", f"mcp__{server}__"):
                if name.startswith(prefix):
                    splits.append((server, name.removeprefix(prefix)))
        return splits


class DisabledTools(ToolSet):
    def __init__(self, grant: Grant) -> None:
        super().__init__(grant, grant.disabled_tools)
