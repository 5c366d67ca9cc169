"""Users, sharing and links: what takes more than the one request of test_roles.py."""

import json
import signal
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
import typer
from pydantic import ValidationError

from orchestrator.cli.times import expiry
from orchestrator.settings.links import LinkSettings
from orchestrator.settings.people import user_name
from tests.protocol.checks import nonce, plugin
from tests.security.team import add_key
from tests.support.client import Client, eventually, ok, refusal, session_of

DAY = 86400


def person(server, role=None, tenant="default", name=None, **terms):
    name = name or f"dev-{nonce()}"
    key_id, key = add_key(server, name, role, tenant, **terms)
    client = server.client(key)
    client.name, client.key, client.key_id = name, key, key_id
    return client


def command_as(server, who, *arguments):
    environment = server.environment | {"FUMEHOOD_URL": server.url, "FUMEHOOD_KEY": who.key}
    return server.command(*arguments, env=environment)


@pytest.fixture(scope="module")
def team(server):
    owner = person(server)
    response = owner.run("write a.txt private")
    session = f"/v1/sessions/{session_of(response)}"
    return SimpleNamespace(owner=owner, admin=person(server, "admin"), response=response, session=session)


def test_a_task_is_its_senders_and_a_session_its_owners(server, team):
    colleague = person(server)
    ok(team.owner.put(f"{team.session}/collaborators/{colleague.name.upper()}", json={"access": "continue"}))
    second = colleague.run("say b", after=team.response)
    team.admin.run("say c", after=second)
    senders = [team.owner.name, colleague.name, team.admin.name]
    assert [turn["fumehood_user"] for turn in ok(team.owner.get(f"{team.session}/turns"))["turns"]] == senders
    entries = ok(team.owner.get(f"{team.session}/audit"))["data"]
    assert [entry["actor"]["user"] for entry in entries if entry["kind"] == "task_start"] == senders
    seen = ok(colleague.get(team.session))
    assert (seen["fumehood_user"], seen["fumehood_access"]) == (team.owner.name, "continue")
    assert team.owner.name not in team.owner.get(ok(team.owner.post(f"{team.session}/share"))["url"]).text

    branch = session_of(colleague.run("say d", after=second, branch=True))
    refusal(team.owner.get(f"/v1/sessions/{branch}"), 404, "session_not_found")

    def listed(client, **query):
        return [session["id"] for session in ok(client.get("/v1/sessions", params=query))["sessions"]]

    assert listed(colleague) == [branch, seen["id"]]
    assert listed(colleague, fumehood_mine=True) == listed(team.admin, fumehood_user=colleague.name) == [branch]
    assert listed(team.admin, fumehood_mine=True) == listed(team.owner, fumehood_user=colleague.name) == []
    assert not {branch, seen["id"]} & set(listed(server.client(), fumehood_mine=True))
    first = ok(colleague.get("/v1/sessions", params={"limit": 1}))
    assert listed(colleague, cursor=first["next_cursor"]) == [seen["id"]]
    for who, session in ((team.admin, "no session to continue"), (team.owner, seen["id"])):
        assert session in command_as(server, who, "run", "--continue", "say e").stderr


def test_an_idempotency_key_is_one_users(server):
    owner, colleague, key = person(server), person(server), {"idempotency-key": nonce()}
    own = owner.run("say a", headers=key)
    path = f"/v1/sessions/{session_of(own)}/collaborators/{colleague.name}"
    ok(owner.put(path, json={"access": "continue"}))
    theirs, nobodys = (each.run("say b", after=own, headers=key) for each in (colleague, server.client()))
    assert len({own["id"], theirs["id"], nobodys["id"]}) == 3
    assert person(server, name=owner.name).run("say a", headers=key)["id"] == own["id"]
    assert colleague.run("say b", after=own, headers=key)["id"] == theirs["id"]
    ok(owner.delete(path))
    refusal(colleague.post_task("say b", after=own, headers=key), 404, "response_not_found")
    ok(owner.put(path))
    ok(owner.delete(f"/v1/sessions/{session_of(own)}"))
    assert not server.query("SELECT 1 FROM collaborators WHERE session_id = ?", session_of(own))


