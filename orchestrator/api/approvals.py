"""Requests that wait for a person's decision."""

from fastapi import APIRouter, Depends

from orchestrator.api.queries import refuse_unknown
from orchestrator.api.routing import Route

router = APIRouter(tags=["approvals"], dependencies=[Depends(refuse_unknown)], route_class=Route)
