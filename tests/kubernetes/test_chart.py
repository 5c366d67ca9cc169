"""The Helm chart, installed as docs/kubernetes.md says."""

import json
import os
import secrets
import shutil
import ssl
import tomllib
from contextlib import closing, contextmanager

import docker
import pytest
import trustme
import yaml

from orchestrator.settings.kubernetes import KubernetesSettings
from orchestrator.settings.sandbox import SandboxSettings
from tests.deploy.support import copy_checkout
from tests.faults.checks import GATED_TOOL, ending_of, numbers
from tests.kubernetes import node
from tests.kubernetes.cluster import ROOT, run
from tests.kubernetes.release import CHART, VALUES, Release
from tests.support.client import Client, eventually, text_of
from tests.support.manual import blocks
from tests.support.storage import query

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

INSTALL = blocks("kubernetes.md", "Install")


def test_the_chart_passes_lint(cluster, tmp_path):
    for values in (INSTALL["yaml"], json.dumps(VALUES)):
        (tmp_path / "values.yaml").write_text(values)
        cluster.tool("helm", "lint", "--strict", CHART, "--values", tmp_path / "values.yaml")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": ""}, "Set image"),
        ({"secretName": ""}, "Set secretName"),
        ({"tls": {}}, "Set tls.secretName"),
        ({"sandboxes": {}}, "Set sandboxes.images"),
        ({"sandboxes": VALUES["sandboxes"] | {"namespace": "default"}}, "must differ"),
    ],
)
def test_values_that_are_missing_or_unsafe_are_refused(cluster, change, message):
    with pytest.raises(AssertionError, match=message):
        cluster.tool("helm", "template", CHART, "--values=-", input=json.dumps(VALUES | change))


def test_the_values_for_a_workspace_on_disk_are_settings_that_load(cluster, tmp_path):
    for name, text in (("install", INSTALL["yaml"]), ("disk", blocks("kubernetes.md", "Workspaces on disk")["yaml"])):
        (tmp_path / name).write_text(text)
    rendered = cluster.tool("helm", "template", CHART, "-f", tmp_path / "install", "-f", tmp_path / "disk")
    made = {each["kind"]: each for each in yaml.safe_load_all(rendered)}
    [server] = made["Deployment"]["spec"]["template"]["spec"]["containers"]
    [table] = [json.loads(each["value"]) for each in server["env"] if each["name"] == "FUMEHOOD_KUBERNETES"]
    assert KubernetesSettings(**table, canary_host=node.CANARY).storage_class == "gp3"
    assert (
        SandboxSettings(**tomllib.loads(made["ConfigMap"]["data"]["fumehood.toml"])["sandbox"]).workspace_medium
        == "disk"
    )


def test_the_service_account_may_only_run_pods_in_its_namespace(release):
    def rights(account, namespace):
        review = {"kind": "SelfSubjectRulesReview", "apiVersion": "authorization.k8s.io/v1"}
        status = release.cluster.api.post(
            "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
            json=review | {"spec": {"namespace": namespace}},
            headers={"impersonate-user": f"system:serviceaccount:{release.name}:{account}"},
        ).json()["status"]
        return {
            (what, verb) for rule in status["resourceRules"] for what in rule["resources"] for verb in rule["verbs"]
        }

    everyones = rights("default", release.sandboxes)
    assert rights(release.name, release.name) == rights(release.name, "kube-system") == everyones
    assert rights(release.name, release.sandboxes) - everyones == {
        *(("pods", verb) for verb in ("create", "delete", "get", "list", "watch")),
        *(("pods/exec", verb) for verb in ("create", "get")),
    }


def test_the_namespace_admits_only_restricted_pods(release):
    with pytest.raises(AssertionError, match='violates PodSecurity "restricted'):
        release.kubectl("run", "plain", "--image=none", "--dry-run=server", namespace=release.sandboxes)


