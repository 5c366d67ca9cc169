"""MCP calls, pushes, writes and new hosts that wait for a person."""

import asyncio
import json
import ssl
from dataclasses import replace

import httpx
import pytest

from orchestrator.adapters.refusals import DENIED
from orchestrator.gateway.agentless import AgentlessTurn
from orchestrator.gateway.holds import asking
from orchestrator.gateway.interface import McpRoute
from orchestrator.settings.approvals import ApprovalSettings, OperatorRule
from tests.support import forge
from tests.unit.gateway import test_holds, test_mcp
from tests.unit.gateway.rig import certified, grant, http, until
from tests.unit.gateway.test_origins import API, PULLS, TOKEN, api, remote  # noqa: F401

pytestmark = pytest.mark.anyio
URL = f"https://api.test{PULLS}?state=open"


def holding(box, **rule):
    box.turn.approvals.rules = [OperatorRule(**rule)]
    return box.turn.approvals


@test_mcp.both_transports
async def test_an_mcp_call_runs_only_after_its_own_yes(rig, transport, monkeypatch):
    monkeypatch.setattr(asking, "KEEP_ALIVE_SECONDS", 0.01)
    box, server = await test_mcp.start(rig, transport)
    approvals = holding(box, tools=["mcp__s__echo"])
    async with await test_mcp.connect(rig, box) as client:
        await client.call_tool("wipe")
        echo = asyncio.create_task(client.call_tool("echo", {"text": "é"}))
        await until(lambda: approvals.asked)
        await asyncio.sleep(0.05)  # For some signs of life.
        assert server.calls == ["wipe"]
        assert (await approvals.decide(0)).preview == 's/echo\n{\n  "text": "é"\n}'
        assert (await echo).content[0].text == "echo: é"
        again = asyncio.create_task(client.call_tool("echo", {"text": "é"}))
        await approvals.decide(1, "once is enough")
        with pytest.raises(Exception, match="once is enough"):
            await again
    assert server.calls == ["wipe", "echo"] and approvals.outcomes == {"0": "completed"}
    calls = [(each.allowed, each.approval, each.host, each.content) for each in box.decisions if each.approval]
    assert calls == [(ok, id, "mcp.test", {"arguments": '{"text":"é"}'}) for ok, id in ((True, "0"), (False, "1"))]


async def test_a_yes_in_the_reply_serves_the_relay_for_those_arguments_only(rig):
    made = ("a", "mcp__s__wipe_it", {"b": 1, "a": 2})
    routes = {"mcp": {"s": McpRoute("http://mcp.test/", "http", {})}, "mcp_hosts": ["mcp.test"]}
    rule = {"tools": ["mcp__s"]}
    box, approvals, _ = await test_holds.start(rig, "chat", test_holds.answer("chat", made), rule=rule, **routes)
    seen = await rig.upstream("mcp.test", http(200, {"id": 1, "result": {}}, content_type="application/json"))
    request = test_holds.Asking(box)
    await approvals.decide(0)
    assert await request.calls() == [made] and approvals.used == []

    changed = asyncio.create_task(test_mcp.post(box, "tools/call", {"name": "wipe-it", "arguments": {"a": 3, "b": 1}}))
    await approvals.decide(1, "no")
    assert "not approved" in (await changed).text and seen == []
    meta = {"progressToken": 1, "unseen": "by the person"}
    await test_mcp.post(box, "tools/call", {"name": "wipe-it", "arguments": {"a": 2, "b": 1}, "_meta": meta})
    assert json.loads(seen[0]["body"])["params"]["_meta"] == {"progressToken": 1} and len(approvals.asked) == 2
    box.grant = replace(box.grant, disabled_tools=frozenset({"mcp__s__wipe-it"}))
    assert "disabled" in (await test_mcp.post(box, "tools/call", {"name": "wipe-it"})).text
    assert (await test_holds.Asking(box).calls())[0][1] == DENIED and len(approvals.asked) == 2


async def test_a_write_is_shown_whole_and_sent_once(rig):
    box, seen = await api(rig)
    approvals = holding(box, writes=["*"])
    assert (await box.web.get(f"https://api.test{PULLS}/1")).status_code == 200
    assert (await box.web.delete(URL)).status_code == 403 and approvals.asked == []  # No yes could allow it.
    twins = [asyncio.create_task(box.web.post(URL, content=b"a\xffb", headers={"cookie": "x"})) for _ in range(2)]
    await until(lambda: approvals.asked)
    await asyncio.sleep(0.2)  # For the second to join.
    assert len(seen) == 1
    held = await approvals.decide(0)
    assert held.preview.startswith(f"POST {URL}\naccept: */*\n") and held.preview.endswith("\n\na\\xffb")
    assert (held.kind, held.host) == ("write", "api.test") and TOKEN not in str(held) and "cookie" not in held.preview
    assert sorted(reply.status_code for reply in await asyncio.gather(*twins)) == [200, 403]
    assert [each["body"] for each in seen[1:]] == [b"a\xffb"] and approvals.outcomes == {"0": "completed"}
    assert [each.content for each in box.decisions if each.allowed and each.approval] == [{"url": f"POST {URL}"}]


