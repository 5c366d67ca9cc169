"""Measures Fumehood against the bare CLI, or with --url takes the client's measurements of any UHP server."""

import argparse
import json
import os
import platform
import re
import sys
import tempfile
from contextlib import contextmanager, redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path

from tests.benchmarks import timing
from tests.benchmarks.arms import ARMS
from tests.benchmarks.baseline import Baseline
from tests.benchmarks.provider import instant_provider
from tests.benchmarks.results import Results
from tests.benchmarks.timing import quietly
from tests.support import server as servers
from tests.support.client import Client

BASES = ("claude-code", "codex")


def measure_ours(options, results, folder):
    servers.FUMEHOOD = os.path.abspath(options.fumehood)
    images = "".join(f'[bases.{base}]\nimage = "{options.images}/{base}"\n' for base in BASES)
    with instant_provider(folder) as provider:

        @contextmanager
        def start_server(toml="", **settings):
            with (
                tempfile.TemporaryDirectory(dir=folder) as own,
                redirect_stdout(StringIO()),
                servers.Server(own, provider, images + toml, **settings) as server,
            ):
                yield server

        for base in options.base or BASES:
            with Baseline(base, provider) as baseline:
                baseline.run(timing.PROMPT)
                for name in options.only or ARMS:
                    print(f"Measuring {name} on {base}", file=sys.stderr)
                    ARMS[name](start_server, baseline, base, options.rounds, partial(results.add, base))


def measure_any(options, results):
    with Client(options.url, options.key) as client:
        for base in options.base or BASES:
            harness, add = client.ready_made(base), partial(results.add, base)
            for _ in range(options.rounds):
                first = quietly(timing.timed_task, client, timing.PROMPT, harness)
                second = quietly(timing.timed_task, client, timing.PROMPT, after=first.response)
                for name, turn in (("New session", first), ("Follow-up", second)):
                    add(f"{name}: first text", None, turn.first_text)
                    add(f"{name}: completion", None, turn.end)
                add("Cancel to terminal event", None, quietly(timing.timed_cancel, client, second.response).end)
                add("20,000 deltas", None, (long := quietly(timing.timed_task, client, timing.DELTAS, harness)).end)
                seconds, burst = quietly(timing.timed_burst, client, harness)
                add("10 tasks at once", None, seconds)
                timing.delete(client, first, long, *burst)


def main():
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("--base", action="append", help="default: claude-code and codex")
    parser.add_argument("--only", action="append", choices=ARMS)
    parser.add_argument("--rounds", type=int, default=45, help="the slower rows take fewer")
    parser.add_argument("--json", type=Path, default=Path("reports/bench.json"))
    parser.add_argument("--fumehood", default=servers.FUMEHOOD, help="another checkout's command, to measure that")
    parser.add_argument("--images", default="fumehood", help="its sandboxes run the images IMAGES/BASE")
    parser.add_argument("--url", help="a server whose provider is `python -m tests.benchmarks.provider PORT`")
    parser.add_argument("--key", default=os.environ.get("FUMEHOOD_KEY"), help="its API key; default: FUMEHOOD_KEY")
    options, results = parser.parse_args(), Results()
    try:
        if options.url:
            measure_any(options, results)
        else:
            with tempfile.TemporaryDirectory(prefix="fumehood-bench-") as folder:
                measure_ours(options, results, Path(folder))
    finally:
        print(results.table())
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = {"cpu": cpu and cpu[1], "cores": os.cpu_count(), "system": platform.platform()}
    options.json.parent.mkdir(parents=True, exist_ok=True)
    options.json.write_text(json.dumps({"machine": machine, "measures": results.to_json()}, indent=2) + "\n")
    print(f"\nAll answers came from the scripted model. The samples are in {options.json}.")
    sys.exit(any(measure.met is False for measure in results.values()))


main()
