"""What the readers of a package's files share: parsing JSON, and saying what is wrong."""

import json
import reprlib
from collections import Counter
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

Json = dict[str, Any]

# What is read from these files is repeated in every answer about the harness.
MAX_JSON_BYTES = 2**20
MAX_DEPTH = 32

_shortener = reprlib.Repr()
_shortener.maxstring = 200
quote = _shortener.repr


class Fault(ValueError):
    """What is wrong with one part of a package. The message is a clause that follows the part's name."""


class Shape(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    @classmethod
    def check(cls, value: Json) -> None:
        try:
            cls.model_validate(value)
        except ValidationError as error:
            first = error.errors()[0]
            field = quote(".".join(map(str, first["loc"])))
            if first["type"] == "missing":
                raise Fault(f"lacks the field {field}") from error
            if first["type"] == "extra_forbidden":
                raise Fault(f"has the field {field}, which is not allowed there") from error
            problem = "Input should be an object" if first["type"] in ("model_type", "dict_type") else first["msg"]
            raise Fault(f"has a field {field} that {problem.removeprefix('Input ')}") from error


def skip(path: str, subject: str, fault: Fault | str) -> dict[str, str]:
    return {"path": path, "reason": f"{subject} {fault}."}


def pointer(file: str, *keys: str) -> str:
    return f"{file}#/" + "/".join(key.replace("~", "~0").replace("/", "~1") for key in keys)


def read_object(content: bytes) -> Json:
    if len(content) > MAX_JSON_BYTES:
        raise Fault(f"is larger than {MAX_JSON_BYTES} bytes")
    try:
        value = json.loads(content, object_pairs_hook=_without_repeats)
        _check_depth(value, MAX_DEPTH)
        # Python reads NaN and lone surrogates, which no response could carry.
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except Fault:
        raise
    except UnicodeDecodeError as error:
        raise Fault(f"is not UTF-8 text (at byte {error.start})") from error
    except (ValueError, RecursionError) as error:
        raise Fault(f"is not valid JSON ({error})") from error
    if not isinstance(value, dict):
        raise Fault("is not a JSON object")
    return value


def write_object(value: Json) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    value = dict(pairs)
    if len(value) < len(pairs):
        raise Fault(f"has the key {quote(Counter(key for key, _ in pairs).most_common(1)[0][0])} twice")
    return value


def _check_depth(value: object, depth_left: int) -> None:
    if isinstance(value, dict | list):
        if not depth_left:
            raise Fault(f"is nested more than {MAX_DEPTH} deep")
        for child in value.values() if isinstance(value, dict) else value:
            _check_depth(child, depth_left - 1)
