"""Webhooks and their deliveries."""

from fastapi import APIRouter, Depends

from orchestrator.api.queries import refuse_unknown
from orchestrator.api.routing import Route

router = APIRouter(tags=["webhooks"], dependencies=[Depends(refuse_unknown)], route_class=Route)
