"""A harness as clients read it, with its skills and plugins."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from orchestrator.protocol.answers.common import Json, Many, Milliseconds
from orchestrator.protocol.task import Count
from orchestrator.settings.providers import Effort


class PackageFile(TypedDict):
    """It has either `content` or `content_b64`."""

    path: str
    content: NotRequired[str]
    content_b64: NotRequired[str]


class Package(TypedDict):
    files: list[PackageFile]


class Skipped(TypedDict):
    path: str
    reason: str


class Plugin(TypedDict):
    name: str
    enabled: bool
    blob: NotRequired[str]
    files: NotRequired[list[PackageFile]]
    manifest: Json
    mcpServers: list[Json]
    skills: list[Json]
    skipped: list[Skipped]


class PluginChoice(TypedDict):
    name: str
    description: str


class Conversion(TypedDict):
    """A marketplace of several gives no plugin until one of `choices` is asked for."""

    plugin: Plugin | None
    choices: list[PluginChoice]


class HarnessWarning(TypedDict):
    param: str
    message: str


class McpServer(TypedDict):
    name: str
    url: str
    transport: Literal["http", "sse"]
    enabled: bool
    fumehood_credentials: NotRequired[list[str]]


class Skill(TypedDict):
    name: str
    enabled: bool
    blob: str


class Committer(TypedDict):
    name: str
    email: str


class StoredApprovalRule(TypedDict):
    tools: list[str]
    commands: list[str]
    pushes: list[str]
    writes: list[str]
    other_person: bool
    expire_seconds: int


class Harness(TypedDict):
    id: str
    object: Literal["harness"]
    name: str
    base: str
    baseLabel: str
    defaultModel: str
    fumehood_inherited_model: NotRequired[str]  # `defaultModel`, if that is only its base's.
    reasoningEffort: NotRequired[Effort]
    systemPrompt: str
    mcpServers: list[McpServer]
    skills: list[Skill]
    plugins: list[Plugin]
    disabledTools: list[str]
    maxStep: Count | None
    timeoutSeconds: Count | None
    environment: str
    fumehood_helper_models: list[str]
    fumehood_egress: str
    fumehood_git_identity: Committer
    fumehood_project_instructions: bool
    fumehood_approvals: list[StoredApprovalRule]
    fumehood_warnings: NotRequired[list[HarnessWarning]]
    createdAt: Milliseconds


class HarnessList(TypedDict):
    harnesses: Many[Harness]
