"""Webhook endpoints, in OpenAI's form, and the calls that are made to them."""

from typing import Annotated, Literal, get_args

from pydantic import Field
from typing_extensions import TypedDict

from orchestrator.protocol.answers.common import Page, Seconds

EventType = Literal[
    "response.completed",
    "response.incomplete",
    "response.failed",
    "response.cancelled",
    "fumehood_question.asked",
    "fumehood_approval.requested",
]
EVENT_TYPES: tuple[EventType, ...] = get_args(EventType)
DeliveryState = Literal["pending", "delivered", "failed"]


class EventTypeList(TypedDict):
    object: Literal["list"]
    data: list[EventType]


class Webhook(TypedDict):
    id: str
    object: Literal["webhook_endpoint"]
    name: str
    url: str
    event_types: list[str]
    signing_secret_hint: str
    created_at: Seconds
    updated_at: Seconds
    fumehood_user: Annotated[str | None, Field(description="It hears of what they may see. If null, of the tenant.")]
    fumehood_key_id: Annotated[str | None, Field(description="It lasts as long as this key.")]
    fumehood_problem: Annotated[str | None, Field(description="Why nothing can be sent to it.")]


class WebhookWithSecret(Webhook):
    signing_secret: str


class WebhookPage(Page):
    data: list[Webhook]


class WebhookTest(TypedDict):
    object: Literal["webhook_endpoint.test"]
    webhook_endpoint_id: str
    event_type: EventType
    status_code: int
    success: Annotated[Literal[True], Field(description="The receiver answered, with whatever status.")]


class DeliveryFailure(TypedDict):
    at: Seconds
    reason: str


class Delivery(TypedDict):
    id: Annotated[str, Field(description="The event's `id`, and its `webhook-id` header.")]
    object: Literal["fumehood.webhook_delivery"]
    type: str
    object_id: Annotated[str, Field(description="The event's `data.id`.")]
    state: DeliveryState
    attempts: int
    status_code: Annotated[int | None, Field(description="Of the last attempt, if it was answered.")]
    failures: Annotated[list[DeliveryFailure], Field(description="The latest ones, oldest first.")]
    created_at: Seconds
    next_attempt_at: Seconds | None


class DeliveryPage(Page):
    data: list[Delivery]
