from contextlib import ExitStack, closing

import pytest

from orchestrator.settings.storage import StorageSettings
from orchestrator.store.site import Store
from tests.support.storage import Storage


@pytest.fixture(scope="package")
def storage():
    with Storage() as running:
        yield running


@pytest.fixture(params=["embedded", pytest.param("shared", marks=pytest.mark.slow)])
def site(request):
    """Keywords for `Server` or `open_site`."""
    return request.getfixturevalue("storage").new_site() if request.param == "shared" else {}


@pytest.fixture
def open_site(tmp_path):
    """Each call stands for another process on the same site."""

    def opened(site, folder="data", **options):
        settings = StorageSettings(**{name.removeprefix("storage__"): value for name, value in site.items()})
        return stack.enter_context(closing(Store(tmp_path / folder, storage=settings, **options)))

    with ExitStack() as stack:
        yield opened


@pytest.fixture
def store(open_site, site):
    return open_site(site)
