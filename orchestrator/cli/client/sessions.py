"""fumehood sessions"""

import codecs
import sys
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrator.cli.client.display import call_summary
from orchestrator.cli.client.folder import Folder
from orchestrator.cli.client.harnesses import find_harness
from orchestrator.cli.client.options import (
    HarnessOption,
    Overwrite,
    SessionArgument,
    Url,
    Yes,
    connected,
    refuse_early_options,
)
from orchestrator.cli.site import Config
from orchestrator.cli.terminal import Failure, JsonFlag, complain, one_line, say, say_json, say_table

app = typer.Typer(help="List, read, diff, download, share, cancel and delete sessions.")


@app.command("list", help="List sessions, newest first.")
@app.callback(invoke_without_command=True)
def list_sessions(
    context: typer.Context,
    limit: Annotated[int, typer.Option(min=1, help="How many, newest first.")] = 20,
    harness: HarnessOption = None,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    if context.invoked_subcommand:
        return refuse_early_options(context)
    sessions: list[dict[str, Any]] = []
    with connected(url, config) as api:
        query = {} if harness is None else {"harness": find_harness(api, harness)["id"]}
        while len(sessions) < limit:
            page = api.call("GET", "/v1/sessions", params=query | {"limit": min(100, limit - len(sessions))})
            sessions += page["sessions"]
            query["cursor"] = page.get("next_cursor")
            if not (query["cursor"] and page["sessions"]):
                break
        if query["cursor"]:
            complain(f"These are the newest {len(sessions)}. A higher --limit shows more.")
        if as_json:
            return say_json(sessions)
        rows = [(s["id"], s.get("status", ""), _time(s.get("updated_at")), s.get("title", "")) for s in sessions]
        return say_table(("ID", "STATUS", "UPDATED", "TITLE"), rows)


@app.command()
def show(session: SessionArgument, url: Url = None, config: Config = None, as_json: JsonFlag = False) -> None:
    """Print a session's transcript."""
    with connected(url, config) as api:
        found = api.call("GET", _path(session)) | api.call("GET", _path(session, "turns"))
        if as_json:
            return say_json(found)
        for number, turn in enumerate(found["turns"], 1):
            say(f"--- Turn {number}: {turn['status']}  {_time(turn.get('created_at'))}\n{turn.get('user', '')}\n")
            for call in turn.get("tools", ()):
                say(call_summary(call))
            say(f"{turn.get('assistant', '')}\n")
        return None


@app.command()
def download(
    session: SessionArgument,
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder to save in.")],
    overwrite: Overwrite = False,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Save a session's files."""
    from orchestrator.cli.client.downloading import Download

    with connected(url, config) as api:
        saved, unsaved = Download(api, session.strip(), Folder(out, overwrite=overwrite)).save()
    if as_json:
        say_json(saved)
    elif not (saved or unsaved):
        complain("The session has no files.")
    raise typer.Exit(1 if unsaved else 0)


@app.command()
def diff(
    session: SessionArgument,
    turn: Annotated[str | None, typer.Option(help="Only this turn: its number, or its response's id.")] = None,
    url: Url = None,
    config: Config = None,
) -> None:
    """Print what has changed since the repository came in, as a patch that `git apply` takes."""
    from orchestrator.cli.client import repository

    with connected(url, config) as api:
        if turn and (turn := turn.strip()).isdecimal():
            turns = api.call("GET", _path(session, "turns"))["turns"]
            if not 1 <= int(turn) <= len(turns):
                raise Failure(f"The session's turns are 1 to {len(turns)}.")
            turn = turns[int(turn) - 1]["id"]
        patch = repository.diff(api, session.strip(), **({"turn": turn} if turn else {}))
        if sys.stdout.isatty():
            for text in codecs.iterdecode(patch, "utf-8", "backslashreplace"):
                say(text, end="")
        else:
            sys.stdout.buffer.writelines(patch)


@app.command()
def share(
    session: SessionArgument,
    revoke: Annotated[bool, typer.Option("--revoke", help="Close the link instead.")] = False,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Print a read-only link that opens without a key."""
    with connected(url, config) as api:
        result = api.call("DELETE" if revoke else "POST", _path(session, "share"))
        if as_json:
            say_json(result)
        elif revoke:
            say("The link no longer opens.")
        else:
            say(result["url"] if "://" in result["url"] else f"{api.base_url}".rstrip("/") + result["url"])


@app.command()
def cancel(session: SessionArgument, url: Url = None, config: Config = None, as_json: JsonFlag = False) -> None:
    """Stop a session's running task."""
    with connected(url, config) as api:
        result = api.call("POST", _path(session, "cancel"))
        say_json(result) if as_json else say(f"{result['id']} is {result['status']}.")


@app.command()
def delete(
    session: SessionArgument, yes: Yes = False, url: Url = None, config: Config = None, as_json: JsonFlag = False
) -> None:
    """Delete a session with its transcript and files."""
    with connected(url, config) as api:
        if not yes:
            title = api.call("GET", _path(session)).get("title", session)
            typer.confirm(one_line(f'Delete "{title}" and its files for good?'), abort=True, err=True)
        result = api.call("DELETE", _path(session))
        say_json(result) if as_json else say(f"Deleted {session}.")


def _path(session: str, *below: str) -> str:
    from orchestrator.cli.client.connection import v1

    return v1("sessions", session.strip(), *below)


def _time(seconds: int | None) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M}" if seconds else ""
