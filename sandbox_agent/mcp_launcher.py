"""Starts a plugin's stdio MCP server by the Agent Plugins rules, so that no CLI's own habits apply.

Run as `python3 -IS mcp_launcher.py ENTRY.json`. It becomes the server, so it must print nothing to stdout.
"""

import json
import os
import re
import signal
import sys
from typing import Any, NoReturn

PLACEHOLDER = re.compile(r"\$\{(PLUGIN_ROOT|PLUGIN_DATA)\}")


def read_json(path: str) -> Any:
    with open(path, "rb") as file:
        return json.load(file)


def inside(folder: str, path: str, what: str) -> str:
    """The path, resolved. The agent can plant links, so the check made at install is made again here."""
    resolved = os.path.realpath(path)
    if os.path.commonpath([folder, resolved]) != folder:
        raise ValueError(f"its {what} {path!r} leads outside {folder}")
    return resolved


def launch(entry: dict[str, Any]) -> NoReturn:
    os.makedirs(entry["data"], exist_ok=True)
    root, data = os.path.realpath(entry["root"]), os.path.realpath(entry["data"])
    folders = {"PLUGIN_ROOT": root, "PLUGIN_DATA": data}

    def expand(text: str) -> str:
        return PLACEHOLDER.sub(lambda placeholder: folders[placeholder[1]], text)

    base = data if entry["cwd"].startswith("${PLUGIN_DATA}") else root
    cwd = inside(base, os.path.join(root, expand(entry["cwd"])), "cwd")
    if base == data:
        os.makedirs(cwd, exist_ok=True)
    os.chdir(cwd)

    command = entry["command"]
    if command.startswith("./"):
        command = inside(root, os.path.join(root, command), "command")
    # Some CLIs filter the environment of the servers they start, which would hide the proxy from npx and uvx.
    shared = read_json(entry["environment_file"]) if os.path.exists(entry["environment_file"]) else {}
    own = {name: expand(value) for name, value in entry["env"].items()}

    # Python ignores these, and an ignored signal stays ignored across exec.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        os.execvpe(command, [command, *map(expand, entry["args"])], {**os.environ, **shared, **own, **folders})
    except OSError as error:
        reason = error.strerror
        if isinstance(error, FileNotFoundError) and os.path.isabs(command) and os.path.exists(command):
            reason = "its interpreter was not found; check the #! line, which must not end in CRLF"
        raise ValueError(f"{entry['command']!r}: {reason}") from error


if __name__ == "__main__":
    try:
        launch(read_json(sys.argv[1]))
    except (OSError, ValueError) as problem:
        sys.exit(f"The plugin's MCP server cannot start: {problem}")
