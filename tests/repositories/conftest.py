"""One server whose policy reaches a git server and two package sources, all behind a password."""

import secrets
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.support import upstreams
from tests.support.forge import forge
from tests.support.server import Server


@pytest.fixture(scope="session")
def world(tmp_path_factory, provider):
    """`index.test` and `registry.test` are public origins, which mirrors serve."""
    folder, password = tmp_path_factory.mktemp("world"), f"planted-{secrets.token_hex(12)}"
    login, tls = upstreams.basic("bot", password), upstreams.certificate(folder)
    with ExitStack() as stack:
        git = stack.enter_context(forge(root := folder / "forge", login, tls))
        index = stack.enter_context(upstreams.python_index(authorization=login))
        registry = stack.enter_context(
            upstreams.npm_registry(
                {"demo-lib": "module.exports = 'from npm'"}, files_at="https://registry.test", authorization=login
            )
        )
        credential = f'username = "bot"\npassword = "{password}"'
        toml = f"""
            [gateway]
            ca_file = "{folder / "ca.pem"}"
            [egress.default]
            python_index = "https://index.test/simple"
            npm_registry = "https://registry.test"
            private_addresses = ["127.0.0.1"]
            [egress.default.packages.python]
            url = "https://index.test"
            mirror = "http://127.0.0.1:{index.port}"
            {credential}
            [egress.default.packages.npm]
            url = "https://registry.test"
            mirror = "{registry.url}"
            {credential}
            [egress.default.git.team]
            url = "{git.url}/team/*"
            push = ["agent/*"]
            {credential}
        """
        server = stack.enter_context(Server(folder / "server", provider, toml, capacity__sandboxes=4))
        server.environment["TMPDIR"] = str(folder)
        yield SimpleNamespace(
            server=server, git=git, root=root, index=index, registry=registry, secrets=[password, login.split()[1]]
        )


@pytest.fixture
def api(world):
    with world.server.client() as connected:
        yield connected
