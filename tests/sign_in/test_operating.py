"""Outages, changed settings, time, and replicas behind one address."""

import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.sign_in.provider import IdentityProvider
from tests.sign_in.support import ask_who, begin, finish, reason, sign_in, who
from tests.support.client import Client, eventually, ok, refusal, text_of
from tests.support.storage import Storage

pytestmark = pytest.mark.slow

PUBLIC = "https://uhp.invalid"  # As of a proxy. Nothing connects to it.


def rewrite(server, toml):
    reloads = server.log.count("the settings were reloaded")
    (server.folder / "draft").write_text(toml)
    (server.folder / "draft").replace(server.folder / "fumehood.toml")
    eventually(lambda: server.log.count("the settings were reloaded") > reloads)


def test_a_provider_that_is_down_stops_only_new_sign_ins(start_server):
    company = IdentityProvider(PUBLIC)
    server = start_server(company.settings(), public_url=PUBLIC)
    assert who(server, server.key) == ("default", None, "admin")
    with Client(server.url) as stranger:
        refusal(stranger.post("/v1/sign-in/device", json={"provider": "company"}), 503, "fumehood_sign_in_unavailable")
    with company:
        key, token = ok(sign_in(server, company, "dev-1"))["key"], company.job_token()
    assert who(server, key)[1] == "dev-1@example.com"
    assert who(server, token)[1] == "ci"
    server.stop()
    server.start()
    assert who(server, key)[1] == "dev-1@example.com"
    refusal(ask_who(server, token), 503, "fumehood_sign_in_unavailable")


def test_sign_ins_follow_the_rules_and_the_clock_and_their_tasks_go_on(start_server):
    with IdentityProvider(PUBLIC) as company:
        toml = company.settings().replace('label = "Acme"', 'device_client_id = "terminal"')
        server = start_server(toml, public_url=PUBLIC, reconcile_seconds=0.5)
        flow = begin(server, "device")
        company.log_in(flow["url"], "dev-1")
        member, admin = ok(finish(server, flow))["key"], ok(sign_in(server, company, "lead"))["key"]

        rewrite(server, toml.replace('"leads"', '"others"') + "\n[sign_in]\nper_user = 1")
        assert "has ended" in reason(ask_who(server, admin))
        assert who(server, member)[2] == ok(sign_in(server, company, "lead"))["role"] == "member"
        assert refusal(sign_in(server, company, "dev-1"), 429, "rate_limited")["detail"]["limit"] == "sign_in.per_user"

        with server.client(member) as client:
            response = client.start("run until [ -e /tmp/go ]; do sleep 0.1; done\nsay done")
            client.wait_for(response, "response.output_item.done")
            link = ok(client.post(f"/v1/sessions/{response['metadata']['session_id']}/share"))["id"]
            server.execute(f"UPDATE sign_ins SET expires_at = {int(time.time())}")
            assert "has ended" in reason(ask_who(server, member))
        eventually(lambda: not server.query("SELECT 1 FROM sign_ins"))
        with server.client(ok(sign_in(server, company, "dev-1"))["key"]) as client:
            with client.following(response) as events, pytest.raises(httpx.RemoteProtocolError):
                rewrite(server, toml.replace('"developers"', '"others"'))
                list(events)
            rewrite(server, toml)
            server.container_of(response).exec_run("touch /tmp/go")
            assert text_of(client.finished(response)) == "done"
            ok(client.get(f"/v1/shares/{link}"))

        rewrite(server, "[tenants.other]")
        server.command("tenants", "erase", "acme", "--yes", check=True)
        assert not server.query("SELECT tenant FROM sign_ins UNION SELECT tenant FROM identities")


@pytest.fixture(scope="module")
def storage():
    with Storage() as running:
        yield running


def test_a_sign_in_begins_on_one_replica_and_ends_on_another(storage, start_server):
    with IdentityProvider(PUBLIC) as company:
        site = storage.new_site() | {"api_key": "one-key-for-both-replicas", "public_url": PUBLIC}
        first, second = pair = [start_server(company.settings(), **site) for _ in range(2)]
        flow = begin(first)
        key = ok(finish(second, flow, company.log_in(flow["url"], "dev-1")))["key"]
        assert who(first, key) == who(second, key)
        with first.client(key) as client:
            ok(client.delete("/v1/sign-in"))
        assert "has ended" in reason(ask_who(second, key))

        token = company.job_token()
        with ThreadPoolExecutor(8) as threads:
            assert len(set(threads.map(lambda server: ok(ask_who(server, token))["key_id"], pair * 4))) == 1
