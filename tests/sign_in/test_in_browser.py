"""Single sign-on in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.sign_in.support import ask_who, begin, finish, reason, sign_in
from tests.support.client import ok, session_of

pytestmark = pytest.mark.slow


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def log_in(page, account):
    page.get_by_label("Account").fill(account)
    press(page, "Log in")


@pytest.fixture
def console(server, company, open_page):
    def console(account, fragment=""):
        page = open_page(f"{server.url}/#{fragment}", also=[company.url])
        press(page, "Sign in with Acme")
        log_in(page, account)
        return page

    return console


def test_a_member_signs_in_works_and_signs_out(server, console):
    page = console("dev-1", "/harnesses")
    expect(page.locator("#who")).to_have_text("dev-1@example.commember · acme")
    assert page.url == f"{server.url}/#/harnesses"
    expect(page.get_by_role("link", name="New harness")).to_have_count(0)
    page.locator(".cards a").first.click()
    expect(page.get_by_label("System prompt")).to_be_disabled()
    expect(page.locator("main").get_by_role("button")).to_have_count(0)

    page.get_by_role("link", name="Sessions").click()
    page.get_by_label("Describe the task").fill("say signed in")
    press(page, "Run")
    expect(page.locator(".message")).to_have_text("signed in")
    expect(page.get_by_role("button", name="Share")).to_be_visible()

    [key] = page.evaluate("Object.values(sessionStorage).filter((value) => value.startsWith('fhs_'))")
    press(page, "Sign out")
    expect(page.get_by_role("button", name="Sign in with Acme")).to_be_visible()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0
    assert "has ended" in reason(ask_who(server, key))


def test_each_role_gets_its_own_console(console):
    expect(console("lead", "/harnesses").get_by_role("link", name="New harness")).to_be_visible()
    expect(console("reviewer").locator("h1")).to_contain_text("Audit")
    refused = console("visitor")
    expect(refused.get_by_role("alert")).to_contain_text("No rule")
    expect(refused.locator("h1")).to_have_text("Sign in")


def test_someone_elses_code_signs_nobody_in(server, company, open_page):
    planted = company.log_in(begin(server)["url"], "lead")
    link = f"{server.url}/sign-in/company?code={planted['code']}&state={planted['state']}"
    page = open_page(link, also=[company.url])
    expect(page.get_by_role("alert")).to_contain_text("not started in this tab")
    press(page, "Sign in with Acme")
    expect(page.get_by_label("Account")).to_be_visible()
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("not for this sign-in")
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0


def test_another_name_of_the_server_leads_to_its_public_url(server, open_page):
    page = open_page(server.url.replace("127.0.0.1", "localhost") + "/")
    expect(page.get_by_role("link", name=server.url)).to_be_visible()


def test_a_link_that_needs_a_sign_in_leads_through_it(server, company, open_page):
    with server.client(ok(sign_in(server, company, "lead"))["key"]) as owner:
        session = session_of(owner.run("write out.txt ours\nsay for the team"))
        link = ok(owner.post(f"/v1/sessions/{session}/share"))["url"]
    page = open_page(link, also=[company.url])
    page.get_by_role("link", name="Sign in").click()
    press(page, "Sign in with Acme")
    log_in(page, "dev-1")
    expect(page.locator(".message")).to_have_text("for the team")
    assert page.url == link
    with page.expect_download() as started:
        press(page, "out.txt")
    assert started.value.path().read_text().strip() == "ours"


def test_a_colleague_who_may_only_read_is_offered_nothing_else(server, company, console):
    ok(sign_in(server, company, "dev-1"))
    with server.client(ok(sign_in(server, company, "lead"))["key"]) as owner:
        session = session_of(owner.run("say read this"))
        ok(owner.put(f"/v1/sessions/{session}/collaborators/dev-1@example.com", json={"access": "read"}))
    page = console("dev-1", f"/sessions/{session}")
    expect(page.locator(".message")).to_have_text("read this")
    expect(page.locator("main").get_by_role("button")).to_have_count(0)


def test_a_device_is_confirmed_in_a_browser(server, open_page):
    flow = begin(server, "device")
    page = open_page(flow["url"])
    expect(page.locator("code")).to_have_text(flow["user_code"])
    press(page, "Confirm")
    log_in(page, "dev-1")
    expect(page.locator("h1")).to_have_text("Done")
    assert ok(finish(server, flow))["user"] == "dev-1@example.com"