def test_a_member_is_not_shown_where_a_harness_may_keep_a_secret(team):
    servers = {
        "remote": {"type": "streamable-http", "url": "https://b.invalid/hidden", "headers": {"x-key": "hidden"}},
        "local": {"type": "stdio", "command": "true", "args": ["hidden"], "env": {"KEY": "hidden"}},
    }
    own = [{"name": "own", "url": "https://a.invalid:8443/hidden?key=hidden", "enabled": False}]
    harness = team.admin.new_harness(
        "claude-code", mcp_servers=own, plugins=[plugin(servers=servers) | {"enabled": False}]
    )
    assert team.admin.get(f"/v1/harnesses/{harness}").text.count("hidden") == 6
    seen = ok(team.owner.get(f"/v1/harnesses/{harness}"))
    assert seen["mcpServers"][0]["url"] == "https://a.invalid:8443" and len(seen["plugins"][0]["mcpServers"]) == 2
    assert "hidden" not in json.dumps(seen) and seen in ok(team.owner.get("/v1/harnesses"))["harnesses"]
    ok(team.admin.delete(f"/v1/harnesses/{harness}"))


def test_an_admin_manages_users_and_keys(server, team):
    admin, member = team.admin, person(server, name=f"github:acme/{nonce()}")
    spare = person(server, "auditor", name=member.name.upper())
    assert ok(spare.get("/v1/me")) == {
        "object": "fumehood.caller",
        "tenant": "default",
        "user": member.name,
        "role": "auditor",
        "key_id": spare.key_id,
        "rights": ["identify", "read_audit", "read_usage"],
    }
    first = ok(admin.get("/v1/keys", params={"user": member.name, "limit": 1}))
    rest = ok(admin.get("/v1/keys", params={"user": member.name, "after": first["last_id"]}))
    assert (first["has_more"], rest["has_more"]) == (True, False)
    assert {key["id"] for key in first["data"] + rest["data"]} == {member.key_id, spare.key_id}
    assert ok(admin.delete(f"/v1/keys/{spare.key_id}"))["revoked_at"]
    assert ok(admin.post(f"/v1/users/{member.name}/disable"))["disabled_at"]
    refusal(member.get("/v1/me"), 401, "invalid_credential")
    refusal(team.owner.put(f"{team.session}/collaborators/{member.name}"), 400, "invalid_input")
    ok(admin.post(f"/v1/users/{member.name}/enable"))
    assert (member.get("/v1/me").status_code, spare.get("/v1/me").status_code) == (200, 401)
    refusal(admin.post(f"/v1/users/{admin.name}/disable"), 400, "invalid_input")
    for body in ({"access": "own"}, {"acess": "continue"}):
        refusal(team.owner.put(f"{team.session}/collaborators/{member.name}", json=body), 400, "invalid_input")
    refusal(member.post(f"/v1/users/{admin.name}/disable"), 403, "insufficient_scope")

    entries, page = [], {"has_more": True}
    while page["has_more"]:
        entries += (page := ok(admin.get("/v1/audit", params={"after": len(entries)})))["data"]
    done = [(entry["kind"], entry.get("action"), entry.get("status"), entry["actor"]["user"]) for entry in entries]
    assert {(kind, None, None, admin.name) for kind in ("key_revoked", "user_disabled", "user_enabled")} <= set(done)
    assert ("api", "disable_user", 403, member.name) in done


@pytest.mark.slow
def test_the_commands(server, team):
    name = f"Dev-{nonce()}@Example.com"
    made = json.loads(
        server.command("keys", "create", "--user", f" {name}", "--expires", "2099-01-31", "--json").stdout
    )
    ends = datetime(2099, 1, 31, tzinfo=UTC).timestamp()
    name = name.lower()
    assert (made["user"], made["role"], made["expires_at"]) == (name, "member", ends)
    assert f"{name}  " in server.command("users", "list").stdout
    share = ("sessions", "share", session_of(team.response))
    assert command_as(server, team.owner, *share, "--with", name, "--continue").stdout == f"{name} may continue it.\n"
    assert name in command_as(server, team.owner, "sessions", "collaborators", share[2]).stdout
    assert "for anyone, until" in command_as(server, team.owner, *share, "--expires", "1h").stderr
    assert f"{share[2]}  {team.owner.name}" in command_as(server, team.admin, "sessions", "links").stdout
    for arguments, problem in {
        ("keys", "create", "--role", "Member"): "needs --user",
        ("keys", "revoke", made["id"], "--hand-to", team.owner.key_id): "same user",
        ("users", "disable", "no-such-user"): "no such user",
    }.items():
        assert (refused := server.command(*arguments)).returncode == 1 and problem in refused.stderr


