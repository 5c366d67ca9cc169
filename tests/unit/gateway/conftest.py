import pytest
from structlog.testing import capture_logs

from tests.unit.gateway.rig import KEY, Rig


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def rig():
    with capture_logs() as logs:
        async with Rig() as made:
            yield made
    assert [entry for entry in logs if entry["log_level"] == "error"] == []
    assert KEY not in str(logs)
