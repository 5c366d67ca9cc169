"""The server's parts. Only `create_api` sees them all: a route names those that it needs, from `uses.py`."""

from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.environments.lifecycle import Environments
from orchestrator.harnesses.catalog import Catalog
from orchestrator.harnesses.registry import Harnesses
from orchestrator.memories.service import Memories
from orchestrator.pool.pool import Pool
from orchestrator.sandbox.engine import Engine
from orchestrator.sessions.claims import Claims
from orchestrator.sessions.eraser import Eraser
from orchestrator.settings.server import Settings
from orchestrator.sign_in.sign_ins import SignIns
from orchestrator.store.site import Store
from orchestrator.tenants.audit import Audit
from orchestrator.tenants.budgets import Account
from orchestrator.tenants.keyring import Keyring
from orchestrator.tenants.metrics import Metrics
from orchestrator.turns.admission import Admission
from orchestrator.turns.runner import Runner


@dataclass(frozen=True)
class Parts:
    settings: Settings
    store: Store
    engine: Engine
    audit: Audit
    accounts: Mapping[str, Account]
    keyring: Keyring
    sign_ins: SignIns
    metrics: Metrics
    catalog: Catalog
    harnesses: Harnesses
    pool: Pool
    runner: Runner
    claims: Claims
    eraser: Eraser
    admission: Admission
    environments: Environments
    memories: Memories
