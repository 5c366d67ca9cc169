import json
import zipfile

import pytest
from playwright.sync_api import Error, expect

from tests.support.client import ok, session_of
from tests.support.server import Server

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)><b id=made>bold"
SCHEMA = "https://agent-plugins.org/schemas/1.0.0/plugin.schema.json"


@pytest.fixture(scope="module")
def server(tmp_path_factory, provider):
    settings = {"base_path": "/some/where", "capacity__sandboxes": 6, "prices__anthropic__list": "anthropic"}
    with Server(tmp_path_factory.mktemp("server"), provider, **settings) as own:
        yield own


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def run(page, text):
    page.get_by_role("textbox", name="Describe the task").or_(page.get_by_label("Continue the session")).fill(text)
    press(page, "Run")


def wait_for(page, status, turns=1):
    expect(page.locator(".turn")).to_have_count(turns)
    expect(page.locator(".turn footer .facts")).to_have_count(turns - (status == "Running"))
    expect(page.get_by_role("status")).to_have_text(status)


def downloaded(page, control):
    with page.expect_download() as started:
        control.click()
    return started.value


def test_a_task_runs_and_its_file_and_share_link_open(server, sign_in, open_page):
    page = sign_in(server)
    page.locator("input[type=file]").set_input_files({"name": "in.txt", "mimeType": "text/plain", "buffer": b"abc"})
    run(page, "run tr a-z A-Z < in.txt | tee out.txt\nsay It is **done**")
    wait_for(page, "Completed")
    expect(page.locator(".message strong")).to_have_text("done")
    page.locator(".step summary").click()
    expect(page.locator(".output")).to_have_text("ABC")
    expect(page.get_by_role("region", name="Usage")).to_contain_text("Output tokens")
    file = downloaded(page, page.get_by_role("button", name="out.txt"))
    assert (file.suggested_filename, file.path().read_bytes()) == ("out.txt", b"ABC")
    archive = downloaded(page, page.get_by_role("button", name="Download all"))
    assert zipfile.ZipFile(archive.path()).read("out.txt") == b"ABC"

    press(page, "Create a link")
    shared = open_page(page.get_by_label("Share link").input_value())
    expect(shared.locator(".message")).to_have_text("It is done")
    assert downloaded(shared, shared.get_by_role("link", name="out.txt")).path().read_bytes() == b"ABC"
    press(page, "Revoke")
    expect(page.get_by_role("button", name="Create a link")).to_be_visible()
    assert shared.reload().status == 404
    expect(shared.locator("main")).to_contain_text("revoked")


