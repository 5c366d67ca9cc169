"""fumehood memories: the commands for records."""

import json
import textwrap
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.client.memories import Json, MemoryArgument, find_memory, opened, pages, route
from orchestrator.cli.client.options import Url, Yes, given, read_text
from orchestrator.cli.site import Config
from orchestrator.cli.terminal import Failure, JsonFlag, complain, one_line, say, say_json, say_table

app = typer.Typer()

EXCERPT_LENGTH = 100

RecordArgument = Annotated[str, typer.Argument(metavar="RECORD", help="An id from `recall` or `records`.")]
Title = Annotated[str | None, typer.Option(help="It is searched along with the text.")]
Standing = Annotated[
    bool | None, typer.Option("--standing/--no-standing", help="Put it before every session of an agent with a grant.")
]
Type = Annotated[str | None, typer.Option("--type", help="fact, note, procedure, link, entity or episode.")]
Forgotten = Annotated[bool, typer.Option("--forgotten", help="Include forgotten records.")]
_TEXT = "Its content, or - to read it from standard input."


def _text_of(record: Json) -> str:
    def words(part: Json) -> str:
        speaker = f"{part['role']}: " if "role" in part else ""
        file = f"[file {part['file'].get('name')}] " if part["type"] == "file" else ""
        return f"{speaker}{file}{part.get('text', '')}"

    return "\n".join(filter(None, (record.get("title"), *map(words, record["content"]))))


def _facts(record: Json) -> tuple[str, str, str]:
    """Its kind, its writer and its date."""
    marks = {"standing": record["attributes"].get("standing"), record["status"]: record["status"] != "active"}
    writer = record["written_by"]
    return (
        ", ".join([record["type"], *filter(marks.get, marks)]),
        f"{writer['id']} ({writer.get('type', writer['kind'])})",
        f"{record['time']['written_at'][:16].replace('T', ' ')}Z",
    )


def _say_records(records: list[Json]) -> None:
    def excerpt(text: str) -> str:
        return text[:EXCERPT_LENGTH] + "..." * (len(text) > EXCERPT_LENGTH)

    rows = [(each["id"], each["memory_id"], *_facts(each), excerpt(_text_of(each))) for each in records]
    say_table(("ID", "MEMORY", "TYPE", "BY", "WRITTEN", "TEXT"), rows)


def _type(kind: str | None) -> str | None:
    return kind and kind.strip().lower()


