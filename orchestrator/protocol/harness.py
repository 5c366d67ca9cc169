"""A harness as clients write it: snake_case, or camelCase as it was read. Unknown fields are refused."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StringConstraints, field_validator, model_validator

from orchestrator.protocol.answers.harnesses import PackageFile
from orchestrator.protocol.task import Count
from orchestrator.protocol.validation import DescribedAs, parse, web_url
from orchestrator.protocol.written import Written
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


class McpServerWrite(Written):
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


class SkillWrite(Written):
    name: Name
    enabled: bool = True
    files: _Files | None = None
    content: str | None = Field(default=None, description="A lone SKILL.md.")
    blob: str | None = None


class PluginWrite(Written):
    read_only = ("manifest", "mcpServers", "mcp_servers", "skills", "skipped")

    name: str | None = None
    enabled: bool = True
    files: _Files | None = None
    blob: str | None = None


class GitIdentity(Written):
    name: _IdentityPart = "Fumehood agent"
    email: _IdentityPart = "agent@fumehood.invalid"


class HarnessWrite(Written):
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
    fumehood_inherited_model: str = Field(default="", description="As read. A `default_model` equal to it is unset.")

    @model_validator(mode="after")
    def _keeps_following_its_base(self) -> Self:
        if self.default_model == self.fumehood_inherited_model:
            self.default_model = ""
        return self


def read_harness(body: Any) -> HarnessWrite:
    known = [name for model in (HarnessWrite, McpServerWrite, SkillWrite, ApprovalRule) for name in model.model_fields]
    return parse(HarnessWrite, body, status=422, known=known)
