"""Signing in through an identity provider."""

from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

from orchestrator.protocol.answers.common import Seconds
from orchestrator.settings.people import Role

Flow = Annotated[str, Field(description="Keep it to yourself, and send it to finish the sign-in.")]


class SignInProvider(TypedDict):
    name: str
    label: str


class SignInWays(TypedDict):
    providers: list[SignInProvider]
    console_url: Annotated[str | None, Field(description="To where a provider sends a browser back.")]


class BrowserFlow(TypedDict):
    url: str
    flow: Flow


class DeviceFlow(BrowserFlow):
    user_code: str
    interval: Annotated[int, Field(description="Seconds to wait between attempts to finish.")]


class NotSignedInYet(TypedDict):
    status: Literal["pending", "slow_down"]


class SignedIn(TypedDict):
    status: Literal["signed_in"]
    key: Annotated[str, Field(description="Send it as an API key.")]
    expires_at: Seconds
    tenant: str
    user: str
    role: Role


class SignedOut(TypedDict):
    status: Literal["signed_out"]
