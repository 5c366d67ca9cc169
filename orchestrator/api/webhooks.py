"""Webhook endpoints, on the routes that OpenAI's SDK calls, and their deliveries."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from orchestrator.api import uses
from orchestrator.api.bodies import JsonBody, JsonResponse, Takes
from orchestrator.api.callers import MayWork
from orchestrator.api.listings import JsonStream, page_of
from orchestrator.api.queries import refuse_unknown
from orchestrator.api.routing import Route
from orchestrator.gateway.addresses import endpoint
from orchestrator.protocol.answers.common import Deleted
from orchestrator.protocol.answers.webhooks import (
    EVENT_TYPES,
    Delivery,
    DeliveryPage,
    DeliveryState,
    EventType,
    EventTypeList,
    Webhook,
    WebhookPage,
    WebhookTest,
    WebhookWithSecret,
)
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.validation import web_url
from orchestrator.store import deliveries, webhooks
from orchestrator.store.database import Transaction
from orchestrator.webhooks.endpoints import Endpoints, delivery_view
from orchestrator.webhooks.sender import CLAIM_TIMEOUTS

router = APIRouter(tags=["webhooks"], dependencies=[Depends(refuse_unknown)], route_class=Route)

ALL, ONE = "/v1/webhook_endpoints", "/v1/webhook_endpoints/{webhook_id}"


def _url(url: str) -> str:
    endpoint(web_url(url, "it may hold no user name or password"))
    return url


async def _endpoints(settings: uses.Settings, store: uses.Store, keyring: uses.Keyring) -> Endpoints:
    return Endpoints(settings, store, keyring)


UsesEndpoints = Annotated[Endpoints, Depends(_endpoints)]
After = Annotated[str, Query(pattern=r"^[A-Za-z0-9_]{0,64}$")]
Limit = Annotated[int, Query(ge=1, le=100)]
Url = Annotated[str, Field(max_length=2000), AfterValidator(_url)]
Name = Annotated[str, Field(max_length=200, pattern=r"^[^\x00-\x1f\x7f]*$")]
Event = Annotated[EventType, BeforeValidator(lambda text: text.strip().lower() if isinstance(text, str) else text)]
Events = Annotated[list[Event], Field(min_length=1, max_length=100), AfterValidator(lambda given: sorted(set(given)))]


class _Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", str_strip_whitespace=True)


class WebhookCreate(_Body):
    url: Url
    name: Name = ""
    event_types: Events = sorted(EVENT_TYPES)


class WebhookUpdate(_Body):
    url: Url | None = Field(default=None, description="The endpoint then lasts as long as the caller's key.")
    name: Name | None = None
    event_types: Events | None = None


class WebhookRotation(_Body):
    keep_old_secret_active_for_24_hours: bool = False


class WebhookTrial(_Body):
    event_type: Event = "response.completed"


@router.get("/v1/webhook_event_types")
async def list_webhook_event_types(caller: MayWork) -> JsonResponse[EventTypeList]:
    return JsonResponse({"object": "list", "data": list(EVENT_TYPES)})


@router.post(ALL)
async def create_webhook(
    caller: MayWork, endpoints: UsesEndpoints, body: Annotated[JsonBody[WebhookCreate], Depends(Takes(WebhookCreate))]
) -> JsonResponse[WebhookWithSecret]:
    """An admin's hears of the whole tenant, and a member's of what they may see."""
    async with body.read(caller) as given:
        return JsonResponse(await caller.db.write(partial(endpoints.create, action=caller, **dict(given))))


@router.get(ALL)
async def list_webhooks(
    caller: MayWork, endpoints: UsesEndpoints, after: After = "", limit: Limit = 20
) -> JsonStream[WebhookPage]:
    """Oldest first."""

    def page(tx: Transaction) -> WebhookPage:
        data, rest = page_of(webhooks.page(tx, caller.reach, after, limit + 1), limit, partial(endpoints.view, tx))
        return {**rest, "data": data}

    return JsonStream.of(caller, page)


@router.get(ONE)
async def read_webhook(caller: MayWork, endpoints: UsesEndpoints, webhook_id: str) -> JsonStream[Webhook]:
    return JsonStream.of(caller, lambda tx: endpoints.view(tx, webhooks.find(tx, caller.reach, webhook_id)))


@router.post(ONE)
async def update_webhook(
    caller: MayWork,
    endpoints: UsesEndpoints,
    webhook_id: str,
    body: Annotated[JsonBody[WebhookUpdate], Depends(Takes(WebhookUpdate))],
) -> JsonResponse[Webhook]:
    """Calls that are pending go to the new URL."""
    async with body.read(caller) as given:
        return JsonResponse(await caller.db.write(lambda tx: endpoints.change(tx, caller, webhook_id, **dict(given))))


@router.delete(ONE)
async def delete_webhook(caller: MayWork, endpoints: UsesEndpoints, webhook_id: str) -> JsonResponse[Deleted]:
    """With its deliveries, sent or not."""
    await caller.db.erase(lambda tx: endpoints.remove(tx, caller, webhook_id))
    await deliveries.forget(caller.db, deliveries.of_endpoint(webhook_id))
    return JsonResponse({"id": webhook_id, "object": "webhook_endpoint.deleted", "deleted": True})


@router.post(f"{ONE}/rotate_secret")
async def rotate_webhook_secret(
    caller: MayWork,
    endpoints: UsesEndpoints,
    webhook_id: str,
    body: Annotated[JsonBody[WebhookRotation], Depends(Takes(WebhookRotation, optional=True))],
) -> JsonResponse[WebhookWithSecret]:
    async with body.read(caller) as given:
        keeps_old = given.keep_old_secret_active_for_24_hours
    return JsonResponse(await caller.db.erase(lambda tx: endpoints.rotate(tx, caller, webhook_id, keeps_old=keeps_old)))


@router.post(f"{ONE}/test")
async def try_webhook(
    caller: MayWork,
    settings: uses.Settings,
    store: uses.Store,
    webhook_id: str,
    body: Annotated[JsonBody[WebhookTrial], Depends(Takes(WebhookTrial, optional=True))],
) -> JsonResponse[WebhookTest]:
    """Sends a sample event as any other, but only once, and waits for the outcome."""

    def owe(tx: Transaction) -> str:
        webhook = webhooks.find(tx, caller.reach, webhook_id)
        caller.object_id = webhook.id
        return deliveries.owe_test(tx, store.signals, webhook, event_type)

    async with body.read(caller) as given:
        event_type = given.event_type
    test_id, row = await store.db.write(owe), None
    with store.signals.alarm(test_id) as finished, suppress(TimeoutError):
        async with asyncio.timeout(CLAIM_TIMEOUTS * settings.webhooks.timeout_seconds):
            while (row := await caller.read(lambda tx: deliveries.get(tx, test_id))) and row.state == "pending":
                await finished.wait()
    await deliveries.forget(store.db, deliveries.with_id(test_id))
    if not (row and row.status_code):
        reason = row.failures[-1]["reason"] if row and row.failures else "The test could not be sent in time."
        raise UhpError("fumehood_webhook_failed", reason)
    return JsonResponse(
        {
            "object": "webhook_endpoint.test",
            "webhook_endpoint_id": webhook_id,
            "event_type": event_type,
            "status_code": row.status_code,
            "success": True,
        }
    )


@router.get(f"{ONE}/deliveries")
async def list_webhook_deliveries(
    caller: MayWork, webhook_id: str, state: DeliveryState | None = None, after: After = "", limit: Limit = 20
) -> JsonStream[DeliveryPage]:
    """Newest first."""

    def page(tx: Transaction) -> DeliveryPage:
        found = deliveries.page(tx, webhooks.find(tx, caller.reach, webhook_id), state, after, limit + 1)
        data, rest = page_of(found, limit, delivery_view)
        return {**rest, "data": data}

    return JsonStream.of(caller, page)


@router.post(f"{ONE}/deliveries/{{delivery_id}}/resend")
async def resend_webhook_delivery(
    caller: MayWork, store: uses.Store, webhook_id: str, delivery_id: str
) -> JsonResponse[Delivery]:
    """It is due at once, with the same id, and is retried as a new one is."""

    def owe(tx: Transaction) -> Delivery:
        row = deliveries.find(tx, webhooks.find(tx, caller.reach, webhook_id), delivery_id)
        deliveries.owe_again(tx, store.signals, row)
        caller.append(tx, row.id, endpoint=webhook_id)
        return delivery_view(row)

    return JsonResponse(await store.db.write(owe))
