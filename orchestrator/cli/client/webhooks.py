"""fumehood webhooks"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from orchestrator.cli.client.options import Url, Yes, connected, refuse_early_options
from orchestrator.cli.site import Config
from orchestrator.cli.terminal import Failure, JsonFlag, complain, one_line, say, say_json, say_table
from orchestrator.cli.times import in_utc

if TYPE_CHECKING:
    from orchestrator.cli.client.connection import Api

app = typer.Typer(help="Have a URL called when a task ends, asks a question or needs an approval.")

Id = Annotated[str, typer.Argument(metavar="ID", help="An id from `fumehood webhooks`.")]
Name = Annotated[str | None, typer.Option(help="To tell it from others.")]
Events = Annotated[list[str] | None, typer.Option(help="A type to send, such as response.completed. Repeatable.")]


@contextmanager
def _connected(url: str | None, config: Path | None) -> Iterator["Api"]:
    with connected(url, config) as api:
        api.require("fumehood_webhooks", "have webhooks")
        yield api


def _path(*parts: str) -> str:
    from orchestrator.cli.client.connection import v1

    return v1("webhook_endpoints", *(part.strip() for part in parts))


def _all(api: "Api", path: str, state: str | None = None) -> Iterator[dict[str, Any]]:
    query = {"limit": "100"} | ({"state": state.strip().lower()} if state else {})
    while True:
        yield from (page := api.call("GET", path, params=query))["data"]
        if not page["has_more"]:
            return
        query["after"] = page["last_id"]


def _fields(receiver: str | None, name: str | None, events: list[str] | None) -> dict[str, Any]:
    fields = {"url": receiver, "name": name, "event_types": events or None}
    return {key: value for key, value in fields.items() if value is not None}


def _show_secret(endpoint: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return say_json(endpoint)
    complain(f"This is the secret of {endpoint['id']}. It is not shown again.")
    return say(endpoint["signing_secret"])


@app.command("list", help="List endpoints.")
@app.callback(invoke_without_command=True)
def list_webhooks(context: typer.Context, url: Url = None, config: Config = None, as_json: JsonFlag = False) -> None:
    if context.invoked_subcommand:
        return refuse_early_options(context)
    with _connected(url, config) as api:
        found = list(_all(api, _path()))
    if as_json:
        return say_json(found)
    rows = [
        (e["id"], e["name"], e["fumehood_user"] or "(tenant)", e["url"], e["fumehood_problem"] or "") for e in found
    ]
    return say_table(("ID", "NAME", "HEARS OF", "URL", "PROBLEM"), rows)


@app.command()
def create(
    receiver: Annotated[str, typer.Argument(help="The URL to call.")],
    name: Name = None,
    event: Events = None,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Register an endpoint, by default for every type of event, and print its secret."""
    with _connected(url, config) as api:
        _show_secret(api.call("POST", _path(), json=_fields(receiver, name, event)), as_json)


@app.command()
def update(
    webhook: Id,
    receiver: Annotated[str | None, typer.Option(help="The URL to call. It then lasts as long as your key.")] = None,
    name: Name = None,
    event: Events = None,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Change an endpoint's URL, name or events."""
    if not (fields := _fields(receiver, name, event)):
        raise typer.BadParameter("Give --receiver, --name or --event.")
    with _connected(url, config) as api:
        changed = api.call("POST", _path(webhook), json=fields)
        say_json(changed) if as_json else say(f"Changed {changed['id']}.")


@app.command()
def rotate(
    webhook: Id,
    keep_old: Annotated[bool, typer.Option("--keep-old", help="Sign with the old one too, for 24 hours.")] = False,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Replace an endpoint's secret, and print the new one."""
    with _connected(url, config) as api:
        fields = {"keep_old_secret_active_for_24_hours": keep_old}
        _show_secret(api.call("POST", _path(webhook, "rotate_secret"), json=fields), as_json)


@app.command()
def test(
    webhook: Id,
    event: Annotated[str, typer.Option(help="The sample's type.")] = "response.completed",
    url: Url = None,
    config: Config = None,
) -> None:
    """Send a sample event. Exits 1 unless the receiver takes it."""
    with _connected(url, config) as api:
        status = api.call("POST", _path(webhook, "test"), json={"event_type": event})["status_code"]
    if status // 100 != 2:
        raise Failure(f"The receiver answered {status}.")
    say(f"The receiver answered {status}.")


@app.command()
def deliveries(
    webhook: Id,
    state: Annotated[str | None, typer.Option(help="pending, delivered or failed.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many, newest first.")] = 20,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """List an endpoint's calls, with the last failure of each."""
    with _connected(url, config) as api:
        found = list(islice(_all(api, _path(webhook, "deliveries"), state), limit + 1))
    if len(found) > limit:
        found.pop()
        complain(f"These are the newest {limit}. A higher --limit shows more.")
    if as_json:
        return say_json(found)
    rows = [
        (d["id"], in_utc(d["created_at"]), d["type"], d["object_id"], d["state"], d["attempts"], failure)
        for d in found
        for failure in [d["failures"][-1]["reason"] if d["failures"] else ""]
    ]
    return say_table(("ID", "CREATED", "TYPE", "ABOUT", "STATE", "ATTEMPTS", "LAST FAILURE"), rows)


@app.command()
def resend(
    webhook: Id,
    delivery: Annotated[list[str] | None, typer.Argument(help="Ids from `fumehood webhooks deliveries`.")] = None,
    state: Annotated[str | None, typer.Option(help="Or all that are failed, pending or delivered.")] = None,
    url: Url = None,
    config: Config = None,
) -> None:
    """Send calls again, at once and with the same ids."""
    if bool(delivery) == bool(state):
        raise typer.BadParameter("Give either the ids of deliveries, or --state.")
    with _connected(url, config) as api:
        ids = delivery or [each["id"] for each in _all(api, _path(webhook, "deliveries"), state)][::-1]
        for delivery_id in ids:
            api.call("POST", _path(webhook, "deliveries", delivery_id, "resend"))
    say(f"{len(ids)} will be sent again.")


@app.command()
def delete(webhook: Id, yes: Yes = False, url: Url = None, config: Config = None, as_json: JsonFlag = False) -> None:
    """Remove an endpoint. Its pending calls are not sent."""
    with _connected(url, config) as api:
        found = api.call("GET", _path(webhook))
        if not yes:
            typer.confirm(one_line(f"Delete the endpoint {found['url']} ({found['id']})?"), abort=True, err=True)
        result = api.call("DELETE", _path(webhook))
        say_json(result) if as_json else say(f"Deleted {found['id']}.")
