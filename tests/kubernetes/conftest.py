"""One cluster for the package. Each test runs inside its network, and so does all that a test starts."""

import secrets
from contextlib import ExitStack

import pytest

from orchestrator.sandbox.kubernetes.engine import KubernetesEngine
from orchestrator.settings.kubernetes import KubernetesSettings
from tests.kubernetes import node
from tests.kubernetes.cluster import Cluster
from tests.kubernetes.release import Release
from tests.kubernetes.serving import PodServer
from tests.sandbox.test_engine import LIMITS
from tests.support.storage import Storage


@pytest.fixture(scope="package")
def cluster():
    with Cluster() as started:
        yield started


@pytest.fixture(scope="package")
def release(cluster):
    return Release(cluster, "test").install()


@pytest.fixture(scope="package")
def storage(cluster):
    installed = Storage(host=node.NODE)  # Outside the cluster, whose network reaches no packages.
    with ExitStack() as stack:
        with cluster.inside():
            started = stack.enter_context(installed)
        yield started


@pytest.fixture(scope="package")
def no_network(release):
    """The name of the manual's RuntimeClass."""
    release.kubectl("apply", "--filename=-", input=node.NO_NETWORK["yaml"])
    return "no-network"


@pytest.fixture
def start_pod_server(release, storage, tmp_path_factory):
    """Takes the keywords of `Server`. Servers of one test are replicas, each with the scripted model built in."""
    site = storage.new_site() | {"api_key": f"test-key-{secrets.token_hex(12)}"}
    with ExitStack() as stack:
        yield lambda toml="", **settings: stack.enter_context(
            PodServer(release, tmp_path_factory.mktemp("server"), None, toml, **site | settings)
        )


@pytest.fixture(autouse=True)
def _inside(cluster):
    with cluster.inside():
        yield


@pytest.fixture
def image():
    return "fumehood/base"


@pytest.fixture
def instance():
    return secrets.token_hex(6)


@pytest.fixture
def new_engine(release, image, instance):
    """Takes changes to the limits, and `kubernetes` with changes to that table."""

    def new(kubernetes=(), instance=instance, **limits):
        settings = KubernetesSettings(**release.settings(image) | dict(kubernetes))
        return KubernetesEngine(
            settings, LIMITS.model_copy(update={"processes": node.POD_PIDS_LIMIT} | limits), instance
        )

    return new


@pytest.fixture
def engine(new_engine):
    return new_engine()
