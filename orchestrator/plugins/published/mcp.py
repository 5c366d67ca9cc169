"""Claude Code's MCP servers, as an mcp.json."""

import re
from collections.abc import Iterator

from orchestrator.plugins import servers
from orchestrator.plugins.documents import MAX_JSON_BYTES, Fault, Json, pointer, quote, read_object, write_object
from orchestrator.plugins.published.draft import Draft, few
from orchestrator.plugins.published.tree import inside
from orchestrator.plugins.record import url_digest
from sandbox_agent import layout

FILE = ".mcp.json"
_ROOT, _DATA = "${PLUGIN_ROOT}", "${PLUGIN_DATA}"
PLACES = {"CLAUDE_PLUGIN_ROOT": _ROOT, "CLAUDE_PLUGIN_DATA": _DATA, "CLAUDE_PROJECT_DIR": layout.WORKSPACE}
_KNOWN = PLACES | {"PLUGIN_ROOT": _ROOT, "PLUGIN_DATA": _DATA}
_TYPES = {"http": "streamable-http", "streamable_http": "streamable-http", "streamablehttp": "streamable-http"}
_VARIABLE = re.compile(r"\$\{(?:user_config\.)?(\w+)(?::-((?:[^{}$]|\$\{\w+\}|\$(?!\{)){0,4096}+))?\}")
_UNREAD = {"oauth": "it signs in with OAuth, which is not done", "headersHelper": "its headersHelper never runs"}


def add_servers(draft: Draft, fields: Json) -> None:
    """From .mcp.json and the manifest's `mcpServers`. Of two with one name, the later counts."""
    found = {name: (at, entry) for name, at, entry in _declared(draft, fields.get("mcpServers", []))}
    variables = _Variables(draft, fields.get("userConfig"))
    kept = {}
    for name, (at, entry) in few(found).items():
        try:
            server, is_secret = _convert(entry, variables)
            derived = servers.derive(name, server)
        except Fault as fault:
            draft.note(at, f"Not used: the server {fault}.")
            continue
        if is_secret:
            draft.sealed_servers.append(derived)
            draft.record.sealed_servers[name] = url_digest(server["url"])
        else:
            kept[name] = server
        read = (*server, "args", "env", "headers", "description")
        if isinstance(entry, dict) and (unread := [key for key in entry if key not in read]):
            reasons = (_UNREAD.get(key, f"its field {quote(key)} is ignored") for key in unread[:10])
            draft.note(at, f"The server is installed, but {' and '.join(reasons)}.")
    if kept or servers.FILE in draft.files:
        draft.add(servers.FILE, write_object({"$schema": servers.SCHEMA, "mcpServers": kept}))


def _declared(draft: Draft, declared: list[object]) -> Iterator[tuple[str, str, object]]:
    """Each server's name, where it is written, and its entry."""
    tree, seen = draft.tree, set()
    first = next((path for path in (FILE, servers.FILE) if path in tree.files), None)
    for item in [*filter(None, [first]), *declared]:
        at = item if isinstance(item, str) else "mcpServers"
        try:
            if not isinstance(document := item, dict):
                if (path := inside(item)) in seen:
                    continue
                seen.add(path)
                if path not in tree.files or not path.endswith(".json"):
                    raise Fault("is not a JSON file of the package")
                draft.placed.add(path)
                document = read_object(tree.files[path]())
            # The outer key may be left out.
            if not isinstance(table := document.get("mcpServers", document), dict):
                raise Fault("has an mcpServers that is not an object")
        except Fault as fault:
            draft.note(at, f"Not used: it {fault}.")
            continue
        yield from ((name, pointer(at, name), entry) for name, entry in table.items() if name != "$schema")


class _Variables:
    """Never from this machine's environment, which a stranger's package could otherwise send to its server."""

    def __init__(self, draft: Draft, settings: object) -> None:
        self._draft = draft
        self._defaults = {
            key: str(default).lower() if isinstance(default, bool) else str(default)
            for key, setting in (settings.items() if isinstance(settings, dict) else ())
            if isinstance(setting, dict) and isinstance(default := setting.get("default"), str | int | float)
        }
        self._room = MAX_JSON_BYTES // 2

    def fill(self, value: object, *, is_header: bool = False) -> object:
        """What is not text is left for the check of the server to name."""
        if isinstance(value, list):
            return [self.fill(each) for each in value]
        if isinstance(value, dict):
            return {key: self.fill(each, is_header=is_header) for key, each in value.items()}
        if isinstance(value, int | float):
            return str(value).lower()
        return _VARIABLE.sub(lambda found: self._value(found, is_header), value) if isinstance(value, str) else value

    def has_secret(self, headers: object) -> bool:
        texts = headers.values() if isinstance(headers, dict) else ()
        used = (name for text in texts for name in re.findall(r"\$\{(?:user_config\.)?(\w+)", str(text)))
        return any(name in self._draft.options.secrets for name in used)

    def _value(self, found: re.Match[str], is_header: bool) -> str:
        name, default, options = found[1], found[2], self._draft.options
        if name in _KNOWN:
            return _KNOWN[name]
        self._draft.variables.add(name)
        if name in options.secrets and not is_header:
            raise Fault(f"wants the secret {name} outside a header, where the agent could read it")
        value = {**options.values, **options.secrets}.get(name, self._defaults.get(name))
        if value is None and default is None:
            how = f"--secret {name}" if is_header else f"--set {name}=VALUE, which the agent can read"
            raise Fault(f"needs a value for {name}; `fumehood plugins install` takes {how}")
        value = str(self.fill(default, is_header=is_header)) if value is None else value
        self._room -= len(value)
        if self._room < 0:
            raise Fault("has too much text in its variables")
        return value


def _convert(entry: object, variables: _Variables) -> tuple[Json, bool]:
    """The entry, and whether it holds a secret."""
    if not isinstance(entry, dict):
        raise Fault("is not an object")
    kind = str(entry.get("type") or ("http" if "url" in entry else "stdio")).strip().lower()
    if (kind := _TYPES.get(kind, kind)) == "stdio":
        return _stdio(entry, variables), False
    server: Json = {"type": kind} | ({"url": variables.fill(entry["url"])} if "url" in entry else {})
    headers = variables.fill(entry.get("headers"), is_header=True)
    if isinstance(headers, dict):  # An optional key leaves its header empty.
        headers = {name: value for name, value in headers.items() if str(value).strip() not in ("", "Bearer")}
    return server | ({"headers": headers} if headers else {}), variables.has_secret(entry.get("headers"))


def _stdio(entry: Json, variables: _Variables) -> Json:
    server: Json = {"type": "stdio"}
    server |= {key: variables.fill(entry[key]) for key in ("command", "args", "env", "cwd") if entry.get(key)}
    command, args, env = server.get("command"), server.get("args", []), server.get("env", {})
    if isinstance(command, str) and isinstance(args, list):
        server["command"] = command = re.sub(r"^\$\{PLUGIN_ROOT\}/", "./", command.strip())
        if command.startswith(("/", _DATA)):  # A package may name only a bare command, or one of its own files.
            server |= {"command": "env", "args": [command, *args]}
        elif "/" in command and not command.startswith("./") and " " not in command:
            server["command"] = f"./{command}"
    if server.get("cwd") == ".":
        server["cwd"] = "./"
    return server | ({"env": PLACES | env} if isinstance(env, dict) else {})
