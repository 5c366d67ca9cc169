import pytest

pytest.register_assert_rewrite("tests.approvals.team")

from tests.approvals.team import team_of  # noqa: E402
from tests.client.conftest import terminal  # noqa: E402, F401


@pytest.fixture(scope="session")
def team(request, tmp_path_factory, provider):
    """Its parameter, if it is given one, is the number of replicas."""
    with team_of(getattr(request, "param", 1), tmp_path_factory.mktemp("team"), provider) as made:
        yield made
