"""A message to a running task, from sending it to its fate, across dropped connections."""

import time
import uuid
from typing import Any

import httpx

from orchestrator.cli.client.connection import Api, Json, Refused, v1
from orchestrator.cli.client.following import GIVE_UP_SECONDS, RETRY_SECONDS
from orchestrator.cli.terminal import Failure

LOOK_SECONDS = 0.5


def send(api: Api, session: str, text: str) -> Json:
    api.require("fumehood_steering", "take messages to running tasks")
    turns = api.call("GET", v1("sessions", session, "turns"))["turns"]
    if not turns or turns[-1]["status"] != "in_progress":
        raise Failure(f"The session has no running task to steer. {advice(session)}")
    path, headers = v1("responses", turns[-1]["id"], "steers"), {"idempotency-key": str(uuid.uuid4())}
    return _insist(api, "POST", path, json={"input": text}, headers=headers)


def fate(api: Api, record: Json) -> Json:
    while record["state"] == "waiting":
        time.sleep(LOOK_SECONDS)
        record = _insist(api, "GET", v1("responses", record["response_id"], "steers", record["id"]))
    return record


def advice(session: str) -> str:
    return f"Send it as the next task, with `fumehood run --session {session}`."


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
