"""python -m tests.conformance, which `make conformance` calls."""

import os
import sys
from contextlib import ExitStack

import httpx

from tests.conformance import suite
from tests.conformance.target import scripted_server
from tests.support.client import Client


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
            server = stack.enter_context(scripted_server(options.reports, fixture_port))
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
    suite.run_to_the_end(main)
