"""Fixtures for tests that need a server. A missing engine or image fails them."""

from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.client import Client  # noqa: E402
from tests.support.marks import slow_except  # noqa: E402
from tests.support.provider import ScriptedProvider  # noqa: E402
from tests.support.server import Server  # noqa: E402

BASES = ("claude-code", "codex")
# These files go first and the quick ones last, or one worker would be left running alone.
_LONGEST = (
    "tests/kubernetes/",
    "tests/engines/",
    "tests/harnesses/test_contract.py",
    "tests/simulation/test_seeds.py",
    "tests/faults/test_kills.py",
)
# A worker takes a whole file, or in `make test-full` one of these folders, whose files share a cluster or engines.
_TOGETHER = ("kubernetes", "engines")
_NEED_OUR_SERVER = {"server", "provider", "start_server"}


def pytest_addoption(parser):
    parser.addoption("--server-url", help="Run the black-box tests against this server, on the scripted model.")
    parser.addoption("--server-key", help="Its API key.")
    parser.addoption("--base", action="append", help=f"A base to test. Default: {BASES[0]}; slow: {BASES[1]}.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        folder = item.path.parent.name
        item.add_marker(pytest.mark.xdist_group(folder if folder in _TOGETHER else f"{folder}.{item.path.stem}"))
    items.sort(key=lambda item: (not item.nodeid.startswith(_LONGEST), item.nodeid.startswith("tests/unit/")))
    if config.option.server_url:
        config.hook.pytest_deselected(items=[item for item in items if _NEED_OUR_SERVER & {*item.fixturenames}])
        items[:] = [item for item in items if _NEED_OUR_SERVER.isdisjoint(item.fixturenames)]


def pytest_generate_tests(metafunc):
    given = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    names = {name.strip() for each in given for name in (each.split(",") if isinstance(each, str) else each)}
    if "base" in metafunc.fixturenames and "base" not in names:
        metafunc.parametrize("base", metafunc.config.option.base or slow_except(BASES, BASES[0]))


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
def client(request):
    url, key = request.config.option.server_url, request.config.option.server_key
    with Client(url, key) if url else request.getfixturevalue("server").client() as connected:
        yield connected


@pytest.fixture
def start_server(tmp_path_factory, provider):
    """For a test that needs its own settings, or that harms its server. Takes the arguments of `Server`."""
    with ExitStack() as stack:
        yield lambda toml="", provider=provider, **settings: stack.enter_context(
            Server(tmp_path_factory.mktemp("server"), provider, toml, **settings)
        )


@pytest.fixture
def harness(client, base):
    return client.ready_made(base)
