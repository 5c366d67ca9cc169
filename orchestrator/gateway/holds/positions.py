"""What a CLI keeps of a reply that was cut, and how its next request shows that it is for the same reply. No I/O."""

import hashlib
import re

from orchestrator.gateway import sse
from orchestrator.gateway.documents import Json, lenient, serialise, tables
from orchestrator.gateway.wires import calls
from orchestrator.settings.section import Wire

# What CLIs add to the user's words. It may hold the time, or ask the model to go on.
_NOTE = re.compile(r"<(system-reminder|info-msg|turn-context)>.*?(?:</\1>|\Z)|\s+", re.DOTALL)
_CLOSERS = ("content_block_stop", "response.output_item.done")
_OPENERS = ("message_start", "response.created")


def of(wire: Wire, request: Json, is_streamed: bool, length: int | None = None) -> str:
    """The calls so far and the user's words, which tell a subagent from its parent and from its siblings."""
    asked = "".join(_NOTE.sub("", text) for entry in calls.conversation(request) for text in words(entry))[:length]
    made = [call.id or call.name for call, _ in calls.in_request(wire, request)]
    return f"{len(asked)} {hashlib.sha256(serialise([request.get('model'), is_streamed, made, asked])).hexdigest()}"


def is_at(wire: Wire, request: Json, is_streamed: bool, position: str) -> bool:
    """A CLI may have added words of its own."""
    return position == of(wire, request, is_streamed, int(position.split()[0]))


def words(entry: Json) -> list[str]:
    if entry.get("role") != "user" and entry.get("type") != "agent_message":
        return []
    if isinstance(content := entry.get("content") or entry.get("parts"), str):
        return [content]
    return [str(part.get("text") or part.get("encrypted_content") or "") for part in tables(content)]


def unfinished(wire: Wire, sent: list[bytes], rest: list[bytes]) -> list[bytes]:
    """The reply without the blocks that the CLI saw closed. It keeps those, and a provider refuses them twice."""
    kinds = [lenient(sse.field(raw)).get("type") for raw in sent]
    closed = [at for at, kind in enumerate(kinds) if kind in _CLOSERS]
    if not closed:
        return sent + rest
    events = [raw for raw, kind in zip(sent, kinds, strict=True) if kind in _OPENERS] + sent[closed[-1] + 1 :] + rest
    key = "index" if wire == "anthropic" else "output_index"
    documents = [lenient(sse.field(raw)) for raw in events]
    for document in documents:
        if isinstance(document.get(key), int):
            document[key] -= len(closed)
    return list(map(sse.with_data, events, documents))
