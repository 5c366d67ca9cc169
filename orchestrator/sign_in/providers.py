"""What the providers vouch for: a job by its token, and a person by the code flow or the device flow.

The server runs both flows, so a client's secret and a person's tokens never leave it. It stores nothing for a flow:
the caller carries it, sealed, and can finish on any replica.
"""

import base64
import json
import secrets
from typing import Literal
from urllib.parse import urlencode

import structlog
from authlib.oauth2 import ClientAuth
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core import CodeIDToken
from cryptography.fernet import Fernet, InvalidToken

from orchestrator.gateway.documents import Json
from orchestrator.gateway.errors import printable
from orchestrator.gateway.network import Network, dial, resolve
from orchestrator.protocol.answers.sign_in import BrowserFlow, DeviceFlow
from orchestrator.protocol.errors import UhpError
from orchestrator.settings.server import Settings
from orchestrator.settings.sign_in import IdentityProvider, claim_texts
from orchestrator.sign_in.errors import Refused, Unavailable
from orchestrator.sign_in.issuer import Issuer, Token
from orchestrator.sign_in.rules import Identity, identify

log = structlog.get_logger()

FLOW_SECONDS = 1800
DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
Waiting = Literal["pending", "slow_down"]
_WAITING: dict[str, Waiting] = {"authorization_pending": "pending", "slow_down": "slow_down"}


class Providers:
    def __init__(self, settings: Settings, sealing_key: bytes) -> None:
        self._settings = settings
        self._sealer = Fernet(base64.urlsafe_b64encode(sealing_key))
        self._network = Network(settings.gateway, resolve, dial)
        self._issuers: dict[str, Issuer] = {}

    async def of_token(self, text: str) -> Identity:
        """What the token says of itself only picks among the providers of the settings."""
        token = Token(text)
        issuer, audiences = str(token.claims.get("iss")).rstrip("/"), claim_texts(token.claims.get("aud"))
        known = {name: each for name, each in self._settings.sign_in.providers.items() if each.issuer == issuer}
        for name, provider in known.items():
            if provider.audience in audiences:
                return _identify(name, provider, await self._issuer(provider).verify(token, provider.audience))
        raise Refused("The token is for another audience." if known else "The token is from an unknown issuer.")

    async def start_in_browser(self, name: str) -> BrowserFlow:
        client = await self._client(name, on_device=False)
        state, nonce, verifier = (secrets.token_urlsafe(32) for _ in range(3))
        url = prepare_grant_uri(
            client.issuer.endpoint("authorization_endpoint"),
            client.id,
            "code",
            self._redirect_uri(name),
            client.scope,
            state,
            nonce=nonce,
            code_challenge=create_s256_code_challenge(verifier),
            code_challenge_method="S256",
        )
        return {"url": url, "flow": self._seal(provider=name, state=state, nonce=nonce, verifier=verifier)}

    async def start_on_device(self, name: str) -> DeviceFlow:
        client = await self._client(name, on_device=True)
        # Some providers look for the id in the form, even if the header has it.
        named = {"client_id": client.id} if client.method == "client_secret_basic" else {}
        answer = await client.post("device_authorization_endpoint", scope=client.scope, **named)
        names = ("verification_uri_complete", "verification_uri", "verification_url")  # The last is Google's.
        url = next(filter(None, map(answer.get, names)), None)
        if not all(isinstance(each, str) for each in (url, answer.get("device_code"), answer.get("user_code"))):
            raise Unavailable(f"it did not start the device flow ({_complaint(answer)})")
        interval = answer.get("interval")
        return {
            "url": str(url),
            "user_code": answer["user_code"],
            "interval": interval if isinstance(interval, int) and interval > 0 else 5,
            "flow": self._seal(provider=name, device_code=answer["device_code"]),
        }

    async def finish(self, name: str, sealed: str, returned: dict[str, str]) -> Identity | Waiting:
        """`returned` is the query with which a browser came back, to the redirect URI of the provider `name`."""
        try:
            flow = json.loads(self._sealer.decrypt(sealed.encode(), FLOW_SECONDS))
        except InvalidToken:
            raise Refused("This sign-in took too long, or was not started here. Start again.") from None
        # The state ties the answer to this browser, and the name keeps one provider's code from going to another.
        if (flow["provider"], flow.get("state")) != (name, returned.get("state")):
            raise Refused("The provider's answer is not for this sign-in. Start again.")
        client = await self._client(name, on_device="device_code" in flow)
        if "device_code" in flow:
            answer = await client.post("token_endpoint", grant_type=DEVICE_GRANT, device_code=flow["device_code"])
            if waiting := _WAITING.get(str(answer.get("error"))):
                return waiting
        elif code := returned.get("code"):
            proof = {"code": code, "code_verifier": flow["verifier"], "redirect_uri": self._redirect_uri(name)}
            answer = await client.post("token_endpoint", grant_type="authorization_code", **proof)
        else:
            raise Refused(f"The provider refused the sign-in ({_complaint(returned)}).")
        return _identify(name, client.provider, await client.claims(answer, flow.get("nonce")))

    async def aclose(self) -> None:
        for issuer in self._issuers.values():
            issuer.close()
        await self._network.aclose()

    def _redirect_uri(self, name: str) -> str:
        return f"{self._settings.link_base}/sign-in/{name}"

    def _seal(self, **flow: str) -> str:
        return self._sealer.encrypt(json.dumps(flow).encode()).decode()

    def _issuer(self, provider: IdentityProvider) -> Issuer:
        if provider.issuer not in self._issuers:
            self._issuers[provider.issuer] = Issuer(provider.issuer, self._network)
        return self._issuers[provider.issuer]

    async def _client(self, name: str, *, on_device: bool) -> "_Client":
        provider = self._settings.sign_in.providers.get(name)
        if not (provider and provider.client_id):
            raise UhpError("fumehood_not_found", "There is no such provider for people.", param="provider")
        await (issuer := self._issuer(provider)).ready()
        return _Client(provider, issuer, on_device=on_device)


