"""Puts a harness's own servers and skills together with its plugins': their names, and their files in a sandbox."""

import hashlib
import json
import posixpath
import re
from collections.abc import Callable, Mapping

from orchestrator.plugins import placing
from orchestrator.plugins.bundle import Bundle
from orchestrator.plugins.documents import Json, quote
from orchestrator.plugins.package import Plugin
from orchestrator.protocol.errors import UhpError
from orchestrator.settings.bases import SkillNaming
from sandbox_agent import layout

RESERVED_SERVER = "fumehood"
# Providers allow a tool name 64 characters, and the CLIs put the server's name in front of the tool's.
MAX_CLI_NAME = 32
LAUNCHER = ("python3", "-IS", f"{layout.AGENT_DIR}/sandbox_agent/mcp_launcher.py")
LAUNCHER_ENTRIES = f"{layout.CONFIG}/mcp"
LAUNCHER_ENVIRONMENT = f"{layout.CONFIG}/environment.json"


def launcher_command(name: str) -> tuple[str, ...]:
    return (*LAUNCHER, f"{LAUNCHER_ENTRIES}/{name}.json")


def cli_name(server_name: str) -> str:
    """ASCII letters, digits, '-' and single '_': the CLIs put '__' between a server's name and a tool's."""
    name = re.sub(r"[^A-Za-z0-9-]+", "_", server_name).strip("_-")
    if name and server_name.isascii() and len(name) <= MAX_CLI_NAME:
        return name
    # Too much is lost to keep names apart without a digest.
    digest = hashlib.sha256(ascii(server_name).encode()).hexdigest()[:6]
    return f"{name[: MAX_CLI_NAME - len(digest) - 1] or 'server'}-{digest}"


def check_conflicts(direct_servers: list[str], direct_skills: list[str], plugins: list[tuple[Plugin, bool]]) -> None:
    """Takes the names of the harness's own enabled parts, and each plugin with whether it is enabled."""
    seen = set()
    for plugin, _ in plugins:
        if plugin.name in seen:
            detail = {"name": plugin.name, "between": [plugin.name, plugin.name]}
            message = f"Two plugins are named {quote(plugin.name)}."
            raise UhpError("plugin_conflict", message, param="plugins", detail=detail)
        seen.add(plugin.name)
    enabled = [plugin for plugin, is_enabled in plugins if is_enabled]
    servers = [(server["name"], plugin.name) for plugin in enabled for server in plugin.mcp_servers]
    skills = [(skill["name"], plugin.name) for plugin in enabled for skill in plugin.skills]
    _check_unique("mcp_server", [*((name, None) for name in direct_servers), *servers], cli_name, RESERVED_SERVER)
    _check_unique("skill", [*((name, None) for name in direct_skills), *skills], str)


def _check_unique(
    component: str, parts: list[tuple[str, str | None]], key: Callable[[str], str], *reserved: str
) -> None:
    """Each part is a name and its plugin, or None for the harness's own, which come first."""
    noun = "skill" if component == "skill" else "MCP server"
    taken: dict[str, tuple[str, str | None]] = {name: (name, None) for name in reserved}
    for name, plugin in parts:
        if key(name) not in taken:
            taken[key(name)] = name, plugin
            continue
        first_name, first_plugin = taken[key(name)]
        if key(name) in reserved:
            problem = f"takes the reserved name {quote(first_name)}"
        else:
            problem = f"clashes with {quote(first_name)} of {_owner(first_plugin)}"
        message = f"The {noun} {quote(name)} of {_owner(plugin)} {problem}."
        if plugin is None:
            raise UhpError("invalid_input", message, param=f"{component}s", status=422)
        detail = {"component": component, "name": name, "between": [first_plugin or "harness", plugin]}
        raise UhpError("plugin_conflict", message, param="plugins", detail=detail)


def _owner(plugin: str | None) -> str:
    return f"the plugin {quote(plugin)}" if plugin else "the harness"


def materialise(
    skills: Mapping[str, Bundle],
    plugins: list[tuple[Plugin, Bundle]],
    skills_dir: str,
    naming: SkillNaming = "described",
) -> placing.Files:
    """The files, with modes, for these enabled skills and plugins."""
    files: placing.Files = {}
    for name, bundle in skills.items():
        own = {path: (content, _mode(bundle.is_executable(path))) for path, content in bundle.contents.items()}
        files |= placing.own_skill(skills_dir, name, own)
    for plugin, bundle in plugins:
        root = f"{layout.PLUGINS}/{plugin.name}"
        stdio = [server for server in plugin.mcp_servers if server["transport"] == "stdio"]
        commands = {posixpath.normpath(server["command"]) for server in stdio if server["command"].startswith("./")}
        folders: dict[str, placing.Files] = {skill["name"]: {} for skill in plugin.skills}
        for path, content in bundle.contents.items():
            files[f"{root}/{path}"] = file = content, _mode(path in commands or bundle.is_executable(path))
            match path.split("/", 2):
                case ["skills", name, inner_path] if name in folders:
                    folders[name][inner_path] = file
        files |= placing.plugin_skills(skills_dir, naming, plugin, folders)
        for server in stdio:
            entry_path = f"{LAUNCHER_ENTRIES}/{cli_name(server['name'])}.json"
            files[entry_path] = json.dumps(_launcher_entry(plugin, root, server)).encode(), _mode(False)
    return files


def _launcher_entry(plugin: Plugin, root: str, server: Json) -> Json:
    return {
        "root": root,
        "data": f"{layout.PLUGIN_DATA}/{plugin.name}",
        "environment_file": LAUNCHER_ENVIRONMENT,
        "command": server["command"],
        "args": server.get("args", []),
        "env": server.get("env", {}),
        "cwd": server.get("cwd", "./"),
    }


def _mode(executable: bool) -> int:
    return 0o755 if executable else 0o644
