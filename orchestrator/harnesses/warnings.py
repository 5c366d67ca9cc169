"""What a harness may hold, since the protocol allows it, but will hardly do what its author meant."""

import difflib
from collections.abc import Iterator

from orchestrator.adapters import unblockable
from orchestrator.plugins import Bundle, cli_name, skills
from orchestrator.plugins.compose import RESERVED_SERVER
from orchestrator.plugins.documents import quote
from orchestrator.settings.bases import Profile


def about_skills(own: list[tuple[str, Bundle]]) -> Iterator[dict[str, str]]:
    for index, (name, bundle) in enumerate(own):
        if weakness := skills.weakness(bundle.contents[skills.FILE]):
            message = f"The {skills.FILE} of the skill {quote(name)} {weakness}, so the agent may not be offered it."
            yield {"param": f"skills.{index}", "message": message}


def about_tools(profile: Profile, disabled: list[str], servers: list[str]) -> Iterator[dict[str, str]]:
    tools = [*profile.tools, *profile.web_tools, *profile.tool_aliases]
    known = [RESERVED_SERVER, *map(cli_name, servers)]
    for index, name in enumerate(disabled):
        if unblockable(profile, [name]):
            problem = f"{profile.label} has no tool {quote(name)}, so the agent is only told not to use it."
            advice = _guess(name, tools) or f" Its tools are {', '.join(profile.tools)}." * bool(profile.tools)
            advice += " An MCP server's tool is written mcp__SERVER__TOOL." * bool(servers)
        elif name.startswith("mcp__") and (server := name.split("__")[1]) not in known:
            problem = f"The harness has no MCP server {quote(server)}, so {quote(name)} disables nothing."
            advice = _guess(server, known)
        else:
            continue
        yield {"param": f"disabled_tools.{index}", "message": problem + advice}


def _guess(name: str, known: list[str]) -> str:
    folded = {each.casefold(): each for each in known[:200]}
    near = difflib.get_close_matches(name[:64].casefold(), folded, n=1)
    return f" Did you mean {folded[near[0]]}?" if near else ""
