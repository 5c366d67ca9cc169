"""python -m tests.conformance, which `make conformance` calls."""

import io
import os
import sys
import tempfile
from contextlib import ExitStack, contextmanager, redirect_stdout

import httpx

from tests.conformance import suite
from tests.support.client import Client
from tests.support.server import Server


@contextmanager
def own_server(options, fixture_port):
    with tempfile.TemporaryDirectory(prefix="fumehood-conformance-") as folder:
        # At the usual pace, or the checks of streaming and cancelling would find every task already finished.
        server = Server(folder, toml=suite.allowing(fixture_port), scripted_pace=None, pool__size=None)
        stack = ExitStack()
        try:
            yield stack.enter_context(server)
        finally:
            options.reports.mkdir(parents=True, exist_ok=True)
            (options.reports / "server.log").write_text(server.log)
            with redirect_stdout(io.StringIO()):  # It would print the log.
                stack.close()


def main():
    parser = suite.common_options("make conformance ARGS=", "Runs the protocol's suite on each base.")
    parser.add_argument("--server-url", help="a running server, in place of a new one on the scripted model")
    parser.add_argument("--server-key", default=os.environ.get("UHP_API_KEY"), help="its key (default: $UHP_API_KEY)")
    options = parser.parse_args()
    url, key, fixture_port = options.server_url, options.server_key, None
    if url and not key:
        parser.error("--server-url needs --server-key or UHP_API_KEY")
    with ExitStack() as stack:
        if not url:
            fixture_port = stack.enter_context(suite.mcp_fixture(options.suite))
            server = stack.enter_context(own_server(options, fixture_port))
            url, key = server.url, server.key
        client = stack.enter_context(Client(url, key, trust_env=bool(options.server_url)))
        try:
            client.get("/v1/harnesses").raise_for_status()
        except httpx.HTTPError as error:
            sys.exit(f"Cannot list the harnesses of {url}: {str(error).splitlines()[0]}")
        return suite.conclude(
            options, {base: suite.run(options, client, key, base, fixture_port) for base in options.bases}
        )


if __name__ == "__main__":
    sys.exit(main())
