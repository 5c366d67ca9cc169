"""The Response object, and the ways in which a turn can end."""

from typing import Any, Literal

from pydantic import BaseModel

from orchestrator.protocol.assembler import message_text

Json = dict[str, Any]

# Keys of `metadata` that the server sets. A client cannot pose as the server by sending them.
OWN_METADATA = (
    "session_id",
    "ignored_fields",
    "branched_from",
    "environment_version",
    "voided_input_requests",
    "requested_model",
    "model_fallback",
    "model_fallback_reason",
)


class Ending(BaseModel, frozen=True):
    status: Literal["completed", "incomplete", "failed", "cancelled"]
    reason: str = ""  # An incomplete turn's reason, or a failed one's code.
    message: str = ""
    detail: Json | None = None

    @property
    def event(self) -> str:
        return "failed" if self.status == "cancelled" else self.status

    @property
    def is_interruption(self) -> bool:
        return (self.detail or {}).get("reason") == "interrupted"

    def fields(self) -> Json:
        error = {"type": "harness_error", "code": self.reason, "message": self.message, "param": None}
        return {
            "status": self.status,
            "error": error | {"detail": self.detail} if self.status == "failed" else None,
            "incomplete_details": {"reason": self.reason} if self.status == "incomplete" else None,
        }


COMPLETED = Ending(status="completed")
CANCELLED = Ending(status="cancelled")


def incomplete(reason: str, limit: str = "") -> Ending:
    return Ending(status="incomplete", reason=reason, detail={"limit": limit} if limit else None)


def failed(message: str, code: str = "harness_error", detail: Json | None = None) -> Ending:
    return Ending(status="failed", reason=code, message=message, detail=detail)


def new_response(id: str, created_at: int, model: str, previous_id: str | None, store: bool, metadata: Json) -> Json:
    return {
        "id": id,
        "object": "response",
        "created_at": created_at,
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "previous_response_id": previous_id,
        "model": model,
        "output": [],
        "store": store,
        "usage": None,
        "metadata": metadata,
        # The OpenAI SDK's types require these.
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


def answer_text(response: Json) -> str:
    texts = (message_text(item) for item in response.get("output", ()) if item["type"] == "message")
    return "\n\n".join(filter(None, texts))


def citations_of(response: Json) -> list[Json]:
    messages = (item for item in response.get("output", ()) if item["type"] == "message")
    return [annotation for item in messages for part in item["content"] for annotation in part["annotations"]]
