"""The scripted model on a loopback port, as a provider for tests."""

import socket
import threading
from contextlib import contextmanager

import uvicorn

from orchestrator.scripted_model import create_app


@contextmanager
def serving(app, listener):
    """The socket listens before the thread starts, so early connections wait in its backlog."""
    config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    with listener:
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()


class ScriptedProvider:
    """A context manager. `url` has no path; `requests` holds the path, headers and body of all that was received.

    `options` are those of `create_app`: `models`, `verified` and `workspace_id`. `front` wraps its ASGI app.
    """

    def __init__(self, api_key="scripted-provider-key", pace=0.0, front=lambda app: app, **options):
        self.api_key = api_key
        self.requests = []
        self._app = front(create_app(api_key=api_key, pace=pace, observer=self.requests.append, **options))

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._serving = serving(self._app, listener)
        self._serving.__enter__()
        return self

    def __exit__(self, *exception):
        self._serving.__exit__(None, None, None)
