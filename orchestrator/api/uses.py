"""The parts that a route may ask for, as in `store: uses.Store`. `create_api` provides each under its name."""

from typing import Annotated, Any

from fastapi import Depends, Request

from orchestrator.api import callers
from orchestrator.environments import lifecycle
from orchestrator.harnesses import catalog, registry
from orchestrator.memories import service
from orchestrator.pool import pool
from orchestrator.sessions import claims, eraser
from orchestrator.settings import server
from orchestrator.sign_in import sign_ins
from orchestrator.store import blobs, site
from orchestrator.tenants import keyring, metrics
from orchestrator.turns import admission, runner


def _provided(name: str) -> Any:
    async def provide(request: Request) -> object:  # FastAPI would send a plain function to a thread.
        return getattr(request.app.state, name)

    return Depends(provide)


Admission = Annotated[admission.Admission, _provided("admission")]
Blobs = Annotated[blobs.Blobs, _provided("blobs")]
Catalog = Annotated[catalog.Catalog, _provided("catalog")]
Claims = Annotated[claims.Claims, _provided("claims")]
Doors = Annotated[callers.Doors, _provided("doors")]
Environments = Annotated[lifecycle.Environments, _provided("environments")]
Eraser = Annotated[eraser.Eraser, _provided("eraser")]
Harnesses = Annotated[registry.Harnesses, _provided("harnesses")]
Keyring = Annotated[keyring.Keyring, _provided("keyring")]
Memories = Annotated[service.Memories, _provided("memories")]
Metrics = Annotated[metrics.Metrics, _provided("metrics")]
Pool = Annotated[pool.Pool, _provided("pool")]
Runner = Annotated[runner.Runner, _provided("runner")]
Settings = Annotated[server.Settings, _provided("settings")]
SignIns = Annotated[sign_ins.SignIns, _provided("sign_ins")]
Store = Annotated[site.Store, _provided("store")]
