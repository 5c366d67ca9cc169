"""A look inside from a browser, over TLS, across a kill, and between two replicas."""

import json
import ssl

import pytest
from playwright.sync_api import expect

from tests.console.conftest import browser  # noqa: F401
from tests.inside.support import (
    Terminal,
    ending,
    execute,
    forwarding,
    opened,
    refused,
    running,
    start_dev_server,
)
from tests.protocol.checks import calls_about, citations, nonce
from tests.replicas.test_replicas import start_pair, storage  # noqa: F401
from tests.support import upstreams
from tests.support.client import eventually, session_of, tool_output

pytestmark = pytest.mark.slow

TRY_THE_API = """async url => {
  const read = await fetch(url + '/v1/uhp').then(() => 'read', () => 'refused')
  return [read, localStorage.length, sessionStorage.length, document.cookie]
}"""


def test_a_browser_loads_a_page_with_a_websocket_and_nothing_of_the_console(start_server, browser):  # noqa: F811
    server = start_server()
    with server.client() as client, browser.new_context() as profile:
        response = client.run("say a", harness=client.ready_made("claude-code"))
        start_dev_server(client, response)
        (page := profile.new_page()).goto(server.url)
        page.get_by_label("API key").fill(server.key)
        page.get_by_role("checkbox").check()
        page.get_by_label("API key").press("Enter")
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        assert page.evaluate("localStorage.length")
        with forwarding(server, response) as forward:
            page.goto(forward.url)
            expect(page.locator("p")).to_have_text("live")
            assert page.evaluate(TRY_THE_API, server.url) == ["refused", 0, 0, ""]


def test_over_tls_below_a_base_path_and_for_a_limited_time(start_server, tmp_path):
    certificate = upstreams.certificate(tmp_path)
    server = start_server(tls_cert=certificate, tls_key=certificate, base_path="/uhp", limits__inside_seconds=5)
    with server.client(verify=ssl.create_default_context(cafile=tmp_path / "ca.pem")) as client:
        session = session_of(client.run("say a", harness=client.ready_made("claude-code")))
    with Terminal(server, "shell", session, "--", "sh", "-c", "trap '' INT; echo stuck; sleep 600") as terminal:
        terminal.expect("stuck")
        terminal.type("\x03\r~.")
        assert terminal.exit_code() == 255 and b"You left" in terminal.screen
    done = server.command("sessions", "exec", session, "--", "sh", "-c", "echo a; sleep 600", input="")
    assert (done.returncode, done.stdout) == (255, "a\n") and "limits.inside_seconds" in done.stderr


@pytest.mark.parametrize("base", ["claude-code", "codex", "goose"])
def test_a_shell_that_woke_the_session_lasts_through_a_turn_that_remembers(start_server, provider, base):
    server, mark = start_server(sandbox__park_after_seconds=0.5, pool__size=1), nonce()
    with server.client() as client:
        first = client.run(f"say {mark}", harness=client.ready_made(base))
        server.wait_until_parked(first)
        assert execute(client, first, "true").code == 0
        server.wait_until_parked(first)
        with running(client, first, "read; echo still here") as shell:
            client.run(f"say again {mark[::-1]}", after=first)
            asked = json.dumps(calls_about(provider, mark[::-1]))
            assert mark in asked and "fumehood-context" not in asked
            shell.send(b"\n")
            assert ending(shell).output == "still here\n"


def test_changes_outlast_a_stop_and_a_lost_sandbox(start_server):
    server = start_server()
    with server.client() as client:
        first = client.run("say a", harness=client.ready_made("claude-code"))
        with running(client, first, "echo one > a.txt; sleep 600"):
            eventually(lambda: "a.txt" in server.container_of(first).exec_run("ls /workspace").output.decode())
            server.stop()
    with server.start().client() as client:
        assert client.download(client.files(first)["a.txt"]) == b"one\n"
        with running(client, first, "echo two > b.txt; sleep 600") as shell:
            eventually(lambda: server.query("SELECT 1 FROM sessions WHERE workspace != turn_workspace"))
            server.container_of(first).kill()
            assert ending(shell).error["code"] == "fumehood_sandbox_gone"
        assert execute(client, first, "cat a.txt b.txt").output == "one\ntwo\n"


def test_the_replica_that_holds_the_sandbox_lets_people_in(start_pair):  # noqa: F811
    here, there = (server.client() for server in start_pair())
    first = here.run("say a", harness=here.ready_made("claude-code"))
    start_dev_server(here, first)
    with running(here, first, "echo mine > a.txt; sleep 600") as shell:
        assert refused(there, first)[1]["code"] == "fumehood_other_replica"
        eventually(lambda: execute(here, first, "cat a.txt; echo").output == "mine\n\n")
        second = there.run("run cat a.txt", after=first)
        assert "mine" in tool_output(second) and not citations(second)
        assert ending(shell).error["code"] == "fumehood_sandbox_gone"
    assert refused(here, first)[1]["code"] == "fumehood_other_replica"
    assert execute(there, first, "pgrep -xf 'sleep 600'").code == 1
    with opened(there, first, "ports/5173") as connection:
        connection.send(b"GET / HTTP/1.0\r\n\r\n")
        assert connection.recv(60).startswith(b"HTTP/1.1 200")
