"""One module for each provider API: what may be sent, and how to read the reply. No I/O."""

import re
from collections.abc import Mapping
from typing import Protocol

from orchestrator.gateway.documents import Json
from orchestrator.gateway.wires import anthropic, chat, gemini, responses
from orchestrator.gateway.wires.reply import Reply
from orchestrator.gateway.wires.screen import Route, Screen
from orchestrator.settings.providers import Effort, Provider
from orchestrator.settings.section import Wire


class WireRules(Protocol):
    TOOL_NAME: re.Pattern[str]
    OPTIONAL: tuple[str, ...]  # The fields that a request can do without, if its provider refuses them.

    def route(self, target: str) -> Route | None: ...

    def url(self, base_url: str, route: Route) -> str: ...

    def headers(self, sent: Mapping[str, str], key: str, provider: Provider) -> dict[str, str]: ...

    def check(self, body: Json, route: Route, screen: Screen) -> Json:
        """The request as it may be forwarded. Raises `Reject`."""

    def output_cap(self, body: Json) -> tuple[int | None, int]:
        """The cap that the request asks for, and the least that the provider would take for it."""

    def clamp(self, body: Json, cap: int) -> None: ...

    def set_effort(self, body: Json, effort: Effort) -> None: ...

    def error(self, status: int, message: str) -> Json: ...

    def reply(self) -> Reply: ...


WIRES: dict[Wire, WireRules] = {"anthropic": anthropic, "responses": responses, "chat": chat, "gemini": gemini}
