"""The workflow, the unit and the proxy's configuration, each given to the program that reads it."""

import ssl
import subprocess
from contextlib import suppress

import httpx
import pytest
import trustme

from tests.deploy.support import ROOT, run
from tests.support.client import Client, eventually, ok
from tests.support.server import FUMEHOOD, free_port
from tests.testbed import debian
from tests.testbed.programs import program

pytestmark = pytest.mark.slow


def test_the_workflow_and_the_engines_script_pass_their_linters():
    shellcheck = program("shellcheck")
    run(program("actionlint"), "-shellcheck", shellcheck, ROOT / ".github/workflows/ci.yml")
    run(shellcheck, ROOT / "deploy/compose/engine/start-engine")


def test_systemd_accepts_the_unit(tmp_path):
    debian.require("systemd-analyze", "systemd")
    unit = (ROOT / "deploy/fumehood.service").read_text().replace("/opt/fumehood/bin/fumehood", FUMEHOOD)
    (tmp_path / "fumehood.service").write_text(unit)
    done = subprocess.run(["systemd-analyze", "verify", tmp_path / "fumehood.service"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "fumehood.service" not in done.stderr  # A misspelt key is only a warning.


@pytest.fixture
def behind_caddy(start_server, tmp_path):
    """A client of the shipped Caddyfile, changed only in its addresses and in using a test CA."""
    url, authority = f"https://localhost:{free_port()}", trustme.CA()
    server = start_server(provider=None, plain_http_behind="tls-proxy", public_url=url, scripted_pace=None)
    pem = tmp_path / "site.pem"
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(pem)
    site = (ROOT / "deploy/Caddyfile").read_text().replace("127.0.0.1:8750", server.url)
    site = site.replace("agents.example.com {", f"{url} {{\nbind 127.0.0.1\ntls {pem} {pem}")
    (tmp_path / "Caddyfile").write_text("{\nadmin off\nauto_https off\n}\n" + site)
    trusting = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    command = [program("caddy"), "run"]
    with subprocess.Popen(command, cwd=tmp_path, env={"HOME": str(tmp_path)}) as caddy:
        try:
            with Client(url, server.key, verify=trusting) as client:

                def is_ready():
                    with suppress(httpx.ConnectError):
                        return client.get("/readyz").is_success

                eventually(is_ready, 60)
                yield client
        finally:
            caddy.kill()


def test_events_pass_the_proxy_while_the_task_runs(behind_caddy):
    client = behind_caddy
    with client.streaming("Run this command: `sleep 600`") as events:
        response = next(events)["response"]
        next(event for event in events if event["type"] == "response.function_call_arguments.done")
        ok(client.post(f"/v1/responses/{response['id']}/cancel"))
        assert list(events)[-1]["response"]["status"] == "cancelled"
    assert "max-age" in client.get("/v1/uhp").headers["strict-transport-security"]
    upload = ok(client.post("/v1/files", files={"file": ("big", bytes(20_000_000))}, data={"purpose": "user_data"}))
    assert upload["bytes"] == 20_000_000
