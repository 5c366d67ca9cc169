"""The pages of memories, by keyboard."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.keys import choose, confirm, follow, is_all_text, press, tick, write
from tests.console.looking import HOSTILE, look
from tests.protocol.checks import upload
from tests.security.team import add_key
from tests.support.client import ok
from tests.support.server import Server

pytestmark = pytest.mark.slow

LINE = " ".join(HOSTILE.split())


@pytest.fixture(scope="module")
def server(tmp_path_factory, provider):
    with Server(tmp_path_factory.mktemp("server"), provider, base_path="/some/where") as own:
        yield own


def test_records_are_written_found_revised_forgotten_and_erased(server, sign_in):
    own = server.client(key := add_key(server, "dev-1")[1])
    page = sign_in(server, "/memories", key=key)
    press(page, "New memory")
    write(page, "Description", LINE)
    write(page, "Name", "Project\n")
    expect(page.locator("h1")).to_have_text("Project")
    path, rows = f"/v1/memories/{page.url.rpartition('/')[2]}", page.locator("ul.records > li")
    file = {"type": "file", "file": {"id": ok(upload(own, "<img src=x>.html", b"<b>a"))["id"]}}
    odd = {"type": "x.odd", "file": {"name": {"a": 1}}}
    fields = {"type": LINE[:100], "title": LINE[:300], "attributes": {LINE: LINE}}
    hostile = ok(own.post(f"{path}/records", json=fields | {"content": [file, {"type": "text", "text": HOSTILE}, odd]}))
    press(page, "New record")
    write(page, "Text", "Releases go out on Tuesdays.")
    tick(page, "Standing")
    write(page, "Title", "Releases\n")
    expect(rows).to_contain_text(["Standing", "<img"])
    assert is_all_text(page)
    look(page, "memory")
    with page.expect_download() as started:
        press(page, "<img src=x>.html")
    assert started.value.path().read_bytes() == b"<b>a"

    press(rows.last, rows.last.get_by_role("button", name="Edit").get_attribute("aria-label"))
    write(page, "Text", "Harmless now")
    confirm(page, "Save")
    revised = ok(own.get(f"{path}/records/{hostile['id']}"))
    assert revised["content"] == [hostile["content"][0], {"type": "text", "text": "Harmless now"}, odd]
    assert (revised["attributes"], revised["title"]) == (hostile["attributes"], hostile["title"])

    write(page, "Search", "tuesday")
    expect(rows).to_have_text([re.compile("^Releases")])
    press(page, "Edit Releases")
    tick(page, "Standing")
    confirm(page, "Save")
    expect(rows).not_to_contain_text("Standing")
    press(page, "History Releases")
    expect(page.locator("ol.records > li")).to_contain_text(["Standing", "Version 2"])
    look(page, "memory-history")
    page.keyboard.press("Escape")
    press(page, "Forget Releases")
    confirm(page, "Forget")
    expect(rows).to_have_count(0)
    choose(page, "Show", "Forgotten too")
    press(page, "Erase Releases")
    confirm(page, "Erase")
    expect(page.get_by_text("No records")).to_be_visible()
    assert "Tuesdays" not in own.get(f"{path}/records?include=all").text
    follow(page, "Memories")
    expect(page.locator("h1")).to_have_text("Memories")
    assert is_all_text(page)
    look(page, "memories")


def test_access_is_given_and_decides_what_the_page_offers(server, client, sign_in):
    key, harness = add_key(server, "dev-2")[1], client.ready_made("claude-code")
    memory = ok(client.post("/v1/memories", json={"name": "Team"}))["id"]
    ok(client.post(f"/v1/memories/{memory}/records", json={"type": "note", "content": "Shared"}))
    page = sign_in(server, f"/memories/{memory}?tab=access")
    press(page, "Give access")
    write(page, "User", "dev-2\n")
    expect(page.get_by_role("dialog")).to_have_count(0)
    press(page, "Give access")
    choose(page, "Who", "The agent of Claude Code")
    tick(page, "Write records")
    confirm(page, "Save")
    press(page, "Default memory of The agent of Claude Code")
    tick(page, "This is its default")
    confirm(page, "Save")
    expect(page.get_by_role("table")).to_contain_text("Records its turns here")
    assert ok(client.get(f"/v1/harnesses/{harness}/memories"))["default_memory_id"] == memory
    look(page, "memory-access")

    reader = sign_in(server, f"/memories/{memory}", key=key)
    expect(reader.locator("ul.records")).to_contain_text("Shared")
    expect(reader.get_by_role("main").get_by_role("button")).to_have_text(["Clear"])
    expect(reader.get_by_role("link", name="Access")).to_have_count(0)
    press(page, "Remove dev-2")
    confirm(page, "Remove")
    expect(reader.get_by_role("alert")).to_be_visible()
    expect(reader.get_by_text("Shared", exact=True)).to_have_count(0)

    follow(page, "Inside")
    press(page, "New memory inside")
    tick(page, "Restricted")
    write(page, "Name", "Private\n")
    expect(page.locator("h1")).to_have_text("Private")
    press(page, "Edit")
    write(page, "Name", "Own\n")
    expect(page.locator("h1")).to_have_text("Own")
    [child] = ok(client.get(f"/v1/memories?parent={memory}"))["data"]
    assert (child["name"], child["restricted"]) == ("Own", True)
    follow(page, "Team")
    expect(page.locator("h1")).to_have_text("Team")
    press(page, "Delete")
    confirm(page, "Delete")
    expect(page.locator("h1")).to_have_text("Memories")
    assert client.get(f"/v1/memories/{child['id']}").status_code == 404
