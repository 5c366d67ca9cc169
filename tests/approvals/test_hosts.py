"""A host that the policy does not list, from a real container. A proxy on loopback stands for the internet."""

import select
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from starlette.responses import Response

from tests.approvals.team import decide
from tests.support.client import eventually, ok, tool_output
from tests.support.upstreams import certificate, serving, site


@contextmanager
def proxy_to(ports):
    """`ports` has the local port for each that may be asked for. Gives its URL, and a list of what was asked."""

    class Handler(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            asked.append(self.path)
            with socket.create_connection(("127.0.0.1", ports[self.path.partition(":")[2]])) as far:
                self.send_response(200)
                self.end_headers()
                other = {far: self.connection, self.connection: far}
                while data := (ready := select.select(other, (), ())[0][0]).recv(1 << 16):
                    other[ready].sendall(data)

    asked = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}", asked
        finally:
            proxy.shutdown()


def test_a_yes_opens_a_host_for_the_rest_of_its_task(start_server, tmp_path):
    page = site(lambda request: Response(f"[{request.url.scheme} {request.url.path}]"))
    with (
        serving(page) as plain,
        serving(page, tls=certificate(tmp_path, "docs.new.test")) as secure,
        proxy_to({"80": plain.port, "443": secure.port}) as (proxy, asked),
    ):
        rules = '[[approvals.rules]]\nhosts = ["*.new.test"]'
        client = start_server(rules, gateway__proxy=proxy, gateway__proxy_resolves=True).client()

        def answer(target, decision):
            reached = len(asked)
            [request] = eventually(lambda: ok(client.get("/v1/approvals"))["data"], 90)
            assert request["kind"] == "host" and target in request["preview"] and len(asked) == reached
            ok(decide(client, request, decision))

        script = "run curl -sk https://docs.new.test/1; curl -sk https://docs.new.test/2; curl -s http://unruled.test/3"
        task = client.start(script, harness=client.ready_made("claude-code"))
        answer("docs.new.test", "approve")
        assert tool_output(client.finished(task)).startswith("[https /1][https /2]")

        task = client.start("run curl -s http://docs.new.test/4; curl -s http://other.new.test/5", after=task)
        answer("docs.new.test", "approve")
        eventually(lambda: plain.requests)
        answer("other.new.test", "deny")
        output = tool_output(client.finished(task))
        assert output.startswith("[http /4]") and "was not approved" in output
        assert asked == ["docs.new.test:443", "docs.new.test:443", "docs.new.test:80"]
