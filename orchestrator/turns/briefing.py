"""What the server tells an agent besides the user's own words. No I/O."""

import json

from orchestrator.protocol.formats import schema_of
from orchestrator.sessions.attachments import Attached
from orchestrator.store.tables import ResponseRow
from orchestrator.turns.plan import Json
from sandbox_agent import layout

# Some CLIs keep no trace of that reply, and join its prompt to the next as if they were one.
FILTERED = "The model provider's content filter stopped the last reply. Follow the user's next message."
_WORKSPACE_AFTER_A_CUT = {
    "kept": "The files are as it left them.",
    "checkpoint": "The files are as of the last saved tool step; later changes are gone.",
    "lost": "The files that it had written are gone.",
}
_ONLY_JSON = "A program reads it, so it must hold only the JSON: no other words, and no code fence."


def context(notes: list[str]) -> str:
    return "<fumehood-context>\n{}\n</fumehood-context>".format("\n\n".join(notes)) if notes else ""


def attached(attachments: list[Attached]) -> list[str]:
    paths = [f"- {layout.WORKSPACE}/{file.name}{'/' * file.is_folder}" for file in attachments if not file.media_type]
    return ["\n".join(["The user attached these files:", *paths])] if paths else []


def asked(question: Json) -> str:
    return f"You asked the user: {json.dumps(question['prompt'], ensure_ascii=False)}"


def answered(question: Json, answer: str) -> str:
    if question["kind"] == "secret":
        return (
            f"The user answered: the secret is in the file {secret_path(question['id'])}. "
            "Read it from there in commands, and never print it."
        )
    label = next((option["label"] for option in question.get("options", ()) if option["id"] == answer), answer)
    return f"The user answered: {answer}" + (f" ({label})" if label.casefold() != answer.casefold() else "")


def secret_path(question_id: str) -> str:
    return f"{layout.SECRETS}/{question_id}"


def cut_off(cut: ResponseRow, request: str) -> str:
    detail = cut.body["error"]["detail"]
    repeat = " Check what its last steps did before you repeat them." if detail["effects_may_repeat"] else ""
    task = json.dumps(request, ensure_ascii=False)
    files = _WORKSPACE_AFTER_A_CUT[detail["workspace"]]
    return f"The turn for this request was cut off by a fault: {task}\n{files}{repeat}"


def resumed(note: str | None) -> str:
    return "\n".join(filter(None, ("Continue the task that was cut off.", note)))


def typed(wanted: Json | None) -> list[str]:
    if not wanted:
        return []
    purpose = f" Its purpose: {_inline(wanted['description'])}" if wanted.get("description") else ""
    rule = "Do the work as usual. For this request only, your last message must be JSON that fits the schema below."
    return [f"{rule} {_ONLY_JSON}{purpose}\nJSON Schema: {_inline(schema_of(wanted))}"]


def correction(violations: list[Json]) -> str:
    faults = [f"- At {_inline(each['path'])}: {_inline(each['message'])}" for each in violations]
    again = f"Send the whole answer again, corrected, without repeating the work. {_ONLY_JSON}"
    return "\n".join(["Your answer was refused:", *faults, again])


def _inline(value: object) -> str:
    """On one line, and unable to end the block that holds it."""
    return json.dumps(value, ensure_ascii=False).replace("</fumehood-context", "<\\/fumehood-context")
