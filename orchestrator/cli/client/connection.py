"""Which server to talk to, with which key, and its refusals as messages."""

import json
import os
import ssl
import stat
import textwrap
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from orchestrator.cli.client import logins
from orchestrator.cli.terminal import Failure
from orchestrator.settings.sandbox import is_loopback
from orchestrator.settings.server import SettingsError, load_settings

Json = dict[str, Any]

LOCAL_CLIENT = "local-client.json"
# A stream has a keep-alive at least every 30 s, but admission may wait for a sandbox before the first byte.
TIMEOUT = httpx.Timeout(120, connect=10)


class Refused(Failure):
    def __init__(self, reply: httpx.Response) -> None:
        self.status = reply.status_code
        self.retry_after = 0  # Seconds, if it is only a limit on how much at once or how fast.
        try:
            error = json.loads(reply.read())["error"]
            message = f"{error['message']} ({error['code']})"
            if error["code"] == "rate_limited":
                self.retry_after = int(reply.headers.get("retry-after", 0))
            if isinstance(detail := error.get("detail"), dict) and detail.get("allow_with"):
                message += f"\n{advice(detail['allow_with'])}"
            if isinstance(detail, dict) and error["code"] == "model_unavailable" and detail.get("available"):
                message += f"\nAvailable: {', '.join(map(str, detail['available']))}"
        except (ValueError, KeyError, TypeError):
            message = f"{reply.url} answered {reply.status_code}, and not as a UHP server would. Check the URL."
        if reply.status_code >= 500 and (correlation_id := reply.headers.get("x-request-id")):
            message += f" Request id: {correlation_id}."
        super().__init__(message)


class Api(httpx.Client):
    tls: ssl.SSLContext | None = None  # If it trusts other than httpx does.
    when_limited: Callable[[Refused], None] | None = None  # Waits, and the request is then sent again.

    def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        while (reply := super().send(request, **options)).status_code == 429 and self.when_limited:
            if not (refusal := Refused(reply)).retry_after:
                break
            self.when_limited(refusal)
        return reply

    def call(self, method: str, path: str, **options: Any) -> Json:
        reply = checked(self.request(method, path, **options))
        return dict(reply.json()) if reply.content else {}

    @cached_property
    def capabilities(self) -> Json:
        return dict(self.call("GET", "/v1/uhp")["capabilities"])

    def require(self, capability: str, what: str) -> None:
        """A server passes over a field that it does not know, and the task would run without it."""
        if not self.capabilities.get(capability):
            raise Failure(f"This server does not {what}.")


class _AfterRestart(httpx.Auth):
    """Each run of the local server has a new key."""

    def __init__(self, folder: Path, announced: Json) -> None:
        self._folder = folder
        self._announced = announced

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        while True:
            request.headers["authorization"] = f"Bearer {self._announced['key']}"
            if (yield request).status_code != 401:
                return
            now = _announcement(self._folder)
            if now == self._announced or now.get("url") != self._announced["url"]:
                return
            self._announced = now


def advice(lines: str) -> str:
    return f"The operator can allow it with these lines of fumehood.toml:\n{textwrap.indent(lines, '    ')}"


def checked(reply: httpx.Response) -> httpx.Response:
    if not reply.is_success:
        raise Refused(reply)
    return reply


def v1(*parts: str) -> str:
    """An id stays one segment of the path, whatever it holds."""
    if not {"", ".", ".."}.isdisjoint(parts):
        raise Failure("An id cannot be empty, . or ..")
    return "/v1/" + "/".join(quote(part, safe="", errors="replace") for part in parts)


def server_url(text: str) -> str:
    """In one spelling. People paste the base URL of the OpenAI SDK, which ends in /v1."""
    parts = httpx.URL()
    with suppress(httpx.InvalidURL):
        parts = httpx.URL(text.strip())
    if parts.scheme not in ("http", "https") or not parts.host or parts.userinfo or parts.query:
        raise Failure("The server's URL should look like https://uhp.example.com, with no user name or query.")
    return str(parts.copy_with(fragment=None)).rstrip("/").removesuffix("/v1")


@contextmanager
def connect(url: str | None, config: Path | None) -> Iterator[Api]:
    with _explained(_client(url, config)) as api, _outlasting_token(api):
        yield api


def connect_as(url: str, key: str | None) -> AbstractContextManager[Api]:
    return _explained(_remote(url, key))


def sign_out(api: Api, **options: Any) -> None:
    if (reply := api.delete("/v1/sign-in", **options)).status_code != 401:  # That one has ended already.
        checked(reply)


