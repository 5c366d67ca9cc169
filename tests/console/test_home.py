"""Starting and finding sessions, the inbox and the queue, by keyboard."""

import re
import subprocess

import pytest
from playwright.sync_api import expect

from tests.console.keys import choose, confirm, enter, follow, is_all_text, pick, press, write
from tests.console.looking import HOSTILE, look
from tests.faults.checks import GATED_TOOL, open_gate, wait_at_gate
from tests.protocol.checks import nonce
from tests.security.team import add_key
from tests.support.client import ok, session_of, tool_output
from tests.support.server import Server

LINE = " ".join(HOSTILE.split())
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory, provider):
    settings = {"base_path": "/some/where", "capacity__sandboxes": 6, "tenants__default__concurrent_tasks": 3}
    with Server(
        tmp_path_factory.mktemp("server"), provider, "[tenants.small]\nconcurrent_tasks = 1", **settings
    ) as own:
        yield own


def member(server, tenant="default"):
    """Their name, key and client."""
    key = add_key(server, name := f"dev-{nonce()[-6:]}", tenant=tenant)[1]
    return name, key, server.client(key)


def sessions_of(client):
    return ok(client.get("/v1/sessions"))["sessions"]


def titles(page):
    return expect(page.get_by_role("region", name="Sessions").locator("li b"))


@slow
def test_sessions_are_searched_filtered_and_renamed(server, sign_in):
    name, key, own = member(server)
    hostile = server.client().new_harness("claude-code", name=LINE[:200])
    own.run(f"{LINE}\nsay a", harness=hostile)
    own.run("fail 401", status="failed")
    page = sign_in(server, key=key)
    titles(page).to_have_count(2)
    assert is_all_text(page)
    look(page, "home")
    write(page, "Search", "FAIL")
    titles(page).to_have_text(["fail 401"])
    choose(page, "State", "Completed")
    expect(page.get_by_text("No session matches")).to_be_visible()
    page.reload()
    expect(page.get_by_label("Search")).to_have_value("FAIL")
    press(page, "Clear")
    titles(page).to_have_count(2)
    choose(page, "With harness", "Claude Code")
    titles(page).to_have_text(["fail 401"])

    press(page, "Rename fail 401")
    look(page, "rename")
    write(page.get_by_role("dialog"), "Title", "A wrong key\n")
    titles(page).to_have_text(["A wrong key"])
    expect(page.get_by_role("button", name="Rename A wrong key")).to_be_focused()

    other, other_key, _ = member(server)
    ok(own.put(f"/v1/sessions/{sessions_of(own)[0]['id']}/collaborators/{other}"))
    reader = sign_in(server, key=other_key)
    titles(reader).to_have_text(["A wrong key"])
    expect(reader.get_by_role("button", name="Rename")).to_have_count(0)
    admin = sign_in(server)
    choose(admin, "Owner", other)
    titles(admin).to_have_count(0)
    choose(admin, "Owner", name)
    titles(admin).to_have_count(2)


@slow
def test_the_list_follows_a_second_tab_and_other_clients(server, sign_in):
    _, key, own = member(server)
    page = sign_in(server, key=key)
    second = page.context.new_page()
    second.goto(page.url)
    write(second, "API key", f"{key}\n")
    write(second, "Describe the task", GATED_TOOL)
    second.keyboard.press("Control+Enter")
    row = page.get_by_role("region", name="Sessions").get_by_role("listitem")
    expect(row).to_contain_text("Running")
    open_gate(wait_at_gate(server, {"metadata": {"session_id": sessions_of(own)[0]["id"]}}))
    expect(row).to_contain_text("Completed")
    ok(own.delete(f"/v1/sessions/{sessions_of(own)[0]['id']}"))
    expect(page.get_by_text("No sessions yet")).to_be_visible()
    own.run("say a", harness=server.client().new_harness("claude-code", name="Made meanwhile"))
    expect(row).to_contain_text("Made meanwhile")
    choose(page, "Harness", "Made meanwhile")
    page.reload()
    expect(page.get_by_label("Harness", exact=True).locator("option:checked")).to_have_text("Made meanwhile")


