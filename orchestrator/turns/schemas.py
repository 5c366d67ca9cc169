"""Validation against a client's JSON schema.

No rule about a schema's shape bounds what validating costs. So it runs in a process of its own, with limits on its CPU
time and memory, and a tenant has at most two such processes: one for new schemas, and one for answers.
"""

import json

from orchestrator.protocol.errors import too_large
from orchestrator.protocol.formats import schema_of
from orchestrator.protocol.validation import invalid
from orchestrator.settings.limits import Limits
from orchestrator.turns.plan import Json
from orchestrator.workers import lanes
from orchestrator.workers.threads import compute

PARAM = "text.format.schema"
_WORKER = lanes.Worker("orchestrator.workers.validator")


class TooCostly(Exception):
    """The message is a clause that follows the name of what was to be checked."""


async def require_usable(limits: Limits, tenant: str, wanted: Json | None) -> None:
    if not wanted or "schema" not in wanted:
        return
    if len(json.dumps(wanted, ensure_ascii=False).encode()) > limits.schema_bytes:
        raise too_large("A task's schema", limits.schema_bytes, "schema_bytes", PARAM)
    try:
        faults = await violations(limits, tenant, wanted, "")
    except TooCostly as error:
        raise invalid(PARAM, f"The schema {error}.") from None
    for fault in faults:
        place = f" at {fault['path']}" if fault["path"] else ""
        raise invalid(PARAM, f"The schema is not valid{place}: {fault['message'].rstrip('.')}.")


async def violations(limits: Limits, tenant: str, wanted: Json, answer: str) -> list[Json]:
    """`answer` is JSON. With none, the violations are the schema's own. Raises `TooCostly`."""
    seconds = limits.schema_seconds
    job = await compute(len(answer), lambda: f"{json.dumps(schema_of(wanted))}\n{answer}".encode())
    try:
        found: list[Json] = json.loads(await _WORKER.run((tenant, bool(answer)), seconds, job))
    except lanes.TooCostly:
        raise TooCostly(f"takes too much memory or more than {seconds} s to check (limits.schema_seconds)") from None
    return found
