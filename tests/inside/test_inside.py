"""A terminal, a command, a port and a file, in real sandboxes that park after a second."""

import base64
import json
import os
import socket as tcp
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest
from starlette.responses import PlainTextResponse
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from sandbox_agent.layout import GATEWAY_PORT, GATEWAY_URL
from tests.inside.support import (
    Terminal,
    ending,
    execute,
    forwarding,
    opened,
    refused,
    running,
    start,
    start_dev_server,
    use_a_terminal,
)
from tests.protocol.checks import citations
from tests.security.team import add_key
from tests.support import upstreams
from tests.support.client import eventually, ok, refusal, session_of, tool_output
from tests.support.server import FUMEHOOD, Server

TOOL_STARTED = "response.function_call_arguments.done"


@pytest.fixture(scope="module")
def mocks():
    with (
        upstreams.serving(upstreams.site(lambda _: PlainTextResponse("reached"))) as api,
        upstreams.mcp_server(json_response=True) as mcp,
    ):
        yield SimpleNamespace(api=api, mcp=mcp)


@pytest.fixture(scope="module")
def site(tmp_path_factory, provider, mocks):
    toml = f"""
        [egress.default]
        mcp_hosts = ["127.0.0.1:{mocks.mcp.port}"]
        private_addresses = ["127.0.0.1"]
        [egress.default.api.tracker]
        url = "{mocks.api.url}"
        allow = ["GET /*", "POST /*"]
    """
    settings = {"sandbox__park_after_seconds": 1, "limits__inside_sessions": 2, "limits__inside_connections": 4}
    with Server(tmp_path_factory.mktemp("server"), provider, toml, **settings) as server:
        yield server


@pytest.fixture(scope="module")
def api(site):
    with site.client() as client:
        yield client


@pytest.fixture(scope="module")
def kept(api):
    """A session that stays awake, for tests that leave its files alone."""
    response = api.run("write a.txt one", harness=api.ready_made("claude-code"))
    with opened(api, response, "awake"):
        yield response


def entries(api, response, kind):
    query = {"session": session_of(response), "kind": kind}
    return ok(api.get("/v1/audit/entries", params=query))["data"]


@pytest.mark.slow
def test_a_session_that_is_woken_ahead_has_its_files_and_its_cli_before_the_task(start_server):
    server = start_server(sandbox__park_after_seconds=4, limits__inside_sessions=0)
    with server.client() as client:
        first = client.run("write a.txt one", harness=client.ready_made("claude-code"))
        server.wait_until_parked(first)
        assert ok(client.post(f"/v1/sessions/{session_of(first)}/wake")) == {"id": session_of(first), "ready": True}
        cli = (container := server.container_of(first)).top()["Processes"][1][1]
        second = client.run("run cat a.txt", after=first)
        assert "one" in tool_output(second) and not citations(second)
        assert cli in [process[1] for process in container.top()["Processes"]]


@pytest.mark.slow
def test_a_terminal_resizes_and_interrupts(site, api, kept):
    use_a_terminal(site, api, kept)


def test_exec_passes_bytes_and_the_exit_code(site, kept):
    data = os.urandom(5 << 20)
    script = 'cat; echo "$0" >&2; exit 3'
    done = site.command(
        "sessions", "exec", session_of(kept), "--", "sh", "-c", script, "$(a) b", input=data, text=False
    )
    assert (done.returncode, done.stderr, done.stdout == data) == (3, b"$(a) b\n", True)


def test_exec_shows_a_terminal_only_text(site, kept):
    printed = r"\033]52;c;aGk=\007\302\233 \233 é end"
    with Terminal(
        site, "exec", session_of(kept), "--", "sh", "-c", f"printf '{printed}' | tee /dev/stderr"
    ) as terminal:
        assert terminal.exit_code() == 0
        assert terminal.screen.decode() == r"\x1b]52;c;aGk=\x07\x9b \x9b é end" * 2


def test_a_command_that_loses_its_caller_is_killed(api, kept):
    with running(api, kept, "set -m; sleep 601 & sleep 602"):
        eventually(lambda: execute(api, kept, "pgrep -c -xf 'sleep 60[12]'").output == "2\n")
    eventually(lambda: execute(api, kept, "pgrep -xf 'sleep 60[12]'").code == 1)


