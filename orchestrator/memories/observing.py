"""A finished turn as an episode, and whether the default memory may have it."""

from collections.abc import Callable, Iterator

from orchestrator.memories import fence
from orchestrator.memories.view import MAX_SHOWN, View
from orchestrator.protocol.answers.common import Json
from orchestrator.protocol.assembler import message_text, steered_texts
from orchestrator.store.memories import EVERYONE

MAX_TOOL_CALLS = 30
# A record's limit is in bytes of JSON, where a character takes up to six. The rest is for keys and attributes.
_BYTES_PER_CHARACTER = 8
_MOST_CHARACTERS = 24_000


def episode(request: str, output: list[Json], attributes: Json, redact: Callable[[str], str], max_bytes: int) -> Json:
    """A third of the room each goes to the request, the tool calls and the answer. Tools' results stay out."""
    room = min(max_bytes // _BYTES_PER_CHARACTER, _MOST_CHARACTERS) // 3

    def part(role: str, text: str, characters: int = room) -> Iterator[Json]:
        if text.strip():  # Masked before it is cut, or the start of a secret could stay.
            words = fence.cut(redact(text), characters).encode(errors="replace").decode()
            yield {"type": "text", "role": role, "text": words}

    calls = [item for item in output if item["type"] == "function_call"]
    content = list(part("user", "\n\n".join([request, *steered_texts({"output": output})])))
    for call in (listed := calls[:MAX_TOOL_CALLS]):
        content += part("tool", f"{call['name']} {call['arguments']}", room // len(listed))
    # Of several messages, the last is the answer, and the others are remarks on the way.
    answers = [message_text(item) for item in output if item["type"] == "message"]
    content += part("assistant", answers[-1] if answers else "")
    return {"content": content, "attributes": attributes | {"tool_calls": len(calls)}}


def would_spread(view: View, shown: list[str]) -> bool:
    """Whether the default memory has a reader who may not read all that the session has seen."""
    assert view.default
    readers, *others = view.reader.tree.readers([view.default, *shown])
    return len(shown) > MAX_SHOWN or not all(EVERYONE in each or readers <= each for each in others)
