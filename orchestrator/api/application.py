"""The routes, put together."""

import asyncio
from functools import cache

from fastapi import Depends, FastAPI
from starlette.datastructures import State
from starlette.responses import Response

from orchestrator.api import (
    approvals,
    audit,
    chat,
    collaborators,
    discovery,
    environment_files,
    environments,
    files,
    harnesses,
    health,
    inside,
    memories,
    memory_records,
    metrics,
    models,
    openapi,
    pages,
    plugins,
    rendering,
    responses,
    sessions,
    shares,
    sign_in,
    steering,
    transcripts,
    usage,
    users,
    webhooks,
    workspaces,
)
from orchestrator.api.bodies import JsonResponse
from orchestrator.api.callers import Doors
from orchestrator.api.context import Parts
from orchestrator.api.envelope import Envelope, handle_errors
from orchestrator.api.queries import refuse_unknown_of_ours

ROUTERS = tuple(
    module.router
    for module in (
        responses,
        discovery,
        models,
        harnesses,
        plugins,
        sessions,
        transcripts,
        files,
        workspaces,
        shares,
        rendering,
        collaborators,
        environments,
        environment_files,
        memories,
        memory_records,
        chat,
        steering,
        inside,
        webhooks,
        approvals,
        users,
        sign_in,
        usage,
        audit,
        health,
        metrics,
        pages,
    )
)


def create_api(parts: Parts) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False, dependencies=[Depends(refuse_unknown_of_ours)])
    settings, store = parts.settings, parts.store
    doors = Doors(settings, store.db, parts.keyring, parts.sign_ins, parts.audit, parts.accounts)
    # What `uses.py` hands to the routes.
    app.state = State({**vars(parts), "blobs": store.blobs, "doors": doors})
    app.state.readiness = health.Readiness(parts.engine, store)
    for router in ROUTERS:
        app.include_router(router, prefix=settings.base_path)
    if settings.base_path:
        app.add_api_route(settings.base_path, pages.add_slash, include_in_schema=False)
    described = cache(lambda: openapi.document(ROUTERS, settings.base_path))

    @app.get(f"{settings.base_path}/openapi.json")
    async def read_openapi() -> Response:
        return JsonResponse(await asyncio.to_thread(described))

    handle_errors(app)
    secure = bool(settings.tls_cert) or settings.plain_http_behind == "tls-proxy"
    app.add_middleware(Envelope, secure=secure, on_answer=parts.metrics.answered)
    inside.install(app, parts)
    return app
