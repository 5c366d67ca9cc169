"""A user's steps on a session's page."""

from playwright.sync_api import expect

from tests.support.client import session_of

HELD = "run until [ -e /tmp/go ]; do sleep 0.1; done; rm /tmp/go"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def typed(page):
    return page.locator(".composer > textarea")


def send(page, text, verb="Run"):
    typed(page).fill(text)
    button(page, verb).click()


def wait_for(page, state, turns=1):
    expect(page.locator(".turn")).to_have_count(turns)
    expect(page.locator(".page-head").get_by_role("status")).to_have_text(state)


def fragment_of(response):
    return f"/sessions/{session_of(response)}"


def release(server, response):
    """Ends the command `HELD`."""
    server.container_of(response).exec_run("touch /tmp/go")


def another_tab(page, url):
    tab = page.context.new_page()
    tab.goto(url)
    return tab
