"""Runs a model server that was not written here."""

import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.client import eventually

TOOLS = Path(__file__).with_name("tools")


@contextmanager
def running(command, folder, health_url, **variables):
    """It inherits no key or proxy, and has `folder` for its home."""

    def is_up():
        with suppress(httpx.TransportError):
            return httpx.get(health_url, trust_env=False).is_success

    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), **variables}
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(list(map(str, command)), cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        eventually(lambda: process.poll() is not None or is_up(), 300)
        assert process.poll() is None
        yield
    finally:
        process.kill()
        process.wait()
        print((folder / "log").read_text()[-10_000:])  # pytest shows it if a test failed.
