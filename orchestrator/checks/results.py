"""Nothing that the model saw or began is lost unsaid. Each has a session of its own."""

from collections.abc import Callable

from orchestrator.checks.subject import Subject

BEHAVIOURS: dict[str, Callable[[Subject], None]] = {}
