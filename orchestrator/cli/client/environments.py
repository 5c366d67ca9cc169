"""fumehood environments"""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from orchestrator.cli.client.options import Egress, Url, Yes, connected, refuse_early_options
from orchestrator.cli.site import Config
from orchestrator.cli.terminal import Failure, JsonFlag, complain, one_line, say, say_json, say_table

if TYPE_CHECKING:
    from orchestrator.cli.client.connection import Api

Json = dict[str, Any]

app = typer.Typer(help="List, build and delete environments.")

POLL_SECONDS = 0.25
IMPORT_SECONDS = 660
LOG_LINES = 40


def find_environment(api: "Api", wanted: str) -> Json:
    if found := _named(api, wanted):
        return found
    raise Failure(f"There is no environment {wanted}. `fumehood environments` lists them.")


@app.command("list", help="List environments.")
@app.callback(invoke_without_command=True)
def list_environments(
    context: typer.Context, url: Url = None, config: Config = None, as_json: JsonFlag = False
) -> None:
    if context.invoked_subcommand:
        return refuse_early_options(context)
    with connected(url, config) as api:
        found = api.call("GET", "/v1/environments")["environments"]
    rows = [(each["id"], each["name"], each["status"], each.get("version") or "", each["mount"]) for each in found]
    return say_json(found) if as_json else say_table(("ID", "NAME", "STATUS", "VERSION", "MOUNT"), rows)


@app.command()
def build(
    name: Annotated[str, typer.Argument(help="It is made if there is none of this name.")],
    source: Annotated[str | None, typer.Argument(help="A folder, an archive or a git URL. Default: as it is.")] = None,
    ref: Annotated[str | None, typer.Option(help="The branch or tag of a URL.")] = None,
    pip: Annotated[list[str] | None, typer.Option(help="A Python package to install. Repeatable.")] = None,
    npm: Annotated[list[str] | None, typer.Option(help="An npm package to install. Repeatable.")] = None,
    entry: Annotated[str | None, typer.Option(help="The command that runs the project.")] = None,
    egress: Egress = None,
    base: Annotated[str | None, typer.Option(help="The base in whose image it is built.")] = None,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Build a new version of an environment, and print the environment's id."""
    from orchestrator.cli.client.connection import v1
    from orchestrator.cli.client.repository import is_url

    if source is not None and not is_url(source) and not Path(source).expanduser().exists():
        raise Failure(f"{source} is not a folder, an archive or a URL.")
    if ref is not None and not (source and is_url(source)):
        raise typer.BadParameter("--ref is for a URL.")
    packages = {"pip": pip or [], "npm": npm or []} if pip or npm else None
    fields = {"entry": entry, "packages": packages, "fumehood_egress": egress, "fumehood_base": base}
    fields = {key: value for key, value in fields.items() if value is not None}
    with connected(url, config) as api:
        if found := _named(api, name):
            api.call("PUT", v1("environments", found["id"]), json=fields | {"name": found["name"]})
        else:
            found = api.call("POST", "/v1/environments", json=fields | {"name": name})
        path = v1("environments", found["id"])
        if source and is_url(source):
            body = {"git": {"url": source, "ref": ref or ""}, "replace": True}
            _report(api.call("POST", f"{path}/import", json=body, timeout=IMPORT_SECONDS))
        elif source:
            _report(_send(api, path, Path(source).expanduser()))
        done = _wait(api, f"{path}/builds/{api.call('POST', f'{path}/build')['version']}")
    if done["status"] != "ready":
        complain("\n".join(done["log"].splitlines()[-LOG_LINES:]))
        raise Failure(f"The build failed: {done['error']}")
    complain(one_line(f"Built version {done['version']}. Sessions get it at {found['mount']}."))
    say_json(done) if as_json else say(found["id"])


@app.command()
def delete(
    environment: str, yes: Yes = False, url: Url = None, config: Config = None, as_json: JsonFlag = False
) -> None:
    """Delete an environment with all its versions."""
    from orchestrator.cli.client.connection import v1

    with connected(url, config) as api:
        found = find_environment(api, environment)
        if not yes:
            typer.confirm(one_line(f"Delete the environment {found['name']} ({found['id']})?"), abort=True, err=True)
        result = api.call("DELETE", v1("environments", found["id"]))
        say_json(result) if as_json else say(f"Deleted {found['id']}.")


def _named(api: "Api", wanted: str) -> Json | None:
    found: list[Json] = api.call("GET", "/v1/environments")["environments"]
    word = wanted.strip().casefold()
    return next(
        (each for key in ("id", "slug", "name") for each in found if str(each.get(key)).casefold() == word), None
    )


def _send(api: "Api", path: str, source: Path) -> Json:
    from orchestrator.cli.client import archives
    from orchestrator.cli.client.transfers import sending

    # An import strips one folder that wraps everything, so it is given one.
    with (
        archives.of_folder(source, "source/") if source.is_dir() else source.open("rb") as file,
        sending(file, source.name) as tracked,
    ):
        headers = {"content-type": "application/octet-stream", "content-length": str(os.fstat(file.fileno()).st_size)}
        content = iter(lambda: tracked.read(1 << 20), b"")
        return api.call("POST", f"{path}/import?replace=1", content=content, headers=headers, timeout=IMPORT_SECONDS)


def _report(imported: Json) -> None:
    if imported.get("skipped"):
        complain(f"Links and special files that were left out: {imported['skipped']}.")


def _wait(api: "Api", path: str) -> Json:
    stage = ""
    while (state := api.call("GET", path))["status"] == "building":
        if state.get("stage") and state["stage"] != stage:
            complain(one_line(f"Building: {(stage := state['stage'])}"))
        time.sleep(POLL_SECONDS)
    return state
