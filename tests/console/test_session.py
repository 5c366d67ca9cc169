"""Following and directing an agent on a session's page, and reading it through a link."""

import json
import re

import pytest
from playwright.sync_api import Error, expect

from tests.console.looking import HOSTILE, TWO_FRAMES, look, tab_to
from tests.console.sessions import HELD, button, fragment_of, release, send, typed, wait_for
from tests.support.client import ok, session_of
from tests.support.server import Server

# What each step of a transcript is, and its state.
STEPS = """[...document.querySelectorAll(".item > *, .turn > .note, .turn footer .badge")]
    .map((node) => [node.className, node.dataset.state ?? node.dataset.status ?? ""].join(" ").trim())"""


@pytest.fixture(scope="module")
def server(tmp_path_factory, provider):
    settings = {"base_path": "/some/where", "capacity__sandboxes": 6, "prices__anthropic__list": "anthropic"}
    with Server(tmp_path_factory.mktemp("server"), provider, **settings) as own:
        yield own


def link_to(server, client, response):
    return server.url + ok(client.post(f"/v1/sessions/{session_of(response)}/share"))["url"]


@pytest.mark.slow
def test_steps_show_at_a_glance_and_a_link_shows_the_same(server, client, sign_in, open_page):
    script = [
        "think The tests come first.",
        "say I will **look** first.",
        "run sleep 1; seq 3 | tee out.txt",
        "fail 529 1 after 2",
        "say Now the network.",
        "run curl -sS https://refused.invalid/",
        "run echo Error: only a word",
        "say That is all.",
    ]
    first = client.run("\n".join(script))
    client.run("fail 401", after=first, status="failed")
    page = sign_in(server, fragment_of(first))
    wait_for(page, "Failed", turns=2)
    steps = ["message", "step done", "note wait", "message", "step failed", "note warning", "step done", "message"]
    steps += ["badge completed", "note error", "badge failed"]
    assert page.evaluate(STEPS) == ["step", *steps]
    slept = page.locator(".step", has_text="sleep 1")
    expect(slept.locator(".glance")).to_have_text("33 lines")
    expect(slept.locator(".took")).to_have_text(re.compile(r"^[\d.]+ s$"))
    expect(page.locator(".item .note.warning")).to_contain_text("refused.invalid")
    expect(page.locator(".note.error")).to_contain_text("refused the server's key. Ask the server's operator")
    expect(page.get_by_role("region", name="Network").get_by_role("listitem")).to_contain_text(["refused.invalid"])
    expect(page.get_by_role("region", name="Usage")).to_contain_text("$")
    slept.locator("summary").click()
    expect(slept.get_by_label("Output")).to_have_text("1\n2\n3")
    look(page, "session")

    button(page, "Share").click()
    button(page, "Create a link").click()
    shared = open_page(page.get_by_label("Share link").input_value())
    look(page, "share-dialog")
    wait_for(shared, "Failed", turns=2)
    assert shared.evaluate(STEPS) == steps
    expect(shared.locator(".message strong")).to_have_text("look")
    with shared.expect_download() as started:
        shared.get_by_role("link", name="out.txt").click()
    assert started.value.path().read_text() == "1\n2\n3\n"
    look(shared, "shared")
    button(page, "Revoke").click()
    expect(button(page, "Create a link")).to_be_focused()
    assert shared.reload().status == 404
    expect(shared.get_by_role("alert")).to_contain_text("revoked")


