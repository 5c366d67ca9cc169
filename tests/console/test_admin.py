"""The audit record, usage, users, keys and links, by keyboard, and what each role is shown."""

import re
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from orchestrator.tenants.audit.kinds import KINDS
from tests.console.keys import choose, confirm, enter, follow, is_all_text, press, write
from tests.console.looking import HOSTILE, look
from tests.security.team import add_key
from tests.support.client import Client, ok, session_of
from tests.support.server import Server

pytestmark = pytest.mark.slow

LINE = " ".join(HOSTILE.split())
USER = "ci:a/b+c@example.com"
SETTINGS = """
[prices.anthropic]
list = "anthropic"
[tenants.default.money]
usd_per_month = 50
each_user = { usd_per_day = 10 }
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory, provider):
    with Server(tmp_path_factory.mktemp("server"), provider, SETTINGS, base_path="/some/where") as own:
        yield own


@pytest.fixture(scope="module")
def team(server):
    keys = {name: add_key(server, name)[1] for name in ("dev-1", USER)}
    keys["auditor"] = add_key(server, "security", "auditor")[1]
    harness = server.client().new_harness("claude-code", name=LINE[:200])
    hostile = server.client(keys[USER]).run(f"run echo marked # {LINE}", harness=harness)
    denied = server.client(keys["dev-1"]).run("run curl -s https://refused.invalid/")
    return SimpleNamespace(keys=keys, hostile=hostile, denied=denied)


@pytest.mark.parametrize(
    ("who", "pages"),
    [
        ("dev-1", "Sessions Approvals Queue Harnesses Environments Memories Audit Usage"),
        ("auditor", "Audit Usage"),
        (None, "Sessions Approvals Queue Harnesses Environments Memories Audit Usage Users"),
    ],
)
def test_each_role_sees_only_the_pages_that_it_may_use(server, team, sign_in, who, pages):
    page, refused = sign_in(server, key=team.keys.get(who)), []
    page.on("response", lambda reply: reply.ok or refused.append(reply.url))
    links = page.get_by_role("navigation", name="Main").get_by_role("link")
    expect(links).to_have_text(pages.split())
    for link in links.all():
        enter(link)
        expect(link).to_have_attribute("aria-current", "page")
        expect(page.locator(".bar.busy, .loading, [role=alert]")).to_have_count(0)
    page.goto(f"{server.url}/#/users?tab=keys")
    expect(page.locator("h1")).to_have_text("Not for your role" if who else "Users, keys and links")
    assert not refused


def test_the_audit_record_is_filtered_and_followed(server, team, sign_in):
    page = sign_in(server, key=team.keys["auditor"])
    rows = page.locator(".record > li")
    expect(page.get_by_label("Kind").locator("option")).to_have_text(["Any", *KINDS])
    look(page, "audit")
    write(page, "Text", "ECHO MARKED\n")
    expect(rows).to_have_text([re.compile(re.escape(f"{USER}tool_call"))])
    enter(rows.locator("summary"))
    expect(rows.locator("pre")).to_contain_text("echo marked")
    assert is_all_text(page)
    look(page, "audit-entry")
    follow(rows, team.hostile["id"])
    expect(rows.filter(has_text="task_end")).to_have_count(1)
    choose(page, "Kind", "task_start")
    expect(rows).to_have_count(1)

    press(page, "Clear")
    write(page, "Host", "refused.invalid\n")
    expect(rows).to_have_text([re.compile("dev-1egressDenied")])
    write(page, "Since", "yesterday\n")
    expect(page.get_by_role("alert")).to_contain_text("Since")
    expect(rows).to_have_count(0)
    write(page, "Since", "24h\n")
    write(page, "Session", f" {session_of(team.denied)} \n")
    expect(rows).to_have_count(1)
    write(page, "User", "security\n")
    expect(page.get_by_text("No entry matches")).to_be_visible()

    own = sign_in(server, "/audit?kind=task_start", key=team.keys["dev-1"])
    expect(own.locator(".record > li")).to_have_text([re.compile("dev-1")])
    server.execute(
        f"UPDATE audit SET entry = replace(entry, 'claude', 'edited') WHERE chain = '{session_of(team.denied)}'"
    )
    press(own, "Refresh")
    expect(own.locator(".record > li")).to_contain_text("Fails its check")
    wrong = """'{"at": 1, "kind": "odd", "actor": {"user": 5}, "content": {"a": []}, "chain": 1}'"""
    server.execute(f"UPDATE audit SET entry = {wrong} WHERE chain = '{session_of(team.denied)}'")
    press(own, "Refresh")
    enter(own.locator("summary", has_text="odd"))
    expect(own.get_by_text("Nothing in this entry can be trusted")).to_be_visible()


def test_older_entries_follow_on_request(server, team, client, sign_in):
    for _ in range(60):
        client.delete("/v1/sessions/none")
    page = sign_in(server, "/audit?kind=api&text=delete_session")
    expect(page.locator(".record > li")).to_have_count(50)
    press(page, "Search older entries")
    expect(page.locator(".record > li")).to_have_count(60)


def test_usage_is_a_chart_and_a_table(server, team, client, sign_in):
    report = ok(client.get("/v1/usage?since=1d&group_by=user"))
    since = (datetime.now(UTC) - timedelta(days=13)).date()
    page = sign_in(server, f"/usage?since={since}", key=team.keys["auditor"])
    rows, totals = page.locator("tbody tr"), page.locator(".totals dd")
    expect(totals.nth(2)).to_have_text(f"{report['total']['input_tokens']:,}")
    assert float(totals.first.inner_text().lstrip("$")) == pytest.approx(report["total"]["cost"]["usd"], rel=0.05)
    dearest = sorted(report["data"], key=lambda row: -row["cost"]["usd"])
    expect(rows.locator("td:first-child")).to_have_text([row["user"] for row in dearest])
    chart = page.get_by_role("img", name="Cost by day. The most was $")
    assert chart.locator(".bars > div").count() >= 14
    assert chart.locator(".bars > div > div").last.bounding_box()["height"] > 10
    expect(page.get_by_role("region", name="Budgets")).to_contain_text("of $50.00 left")
    look(page, "usage")
    follow(page, "By harness")
    expect(page.get_by_role("table", name="Usage by harness")).to_contain_text("<img")
    assert is_all_text(page)
    choose(page, "User", "dev-1")
    expect(rows).to_have_text([re.compile("^Claude Code")])
    expect(page.get_by_role("region", name="Budgets")).to_contain_text("dev-1, today")
    for start, unit in ((since - timedelta(days=400), "month"), ("1970-01-01", "year")):
        page.goto(f"{server.url}/#/usage?since={start}")
        expect(page.get_by_role("img", name=f"Cost by {unit}. The most was $")).to_be_visible()
    page.goto(f"{server.url}/#/usage?since=2001-01-01&until=2001-01-31")
    expect(page.get_by_text("No model calls in these days")).to_be_visible()

    own = sign_in(server, "/usage?since=1d", key=team.keys["dev-1"])
    expect(own.get_by_role("table", name="Usage by harness").locator("tbody tr")).to_have_count(1)
    expect(own.get_by_role("combobox", name="User")).to_have_count(0)


def test_users_are_disabled_keys_revoked_and_links_ended(server, team, client, sign_in):
    leaving = server.client(server.new_key("default", "--user", "dev-2", "--name", "<img src=x> laptop"))
    link = ok(client.post(f"/v1/sessions/{session_of(team.hostile)}/share"))["url"]
    page = sign_in(server, "/users", key=add_key(server, "lead", "admin")[1])
    row = page.get_by_role("row").filter(has_text="dev-2")
    press(page, f"Disable {USER}")
    confirm(page, "Cancel")
    expect(page.get_by_role("button", name="Disable lead")).to_have_count(0)
    look(page, "users")
    press(page, "Disable dev-2")
    confirm(page, "Disable")
    expect(row).to_contain_text("Disabled")
    assert leaving.get("/v1/me").status_code == 401
    press(page, "Enable dev-2")
    expect(row).to_contain_text("Active")
    ok(leaving.get("/v1/me"))

    follow(row, "Keys")
    expect(page.locator("tbody tr")).to_have_count(1)
    assert is_all_text(page)
    press(page, "Revoke <img src=x> laptop")
    confirm(page, "Revoke")
    expect(row).to_contain_text("Revoked")
    assert leaving.get("/v1/me").status_code == 401
    press(page, "Clear")
    expect(page.get_by_role("row").filter(has_text="auditor")).to_be_visible()
    look(page, "keys")

    follow(page, "Share links")
    expect(page.get_by_role("table", name="Share links")).to_contain_text("Anyone")
    assert is_all_text(page)
    look(page, "links")
    ok(Client(server.url).get(link))
    enter(page.get_by_role("button", name="End run echo"))
    confirm(page, "End the link")
    expect(page.get_by_text("No session has a link")).to_be_visible()
    assert Client(server.url).get(link).status_code == 404
