"""`fumehood serve` as a process of its own, with its own data folder, on the testbed's engine."""

import json
import os
import secrets
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import docker
from docker.errors import APIError

from tests.support import storage
from tests.support.client import Client, eventually, session_of

FUMEHOOD = str(Path(sys.executable).with_name("fumehood"))
# Nothing else of the machine's environment reaches a server: no key, no proxy.
_INHERITED = ("PATH", "DOCKER_", "FUMEHOOD_BUILD__", "PYTHONPATH")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """A context manager that also removes its containers.

    `provider` is a ScriptedProvider; without one the server runs with --scripted-model. `toml` is the settings file.
    Keywords become FUMEHOOD_ variables: `sandbox__park_after_seconds=1`. The pool is off unless `pool__size` is set.
    """

    def __init__(self, folder, provider=None, toml="", **settings):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.key = f"test-key-{secrets.token_hex(12)}"
        self.arguments = [] if provider else ["--scripted-model"]
        self.process = self.instance = None
        self.may_log_exceptions = False
        defaults = {"data_dir": self.folder / "data", "port": free_port(), "api_key": self.key, "pool__size": 0}
        if provider:
            for vendor, path in (("anthropic", ""), ("openai", "/v1"), ("gemini", "")):
                defaults |= {f"{vendor}_api_key": provider.api_key, f"{vendor}_base_url": provider.url + path}
        settings = {"scripted_pace": 0} | defaults | settings
        self.data = Path(settings["data_dir"])
        self.environment = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
        self.environment |= {f"FUMEHOOD_{name.upper()}": str(v) for name, v in settings.items() if v is not None}
        self.environment["HOME"] = str(self.folder)
        (self.folder / "fumehood.toml").write_text(toml)

    def start(self):
        announcement = self.data / "local-client.json"
        announcement.unlink(missing_ok=True)
        with (self.folder / "server.log").open("a") as log:
            self.process = subprocess.Popen(
                [FUMEHOOD, "serve", *self.arguments], cwd=self.folder, env=self.environment, stdout=log, stderr=log
            )
        eventually(lambda: announcement.exists() or self.process.poll() is not None, 90)
        assert self.process.poll() is None, self.log
        self.url = json.loads(announcement.read_text())["url"]
        return self

    def stop(self, how=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            self.process.send_signal(how)
            self.process.wait(60)

    def kill(self):
        self.stop(signal.SIGKILL)

    def client(self, key=None, **options):
        return Client(self.url, key or self.key, **options)

    def command(self, *arguments, **options):
        """Runs `fumehood ARGUMENTS` with this server's settings."""
        options = {"cwd": self.folder, "env": self.environment, "capture_output": True, "text": True} | options
        return subprocess.run([FUMEHOOD, *map(str, arguments)], **{"timeout": 240} | options)

    def new_key(self, tenant, *options):
        return json.loads(self.command("keys", "create", "--tenant", tenant, *options, "--json", check=True).stdout)[
            "key"
        ]

    @property
    def log(self):
        return (self.folder / "server.log").read_text()

    def query(self, sql, *values):
        if url := self.environment.get("FUMEHOOD_STORAGE__DATABASE_URL"):
            return storage.query(url, sql, *values)
        with closing(sqlite3.connect(self.data / "fumehood.db", timeout=30)) as database:
            return database.execute(sql, values).fetchall()

    def execute(self, script):
        """Changes the embedded database."""
        with closing(sqlite3.connect(self.data / "fumehood.db", timeout=30)) as database:
            database.executescript(script)

    @property
    def _own(self):
        self.instance = self.instance or self.query("SELECT instance FROM site")[0][0]
        return {"label": f"fumehood.instance={self.instance}"}

    def containers(self):
        """Those of the docker SDK, running or not."""
        return docker.from_env(environment=self.environment).containers.list(
            True, filters=self._own, ignore_removed=True
        )

    def container_ids(self):
        """Unlike `containers`, this inspects none, and so does not wait for one that is starting."""
        return {
            entry["Id"]
            for entry in docker.from_env(environment=self.environment).api.containers(all=True, filters=self._own)
        }

    def container_of(self, response):
        """The container of the response's session, or None while it is parked."""
        rows = self.query("SELECT handle FROM sandboxes WHERE session_id = ?", session_of(response))
        names = tuple(json.loads(handle)["name"] for (handle,) in rows)
        return next((container for container in self.containers() if container.name.endswith(names)), None)

    def wait_until_parked(self, response, seconds=60):
        eventually(
            lambda: not self.query("SELECT 1 FROM sandboxes WHERE session_id = ?", session_of(response)), seconds
        )

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.kill()
        for container in self.containers():
            with suppress(APIError):  # Its removal was already under way.
                container.remove(force=True)
        engine = docker.from_env(environment=self.environment).api
        for layer in engine.images(filters=self._own):
            with suppress(APIError):
                engine.remove_image(layer["Id"])
        print(self.log[-20_000:])  # pytest shows it if the test failed.
        assert exception[0] or self.may_log_exceptions or '"exception"' not in self.log, (
            "the server logged an exception"
        )
