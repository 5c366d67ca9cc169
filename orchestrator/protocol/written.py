"""An object as clients write it: in snake_case, or in camelCase as it was read. An unknown field is refused."""

from itertools import islice
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic.alias_generators import to_camel


def _describe_as_written(schema: dict[str, Any]) -> None:
    """Null stands for absent, and a field has a second spelling that the schema does not list."""
    del schema["additionalProperties"]
    null = {"type": "null"}
    for name, field in schema["properties"].items():
        if name not in schema.get("required", ()) and null not in field.get("anyOf", ()):
            notes = {key: field.pop(key) for key in ("default", "description", "examples") if key in field}
            schema["properties"][name] = {"anyOf": [field, null], **notes}


class Written(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", json_schema_extra=_describe_as_written)
    read_only: ClassVar[tuple[str, ...]] = ()  # Ignored, so that what was read can be sent back.
    nullable: ClassVar[tuple[str, ...]] = ()  # For the others, null stands for absent.

    @model_validator(mode="before")
    @classmethod
    def _as_written(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        written = {key: item for key, item in value.items() if key not in cls.read_only}
        for name in cls.model_fields:
            if (camel := to_camel(name)) != name and camel in written:
                written.setdefault(name, written.pop(camel))
        # Only the first error is shown, and pydantic would make one for each unknown field.
        unknown = dict.fromkeys(islice((key for key in written if key not in cls.model_fields), 1))
        given = (key for key in cls.model_fields if key in written)
        return {key: written[key] for key in given if written[key] is not None or key in cls.nullable} | unknown
