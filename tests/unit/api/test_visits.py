"""An open request: when it counts as stalled, and how it ends."""

import asyncio
import gc
import logging
import socket
import weakref
from types import SimpleNamespace

import httpx
import pytest
from structlog.testing import capture_logs

from orchestrator.api.envelope import Envelope, is_not_about_a_cut
from orchestrator.api.visits import SLICE, Visit
from orchestrator.app.listening import listening
from orchestrator.protocol.errors import UhpError

REVOKED = UhpError("invalid_credential", "The API key has been revoked.")


def body(content, more=True):
    return {"type": "http.response.body", "body": content, "more_body": more}


async def never(*_):
    await asyncio.Event().wait()


def test_a_cancelled_wait_is_freed_without_the_collector():
    async def main():
        visit = Visit(never, never)
        sending = asyncio.create_task(visit.send(body(b"event")))
        await asyncio.sleep(0)
        sending.cancel()
        await asyncio.gather(sending, return_exceptions=True)
        return weakref.ref(visit)

    gc.disable()
    try:
        assert asyncio.run(main())() is None
    finally:
        gc.enable()


def test_a_send_that_stalls_is_seen_whatever_is_received_meanwhile():
    async def main():
        incoming = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": b""})
        visit = Visit(incoming.get, never)
        sending = asyncio.create_task(visit.send(body(b"event")))
        await asyncio.sleep(0)
        since = visit.waits_for_client_since
        await visit.receive()  # The empty body of a GET.
        assert since and visit.waits_for_client_since == since
        visit.end(REVOKED)
        with pytest.raises(UhpError, match="revoked"):
            await sending
        assert visit.waits_for_client_since is None

    asyncio.run(main())


def test_waiting_for_a_body_is_a_stall_and_listening_for_a_disconnect_is_not():
    async def main():
        incoming = asyncio.Queue()
        visit = Visit(incoming.get, never)
        for is_stall in (True, False):
            receiving = asyncio.create_task(visit.receive())
            await asyncio.sleep(0)
            assert bool(visit.waits_for_client_since) == is_stall
            incoming.put_nowait({"type": "http.request", "body": b"all"})
            await receiving

    asyncio.run(main())


def test_nothing_lands_between_the_slices_of_a_large_message():
    sent = []

    async def send(message):
        await asyncio.sleep(0)
        sent.append((len(message["body"]), message["more_body"]))

    async def main():
        visit = Visit(never, send)
        await asyncio.gather(visit.send(body(b"x" * (2 * SLICE + 1))), visit.send(body(b"ping")))
        await visit.send(body(b"x" * 2 * SLICE, more=False))

    asyncio.run(main())
    assert sent == [(SLICE, True), (SLICE, True), (1, True), (4, True), (SLICE, True), (SLICE, False)]


@pytest.mark.parametrize("is_cut", [True, False])
def test_a_cut_is_no_error_in_the_log_but_an_answer_left_unfinished_is(caplog, monkeypatch, is_cut):
    async def app(scope, receive, send):
        scope["route"] = SimpleNamespace(name="follow")
        await send({"type": "http.response.start", "status": 200, "headers": []})
        if is_cut:
            scope["state"]["visit"].end(REVOKED)
        await send(body(b"event"))

    async def main():
        listener = socket.create_server(("127.0.0.1", 0))
        async with (
            listening(Envelope(app, secure=False, on_answer=lambda *_: None), listener),
            httpx.AsyncClient(trust_env=False) as client,
        ):
            with pytest.raises(httpx.RemoteProtocolError):
                await client.get(f"http://127.0.0.1:{listener.getsockname()[1]}/")

    monkeypatch.setattr(logging.getLogger("uvicorn.error"), "filters", [is_not_about_a_cut])
    with capture_logs() as ours:
        asyncio.run(main())
    assert [(line["log_level"], line["code"]) for line in ours] == [("info", "invalid_credential")] * is_cut
    assert [record.levelname for record in caplog.records] == ["ERROR"] * (not is_cut)
