"""Fixtures for tests that need a server. A missing engine or image fails them."""

from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.provider import ScriptedProvider  # noqa: E402
from tests.support.server import Server  # noqa: E402

BASES = ("claude-code", "codex")


@pytest.fixture(scope="session")
def provider():
    with ScriptedProvider() as scripted:
        yield scripted


@pytest.fixture(scope="session")
def server(tmp_path_factory, provider):
    """Shared, with the tenants `default` and `other`. Idle sessions park as room is needed."""
    settings = {"pool__size": 1, "capacity__sandboxes": 12, "tenants__default__concurrent_tasks": 12}
    with Server(tmp_path_factory.mktemp("server"), provider, "[tenants.other]", **settings) as shared:
        yield shared


@pytest.fixture
def client(server):
    with server.client() as connected:
        yield connected


@pytest.fixture
def start_server(tmp_path_factory, provider):
    """For a test that needs its own settings, or that harms its server. Takes the arguments of `Server`."""
    with ExitStack() as stack:
        yield lambda toml="", provider=provider, **settings: stack.enter_context(
            Server(tmp_path_factory.mktemp("server"), provider, toml, **settings)
        )


@pytest.fixture(params=BASES)
def base(request):
    return request.param


@pytest.fixture
def harness(client, base):
    return client.ready_made(base)
