"""fumehood memories: the tree, its grants and a harness's default. The commands for records are in `records.py`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from orchestrator.cli.client.harnesses import find_harness
from orchestrator.cli.client.options import (
    HarnessArgument,
    HarnessOption,
    Url,
    Yes,
    connected,
    given,
    refuse_early_options,
)
from orchestrator.cli.site import Config
from orchestrator.cli.terminal import Failure, JsonFlag, one_line, say, say_json, say_table

if TYPE_CHECKING:
    from orchestrator.cli.client.connection import Api

Json = dict[str, Any]

app = typer.Typer(help="Keep what people and agents should know from one session to the next.")

_NAMED = "A memory's id, or its path of names such as team/deploys."
MemoryArgument = Annotated[str, typer.Argument(metavar="MEMORY", help=_NAMED)]
MemoryOption = Annotated[str | None, typer.Option(metavar="MEMORY", help=_NAMED)]
Description = Annotated[str | None, typer.Option(help="What it holds. An agent reads this to choose where to look.")]
Restricted = Annotated[bool | None, typer.Option("--restricted/--no-restricted", help="Inherit no grant from above.")]
User = Annotated[str | None, typer.Option(help="A user's name.")]
Everyone = Annotated[bool, typer.Option("--everyone", help="All of the tenant's users and harnesses.")]


@contextmanager
def opened(url: str | None, config: Path | None) -> Iterator["Api"]:
    with connected(url, config) as api:
        api.require("memories", "have memories")
        yield api


def route(*parts: str) -> str:
    from orchestrator.cli.client.connection import v1

    return v1("memories", *(part.strip() for part in parts))


def pages(api: "Api", path: str, **query: str) -> Iterator[Json]:
    while True:
        yield from (page := api.call("GET", path, params=query))["data"]
        if not page.get("next"):
            return
        query["cursor"] = page["next"]


def find_memory(api: "Api", wanted: str) -> Json:
    if (wanted := wanted.strip()).startswith("hmem_"):
        return api.call("GET", route(wanted))
    sought = _folded(wanted)
    found = [each for path, each in _tree(api, sought) if _folded(path) == sought or each["id"] == wanted]
    if len(found) > 1:
        raise Failure(f"Several memories are called {wanted}: give one of {', '.join(each['id'] for each in found)}.")
    if not found:
        raise Failure(f"There is no memory {wanted}. `fumehood memories` lists them.")
    return found[0]


def _folded(path: str) -> str:
    return "/".join(name.strip() for name in path.casefold().split("/"))


def _tree(api: "Api", towards: str | None = None, above: str = "", **query: str) -> Iterator[tuple[str, Json]]:
    """Each memory with its path. With `towards`, only the children of those on the way there."""
    for memory in pages(api, route(), **query):
        yield (path := above + memory["name"]), memory
        if memory.get("children", {}).get("count") and (towards is None or towards.startswith(_folded(f"{path}/"))):
            yield from _tree(api, towards, f"{path}/", parent=memory["id"])


def _principal(api: "Api", user: str | None, harness: str | None, everyone: bool) -> str:
    if (user is not None) + (harness is not None) + everyone != 1:
        raise typer.BadParameter("Give one of --user, --harness and --everyone.")
    if everyone:
        return "group:everyone"
    return f"member:{find_harness(api, harness)['id'] if user is None else user.strip().lower()}"


@app.command("list", help="List memories.")
@app.callback(invoke_without_command=True)
def list_memories(context: typer.Context, url: Url = None, config: Config = None, as_json: JsonFlag = False) -> None:
    if context.invoked_subcommand:
        return refuse_early_options(context)
    with opened(url, config) as api:
        found = list(_tree(api))
    if as_json:
        return say_json([memory for _, memory in found])
    rows = [
        (m["id"], path, m["records"]["count"], ",".join(m["privileges"]), "yes" * m["restricted"], m["description"])
        for path, m in found
    ]
    return say_table(("ID", "PATH", "RECORDS", "YOU MAY", "RESTRICTED", "DESCRIPTION"), rows)


@app.command()
def create(
    name: str,
    parent: MemoryOption = None,
    description: Description = None,
    restricted: Restricted = None,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a memory and print its id."""
    with opened(url, config) as api:
        parent_id = None if parent is None else find_memory(api, parent)["id"]
        fields = given(name=name, parent_id=parent_id, description=description, restricted=restricted)
        made = api.call("POST", route(), json=fields)
        say_json(made) if as_json else say(made["id"])


