"""Sharing a session with other users of its tenant."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends
from pydantic import BaseModel, ConfigDict

from orchestrator.api.bodies import JsonBody, JsonResponse, Takes
from orchestrator.api.callers import MayWork
from orchestrator.api.listings import JsonStream, PageSize, page_of
from orchestrator.api.queries import refuse_unknown
from orchestrator.api.routing import Route
from orchestrator.api.sessions import session_for
from orchestrator.protocol.answers.common import Deleted
from orchestrator.protocol.answers.people import Collaborator, CollaboratorPage
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.validation import invalid
from orchestrator.store import shares
from orchestrator.store.database import Transaction
from orchestrator.store.sessions import find_session
from orchestrator.store.tables import CollaboratorRow
from orchestrator.tenants import users

router = APIRouter(
    prefix="/v1/sessions/{session_id}/collaborators",
    tags=["sharing"],
    dependencies=[Depends(refuse_unknown)],
    route_class=Route,
)


class CollaboratorWrite(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    access: Literal["read", "continue"] = "read"


@router.get("")
async def list_collaborators(
    caller: MayWork, session_id: str, after: str = "", limit: PageSize = 100
) -> JsonStream[CollaboratorPage]:
    """By name."""

    def page(tx: Transaction) -> CollaboratorPage:
        data, rest = page_of(shares.collaborators(tx, session_id, after, limit + 1), limit, _collaborator_json)
        return {**rest, "data": data}

    await session_for(caller, session_id)
    return JsonStream.of(caller, page)


@router.put("/{user:path}")
async def add_collaborator(
    caller: MayWork,
    session_id: str,
    user: str,
    body: Annotated[JsonBody[CollaboratorWrite], Depends(Takes(CollaboratorWrite, optional=True))],
) -> JsonResponse[Collaborator]:
    """Also changes the access of one who has some."""

    def add(tx: Transaction) -> Collaborator:
        shares.lock(tx, session_id)
        session, found = find_session(tx, caller.reach, session_id, "own"), users.find(tx, caller.tenant, user)
        if found.name == session.user or found.disabled_at:
            raise invalid("user", "That user is disabled." if found.disabled_at else "That user owns the session.")
        caller.append(tx, found.name, access=wanted.access)
        return _collaborator_json(shares.admit(tx, session, found.name, wanted.access))

    await session_for(caller, session_id, "own")
    async with body.read(caller) as wanted:
        return JsonResponse(await caller.db.write(add))


@router.delete("/{user:path}")
async def remove_collaborator(caller: MayWork, session_id: str, user: str) -> JsonResponse[Deleted]:
    """Ends their streams of the session, and cancels a running task that they have sent to it."""

    def remove(tx: Transaction) -> str:
        shares.lock(tx, session_id)
        if not shares.withdraw(tx, session_id, name := users.find(tx, caller.tenant, user).name):
            raise UhpError("fumehood_not_found", "The session is not shared with that user.")
        caller.append(tx, name)
        return name

    await session_for(caller, session_id, "own")
    return JsonResponse({"id": await caller.db.erase(remove), "object": "fumehood.collaborator", "deleted": True})


def _collaborator_json(row: CollaboratorRow) -> Collaborator:
    return {"id": row.user, "object": "fumehood.collaborator", "access": row.access, "created_at": row.created_at}
