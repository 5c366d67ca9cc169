"""Lost requests, a server that goes away, drafts, and several tabs."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.console.looking import look
from tests.console.sessions import HELD, another_tab, button, fragment_of, release, send, typed, wait_for
from tests.support.client import ok, session_of

pytestmark = pytest.mark.slow


def lose_answers(page, pattern):
    """Each such request arrives, and its answer does not."""

    def lose(route):
        route.fetch()
        route.abort()

    page.route(pattern, lose)


def turns_of(client, session):
    return [turn["user"] for turn in ok(client.get(f"/v1/sessions/{session}/turns"))["turns"]]


def test_sending_again_after_a_network_error_makes_one_task(server, sign_in):
    key = server.new_key("default", "--user", "sends-twice")
    page = sign_in(server, key=key)
    page.on("dialog", lambda warning: warning.accept())
    lose_answers(page, "**/v1/responses")
    send(page, "say once")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached. Check your connection")
    page.unroute_all()
    page.reload()
    button(page, "Run").click()
    wait_for(page, "Completed")

    # By the time that it is sent again, the page knows of the first attempt's turn.
    lose_answers(page, "**/v1/responses")
    send(page, "say twice")
    wait_for(page, "Completed", turns=2)
    expect(page.get_by_role("alert")).to_be_visible()
    look(page, "unanswered")
    page.unroute_all()
    button(page, "Send again").click()
    expect(typed(page)).to_have_value("")
    send(page, "say twice")
    wait_for(page, "Completed", turns=3)
    with server.client(key) as client:
        [session] = ok(client.get("/v1/sessions"))["sessions"]
        assert turns_of(client, session["id"]) == ["say once", "say twice", "say twice"]


@pytest.mark.parametrize("lost", ["stream=true", "/transcript", "/v1/"])
def test_the_page_recovers_from_failed_requests(server, client, sign_in, lost):
    response = client.start(f"say before\n{HELD}\nsay after")
    page = sign_in(server, "/harnesses")
    if lost == "stream=true":
        page.route(re.compile(lost), lambda route: route.fulfill(status=502))
    page.goto(f"{server.url}/#{fragment_of(response)}")
    wait_for(page, "Reconnecting" if lost == "stream=true" else "Running")
    page.route(re.compile(lost), lambda route: route.abort())
    client.wait_for(response, "response.function_call_arguments.done")
    release(server, response)
    client.finished(response)
    if lost != "stream=true":
        expect(page.locator(".dock").get_by_role("alert")).to_contain_text("cannot be reached")
        page.unroute_all()
    wait_for(page, "Completed")
    expect(page.locator(".message")).to_have_text(["before", "after"])
    expect(button(page, "Branch from here")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_queued_task_shows_its_place_and_a_stream_outlasts_a_restart(start_server, sign_in):
    server = start_server(tenants__default__concurrent_tasks=1)
    with server.client() as client:
        first = client.start(f"say before\n{HELD}\nsay after")
        client.wait_for(first, "response.function_call_arguments.done")
        second, third = client.start("say second"), client.start("say third")
        waiting = sign_in(server, fragment_of(third))
        wait_for(waiting, "Queued")
        expect(waiting.locator(".status-line")).to_contain_text("Number 2 in the queue")
        look(waiting, "queued")
        ok(client.post(f"/v1/responses/{second['id']}/cancel"))
        expect(waiting.locator(".status-line")).to_contain_text("Number 1 in the queue")
    page = sign_in(server, fragment_of(first))
    expect(page.locator(".step")).to_be_visible()
    server.kill()
    wait_for(page, "Reconnecting")
    server.start()
    release(server, first)
    wait_for(page, "Completed")
    expect(page.locator(".message")).to_have_text(["before", "after"])
    wait_for(waiting, "Completed")


def test_a_turn_that_was_cut_off_is_resumed(server, client, sign_in):
    response = client.start(HELD)
    page = sign_in(server, fragment_of(response))
    expect(page.locator(".step[data-state=running]")).to_be_visible()
    server.container_of(response).kill()
    expect(page.locator(".note.error")).to_contain_text("cut off. Resume it")
    expect(page.locator(".step")).not_to_have_attribute("data-state", "running")
    button(page, "Resume").click()
    wait_for(page, "Completed", turns=2)


def test_tabs_follow_each_other_and_sign_out_together(server, sign_in, open_page):
    key = server.new_key("default", "--user", "many-tabs")
    home = open_page(f"{server.url}/")
    waiting = another_tab(home, home.url)
    expect(waiting.get_by_label("API key")).to_be_visible()
    home.get_by_label("Stay signed in").check()
    home.get_by_label("API key").fill(key)
    button(home, "Sign in").click()
    send(waiting, "count 100000 slowly")
    wait_for(waiting, "Running")
    expect(home.locator("main")).to_contain_text(re.compile("count 100000 slowly.*Running"))

    # More than a browser has connections for.
    tabs = [waiting, *(another_tab(home, waiting.url) for _ in range(7))]
    for tab in tabs:
        expect(tab.locator(".message")).to_contain_text("1 2 3")
    so_far = len(tabs[-1].locator(".message").text_content().split())
    expect(waiting.locator(".message")).to_contain_text(f"{so_far + 10} {so_far + 11}")
    button(tabs[3], "Cancel").click()
    for tab in tabs:
        wait_for(tab, "Cancelled")
    expect(home.locator("main")).to_contain_text(re.compile("count 100000 slowly.*Cancelled"))
    for tab in tabs[2:]:
        tab.close()

    send(tabs[1], HELD)
    wait_for(waiting, "Running", turns=2)
    typed(waiting).fill("not for the next user")
    with waiting.expect_event("requestfailed", lambda request: "stream=true" in request.url):
        button(home, "Sign out").click()
    for tab in (home, *tabs[:2]):
        expect(tab.locator("h1")).to_have_text("Sign in")
        tab.evaluate("dispatchEvent(new Event('pagehide'))")
        assert tab.evaluate("sessionStorage.length + localStorage.length") == 0
    with server.client(key) as client:
        ok(client.post(f"/v1/sessions/{waiting.url.rpartition('/')[2]}/cancel"))


def test_a_hidden_tab_holds_no_connection_and_catches_up(server, client, sign_in):
    def set_hidden(is_hidden):
        page.evaluate(f"Object.defineProperty(document, 'hidden', {{value: {is_hidden}, configurable: true}}) && 0")
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    response = client.start(f"{HELD}\nsay meanwhile\n{HELD}")
    page = sign_in(server, fragment_of(response))
    expect(page.locator(".step")).to_be_visible()
    with page.expect_event("requestfailed", lambda request: "stream=true" in request.url):
        set_hidden("true")
    release(server, response)
    client.wait_for(response, "response.output_text.done")
    expect(page.locator(".message")).to_have_count(0)
    set_hidden("false")
    expect(page.locator(".message")).to_have_text("meanwhile")
    button(page, "Cancel").click()
    wait_for(page, "Cancelled")


def test_a_page_whose_script_was_lost_can_be_tried_again(server, sign_in):
    page = sign_in(server)
    page.route("**/admin/queue.js", lambda route: route.abort(), times=1)
    page.get_by_role("link", name="Queue").click()
    expect(page.get_by_role("alert")).to_contain_text("could not be loaded")
    button(page, "Try again").click()
    expect(page.locator("h1")).to_contain_text("Queue")


def test_what_another_client_does_to_a_session_shows(server, client, sign_in):
    first = client.run("say one")
    page = sign_in(server, fragment_of(first))
    wait_for(page, "Completed")
    client.run("say two", after=first)
    ok(client.delete(f"/v1/responses/{first['id']}"))
    expect(page.locator(".message")).to_have_text(["two"])
    ok(client.delete(f"/v1/sessions/{session_of(first)}"))
    expect(page.get_by_role("alert")).to_contain_text("no such session")
    expect(typed(page)).to_have_count(0)


def test_a_draft_outlasts_a_revoked_key_and_is_its_users_alone(server, sign_in):
    def sign_in_again(key):
        page.get_by_label("API key").fill(key)
        button(page, "Sign in").click()

    made = json.loads(server.command("keys", "create", "--user", "drafts", "--json", check=True).stdout)
    page, warnings = sign_in(server, key=made["key"]), []
    typed(page).fill("typed with care")
    page.get_by_role("link", name="Harnesses").click()
    expect(page.locator("h1")).to_have_text("Harnesses")
    page.on("dialog", lambda warning: (warnings.append(warning.type), warning.accept()))
    page.reload()
    assert warnings == ["beforeunload"]
    page.get_by_role("link", name="Sessions").click()
    expect(typed(page)).to_have_value("typed with care")

    server.command("keys", "revoke", made["id"], check=True)
    expect(page.get_by_role("alert")).to_contain_text("no longer valid")
    sign_in_again(made["key"])
    expect(page.get_by_role("alert")).to_contain_text("is not valid")
    sign_in_again(server.new_key("default", "--user", "another"))
    expect(typed(page)).to_have_value("")
    server.command("users", "disable", "another", check=True)
    sign_in_again(server.new_key("default", "--user", "drafts"))
    expect(typed(page)).to_have_value("typed with care")


def test_a_refusal_names_no_field_of_the_api(server, client, sign_in):
    page = sign_in(server, fragment_of(client.start(HELD)))
    send(page, "a\0b", "Steer")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("^The task should have some text.*Correct it"))
    expect(typed(page)).to_have_value("a\0b")
    button(page, "Cancel").click()
    wait_for(page, "Cancelled")
    for fragment, heading in {"/sessions/sess_none": "Not available", "/nowhere": "No such page"}.items():
        page.goto(f"{server.url}/#{fragment}")
        expect(page.locator("h1")).to_have_text(heading)
        look(page, "dead-end")
