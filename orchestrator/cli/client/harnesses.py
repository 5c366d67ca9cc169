"""fumehood harnesses"""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from orchestrator.cli.client.options import HarnessArgument, Url, Yes, connected, refuse_early_options
from orchestrator.cli.site import Config
from orchestrator.cli.terminal import Failure, JsonFlag, one_line, say, say_json, say_table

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
    system_prompt: Annotated[str | None, typer.Option(help="Standing instructions.")] = None,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a harness and print its id."""
    fields = {"name": name, "base": base, "default_model": model, "system_prompt": system_prompt}
    with connected(url, config) as api:
        made = api.call("POST", "/v1/harnesses", json={key: value for key, value in fields.items() if value})
        say_json(made) if as_json else say(made["id"])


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
