"""fumehood sessions"""

import codecs
import math
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from orchestrator.cli.client import inside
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
from orchestrator.cli.times import expiry, in_utc

if TYPE_CHECKING:
    from orchestrator.cli.client.connection import Api

app = typer.Typer(help="List, search, read, rename, diff, download, share, steer, enter, cancel and delete sessions.")
app.add_typer(inside.app)

_WAITS_FOR = {"queued": "room", "needs_approval": "approval", "needs_answer": "an answer"}


@app.command("list", help="List sessions, newest first.")
@app.callback(invoke_without_command=True)
def list_sessions(
    context: typer.Context,
    limit: Annotated[int, typer.Option(min=1, help="How many, newest first.")] = 20,
    harness: HarnessOption = None,
    user: Annotated[str | None, typer.Option(help="Only those that this user owns.")] = None,
    search: Annotated[
        str | None, typer.Option(metavar="WORDS", help="Only those with these words in their title or prompts.")
    ] = None,
    state: Annotated[
        str | None,
        typer.Option(help="queued, running, needs_approval, needs_answer, completed, incomplete, failed or cancelled."),
    ] = None,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    if context.invoked_subcommand:
        return refuse_early_options(context)
    sessions: list[dict[str, Any]] = []
    with connected(url, config) as api:
        query = {} if harness is None else {"harness": find_harness(api, harness)["id"]}
        if user is not None:
            api.require("fumehood_users", "have users")
            query["fumehood_user"] = user
        for name, value in {"fumehood_search": search, "fumehood_state": state}.items():
            if value is not None:
                api.require("fumehood_session_search", "search sessions")
                query[name] = value.strip().lower()
        while len(sessions) < limit:
            page = api.call("GET", "/v1/sessions", params=query | {"limit": min(100, limit - len(sessions))})
            sessions += page["sessions"]
            query["cursor"] = page.get("next_cursor")
            if not (query["cursor"] and (page["sessions"] or search)):
                break
        if query["cursor"]:
            complain(f"These are the newest {len(sessions)}. A higher --limit shows more.")
        if as_json:
            return say_json(sessions)
        columns = {
            "ID": [each["id"] for each in sessions],
            "STATUS": [each.get("status", "") for each in sessions],
            "WAITS FOR": [_WAITS_FOR.get(each.get("fumehood_state", ""), "") for each in sessions],
            "UPDATED": [_time(each.get("updated_at")) for each in sessions],
            "USER": [each.get("fumehood_user", "") for each in sessions],
            "TITLE": [each.get("title", "") for each in sessions],
        }
        for name in ("WAITS FOR", "USER"):
            if not any(columns[name]):
                del columns[name]
        return say_table(list(columns), zip(*columns.values(), strict=True))


@app.command()
def show(session: SessionArgument, url: Url = None, config: Config = None, as_json: JsonFlag = False) -> None:
    """Print a session's transcript."""
    with connected(url, config) as api:
        found = api.call("GET", _path(session)) | api.call("GET", _path(session, "turns"))
        if as_json:
            return say_json(found)
        for number, turn in enumerate(found["turns"], 1):
            sent = f"{_time(turn.get('created_at'))}  {turn.get('fumehood_user', '')}".rstrip()
            say(f"--- Turn {number}: {turn['status']}  {sent}\n{turn.get('user', '')}\n")
            for text in turn.get("fumehood_steers", ()):
                say(f"Steered: {text}\n")
            for call in turn.get("tools", ()):
                say(call_summary(call))
            say(f"{turn.get('assistant', '')}\n")
        return None


@app.command()
def rename(
    session: SessionArgument,
    title: Annotated[str, typer.Argument(help="If it is empty, the title comes from a prompt again.")],
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Give a session a title."""
    with connected(url, config) as api:
        api.require("fumehood_session_search", "rename sessions")
        result = api.call("POST", _path(session), json={"title": title})
    say_json(result) if as_json else say(one_line(f'Its title is "{result["title"]}".'))


@app.command()
def queue(url: Url = None, config: Config = None, as_json: JsonFlag = False) -> None:
    """List the tasks that wait for room, the longest waiting first."""
    found: list[dict[str, Any]] = []
    with connected(url, config) as api:
        api.require("fumehood_session_search", "list its queue")
        cursor = ""
        while cursor is not None:
            page = api.call("GET", "/v1/queue", params={"cursor": cursor, "limit": 1000})
            found += page["data"]
            cursor = page["next_cursor"]
    rows = (
        (each["session_id"], each["user"] or "", str(each["position"]), _time(each["queued_at"]), each["title"])
        for each in found
    )
    say_json(found) if as_json else say_table(("SESSION", "USER", "PLACE", "SINCE", "TITLE"), rows)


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
    user: Annotated[
        str | None, typer.Option("--with", metavar="USER", help="Share it with this user, and make no link.")
    ] = None,
    may_continue: Annotated[bool, typer.Option("--continue", help="The user may also send it tasks.")] = False,
    expires: Annotated[
        str | None, typer.Option(metavar="WHEN", help="When the link closes: 12h, 7d, or a date in UTC.")
    ] = None,
    revoke: Annotated[bool, typer.Option("--revoke", help="Close the link, or end the user's access.")] = False,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Print a read-only link, or share the session with a user."""
    if may_continue and (user is None or revoke):
        raise typer.BadParameter("--continue needs --with, and cannot go with --revoke.")
    if expires is not None and (user is not None or revoke):
        raise typer.BadParameter("--expires is for making a link.")
    body = None if expires is None else {"fumehood_expires_in": math.ceil(expiry(expires) - time.time())}
    with connected(url, config) as api:
        if body or user is not None:
            api.require("fumehood_users", "have users, or links that expire")
        if user is None:
            result = api.call("DELETE" if revoke else "POST", _path(session, "share"), json=body)
            outcome = "The link no longer opens." if revoke else _address(api, result)
            if not (revoke or as_json) and (ends := result.get("fumehood_expires_at")):
                how = "after signing in" if result["fumehood_needs_sign_in"] else "for anyone"
                complain(f"It opens {how}, until {in_utc(ends)}.")
        elif revoke:
            result = api.call("DELETE", _path(session, "collaborators", user))
            outcome = f"It is no longer shared with {result['id']}."
        else:
            access = "continue" if may_continue else "read"
            result = api.call("PUT", _path(session, "collaborators", user), json={"access": access})
            outcome = f"{result['id']} may {access} it."
        say_json(result) if as_json else say(outcome)


@app.command()
def collaborators(session: SessionArgument, url: Url = None, config: Config = None, as_json: JsonFlag = False) -> None:
    """List the users with whom a session is shared."""
    with connected(url, config) as api:
        found = _all_pages(api, _path(session, "collaborators"))
    rows = ((each["id"], each["access"], in_utc(each["created_at"])) for each in found)
    say_json(found) if as_json else say_table(("USER", "ACCESS", "SINCE"), rows)


@app.command()
def links(url: Url = None, config: Config = None, as_json: JsonFlag = False) -> None:
    """List all of the tenant's share links. For admins."""

    def row(each: dict[str, Any]) -> tuple[str, ...]:
        link, maker = each["share"], each["user"] or each["key_id"] or ""
        ends = in_utc(link["fumehood_expires_at"]) or "never"
        return each["id"], maker, "yes" if link["enabled"] else "no", ends, each["title"]

    with connected(url, config) as api:
        found = _all_pages(api, "/v1/shares")
    say_json(found) if as_json else say_table(("SESSION", "MADE BY", "OPEN", "EXPIRES", "TITLE"), map(row, found))


@app.command()
def steer(
    session: SessionArgument,
    message: Annotated[str, typer.Argument(help="What to tell the agent, or - for standard input.")],
    wait: Annotated[bool, typer.Option(help="Wait until the agent has it. Exits 1 if it is handed back.")] = True,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Give a session's running task a new message. A response's id may stand for the session."""
    from orchestrator.cli.client import steering

    text = sys.stdin.buffer.read().decode("utf-8-sig", "replace") if message == "-" else message
    with connected(url, config) as api:
        record = steering.send(api, session.strip(), text)
        if wait:
            complain("The message is stored. Waiting for the agent to take it; Ctrl-C stops only the waiting.")
            record = steering.fate(api, record)
    if as_json:
        say_json(record)
    if record["state"] == "returned":
        raise Failure(f"The task ended before the agent took the message. {steering.advice(session.strip())}")
    if not as_json:
        say("The agent has the message." if record["state"] == "joined" else f"{record['id']} is waiting.")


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


def _address(api: "Api", link: dict[str, Any]) -> str:
    return str(link["url"] if "://" in link["url"] else f"{api.base_url}".rstrip("/") + link["url"])


def _all_pages(api: "Api", path: str) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    while True:
        page = api.call("GET", path, params={"after": found[-1]["id"] if found else "", "limit": 1000})
        found += page["data"]
        if not page["has_more"]:
            return found


def _path(session: str, *below: str) -> str:
    from orchestrator.cli.client.connection import v1

    return v1("sessions", session.strip(), *below)


def _time(seconds: int | None) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M}" if seconds else ""
