"""What a reply says that changes its price, besides its plain counts of tokens."""

from collections import Counter
from dataclasses import dataclass, field

from orchestrator.gateway.documents import Json, table, tables
from orchestrator.gateway.errors import printable
from orchestrator.settings.money import PaidTool

_ORDINARY = (
    *("", "auto", "default", "standard", "on_demand", "global"),
    *("unspecified", "traffic_type_unspecified", "not_available"),
)


@dataclass(slots=True)
class Extras:
    hour_cache_tokens: int = 0  # Of the cache writes.
    audio_tokens: int = 0  # Of the input.
    cached_audio_tokens: int = 0
    tools: Counter[PaidTool] = field(default_factory=Counter)  # Those that the provider ran.
    terms: dict[str, str] = field(default_factory=dict)  # Such as a service tier, unless it is the ordinary one.

    def of_anthropic_usage(self, usage: Json) -> None:
        self.hour_cache_tokens = count(usage.get("cache_creation"), "ephemeral_1h_input_tokens")
        if "server_tool_use" in usage:  # It leaves out searches that failed, which are free.
            self.tools["web_search"] = count(usage["server_tool_use"], "web_search_requests")
        for name in ("service_tier", "speed", "inference_geo"):
            self._term(name, usage.get(name))

    def of_anthropic_block(self, block: Json) -> None:
        if block.get("type") == "server_tool_use":
            self.tools["web_search"] += block.get("name") == "web_search"
            self.tools["code_execution"] += str(block.get("name")).endswith("code_execution")

    def of_openai(self, body: Json) -> None:
        """A response, a chat completion or a chunk of one."""
        self._term("service_tier", body.get("service_tier"))
        if details := table(body.get("usage")).get("prompt_tokens_details"):
            self.audio_tokens = count(details, "audio_tokens")

    def of_openai_item(self, item: Json) -> None:
        match item.get("type"):
            case "web_search_call" if table(item.get("action")).get("type", "search") == "search":
                self.tools["web_search"] += 1
            case "file_search_call":
                self.tools["file_search"] += 1
            case "code_interpreter_call" | "program":
                self.tools["code_execution"] += 1
            case "shell_call" if table(item.get("environment")).get("container_id"):
                self.tools["code_execution"] += 1

    def of_gemini(self, body: Json) -> None:
        for candidate in tables(body.get("candidates")):
            if isinstance(queries := table(candidate.get("groundingMetadata")).get("webSearchQueries"), list):
                self.tools["web_search"] = max(self.tools["web_search"], len(queries))
        if usage := table(body.get("usageMetadata")):
            self.audio_tokens = _audio(usage.get("promptTokensDetails"))
            self.cached_audio_tokens = _audio(usage.get("cacheTokensDetails"))
            traffic = str(usage.get("trafficType") or "").removeprefix("ON_DEMAND").lstrip("_")
            self._term("service_tier", usage.get("serviceTier") or traffic)

    def _term(self, name: str, value: object) -> None:
        if (word := printable(value or "", 40).lower()) not in _ORDINARY:
            self.terms[name] = word


def _audio(details: object) -> int:
    return sum(count(each, "tokenCount") for each in tables(details) if each.get("modality") == "AUDIO")


def count(holder: object, name: str) -> int:
    value = table(holder).get(name)
    return value if type(value) is int and 0 < value < 2**31 else 0
