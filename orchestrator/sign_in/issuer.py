"""One issuer of the settings: its endpoints, its signing keys, and whether it signed a token."""

import asyncio
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import httpx
import structlog
from authlib.oauth2.claims import ClaimsOption, JWTClaims
from joserfc import jwk, jws
from joserfc.errors import ClaimError, JoseError

from orchestrator.gateway.documents import Json, lenient, tables
from orchestrator.gateway.errors import printable
from orchestrator.gateway.network import FAILURES, Network, failure
from orchestrator.settings.sign_in import is_private_channel
from orchestrator.settings.web import split_web_url
from orchestrator.sign_in.errors import Refused, Unavailable

log = structlog.get_logger()

REQUEST_SECONDS = 10
MAX_REPLY = 256 * 1024
FETCH_GAP_SECONDS = 2  # However many tokens name a key that is not known.
FRESH_SECONDS = 300  # A key that the issuer has withdrawn is taken for no longer,
STALE_SECONDS = 3600  # or than this while the issuer is down.
CLOCK_SKEW_SECONDS = 60
ALGORITHMS = [*(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA", "Ed25519"]

_REGISTRY = jws.JWSRegistry(algorithms=ALGORITHMS, strict_check_header=False)
_REGISTRY.max_header_length = 8192  # Some carry a certificate.
_MALFORMED = (JoseError, ValueError, TypeError, KeyError, RecursionError)
_WRONG = {"iss": "is from another issuer", "aud": "is for another audience", "exp": "has expired"}


class Token:
    """Nothing in it is believed until an issuer has verified it."""

    def __init__(self, text: str) -> None:
        try:
            self.signed = jws.extract_compact(text.encode(), registry=_REGISTRY)
            self.header = dict(self.signed.headers())
        except _MALFORMED:
            raise Refused("The credential is neither an API key nor a signed token.") from None
        if self.header.get("alg") not in ALGORITHMS:
            raise Refused("The token is not signed with a public-key algorithm.")
        self.claims = lenient(self.signed.payload)


class Issuer:
    def __init__(self, url: str, network: Network) -> None:
        self._url = url
        self._network = network
        self.metadata: Json = {}
        self._keys: list[jwk.Key] = []
        self._fetched_at = self._tried_at = -math.inf
        self._problem: str | None = None  # With the last fetch.
        self._fetching: asyncio.Task[None] | None = None

    async def verify(self, token: Token, audience: str, kind: type[JWTClaims] = JWTClaims, **params: Any) -> Json:
        """Returns the claims. `kind` makes further checks, with `params`."""
        await self.ready()
        if not self._has_signed(token):
            await asyncio.shield(self._fetch_soon())  # Its keys may have been rotated.
            self._require_working()
            if not self._has_signed(token):
                raise Refused("The token's signature is not by a key of its issuer.")
        options = {name: ClaimsOption(essential=True) for name in ("sub", "iat", "exp")}
        options["iss"] = ClaimsOption(essential=True, value=self.metadata["issuer"])
        options["aud"] = ClaimsOption(essential=True, value=audience)
        try:
            kind(token.claims, token.header, options, params).validate(leeway=CLOCK_SKEW_SECONDS)
        except ClaimError as error:
            wrong = _WRONG.get(error.claim) if error.claim in token.claims else None
            raise Refused(f"The token {wrong or f'has no valid {error.claim}'}.") from None
        except _MALFORMED:
            raise Refused("The token's claims are not valid.") from None
        if token.claims["exp"] <= time.time():  # The allowance for clocks is only for a token's start.
            raise Refused("The token has expired.")
        return token.claims

    async def ready(self) -> None:
        """Makes sure of its metadata and keys."""
        if (age := time.monotonic() - self._fetched_at) >= STALE_SECONDS:
            await asyncio.shield(self._fetch_soon())
            self._require_working()
        elif age >= FRESH_SECONDS:
            fetching = self._fetch_soon()
            if not self._problem:  # While it is down, waiting would only hold up every request.
                await asyncio.shield(fetching)

    def endpoint(self, name: str, metadata: Json | None = None) -> str:
        if not isinstance(url := (metadata or self.metadata).get(name), str):
            raise Unavailable(f"it has no {name}")
        with suppress(ValueError):
            scheme = split_web_url(url).scheme
            if is_private_channel(url) and (scheme == "https" or self._url.startswith("http:")):
                return url
        raise Unavailable(f"its {name} is not an https URL")

    async def call(
        self, url: str, headers: Mapping[str, str] | None = None, form: str | None = None
    ) -> tuple[int, Json]:
        """The status and the object of its answer. No redirect is followed."""
        method, content = ("GET", None) if form is None else ("POST", form.encode())
        headers, reply = {"accept": "application/json", "user-agent": "fumehood", **(headers or {})}, bytearray()
        try:
            async with (
                asyncio.timeout(REQUEST_SECONDS),
                self._network.request(method, httpx.URL(url), headers, content, guard=None) as response,
            ):
                async for chunk in response.aiter_bytes():
                    reply += chunk
                    if len(reply) > MAX_REPLY:
                        raise Unavailable(f"its answer has more than {MAX_REPLY} bytes")
        except (*FAILURES, httpx.InvalidURL) as error:
            raise Unavailable(failure(error)) from None
        return response.status_code, lenient(bytes(reply))

    async def read(self, what: str, url: str, headers: Mapping[str, str] | None = None) -> Json:
        status, document = await self.call(url, headers)
        if status != 200 or not document:
            raise Unavailable(f"it answered HTTP {status}, and not with its {what}")
        return document

    def close(self) -> None:
        if self._fetching:
            self._fetching.cancel()

    def _has_signed(self, token: Token) -> bool:
        for key in self._keys:
            with suppress(*_MALFORMED):
                is_named = token.header.get("kid", key.kid) == key.kid
                if is_named and jws.validate_compact(token.signed, key, registry=_REGISTRY):
                    return True
        return False

    def _require_working(self) -> None:
        if self._problem:
            raise Unavailable(self._problem)

    def _fetch_soon(self) -> asyncio.Task[None]:
        """All who need a fetch share one. They wait for it, or a flood could keep a new key from being learnt."""
        if not self._fetching or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch())
        return self._fetching

    async def _fetch(self) -> None:
        await asyncio.sleep(max(0, self._tried_at + FETCH_GAP_SECONDS - time.monotonic()))
        try:
            metadata = await self.read("discovery document", f"{self._url}/.well-known/openid-configuration")
            if str(named := metadata.get("issuer")).rstrip("/") != self._url:
                raise Unavailable(f"it calls itself {printable(named, 200)}, unlike the issuer in the settings")
            keys = _public_keys(await self.read("keys", self.endpoint("jwks_uri", metadata)))
        except Unavailable as error:
            if not self._problem:
                log.warning("an identity provider cannot be used", issuer=self._url, reason=error.reason)
            self._problem = error.reason
        else:
            self.metadata, self._keys, self._problem, self._fetched_at = metadata, keys, None, time.monotonic()
        finally:
            self._tried_at = time.monotonic()


def _public_keys(document: Json) -> list[jwk.Key]:
    """One that cannot be read does not spoil the rest."""
    keys: list[jwk.Key] = []
    for entry in tables(document.get("keys")):
        with suppress(*_MALFORMED):
            if entry.get("kty") != "oct":
                keys.append(jwk.import_key(entry))
    return keys
