"""`fumehood run --schema`: the schema goes in from a file, and only the JSON comes out."""

import json
from pathlib import Path

from orchestrator.cli.client.connection import Json
from orchestrator.cli.terminal import Failure, complain, inert, one_line, say


def text_options(path: Path) -> Json:
    try:
        schema = json.loads(path.read_bytes())  # As bytes, it may have a BOM or be UTF-16.
        json.dumps(schema, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise Failure(f"{path} is not JSON: {error}.") from None
    if not isinstance(schema, dict):
        raise Failure(f"{path} is not a JSON schema: it should hold an object.")
    if isinstance(schema.get("schema"), dict):  # Taken for a schema, it would allow any answer.
        raise Failure(f'{path} wraps its schema in "schema": the file should hold only the schema.')
    return {"format": {"type": "json_schema", "name": "answer", "schema": schema}}


def print_answer(response: Json) -> None:
    for item in response["output"]:
        if item["type"] == "message" and response["status"] == "completed":
            say(_printable(item["content"][0]["text"]))


def report(heading: str, violations: list[Json]) -> None:
    complain(heading)
    for each in violations:
        complain(one_line("  | " + ": ".join(filter(None, (each["path"], each["message"])))))


def _printable(text: str) -> str:
    """What a terminal would obey is escaped in JSON's own way. A bare CR can only be white space."""
    return "".join(char if inert(char) == char else json.dumps(char)[1:-1] for char in text.replace("\r", ""))
