"""fumehood usage"""

import csv
import re
import sys
from decimal import Decimal
from typing import Annotated, Any

import typer

from orchestrator.cli.client.harnesses import find_harness
from orchestrator.cli.client.options import HarnessOption, Url, connected
from orchestrator.cli.site import Config
from orchestrator.cli.terminal import JsonFlag, complain, one_line, say, say_json, say_table
from orchestrator.cli.times import in_utc

Json = dict[str, Any]

COUNTS = (
    *("calls", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens"),
    *("unpriced_calls", "estimated_calls"),
)
app = typer.Typer()


def _amount(text: str) -> float:
    if not (found := re.fullmatch(r"\s*\$?\s*([0-9]{0,9}\.?[0-9]{1,9})\s*", text)) or not float(found[1]):
        raise typer.BadParameter("give US dollars above zero, such as 2 or 0.50")
    return float(found[1])


MaxCost = Annotated[
    float | None, typer.Option(parser=_amount, metavar="USD", help="Stop the task before it costs more than this.")
]


@app.command()
def usage(
    group_by: Annotated[
        list[str] | None, typer.Option(help="user, harness, model or day; or several. Default: user.")
    ] = None,
    month: Annotated[str | None, typer.Option(metavar="YYYY-MM", help="Default: this month.")] = None,
    since: Annotated[str | None, typer.Option(metavar="DAY", help="The first UTC day: a date, or such as 7d.")] = None,
    until: Annotated[str | None, typer.Option(metavar="DAY", help="The last one.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this user's, with their budgets.")] = None,
    harness: HarnessOption = None,
    model: Annotated[str | None, typer.Option(help="Only this model's.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    url: Url = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Show tokens and cost, and what is left of the budgets."""
    if as_csv and as_json:
        raise typer.BadParameter("Choose one of --csv and --json.")
    groups = list(dict.fromkeys(name.strip().lower() for name in ",".join(group_by or ["user"]).split(",")))
    with connected(url, config) as api:
        api.require("fumehood_costs", "report usage")
        # An id needs no look-up, so it also serves an auditor, and a harness that was deleted.
        if harness is not None and not harness.strip().startswith("chrn_"):
            harness = find_harness(api, harness)["id"]
        given = {"month": month, "since": since, "until": until, "user": user, "harness": harness, "model": model}
        query = {name: value for name, value in given.items() if value is not None}
        query |= {"group_by": ",".join(groups), "limit": "5000"}
        report = api.call("GET", "/v1/usage", params=query)
        while report["has_more"]:
            page = api.call("GET", "/v1/usage", params=query | {"cursor": report["next_cursor"]})
            report = page | {"data": report["data"] + page["data"]}
    if as_json:
        say_json(report)
    elif as_csv:
        _say_csv(report["data"], groups + ["harness_name"] * ("harness" in groups))
    else:
        _say_report(report, groups)


def _say_csv(rows: list[Json], labels: list[str]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*labels, *COUNTS, "cost_usd", "counted_usd"])
    for row in rows:
        usd = row["cost"]["usd"]
        # An empty cell would look like nothing spent.
        cost = ["unknown" if usd is None else _exact(usd), _exact(row["cost"].get("counted_usd", usd))]
        writer.writerow([*(_cell(row[name] or "") for name in labels), *(row[name] for name in COUNTS), *cost])


def _cell(text: str) -> str:
    """A spreadsheet would run a formula. Some also begin a new cell at a semicolon or a tab."""
    return re.sub(r"""(^|;)(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""", r"\1'", one_line(text).replace("\t", " "))


def _say_report(report: Json, groups: list[str]) -> None:
    def line(labels: list[str], row: Json) -> list[str]:
        counts = (f"{row[name]:,}" for name in ("calls", "input_tokens", "cache_read_tokens", "output_tokens"))
        return [*labels, *counts, cost_text(row["cost"])]

    def label(row: Json, name: str) -> str:
        return str((name == "harness" and row["harness_name"]) or row[name] or "(none)")

    lines = [line([label(row, name) for name in groups], row) for row in report["data"]]
    lines.append(line(["Total", *[""] * (len(groups) - 1)], report["total"]))
    say(f"{report['since']} to {report['until']}, UTC")
    say_table([*map(str.upper, groups), "CALLS", "INPUT", "CACHED", "OUTPUT", "COST"], lines)
    for budget in report["budgets"]:
        whose, left = budget["user"] or "The tenant", f"{_dollars(budget['left_usd'])} of {_dollars(budget['usd'])}"
        say(one_line(f"{whose} has {left} left until {in_utc(budget['resets_at'])} ({budget['limit']})."))
    if unpriced := report["total"]["unpriced_calls"]:
        complain(f"Calls with no known price: {unpriced:,}. The operator can give prices in the settings' [prices].")


def cost_text(cost: Json) -> str:
    if cost["usd"] is None:
        return f"unknown ({_dollars(cost['counted_usd'])} counted)" if cost.get("counted_usd") else "unknown"
    return _dollars(cost["usd"]) + (" (estimated)" if cost["estimated"] else "")


def _exact(usd: float) -> str:
    return f"{Decimal(str(usd)):f}"


def _dollars(usd: float) -> str:
    return "<$0.0001" if 0 < usd < 0.0001 else f"${Decimal(str(usd)):,.4f}"
