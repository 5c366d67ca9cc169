from contextlib import ExitStack

import pytest

from tests.memories.site import LIMITS, TENANTS, Site
from tests.support.server import Server
from tests.support.storage import Storage


@pytest.fixture(scope="package", params=["embedded", pytest.param("shared", marks=pytest.mark.slow)])
def running_site(request, tmp_path_factory, provider):
    with ExitStack() as stack:
        storage = stack.enter_context(Storage()).new_site() if request.param == "shared" else {}
        server = stack.enter_context(Server(tmp_path_factory.mktemp("server"), provider, TENANTS, **LIMITS, **storage))
        yield Site(server, storage)


@pytest.fixture
def site(running_site):
    """A server on each store, with no memory yet."""
    yield running_site
    running_site.clear()
