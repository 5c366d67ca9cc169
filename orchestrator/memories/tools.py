"""Carries out the agent's memory tools. The gateway lists them, and the service judges each by the grants."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from pydantic import BaseModel, ConfigDict, Field

from orchestrator.gateway.mcp.memory_tools import OFFERED
from orchestrator.memories import fence
from orchestrator.memories.view import View
from orchestrator.memories.writer import Writer
from orchestrator.protocol.answers.common import Json
from orchestrator.protocol.answers.memories import Hit, Record
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.memory import GraphRequest, Id, RecallRequest, RecordChange, RecordWrite, read, refused
from orchestrator.protocol.validation import parse

# Below what any of the CLIs cuts from a tool's result.
RESULT_CHARACTERS, PAGE_CHARACTERS, EXCERPT_CHARACTERS = 24_000, 16_000, 2000
MAX_SEARCHED, MAX_NODES, NEWEST_RECORDS = 8, 50, 20
_SCHEMAS = {tool["name"]: tool["inputSchema"] for tool in OFFERED["write"]}
_SCALAR = re.compile(r"true|false|-?(0|[1-9][0-9]{0,17})(\.[0-9]{1,17})?")
_TIMES = {"when": "valid_from", "until": "valid_to"}


class Call(BaseModel):
    """The arguments that say where. The service's own models read the rest."""

    model_config = ConfigDict(strict=True, extra="allow")

    memory: Id = ""
    record: Id = ""
    history: bool = False
    offset: int = Field(default=0, ge=0)
    reason: str = ""  # The audit record has it, with the call.

    @property
    def rest(self) -> Json:
        return dict(self.model_extra or {})


@dataclass
class Found:
    lines: list[Json]
    notes: list[str] = field(default_factory=list)  # The server's own words, which stand outside the fence.

    @property
    def shown(self) -> list[str]:
        """The memories whose records it holds."""
        return list(dict.fromkeys(each["memory"] for each in self.lines if "record" in each))

    def text(self) -> str:
        lines, notes = fence.fitting(self.lines, RESULT_CHARACTERS), self.notes
        if left_out := len(self.lines) - len(lines):
            notes = [f"{left_out} more lines did not fit. Ask for less.", *notes]
        return "\n".join([fence.fenced(lines) if lines else "Nothing was found.", *notes])


def read_call(tool: str, arguments: Json) -> Call:
    """Models fill the arguments that they do not mean with empty values."""
    schema = _SCHEMAS[tool]
    given = {name: value for name, value in arguments.items() if value not in (None, "", [], {})}
    if tool == "memory_recall" and "query" not in given and "text" in given:  # The API's name for it.
        given["query"] = given.pop("text")
    known, required = schema["properties"], schema.get("required", ())
    if not (given.keys() <= known.keys() and all(name in given for name in required)):
        needs = f" It needs {' and '.join(required)}." if required else ""
        raise refused(None, f"{tool} takes only {', '.join(known)}.{needs}")
    return parse(Call, given, status=422, code="memory_invalid")


def _list(view: View, call: Call) -> Found:
    if not call.memory:
        return Found([fence.of_memory(each, view.default, EXCERPT_CHARACTERS) for each in view.memories()])
    memories = [view.reader.memory(call.memory), *view.reader.children(call.memory)]
    page = view.reader.records(call.memory, limit=NEWEST_RECORDS)
    lines = [fence.of_memory(each, view.default, EXCERPT_CHARACTERS) for each in memories]
    notes = ["It has older records too: memory_recall searches them."] if page["next"] else []
    return Found([*lines, *map(_excerpt, page["data"])], notes)


