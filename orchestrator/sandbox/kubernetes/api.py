"""The few calls to the Kubernetes API that the engine makes, all on the pods of one namespace."""

import asyncio
import json
import ssl
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlencode

import httpx
import structlog
from websockets import ConnectionClosed, InvalidStatus, Subprotocol, WebSocketException
from websockets.asyncio.client import ClientConnection, connect

from orchestrator.sandbox.engine import EngineError
from orchestrator.settings.kubernetes import KubernetesSettings

log = structlog.get_logger()

Json = dict[str, Any]

UNREACHABLE = "The Kubernetes API does not answer: the operator should check the cluster, and kubernetes.api_url."
REQUEST_SECONDS = 30
MAX_OUTPUT_BYTES = 1 << 20
_MESSAGE_BYTES = 256 * 1024
_NAMES_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
# The first byte of each message of an exec.
_STDIN, _STDOUT, _STDERR, _STATUS, _CLOSE = b"\x00", b"\x01", b"\x02", b"\x03", b"\xff"


class Refused(EngineError):
    def __init__(self, status: int, reason: str) -> None:
        log.warning("engine refused a request", status=status, reason=reason[:2000])
        super().__init__(f"The Kubernetes API refused a request ({status}): the server's log has its reason.")
        self.reason = reason


class Pods:
    def __init__(self, settings: KubernetesSettings) -> None:
        self._token_file = settings.token_file
        self._url = f"{settings.api_url.rstrip('/')}/api/v1/namespaces/{settings.namespace}/pods"
        try:
            self._tls = ssl.create_default_context(cafile=settings.ca_file)
        except OSError as error:
            raise EngineError(f"Cannot read kubernetes.ca_file as PEM certificates: {error.strerror}.") from error
        # Each start holds a connection for its watch.
        limits = httpx.Limits(max_connections=None)
        self._http = httpx.AsyncClient(verify=self._tls, trust_env=False, timeout=REQUEST_SECONDS, limits=limits)

    async def create(self, pod: Json, *, dry_run: bool = False) -> None:
        _accepted(await self._request("POST", "", json=pod, params={"dryRun": "All"} if dry_run else {}))

    async def get(self, name: str) -> Json | None:
        reply = await self._request("GET", f"/{name}")
        return None if reply.status_code == 404 else _accepted(reply)

    async def delete(self, name: str) -> None:
        reply = await self._request("DELETE", f"/{name}", params={"gracePeriodSeconds": 0})
        if reply.status_code != 404:
            _accepted(reply)

    async def names(self, selector: str) -> list[str]:
        reply = await self._request("GET", "", accept=_NAMES_ONLY, params={"labelSelector": selector})
        return [item["metadata"]["name"] for item in _accepted(reply)["items"] or ()]

    async def states(self, name: str) -> AsyncGenerator[Json]:
        """The pod as it is, and then after each change, until it has gone."""
        while pod := await self.get(name):
            yield pod
            query = {
                "watch": "1",
                "fieldSelector": f"metadata.name={name}",
                "resourceVersion": pod["metadata"]["resourceVersion"],
                "timeoutSeconds": REQUEST_SECONDS // 2,
            }
            with _reaching():
                async with self._http.stream("GET", self._url, params=query, headers=self._headers()) as reply:
                    if not reply.is_success:
                        raise Refused(reply.status_code, (await reply.aread()).decode(errors="replace"))
                    async for line in reply.aiter_lines():
                        if (event := json.loads(line))["type"] not in ("ADDED", "MODIFIED"):
                            break
                        yield event["object"]

    async def exec(self, name: str, container: str, command: Sequence[str]) -> "Exec":
        query = {"container": container, "command": command, "stdin": 1, "stdout": 1, "stderr": 1}
        with _reaching():
            socket = await connect(
                f"wss{self._url.removeprefix('https')}/{name}/exec?{urlencode(query, doseq=True)}",
                ssl=self._tls,
                proxy=None,
                subprotocols=[Subprotocol("v5.channel.k8s.io")],
                additional_headers=self._headers(),
                compression=None,
                open_timeout=REQUEST_SECONDS,
                ping_timeout=2 * REQUEST_SECONDS,
            )
        return Exec(socket)

    async def run(
        self, name: str, container: str, command: Sequence[str], feed: Iterator[bytes] | None = None
    ) -> bytes:
        """The output of a command that must succeed. `feed` is read in a worker thread, so it may block."""
        running = await self.exec(name, container, command)
        output = b""
        try:
            with suppress(ConnectionError):  # Its status says why.
                while feed and (data := await asyncio.to_thread(next, feed, None)) is not None:
                    await running.write(data)
                await running.write_eof()
            while len(output) < MAX_OUTPUT_BYTES and (data := await running.read()):
                output += data
        finally:
            running.close()
        if not running.succeeded:
            raise running.failure()
        return output

    async def _request(self, method: str, path: str, accept: str = "application/json", **rest: Any) -> httpx.Response:
        with _reaching():
            return await self._http.request(
                method, self._url + path, headers=self._headers() | {"accept": accept}, **rest
            )

    def _headers(self) -> dict[str, str]:
        try:
            # Read each time, because the kubelet replaces it before it expires.
            return {"authorization": f"Bearer {self._token_file.read_text('utf-8-sig').strip()}"}
        except OSError as error:
            raise EngineError(f"Cannot read kubernetes.token_file: {error.strerror}.") from error


class Exec:
    """A command's streams. It is an `Attachment`."""

    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket
        self._stderr = self._status = b""

    @property
    def succeeded(self) -> bool:
        with suppress(ValueError):
            return bool(json.loads(self._status).get("status") == "Success")
        return False

    def failure(self) -> EngineError:
        details = {"status": self._status.decode(errors="replace"), "stderr": self._stderr.decode(errors="replace")}
        log.warning("a command failed in a pod", **details)
        return EngineError("A command failed in the sandbox's pod: the server's log has its reason.")

    async def read(self) -> bytes:
        with suppress(ConnectionClosed):
            while True:
                message = await self._socket.recv(decode=False)
                channel, data = message[:1], message[1:]
                if channel == _STDOUT and data:
                    return data
                if channel == _STDERR:
                    self._stderr = (self._stderr + data)[-2000:]
                elif channel == _STATUS:
                    self._status = (self._status + data)[-2000:]
        return b""

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), _MESSAGE_BYTES):
            await self._send(_STDIN + data[start : start + _MESSAGE_BYTES])

    async def write_eof(self) -> None:
        await self._send(_CLOSE + _STDIN)

    def close(self) -> None:
        self._socket.transport.abort()

    async def _send(self, message: bytes) -> None:
        try:
            await self._socket.send(message)
        except ConnectionClosed as error:
            raise ConnectionResetError from error


def _accepted(reply: httpx.Response) -> Json:
    if not reply.is_success:
        raise Refused(reply.status_code, reply.text)
    return dict(reply.json())


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except InvalidStatus as error:
        raise Refused(error.response.status_code, error.response.body.decode(errors="replace")) from error
    except (httpx.HTTPError, WebSocketException, OSError, EOFError) as error:
        raise EngineError(f"{UNREACHABLE} ({type(error).__name__})") from error
