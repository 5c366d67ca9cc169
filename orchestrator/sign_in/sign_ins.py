"""Who is signed in.

Each identity gets one lasting key, whose secret nobody has. It owns their tasks and links, and is revoked as any other.
A sign-in, or a job's token, only lets its holder act as that key for a time. So tasks outlive a sign-in, and the
keyring does not grow with them.
"""

import base64
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

from cryptography.fernet import Fernet, InvalidToken

from orchestrator.gateway.errors import printable
from orchestrator.protocol.answers.sign_in import SignedIn
from orchestrator.protocol.errors import rate_limited
from orchestrator.settings.server import Settings
from orchestrator.sign_in.errors import Refused
from orchestrator.sign_in.rules import Claims, Identity, identify
from orchestrator.store import sign_ins as stored
from orchestrator.store.database import Transaction
from orchestrator.store.site import Store
from orchestrator.store.tables.sign_in import SignInRow
from orchestrator.tenants import keys
from orchestrator.tenants.actors import Actor
from orchestrator.tenants.audit import Audit, Who
from orchestrator.tenants.audit.kinds import Kind
from orchestrator.tenants.keyring import Keyring

if TYPE_CHECKING:
    from orchestrator.sign_in.providers import Providers

KEY_PREFIX = "fhs_"
TOKEN_PREFIX = "eyJ"  # How a JWT starts.
ENDED = "This sign-in has ended. Its tasks go on: sign in again, in the console or with `fumehood login`."


def is_for_sign_in(credential: str) -> bool:
    return credential.startswith((KEY_PREFIX, TOKEN_PREFIX))


@dataclass(frozen=True)
class Proof:
    """A credential that is not made up. The store has yet to say whether it still holds."""

    tenant: str
    of: str | Identity  # The digest of a sign-in's key, or whom a job's token names.


@dataclass(frozen=True)
class SignIn:
    identity: Identity
    actor: Actor
    ends_at: float
    digest: str | None  # A job's token has none.