@pytest.mark.slow
def test_a_tenant_controls_its_links(start_server):
    server = start_server("[tenants.other]")
    owner, admin, stranger = person(server), person(server, "admin"), person(server, tenant="other")
    brief = person(server, name=owner.name, expires_at=(key_expiry := int(time.time()) + DAY))
    response = owner.run("write a.txt private")
    path, file = f"/v1/sessions/{session_of(response)}/share", owner.files(response)["a.txt"]["id"]

    def statuses(link, key=None):
        with Client(server.url, key) as client:
            return {client.get(url).status_code for url in (link["url"], f"{link['url']}/files/{file}/content")}

    def set_links(links):
        (server.folder / "fumehood.toml").write_text(f"[tenants.other]\n[tenants.default.links]\n{links}")
        server.process.send_signal(signal.SIGHUP)

    link = ok(brief.post(path))
    assert link["fumehood_expires_at"] == key_expiry
    assert (
        "links.expire_days"
        in refusal(owner.post(path, json={"fumehood_expires_in": 31 * DAY}), 400, "invalid_input")["message"]
    )
    assert ok(owner.post(path, json={"fumehood_expires_in": 1}))["url"] == link["url"]
    eventually(lambda: statuses(link) == {404})
    assert ok(admin.get("/v1/shares"))["data"] == []
    asked, link, expired = int(time.time()), ok(owner.post(path)), link
    assert asked <= link["fumehood_expires_at"] - 30 * DAY <= time.time()
    assert (statuses(link), statuses(expired)) == ({200}, {404})

    set_links('access = "signed-in"')
    eventually(lambda: statuses(link) == {401})
    assert [statuses(link, key) for key in (None, "wrong", stranger.key)] == [{401}, {401}, {404}]
    assert statuses(link, (reader := person(server)).key) == {200} and ok(owner.get(path))["fumehood_needs_sign_in"]
    assert ok(owner.get(path.replace("share", "audit")))["data"][-1]["actor"]["user"] == reader.name

    set_links('access = "off"')
    eventually(lambda: statuses(link) == {404})
    assert statuses(link, owner.key) == {404}
    refusal(owner.post(path), 404, "fumehood_links_off")
    [listed] = ok(admin.get("/v1/shares"))["data"]
    assert (listed["user"], listed["share"]["id"], listed["share"]["enabled"]) == (owner.name, link["id"], False)
    ok(admin.delete(path))
    assert ok(admin.get("/v1/shares"))["data"] == []


@pytest.mark.parametrize(("days", "seconds"), [(" Never", None), (0.5, DAY // 2), ("7", 7 * DAY)])
def test_how_long_links_last(days, seconds):
    assert LinkSettings(expire_days=days, access="Signed-In ").seconds == seconds


@pytest.mark.parametrize("wrong", [{"expire_days": 0}, {"expire_days": False}, {"access": False}, {"access": "team"}])
def test_link_settings_that_are_refused(wrong):
    with pytest.raises(ValidationError):
        LinkSettings(**wrong)


@pytest.mark.parametrize("name", ["", " ", "a b", "a\nb", "=1+1", "-a", "\N{KELVIN SIGN}", "a" * 201])
def test_names_that_are_refused(name):
    with pytest.raises(ValueError, match="a user's name"):
        user_name(name)


def test_expiries():
    for text in ("14d", " 2W ", "14 d", "336h", "20160m"):
        assert time.time() <= expiry(text) - 14 * DAY + 1 <= time.time() + 1
    spellings = ("2099-01-31", "2099-01-31t00:00z", "2099-01-31 02:00+02:00")
    assert set(map(expiry, spellings)) == {datetime(2099, 1, 31, tzinfo=UTC).timestamp()}
    for text in ("", "90", "0d", "-1d", "1.5d", "3mo", "2020-01-01", "2099-02-30", "31/01/2099", "99999y"):
        with pytest.raises(typer.BadParameter):
            expiry(text)
