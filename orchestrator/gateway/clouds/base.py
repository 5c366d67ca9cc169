"""What the endpoints of all clouds have in common."""

import httpx

from orchestrator.gateway.clouds.identity import Credential, Identity
from orchestrator.gateway.credentials import Secrets
from orchestrator.gateway.endpoint import Endpoint, Target
from orchestrator.workers.threads import compute


class CloudEndpoint(Endpoint):
    """Starts as the plain wire's, and a subclass changes what its cloud does otherwise."""

    def __init__(self, target: Target, identity: Identity | None) -> None:
        super().__init__(target)
        self._counting = target.route.kind == "count"
        self._identity = identity
        self._used: Credential | None = None
        self._spent: Credential | None = None

    async def headers(self, payload: bytes) -> dict[str, str]:
        if self._identity is None:
            return self._headers
        self._used = credential = await self._identity.current()
        url, plain = self.url, self._headers
        proof = await compute(len(payload), lambda: credential.prove(url, plain, payload))
        self._secrets += [*credential.secrets, proof["authorization"]]
        self.secrets = Secrets([*self._secrets, proof["authorization"].rpartition("Signature=")[2]])
        return plain | proof

    async def renew(self) -> bool:
        return self._identity is not None and self._spent is not None and await self._identity.replace(self._spent)

    def plain(self, status: int, body: bytes) -> bytes:
        self._spent = self._used if _blames_the_token(status, body) else None
        return self._plain(status, body)

    def _plain(self, status: int, body: bytes) -> bytes:
        return body

    def _at(self, target: Target, path: str) -> None:
        self.url = httpx.URL(target.provider.base_url + path)


def _blames_the_token(status: int, body: bytes) -> bool:
    """Not a missing right: a sandbox could ask for that again and again, and each time cost all calls their token."""
    if status == 401:  # Google's words are the same for an expired token as for a wrong one.
        return b"PermissionDenied" not in body
    return status == 403 and (b"expired" in body or b"security token" in body)
