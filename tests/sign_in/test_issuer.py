"""An issuer on its bad days, which the real one cannot be made to have."""

import asyncio
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import httpx
import pytest
from joserfc import jwt

from orchestrator.sign_in import issuer as module
from orchestrator.sign_in.errors import Refused, Unavailable
from orchestrator.sign_in.issuer import Issuer, Token
from tests.sign_in.provider import new_key

URL = "https://id.invalid"
KEY = new_key("EC", "P-256")


class Peer:
    """Stands in for the network."""

    def __init__(self):
        self.now = 0
        self.asked = []
        self.answers = asyncio.Event()
        self.answers.set()
        self.status = 200
        self.metadata = {"issuer": f"{URL}/", "jwks_uri": f"{URL}/keys"}
        self.keys = [{"kty": "new"}, {"kty": "RSA"}, {"kty": "oct", "k": "AAAA"}, KEY.as_dict(private=False)]
        self.issuer = Issuer(URL, self)

    @asynccontextmanager
    async def request(self, method, url, *_, **__):
        self.asked.append(str(url))
        await self.answers.wait()
        yield httpx.Response(self.status, json={"keys": self.keys} if url.path == "/keys" else self.metadata)

    async def verify(self, key=KEY):
        claims = {"iss": f"{URL}/", "aud": ["a", "b"], "sub": "s", "iat": time.time() + 5, "exp": time.time() + 600}
        return (await self.issuer.verify(Token(jwt.encode({"alg": "ES256"}, claims, key)), "a"))["sub"]


@pytest.fixture
def peer(monkeypatch):
    peer = Peer()
    monkeypatch.setattr(module, "time", SimpleNamespace(time=time.time, monotonic=lambda: peer.now))
    monkeypatch.setattr(module, "FETCH_GAP_SECONDS", 0)
    return peer


def test_a_withdrawn_key_ends_although_no_token_has_a_new_one(peer):
    async def story():
        assert await peer.verify() == await peer.verify() == "s"
        assert len(peer.asked) == 2
        peer.keys, peer.now = [], module.FRESH_SECONDS
        with pytest.raises(Refused, match="signature"):
            await peer.verify()

    asyncio.run(story())


def test_known_keys_serve_through_an_outage_for_an_hour_and_never_wait_on_it(peer):
    async def story():
        await peer.verify()
        peer.status, peer.now = 502, module.FRESH_SECONDS
        assert await peer.verify() == "s"
        peer.answers.clear()
        unknown = asyncio.create_task(peer.verify(new_key("EC", "P-256")))
        await asyncio.sleep(0)
        assert await peer.verify() == "s"
        assert not unknown.done()
        peer.answers.set()
        peer.now = module.STALE_SECONDS
        for attempt in (unknown, peer.verify()):
            with pytest.raises(Unavailable, match="502"):
                await attempt
        peer.status = 200
        assert await peer.verify() == "s"

    asyncio.run(story())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"issuer": "https://other.invalid"}, "calls itself"),
        ({"jwks_uri": "http://id.invalid/keys"}, "not an https URL"),
        ({"jwks_uri": "http://127.0.0.1/keys"}, "not an https URL"),
        ({"jwks_uri": "javascript:1"}, "not an https URL"),
        ({"jwks_uri": None}, "no jwks_uri"),
        ({"more": "x" * module.MAX_REPLY}, "more than"),
    ],
)
def test_a_faulty_discovery_document_is_not_followed(peer, change, words):
    peer.metadata |= change
    with pytest.raises(Unavailable, match=words):
        asyncio.run(peer.verify())
    assert len(peer.asked) == 1