@contextmanager
def server_image(folder):
    tag = f"fumehood-testbed/server:{secrets.token_hex(4)}"
    checkout = copy_checkout(folder)
    if bundle := os.environ.get("FUMEHOOD_BUILD__CA_BUNDLE"):
        shutil.copy(bundle, checkout / "deploy/compose/config/build-ca.crt")
    options = {"buildargs": {"FROM_IMAGE": os.environ["FUMEHOOD_BUILD__FROM_IMAGE"]}, "forcerm": True}
    with closing(docker.from_env(timeout=900)) as builder:
        builder.images.build(path=str(checkout), tag=tag, network_mode=os.getenv("FUMEHOOD_BUILD__NETWORK"), **options)
        try:
            yield tag
        finally:
            builder.images.remove(tag)


def test_replicas_from_the_chart_carry_a_turn_through_an_eviction(cluster, storage, tmp_path, tmp_path_factory):
    values = yaml.safe_load(INSTALL["yaml"])
    with server_image(tmp_path_factory.mktemp("checkout")) as tag:
        cluster.rename(cluster.load(tag), values["image"])
    for tag, reference in values["sandboxes"]["images"].items():
        cluster.rename(cluster.load(tag), reference)
    for_a_small_node = "args: [serve, --scripted-model]\nresources: {requests: {cpu: 100m}}\n"
    (tmp_path / "values.yaml").write_text(INSTALL["yaml"] + for_a_small_node)
    key, authority = secrets.token_hex(16), trustme.CA()
    certificate = authority.issue_cert("fumehood.example")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "tls.crt")
    certificate.private_key_pem.write_to_path(tmp_path / "tls.key")
    site = {name.removeprefix("storage__"): value for name, value in storage.new_site().items()}
    (tmp_path / "secrets").mkdir()
    (tmp_path / "secrets/fumehood_api_key").write_text(f"{key}\n")
    (tmp_path / "secrets/fumehood_storage").write_text(json.dumps(site))
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    release = Release(cluster, "fumehood")
    trust = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    trust.check_hostname = False  # With no kube-proxy, each replica is reached at its pod's address.

    def evict(pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod["metadata"]["name"]}}
        return cluster.api.post(f"/api/v1/namespaces/fumehood/pods/{pod['metadata']['name']}/eviction", json=eviction)

    def open_the_gate():
        sandboxes = cluster.pods(release.sandboxes, "fumehood.role=sandbox")
        [(handle,)] = query(site["database_url"], "SELECT handle FROM sandboxes")
        [name] = [name for pod in sandboxes if (name := pod["metadata"]["name"]).endswith(json.loads(handle)["name"])]
        release.kubectl("exec", name, "--container=sandbox", "--", "touch", "/tmp/go", namespace=release.sandboxes)

    try:
        run("/bin/sh", "-ec", INSTALL["sh"], cwd=tmp_path, env=cluster.environment | {"PATH": str(node.TOOLS / "bin")})
        restricted = "pod-security.kubernetes.io/enforce=restricted"  # It warns of any pod that falls short.
        release.kubectl("label", "--dry-run=server", "--warnings-as-errors", "namespace/fumehood", restricted)
        owner, other = pods = cluster.pods("fumehood")
        first, second = (Client(f"https://{pod['status']['podIP']}:8750", key, verify=trust) for pod in pods)
        check = blocks("kubernetes.md", "Check it")["sh"]
        report = run("/bin/sh", "-ec", check, env=cluster.environment | {"PATH": str(node.TOOLS / "bin")})
        results = {line.split()[1]: line.split()[0] for line in report.splitlines()}
        assert {name for name, result in results.items() if result != "ok"} == {"interfaces", "volume", "runtime"}
        assert results["network"] == results["processes"] == "ok"
        response = first.start(f"{GATED_TOOL}\ncount 20")
        second.wait_for(response, "response.function_call_arguments.done")
        assert evict(owner).is_success
        assert "disruption budget" in evict(other).text
        eventually(
            lambda: owner["metadata"]["uid"] not in {pod["metadata"]["uid"] for pod in cluster.pods("fumehood")}, 180
        )
        open_the_gate()
        final = ending_of(second, response)
        assert (final["status"], text_of(final)) == ("completed", numbers(20))
    finally:
        for path, text in cluster.pod_logs().items():
            print(path, text[-6000:].decode(errors="replace"))  # pytest shows it if the test failed.
        release.kubectl("delete", "deployment", "fumehood", "--ignore-not-found", "--cascade=foreground")
        release.kubectl("delete", "pods", "--all", "--force", namespace=release.sandboxes)
