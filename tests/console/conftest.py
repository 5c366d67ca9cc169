"""Headless Chromium. Any script error or request to another origin fails a test."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.testbed import debian

expect.set_options(timeout=60_000)
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--no-proxy-server"]


def launch(playwright):
    return playwright.chromium.launch(executable_path=debian.require("chromium", "chromium"), args=QUIET)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def open_page(browser):
    """Each has a profile of its own, with all tabs watched. `also` are the starts of other URLs that it may visit."""
    problems, contexts = [], []

    def open_page(url, also=(), **options):
        contexts.append(browser.new_context(**options))
        context, origin = contexts[-1], "/".join(url.split("/")[:3]) + "/"
        context.set_default_timeout(60_000)
        context.on("weberror", lambda raised: problems.append(raised.error))
        context.on("request", lambda sent: sent.url.startswith((origin, "blob:", *also)) or problems.append(sent.url))
        context.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
        page = context.new_page()
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not problems


@pytest.fixture
def sign_in(open_page):
    def sign_in(server, fragment="", key=None, **options):
        page = open_page(f"{server.url}/#{fragment}", **options)
        page.get_by_label("API key").fill(key or server.key)
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        return page

    return sign_in
