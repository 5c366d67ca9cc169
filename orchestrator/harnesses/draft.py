"""Checks a client's harness in full, and only then stores its skills and plugins. These calls block."""

from typing import Any

from orchestrator import plugins
from orchestrator.gateway.interface import Grant
from orchestrator.harnesses import warnings
from orchestrator.harnesses.catalog import Catalog
from orchestrator.harnesses.config import (
    HarnessConfig,
    StoredBundle,
    StoredPlugin,
    StoredServer,
    StoredSkill,
    config_of,
)
from orchestrator.harnesses.mounting import find_environment
from orchestrator.harnesses.policies import require_enforceable, require_policy
from orchestrator.plugins import Bundle, Plugin
from orchestrator.protocol import parsing
from orchestrator.protocol.errors import UhpError, too_large
from orchestrator.protocol.harness import HarnessWrite, McpServerWrite, PluginWrite, SkillWrite
from orchestrator.protocol.validation import invalid
from orchestrator.settings.server import Settings
from orchestrator.settings.tenants import DEFAULT_POLICY
from orchestrator.store import harnesses
from orchestrator.store.site import Store
from orchestrator.store.tables import HarnessRow

MAX_DESCRIBED_VALUES = 100_000


class HarnessDraft:
    def __init__(
        self, settings: Settings, store: Store, catalog: Catalog, row: HarnessRow, write: HarnessWrite
    ) -> None:
        """`row` is the harness as it stands, with no config if it is new. Raises `UhpError`."""
        self._settings = settings
        self._store = store
        self._row = row
        self._write = write
        self._before = config_of(row) if row.config else HarnessConfig(name="")
        self._kept: dict[int, StoredBundle] = {}
        self._bundle_bytes = 0
        self._described = b""
        self._describe(write.model_dump_json(exclude={"skills", "plugins"}))
        self._check_choices(catalog)
        old_credentials = store.unseal(row.sealed_credentials)
        self._credentials = {
            server.name: credentials
            for index, server in enumerate(write.mcp_servers)
            if (credentials := self._credentials_for(server, f"mcp_servers.{index}", old_credentials))
        }
        self._skills = [self._read_skill(skill, f"skills.{index}") for index, skill in enumerate(write.skills)]
        self._plugins = [self._read_plugin(plugin, f"plugins.{index}") for index, plugin in enumerate(write.plugins)]
        _require_unique("mcp_servers", [plugins.cli_name(server.name) for server in write.mcp_servers])
        _require_unique("skills", [skill.name for skill in write.skills])
        plugins.check_conflicts(
            [server.name for server in write.mcp_servers if server.enabled],
            [skill.name for skill in write.skills if skill.enabled],
            [(plugin, written.enabled) for (plugin, _), written in zip(self._plugins, write.plugins, strict=True)],
        )
        self._check_base_can_apply()
        self._check_approvals()

    @property
    def new_bytes(self) -> int:
        bundles = (*self._skills, *(bundle for _, bundle in self._plugins))
        return sum(_size(bundle) for bundle in bundles if id(bundle) not in self._kept)

    def store(self) -> tuple[HarnessConfig, dict[str, Any]]:
        """Returns the config and the credentials, by server."""
        write = self._write
        config = HarnessConfig(
            name=write.name.strip() or self._settings.bases[self._row.base].label,
            mcp_servers=[
                StoredServer(
                    **server.model_dump(include={"name", "url", "transport", "enabled"}),
                    fumehood_credentials=sorted(self._credentials.get(server.name, ())),
                )
                for server in write.mcp_servers
            ],
            skills=[
                StoredSkill(name=skill.name, enabled=skill.enabled, bundle=self._store_bundle(bundle))
                for skill, bundle in zip(write.skills, self._skills, strict=True)
            ],
            plugins=[
                StoredPlugin(plugin=plugin, enabled=written.enabled, bundle=self._store_bundle(bundle))
                for written, (plugin, bundle) in zip(write.plugins, self._plugins, strict=True)
            ],
            reasoning_effort=write.reasoning_effort,
            helper_models=write.fumehood_helper_models,
            egress=write.fumehood_egress,
            environment=write.environment,
            git_identity=write.fumehood_git_identity,
            project_instructions=write.fumehood_project_instructions,
            approvals=write.fumehood_approvals,
            warnings=self._warnings(),
            **write.model_dump(
                include={"default_model", "system_prompt", "disabled_tools", "max_step", "timeout_seconds"}
            ),
        )
        return config, self._credentials

    def _warnings(self) -> list[dict[str, str]]:
        write = self._write
        servers = [server.name for server in write.mcp_servers]
        servers += [server["name"] for plugin, _ in self._plugins for server in plugin.mcp_servers]
        skills = [(skill.name, bundle) for skill, bundle in zip(write.skills, self._skills, strict=True)]
        profile = self._settings.bases[self._row.base]
        return [*warnings.about_skills(skills), *warnings.about_tools(profile, write.disabled_tools, servers)]

    def _check_choices(self, catalog: Catalog) -> None:
        write, row = self._write, self._row
        models = catalog.models(row.tenant, row.base)
        for param, wanted, before in (
            ("default_model", [write.default_model], ["", self._before.default_model]),
            ("fumehood_helper_models", write.fumehood_helper_models, self._before.helper_models),
        ):
            for model in (each for each in wanted if each not in (*before, *models)):
                message = f"{row.base} does not run the model {model[:100]}."
                raise UhpError("model_not_available", message, param=param, detail={"supported": list(models)})
        require_policy(self._settings.tenants[row.tenant], write.fumehood_egress, "invalid_input")
        if (write.timeout_seconds or 0) > (longest := self._settings.limits.max_turn_seconds):
            raise _refused("timeout_seconds", f"timeout_seconds may be at most {longest} (limits.max_turn_seconds).")
        if write.environment:
            with self._store.db.transaction(writes=False) as tx:
                find_environment(tx, row.tenant, write.environment, "environment")

    def _check_base_can_apply(self) -> None:
        write = self._write
        enabled = [plugin for (plugin, _), written in zip(self._plugins, write.plugins, strict=True) if written.enabled]
        transports = {server["transport"] for plugin in enabled for server in plugin.mcp_servers}
        transports |= {server.transport for server in write.mcp_servers if server.enabled}
        profile = self._settings.bases[self._row.base]
        unsupported = profile.unsupported
        if not (write.fumehood_project_instructions or profile.can_ignore_instructions):
            raise _refused("fumehood_project_instructions", f"{self._row.base} cannot ignore a project's instructions.")
        for transport in sorted(transports):
            if ("stdio_mcp" if transport == "stdio" else "remote_mcp") in unsupported:
                raise UhpError(
                    "unsupported_transport",
                    f"{self._row.base} cannot use MCP servers over {transport}.",
                    detail={"transport": transport, "base": self._row.base},
                )
        used = {"system_prompt": write.system_prompt, "skills": write.skills or any(p.skills for p in enabled)}
        for feature in unsupported:
            if used.get(feature):
                raise _refused(feature, f"{self._row.base} cannot apply {feature}.")

    def _check_approvals(self) -> None:
        write, row = self._write, self._row
        enabled = [plugin for (plugin, _), written in zip(self._plugins, write.plugins, strict=True) if written.enabled]
        servers = [server.name for server in write.mcp_servers if server.enabled]
        servers += [server["name"] for plugin in enabled for server in plugin.mcp_servers]
        name, known = write.fumehood_egress or DEFAULT_POLICY, frozenset(map(plugins.cli_name, servers))
        policy, profile = self._settings.egress[name], self._settings.bases[row.base]
        grant = Grant(row.tenant, name, policy, {}, frozenset(), known, base=row.base, profile=profile)
        require_enforceable(write.fumehood_approvals, grant)

    def _credentials_for(self, server: McpServerWrite, at: str, stored: dict[str, Any]) -> dict[str, Any]:
        """Credentials are never read back, so an entry without them keeps its own, unless it now points elsewhere."""
        same = any((old.name, old.url) == (server.name, server.url) for old in self._before.mcp_servers)
        found = (stored.get(server.name, {}) if same else {}) | server.model_dump(
            include={"auth", "headers"}, exclude_none=True
        )
        for field in {"auth", "headers"}.intersection(server.fumehood_credentials) - found.keys():
            raise _refused(f"{at}.{field}", f"Send {at}.{field} again: it is kept only for the same name and URL.")
        return {field: value for field, value in found.items() if value}

    def _read_skill(self, skill: SkillWrite, at: str) -> Bundle:
        if skill.files and skill.content is not None:
            raise _refused(at, f"{at} should have files or content, not both.")
        files = skill.files if skill.content is None else [{"path": "SKILL.md", "content": skill.content}]
        bundle = self._read_bundle(files, skill.blob, at, "invalid_input")
        plugins.check_skill(skill.name, bundle, param=at)
        return bundle

    def _read_plugin(self, plugin: PluginWrite, at: str) -> tuple[Plugin, Bundle]:
        bundle = self._read_bundle(plugin.files, plugin.blob, at, "plugin_invalid")
        read = plugins.read_plugin(bundle, name=plugin.name, param=at)
        self._describe(read.model_dump_json())
        return read, bundle

    def _describe(self, part: str) -> None:
        """What the stored harness says of itself is parsed again for every task."""
        self._described += part.encode()
        if len(self._described) > (limit := self._settings.limits.input_text_bytes):
            raise too_large("A harness's settings and its plugins' manifests", limit, "input_text_bytes")
        try:
            parsing.weigh(self._described, MAX_DESCRIBED_VALUES)
        except parsing.TooHeavy as error:
            raise _refused("plugins", f"The harness, with its plugins' manifests, {error}.") from None

    def _read_bundle(self, files: list[Any] | None, handle: str | None, at: str, code: str) -> Bundle:
        limits = self._settings.limits
        if files or not handle:
            bundle = Bundle.from_wire(
                files or [],
                max_bytes=limits.package_bytes,
                max_files=limits.package_files,
                param=f"{at}.files",
                code=code,
            )
        else:
            bundle = self._load_bundle(handle, at, code)
        self._bundle_bytes += _size(bundle)
        if self._bundle_bytes > limits.package_bytes:
            raise too_large("A harness's skills and plugins together", limits.package_bytes, "package_bytes")
        return bundle

    def _load_bundle(self, handle: str, at: str, code: str) -> Bundle:
        owner, _, name = handle.partition(".")
        with self._store.db.transaction(writes=False) as tx:
            size = harnesses.bundle_size(tx, self._row.tenant, owner, name)
        if size is None:
            reason = f"{at}.blob is unknown: send the files instead."
            raise UhpError(code, reason, param=f"{at}.blob", status=422, detail={"path": "blob", "reason": reason})
        stored = StoredBundle(owner=owner, blob=name, size=size)
        bundle = stored.load(self._store.blobs)
        if owner == self._row.id:
            self._kept[id(bundle)] = stored
        return bundle

    def _store_bundle(self, bundle: Bundle) -> StoredBundle:
        if kept := self._kept.get(id(bundle)):
            return kept
        parts = bundle.dump()
        blob = self._store.blobs.put(self._row.id, *parts)
        return StoredBundle(owner=self._row.id, blob=blob, size=sum(map(len, parts)))


def _size(bundle: Bundle) -> int:
    return sum(map(len, bundle.contents.values()))


def _refused(param: str, message: str) -> UhpError:
    return invalid(param, message, 422)


def _require_unique(field: str, names: list[str]) -> None:
    for index, name in enumerate(names):
        if name in names[:index]:
            raise _refused(f"{field}.{index}.name", f"Two entries of {field} would both be called {name}.")
