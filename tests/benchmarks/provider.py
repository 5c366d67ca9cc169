"""python -m tests.benchmarks.provider PORT [SOCKET]: the instant scripted model, with the key `placeholder`."""

import socket
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import uvicorn

from orchestrator.scripted_model import create_app
from tests.support.client import eventually
from tests.support.server import free_port

KEY = "placeholder"


@contextmanager
def instant_provider(folder):
    """In a process of its own, so that it never waits for the client's interpreter."""
    port, path = free_port(), folder / "model.sock"
    process = subprocess.Popen([sys.executable, "-m", __name__, str(port), path])
    try:
        eventually(path.exists)
        path.chmod(0o666)
        yield SimpleNamespace(api_key=KEY, url=f"http://127.0.0.1:{port}", socket=path)
    finally:
        process.kill()
        process.wait()


if __name__ == "__main__":
    listeners = [socket.create_server(("127.0.0.1", int(sys.argv[1])))]
    listeners += [socket.create_server(path, family=socket.AF_UNIX) for path in sys.argv[2:]]
    config = uvicorn.Config(create_app(api_key=KEY, pace=0), log_level="critical", lifespan="off")
    uvicorn.Server(config).run(listeners)
