"""What the three have in common: TLS on a loopback port, tokens that expire, and the way to the scripted model."""

import json
import os
import re
import secrets
import socket
import threading
import time
from dataclasses import dataclass

import anyio
import httpx
import trustme
import uvicorn
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from orchestrator.settings.providers import Model, Provider
from tests.support.provider import ScriptedProvider

CALLS_A_TOOL = re.compile(rb'"(tool_use|function_call|custom_tool_call|tool_calls|functionCall)"')
# No library asks a metadata service, reads a system file or runs a vendor's command.
SEALED = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "BOTO_CONFIG": os.devnull,
    "NO_GCE_CHECK": "true",
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
}


def no_ambient_credentials(monkeypatch, home):
    """Leaves the libraries nothing of this machine's to find, here or in a server started from here."""
    for name in list(os.environ):
        if re.match(r"(AWS|BOTO|GOOGLE|GCE|GCLOUD|CLOUDSDK|AZURE|MSAL|MSI|IDENTITY|IMDS)_|\w+_PROXY$", name.upper()):
            monkeypatch.delenv(name)
    for name, value in (SEALED | {"HOME": home}).items():
        monkeypatch.setenv(name, str(value))
    # google-auth reads its variable once, when it is imported.
    monkeypatch.setattr("google.auth.compute_engine._metadata._NO_GCE_CHECK", True)


class Refused(Exception):
    def __init__(self, status, body, **headers):
        self.response = JSONResponse(body, status, {name.replace("_", "-"): each for name, each in headers.items()})


@dataclass
class Seen:
    path: str
    headers: dict
    body: bytes
    status: int = 0


class Front:
    """A context manager. `calls` are the requests for a model, and `tokens` those issued, with when each expires.

    `expire_every` ends all tokens with each so many replies that call a tool, so always in the middle of a turn.
    """

    def __init__(self, folder, models, host="localhost", expire_every=0):
        self.folder, self.host, self.expire_every = folder, host, expire_every
        self.serve(models)
        self.key = f"made-up-key-{secrets.token_hex(12)}"
        self.pod_token = f"made-up.pod-token.{secrets.token_hex(12)}"  # As Kubernetes mounts one.
        self.calls, self.tokens, self.lifetime = [], {}, 3600
        self.token_requests, self.token_failures, self.token_gate = 0, [], threading.Event()
        self.token_gate.set()
        self.expired_calls = self._tool_calls = 0
        self.ca_file = folder / "cloud-ca.pem"

    def serve(self, models):
        self.models = [Model.model_validate(model).model_copy(update={"id": None, "wires": None}) for model in models]
        self.names = {self.id_of(model.name): model.name for model in self.models}

    def __enter__(self):
        authority, chain = trustme.CA(), self.folder / "cloud.pem"
        authority.cert_pem.write_to_path(self.ca_file)
        authority.issue_cert(self.host).private_key_and_cert_chain_pem.write_to_path(chain)
        self.scripted = ScriptedProvider(models=self.models).__enter__()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"https://{self.host}:{self.port}"
        options = {"log_config": None, "access_log": False, "lifespan": "off", "timeout_graceful_shutdown": 1}
        self._server = uvicorn.Server(uvicorn.Config(self._app, interface="asgi3", ssl_certfile=chain, **options))
        self._thread = threading.Thread(target=self._server.run, args=([self._listener],), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self.token_gate.set()
        self._server.should_exit = self._server.force_exit = True
        self.scripted.__exit__()
        self._thread.join()
        self._listener.close()

    def settings(self, **changes):
        """The provider's table, with an identity unless there is an `api_key`."""
        models = [model.model_dump() | {"id": self.id_of(model.name)} for model in self.models]
        table = dict(self.PLACE) | ({} if "api_key" in changes else self.identity())
        return {self.NAME: table, "base_url": self.url, "models": models} | changes

    def provider(self, **changes):
        return Provider(**self.settings(**changes))

    def secrets(self):
        return [self.key, self.pod_token, *self.tokens]

    def expire(self):
        self.tokens.update(dict.fromkeys(self.tokens, 0))

    def issue(self):
        token = f"made-up/token+{secrets.token_urlsafe(48)}="
        self.tokens[token] = time.time() + self.lifetime
        return token

    def has_expired(self, token):
        self.expired_calls += (expired := self.tokens[token] <= time.time())
        return expired

    async def _app(self, scope, receive, send):
        request = Request(scope, receive)
        seen = Seen(scope["raw_path"].decode(), dict(request.headers), await request.body())
        # A connection of its own, so that the model sees a caller hang up.
        async with httpx.AsyncClient(verify=False, trust_env=False, timeout=None) as request.state.behind:
            try:
                if self.TOKEN_PATHS.fullmatch(seen.path):
                    response = await self._token(request, seen)
                else:
                    self.calls.append(seen)
                    response = await self.model(request, seen)
            except Refused as refused:
                response = refused.response
            seen.status = response.status_code
            await response(scope, receive, send)

    async def _token(self, request, seen):
        if request.method == "POST":
            self.token_requests += 1
            await anyio.to_thread.run_sync(self.token_gate.wait)
            if self.token_failures:
                return Response(status_code=self.token_failures.pop(0))
        return self.token(request, seen)

    async def ask(self, request, path, body, **headers):
        """The scripted model's reply, with its body unread if it is a stream."""
        headers = {name.replace("_", "-"): value for name, value in headers.items() if value}
        if betas := headers.get("anthropic-beta"):  # The clouds have a name of their own for one.
            headers["anthropic-beta"] = betas.replace("tool-search-tool-2025-10-19", "advanced-tool-use-2025-11-20")
        headers["authorization"] = f"Bearer {self.scripted.api_key}"
        behind = request.state.behind
        asked = behind.build_request("POST", self.scripted.url + path, content=json.dumps(body), headers=headers)
        reply = await behind.send(asked, stream=True)
        if not is_stream(reply):
            await reply.aread()
        return reply

    async def events(self, reply):
        """Each server-sent event, without its blank line."""
        partial, counted = b"", False
        async for chunk in reply.aiter_bytes():
            *whole, partial = (partial + chunk).replace(b"\r\n", b"\n").split(b"\n\n")
            for event in whole:
                if self.expire_every and not counted and (counted := bool(CALLS_A_TOOL.search(event))):
                    if self._tool_calls % self.expire_every == 0:
                        self.expire()
                    self._tool_calls += 1
                yield event

    def relay(self, reply, first=b""):
        async def stream():
            yield first
            async for event in self.events(reply):
                yield event + b"\n\n"

        if is_stream(reply):
            return StreamingResponse(stream(), media_type="text/event-stream")
        return Response(reply.content, reply.status_code, waits(reply), "application/json")


def waits(reply):
    """The clouds need not name a wait. They do when the script asks for one."""
    return {name: value for name, value in reply.headers.items() if name.startswith("retry-after")}


def is_stream(reply):
    return "event-stream" in reply.headers.get("content-type", "")
