"""The user's `uhp-conformance` command, and the MCP fixture that later editions install beside it."""

import argparse
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.conformance import reports
from tests.support.client import eventually, ok
from tests.support.server import free_port


def common_options(program, description):
    parser = argparse.ArgumentParser(program, description=description)
    parser.add_argument("--bases", nargs="+", default=["claude-code", "codex"], metavar="BASE")
    parser.add_argument(
        "--suite",
        type=_program,
        default=os.environ.get("UHP_CONFORMANCE") or "uhp-conformance",
        help="the suite's command (default: $UHP_CONFORMANCE, or uhp-conformance)",
    )
    parser.add_argument("--class", dest="level", choices=("core", "extended", "full"), default="full")
    parser.add_argument("--reports", type=Path, default=Path("reports"), metavar="FOLDER")
    return parser


def _program(name):
    search = os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)])
    if found := shutil.which(os.path.expanduser(name), path=search):
        return os.path.abspath(found)
    raise argparse.ArgumentTypeError(
        f"there is no command {name}. Fumehood does not include the suite: see docs/conformance.md"
    )


@contextmanager
def mcp_fixture(suite):
    """Yields the loopback port that the fixture serves on, or None if this edition has none."""
    if not (program := shutil.which(f"{suite}-fixture")):
        yield None
        return
    port = free_port()
    with subprocess.Popen([program, "--host", "127.0.0.1", "--port", str(port)], stdout=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: process.poll() is not None or _listens(port), 60)
            if process.poll() is not None:
                sys.exit(f"{program} exited with {process.returncode}.")
            yield port
        finally:
            process.terminate()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def run(options, client, key, base, fixture_port):
    """Runs the suite on the base's harness, writes the reports, and returns the judged checks."""
    report, junit = (options.reports / f"conformance-{base}.{kind}" for kind in ("json", "xml"))
    options.reports.mkdir(parents=True, exist_ok=True)
    report.unlink(missing_ok=True)  # An earlier run's must not be judged in its place.
    junit.unlink(missing_ok=True)
    harnesses = [harness["id"] for harness in ok(client.get("/v1/harnesses"))["harnesses"] if harness["base"] == base]
    if harnesses:
        # By variable, which keeps the key out of `ps`, and which editions without a fixture ignore.
        environment = os.environ | {"UHP_API_KEY": key}
        if fixture_port:
            environment["UHP_PLUGIN_MCP_URL"] = f"http://127.0.0.1:{fixture_port}/mcp"
        target = ["--base-url", str(client.base_url).rstrip("/"), "--harness-id", harnesses[0]]
        command = [options.suite, *target, "--class", options.level, "--json", report, "--plain"]
        print(f"Running the suite on {base}", flush=True)
        status = subprocess.run(command, env=environment).returncode
        checks = reports.judge(report, ok(client.get("/v1/uhp"))["capabilities"], status)
    else:
        reason = f"the server has no harness on this base. Is its image built? Try: fumehood images build {base}"
        checks = [reports.Check("harness", "The base has a harness", "failed", reason)]
    reports.write_junit(junit, base, checks)
    return checks


def conclude(options, results):
    """Prints the checks of each base, and returns the exit status."""
    for base, checks in results.items():
        print(reports.summary(base, checks))
    failed = any(check.verdict == "failed" for checks in results.values() for check in checks)
    print(f"{'Failed' if failed else 'Passed'} at class {options.level}. The reports are in {options.reports}.")
    return int(failed)


def run_to_the_end(main):
    """Exits with what `main` returns. It cleans up on SIGTERM too, which is how CI cancels a job."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
