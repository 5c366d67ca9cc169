"""A task's `text`: the form that its answer must have."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Json = dict[str, Any]


class AnswerFormat(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    type: Literal["text", "json_object", "json_schema"]
    json_schema: Json | None = Field(default=None, alias="schema")
    name: str | None = None
    description: str | None = None
    strict: bool | None = Field(default=None, description="The answer is validated either way.")

    @model_validator(mode="after")
    def _schema_fits_type(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("the type json_schema needs a schema, and no other takes one")
        return self


class TextOptions(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow")

    format: AnswerFormat | None = None

    @property
    def wanted(self) -> Json | None:
        """None for free text."""
        if not self.format or self.format.type == "text":
            return None
        return self.format.model_dump(by_alias=True, exclude_none=True)


def schema_of(wanted: Json) -> Json:
    schema: Json = wanted.get("schema", {"type": "object"})
    return schema
