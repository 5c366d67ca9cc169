"""A harness as it is stored, and as it is read."""

from typing import Any

from pydantic import BaseModel

from orchestrator.plugins import Bundle, Plugin
from orchestrator.protocol.harness import GitIdentity
from orchestrator.settings.approvals import ApprovalRule
from orchestrator.settings.providers import Effort
from orchestrator.store.blobs import Blobs
from orchestrator.store.tables import HarnessRow

Json = dict[str, Any]


class StoredBundle(BaseModel, frozen=True):
    owner: str
    blob: str
    size: int

    @property
    def handle(self) -> str:
        return f"{self.owner}.{self.blob}"

    def load(self, blobs: Blobs) -> Bundle:
        return Bundle.load(blobs.get(self.owner, self.blob, 0, self.size))


class StoredServer(BaseModel):
    name: str
    url: str
    transport: str
    enabled: bool
    fumehood_credentials: list[str] = []  # Their values are sealed in the row.


class StoredSkill(BaseModel):
    name: str
    enabled: bool
    bundle: StoredBundle


class StoredPlugin(BaseModel):
    plugin: Plugin
    enabled: bool
    bundle: StoredBundle


class HarnessConfig(BaseModel):
    name: str
    default_model: str = ""
    reasoning_effort: Effort | None = None
    helper_models: list[str] = []
    system_prompt: str = ""
    mcp_servers: list[StoredServer] = []
    skills: list[StoredSkill] = []
    plugins: list[StoredPlugin] = []
    disabled_tools: list[str] = []
    max_step: int | None = None
    timeout_seconds: int | None = None
    egress: str = ""
    environment: str = ""
    git_identity: GitIdentity = GitIdentity()
    project_instructions: bool = True
    approvals: list[ApprovalRule] = []
    warnings: list[dict[str, str]] = []  # What was saved, and will not work as it seems meant to.

    @property
    def bundles(self) -> dict[str, int]:
        """The size of each, by the name of its blob."""
        stored = [skill.bundle for skill in self.skills] + [plugin.bundle for plugin in self.plugins]
        return {bundle.blob: bundle.size for bundle in stored}


def config_of(row: HarnessRow) -> HarnessConfig:
    return HarnessConfig.model_validate(row.config)


def harness_json(row: HarnessRow, base_label: str, base_model: str) -> Json:
    config = config_of(row)
    return {
        "id": row.id,
        "object": "harness",
        "name": config.name,
        "base": row.base,
        "baseLabel": base_label,
        "defaultModel": config.default_model or base_model,
        **({} if config.default_model else {"fumehood_inherited_model": base_model}),
        **({"reasoningEffort": config.reasoning_effort} if config.reasoning_effort else {}),
        "systemPrompt": config.system_prompt,
        "mcpServers": [server.model_dump(exclude_defaults=True) for server in config.mcp_servers],
        "skills": [{"name": s.name, "enabled": s.enabled, "blob": s.bundle.handle} for s in config.skills],
        "plugins": [
            {
                "name": stored.plugin.name,
                "enabled": stored.enabled,
                "blob": stored.bundle.handle,
                "manifest": stored.plugin.manifest,
                "mcpServers": stored.plugin.mcp_servers,
                "skills": stored.plugin.skills,
                "skipped": stored.plugin.skipped,
            }
            for stored in config.plugins
        ],
        "disabledTools": config.disabled_tools,
        "maxStep": config.max_step,
        "timeoutSeconds": config.timeout_seconds,
        "environment": config.environment,
        "fumehood_helper_models": config.helper_models,
        "fumehood_egress": config.egress,
        "fumehood_git_identity": config.git_identity.model_dump(),
        "fumehood_project_instructions": config.project_instructions,
        "fumehood_approvals": [rule.model_dump() for rule in config.approvals],
        **({"fumehood_warnings": config.warnings} if config.warnings else {}),
        "createdAt": row.created_at_ms,
    }
