"""A server outside a pod whose sandboxes are pods, with PostgreSQL, S3 and the chart's service account."""

import json

from tests.support.client import eventually, session_of
from tests.support.server import Server

BASES = ("claude-code", "codex")


class PodServer(Server):
    def __init__(self, release, folder, provider=None, toml="", **settings):
        self.release = release
        kubernetes = json.dumps(release.settings(*(f"fumehood/{base}" for base in BASES)))
        super().__init__(folder, provider, toml, kubernetes=kubernetes, **settings)
        self.key = self.environment["FUMEHOOD_API_KEY"]
        self.environment["DOCKER_HOST"] = "unix:///nonexistent"

    def start(self):
        super().start()
        [(self.instance,)] = self.query("SELECT instance FROM site")
        return self

    def pods(self):
        """Their names."""
        return {pod["metadata"]["name"] for pod in self.release.pods(self.instance)}

    def pod_of(self, response):
        rows = self.query("SELECT handle FROM sandboxes WHERE session_id = ?", session_of(response))
        return next((f"fumehood-{self.instance}-{json.loads(handle)['name']}" for (handle,) in rows), None)

    def run_in(self, pod, script):
        command = ("exec", pod, "--container=sandbox", "--", "sh", "-c", script)
        return self.release.kubectl(*command, namespace=self.release.sandboxes)

    def wait_at_gate(self, response):
        """Returns the pod, once the tool of `GATED_TOOL` runs in it."""
        pod = eventually(lambda: self.pod_of(response), 180)
        eventually(lambda: "waiting" in self.run_in(pod, "ls /tmp").split(), 180)
        return pod

    def __exit__(self, *exception):
        self.kill()
        selector = f"--selector=fumehood.instance={self.instance}"
        self.release.kubectl("delete", "pods", selector, "--force", namespace=self.release.sandboxes)
        print(self.log[-20_000:])  # pytest shows it if the test failed.
        assert exception[0] or '"exception"' not in self.log, "the server logged an exception"
