"""Chat Completions, as a view of a turn."""

from fastapi import APIRouter

from orchestrator.api.routing import Route

router = APIRouter(tags=["chat"], route_class=Route)
