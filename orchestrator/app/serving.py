"""The server's life, from its checks at start to an orderly stop."""

import asyncio
import json
import logging
import resource
import signal
import socket
import ssl
import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass

from orchestrator.api.application import create_api
from orchestrator.api.envelope import is_not_about_a_cut
from orchestrator.app import memory
from orchestrator.app.listening import listening
from orchestrator.app.wiring import assemble
from orchestrator.cluster.replicas import membership
from orchestrator.settings.sandbox import is_loopback
from orchestrator.settings.server import Settings, SettingsError
from orchestrator.settings.source import SettingsSource
from orchestrator.settings.tenants import DEFAULT_TENANT
from orchestrator.settings.web import join_authority
from orchestrator.store import keys as stored_keys
from orchestrator.store.site import LOCAL_CLIENT, Store, open_store, write_private
from orchestrator.tenants import keys


@dataclass(frozen=True, slots=True)
class Started:
    url: str
    local_key: str  # Lasts as long as this run, for commands on the server's own machine.
    minted_key: str | None  # Only on a first start with no key set.


async def serve(
    settings: Settings, source: SettingsSource | None, *, scripted: bool, on_start: Callable[[Started], Awaitable[None]]
) -> None:
    """Returns on SIGINT or SIGTERM. Running turns go on in their sandboxes, for the next start to take up."""
    _check_transport(settings)
    memory.tune()
    sys.setswitchinterval(0.001)  # A transaction has to win the interpreter back after each of its statements.
    with suppress(ValueError, OSError):  # The usual 1,024 descriptors are fewer than the gateway's limits allow.
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    had_terminal = sys.stderr.isatty()

    def hung_up() -> None:
        (stop if not source or (had_terminal and not sys.stderr.isatty()) else source.asked).set()

    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hung_up)
    async with AsyncExitStack() as stack:
        store = stack.enter_context(closing(open_store(settings, serving=True)))
        listener = stack.enter_context(_bind(settings))
        providers = settings.all_providers()
        if scripted:
            from orchestrator.app.scripted import scripted_providers

            providers = await stack.enter_async_context(scripted_providers(settings))
        await stack.enter_async_context(membership(store, settings.lease_seconds))
        parts = await stack.enter_async_context(assemble(settings, store, providers, scripted=scripted, source=source))
        logging.getLogger("uvicorn.error").addFilter(is_not_about_a_cut)
        tls = {"ssl_certfile": settings.tls_cert, "ssl_keyfile": settings.tls_key}
        await stack.enter_async_context(listening(create_api(parts), listener, websockets=True, **tls))
        stack.push_async_callback(parts.runner.suspend)  # First, so that waiting clients get an answer.
        url, local_key = _local_url(settings, listener), parts.keyring.local_key
        await store.db.keep_room_back()
        write_private(store.folder / LOCAL_CLIENT, json.dumps({"url": url, "key": local_key}).encode())
        stack.callback((store.folder / LOCAL_CLIENT).unlink, missing_ok=True)
        memory.settle()
        stack.callback(asyncio.create_task(memory.give_back()).cancel)
        greeting = asyncio.ensure_future(on_start(Started(url, local_key, _first_key(settings, store))))
        await stop.wait()
        greeting.cancel()


def _check_transport(settings: Settings) -> None:
    if settings.tls_cert:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        except OSError as error:
            raise SettingsError(f"tls_cert and tls_key should be a PEM certificate and its key: {error}") from None
    elif not is_loopback(settings.host) and not settings.plain_http_behind:
        raise SettingsError(
            f"Refusing to serve plain HTTP on {settings.host}, where keys would cross the network in clear. Set "
            'tls_cert and tls_key; or plain_http_behind = "tls-proxy" if a proxy in front does TLS, or "loopback-port" '
            "in a container whose port is published on loopback only."
        )


def _bind(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        where = join_authority(settings.host, settings.port)
        raise SettingsError(f"Cannot listen on {where} (host, port): {error.strerror}.") from None


def _local_url(settings: Settings, listener: socket.socket) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    scheme = "https" if settings.tls_cert else "http"
    return f"{scheme}://{join_authority(host, listener.getsockname()[1])}{settings.base_path}"


def _first_key(settings: Settings, store: Store) -> str | None:
    with store.db.transaction() as tx:
        has_key = any(not row.digest.startswith(keys.FROM_SETTINGS) for row in stored_keys.listing(tx))
        return None if settings.api_key or has_key else keys.create(tx, DEFAULT_TENANT, "first start")[1]
