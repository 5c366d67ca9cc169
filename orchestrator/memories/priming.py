"""What a conversation is told of its memories before its first task."""

from dataclasses import dataclass, field

from orchestrator.gateway.documents import Json, serialise
from orchestrator.gateway.wires.calls import conversation
from orchestrator.memories import fence
from orchestrator.memories.view import View

TAG = "fumehood-memory-primer"
CHARACTERS_PER_TOKEN = 4
LEAST_TOKENS = 250  # For each memory.
MAX_CHILDREN = 10
DESCRIPTION_CHARACTERS, RECORD_CHARACTERS = 300, 2000
_INTRODUCTION = (
    "You have memories that outlast this session. Search them with the tool memory_recall when earlier work or "
    "decisions may matter. Here is each one, with the standing records that people want every task to know."
)


@dataclass
class Priming:
    text: str = ""
    tokens: dict[str, int] = field(default_factory=dict)  # By memory.
    shown: list[str] = field(default_factory=list)  # The memories whose records are in it.


def prime(view: View, budget: int) -> Priming:
    priming, lines = Priming(), []
    if not (memories := list(filter(view.comes_unasked, view.memories()))):
        return priming
    share = min(budget, max(LEAST_TOKENS, budget // len(memories)))
    count, room = budget // share, share * CHARACTERS_PER_TOKEN
    is_whole = len(memories) <= count
    for memory in memories[:count]:
        values, children = [fence.of_memory(memory, view.default, DESCRIPTION_CHARACTERS)], []
        if "read" in memory["privileges"]:
            standing = view.reader.prime(memory["id"], share)
            is_whole &= not standing["truncated"]
            values += [fence.of_record(each, min(room // 3, RECORD_CHARACTERS)) for each in standing["records"]]
            priming.shown += [memory["id"]] if standing["records"] else []
            children = view.reader.children(memory["id"], MAX_CHILDREN)
        values += [fence.of_memory(each, view.default, DESCRIPTION_CHARACTERS) for each in children]
        placed = fence.fitting(values, room)
        is_whole &= len(placed) == len(values)
        priming.tokens[memory["id"]] = -(-sum(map(len, placed)) // CHARACTERS_PER_TOKEN)
        lines += placed
    rest = "" if is_whole else " Not all of it fits here: memory_list has more."
    priming.text = f"{_INTRODUCTION}{rest}\n{fence.fenced(lines, TAG)}"
    return priming


def is_in(request: Json) -> bool:
    """Whether a model request still holds it. A CLI that compacts its history may drop it."""
    return any(f"<{TAG}>".encode() in serialise(each) for each in conversation(request) if each.get("role") == "user")
