"""The pages of harnesses and environments, by keyboard."""

import json
import zipfile

import pytest
from playwright.sync_api import expect

from tests.console.keys import choose, confirm, follow, is_all_text, pick, press, tick, write
from tests.console.looking import HOSTILE, look
from tests.security.team import add_key
from tests.support.client import ok
from tests.support.server import Server

pytestmark = pytest.mark.slow

LINE = " ".join(HOSTILE.split())
SCHEMA = "https://agent-plugins.org/schemas/1.0.0/plugin.schema.json"
SKILL = "---\nname: greet\ndescription: Greets.\n---\n"


@pytest.fixture(scope="module")
def server(tmp_path_factory, provider):
    with Server(tmp_path_factory.mktemp("server"), provider, base_path="/some/where") as own:
        yield own


def folder(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def save(page, status="Saved."):
    press(page, "Save")
    expect(page.locator(".save").get_by_role("status")).to_contain_text(status)


def test_a_new_harness_is_made_once_and_keeps_its_edits_meanwhile(server, client, sign_in):
    def names():
        return [each["name"] for each in ok(client.get("/v1/harnesses"))["harnesses"]]

    page = sign_in(server, "/harnesses")
    follow(page, "New harness")
    write(page, "Name", "Mine")
    press(page, "Add a server")
    expect(page.get_by_label("Server name")).to_be_focused()
    for label, value in {"Server name": "docs", "URL": "https://docs.invalid/mcp", "Bearer token": "s3cret"}.items():
        write(page, label, value)
    press(page, "Add a rule")
    write(page, "Commands", "terraform apply\n rm -rf ")
    follow(page, "Sessions")
    expect(page.locator("h1")).to_have_text("New task")
    page.go_back()
    expect(page.get_by_label("Bearer token")).to_have_value("s3cret")

    page.route("**/v1/harnesses", lambda route: (route.fetch(), route.abort()))
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    assert "s3cret" not in page.evaluate("JSON.stringify([sessionStorage, localStorage])")
    page.unroute("**/v1/harnesses")
    write(page, "Name", "Mine again")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("arrived after all")
    assert (names().count("Mine"), names().count("Mine again")) == (1, 0)

    page.route("**/v1/harnesses", lambda route: (route.fetch(), route.abort()), times=1)
    save(page)
    expect(page.locator("h1")).to_have_text("Mine again")
    assert names().count("Mine again") == 1
    made = ok(client.get(f"/v1/harnesses/{page.url.rpartition('/')[2]}"))
    assert made["mcpServers"][0]["fumehood_credentials"] == ["auth"]
    assert made["fumehood_approvals"][0]["commands"] == ["terraform apply", "rm -rf"]
    press(page, "Delete")
    confirm(page, "Delete")
    expect(page.locator("h1")).to_have_text("Harnesses")
    assert "Mine again" not in names()


def test_saving_loses_nothing_that_the_form_does_not_show_or_that_another_saved(server, client, sign_in):
    unseen = {
        "mcp_servers": [{"name": "docs", "url": "https://docs.invalid/", "auth": "a", "headers": {"X-Team": "b"}}],
        "skills": [{"name": "greet", "content": SKILL, "enabled": False}],
        "fumehood_helper_models": [ok(client.get("/v1/models"))["backends"]["claude-code"]["default"]],
        "fumehood_git_identity": {"name": "ci", "email": "ci@example.com"},
        "fumehood_approvals": [{"commands": ["a, b"], "expire_seconds": 77}],
        "fumehood_project_instructions": False,
        "reasoning_effort": "low",
    }
    path = f"/v1/harnesses/{client.new_harness('claude-code', **unseen)}"
    before = ok(client.get(path))
    page = sign_in(server, path.removeprefix("/v1"))
    write(page, "Most steps", "7")
    page.route(f"**{path}", lambda route: (route.fetch(), route.abort()), times=1)
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    save(page)
    before["maxStep"] = 7
    assert ok(client.get(path)) == before

    write(page, "System prompt", "Typed with care.")
    tick(page, "Someone other than")
    ok(client.put(path, json=before | {"name": "Changed elsewhere"}))
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("Someone else changed")
    expect(page.get_by_label("Name", exact=True)).to_have_value("Changed elsewhere")
    assert ok(client.get(path))["systemPrompt"] == ""
    save(page)
    before["fumehood_approvals"][0]["other_person"] = True
    assert ok(client.get(path)) == before | {"name": "Changed elsewhere", "systemPrompt": "Typed with care."}

    choose(page, "Default model", f"({before['fumehood_inherited_model']})")
    page.keyboard.press("ArrowDown")
    save(page)
    assert "fumehood_inherited_model" not in ok(client.get(path))

    write(page, "Name", "Never mind")
    press(page, "Discard changes")
    expect(page.get_by_label("Name", exact=True)).to_have_value("Changed elsewhere")


def test_a_broken_skill_and_a_mistyped_tool_are_told(server, client, sign_in, tmp_path):
    page = sign_in(server, f"/harnesses/{client.new_harness('claude-code', name='Warned')}")
    pick(page, "Add a skill folder", folder(tmp_path / "other", {"README.md": "a"}))
    expect(page.get_by_role("alert")).to_contain_text("no SKILL.md")
    pick(page, "Add a skill folder", folder(tmp_path / "broken", {"SKILL.md": "---\nname: [broken\n---\n"}))
    expect(page.get_by_text("1 file, to be installed")).to_be_visible()
    write(page, "Disabled tools", "Edit, Bsah")
    save(page, "Saved, with 2 warnings")
    for words in ("SKILL.md", "Bsah"):
        expect(page.locator(".note.warning").filter(has_text=words)).to_be_visible()
    look(page, "harness-warnings")
    follow(page, "Harnesses")
    expect(page.get_by_role("link", name="Warned")).to_contain_text("2 warnings")


def test_a_plugin_that_is_added_again_stays_disabled(server, client, sign_in, tmp_path):
    manifest = {"$schema": SCHEMA, "name": "greeter", "description": LINE, LINE: 1}
    plugin = folder(tmp_path / "plugin", {"plugin.json": json.dumps(manifest), "skills/greet/SKILL.md": SKILL})
    path = f"/v1/harnesses/{client.new_harness('claude-code', name=LINE[:200], system_prompt=HOSTILE)}"
    page = sign_in(server, path.removeprefix("/v1"))
    pick(page, "Add a plugin folder", plugin)
    tick(page, "Enabled")
    save(page)
    pick(page, "Add a plugin folder", folder(plugin, {"more.txt": "new"}))
    expect(page.get_by_text("3 files")).to_be_visible()
    save(page)
    assert [(each["name"], each["enabled"]) for each in ok(client.get(path))["plugins"]] == [("greeter", False)]
    assert "more.txt" in client.get(f"{path}/plugins/greeter/files").text
    assert is_all_text(page)
    look(page, "harness")

    reader = sign_in(server, "/harnesses", key=add_key(server, "dev-1")[1])
    assert is_all_text(reader)
    look(reader, "harnesses")
    follow(reader, "<img")
    expect(reader.get_by_label("System prompt")).to_be_disabled()
    expect(reader.get_by_role("main").get_by_role("button")).to_have_count(0)


def test_one_plugin_of_a_marketplace_is_chosen(server, client, sign_in, tmp_path):
    entries = [{"name": name, "source": f"./{name}", "description": LINE} for name in ("first", "second")]
    files = {".claude-plugin/marketplace.json": json.dumps({"name": "market", "plugins": entries})}
    for name in ("first", "second"):
        files |= {
            f"{name}/.claude-plugin/plugin.json": json.dumps({"name": name}),
            f"{name}/skills/greet/SKILL.md": SKILL,
        }
    path = f"/v1/harnesses/{client.new_harness('claude-code', skills=[{'name': 'greet', 'content': SKILL}])}"
    page = sign_in(server, path.removeprefix("/v1"))
    pick(page, "Add a plugin folder", folder(tmp_path / "market", files))
    choose(page.get_by_role("dialog"), "Plugin", "second")
    confirm(page, "Add")
    expect(page.get_by_text("Skills: second-greet")).to_be_visible()
    save(page)
    assert [each["name"] for each in ok(client.get(path))["plugins"]] == ["second"]


def test_an_error_leaves_save_in_reach_on_a_phone(server, client, sign_in):
    page = sign_in(server, f"/harnesses/{client.new_harness('claude-code')}", viewport={"width": 320, "height": 560})
    write(page, "Time limit", "99999999\n")
    alert, button = page.get_by_role("alert"), page.get_by_role("button", name="Save")
    expect(alert).to_contain_text("Time limit may be at most")
    for each in (alert, button):
        expect(each).to_be_in_viewport(ratio=0.99)
    assert alert.bounding_box()["y"] + alert.bounding_box()["height"] <= button.bounding_box()["y"]
    write(page, "Time limit", "60")
    button.click()  # It fails if anything covers the button.
    expect(page.locator(".save")).to_have_text("Saved.Save")


def test_an_environment_is_made_built_and_rolled_back(server, client, sign_in, tmp_path):
    page = sign_in(server, "/environments")
    press(page, "New environment")
    write(page, "Name", "Reports\n")
    expect(page.locator("h1")).to_have_text("Reports")
    path = f"/v1/environments/{page.url.rpartition('/')[2]}"
    pick(page, "Add files", folder(tmp_path, {"setup.sh": "cat data/*"}) / "setup.sh")
    with zipfile.ZipFile(tmp_path / "more.zip", "w") as archive:
        archive.writestr("data/<img src=x> #?.txt", HOSTILE)
        archive.writestr("spare.txt", "a")
    pick(page, "Import a ZIP or tar", tmp_path / "more.zip")
    press(page, "Delete spare.txt")
    confirm(page, "Delete")
    files = page.get_by_role("table", name="Source files").locator("tbody tr")
    expect(files).to_have_count(2)
    with page.expect_download() as started:
        press(page, "data/<img src=x> #?.txt")
    assert started.value.path().read_text() == HOSTILE
    press(page, "Import a repository")
    write(page, "Repository URL", "https://ci:token@git.invalid/app\n")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("credential")
    page.keyboard.press("Escape")

    write(page, "Description", LINE)
    press(page, "Build")
    expect(page.get_by_role("alert")).to_contain_text("Save or discard")
    save(page)
    versions = page.get_by_role("table", name="Versions").locator("tbody tr")
    for number in (1, 2):
        press(page, "Build")
        expect(versions).to_have_count(number)
        expect(versions.first).to_contain_text("Active")
    expect(page.locator(".log")).to_contain_text("<img")
    assert is_all_text(page)
    look(page, "environment")
    press(page, "Activate version 1")
    expect(versions.last).to_contain_text("Active")
    assert [ok(client.get(path))[name] for name in ("version", "description")] == [1, LINE]

    reader = sign_in(server, "/environments", key=add_key(server, "dev-1")[1])
    assert is_all_text(reader)
    look(reader, "environments")
    follow(reader, "Reports")
    expect(reader.get_by_role("main").get_by_role("button")).to_have_text(["data/<img src=x> #?.txt", "setup.sh"])
    press(page, "Delete")
    confirm(page, "Delete")
    expect(page.get_by_text("No environments yet")).to_be_visible()
