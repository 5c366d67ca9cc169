"""What the gateway holds for a person, with real CLIs. tests/unit/gateway/test_holds.py has the finer cases."""

import json
import shlex
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from orchestrator.checks.results import delegation
from orchestrator.checks.subject import _features
from orchestrator.gateway.holds.asking import KEEP_ALIVE_SECONDS
from orchestrator.scripted_model.reply import Call, Reply
from orchestrator.settings.bases import shipped_profiles
from tests.support import forge
from tests.support.client import eventually, items_of, ok, refusal, text_of, tool_output
from tests.support.marks import slow_except
from tests.support.server import Server
from tests.support.upstreams import mcp_server

slow = pytest.mark.slow
each_driver = pytest.mark.parametrize("base", slow_except(["claude-code", "codex", "goose", "continue"], "claude-code"))
TOUCH = [{"commands": ["tee -a"]}]
APPEND = "run echo ran | tee -a ran.txt"


@pytest.fixture(scope="module")
def world(tmp_path_factory, provider):
    folder = tmp_path_factory.mktemp("holds")
    remote = forge.publish(forge.checkout(folder / "source", {"a": "1"}), folder / "forge", "app.git")
    with ExitStack() as stack:
        git, mcp = stack.enter_context(forge.forge(folder / "forge")), stack.enter_context(mcp_server())
        toml = f"""
            approvals = {{ hold_seconds = 2, rules = [{{ hosts = ["new.test"] }}] }}
            tenants.default.concurrent_tasks = 8
            capacity.sandboxes = 8
            [egress.default]
            mcp_hosts = ["127.0.0.1:{mcp.port}"]
            private_addresses = ["127.0.0.1"]
            git.app = {{ url = "https://git.test/app.git", mirror = "{git.url}/app.git", push = ["*"] }}
        """
        server = stack.enter_context(Server(folder / "server", provider, toml))
        yield SimpleNamespace(server=server, client=stack.enter_context(server.client()), mcp=mcp, remote=remote)


def pending(client, response):
    return eventually(lambda: ok(client.get("/v1/approvals", params={"response": response["id"]}))["data"], 90)[0]


def decide(client, response, decision, reason=None):
    asked = pending(client, response)
    body = {"decision": decision, "request_hash": asked["request_hash"], "reason": reason}
    ok(client.post(f"/v1/approvals/{asked['id']}/decision", json=body))
    return asked


def completed(client, response, approvals):
    response = client.finished(response)
    assert response["status"] == "completed", response
    assert len(items_of(response, "fumehood_approval_request")) == approvals, response["output"]
    return response


def content(client, response, name):
    files = client.files(response)
    return client.download(files[name]).decode() if name in files else None


@each_driver
def test_a_denied_call_stays_in_the_conversation_with_its_reason(world, provider, base):
    client = world.client
    # This model's reasoning is signed together with all that came before it.
    model = {"model": "claude-opus-5-6"} if base == "claude-code" else {}
    task = f"think first\nsay about to\n{APPEND}\nthink again\nrun echo on | tee -a on.txt\nfind why-"
    started = client.start(task, harness=client.ready_made(base), fumehood_approvals=TOUCH, **model)
    assert "echo ran | tee -a ran.txt" in decide(client, started, "deny", "why-not-today")["preview"]
    decide(client, started, "approve")
    response = completed(client, started, 2)
    assert "why-not-today" in text_of(response) and "why-not-today" in tool_output(response)
    assert (content(client, response, "ran.txt"), content(client, response, "on.txt")) == (None, "on\n")
    calls = items_of(response, "function_call")
    assert len(calls) == len(items_of(response, "function_call_output")) == 2 and "ran.txt" in calls[0]["arguments"]

    world.server.kill()  # What the gateway remembered is gone, and the next turn has no rules.
    world.server.start()
    later = client.run("find why-", after=response)
    assert "why-not-today" in text_of(later) and "fumehood_left_out" not in later["metadata"]
    assert "fumehood_denied" not in json.dumps([response, *(request.body for request in provider.requests)])


