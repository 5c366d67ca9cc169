"""Who a provider's verified claims make someone here. No I/O."""

import re
from dataclasses import dataclass, field
from typing import Any

from orchestrator.gateway.documents import table
from orchestrator.gateway.errors import printable
from orchestrator.settings.people import Role, user_name
from orchestrator.settings.sign_in import Condition, IdentityProvider, Rule, claim_texts
from orchestrator.sign_in.errors import Refused

Claims = dict[str, Any]

# With no colon, so that it cannot pass for PROVIDER:NAME.
_EMAIL = re.compile(r"[^@:\s]+@[^@:\s]+")


@dataclass(frozen=True)
class Identity:
    provider: str
    issuer: str
    subject: str  # The provider's name for whoever owns the user. Empty if a rule gives all its holders one user.
    tenant: str
    user: str
    role: Role
    claims: Claims = field(compare=False, repr=False)


def identify(name: str, provider: IdentityProvider, claims: Claims) -> Identity:
    """By the first rule that matches. Raises a refusal if none does."""
    claims = claims | {"email": _verified_email(claims)}
    rule = next((rule for rule in provider.rules if all(_holds(each, claims) for each in rule.conditions)), None)
    if not rule:
        hint = " It has no verified email address." if "email" in provider.claims_read and not claims["email"] else ""
        raise Refused(f"No rule of this server admits {printable(claims['sub'], 200)} of {name}.{hint}")
    user, subject = _user(name, rule, claims)
    if subject and provider.client_id:  # An address or a login name can pass to another person.
        subject = claims["sub"]
    return Identity(name, provider.issuer, subject, rule.tenant, user, rule.role, claims)


def _verified_email(claims: Claims) -> str | None:
    email = claims.get("email")
    if isinstance(email, str) and email.isascii() and claim_texts(claims.get("email_verified")) == ["true"]:
        return email.lower() if _EMAIL.fullmatch(email) else None
    return None


def _holds(condition: Condition, claims: Claims) -> bool:
    value: Any = claims
    for name in condition.path:
        value = table(value).get(name)
    texts = claim_texts(value)
    if value and condition.path == ("email",):
        texts.append("*@" + value.partition("@")[2])
    return any(text in condition.values for text in texts)


def _user(provider: str, rule: Rule, claims: Claims) -> tuple[str, str]:
    """The name, and the claim's own spelling of it."""
    if not (claim := rule.named_by):
        return rule.user or "", ""
    value = claims.get(claim)
    if not isinstance(value, str | int) or value == "":
        lacks = "verified email address" if claim == "email" else f"claim {claim}"
        raise Refused(f"{provider} gave no {lacks}, by which this server names the user.")
    try:
        return user_name(str(value) if claim == "email" else f"{provider}:{value}"), str(value)
    except ValueError as error:
        raise Refused(f"The claim {claim} cannot name a user: {error}.") from None
