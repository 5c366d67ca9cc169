"""A provider that is busy, refuses things or stops early. The turn ends in the same way on every base."""

import base64
import json
from collections.abc import Callable

from orchestrator.checks.subject import Json, Subject, Unsupported, expect, items, message, text

# The header of a PNG, and nothing that could be drawn.
_BROKEN_PNG = base64.b64decode("iVBORw0KGgoAAAANSUhEUgAAACAAAAAgAQAAAABbAUdZ") + b"not an image" * 8
_LONG_NAME = "a-server-with-a-name-that-is-far-too-long-for-the-names-of-its-tools-to-fit-" * 2


def _failed(response: Json, reason: str, words: str = "") -> None:
    error = response["error"]
    is_right = error["code"] == "provider_error" and error["detail"] == {"reason": reason} and words in error["message"]
    expect(is_right, f"the error is {error}")


def _answers(response: Json, wanted: str) -> None:
    expect(text(response).strip() == wanted, f"the answer is {text(response)!r}, not {wanted!r}")


def _refused_key(subject: Subject) -> None:
    _failed(subject.run("fail 401", "failed"), "not_allowed", "401")


def _rate_limit(subject: Subject) -> None:
    response = subject.run("fail 429 1 after 1\nsay came through")
    _answers(response, "came through")
    waits = [(wait["status"], "429" in wait["message"]) for wait in items(response, "fumehood_wait")]
    expect(waits == [("completed", True)], f"the waits shown are {waits}")
    _answers(subject.run("fail stream 1\nsay came through again"), "came through again")


def _empty_reply(subject: Subject) -> None:
    response = subject.run("empty", "failed")
    _failed(response, "empty_reply")
    _answers(response, "")


def _filtered_reply(subject: Subject) -> None:
    response = subject.run("say up to here\nstop filter", "incomplete")
    expect(response["incomplete_details"] == {"reason": "content_filter"}, f"it ended {response['incomplete_details']}")
    _answers(response, "up to here")
    expect(response["usage"]["output_tokens"] == 3, f"the model was asked again: {response['usage']}")


def _early_stop(subject: Subject) -> None:
    response = subject.run("say out of room\nstop length", "incomplete")
    expect(response["incomplete_details"] == {"reason": "max_output_tokens"}, f"it ended {response}")
    _answers(response, "out of room")
    response = subject.run("say cut short\nstop other", "failed")
    _failed(response, "stopped", "stopped early")
    _answers(response, "cut short")


def _refused_image(subject: Subject) -> None:
    if "images" in subject.profile.unsupported:
        raise Unsupported
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{base64.b64encode(_BROKEN_PNG).decode()}"}
    first = subject.says(message(image, {"type": "input_text", "text": "say looked"}), "looked")
    later = subject.says("say went on", "went on")
    told = [[(each["kind"], each["response_id"]) for each in _left_out(turn)] for turn in (first, later)]
    expect(told == [[("image", first["id"])]] * 2, f"the client was told {told}")


def _left_out(response: Json) -> list[Json]:
    return list(response["metadata"].get("fumehood_left_out", ()))


def _refused_field(subject: Subject) -> None:
    """With a tool whose full name no provider takes, since both need a CLI of their own."""
    server = {"name": _LONG_NAME, "url": subject.mcp_url}
    has_mcp = "remote_mcp" not in subject.profile.unsupported
    body = {"base": subject.base, "default_model": "mistral-scripted", "mcp_servers": [server] * has_mcp}
    harness = subject.request("POST", "/v1/harnesses", body)["id"]
    with subject.new_session():
        subject.says("say taken", "taken", metadata={"harness_id": harness})
        offered = text(subject.run("show tools", metadata={"harness_id": harness})).split()
        for name in [name for name in offered if "mirror" in name][:1]:
            done = subject.run(f'call {name} {{"text": "stressed"}}', metadata={"harness_id": harness})
            expect("desserts" in json.dumps(items(done, "function_call_output")), f"{name} gave {text(done)!r}")
            return
    expect(not has_mcp, f"the server's tool is not among {offered}")


BEHAVIOURS: dict[str, Callable[[Subject], None]] = {
    "rate limit": _rate_limit,
    "refused image": _refused_image,
    "empty reply": _empty_reply,
    "filtered reply": _filtered_reply,
    "early stop": _early_stop,
    "provider 401": _refused_key,
    "strict provider": _refused_field,
}
