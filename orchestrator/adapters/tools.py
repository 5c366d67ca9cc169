"""Which of a CLI's tools the names in `disabled_tools` mean."""

import re
from collections.abc import Iterable

from orchestrator.adapters.interface import Setup
from orchestrator.settings.bases import Profile

_MCP_TOOL = re.compile(r"mcp__([\w-]+?)__([\w.-]+)", re.ASCII)


def unblockable(profile: Profile, disabled_tools: Iterable[str]) -> list[str]:
    """The names that mean neither a built-in tool nor an MCP tool, so that only an instruction can honour them."""
    return [name for name in disabled_tools if not profile.tools_named(name) and not _MCP_TOOL.fullmatch(name)]


def blocked_names(profile: Profile, disabled_tools: Iterable[str]) -> tuple[str, ...]:
    """What the gateway must remove: the names as given, and the CLI's own for the same tools."""
    return tuple(dict.fromkeys(tool for name in disabled_tools for tool in (name, *profile.tools_named(name))))


def switched_off(profile: Profile, setup: Setup) -> list[str]:
    """Built-in tools to switch off. The names come from the profile, so no user's text reaches a CLI's settings."""
    disabled = [tool for name in setup.disabled_tools for tool in profile.tools_named(name)]
    forbidden = [tool for tool, need in profile.web_tools.items() if need not in setup.provider_tools]
    return list(dict.fromkeys(disabled + forbidden))


def has_shell(profile: Profile, setup: Setup) -> bool:
    """Of the tools that `shell` names, the first is the shell itself."""
    return set(profile.tools_named("shell")[:1]).isdisjoint(switched_off(profile, setup))


def disabled_mcp_tools(setup: Setup, server: str) -> list[str]:
    prefix = f"mcp__{server}__"
    return [n.removeprefix(prefix) for n in setup.disabled_tools if n.startswith(prefix) and _MCP_TOOL.fullmatch(n)]
