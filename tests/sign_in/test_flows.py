"""The code flow and the device flow, as the API serves them."""

import httpx
import pytest

from tests.sign_in.provider import SECRET
from tests.sign_in.support import ask_who, begin, finish, reason, sign_in, who
from tests.support.client import Client, ok, refusal, text_of


def test_claims_give_the_tenant_the_user_and_the_role(server, company):
    for account, role in {"dev-1": "member", "lead": "admin", "reviewer": "auditor"}.items():
        key = ok(sign_in(server, company, account))["key"]
        assert who(server, key) == ("acme", f"{account}@example.com", role)
    assert "No rule" in reason(sign_in(server, company, "visitor"))
    assert "no verified email" in reason(sign_in(server, company, "unverified"))
    assert "access_denied" in reason(sign_in(server, company, None))
    assert key not in server.log + str(server.query("SELECT * FROM sign_ins"))
    assert SECRET not in server.log


def test_a_code_works_once_and_only_in_the_flow_that_asked_for_it(server, company):
    mine, theirs = begin(server), begin(server)
    asked = httpx.URL(mine["url"]).params
    assert (asked["code_challenge_method"], asked["redirect_uri"]) == ("S256", f"{server.url}/sign-in/company")
    planted = company.log_in(theirs["url"], "dev-2")
    assert "not for this sign-in" in reason(finish(server, mine, planted))
    assert "not for this sign-in" in reason(finish(server, mine, {"code": planted["code"]}))
    assert "invalid_grant" in reason(finish(server, mine, planted | {"state": asked["state"]}))  # By PKCE.
    assert "not for this sign-in" in reason(finish(server, theirs, planted, provider="another"))
    assert "not started here" in reason(finish(server, {"flow": "made up é"}, planted))

    returned = company.log_in(mine["url"], "dev-1")
    assert ok(finish(server, mine, returned))["user"] == "dev-1@example.com"
    assert "invalid_grant" in reason(finish(server, mine, returned))

    flow = begin(server)
    other_nonce = httpx.URL(flow["url"]).copy_set_param("nonce", "other")
    assert "nonce" in reason(finish(server, flow, company.log_in(other_nonce, "dev-1")))


def test_the_way_back_leads_only_to_the_console(server):
    with Client(server.url) as stranger:
        reply = stranger.get("/sign-in/%5C%0d%0aother.invalid?next=https://other.invalid/&a=%0d%0a")
        assert str(reply.next_request.url).startswith(f"{server.url}/#/sign-in/")
        assert ok(stranger.get("/v1/sign-in"))["providers"] == [{"name": "company", "label": "Acme"}]
        for name in ("ci", "none"):
            refusal(stranger.post("/v1/sign-in/browser", json={"provider": name}), 404, "fumehood_not_found")
        for body in (b"{", b"[]", b'{"provider": "company", "redirect_uri": "https://other.invalid/"}'):
            refusal(stranger.post("/v1/sign-in/browser", content=body), 400, "invalid_input")
        refusal(stranger.post("/v1/sign-in/finish", content=b" " * 100_000), 413, "file_too_large")


def test_a_device_waits_for_its_person(server, company):
    flow, denied = begin(server, "device"), begin(server, "device")
    assert ok(finish(server, flow)) == {"status": "pending"}
    company.log_in(flow["url"], "dev-1")
    assert who(server, ok(finish(server, flow))["key"])[1] == "dev-1@example.com"
    assert "invalid_grant" in reason(finish(server, flow))
    company.log_in(denied["url"], None)
    assert "access_denied" in reason(finish(server, denied))


def test_an_address_does_not_pass_to_another_account_and_a_disabled_user_stays_out(server, company):
    key = ok(sign_in(server, company, "dev-2"))["key"]
    key_id = ok(ask_who(server, key))["key_id"]
    assert key_id in reason(sign_in(server, company, "successor"))
    with server.client(ok(sign_in(server, company, "lead"))["key"]) as admin:
        ok(admin.post("/v1/users/dev-2@example.com/disable"))
        assert "disabled" in reason(ask_who(server, key))
        assert "disabled" in reason(sign_in(server, company, "dev-2"))
        ok(admin.post("/v1/users/dev-2@example.com/enable"))
        ok(admin.delete(f"/v1/keys/{key_id}"))
    assert ok(sign_in(server, company, "successor"))["user"] == "dev-2@example.com"


def test_signing_out_ends_a_stream_but_not_its_task_or_another_sign_in(server, company):
    first, second = (ok(sign_in(server, company, "dev-1"))["key"] for _ in range(2))
    with server.client(first) as leaving, server.client(second) as staying:
        response = leaving.start("run until [ -e /tmp/go ]; do sleep 0.1; done\nsay done")
        leaving.wait_for(response, "response.output_item.done")
        with leaving.following(response) as events, pytest.raises(httpx.RemoteProtocolError):
            ok(leaving.delete("/v1/sign-in"))
            list(events)
        assert "has ended" in reason(ask_who(server, first))
        server.container_of(response).exec_run("touch /tmp/go")
        assert text_of(staying.finished(response)) == "done"
