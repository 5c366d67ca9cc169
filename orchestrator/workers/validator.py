"""The worker that reads a schema and validates against it. `turns/schemas.py` runs it.

A job is a line with the schema followed by the answer, if any. Its result is a list of violations.
"""

import json
import sys
from decimal import Decimal
from itertools import islice
from typing import Any

import jsonschema_rs

from orchestrator.workers.serving import serve

MAX_VIOLATIONS = 20
MAX_TEXT = 300
# They find a schema that is too costly whatever the answer, before a task is paid for.
_PROBES: tuple[Any, ...] = (None, 0, "", [], {})


def violations(schema: dict[str, Any], answer: str) -> list[jsonschema_rs.ValidationError]:
    # A pattern that gave up would count as no match, which `not` turns into a pass. The CPU limit ends it instead.
    patterns = jsonschema_rs.FancyRegexOptions(backtrack_limit=sys.maxsize)
    try:
        validator = jsonschema_rs.validator_for(schema, offline=True, validate_formats=True, pattern_options=patterns)
    except jsonschema_rs.ValidationError as error:
        return [error]
    if answer:
        return list(islice(validator.iter_errors(_exactly(answer)), MAX_VIOLATIONS))
    for probe in _PROBES:
        validator.is_valid(probe)
    return []


def validate(job: bytes) -> bytes:
    schema, _, answer = job.decode().partition("\n")
    try:
        found = [
            {"path": _ends(_pointer(error.instance_path)), "message": _ends(error.message)}
            for error in violations(_exactly(schema), answer)
        ]
    except (ArithmeticError, ValueError, RecursionError):
        found = [{"path": "", "message": "it holds a number, a text or a nesting that cannot be checked"}]
    return json.dumps(found).encode()


def _exactly(text: str) -> Any:
    return json.loads(text, parse_float=Decimal)


def _pointer(path: list[str | int]) -> str:
    return "".join("/" + str(part).replace("~", "~0").replace("/", "~1") for part in path)


def _ends(text: str) -> str:
    """A message starts with the value, and ends with the rule that it breaks."""
    return text if len(text) <= MAX_TEXT else f"{text[: MAX_TEXT // 2]} ... {text[-MAX_TEXT // 2 :]}"


if __name__ == "__main__":
    serve(validate)
