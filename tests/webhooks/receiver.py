"""A receiver of webhooks on loopback, which takes only what OpenAI's SDK verifies."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai

from tests.support.client import eventually, ok


class Receiver(ThreadingHTTPServer):
    """Each endpoint has a path. `status` is a number, "hang up" or "stall"; `statuses` overrides it for a path."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.toml = f'[webhooks]\nhosts = ["127.0.0.1:{self.server_port}"]\nprivate_addresses = ["127.0.0.1"]\n'
        self.sdk = openai.OpenAI(api_key="unused", base_url=self.url)
        self.status, self.statuses, self.secrets = 200, {}, {}
        self.calls = []  # (path, headers, body) of each request.
        self.taken, self.rejected = [], []  # (path, event) of those that got a 2xx; paths of those not verified.
        self.released = threading.Event()

    def register(self, client, path="/", **fields):
        endpoint = ok(client.post("/v1/webhook_endpoints", json={"url": self.url + path, **fields}))
        self.secrets[path] = endpoint["signing_secret"]
        return endpoint

    @property
    def events(self):
        return [event for _, event in self.taken]

    def heard(self, path):
        return {(event.type, event.data.id) for at, event in self.taken if at == path}

    def wait_for(self, path, *wanted):
        eventually(lambda: set(wanted) <= self.heard(path))

    def calls_to(self, path):
        return [call[1:] for call in self.calls if call[0] == path]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        status = receiver.statuses.get(self.path, receiver.status)
        receiver.calls.append((self.path, dict(self.headers), body))
        try:
            event = receiver.sdk.webhooks.unwrap(body, dict(self.headers), secret=receiver.secrets[self.path])
        except (ValueError, KeyError):
            receiver.rejected.append(self.path)
            status = 401
        if status == "stall":
            receiver.released.wait()
        elif status != "hang up":
            if status < 300:
                receiver.taken.append((self.path, event))
            self.send_response(status, "A private reason")
            self.send_header("location", f"{receiver.url}/elsewhere")
            self.end_headers()

    def log_message(self, *_):
        pass
