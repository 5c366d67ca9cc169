"""Options that the client's commands share, with their shell completion."""

import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from orchestrator.cli.terminal import Failure

if TYPE_CHECKING:
    from orchestrator.cli.client.connection import Api


def connected(url: str | None, config: Path | None) -> AbstractContextManager["Api"]:
    from orchestrator.cli.client.connection import connect

    return connect(url, config)


def refuse_early_options(context: typer.Context) -> None:
    """`sessions --url X delete ID` must not go to another server than X."""
    for name in context.params:
        if (source := context.get_parameter_source(name)) and source.name == "COMMANDLINE":
            raise typer.BadParameter(f"Put options after `{context.invoked_subcommand}`.")


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def read_text(argument: str, what: str) -> str:
    """A dash stands for standard input."""
    try:
        if argument != "-":
            return argument.encode().decode()
        return sys.stdin.buffer.read().decode("utf-8-sig").replace("\r\n", "\n").removesuffix("\n")
    except UnicodeError:
        raise Failure(f"The {what} is not UTF-8 text. Send other data with --file.") from None


def _offers(context: typer.Context, collection: str, fields: tuple[str, ...], typed: str) -> list[str]:
    """Plain words only: bash puts what it is offered on the command line unquoted."""
    try:
        with connected(context.params.get("url"), context.params.get("config")) as api:
            entries = api.call("GET", f"/v1/{collection}", params={"limit": 100}, timeout=3)[collection]
    except Failure:
        return []
    words = {str(entry.get(field, "")) for entry in entries for field in fields}
    return sorted(word for word in words if word.startswith(typed) and word.replace("-", "_").isidentifier())


def _harnesses(context: typer.Context, incomplete: str) -> list[str]:
    return _offers(context, "harnesses", ("id", "base", "name"), incomplete)


def _sessions(context: typer.Context, incomplete: str) -> list[str]:
    return _offers(context, "sessions", ("id",), incomplete)


_HARNESS = "A harness's id, name or base."

Url = Annotated[
    str | None,
    typer.Option(
        envvar="FUMEHOOD_URL",
        help="A UHP server, whose key is in FUMEHOOD_KEY or from `fumehood login`. Default: the local one.",
    ),
]
HarnessOption = Annotated[str | None, typer.Option(help=_HARNESS, autocompletion=_harnesses)]
HarnessArgument = Annotated[str, typer.Argument(help=_HARNESS, autocompletion=_harnesses)]
SessionOption = Annotated[str | None, typer.Option(help="Continue this session.", autocompletion=_sessions)]
SessionArgument = Annotated[str, typer.Argument(help="An id from `fumehood sessions`.", autocompletion=_sessions)]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that differ, instead of saving beside.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
EnvironmentOption = Annotated[str | None, typer.Option(help="An environment's id or name.")]
Egress = Annotated[str | None, typer.Option(help="An egress policy that the tenant was granted.")]
Timeout = Annotated[int | None, typer.Option(min=1, metavar="SECONDS", help="A task's time, its check included.")]
EffortOption = Annotated[
    str | None, typer.Option(help="How hard the model thinks: none, minimal, low, medium, high, xhigh or max.")
]
MaxSteps = Annotated[int | None, typer.Option(min=1, help="How many times the agent may call tools in a task.")]