@each_driver
def test_after_a_kill_the_same_call_runs_once_and_the_model_is_not_asked_again(world, provider, base):
    client, mark = world.client, f"kill-{base}"
    task = f"think {mark}\nsay about to\n{APPEND}\nsay done"
    started = client.start(task, harness=client.ready_made(base), fumehood_approvals=TOUCH)
    asked = pending(client, started)
    world.server.kill()
    world.server.start()
    assert decide(client, started, "approve")["id"] == asked["id"]
    response = completed(client, started, 1)
    assert content(client, response, "ran.txt") == "ran\n"
    assert text_of(response).count("about to") == 1
    assert len([request for request in provider.requests if mark in json.dumps(request.body)]) == 2
    assert ok(client.get(f"/v1/approvals/{asked['id']}"))["effect"] == "completed"


@each_driver
def test_an_mcp_call_is_asked_about_once_and_a_shell_cannot_get_round_it(world, base):
    client, calls = world.client, world.mcp.calls
    servers, rules = [{"name": "demo", "url": world.mcp.url}], [{"tools": ["mcp__demo__echo"]}]
    harness = client.new_harness(base, mcp_servers=servers, fumehood_approvals=rules)
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo", "arguments": {"text": "sly"}}}
    calls.clear()
    direct = f"curl -s -d {shlex.quote(json.dumps(call))} $http_proxy/mcp/demo"
    started = client.start(f'call demo__echo {{"text": "open"}}\nrun {direct}', harness=harness)
    assert pending(client, started)["target"] == "demo/echo" and calls == []
    assert "open" in decide(client, started, "approve")["preview"]
    assert "sly" in decide(client, started, "deny", "not like that")["preview"]
    output = tool_output(completed(client, started, 2))
    assert "echo: open" in output and "not like that" in output and calls == ["echo"]


@each_driver
def test_a_mistyped_tool_does_not_pass_for_a_rule(world, base):
    client, servers = world.client, [{"name": "demo", "url": world.mcp.url}]
    for name in ("Bsah", "mcp__dmeo__wipe"):
        body = {"base": base, "mcp_servers": servers, "fumehood_approvals": [{"tools": [name]}]}
        assert (
            name in refusal(client.post("/v1/harnesses", json=body), 422, "fumehood_approval_unenforceable")["message"]
        )
    harness = client.new_harness(base, mcp_servers=servers, fumehood_approvals=[{"tools": ["mcp__demo__wpie"]}])
    world.mcp.calls.clear()
    error = client.run("call demo__wipe", harness=harness, status="failed")["error"]
    assert "wpie" in error["message"] and "mcp__demo__wipe" in error["message"] and world.mcp.calls == []


@slow
@each_driver
def test_a_push_that_gave_up_waiting_goes_through_when_it_is_repeated(world, base):
    client, push = world.client, f"git -C app push origin HEAD:{base} 2>&1"
    task = f"run git clone -q https://git.test/app.git && git -C app commit -qm x --allow-empty && {push}\nrun {push}"
    started = client.start(task, harness=client.ready_made(base), fumehood_approvals=[{"pushes": ["*"]}])
    assert f"refs/heads/{base}: (new) -> " in pending(client, started)["preview"]
    eventually(lambda: "Repeat exactly" in tool_output(ok(client.get(f"/v1/responses/{started['id']}"))))
    assert base not in forge.git(world.remote, "branch")
    asked = decide(client, started, "approve")
    completed(client, started, 1)
    assert forge.git(world.remote, "rev-parse", base) in asked["preview"]


@slow
@each_driver
def test_a_stdio_servers_tool_is_held_in_the_reply(world, base):
    client, plugin = world.client, _features("")["stdio_mcp"]
    harness = client.new_harness(base, **plugin)
    task = 'call near__mirror {"text": "stressed"}\ncall near__mirror {"text": "deliver"}'
    started = client.start(task, harness=harness, fumehood_approvals=[{"tools": ["mcp__near__mirror"]}])
    decide(client, started, "deny")
    decide(client, started, "approve")
    output = tool_output(completed(client, started, 2))
    assert "desserts" not in output and "reviled" in output
    mistyped = [{"tools": ["mcp__near__miror"]}]
    failed = client.run(task, harness=harness, fumehood_approvals=mistyped, status="failed")
    assert "miror" in failed["error"]["message"]