def test_hostile_text_stays_text(server, client, sign_in, open_page):
    question = {"kind": "choice", "prompt": HOSTILE, "options": [{"id": n, "label": n + HOSTILE} for n in "ab"]}
    script = [HOSTILE, f"think {HOSTILE}", f"say {HOSTILE} {'x' * 300}", f"run echo '{HOSTILE}' | tee '<b id=made>'"]
    parts = [
        {"type": "input_text", "text": "\n".join([*script, f"call ask_user {json.dumps(question)}"])},
        {"type": "input_file", "filename": "<b id=made>.txt", "file_data": "data:text/plain;base64,eA=="},
    ]
    harness = client.new_harness("claude-code", name=HOSTILE)
    response = client.run([{"role": "user", "content": parts}], harness=harness, status="incomplete")
    for page in (sign_in(server, fragment_of(response)), open_page(link_to(server, client, response))):
        wait_for(page, "Needs an answer")
        for summary in page.locator(".step > summary").all():
            summary.click()
        expect(page.get_by_label("Output", exact=True)).to_have_text(HOSTILE)
        expect(page.locator(".asked")).to_have_text(HOSTILE)
        expect(page.locator(".prose")).to_have_attribute("data-state", "formatted")
        assert page.title().startswith(HOSTILE[:40])
        assert page.locator("main img, #made, a[href^=javascript]").count() == 0
        assert "\u202e" not in "".join(page.locator("h1, summary, button").all_text_contents())
        with pytest.raises(Error, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<p>'")
        page.set_viewport_size({"width": 320, "height": 640})
        page.wait_for_function("() => document.documentElement.scrollWidth <= 320")


@pytest.mark.slow
def test_the_page_holds_still_during_a_stream(server, client, sign_in):
    response = client.start("count 100000 slowly")
    page = sign_in(server, fragment_of(response), viewport={"width": 1000, "height": 600})

    def let_it_grow():
        height = page.evaluate("document.documentElement.scrollHeight")
        page.wait_for_function("(height) => document.documentElement.scrollHeight > height + 200", arg=height)

    cancel = pytest.approx(button(page, "Cancel").bounding_box(), abs=1)
    typed(page).press_sequentially("a draft")
    let_it_grow()
    assert button(page, "Cancel").bounding_box() == cancel
    page.wait_for_function("() => scrollY > 200")
    expect(typed(page)).to_be_focused()

    page.evaluate("scrollTo(0, 50)")
    let_it_grow()
    assert (page.evaluate("scrollY"), button(page, "Cancel").bounding_box()) == (50, cancel)
    page.evaluate("getSelection().selectAllChildren(document.querySelector('.user'))")
    let_it_grow()
    assert page.evaluate("getSelection().toString().trim()") == "count 100000 slowly"
    button(page, "Follow").click()
    page.wait_for_function("() => scrollY > 600")

    page.on("dialog", lambda warning: warning.accept())
    page.reload()
    expect(page.locator(".message")).to_contain_text("1 2 3")
    expect(typed(page)).to_have_value("a draft")
    button(page, "Cancel").click()
    wait_for(page, "Cancelled")


@pytest.mark.slow
def test_a_session_is_worked_by_keyboard_alone(server, client, open_page):
    def use(control):
        tab_to(page, control)
        page.keyboard.press("Enter")

    def write(text):
        tab_to(page, typed(page))
        page.keyboard.insert_text(text)
        page.keyboard.press("Control+Enter")

    page = open_page(server.url)  # With no slash at its end.
    expect(page.get_by_label("API key")).to_be_focused()
    look(page, "sign-in")
    page.keyboard.type(f" {server.key} \n")
    write('call ask_user {"kind": "confirm", "prompt": "Deploy?"}')
    use(button(page, "Yes"))
    wait_for(page, "Completed", turns=2)
    write(HELD)
    use(page.locator(".step summary"))
    expect(page.get_by_label("Input", exact=True)).to_contain_text("until")
    use(button(page, "Cancel"))
    wait_for(page, "Cancelled", turns=3)
    expect(typed(page)).to_be_focused()

    use(button(page, "Rename"))
    expect(page.get_by_label("Title")).to_be_focused()
    page.keyboard.type("Deploy it\n")
    expect(page.locator("h1")).to_have_text("Deploy it")
    expect(button(page, "Rename")).to_be_focused()
    server.new_key("default", "--user", "dev-2")
    use(button(page, "Share"))
    use(button(page, "Create a link"))
    tab_to(page, page.get_by_label("User", exact=True))
    page.keyboard.type("dev-2\n")
    use(button(page, "Remove dev-2"))
    expect(button(page, "Remove dev-2")).to_have_count(0)
    page.keyboard.press("Escape")

    use(button(page, "Branch from here").nth(1))
    write("say in the branch")
    expect(page.get_by_role("link", name="Turn 2 of another session")).to_be_visible()
    wait_for(page, "Completed", turns=3)
    branch = page.url.rpartition("/")[2]
    use(button(page, "Delete"))
    look(page, "delete-dialog")
    use(button(page.get_by_role("dialog"), "Delete"))
    expect(page.get_by_label("Describe the task")).to_be_visible()
    assert client.get(f"/v1/sessions/{branch}").status_code == 404
    use(button(page, "Sign out"))
    expect(page.get_by_label("API key")).to_be_focused()


@pytest.mark.slow
def test_a_question_shows_without_the_tools_internals(server, client, sign_in, base):
    options = [{"id": "r", "label": "Red"}, {"id": "b", "label": "Blue"}]
    question = json.dumps({"kind": "choice", "prompt": "Which?", "options": options})
    asked = client.start(f"call ask_user {question}", harness=client.ready_made(base))
    page = sign_in(server, fragment_of(asked))
    expect(button(page, "Blue")).to_be_visible()
    assert page.locator(".items").inner_text().split() == ["The", "agent", "asks", "Which?", "Red", "Blue"]
    look(page, "question")
    button(page, "Blue").click()
    wait_for(page, "Completed", turns=2)
    expect(page.locator(".user").last).to_have_text("Blue")

    send(page, 'call ask_user {"kind": "secret", "prompt": "Password?"}')
    page.get_by_label("Your answer").fill("abc")
    button(page, "Answer").click()
    expect(page.get_by_role("region", name="Question").get_by_role("alert")).to_contain_text("characters")
    page.get_by_label("Your answer").fill("correct-horse-battery")
    page.evaluate("dispatchEvent(new Event('pagehide'))")
    assert "correct-horse" not in page.evaluate("JSON.stringify(sessionStorage)")
    button(page, "Answer").click()
    wait_for(page, "Completed", turns=4)
    expect(page.locator(".user").last).to_have_text("A secret, which is not shown.")
    assert "correct-horse" not in page.content()


@pytest.mark.slow
def test_the_model_and_the_check_go_on_after_a_failed_turn(server, client, sign_in):
    harness = client.ready_made("claude-code")
    offered = ok(client.get(f"/v1/harnesses/{harness}/models"))
    other = next(each["id"] for each in offered["models"] if each["available"] and each["id"] != offered["default"])
    failed = client.run("fail 401", harness=harness, model=other, fumehood_check="test -e made", status="failed")
    page = sign_in(server, fragment_of(failed))
    expect(page.get_by_label("Model")).to_have_value(other)
    send(page, "write made\nshow model")
    wait_for(page, "Completed", turns=2)
    expect(page.locator(".message").last).to_have_text(other)
    expect(page.locator(".turn").last).to_contain_text("Check passed")
    page.get_by_label("Model").select_option(offered["default"])
    send(page, "show model")
    wait_for(page, "Completed", turns=3)
    expect(page.locator(".message").last).to_have_text(offered["default"])

    page.set_viewport_size({"width": 360, "height": 720})
    page.get_by_role("link", name="Details").click()
    expect(page.get_by_role("region", name="About")).to_contain_text("Claude Code")
    look(page, "details")


@pytest.mark.slow
def test_a_task_is_steered_and_a_chosen_branch_outlasts_it(server, client, sign_in):
    first = client.run("say one")
    page = sign_in(server, fragment_of(first))
    send(page, HELD)
    expect(page.locator(".step[data-state=running]")).to_be_visible()
    send(page, f"say steered\n{HOSTILE}", "Steer")
    expect(page.locator(".steer")).to_contain_text("Waiting to join")
    button(page, "Branch from here").click()
    typed(page).fill("say in the branch")
    look(page, "running")
    release(server, first)
    wait_for(page, "Completed", turns=2)
    expect(page.locator(".steer .user")).to_have_text(f"say steered\n{HOSTILE}")
    expect(page.locator(".steer .badge")).to_have_count(0)
    expect(page.locator(".message").last).to_have_text("steered")

    page.get_by_role("link", name="Harnesses").click()
    expect(page.locator("h1")).to_have_text("Harnesses")
    page.go_back()
    expect(page.locator(".branching")).to_contain_text("after turn 1")
    expect(typed(page)).to_have_value("say in the branch")
    button(page, "Run").click()
    expect(page.locator(".message")).to_have_text(["one", "in the branch"])


@pytest.mark.slow
def test_a_held_command_is_shown_whole_and_decided(server, client, sign_in, open_page):
    script = "run echo held \u202e > a.txt\nrun echo held again"
    held = client.start(script, fumehood_approvals=[{"commands": ["echo held"]}])
    page = sign_in(server, fragment_of(held))
    first, second = (page.get_by_role("region", name="Approval").nth(index) for index in range(2))
    wait_for(page, "Needs approval")
    expect(first.locator("pre")).to_contain_text("> a.txt")
    assert "\u202e" not in first.inner_text()
    look(page, "approval")
    shared = open_page(link_to(server, client, held))
    wait_for(shared, "Needs approval")
    expect(shared.locator("main").get_by_role("button")).to_have_count(0)
    tab_to(page, button(page, "Approve"))
    page.keyboard.press("Enter")
    expect(first).to_contain_text("Approved")
    second.get_by_label("Reason").fill(f"Once is enough. {HOSTILE}")
    button(page, "Deny").click()
    expect(second).to_contain_text("Denied")
    wait_for(page, "Completed")
    expect(page.locator(".step[data-state=denied]")).to_contain_text("Once is enough.")
    assert page.locator("main img, #made").count() == 0
    wait_for(shared, "Completed")
    assert shared.evaluate(STEPS) == page.evaluate(STEPS)


@pytest.mark.slow
def test_a_file_attached_twice_gets_a_word_and_goes_with_its_session(server, client, sign_in):
    page = sign_in(server, fragment_of(client.run("say hi")))
    for turn in (2, 3):
        page.locator("input[type=file]").set_input_files({"name": "in.txt", "mimeType": "text/plain", "buffer": b"a"})
        send(page, "run ls")
        wait_for(page, "Completed", turns=turn)
    expect(page.locator(".attached")).to_have_text(["in.txt", "in.txt"])
    expect(page.locator(".prompt .note")).to_have_text("in.txt was already there, so this one is saved as in-2.txt.")
    button(page, "Delete").click()
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.get_by_label("Describe the task")).to_be_visible()
    assert ok(client.get("/v1/files"))["data"] == []


@pytest.mark.slow
def test_a_long_session_opens_at_its_end_in_a_few_requests(server, client, sign_in):
    history = [{"role": role, "content": f"{role} {n}"} for n in range(200) for role in ("user", "assistant")]
    response = client.run([*history, {"role": "user", "content": "say the end"}])
    page, asked = sign_in(server, "/harnesses"), []
    page.on("request", lambda sent: asked.append(sent.url))
    page.goto(f"{server.url}/#{fragment_of(response)}")
    wait_for(page, "Completed", turns=201)
    expect(page.locator(".message").last).to_be_in_viewport()
    assert not [url for url in asked if "/v1/responses" in url]
    page.evaluate("scrollTo(0, 3000)")
    page.evaluate(TWO_FRAMES)
    place = page.evaluate("scrollY")
    page.get_by_role("link", name="Files", exact=True).click()
    expect(page.locator(".transcript")).to_be_hidden()
    page.get_by_role("link", name="Conversation").click()
    page.wait_for_function("(place) => Math.abs(scrollY - place) < 200", arg=place)