@app.command()
def remember(
    memory: MemoryArgument,
    text: Annotated[str, typer.Argument(help=_TEXT)],
    title: Title = None,
    kind: Type = None,
    standing: Standing = None,
    files: Annotated[
        list[Path] | None,
        typer.Option("--file", "-f", exists=True, dir_okay=False, help="Keep a file with it. Repeatable."),
    ] = None,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a record and print its id."""
    from orchestrator.cli.client.transfers import upload_for_task

    text = read_text(text, "text")
    content: list[Json] = [{"type": "text", "text": text}] if text.strip() else []
    with opened(url, config) as api, ExitStack() as uploads:
        path = route(find_memory(api, memory)["id"], "records")
        for source in files or ():
            with source.open("rb") as file:
                content.append({"type": "file", "file": {"id": upload_for_task(api, file, source, uploads)}})
        attributes = {"standing": True} if standing else None
        made = api.call("POST", path, json=given(content=content, title=title, type=_type(kind), attributes=attributes))
        say_json(made) if as_json else say(made["id"])


@app.command()
def recall(
    memory: MemoryArgument,
    words: Annotated[list[str], typer.Argument(help="A record need not hold them all.")],
    kind: Type = None,
    forgotten: Forgotten = False,
    limit: Annotated[int, typer.Option(min=1, max=100, help="How many, best first.")] = 10,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Search a memory and those below it."""
    types, include = [_type(kind)] if kind else None, "all" if forgotten else None
    with opened(url, config) as api:
        request = given(text=" ".join(words), types=types, include=include, limit=limit)
        found = api.call("POST", route(find_memory(api, memory)["id"], "recall"), json=request)
    for reason in found["degraded"]:
        complain(one_line(f"The search was not complete: {reason}."))
    return say_json(found) if as_json else _say_records([hit["record"] for hit in found["results"]])


@app.command()
def records(
    memory: MemoryArgument,
    kind: Type = None,
    forgotten: Forgotten = False,
    limit: Annotated[int, typer.Option(min=1, help="How many, newest first.")] = 20,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """List a memory's own records."""
    with opened(url, config) as api:
        query = given(type=_type(kind), include="all" if forgotten else None)
        found = list(islice(pages(api, route(find_memory(api, memory)["id"], "records"), **query), limit + 1))
    if len(found) > limit:
        complain(f"These are the newest {limit}. A higher --limit shows more.")
    return say_json(found[:limit]) if as_json else _say_records(found[:limit])


@app.command()
def show(
    memory: MemoryArgument,
    record: RecordArgument,
    history: Annotated[bool, typer.Option("--history", help="Every version, oldest first.")] = False,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Print a record in full."""
    with opened(url, config) as api:
        path = route(find_memory(api, memory)["id"], "records", record)
        versions = list(pages(api, f"{path}/history")) if history else [api.call("GET", path)]
    if as_json:
        return say_json(versions if history else versions[0])
    for each in versions:
        say(one_line(f"Version {each['version']}: {'  '.join(_facts(each))}"))
        times = {name: each["time"][name] for name in ("valid_from", "valid_to")}
        for name, value in (times | {"attributes": each["attributes"], "references": each["references"]}).items():
            if value:
                say(one_line(f"{name}: {json.dumps(value, ensure_ascii=False)}"))
        say(textwrap.indent(_text_of(each), "    "))  # So that no line of it can pass for another version's.
    return None


@app.command()
def revise(
    memory: MemoryArgument,
    record: RecordArgument,
    text: Annotated[str | None, typer.Argument(help=_TEXT)] = None,
    title: Title = None,
    standing: Standing = None,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a new version of a record. It keeps its files."""
    if text is None and title is None and standing is None:
        raise typer.BadParameter("Give a text, --title, --standing or --no-standing.")
    with opened(url, config) as api:
        path, fields = route(find_memory(api, memory)["id"], "records", record), given(title=title)
        old = api.call("GET", path)
        if text is not None:
            others = (part for part in old["content"] if part["type"] != "text")
            fields["content"] = [{"type": "text", "text": read_text(text, "text")}, *others]
        if standing is not None:
            fields["attributes"] = old["attributes"] | {"standing": standing}
        new = api.call("PATCH", path, json=fields)
        say_json(new) if as_json else say(f"{new['id']} is at version {new['version']}.")


@app.command()
def forget(
    memory: MemoryArgument, record: RecordArgument, url: Url = None, config: Config = None, as_json: JsonFlag = False
) -> None:
    """Take a record out of lists and searches. Its history stays."""
    with opened(url, config) as api:
        result = api.call("DELETE", route(find_memory(api, memory)["id"], "records", record))
        say_json(result) if as_json else say(f"Forgot {result['id']}.")


@app.command()
def erase(
    memory: MemoryArgument,
    record: Annotated[list[str], typer.Argument(metavar="RECORD...", help="Ids from `recall` or `records`.")],
    yes: Yes = False,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Remove records for good, with all their versions and files."""
    ids = list(dict.fromkeys(each.strip() for each in record))
    with opened(url, config) as api:
        found = find_memory(api, memory)
        if not yes:
            typer.confirm(one_line(f"Erase {', '.join(ids)} from {found['name']} for good?"), abort=True, err=True)
        result = api.call("POST", route(found["id"], "erase"), json={"record_ids": ids})
    if as_json:
        say_json(result)
    elif result["erased"]:
        say(f"Erased {', '.join(result['erased'])}.")
    if left := [each for each in ids if each not in result["erased"]]:
        raise Failure(f"Not erased: {', '.join(left)}. Name the memory that holds the record itself.")
    if result["unreachable"]:
        raise Failure(f"The server could not reach these copies: {result['unreachable']}.")