@slow
def test_a_task_starts_from_a_repository_once_and_its_draft_is_kept(server, sign_in, tmp_path):
    (tmp_path / "a.txt").write_text("one\n")
    who = "-c user.name=ci -c user.email=ci@example.com"
    script = f"git init -q && git add a.txt && git {who} commit -qm first && git bundle create repo.bundle HEAD"
    subprocess.run(script, shell=True, cwd=tmp_path, check=True)
    _, key, own = member(server)
    page = sign_in(server, key=key)
    write(page, "Describe the task", "run git log --oneline; echo two >> a.txt")
    enter(page.get_by_text("Repository and check"))
    write(page, "Repository URL", "ftp://git.invalid/app\n")
    write(page, "Check", "grep two a.txt")
    assert not sessions_of(own)
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("URL")
    expect(page.get_by_role("alert")).not_to_contain_text("fumehood_")
    look(page, "home-repository")
    pick(page, "Upload a git bundle instead", tmp_path / "repo.bundle")
    expect(page.get_by_role("button", name="Remove the bundle")).to_be_visible()
    follow(page, "Queue")
    expect(page.locator("h1")).to_have_text("Queue")
    follow(page, "Sessions")
    expect(page.get_by_label("Describe the task")).to_have_value(re.compile("git log"))

    page.route("**/v1/responses", lambda route: (route.fetch(), route.abort()))
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.unroute("**/v1/responses")
    press(page, "Run")
    page.wait_for_url(re.compile("#/sessions/"))
    [session] = sessions_of(own)
    done = own.finished(ok(own.get(f"/v1/sessions/{session['id']}/turns"))["turns"][0])
    assert "first" in tool_output(done)
    assert done["metadata"]["fumehood_check"]["exit_code"] == 0
    assert "+two" in own.get(f"/v1/sessions/{session['id']}/diff").text
    ok(own.delete(f"/v1/sessions/{session['id']}"))
    assert ok(own.get("/v1/files"))["data"] == []


@slow
def test_the_inbox_decides_requests_and_holds_still(server, sign_in):
    (_, key, own), (_, _, colleague) = member(server), member(server)
    page = sign_in(server, "/approvals", key=key)
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    cards = page.get_by_role("region", name="Approval", exact=True)
    first = own.start(f"run echo held # {LINE}", fumehood_approvals=[{"commands": ["echo"]}])
    expect(cards).to_have_count(1)
    second = colleague.start("run touch theirs", fumehood_approvals=[{"commands": ["touch"], "other_person": True}])
    expect(cards).to_contain_text(["echo held", "touch theirs"])
    expect(page.locator(".inbox > li")).to_contain_text(["run echo held", "A colleague's session"])
    expect(page.get_by_role("link", name="Approvals")).to_contain_text("2")
    assert is_all_text(page)
    look(page, "approvals")

    press(cards.first, "Approve")
    expect(cards).to_contain_text(["Approved", "Needs approval"])
    assert "held" in tool_output(own.finished(first))
    write(cards.last, "Reason", LINE)
    press(cards.last, "Deny")
    expect(cards).to_contain_text(["Approved", "Denied"])
    assert "<img" in tool_output(colleague.finished(second))
    third = own.start("run echo unwanted", fumehood_approvals=[{"commands": ["echo"]}])
    expect(cards.last).to_contain_text("unwanted")
    ok(own.delete(f"/v1/sessions/{session_of(third)}"))
    expect(cards).to_contain_text(["Approved", "Denied", "Voided"])
    expect(page.locator("main")).not_to_contain_text("unwanted")
    follow(page.get_by_role("main"), "All")
    expect(cards).to_contain_text(["Denied", "Approved"])
    assert is_all_text(page)
    ok(own.delete(f"/v1/sessions/{session_of(first)}"))
    expect(cards).to_have_count(1)


@slow
def test_the_queue_shows_places_and_cancels(server, sign_in):
    _, key, own = member(server, "small")
    container = wait_at_gate(server, own.start(GATED_TOOL))
    first, second = own.start(f"say {LINE}"), own.start("say second")
    page = sign_in(server, "/queue", key=key)
    rows = page.locator("tbody tr")
    expect(rows.locator(".numeric")).to_have_text(["1", "2"])
    assert is_all_text(page)
    look(page, "queue")
    enter(rows.first.get_by_role("button"))
    confirm(page, "Cancel the task")
    expect(rows).to_have_text([re.compile("say second")])
    assert own.finished(first)["status"] == "cancelled"
    follow(page, "Sessions")
    choose(page, "State", "Queued")
    titles(page).to_have_text(["say second"])
    follow(page, "Queue")
    open_gate(container)
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert own.finished(second)["status"] == "completed"
