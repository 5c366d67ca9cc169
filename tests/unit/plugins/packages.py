"""Small packages for the tests."""

import base64
import json

import pytest

from orchestrator.plugins import PLUGIN_SCHEMAS, Bundle, read_plugin
from orchestrator.protocol.errors import UhpError

MCP_SCHEMA = "https://agent-plugins.org/schemas/1.0.0/mcp.schema.json"
REMOTE = {"type": "streamable-http", "url": "https://mcp.example/mcp"}


def from_wire(files):
    return Bundle.from_wire(files, max_bytes=2**21, max_files=20, param="files", code="plugin_invalid")


def bundle(contents):
    return from_wire(
        [
            {"path": path, "content": content}
            if isinstance(content, str)
            else {"path": path, "content_b64": base64.b64encode(content).decode()}
            for path, content in contents.items()
        ]
    )


def manifest(**fields):
    return json.dumps({"$schema": PLUGIN_SCHEMAS[0], "name": "demo"} | fields, indent=1, ensure_ascii=False)


def mcp(servers, **fields):
    return json.dumps({"$schema": MCP_SCHEMA, "mcpServers": servers} | fields, indent=1, ensure_ascii=False)


def skill(name="notes", description="Takes notes.", more=""):
    return f"---\nname: {name}\ndescription: {description}\n{more}---\n# Notes\n"


def package(contents, **fields):
    """A plugin and its bundle: these files and a manifest with these fields."""
    files = bundle({"plugin.json": manifest(**fields)} | contents)
    return read_plugin(files, name=None, param="plugins[0]"), files


def refusal(function, *arguments, **keywords):
    with pytest.raises(UhpError) as caught:
        function(*arguments, **keywords)
    # Whatever the input held, the error can be sent.
    json.dumps(caught.value.to_json(), ensure_ascii=False).encode()
    return caught.value
