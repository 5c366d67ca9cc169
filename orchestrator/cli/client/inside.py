"""fumehood sessions shell, exec, forward, put and rm"""

import base64
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.client.options import SessionArgument, Url, connected
from orchestrator.cli.site import Config
from orchestrator.cli.terminal import Failure, complain

if TYPE_CHECKING:
    from orchestrator.cli.client.connection import Api

app = typer.Typer()

OWN_FAILURE = 255  # As ssh has it, since every other code may be the command's.
_CAPABILITY = ("fumehood_inside", "let people into a sandbox")
_COMMAND = "A program and its arguments, after --. No shell reads them."
WorkspacePath = Annotated[str, typer.Argument(help="A path below /workspace.")]


@app.command()
def shell(
    session: SessionArgument,
    command: Annotated[list[str] | None, typer.Argument(help=f"{_COMMAND} Default: bash.")] = None,
    url: Url = None,
    config: Config = None,
) -> None:
    """Open a terminal in a session's sandbox. Enter, ~ and . leaves one that is stuck."""
    from orchestrator.cli.client import attending

    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise typer.BadParameter("shell needs a terminal. In a script, use `fumehood sessions exec`.")
    _exit_as(lambda api: attending.in_terminal(api, session.strip(), command or []), url, config)


@app.command("exec")
def run_command(
    session: SessionArgument,
    command: Annotated[list[str], typer.Argument(help=_COMMAND)],
    url: Url = None,
    config: Config = None,
) -> None:
    """Run one command in a session's sandbox, and exit with its code."""
    from orchestrator.cli.client import attending

    _exit_as(lambda api: attending.on_pipes(api, session.strip(), command), url, config)


@app.command()
def forward(
    session: SessionArgument,
    port: Annotated[int, typer.Argument(min=1, max=65535, help="The port in the sandbox.")],
    local_port: Annotated[int, typer.Option(min=0, max=65535, help="The port here. Default: any free one.")] = 0,
    url: Url = None,
    config: Config = None,
) -> None:
    """Bring a server in a session's sandbox to this machine's loopback, until Ctrl-C."""
    from orchestrator.cli.client import forwarding

    with connected(url, config) as api:
        api.require(*_CAPABILITY)
        forwarding.forward(api, session.strip(), port, local_port)


@app.command()
def put(
    session: SessionArgument,
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, allow_dash=True, help="A file here, or -.")],
    path: Annotated[str | None, typer.Argument(help="A path below /workspace. Default: the file's name.")] = None,
    url: Url = None,
    config: Config = None,
) -> None:
    """Write a file into a session's workspace, between turns."""
    is_piped = str(file) == "-"
    if not path or path.endswith("/"):
        if is_piped:
            raise typer.BadParameter("Give the path that standard input is to be written to.")
        path = (path or "") + file.name
    with connected(url, config) as api:
        api.require(*_CAPABILITY)
        content = base64.b64encode(sys.stdin.buffer.read() if is_piped else file.read_bytes()).decode()
        executable = None if is_piped else bool(file.stat().st_mode & 0o100)
        written = api.call("PUT", _file(session, path), json={"content_b64": content, "executable": executable})
        complain(f"Wrote {written['path']}.")


@app.command()
def rm(
    session: SessionArgument,
    path: WorkspacePath,
    recursive: Annotated[bool, typer.Option("--recursive", "-r", help="Also a folder with all that it holds.")] = False,
    url: Url = None,
    config: Config = None,
) -> None:
    """Delete a file from a session's workspace, between turns."""
    with connected(url, config) as api:
        api.require(*_CAPABILITY)
        complain(f"Deleted {api.call('DELETE', _file(session, path), params={'recursive': recursive})['id']}.")


def _file(session: str, path: str) -> str:
    from orchestrator.cli.client.connection import v1

    parts = path.removeprefix("/workspace/").removeprefix("./").removesuffix("/").split("/")
    if not {"", ".", ".."}.isdisjoint(parts):
        raise Failure("The path should be below /workspace, with no empty, . or .. part.")
    return v1("sessions", session.strip(), "files", *parts)


def _exit_as(run: Callable[["Api"], int], url: str | None, config: Path | None) -> None:
    try:
        with connected(url, config) as api:
            api.require(*_CAPABILITY)
            code = run(api)
    except Failure as failure:
        complain(str(failure))
        code = OWN_FAILURE
    raise typer.Exit(code)
