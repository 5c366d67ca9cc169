import pytest

from tests.console.conftest import browser, open_page  # noqa: F401
from tests.sign_in.provider import IdentityProvider
from tests.support.server import Server, free_port

BASE_PATH = "/some/where"


@pytest.fixture(scope="session")
def site(tmp_path_factory, provider):
    origin = f"http://127.0.0.1:{(port := free_port())}"
    settings = {"port": port, "public_url": origin, "base_path": BASE_PATH}
    with (
        IdentityProvider(origin + BASE_PATH) as company,
        Server(tmp_path_factory.mktemp("server"), provider, company.settings(), **settings) as server,
    ):
        yield server, company


@pytest.fixture
def server(site):
    return site[0]


@pytest.fixture
def company(site):
    return site[1]
