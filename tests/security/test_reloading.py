"""Settings that change under a running server."""

import signal

import pytest
from starlette.responses import PlainTextResponse

from tests.support import upstreams
from tests.support.client import eventually, ok, refusal, tool_output

NEW_KEY, METRICS_KEY = "another-key-0123456789", "a-metrics-key-0123456789"


def rewrite(server, text, *, name="fumehood.toml", signalled=True):
    """Returns what the server logged about it."""
    known = len(server.log)
    (server.folder / name).unlink() if text is None else (server.folder / name).write_bytes(text.encode())
    if signalled:
        server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "reloaded" in server.log[known:])
    return server.log[known:]


@pytest.mark.slow
def test_tenants_budgets_and_keys_change_and_a_faulty_file_changes_nothing(start_server, tmp_path):
    (folder := tmp_path / "secrets").mkdir()
    server = start_server("retention_days = 9", secrets_dir=folder, metrics_key=METRICS_KEY, api_key=None)

    def has_failed():
        with server.client(METRICS_KEY) as scraper:
            return "fumehood_reload_failed 1.0" in scraper.get("/metrics").text

    rewrite(server, "\ufeffretention_days = 9\r\n[tenants.acme]\r\n", signalled=False)
    with server.client(server.new_key("acme")) as acme:
        eventually(lambda: ok(acme.get("/v1/harnesses"))["harnesses"])
        acme.run("say a")
        limited = "[tenants.acme]\ntokens_per_day = 1"
        assert "retention_days" in rewrite(server, limited)
        refusal(acme.post_task("say b"), 429, "quota_exhausted")
        for text, cause in (
            ("[tenants", "TOML"),
            ("[tenants.acme]\ntokens = 9", "no such"),
            ("", "empty"),
            (None, "missing"),
        ):
            assert cause in rewrite(server, text) and eventually(has_failed)
            assert acme.post_task("say b").status_code == 429
        rewrite(server, "[tenants.acme]")
        eventually(lambda: not has_failed())
        entries = [entry for entry in ok(acme.get("/v1/audit"))["data"] if entry["kind"] == "settings_reloaded"]
        assert [entry["actor"]["type"] for entry in entries] == ["operator"] * 3

        running = acme.start("run sleep 600")
        rewrite(server, "# No tenants.")
        assert acme.get("/v1/sessions").status_code == 401
        eventually(lambda: server.query("SELECT status FROM responses WHERE id = ?", running["id"]) == [("cancelled",)])

    for key, other in ((server.key, NEW_KEY), (NEW_KEY, server.key)):
        rewrite(server, key + "\n", name=folder / "fumehood_api_key", signalled=False)
        with server.client(key) as right, server.client(other) as wrong:
            eventually(lambda: right.get("/v1/sessions").status_code == 200)
            assert wrong.get("/v1/sessions").status_code == 401
    assert NEW_KEY not in server.log


@pytest.mark.slow
def test_a_provider_key_is_replaced(start_server, provider):
    server = start_server('anthropic_api_key = "an-old-key"', provider=provider, anthropic_api_key=None)
    with server.client() as client:
        first = client.run("say a", status="failed", harness=client.ready_made("claude-code"))
        rewrite(server, f'anthropic_api_key = "{provider.api_key}"')
        client.run("say b", after=first)


@pytest.fixture
def site():
    with upstreams.serving(upstreams.site(lambda _: PlainTextResponse("reached\n"))) as served:
        yield served


def test_a_running_task_is_held_to_the_new_policy_and_its_open_tunnel_is_cut(start_server, site):
    allowing = f'[egress.default]\nhosts = ["127.0.0.1:{site.port}"]\nprivate_addresses = ["127.0.0.1"]'
    fetch = f"no_proxy= NO_PROXY= curl -sf {site.url}"
    tunnel = (
        "import os, socket; proxy = os.environ['https_proxy'].rstrip('/').rsplit(':', 1)[1];"
        "s = socket.create_connection(('127.0.0.1', int(proxy)));"
        f"s.sendall(b'CONNECT 127.0.0.1:{site.port} HTTP/1.1\\r\\nhost: a\\r\\n\\r\\n'); print(s.recv(999)[:12]);"
        "s.sendall(b'GET /'); open('open', 'w'); s.recv(1)"
    )
    server = start_server("# Nothing is allowed.")
    with server.client() as client:
        first = client.run(f"run {fetch} || echo denied")
        assert tool_output(first).strip() == "denied"
        rewrite(server, allowing)
        running = client.start(f'run {fetch}; python3 -c "{tunnel}" 2>&-; {fetch} || echo denied', after=first)
        eventually(lambda: server.container_of(first).exec_run(["test", "-e", "/workspace/open"]).exit_code == 0)
        rewrite(server, '[egress.default]\nprivate_addresses = ["127.0.0.1"]')
        assert tool_output(client.finished(running)).split("\n")[:3] == ["reached", "b'HTTP/1.1 200'", "denied"]