def test_markup_stays_text(server, client, sign_in, open_page):
    reply = f"{MARKUP} ![x](http://127.0.0.1:1/x.png) [y](javascript:alert(1)) `{MARKUP}`"
    harness = client.new_harness("claude-code", name=MARKUP)
    script = f"{MARKUP}\nthink {MARKUP}\nrun echo '{MARKUP}' | tee '{MARKUP}.html'\nsay {reply}"
    session = session_of(client.run(script, harness=harness))
    link = server.url + ok(client.post(f"/v1/sessions/{session}/share"))["url"]
    for page in (sign_in(server, f"/sessions/{session}"), open_page(link)):
        expect(page.locator("h1")).to_contain_text(MARKUP)
        expect(page.locator(".message")).to_have_text(reply.replace("`", ""))
        expect(page.locator(".output")).to_have_text(MARKUP)
        expect(page.locator(".rows").first).to_contain_text(f"{MARKUP}.html")
        assert page.title().startswith(MARKUP)
        assert page.locator("main img, #made, .transcript a").count() == 0
        with pytest.raises(Error, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<p>'")
    for fragment in ("/", "/harnesses", f"/harnesses/{harness}"):
        page = sign_in(server, fragment)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("main img, #made").count() == 0


def test_text_shows_live_survives_a_reload_and_can_be_cancelled(server, sign_in):
    page = sign_in(server)
    run(page, "count 100000 slowly")
    expect(page.locator(".message")).to_contain_text("3")
    page.reload()
    wait_for(page, "Running")
    expect(page.locator(".message")).to_contain_text("1\n2\n3")
    press(page, "Cancel")
    wait_for(page, "Cancelled")
    run(page, "say again")
    wait_for(page, "Completed", turns=2)


def test_a_stream_goes_on_after_a_restart(start_server, sign_in):
    server = start_server()
    page = sign_in(server)
    run(page, "say before\nrun until [ -e /tmp/go ]; do sleep 0.1; done\nsay after")
    expect(page.locator(".step")).to_be_visible()
    server.kill()
    expect(page.get_by_role("status")).to_have_text("Reconnecting")
    server.start()
    server.containers()[0].exec_run("touch /tmp/go")
    wait_for(page, "Completed")
    expect(page.locator(".message")).to_have_text(["before", "after"])


def test_answering_branching_and_deleting(server, client, sign_in):
    page = sign_in(server)
    options = [{"id": "r", "label": "Red"}, {"id": "b", "label": "Blue"}]
    run(page, "call ask_user " + json.dumps({"kind": "choice", "prompt": "Which?", "options": options}))
    wait_for(page, "Needs an answer")
    press(page, "Blue")
    wait_for(page, "Completed", turns=2)
    run(page, 'call ask_user {"kind": "secret", "prompt": "Password?"}')
    page.get_by_label("Password?").fill("correct-horse-battery")
    press(page, "Answer")
    wait_for(page, "Completed", turns=4)
    assert "correct-horse" not in page.content()

    page.get_by_role("button", name="Branch from here").nth(1).click()
    run(page, "say in the branch")
    expect(page.get_by_role("link", name="Branched from")).to_be_visible()
    wait_for(page, "Completed", turns=3)
    branch = page.url.rpartition("/")[2]
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Delete")
    expect(page.locator("h1")).to_have_text("New task")
    assert client.get(f"/v1/sessions/{branch}").status_code == 404


def test_a_denial_and_a_failure_are_explained(server, sign_in):
    page = sign_in(server)
    run(page, "run curl -s https://refused.invalid/\nfail 401")
    wait_for(page, "Failed")
    expect(page.get_by_role("region", name="Egress").get_by_role("listitem")).to_contain_text(["refused.invalid"])
    expect(page.locator(".note.warning")).to_contain_text("refused.invalid")
    expect(page.locator(".note.error")).to_contain_text("key")


def test_a_harness_is_edited_and_given_a_plugin(server, client, sign_in, tmp_path):
    (tmp_path / "skills/greet").mkdir(parents=True)
    (tmp_path / "plugin.json").write_text(json.dumps({"$schema": SCHEMA, "name": "greeter"}), "utf-8-sig")
    (tmp_path / "skills/greet/SKILL.md").write_text("---\nname: greet\ndescription: Greets.\n---\n")
    (tmp_path / "empty").touch()
    page = sign_in(server, "/harnesses/new")
    page.get_by_label("Name", exact=True).fill("Mine")
    press(page, "Add a server")
    for label, value in {"Server name": "docs", "URL": "https://docs.invalid/mcp", "Bearer token": "s3cret"}.items():
        page.get_by_label(label).fill(value)
    press(page, "Save")
    expect(page.locator("h1")).to_have_text("Mine")
    path = f"/v1/harnesses/{page.url.rpartition('/')[2]}"

    page.get_by_label("Most steps").fill("7")
    page.get_by_label("System prompt").fill("Be brief.")
    page.get_by_role("region", name="Plugins").locator("input[type=file]").set_input_files(tmp_path)
    expect(page.get_by_text("3 files")).to_be_visible()
    press(page, "Save")
    expect(page.get_by_role("status")).to_have_text("Saved.")
    saved = ok(client.get(path))
    assert (saved["maxStep"], saved["systemPrompt"]) == (7, "Be brief.")
    assert [skill["name"] for skill in saved["plugins"][0]["skills"]] == ["greet"]
    assert saved["mcpServers"][0]["fumehood_credentials"] == ["auth"]

    ok(client.put(path, json=saved | {"name": "Changed elsewhere"}))
    page.get_by_label("System prompt").fill("Typed with care.")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("changed")
    expect(page.get_by_label("System prompt")).to_have_value("Typed with care.")
    assert ok(client.get(path))["name"] == "Changed elsewhere"


def test_the_keyboard_is_enough(server, open_page):
    page = open_page(server.url)  # With no slash at its end.
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type(f" {server.key} \n")
    expect(page.get_by_label("Describe the task")).to_be_focused()
    page.keyboard.type("write typed.txt hi")
    page.keyboard.press("Control+Enter")
    wait_for(page, "Completed")
    expect(page.get_by_role("button", name="typed.txt")).to_be_visible()
    reached = []
    for _ in range(10):
        page.keyboard.press("Tab")
        reached.append(page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent"))
    assert {"Delete", "Branch from here", "Continue the session", "Run", "typed.txt", "Create a link"} <= set(reached)


def test_no_page_is_wider_than_a_phone(server, client, sign_in):
    long = "x" * 200
    session = session_of(client.run(f"{long}\nwrite {long} hi\nsay {long}"))
    for fragment in ("/", f"/sessions/{session}", "/harnesses", f"/harnesses/{client.ready_made('codex')}"):
        page = sign_in(server, fragment, viewport={"width": 320, "height": 640})
        assert page.evaluate("document.documentElement.scrollWidth") == 320, fragment


def test_a_wrong_or_revoked_key_leads_to_signing_in(server, sign_in):
    made = json.loads(server.command("keys", "create", "--json", check=True).stdout)
    page = sign_in(server, key=made["key"])
    server.command("keys", "revoke", made["id"], check=True)
    page.get_by_role("link", name="Harnesses").click()
    expect(page.get_by_role("alert")).to_contain_text("no longer valid")
    page.get_by_label("API key").fill(made["key"])
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("is not valid")
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0


def test_a_held_command_is_shown_whole_and_decided(server, client, sign_in):
    held = client.start(
        "run echo held \u202e > a.txt\nrun echo held again", fumehood_approvals=[{"commands": ["echo held"]}]
    )
    page = sign_in(server, f"/sessions/{session_of(held)}")
    first, second = (page.get_by_role("region", name="Approval").nth(index) for index in range(2))
    expect(first.locator("pre")).to_contain_text("> a.txt")
    assert "\u202e" not in first.inner_text()
    press(page, "Approve")
    expect(first).to_contain_text("Approved")
    second.get_by_label("Reason").fill("Once is enough.")
    press(page, "Deny")
    expect(second).to_contain_text("Denied")
    wait_for(page, "Completed")
    expect(page.locator(".output").last).to_contain_text("Once is enough.")
    expect(page.get_by_role("button", name="a.txt")).to_be_visible()
    expect(page.locator(".turn footer")).to_contain_text("$")
