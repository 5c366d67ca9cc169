"""Watches a stdio MCP server's start, which neither ACP nor a one-shot command bounds or reports.

The server runs behind a script that waits for its first line. If none comes, the script ends it and says so in the
CLI's own output, where the adapter is listening.
"""

from dataclasses import replace

from orchestrator.adapters import templates
from orchestrator.adapters.interface import Launch, McpServer, Setup
from orchestrator.adapters.turns import MCP_START_SECONDS
from orchestrator.settings.bases import ServerTemplates, Table
from sandbox_agent import layout

METHOD = "fumehood/mcp_unavailable"

_PATH = f"{layout.HOME}/.fumehood/watch-mcp"
_CLI_PID = f"{layout.HOME}/.fumehood/cli.pid"
_SCRIPT = f"""name=$1; shift
exec 4<&0 3< <(exec "$@" <&4)
IFS= read -r -t {MCP_START_SECONDS} line <&3 && printf '%s\\n' "$line" && exec /bin/cat <&3
if (($? > 128)); then
    kill -KILL $!; why='The server did not answer within {MCP_START_SECONDS} s'
else
    wait $!; why="The server exited with status $? before it answered"
fi
printf '{{"method":"{METHOD}","params":{{"server":"%s","reason":"%s"}}}}\\n' "$name" "$why" >"/proc/$(<{_CLI_PID})/fd/1"
exit 1
"""


def watched(server: McpServer) -> McpServer:
    """With -p, bash reads no start-up file, which the agent may have written."""
    return (
        replace(server, command=("/bin/bash", "-p", _PATH, server.name, *server.command)) if server.command else server
    )


def template(dialect: ServerTemplates, server: McpServer) -> Table | None:
    return dialect.stdio_server if server.command else dialect.http_server


def servers(dialect: ServerTemplates, setup: Setup) -> templates.Values:
    """The value of `${mcp_servers}`."""
    filled = {}
    for server in map(watched, setup.mcp_servers):
        if (entry := template(dialect, server)) is not None:
            command, *args = server.command or ("",)
            values = {"command": command, "args": args, "argv": list(server.command), "env": dict(setup.env)}
            filled[server.name] = templates.fill(entry, {"name": server.name, "url": server.url, **values})
    return filled


def installed(launch: Launch, setup: Setup) -> Launch:
    if not any(server.command for server in setup.mcp_servers):
        return launch
    argv = ("sh", "-c", f'echo $$ > {_CLI_PID} && exec "$@"', "sh", *launch.argv)
    return replace(launch, argv=argv, files={**launch.files, _PATH: _SCRIPT})
