"""A harness's own servers and skills as a package that installs elsewhere, without its credentials."""

import re
from collections.abc import Mapping

from orchestrator.plugins import manifest
from orchestrator.plugins import servers as mcp
from orchestrator.plugins.bundle import Bundle
from orchestrator.plugins.documents import Json, skip, write_object
from orchestrator.plugins.package import read_plugin

TYPES = {transport: kind for kind, transport in mcp.TRANSPORTS.items()}
USERINFO = re.compile(r"^([^/]*//)[^/?#]*@")


def export_plugin(harness_name: str, harness_id: str, servers: list[Json], skills: Mapping[str, Bundle]) -> Json:
    """The plugin object with inline files. `skipped` lists what was stripped, and what an install would skip."""
    name = manifest.name_from(harness_name) or manifest.name_from(harness_id)
    contents = {manifest.FILE: write_object({"$schema": manifest.SCHEMA, "name": name})}
    entries, stripped = {}, []
    for server in servers:
        url, had_userinfo = USERINFO.subn(r"\1", server["url"])
        entries[server["name"]] = {"type": TYPES[server.get("transport") or "http"], "url": url}
        for key in ("auth", "headers"):
            if server.get(key) not in (None, {}):
                stripped.append(skip(mcp.server_path(server["name"], key), f"The {key} field", "is never exported"))
        if had_userinfo:
            stripped.append(skip(mcp.server_path(server["name"], "url"), "A url's user and password", "are left out"))
    if entries:
        contents[mcp.FILE] = write_object({"$schema": mcp.SCHEMA, "mcpServers": entries})
    base64_paths = []
    for skill, folder in skills.items():
        contents |= {f"skills/{skill}/{path}": content for path, content in folder.contents.items()}
        base64_paths += [f"skills/{skill}/{path}" for path in folder.base64_paths]
    bundle = Bundle(contents, base64_paths)
    plugin = read_plugin(bundle, name=name, param="plugin")
    extras = {"enabled": True, "files": bundle.to_wire(), "skipped": stripped + plugin.skipped}
    return plugin.model_dump(by_alias=True) | extras