@app.command()
def update(
    memory: MemoryArgument,
    name: Annotated[str | None, typer.Option(help="A new name.")] = None,
    parent: Annotated[str | None, typer.Option(metavar="MEMORY", help='Move it there, or with "" to the top.')] = None,
    description: Description = None,
    restricted: Restricted = None,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Rename, describe, restrict or move a memory."""
    if not (fields := given(name=name, description=description, restricted=restricted)) and parent is None:
        raise typer.BadParameter("Give --name, --parent, --description, --restricted or --no-restricted.")
    with opened(url, config) as api:
        if parent is not None:
            fields["parent_id"] = find_memory(api, parent)["id"] if parent.strip() else None
        changed = api.call("PUT", route(find_memory(api, memory)["id"]), json=fields)
        say_json(changed) if as_json else say(f"Changed {changed['id']}.")


@app.command()
def delete(
    memory: MemoryArgument, yes: Yes = False, url: Url = None, config: Config = None, as_json: JsonFlag = False
) -> None:
    """Delete a memory, with its records and all the memories below it."""
    with opened(url, config) as api:
        found = find_memory(api, memory)
        if not yes:
            question = f"Delete the memory {found['name']} ({found['id']}), its records and all below it?"
            typer.confirm(one_line(question), abort=True, err=True)
        result = api.call("DELETE", route(found["id"]))
        say_json(result) if as_json else say(f"Deleted {', '.join(result['memories'])}.")


@app.command()
def grant(
    memory: MemoryArgument,
    user: User = None,
    harness: HarnessOption = None,
    everyone: Everyone = False,
    privileges: Annotated[str, typer.Option(help="Of read, write, create and delete, with commas.")] = "read",
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Let a user or a harness use a memory and those below it. It replaces their grant there."""
    with opened(url, config) as api:
        principal, wanted = _principal(api, user, harness, everyone), privileges.lower().replace(",", " ").split()
        path = route(find_memory(api, memory)["id"], "grants")
        made = api.call("POST", path, json={"principal": principal, "privileges": wanted})
        say_json(made) if as_json else say(f"{made['principal']} may {', '.join(made['privileges'])}.")


@app.command()
def revoke(
    memory: MemoryArgument,
    user: User = None,
    harness: HarnessOption = None,
    everyone: Everyone = False,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Withdraw a grant. Exits 1 if another still lets them in."""
    with opened(url, config) as api:
        principal, path = _principal(api, user, harness, everyone), route(find_memory(api, memory)["id"], "grants")
        theirs = [each for each in pages(api, path) if each["principal"] in (principal, "group:everyone")]
        own = next((each for each in theirs if each["principal"] == principal and not each["inherited"]), None)
        if own:
            result = api.call("DELETE", route(own["memory_id"], "grants", own["id"]))
            say_json(result) if as_json else say(f"Withdrew the grant of {principal}.")
    if others := [f"{each['principal']} on {each['memory_id']}" for each in theirs if each is not own]:
        raise Failure(f"They still have access, by the grant to {' and to '.join(others)}.")
    if not own:
        raise Failure(f"{principal} has no grant there. `fumehood memories grants` lists them.")


@app.command()
def grants(memory: MemoryArgument, url: Url = None, config: Config = None, as_json: JsonFlag = False) -> None:
    """List who may use a memory."""
    with opened(url, config) as api:
        found = list(pages(api, route(find_memory(api, memory)["id"], "grants")))
        if as_json:
            return say_json(found)
        names = {f"member:{each['id']}": each["name"] for each in api.call("GET", "/v1/harnesses")["harnesses"]}
    rows = [
        (g["principal"], names.get(g["principal"], ""), ",".join(g["privileges"]), g["memory_id"] * g["inherited"])
        for g in found
    ]
    return say_table(("PRINCIPAL", "HARNESS", "MAY", "INHERITED FROM"), rows)


@app.command("harness")
def of_harness(
    harness: HarnessArgument,
    default: Annotated[
        str | None, typer.Option(metavar="MEMORY", help='Where its agent writes, and its turns go. "" for none.')
    ] = None,
    observe: Annotated[bool | None, typer.Option("--observe/--no-observe", help="Keep each turn there.")] = None,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a harness's memories, or set its default one."""
    from orchestrator.cli.client.connection import v1

    with opened(url, config) as api:
        path, fields = v1("harnesses", find_harness(api, harness)["id"], "memories"), given(observe=observe)
        if default is not None:
            fields["default_memory_id"] = find_memory(api, default)["id"] if default.strip() else None
        found = api.call("PUT", path, json=fields) if fields else api.call("GET", path)
    if as_json:
        return say_json(found)
    role = "yes, and keeps each turn" if found["observe"] else "yes"
    rows = [(each["id"], each["name"], ",".join(each["privileges"]), role * each["default"]) for each in found["data"]]
    return say_table(("ID", "NAME", "AGENT MAY", "DEFAULT"), rows)