@slow
@pytest.mark.parametrize("base", ["claude-code", "codex"])
def test_a_subagents_call_is_held_through_a_kill(world, base):
    client = world.client
    task = f"{delegation(shipped_profiles()[base], APPEND, background=False)}\nsay Delegated."
    started = client.start(task, harness=client.ready_made(base), fumehood_approvals=TOUCH)
    pending(client, started)
    world.server.kill()
    world.server.start()
    decide(client, started, "approve")
    assert content(client, completed(client, started, 1), "ran.txt") == "ran\n"


@slow
def test_codex_without_code_mode(world):
    client, rules = world.client, [{"tools": ["Write"]}, *TOUCH]
    task = f'create a.txt no\n{APPEND}\ncall write_stdin {{"session_id": 1, "chars": "ls | te"}}'
    started = client.start(task, harness=client.ready_made("codex"), model="gpt-5.5", fumehood_approvals=rules)
    assert "Add File: a.txt" in decide(client, started, "deny", "no files")["preview"]
    assert decide(client, started, "approve")["target"] == "exec_command"
    assert "part of a line" in decide(client, started, "deny")["rule"]
    response = completed(client, started, 3)
    assert "no files" in tool_output(response) and [*client.files(response)] == ["ran.txt"]


@slow
@each_driver
def test_a_new_host_is_asked_about_and_a_denial_reaches_the_tool(world, base):
    client = world.client
    started = client.start(
        "run curl -sS http://new.test/\nrun curl -sS http://new.test/", harness=client.ready_made(base)
    )
    assert decide(client, started, "deny", "we do not know it")["kind"] == "host"
    assert "we do not know it" in tool_output(completed(client, started, 1))


@slow
def test_signs_of_life_upset_no_cli(world):
    client, servers = world.client, [{"name": "demo", "url": world.mcp.url}]
    rules, task = [*TOUCH, {"tools": ["mcp__demo"]}], 'call demo__echo {"text": "late"}'
    harnesses = [client.new_harness(base, mcp_servers=servers) for base in ("claude-code", "codex", "goose")]
    started = [client.start(APPEND, harness=each, fumehood_approvals=rules) for each in harnesses]
    started.append(client.start(task, harness=harnesses[1], fumehood_approvals=rules[1:]))  # Held in the relay.
    for response in started:
        pending(client, response)
    time.sleep(2 * KEEP_ALIVE_SECONDS + 2)
    for response in started:
        decide(client, response, "approve")
    *commands, call = (completed(client, response, 1) for response in started)
    assert [content(client, each, "ran.txt") for each in commands] == ["ran\n"] * 3 and "echo: late" in tool_output(
        call
    )


@slow
def test_a_restart_cuts_a_scripts_mcp_call_and_its_repeat_joins(world):
    client, calls, task = world.client, world.mcp.calls, 'call demo__echo {"text": "twice"}'
    harness = client.new_harness("codex", mcp_servers=[{"name": "demo", "url": world.mcp.url}])
    calls.clear()
    started = client.start(f"{task}\n{task}", harness=harness, fumehood_approvals=[{"tools": ["mcp__*"]}])
    pending(client, started)
    world.server.kill()
    world.server.start()
    decide(client, started, "approve")
    assert "echo: twice" in tool_output(completed(client, started, 1)) and calls == ["echo"]


@slow
@each_driver
def test_of_two_calls_in_one_reply_only_the_approved_one_runs(world, base, monkeypatch):
    def twice(reply, call, add=Reply.add_call):
        add(reply, call)
        add(reply, Call(call.tool, json.loads(json.dumps(call.arguments).replace("ran.txt", "other.txt"))))

    monkeypatch.setattr(Reply, "add_call", twice)
    client = world.client
    started = client.start(f"think both\n{APPEND}", harness=client.ready_made(base), fumehood_approvals=TOUCH)
    eventually(lambda: len(ok(client.get("/v1/approvals", params={"response": started["id"]}))["data"]) == 2, 90)
    approved = decide(client, started, "approve")["preview"]
    decide(client, started, "deny", "one is enough")
    response = completed(client, started, 2)
    [written] = client.files(response)
    assert written in approved and "one is enough" in tool_output(response)
    assert len(items_of(response, "function_call")) == len(items_of(response, "function_call_output")) == 2
