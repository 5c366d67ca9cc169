"""Prometheus metrics. They span all tenants, so they have a key of their own."""

import hmac
from typing import Annotated

from fastapi import APIRouter, Depends
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import (
    generate_latest,
)
from starlette.responses import PlainTextResponse

from orchestrator.api import uses
from orchestrator.pool.states import RESTING, State
from orchestrator.protocol.errors import UhpError

router = APIRouter(tags=["monitoring"])

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_STATES = {"warm": (State.WARM,), "busy": (State.BUSY,), "idle": RESTING}
_scraper = HTTPBearer(scheme_name="MetricsKey", description="The setting `metrics_key`.", auto_error=False)


@router.get("/metrics")
async def read_metrics(
    settings: uses.Settings,
    metrics: uses.Metrics,
    pool: uses.Pool,
    runner: uses.Runner,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_scraper)],
) -> PlainTextResponse:
    """In Prometheus's text format. 404 unless `metrics_key` is set."""
    key = settings.metrics_key
    if key is None:
        raise UhpError("fumehood_not_found", "Metrics are off: set metrics_key.")
    if bearer is None:
        raise UhpError("missing_credential", "Send the metrics key in the header Authorization: Bearer.")
    if not hmac.compare_digest(bearer.credentials.strip().encode(), key.get_secret_value().encode()):
        raise UhpError("invalid_credential", "That is not the metrics key.")
    sandboxes = {label: len(pool.among(*states)) for label, states in _STATES.items()}
    metrics.measure(len(runner.journals), pool.capacity.slots, sandboxes)
    metrics.queued.set(len(runner.queued))
    return PlainTextResponse(generate_latest(metrics.registry), media_type=MEDIA_TYPE)
