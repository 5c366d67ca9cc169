"""fumehood plugins"""

import base64
import os
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrator.cli.client.folder import Folder
from orchestrator.cli.client.harnesses import find_harness, pairs_from
from orchestrator.cli.client.options import HarnessOption, Overwrite, Url, connected
from orchestrator.cli.site import Config
from orchestrator.cli.terminal import Failure, JsonFlag, one_line, say, say_json, say_table

Json = dict[str, Any]

app = typer.Typer(
    help="Install, list, remove and export plugins. The default harness is the first one listed.", no_args_is_help=True
)


@app.command()
def install(
    source: Annotated[str, typer.Argument(help="A folder, a zip or tar archive, or a git URL.")],
    ref: Annotated[str | None, typer.Option(help="A branch, a tag or a whole commit id.")] = None,
    path: Annotated[str, typer.Option(help="The folder within the source that holds the plugin.")] = "",
    plugin: Annotated[list[str] | None, typer.Option(help="One of a marketplace's plugins. Repeatable.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every plugin that lies in the marketplace.")] = False,
    values: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A variable of its servers. The agent can read it."),
    ] = None,
    secret: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A variable for a server's header, from the environment. It is sealed."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what it would run and reach.")] = False,
    harness: HarnessOption = None,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Add a plugin to a harness, in place of one of the same name.

    It may be an Agent Plugins package, a Claude Code plugin or marketplace, or a folder of skills.
    """
    from orchestrator.cli.client.installing import Installer, chosen, open_at

    if plugin and everything:
        raise typer.BadParameter("Give --plugin or --all, not both.")
    settings = pairs_from("--set", values)
    secrets = {name: os.environ.get(name, "").strip() for name in map(str.strip, secret or ())}
    if not all(secrets.values()):
        raise typer.BadParameter("--secret takes the name of a variable that is set, and not its value.")
    with connected(url, config) as api:
        api.require("plugins", "take plugins")
        installer = Installer(api, find_harness(api, harness)["id"], settings, secrets, dry_run, as_json)
        opened = open_at(source, ref, path)
        entries = chosen(opened, plugin or [], everything)
        if everything and secrets:
            installer.refuse_shared_secrets(opened, entries)
        installed, all_went_in = installer.install_each(opened, entries)
    if as_json and (everything or len(plugin or ()) > 1):
        say_json(installed)
    elif as_json and installed:
        say_json(installed[0])
    raise typer.Exit(0 if all_went_in else 1)


@app.command("list")
def list_plugins(
    harness: Annotated[str | None, typer.Option(help="A harness's id, name or base. Default: all of them.")] = None,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """List the installed plugins, with where each came from."""
    from orchestrator.cli.client.installing import origin

    with connected(url, config) as api:
        harnesses = api.call("GET", "/v1/harnesses")["harnesses"] if harness is None else [find_harness(api, harness)]
        found = [(each, plugin) for each in harnesses for plugin in each.get("plugins", ())]
        if as_json:
            return say_json([plugin | {"harness_id": each["id"]} for each, plugin in found])
        rows = [
            (
                plugin["name"] + ("" if plugin.get("enabled", True) else " (disabled)"),
                plugin.get("manifest", {}).get("version", ""),
                each["name"],
                len(plugin.get("skills", ())),
                len(plugin.get("mcpServers", ())),
                origin(plugin),
            )
            for each, plugin in found
        ]
        return say_table(("NAME", "VERSION", "HARNESS", "SKILLS", "SERVERS", "FROM"), rows)


@app.command()
def remove(
    name: Annotated[str, typer.Argument(help="A name from `fumehood plugins list`.")],
    harness: HarnessOption = None,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Take a plugin out of a harness. Its sessions go on without it."""
    from orchestrator.cli.client.installing import Edit

    name = name.strip().lower()
    with connected(url, config) as api:
        edit = Edit(api, find_harness(api, harness)["id"])
        if not edit.take_out(name):
            lacks = f"{edit.harness['name']} has no plugin {name}."
            raise Failure(one_line(f"{lacks} `fumehood plugins list` shows each with its harness."))
        saved = edit.save(name)
        said = one_line(f"Removed {name} from {saved['name']}.")
        say_json({"name": name, "harness_id": saved["id"], "deleted": True}) if as_json else say(said)


@app.command()
def export(
    folder: Annotated[Path, typer.Argument(help="Where to write the package.")],
    harness: HarnessOption = None,
    plugin: Annotated[str | None, typer.Option(help="An installed plugin to export instead.")] = None,
    overwrite: Overwrite = False,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a harness's own skills and MCP servers as a plugin, without their credentials."""
    from orchestrator.cli.client.connection import v1
    from orchestrator.cli.client.installing import report_skipped
    from orchestrator.cli.client.transfers import Source, save_all

    with connected(url, config) as api:
        below = ("plugin",) if plugin is None else ("plugins", plugin, "files")
        package = api.call("GET", v1("harnesses", find_harness(api, harness)["id"], *below))
        sources = [Source(file["path"], partial(_content, file)) for file in package["files"]]
        saved, unsaved = save_all(Folder(folder, overwrite=overwrite), sources)
        report_skipped(package)
    if as_json:
        say_json(package | {"files": saved})
    raise typer.Exit(1 if unsaved else 0)


def _content(file: Json) -> list[bytes]:
    return [base64.b64decode(file["content_b64"]) if file.get("content") is None else file["content"].encode()]
