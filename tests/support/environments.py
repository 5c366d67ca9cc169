"""An environment, driven through the API."""

import secrets

from tests.support.client import eventually, ok


class Environment:
    def __init__(self, client, files=None, **fields):
        self.client = client
        self.created = ok(client.post("/v1/environments", json={"name": f"Project {secrets.token_hex(4)}"} | fields))
        self.id, self.mount = self.created["id"], self.created["mount"]
        self.url = f"/v1/environments/{self.id}"
        for path, content in (files or {}).items():
            self.put(path, content)

    def read(self):
        return ok(self.client.get(self.url))

    def put(self, path, content):
        return ok(self.client.put(f"{self.url}/files/{path}", content=content))

    def paths(self):
        return {entry["path"] for entry in ok(self.client.get(f"{self.url}/files"))["entries"]}

    def start_build(self):
        return ok(self.client.post(f"{self.url}/build"))["version"]

    def record(self, version):
        return ok(self.client.get(f"{self.url}/builds/{version}"))

    def wait_for(self, version):
        return eventually(lambda: (build := self.record(version))["status"] != "building" and build, 240)

    def build(self, status="ready"):
        build = self.wait_for(self.start_build())
        assert build["status"] == status, build
        return build
