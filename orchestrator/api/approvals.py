"""Requests that wait for a person's decision."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query
from pydantic import BaseModel, ConfigDict, Field

from orchestrator.api import uses
from orchestrator.api.bodies import JsonBody, Takes
from orchestrator.api.callers import MayDecide
from orchestrator.api.listings import Cursor, JsonStream, cursor_of, each, place_of, read
from orchestrator.api.queries import refuse_unknown
from orchestrator.api.routing import Route
from orchestrator.approvals import life, views
from orchestrator.approvals.ledger import Ledger
from orchestrator.protocol.answers.approvals import Approval, ApprovalList
from orchestrator.settings.people import UserName
from orchestrator.store import approvals
from orchestrator.store.database import Transaction

router = APIRouter(
    prefix="/v1/approvals", tags=["approvals"], dependencies=[Depends(refuse_unknown)], route_class=Route
)

MAX_REASON = 2000
_STATES: dict[str, tuple[str, ...]] = {"approved": (life.State.APPROVED, *life.USED), "all": ()}
Id = Annotated[str, Query(pattern=r"^[A-Za-z0-9_]{0,64}$")]


class Decision(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", str_strip_whitespace=True)

    decision: Literal["approve", "deny"]
    request_hash: str = Field(max_length=64, description="Of the request that you have read.")
    reason: Annotated[str, Field(max_length=MAX_REASON, pattern=r"^[^\x00]*$")] | None = Field(
        default=None, description="The agent is told that of a denial."
    )


@router.get("")
async def list_approvals(
    caller: MayDecide,
    state: Literal["pending", "approved", "denied", "expired", "voided", "all"] = "pending",
    session: Id = "",
    response: Id = "",
    user: Annotated[UserName | None, Query(description="Who sent the task.")] = None,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
    cursor: Cursor = "",
) -> JsonStream[ApprovalList]:
    """Newest first."""
    wanted = approvals.Filter(_STATES.get(state, (state,)), session, response, user or "")

    def load(tx: Transaction, approval_id: str) -> list[Approval]:
        return [views.record(row)] if (row := approvals.get_if_within(tx, caller.reach, approval_id)) else []

    def page() -> ApprovalList:
        found = read(caller, lambda tx: approvals.listing(tx, caller.reach, wanted, place_of(cursor), limit + 1))
        return {
            "object": "list",
            "data": each(caller, [id for _, id in found[:limit]], load),
            "next_cursor": cursor_of(found[limit - 1] if len(found) > limit else None),
        }

    return JsonStream(caller, page)


@router.get("/{approval_id}")
async def read_approval(caller: MayDecide, approval_id: str) -> JsonStream[Approval]:
    return JsonStream.of(caller, lambda tx: views.record(approvals.find(tx, caller.reach, approval_id)))


@router.post("/{approval_id}/decision")
async def decide_approval(
    caller: MayDecide,
    store: uses.Store,
    approval_id: str,
    body: Annotated[JsonBody[Decision], Depends(Takes(Decision))],
) -> JsonStream[Approval]:
    """It runs nothing itself: the task that waits goes on. Sending it again changes nothing."""
    await caller.read(lambda tx: approvals.find(tx, caller.reach, approval_id))
    async with body.read(caller) as given:
        ledger, approves = Ledger(store, caller.audit), given.decision == "approve"
        row = await store.db.write(
            lambda tx: ledger.decide(tx, caller, approval_id, given.request_hash.lower(), approves, given.reason or "")
        )
    return JsonStream(caller, lambda: views.record(row))
