"""A base: one harness CLI, as an image plus a profile."""

from typing import Literal

from orchestrator.settings.section import Section, Wire


class Profile(Section):
    label: str
    adapter: Literal["claude-code", "codex", "acp"]
    wire: Wire
    image: str
    saved: tuple[str, ...]  # Folders under the home folder that hold the conversation.
    skills_dir: str  # Under the home folder.
    default_model: str | None = None  # Used if a provider serves it; otherwise the first model that is served.
