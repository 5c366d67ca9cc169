"""What the way out of a sandbox adds to one large model request: the link, the policy and the call's records."""

import json
import shlex
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

import docker

from orchestrator.settings.bases import shipped_profiles
from sandbox_agent import layout
from tests.benchmarks.timing import settle
from tests.unit.gateway.rig import sse
from tests.unit.gateway.samples import EVENTS

SENDER = Path(__file__).with_name("send_requests.py").read_text()
SMALL, LARGE = 2_000_000, 20_000_000


class _Sink(BaseHTTPRequestHandler):
    """It does not parse the request, so that its own time hides nothing."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        reply = sse(*EVENTS["anthropic" if "messages" in self.path else "responses"])
        head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: %d\r\n\r\n" % len(reply)
        self.wfile.write(head + reply)


def model_calls(start_server, baseline, base, rounds, add):
    wire = shipped_profiles()[base].wire
    with ExitStack() as stack:
        sink = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Sink))
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        stack.callback(sink.shutdown)
        url = f"http://127.0.0.1:{sink.server_port}"
        providers = {"sink": {"wires": [wire], "base_url": f"{url}/v1", "models": ["sink"]}}
        client = stack.enter_context(start_server(providers=json.dumps(providers))).client(timeout=600)
        last = client.run("run true", harness=client.new_harness(base, fumehood_helper_models=["sink"]))

        def command(origin, size):
            return ["python3", "-c", SENDER, origin, wire, str(size)]

        def through_gateway(size):
            script = shlex.join(command(layout.GATEWAY_URL + layout.MODEL_PATH, size))
            check = client.run("run true", after=last, fumehood_check=script)["metadata"]["fumehood_check"]
            assert check["status"] == "passed", check
            return median(json.loads(check["output"]))

        def directly(size):
            program, *arguments = command(url, size)
            options = {"entrypoint": program, "network_mode": "host", "remove": True}
            return median(json.loads(docker.from_env().containers.run("fumehood/base", arguments, **options)))

        for _ in range(min(rounds, 7)):
            small, large = ((settle() or through_gateway(size)) - directly(size) for size in (SMALL, LARGE))
            add("Model request of 2 MB: time added", 30, small)
            add("Model request of 20 MB: time added, against 2 MB", 12, large, small)
