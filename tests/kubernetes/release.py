"""The Helm chart, installed in the test cluster."""

import json
from dataclasses import dataclass

from tests.kubernetes import node
from tests.kubernetes.cluster import ROOT, Cluster

CHART = ROOT / "deploy/helm/fumehood"
# The least that the chart takes. With no replica, it gives the namespace, the policies and the service account.
VALUES = {
    "image": "none",
    "replicas": 0,
    "secretName": "fumehood",
    "tls": {"behindProxy": True},
    "sandboxes": {"images": {"fumehood/base": "none"}},
}


@dataclass(frozen=True)
class Release:
    cluster: Cluster
    name: str

    @property
    def sandboxes(self):
        return f"{self.name}-sandboxes"

    def install(self, **values):
        where = (self.name, CHART, "--namespace", self.name, "--create-namespace")
        self.cluster.tool("helm", "upgrade", "--install", *where, "--values=-", input=json.dumps(VALUES | values))
        self.kubectl("wait", "--for=create", "serviceaccount/default", namespace=self.sandboxes)
        (self.cluster.folder / f"{self.name}.token").write_text(
            self.kubectl("create", "token", self.name, "--duration=6h")
        )
        return self

    def kubectl(self, *arguments, namespace=None, **options):
        return self.cluster.tool("kubectl", f"--namespace={namespace or self.name}", *arguments, **options)

    def settings(self, *tags):
        """The table `kubernetes` for a server outside a pod, with the rights of the chart's service account."""
        return {
            "namespace": self.sandboxes,
            "images": {tag: self.cluster.load(tag) for tag in tags},
            "canary_host": node.CANARY,
            "canary_port": 0,
            "api_url": f"https://{node.API}",
            "token_file": str(self.cluster.folder / f"{self.name}.token"),
            "ca_file": str(self.cluster.folder / "ca.pem"),
            "cpu_request": 0.01,
            "memory_request_bytes": "64MiB",
        }

    def pods(self, instance):
        return self.cluster.pods(self.sandboxes, f"fumehood.instance={instance},fumehood.role=sandbox")
