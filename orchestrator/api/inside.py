"""A terminal, a command or a port of a sandbox."""

from fastapi import APIRouter, Depends

from orchestrator.api.queries import refuse_unknown
from orchestrator.api.routing import Route

router = APIRouter(tags=["inside"], dependencies=[Depends(refuse_unknown)], route_class=Route)
