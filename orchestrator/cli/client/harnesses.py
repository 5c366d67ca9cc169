"""fumehood harnesses"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from orchestrator.cli.client.approvals import AskBefore, OtherPerson, rules_from
from orchestrator.cli.client.environments import find_environment
from orchestrator.cli.client.options import (
    EffortOption,
    Egress,
    EnvironmentOption,
    HarnessArgument,
    MaxSteps,
    Timeout,
    Url,
    Yes,
    connected,
    refuse_early_options,
)
from orchestrator.cli.site import Config
from orchestrator.cli.terminal import Failure, JsonFlag, complain, one_line, say, say_json, say_table

if TYPE_CHECKING:
    from orchestrator.cli.client.connection import Api

app = typer.Typer(help="List, create and delete harnesses.")


def find_harness(api: "Api", wanted: str | None) -> dict[str, Any]:
    """By id, else by name, else the first of a base. With nothing wanted, the first of all."""
    harnesses: list[dict[str, Any]] = api.call("GET", "/v1/harnesses")["harnesses"]
    if wanted is None and harnesses:
        return harnesses[0]
    word = (wanted or "").strip().casefold()
    for field in ("id", "name", "base"):
        found = [harness for harness in harnesses if str(harness.get(field)).casefold() == word]
        # A harness with no name of its own has its base's label.
        if len(found) > 1 and field == "name" and any(harness["base"] != word for harness in found):
            raise Failure(f"Several harnesses are called {wanted}: give one of {', '.join(h['id'] for h in found)}.")
        if found:
            return found[0]
    raise Failure(f"There is no harness {word}".strip() + ". `fumehood harnesses` lists them.")


@app.command("list", help="List harnesses.")
@app.callback(invoke_without_command=True)
def list_harnesses(context: typer.Context, url: Url = None, config: Config = None, as_json: JsonFlag = False) -> None:
    if context.invoked_subcommand:
        return refuse_early_options(context)
    with connected(url, config) as api:
        harnesses = api.call("GET", "/v1/harnesses")["harnesses"]
        if as_json:
            return say_json(harnesses)
        rows = [
            (
                h["id"],
                h["name"],
                h["base"],
                h.get("defaultModel", ""),
                ",".join(p["name"] for p in h.get("plugins", ())),
            )
            for h in harnesses
        ]
        return say_table(("ID", "NAME", "BASE", "MODEL", "PLUGINS"), rows)


@app.command()
def create(
    name: str,
    base: Annotated[str, typer.Option(help="The CLI that it runs, such as claude-code.")],
    model: Annotated[str | None, typer.Option(help="Its default model.")] = None,
    effort: EffortOption = None,
    helper_model: Annotated[list[str] | None, typer.Option(help="A model for its side calls. Repeatable.")] = None,
    system_prompt: Annotated[str | None, typer.Option(help="Standing instructions.")] = None,
    egress: Egress = None,
    environment: EnvironmentOption = None,
    timeout: Timeout = None,
    max_steps: MaxSteps = None,
    disable_tool: Annotated[list[str] | None, typer.Option(help="A tool that it may not use. Repeatable.")] = None,
    ask_before: AskBefore = None,
    other_person: OtherPerson = False,
    skill: Annotated[
        list[Path] | None, typer.Option(exists=True, file_okay=False, help="A folder with a SKILL.md. Repeatable.")
    ] = None,
    mcp: Annotated[list[str] | None, typer.Option(metavar="NAME=URL", help="A remote MCP server. Repeatable.")] = None,
    mcp_token: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VARIABLE", help="The variable that holds that server's token.")
    ] = None,
    git_name: Annotated[str | None, typer.Option(help="The author of its commits.")] = None,
    git_email: Annotated[str | None, typer.Option(help="That author's address.")] = None,
    project_instructions: Annotated[bool, typer.Option(help="Read AGENTS.md and the like in the workspace.")] = True,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a harness and print its id."""
    from orchestrator.cli.client.sources import wire_files

    rules = rules_from(ask_before or [], other_person)
    with connected(url, config) as api:
        if rules:
            api.require("fumehood_approvals", "have approvals")
        fields = {
            "name": name,
            "base": base,
            "default_model": model,
            "reasoning_effort": effort and effort.strip().lower(),
            "fumehood_helper_models": helper_model,
            "system_prompt": system_prompt,
            "environment": environment and find_environment(api, environment)["id"],
            "timeout_seconds": timeout,
            "max_step": max_steps,
            "disabled_tools": disable_tool,
            "skills": [{"name": folder.resolve().name, "files": wire_files(folder)} for folder in skill or ()],
            "mcp_servers": _servers(pairs_from("--mcp", mcp), pairs_from("--mcp-token", mcp_token)),
            "fumehood_egress": egress,
            "fumehood_approvals": rules,
            "fumehood_git_identity": {key: value for key, value in (("name", git_name), ("email", git_email)) if value},
        }
        given = {key: value for key, value in fields.items() if value}
        given |= {} if project_instructions else {"fumehood_project_instructions": False}
        made = api.call("POST", "/v1/harnesses", json=given)
        for warning in made.get("fumehood_warnings", ()):
            complain(one_line(warning["message"]))
        say_json(made) if as_json else say(made["id"])


def pairs_from(option: str, given: list[str] | None) -> dict[str, str]:
    pairs = {name.strip(): value.strip() for name, _, value in (each.partition("=") for each in given or ())}
    if not all((*pairs, *pairs.values())) or len(pairs) < len(given or ()):
        raise typer.BadParameter(f"{option} takes a name, = and a value, and each name once.")
    return pairs


def _servers(urls: dict[str, str], variables: dict[str, str]) -> list[dict[str, str]]:
    """A token on the command line would show in the process list."""
    for name, variable in variables.items():
        if name not in urls or not os.environ.get(variable):
            raise typer.BadParameter(f"--mcp-token needs --mcp {name}=URL, and the name of a variable that is set.")
    tokens = {name: os.environ[variable] for name, variable in variables.items()}
    return [
        {"name": name, "url": url} | ({"auth": tokens[name]} if name in tokens else {}) for name, url in urls.items()
    ]


@app.command()
def delete(
    harness: HarnessArgument, yes: Yes = False, url: Url = None, config: Config = None, as_json: JsonFlag = False
) -> None:
    """Delete a harness. Its sessions can no longer be continued."""
    from orchestrator.cli.client.connection import v1

    with connected(url, config) as api:
        found = find_harness(api, harness)
        if not yes:
            typer.confirm(one_line(f"Delete the harness {found['name']} ({found['id']})?"), abort=True, err=True)
        result = api.call("DELETE", v1("harnesses", found["id"]))
        say_json(result) if as_json else say(f"Deleted {found['id']}.")
