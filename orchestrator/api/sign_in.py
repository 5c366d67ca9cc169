"""Signing in through an identity provider. The answer is a key that lasts some hours, so there is no cookie."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, ConfigDict, Field

from orchestrator.api import uses
from orchestrator.api.allowances import SMALL_BYTES
from orchestrator.api.bodies import JsonResponse, bounded
from orchestrator.api.callers import AnyRole, Doors, address_of
from orchestrator.api.queries import refuse_unknown
from orchestrator.api.routing import JSON, Content, Route
from orchestrator.protocol import parsing, validation
from orchestrator.protocol.answers.sign_in import (
    BrowserFlow,
    DeviceFlow,
    NotSignedInYet,
    SignedIn,
    SignedOut,
    SignInWays,
)
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.validation import invalid
from orchestrator.store import sign_ins as stored
from orchestrator.store.database import Transaction

router = APIRouter(tags=["sign-in"], dependencies=[Depends(refuse_unknown)], route_class=Route)


class SignInStart(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    provider: str


class SignInFinish(SignInStart):
    flow: str
    returned: dict[str, str] = Field(default={}, description="The query with which the browser came back.")


class _FromStranger(Content):
    """The body of a request with no key. Each may cost the provider a request, so each counts against its address."""

    def __init__(self, model: type[BaseModel]) -> None:
        super().__init__(JSON, model)

    async def __call__(self, request: Request) -> object:
        doors: Doors = request.app.state.doors
        await doors.strangers.count("An address that signs in", address_of(request))
        too_large = UhpError("file_too_large", f"This request may have at most {SMALL_BYTES} bytes.")
        raw = b"".join([chunk async for chunk in bounded(request, SMALL_BYTES, too_large)])
        try:
            value = parsing.load(raw)
        except ValueError as error:
            raise invalid(None, f"The body is not UTF-8 JSON: {error}.") from None
        return validation.parse(self.shape, value)


Start = Annotated[SignInStart, Depends(_FromStranger(SignInStart))]


@router.get("/v1/sign-in")
async def list_sign_in_providers(settings: uses.Settings) -> JsonResponse[SignInWays]:
    """Those through which people sign in."""
    for_people = {name: each for name, each in settings.sign_in.providers.items() if each.client_id}
    return JsonResponse(
        {
            "providers": [{"name": name, "label": each.label or name} for name, each in for_people.items()],
            "console_url": f"{settings.link_base}/" if for_people else None,
        }
    )


@router.post("/v1/sign-in/browser")
async def start_browser_sign_in(sign_ins: uses.SignIns, body: Start) -> JsonResponse[BrowserFlow]:
    return JsonResponse(await sign_ins.providers.start_in_browser(body.provider))


@router.post("/v1/sign-in/device")
async def start_device_sign_in(sign_ins: uses.SignIns, body: Start) -> JsonResponse[DeviceFlow]:
    return JsonResponse(await sign_ins.providers.start_on_device(body.provider))


@router.post("/v1/sign-in/finish")
async def finish_sign_in(
    sign_ins: uses.SignIns, body: Annotated[SignInFinish, Depends(_FromStranger(SignInFinish))]
) -> JsonResponse[SignedIn | NotSignedInYet]:
    outcome = await sign_ins.providers.finish(body.provider, body.flow, body.returned)
    return JsonResponse(NotSignedInYet(status=outcome) if isinstance(outcome, str) else await sign_ins.begin(outcome))


@router.post("/v1/sign-in/exchange")
async def exchange_token(caller: AnyRole, sign_ins: uses.SignIns) -> JsonResponse[SignedIn]:
    """For a job whose work outlasts the token that it sends as the bearer."""
    if not caller.sign_in or caller.sign_in.digest:
        raise invalid(None, "Only a job's identity token can be exchanged.")
    signed_in = await sign_ins.begin(caller.sign_in.identity)
    caller.is_recorded = True
    return JsonResponse(signed_in)


@router.delete("/v1/sign-in")
async def sign_out(caller: AnyRole) -> JsonResponse[SignedOut]:
    """Ends the sign-in whose key is the bearer. Its tasks and links go on."""
    if not caller.sign_in or not (digest := caller.sign_in.digest):
        raise invalid(None, "This credential is not from a sign-in, so there is nothing to end.")

    def end(tx: Transaction) -> None:
        stored.remove(tx, [digest])
        caller.append(tx)

    await caller.db.erase(end)
    return JsonResponse({"status": "signed_out"})
