"""`fumehood doctor` on a cluster. `test_chart.py` runs it in a server's pod."""

import io
import json
import secrets
from contextlib import closing

import docker
import pytest

from orchestrator.checks import cluster as checks
from orchestrator.checks.trial import Trial
from orchestrator.settings.section import GIB
from orchestrator.settings.server import Settings
from tests.kubernetes import node
from tests.kubernetes.serving import PodServer
from tests.sandbox.test_engine import contract

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


@pytest.fixture
def doctor(release, tmp_path):
    def run(**settings):
        done = PodServer(release, tmp_path, **settings).command("doctor", "--json", timeout=1500)
        findings = {each["check"]: each for each in json.loads(done.stdout)}
        assert bool(done.returncode) == any(each["result"] == "failed" for each in findings.values()), done.stderr
        assert not [pod for pod in release.cluster.pods(release.sandboxes) if "doctor" in pod["metadata"]["name"]]
        return findings

    return run


def test_every_promise_holds_with_no_policy_and_a_workspace_on_disk(cluster, doctor, no_network):
    for _ in range(20):
        cluster.add_volume("doctor", GIB // 8, GIB // 8)
    disk = {"sandbox__workspace_medium": "disk", "sandbox__workspace_bytes": GIB // 8}
    with cluster.firewall("leaks", "-j ACCEPT"):
        findings = doctor(sandbox__runtime=no_network, kubernetes__storage_class="doctor", **disk)
    assert [each["check"] for each in findings.values() if each["result"] != "ok"] == ["runtime"], findings
    assert findings.keys() >= checks.PROMISES.keys()


def test_a_plugin_that_allows_the_node_fails_with_its_remedy(cluster, doctor):
    with cluster.firewall("leaks", f"-d {node.NODE} -j ACCEPT"):
        start = doctor()["start"]
    assert start["result"] == "failed" and "a pod reached its node" in start["advice"].lower()
    assert "RuntimeClass with no network" in start["advice"]


@contract
async def test_an_image_of_another_release_is_found(release, image):
    tag = f"fumehood-testbed/older:{secrets.token_hex(4)}"
    with closing(docker.from_env()) as builder:
        recipe = f"FROM {image}\nUSER 0\nRUN echo >> /opt/fumehood/sandbox_agent/layout.py\n"
        builder.images.build(fileobj=io.BytesIO(recipe.encode()), tag=tag, network_mode="none", forcerm=True)
        try:
            table = release.settings(tag)
        finally:
            builder.images.remove(tag)
    assert "another release" in await checks.agent(Trial(Settings(kubernetes=table), table["images"][tag]))
