"""The server that the suite is run against."""

import io
import tempfile
from contextlib import ExitStack, contextmanager, redirect_stdout

from tests.support import upstreams
from tests.support.server import Server


@contextmanager
def scripted_server(reports, fixture_port, docker_host=None):
    """Its log goes to the folder `reports`. Its gateway may dial the suite's MCP fixture and a stand-in index."""
    with (
        tempfile.TemporaryDirectory(prefix="fumehood-conformance-") as folder,
        upstreams.python_index({"pip": ""}) as index,  # The one package that the suite looks up.
    ):
        toml = f'[tenants.default]\negress = ["packages"]\n[egress.packages]\npython_index = "{index.url}"\n'
        if fixture_port:
            toml += f'[egress.default]\nmcp_hosts = ["127.0.0.1:{fixture_port}"]\nprivate_addresses = ["127.0.0.1/32"]'
        # At the usual pace, or the checks of streaming and cancelling would find every task already finished.
        server = Server(folder, toml=toml, scripted_pace=None, pool__size=None)
        if docker_host:
            others = {name: value for name, value in server.environment.items() if not name.startswith("DOCKER_")}
            server.environment = others | {"DOCKER_HOST": docker_host}
        stack = ExitStack()
        stack.callback(server.kill)  # Also if the start is interrupted.
        try:
            yield stack.enter_context(server)
        finally:
            log = server.log
            with redirect_stdout(io.StringIO()), stack:  # Leaving would print the log.
                reports.mkdir(parents=True, exist_ok=True)
                (reports / "server.log").write_text(log)
