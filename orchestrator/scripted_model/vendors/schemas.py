"""Reads the JSON Schema of a tool's arguments."""

from collections.abc import Iterator

from orchestrator.scripted_model.conversation import Json

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
COMBINATORS = ("oneOf", "anyOf", "allOf")
KEYWORDS = {"properties": dict, "required": list, "enum": list, "description": str} | dict.fromkeys(COMBINATORS, list)


def walk(schema: object, context: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Json]]:
    """The schema and all within it, each with the keys that lead there."""
    if not isinstance(schema, dict):
        return
    yield context, schema
    for keyword, value in schema.items():
        if keyword in ("properties", "$defs", "definitions") and isinstance(value, dict):
            for name, inner in value.items():
                yield from walk(inner, (*context, keyword, name))
        elif keyword in COMBINATORS and isinstance(value, list):
            for index, inner in enumerate(value):
                yield from walk(inner, (*context, keyword, str(index)))
        elif keyword in ("items", "additionalProperties"):
            yield from walk(value, (*context, keyword))


def types(schema: Json) -> list[object]:
    named = schema.get("type", [])
    return named if isinstance(named, list) else [named]


def invalid(schema: Json) -> str | None:
    """Why this is no JSON Schema, going by the keywords that tools commonly get wrong."""
    for _, each in walk(schema):
        for kind in types(each):
            if kind not in TYPES:
                return f"{kind!r} is not valid under any of the given schemas"
        for keyword, kind in KEYWORDS.items():
            if not isinstance(each.get(keyword, kind()), kind):
                return f"{each[keyword]!r} is not a valid '{keyword}'"
    return None
