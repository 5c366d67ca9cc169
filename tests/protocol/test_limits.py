"""Past a limit, the answer names it and nothing is cut short."""

import pytest

from tests.conftest import BASES
from tests.protocol.checks import inline, message, plugin, upload
from tests.support.client import ok, refusal, text_of
from tests.support.server import Server

TOML = """
[limits]
request_bytes = 100000
upload_bytes = 1000
package_bytes = 1000
attachments = 2
citations = 2
line_bytes = 1000000

[gateway]
silence_seconds = 2
provider_retries = 0
""" + "".join(
    f'[bases.broken-{base}]\nextends = "{base}"\ncommand = ["/bin/ls", "/no-such-program"]\n' for base in BASES
)


@pytest.fixture(scope="module")
def client(tmp_path_factory, provider):
    with Server(tmp_path_factory.mktemp("server"), provider, TOML) as server, server.client() as connected:
        yield connected


def test_sizes(client):
    kept = ok(upload(client, "fits", bytes(1000)))
    for setting, limit, reply in [
        ("upload_bytes", 1000, upload(client, "a", bytes(1001))),
        ("upload_bytes", 1000, upload(client, "a", bytes(5_000_000))),
        ("request_bytes", 100_000, client.post_task("x" * 100_000)),
        ("request_bytes", 100_000, client.post("/v1/responses", content=iter([b" " * 60_000] * 2))),
        (
            "package_bytes",
            1000,
            client.post("/v1/harnesses", json={"base": "codex", "plugins": [plugin({"a": "x" * 1000})]}),
        ),
    ]:
        error = refusal(reply, 413, "file_too_large")
        assert error["detail"]["max_bytes"] == limit and f"limits.{setting}" in error["message"]
    assert ok(client.get("/v1/files"))["data"] == [kept]


def test_counts(client):
    reply = client.post_task(message("say a", *[inline("a", b"")] * 3))
    assert "limits.attachments" in refusal(reply, 400, "invalid_input")["message"]
    response = client.run("run touch a b c d e")
    assert response["metadata"]["fumehood_uncited_files"] == 3 and len(client.files(response)) == 5


def test_a_line_that_never_ends_fails_the_turn_and_the_next_one_works(client, harness):
    response = client.run("say {bytes:2000000}", harness=harness, status="failed")
    assert "limits.line_bytes" in response["error"]["message"]
    assert text_of(client.run("say next", after=response)).strip() == "next"


def test_a_provider_that_never_answers_fails_the_turn(client, harness):
    error = client.run("stall 600", harness=harness, status="failed")["error"]
    assert error["code"] == "provider_error" and "silence_seconds" in error["message"]


def test_a_cli_that_exits_with_only_stderr_fails_the_turn(client, base):
    error = client.run("say a", harness=client.new_harness(f"broken-{base}"), status="failed")["error"]
    assert error["code"] == "harness_error" and "/bin/ls: " in error["message"]