class _Client:
    """This server, as a provider knows it."""

    def __init__(self, provider: IdentityProvider, issuer: Issuer, *, on_device: bool) -> None:
        self.provider = provider
        self.issuer = issuer
        self.scope = " ".join(dict.fromkeys(("openid", *provider.scopes)))
        self.id, secret = provider.client_id or "", provider.client_secret
        if on_device and provider.device_client_id:
            self.id, secret = provider.device_client_id, provider.device_client_secret
        offered = claim_texts(issuer.metadata.get("token_endpoint_auth_methods_supported"))
        method = "client_secret_basic" if "client_secret_basic" in offered or not offered else "client_secret_post"
        self.method = method if secret else "none"
        self._auth = ClientAuth(self.id, secret and secret.get_secret_value(), self.method)

    async def post(self, endpoint: str, **fields: str) -> Json:
        headers = {"content-type": "application/x-www-form-urlencoded"}
        request = self._auth.prepare("POST", self.issuer.endpoint(endpoint), headers, urlencode(fields))
        status, answer = await self.issuer.call(*request)
        if status >= 500 or not answer:
            raise Unavailable(f"its {endpoint} answered HTTP {status}")
        return answer

    async def claims(self, answer: Json, nonce: str | None) -> Json:
        """Those of the ID token. Many providers keep the others for the UserInfo endpoint."""
        if not isinstance(id_token := answer.get("id_token"), str):
            raise Refused(f"The provider refused the sign-in ({_complaint(answer)}).")
        access = str(answer.get("access_token"))
        checks = {"client_id": self.id, "nonce": nonce, "access_token": access}
        claims = await self.issuer.verify(Token(id_token), self.id, CodeIDToken, **checks)
        if "userinfo_endpoint" not in self.issuer.metadata or claims.keys() >= set(self.provider.claims_read):
            return claims
        url = self.issuer.endpoint("userinfo_endpoint")
        more = await self.issuer.read("user's claims", url, {"authorization": f"Bearer {access}"})
        if more.get("sub") != claims["sub"]:
            raise Refused("The provider's UserInfo is of someone else than its token.")
        # An address and the word that it is verified have to come from one place.
        source = claims if claims.keys() >= {"email", "email_verified"} else more
        return more | claims | {name: source.get(name) for name in ("email", "email_verified")}


def _identify(name: str, provider: IdentityProvider, claims: Json) -> Identity:
    try:
        return identify(name, provider, claims)
    except Refused as refusal:
        seen = {claim: printable(claims.get(claim), 500) for claim in provider.claims_read}
        log.info("a sign-in was refused", provider=name, reason=refusal.message, claims=seen)
        raise


def _complaint(answer: Json) -> str:
    words = [printable(answer[name], 200) for name in ("error", "error_description") if answer.get(name)]
    return ": ".join(words) or "it gave no reason"
