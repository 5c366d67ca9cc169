"""A harness as clients write it: snake_case, or camelCase as it was read. Unknown fields are refused."""

from itertools import islice
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, field_validator, model_validator
from pydantic.alias_generators import to_camel

from orchestrator.protocol.task import Count
from orchestrator.protocol.validation import parse, web_url
from orchestrator.settings.providers import Effort

MAX_HEADERS = 100
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
HeaderName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")]
HeaderValue = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[\t -~]*$", max_length=16384)]
_IdentityPart = Annotated[Name, StringConstraints(pattern=r"^[^\x00-\x1f\x7f<>]*$")]


def _few_headers(headers: Any) -> Any:
    if isinstance(headers, dict) and len(headers) > MAX_HEADERS:
        raise ValueError(f"it may have at most {MAX_HEADERS} entries")
    return headers


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    read_only: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _as_written(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        written = {key: item for key, item in value.items() if key not in cls.read_only}
        for name in cls.model_fields:
            if (camel := to_camel(name)) != name and camel in written:
                written.setdefault(name, written.pop(camel))
        # Only the first error is shown, and pydantic would make one for each unknown field.
        unknown = dict.fromkeys(islice((key for key in written if key not in cls.model_fields), 1))
        return {key: written[key] for key in cls.model_fields if written.get(key) is not None} | unknown


class McpServerWrite(_Strict):
    name: Name
    url: Annotated[str, StringConstraints(strip_whitespace=True, max_length=4096)]
    transport: Literal["http", "sse"] = "http"
    enabled: bool = True
    headers: Annotated[dict[HeaderName, HeaderValue], BeforeValidator(_few_headers)] | None = None
    auth: HeaderValue | None = None
    fumehood_credentials: list[str] = Field(
        default=[], max_length=2
    )  # On a read, which of `auth` and `headers` are stored.

    @field_validator("url")
    @classmethod
    def _is_remote(cls, url: str) -> str:
        return web_url(url, "credentials belong in auth or headers, where they are kept secret")


class SkillWrite(_Strict):
    name: Name
    enabled: bool = True
    files: list[Any] | None = None
    content: str | None = None
    blob: str | None = None


class PluginWrite(_Strict):
    read_only = ("manifest", "mcpServers", "mcp_servers", "skills", "skipped")

    name: str | None = None
    enabled: bool = True
    files: list[Any] | None = None
    blob: str | None = None


class GitIdentity(_Strict):
    name: _IdentityPart = "Fumehood agent"
    email: _IdentityPart = "agent@fumehood.invalid"


class HarnessWrite(_Strict):
    read_only = ("id", "object", "createdAt", "created_at", "baseLabel", "base_label")

    name: Annotated[str, StringConstraints(max_length=200)] = ""
    base: str | None = None
    default_model: str = ""
    reasoning_effort: Effort | None = None
    system_prompt: Annotated[str, StringConstraints(max_length=1_000_000)] = ""
    mcp_servers: list[McpServerWrite] = Field(default=[], max_length=100)
    skills: list[SkillWrite] = Field(default=[], max_length=500)
    plugins: list[PluginWrite] = Field(default=[], max_length=100)
    disabled_tools: list[Name] = Field(default=[], max_length=1000)
    max_step: Count | None = None
    timeout_seconds: Count | None = None
    environment: str = ""
    fumehood_helper_models: list[Name] = Field(default=[], max_length=20)
    fumehood_egress: str = ""
    fumehood_git_identity: GitIdentity = GitIdentity()
    fumehood_project_instructions: bool = True


def read_harness(body: Any) -> HarnessWrite:
    known = [name for model in (HarnessWrite, McpServerWrite, SkillWrite) for name in model.model_fields]
    return parse(HarnessWrite, body, status=422, known=known)