class SignIns:
    def __init__(self, settings: Settings, store: Store, keyring: Keyring, audit: Audit) -> None:
        self._settings = settings
        self._db = store.db
        self._keyring = keyring
        self._audit = audit
        self._flow_key = store.key_for("sign-in flows")
        self._sealer = Fernet(base64.urlsafe_b64encode(store.key_for("sign-in keys")))

    @cached_property
    def providers(self) -> "Providers":
        from orchestrator.sign_in.providers import Providers  # Its libraries are loaded only where they are used.

        return Providers(self._settings, self._flow_key)

    async def check(self, credential: str) -> Proof:
        """Without the store, so that made-up ones cannot crowd out the rest."""
        if credential.startswith(KEY_PREFIX):
            with suppress(InvalidToken):
                tenant = self._sealer.decrypt(credential.removeprefix(KEY_PREFIX).encode()).decode()
                if tenant in self._settings.tenants:
                    return Proof(tenant, keys.digest(credential))
        elif self._settings.sign_in.providers:
            identity = await self.providers.of_token(credential)
            return Proof(identity.tenant, identity)
        raise Refused("The API key is not valid.")

    async def find(self, proof: Proof) -> SignIn:
        if isinstance(proof.of, str):
            return await self._db.read(partial(self._stored, digest=proof.of))
        identity = proof.of
        # A request may outlast its token, by as much as the sign-in for which the token could be exchanged.
        ends_at = self._end_for(identity)
        actor = await self._db.read(partial(self._known, identity=identity))
        return SignIn(identity, actor or await self._db.write(partial(self._actor, identity=identity)), ends_at, None)

    async def begin(self, identity: Identity) -> SignedIn:
        key = KEY_PREFIX + self._sealer.encrypt(identity.tenant.encode()).decode()
        expires_at, most = int(self._end_for(identity)), self._settings.sign_in.per_user

        def add(tx: Transaction) -> None:
            actor = self._actor(tx, identity)
            assert actor.key_id
            if stored.count(tx, actor.key_id, int(time.time())) >= most:
                raise rate_limited(f"A user may have {most} sign-ins at once", "sign_in.per_user", 60)
            whose = {"tenant": identity.tenant, "key_id": actor.key_id, "provider": identity.provider}
            stored.add(tx, SignInRow(digest=keys.digest(key), claims=identity.claims, expires_at=expires_at, **whose))
            self._record(tx, actor, identity, "signed_in", expires_at=expires_at)

        await self._db.write(add, reserve=0.5)  # On a full disk, someone has to get in to delete something.
        return {
            "status": "signed_in",
            "key": key,
            "expires_at": expires_at,
            "tenant": identity.tenant,
            "user": identity.user,
            "role": identity.role,
        }

    def holds(self, tx: Transaction, sign_in: SignIn) -> bool:
        """For a request that stays open."""
        identity = sign_in.identity
        is_unchanged = self._identity_now(identity.provider, identity.claims, sign_in.ends_at) == identity
        return is_unchanged and (sign_in.digest is None or stored.exists(tx, sign_in.digest))

    async def forget_expired(self) -> None:
        while digests := await self._db.read(partial(stored.expired, now=int(time.time()))):
            await self._db.erase(partial(stored.remove, digests=digests))

    async def aclose(self) -> None:
        if "providers" in vars(self):
            await self.providers.aclose()

    def _end_for(self, identity: Identity) -> float:
        if provider := self._settings.sign_in.providers.get(identity.provider):
            return time.time() + provider.seconds
        raise Refused(ENDED)

    def _identity_now(self, name: str, claims: Claims, ends_at: float) -> Identity | None:
        """By the rules as they now stand."""
        with suppress(Refused):
            if time.time() < ends_at and (provider := self._settings.sign_in.providers.get(name)):
                return identify(name, provider, claims)
        return None

    def _stored(self, tx: Transaction, digest: str) -> SignIn:
        if found := stored.get(tx, digest):
            row, known = found
            identity = self._identity_now(row.provider, row.claims, row.expires_at)
            if not (actor := self._keyring.holder_of(tx, row.key_id)):
                raise Refused("This sign-in has been revoked, or its user is disabled.")
            then = (known.issuer, actor.tenant, actor.user, actor.role)
            if identity and then == (identity.issuer, identity.tenant, identity.user, identity.role):
                return SignIn(identity, actor, row.expires_at, digest)
        raise Refused(ENDED)

    def _known(self, tx: Transaction, identity: Identity) -> Actor | None:
        """None if the identity has no key yet. Raises if it may have none."""
        key_id = None
        for known, key in stored.identities(tx, identity.tenant, identity.user):
            if (known.issuer, known.subject) != (identity.issuer, identity.subject):
                if known.subject and identity.subject and not key.revoked_at:
                    advice = f"To pass the name on, an admin revokes the key {key.id}."
                    raise Refused(f"The user {identity.user} belongs to another account. {advice}")
            elif key.revoked_at:
                if identity.claims["iat"] <= key.revoked_at:
                    raise Refused("The token was issued before its user's key was revoked.")
            elif key.role == identity.role:
                key_id = key.id
        if key_id and not (actor := self._keyring.holder_of(tx, key_id)):
            raise Refused(f"The user {identity.user} is disabled.")
        return actor if key_id else None

    def _actor(self, tx: Transaction, identity: Identity) -> Actor:
        if actor := self._known(tx, identity):
            return actor
        try:
            name = f"sign-in: {identity.provider}"
            key, _ = keys.create(tx, identity.tenant, name, user=identity.user, role=identity.role)
        except keys.KeyProblem as problem:
            raise Refused(str(problem)) from None
        stored.add_identity(tx, key, identity.issuer, identity.subject)
        actor = Actor(key.tenant, key.user, key.role, key.id, key.id)
        self._record(tx, actor, identity, "key_created", key=key.id, user=key.user)
        return actor

    def _record(self, tx: Transaction, actor: Actor, identity: Identity, kind: Kind, **facts: object) -> None:
        recorder = self._audit.by(actor.tenant, Who(actor.user, actor.key))
        subject = printable(identity.claims["sub"], 255)
        recorder.append(tx, kind, content=None, provider=identity.provider, subject=subject, role=actor.role, **facts)
