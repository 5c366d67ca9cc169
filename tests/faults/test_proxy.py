"""A real nginx in front, with its default buffering and a short read time-out."""

import subprocess
from contextlib import suppress

import httpx
import pytest

from tests.faults.checks import ending_of, open_gate, wait_at_gate
from tests.support.client import Client, eventually, text_of
from tests.support.server import free_port
from tests.testbed.programs import program

CONFIG = """
user root; daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{port};
        location / {{ proxy_pass {upstream}; proxy_read_timeout 20s; }}
    }}
}}
"""


@pytest.fixture
def proxied(server, tmp_path):
    def answers():
        with suppress(httpx.ConnectError):
            return client.get("/v1/harnesses").is_success

    port = free_port()
    (tmp_path / "nginx.conf").write_text(CONFIG.format(port=port, upstream=server.url))
    nginx = subprocess.Popen([program("nginx"), "-p", tmp_path, "-c", tmp_path / "nginx.conf", "-e", "stderr"])
    try:
        with Client(f"http://127.0.0.1:{port}", server.key) as client:
            eventually(answers)
            yield client
    finally:
        nginx.terminate()
        nginx.wait()


@pytest.mark.slow
def test_a_silent_tool_and_a_dropped_client(server, proxied):
    gate = "run touch /tmp/waiting; while [ ! -e /tmp/go ]; do sleep 0.05; done"
    seen = []
    with proxied.streaming(f"run sleep 45\n{gate}\nsay after") as events:
        # The second tool waits for the test, so these events cannot have been held until the end.
        while sum(event["type"] == "response.function_call_arguments.done" for event in seen) < 2:
            seen.append(next(events))
    response = seen[0]["response"]
    open_gate(wait_at_gate(server, response))
    with proxied.following(response, after=len(seen) - 1) as rest:
        seen += rest
    final = ending_of(proxied, response, seen)
    assert (final["status"], text_of(final)) == ("completed", "after")
