"""fumehood audit query"""

import heapq
import json
import os
from collections.abc import Generator
from contextlib import closing
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrator.cli.client.options import Url, connected
from orchestrator.cli.site import Config, configured, has_site, opened
from orchestrator.cli.terminal import Failure, JsonFlag, complain, one_line, say_json, say_table

Json = dict[str, Any]
Entries = Generator[Json, None, None]

SHOWN_CHARACTERS = 500
_NOT_FACTS = ("chain", "number", "tenant", "at", "kind", "actor", "owner", "digest", "content", "problem", "mac")
_WHEN = "2027-01-31, 2027-01-31T09:30 (UTC), or 24h (ago)."


def query(
    user: Annotated[str | None, typer.Option(help="Who did it.")] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help=_WHEN)] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="As --since. A date includes that day.")] = None,
    kind: Annotated[list[str] | None, typer.Option(help="Such as tool_call or egress. May be repeated.")] = None,
    session: Annotated[str | None, typer.Option(help="A session's id.")] = None,
    host: Annotated[str | None, typer.Option(help="A host that was asked for.")] = None,
    text: Annotated[str | None, typer.Option(help="Part of a command, an argument, a URL, a name or an id.")] = None,
    tenant: Annotated[str | None, typer.Option(help="On the server's machine. Default: all.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="How many of the newest.")] = 1000,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Search all sessions: who ran what, what it reached, and who allowed it."""
    given = {"user": user, "since": since, "until": until, "kind": kind, "session": session, "host": host, "text": text}
    filters = {name: value for name, value in given.items() if value is not None}
    asks_a_server = url or os.environ.get("FUMEHOOD_KEY") or not _has_site(config)
    if asks_a_server and tenant:
        raise Failure("--tenant is for the server's own machine. Through the API, your key or sign-in decides it.")
    with closing(
        _from_api(url, config, filters, limit) if asks_a_server else _from_store(config, tenant, filters)
    ) as found:
        entries = list(islice(found, limit + 1))
    is_cut, entries = len(entries) > limit, entries[:limit][::-1]
    if as_json:
        say_json(entries)
    elif entries:
        _say_table(entries)
    else:
        complain("No entry matches.")
    if is_cut:
        complain(f"These are the newest {limit}. A higher --limit shows more.")
    if broken := sum("problem" in entry for entry in entries):
        raise Failure(f"{broken} of these entries failed their check: the operator should run `fumehood audit verify`.")


def time_of(entry: Json) -> str:
    return f"{datetime.fromtimestamp(entry['at'], UTC):%Y-%m-%d %H:%M:%S}Z"


def actor_of(entry: Json) -> str:
    """No name of a user starts with a bracket."""
    actor = entry.get("actor", {})
    return str(
        actor.get("user") or (f"(key {actor['key']})" if actor.get("key") else f"({actor.get('type', 'unknown')})")
    )


def facts_of(entry: Json, *hidden: str) -> str:
    return " ".join(f"{key}={json.dumps(value)}" for key, value in entry.items() if key not in _NOT_FACTS + hidden)


def _say_table(entries: list[Json]) -> None:
    first = 0 if len({entry["tenant"] for entry in entries}) > 1 else 1
    rows = (
        (each["tenant"], time_of(each), actor_of(each), each["chain"], _response(each), each["kind"], _details(each))
        for each in entries
    )
    say_table(
        ("TENANT", "TIME", "WHO", "SESSION", "RESPONSE", "KIND", "DETAILS")[first:], (row[first:] for row in rows)
    )


def _response(entry: Json) -> str:
    return str(entry.get("response") or "-")


def _details(entry: Json) -> str:
    """The content comes last, so that it cannot pass for a fact."""
    hidden = ("response", "content_state") if entry.get("content_state") == "intact" else ("response",)
    words = [f"NOT TO BE TRUSTED: {entry['problem']}"] if "problem" in entry else []
    words.append(facts_of(entry, *hidden))
    for name, text in entry.get("content", {}).items():
        more = f" [{len(text) - SHOWN_CHARACTERS} more characters in --json]" if len(text) > SHOWN_CHARACTERS else ""
        words.append(f"| {name}: {one_line(text[:SHOWN_CHARACTERS])}{more}")
    return " ".join(words)


def _has_site(config: Path | None) -> bool:
    with configured(config) as settings:
        return has_site(settings)


def _from_api(url: str | None, config: Path | None, filters: Json, limit: int) -> Entries:
    with connected(url, config) as api:
        asked = filters | {"limit": min(limit + 1, 1000)}
        while True:
            page = api.call("GET", "/v1/audit/entries", params=asked)
            yield from page["data"]
            if not page["has_more"]:
                return
            asked["cursor"] = page["next_cursor"]


def _from_store(config: Path | None, tenant: str | None, filters: Json) -> Entries:
    from orchestrator.protocol.errors import UhpError
    from orchestrator.store.audit import tenants
    from orchestrator.tenants.audit.search import Search

    with configured(config) as settings, opened(settings) as store:
        with store.db.transaction(writes=False) as tx:
            names = sorted({*tenants(tx), *settings.tenants})
        if tenant is not None and tenant.strip() not in names:
            raise Failure(f"There is no tenant {tenant}. Letter case counts.")
        try:
            searches = [Search(store, name, **filters) for name in ([tenant.strip()] if tenant else names)]
        except UhpError as error:
            raise Failure(f"--{error.message}") from None
        yield from heapq.merge(*searches, key=lambda entry: entry["at"], reverse=True)
