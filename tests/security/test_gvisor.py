"""Real tasks under gVisor, and how its limits differ."""

import pytest

from tests.security.scripts import run
from tests.security.test_containment import EXHAUSTING
from tests.support.client import text_of
from tests.support.server import Server

pytestmark = pytest.mark.slow
LIMITS = """
    [sandbox]
    runtime = "runsc"
    memory_bytes = "900MiB"
    workspace_bytes = "16MiB"
    scratch_bytes = "32MiB"
    workspace_files = 2000
    processes = 512
"""


@pytest.fixture(scope="module")
def sealed(tmp_path_factory, provider):
    with Server(tmp_path_factory.mktemp("gvisor"), provider, LIMITS) as server:
        yield server


@pytest.fixture
def api(sealed):
    with sealed.client() as connected:
        yield connected


def test_a_session_goes_on_in_a_new_sandbox(api, sealed, base):
    first = api.run("run dmesg | head -1 | tee kernel.txt", harness=api.ready_made(base))
    assert b"Starting gVisor" in api.download(api.files(first)["kernel.txt"])
    sealed.container_of(first).remove(force=True)
    assert "Starting gVisor" in text_of(api.run("read kernel.txt", after=first))


@pytest.mark.parametrize(
    ("what", "words"),
    [
        ("memory", "sandbox.memory_bytes"),
        ("processes", "stopped unexpectedly"),
        ("workspace", "sandbox.workspace_bytes"),
        ("files", "sandbox.workspace_files"),
    ],
)
def test_exhausting_a_limit(api, what, words):
    first = api.run("write kept.txt kept", harness=api.ready_made("claude-code"))
    response = api.run(run(EXHAUSTING[what][0]), after=first, status="failed")
    assert words in response["error"]["message"]
    assert text_of(api.run("run rm -f big [0-9]*; cat kept.txt", after=response)).strip() == "kept"
