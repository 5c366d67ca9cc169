"""fumehood approvals"""

from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrator.cli.client.options import Url, Yes, connected, refuse_early_options
from orchestrator.cli.site import Config
from orchestrator.cli.terminal import JsonFlag, complain, say, say_json, say_table
from orchestrator.cli.times import in_utc

app = typer.Typer(help="List, read, approve and deny what tasks are waiting for.")

SUMMARY_LENGTH = 60
_FIELDS = {"tool": "tools", "command": "commands", "push": "pushes", "write": "writes"}

Id = Annotated[str, typer.Argument(metavar="ID", help="An id from `fumehood approvals`.")]
Reason = Annotated[str | None, typer.Option(help="For the record. The agent is told that of a denial.")]
AskBefore = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KIND:PATTERN",
        help="Wait for a yes before this tool, command, push or write, as in 'command:git commit'. Repeatable.",
    ),
]
OtherPerson = Annotated[bool, typer.Option("--other-person", help="Someone else has to approve those.")]


def rules_from(asked: list[str], other_person: bool) -> list[dict[str, Any]] | None:
    rule: dict[str, Any] = {}
    for each in asked:
        kind, _, pattern = (part.strip() for part in each.partition(":"))
        if not pattern or (field := _FIELDS.get(kind.lower(), kind.lower())) not in _FIELDS.values():
            advice = (
                f"give one of {', '.join(_FIELDS)}, a colon and a pattern, such as 'command:git commit' or 'push:*'"
            )
            raise typer.BadParameter(advice, param_hint="--ask-before")
        rule.setdefault(field, []).append(pattern)
    if other_person and not rule:
        raise typer.BadParameter("--other-person needs --ask-before.")
    return [rule | {"other_person": other_person}] if rule else None


@app.command("list", help="List the requests that wait, newest first.")
@app.callback(invoke_without_command=True)
def list_approvals(
    context: typer.Context,
    state: Annotated[str, typer.Option(help="pending, approved, denied, expired, voided or all.")] = "pending",
    session: Annotated[str | None, typer.Option(help="Only this session's.")] = None,
    user: Annotated[str | None, typer.Option(help="Only those of this user's tasks.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many, newest first.")] = 20,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    if context.invoked_subcommand:
        return refuse_early_options(context)
    from orchestrator.cli.client.reviewing import visible

    def summary(request: dict[str, Any]) -> str:
        text = visible(" ".join(request["preview"][: 10 * SUMMARY_LENGTH].split()))
        is_whole = len(text) <= SUMMARY_LENGTH and len(request["preview"]) <= 10 * SUMMARY_LENGTH
        return text if is_whole else f"{text[:SUMMARY_LENGTH]}... (cut)"

    filters = {"state": state.lower(), "session": session, "user": user}
    query = {name: value.strip() for name, value in filters.items() if value is not None}
    found: list[dict[str, Any]] = []
    with connected(url, config) as api:
        api.require("fumehood_approvals", "have approvals")
        while len(found) < limit and query.get("cursor") != "":
            page = api.call("GET", "/v1/approvals", params=query | {"limit": str(min(100, limit - len(found)))})
            found += page["data"]
            query["cursor"] = page["next_cursor"] or ""
    if query["cursor"]:
        complain(f"These are the newest {len(found)}. A higher --limit shows more.")
    if as_json:
        return say_json(found)
    rows = [(a["id"], a["state"], a["user"] or "", in_utc(a["expires_at"]), a["kind"], summary(a)) for a in found]
    return say_table(("ID", "STATE", "USER", "EXPIRES", "KIND", "REQUEST"), rows)


@app.command()
def show(approval: Id, url: Url = None, config: Config = None, as_json: JsonFlag = False) -> None:
    """Print all that a request will do."""
    from orchestrator.cli.client.connection import v1

    with connected(url, config) as api:
        found = api.call("GET", v1("approvals", approval.strip()))
        say_json(found) if as_json else say(_in_full(found))


@app.command()
def approve(
    approval: Id,
    reason: Reason = None,
    yes: Yes = False,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Let a request go ahead, once. On a terminal it is shown first."""
    _decide(approval, "approve", reason, url, config, asks=not yes, as_json=as_json)


@app.command()
def deny(
    approval: Id, reason: Reason = None, url: Url = None, config: Config = None, as_json: JsonFlag = False
) -> None:
    """Refuse a request. The task goes on without it."""
    _decide(approval, "deny", reason, url, config, asks=False, as_json=as_json)


def _decide(
    approval: str, decision: str, reason: str | None, url: str | None, config: Path | None, *, asks: bool, as_json: bool
) -> None:
    from orchestrator.cli.client import reviewing
    from orchestrator.cli.client.connection import v1

    with connected(url, config) as api:
        found = api.call("GET", v1("approvals", approval.strip()))
        if asks and found["state"] == "pending" and reviewing.has_a_person():
            complain(_in_full(found))
            typer.confirm("Approve?", abort=True, err=True)
        decided = reviewing.decide(api, found, decision, reason)
        say_json(decided) if as_json else say(reviewing.outcome(decided))


def _in_full(record: dict[str, Any]) -> str:
    from orchestrator.cli.client.reviewing import described, outcome, visible

    facts = [f"Asked {in_utc(record['created_at'])} in {record['session_id']}"]
    facts += [f"for {record['user']}"] if record["user"] else []
    if record["state"] == "pending":
        needs = " Another person has to approve it." if record["other_person"] else ""
        last = f"Pending until {in_utc(record['expires_at'])}.{needs}"
    else:
        last = f"{outcome(record)}\nState: {record['state']}. Effect: {record['effect'].replace('_', ' ')}."
    return "\n".join([described(record), visible(" ".join(facts)) + ".", last])