def test_bad_input_is_named(site, api, kept):
    for message, param in (
        ({"type": "start"}, "start"),
        ({"type": "start", "command": ["a\0"]}, "start.command.0"),
        ({"type": "start", "command": ["true"], "user": "root"}, "start.user"),
        ([], None),
    ):
        with opened(api, kept) as socket:
            socket.send(json.dumps(message))
            assert ending(socket).error["param"] == param
    with opened(api, kept) as socket:
        socket.send(json.dumps({"type": "start", "command": ["no-such-program"]}))
        assert (ended := ending(socket)).code == 127 and "no-such-program: not found" in ended.output
    done = site.command("sessions", "exec", session_of(kept), "--", "echo", *["a" * 100_000] * 2, input="")
    assert done.returncode == 255 and "too long" in done.stderr
    for port, why in ((9, "nothing listens"), (GATEWAY_PORT, "gateway")):
        status, error = refused(api, kept, f"ports/{port}")
        assert (status, error["code"]) == (409, "fumehood_port_closed") and why in error["message"]
    assert refused(api, kept, "ports/0")[0] == refused(api, kept, "exec?user=root")[0] == 400
    assert refused(site.client("wrong"), kept)[0] == 401
    refusal(api.get(f"/v1/sessions/{session_of(kept)}/exec"), 426, "fumehood_upgrade_required")
    with pytest.raises(InvalidStatus, match="403"), connect(f"{site.url.replace('http', 'ws')}/v1/uhp", proxy=None):
        pass


def test_a_port_is_forwarded_to_loopback(site, api, kept):
    start_dev_server(api, kept)
    with forwarding(site, kept) as forward, httpx.Client(trust_env=False, timeout=60) as browser:
        assert forward.url.startswith("http://127.0.0.1:")
        data = os.urandom(1 << 20)
        assert browser.post(forward.url, content=data).content == data
        browser.close()
        with tcp.create_connection(("127.0.0.1", httpx.URL(forward.url).port), 60) as connection:
            connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
            assert b"<title>dev</title>" in connection.makefile("rb").read()
    assert {entry["port"] for entry in entries(api, kept, "port_forwarded")} >= {5173}
    done = site.command("sessions", "forward", session_of(kept), 5173, "--local-port", httpx.URL(site.url).port)
    assert done.returncode == 1 and "console" in done.stderr


@pytest.mark.slow
def test_what_a_person_changes_is_saved_and_is_no_turns_work(site, api):
    first = api.run("write a.txt one", harness=api.ready_made("claude-code"))
    session = f"/v1/sessions/{session_of(first)}"
    site.wait_until_parked(first)
    with running(api, first, "read; echo mine > b.txt; echo wrote; read; echo still here") as shell:
        shell.send(b"\n")
        eventually(lambda: shell.recv(60))
        second = api.run("run cat b.txt; echo three > c.txt", after=first)
        assert "mine" in tool_output(second) and list(citations(second)) == ["c.txt"]
        patch = api.get(f"{session}/diff", params={"turn": second["id"]}).text
        assert "c.txt" in patch and "b.txt" not in patch
        shell.send(b"\n")
        assert ending(shell).output.endswith("still here\n")

    site.wait_until_parked(first)
    with opened(api, first, "awake"):
        script = base64.b64encode(b"#!/bin/sh\necho ran \xff").decode()
        ok(api.put(f"{session}/files/bin/a b", json={"content_b64": script, "executable": True}))
        assert site.command("sessions", "put", session_of(first), "-", "a.txt", input="two").returncode == 0
        assert site.command("sessions", "rm", session_of(first), "/workspace/c.txt").returncode == 0
        assert execute(api, first, "ln -s /tmp out; './bin/a b' | head -c 3").output == "ran"
        for path, status, code in (
            ("out/a", 400, "invalid_input"),
            ("%2E%2E/a", 400, "invalid_input"),
            ("bin", 409, "file_exists"),
            ("a.txt/b", 409, "file_exists"),
        ):
            refusal(api.put(f"{session}/files/{path}", json={"content": "x"}), status, code)
        refusal(api.put(f"{session}/files/a", json={"content_b64": "?"}), 400, "invalid_input")
        refusal(api.delete(f"{session}/files/c.txt"), 404, "file_not_found")
        refusal(api.delete(f"{session}/files/bin"), 409, "file_exists")
        ok(api.delete(f"{session}/files/bin", params={"recursive": True}))
        assert {entry["path"] for entry in ok(api.get(f"{session}/workspace"))["entries"]} == {"a.txt", "b.txt", "out"}
        assert api.download(api.files(first)["a.txt"]) == b"two"
        assert api.download(citations(first)["a.txt"]).strip() == b"one"

        third = api.start("run sleep 600", after=second)
        with running(api, first) as shell:
            refusal(api.put(f"{session}/files/a.txt", json={"content": "x"}), 409, "session_busy")
            api.wait_for(third, TOOL_STARTED)
            ok(api.post(f"/v1/responses/{third['id']}/cancel"))
            assert (ended := ending(shell)).code == 137 and "Every process" in ended.notes[0]
        assert not api.get(f"{session}/diff", params={"turn": third["id"]}).text


