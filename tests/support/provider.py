"""The scripted model on a loopback port, as a provider for tests."""

import socket
import threading

import uvicorn

from orchestrator.scripted_model import create_app


class ScriptedProvider:
    """A context manager. `url` has no path; `requests` holds the path, headers and body of all that was received.

    `options` are those of `create_app`, such as `models`. `front` wraps its ASGI app.
    """

    def __init__(self, api_key="scripted-provider-key", pace=0.0, front=lambda app: app, **options):
        self.api_key = api_key
        self.requests = []
        app = front(create_app(api_key=api_key, pace=pace, observer=self.requests.append, **options))
        config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", timeout_graceful_shutdown=1)
        self._server = uvicorn.Server(config)

    def __enter__(self):
        # The socket listens before the thread starts, so early connections wait in its backlog.
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._thread = threading.Thread(target=self._server.run, args=([self._listener],), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._server.should_exit = True
        self._thread.join()
        self._listener.close()