@contextmanager
def _outlasting_token(api: Api) -> Iterator[None]:
    """A CI job's token may expire before the command ends, so it is exchanged for a sign-in that lasts until then."""
    reply = api.post("/v1/sign-in/exchange") if api.headers["authorization"].startswith("Bearer eyJ") else None
    if reply is None or not (reply.is_success or reply.status_code in (429, 503)):
        yield  # Other servers have keys of that shape. If this one refuses it, the command's own request says why.
        return
    api.headers["authorization"] = f"Bearer {checked(reply).json()['key']}"
    try:
        yield
    finally:
        with suppress(httpx.HTTPError, Refused):
            sign_out(api, timeout=5)


@contextmanager
def _explained(api: Api) -> Iterator[Api]:
    with api:
        where = str(api.base_url).rstrip("/")
        try:
            yield api
        except (httpx.RequestError, httpx.StreamError) as error:
            raise Failure(
                f"The connection to {where} failed: {str(error) or 'it timed out'}. Is the server up?"
            ) from None
        except (json.JSONDecodeError, KeyError) as error:
            raise Failure(f"{where} did not answer as a UHP server would ({error!r}). Check the URL.") from None
        except BrokenPipeError:
            raise
        except OSError as error:
            raise Failure(f"{error.filename or 'A file'}: {error.strerror}.") from None


def _client(url: str | None, config: Path | None) -> Api:
    key = os.environ.get("FUMEHOOD_KEY", "").strip().removeprefix("\ufeff")
    if not (key.isascii() and key.isprintable()):
        raise Failure("FUMEHOOD_KEY holds a character that no key has.")
    url = server_url(url) if url and url.strip() else None
    if url and (remote_key := key or logins.key_for(url)):
        return _remote(url, remote_key)
    folder, certificate = _site(config)
    local = _announcement(folder)
    if url and not (local and url == server_url(local["url"])):
        raise Failure(f"Set FUMEHOOD_KEY to an API key for {url}, or sign in with `fumehood login`.")
    if not local:
        raise Failure(
            f"No server is running from {folder}. Start one with `fumehood serve`, "
            "or name another with FUMEHOOD_URL and FUMEHOOD_KEY."
        )
    verify = _pinned(certificate) if certificate else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    auth = None if key else _AfterRestart(folder, local)
    api = _api(local["url"], key or local["key"], auth=auth, verify=verify, trust_env=False)
    api.tls = verify
    return api


def _remote(url: str, key: str | None) -> Api:
    parts = httpx.URL(url)
    on_loopback = is_loopback(parts.host)
    if parts.scheme == "http" and not on_loopback and os.environ.get("FUMEHOOD_ALLOW_HTTP") != "1":
        raise Failure(f"The key would go to {parts.host} in clear. Use https, or set FUMEHOOD_ALLOW_HTTP=1.")
    # No proxy for loopback, where it would see the key.
    return _api(url, key, transport=httpx.HTTPTransport() if on_loopback else None)


def _api(url: str, key: str | None, **options: Any) -> Api:
    return Api(base_url=url, headers={"authorization": f"Bearer {key}"} if key else {}, timeout=TIMEOUT, **options)


def _site(config: Path | None) -> tuple[Path, Path | None]:
    try:
        settings = load_settings(config)
    except SettingsError as error:
        raise Failure(str(error)) from None
    return settings.data_dir, settings.tls_cert


def _announcement(folder: Path) -> Json:
    path = folder / LOCAL_CLIENT
    try:
        # A checkout could bring a fumehood.toml and a file of this name, to draw tasks to a server of its choice.
        if stat.S_IMODE(path.stat().st_mode) & 0o077:
            raise Failure(f"{path} is open to other users, so no server wrote it as it stands. Restart the server.")
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise Failure(f"Cannot read {path}: {error}. Run as the server's user, or set FUMEHOOD_KEY.") from None


def _pinned(certificate: Path) -> ssl.SSLContext:
    """The server's certificate is for its public name, so trust that very certificate under any name."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        first = certificate.read_text("utf-8-sig").partition(ssl.PEM_HEADER)[2].partition(ssl.PEM_FOOTER)[0]
        context.load_verify_locations(cadata=ssl.PEM_HEADER + first + ssl.PEM_FOOTER)
    except (OSError, ValueError) as error:
        raise Failure(f"Cannot read {certificate} (tls_cert): {error}.") from None
    return context