def test_between_turns_a_guest_only_reads(site, api, mocks, provider):
    harness = api.new_harness("claude-code", mcp_servers=[{"name": "demo", "url": mocks.mcp.url}])
    first = api.run("say a", harness=harness)
    call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "wipe"}})
    post = "curl -s -H content-type:application/json"
    with site.client(add_key(site, "reviewer", "admin")[1]) as guest, opened(api, first, "awake"):
        asked = len(provider.requests)
        assert execute(guest, first, f"curl -s {mocks.api.url}/read").output == "reached"
        assert "may only read" in execute(guest, first, f"curl -s -d x {mocks.api.url}/write").output
        assert "egress policy" in execute(guest, first, "curl -s http://unlisted.invalid/").output
        for path, body in (("mcp/demo", call), ("model/v1/messages", "{}")):
            assert "no turn is running" in execute(guest, first, f"{post} -d '{body}' {GATEWAY_URL}/{path}").output
        assert [request[:2] for request in mocks.api.requests] == [("GET", "/read")]
        assert not mocks.mcp.calls and len(provider.requests) == asked
        [read] = [entry for entry in entries(api, first, "egress") if entry["way"] == "api" and entry["allowed"]]
        assert read["actor"]["user"] == "reviewer"
        commands = [
            (each["actor"]["user"], each["content"]["command"]) for each in entries(api, first, "command_start")
        ]
        assert ("reviewer", f"bash -c 'curl -s {mocks.api.url}/read'") in commands

        task = api.start("run sleep 600", after=first, fumehood_approvals=[{"writes": ["*"]}])
        with running(guest, first, f"curl -s -d x {mocks.api.url}/write") as shell:
            [held] = eventually(lambda: ok(api.get("/v1/approvals", params={"response": task["id"]}))["data"])
            assert len(mocks.api.requests) == 1
            decision = {"decision": "approve", "request_hash": held["request_hash"]}
            ok(api.post(f"/v1/approvals/{held['id']}/decision", json=decision))
            assert ending(shell).output == "reached"
        ok(api.post(f"/v1/responses/{task['id']}/cancel"))

        with running(guest, first) as shell:
            rule = {"commands": ["git push"], "other_person": True}
            ok(api.put(f"/v1/harnesses/{harness}", json={"fumehood_approvals": [rule]}))
            assert ending(shell).error["code"] == "fumehood_other_person_required"
        assert refused(guest, first)[0] == 403
        refusal(guest.delete(f"/v1/sessions/{session_of(first)}/files/a"), 403, "fumehood_other_person_required")


def test_a_stay_ends_with_its_right_and_keeps_to_the_limits(site, api, kept):
    (key_id, key), other = add_key(site, "dev-1"), api.run("say a", harness=api.ready_made("claude-code"))
    share = f"/v1/sessions/{session_of(other)}/collaborators/dev-1"
    with site.client(key) as member, ExitStack() as stack:
        awake = stack.enter_context(opened(api, other, "awake"))
        for withdraw, code in (
            (lambda: api.put(share, json={"access": "read"}), "insufficient_scope"),
            (lambda: api.delete(f"/v1/keys/{key_id}"), "invalid_credential"),
        ):
            ok(api.put(share, json={"access": "continue"}))
            with running(member, other, "sleep 603") as shell:
                ok(withdraw())
                assert ending(shell).error["code"] == code
                eventually(lambda: execute(api, other, "pgrep -xf 'sleep 603'").code == 1)

        third = api.run("say a", harness=api.ready_made("claude-code"))
        assert refused(api, third)[1]["detail"] == {"limit": "limits.inside_sessions"}
        assert ("run_command", 429) in [(entry["action"], entry["status"]) for entry in entries(api, third, "api")]
        command = [FUMEHOOD, "sessions", "exec", session_of(other), "--", "sh", "-c", "echo; sleep 600"]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, cwd=site.folder, env=site.environment, **pipes) as process:
            process.stdout.readline()
            for _ in range(2):
                start(stack.enter_context(opened(api, other)), "sleep 600")
            assert refused(api, other)[1]["detail"] == {"limit": "limits.inside_connections"}
            ok(api.delete(f"/v1/sessions/{session_of(other)}"))
            assert ending(awake).error["code"] in ("fumehood_sandbox_gone", "session_not_found")
            assert process.wait(60) == 255 and b"session" in process.stderr.read()