async def test_a_repeat_joins_and_another_body_does_not(rig):
    box, seen = await api(rig, [None])
    approvals = holding(box, writes=["POST"])
    approvals.settings = ApprovalSettings(hold_seconds=0.05, max_shown=1000)
    for body in (b"one", b"one", b"two"):
        assert "Repeat exactly this request" in (await box.web.post(URL, content=body)).text
    assert "approvals.max_shown" in (await box.web.post(URL, content=b"x" * 1001)).text
    assert len(approvals.asked) == 2
    await approvals.decide(0)
    await approvals.decide(1, "not that")
    assert seen == [] and "not that" in (await box.web.post(URL, content=b"two")).text
    assert (await box.web.post(URL, content=b"one")).status_code == 502  # The server hangs up on it.
    assert "Repeat exactly" in (await box.web.post(URL, content=b"one")).text
    assert [each["body"] for each in seen] == [b"one"] and approvals.outcomes == {"0": "unknown"}


async def test_a_build_cannot_do_what_needs_a_person(rig):
    box, seen = await api(rig)
    box.turn = AgentlessTurn(rules=[OperatorRule(writes=["*"])])
    assert "only a task can wait" in (await box.web.post(URL)).text and seen == []


async def test_a_push_waits_and_git_shows_a_denial(remote, tmp_path):  # noqa: F811
    approvals, before = holding(remote.box, pushes=["agent/main"]), remote.refs()
    large = (
        "head -c 2000000 /dev/urandom > big; git add big; git commit -qm big"  # It is sent after a probe, in chunks.
    )
    push = asyncio.create_task(remote.run(f"cd app; {large}; git push origin HEAD:agent/main"))
    await approvals.decide(0, "not\ntoday")
    code, output = await push
    assert code and "remote rejected" in output and "not today" in output and remote.refs() == before

    approvals.settings = ApprovalSettings(max_push=1000)
    assert "approvals.max_push" in (await remote.run("git -C app push origin HEAD:agent/main"))[1]
    approvals.settings = ApprovalSettings()
    push = asyncio.create_task(remote.run("git -C app push origin HEAD:agent/main"))
    held = await approvals.decide(1)
    assert (await push)[0] == 0 and held.digest == approvals.asked[0].digest
    pushed = forge.git(tmp_path / "forge/team/app.git", "rev-parse", "agent/main")
    assert f"git push https://git.test/team/app.git\nrefs/heads/agent/main: (new) -> {pushed}\n" in held.preview
    assert (await remote.run("git -C app push origin HEAD:agent/other"))[0] == 0
    assert "is not in" in (await remote.run("git -C app push origin HEAD:agent/main HEAD:main"))[1]
    assert len(approvals.asked) == 2


async def test_files_that_go_ahead_of_a_push_wait_too(rig):
    seen = await rig.upstream("git.test", http(200, {"objects": []}))
    box = await rig.sandbox(grant(git={"app": {"url": "http://git.test/app", "push": ["*"]}}))
    approvals, url = holding(box, pushes=["main"]), "http://git.test/app.git/info/lfs/objects/batch"
    assert (await box.web.post(url, json={"operation": "download"})).status_code == 200
    upload = asyncio.create_task(box.web.post(url, json={"operation": "upload", "objects": [{"oid": "f00"}]}))
    assert "f00" in (await approvals.decide(0, "no")).preview
    assert (await upload).status_code == 403 and len(seen) == 1


@pytest.mark.parametrize("policy", [{}, {"api": {"pulls": API}}, {"python_index": "https://index.test/simple"}])
async def test_a_host_is_not_even_looked_up_before_the_yes(rig, tmp_path, policy):
    seen = await rig.upstream("new.test", http(200, b"hello"), tls=certified("new.test", tmp_path))
    rig.configure(ca_file=tmp_path / "ca.pem")
    box = await rig.sandbox(grant(**policy))
    approvals, web = holding(box, hosts=["*.test"]), box.web
    if not policy:  # Its tunnel is not opened, so the tool sees the host's own certificate.
        trust = ssl.create_default_context(cafile=tmp_path / "ca.pem")
        web = await rig.enter_async_context(httpx.AsyncClient(proxy=box.url, trust_env=False, verify=trust))
    first = asyncio.create_task(web.post("https://new.test/", content=b"x" * 200_000))
    await until(lambda: approvals.asked)
    assert rig.resolved == []
    assert (await approvals.decide(0)).host == "new.test"
    assert (await first).text == (await web.get("https://new.test/more")).text == "hello"
    assert len(seen[0]["body"]) == 200_000 and len(approvals.asked) == 1 and box.decisions[-1].approval == "0"


async def test_a_yes_to_a_host_lifts_no_guard(rig):
    await rig.upstream("inner.test", http(200), address="10.0.0.7")
    box = await rig.sandbox(grant(api={"pulls": API}))
    approvals = holding(box, hosts=["*"])
    for url in ("http://api.test/", "https://api.test/gists", "http://new.test:22/", "http://93.184.216.99/"):
        assert (await box.web.get(url)).status_code == 403
    assert approvals.asked == []
    private, denied = (asyncio.create_task(box.web.get(f"http://{name}.test/")) for name in ("inner", "other"))
    await until(lambda: len(approvals.asked) == 2)
    for number, held in enumerate(approvals.asked):
        await approvals.decide(number, "" if held.host == "inner.test" else "never")
    assert "private" in (await private).text and "never" in (await denied).text
    assert rig.dialled == [] and rig.resolved == ["inner.test"]
