"""Signing in through an identity provider."""

from fastapi import APIRouter, Depends

from orchestrator.api.queries import refuse_unknown
from orchestrator.api.routing import Route

router = APIRouter(tags=["sign-in"], dependencies=[Depends(refuse_unknown)], route_class=Route)
