"""The client against a stand-in that does only what the protocol demands, and some of what it must not."""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from tests.support.server import FUMEHOOD, free_port

RESPONSE = {"id": "resp_1", "status": "in_progress", "model": "m", "output": [], "metadata": {"session_id": "hsess1"}}
TEXT = "one\u2028two three"
EVENTS = [
    {"type": "response.created", "sequence_number": 0, "response": RESPONSE},
    {"type": "response.output_text.delta", "sequence_number": 1, "output_index": 0, "delta": TEXT[:7]},
]
ANSWERS = {
    "/v1/uhp": {"capabilities": {"idempotency": False}},
    "/v1/sessions": {"sessions": [], "next_cursor": None},
    "/v1/responses/resp_1": RESPONSE
    | {"status": "completed", "output": [{"type": "message", "content": [{"text": TEXT}]}]},
    "/v1/sessions/hsess1/files": {
        "files": [{"id": "f", "container_id": "c", "filename": name} for name in ("../escaped", "fine")]
    },
    "/v1/containers/c/files/f/content": "bytes",
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer("application/json", json.dumps(ANSWERS[self.path.partition("?")[0]]))

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        frames = (f"data: {json.dumps(event, ensure_ascii=False)}\r\n\r\n" for event in self.server.events)
        self.answer("text/event-stream", "".join(frames))

    def answer(self, media_type, body):
        self.server.seen.append((self.command, self.headers["authorization"]))
        self.send_response(200)
        self.send_header("content-type", media_type)
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture
def other():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as serving:
        serving.url, serving.seen, serving.events = f"http://127.0.0.1:{serving.server_port}", [], EVENTS
        threading.Thread(target=serving.serve_forever, args=[0.01]).start()
        yield serving
        serving.shutdown()


@pytest.fixture
def fumehood(tmp_path):
    def fumehood(*arguments, **variables):
        environment = {"HOME": str(tmp_path), "FUMEHOOD_DATA_DIR": str(tmp_path)} | variables
        return subprocess.run([FUMEHOOD, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True)

    return fumehood


def announce(folder, url, mode=0o600):
    (folder / "local-client.json").write_text(json.dumps({"url": url, "key": "local-key"}))
    (folder / "local-client.json").chmod(mode)


def test_a_cut_stream_is_finished_by_reading_the_response(other, fumehood, tmp_path):
    done = fumehood("run", "hi", "--out", "out", FUMEHOOD_URL=f"{other.url}/v1/", FUMEHOOD_KEY=" theirs\r\n")
    assert (done.returncode, done.stdout) == (1, f"{TEXT}\n"), done.stderr
    assert "Did not save ../escaped" in done.stderr
    assert (os.listdir(tmp_path), os.listdir(tmp_path / "out")) == (["out"], ["fine"])
    assert other.seen.count(("POST", "Bearer theirs")) == 1


def test_a_task_is_not_sent_twice_where_it_could_run_twice(other, fumehood):
    other.events = []
    done = fumehood("run", "hi", FUMEHOOD_URL=other.url, FUMEHOOD_KEY="theirs")
    assert (done.returncode, "closed the stream" in done.stderr) == (1, True)
    assert [method for method, _ in other.seen] == ["GET", "POST"]


def test_the_local_keys_go_to_no_other_server(other, fumehood, tmp_path):
    announce(tmp_path, f"http://127.0.0.1:{free_port()}")
    done = fumehood("sessions", "--url", other.url, FUMEHOOD_API_KEY="the-servers-own-key")
    assert (done.returncode, "FUMEHOOD_KEY" in done.stderr) == (1, True)
    done = fumehood("sessions", HTTP_PROXY=other.url)
    assert (done.returncode, "Is the server up?" in done.stderr) == (1, True)
    assert not other.seen


def test_an_announcement_that_no_server_wrote_is_refused(other, fumehood, tmp_path):
    announce(tmp_path, other.url, 0o644)
    assert "open to other users" in fumehood("sessions").stderr
    assert not other.seen


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sessions"], "fumehood serve"),
        (["sessions", "--url", "http://uhp.invalid"], "in clear"),
        (["sessions", "--url", "uhp.invalid"], "should look like"),
        (["sessions", "--url", "https://uhp.invalid", "delete", "x"], "Put options after"),
    ],
)
def test_a_missing_or_unsafe_server_is_explained(fumehood, arguments, message):
    done = fumehood(*arguments, FUMEHOOD_KEY="key")
    assert done.returncode
    assert message in done.stderr


@pytest.mark.slow
def test_the_local_server_is_known_by_its_certificate(start_server, tmp_path):
    authority = trustme.CA()
    for name in ("own", "sibling"):
        authority.issue_cert("uhp.example.com").private_key_and_cert_chain_pem.write_to_path(tmp_path / name)
    server = start_server(tls_cert=tmp_path / "own", tls_key=tmp_path / "own")
    assert server.command("sessions", "--json").stdout == "[]\n"
    wrong = server.command("sessions", env=server.environment | {"FUMEHOOD_TLS_CERT": str(tmp_path / "sibling")})
    assert "CERTIFICATE_VERIFY_FAILED" in wrong.stderr
