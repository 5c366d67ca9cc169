"""fumehood plugins"""

import base64
import io
import json
import os
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrator.cli.client.folder import Folder
from orchestrator.cli.client.harnesses import find_harness
from orchestrator.cli.client.options import HarnessOption, Overwrite, Url, connected
from orchestrator.cli.site import Config
from orchestrator.cli.terminal import Failure, JsonFlag, complain, one_line, say, say_json

Json = dict[str, Any]

app = typer.Typer(help="Install and export plugins. The default harness is the first one listed.", no_args_is_help=True)

LEFT_OUT = (".git", "__pycache__", ".DS_Store")


@app.command()
def install(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="A folder with a plugin.json.")],
    harness: HarnessOption = None,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Add a plugin to a harness, in place of one of the same name."""
    from orchestrator.cli.client.connection import checked, v1
    from orchestrator.cli.client.transfers import sending

    with connected(url, config) as api:
        name = _name(folder / "plugin.json")
        plugin = {"name": name, "files": read_package(folder)}
        api.require("plugins", "take plugins")
        path = v1("harnesses", find_harness(api, harness)["id"])
        read = checked(api.get(path))
        current = read.json()
        current["plugins"] = [other for other in current.get("plugins", ()) if other["name"] != name] + [plugin]
        body = json.dumps(current).encode()
        headers = {"content-type": "application/json", "content-length": str(len(body))}
        headers |= {"if-match": read.headers["etag"]} if "etag" in read.headers else {}
        with sending(io.BytesIO(body), name) as tracked:
            saved = api.call("PUT", path, content=iter(lambda: tracked.read(65536), b""), headers=headers)
        [installed] = [each for each in saved["plugins"] if each["name"] == name]
        _report_skipped(installed)
        parts = f"skills: {len(installed.get('skills', ()))}, MCP servers: {len(installed.get('mcpServers', ()))}"
        say_json(installed) if as_json else say(one_line(f"Installed {name} in {saved['name']} ({parts})."))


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
    from orchestrator.cli.client.transfers import Source, save_all

    with connected(url, config) as api:
        below = ("plugin",) if plugin is None else ("plugins", plugin, "files")
        package = api.call("GET", v1("harnesses", find_harness(api, harness)["id"], *below))
        sources = [Source(file["path"], partial(_content, file)) for file in package["files"]]
        saved, unsaved = save_all(Folder(folder, overwrite=overwrite), sources)
        _report_skipped(package)
    if as_json:
        say_json(package | {"files": saved})
    raise typer.Exit(1 if unsaved else 0)


def _name(manifest: Path) -> str:
    """Checked before anything is read, so that a wrong folder is never sent."""
    try:
        return str(json.loads(manifest.read_bytes())["name"])
    except FileNotFoundError:
        raise Failure(f"{manifest.parent} has no plugin.json (in lower case, at its top).") from None
    except ValueError as error:
        raise Failure(f"{manifest} is not valid JSON: {error}.") from None
    except (KeyError, TypeError):
        raise Failure(f"{manifest} has no name.") from None


def read_package(root: Path, below: str = "") -> list[Json]:
    files = []
    for name in sorted(set(os.listdir(root / below)) - set(LEFT_OUT)):
        path = root / below / name
        # A package from elsewhere could link to the user's own files, and its agent would then read them.
        if path.is_symlink() and not (path.is_file() and path.resolve().is_relative_to(root.resolve())):
            raise Failure(f"{path} is a link to something other than a file in {root}. Copy it in, or remove it.")
        if path.is_dir():
            files += read_package(root, f"{below}{name}/")
        elif not path.is_file():
            raise Failure(f"{path} is neither a file nor a folder.")
        else:
            data = path.read_bytes()
            try:
                files.append({"path": below + name, "content": data.decode()})
            except UnicodeDecodeError:
                files.append({"path": below + name, "content_b64": base64.b64encode(data).decode()})
    return files


def _content(file: Json) -> list[bytes]:
    return [base64.b64decode(file["content_b64"]) if file.get("content") is None else file["content"].encode()]


def _report_skipped(plugin: Json) -> None:
    for entry in plugin.get("skipped", ()):
        complain(one_line(f"Skipped {entry['path']}: {entry['reason']}"))
