"""A tenant's users."""

from fastapi import APIRouter, Depends

from orchestrator.api.queries import refuse_unknown
from orchestrator.api.routing import Route

router = APIRouter(tags=["users"], dependencies=[Depends(refuse_unknown)], route_class=Route)
