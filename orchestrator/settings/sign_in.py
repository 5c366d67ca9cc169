"""Identity providers, and the rules that give their tokens a tenant, a user and a role."""

import re
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PositiveInt, StringConstraints, model_validator

from orchestrator.settings.people import Role, UserName
from orchestrator.settings.sandbox import is_loopback
from orchestrator.settings.section import Section
from orchestrator.settings.tenants import DEFAULT_TENANT
from orchestrator.settings.web import HeaderValue, Url

Text = Annotated[str, StringConstraints(min_length=1)]
# In lower case, since it starts the names of users.
ProviderName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9_-]{0,39}$")]

# Every token has the same, or its holder picks the value.
_PROVE_NOTHING = "iss aud azp email_verified name nickname given_name family_name preferred_username"
# Anyone can get a token from these, for any audience. Only the listed claims say whose it is.
_OPEN_ISSUERS = {
    "token.actions.githubusercontent.com": (
        "repository_id repository_owner_id repository repository_owner enterprise_id enterprise workflow_ref sub"
    ),
    "gitlab.com": "project_id namespace_id project_path namespace_path groups_direct email sub",
    "accounts.google.com": "hd email sub",
}


def is_private_channel(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))


def _issuer(url: str) -> str:
    if not is_private_channel(url) or "@" in urlsplit(url).netloc:
        raise ValueError("expected an https URL with no user name; http is only for loopback")
    return url


def claim_texts(value: object) -> list[str]:
    """Issuers differ on whether an id or a flag is a string, so all are compared as text."""
    values = value if isinstance(value, list) else [value]
    return [each if isinstance(each, str) else str(each).lower() for each in values if isinstance(each, str | int)]


class Condition(NamedTuple):
    path: tuple[str, ...]  # A claim, and the way into it if it is an object.
    values: tuple[str, ...]  # One of which it must have.


def _conditions(table: dict[str, Any], above: tuple[str, ...] = ()) -> Iterator[Condition]:
    for name, value in table.items():
        path = (*above, name.strip())
        if value and isinstance(value, dict):
            yield from _conditions(value, path)
            continue
        texts = [text.strip() for text in claim_texts(value)]
        if not texts or not all(texts) or (isinstance(value, list) and len(value) != len(texts)):
            raise ValueError(f"claims.{'.'.join(path)} needs a value, or a list of values")
        is_email = path == ("email",)
        if is_email and not all(re.fullmatch(r"(\*|[^*@\s]+)@[^*@\s]+", text) for text in texts):
            raise ValueError("claims.email takes addresses, or whole domains such as *@example.com")
        if not is_email and any("*" in text for text in texts):
            raise ValueError(f"claims.{'.'.join(path)} is compared exactly, so it takes no *; list the values")
        yield Condition(path, tuple(text.lower() if is_email else text for text in texts))


class Rule(Section):
    claims: dict[str, Any] = Field(default={})
    tenant: str = DEFAULT_TENANT
    role: Role = "member"
    user: UserName | None = None
    user_claim: Text | None = None

    @cached_property
    def conditions(self) -> tuple[Condition, ...]:
        return tuple(_conditions(self.claims))

    @property
    def tested(self) -> list[str]:
        return [condition.path[0] for condition in self.conditions]

    @property
    def named_by(self) -> str | None:
        """The claim that names the user, unless the rule does."""
        return None if self.user else self.user_claim or "email"

    @model_validator(mode="after")
    def _says_who(self) -> Self:
        if set(self.tested).issubset(_PROVE_NOTHING.split()):
            raise ValueError("claims must say who is let in, by a claim that only the provider sets, such as groups")
        if self.user and self.user_claim:
            raise ValueError("set user or user_claim, not both")
        return self


class IdentityProvider(Section):
    """For people if it has a client, and for jobs if it has an audience."""

    issuer: Annotated[Url, AfterValidator(_issuer)]
    label: Text | None = None
    client_id: Text | None = None
    client_secret: HeaderValue | None = None
    device_client_id: Text | None = None
    device_client_secret: HeaderValue | None = None
    scopes: tuple[Text, ...] = ("email", "profile")
    audience: Text | None = None
    hours: Annotated[float, Field(gt=0, le=24 * 90)] | None = None
    rules: tuple[Rule, ...] = ()

    @property
    def seconds(self) -> float:
        """How long a sign-in lasts."""
        return 3600 * (self.hours or (3 if self.audience else 12))

    @property
    def claims_read(self) -> list[str]:
        names = list(dict.fromkeys(name for rule in self.rules for name in (*rule.tested, rule.named_by) if name))
        return [*names, "email_verified"] if "email" in names else names

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if bool(self.client_id) == bool(self.audience):
            raise ValueError("set either client_id, for people, or audience, for the tokens of jobs")
        if self.audience and (self.client_secret or self.device_client_id):
            raise ValueError("client_secret and device_client_id go with client_id, not with audience")
        if self.device_client_secret and not self.device_client_id:
            raise ValueError("device_client_secret goes with device_client_id")
        owners = _OPEN_ISSUERS.get(urlsplit(self.issuer).hostname or "", "").split()
        for number, rule in enumerate(self.rules):
            if owners and set(owners).isdisjoint(rule.tested):
                raise ValueError(
                    f"rules.{number}: anyone can get a token from this issuer, "
                    f"so claims must have one of {', '.join(owners)}"
                )
            if self.audience and not (rule.user or rule.user_claim):
                raise ValueError(f'rules.{number}: name the user of these jobs, as with user = "ci", or set user_claim')
        return self


class SignInSettings(Section):
    providers: dict[ProviderName, IdentityProvider] = Field(default={})
    per_user: PositiveInt = 1000

    def check(self, tenants: Collection[str], public_url: str | None) -> None:
        """Against the rest of the settings. Raises `ValueError`."""
        audiences: dict[tuple[str, str], str] = {}
        for name, provider in self.providers.items():
            at = f"sign_in.providers.{name}"
            if provider.client_id and not (public_url and is_private_channel(public_url)):
                raise ValueError(f"{at} needs public_url, to which people return: https, or http on loopback")
            if (
                provider.audience
                and (first := audiences.setdefault((provider.issuer, provider.audience), name)) != name
            ):
                raise ValueError(f"{at} has the issuer and audience of {first}; put their rules together")
            for number, rule in enumerate(provider.rules):
                if rule.tenant not in tenants:
                    raise ValueError(f"{at}.rules.{number}.tenant: there is no [tenants.{rule.tenant}]")
                if rule.named_by == "email" and "email" not in rule.tested and self._has_rival(provider, rule.tenant):
                    raise ValueError(
                        f"{at}.rules.{number}: two issuers name this tenant's users by email, "
                        "so claims.email must say which addresses each may vouch for"
                    )

    def _has_rival(self, provider: IdentityProvider, tenant: str) -> bool:
        others = (other for other in self.providers.values() if other.issuer != provider.issuer)
        return any(rule.tenant == tenant and rule.named_by == "email" for other in others for rule in other.rules)
