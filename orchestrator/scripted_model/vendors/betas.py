"""Anthropic's betas: which exist, and what a request may hold only with one."""

import re

from orchestrator.scripted_model import shapes
from orchestrator.scripted_model.refusal import Refusal

# Claude Code sends these to Anthropic itself, and the SDK does not list them. They are in the CLI's binary.
CLAUDE_CODE = (
    *("claude-code-20250219", "effort-2025-11-24", "prompt-caching-scope-2026-01-05", "per-turn-control-2026-07-01"),
    *("redact-thinking-2026-02-12", "structured-outputs-2025-12-15", "mid-conversation-system-2026-04-07"),
    *("advanced-tool-use-2025-11-20", "token-counting-2024-11-01", "web-search-2025-03-05"),
    *("extended-cache-ttl-2025-04-11", "cache-diagnosis-2026-04-07", "claude-code-side-query-2026-09-29"),
    *("tool-search-tool-2025-10-19", "fine-grained-tool-streaming-2025-05-14"),
)
_THINKING = ("BetaThinkingConfigEnabledParam", "BetaThinkingConfigAdaptiveParam")
# The parts of shapes.json that each beta opens, by its name without the date.
OPENS = {
    "context-management": ("anthropic.context_management", "anthropic count.context_management"),
    "mcp-client": ("anthropic.mcp_servers", "anthropic count.mcp_servers", "BetaMCPToolsetParam"),
    "compact": ("anthropic.compaction", "BetaCompactionBlockParam"),
    "server-side-fallback": ("anthropic.fallbacks",),
    "message-threads": ("anthropic.thread",),
    "task-budgets": ("BetaOutputConfigParam.task_budget",),
    "mid-conversation-tool-changes": ("BetaRequestToolAdditionBlockParam", "BetaRequestToolRemovalBlockParam"),
    "inline-tools": (
        *("BetaRequestToolAdditionBlockParam", "BetaRequestToolRemovalBlockParam"),
        "BetaToolChangeToolDefinitionParam",
    ),
    "mid-conversation-system-clear-at": ("BetaSystemMessageParam.clear_at",),
    "mid-conversation-output-config": ("BetaSystemMessageParam.output_config",),
    "per-turn-control": ("BetaSystemMessageParam.output_config",),
    "thinking-binding-controls": tuple(f"{kind}.block_binding" for kind in _THINKING),
    "thinking-display-updates": tuple(f"{kind}.display=updates" for kind in _THINKING),
    "thinking-display-titles": tuple(f"{kind}.display=titles" for kind in _THINKING),
}


def withheld(header: str) -> set[str]:
    """What a request with this `anthropic-beta` header may not use."""
    sent = [beta.strip() for beta in header.split(",") if beta.strip()]
    if unknown := [f"`{beta}`" for beta in sent if beta not in (*shapes.table()["betas"], *CLAUDE_CODE)]:
        advice = "Please consult our documentation at platform.claude.com/docs or try again without the header."
        raise Refusal(400, f"Unexpected value(s) {', '.join(unknown)} for the `anthropic-beta` header. {advice}")
    opened = {part for beta in sent for part in OPENS.get(re.sub(r"[-\d]+$", "", beta), ())}
    return {part for parts in OPENS.values() for part in parts} - opened
