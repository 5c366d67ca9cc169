"""A rule that names a tool which is not there would hold nothing, so it is refused. No I/O."""

from collections.abc import Iterable, Mapping, Sequence

from orchestrator.gateway.addresses import listed
from orchestrator.gateway.holds.rules import applying, for_each_server, is_mcp, mcp_hosts, origin_of, server_in, servers
from orchestrator.gateway.interface import Grant
from orchestrator.gateway.tools import DisabledTools, ToolSet, fold
from orchestrator.settings.approvals import ApprovalRule, OperatorRule


def unenforceable(rules: Sequence[ApprovalRule], grant: Grant) -> str | None:
    """Why one cannot be. The operator's are for many harnesses, so they may name what this one does not reach."""
    profile, policy = grant.profile, f"the egress policy '{grant.policy_name}'"
    assert profile
    unseen = (
        [fold(name) for name, place in mcp_hosts(grant).items() if listed(grant.policy.hosts, *place)] if rules else []
    )
    for rule in applying(rules, grant.base):
        is_general = isinstance(rule, OperatorRule)
        whose = "An approval rule of the operator's" if is_general else "An approval rule"
        limit = " The rule's `bases` can leave this base out." if is_general else ""
        in_replies = [*rule.commands, *(name for name in rule.tools if not _is_relayed(grant, name))]
        if in_replies and not profile.wire:
            return f"{whose} names {in_replies[0]}, but the gateway does not see the model of {grant.base}.{limit}"
        for name in rule.tools:
            if is_mcp(name):
                named = set(map(server_in, for_each_server(grant, name)))
                if not is_general and not named <= set(map(fold, servers(grant))):
                    return f"{whose} names {name}, but the harness's MCP servers are {', '.join(servers(grant))}."
                if named.intersection(unseen):
                    return f"{whose} names {name}, but a shell could call it unseen: it is in hosts of {policy}."
            elif not (meant := profile.tools_named(name)):
                known = ", ".join((*profile.tools, *profile.web_tools, "shell"))
                return f"{whose} names {name}, but {grant.base} has only {known} and mcp__SERVER__TOOL.{limit}"
            elif any(tool in grant.policy.provider_tools and tool in profile.hosted_tools for tool in meant):
                return f"{whose} names {name}, which the model's provider runs before the gateway sees the call."
        if rule.commands and not grant.shell_tools:
            return f"{whose} names commands, but the profile of {grant.base} has no tool or alias named shell."
        if rule.pushes and not is_general and grant.policy.hosts and not grant.policy.git:
            return f"{whose} names pushes, but {policy} inspects no git remote, and a push to its hosts is not seen."
        for origin in filter(None, map(origin_of, rule.writes)):
            is_open = listed(grant.policy.hosts, origin.host, origin.port)
            if origin not in grant.rules.origins and (is_open or not is_general):
                return f"{whose} names writes to {origin}, which {policy} does not inspect."
    return None


def _is_relayed(grant: Grant, name: str) -> bool:
    local = set(map(fold, grant.local_mcp))
    return is_mcp(name) and local.isdisjoint(map(server_in, for_each_server(grant, name)))


def missing(grant: Grant, names: Iterable[str], offered: Sequence[str], listed: Mapping[str, set[str]]) -> str | None:
    """`offered` are the tools of a turn's first model request, and `listed` those that remote servers have named."""
    known = [*offered, *(f"mcp__{server}__{tool}" for server, tools in listed.items() for tool in sorted(tools))]
    for name in names:
        has = (
            [] if name[5:].startswith("*") else list(filter(ToolSet(grant, [f"mcp__{server_in(name)}"]).covers, known))
        )
        if has and not any(map(ToolSet(grant, [name]).covers, has)) and not DisabledTools(grant).covers(name):
            return f"An approval rule names {name}, but that server has only {', '.join(dict.fromkeys(has))[:500]}."
    return None
