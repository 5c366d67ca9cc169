"""From a stored harness to all that a sandbox needs: the CLI's set-up, its files, and what it may reach."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import partial

from orchestrator import gateway, plugins
from orchestrator.adapters import blocked_names, has_shell, templates, unblockable
from orchestrator.adapters.interface import McpServer, Setup
from orchestrator.gateway.interface import Grant, McpRoute, SealedCredentials
from orchestrator.gateway.origins.keeper import AuthorityKeeper
from orchestrator.harnesses import shell, vendors
from orchestrator.harnesses.catalog import Catalog
from orchestrator.harnesses.config import HarnessConfig, config_of
from orchestrator.harnesses.mounting import Mounted
from orchestrator.plugins.compose import LAUNCHER_ENVIRONMENT, launcher_command
from orchestrator.pool.blueprint import Blueprint
from orchestrator.protocol.errors import UhpError
from orchestrator.settings.bases import Profile
from orchestrator.settings.server import Settings
from orchestrator.settings.tenants import DEFAULT_POLICY
from orchestrator.store.blobs import Blobs
from orchestrator.store.tables import HarnessRow
from sandbox_agent import layout


@dataclass(frozen=True)
class HarnessBlueprint(Blueprint):
    """With what a turn has to know of its harness."""

    config: HarnessConfig
    refused_servers: dict[str, str]  # Name to reason.
    instructed_tools: list[str]  # Disabled, but only by an instruction.
    environment: Mounted | None


def _files(
    blobs: Blobs, config: HarnessConfig, profile: Profile, setup: Setup, grant: Grant, environment: Mounted | None
) -> dict[str, tuple[bytes, int]]:
    skills = {skill.name: skill.bundle.load(blobs) for skill in config.skills if skill.enabled}
    packages = [(stored.plugin, stored.bundle.load(blobs)) for stored in config.plugins if stored.enabled]
    skills_dir = f"{layout.HOME}/{profile.skills_dir}"
    files = plugins.materialise(skills, packages, skills_dir, profile.skill_naming)
    off = None if setup.project_instructions else profile.without_instructions
    if off and off.skills_list and setup.has_skills:
        files[f"{layout.HOME}/{off.skills_list}"] = (_skills_list(skills_dir, files), 0o644)
    files |= shell.files(grant, config.git_identity, environment)
    variables = shell.server_variables(grant, environment)
    return files | {LAUNCHER_ENVIRONMENT: (json.dumps(variables).encode(), 0o644)}


def _skills_list(skills_dir: str, files: dict[str, tuple[bytes, int]]) -> bytes:
    entries = [b"You have these skills. When a task fits one's description, read its file and follow it."]
    for path, (content, _) in files.items():
        if path.removeprefix(f"{skills_dir}/").split("/")[1:] == ["SKILL.md"]:
            frontmatter = content.removeprefix(b"---\n").partition(b"\n---\n")[0]
            entries.append(b"file: %s\n%s" % (path.encode(), frontmatter))
    return b"\n\n".join(entries)


class Blueprints:
    def __init__(self, settings: Settings, blobs: Blobs, catalog: Catalog, authority: AuthorityKeeper) -> None:
        self._settings = settings
        self._blobs = blobs
        self._catalog = catalog
        self._authority = authority

    def of(self, row: HarnessRow, environment: Mounted | None = None, model: str | None = None) -> HarnessBlueprint:
        """`model` is the turn's. It changes the result only if a CLI that starts on the default cannot switch to it."""
        if problem := self._catalog.image_problem(row.base):
            raise UhpError("harness_unavailable", problem)
        config, profile = config_of(row), self._catalog.profiles[row.base]
        if not (config.project_instructions or profile.can_ignore_instructions):
            raise UhpError("harness_unavailable", f"{row.base} can no longer ignore a project's instructions.")
        enabled = [stored.plugin for stored in config.plugins if stored.enabled]
        local = [
            plugins.cli_name(server["name"])
            for plugin in enabled
            for server in plugin.mcp_servers
            if server["transport"] == "stdio"
        ]
        declared = {name: offer.model for name, offer in self._catalog.models(row.tenant, row.base).items() if offer}
        models = tuple(declared)
        grant = self._grant(row, config, profile)
        grant = replace(grant, local_mcp=frozenset(local), models=models, memory_access=row.memory_access)
        refused = {name: why for name in grant.mcp if (why := gateway.mcp_refusal(grant, name))}
        remote = [name for name in grant.mcp if name not in refused]
        if "remote_mcp" not in profile.unsupported:
            remote.append(gateway.ASK_SERVER)
        instructed = unblockable(profile, config.disabled_tools)
        prohibition = f"Never use these tools: {', '.join(instructed)}." if instructed else ""
        setup = Setup(
            model=config.default_model or self._catalog.default_model(row.tenant, row.base),
            models=models,
            helper_models=tuple(name for name in config.helper_models if name in declared),
            declared=declared,
            system_prompt="\n\n".join(filter(None, (config.system_prompt, prohibition))),
            mcp_servers=(
                *(McpServer(name, "http", gateway.mcp_url(name)) for name in remote),
                *(
                    McpServer(name, "stdio", command=shell.server_command(launcher_command(name), environment))
                    for name in local
                ),
            ),
            disabled_tools=tuple(config.disabled_tools),
            has_skills=any(skill.enabled for skill in config.skills) or any(plugin.skills for plugin in enabled),
            skill_plugins=tuple(plugin.name for plugin in enabled if plugin.skills),
            provider_tools=grant.policy.provider_tools,
            project_instructions=config.project_instructions,
            env=shell.variables(grant, environment),
        )
        if model and model in declared and not templates.suits(profile, setup, model):
            setup = replace(setup, model=model)
        image = self._catalog.images[row.base].id
        mount = environment and environment.key
        trust = grant.authority and (grant.authority.fingerprint, sorted(grant.rules.origins), bool(grant.policy.hosts))
        facts = (row.id, row.etag, image, setup, profile, mount, trust, row.memory_access)
        fingerprint = hashlib.sha256(repr(facts).encode()).hexdigest()
        return HarnessBlueprint(
            row.tenant,
            row.id,
            row.etag,
            row.base,
            image,
            fingerprint,
            profile,
            setup,
            grant,
            environment.mount(self._blobs) if environment else None,
            shell.cli_command((), has_shell=has_shell(profile, setup)),
            partial(_files, self._blobs, config, profile, setup, grant, environment),
            config,
            refused,
            instructed,
            environment,
        )

    def _grant(self, row: HarnessRow, config: HarnessConfig, profile: Profile) -> Grant:
        policy = config.egress or DEFAULT_POLICY
        if policy not in self._settings.tenants[row.tenant].policies:
            raise UhpError("insufficient_scope", f"This tenant no longer has the harness's egress policy, {policy}.")
        routes = {}
        for server in config.mcp_servers:
            if server.enabled:
                sealed = SealedCredentials(row.sealed_credentials, server.name)
                routes[plugins.cli_name(server.name)] = McpRoute(server.url, server.transport, {}, sealed)
        for stored in config.plugins:
            for entry in stored.plugin.mcp_servers if stored.enabled else ():
                if entry["transport"] != "stdio":
                    route = McpRoute(entry["url"], entry["transport"], entry.get("headers", {}))
                    routes[plugins.cli_name(entry["name"])] = route
        blocked = frozenset(blocked_names(profile, config.disabled_tools))
        egress = vendors.egress_of(self._settings, policy, row.base, row.tenant)
        authority = self._authority.for_policy(egress)
        return Grant(row.tenant, policy, egress, routes, blocked, authority=authority, base=row.base, profile=profile)
