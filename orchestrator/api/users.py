"""A tenant's users and keys. Only the operator makes keys, so an admin cannot become someone else."""

from fastapi import APIRouter, Depends

from orchestrator.api.bodies import JsonResponse
from orchestrator.api.callers import AnyRole, Caller, MayManage
from orchestrator.api.listings import JsonStream, PageSize, page_of
from orchestrator.api.queries import refuse_unknown
from orchestrator.api.routing import Route
from orchestrator.protocol.answers.people import Identity, Key, KeyPage, User, UserPage
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.validation import invalid
from orchestrator.store import keys as stored_keys
from orchestrator.store import users as stored_users
from orchestrator.store.database import Transaction
from orchestrator.store.tables import KeyRow, UserRow
from orchestrator.tenants import keys, users
from orchestrator.tenants.actors import Right

router = APIRouter(tags=["users"], dependencies=[Depends(refuse_unknown)], route_class=Route)


@router.get("/v1/me")
async def read_identity(caller: AnyRole) -> JsonResponse[Identity]:
    return JsonResponse(
        {
            "object": "fumehood.caller",
            "tenant": caller.tenant,
            "user": caller.user,
            "role": caller.actor.role,
            "key_id": caller.key_id,
            "rights": [right.name.lower() for right in Right if caller.actor.may(right)],
        }
    )


@router.get("/v1/users")
async def list_users(caller: MayManage, after: str = "", limit: PageSize = 100) -> JsonStream[UserPage]:
    """By name, which is a user's id."""

    def page(tx: Transaction) -> UserPage:
        data, rest = page_of(stored_users.page(tx, caller.tenant, after, limit + 1), limit, _user_json)
        return {**rest, "data": data}

    return JsonStream.of(caller, page)


@router.post("/v1/users/{user:path}/disable")
async def disable_user(caller: MayManage, user: str) -> JsonResponse[User]:
    """Refuses their keys and sign-ins, and ends their streams, tasks and links."""
    return await _set_disabled(caller, user, disabled=True)


@router.post("/v1/users/{user:path}/enable")
async def enable_user(caller: MayManage, user: str) -> JsonResponse[User]:
    return await _set_disabled(caller, user, disabled=False)


@router.get("/v1/keys")
async def list_keys(caller: MayManage, user: str = "", after: str = "", limit: PageSize = 100) -> JsonStream[KeyPage]:
    """By id, and without their values."""

    def page(tx: Transaction) -> KeyPage:
        name = users.find(tx, caller.tenant, user).name if user else None
        data, rest = page_of(stored_keys.page(tx, caller.tenant, name, after, limit + 1), limit, _key_json)
        return {**rest, "data": data}

    return JsonStream.of(caller, page)


@router.delete("/v1/keys/{key_id}")
async def revoke_key(caller: MayManage, key_id: str) -> JsonResponse[Key]:
    """Refuses it, and ends its streams, tasks and links."""

    def revoke(tx: Transaction) -> Key:
        if not (row := stored_keys.get(tx, key_id)) or row.tenant != caller.tenant:
            raise UhpError("fumehood_not_found", "There is no such key.")
        keys.revoke(tx, caller.recorder, row)
        caller.append(tx, row.id)
        return _key_json(row)

    return JsonResponse(await caller.db.erase(revoke))


async def _set_disabled(caller: Caller, name: str, *, disabled: bool) -> JsonResponse[User]:
    def change(tx: Transaction) -> User:
        row = users.find(tx, caller.tenant, name)
        if disabled and row.name == caller.user:
            raise invalid("user", "You cannot disable yourself.")
        users.set_disabled(tx, caller.recorder, row, disabled=disabled)
        caller.append(tx, row.name)
        return _user_json(row)

    return JsonResponse(await caller.db.erase(change))


def _user_json(row: UserRow) -> User:
    return {"id": row.name, "object": "fumehood.user", "created_at": row.created_at, "disabled_at": row.disabled_at}


def _key_json(row: KeyRow) -> Key:
    return {
        "id": row.id,
        "object": "fumehood.key",
        "name": row.name,
        "user": row.user,
        "role": row.role,
        "created_at": row.created_at,
        "expires_at": row.expires_at,
        "revoked_at": row.revoked_at,
        "successor": row.successor,
    }
