"""Which rules a request falls under. No I/O."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from orchestrator.gateway.addresses import ASK_SERVER, endpoint, listed, mcp_refusal
from orchestrator.gateway.holds import commands
from orchestrator.gateway.interface import Grant, ToolUse
from orchestrator.gateway.network import literal
from orchestrator.gateway.origins.rules import WEB_PORTS, Origin, Place, is_local
from orchestrator.gateway.tools import DisabledTools, ToolSet, fold
from orchestrator.gateway.wires.calls import Call
from orchestrator.settings.approvals import ApprovalRule, OperatorRule

MAX_REFS = 100  # A push of more is held as if it named any.


class Need(NamedTuple):
    """The strictest terms of all the rules that match."""

    rule: str
    other_person: bool
    expire_seconds: int


def is_mcp(name: str) -> bool:
    return name.lower().startswith("mcp__")


def servers(grant: Grant) -> list[str]:
    return sorted((*grant.mcp, *grant.local_mcp, ASK_SERVER))


def for_each_server(grant: Grant, name: str) -> list[str]:
    """`mcp__*` stands for each server that the harness was given, whatever it calls it."""
    if not name[5:].startswith("*"):
        return [name]
    return [f"mcp__{server}{name[6:]}" for server in servers(grant) if server != ASK_SERVER]


def server_in(name: str) -> str:
    return fold(name[5:]).split("__")[0]


def applying(rules: Sequence[ApprovalRule], base: str) -> list[ApprovalRule]:
    return [rule for rule in rules if not (isinstance(rule, OperatorRule) and rule.bases and base not in rule.bases)]


def mcp_hosts(grant: Grant) -> dict[str, tuple[str, int]]:
    """Of the remote servers that the relay would dial."""
    return {name: endpoint(route.url) for name, route in grant.mcp.items() if not mcp_refusal(grant, name)}


def origin_of(write: str) -> Origin | None:
    url = write.split()[1]
    return None if url == "*" else Origin.of(urlsplit(url))


class Rules:
    def __init__(self, rules: Sequence[ApprovalRule], grant: Grant) -> None:
        self._rules = applying(rules, grant.base)
        self._grant = grant

    @property
    def patterns(self) -> int:
        return sum(len(rule.tools) + len(rule.commands) for rule in self._rules)

    @property
    def mcp_tools(self) -> list[str]:
        return [name for rule in self._rules for name in rule.tools if is_mcp(name)]

    def for_mcp(self, server: str, tool: str) -> Need | None:
        return self._need(
            lambda rule: (f"tools: {name}" for name in rule.tools if self._mcp(name).covers(tool, server))
        )

    def for_call(self, call: Call) -> Need | None:
        """Of a call in a model's reply."""
        names, shell, any_tool = self.tools_of(call), None, False
        shells = self._grant.shell_tools
        if fold(call.name) in map(fold, self._grant.script_tools):
            script = commands.Script(call.arguments)
            any_tool = script.picks_tools
            if shells and (any_tool or any(name in shells for name in names)):
                shell = script.commands(shells)
        elif _is_shell(self._grant, call):
            shell = commands.of_call(call.arguments)
        return self._for_tools(names, shell, any_tool)

    def for_command(self, command: str) -> Need | None:
        """As if the agent gave it to its shell."""
        return self._for_tools(self._grant.shell_tools, commands.Commands([command]), any_tool=False)

    def _for_tools(self, names: Sequence[str], shell: commands.Commands | None, any_tool: bool) -> Need | None:
        def matches(rule: ApprovalRule) -> Iterable[str]:
            for name in rule.tools:
                if any(map(self._meaning(name), names)):
                    yield f"tools: {name}"
                elif any_tool and self._runs_inside(name):
                    yield f"tools: {name} (its script works out which tool to call)"
            for pattern in rule.commands if shell else ():
                if shell and shell.include(pattern):
                    yield f"commands: {pattern}"
                elif shell and shell.doubt:
                    yield f"commands: {pattern} ({shell.doubt})"

        return self._need(matches)

    def tools_of(self, call: Call) -> list[str]:
        """With those that its script names. A remote server's among them are held when the script calls them."""
        if fold(call.name) not in map(fold, self._grant.script_tools):
            return [call.full_name]
        own = self._grant.profile.tools if self._grant.profile else ()
        words = dict.fromkeys(re.findall(r"\w+", call.arguments))
        return [
            call.name,
            *(word for word in words if word in own or (word.startswith("mcp_") and self._runs_inside(word))),
        ]

    def disabled_tool(self, call: Call) -> str | None:
        called = (name for name in self.tools_of(call) if name == call.full_name or f"tools.{name}(" in call.arguments)
        return next(filter(DisabledTools(self._grant).covers, called), None)

    def for_write(self, method: str, place: Place, refs: Sequence[str] | None = ()) -> Need | None:
        """`refs` are those that a push changes, or None if it could be for any."""
        path, names = unquote(place.path).casefold(), None
        if refs is not None and len(refs) <= MAX_REFS:
            names = [name.casefold() for ref in refs for name in (ref, re.sub("^refs/(heads|tags)/", "", ref))]

        def matches(rule: ApprovalRule) -> Iterable[str]:
            for write in rule.writes:
                verb, url = write.split()
                below = unquote(urlsplit(url).path).casefold()
                is_below = any(commands.wildcards(below + rest)(path) for rest in ("", "/*", ".git/*"))
                if verb in ("*", method) and (url == "*" or (origin_of(write) == place.origin and is_below)):
                    yield f"writes: {write.removeprefix('* ')}"
            for pattern in rule.pushes:
                if names is None or any(map(commands.wildcards(pattern.casefold()), names)):
                    yield f"pushes: {pattern}"

        return self._need(matches)

    def for_host(self, host: str, port: int) -> Need | None:
        """Never for an inspected origin or an MCP server, whose rules a tunnel would get round."""
        if not any(isinstance(rule, OperatorRule) and rule.hosts for rule in self._rules) or is_local(host):
            return None
        relayed = [origin.host for origin in self._grant.rules.origins] + [
            each[0] for each in mcp_hosts(self._grant).values()
        ]
        if host in relayed:
            return None
        is_ordinary = port in WEB_PORTS.values() and not literal(host)
        return self._need(
            lambda rule: (
                f"hosts: {pattern}"
                for pattern in (rule.hosts if isinstance(rule, OperatorRule) else ())
                if (is_ordinary if pattern == "*" else listed((pattern,), host, port))
            )
        )

    def _need(self, matches: Callable[[ApprovalRule], Iterable[str]]) -> Need | None:
        found = [(words, rule) for rule in self._rules if (words := next(iter(matches(rule)), None))]
        if not found:
            return None
        words = "; ".join(dict.fromkeys(words for words, _ in found))
        return Need(words, any(rule.other_person for _, rule in found), min(rule.expire_seconds for _, rule in found))

    def _mcp(self, name: str) -> ToolSet:
        return ToolSet(self._grant, for_each_server(self._grant, name) if is_mcp(name) else [])

    def _meaning(self, name: str) -> Callable[[str], bool]:
        if is_mcp(name):
            return self._mcp(name).covers
        own = set(map(fold, self._grant.profile.tools_named(name) if self._grant.profile else ()))
        return lambda called: not own.isdisjoint(_own_names(self._grant, called))

    def _runs_inside(self, name: str) -> bool:
        """Then no relay will see the call."""
        if ToolSet(self._grant, ()).remote(name):
            return False
        local = [fold(server) for server in (*self._grant.local_mcp, ASK_SERVER)]
        return not is_mcp(name) or any(server_in(each) in local for each in for_each_server(self._grant, name))


def _own_names(grant: Grant, called: str) -> list[str]:
    """A CLI may put its own tools in a namespace, too."""
    name = fold(called)
    return [name] if ToolSet(grant, ()).server_of(called) else [name, name.rpartition("__")[2]]


def _is_shell(grant: Grant, call: Call) -> bool:
    return any(fold(shell) in _own_names(grant, call.full_name) for shell in (*grant.shell_tools, "local_shell"))


def tool_use(grant: Grant, call: Call) -> ToolUse:
    arguments, command = call.arguments, ""
    if _is_shell(grant, call):
        command = commands.command_in(arguments)
    elif call.name in grant.script_tools:
        command = commands.Script(arguments).written_commands()
    return ToolUse(call.id, call.full_name, arguments, command or None)
