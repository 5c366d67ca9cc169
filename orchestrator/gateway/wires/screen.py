"""The policy that all wires apply to a request."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from orchestrator.gateway.advice import to_list
from orchestrator.gateway.documents import Json
from orchestrator.gateway.errors import Reject, printable
from orchestrator.gateway.interface import Decision, Grant, Input
from orchestrator.gateway.tools import DisabledTools
from orchestrator.gateway.wires.names import ToolNames

BYTES_PER_TOKEN = 4
TOKENS_PER_MEDIA = 1600  # About what a full-size image costs.
FRAMING_TOKENS = 4096  # For the text with which a provider introduces tools.
LARGEST_WINDOW = 1 << 20  # Taken for a model that declares none.
HOSTED = ("web_search", "web_fetch", "hosted_mcp", "code_execution", "stored_files")


@dataclass(frozen=True, slots=True)
class Route:
    target: str
    kind: Literal["generate", "compact", "count"] = "generate"
    model: str | None = None  # If the path names it.

    def on(self, model: str) -> "Route":
        return replace(self, target=self.target.replace(f"/{self.model}:", f"/{model}:")) if self.model else self


class Denied(Reject):
    def __init__(self, target: str, reason: str, advice: str = "") -> None:
        super().__init__(400, reason)
        self.decision = Decision("provider", target, False, reason, advice)


class Screen:
    """The checks on one request, and what they found."""

    def __init__(self, grant: Grant, model: str, names: ToolNames, extra_fields: Collection[str] = ()) -> None:
        self.names = names
        self.disabled = DisabledTools(grant)
        self.has_tools = True
        self.dropped: list[str] = []
        self.offered: list[str] = []  # The tools that the CLI runs.
        self._grant = grant
        self._model = model
        self._extra_fields = extra_fields
        self._removed: dict[str, Denied] = {}
        self._has_own_tool = False
        self._media_bytes = self._media_count = 0

    def model(self, name: object) -> None:
        if name != self._model:
            where = "is not one of its harness's fumehood_helper_models"
            raise Denied("model", f"this turn runs on the model '{self._model}', and '{printable(name)}' {where}")

    def allows(self, feature: str) -> bool:
        return feature in self._grant.policy.provider_tools and not self.disabled.covers_feature(feature)

    def denial(self, feature: str) -> Denied:
        """`feature` is a name from `provider_tools`, or a part of the request that no policy allows."""
        feature = printable(feature, 60)
        if feature in self._grant.policy.provider_tools:
            return Denied(feature, f"the tool {feature} is disabled for this harness")
        if feature in (*HOSTED, "url_images"):
            policy = self._grant.policy_name
            reason = f"{feature} is not in provider_tools of the egress policy '{policy}'"
            return Denied(feature, reason, to_list(self._grant, "provider_tools", feature))
        return Denied(feature, f"the gateway does not relay {feature}")

    def require(self, feature: str) -> None:
        if not self.allows(feature):
            raise self.denial(feature)

    def hosted_history(self, kind: str) -> None:
        """The record of a call that the provider ran. It runs nothing unless the tool is declared too."""
        if not any(map(self.allows, HOSTED)):
            raise self.denial(f"content of type '{kind}'")

    def fields(self, body: Json, safe: Collection[str], guarded: Mapping[str, str | None]) -> Json:
        """Keeps safe fields and drops unknown ones. A guarded one needs its feature, or is refused outright."""
        kept = {}
        for name, value in body.items():
            if name in guarded:
                if value not in (None, False, [], ""):
                    self.require(guarded[name] or f"the field '{name}'")
                    kept[name] = value
            elif name in safe or name in self._extra_fields:
                kept[name] = value
            else:
                self.dropped.append(name)
        return kept

    def own_tool(self, tool: Json, namespace: str = "", unnamed: str = "") -> bool:
        """Whether to keep a tool that the CLI runs. Gives it a name that the provider takes."""
        self._has_own_tool = True
        is_disabled = self.disabled.covers(name := tool.get("name", unnamed), namespace)
        self.offered.append(f"{namespace.rstrip('_')}__{name}" if namespace else str(name))
        self.names.fit(tool)
        return self.has_tools and not is_disabled

    def hosted_tool(self, feature: str) -> bool:
        """Whether to keep a tool that the provider runs."""
        if self.allows(feature):
            self._has_own_tool = True
            return self.has_tools
        self._removed.setdefault(feature, self.denial(feature))
        return False

    def finish(self) -> list[Decision]:
        """The denials to report. A request made only for a hosted tool is refused: the model would invent a result."""
        if self._removed and not self._has_own_tool:
            raise next(iter(self._removed.values()))
        # Codex offers web search on every call, whether or not anyone wants it.
        return [denied.decision for feature, denied in self._removed.items() if feature != "web_search"][:8]

    def inline(self, data: object) -> None:
        if isinstance(data, str):
            self._media_bytes += len(data)
            self._media_count += 1

    def media_url(self, url: object) -> None:
        if isinstance(url, str) and url.startswith("data:"):
            self.inline(url)
        elif url is not None:
            self.require("url_images")

    def references(self, part: Json) -> None:
        """OpenAI's ways to name media. Compatible servers go by these keys whatever the part's type says."""
        for key, value in part.items():
            if key.endswith("_url"):
                self.media_url(value.get("url") if isinstance(value, dict) else value)
            elif key == "file_id" and value is not None:
                self.require("stored_files")
            elif key == "file_data":
                check = self.media_url if ":" in str(value)[:16] else self.inline  # Some gateways fetch a URL here.
                check(value)

    def input_tokens(self, size: int, context_window: int | None) -> Input:
        """No token is shorter than a byte. Media, and what a provider's tool brings in, can fill the window."""
        likely = max(size - self._media_bytes, 0) // BYTES_PER_TOKEN + self._media_count * TOKENS_PER_MEDIA + 1
        is_open = self._media_count or self._grant.policy.provider_tools
        most = max(size, LARGEST_WINDOW) if is_open else size + FRAMING_TOKENS
        return Input(likely, max(likely, min(most, context_window or most)))


def one(value: object, where: str) -> Json:
    if not isinstance(value, dict):
        raise Reject(400, f"{where} must be an object")
    return value


def many(value: object, where: str) -> list[Json]:
    if value is None:
        return []
    if not isinstance(value, list):
        raise Reject(400, f"{where} must be a list")
    for item in value:
        if not isinstance(item, dict):
            raise Reject(400, f"each entry of {where} must be an object")
    return value


def parts(value: object, where: str) -> list[Json]:
    return [] if isinstance(value, str) else many(value, where)


def kind_of(item: Json, default: str = "") -> str:
    kind = item.get("type")
    if kind is not None and not isinstance(kind, str):
        raise Reject(400, "type must be a string")
    return kind or default


def whole_number(holder: Json, name: str) -> int | None:
    value = holder.get(name)
    if value is not None and (type(value) is not int or not 0 <= value < 2**31):
        raise Reject(400, f"{name} must be a whole number")
    return value


def by_prefix(kind: str, features: Mapping[str, str]) -> str:
    return next((name for prefix, name in features.items() if kind.startswith(prefix)), f"tools of type '{kind}'")
