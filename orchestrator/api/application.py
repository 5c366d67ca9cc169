"""The routes, put together."""

from fastapi import FastAPI

from orchestrator.api import audit, discovery, files, harnesses, health, pages, responses, sessions, shares
from orchestrator.api.context import Parts
from orchestrator.api.envelope import Envelope, handle_errors

ROUTERS = tuple(
    module.router for module in (responses, discovery, harnesses, sessions, files, shares, audit, health, pages)
)


def create_api(parts: Parts) -> FastAPI:
    settings = parts.services.settings
    app = FastAPI(title="Fumehood", version=discovery.SOFTWARE_VERSION, openapi_url=None, redirect_slashes=False)
    app.state.parts = parts
    app.state.readiness = health.Readiness(parts)
    for router in ROUTERS:
        app.include_router(router, prefix=settings.base_path)
    if settings.base_path:
        app.add_api_route(settings.base_path, pages.add_slash, include_in_schema=False)
    handle_errors(app)
    app.add_middleware(Envelope, secure=bool(settings.tls_cert) or settings.plain_http_behind == "tls-proxy")
    return app
