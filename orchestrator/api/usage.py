"""What has been spent."""

from fastapi import APIRouter, Depends

from orchestrator.api.queries import refuse_unknown
from orchestrator.api.routing import Route

router = APIRouter(tags=["usage"], dependencies=[Depends(refuse_unknown)], route_class=Route)
