"""What every table of the settings file has in common."""

import re
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, ValidationInfo, field_validator

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def _whole_size(value: Any) -> Any:
    # ByteSize stops at what it does not understand, and would read "1,5GB" as one byte.
    if isinstance(value, str) and not re.fullmatch(r"\s*[0-9]*\.?[0-9]+\s*[A-Za-z]*\s*", value):
        raise ValueError('expected a number of bytes, or a size such as "1.5GiB"')
    return value


Size = Annotated[ByteSize, Field(gt=0), BeforeValidator(_whole_size)]
Wire = Literal["anthropic", "responses", "chat", "gemini"]


class Section(BaseModel):
    # A misspelt key must stop the start: ignoring it could leave a looser policy than the operator wrote.
    model_config = ConfigDict(
        extra="forbid", frozen=True, str_strip_whitespace=True, hide_input_in_errors=True, allow_inf_nan=False
    )

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_not_one(cls, value: Any, info: ValidationInfo) -> Any:
        wanted = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool) and bool not in (wanted, *get_args(wanted)):
            raise ValueError("this setting does not take true or false")
        return value
