"""mcp.json, by Agent Plugins 1.0.0."""

import ipaddress
import posixpath
import re

from pydantic import Field

from orchestrator.plugins.bundle import Bundle
from orchestrator.plugins.documents import Fault, Json, Shape, pointer, quote, read_object, skip
from orchestrator.settings.web import split_web_url

FILE = "mcp.json"
SCHEMA = "https://agent-plugins.org/schemas/1.0.0/mcp.schema.json"
TRANSPORTS = {"streamable-http": "http", "sse": "sse", "stdio": "stdio"}
HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
HEADER_VALUE = re.compile(r"[\t\x20-\x7e\x80-\xff]*")
WORKING_FOLDER = re.compile(r"\./(.*)|\$\{PLUGIN_(?:ROOT|DATA)\}(?:/(.*))?", re.DOTALL)


class Document(Shape):
    schema_url: str = Field(alias="$schema")
    servers: Json = Field(alias="mcpServers")


class Remote(Shape):
    type: str
    url: str
    headers: dict[str, str] = Field(default_factory=dict)


class Stdio(Shape):
    type: str
    command: str
    args: list[str] = Field(default_factory=list)
    env: dict[str, str] = Field(default_factory=dict)
    cwd: str = ""


def server_path(name: str, *keys: str) -> str:
    return pointer(FILE, "mcpServers", name, *keys)


def read_servers(bundle: Bundle) -> tuple[list[Json], list[dict[str, str]]]:
    """The valid servers as the protocol reports them, and a record of the others."""
    if FILE not in bundle.contents:
        near = {root for path in bundle.contents if (root := path.partition("/")[0]).lower() == FILE}
        return [], [skip(path, "Servers are read only from", f"a file named exactly {FILE}") for path in sorted(near)]
    document: Json = {}
    try:
        document = read_object(bundle.contents[FILE])
        Document.check(document)
        if document["$schema"] != SCHEMA:
            raise Fault(f"has the $schema {quote(document['$schema'])}, and this server supports {SCHEMA}")
    except Fault as fault:
        entries = document.get("mcpServers")
        paths = [server_path(name) for name in entries] if isinstance(entries, dict) else []
        return [], [skip(path, FILE, fault) for path in paths or [FILE]]
    servers, skipped = [], []
    for name, entry in document["mcpServers"].items():
        try:
            servers.append(derive(name, entry))
        except Fault as fault:
            skipped.append(skip(server_path(name), "The server", fault))
    return servers, skipped


def derive(name: str, entry: object) -> Json:
    if not isinstance(entry, dict):
        raise Fault("is not an object")
    kind = entry.get("type")
    if not isinstance(kind, str) or kind not in TRANSPORTS:
        found = f"the type {quote(kind)}" if "type" in entry else "no type"
        raise Fault(f"has {found}, and needs one of {', '.join(TRANSPORTS)}")
    if kind == "stdio":
        _check_stdio(entry)
    else:
        Remote.check(entry)
        _check_url(entry["url"])
        _check_headers(entry.get("headers", {}))
    fields = {key: value for key, value in entry.items() if key != "type"}
    return {"name": name, "transport": TRANSPORTS[kind], "enabled": True, **fields}


def _check_url(url: str) -> None:
    if re.search(r"[\s\x00-\x1f\x7f\\]", url):
        raise Fault("has a space, backslash or control character in its url")
    try:
        parts = split_web_url(url)
    except ValueError as error:
        raise Fault(str(error)) from None
    if "@" in parts.netloc or "#" in url:
        raise Fault("has a user name, password or fragment in its url")
    if parts.scheme == "http" and not _is_loopback(parts.hostname or ""):
        raise Fault("uses plain http, which is allowed only for localhost or a loopback address")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _check_headers(headers: dict[str, str]) -> None:
    for name, value in headers.items():
        if not HEADER_NAME.fullmatch(name) or not HEADER_VALUE.fullmatch(value):
            raise Fault(f"has a header {quote(name)} whose name or value is not legal in HTTP")
    if len({name.lower() for name in headers}) < len(headers):
        raise Fault("has two headers whose names differ only in case")


def _check_stdio(entry: Json) -> None:
    Stdio.check(entry)
    command, env = entry["command"], entry.get("env", {})
    if any("\0" in text for text in (command, entry.get("cwd", ""), *entry.get("args", ()), *env, *env.values())):
        raise Fault("has a NUL character, which cannot be passed to a program")
    if not command.startswith("./") and not re.fullmatch(r"(?!\.\.?$)[^\s/\\]+", command):
        raise Fault(f"has the command {quote(command)}, which is neither one bare name nor a path starting with './'")
    if _escapes(command):
        raise Fault("has a command outside the plugin's folder")
    for name in env:
        if name in ("", "PLUGIN_ROOT", "PLUGIN_DATA") or "=" in name:
            raise Fault(f"may not set the variable {quote(name)}")
    folder = WORKING_FOLDER.fullmatch(entry.get("cwd", "./"))
    if not folder:
        raise Fault("has a cwd that does not start at './', ${PLUGIN_ROOT} or ${PLUGIN_DATA}")
    if _escapes(f"./{folder[1] or folder[2] or ''}"):
        raise Fault("has a cwd that leaves the folder it starts at")


def _escapes(relative_path: str) -> bool:
    return posixpath.normpath(relative_path).partition("/")[0] == ".."
