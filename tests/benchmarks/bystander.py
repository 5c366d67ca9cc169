"""How long one tenant waits, and how large the server grows, while another sends all that it may."""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from tests.benchmarks.loads import LONG_ANSWER, loads
from tests.benchmarks.provider import instant_provider
from tests.benchmarks.usage import peak_mib, reset_peak
from tests.support.client import eventually

WAIT_MS, MEMORY_MIB = 250, 400
SETTINGS = {"tenants": '{"other": {}}', "anthropic_models": '["claude-sonnet-4-6", "scripted"]'}
MODEL = "claude-opus-4-6"
OWN_PROVIDER = f"""
[providers.own]
wires = ["anthropic"]
base_url = "{{0.url}}"
api_key = "{{0.api_key}}"
models = ["{MODEL}"]
"""


def bystander(start_server, baseline, base, rounds, add):
    """Once, since no CLI differs here. With BYSTANDER=1 in the environment it prints each load's figures."""
    if base != "claude-code":
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        instant_provider(Path(folder)) as own,  # The other would stop the stream while it read a large request.
        start_server(OWN_PROVIDER.format(own), **SETTINGS) as server,
        server.client(timeout=600) as client,
    ):
        command = [sys.executable, "-m", "tests.benchmarks.watch", server.url, server.new_key("other"), base, MODEL]
        worst = defaultdict(lambda: (0, 0))
        with tempfile.NamedTemporaryFile() as output, open(output.name) as waits:
            watcher = subprocess.Popen(command, stdout=output)
            try:
                eventually(waits.read, 60)
                for group, name, load in loads(server, client, base):
                    reset_peak(server.process.pid)
                    began = time.monotonic()
                    load()
                    time.sleep(0.12)
                    lines = eventually(waits.readlines)
                    found = [float(wait) for ended, wait in map(str.split, lines) if float(ended) > began]
                    figures = max(found, default=0), peak_mib(server.process.pid)
                    worst[group] = tuple(map(max, worst[group], figures))
                    if os.environ.get("BYSTANDER"):
                        print(f"{figures[0] * 1000:5.0f} ms {figures[1]:4.0f} MiB  {name}", file=sys.stderr)
                assert watcher.poll() is None, "the bystander's stream has ended"
            finally:
                watcher.kill()
                watcher.wait()
    for group, (wait, _) in worst.items():
        add(f"Bystander's longest wait: {group}", None if group == LONG_ANSWER else WAIT_MS, wait)
    add("Bystander: the server's peak", MEMORY_MIB, max(peak for _, peak in worst.values()), unit="MiB")
