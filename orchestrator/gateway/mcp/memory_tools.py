"""The memory tools, as a model is told of them. The turn carries them out. No I/O."""

from orchestrator.gateway.documents import Json

# Written out, because some providers take no $ref, no anyOf and no object without properties in a tool's schema.


def _text(description: str) -> Json:
    return {"type": "string", "description": description}


def _number(description: str) -> Json:
    return {"type": "integer", "description": description}


def _object(required: tuple[str, ...] = (), **properties: Json) -> Json:
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})


def _tool(name: str, description: str, *required: str, **properties: Json) -> Json:
    return {"name": name, "description": description, "inputSchema": _object(required, **properties)}


_MEMORY, _RECORD = _text("A memory's id."), _text("A record's id.")
_TYPES = {
    "type": "array",
    "items": {"type": "string"},
    "description": "Only these types of record. Leave it out unless you are sure: a wrong guess finds nothing.",
}
_FIELDS = {
    "title": _text("At most 300 characters."),
    "content": _text("Plain text that makes sense without this conversation. Use dates, not words like yesterday."),
    "attributes": _object(
        predicate=_text("For a fact that can change: what it says of its subject, such as lives_in."),
        value=_text("The predicate's value."),
        holds={"type": "string", "enum": ["one", "many"], "description": "one: it ends the predicate's older value."},
    ),
    "references": {
        "type": "array",
        "items": _object(
            ("rel", "record_id"),
            rel=_text("subject, object, about, part_of, derived_from or contradicts."),
            record_id=_RECORD,
        ),
    },
    "when": _text("The date or time from which it is true, in ISO 8601."),
    "until": _text("The date or time at which it stops being true."),
}

_READING = (
    _tool(
        "memory_list",
        "List the memories that you may use, or one memory with its children and its newest records.",
        memory=_MEMORY,
    ),
    _tool(
        "memory_recall",
        "Search what earlier sessions and people have stored, in a memory and those below it. It matches words, "
        "not meaning, so give several that the record might hold.",
        query=_text("The words to look for."),
        memory=_text("A memory's id. Leave it out to search all that you may use."),
        filters=_object(
            ("field", "op", "value"),
            field=_text("attributes.KEY, time.valid_from, time.valid_to or time.written_at."),
            op={"type": "string", "enum": ["eq", "gte", "lte", "contains"]},
            value={"type": "string"},
        ),
        types=_TYPES,
        as_of=_text("Search the memory as it stood at this date or time."),
        depth=_number("How many levels below it to search. Default: all."),
        limit=_number("Default 10, at most 100."),
    ),
    _tool(
        "memory_graph",
        "Follow the references between records, in both directions.",
        "memory",
        memory=_MEMORY,
        record=_text("The record to start from. Leave it out for all records."),
        hops=_number("0 to 3. Default 1."),
        types=_TYPES,
    ),
    _tool(
        "memory_get",
        "Read one record in full, or its earlier versions.",
        "memory",
        "record",
        memory=_MEMORY,
        record=_RECORD,
        history={"type": "boolean", "description": "Give every version, oldest first."},
        offset=_number("For a long record: the character of its content to start from."),
    ),
)
_WRITING = (
    _tool(
        "memory_remember",
        "Store one thing that later sessions should know. Other people may read it, so never store a secret. "
        "If a record already covers it, revise that one.",
        memory=_text("A memory's id. Leave it out for this session's default."),
        type={"type": "string", "description": "fact (the default), note, procedure, link or entity."},
        **_FIELDS,
    ),
    _tool(
        "memory_revise",
        "Correct a record that an agent wrote. Each field that you give replaces the record's, and its history stays.",
        "memory",
        "record",
        memory=_MEMORY,
        record=_RECORD,
        reason=_text("Why it changes."),
        **_FIELDS,
    ),
    _tool(
        "memory_forget",
        "Take a record that an agent wrote out of searches. Its history stays.",
        "memory",
        "record",
        memory=_MEMORY,
        record=_RECORD,
    ),
)

# By the most that any grant gives the harness's agent.
OFFERED: dict[str, tuple[Json, ...]] = {"": (), "read": _READING, "write": _READING + _WRITING}
NAMES = tuple(tool["name"] for tool in OFFERED["write"])
