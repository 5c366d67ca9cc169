"""A log collector on loopback, which takes JSON Lines."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Collector(ThreadingHTTPServer):
    token = "Bearer made-up-token"

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/audit"
        self.entries, self.refusals = [], 0
        self.status, self.max_bytes = 200, 1 << 20

    def firsts(self, chain):
        """The numbers of its entries, in the order in which each first came."""
        return list(dict.fromkeys(entry["number"] for entry in self.entries if entry["chain"] == chain))

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        collector, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        status = 413 if len(body) > collector.max_bytes else collector.status
        if (self.headers["authorization"], self.headers["content-type"]) != (collector.token, "application/x-ndjson"):
            status = 401
        if status in (200, "hang up"):
            collector.entries += map(json.loads, body.splitlines())
        collector.refusals += status != 200
        if status != "hang up":
            self.send_response(status)
            self.send_header("location", collector.url)
            self.end_headers()

    def log_message(self, *_):
        pass