def _recall(view: View, call: Call) -> Found:
    fields, places, notes = call.rest, [call.memory], []
    if not ("query" in fields or "filters" in fields):
        raise refused(None, "memory_recall needs a query or filters.")
    fields["text"] = fields.pop("query", None)
    match test := fields.get("filters", {}):  # The tool's schema has only strings for a value.
        case {"field": str(name), "value": str(value)} if "attributes." in name and _SCALAR.fullmatch(value):
            fields["filters"] = {"or": [test, {**test, "value": json.loads(value)}]}
    request = read(RecallRequest, fields)
    if not call.memory:
        readable = [each for each in view.memories() if "read" in each["privileges"]]
        taken = {each["id"]: each for each in filter(view.comes_unasked, readable)}
        places = [name for name, memory in taken.items() if taken.keys().isdisjoint(memory["ancestors"])]
        if len(places) > MAX_SEARCHED or len(taken) < len(readable):
            notes.append("Not all of your memories were searched. memory_list gives their ids.")
    hits: dict[str, Hit] = {}
    for place in places[:MAX_SEARCHED]:
        recalled = view.reader.recall(place, request)
        hits |= {hit["record"]["id"]: hit for hit in recalled["results"]}
        notes += [f"The search was not complete: {reason}." for reason in recalled["degraded"]]
    ranked = sorted((hit for hit in hits.values() if hit["score"] is not None), key=lambda hit: -(hit["score"] or 0))
    chosen = [*ranked[: request.limit], *(hit for hit in hits.values() if hit["score"] is None)]
    lines = [_excerpt(hit["record"]) | {"memory_name": hit["memory"]["name"], "why": hit["why"]} for hit in chosen]
    return _expected(view, call, lines, list(dict.fromkeys(notes)))


def _graph(view: View, call: Call) -> Found:
    """Each node's references are its edges."""
    request = read(GraphRequest, call.rest | {"around": call.record or None, "limit": MAX_NODES})
    graph = view.reader.graph(call.memory, request)
    notes = [f"The graph has more than these {len(graph['nodes'])} records."] if graph["truncated"] else []
    return _expected(view, call, [_excerpt(node["record"]) for node in graph["nodes"]], notes)


def _expected(view: View, call: Call, lines: list[Json], notes: list[str]) -> Found:
    """Any member can contradict any record from a memory of their own, and must not thereby ride along with it."""
    kept = [each for each in lines if view.is_expected(each["memory"], call.memory)]
    if len(kept) < len(lines):
        notes = [*notes, "Linked records of memories that you did not name are left out."]
    return Found(kept, notes)


def _get(view: View, call: Call) -> Found:
    if call.history:
        page = view.reader.history(call.memory, call.record)
        return Found(list(map(_excerpt, page["data"])), ["It has later versions too."] if page["next"] else [])
    return Found([fence.of_record(view.reader.record(call.memory, call.record), PAGE_CHARACTERS, call.offset)])


READERS: dict[str, Callable[[View, Call], Found]] = {
    "memory_list": _list,
    "memory_recall": _recall,
    "memory_graph": _graph,
    "memory_get": _get,
}


def default_for_writing(view: View) -> str:
    if not (view.default and view.may("write")):
        raise UhpError("memory_forbidden", "This session has no default memory that you may write to. Name a memory.")
    return view.default


async def write(writer: Writer, tool: str, call: Call) -> str:
    """The reply has only ids, since a grant to write is none to read."""
    fields = call.rest
    if times := {name: fields.pop(argument) for argument, name in _TIMES.items() if argument in fields}:
        fields["time"] = times
    if tool == "memory_remember":
        record = await writer.remember(call.memory, read(RecordWrite, fields))
    elif tool == "memory_revise":
        record = await writer.revise(call.memory, call.record, read(RecordChange, fields))
    else:
        record = await writer.forget(call.memory, call.record)
    done = {"record": record["id"], "memory": record["memory_id"]}
    return fence.line(done | {key: record.get(key) for key in ("version", "status", "closed", "conflicts")})


def _excerpt(record: Record) -> Json:
    return fence.of_record(record, EXCERPT_CHARACTERS)
