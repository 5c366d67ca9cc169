"""A harness as clients write it: snake_case, or camelCase as it was read. Unknown fields are refused."""

from itertools import islice
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, field_validator, model_validator
from pydantic.alias_generators import to_camel

from orchestrator.protocol.answers.harnesses import PackageFile
from orchestrator.protocol.task import Count
from orchestrator.protocol.validation import DescribedAs, parse, web_url
from orchestrator.settings.approvals import ApprovalRule, ApprovalRules
from orchestrator.settings.providers import Effort

MAX_HEADERS = 100
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
HeaderName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")]
HeaderValue = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[\t -~]*$", max_length=16384)]
_IdentityPart = Annotated[Name, StringConstraints(pattern=r"^[^\x00-\x1f\x7f<>]*$")]
_Files = Annotated[list[Any], DescribedAs(list[PackageFile])]


def _few_headers(headers: Any) -> Any:
    if isinstance(headers, dict) and len(headers) > MAX_HEADERS:
        raise ValueError(f"it may have at most {MAX_HEADERS} entries")
    return headers


def _describe_as_written(schema: dict[str, Any]) -> None:
    """Null stands for absent, and a field has a second spelling that the schema does not list."""
    del schema["additionalProperties"]
    null = {"type": "null"}
    for name, field in schema["properties"].items():
        if name not in schema.get("required", ()) and null not in field.get("anyOf", ()):
            notes = {key: field.pop(key) for key in ("default", "description", "examples") if key in field}
            schema["properties"][name] = {"anyOf": [field, null], **notes}


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", json_schema_extra=_describe_as_written)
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
    headers: Annotated[dict[HeaderName, HeaderValue], BeforeValidator(_few_headers)] | None = Field(
        default=None, description="Never read back."
    )
    auth: HeaderValue | None = Field(default=None, description="A bearer token. Never read back.")
    fumehood_credentials: list[str] = Field(
        default=[], max_length=2, description="As read: which of `auth` and `headers` are stored."
    )

    @field_validator("url")
    @classmethod
    def _is_remote(cls, url: str) -> str:
        return web_url(url, "credentials belong in auth or headers, where they are kept secret")


class SkillWrite(_Strict):
    name: Name
    enabled: bool = True
    files: _Files | None = None
    content: str | None = Field(default=None, description="A lone SKILL.md.")
    blob: str | None = None


class PluginWrite(_Strict):
    read_only = ("manifest", "mcpServers", "mcp_servers", "skills", "skipped")

    name: str | None = None
    enabled: bool = True
    files: _Files | None = None
    blob: str | None = None


class GitIdentity(_Strict):
    name: _IdentityPart = "Fumehood agent"
    email: _IdentityPart = "agent@fumehood.invalid"


class HarnessWrite(_Strict):
    """A harness as it was read is accepted too, in camelCase. Any other field is refused."""

    read_only = ("id", "object", "createdAt", "created_at", "baseLabel", "base_label", "fumehood_warnings")

    name: Annotated[str, StringConstraints(max_length=200)] = Field(default="", examples=["Reviewer"])
    base: str | None = Field(
        default=None, description="Required to create a harness, and never changed.", examples=["claude-code"]
    )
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
    fumehood_egress: str = Field(default="", description="An egress policy that the tenant was granted.")
    fumehood_git_identity: GitIdentity = GitIdentity()
    fumehood_project_instructions: bool = True
    fumehood_approvals: ApprovalRules = Field(default=[], description="What needs a person's yes.")


def read_harness(body: Any) -> HarnessWrite:
    known = [name for model in (HarnessWrite, McpServerWrite, SkillWrite, ApprovalRule) for name in model.model_fields]
    return parse(HarnessWrite, body, status=422, known=known)
