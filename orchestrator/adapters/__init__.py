"""Adapters between the server and each harness CLI. None does I/O."""

from typing import Any

from orchestrator.adapters.acp import Acp
from orchestrator.adapters.claude_code import ClaudeCode
from orchestrator.adapters.codex import Codex
from orchestrator.adapters.interface import Adapter
from orchestrator.adapters.one_shot import OneShot
from orchestrator.adapters.tools import blocked_names, has_shell, unblockable
from orchestrator.settings.bases import Profile

__all__ = ["blocked_names", "has_shell", "load_adapter", "new_adapter", "unblockable"]

_ADAPTERS: dict[str, type[Adapter]] = {"claude-code": ClaudeCode, "codex": Codex, "acp": Acp, "one-shot": OneShot}


def new_adapter(profile: Profile) -> Adapter:
    return _ADAPTERS[profile.adapter]()


def load_adapter(profile: Profile, state: dict[str, Any]) -> Adapter:
    """The adapter whose `model_dump(mode="json")` gave `state`."""
    return _ADAPTERS[profile.adapter].model_validate(state)
