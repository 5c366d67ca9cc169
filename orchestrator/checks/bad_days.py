"""A provider that is busy, refuses things or stops early. The turn ends in the same way on every base."""

import json
import re
from collections.abc import Callable

from orchestrator.checks import echo_server
from orchestrator.checks.subject import Json, Subject, Unsupported, expect, items, message, text

# 256 pixels by one, which the scripted model refuses. Some CLIs would hold back a damaged image themselves.
THIN_PNG = "iVBORw0KGgoAAAANSUhEUgAAAQAAAAABCAAAAAAUMi+rAAAADElEQVR42mNgGOEAAAEBAAEnSSUUAAAAAElFTkSuQmCC"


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
    answer = text(subject.run("fail midstream 1\nsay one two three four"))
    expect("".join(answer.split()) == "onetwothreefour", f"after an error half-way, the answer is {answer!r}")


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
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{THIN_PNG}"}
    first = subject.says(message(image, {"type": "input_text", "text": "say looked"}), "looked")
    later = subject.says("say went on", "went on")
    told = [[(each["kind"], each["response_id"]) for each in _left_out(turn)] for turn in (first, later)]
    expect(told == [[("image", first["id"])]] * 2, f"the client was told {told}")


def _left_out(response: Json) -> list[Json]:
    return list(response["metadata"].get("fumehood_left_out", ()))


def _refused_field(subject: Subject) -> None:
    _answers(subject.run("say taken", model="mistral-scripted"), "taken")


def _long_tool_name(subject: Subject) -> None:
    """The scripted model refuses a request with a name that its vendor would refuse."""
    subject.needs("remote_mcp")
    offered = re.findall(r"[\w.-]*(?:ledger|quarterly)[\w.-]*", text(subject.run("show tools")))
    # Codex's code mode has no tool of that name, only a function that its one tool can call.
    done = subject.run(f'call {offered[0] if offered else echo_server.LONG_NAME} {{"text": "stressed"}}')
    expect("desserts" in json.dumps(items(done, "function_call_output")), f"among {offered}, it gave {text(done)!r}")


BEHAVIOURS: dict[str, Callable[[Subject], None]] = {
    "long tool name": _long_tool_name,
    "rate limit": _rate_limit,
    "refused image": _refused_image,
    "empty reply": _empty_reply,
    "filtered reply": _filtered_reply,
    "early stop": _early_stop,
    "provider 401": _refused_key,
    "refused field": _refused_field,
}
