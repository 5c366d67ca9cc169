"""A message to a running task, from sending it to its fate, across dropped connections."""

import time
import uuid
from typing import Any

import httpx

from orchestrator.cli.client.connection import Api, Json, Refused, v1
from orchestrator.cli.client.following import GIVE_UP_SECONDS, RETRY_SECONDS
from orchestrator.cli.terminal import Failure

LOOK_SECONDS = 0.5


def send(api: Api, target: str, text: str) -> Json:
    """To a response, or to the running task of a session."""
    api.require("fumehood_steering", "take messages to running tasks")
    response_id = target if target.startswith("resp_") else _running_in(api, target)
    path, headers = v1("responses", response_id, "steers"), {"idempotency-key": str(uuid.uuid4())}
    return _insist(api, "POST", path, json={"input": text}, headers=headers)


def fate(api: Api, record: Json) -> Json:
    while record["state"] == "waiting":
        time.sleep(LOOK_SECONDS)
        record = _insist(api, "GET", v1("responses", record["response_id"], "steers", record["id"]))
    return record


def advice(target: str) -> str:
    session = "SESSION" if target.startswith("resp_") else target
    return f"Send it as the next task, with `fumehood run --session {session}`."


def _running_in(api: Api, session: str) -> str:
    turns = api.call("GET", v1("sessions", session, "turns"))["turns"]
    if turns and turns[-1]["status"] == "in_progress":
        return str(turns[-1]["id"])
    if api.call("GET", v1("sessions", session))["status"] == "in_progress":
        raise Failure("The session does not list its running task, as with `store: false`. Give the response's id.")
    raise Failure(f"The session has no running task to steer. {advice(session)}")


def _insist(api: Api, method: str, path: str, **options: Any) -> Json:
    give_up_at = time.monotonic() + GIVE_UP_SECONDS
    while True:
        try:
            return api.call(method, path, **options)
        except (httpx.TransportError, Refused) as error:
            # A rate limit passes, but a full quota refuses the message itself.
            passing = (502, 503, 504, 429) if method == "GET" else (502, 503, 504)
            if (isinstance(error, Refused) and error.status not in passing) or time.monotonic() > give_up_at:
                raise
        time.sleep(RETRY_SECONDS)
