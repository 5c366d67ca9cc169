"""Validation against a client's JSON schema.

No rule about a schema's shape bounds what validating costs. So it runs in a process of its own, with limits on its CPU
time and memory, and a tenant has at most two such processes: one for new schemas, and one for answers.
"""

import asyncio
import json
import subprocess
import sys
from pathlib import Path
from weakref import WeakValueDictionary

from orchestrator.protocol.errors import too_large
from orchestrator.protocol.formats import schema_of
from orchestrator.protocol.validation import invalid
from orchestrator.settings.limits import Limits
from orchestrator.turns.plan import Json

PARAM = "text.format.schema"
# The limit is on CPU time, so that a busy machine refuses nothing that an idle one takes. This is only a backstop.
WALL_SECONDS_PER_CPU_SECOND = 30
_PROGRAM = (sys.executable, "-P", str(Path(__file__).with_name("validator.py")))
_lanes: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()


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
    loop = asyncio.get_running_loop()
    lane = _lanes.setdefault((loop, tenant, bool(answer)), asyncio.Lock())
    await lane.acquire()
    running = loop.run_in_executor(None, _run, limits.schema_seconds, schema_of(wanted), answer)
    running.add_done_callback(lambda _: lane.release())  # Not sooner: a cancel does not end the process.
    if (found := await asyncio.shield(running)) is None:
        raise TooCostly(
            f"takes too much memory or more than {limits.schema_seconds} s to check (limits.schema_seconds)"
        )
    return found


def _run(seconds: int, schema: Json, answer: str) -> list[Json] | None:
    given, timeout = f"{json.dumps(schema)}\n{answer}".encode(), seconds * WALL_SECONDS_PER_CPU_SECOND
    try:
        done = subprocess.run([*_PROGRAM, str(seconds)], input=given, capture_output=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return None
    if done.returncode < 0 or b"MemoryError" in done.stderr:
        return None
    done.check_returncode()
    found: list[Json] = json.loads(done.stdout)
    return found
